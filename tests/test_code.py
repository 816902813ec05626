"""Code is cut at its definitions, and what tools wrote is skipped."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid_retriever.files import loading, readers
from tests.documents import read

BODY = "    total = total + 1;\n" * 14
# A file with two functions, where $ stands for a body, and the headings of the second.
SOURCES = {
    ".py": ("class Till:\n  def open(s):\n$\n  # Pays.\n  @cached\n  def pay(s):\n$", "Till pay"),
    ".js": ("function open() {\n$}\n// Pays.\nexport const pay = async () => {\n$};\n", "pay"),
    ".jsx": ("const till = {\n open() {\n$},\n // Pays.\n pay: function () {\n$},\n};\n", "pay"),
    ".ts": ("export class Till {\n open() {\n$}\n // Pays.\n @log()\n pay() {\n$}\n}", "Till pay"),
    ".tsx": ("function A() {\n$}\n// Pays.\nexport default function Pay() {\n$return <a/>}", "Pay"),
    ".mjs": ("function a() {\n$}\n// Pays.\nconst Pay = memo(function Pay() {\n$});\n", "Pay"),
    ".cc": ('void a() {\n$}\n// Pays.\nextern "C" int pay() {\n$}\n', "pay"),
    ".java": (
        "class Till {\n void a() {\n$}\n /** Pays. */\n @Inject\n Till() {\n$}\n}",
        "Till Till",
    ),
    ".go": ("package a\nfunc open() {\n$}\n// Pays.\nfunc (t *Till[T]) Pay() {\n$}\n", "Till Pay"),
    ".rs": (
        "impl<T> Go for &Till<T> {\n fn a() {\n$}\n /// Pays.\n #[inline]\n fn pay() {\n$}\n}",
        "Till pay",
    ),
    ".c": (
        "#if A\nint open() {\n$}\n/* Pays. */\nstatic char *\npay(int a)\n{\n$}\n#endif\n",
        "pay",
    ),
    ".cpp": (
        "namespace a {\nvoid b() {\n$}\n// Pays.\ntemplate <class T>\nT& Till::pay() {\n$}\n}",
        "Till pay",
    ),
    ".cs": (
        "namespace A;\nclass Till {\n void B() {\n$}\n /// Pays.\n [Pure]\n int Pay() {\n$}\n}",
        "Till Pay",
    ),
}


@pytest.mark.parametrize("suffix", SOURCES)
def test_a_function_is_whole_with_its_comments_and_its_names(tmp_path, suffix):
    shape, headings = SOURCES[suffix]
    source = shape.replace("$", BODY)
    first, second = read(tmp_path / f"a{suffix}", source.replace("\n", "\r\n"))[0]
    assert BODY.rstrip() in first.text and BODY.rstrip() in second.text
    assert "Pays." in second.text.split("\n")[0]
    line = source[: source.index("Pays.")].count("\n") + 1
    assert second.metadata == {"headings": headings.split(), "line": line}


@pytest.mark.parametrize(
    ("suffix", "shape", "headings"),
    [
        (".h", "class TILL_API Till {\n public:\n void pay() {\n$}\n};", ["Till", "pay"]),
        (".cc", "void Box<std::string>::put() {\n$}", ["Box<std::string>", "put"]),
        (".rs", "static TILL: Till = Till {\n open: true,\n};", None),
    ],
)
def test_names_that_a_grammar_could_mislead_about(tmp_path, suffix, shape, headings):
    [(_, about)], _ = read(tmp_path / f"a{suffix}", shape.replace("$", BODY))
    assert about.get("headings") == headings


@pytest.mark.parametrize(
    "source",
    [
        "def pay():\n    pass\n" + "# old code, left out\n" * 50_000 + "y = 2",
        "def pay():\n" + "".join(f"{' ' * n}if x:\n" for n in range(1, 600)) + " " * 600 + "y = ''",
    ],
    ids=["a long run of comments", "deep indentation"],
)
def test_code_that_would_stall_or_crash_the_parser_is_read_as_plain_text(tmp_path, source):
    chunks, _ = read(tmp_path / "a.py", source)
    assert "".join("".join(text.split()) for text, _ in chunks) == "".join(source.split())
    assert "headings" not in chunks[0].metadata


def test_tiny_neighbours_share_a_chunk(tmp_path):
    source = "class Till:\n" + "".join(
        f"    def get{n}(s):\n        return {n}\n\n" for n in range(5)
    )
    assert read(tmp_path / "a.py", source)[0] == [
        (source.rstrip(), {"headings": ["Till"], "line": 1})
    ]


def test_a_long_function_is_cut_between_statements(tmp_path):
    statement = "    send(\n        first,\n        second,\n    )\n"
    chunks, _ = read(tmp_path / "a.py", "def pay():\n" + statement * 100)
    assert len(chunks) > 3
    for text, about in chunks:
        assert not f"{text}\n".removeprefix("def pay():\n").replace(statement, "")
        assert about["headings"] == ["pay"]


LINES = st.sampled_from(
    [
        "class A:",
        "  def f(é):",
        "def g(",
        "}",
        "int h() {",
        "// c",
        "# d",
        "@e",
        '"""',
        "",
        "  x = 1;",
        "/*",
    ]
)


@given(st.sampled_from(list(SOURCES)), st.lists(LINES, max_size=80), st.sampled_from([50, 200]))
def test_broken_code_is_indexed_whole_and_each_chunk_knows_its_line(suffix, lines, size):
    lines = ["start", *lines]
    found = []
    for text, about in readers.read(loading.File(suffix, "\n".join(lines).encode()), size):
        own = text.split("\n")
        assert len(text) <= size and own == lines[about["line"] - 1 :][: len(own)]
        found += own
    assert list(filter(None, found)) == list(filter(None, lines))


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("package-lock.json", "{}", "a lock file"),
        ("Cargo.lock", "[[package]]", "a lock file"),
        ("go.sum", "a v1 h1:x", "a lock file"),
        ("app.min.css", "a{b:c}", "minified"),
        ("app.js.map", "{}", "a source map"),
        ("app.js", "/* MIT */\n" + "var a=function(b){return b+1};" * 100, "minified"),
        ("a.go", "// Code generated by stringer. DO NOT EDIT.\n\npackage a", "generated"),
        ("a.cs", "// <auto-generated>\nclass A {}", "generated"),
        ("a.js", "/**\n * @generated\n */\nlet a;", "generated"),
    ],
    ids=lambda value: value[:20],
)
def test_what_a_tool_wrote_is_skipped(tmp_path, name, content, reason):
    with pytest.raises(ValueError, match=reason):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lock.py", '"""Checks the generated keys."""\nMARK = "@generated, do not edit"'),
        ("deadlock.json", '{"cause": "order"}'),
        ("help.js", f'const help = "{"Some words of help. " * 40}";'),
    ],
    ids=lambda value: value[:20],
)
def test_what_only_resembles_it_is_read(tmp_path, name, content):
    assert len(read(tmp_path / name, content)[0]) == 1
