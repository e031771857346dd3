"""Links between items of one domain in which recent events weigh more, and no event of a basket precedes another."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array

from logicrec.common.arrays import Array
from logicrec.data.relation import Relation
from logicrec.inference.top_k import select_top_items
from logicrec.relations.builders import MatrixFunction, build_link_relation, describe_link, repeat_per_entry
from logicrec.relations.families.similarity import SIMILAR_TITLE
from logicrec.relations.family import DefineFunction, Measure, RelationDefinition, RelationFamily
from logicrec.relations.math.dense_links import compute_low_rank_cosines, compute_regression_weights
from logicrec.relations.math.sparse_products import TopKFilter, multiply_top_k
from logicrec.relations.names import to_name_prefix
from logicrec.relations.statistics import MAX_LINKS_PER_KEY, DomainStatistics
from logicrec.relations.timeline import Timeline

_MAX_VISIT_GAP_SECONDS = 1800
_SLOW_HALF_LIFE = 16
_TITLE_CANDIDATES, _TITLE_LINKS = 200, 50
_RATERS = Measure("Raters", 0.3, (-1.0, 1.5))
_SHARE_MEASURES = (Measure("Share", 1.0, (0.3, 2.5)), _RATERS)
_COSINE = Measure("Cosine", 2.0, (0.5, 5.0))


def _define_links(suffix: str, description: str, compute_matrix: MatrixFunction) -> DefineFunction:
    """Return a `define` function for `music<suffix>(J,I,Value)`, followed by `Raters` if the family has it."""

    def compute_relation(family: RelationFamily, statistics: DomainStatistics) -> Relation:
        matrix, codes = compute_matrix(statistics), statistics.domain.items.codes
        raters = [repeat_per_entry(matrix, statistics.timeline.user_counts + 1) for _ in family.measures[1:]]
        return build_link_relation(matrix, codes, codes, *raters)

    return lambda family, inputs: (
        RelationDefinition(
            family,
            to_name_prefix(name) + suffix,
            (statistics.domain.item_type,) * 2,
            description + "; then 1 + the first item's raters" * (len(family.measures) > 1),
            (name, name),
            compute=partial(compute_relation, family, statistics),
        )
        for name, statistics in inputs.statistics.items()
    )


def _count_shares(statistics: DomainStatistics, sources: csr_array, targets: csr_array) -> csr_array:
    """Return the largest entries of `sources.T @ targets`, as percentages of each row.

    Each pair of items must have at most one term for each user, so that `min_support` terms are as many users.
    """
    tie_breakers = 1 + 1e-9 * np.log(statistics.timeline.demand)
    top_k = TopKFilter(statistics.max_links, tie_breakers, False, statistics.min_support)
    sums = multiply_top_k(csr_array(sources.T), targets, top_k)
    return csr_array(diags_array(100 / (sums.sum(axis=1) + 1e-12)) @ sums)


def _count_lately(statistics: DomainStatistics) -> csr_array:
    timeline = statistics.timeline
    pairs = timeline.link_pairs
    sources = timeline.build_matrix(pairs, np.bincount(pairs.users)[pairs.users] ** -0.5)
    targets = timeline.build_matrix(pairs, pairs.weights / (1 + timeline.compute_ages(pairs.times)))
    return _count_shares(statistics, sources, targets)


def _count_visits(statistics: DomainStatistics, *, is_next_visit: bool) -> csr_array:
    """Return the links from the items of a visit to those of the same visit, or of the user's next one."""
    timeline = statistics.timeline
    pairs = timeline.link_pairs
    # Pairs are latest first. A new user skips a visit index, so that no visit follows one of another user.
    is_new_user = np.diff(pairs.users, prepend=-1) != 0
    visits = np.cumsum(2 * is_new_user + (-np.diff(pairs.times, prepend=np.nan) > _MAX_VISIT_GAP_SECONDS))
    shape = (int(visits.max(initial=0)) + 1, timeline.item_count)
    sources = csr_array((np.bincount(visits)[visits] ** -0.5, (visits - is_next_visit, pairs.items)), shape)
    weights = pairs.weights / (1 + timeline.compute_ages(pairs.times) / 4)
    return _count_shares(statistics, sources, csr_array((weights, (visits, pairs.items)), shape))


