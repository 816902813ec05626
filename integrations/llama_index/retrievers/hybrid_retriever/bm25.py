"""The lexical leg alone, with the arguments of llama-index-retrievers-bm25."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from llama_index.core.schema import BaseNode, MetadataMode
from llama_index.core.vector_stores.utils import metadata_dict_to_node

from hybrid_retriever import HybridIndex
from hybrid_retriever.adapting import KeywordSearch, checks
from hybrid_retriever.adapting.nodes import HasId, Lock, from_row, stop_words, to_row
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import DEFAULT_TOP_K, SourceRetriever
from llama_index.retrievers.hybrid_retriever.vector_store import HybridVectorStore

_FILE = "bm25_nodes.json"
_STOCK_SETTINGS, _STOCK_NODES = "retriever.json", "corpus.jsonl"
# The stock class has these names for languages that we know by another.
_LANGUAGES = {"chinese": "zh", "korean": "ko", "english_plus": "en", "en_plus": "en"}


class BM25Retriever(SourceRetriever):
    """Keyword search over a fixed list of nodes, or over a `HybridIndex` that may change.

    A node without a word of the query is never returned. `existing_bm25` is your own BM25Okapi,
    BM25L or BM25Plus, built over the nodes with `tokenizer`; its scores are kept. `language` may be
    a list of stop words. `corpus_weight_mask` has a 0 for each node to hide and a 1 for the others.
    """

    def __init__(
        self,
        nodes: Sequence[BaseNode] | HybridIndex,
        stemmer: Any = None,
        language: str | list[str] | None = None,
        existing_bm25: Any = None,
        similarity_top_k: int = DEFAULT_TOP_K,
        *,
        skip_stemming: bool = False,
        token_pattern: str | None = None,
        tokenizer: Callable[[str], list[str]] | None = None,
        bm25_params: dict[str, float] | None = None,
        filters: Any = None,
        corpus_weight_mask: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        self.index = nodes if isinstance(nodes, HybridIndex) else None
        self.corpus_weight_mask: Any = corpus_weight_mask
        language = _LANGUAGES.get(language, language) if isinstance(language, str) else language
        is_customised = stemmer or skip_stemming or token_pattern or isinstance(language, list)
        self._settings: dict[str, Any] = {
            "language": language,
            "skip_stemming": skip_stemming,
            "token_pattern": token_pattern,
            "bm25_params": bm25_params,
        }
        self._stemmer, self._tokenizer, self._bm25 = stemmer, tokenizer, existing_bm25
        if isinstance(nodes, HybridIndex):
            if is_customised or language or existing_bm25 or tokenizer or bm25_params:
                raise ValueError("Over a HybridIndex, the index's own analyzer is used.")
        else:
            if is_customised and tokenizer:
                raise ValueError("A tokenizer replaces stemmer, skip_stemming and token_pattern.")
            if existing_bm25 is not None and not (tokenizer or is_customised):
                raise ValueError("existing_bm25 needs the tokenizer= that it was built with.")
            self._nodes = convert.checked(nodes)
            self._index_nodes()
        super().__init__(similarity_top_k, filters, **kwargs)

    def _index_nodes(self) -> None:
        language, skip, pattern, parameters = self._settings.values()
        tokenizer = self._tokenizer
        if self._stemmer or skip or pattern or isinstance(language, list):
            tokenizer, language = _tokenizer(self._stemmer, language, skip, pattern), None
        documents = [convert.view(node) for node in self._nodes]
        texts = [node.get_content(MetadataMode.EMBED) for node in self._nodes]
        self._keywords = KeywordSearch(
            documents, tokenizer, language, self._bm25, parameters, texts
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the nodes and what the user gave, and they are indexed again."""
        return vars(self) | {"_keywords": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if old := state.get("_keywords"):  # Release 0.2 kept these only inside the search.
            self._stemmer, self._tokenizer = None, getattr(old.analyzer, "_tokenize", None)
            self._bm25 = getattr(old._mirror.bm25, "original", None)
        if self.index is None:
            self._index_nodes()

    def __copy__(self) -> Self:
        """A copy shares the search, which the methods for pickles would build again."""
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    @classmethod
    def from_defaults(
        cls,
        index: Any = None,
        nodes: Sequence[BaseNode] | None = None,
        docstore: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Make a retriever over the nodes of one of `index`, `nodes` and `docstore`."""
        if sum(source is not None for source in (index, nodes, docstore)) != 1:
            raise ValueError("Pass exactly one of index, nodes and docstore.")
        store = getattr(index, "vector_store", None)
        if isinstance(index, HybridIndex):
            return cls(index, **kwargs)
        if isinstance(store, HybridVectorStore):
            kwargs.setdefault("min_score", store.min_score)
            return cls(store.client, **kwargs)
        if store is not None and store.stores_text:  # The docstore is empty then.
            nodes = store.get_nodes(None)
        elif store is not None:  # Other indexes may share the docstore.
            nodes = index.docstore.get_nodes(list(index.index_struct.nodes_dict.values()))
        elif nodes is None:
            nodes = list((docstore if index is None else index.docstore).docs.values())
        return cls(nodes, **kwargs)

    def persist(self, path: str | os.PathLike[str], encoding: str = "utf-8") -> None:
        """Save the nodes and settings, but no filters, in a folder. The file is always ASCII."""
        if self.index is not None:
            raise ValueError("This retriever's HybridIndex stores itself; give it a folder.")
        documents = map(convert.to_document, self._nodes)
        mask = None if self._mask_filter() is None else list(map(int, self.corpus_weight_mask))
        changing = {"similarity_top_k": self.similarity_top_k, "corpus_weight_mask": mask}
        if self.similarity_top_k is DEFAULT_TOP_K:  # Once saved, it would cap `Pack`.
            del changing["similarity_top_k"]
        saved = {
            "format": 1,
            "needs": "stemmer" if self._stemmer else "tokenizer" if self._tokenizer else None,
            "settings": self._settings | changing,
            "rows": [[d.id, d.text, to_row(d, times=False)] for d in documents],
        }
        Path(path).mkdir(parents=True, exist_ok=True)
        draft = Path(path, _FILE + ".tmp")
        draft.write_text(json.dumps(saved), encoding="ascii")
        draft.replace(Path(path, _FILE))

    @classmethod
    def from_persist_dir(
        cls, path: str | os.PathLike[str], encoding: str = "utf-8", **kwargs: Any
    ) -> Self:
        """Open a retriever that this class or the stock one has saved with `persist`.

        A stemmer or a tokenizer of your own has to be given again.
        """
        if not Path(path, _FILE).exists():
            if not Path(path, _STOCK_SETTINGS).exists():
                raise FileNotFoundError(f"There is no saved BM25Retriever in {path}.")
            settings = json.loads(Path(path, _STOCK_SETTINGS).read_text(encoding))
            lines = Path(path, _STOCK_NODES).read_bytes().splitlines()
            nodes = [metadata_dict_to_node(json.loads(line)) for line in lines]
            return cls(nodes, **settings | kwargs)
        saved = json.loads(Path(path, _FILE).read_text(encoding="ascii"))
        if saved["format"] > 1:
            raise ValueError(f"{path} has a newer format than this release reads. Upgrade.")
        if saved["needs"] and saved["needs"] not in kwargs:
            raise ValueError(f"This retriever was built with a {saved['needs']}=; pass it again.")
        nodes = [convert.to_node(from_row(*row)) for row in saved["rows"]]
        return cls(nodes, **saved["settings"] | kwargs)

    @property
    def source(self) -> Any:
        return self._keywords if self.index is None else self.index.source

    @property
    def _originals(self) -> list[BaseNode] | None:
        return self._nodes if self.index is None else None

    def _own_settings(self) -> dict[str, Any]:
        return {"index": self.index, "mode": "lexical", "where": self._mask_filter()}

    def _mask_filter(self) -> HasId | None:
        """Return the mask as a filter. It is read for each search, as its owner may change it."""
        if self.corpus_weight_mask is None:
            return None
        if self.index is not None:
            raise ValueError("corpus_weight_mask goes with a list of nodes. Here, use filters.")
        mask = checks.check_list(self.corpus_weight_mask, "corpus_weight_mask")
        checks.check_same_length(len(self._nodes), "weights", mask, "node")
        if not set(mask) <= {0, 1}:
            raise ValueError("corpus_weight_mask takes 0 and 1. To weigh nodes, use a Boost stage.")
        return HasId(frozenset(str(at) for at, shown in enumerate(mask) if shown))


def _tokenizer(
    stemmer: Any, language: str | list[str] | None, skip: bool, pattern: str | None
) -> Callable[[str], list[str]]:
    """Make the stock class's tokenizer, for users who have changed one of its parts."""
    import Stemmer

    find = re.compile(pattern or r"(?u)\b\w\w+\b").findall
    stop = {*language} if isinstance(language, list) else stop_words(language or "en")
    stem = (stemmer or Stemmer.Stemmer("english")).stemWords
    lock = Lock()

    def tokenize(text: str) -> list[str]:
        kept = [word for word in find(text.lower()) if word not in stop]
        with lock.held:
            return kept if skip else list(stem(kept))

    return tokenize
