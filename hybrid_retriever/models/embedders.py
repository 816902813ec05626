"""Every kind of embedder behind one interface."""

import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from hybrid_retriever.models import catalogue, encoder
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.background import either_way
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.errors import ModelError, require

# These models were trained with prefixes that they do not declare. Each row has a pattern for the
# name, the query prefix and the passage prefix.
_PREFIXES = (
    (r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)", "query: ", "passage: "),
    (r"bge-(small|base|large)-en", "Represent this sentence for searching relevant passages: ", ""),
    (r"nomic-embed-text", "search_query: ", "search_document: "),
)

# Text Embeddings Inference takes 32 texts a call, the fewest of the common services.
_HOSTED_BATCH, _LOCAL_BATCH = 32, 128
_SAMPLE = "A short sentence by which a model is known again: 12 orders, one refund."
# An async embedder's loop is waited for only this long, as it may be blocked on the index's lock.
_PATIENCE_SECONDS = 2.0

# transformers corrupts models that two threads load at once.
_loading = Lock()


@runtime_checkable
class Embedder(Protocol):
    """What an embedder of your own needs. LangChain's embeddings fit as they are.

    An `embed_queries(texts)` method is used if it exists. Async calls use `aembed_documents`,
    `aembed_query` and `aembed_queries`, where they exist.
    """

    def embed_documents(self, texts: list[str], /) -> Any:
        """Returns one vector for each text, as lists of numbers or an array."""

    def embed_query(self, text: str, /) -> Any:
        """Returns the vector of a query."""


class _Calls(NamedTuple):
    """The functions that one kind of embedder is adapted to."""

    documents: Callable[[list[str]], Any]
    queries: Callable[[list[str]], Any]
    overruns: Callable[[str], bool] | None = None


class Model:
    """Any embedder, loaded on first use, with its output checked.

    A call to the embedder has at most `batch_size` texts. A blank text is never sent, and gets a
    vector of zeros.
    """

    def __init__(self, embedder: object = None, batch_size: int | None = None) -> None:
        self._sample: Array | None = None
        self._dimension = 0
        self.unstored: dict[str, Array] = {}
        """Vectors that a failed write had already paid for, by their texts."""
        if isinstance(embedder, Model):
            self._sample, self.unstored = embedder._sample, embedder.unstored
            batch_size = batch_size or embedder.batch_size
            embedder = embedder._embedder
        if embedder is None:
            embedder = catalogue.ENGLISH
        elif embedder == "all-MiniLM-L6-v2" or is_chromas_default(embedder):
            embedder = catalogue.MINILM
        self._embedder: object = str(embedder) if isinstance(embedder, Path) else embedder
        self._lock = Lock()
        self._calls: _Calls | None = None
        self.encoder: encoder.Encoder | None = None
        """One of our own models, once it is loaded. Unlike others, it may run under a lock."""
        if isinstance(self._embedder, str):
            self.name = self._embedder
            # A folder may hold code, so a stored index is never allowed to point us at one.
            self.by_name = not Path(self.name).is_dir()
        else:
            self._calls = _adapt(embedder)
            self.name, self.by_name = _describe(embedder), False
        self.batch_size: int = batch_size or (_LOCAL_BATCH if self.is_local else _HOSTED_BATCH)

    @property
    def is_local(self) -> bool:
        """Whether the model is known to run on this machine, where embedding costs no money."""
        library = sys.modules.get("sentence_transformers")
        return isinstance(self._embedder, (str, library.SentenceTransformer) if library else str)

    def __reduce__(self) -> tuple[type[Model], tuple[object, int]]:
        return type(self), (self._embedder, self.batch_size)

    def _loaded(self) -> _Calls:
        with self._lock.held:
            if self._calls is None:
                self._calls = self._load(self.name)
            return self._calls

    def _load(self, name: str) -> _Calls:
        if name in catalogue.MODELS and name != catalogue.RERANKER:
            self.encoder = own = loading(name, lambda: encoder.load(name))
            return _Calls(own.embed, own.embed_queries, own.overruns)
        library = require("sentence_transformers", "sentence-transformers")
        return _sentence_transformer(loading(name, lambda: library.SentenceTransformer(name)), name)

    def documents(self, texts: Sequence[str], batch_size: int | None = None) -> Array:
        """Returns one row for each text, embedded as a document."""
        return self._embedded(self._loaded().documents, texts, batch_size or self.batch_size)

    def queries(self, texts: Sequence[str]) -> Array:
        """Returns one row for each text, embedded as a query."""
        return self._embedded(self._loaded().queries, texts, self.batch_size)

    def sample(self) -> Array:
        """Returns the vector of a fixed query, by which the model is recognised. It is cached."""
        if self._sample is None:
            self._sample = self.queries([_SAMPLE])[0]
        return self._sample

    def _embedded(self, call: Callable[[list[str]], Any], texts: Sequence[str], size: int) -> Array:
        sent = [at for at, text in enumerate(texts) if text.strip()]
        parts = [
            self._checked(call([texts[at] for at in part]), len(part))
            for part in batched(sent, size)
        ]
        if len(parts) == 1 and len(sent) == len(texts):
            return parts[0].copy()  # The embedder may reuse its array.
        vectors = np.zeros((len(texts), self._dimension or len(self.sample())), np.float32)
        if parts:
            vectors[sent] = np.concatenate(parts)
        return vectors

    @property
    def overruns(self) -> Callable[[str], bool] | None:
        """A test of whether a text exceeds the model's window, or None if that is unknown."""
        return self._loaded().overruns

    def _checked(self, output: Any, count: int) -> Array:
        try:
            vectors = as_vectors(output, count)
            if self._dimension not in (0, size := vectors.shape[1]):
                raise ValueError(f"Their size changed from {self._dimension} to {size}.")
        except ValueError as error:
            raise ModelError(f"The embedder {self.name} returned bad vectors. {error}") from None
        self._dimension = size
        return vectors


