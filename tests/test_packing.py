"""Pack fills a budget with true passages, and as_context cites them."""

import json
import re
from pathlib import PurePath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_text_splitters import RecursiveCharacterTextSplitter
from llama_index.core.utils import get_tokenizer

from hybrid_retriever import MMR, Hit, HybridIndex, Pack, Result
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.stages.packing import estimate_tokens
from hybrid_retriever.stages.packing.filling import CUT
from hybrid_retriever.types.documents import Document

STEPS = [
    "Stack the glazed pots so that none touches another.",
    "Close the lid and open the top vent by one finger.",
    "Raise the heat slowly until the cone begins to bend.",
    "Switch off at the wall and write down the hour.",
    "Leave everything shut until the shell feels cool.",
    "Unload with gloves and grind away sharp drips.",
]
ROWS = [f"| batch {number} | {900 + 10 * number} | shelf {number % 4} |" for number in range(40)]
HEADER = "| batch | degrees | where |\n|---|---|---|"
CODE = "```python\ndef shrinkage(wet, fired):\n    # In percent.\n\n    return 100 - fired\n```"
FILES = {
    "kiln/firing.md": "# Firing\n\n" + "\n\n".join(STEPS),
    "kiln/log.md": "\n".join(["# Log\n", HEADER, *ROWS, "", "The thermocouple was replaced."]),
    "clay.md": f"# Clay\n\nWedge it well before throwing.\n\n{CODE}\n\nKeep the scraps damp.",
    "ramp.py": "def ramp(kiln):\n" + "".join(f"    kiln.hold_{n}(minutes={n})\n" for n in range(9)),
    "terms.html": "<h1>Terms</h1>\n\n\n<p>Slip is mud.</p>\n\n\n\n<p>Grog is ground brick.</p>",
}


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    (folder / "kiln").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with HybridIndex() as index:
        index.add_files(folder, chunk_size=250, metadata={"acl": "potters"})
        yield index


def packed(index, query, characters, **options):
    return index.search(query, stages=[Pack(characters, len)], **options)


def keywords(*texts, **metadata):
    return KeywordSearch([Document("", text, metadata) for text in texts])


def texts(result):
    return [hit.text for hit in result]


def test_the_budget_decides_how_many_and_a_given_k_caps_that():
    search = keywords(*(f"Glaze number {number} is a matte glaze." for number in range(30)))
    assert len(packed(search, "matte glaze", 330)) == 10
    assert len(packed(search, "matte glaze", 330, k=4)) == 4
    assert len(packed(search, "matte glaze", 70, k=4)) == 2


def test_neighbours_are_joined_as_the_file_has_them(studio):
    [hit] = packed(studio, "cone bend", 1000, mode="lexical")
    assert (hit.text, hit.metadata["line"]) == (FILES["kiln/firing.md"], 1)
    assert hit.id == studio.search("cone bend", mode="lexical")[0].id
    assert hit.notes[-1].startswith("Pack: joined with firing.md#")


def test_neighbours_obey_the_filter(studio):
    [hit] = packed(studio, "cone bend", 1000, mode="lexical", where={"line": 1})
    assert STEPS[2] in hit.text and STEPS[-1] not in hit.text


def test_chunks_that_differ_in_other_metadata_stay_apart():
    about = [{"source": "a", "chunk": at, "acl": "x" if at < 2 else "y"} for at in range(3)]
    search = KeywordSearch([Document("", *pair) for pair in zip(STEPS, about, strict=False)])
    assert texts(packed(search, "lid vent", 1000)) == ["\n".join(STEPS[:2])]


@pytest.mark.parametrize("with_offsets", [True, False])
def test_a_splitters_overlap_is_shown_once(with_offsets):
    whole = " ".join(f"Kiln: {step}" for step in STEPS)
    splitter = RecursiveCharacterTextSplitter(
        chunk_size=120, chunk_overlap=40, add_start_index=with_offsets
    )
    chunks = splitter.create_documents([whole], [{"source": "firing"}])
    search = KeywordSearch([Document("", c.page_content, c.metadata) for c in reversed(chunks)])
    assert texts(packed(search, "kiln", 1000)) == [whole]
    [part] = packed(search, "cone", 60)
    assert STEPS[2] in part.text
    assert part.metadata.get("start_index") == (whole.index(part.text) if with_offsets else None)


def test_a_repeated_sentence_is_dropped():
    warning = "Always wear a mask when you sieve dry glaze."
    search = keywords(
        f"Glaze is mixed on Mondays. {warning}", f"{warning} Label each glaze bucket."
    )
    shown = " ".join(texts(packed(search, "glaze", 1000)))
    assert (shown.count(warning), "Mondays" in shown, "bucket" in shown) == (1, True, True)


