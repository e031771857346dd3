"""A query's history seen from now: each item once, with its age; repeat purchases; and the user's activity."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from logicrec.common.arrays import Array, Floats, Mask
from logicrec.data.catalog import Catalog, Queries
from logicrec.data.histories import Histories
from logicrec.data.time_scale import SECONDS_PER_DAY
from logicrec.inference.paths.path_program import UserFacts
from logicrec.relations.builders import select_user_facts
from logicrec.relations.families.ratings import DISLIKED, LIKED, MIN_RATING, RATED, RATING_FACTOR, RECENCY_FACTOR
from logicrec.relations.family import FactorLabel, Measure, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.math.baskets import ItemSummaries, summarize_items
from logicrec.relations.names import to_name_prefix, to_name_suffix
from logicrec.relations.timeline import AGE_OFFSET, Timeline

_FREQUENCY = FactorLabel("frequency", "how often you chose it")
_ACTIVITY = FactorLabel("activity", "how active you have been")
_RATING = Measure("Rating", 0.0, (0.0, 3.0), factor=RATING_FACTOR)
RECENCY_RANK = Measure("Place", -0.2, (-2.0, 0.2), factor=RECENCY_FACTOR)
AGE = Measure("Age", -0.3, (-2.0, 0.2), factor=RECENCY_FACTOR)
TIMES = Measure("Times", 0.0, (-1.0, 1.5), factor=_FREQUENCY)
_COUNT_OFFSET = 0.05

type _RatingSelector = Callable[[Catalog, Histories], Mask] | None


def compute_age_measure(timeline: Timeline, times: Floats) -> Floats:
    """Return the measure `Age` of each of `times`: 0.1 + its age in horizons, with three decimals."""
    return (AGE_OFFSET + timeline.compute_ages(times)).round(3)


def _compute_rating_columns(timeline: Timeline, histories: Histories, summaries: ItemSummaries) -> list[Array]:
    """Return the measures `Rating`, `Age` and `Times` of each of `summaries`."""
    ratings = np.maximum(histories.ratings[summaries.rows], MIN_RATING).round(4)
    return [ratings, compute_age_measure(timeline, histories.times[summaries.rows]), summaries.basket_counts]


def _read_latest_ratings(timeline: Timeline, select: _RatingSelector, queries: Queries) -> UserFacts:
    histories = queries.histories[timeline.domain.name]
    summaries = summarize_items(histories, timeline.item_count)
    items = timeline.domain.items.codes[histories.items[summaries.rows]]
    facts = UserFacts(
        summaries.offsets, (items, *_compute_rating_columns(timeline, histories, summaries), summaries.recency_ranks)
    )
    return facts.filter_rows(select(timeline.catalog, histories)[summaries.rows]) if select else facts


def _define_latest_ratings(
    verb: str, select: _RatingSelector, family: RelationFamily, inputs: RelationInputs
) -> Iterator[RelationDefinition]:
    for name, statistics in inputs.statistics.items():
        yield RelationDefinition(
            family,
            verb + to_name_suffix(name),
            (inputs.catalog.user_type, statistics.domain.item_type),
            f"the user {verb} the {name} item, with the latest rating, 0.1 + the horizons since then, the baskets "
            "that held it, and 1 + the items in later baskets",
            (name,),
            partial(_read_latest_ratings, statistics.timeline, select),
        )


def _make_dated_family(family: RelationFamily, select: _RatingSelector) -> RelationFamily:
    """Return the variant of the rating `family` that has one fact for each item, with measures relative to now."""
    return replace(
        family,
        name=f"{family.name}Latest",
        define=partial(_define_latest_ratings, family.name, select),
        measures=(_RATING, AGE, TIMES, RECENCY_RANK),
        has_window=False,
        is_like=False,
        has_unique_keys=True,
    )


def _read_habits(timeline: Timeline, queries: Queries) -> UserFacts:
    histories = queries.histories[timeline.domain.name]
    summaries = summarize_items(histories, timeline.item_count)
    ages = timeline.compute_ages(histories.times[summaries.rows])
    intervals = (timeline.compute_ages(summaries.first_times) - ages) / np.maximum(summaries.basket_counts - 1, 1)
    columns: tuple[Array, ...] = (
        timeline.domain.items.codes[histories.items[summaries.rows]],
        *_compute_rating_columns(timeline, histories, summaries),
        (summaries.recent_counts + _COUNT_OFFSET).round(3),
        (summaries.usual_counts + _COUNT_OFFSET).round(3),
        np.maximum((ages + 1) / np.maximum(intervals, ages + 1), 0.001).round(3),
    )
    return UserFacts(summaries.offsets, columns).filter_rows(timeline.catalog.is_liked(histories)[summaries.rows])


def _define_habits(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    for name, statistics in inputs.statistics.items():
        yield RelationDefinition(
            family,
            f"liked{to_name_suffix(name)}Before",
            (inputs.catalog.user_type, statistics.domain.item_type),
            f"the user liked the {name} item, with the latest rating, 0.1 + the horizons since then, the baskets that "
            "held it, those baskets decayed fast and slowly, and the part of its usual interval that the horizon ends",
            (name,),
            partial(_read_habits, statistics.timeline),
        )


def _read_activity(timeline: Timeline, queries: Queries) -> UserFacts:
    signals = timeline.collect_signals(queries)
    users, ages = signals.history_indices, timeline.compute_ages(signals.times)
    days = np.fmax(timeline.now - signals.times, 0) // SECONDS_PER_DAY
    is_first_of_day = (np.diff(users, prepend=-1) != 0) | (np.diff(days, prepend=-1) != 0)
    recent_days, all_days = (
        np.bincount(users, is_first_of_day * weights, len(signals)) for weights in (np.exp2(-ages / 2), 1.0)
    )
    idle = compute_age_measure(timeline, np.append(signals.times, np.nan)[signals.offsets[1:] - 1])
    return select_user_facts(signals.lengths > 0, idle, (recent_days + 0.1).round(3), all_days, signals.lengths)


def _define_activity(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    for name, statistics in inputs.statistics.items():
        yield RelationDefinition(
            family,
            f"{to_name_prefix(name)}Visits",
            (inputs.catalog.user_type,),
            f"the user has {name} events: 0.1 + the horizons since the latest, 0.1 + the active days, halved every 2 "
            "horizons, all active days, and all events",
            (name,),
            partial(_read_activity, statistics.timeline),
        )


RATED_LATEST = _make_dated_family(RATED, None)
LIKED_LATEST = _make_dated_family(LIKED, Catalog.is_liked)
DISLIKED_LATEST = _make_dated_family(DISLIKED, lambda catalog, histories: ~catalog.is_liked(histories))
LIKED_BEFORE = replace(
    LIKED_LATEST,
    name="likedBefore",
    define=_define_habits,
    measures=(
        _RATING,
        AGE._replace(initial_power=-0.1),
        TIMES,
        Measure("Recent", 0.1, (-0.5, 1.5), factor=_FREQUENCY),
        Measure("Usual", 0.8, (-0.5, 2.0), factor=_FREQUENCY),
        Measure("Due", 0.0, (-0.5, 2.0), factor=FactorLabel("interval", "your usual interval for it")),
    ),
    is_applicable=lambda _, source, __: source.catalog.repeats,
)
VISITS = RelationFamily(
    name="visits",
    define=_define_activity,
    measures=tuple(Measure(name, 0.0, factor=_ACTIVITY) for name in ("Idle", "RecentDays", "ActiveDays", "Events")),
    is_segment_gate=True,
    is_silent=True,
    is_weight_only=True,
    has_one_fact_per_user=True,
    has_unique_keys=True,
)
