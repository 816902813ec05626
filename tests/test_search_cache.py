"""`search QUERY FOLDER` embeds a text once, and its cache never shows in a result."""

import json
import os

import pytest

from hybrid_retriever.cli import vector_cache
from hybrid_retriever.cli.main import main
from hybrid_retriever.models.embedders import Model
from tests.samples import HELP, OFF_TOPIC, PARAPHRASE


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    for name in ("returns", "delivery", "warranty"):
        (tmp_path / f"docs/{name}.md").write_text(HELP[name])
    monkeypatch.setenv(vector_cache.CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def search(cache, capsys):
    def search(*flags, query=PARAPHRASE):
        assert main(["search", query, "docs", "--json-result", "--explain", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    return search


def files(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def test_a_second_run_embeds_nothing_and_the_cache_is_private(search, cache, monkeypatch):
    first = search()
    monkeypatch.setattr(Model, "documents", lambda *_: pytest.fail("it embedded a text"))
    assert search() == first and first["hits"]
    assert not any(path.stat().st_mode & 0o077 for path in [cache, *cache.rglob("*")])
    [file] = files(cache)
    assert b"refund" not in file.read_bytes().lower()


def test_a_cached_run_equals_an_uncached_one(search, cache, tmp_path):
    search("--exclude", "returns.md", "--metadata", '{"team": "hr"}')
    search()
    (tmp_path / "docs/delivery.md").unlink()
    (tmp_path / "docs/returns.md").write_text(HELP["returns"] + " Keep the receipt.")
    expected = search("--no-cache")
    assert search() == expected
    for file in files(cache):
        file.write_bytes(file.read_bytes()[:-9])
    assert search() == expected


def test_the_cache_is_bounded_in_size_and_age(search, cache, monkeypatch):
    search("--include", "returns.md")
    [old] = files(cache)
    os.utime(old, (0, 0))
    search()
    assert not old.exists()
    monkeypatch.setattr(vector_cache, "MAX_BYTES", 5000)
    assert search("--chunk-size", "500")["hits"]
    assert 0 < sum(file.stat().st_size for file in files(cache)) <= 5000


def test_no_cache_writes_none_and_a_run_works_without_one(search, cache):
    refusal = search("--no-cache", query=OFF_TOPIC)
    assert (refusal["hits"], cache.exists()) == ([], False)
    assert "do not cover" in refusal["refusal"]
    cache.write_text("a file is in the way")
    assert search()["hits"]
