"""Labelled queries, from a dict, a BEIR folder or a table."""

import os
import random
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybrid_retriever.support import checks
from hybrid_retriever.types.documents import Document


@dataclass(frozen=True)
class Labels:
    """Queries with their relevance judgements."""

    queries: dict[str, str]
    """Each query's text, by its key."""
    relevant: dict[str, dict[str, int]]
    """By query key, each judged document's grade. With none above zero, no hit is right."""

    def sample(self, count: int | None, seed: int = 0) -> Labels:
        """Returns a repeatable random sample of `count` queries, or all of them for None."""
        if count is None or count >= len(self.queries):
            return self
        keys = random.Random(seed).sample(sorted(self.queries), count)
        return Labels({k: self.queries[k] for k in keys}, {k: self.relevant[k] for k in keys})


def labels_from(queries: Any, relevant: Any = None) -> Labels:
    """Reads labels in any of the forms that `evaluate` takes."""
    if isinstance(queries, Labels):
        return queries
    if isinstance(queries, str | os.PathLike):
        path = Path(queries)
        return (
            read_beir_labels(path) if path.is_dir() else _labels({}, _read_judgements(path, None))
        )
    if relevant is None:
        if not isinstance(queries, Mapping):
            raise TypeError("Give relevant=, or a dict of query -> relevant ids, or a path.")
        return _labels({}, queries)
    if isinstance(relevant, str | os.PathLike):
        keys = {str(key): key for key in queries} if isinstance(queries, Mapping) else None
        judged = _read_judgements(Path(relevant), keys)
        relevant = {(keys or {}).get(key, key): grades for key, grades in judged.items()}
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


def _read_judgements(path: Path, keys: Container[str] | None) -> dict[str, dict[str, int]]:
    # This import is late, since importing the package must load no file reader.
    from hybrid_retriever.evaluation import label_files

    return label_files.judgements(path, keys)


def _records(path: Path) -> Iterable[dict[str, Any]]:
    from hybrid_retriever.evaluation import label_files

    return label_files.beir_records(path)


def read_beir_labels(folder: Path, split: str = "test") -> Labels:
    """Reads the queries and one split's judgements from a BEIR folder."""
    texts = {str(record["_id"]): record["text"] for record in _records(folder / "queries.jsonl")}
    return _labels(texts, _read_judgements(folder / "qrels" / f"{split}.tsv", texts))


def read_beir_corpus(folder: Path) -> list[Document]:
    """Reads a BEIR folder's documents, with titles joined to texts and only text as metadata."""
    return [
        Document(
            str(record["_id"]),
            f"{record.get('title') or ''} {record['text'] or ''}".strip(),
            {key: v for key, v in (record.get("metadata") or {}).items() if isinstance(v, str)},
        )
        for record in _records(folder / "corpus.jsonl")
    ]
