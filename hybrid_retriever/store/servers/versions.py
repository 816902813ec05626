"""Decides whose terms an index holds when its clients' analyzers differ: those of the newest."""

import re

from hybrid_retriever.store.servers.cluster import Cluster
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.errors import MismatchError

_KEY = "versions"


def check_not_older(cluster: Cluster, indexer: Indexer) -> None:
    """Refuse a client whose terms would spoil a newer client's index."""
    ours, theirs = _versions(indexer), cluster.get_metadata(_KEY) or ""
    if _order(theirs) > _order(ours):
        raise MismatchError(
            f"The OpenSearch index {cluster.name!r} holds the terms of a newer client ({theirs}) "
            f"than this one ({ours}). These are the versions of our analyzer, PyStemmer, "
            "stopwordsiso and opencc. Upgrade this client, or delete that index: it is then built "
            "again from Chroma, with nothing embedded."
        )


def claim(cluster: Cluster, indexer: Indexer) -> None:
    """Record this client's versions, before it rewrites the terms."""
    check_not_older(cluster, indexer)
    cluster.set_metadata({_KEY: _versions(indexer)})


def _versions(indexer: Indexer) -> str:
    """Return our analyzer's versions. A user's analyzer is checked by the manifest instead."""
    if not isinstance(indexer.analyzer, Analyzer):
        return ""
    return ", ".join(part for part in indexer.analyzer.stamp.split("/") if part[:1].isdigit())


def _order(versions: str) -> list[list[int]]:
    return [list(map(int, re.findall(r"\d+", version))) for version in versions.split(", ")]