def as_vectors(vectors: Any, count: int) -> Array:
    """Returns `count` vectors as a float32 matrix, or raises ValueError if they are unusable."""
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(vectors, np.float32)
    except TypeError, ValueError:
        raise ValueError("Vectors must be lists of numbers, all of the same size.") from None
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(f"Expected {count} vector(s) of numbers; got the shape {array.shape}.")
    if len(array) != count:
        raise ValueError(f"Got {len(array)} vectors for {count} texts; give one for each text.")
    if not np.isfinite(array).all():
        raise ValueError("A vector holds NaN or infinity.")
    return array


def loading(name: str, load: Callable[[], Any]) -> Any:
    """Runs `load`, and turns the many failures of the hub and the runtimes into a ModelError."""
    try:
        with _loading.held:
            return load()
    except ImportError:
        raise
    except Exception as error:
        raise ModelError(
            f"Could not load or download the model {name!r} ({error}). Check the name and the "
            "connection to huggingface.co, or pass a local model folder or a model of your own."
        ) from error


def _after_fork() -> None:
    """Makes torch single-threaded, since its workers are gone in a forked child."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@cache
def watch_torch() -> None:
    """Keeps torch from hanging in a forked child. Call it before a torch model is used."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def is_chromas_default(embedder: object) -> bool:
    """Whether this is Chroma's default embedding function, which is all-MiniLM-L6-v2."""
    kind = type(embedder)
    defaults = ("DefaultEmbeddingFunction", "ONNXMiniLM_L6_V2")
    return kind.__module__.startswith("chromadb.") and kind.__name__ in defaults


def _adapt(embedder: Any) -> _Calls:
    if not isinstance(embedder, type):
        library = sys.modules.get("sentence_transformers")
        if library and isinstance(embedder, library.SentenceTransformer):
            return _sentence_transformer(embedder, _describe(embedder))
        if isinstance(embedder, Embedder):
            return _by_methods(embedder)
        if callable(embedder) and not hasattr(embedder, "get_query_embedding"):
            return _Calls(embedder, getattr(embedder, "embed_query", embedder))
    raise TypeError(
        "embedder must be a model name, a SentenceTransformer, a Chroma embedding function, or "
        f"have embed_documents and embed_query; got {type(embedder).__name__}. "
        "A LlamaIndex model goes to the LlamaIndex retrievers as embed_model."
    )


def _by_methods(embedder: Any) -> _Calls:
    def each(texts: list[str]) -> Any:
        return [embedder.embed_query(text) for text in texts]

    async def each_awaited(texts: list[str]) -> Any:
        return [await embedder.aembed_query(text) for text in texts]

    def both(name: str, blocking: Any = None, awaited: Any = None) -> Any:
        blocking, awaited = (
            getattr(embedder, name, blocking),
            getattr(embedder, f"a{name}", awaited),
        )
        return either_way(blocking, awaited, _PATIENCE_SECONDS) if awaited else blocking

    awaited = each_awaited if hasattr(embedder, "aembed_query") else None
    return _Calls(both("embed_documents"), both("embed_queries", each, awaited))


def _sentence_transformer(model: Any, name: str) -> _Calls:
    watch_torch()
    known = next((pair for pattern, *pair in _PREFIXES if re.search(pattern, name.lower())), None)
    # The library gives every model an empty "document" prompt, which hides these other names.
    declared = next(filter(None, map(model.prompts.get, ("document", "passage", "corpus"))), None)
    query, passage = known if known and not any(model.prompts.values()) else (None, declared)
    # Their tokenizers raise "Already borrowed" when two threads use them at once.
    lock = Lock()

    def call(encode: Any, prompt: str | None) -> Callable[[list[str]], Any]:
        def locked(texts: list[str]) -> Any:
            with lock.held:
                return encode(texts, prompt=prompt, show_progress_bar=False)

        return locked

    def overruns(text: str) -> bool:
        if model.max_seq_length in (None, math.inf):  # Static embeddings have no window.
            return False
        with lock.held:
            return bool(len(model.tokenizer(text, verbose=False).input_ids) > model.max_seq_length)

    return _Calls(call(model.encode_document, passage), call(model.encode_query, query), overruns)


def _describe(embedder: Any) -> str:
    names = (
        getattr(getattr(embedder, "tokenizer", None), "name_or_path", None),
        getattr(embedder, "model_name", None),
        getattr(embedder, "model", None),
    )
    name = next((name for name in names if isinstance(name, str)), None)
    kind = getattr(embedder, "__qualname__", type(embedder).__name__)
    return f"{kind}({name})" if name else str(kind)