def _fit_core_links(
    timeline: Timeline, fit: Callable[[csr_array, int], Array], length_power: float, demand_power: float
) -> csr_array:
    """Return the largest positive links that `fit` finds among the core items, chosen after weighing by demand."""
    pairs, items, size = timeline.pairs, timeline.core_items, timeline.item_count
    if not len(items):
        return csr_array((size, size))
    weights = pairs.weights * np.exp2(-timeline.compute_ages(pairs.times) / _SLOW_HALF_LIFE)
    ratings = timeline.build_matrix(pairs, weights * (1.0 + np.bincount(pairs.users)[pairs.users]) ** length_power)
    values = fit(ratings[:, items], timeline.min_support)
    scores = values * (timeline.demand[items] ** demand_power).astype(np.float32)
    columns = select_top_items(scores, MAX_LINKS_PER_KEY, np.ones(len(items), bool), None)[0]
    rows, columns = np.nonzero(columns >= 0)[0], columns[columns >= 0]
    return csr_array((values[rows, columns], (items[rows], items[columns])), (size, size))


def _compute_title_cosines(statistics: DomainStatistics) -> csr_array:
    titles, demand = statistics.features.titles, statistics.timeline.demand
    if titles is None:
        return csr_array((statistics.item_count, statistics.item_count))
    candidates = statistics.select_most_liked(titles.unit_vectors, _TITLE_CANDIDATES, by_demand=True)
    top_k = TopKFilter(min(_TITLE_LINKS, statistics.max_links), demand**0.1, False)
    return multiply_top_k(titles.unit_vectors, candidates, top_k)


def _has_dates(_: RelationDefinition, source: DomainStatistics, __: DomainStatistics) -> bool:
    return not np.isnan(source.timeline.now)


def _has_core_items(_: RelationDefinition, source: DomainStatistics, __: DomainStatistics) -> bool:
    return len(source.timeline.core_items) > 0


LATELY = RelationFamily(
    name="lately",
    define=_define_links(
        "Lately",
        "counted: the second item's percentage of what the raters of the first chose, above all lately",
        _count_lately,
    ),
    measures=_SHARE_MEASURES,
    describe=describe_link("{people} who chose it also chose this"),
)
ALONGSIDE = RelationFamily(
    name="alongside",
    define=_define_links(
        "Alongside",
        "counted: the second item's percentage of what was chosen in one basket or visit with the first",
        partial(_count_visits, is_next_visit=False),
    ),
    measures=_SHARE_MEASURES,
    is_applicable=_has_dates,
    describe=describe_link("{people} chose this together with it"),
)
AFTERWARDS = RelationFamily(
    name="afterwards",
    define=_define_links(
        "Afterwards",
        "counted: the second item's percentage of what was chosen in the visit after the first",
        partial(_count_visits, is_next_visit=True),
    ),
    measures=_SHARE_MEASURES,
    is_applicable=_has_dates,
    describe=describe_link("{people} chose this after it"),
)
SUGGESTS = RelationFamily(
    name="suggests",
    define=_define_links(
        "Suggests",
        "fitted: 1,000 times the first item's weight in a ridge regression for the second, on decayed ratings",
        lambda statistics: 1000 * _fit_core_links(statistics.timeline, compute_regression_weights, 0.0, 0.0),
    ),
    measures=(Measure("Weight", 1.0, (0.3, 2.5)), _RATERS._replace(initial_power=0.0)),
    is_applicable=_has_core_items,
    describe=describe_link("ratings suggest that this goes with it"),
)
SAME_AUDIENCE = RelationFamily(
    name="sameAudience",
    define=_define_links(
        "SameAudience",
        "fitted: the cosine between the items in the leading eigenvectors of the co-rating matrix",
        lambda statistics: _fit_core_links(statistics.timeline, compute_low_rank_cosines, -0.5, 0.2),
    ),
    measures=(_COSINE, _RATERS._replace(initial_power=0.0)),
    is_applicable=_has_core_items,
    describe=describe_link("this appeals to a similar audience"),
)
SHARES_WORDS = RelationFamily(
    name="sharesWords",
    define=_define_links(
        "SharesWords", "counted: the cosine between the titles' words, for items in demand", _compute_title_cosines
    ),
    measures=(_COSINE,),
    is_applicable=SIMILAR_TITLE.is_applicable,
    is_content_based=True,
    describe=SIMILAR_TITLE.describe,
)
