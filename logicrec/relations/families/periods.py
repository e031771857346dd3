"""Periods of time with equally many ratings: when a user rated, and what was liked then."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from logicrec.common.arrays import Array
from logicrec.data.catalog import Domain
from logicrec.data.histories import Histories, compute_offsets
from logicrec.data.relation import Relation
from logicrec.inference.paths.path_program import UserFacts
from logicrec.relations.builders import COUNT, build_link_relation, define_history_relations, select_user_facts
from logicrec.relations.family import FactorLabel, Measure, Phrase, PhraseContext, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.math.sparse_products import multiply_top_k
from logicrec.relations.names import split_words, to_name_prefix, to_name_suffix
from logicrec.relations.statistics import (
    MAX_LINKS_PER_KEY,
    DomainStatistics,
    build_period_decay,
    compute_period_starts,
    find_periods,
)

_PERIOD_TYPE = "period of time"


def _define_period_starts(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield the relation `periodStart` from each period constant to its start time."""

    def compute_relation() -> Relation:
        starts = compute_period_starts(inputs.statistics.values())
        codes = inputs.catalog.symbols.intern_all(f"period{index + 1}" for index in range(len(starts)))
        return Relation((codes, starts), distinct=True)

    description = "counted: when each period starts; all hold about as many ratings"
    yield RelationDefinition(family, "periodStart", (_PERIOD_TYPE,), description, compute=compute_relation)


def _read_last_period(inputs: RelationInputs, _: Domain, histories: Histories) -> UserFacts:
    """Return, for each nonempty history, a fact with the period of its last rating."""
    codes, starts = inputs.get_relation(PERIOD_START.name).columns
    offsets, (ends,) = select_user_facts((histories.lengths > 0) & (len(starts) > 0), histories.offsets[1:])
    return UserFacts(offsets, (codes[find_periods(histories.times[ends - 1], starts)],))


def _read_active_periods(inputs: RelationInputs, _: Domain, histories: Histories) -> UserFacts:
    """Return a fact `(period, rating count)` for each period in which a history has ratings."""
    codes, starts = inputs.get_relation(PERIOD_START.name).columns
    if not len(starts):
        return select_user_facts(np.zeros(len(histories), bool), *np.zeros((2, len(histories)), np.int32))
    keys = histories.history_indices * len(starts) + find_periods(histories.times, starts)
    cells, counts = np.unique(keys, return_counts=True)
    return UserFacts(compute_offsets(cells // len(starts), len(histories)), (codes[cells % len(starts)], counts))


def _define_period_likes(
    description: str, build_weights: Callable[[int], Array], family: RelationFamily, inputs: RelationInputs
) -> Iterator[RelationDefinition]:
    """Yield, for each domain, a relation from each period to its most liked items, with weighted like counts.

    `build_weights(period_count)[p, q]` weighs a like of period q in p. Items with fewer dated likes than the minimum
    support are omitted.
    """

    def compute_relation(statistics: DomainStatistics) -> Relation:
        (codes, starts), likes = inputs.get_relation(PERIOD_START.name).columns, statistics.likes
        mask = ~np.isnan(likes.times)
        mask &= np.bincount(likes.items[mask], minlength=statistics.item_count)[likes.items] >= statistics.min_support
        periods = find_periods(likes.times[mask], starts)
        counts = csr_array((np.ones(len(periods)), (periods, likes.items[mask])), (len(starts), statistics.item_count))
        top_k = statistics.make_filter(diagonal=True, sums_users=False, max_links=3 * MAX_LINKS_PER_KEY)
        matrix = multiply_top_k(csr_array(build_weights(len(starts))), counts, top_k)
        return build_link_relation(matrix, codes, statistics.domain.items.codes)

    for name, statistics in inputs.statistics.items():
        yield RelationDefinition(
            family,
            to_name_prefix(name) + to_name_suffix(family.name),
            (_PERIOD_TYPE, statistics.domain.item_type),
            description,
            (name,),
            compute=partial(compute_relation, statistics),
        )


def _describe_period_likes(period_preposition: str, time_preposition: str, context: PhraseContext) -> Phrase:
    """Return `this was popular`, followed by the user's rating that selected the period, if there is one."""
    index, min_count, time_text = context.measure_index, context.min_count, f" {period_preposition} one period"
    for definition in context.earlier_definitions:
        if template := _RATING_TIMES.get(definition.family):
            domain_text = f"{split_words(definition.domains[0])} " * (context.domain_count > 1)
            time_text = f" {time_preposition} the time of {template.format(domain_text)}"
    return [
        lambda row: "this was popular" if index and float(row[index]) >= min_count else "this drew some interest",
        time_text,
    ]


PERIOD_START = RelationFamily(name="periodStart", define=_define_period_starts, measures=(Measure("Start", 0.0),))
# In the target domain the latest rating tells when the next one comes; in another domain all ratings do.
LAST_RATED_IN = RelationFamily(
    name="lastRatedIn",
    define=define_history_relations(
        "lastRated{suffix}In", "the period of the user's latest {domain} rating", _read_last_period, _PERIOD_TYPE
    ),
    is_applicable=lambda _, source, __: source.has_dates,
    source_domains="target",
    dependencies=(PERIOD_START,),
    is_silent=True,
    has_one_fact_per_user=True,
)
RATED_IN = RelationFamily(
    name="ratedIn",
    define=define_history_relations(
        "rated{suffix}In",
        "the user has this many {domain} ratings in the period, and at least one",
        _read_active_periods,
        _PERIOD_TYPE,
    ),
    measures=(Measure("Times", 0.7, factor=FactorLabel("activity", "how much you rated then")),),
    is_applicable=lambda _, source, __: source.has_dates,
    source_domains="other",
    dependencies=(PERIOD_START,),
    is_silent=True,
)
_RATING_TIMES = {LAST_RATED_IN: "your latest {}rating", RATED_IN: "some of your {}ratings"}
POPULAR_IN = RelationFamily(
    name="popularIn",
    define=partial(_define_period_likes, "counted: the item's likes in and around the period", build_period_decay),
    measures=(COUNT,),
    is_applicable=lambda _, source, __: source.has_dates,
    describe=partial(_describe_period_likes, "in", "around"),
    reason_kind="popularity",
)
POPULAR_SINCE = RelationFamily(
    name="popularSince",
    define=partial(
        _define_period_likes,
        "counted: the item's likes in the period and soon after it",
        lambda period_count: np.triu(build_period_decay(period_count, 0.5)),
    ),
    measures=(COUNT,),
    is_applicable=lambda _, source, __: source.has_dates,
    describe=partial(_describe_period_likes, "in or after", "at or after"),
    reason_kind="popularity",
)
