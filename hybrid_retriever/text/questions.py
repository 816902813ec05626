"""Recognises queries that name no subject, and so cannot be off the corpus's."""

from __future__ import annotations

import re

from hybrid_retriever.text.languages import stop_words

_ASKING = """
summarize summarise summary summaries overview outline recap gist tl tldr dr synopsis takeaway
takeaways highlights conclusion conclusions point points idea ideas theme themes topic topics
subject subjects document documents doc docs text texts file files paper article report pdf page
pages book content contents corpus findings
"""
_FILLER = """
give tell show write provide explain describe list say says talk talks discuss discussed discusses
cover covers covered contain contains main key important brief briefly short quick overall whole
entire everything all sum up simple terms few sentences words bullet uploaded attached s know need
"""
_ABOUT, _ALLOWED = frozenset(_ASKING.split()), frozenset((_ASKING + _FILLER).split())
_WORD = re.compile(r"\w+")


def content_words(query: str) -> list[str]:
    stop = stop_words("en")
    return [word for word in _WORD.findall(query.casefold()) if word not in stop]


def is_about_the_corpus(query: str) -> bool:
    """True for "summarize this" and "what is it about?". Other languages are left to the model."""
    words = content_words(query)
    if not _ALLOWED.issuperset(words):
        return False
    pointing = {"this", "these", "about", "here"} & set(_WORD.findall(query.casefold()))
    return bool(pointing or _ABOUT.intersection(words))
