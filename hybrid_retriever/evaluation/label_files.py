"""Reads the files of a labelled set: tables of relevance judgements, and BEIR's JSON Lines."""

import logging
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hybrid_retriever.files import loading
from hybrid_retriever.files.readers import records, tables
from hybrid_retriever.types import places
from hybrid_retriever.types.explain import printable

# These are the accepted names of each column, in lower case without punctuation, best first.
_TEXTS = ("query", "question", "querytext", "questiontext")
_KEYS = ("queryid", "qid", "questionid")
_IDS = ("docid", "documentid", "corpusid", "relevantid", "document", "doc", "relevant")
_GRADES = ("grade", "score", "relevance", "rel", "label", "rating", "isrelevant", "relevant")
_VERDICTS = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_log = logging.getLogger("hybrid_retriever")


@contextmanager
def _opened(path: Path) -> Iterator[loading.File]:
    """Opens a file of any size, and puts its name in the errors and notes about it."""
    file = loading.File(places.suffix_of(path.name), path.read_bytes())
    try:
        yield file
    except (ValueError, RecursionError) as error:
        remarks = (f"({note})" for note in file.notes)
        raise ValueError(printable(" ".join([f"{path}: {error}", *remarks]))) from None
    for note in file.notes:
        _log.warning(printable(f"{path}: {note}"))


def judgements(path: Path, keys: Container[str] | None) -> dict[str, dict[str, int]]:
    """Returns each document's grade by query text, or by query key if `keys` lists those."""
    with _opened(path) as file:
        table, *others = tables.tables(file, stacked=False) or [tables.Table([], [])]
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
            elif grade is not None and cells.get(grade, "").strip("0.,"):
                file.notes.append(f"line {line} has no document, so its query should get no hits")
        return judged


def _grade(cell: str, line: int) -> int:
    whole = re.fullmatch(r"([-+]?\d+)(?:[.,]0{1,2})?(?:E\+00)?", _VERDICTS.get(cell.lower(), cell))
    if not whole:
        raise ValueError(f"line {line}: the grade must be a whole number, not {cell!r}.")
    return int(whole[1])


def _columns(
    table: tables.Table, keys: Container[str] | None, notes: list[str]
) -> tuple[int, int, int | None]:
    """Finds the columns of the query, the document's id and the grade."""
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
    # A column called `id` counts only if no other is left, as it may just number the rows.
    if id_ is None and len(left) == 1:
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


def beir_records(path: Path) -> Iterable[dict[str, Any]]:
    """Yields the records of a BEIR corpus or queries file."""
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing. A BEIR folder has corpus.jsonl, queries.jsonl and qrels/test.tsv."
        )
    with _opened(path) as file:
        for line, record in records.json_values(file.text()):
            if not (isinstance(record, dict) and "_id" in record and "text" in record):
                raise ValueError(f"line {line} needs the keys '_id' and 'text'.")
            yield record
