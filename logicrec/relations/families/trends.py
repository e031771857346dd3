"""What is known of every item now: its trend, age, approval, repurchase rate and season, and the trending per value."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from logicrec.common.arrays import Array, Floats
from logicrec.data.time_scale import SECONDS_PER_DAY
from logicrec.relations.families.attribute_index import ATTRIBUTE_INDEX, compute_attribute_index
from logicrec.relations.families.items import define_item_relations
from logicrec.relations.family import FactorLabel, Measure, Phrase, PhraseContext, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.names import format_attribute_relation_name
from logicrec.relations.statistics import DomainStatistics
from logicrec.relations.timeline import AGE_OFFSET, Timeline, round_significant

TREND_FACTOR = FactorLabel("trend", "its popularity now")
_AGE_FACTOR = FactorLabel("item age", "how new it is")
_YEAR_SECONDS = 365.25 * SECONDS_PER_DAY
_MAX_SEASON_SECONDS = 92 * SECONDS_PER_DAY


def _compute_trend(statistics: DomainStatistics) -> list[Array]:
    timeline = statistics.timeline
    ratings = timeline.ratings
    pairs = timeline.summarize_pairs(ratings)
    is_recent_like = (pairs.weights == 1) & (timeline.compute_ages(pairs.times) <= 1)
    counts = np.bincount(pairs.items[is_recent_like], minlength=timeline.item_count)
    trends = timeline.compute_trends(ratings, 0.25, 1, 4, np.inf)
    return [1 + counts * (counts >= timeline.min_support), *map(round_significant, trends)]


def _compute_item_ages(timeline: Timeline) -> Floats:
    """Return the age of each item's first event; for an item with too few users, the mean of the others' ages."""
    pairs, ages, is_supported = timeline.pairs, np.zeros(timeline.item_count), timeline.user_counts > 0
    np.maximum.at(ages, pairs.items, timeline.compute_ages(pairs.first_times))
    return np.where(is_supported, ages, ages.sum() / max(int(is_supported.sum()), 1))


def _compute_seasons(timeline: Timeline) -> Floats:
    """Return how much each item's share of events grew from the horizon before to the one after now, in past years."""
    signals, horizon = timeline.signals, timeline.horizon_seconds
    elapsed = timeline.compute_ages(signals.times) * horizon
    if horizon > _MAX_SEASON_SECONDS or elapsed.max(initial=0) < _YEAR_SECONDS + horizon:
        return np.ones(timeline.item_count)
    is_counted = (elapsed >= _YEAR_SECONDS - horizon) & (timeline.user_counts[signals.items] > 0)
    phases = (elapsed + horizon) % _YEAR_SECONDS / horizon
    after, before = (
        np.bincount(signals.items[is_counted & (np.floor(phases) == phase)], minlength=timeline.item_count)
        for phase in (0, 1)
    )
    return np.asarray((after + 5) / (before * (after.sum() + 1) / (before.sum() + 1) + 5), np.float64)


def _compute_traits(statistics: DomainStatistics) -> list[Array]:
    timeline = statistics.timeline
    pairs = timeline.summarize_pairs(timeline.ratings)
    pairs = pairs.filter_rows(np.bincount(pairs.items)[pairs.items] >= timeline.min_support)
    rater_counts = np.bincount(pairs.items, minlength=timeline.item_count)

    def compute_relative_mean(values: Array) -> Floats:
        """Return each item's mean of `values` over its raters and 3 average ones, relative to the overall mean."""
        if not values.any():
            return np.ones(timeline.item_count)
        return (np.bincount(pairs.items, values / values.mean(), timeline.item_count) + 3) / (rater_counts + 3)

    traits = (
        AGE_OFFSET + _compute_item_ages(timeline),
        compute_relative_mean(pairs.weights == 1),
        compute_relative_mean(pairs.basket_counts - 1),
        _compute_seasons(timeline),
        np.where(timeline.user_counts > 0, 1.0, 4.0),
    )
    return list(map(round_significant, traits))


def _describe_trend(context: PhraseContext) -> Phrase | None:
    index, min_count = context.measure_index, context.min_count
    if index is None:
        return None
    return [
        lambda row: (
            f"{count:,} people liked this{context.nouns['recently']}"
            if (count := int(float(row[index])) - 1) >= min_count
            else "every item starts with some chance"
        )
    ]


def _define_trending_indexes(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    return (
        RelationDefinition(
            family,
            format_attribute_relation_name(domain, "TrendingWith", attribute),
            (attribute.value_type, domain.item_type),
            f"counted: the items most in demand with this {attribute.name}, and how many have it",
            (name, name),
            compute=partial(compute_attribute_index, inputs.statistics[name], attribute, by_demand=True),
            attribute=attribute,
        )
        for name, domain in inputs.catalog.domains.items()
        for attribute in domain.attributes
    )


TREND = RelationFamily(
    name="trend",
    define=partial(
        define_item_relations,
        "counted: 1 + the users who liked the item in the last horizon, and its share of the ratings per thousand, "
        "with half-lives of 1/4, 1 and 4 horizons and without decay",
        _compute_trend,
    ),
    measures=(
        Measure("Likes", 0.0, (0.0, 0.0), factor=TREND_FACTOR),  # Only sentences read it.
        Measure("Fast", 0.1, (-0.5, 1.5), factor=TREND_FACTOR),
        Measure("Medium", 0.4, (-0.5, 1.5), factor=TREND_FACTOR),
        Measure("Slow", 0.3, (-1.0, 1.5), factor=TREND_FACTOR),
        Measure("Overall", 0.0, (-1.0, 1.5), factor=TREND_FACTOR),
    ),
    is_recounted_on_update=True,
    describe=_describe_trend,
    is_silent=True,
    is_weight_only=True,
    has_unique_keys=True,
)
TRAITS = replace(
    TREND,
    name="traits",
    define=partial(
        define_item_relations,
        "counted: 0.1 + the item's age in horizons; its share of likes and its repurchases per rater, both relative "
        "to all items; its growth at this time of past years; and 4 if too few users have chosen it, else 1",
        _compute_traits,
    ),
    measures=(
        Measure("ItemAge", -0.2, (-1.5, 0.5), factor=_AGE_FACTOR),
        Measure("Approval", 0.5, (0.0, 3.0), factor=FactorLabel("approval", "the share of its raters who like it")),
        Measure("Repurchase", 0.0, (-1.0, 1.5), factor=FactorLabel("repurchase", "how often it is chosen again")),
        Measure("Season", 0.3, (0.0, 1.5), factor=FactorLabel("season", "the time of year")),
        Measure("Untried", 0.5, factor=_AGE_FACTOR),
    ),
    describe=None,
)
DEMAND = replace(
    TRAITS,
    name="demand",
    define=partial(
        define_item_relations,
        "counted: the item's share of the events per thousand, with a half-life of 2 horizons",
        lambda statistics: [round_significant(statistics.timeline.demand)],
    ),
    measures=(Measure("Demand", 0.0, (-2.0, 1.0), factor=TREND_FACTOR),),
)
TRENDING_WITH = replace(ATTRIBUTE_INDEX, name="trendingWith", define=_define_trending_indexes)
