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

# These calibrate the quantisation. They differ in kind, so that each outlier channel shows up.
_SAMPLES = (
    "Why was my order cancelled?",
    "for (int i = 0; i < n; ++i) { total += rows[i].size(); }  // see docs/API_v3.md",
    "In 1874 the town's two mills burned down.\n\nRebuilding cost £48,000 and took until spring.",
    "Mice lacking the receptor (n = 24) gained 12.5% less weight, but their insulin was normal.",
    "La facture est payable sous trente jours. 请在周五之前回复。 Поезд опаздывает.",
)


def build(name: str, folder: Path, precision: str) -> None:
    """Writes the tokenizer, the embedding tables, the graphs and a reference output to `folder`."""
    entry = MODELS[name]

    def download(file: str) -> Path:
        return Path(hf_hub_download(name, file, revision=entry.revision))

    config = json.loads(download("config.json").read_text())
    stored = load_file(download("model.safetensors"))
    weights = {key.removeprefix("bert."): w.astype(np.float32) for key, w in stored.items()}
    shutil.copyfile(download("tokenizer.json"), folder / "tokenizer.json")
    for table, array in architectures.tables(weights, config, entry).items():
        np.save(folder / f"{table}.npy", array)

    tokenizer, traced = runtime.Tokenizer(folder, entry.window), GraphWriter(weights)
    output = architectures.write(traced, config, entry, shortcut=False)
    session = runtime.session(traced.finish([architectures.INPUT], [output, *traced.linear_inputs]))
    np.save(folder / "expected.npy", session.run(None, tokenizer.inputs(*runtime.TRIAL))[0].ravel())
    runs = [session.run(None, tokenizer.inputs(text))[1:] for text in _SAMPLES]
    peaks = [np.abs(np.hstack(layer)).max(axis=(0, 1)) for layer in zip(*runs, strict=True)]

    for own in ("fp32",) if precision == "fp32" else ("int8", "uint8"):
        graph = GraphWriter(weights, own, peaks)
        output = architectures.write(graph, config, entry, shortcut=True)
        (folder / f"{own}.onnx").write_bytes(graph.finish([architectures.INPUT], [output]))

    # This graph multiplies the largest bytes. Its result is 64, unless the processor saturates.
    probe, largest = GraphWriter({}), np.full((64, 16), 127, np.int8)
    output = probe(
        "DynamicQuantizeMatMul", architectures.INPUT, largest, np.float32(1 / 127), np.int8(0)
    )
    (folder / "saturation.onnx").write_bytes(probe.finish([architectures.INPUT], [output]))
