"""Looks for the query's identifiers in the hits, as other libraries' retrievers do not."""

from collections.abc import Collection, Mapping, Sequence

from hybrid_retriever.lexical.term_index import idf
from hybrid_retriever.search.ensemble.pool import Pool
from hybrid_retriever.text import identifiers
from hybrid_retriever.text.fields import searched_text
from hybrid_retriever.text.languages import detect_language
from hybrid_retriever.text.queries import parse_query
from hybrid_retriever.text.scripts import fold, normalize
from hybrid_retriever.types.mentions import Identifier, Mention

_NOT_ALPHANUMERIC = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


def mentions_among(
    query: str, pool: Pool, known: Sequence[Mention], analysed: Collection[str]
) -> list[Mention]:
    """Return the query's identifiers and phrases, each with the pool's documents that hold it.

    `known` are the mentions from our own lexical legs, whose shares of the query are by IDF.
    Without them, every word counts alike. They cover the `analysed` keys, which need not be read.
    """
    if not identifiers.asked(query):
        return []
    keys = pool.ids()
    unread = pool.fetch([key for key in keys if key not in analysed])
    texts = {key: searched_text(document) for key, document in unread.items()}
    parsed = parse_query(query, {detect_language(query) or "en": 1})
    counted = {at for at, word in enumerate(parsed.words) if word.role == "word"}
    places = {key.identifier: key.covers for key in parsed.keys if key.identifier}
    holders = _holders(list(places), texts)
    for phrase in parsed.phrases:
        places[phrase.identifier], holders[phrase.identifier] = phrase.covers, set(texts)
    shares = {}
    for mention in known:
        if mention.identifier in places:
            shares[mention.identifier] = mention.share
            holders[mention.identifier] |= mention.holders
    found = {at for identifier, covers in places.items() if holders[identifier] for at in covers}
    return [
        Mention(
            identifier,
            frozenset(covers),
            shares.get(identifier, len(counted.intersection(covers)) / max(len(counted), 1)),
            idf(len(holders[identifier]), len(keys)),
            frozenset(holders[identifier]),
        )
        for identifier, covers in places.items()
        if holders[identifier] or found.isdisjoint(covers)
    ]


def _holders(asked: list[Identifier], texts: Mapping[str, str]) -> dict[Identifier, set[str]]:
    holders: dict[Identifier, set[str]] = {identifier: set() for identifier in asked}
    squeezed = {identifier: _squeezed(identifier.term) for identifier in asked}
    for key, text in texts.items():
        letters = _squeezed(text)  # This is much quicker than finding the text's identifiers.
        if likely := [identifier for identifier in asked if squeezed[identifier] in letters]:
            held = identifiers.held(text)
            for identifier in likely:
                if identifier.term in held:
                    holders[identifier].add(key)
    return holders


def _squeezed(text: str) -> bytes:
    """Keep only ASCII letters and digits, which every spelling of an identifier shares."""
    plain = text.lower() if text.isascii() else fold(normalize(text).casefold())
    return plain.encode("ascii", "ignore").translate(None, _NOT_ALPHANUMERIC)
