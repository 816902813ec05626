"""The models that we run ourselves, and which of them suits a corpus."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hybrid_retriever.text.languages import detect_language

ENGLISH = "ibm-granite/granite-embedding-30m-english"
MULTILINGUAL = "ibm-granite/granite-embedding-97m-multilingual-r2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DIMENSION = 384
# The multilingual model reads English nearly as well, but takes three times as long.
_FOREIGN_SHARE = 0.2
_SAMPLE = 200


class Entry(NamedTuple):
    """How to fetch and run one model."""

    revision: str
    """The pinned commit of its repository on the Hugging Face Hub."""
    window: int
    """The most tokens that the model reads."""
    output: Literal["first", "mean", "relevance"]
    """The pooling: the first token's state, the mean of all, or a cross-encoder's logit."""


MODELS = {
    ENGLISH: Entry("9b5b096411652ec1189c68fcfb90d0a82c5b45af", 512, "first"),
    # It could read 32,768 tokens, but attention grows with the square, and windows do better.
    MULTILINGUAL: Entry("d0638e6c9b1f30388df3fd3187951b547c422883", 1024, "first"),
    MINILM: Entry("1110a243fdf4706b3f48f1d95db1a4f5529b4d41", 256, "mean"),
    RERANKER: Entry("233902d25c440f23af6f7d6e94d2946bac0bee0a", 256, "relevance"),
}


def is_english(texts: Sequence[str]) -> bool:
    """Whether the texts are mostly English. Those of unclear language, such as code, count."""
    sample = texts[:: 1 + len(texts) // _SAMPLE]
    counts = Counter(detect_language(text) in (None, "en") for text in sample)
    return counts[False] <= _FOREIGN_SHARE * len(sample)


def default_for(language: str | None, texts: Sequence[str]) -> str:
    """Returns the name of the default model for a corpus, by its language or a sample."""
    return ENGLISH if (language == "en" if language else is_english(texts)) else MULTILINGUAL
