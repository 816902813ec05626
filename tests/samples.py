"""Texts and embedders that several test files use."""

import math
import re
import zlib
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np

HELP = {
    "returns": "Returns policy: you can send any item back within 30 days for a full refund.",
    "err-4012": "ERR-4012: the card was declined by the issuing bank. Ask for another card.",
    "err-4021": "ERR-4021: the session expired before checkout. Sign in again.",
    "delivery": "Delivery takes three to five working days. A courier brings the parcel to you.",
    "password": "Reset your password from the account settings page.",
    "support": "Our support team answers by email from Monday to Friday.",
    "vouchers": "Gift vouchers are valid for twelve months and cannot be exchanged for cash.",
    "warranty": "The warranty covers manufacturing defects for two years.",
}
PARAPHRASE = "can I undo a purchase and get my money"
OFF_TOPIC = "best pizza in Naples"

AWKWARD = {
    "none": None,
    "empty": [],
    "mixed": [1, 2.5, "x", None],
    "nested": {"a": {"b": [1, (2, 3)]}, 4: None},
    "day": date(2024, 2, 29),
    "moment": datetime(2024, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=2))),
    "int64": np.int64(7),
    "float32": np.float32(0.1),
    "flag": np.True_,
    "huge": 2**80,
    "infinite": -math.inf,
    "inexact": 0.1 + 0.2,
    "price": Decimal("1.10"),
    "uuid": UUID(int=5),
    "$odd": 1,
    "": "blank key",
    "chroma:document": "x",
    "nul": "a\0b",
}

GERMAN = [
    "Die Häuser in der Altstadt wurden nach dem Krieg wieder aufgebaut.",
    "Wir liefern die Bestellung innerhalb von drei Tagen, wenn sie auf Lager ist.",
]

_THINGS = "kettle lamp sofa drill tent blender router mattress printer jacket".split()
_FACTS = (
    "The {} should be wiped with a dry cloth after use.",
    "Spare parts for the {} are listed in its leaflet.",
    "The {} comes in grey, white and dark green.",
    "Store the {} away from direct sunlight.",
    "The {} is made in a factory certified for recycled materials.",
)
FILLER = [fact.format(thing) for fact in _FACTS for thing in _THINGS]
# Each says something of its own only after 2,500 characters.
MANUALS = {id_: "\n\n".join([*FILLER, HELP[id_]]) for id_ in ("delivery", "returns", "err-4021")}


class WordEmbedder:
    """A random direction for each word. For tests of storage, where meaning plays no part."""

    def __init__(self, size=32, seed=0):
        self.size, self.seed = size, seed
        self.documents, self.queries = [], []

    def _vector(self, text):
        words = re.findall(r"\w+", text.lower()) or [""]
        seeds = ([self.seed, zlib.crc32(word.encode())] for word in words)
        return sum(np.random.default_rng(seed).normal(size=self.size) for seed in seeds).tolist()

    def embed_documents(self, texts):
        self.documents += texts
        return [self._vector(text) for text in texts]

    def embed_query(self, text):
        self.queries.append(text)
        return self._vector(text)


def ids(hits):
    return [hit.id for hit in hits]


def tenants():
    """Texts, ids and metadatas: each of two tenants has its own copy of the help pages."""
    rows = [(text, f"{t}/{id_}", {"tenant": t}) for t in "ab" for id_, text in HELP.items()]
    return [list(column) for column in zip(*rows, strict=True)]
