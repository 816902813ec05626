"""Labelled queries, from a dict, a BEIR folder or a table."""

from __future__ import annotations

import logging
import os
import random
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybrid_retriever.files import loading, records, tables
from hybrid_retriever.support import checks
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.explain import printable

# What a column may be called, in lower case and without punctuation, best name first.
_TEXTS = ("query", "question", "querytext", "questiontext")
_KEYS = ("queryid", "qid", "questionid")
_IDS = ("docid", "documentid", "corpusid", "relevantid", "document", "doc", "relevant")
_GRADES = ("grade", "score", "relevance", "rel", "label", "rating", "isrelevant", "relevant")
_VERDICTS = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_log = logging.getLogger("hybrid_retriever")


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


@contextmanager
def _opened(path: Path) -> Iterator[loading.File]:
    """Errors and notes name the file. A set is not held to the limit on a file's size."""
    file = loading.File(loading.kind_of(path), path.read_bytes())
    try:
        yield file
    except (ValueError, RecursionError) as error:
        raise ValueError(printable(f"{path}: {error} {'; '.join(file.notes)}")) from None
    for note in file.notes:
        _log.warning(printable(f"{path}: {note}"))


def _read_judgements(path: Path, keys: Container[str] | None) -> dict[str, dict[str, int]]:
    """By the query's text, or by its key if `keys` has those of the queries."""
    with _opened(path) as file:
        table, *others = tables.tables(file) or [tables.Table([], [])]
        if others:
            file.notes.append(f"only its first sheet, {table.sheet!r}, was read")
        query, id_, grade = _columns(table, keys, file.notes)
        judged: dict[str, dict[str, int]] = {}
        for line, row in table.rows:
            cells = dict(enumerate(map(str, row)))
            if not cells.get(query):
                raise ValueError(f"line {line} has no query.")
            grades = judged.setdefault(cells[query], {})
            if cells.get(id_):
                value = 1 if grade is None else _grade(cells.get(grade, ""), line)
                if grades.setdefault(cells[id_], value) != value:
                    raise ValueError(f"line {line} gives {cells[id_]!r} a second, other grade.")
        return judged


def _grade(cell: str, line: int) -> int:
    whole = re.fullmatch(r"([-+]?\d+)(?:[.,]0{1,2})?", _VERDICTS.get(cell.lower(), cell))
    if not whole:
        raise ValueError(f"line {line}: the grade must be a whole number, not {cell!r}.")
    return int(whole[1])


def _columns(
    table: tables.Table, keys: Container[str] | None, notes: list[str]
) -> tuple[int, int, int | None]:
    """Where the query, the document's id and the grade are."""
    spelt = (re.sub(r"[\W_]", "", name.casefold()) for name in table.header)
    left = {at: name for at, name in enumerate(spelt) if name}

    def take(names: Iterable[str]) -> int | None:
        for name in names:
            if found := [at for at in left if left[at] in (name, f"{name}s")]:
                if len(found) > 1:
                    raise ValueError(f"it has two columns called {table.header[found[0]]!r}.")
                del left[found[0]]
                return found[0]
        return None

    def column(at: int) -> list[str]:
        return [cell for row in table.rows for cell in row.cells[at : at + 1]]

    text, key, id_ = take(_TEXTS), take(_KEYS), take(_IDS)
    grade = take(_GRADES)
    if id_ is None and len(left) == 1:  # beside another column, `id` may only number the rows
        id_ = take(["id"])
    query = text
    if keys is not None and key is not None:
        query = key if text is None or any(cell in keys for cell in column(key)) else text
    if query is None or id_ is None:
        raise ValueError(
            "it needs the columns 'query' and 'doc_id' ('grade' is optional); "
            f"it has {table.header}."
        )
    for at in left if grade is None else ():
        if left[at] != "id" and {"0", "no", "false"} & {cell.lower() for cell in column(at)}:
            notes.append(f"every row counts as relevant, as {table.header[at]!r} is not 'grade'")
    return query, id_, grade


def _records(path: Path) -> Iterable[dict[str, Any]]:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing. A BEIR folder has corpus.jsonl, queries.jsonl and qrels/test.tsv."
        )
    with _opened(path) as file:
        for line, record in records.json_values(file.text()):
            if not (isinstance(record, dict) and "_id" in record and "text" in record):
                raise ValueError(f"line {line} needs the keys '_id' and 'text'.")
            yield record


def read_beir_labels(folder: Path, split: str = "test") -> Labels:
    texts = {str(record["_id"]): record["text"] for record in _records(folder / "queries.jsonl")}
    return _labels(texts, _read_judgements(folder / "qrels" / f"{split}.tsv", texts))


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
