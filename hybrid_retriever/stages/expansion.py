"""Query expansion: with synonyms, with paraphrases, and by pseudo-relevance feedback."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import regex

from hybrid_retriever.stages.base import Corpus, Stage
from hybrid_retriever.support.checks import MAX_QUERY_CHARACTERS, check_count, check_list
from hybrid_retriever.text.languages import detect_language, stop_words
from hybrid_retriever.types.legs import Variant

_PROMPT = (
    "Rewrite this search query in {count} different ways with the same meaning. Keep codes and "
    "names as they are. Answer with one query per line and nothing else.\n\nQuery: {query}"
)
_LIST_MARK = regex.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]{2,}")
_MOST_SYNONYM_VARIANTS = 8
_FEEDBACK_WORDS = 10
# Paraphrases together, and feedback, each weigh less than what the user typed.
_EXPANSION_WEIGHT = 0.7


class Expand(Stage):
    """Searches for other wordings of the query too, and lets their results vote.

    Args:
        synonyms: Maps a phrase to its synonyms. Each group works in every direction.
        paraphrase: A function from the query to texts, or a LangChain or LlamaIndex LLM.
        feedback: How many top hits lend their words and vectors to the query (Rocchio feedback).
        paraphrases: The most paraphrases to use.
    """

    def __init__(
        self,
        synonyms: Mapping[str, str | Iterable[str]] | None = None,
        paraphrase: Any = None,
        feedback: int = 0,
        paraphrases: int = 3,
    ) -> None:
        if not (synonyms or paraphrase is not None or feedback):
            raise ValueError("Expand needs synonyms=, paraphrase= or feedback=.")
        usable = hasattr(paraphrase, "invoke") or hasattr(paraphrase, "complete")
        if paraphrase is not None and not (usable or callable(paraphrase)):
            raise TypeError("paraphrase must be a function, or a LangChain or LlamaIndex LLM.")
        self._paraphrase = paraphrase
        self._paraphrases = check_count(paraphrases, "paraphrases")
        self._feedback = feedback and check_count(feedback, "feedback")
        self._synonyms: dict[str, list[str]] = {}
        for phrase, others in (synonyms or {}).items():
            group = [phrase, *([others] if isinstance(others, str) else others)]
            for member in group:
                rest = [other for other in group if other != member]
                self._synonyms.setdefault(member.casefold(), []).extend(rest)
        self._phrases = regex.compile(
            r"(?<![\p{Latin}\p{Cyrillic}\d])\L<phrases>(?![\p{Latin}\p{Cyrillic}\d])",
            regex.IGNORECASE | regex.FULLCASE,
            phrases=list(self._synonyms),
        )

    def expand(self, query: str, corpus: Corpus) -> Sequence[Variant]:
        return [
            *self._with_synonyms(query),
            *self._paraphrased(query),
            *self._fed_back(query, corpus),
        ]

    def _with_synonyms(self, query: str) -> list[Variant]:
        texts = [
            query[: match.start()] + synonym + query[match.end() :]
            for match in (self._phrases.finditer(query) if self._synonyms else ())
            for synonym in self._synonyms.get(match[0].casefold(), ())
        ]
        return [Variant(text) for text in texts[:_MOST_SYNONYM_VARIANTS]]

    def _paraphrased(self, query: str) -> list[Variant]:
        """Asks a LlamaIndex LLM, a LangChain model or a plain function for other wordings."""
        writer = self._paraphrase
        if writer is None:
            return []
        prompt = _PROMPT.format(count=self._paraphrases, query=query)
        if hasattr(writer, "complete"):
            answer = writer.complete(prompt).text
        elif hasattr(writer, "invoke"):
            reply = writer.invoke(prompt)
            answer = getattr(reply, "text", reply)
        else:
            answer = writer(query)
        lines = (
            answer.splitlines() if isinstance(answer, str) else check_list(answer, "Paraphrases")
        )
        cleaned = (_LIST_MARK.sub("", line).strip(' "')[:MAX_QUERY_CHARACTERS] for line in lines)
        texts = [text for text in dict.fromkeys(cleaned) if text and text != query]
        texts = [text for text in texts if not text.endswith(":")][: self._paraphrases]
        return [Variant(text, _EXPANSION_WEIGHT / len(texts), vetted=False) for text in texts]

    def _fed_back(self, query: str, corpus: Corpus) -> list[Variant]:
        hits = corpus.search(query, self._feedback) if self._feedback else []
        if not hits:
            return []
        languages = {"en", *filter(None, (detect_language(hit.text) for hit in hits))}
        skipped = set().union(*map(stop_words, languages)) | set(_WORD.findall(query.casefold()))
        counts: Counter[str] = Counter()
        for hit in hits:
            found = dict.fromkeys(_WORD.findall(hit.text.casefold()))
            counts.update(word for word in found if word not in skipped)
        shared = [word for word, count in counts.most_common(_FEEDBACK_WORDS) if count > 1]
        vector = None
        with suppress(LookupError):  # Without stored vectors, the words alone are fed back.
            vector = corpus.vectors(hits).mean(axis=0)
        return [Variant(" ".join([query, *(shared or [*counts][:1])]), _EXPANSION_WEIGHT, vector)]