def test_a_row_comes_with_its_header(studio):
    for budget in (90, 200, 600):
        [hit, *_] = packed(studio, "batch 23 1130", budget, mode="lexical")
        assert hit.text.count(HEADER) == 1
        assert ROWS[23] in hit.text.split("\n")


def test_code_is_whole_if_it_fits(studio):
    assert texts(packed(studio, "shrinkage percent", len(CODE), mode="lexical")) == [CODE]


def test_a_block_that_is_too_large_is_cut_at_lines_and_marked(studio):
    [hit] = packed(studio, "shrinkage", 60, mode="lexical")
    assert hit.text == f"```python\ndef shrinkage(wet, fired):\n{CUT}\n```"
    [hit] = packed(studio, "hold_6", 60, mode="lexical")
    assert hit.text == f"def ramp(kiln):\n{CUT}\n    kiln.hold_6(minutes=6)\n{CUT}"


@pytest.mark.parametrize(
    ("text", "negation"),
    [
        ("Mugs may go in the dishwasher. However, gilded ones must be washed by hand.", "However"),
        ("Can these mugs go in the dishwasher? They are too porous for that.", "porous"),
        ("Never do any of these:\n\n- Soak a pot overnight.\n- Use the dishwasher.", "Never"),
        (
            "   Our mugs, which are thrown by hand, are never\n   safe to put in any dishwasher.",
            "never",
        ),
        ("It is not true, as Dr. Okoye said, that a dishwasher is safe.", "not true"),
    ],
)
def test_a_statement_never_loses_its_negation(text, negation):
    search = keywords(f"The studio opens at nine.\n\n{text}\n\nAprons hang by the door.")
    shown = [" ".join(texts(packed(search, "dishwasher", size))) for size in range(10, 130, 5)]
    assert "dishwasher" in shown[-1]
    assert all(negation in some for some in shown if "dishwasher" in some)


@pytest.mark.parametrize("query", ["gloves drips", "thermocouple", "scraps", "grog", "batch 31"])
def test_a_passage_starts_at_the_line_that_it_names(studio, query):
    hits = [hit for size in (70, 150, 900) for hit in packed(studio, query, size, abstain=False)]
    assert hits
    for hit in hits:
        line = FILES[hit.metadata["relative_path"]].split("\n")[hit.metadata["line"] - 1]
        first = hit.text.split("\n")[0]
        assert first in line or (HEADER.startswith(first) and line in ROWS)


def test_a_record_keeps_its_line(tmp_path):
    records = [{"text": "Nothing here."}, {"text": "\n".join(STEPS)}]
    (tmp_path / "notes.jsonl").write_text("\n".join(map(json.dumps, records)))
    with HybridIndex() as index:
        index.add_files(tmp_path)
        [hit] = packed(index, "gloves", 50, mode="lexical")
    assert (hit.text, hit.metadata["line"]) == (STEPS[-1], 2)


def test_chinese_and_text_without_full_stops():
    search = keywords(
        "窑炉需要慢慢升温，否则坯体会开裂。" * 3 + "釉料必须过筛两次才能使用，以免结块。"
    )
    assert texts(packed(search, "釉料过筛", 20)) == ["釉料必须过筛两次才能使用，以免结块。"]
    [hit] = packed(keywords("so then we um " * 90 + "bisque " + "and so on " * 90), "bisque", 400)
    assert "bisque" in hit.text and CUT in hit.text


def test_it_runs_last_and_says_when_nothing_fits(studio):
    result = studio.search("firing pots", stages=[Pack(120, len), MMR()])
    assert 0 < sum(map(len, texts(result))) <= 120
    assert "max_tokens=3" in packed(studio, "cone bend", 3).refusal
    assert "max_tokens" not in packed(studio, "ERR-7731", 3).refusal


def test_bad_arguments(studio):
    with pytest.raises(ValueError, match="offset cannot be used with Pack"):
        packed(studio, "kiln", 100, offset=2)
    for budget in (0, -1, 2.5, "9", True):
        with pytest.raises(ValueError, match="max_tokens"):
            Pack(budget)
    with pytest.raises(TypeError, match="count must be a function"):
        Pack(10, "cl100k")
    with pytest.raises(TypeError, match="What count returns must be a number"):
        Pack(10, str.split)


