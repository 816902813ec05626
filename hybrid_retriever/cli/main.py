"""Parses the command line and runs one command."""

import argparse
import difflib
import io
import json
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NoReturn

from hybrid_retriever import HybridIndex, ModelError, StoreError, check_up, evaluate
from hybrid_retriever.cli import show
from hybrid_retriever.cli.vector_cache import VectorCache
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.filters import Filter, parse
from hybrid_retriever.filters.tree import Condition, Exists, conjuncts
from hybrid_retriever.store.opening import is_index
from hybrid_retriever.support import checks
from hybrid_retriever.types import explain
from hybrid_retriever.types.errors import require

_DASHES = 'A query that starts with a dash goes after --, as in: search -k 2 -- "--force" docs'
# The command prints the report, so the same warnings must not also be logged to stderr.
_QUIET = logging.NullHandler()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if self.prog.endswith("search") or message.startswith("unrecognized"):
            message += f"\n{_DASHES}"
        super().error(message)


class _Version(argparse.Action):
    """Reads the package's metadata only when asked, as that would slow every other command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("hybrid-retriever"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "hybrid-retriever",
        description="Keyword and embedding search that abstains without evidence.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    search = commands.add_parser(
        "search", help="search files, folders or an index folder", epilog=_DASHES
    )
    search.add_argument("query", metavar="QUERY")
    search.add_argument("paths", metavar="PATH", nargs="+", type=Path)
    search.add_argument("-k", type=int, default=4, metavar="N", help="the most hits to show (4)")
    search.add_argument(
        "--where", metavar="JSON", help='a filter, such as \'{"source": "faq.md"}\''
    )
    search.add_argument("--explain", action="store_true", help="show each leg's vote")
    form = search.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object for each hit")
    form.add_argument(
        "--json-result", action="store_true", help="print one JSON object: the hits, or why none"
    )
    search.set_defaults(run=_search)

    index = commands.add_parser("index", help="store files in an index folder, or update it")
    index.add_argument("paths", metavar="PATH", nargs="+", type=Path)
    index.add_argument("--into", metavar="DIR", required=True, type=Path)
    index.add_argument(
        "--prune", action="store_true", help="drop what a missing or empty folder held"
    )
    index.add_argument("--watch", action="store_true", help="go on, and sync after every change")
    index.set_defaults(run=_index)

    serve = commands.add_parser(
        "serve", help="serve files, folders or an index folder to an MCP client, on stdio"
    )
    serve.add_argument("paths", metavar="PATH", nargs="+", type=Path)
    serve.add_argument("--where", metavar="JSON", help="a filter that the client cannot widen")
    serve.set_defaults(run=_serve)

    for command in (search, serve):
        command.add_argument(
            "--no-cache", action="store_true", help="neither read nor write the cache of vectors"
        )
    for command in (search, index, serve):
        _add_file_flags(command)

    compare = commands.add_parser("eval", help="compare the legs and the hybrid on BEIR folders")
    compare.add_argument("sets", metavar="SET_DIR", nargs="+", type=Path)
    compare.add_argument("-k", type=int, default=10, metavar="N", help="the cut-off (10)")
    compare.add_argument("--split", default="test", help="which file in qrels/ (test)")
    compare.add_argument("--queries", type=int, metavar="N", help="use a sample of the queries")
    compare.set_defaults(run=_evaluate)

    for name, run, about in (
        ("info", _info, "say what an index folder holds and how it was made"),
        ("check", _check, "check an index folder, with no labels"),
        ("compact", _compact, "erase deleted text from an index folder"),
    ):
        command = commands.add_parser(name, help=about)
        command.add_argument("folder", metavar="DIR", type=Path)
        command.set_defaults(run=run)
    commands.choices["info"].add_argument("--json", action="store_true", help="print a JSON object")

    for command in (search, index, serve, compare):
        command.add_argument("--model", help="an embedding model's name (Granite, by language)")
        command.add_argument("--language", help="the corpus's language (detected)")
    return parser


def _add_file_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading files").add_argument
    add("--include", action="append", metavar="PATTERN", help="read only such files, as in '*.md'")
    add("--exclude", action="append", metavar="PATTERN", help="leave out such files and folders")
    add("--metadata", metavar="JSON", help='put this on every chunk, as in \'{"team": "hr"}\'')
    add("--chunk-size", type=int, metavar="N", help="the most characters in a chunk (1000)")
    add("--splitter", metavar="MODULE:NAME", help="cut text with this function or splitter")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    logging.getLogger("hybrid_retriever.files").addHandler(_QUIET)
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as `head` does, so the output that is left is discarded.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, ImportError, ModelError, StoreError) as error:
        _warn(f"hybrid-retriever: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _warn(*messages: str) -> None:
    for message in messages:
        print(explain.printable(message), file=sys.stderr)


def _file_options(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments of `add_files` that the flags give."""
    names = ("include", "exclude", "metadata", "chunk_size", "splitter")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    if "metadata" in given:
        given["metadata"] = _json_object(given["metadata"] or "{}", "--metadata")
    if name := given.get("splitter"):
        try:
            given["splitter"] = pkgutil.resolve_name(name)
        except (ValueError, ImportError, AttributeError) as error:
            raise ValueError(f"--splitter must be MODULE:NAME, and importable: {error}") from None
    return given


def _json_object(text: str, flag: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text).items())
    except (json.JSONDecodeError, RecursionError, AttributeError) as error:
        raise ValueError(
            f'{flag} must be a JSON object such as {{"year": 2024}}: {error}'
        ) from None


def _where(options: argparse.Namespace) -> Filter | None:
    return None if options.where is None else parse(_json_object(options.where, "--where"))


