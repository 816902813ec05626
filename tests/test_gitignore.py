"""A walk reads the files that git sees."""

import os
import random
import shutil
import subprocess

import pytest

from hybrid_retriever.files.options import CallOptions, PathOptions
from hybrid_retriever.files.walking import walk

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="it needs git")
FILES = ["a.md", "b.txt", "z.tmp", "ab", "1", "é", "a b", "!x", "#x", "[", "x ", "-"]
FOLDERS = ["", "a", "a/build", "a/build/a", "build", "c.md"]
PIECES = [
    *"a b build ab c.md * * ** ** *** ? ?? *.md *.t* a* *b [z-a].tmp [a-c]* [!a]* [^1]".split(),
    *r"[[:digit:]] [[:nope:]] []a]b [a-] [ [a \[ \!x \#x #x é [é]? build\ a\ b **b a/b".split(),
    *["x ", "x\\ ", "a  ", "", "[/]"],
]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    git(root, "init", "-q")
    for folder in FOLDERS:
        (root / folder).mkdir(exist_ok=True)
        for name in FILES:
            (root / folder / name).touch()
    return root


def git(folder, *arguments):
    command = ["git", "-c", f"core.excludesFile={os.devnull}", "-C", folder, *arguments]
    return subprocess.check_output(command, text=True)


def check(root, rules):
    for folder in ("", "a"):
        (root / folder / ".gitignore").write_text("\n".join(rules.get(folder, ())))
    listed = git(root, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
    seen = {root / name for name in listed if name and not name.endswith(".gitignore")}
    inner = root / "a" / "build"
    for folder in (root, inner):
        expected = {path for path in seen if path.is_relative_to(folder)}
        if expected or folder == root:  # an ignored folder that is named is read
            entries = walk([folder], PathOptions({}, CallOptions()), lambda *_: None)
            assert {entry.path for entry in entries} == expected, rules


@pytest.mark.parametrize(
    "lines", [["build\\"], ["!"], ["[z-a].tmp"], ["*", "!*/", "!*.md"], ["a/**", "!a/ab"]]
)
def test_odd_lines(repository, lines):
    check(repository, {"": lines})


def test_random_lines(repository):
    chance = random.Random(0)

    def line():
        body = "/".join(chance.choices(PIECES, k=chance.choice([1, 1, 1, 2, 2, 3])))
        return chance.choice(["", "", "!", "/", "!/"]) + body + chance.choice(["", "", "/"])

    for _ in range(300):
        check(repository, {at: [line() for _ in range(chance.randint(0, 5))] for at in ("", "a")})
