"""The single ratings of a query's history as certain facts, so that rules over them need no knowledge compilation."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import pack_pairs
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.histories import Histories
from logicrec.data.symbols import Column
from logicrec.inference.paths.path_program import UserFacts
from logicrec.relations.builders import define_history_relations, select_user_facts
from logicrec.relations.family import FactorLabel, Measure, Phrase, PhraseContext, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.names import to_name_suffix
from logicrec.relations.statistics import compute_recency_ranks

MIN_RATING = 0.1
"""A lower rating is read as this, so that it can be raised to any power."""
RATING_FACTOR, RECENCY_FACTOR = FactorLabel("rating", "your rating"), FactorLabel("recency", "how recent that was")
_MEASURES = (
    Measure("Rating", 0.0, factor=RATING_FACTOR),
    Measure("Place", -0.7, (-4.0, 0.3), factor=RECENCY_FACTOR),
    Measure("Days", 0.0, (-2.0, 0.3), factor=RECENCY_FACTOR),
)
_MEASURES_DESCRIPTION = (
    f", with the rating (at least {MIN_RATING}), its place from the end of the history (1 is the latest) "
    "and one more than the days between it and the latest"
)

type _RatingSelector = Callable[[Catalog, Histories], NDArray[np.bool_]] | None


def _read_ratings(
    catalog: Catalog, domain: Domain, select: _RatingSelector, with_measures: bool, queries: Queries
) -> UserFacts:
    """Return a fact for each rating of `queries` that `select` marks, or for all if it is None.

    `with_measures` adds the numeric arguments (see `Measure`). Without them, a repeated item has one fact, for its
    first rating.
    """
    histories = queries.histories[domain.name]
    columns: tuple[Column, ...] = (domain.items.codes[histories.items],)
    if with_measures:
        ranks = compute_recency_ranks(histories)
        seconds = histories.times[np.arange(len(ranks)) + ranks - 1] - histories.times
        days = (1 + np.fmax(seconds, 0) / 86400).round(1)
        columns += (np.maximum(histories.ratings, MIN_RATING).round(4), ranks, days)
    facts, mask = UserFacts(histories.offsets, columns), select(catalog, histories) if select else None
    if catalog.repeats and not with_measures:
        first_rows = np.unique(pack_pairs(histories.history_indices, histories.items), return_index=True)[1]
        is_first = np.bincount(first_rows, minlength=len(histories.items)) > 0
        mask = is_first if mask is None else mask & is_first
    return facts if mask is None else facts.filter_rows(mask)


def _define_ratings(
    select: _RatingSelector, family: RelationFamily, inputs: RelationInputs
) -> Iterator[RelationDefinition]:
    """Yield, for each domain, two relations of the ratings that `select` marks.

    One has the arguments user and item. The other also has the family's numeric arguments (see `Measure`).
    """
    for name, domain in inputs.catalog.domains.items():
        for with_measures in (True, False):
            yield RelationDefinition(
                family,
                family.name + to_name_suffix(name),
                (inputs.catalog.user_type, domain.item_type),
                f"the user {family.name} the {name} item{_MEASURES_DESCRIPTION * with_measures}",
                (name,),
                partial(_read_ratings, inputs.catalog, domain, select, with_measures),
                omits_measures=not with_measures,
            )


def _read_last_like(inputs: RelationInputs, domain: Domain, histories: Histories) -> UserFacts:
    """Return, for each history with a like, a fact with its most recently liked item."""
    offsets, (items,) = UserFacts(histories.offsets, (domain.items.codes[histories.items],)).filter_rows(
        inputs.catalog.is_liked(histories)
    )
    return select_user_facts(offsets[1:] > offsets[:-1], np.append(items, np.int32(0))[offsets[1:] - 1])


def _describe_any_rating(context: PhraseContext) -> Phrase:
    """Return the phrase for a rating literal: by the rating's value if it is available, else `rated` or `did not
    rate`.
    """
    if context.measure_index is not None:
        return context.describe_rating()
    return context.describe_rating(" did not rate " if context.is_negated else " rated ")


RATED = RelationFamily(
    name="rated",
    define=partial(_define_ratings, None),
    measures=_MEASURES,
    has_window=True,
    is_rating=True,
    describe=_describe_any_rating,
)
LIKED = RelationFamily(
    name="liked",
    define=partial(_define_ratings, Catalog.is_liked),
    measures=_MEASURES,
    has_window=True,
    is_rating=True,
    is_like=True,
    describe=lambda context: context.describe_rating(" gave no high rating to " if context.is_negated else " liked "),
)
DISLIKED = RelationFamily(
    name="disliked",
    define=partial(_define_ratings, lambda catalog, histories: ~catalog.is_liked(histories)),
    measures=_MEASURES,
    is_applicable=lambda _, source, __: not source.catalog.is_liked(source.histories).all(),
    has_window=True,
    is_rating=True,
    describe=lambda context: context.describe_rating(
        " gave no low rating to " if context.is_negated else " gave a lower rating to "
    ),
)
LAST_LIKED = RelationFamily(
    name="lastLiked",
    define=define_history_relations("lastLiked{suffix}", "the user's latest like", _read_last_like, "{item}"),
    requires_order=True,
    is_rating=True,
    has_one_fact_per_user=True,
    describe=lambda context: (
        context.describe_rating(" did not have ", " as the latest like")
        if context.is_negated
        else context.describe_rating(" last liked ")
    ),
)
