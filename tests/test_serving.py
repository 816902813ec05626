"""`serve`, through the SDK's own client over stdio, with the default model."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from hybrid_retriever import HybridIndex
from hybrid_retriever.cli.main import main
from hybrid_retriever.cli.vector_cache import CACHE_VARIABLE
from tests.samples import HELP, OFF_TOPIC, PARAPHRASE
from tests.waiting import until

PROVISIONAL = "This answer is provisional"
# It notes each text that is embedded, and holds those with "tortoise" while the file `hold` exists.
SPY = """
    import time
    from pathlib import Path
    from hybrid_retriever.models.embedders import Model

    def documents(self, texts, size=None, embed=Model.documents):
        print("a stray line")
        while "tortoise" in str(texts) and Path("hold").exists():
            Path("held").touch()
            time.sleep(0.05)
        with open("embedded", "a") as file:
            file.writelines(f"{text!a}\\n" for text in texts)
        return embed(self, texts, size)

    Model.documents = documents
"""
NO_MODEL = """
    import os
    from hybrid_retriever.models import encoder

    def load(name):
        raise OSError(f"nothing in {os.getcwd()}")

    encoder.load = load
"""


@pytest.fixture(autouse=True)
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    (tmp_path / "docs/shop").mkdir(parents=True)
    for name, text in HELP.items():
        (tmp_path / f"docs/shop/{name}.md").write_text(text)
    return tmp_path / "docs"


def command(arguments, prelude):
    program = f"{textwrap.dedent(prelude)}\nfrom hybrid_retriever.cli.main import main\nmain()"
    return [sys.executable, "-c", program, "serve", *map(str, arguments)]


class Session:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, is_error=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        [content] = result.content
        assert result.is_error == is_error, content.text
        assert os.getcwd() not in content.text and not result.structured_content
        return content.text

    async def until(self, query, condition):
        async with asyncio.timeout(120):
            while not condition(text := await self.call("search", query=query)):
                await asyncio.sleep(0.05)
        return text

    async def settled(self, query):
        return await self.until(query, lambda text: PROVISIONAL not in text)


@asynccontextmanager
async def serving(*arguments, prelude=""):
    program, *rest = command(arguments, prelude)
    parameters = StdioServerParameters(command=program, args=rest, env=dict(os.environ))
    async with Client(parameters) as client:
        yield Session(client)


def ids(text):
    return re.findall(r"(?m)^id of .*?: (.+)$", text)


def embedded():
    return Path("embedded").read_text().splitlines()


async def test_a_folder_from_its_first_answer_to_a_restart(docs):
    (docs / "slow.md").write_text("The tortoise sleeps.")
    Path("hold").touch()
    async with serving(docs, prelude=SPY) as session:
        first = await session.until("ERR-4012", lambda text: "is embedded" in text)
        assert first.startswith(PROVISIONAL) and "[1] shop/err-4012.md, line 1\n> ERR" in first
        await asyncio.to_thread(until, Path("held").exists)
        (docs / "new.md").write_text("The quokka smiles.")
        (docs / "shop/vouchers.md").unlink()
        assert PROVISIONAL in await session.until("quokka", lambda text: "smiles" in text)
        await session.until("vouchers", lambda text: "twelve months" not in text)

        Path("hold").unlink()
        assert ids(await session.settled("ERR-4012"))[0] == ids(first)[0]
        assert "declined" in await session.call("read", id=ids(first)[0])
        assert "[1] shop/returns.md" in await session.call("search", query=PARAPHRASE)
        assert "twelve months" not in await session.call("search", query="vouchers")
        refusal = await session.call("search", query=OFF_TOPIC)
        assert refusal.startswith("The documents do not cover that") and "Pack" not in refusal
        (docs / "new.md").write_text("The quokka frowns.")
        await session.until("quokka", lambda text: "frowns" in text and PROVISIONAL not in text)
    before = embedded()
    async with serving(docs, prelude=SPY) as session:
        assert "[1] shop/returns.md" in await session.settled(PARAPHRASE)
    assert embedded() == before


async def test_the_tools_say_what_to_change_and_the_server_goes_on(docs):
    (docs / "prod.env").write_text("DB_PASSWORD=hunter2hunter2")
    async with serving(docs, docs / "prod.env", prelude=NO_MODEL) as session:
        tools = (await session.client.list_tools()).tools
        assert [tool.name for tool in tools] == ["search", "read"]
        assert all(tool.annotations.read_only_hint for tool in tools)
        assert "$ref" not in str([tool.input_schema for tool in tools])
        for tool, arguments, advice in [
            ("search", {}, "query"),
            ("search", {"query": " "}, "Give a question"),
            ("search", {"query": "a" * 200_000}, "the limit is"),
            ("search", {"query": "a", "filter": {}}, "It takes query, glob, where, max_tokens"),
            ("search", {"query": "a", "where": {"a": {"$like": 1}}}, "Use $eq"),
            ("search", {"query": "a", "where": "team=hr"}, "dictionary"),
            ("search", {"query": "a", "glob": "/docs/*"}, "relative"),
            ("search", {"query": "a", "max_tokens": 0}, "greater than or equal to 50"),
            ("read", {"id": "shop/returns.md"}, "Search again"),
            ("read", {"id": "a", "direction": "up"}, "'before'"),
        ]:
            assert advice in await session.call(tool, is_error=True, **arguments)
        told = await session.until("refund", lambda text: "could not be downloaded" in text)
        assert "30 days" in told
        assert "hunter2" not in await session.call("search", query="DB_PASSWORD")


async def test_an_index_is_served_inside_its_scope_and_others_may_write(docs):
    with HybridIndex("kb") as index:
        index.add_files(docs, metadata={"team": "shop"})
        [hidden] = index.add(["Refunds for staff are doubled."], metadatas=[{"team": "hr"}])
        async with serving("kb", "--where", '{"team": "shop"}') as session:
            text = await session.settled(PARAPHRASE)
            assert "[1] shop/returns.md" in text and "staff" not in text
            absent = await session.call("read", is_error=True, id="0" * len(hidden))
            assert await session.call("read", is_error=True, id=hidden) == absent
            index.add(["The quokka smiles."], metadatas=[{"team": "shop"}])
            assert "smiles" in await session.call("search", query="quokka")


async def test_files_are_served_inside_a_scope_and_outlast_their_folder(docs):
    (docs / "staff.md").write_text("---\nteam: hr\n---\nRefunds for staff are doubled.")
    async with serving(docs, "--where", '{"team": {"$ne": "hr"}}', prelude=NO_MODEL) as session:
        assert "doubled" not in await session.until("refunds", lambda text: "is embedded" in text)
        assert "doubled" not in await session.call("search", query="staff", where={"team": "hr"})
        docs.rename("away")
        assert "30 days" in await session.until("refunds", lambda text: "is missing" in text)


async def test_it_goes_on_without_a_cache_and_without_a_watch(docs):
    Path("cache").write_text("a file is in the way")
    no_watch = """
        import watchfiles

        def watch(*paths, **options):
            yield set()
            raise OSError(f"too many watches for {paths}")

        watchfiles.watch = watch
    """
    async with serving(docs, prelude=no_watch) as session:
        assert "30 days" in await session.until("refund", lambda text: "not be saved" in text)
        (docs / "herons.md").write_text("Herons wade in shallow water.")
        assert "herons.md" in await session.until("herons", lambda text: "shallow" in text)


async def test_a_walk_that_fails_is_told(docs):
    failing = """
        from pathlib import Path
        from hybrid_retriever.files import walking

        def walk(*arguments, walk=walking.walk):
            if Path("broken").exists():
                raise OSError("the disk is gone")
            return walk(*arguments)

        walking.walk = walk
    """
    async with serving(docs, prelude=failing) as session:
        await session.until("refund", lambda text: "30 days" in text)
        Path("broken").touch()
        (docs / "herons.md").write_text("Herons wade.")
        assert "30 days" in await session.until("refund", lambda text: "not being followed" in text)


@pytest.mark.parametrize("how", ["stdin", "signal"])
def test_it_exits_in_the_middle_of_embedding_and_keeps_its_vectors(docs, how):
    for number in range(40):
        (docs / f"{number:02}.md").write_text(f"Shelf {number} holds a kettle.")
    (docs / "shop/zz.md").write_text("The tortoise sleeps, and then it sleeps again. " * 9)
    Path("hold").touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command([docs], SPY), **pipes) as process:
        try:
            until(Path("held").exists)
            process.stdin.close() if how == "stdin" else process.terminate()
            assert process.wait(60) == (0 if how == "stdin" else 128 + signal.SIGTERM)
        finally:
            process.kill()
        assert process.stdout.read() == b""
    kept = embedded()
    Path("hold").unlink()
    spy = command([], SPY)[:3]
    output = subprocess.check_output([*spy, "search", "tortoise", docs, "--json", "-k1"], text=True)
    assert "sleeps" in json.loads(output.splitlines()[-1])["text"]
    assert len(kept) >= 32 and len(set(embedded())) == len(embedded()) == 49


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [(["nowhere"], "no such file"), (["docs", "--where", "hr"], "must be a JSON object")],
)
def test_a_bad_command_ends_before_it_serves(capsys, arguments, advice):
    assert main(["serve", *arguments]) == 2
    output = capsys.readouterr()
    assert advice in output.err and not output.out
