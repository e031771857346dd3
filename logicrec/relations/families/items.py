"""Relations with one fact for every item of a domain: the item itself, and its popularity."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from logicrec.common.arrays import Array
from logicrec.data.catalog import Domain
from logicrec.data.relation import Relation
from logicrec.relations.family import FactorLabel, Measure, Phrase, PhraseContext, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.names import to_name_prefix, to_name_suffix
from logicrec.relations.statistics import DomainStatistics, compute_recency_ranks

_POPULARITY_FACTOR = FactorLabel("popularity", "its popularity")
_UNRATED_POPULARITY = (1.0, 0.5, 0.1)


def define_item_relations(
    description: str,
    compute_measures: Callable[[DomainStatistics], Sequence[Array]],
    family: RelationFamily,
    inputs: RelationInputs,
) -> Iterator[RelationDefinition]:
    """Yield a relation over the items of each domain, with the columns that `compute_measures` returns."""

    def compute_relation(statistics: DomainStatistics) -> Relation:
        return Relation((statistics.domain.items.codes, *compute_measures(statistics)), distinct=True)

    for name, statistics in inputs.statistics.items():
        yield RelationDefinition(
            family,
            to_name_prefix(name) + to_name_suffix(family.name),
            (statistics.domain.item_type,),
            description,
            (name,),
            compute=partial(compute_relation, statistics),
        )


def _compute_popularity(statistics: DomainStatistics) -> list[Array]:
    """Return each item's smoothed likes: unweighted, by recency in their history, and by recency among all likes."""
    likes, item_count = statistics.likes, statistics.item_count
    latest = np.bincount(likes.items, 0.5 ** (compute_recency_ranks(likes) - 1.0), item_count)
    trend: Array = np.zeros(item_count)
    if statistics.has_dates:
        later_counts = len(likes.times) - np.searchsorted(np.sort(likes.times), likes.times, "right")
        trend = np.bincount(likes.items, np.exp(-5 * later_counts / max(len(later_counts), 1)), item_count)
    counts = (statistics.like_counts, latest * statistics.features.is_ordered, trend)
    return [
        (count * (statistics.like_counts > 0) + offset).round(3)
        for count, offset in zip(counts, _UNRATED_POPULARITY, strict=True)
    ]


def _append_new_items(
    values: Sequence[float], relation: Relation, _: RelationDefinition, old: Domain, new: Domain
) -> Relation:
    """Return `relation` with a fact for each item of `new` that is not in `old`, with the numeric arguments
    `values`.
    """
    codes = new.items.codes[old.items.get_indices(new.items.codes) < 0]
    columns = (codes, *(np.full(len(codes), value) for value in values))
    return Relation(tuple(map(np.append, relation.columns, columns))) if len(codes) else relation


def _describe_popularity(context: PhraseContext) -> Phrase | None:
    """Return a phrase with the item's like count, or a generic one below `min_count`; `None` without a count."""
    index, min_count = context.measure_index, context.min_count
    if index is None:
        return None
    return [
        lambda row: (
            f"{count:,} people like this"
            if (count := int(float(row[index])) - 1) >= min_count
            else "every item starts with some chance"
        )
    ]


ANY_ITEM = RelationFamily(
    name="item",
    define=partial(define_item_relations, "any item", lambda _: ()),
    update=partial(_append_new_items, ()),
    is_public=True,
    is_silent=True,
)
POPULARITY = RelationFamily(
    name="popularity",
    define=partial(
        define_item_relations,
        "counted: 1 + likes, 0.5 + likes late in their user's history, and 0.1 + likes late in time",
        _compute_popularity,
    ),
    measures=(
        Measure("Fans", 0.0, (-1.5, 1.5), scales_with_users=True, factor=_POPULARITY_FACTOR),
        Measure("Latest", 0.0, (-0.5, 0.5), scales_with_users=True, factor=_POPULARITY_FACTOR),
        Measure("Trend", 0.0, (-0.5, 0.7), scales_with_users=True, factor=_POPULARITY_FACTOR),
    ),
    update=partial(_append_new_items, _UNRATED_POPULARITY),
    describe=_describe_popularity,
    is_silent=True,
    is_weight_only=True,
)
