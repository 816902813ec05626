"""Measures retrieval on your corpus: `evaluate` and `tune` with labels, `check_up` without."""

from hybrid_retriever.evaluation.checkup import CheckUp, check_up
from hybrid_retriever.evaluation.comparison import evaluate
from hybrid_retriever.evaluation.report import Evaluation
from hybrid_retriever.evaluation.tuning import Tuning, tune

__all__ = ["CheckUp", "Evaluation", "Tuning", "check_up", "evaluate", "tune"]
