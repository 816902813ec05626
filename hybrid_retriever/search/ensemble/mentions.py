"""Foreign children know nothing of identifiers, so those are looked for in the hits."""

from collections.abc import Mapping, Sequence

from hybrid_retriever.lexical.query import idf
from hybrid_retriever.text import identifiers
from hybrid_retriever.text.fields import searched_text
from hybrid_retriever.text.languages import detect_language
from hybrid_retriever.text.queries import parse_query
from hybrid_retriever.text.scripts import fold, normalize
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.mentions import Identifier, Mention

_NOT_ALPHANUMERIC = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


def mentions_among(
    query: str, hits: Mapping[str, Document], known: Sequence[Mention]
) -> list[Mention]:
    """`known` are those of our own children, whose shares of the query are by rarity. Without
    them, every word counts alike.
    """
    if not identifiers.asked(query):
        return []
    texts = {key: searched_text(document) for key, document in hits.items()}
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
            idf(len(holders[identifier]), len(texts)),
            frozenset(holders[identifier]),
        )
        for identifier, covers in places.items()
        if holders[identifier] or found.isdisjoint(covers)
    ]


def _holders(asked: list[Identifier], texts: Mapping[str, str]) -> dict[Identifier, set[str]]:
    holders: dict[Identifier, set[str]] = {identifier: set() for identifier in asked}
    squeezed = {identifier: _squeezed(identifier.term) for identifier in asked}
    for key, text in texts.items():
        letters = _squeezed(text)  # much quicker than finding its identifiers
        if likely := [identifier for identifier in asked if squeezed[identifier] in letters]:
            held = identifiers.held(text)
            for identifier in likely:
                if identifier.term in held:
                    holders[identifier].add(key)
    return holders


def _squeezed(text: str) -> bytes:
    """Its ASCII letters and digits. A text that holds an identifier has the identifier's."""
    plain = text.lower() if text.isascii() else fold(normalize(text).casefold())
    return plain.encode("ascii", "ignore").translate(None, _NOT_ALPHANUMERIC)
