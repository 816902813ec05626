"""The outcome of `evaluate`, as text, a notebook table, a DataFrame and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np

from hybrid_retriever.evaluation.metrics import p_value
from hybrid_retriever.evaluation.sets import Labels
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.errors import require
from hybrid_retriever.types.explain import printable

HYBRID = "hybrid"
type Rows = list[dict[str, Any]]
_SHOWN_LOSSES = 5
_TIE = 1e-9


class Outcome(NamedTuple):
    """One system's answers, in the order of the queries."""

    ids: list[list[str]]
    metrics: dict[str, Array]
    seconds: Array


def _mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else float("nan")


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` measured. Print it, or show it in a notebook, for the main tables."""

    labels: Labels
    """The queries and their relevant documents."""
    types: Sequence[str]
    """The type of each query, in order."""
    outcomes: Mapping[str, Outcome]
    """Each system's hits, metrics and times, by the system's name."""
    k: int
    """The cut-off of the metrics."""

    def _ndcg(self, system: str) -> Array:
        return self.outcomes[system].metrics["nDCG"]

    @property
    def summary(self) -> Rows:
        """A row for each system. Wins, losses and p are the hybrid's against it, by nDCG."""
        rows = []
        for name, outcome in self.outcomes.items():
            lead = self._ndcg(HYBRID) - self._ndcg(name)
            versus = {
                "hybrid wins": int((lead > _TIE).sum()),
                "hybrid loses": int((lead < -_TIE).sum()),
                "p": p_value(lead),
            }
            rows.append(
                {
                    "system": name,
                    **{f"{m}@{self.k}": _mean(values) for m, values in outcome.metrics.items()},
                    "abstained": float(np.mean([not ids for ids in outcome.ids])),
                    "median ms": float(np.median(outcome.seconds)) * 1000,
                    **(dict.fromkeys(versus) if name == HYBRID else versus),
                }
            )
        return rows

    @property
    def by_type(self) -> Rows:
        """A row for each type of query, with each system's nDCG."""
        types = np.array(self.types)
        return [
            {
                "query type": kind,
                "queries": self.types.count(kind),
                **{name: _mean(self._ndcg(name)[types == kind]) for name in self.outcomes},
            }
            for kind in sorted(set(self.types))
        ]

    @property
    def per_query(self) -> Rows:
        """A row for each query, with each system's nDCG."""
        return [
            {
                "key": key,
                "query": query,
                "query type": self.types[at],
                **{name: float(self._ndcg(name)[at]) for name in self.outcomes},
            }
            for at, (key, query) in enumerate(self.labels.queries.items())
        ]

    @property
    def losses(self) -> Rows:
        """The queries on which keyword or embedding search alone beat the hybrid, worst first."""

        def gap(row: Mapping[str, Any]) -> float:
            return float(max(row["lexical"], row["dense"]) - row[HYBRID])

        return sorted((row for row in self.per_query if gap(row) > _TIE), key=gap, reverse=True)

    def to_dataframe(self, table: str = "summary") -> Any:
        """Returns "summary", "by_type", "per_query" or "losses" as a pandas DataFrame."""
        if table not in ("summary", "by_type", "per_query", "losses"):
            raise ValueError(f"table must be summary, by_type, per_query or losses, not {table!r}.")
        frame = require("pandas", "eval").DataFrame(getattr(self, table))
        return frame.set_index(frame.columns[0]) if len(frame) else frame

    def plot(self) -> Any:
        """Draws bars of nDCG for all queries and for each type, and returns matplotlib's Axes."""
        require("matplotlib", "eval")
        frame = self.to_dataframe("by_type")
        frame.loc["all"] = [len(self.types), *(_mean(self._ndcg(name)) for name in self.outcomes)]
        frame.index = [f"{kind}\n({count:.0f})" for kind, count in frame.pop("queries").items()]
        axes = frame.plot.bar(
            rot=0, ylim=(0, 1), width=0.8, figsize=(8, 3.5), ylabel=f"nDCG@{self.k}"
        )
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False)
        axes.figure.tight_layout()
        return axes

    def _sections(self) -> list[tuple[str, Rows]]:
        losses = self.losses
        shown = [
            {
                "query": row["query"][:70],
                **{name: row[name] for name in ("lexical", "dense", HYBRID)},
            }
            for row in losses[:_SHOWN_LOSSES]
        ]
        return [
            (f"{len(self.types)} queries", self.summary),
            (f"nDCG@{self.k} by type of query", self.by_type),
            (f"The hybrid lost to a leg on {len(losses)} of them", shown),
        ]

    def __repr__(self) -> str:
        return "\n\n".join(f"{title}\n{_text(rows)}".rstrip() for title, rows in self._sections())

    def _repr_html_(self) -> str:
        tables = "".join(f"<p>{title}</p>{_html(rows)}" for title, rows in self._sections())
        return f'<div class="tex2jax_ignore mathjax_ignore">{tables}</div>'


def _cells(rows: Rows) -> list[list[str]]:
    def cell(value: Any) -> str:
        return f"{value:.3f}" if isinstance(value, float) else "" if value is None else str(value)

    lines = [list(rows[0]), *(row.values() for row in rows)] if rows else []
    return [[printable(cell(value)) for value in line] for line in lines]


def _text(rows: Rows) -> str:
    cells = _cells(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:], strict=True)]
        ).rstrip()
        for line in cells
    )


def _html(rows: Rows) -> str:
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line)
        for at, line in enumerate(_cells(rows))
        for tag in ["td" if at else "th"]
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
