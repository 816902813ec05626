"""The `Source` of an index: its store, its model and its two legs."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, zip_longest

from hybrid_retriever.dense.calibration import Calibration
from hybrid_retriever.dense.leg import UNCALIBRATED, DenseLeg, names_no_subject
from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.lexical.leg import LexicalLeg
from hybrid_retriever.models import catalogue
from hybrid_retriever.models.embedders import Preparer
from hybrid_retriever.search.driver import LegResults, for_variant, missing_from
from hybrid_retriever.search.request import Request
from hybrid_retriever.store.base import Store, View
from hybrid_retriever.store.logged import LoggedStore
from hybrid_retriever.support.arrays import Array, unit
from hybrid_retriever.support.background import is_alone, on_a_core
from hybrid_retriever.text import acronyms, languages
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking

LEGS = (LexicalLeg.NAME, DenseLeg.NAME)
_SPELLING_HITS = 4


class IndexSource:
    def __init__(self, store: Store, model: IndexModel) -> None:
        self._store, self._model = store, model

    def legs(self, request: Request) -> Sequence[str]:
        return LEGS if request.mode == "hybrid" else (request.mode,)

    def _weights(self, request: Request) -> dict[str, float]:
        weights = dict(zip(LEGS, check_weights(request.weights, LEGS), strict=True))
        return weights if request.mode == "hybrid" else {request.mode: 1.0}

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        read = partial(self._store.read, where, work)
        return on_a_core(read) if isinstance(self._store, LoggedStore) else read()

    def embedded(self, queries: list[list[Variant]], request: Request) -> list[list[Variant]]:
        if not (any(queries) and self._weights(request).get(DenseLeg.NAME)):
            return queries
        if not (self._store.size or self._store.read(None, lambda view: view.size)):
            return queries
        if len(queries) == 1 and is_alone() and self._late_embedder(queries[0], request):
            self._model.keep_calibrated()
            return queries
        texts = [v.text for variants in queries for v in variants if v.vector is None]
        # Without a model, the variants of a given vector are searched by their words alone.
        given = all(variants[0].vector is not None for variants in queries if variants)
        vectors = {}
        if texts and not (given and self._model.embedder is None):
            vectors = dict(zip(texts, self._model.queries(texts), strict=True))
        self._model.keep_calibrated()
        return [[self._placed(v, vectors.get(v.text)) for v in variants] for variants in queries]

    def _late_embedder(self, variants: Sequence[Variant], request: Request) -> Preparer | None:
        """A plain query for a model of ours is embedded while the lexical leg runs."""
        plain = len(variants) == 1 and variants[0].vector is None and not request.stages
        return self._model.preparer if plain else None

    def _placed(self, variant: Variant, made: Array | None) -> Variant:
        vector = made if variant.vector is None else variant.vector
        if vector is None:
            return variant
        own = unit(self._model.checked(vector[None]))[0]
        return Variant(variant.text, variant.weight, own, variant.vetted, variant.is_history)

    def retrieve(
        self, documents: View, variants: Sequence[Variant], request: Request
    ) -> LegResults:
        weight_of, own = self._weights(request), variants[0]
        calibration = self._model.calibration if weight_of.get(DenseLeg.NAME) else None
        lexical = LexicalLeg(lambda: documents.terms, documents.indexer.analyzer)
        late = self._late_embedder(variants, request) if weight_of.get(DenseLeg.NAME) else None
        embed = late(own.text) if late else None

        def by_meaning(variant: Variant, depth: int) -> Ranking:
            nonlocal own
            if embed:
                own = variant = self._placed(variant, embed()[0])
            return DenseLeg(documents, calibration).rank(variant, depth)

        legs = {LexicalLeg.NAME: lexical.rank, DenseLeg.NAME: by_meaning}
        rankings, weights = [], []
        for variant in variants:
            reason = self._objection(documents, own, variant, calibration)
            asked = [] if reason else [name for name, weight in weight_of.items() if weight]
            calls = {name: partial(legs[name], variant, request.depth) for name in asked}
            answers = dict(zip(asked, documents.run(calls, embed is not None), strict=True))
            if len(answers) == 2 and (spelt := _spelt_out(variant.text, answers, documents)):
                again = lexical.rank(Variant(spelt), request.depth)
                answers[LexicalLeg.NAME] = again
            for name, weight in weight_of.items():
                ranking = answers[name] if name in answers else Ranking(name, reason=reason)
                rankings.append(for_variant(ranking, own.text, variant))
                weights.append(weight * variant.weight)
        waiting = own.vector is not None and not calibration and self._model.has_embedder
        notes = (UNCALIBRATED,) * bool(waiting and weight_of.get(DenseLeg.NAME) and documents.size)
        notes += self._unread_language(own.text, rankings)
        subjectless = names_no_subject(own, calibration)
        return LegResults(
            rankings, weights, request, subjectless, notes, own.vector, missing_from(rankings)
        )

    def _unread_language(self, query: str, rankings: Sequence[Ranking]) -> tuple[str, ...]:
        model = self._store.manifest.model
        if not (model and model.name in (catalogue.ENGLISH, catalogue.MINILM)):
            return ()
        if not any(r.lexical and r.lexical.foreign for r in rankings):
            return ()
        if (language := languages.name_of(query)) is None:
            return ()
        return (
            f"the query seems to be in {language}, and this index's model reads only English; "
            f"an index made with embedder={catalogue.MULTILINGUAL!r} would read it",
        )

    def _objection(
        self, documents: View, own: Variant, variant: Variant, calibration: Calibration | None
    ) -> str | None:
        if not documents.size:
            return "no document passes the filter" if self._store.size else "the index is empty"
        if not documents.has_words and self._model.has_embedder:
            return "the documents hold no words"
        if variant.vetted or own.vector is None or variant.vector is None:
            return None
        unrelated = calibration.unrelated(own.vector) if calibration else 0.0
        kinship = float(own.vector @ variant.vector) - unrelated
        related = kinship >= constants.LEAST_KINSHIP * (1 - unrelated)
        return None if related else "it is not about the same thing as the query"


def _spelt_out(query: str, answers: Mapping[str, Ranking], documents: View) -> str | None:
    """The query with an unknown acronym as the best hits spell it out, if they do."""
    wording = answers[LexicalLeg.NAME].lexical
    if not wording or wording.words > constants.SHORT_QUERY_WORDS:
        return None
    if not (unknown := list(filter(acronyms.may_be_one, wording.unknown))):
        return None
    leaders = zip_longest(*(answers[leg].ids[:_SPELLING_HITS] for leg in reversed(LEGS)))
    ids = [id_ for id_ in dict.fromkeys(chain.from_iterable(leaders)) if id_]
    found = documents.fetch(ids)
    texts = [found[i].text for i in ids if i in found and found[i].passes(documents.where)]
    spelt = query
    for acronym in unknown:
        if words := acronyms.long_form(acronym, texts):
            spelt = re.sub(rf"\b{acronym}\b", words, spelt)
    return spelt if spelt != query else None
