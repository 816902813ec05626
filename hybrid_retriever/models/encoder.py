"""Runs a model of the catalogue on onnxruntime, without torch."""

import atexit
import ctypes
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from hybrid_retriever.models import runtime
from hybrid_retriever.models.catalogue import MODELS
from hybrid_retriever.support.arrays import Array, unit
from hybrid_retriever.support.background import cores, has_spare_core, on_all_cores
from hybrid_retriever.support.locks import Lock, watch_forks

# Raise this when a graph or a table changes, so that cached models are built again.
_BUILD = 1
# The int8 model's relative error may reach this, which is twice what quantisation usually costs.
_LARGEST_ERROR = 0.12
_MOST_THREADS_FOR_ONE_TEXT = 4
# The characters that are embedded from the start and from the end of a long query.
_QUERY_HEAD, _QUERY_TAIL = 600, 200


class Encoder:
    """A loaded model: fp32 on a working GPU, or else int8 if that agrees with fp32 here."""

    def __init__(self, name: str) -> None:
        self._name, self._lock, self._cores = name, Lock(), cores()
        self._sessions: dict[int, Any] = {}
        watch_forks(self)
        self.precision, self.on_gpu = "fp32", True
        with suppress(Exception):  # A listed GPU may lack its driver.
            if runtime.lists_a_gpu() and self._load_and_check():
                return
        self.precision, self.on_gpu = "int8", False
        if not self._load_and_check():
            self.precision = "fp32"
            self._load_and_check()

    def _load_and_check(self) -> bool:
        """Loads the model, rebuilding damaged files. Returns whether its output is right."""
        folder = _cached_folder(self._name, self.precision)
        try:
            return self._agrees(folder)
        except Exception:  # Each library has errors of its own for a file that is cut short.
            # On a GPU, a missing driver is a likelier cause than a damaged file.
            if self.on_gpu:
                raise
        # The tokenizer maps files in the folder, so it is dropped before they are removed.
        vars(self).pop("_tokenizer", None)
        shutil.rmtree(folder, ignore_errors=True)
        return self._agrees(_build(self._name, self.precision, folder))

    def _agrees(self, folder: Path) -> bool:
        self._folder, self._sessions = folder, {}
        # Unsigned weights do not saturate on any processor, but are a little slower.
        unsigned = self.precision == "int8" and runtime.saturates(self._folder)
        self._graph = self._folder / f"{'uint8' if unsigned else self.precision}.onnx"
        self._tokenizer = runtime.Tokenizer(self._folder, MODELS[self._name].window)
        expected, [got] = np.load(self._folder / "expected.npy"), self.outputs([runtime.TRIAL])
        # Where CUDA fails to start, onnxruntime quietly takes the CPU.
        placed = all(runtime.GPU in s.get_providers() for s in self._sessions.values())
        agrees = np.linalg.norm(got - expected) <= _LARGEST_ERROR * np.linalg.norm(expected)
        return bool(agrees and (placed or not self.on_gpu))

    def overruns(self, text: str) -> bool:
        """Whether the text is longer than the model's window."""
        return self._tokenizer.overruns(text)

    def after_fork(self) -> None:
        """Leaks the sessions, whose threads are gone, so they can be neither used nor freed."""
        for session in self._sessions.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
        self._sessions = {}

    def _session(self, threads: int) -> Any:
        with self._lock.held:
            if threads not in self._sessions:
                self._sessions[threads] = runtime.session(self._graph, threads, self.on_gpu)
            return self._sessions[threads]

    def outputs(self, inputs: Sequence[tuple[str, ...]]) -> Array:
        """Returns a row for each text, or for each pair of a query and a text."""
        alone = len(inputs) == 1 and has_spare_core()
        # For many texts, one single-threaded run on each core beats one run spread over them all.
        return np.array(on_all_cores(lambda texts: self._prepare(texts, alone)(), inputs))

    def _prepare(self, texts: tuple[str, ...], alone: bool) -> Callable[[], Any]:
        threads = min(self._cores, _MOST_THREADS_FOR_ONE_TEXT) if alone and not self.on_gpu else 1
        session, tokens = self._session(threads), self._tokenizer.inputs(*texts)
        return lambda: session.run(None, tokens)[0].ravel()

    def embed(self, texts: Sequence[str]) -> Array:
        """Returns a unit vector for each text."""
        return unit(self.outputs([(text,) for text in texts]))

    def embed_queries(self, texts: Sequence[str]) -> Array:
        """Returns a unit vector for each query."""
        return self.embed(list(map(_ends, texts)))

    def prepared(self, query: str) -> Callable[[], Array]:
        """Tokenises a query now, and returns a function that embeds it mostly outside the GIL."""
        run = self._prepare((_ends(query),), alone=True)
        return lambda: unit(run())


def _ends(query: str) -> str:
    """A pasted query without its middle.

    People put their question before or after what they paste, and a traceback ends in its error.
    The middle drowns those, and takes most of the time.
    """
    if len(text := query.strip()) <= _QUERY_HEAD + _QUERY_TAIL:
        return query
    return f"{text[:_QUERY_HEAD]}\n{text[-_QUERY_TAIL:]}"


def _cached_folder(name: str, precision: str) -> Path:
    """Returns the folder of a built model, and builds it first if need be."""
    own = f"{name.replace('/', '--')}-{MODELS[name].revision[:12]}-{precision}-{_BUILD}"
    folder = platformdirs.user_cache_path("hybrid-retriever") / "models" / own
    return folder if folder.is_dir() else _build(name, precision, folder)


def _build(name: str, precision: str, folder: Path) -> Path:
    """Builds the folder atomically. If it cannot be made, returns a temporary one."""
    from hybrid_retriever.models.building import build

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix="draft-", dir=folder.parent))
    except OSError:
        # With a read-only cache folder, the model is built again at each start.
        draft = Path(tempfile.mkdtemp())
    try:
        build(name, draft, precision)
        draft.chmod(0o755)
    except BaseException:
        shutil.rmtree(draft)
        raise
    try:
        return draft.rename(folder)
    except OSError:
        # The cache folder is read-only, or another process built the model first.
        atexit.register(_remove, draft, os.getpid())
        return draft


def _remove(folder: Path, maker: int) -> None:
    # A forked child must not remove its parent's folder.
    if maker == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)


@cache
def load(name: str) -> Encoder:
    """Returns the process's one `Encoder` for a model of the catalogue."""
    return Encoder(name)
