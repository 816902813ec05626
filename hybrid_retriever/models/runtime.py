"""onnxruntime sessions, and the input that our graphs take."""

from pathlib import Path
from typing import Any

import numpy as np

from hybrid_retriever.support.arrays import Array

GPU = "CUDAExecutionProvider"
TRIAL = ("When does the night ferry leave for the islands, and can I take a bicycle on board?",)
# No token is this long, so the tokenizer is spared the rest of a long text.
_CHARACTERS_PER_TOKEN = 40


def lists_a_gpu() -> bool:
    import onnxruntime

    return GPU in onnxruntime.get_available_providers()


def session(model: bytes | Path, threads: int = 1, on_gpu: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle workers that keep spinning after a run take the cores that the search needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers = [GPU] * on_gpu + ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model, options, providers=providers)


class Reader:
    """From a text, or a query and a text, to a graph's input."""

    def __init__(self, folder: Path, window: int) -> None:
        from tokenizers import Tokenizer

        self._tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(window)
        self._longest = _CHARACTERS_PER_TOKEN * window
        self._words, self._places = (
            np.asarray(np.load(folder / f"{table}.npy", "r")) for table in ("words", "places")
        )

    def _tokens(self, *texts: str) -> Any:
        return self._tokenizer.encode(*(text[: self._longest] for text in texts))

    def overruns(self, text: str) -> bool:
        return bool(self._tokens(text).overflowing)

    def inputs(self, *texts: str) -> dict[str, Array]:
        tokens = self._tokens(*texts)
        places = self._places[tokens.type_ids, np.arange(len(tokens))]
        return {"tokens": (self._words.take(tokens.ids, axis=0) + places)[None]}


def saturates(folder: Path) -> bool:
    """Whether products with signed bytes overflow, as they do on x86 without VNNI."""
    sums = session(folder / "saturation.onnx").run(None, {"tokens": np.ones((4, 64), np.float32)})
    return not np.allclose(sums, 64, rtol=0.01)
