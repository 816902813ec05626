from hybrid_retriever.cli.main import main

raise SystemExit(main())
