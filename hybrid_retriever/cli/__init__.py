"""The `hybrid-retriever` command."""
