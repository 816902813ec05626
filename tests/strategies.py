"""Generated metadata and filters."""

from datetime import UTC, date, datetime

from hypothesis import strategies as st

keys = st.sampled_from("abc")
SCALARS = ["x", "y", "1", True, False, 0, 1, 2, -1, 1.0, 2.5, -0.5]
LISTS = [["x"], ["x", "y"], [1, 2], [True]]
DATES = [
    date(2024, 1, 1),
    "2024-01-02",
    datetime(2024, 1, 1, 12),
    "2024-01-01T23:30:00-02:00",
    datetime(2024, 1, 2, tzinfo=UTC),
]
ODD = [None, [], ["x", 1], {"x": 1}, 2**53 + 1, 2**70, float("inf"), float("nan"), 0.1 + 0.2]


def corpus(values):
    """Every value stands under every key at least once, beside others or alone."""
    size = len(values) + 3
    return [
        {
            key: values[at]
            for key, step in zip("abc", (0, 5, 11), strict=True)
            if (at := (row + step) % size) < len(values)
        }
        for row in range(size)
    ] + [{}]


def _filters(conditions, negation):
    def joined(inner):
        lists = st.lists(inner, min_size=2, max_size=3)
        both = st.builds(lambda op, parts: {op: parts}, st.sampled_from(["$and", "$or"]), lists)
        return both | inner.map(lambda part: {"$not": part}) if negation else both

    return st.recursive(
        st.builds(lambda key, test: {key: test}, keys, conditions), joined, max_leaves=5
    )


def _tests(operators, operands):
    return st.builds(
        lambda op, operand: {op: operand}, st.sampled_from(operators), st.sampled_from(operands)
    )


_ORDER = ["$gt", "$gte", "$lt", "$lte"]
# No fractional operands: Chroma truncates them when the stored value is an int.
_chroma_conditions = st.one_of(
    _tests(["$eq", "$ne"], ["x", "1", True, False, 0, 1, 1.0, -1]),
    _tests(_ORDER, [0, 1, 2.0, -1]),
    _tests(["$in", "$nin"], [["x", "y"], [1, 2], [True], [1.0]]),
    _tests(["$contains", "$not_contains"], ["x", "y", 1, 1.0, True]),
)
chroma_filters = _filters(_chroma_conditions, negation=False)
our_filters = _filters(
    st.one_of(
        _chroma_conditions,
        _tests([*_ORDER, "$eq", "$ne"], [*DATES, 2.5, -0.5, 1.5, 2**53, 2**53 + 1, 0.1 + 0.2]),
        _tests(["$glob"], ["*", "x", "[xy]", "**/?", "2024*"]),
        _tests(["$exists"], [True, False]),
        _tests(["$in", "$nin"], [[], ["x", 1, 2.5, "2024-01-01"]]),
    ),
    negation=True,
)
