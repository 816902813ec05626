"""BERT, RoBERTa and ModernBERT as ONNX graphs from token embeddings to the model's output.

A graph reads one text, so there is no padding, and a vector never depends on its batch.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hybrid_retriever.models.catalogue import Entry
from hybrid_retriever.models.graph import GraphWriter
from hybrid_retriever.support.arrays import Array

INPUT = "tokens"
type Config = Mapping[str, Any]


def tables(weights: Mapping[str, Array], config: Config, entry: Entry) -> dict[str, Array]:
    """Returns the embedding tables, which stay outside the graph so that they can be mapped.

    `words` has the token embeddings. `places` has, for each segment type, the position embeddings.
    """
    if config["model_type"] == "modernbert":
        places = np.zeros((1, entry.window, 1), np.float32)
        words = weights["embeddings.tok_embeddings.weight"]
    else:
        skipped = config["pad_token_id"] + 1 if config["model_type"] == "roberta" else 0
        positions = weights["embeddings.position_embeddings.weight"][skipped:][: entry.window]
        places = weights["embeddings.token_type_embeddings.weight"][:, None] + positions
        words = weights["embeddings.word_embeddings.weight"]
    return {"words": words.astype(np.float16), "places": places}


def write(graph: GraphWriter, config: Config, entry: Entry, shortcut: bool) -> str:
    """Writes the model into `graph`, and returns the name of its output.

    With `shortcut`, the last layer is computed only for the token that the output uses.
    """
    if config["model_type"] == "modernbert":
        states = _modernbert(graph, config, entry.window)
    else:
        states = _bert(graph, config, only_first=shortcut and entry.output != "mean")
    if entry.output == "mean":
        return graph("ReduceMean", states, [1])
    first = graph.first_token(states)
    if entry.output == "first":
        return first
    pooled = graph("Tanh", graph.linear(first, "pooler.dense", exact=True))
    return graph.linear(pooled, "classifier", exact=True)


def _bert(graph: GraphWriter, config: Config, only_first: bool) -> str:
    def add_and_norm(block: str, result: str, residual: str) -> str:
        summed = graph("Add", residual, graph.linear(result, f"{block}.dense"))
        return graph.normalized(summed, f"{block}.LayerNorm", config["layer_norm_eps"])

    states = graph.normalized(INPUT, "embeddings.LayerNorm", config["layer_norm_eps"])
    layers = [f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])]
    for layer in layers:
        roles = (f"{layer}.attention.self.{role}" for role in ("query", "key", "value"))
        query, *memory = graph.split(graph.linear(states, *roles), 3)
        if only_first and layer == layers[-1]:
            query, states = graph.first_token(query), graph.first_token(states)
        attended = graph(
            "MultiHeadAttention", query, *memory, num_heads=config["num_attention_heads"]
        )
        states = add_and_norm(f"{layer}.attention.output", attended, states)
        hidden = graph("Gelu", graph.linear(states, f"{layer}.intermediate.dense"))
        states = add_and_norm(f"{layer}.output", hidden, states)
    return states


def _modernbert(graph: GraphWriter, config: Config, window: int) -> str:
    heads, epsilon = config["num_attention_heads"], config["norm_eps"]
    pairs = config["hidden_size"] // heads // 2

    def rotation(base: float) -> list[str]:
        angles = np.outer(np.arange(window), base ** -(np.arange(pairs) / pairs))
        return [graph.constant(np.float32(wave(angles))) for wave in (np.cos, np.sin)]

    # Most layers use local attention, in which a token attends only to its neighbours.
    distance = np.abs(np.subtract.outer(np.arange(window), np.arange(window)))
    band_mask = np.where(distance > config["local_attention"] // 2, -1e4, 0).astype("f")[None, None]
    length = graph("Shape", INPUT, start=1, end=2)
    nearby = graph("Slice", band_mask, [0, 0], graph("Concat", length, length, axis=0), [2, 3])
    far, near = rotation(config["global_rope_theta"]), rotation(config["local_rope_theta"])
    states = graph.normalized(INPUT, "embeddings.norm", epsilon)
    for number in range(config["num_hidden_layers"]):
        layer, is_local = f"layers.{number}", number % config["global_attn_every_n_layers"]
        read = graph.normalized(states, f"{layer}.attn_norm", epsilon) if number else states
        *query_and_key, value = graph.split(graph.linear(read, f"{layer}.attn.Wqkv"), 3)
        rotated = [
            graph("RotaryEmbedding", part, [0], *(near if is_local else far))
            for part in query_and_key
        ]
        mask = ["", "", nearby] if is_local else []
        attended = graph("MultiHeadAttention", *rotated, value, *mask, num_heads=heads)
        states = graph("Add", states, graph.linear(attended, f"{layer}.attn.Wo"))
        read = graph.normalized(states, f"{layer}.mlp_norm", epsilon)
        signal, gate = graph.split(graph.linear(read, f"{layer}.mlp.Wi"), 2)
        # QuickGelu with an alpha of 1 is SiLU.
        hidden = graph("Mul", graph("QuickGelu", signal, alpha=1.0), gate)
        states = graph("Add", states, graph.linear(hidden, f"{layer}.mlp.Wo"))
    return graph.normalized(states, "final_norm", epsilon)
