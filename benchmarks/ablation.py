"""What each ranking constant is worth: the change in results when it is switched off."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.abstention import off_topic_queries
from benchmarks.common import Table, build_index, embedder_for, ids_of, ndcg
from hybrid_retriever import EvidenceRRF
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.fusion import constants

# The value at which each does nothing, or the plain choice in its place.
OFF = {
    "LEAD_WEIGHT": 0,
    "PAIR_WEIGHT": 0,
    "STOP_PAIR_WEIGHT": 0,
    "MINOR_WEIGHT": 1,
    "PREFIX_WEIGHT": 0,
    "COMPOUND_DAMPING": 0,
    "JOINED_WEIGHT": 0,
    "VALUE_WEIGHT": 1,
    "MOST_GUESSES": 0,
    "UNKNOWN_GRAM": 1,
    "LEXICAL_NOISE": 0,
    "SMALL_MARGIN": constants.LARGE_MARGIN,
    "ONE_WORD_MARGIN": 1,
    "HIT_SHARE": 0,
    "DENSE_NOISE": 0,
    "FULL_RECOGNITION": 0.01,
    "SMALL_LENIENCY": 0,
    "FOREIGN_COVERAGE": 0,
    "TELLING_MASS": 2,
    "JUDGING_TRUST": 0,
    "TURN_LIKENESS": 2,
    "DEPTH": 50,
    "RANK_OFFSET": 1e9,
    "EARNED_LEAN": 0,
    "PARAPHRASE_LEAN": 0,
    "LEAST_LEAN": 1,
    "NEUTRAL_EVIDENCE": 0,
    "CODE_SHARE": 2,
    "RIVALS": 0,
    "EVIDENCE_BESIDE_A_CODE": 0,
    "COPY_WEIGHT": 1,
}


def measure(index, labels, off_topic):
    """nDCG@10, and the share of off-topic queries that get nothing."""
    fusion = EvidenceRRF(constants.RANK_OFFSET)
    run = ids_of(index.search_many(labels.queries.values(), 10, fusion=fusion))
    refused = [not result for result in index.search_many(off_topic, 10, fusion=fusion)]
    return ndcg(labels, run).mean(), np.mean(refused) if refused else np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR")
    parser.add_argument("--queries", type=int, default=150)
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", default=list(OFF), choices=OFF)
    options = parser.parse_args()
    labels = {path.name: read_beir_labels(path).sample(options.queries) for path in options.sets}
    changes = {name: [] for name in options.only}
    for path in options.sets:
        documents, off_topic = read_beir_corpus(path), off_topic_queries(path.name, labels)[::4]
        with build_index(documents, embedder_for(documents, options.model)) as index:
            usual = np.array(measure(index, labels[path.name], off_topic))
            for name, changed in changes.items():
                kept = getattr(constants, name)
                setattr(constants, name, OFF[name])
                changed.append(measure(index, labels[path.name], off_topic) - usual)
                setattr(constants, name, kept)
    table = Table("without", "mean nDCG@10", "worst set", "which", "off-topic refused")
    for name, changed in changes.items():
        ndcgs, refused = np.array(changed).T
        worst = options.sets[ndcgs.argmin()].name if ndcgs.min() < -0.0005 else ""
        table.row(f"`{name}`", ndcgs.mean(), ndcgs.min(), worst, f"{np.nanmean(refused):+.1%}")


if __name__ == "__main__":
    main()
