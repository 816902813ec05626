"""The numbers of ranking that are set by hand, each with its reason.

The fitted weights are in weights.json; docs/ranking.md has the method and the figures.
"""

# The lexical leg's scores.

K1 = 1.5
B = 0.75
LEAD_TERMS = 10
LEAD_WEIGHT = 0.25
"""The bonus for a term among a text's first, which are usually its title or signature."""
PAIR_WEIGHT = 0.25
"""Query words found side by side count a little more, as in the sequential dependence model."""
STOP_PAIR_WEIGHT = 2.0
"""A query of stop words alone means something only in its order, as in "The Who"."""
MINOR_WEIGHT = 0.4
"""The weight of a long stop word outside English, which may be a real word too."""
PREFIX_WEIGHT = 0.2
"""The weight of a word's first letters, which match its compounds outside English."""
COMPOUND_DAMPING = 0.75
"""Each of a compound's n terms weighs n ** -this, so that one word does not count as seven."""
JOINED_WEIGHT = 0.4
"""The weight of two known words written as one. The parts of such a compound count already."""
VALUE_WEIGHT = 2.0
"""The weight of a date or an amount, which has to beat the same numbers in another order."""
CORRECTION_WEIGHT = 0.8
"""The weight of a corrected word, as the correction may be wrong."""
MOST_CORRECTIONS = 4
"""A query with more unknown words than this is on another subject, and is not misspelt."""

# What the lexical leg's best match is worth.

CONVINCING_COVERAGE = 0.7
"""A document that holds this share of the query's IDF shows alone that the query has an answer."""
UNKNOWN_GRAM = 0.3
"""The share of the highest IDF that an unknown n-gram gets. In text without spaces, most such
n-grams only lie across two words.
"""
LEXICAL_NOISE = 0.2
"""Differences under this share of a full match are noise, so one stray word has little effect."""

# What the dense leg's similarities are worth. A margin is a share of the way from chance to 1.

SMALL_MARGIN = 0.12
LARGE_MARGIN = 0.27
LARGE_SIZE = 1000
"""A similarity convinces alone at this margin. A larger corpus holds more near misses, so the
margin grows from the small one at one document to the large one at `LARGE_SIZE`.
"""
ONE_WORD_MARGIN = 0.5
"""A lone word is a weaker query, not a less relevant one, so it needs this part of the margin."""
HIT_SHARE = 0.4
"""A hit needs this part of the margin to be more than noise."""
DENSE_NOISE = 0.3
"""Similarities differ by chance by about this share of their spread over unrelated documents."""
FULL_MARGIN = 0.45
"""The dense leg's votes grow with its best hit's margin, and count fully at this one."""
FULL_RECOGNITION = 0.85
"""A model that suits a corpus finds the sources of its snippets at least this well."""
PARAPHRASE_MARGIN = 0.25
"""An LLM's paraphrase must lie this far from an unrelated question towards the query itself."""

# Whether a query has an answer at all.

DISTINCTIVE_IDF = 0.8
"""A word with this share of the highest IDF singles a document out."""
RELIABLE_TRUST = 0.6
"""A model that is trusted less than this is judged by weights that were fitted on weak ones."""
CLEAR_ODDS = 3.0
"""A turn with these log odds of an answer has a subject of its own, whatever it looks like."""
FOLLOW_UP_SHARPNESS = 1.5
"""How fast an example follow-up's influence on a query falls with their distance."""
FOLLOW_UP_THRESHOLD = 0.3
"""From 0 to 1, how like the example follow-ups a query has to be to count as one."""
FOLLOW_UP_WORD_PENALTY = 0.11
"""That threshold rises by this for each word of the query that may be a subject."""

# Fusion.

DEPTH = 150
"""How many hits each leg offers. Their scores show how far the best ones stand out."""
RANK_OFFSET = 120
"""RRF's k. It is large because the scores already say most of what the ranks do."""
LEAST_DISCOUNT = 0.7
"""The lexical leg's votes are divided by at least this."""
EARNED_DISCOUNT = 2.0
"""The divisor grows by up to this for a model that finds the source of every snippet first."""
PARAPHRASE_DISCOUNT = 1.5
"""It also grows by up to this for the share of the query's words that no document holds."""
PROVING_SIZE = 100
"""Finding a snippet's source among fewer documents than this is easy, and earns less."""
HISTORY_WEIGHT = 0.65
"""The weight of the votes for the query joined to the turns before it."""
DEFAULT_NOISE = 0.05
"""A leg that states no noise is taken to be precise to this share of its top score."""
FAIR_VOTE = 4.0
"""The vote of a fair match, to which `fuse` gives a score of one half."""
LEAST_TRUST = 0.15
"""Under this trust a leg only adds noise to one that has found the query's words."""

# The ranking model. Its weights are in weights.json.

CANDIDATES = 30
"""How many of the best fused hits get features."""
STEEPNESS = 4
"""A score's odds grow about as this power of the hit's vote. Stages that scale votes need that."""
ONE_HOP_COVERAGE = 0.99
"""No reference is followed if one document holds this share of the query."""
REFERRERS = 3
"""How many of the best hits' references are followed."""

# Identifiers and copies.

CODE_SHARE = 0.5
"""A query asks about its codes when they have this share of its IDF."""
NAME_SHARE = 0.9
"""A name is so often mentioned in passing that it has to be nearly all of the query."""
RIVALS = 3
"""A look-alike among this many best hits also shows that the query asks about its code."""
SHORT_QUERY_WORDS = 12
"""A longer query was mostly pasted, and does not ask about each identifier in it."""
INCIDENTAL_WORDS = 3
"""A look-alike's page shares this many words with a query anyway, such as "error" and "code"."""
EXACT_MARGIN = 2.0
"""The best holder of what a query asks about has at least this much more merit than other hits."""
COPY_WEIGHT = 0.3
"""The weight of a hit whose text a better hit has too."""

# Reranking, as shares of the best fused vote.

LOGIT_WEIGHT = 0.025
"""The weight of each unit of the default cross-encoder's logit."""
AGREEING_WEIGHT = 0.08
SEPARATING_WEIGHT = 0.3
"""The weight of each standard deviation of another reranker's scores, whose scale is unknown. Such
a reranker shows signal by agreeing broadly with the fused order, or by splitting the hits in two.
"""
