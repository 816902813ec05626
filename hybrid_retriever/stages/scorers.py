"""Adapts every kind of reranker to one function, from a query and hits to scores."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from hybrid_retriever.models import catalogue, encoder
from hybrid_retriever.models.embedders import loading, watch_torch
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types import places
from hybrid_retriever.types.errors import ModelError, require
from hybrid_retriever.types.results import Hit

type Scorer = Callable[[str, Sequence[Hit]], Any]


def passage_of(hit: Hit) -> str:
    """Returns the part of a hit that best answers the query."""
    return hit.text[slice(*hit.passage)]


def scorer(model: Any) -> Scorer:
    """Adapts a reranker. A cross-encoder gets each hit's passage, and others the whole text."""
    if isinstance(model, str):
        return lambda query, hits: loading(model, lambda: _cross_encoder(model))(query, hits)
    if hasattr(model, "compress_documents"):
        return lambda query, hits: _by_compressor(model, query, hits)
    if hasattr(model, "postprocess_nodes"):
        return lambda query, hits: _by_postprocessor(model, query, hits)
    if hasattr(model, "predict"):
        return _by_predicting(model)
    if callable(model):
        return lambda query, hits: model(query, [hit.text for hit in hits])
    raise TypeError(
        "Rerank takes a cross-encoder or its name, a function (query, texts) -> scores, a "
        f"document compressor or a node postprocessor, not {type(model).__name__}."
    )


@cache
def _cross_encoder(name: str) -> Scorer:
    if name == catalogue.RERANKER:
        ours = encoder.load(name)
        return lambda query, hits: ours.outputs([(query, passage_of(hit)) for hit in hits])[:, 0]
    library = require("sentence_transformers", "sentence-transformers")
    identity = require("torch", "sentence-transformers").nn.Identity()
    model = library.CrossEncoder(name, activation_fn=identity)
    # Small batches pad less, which on a CPU matters more than their number.
    return _by_predicting(
        model, batch_size=4 if model.device.type == "cpu" else 32, show_progress_bar=False
    )


def _by_predicting(model: Any, **options: Any) -> Scorer:
    watch_torch()
    # The model's tokenizer cannot serve two threads at once.
    lock = Lock()

    def score(query: str, hits: Sequence[Hit]) -> Any:
        with lock.held:
            return model.predict([(query, passage_of(hit)) for hit in hits], **options)

    return score


def _by_order(hits: Sequence[Hit], kept: Sequence[str]) -> list[float]:
    """Scores the texts that a framework's reranker kept by reciprocal rank, and the rest 0."""
    ranks = {text: rank for rank, text in reversed(list(enumerate(kept, 2)))}
    if kept and not any(hit.text in ranks for hit in hits):
        raise ModelError("Rerank needs a component that reorders texts; this one rewrote them.")
    return [1 / ranks[hit.text] if hit.text in ranks else 0.0 for hit in hits]


def _by_compressor(compressor: Any, query: str, hits: Sequence[Hit]) -> list[float]:
    document = require("langchain_core.documents", "langchain").Document
    given = [document(hit.text, id=hit.id, metadata=dict(hit.metadata)) for hit in hits]
    return _by_order(hits, [d.page_content for d in compressor.compress_documents(given, query)])


def _by_postprocessor(postprocessor: Any, query: str, hits: Sequence[Hit]) -> list[float]:
    schema = require("llama_index.core.schema", "llamaindex")
    nodes = [schema.TextNode(id_=h.id, text=h.text, metadata=dict(h.metadata)) for h in hits]
    # A postprocessor may put the nodes in a prompt, so our bookkeeping is hidden.
    for node in nodes:
        hidden = places.bookkeeping(node.metadata)
        node.excluded_llm_metadata_keys = node.excluded_embed_metadata_keys = hidden
    given = [schema.NodeWithScore(node=n, score=h.score) for n, h in zip(nodes, hits, strict=True)]
    kept = postprocessor.postprocess_nodes(given, query_str=query)
    return _by_order(hits, [scored.node.get_content() for scored in kept])
