"""The watcher sees each kind of change, and `index --watch` drops only what it saw deleted."""

import shutil
import signal
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
import watchfiles

from hybrid_retriever import HybridIndex
from hybrid_retriever.cli.main import main
from hybrid_retriever.files.options import CallOptions
from hybrid_retriever.serving import watching
from hybrid_retriever.serving.watching import Watcher, follow
from tests.waiting import until


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs/deep").mkdir(parents=True)
    Path("docs/a.md").write_text("Otters swim.")
    Path("docs/deep/b.md").write_text("Badgers dig.")
    return Path("docs")


def started(*roots):
    watcher = Watcher(list(map(Path, roots)), CallOptions())
    watcher.is_stale()
    watcher.scan()
    return closing(watcher)


def changes(watcher):
    def scan():
        found = watcher.is_stale() and watcher.scan()
        return found and (found.changed or found.gone) and found

    found = until(scan)
    return sorted(e.relative for e in found.changed), sorted(Path(p).name for p in found.gone)


def test_edits_moves_and_new_ignore_rules_are_seen(docs):
    with started(docs) as watcher:
        (docs / "a.md").write_text("Otters dive.")
        assert changes(watcher) == (["a.md"], [])
        (docs / "deep").rename(docs / "sett")
        assert changes(watcher) == (["sett/b.md"], ["b.md"])
        (docs / ".gitignore").write_text("a.md")
        assert changes(watcher) == ([], ["a.md"])


def test_work_in_an_ignored_folder_costs_no_walk(docs):
    (docs / ".git").mkdir()
    with started(docs) as watcher:
        (docs / ".git/index").write_text("busy")
        assert not any(watcher.is_stale() for _ in range(3))


def test_a_named_file_is_followed_through_an_editors_atomic_saves(docs):
    with started(docs / "a.md") as watcher:
        for text in ("Otters dive.", "Otters play."):
            Path("draft").write_text(text)
            Path("draft").replace(docs / "a.md")
            assert changes(watcher) == (["a.md"], [])
        (docs / "a.md").unlink()
        assert changes(watcher) == ([], ["a.md"])


def test_a_folder_that_is_made_again_is_watched_again(docs):
    with started(docs) as watcher:
        shutil.rmtree(docs)
        docs.mkdir()
        assert changes(watcher) == ([], ["a.md", "b.md"])
        (docs / "c.md").write_text("Herons wade.")
        assert changes(watcher) == (["c.md"], [])


def test_a_repointed_link_is_followed(docs):
    Path("current").symlink_to(docs / "deep")
    Path("next").mkdir()
    Path("next/c.md").write_text("Herons wade.")
    with started("current") as watcher:
        Path("current").unlink()
        Path("current").symlink_to("next")
        assert changes(watcher) == (["c.md"], ["b.md"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_odd_names_and_links_do_not_end_the_watch(docs):
    (docs / "dangling").symlink_to("nowhere")
    (docs / "deep/loop").symlink_to("..")
    with started(docs) as watcher:
        assert not watcher.is_stale()
        (docs / "caf\udce9.md").write_text("Herons wade.")
        assert changes(watcher) == (["caf\\xe9.md"], [])
        (docs / "a.md").write_text("Otters dive.")
        assert changes(watcher) == (["a.md"], [])


def test_an_edit_that_is_reported_under_an_ignored_link_is_seen_at_once(docs, monkeypatch):
    monkeypatch.setattr(watching, "_LONG_REST_SECONDS", 1e6)
    monkeypatch.setattr(watching, "_SHORT_REST_SECONDS", 1e6)
    (docs / ".modules").mkdir()
    for name in "abcdefgh":  # Which name is reported depends on the order of the folders.
        (docs / name).mkdir()
        (docs / ".modules" / name).symlink_to(f"../{name}")
    with started(docs) as watcher:
        for name in "abcdefgh":
            (docs / name / "c.md").write_text("Herons wade.")
            assert changes(watcher) == ([f"{name}/c.md"], [])


@pytest.mark.parametrize("error", [PermissionError(), OSError("watch limit"), RuntimeError()])
def test_without_a_watch_edits_are_found_by_timed_walks(docs, monkeypatch, caplog, error):
    def watch(*folders, **options):
        yield from ()
        raise error

    monkeypatch.setattr(watchfiles, "watch", watch)
    monkeypatch.setattr(watching, "_LONG_REST_SECONDS", 1e6)
    with started(docs) as watcher:
        (docs / "a.md").write_text("Otters dive deep.")
        assert changes(watcher) == (["a.md"], [])
    assert caplog.text.count("a watch failed") == 1


def test_an_edit_that_the_system_never_reports_is_found(docs, monkeypatch):
    monkeypatch.setattr(watchfiles, "watch", lambda *_, **options: (set() for _ in count()))
    monkeypatch.setattr(watching, "_LONG_REST_SECONDS", 0.1)
    with started(docs) as watcher:
        (docs / "a.md").write_text("Otters dive deep.")
        assert changes(watcher) == (["a.md"], [])


def texts(index):
    return sorted(document.text for document in index)


@pytest.mark.parametrize("has_mount_point", [False, True])
def test_a_folder_that_vanishes_keeps_its_chunks(docs, index, has_mount_point):
    with closing(follow(index, [docs], {}, prune=False)) as reports:
        next(reports)
        docs.rename("away")
        if has_mount_point:
            docs.mkdir()
        assert "its chunks are kept" in str(next(reports))
        assert len(index) == 2
        Path("away/a.md").unlink()
        Path("away").replace(docs)
        next(reports)
        assert texts(index) == ["Badgers dig."]


@pytest.mark.parametrize("stays", [False, True])
def test_deletions_that_were_seen_empty_the_index(docs, index, stays):
    with closing(follow(index, [docs], {}, prune=False)) as reports:
        next(reports)
        (docs / "a.md").unlink()
        shutil.rmtree(docs / "deep" if stays else docs)
        assert (next(reports).removed, len(index)) == (2, 0)


def test_the_command_follows_a_folder_that_holds_its_index(docs):
    command = [sys.executable, "-m", "hybrid_retriever", "index", "docs", "--into", "docs/kb"]
    # A child inherits an ignored SIGINT, as a shell's background jobs have it, but not a handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*command, "--watch"], stdout=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, before)
        try:
            assert process.stdout.readline() == "2 files, 2 chunks: 2 new, 0 removed.\n"
            (docs / "a.md").write_text("Otters dive.")
            assert process.stdout.readline() == "2 files, 2 chunks: 1 new, 1 removed.\n"
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    with HybridIndex("docs/kb") as index:
        assert texts(index) == ["Badgers dig.", "Otters dive."]


@pytest.mark.parametrize(
    ("module", "command"),
    [("watchfiles", ["index", "docs", "--into", "kb", "--watch"]), ("mcp", ["serve", "docs"])],
)
def test_a_missing_extra_is_named(docs, monkeypatch, capsys, module, command):
    monkeypatch.setitem(sys.modules, module, None)
    assert main(command) == 2
    assert "hybrid-retriever[mcp]" in capsys.readouterr().err
    assert not Path("kb").exists()
