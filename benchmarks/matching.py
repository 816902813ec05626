"""Runs matching cases, and shows each query that fails.

The file is a JSON list of {"kind", "documents", "metadatas"?, "queries"}. A query has "query",
"want" (the number of the document that must come first, or null for no hits) and "within"?.
"""

import argparse
import json
from pathlib import Path

from hybrid_retriever import HybridIndex


def failures(case, **options):
    with HybridIndex() as index:
        texts = case["documents"]
        index.add(texts, map(str, range(len(texts))), case.get("metadatas"))
        for asked in case["queries"]:
            result = index.search(asked["query"], asked.get("within", 1), **options)
            found = [int(hit.id) for hit in result]
            if found if asked["want"] is None else asked["want"] not in found:
                yield f"{case['kind']}: {asked['query']!r} gave {found}, not {asked['want']}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--mode", default="hybrid")
    options = parser.parse_args()
    cases = json.loads(options.cases.read_text())
    failed = [line for case in cases for line in failures(case, mode=options.mode)]
    total = sum(len(case["queries"]) for case in cases)
    print(*failed, f"{total - len(failed)} of {total} pass.", sep="\n")


if __name__ == "__main__":
    main()