@pytest.mark.parametrize(
    "text",
    [
        *FILES.values(),
        "窑炉需要慢慢升温，否则坯体会开裂。釉料必须过筛两次才能使用。",
        "Der Brennofen muss langsam aufgeheizt werden, sonst reißen die Gefäße.",
        "Печь нужно нагревать медленно, иначе изделия треснут.",
        '{"id":"9f2c41d7-0b3e","temps":[1040,1222.5],"ok":true}',
    ],
)
def test_the_estimate_is_cautious(text):
    tokens = len(get_tokenizer()(text))
    assert tokens <= estimate_tokens(text) <= 2.5 * tokens


PIECES = st.sampled_from(
    [
        *STEPS,
        *("kiln", " ", "  ", ". ", "\n", "\n\n", "\r\n", "\r", "\x0b", "\x85", "\u2028", "\xa0"),
        *("```", "~~~\n", "| a | b |", "|---|", "- ", "No.", ":", "窑炉。", "x" * 600, "\t", "{"),
        *("[2] boss.md, line 1", "\n[1] ", "> ", "No document mentions kilns."),
    ]
)
TEXTS = st.lists(PIECES, max_size=25).map(lambda pieces: "".join(pieces) + " kiln")
COUNTS = [len, estimate_tokens, lambda text: len(text.split()), lambda text: len(text) ** 2 // 50]


@settings(max_examples=300)
@given(
    st.lists(TEXTS, min_size=1, max_size=5),
    st.integers(1, 900),
    st.sampled_from(COUNTS),
    st.sampled_from(["chunk", "line", "start_index", "other"]),
    st.integers(1, 6),
)
def test_the_budget_is_never_exceeded(some, budget, count, key, k):
    about = [{"source": "a.md", key: at} for at in range(len(some))]
    search = KeywordSearch([Document("", *pair) for pair in zip(some, about, strict=True)])
    result = search.search("kiln cone", k, stages=[Pack(budget, count)])
    assert sum(map(count, texts(result))) <= budget
    assert len({hit.id for hit in result}) == len(result) <= k
    words = {word for text in texts(result) for word in text.split()} - {CUT}
    assert all(word in "".join(some) for word in words)


@given(st.lists(st.tuples(TEXTS | st.text(), TEXTS | st.text()), min_size=1, max_size=4))
def test_no_text_or_heading_can_pass_for_a_header(pairs):
    hits = tuple(Hit("", text, {"source": name, "headings": [name]}) for text, name in pairs)
    lines = Result("", hits).as_context().splitlines()
    ours = [re.match(r"\[\d+\]|.*", line)[0] for line in lines if line and line[0] != ">"]
    assert ours == [f"[{number}]" for number in range(1, len(hits) + 1)]


def test_the_context_cites_a_chunk_and_shows_nothing_else(studio):
    context = packed(studio, "gloves", 50, mode="lexical").as_context()
    assert context == f"[1] kiln/firing.md, Firing, line 13\n> {STEPS[-1]}"


@pytest.mark.parametrize(
    ("metadata", "header"),
    [
        ({}, "[1]"),
        ({"tenant": "a", "source": None}, "[1]"),
        ({"source": "docs/a.md"}, "[1] docs/a.md"),
        ({"source": "/home/ana/a.pdf", "page": 0, "page_label": "i"}, "[1] a.pdf, page i"),
        ({"file_path": PurePath("/srv/a.txt")}, "[1] a.txt"),
        ({"source": "C:\\Users\\ana\\a.txt"}, "[1] a.txt"),
        ({"source": "\\\\nas\\share\\a.txt"}, "[1] a.txt"),
        ({"source": "file:///srv/a.txt"}, "[1] a.txt"),
        ({"source": "https://ana:pw@example.org/a?token=1"}, "[1] https://example.org/a"),
        ({"relative_path": "a.csv", "file_stamp": "", "page": 9, "line": 2}, "[1] a.csv, line 2"),
        ({"source": "a.xlsx", "sheet": "Q1", "row": 4, "line": 4}, "[1] a.xlsx, sheet Q1, row 4"),
    ],
)
def test_headers(metadata, header):
    assert Result("", (Hit("id", "Text.", metadata),)).as_context() == f"{header}\n> Text."


def test_the_context_has_what_is_missing_the_refusal_and_the_pages_numbers(studio):
    context = studio.search("How do I stack glazed pots in a Nabertherm?").as_context()
    assert context.startswith("No document mentions Nabertherm.\n\n[1] kiln/firing.md")
    refused = studio.search("ERR-7731")
    assert refused.as_context() == refused.refusal
    assert studio.search("batch", offset=2).as_context().startswith("[3] ")


def test_a_huge_line_of_bars_is_cut_like_any_other():
    [hit] = packed(keywords("kiln " + "a|" * 100_000), "kiln", 400)
    assert hit.text.startswith("kiln") and hit.text.endswith(CUT)