def _index_among(paths: Sequence[Path], given: dict[str, Any]) -> Path | None:
    """Returns the index folder that the paths name, or None if they name files."""
    stored = next(filter(is_index, paths), None)
    if stored and len(paths) > 1:
        raise ValueError(f"{stored} is an index folder, which is searched alone.")
    if stored and given:
        flag = "--" + next(iter(given)).replace("_", "-")
        raise ValueError(f"{flag} applies to files, and {stored} is an index. Use --where.")
    return stored


def _search(options: argparse.Namespace) -> None:
    where, paths, given = _where(options), options.paths, _file_options(options)
    is_json = options.json or options.json_result
    checks.check_query(options.query)
    checks.check_count(options.k, "-k")
    stored, key = _index_among(paths, given), _cache_key(options)
    with (
        HybridIndex(stored, options.model, language=options.language) as index,
        nullcontext() if stored or options.no_cache else VectorCache(index.model, key),
    ):
        if not stored:
            _warn(*index.add_files(paths, **given).messages)
        result = index.search(options.query, options.k, where)
        if options.json_result:
            print(show.result_as_json(result, options.explain))
        elif options.json:
            for hit in result:
                print(show.as_json(hit, options.explain))
        elif result:
            print(show.as_text(result, index, options.explain))
        if not result:
            _warn("Nothing matches.")
            _name_absent_keys(index, where)
    if options.explain or not result:
        for remark in explain.remarks(result):
            if result and not is_json:
                print(explain.printable(remark))
            else:
                _warn(remark)


def _serve(options: argparse.Namespace) -> None:
    require("mcp", "mcp")
    from hybrid_retriever.cli.serve import serve
    from hybrid_retriever.files.options import CallOptions

    # A client starts the command with no shell, which would have expanded a ~.
    options.paths = paths = [path.expanduser() for path in options.paths]
    scope, given, key = _where(options), _file_options(options), _cache_key(options)
    if scope:  # It decides which texts are embedded. Without one, `search` shares the vectors.
        key = key, options.where, options.metadata
    serve(
        paths,
        _index_among(paths, given),
        CallOptions.checked(**given),
        scope,
        not options.no_cache and key,
        embedder=options.model,
        language=options.language,
    )


def _cache_key(options: argparse.Namespace) -> object:
    """Returns the settings that decide which texts are embedded, and by which model."""
    cutting = (options.include, options.exclude, options.chunk_size, options.splitter)
    return sorted(map(os.path.realpath, options.paths)), cutting, options.model, options.language


def _name_absent_keys(index: HybridIndex, where: Filter | None) -> None:
    """Points out filter keys that no document has, since they are often misspelt."""
    for part in conjuncts(where) if where else ():
        if isinstance(part, Condition) and not index.get(where=Exists(part.key), limit=1):
            keys = {key.casefold(): key for document in index for key in document.metadata}
            close = [keys[key] for key in difflib.get_close_matches(part.key.casefold(), keys, 1)]
            _warn(f"Nothing has the key {part.key!r}." + "".join(f" Try {k!r}." for k in close))


def _index(options: argparse.Namespace) -> None:
    # These imports are late because they load the readers, which a search does not need.
    from hybrid_retriever.files import walking
    from hybrid_retriever.files.options import CallOptions
    from hybrid_retriever.serving.watching import follow

    # The options are checked before an index folder is made.
    CallOptions.checked(**(given := _file_options(options)))
    if options.watch:
        require("watchfiles", "mcp")
    missing = [path for path in options.paths if not path.exists()]
    if missing and not is_index(options.into):
        raise walking.no_such(missing[0])
    if any(path.resolve() == options.into.resolve() for path in options.paths):
        raise ValueError("--into needs a folder of its own, not one that is being indexed.")
    with HybridIndex(options.into, options.model, language=options.language) as index:
        reports = (
            follow(index, walking.checked(options.paths), given, options.prune)
            if options.watch
            else [index.add_files(options.paths, prune=options.prune, **given)]
        )
        shown: set[str] = set()
        for report in reports:
            _warn(*(message for message in report.messages if message not in shown))
            shown = set(report.messages)
            index.calibrate()
            print(report.summary, flush=True)


def _evaluate(options: argparse.Namespace) -> None:
    require("ir_measures", "eval")
    count = None if options.queries is None else checks.check_count(options.queries, "--queries")
    sets = {path: read_beir_labels(path, options.split).sample(count) for path in options.sets}
    for path, labels in sets.items():
        with HybridIndex(None, options.model, language=options.language) as index:
            index.add_documents(read_beir_corpus(path))
            print(f"{explain.printable(str(path))}: {evaluate(index, labels, k=options.k)}\n")


def _open_existing(folder: Path, embedder: bool | None = None) -> HybridIndex:
    if not is_index(folder):
        raise ValueError(f"{folder} is not an index folder. Make one with `index --into`.")
    return HybridIndex(folder, embedder)


def _info(options: argparse.Namespace) -> None:
    with _open_existing(options.folder) as index:
        info = index.info()
    lines = (explain.printable(f"{k}: {value}") for k, value in info.items() if value is not None)
    print(json.dumps(info) if options.json else "\n".join(lines))


def _check(options: argparse.Namespace) -> None:
    with _open_existing(options.folder) as index:
        print(check_up(index))


def _compact(options: argparse.Namespace) -> None:
    def megabytes() -> float:
        return sum(file.stat().st_size for file in Path(options.folder).rglob("*")) / 1e6

    with _open_existing(options.folder, embedder=False) as index:
        before = megabytes()
        index.compact()
    print(f"Deleted text is erased. The folder went from {before:,.1f} to {megabytes():,.1f} MB.")
