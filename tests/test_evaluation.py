import math

import numpy as np
import pytest

from hybrid_retriever import HybridIndex, Rerank, check_up, evaluate, tune
from hybrid_retriever.evaluation.metrics import per_query
from hybrid_retriever.evaluation.sets import labels_from
from tests import documents
from tests.samples import FILLER, HELP, OFF_TOPIC, PARAPHRASE, WordEmbedder

LABELS = {
    PARAPHRASE: ["returns"],
    "ERR-4012": "err-4012",
    "courier": {"delivery": 2},
    OFF_TOPIC: [],
}


def test_metrics_match_a_hand_calculation():
    labels = labels_from({"q": {"a": 2, "b": 1}, "unanswered": ["a"]})
    metrics = per_query(labels, {"q": ["x", "a"], "unanswered": []})
    assert metrics["nDCG"] == pytest.approx([2 / math.log2(3) / (2 + 1 / math.log2(3)), 0])
    assert (list(metrics["recall"]), list(metrics["MRR"])) == ([0.5, 0], [0.5, 0])


def test_the_comparison(help_index):
    reverse = Rerank(lambda query, texts: range(len(texts)), overrule=True)
    report = evaluate(help_index, LABELS, systems={"reversed": {"stages": [reverse]}})
    table = report.to_dataframe()
    assert list(table.index) == ["lexical", "dense", "plain RRF", "hybrid", "reversed"]
    assert list(table.loc[["lexical", "hybrid"], "nDCG@10"]) == pytest.approx([2 / 3, 1])
    assert list(table.loc[["dense", "hybrid"], "abstained"]) == [0, 0.25]
    assert list(table.loc["lexical", ["hybrid wins", "hybrid loses"]]) == [1, 0]
    assert report.to_dataframe("by_type").loc["identifier", "queries"] == 1
    assert len(report.plot().patches) == 5 * (len(report.by_type) + 1)


def test_losses_are_listed_and_stay_text():
    with HybridIndex(weights=[1, 0]) as index:
        index.add(HELP.values(), HELP.keys())
        report = evaluate(index, [f"{PARAPHRASE} <>"], [["returns"]])
    assert [row["dense"] for row in report.losses] == [1]
    assert "&lt;&gt;" in report._repr_html_()


@pytest.mark.parametrize(
    "content",
    [
        'query,doc_id,grade\n"refund, please",007,2\nrefund,b,1\n',
        "\ufeffLabels for March\r\n\r\nQuery;Doc ID;Relevance\r\n"
        "refund, please;007;2,0\r\n;;\r\nrefund;b;1\r\n",
        "Exported:\t2024-01-31\ngrade\tQUERY\tdoc-id\n2\trefund, please\t007\n1\trefund\tb",
        'id,query,doc_id,grade\n1,"refund, please",007,2\n2,refund,b,1\n',
        ',query,doc_id,grade\n0,"refund,\xa0please",007,2.0\n1,refund,b,1.0\n',
    ],
)
def test_labels_from_csv_as_people_save_it(tmp_path, content):
    (tmp_path / "labels.csv").write_text(content, newline="")
    assert labels_from(tmp_path / "labels.csv").relevant == {
        "refund, please": {"007": 2},
        "refund": {"b": 1},
    }


def test_labels_from_a_workbook(tmp_path):
    documents.workbook(tmp_path / "a.xlsx", Labels=[["Question", "Document"], ["refund", 7]])
    assert labels_from(tmp_path / "a.xlsx").relevant == {"refund": {"7": 1}}


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("query,doc_id,useful\nq,a,no\n", "every row counts as relevant, as 'useful'"),
        ("query,doc_id,grade\nq,a,1\nTotal,,1\n", "line 3 has no document"),
    ],
)
def test_doubtful_labels_get_a_warning(tmp_path, caplog, content, warning):
    (tmp_path / "labels.csv").write_text(content)
    assert labels_from(tmp_path / "labels.csv").relevant["q"] == {"a": 1}
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "needs the columns"),
        ("query,doc_id,grade\nq,returns,high\n", "line 2"),
        ("query,doc_id\nq,returns\nr,returns\nrefund, please,returns\n", "line 4.*more cells"),
        ("id,query,answer\n1,q,returns\n", "needs the columns"),
        ('query,doc_id\n"q,returns\nr,returns\n', "line 2 opens a quote"),
        ("query,doc_id,grade\nq,returns,1\nq,returns,2\n", "line 3.*other grade"),
        ("query,doc_id\nq,unknown\n", "none of the labelled ids"),
    ],
)
def test_bad_labels_name_the_cause(help_index, tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        evaluate(help_index, tmp_path / "labels.csv")


def test_tune_keeps_defaults_that_are_not_beaten(index):
    names = index.add(FILLER)
    assert not tune(index, dict(zip(FILLER, names, strict=True))).changed
    with pytest.raises(ValueError, match="10 or more"):
        tune(index, {FILLER[0]: names[0]})


def test_tune_stores_a_real_gain(tmp_path):
    class Concepts(WordEmbedder):
        """Heeds a text's first word most, so it is right where shared words mislead."""

        def _vector(self, text):
            first = np.array(super()._vector(text.split()[0].rstrip("qd")))
            return first + 0.6 * np.array(super()._vector(text))

    pairs = [a + b + "x" for a in "bcfghj" for b in "aeiou"]
    labels = {f"{p}q {p}one {p}two {p}three {p}four": p for p in pairs}
    with HybridIndex(tmp_path, Concepts(64), min_similarity=0.0) as index:
        index.add([f"{p}d" for p in pairs], pairs)
        index.add([f"other {p}one {p}two {p}three {p}four" for p in pairs])
        tuning = tune(index, labels)
    assert tuning.changed
    assert tuning.held_out_ndcg > tuning.default_ndcg + 0.1
    with HybridIndex(tmp_path, Concepts(64), min_similarity=0.0) as index:
        assert evaluate(index, labels).summary[3]["nDCG@10"] == pytest.approx(
            max(tuning.candidates.values())
        )


def test_the_check_up():
    with HybridIndex(windows=False) as index:
        index.add([*HELP.values(), "The manual of the kettle. " * 100])
        report = check_up(index)
        assert (report.codes, report.absent_codes, report.overrunning) == (2, 2, 1)
        assert report.trust > 0.9
        assert report.failures == []
        index.add(["To fold an origami crane, start from a square of paper."])
        assert "Not: how do I fold an origami crane" in repr(check_up(index))
