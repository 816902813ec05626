"""Labelled queries, from a dict, a BEIR folder or a CSV file."""

from __future__ import annotations

import os
import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybrid_retriever.files import tables
from hybrid_retriever.support import checks
from hybrid_retriever.types.documents import Document

_COLUMNS = {
    "query": ("query", "question", "querytext", "queryid", "qid"),
    "id": ("id", "docid", "documentid", "corpusid", "relevant", "relevantid", "document", "doc"),
    "grade": ("grade", "score", "relevance", "rel", "label"),
}


@dataclass(frozen=True)
class Labels:
    queries: dict[str, str]
    """Key -> text."""
    relevant: dict[str, dict[str, int]]
    """Key -> document id -> grade. A query with no grade above zero should get nothing."""

    def sample(self, count: int | None, seed: int = 0) -> Labels:
        if count is None or count >= len(self.queries):
            return self
        keys = random.Random(seed).sample(sorted(self.queries), count)
        return Labels({k: self.queries[k] for k in keys}, {k: self.relevant[k] for k in keys})


def labels_from(queries: Any, relevant: Any = None) -> Labels:
    """`queries` is a path; or {query: ids}; or queries, by key or listed, with `relevant`."""
    if isinstance(queries, Labels):
        return queries
    if isinstance(queries, str | os.PathLike):
        path = Path(queries)
        return read_beir_labels(path) if path.is_dir() else _labels({}, _read_judgements(path))
    if relevant is None:
        if not isinstance(queries, Mapping):
            raise TypeError("Give relevant=, or a dict of query -> relevant ids, or a path.")
        return _labels({}, queries)
    if isinstance(relevant, str | os.PathLike):
        relevant = _read_judgements(Path(relevant))
    if isinstance(queries, Mapping):
        return _labels(queries, relevant)
    texts = checks.check_list(queries, "queries")
    if isinstance(relevant, Mapping):
        return _labels({text: text for text in texts}, relevant)
    listed = checks.check_list(relevant, "relevant")
    checks.check_same_length(len(texts), "lists of ids", listed, "query text")
    return _labels(dict(enumerate(texts)), dict(enumerate(listed)))


def _labels(texts: Mapping[Any, str], relevant: Mapping[Any, Any]) -> Labels:
    keys = [key for key in relevant if not texts or key in texts]
    if not keys:
        raise ValueError("No query has labels. The labels' keys must be those of the queries.")
    queries = {str(key): checks.check_query(texts[key] if texts else key) for key in keys}
    return Labels(queries, {str(key): _grades(relevant[key]) for key in keys})


def _grades(judged: str | Mapping[str, float] | Iterable[str]) -> dict[str, int]:
    if not isinstance(judged, Mapping):
        judged = dict.fromkeys([judged] if isinstance(judged, str) else judged, 1)
    if fractional := [grade for grade in judged.values() if grade != int(grade)]:
        raise ValueError(f"Grades must be whole numbers, not {fractional[0]}.")
    return {str(id_): int(grade) for id_, grade in judged.items()}


def _read_judgements(path: Path) -> dict[str, dict[str, float]]:
    header, rows = tables.csv_table(path)
    names = [re.sub(r"[^a-z]", "", name.lower()) for name in header]
    query, id_, grade = (
        next((names.index(name) for name in known if name in names), None)
        for known in _COLUMNS.values()
    )
    if query is None or id_ is None:
        raise ValueError(
            f"{path} needs the columns 'query' and 'doc_id' ('grade' is optional); it has {header}."
        )
    judged: dict[str, dict[str, float]] = {}
    for line, cells in rows:
        if not cells[query]:
            raise ValueError(f"{path}, line {line}, has no query.")
        grades = judged.setdefault(cells[query], {})
        if cells[id_]:
            whole = re.fullmatch(
                r"([-+]?\d+)(?:[.,]0{1,2})?", "1" if grade is None else cells[grade]
            )
            if not whole:
                raise ValueError(f"{path}, line {line}: the grade must be a whole number.")
            grades[cells[id_]] = int(whole[1])
    return judged


def _records(path: Path) -> Iterable[dict[str, Any]]:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing. A BEIR folder has corpus.jsonl, queries.jsonl and qrels/test.tsv."
        )
    for line, record in tables.json_lines(path):
        if "_id" not in record or "text" not in record:
            raise ValueError(f"{path}, line {line}, needs the keys '_id' and 'text'.")
        yield record


def read_beir_labels(folder: Path, split: str = "test") -> Labels:
    texts = {str(record["_id"]): record["text"] for record in _records(folder / "queries.jsonl")}
    return _labels(texts, _read_judgements(folder / "qrels" / f"{split}.tsv"))


def read_beir_corpus(folder: Path) -> list[Document]:
    """Title and text are joined. Of its metadata, a document keeps what is text."""
    return [
        Document(
            str(record["_id"]),
            f"{record.get('title') or ''} {record['text'] or ''}".strip(),
            {key: v for key, v in (record.get("metadata") or {}).items() if isinstance(v, str)},
        )
        for record in _records(folder / "corpus.jsonl")
    ]
