"""Events that are not likes, such as views, carts and returns: those of a query's user, and their trend."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from logicrec.common.arrays import Array, pack_pairs
from logicrec.data.catalog import Queries
from logicrec.data.event_log import EventLog
from logicrec.data.histories import Histories
from logicrec.inference.paths.path_program import UserFacts
from logicrec.relations.builders import select_user_facts
from logicrec.relations.families.items import define_item_relations
from logicrec.relations.families.recency import AGE, RECENCY_RANK, TIMES, compute_age_measure
from logicrec.relations.families.segments import HAS_NO_RATINGS
from logicrec.relations.families.trends import TRAITS
from logicrec.relations.family import FactorLabel, Measure, Phrase, PhraseContext, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.math.baskets import summarize_items
from logicrec.relations.names import split_words, to_name_suffix
from logicrec.relations.statistics import DomainStatistics
from logicrec.relations.timeline import Timeline, round_significant

_VERBS = {
    "view": "viewed",
    "click": "clicked",
    "return": "returned",
    "skip": "skipped",
    "play": "played",
    "watch": "watched",
    "share": "shared",
    "follow": "followed",
    "dislike": "disliked",
    "cart": "carted",
    "add to cart": "carted",
    "addtocart": "carted",
}
_INTEREST_FACTOR = FactorLabel("interest", "the attention that it gets now")


def _read_pending_events(timeline: Timeline, log: EventLog, queries: Queries) -> UserFacts:
    """Return a fact for each item with an event of `log` and no rating at the time of its latest one or after it."""
    events = queries.events.get(log.predicate) or Histories.create_empty(len(queries))
    summaries, ratings = summarize_items(events, timeline.item_count), queries.histories[timeline.domain.name]
    rows = summaries.rows
    users, items, times = events.history_indices[rows], events.items[rows], events.times[rows]
    keys, indices = np.unique(pack_pairs(ratings.history_indices, ratings.items), return_inverse=True)
    rating_times = np.full(len(keys) + 1, -np.inf)
    np.maximum.at(rating_times, indices, np.nan_to_num(ratings.times, nan=np.inf))
    positions = np.searchsorted(keys, event_keys := pack_pairs(users, items))
    is_rated_since = (np.append(keys, -1)[positions] == event_keys) & ~(rating_times[positions] < times)
    columns = (
        timeline.domain.items.codes[items],
        compute_age_measure(timeline, times),
        summaries.basket_counts,
        summaries.recency_ranks,
        np.diff(summaries.offsets)[users],
    )
    return UserFacts(summaries.offsets, columns).filter_rows(~is_rated_since)


def _define_pending_events(role: str, family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    return (
        RelationDefinition(
            family,
            f"did{to_name_suffix(log.predicate.name)}",
            (inputs.catalog.user_type, statistics.domain.item_type),
            f"the user has an event {log.name} on the {name} item and no rating of it since, with 0.1 + the horizons "
            "since the latest, their number, 1 + the items with a later one, and all the user's items with one",
            (name,),
            partial(_read_pending_events, statistics.timeline, log),
            event_name=log.name,
        )
        for name, statistics in inputs.statistics.items()
        for log in statistics.domain.events.values()
        if log.role == role
    )


def _describe_event(context: PhraseContext) -> Phrase:
    name = split_words(context.definition.event_name).strip()
    if context.is_negated:
        return context.describe_rating(f' have no pending "{name}" of ')
    return context.describe_rating(f" {_VERBS[name]} " if name in _VERBS else f' had the event "{name}" on ')


def _compute_interest(statistics: DomainStatistics) -> list[Array]:
    timeline = statistics.timeline
    return list(map(round_significant, timeline.compute_trends(timeline.signals, 0.25, 1, np.inf)))


def _define_unseen(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    def read_facts(timeline: Timeline, queries: Queries) -> UserFacts:
        return select_user_facts(timeline.collect_signals(queries).lengths == 0)

    for name, statistics in inputs.statistics.items():
        yield RelationDefinition(
            family,
            f"unseenIn{to_name_suffix(name)}",
            (inputs.catalog.user_type,),
            f"the user has no {name} rating and no evidence event",
            (name,),
            partial(read_facts, statistics.timeline),
        )


CONSIDERED = RelationFamily(
    name="considered",
    define=partial(_define_pending_events, "evidence"),
    measures=(
        AGE,
        TIMES,
        RECENCY_RANK,
        Measure("Breadth", -0.4, (-1.2, 0.2), factor=FactorLabel("history length", "the length of your history")),
    ),
    is_rating=True,
    has_unique_keys=True,
    describe=_describe_event,
)
REJECTED = replace(CONSIDERED, name="rejected", define=partial(_define_pending_events, "negative"))
INTEREST = replace(
    TRAITS,
    name="interest",
    define=partial(
        define_item_relations,
        "counted: the item's share per thousand of the ratings and evidence events, with half-lives of 1/4 and 1 "
        "horizons and without decay",
        _compute_interest,
    ),
    measures=tuple(
        Measure(name, power, (-1.0, 1.5), factor=_INTEREST_FACTOR)
        for name, power in (("FastInterest", 0.2), ("SlowInterest", 0.1), ("AllInterest", -0.1))
    ),
)
UNSEEN = replace(HAS_NO_RATINGS, name="unseenIn", define=_define_unseen)
