"""Downloads a model's pinned weights, and builds the files that an `Encoder` runs."""

import json
import shutil
from pathlib import Path

import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from hybrid_retriever.models import architectures, runtime
from hybrid_retriever.models.catalogue import MODELS
from hybrid_retriever.models.graph import GraphWriter

# Of different kinds, so that every channel that can be loud is heard at least once.
_SAMPLES = (
    "Why was my order cancelled?",
    "for (int i = 0; i < n; ++i) { total += rows[i].size(); }  // see docs/API_v3.md",
    "In 1874 the town's two mills burned down.\n\nRebuilding cost £48,000 and took until spring.",
    "Mice lacking the receptor (n = 24) gained 12.5% less weight, but their insulin was normal.",
    "La facture est payable sous trente jours. 请在周五之前回复。 Поезд опаздывает.",
)


def build(name: str, folder: Path, precision: str) -> None:
    """Writes the tokenizer, the tables, the fp32 model's answer to a text, and the graphs."""
    entry = MODELS[name]

    def download(file: str) -> Path:
        return Path(hf_hub_download(name, file, revision=entry.revision))

    config = json.loads(download("config.json").read_text())
    stored = load_file(download("model.safetensors"))
    weights = {key.removeprefix("bert."): w.astype(np.float32) for key, w in stored.items()}
    shutil.copyfile(download("tokenizer.json"), folder / "tokenizer.json")
    for table, array in architectures.tables(weights, config, entry).items():
        np.save(folder / f"{table}.npy", array)

    reader, watched = runtime.Reader(folder, entry.window), GraphWriter(weights)
    output = architectures.write(watched, config, entry, shortcut=False)
    session = runtime.session(
        watched.finish([architectures.INPUT], [output, *watched.linear_inputs])
    )
    np.save(folder / "expected.npy", session.run(None, reader.inputs(*runtime.TRIAL))[0].ravel())
    runs = [session.run(None, reader.inputs(text))[1:] for text in _SAMPLES]
    loudness = [np.abs(np.hstack(layer)).max(axis=(0, 1)) for layer in zip(*runs, strict=True)]

    for own in ("fp32",) if precision == "fp32" else ("int8", "uint8"):
        graph = GraphWriter(weights, own, loudness)
        output = architectures.write(graph, config, entry, shortcut=True)
        (folder / f"{own}.onnx").write_bytes(graph.finish([architectures.INPUT], [output]))

    # Products of the largest bytes, whose sum is 64 unless the processor saturates.
    probe, loud = GraphWriter({}), np.full((64, 16), 127, np.int8)
    output = probe(
        "DynamicQuantizeMatMul", architectures.INPUT, loud, np.float32(1 / 127), np.int8(0)
    )
    (folder / "saturation.onnx").write_bytes(probe.finish([architectures.INPUT], [output]))
