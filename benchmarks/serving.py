"""Times `hybrid-retriever serve` through the SDK's client: python -m benchmarks.serving [FOLDER]

It serves a copy of the folder's first 2,000 files, by default of the Python files that are
installed here, with an empty cache. A word that no other file has is put in the last one.
"""

import argparse
import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

from hybrid_retriever.cli.vector_cache import CACHE_VARIABLE

QUERIES = ("retry a request after a timeout", "parse a date", "where is the cache written")
PROVISIONAL = "This answer is provisional"


def copy(source: Path, pattern: str, count: int, into: Path) -> list[Path]:
    files = [file for file in sorted(source.rglob(pattern)) if file.is_file()]
    copies = {into / f.relative_to(source): f for f in files if 0 < f.stat().st_size < 20_000}
    for target in (chosen := list(copies)[:count]):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(copies[target], target)
    return chosen


def variables(home: Path) -> dict[str, str]:
    """With a cache of bytecode, as an installed package has."""
    own = {"PYTHONPYCACHEPREFIX": str(home / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    return os.environ | own | {CACHE_VARIABLE: str(home / "cache")}


@asynccontextmanager
async def serving(home: Path) -> AsyncIterator[Client]:
    arguments = ["-m", "hybrid_retriever", "serve", str(home / "files")]
    parameters = StdioServerParameters(command=sys.executable, args=arguments, env=variables(home))
    async with Client(parameters) as client:
        yield client
        started = time.perf_counter()
    show("exit", started)


async def call(client: Client, tool: str, **arguments: object) -> str:
    return (await client.call_tool(tool, arguments)).content[0].text


async def until(client: Client, query: str, text: str, is_there: bool = True) -> None:
    while (text in await call(client, "search", query=query)) != is_there:
        await asyncio.sleep(0.1 if is_there else 1)


def show(what: str, started: float) -> None:
    print(f"{what}: {time.perf_counter() - started:.2f} s", flush=True)


async def edit(client: Client, file: Path, word: str, when: str) -> None:
    started = time.perf_counter()
    file.write_text(f"# The {word} lives here.\n")
    await until(client, word, f"{word} lives")
    show(f"an edit shows, {when}", started)


async def time_calls(client: Client, when: str) -> None:
    times: dict[str, list[float]] = {"search": [], "read": []}
    for query in QUERIES * 10:
        started = time.perf_counter()
        text = await call(client, "search", query=query)
        times["search"].append((middle := time.perf_counter()) - started)
        await call(client, "read", id=text.rpartition("]: ")[2])
        times["read"].append(time.perf_counter() - middle)
    for tool, own in times.items():
        print(f"{tool}, {when}: median {1000 * statistics.median(own):.0f} ms", flush=True)


async def measure(home: Path, files: list[Path], is_quick: bool) -> None:
    last = files[-1].with_name("zz.txt")
    last.write_text("The quokka lives here.")
    started = time.perf_counter()
    async with serving(home) as client:
        show("handshake", started)
        await until(client, "quokka", "quokka lives")
        show("first answer, from the last file", started)
        await edit(client, last, "numbat", "while reading")
        await until(client, "numbat", "files are read", is_there=False)
        show("all files read", started)
        await edit(client, last, "bilby", "while embedding")
        await time_calls(client, "while embedding")
        if is_quick:
            return
        await until(client, "bilby", PROVISIONAL, is_there=False)
        show("all embedded", started)
        await edit(client, last, "dunnart", "afterwards")
        await time_calls(client, "afterwards")
    started = time.perf_counter()
    async with serving(home) as client:
        await until(client, "dunnart", PROVISIONAL, is_there=False)
        show("a restart's first full answer", started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--quick", action="store_true", help="do not wait for the embedding")
    options = parser.parse_args()
    source = options.folder or Path(sysconfig.get_path("purelib"))
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        files = copy(source, "*" if options.folder else "*.py", options.files, home / "files")
        print(f"{len(files):,} files, {sum(f.stat().st_size for f in files) / 1e6:.1f} MB")
        compiling = [
            sys.executable,
            "-c",
            "import hybrid_retriever.cli.main, hybrid_retriever.cli.serve",
        ]
        subprocess.run(compiling, env=variables(home), check=True)
        asyncio.run(measure(home, files, options.quick))


if __name__ == "__main__":
    main()
