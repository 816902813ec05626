"""Every number that ranking depends on, with its reason.

`python -m benchmarks.ablation` measures what each is worth; docs/ranking.md has the figures.
"""

# The lexical leg's scores.

K1 = 1.5
B = 0.75
LEAD_TERMS = 10
LEAD_WEIGHT = 0.25
"""A text's opening words are usually its title, heading or signature."""
PAIR_WEIGHT = 0.25
"""Query words found side by side count a little more, as in the sequential dependence model."""
STOP_PAIR_WEIGHT = 2.0
"""Stop words mean something only side by side, as in "The Who"."""
MINOR_WEIGHT = 0.4
"""Of a long stop word outside English, which may be a real word too."""
PREFIX_WEIGHT = 0.2
"""Of a word's first letters, outside English."""
COMPOUND_DAMPING = 0.75
"""Each of a compound's n terms weighs n ** -this, so that one word does not count as seven."""
JOINED_WEIGHT = 0.4
"""Of two known words written as one. Mostly that is a compound, whose parts count already."""
VALUE_WEIGHT = 2.0
"""Of a date or an amount, which has to beat the same numbers in another order."""
GUESS_WEIGHT = 0.8
"""Of what an unknown word is taken to mean."""
MOST_GUESSES = 4
"""More unknown words than this are another subject, not slips."""

# What the lexical leg's best match is worth.

CONVINCING_COVERAGE = 0.7
"""A document that holds this share of the query's IDF shows alone that the query has an answer."""
ABSENT_MASS = 2.0
"""An identifier that no document holds counts as this many unknown words against a match."""
CONVINCING_WHEN_GUESSED = 0.55
"""A slip throws the model off too, so the words have to carry more of the case."""
LEXICAL_NOISE = 0.2
"""Differences under this share of a full match are noise, so one stray word has little say."""

# Identifiers and copies.

CODE_SHARE = 0.5
"""Codes are what a query asks about when they, or their holder, have this much of it."""
NAME_SHARE = 0.9
"""A name is so often mentioned in passing that it has to be nearly all of the query."""
RIVALS = 3
"""A look-alike among this many best hits also shows that the query asks about its code."""
COPY_WEIGHT = 0.3
"""Of the vote for a text that a better hit has too."""
