"""The default model, all-MiniLM-L6-v2, on onnxruntime: the same vectors without loading torch."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.locks import Lock, watch_forks

NAME = "sentence-transformers/all-MiniLM-L6-v2"
WINDOW = 256
DIMENSION = 384
_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_GPU = "CUDAExecutionProvider"
# A batch this small stays in a core's cache; a GPU wants a large one.
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 256, 16_384
_LONGEST_TEXT = 40 * WINDOW


def _download(filename: str) -> str:
    from huggingface_hub import hf_hub_download

    # A pinned revision that is already on disk is returned without a request.
    return hf_hub_download(_REPOSITORY, filename, revision=_REVISION)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class MiniLM:
    def __init__(self) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self._weights = _download("onnx/model.onnx")
        self._tokenizer = Tokenizer.from_file(_download("tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(WINDOW)
        self._on_gpu = _GPU in onnxruntime.get_available_providers()
        self._sessions: dict[int, Any] = {}
        self._loading = Lock()
        watch_forks(self)

    def after_fork(self) -> None:
        """A session's threads are gone, so it can be neither used nor freed."""
        for session in self._sessions.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
        self._sessions = {}

    def _session(self, threads: int) -> Any:
        import onnxruntime

        with self._loading.held:
            if threads not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                # Idle workers that keep spinning after a run take the cores that the search needs.
                options.add_session_config_entry("session.force_spinning_stop", "1")
                providers = [_GPU] * self._on_gpu + ["CPUExecutionProvider"]
                session = onnxruntime.InferenceSession(self._weights, options, providers=providers)
                self._sessions[threads] = session
            return self._sessions[threads]

    def overruns(self, text: str) -> bool:
        return bool(self._tokenizer.encode(text[:_LONGEST_TEXT]).overflowing)

    def embed(self, texts: Sequence[str]) -> Array:
        tokens = [self._tokenizer.encode(text[:_LONGEST_TEXT]).ids for text in texts]
        if len(tokens) == 1:
            return self._forward(tokens, min(_cores(), 4))
        budget = _GPU_BATCH_TOKENS if self._on_gpu else _CPU_BATCH_TOKENS
        batches: list[list[int]] = []
        for at in sorted(range(len(tokens)), key=lambda at: -len(tokens[at])):
            if batches and (len(batches[-1]) + 1) * len(tokens[batches[-1][0]]) <= budget:
                batches[-1].append(at)
            else:
                batches.append([at])
        vectors = np.empty((len(tokens), DIMENSION), np.float32)

        def run(batch: list[int]) -> None:
            vectors[batch] = self._forward([tokens[at] for at in batch], threads=1)

        # One single-threaded stream a core beats one stream spread over all of them.
        with ThreadPoolExecutor(1 if self._on_gpu else _cores()) as pool:
            list(pool.map(run, batches))
        return vectors

    def _forward(self, tokens: list[list[int]], threads: int) -> Array:
        ids = np.zeros((len(tokens), len(tokens[0])), np.int64)
        mask = np.zeros_like(ids)
        for row, sequence in enumerate(tokens):
            ids[row, : len(sequence)], mask[row, : len(sequence)] = sequence, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = self._session(threads).run(None, inputs)[0]
        pooled = np.einsum("btd,bt->bd", states, mask.astype(np.float32))
        return np.asarray(pooled / np.sqrt(np.einsum("bd,bd->b", pooled, pooled))[:, None])


@cache
def load() -> MiniLM:
    return MiniLM()
