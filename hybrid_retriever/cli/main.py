"""Parses the command line and runs one command."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from hybrid_retriever import HybridIndex, ModelError, StoreError, check_up, evaluate
from hybrid_retriever.cli import show
from hybrid_retriever.cli.sync import sync, under
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.filters import Filter, parse
from hybrid_retriever.store.logged import is_index
from hybrid_retriever.support import checks
from hybrid_retriever.types import explain
from hybrid_retriever.types.errors import require


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "hybrid-retriever",
        description="Keyword and embedding search that abstains without evidence.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    search = commands.add_parser("search", help="search files, folders or an index folder")
    search.add_argument("query", metavar="QUERY")
    search.add_argument("paths", metavar="PATH", nargs="+", type=Path)
    search.add_argument("-k", type=int, default=4, metavar="N", help="the most hits to show (4)")
    search.add_argument(
        "--where", metavar="JSON", help='a filter, such as \'{"source": "faq.md"}\''
    )
    search.add_argument("--explain", action="store_true", help="show each leg's vote")
    search.add_argument("--json", action="store_true", help="print one JSON object for each hit")
    search.set_defaults(run=_search)

    index = commands.add_parser("index", help="store files in an index folder, or update it")
    index.add_argument("paths", metavar="PATH", nargs="+", type=Path)
    index.add_argument("--into", metavar="DIR", required=True, type=Path)
    index.set_defaults(run=_index)

    compare = commands.add_parser("eval", help="compare the legs and the hybrid on BEIR folders")
    compare.add_argument("sets", metavar="SET_DIR", nargs="+", type=Path)
    compare.add_argument("-k", type=int, default=10, metavar="N", help="the cut-off (10)")
    compare.add_argument("--split", default="test", help="which file in qrels/ (test)")
    compare.add_argument("--queries", type=int, metavar="N", help="use a sample of the queries")
    compare.set_defaults(run=_evaluate)

    check = commands.add_parser("check", help="check an index folder, with no labels")
    check.add_argument("folder", metavar="DIR", type=Path)
    check.set_defaults(run=_check)

    for command in (search, index, compare):
        command.add_argument("--model", help="an embedding model's name (Granite, by language)")
        command.add_argument("--language", help="the corpus's language (detected)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, ImportError, ModelError, StoreError) as error:
        _tell(f"hybrid-retriever: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _tell(message: str) -> None:
    print(explain.printable(message), file=sys.stderr)


def _skipped(path: Path, reason: str) -> None:
    _tell(f"skipped {path}: {reason}")


def _where(text: str | None) -> Filter | None:
    try:
        return None if text is None else parse(dict(json.loads(text).items()))
    except (json.JSONDecodeError, RecursionError, AttributeError) as error:
        raise ValueError(f'--where must be a JSON object such as {{"line": 1}}: {error}') from None


def _no_such(path: Path) -> FileNotFoundError:
    return FileNotFoundError(f"{path}: no such file or folder")


def _search(options: argparse.Namespace) -> None:
    where, paths = _where(options.where), options.paths
    checks.check_query(options.query)
    checks.check_count(options.k, "-k")
    if missing := [path for path in paths if not path.exists()]:
        raise _no_such(missing[0])
    stored = [path for path in paths if is_index(path)]
    if stored and len(paths) > 1:
        raise ValueError(f"{stored[0]} is an index folder, which is searched alone.")
    with HybridIndex(
        stored[0] if stored else None, options.model, language=options.language
    ) as index:
        if not stored:
            sync(index, paths, _skipped)
        result = index.search(options.query, options.k, where)
        if options.json:
            for hit in result:
                print(show.as_json(hit, options.explain))
        elif result:
            print(
                show.as_text(
                    result,
                    index.store.read(None, lambda view: view.indexer.analyzer),
                    options.explain,
                )
            )
    if not result:
        _tell("Nothing matches.")
    if options.explain or not result:
        for remark in explain.remarks(result):
            if result and not options.json:
                print(explain.printable(remark))
            else:
                _tell(remark)


def _index(options: argparse.Namespace) -> None:
    missing = [path for path in options.paths if not path.exists()]
    if missing and not is_index(options.into):
        raise _no_such(missing[0])
    if any(path.resolve() == options.into.resolve() for path in options.paths):
        raise ValueError("--into needs a folder of its own, not one that is being indexed.")
    with HybridIndex(options.into, options.model, language=options.language) as index:
        for path in missing:  # naming a removed file drops it; anything else is a slip
            if not index.get(where=under(path)):
                raise _no_such(path)
        done = sync(index, options.paths, _skipped)
        index.calibrate()
    print(f"{done.files} files, {done.chunks} chunks: {done.new} new, {done.removed} removed.")


def _evaluate(options: argparse.Namespace) -> None:
    require("ir_measures", "eval")
    count = None if options.queries is None else checks.check_count(options.queries, "--queries")
    sets = {path: read_beir_labels(path, options.split).sample(count) for path in options.sets}
    for path, labels in sets.items():
        with HybridIndex(None, options.model, language=options.language) as index:
            index.add_documents(read_beir_corpus(path))
            print(f"{explain.printable(str(path))}: {evaluate(index, labels, k=options.k)}\n")


def _check(options: argparse.Namespace) -> None:
    if not is_index(options.folder):
        raise ValueError(f"{options.folder} is not an index folder. Make one with `index --into`.")
    with HybridIndex(options.folder) as index:
        print(check_up(index))
