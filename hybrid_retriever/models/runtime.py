"""onnxruntime sessions, and the input that our graphs take."""

from pathlib import Path
from typing import Any

import numpy as np

from hybrid_retriever.support.arrays import Array

GPU = "CUDAExecutionProvider"
TRIAL = ("When does the night ferry leave for the islands, and can I take a bicycle on board?",)
"""The text on which a built model's output is checked at each start."""
# No token is this long, so the tokenizer is spared the rest of a long text.
_CHARACTERS_PER_TOKEN = 40


def lists_a_gpu() -> bool:
    """Whether onnxruntime offers CUDA, which does not yet mean that it works."""
    import onnxruntime

    return GPU in onnxruntime.get_available_providers()


def session(model: bytes | Path, threads: int = 1, on_gpu: bool = False) -> Any:
    """Opens an inference session that uses this many threads for one run."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle workers that keep spinning after a run take the cores that the search needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers = [GPU] * on_gpu + ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model, options, providers=providers)


class Tokenizer:
    """Turns a text, or a query and a text, into the token embeddings that a graph takes."""

    def __init__(self, folder: Path, window: int) -> None:
        import tokenizers

        self._tokenizer: Any = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(window)
        self._longest = _CHARACTERS_PER_TOKEN * window
        self._words, self._places = (
            np.asarray(np.load(folder / f"{table}.npy", "r")) for table in ("words", "places")
        )

    def _tokens(self, *texts: str) -> Any:
        return self._tokenizer.encode(*(text[: self._longest] for text in texts))

    def overruns(self, text: str) -> bool:
        """Whether the text is longer than the model's window."""
        return bool(self._tokens(text).overflowing)

    def inputs(self, *texts: str) -> dict[str, Array]:
        """Returns the graph's input for one text or one pair."""
        tokens = self._tokens(*texts)
        vectors = self._words.take(tokens.ids, axis=0).astype(np.float32)
        # A single text has only the first segment type, so a slice will do.
        if len(texts) == 1:
            vectors += self._places[0, : len(vectors)]
        else:
            vectors += self._places[tokens.type_ids, np.arange(len(vectors))]
        return {"tokens": vectors[None]}


def saturates(folder: Path) -> bool:
    """Whether products with signed bytes overflow, as they do on x86 without VNNI."""
    sums = session(folder / "saturation.onnx").run(None, {"tokens": np.ones((4, 64), np.float32)})
    return not np.allclose(sums, 64, rtol=0.01)
