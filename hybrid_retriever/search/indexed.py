"""How an index answers a query: it embeds it, and runs the lexical and the dense leg."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from hybrid_retriever.dense import leg as dense
from hybrid_retriever.dense.calibration import Calibration
from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.lexical import leg as lexical
from hybrid_retriever.models import catalogue
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.source import LegResults, for_variant, missing_from
from hybrid_retriever.store.base import Store, View
from hybrid_retriever.store.logged import LoggedStore
from hybrid_retriever.support.arrays import unit
from hybrid_retriever.support.background import has_spare_core, on_a_core
from hybrid_retriever.text import abbreviations, languages
from hybrid_retriever.types.legs import DENSE, LEXICAL, Variant
from hybrid_retriever.types.results import Ranking

LEGS = (LEXICAL, DENSE)
# An unknown acronym's long form is looked for in this many of each leg's best hits.
_LONG_FORM_HITS = 4


class IndexSource:
    """The `Source` of an index."""

    def __init__(self, store: Store, model: IndexModel) -> None:
        self._store, self._model = store, model

    def legs(self, request: Request) -> Sequence[str]:
        return LEGS if request.mode == "hybrid" else (request.mode,)

    def prepare(self, queries: list[list[Variant]], request: Request) -> list[list[Variant]]:
        """Embed the variants, and calibrate the model on the corpus if that is due."""
        if not (any(queries) and _leg_weights(request).get(DENSE)):
            return queries
        if not (self._store.size or self._store.read(None, lambda view: view.size)):
            return queries
        (query, *others), model = chain.from_iterable(queries), self._model.embedder
        can_defer = not others and query.vector is None and has_spare_core()
        if can_defer and model and (encoder := model.encoder):
            # One of our own models embeds a single query later, while the lexical leg runs.
            queries = [[replace(v, embed=encoder.prepared(v.text)) for v in own] for own in queries]
        else:
            queries = self._with_vectors(queries)
        self._model.keep_calibrated()
        return queries

    def _with_vectors(self, queries: list[list[Variant]]) -> list[list[Variant]]:
        texts = [v.text for variants in queries for v in variants if v.vector is None]
        # Without a model, the variants of a given vector are searched by their words alone.
        made = {}
        if texts and (self._model.embedder or any(q[0].vector is None for q in queries if q)):
            made = dict(zip(texts, self._model.queries(texts), strict=True))

        def with_vector(variant: Variant) -> Variant:
            vector = made.get(variant.text) if variant.vector is None else variant.vector
            if vector is None:
                return variant
            return replace(variant, vector=unit(self._model.checked(vector)))

        return [list(map(with_vector, variants)) for variants in queries]

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        read = partial(self._store.read, where, work)
        return on_a_core(read) if isinstance(self._store, LoggedStore) else read()

    def retrieve(self, view: View, variants: Sequence[Variant], request: Request) -> LegResults:
        """Run both legs on each variant. The first variant is the query as it was typed."""
        leg_weights, query, depth = _leg_weights(request), variants[0], request.depth
        uses_model = bool(leg_weights.get(DENSE))
        calibration = self._model.calibration if uses_model else None

        def by_words(variant: Variant) -> Ranking:
            # `view.terms` is read here, as it fails while its server is down.
            return lexical.rank(view.terms, view.indexer.analyzer, variant.text, depth)

        def by_meaning(variant: Variant) -> Ranking:
            nonlocal query
            if variant.embed:  # `unit` rounds its last digits as `_with_vectors` would.
                query = variant = replace(variant, vector=unit(variant.embed()))
            return dense.rank(view, calibration, variant, depth)

        legs, rankings, weights = {LEXICAL: by_words, DENSE: by_meaning}, [], []
        notes: tuple[str, ...] = ()
        for variant in variants:
            reason = self._reason_to_skip(view, query, variant, calibration)
            calls = {
                n: partial(legs[n], variant) for n, w in leg_weights.items() if w and not reason
            }
            found = dict(zip(calls, view.run(calls, bool(variant.embed)), strict=True))
            if len(found) == 2 and (expanded := _with_long_forms(variant.text, found, view)):
                found[LEXICAL] = by_words(Variant(expanded))
                if variant is variants[0] and not request.may_hide_hits:  # It quotes a document.
                    notes += (f'{LEXICAL} spelt out an acronym, and searched for "{expanded}"',)
            for name, weight in leg_weights.items():
                ranking = found[name] if name in found else Ranking(name, reason=reason)
                rankings.append(for_variant(ranking, query.text, variant))
                weights.append(weight * variant.weight)
        notes += self._language_notes(query.text, rankings)
        if not calibration and uses_model and query.vector is not None and view.size:
            notes = (dense.UNCALIBRATED,) * self._model.has_embedder + notes
        subjectless = False
        if calibration and query.vector is not None:
            subjectless = calibration.follow_ups.names_no_subject(query.text, query.vector)
        return LegResults(
            rankings, weights, request, subjectless, notes, query.vector, missing_from(rankings)
        )

    def _reason_to_skip(
        self, view: View, query: Variant, variant: Variant, calibration: Calibration | None
    ) -> str | None:
        if not view.size:
            return "no document passes the filter" if self._store.size else "the index is empty"
        if not view.has_words and self._model.has_embedder:
            return "the documents hold no words"
        if variant.vetted or query.vector is None or variant.vector is None:
            return None
        unrelated = calibration.unrelated(query.vector) if calibration else 0.0
        lift = float(query.vector @ variant.vector) - unrelated
        is_paraphrase = lift >= constants.PARAPHRASE_MARGIN * (1 - unrelated)
        return None if is_paraphrase else "it is not about the same thing as the query"

    def _language_notes(self, query: str, rankings: Sequence[Ranking]) -> tuple[str, ...]:
        if not any(ranking.lexical and ranking.lexical.foreign for ranking in rankings):
            return ()
        model = self._store.manifest.model
        reads_only_english = model and model.name in (catalogue.ENGLISH, catalogue.MINILM)
        if not reads_only_english or (language := languages.name_of(query)) is None:
            return ()
        return (
            f"the query seems to be in {language}, and this index's model reads only English; "
            f"an index made with embedder={catalogue.MULTILINGUAL!r} would read it",
        )


def _leg_weights(request: Request) -> dict[str, float]:
    weights = dict(zip(LEGS, check_weights(request.weights, LEGS), strict=True))
    return weights if request.mode == "hybrid" else {request.mode: 1.0}


def _with_long_forms(query: str, rankings: Mapping[str, Ranking], view: View) -> str | None:
    """The query with each unknown acronym as the best hits spell it out, or None if none does."""
    evidence = rankings[LEXICAL].lexical
    if not evidence or evidence.words > constants.SHORT_QUERY_WORDS:
        return None
    if not (unknown := list(filter(abbreviations.may_be_acronym, evidence.unknown))):
        return None
    best = zip_longest(*(rankings[leg].ids[:_LONG_FORM_HITS] for leg in (DENSE, LEXICAL)))
    ids = [id_ for id_ in dict.fromkeys(chain.from_iterable(best)) if id_]
    found = view.fetch(ids)
    texts = [found[i].text for i in ids if i in found and found[i].passes(view.where)]
    expanded = query
    for acronym in unknown:
        if words := abbreviations.long_form(acronym, texts):
            expanded = re.sub(rf"\b{acronym}\b", words, expanded)
    return expanded if expanded != query else None
