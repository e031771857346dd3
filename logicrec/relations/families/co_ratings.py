"""Links between items of one domain, counted or fitted from the histories that contain both."""

from scipy.sparse import csr_array

from logicrec.relations.builders import COUNT, define_item_links, describe_link, make_item_link_measures
from logicrec.relations.family import Measure, RelationFamily
from logicrec.relations.math.regression import fit_item_weights, fit_next_item_weights
from logicrec.relations.statistics import SHORT_GAP_WEIGHTS, DomainStatistics

_COUNT_MEASURES = make_item_link_measures(COUNT, raters_power=-0.5)
_REGRESSION_MEASURES = make_item_link_measures(Measure("Weight", 1.0))
_REGRESSION_DESCRIPTION = "fitted: 100 times the first item's weight in a ridge regression for the second"


def _fit_regression(statistics: DomainStatistics, *, predicts_next: bool = False) -> csr_array:
    """Return 100 times the item-to-item regression weights, or no links if the ratings are too sparse."""
    settings = (statistics.core_items, statistics.max_links, statistics.min_support)
    if not len(statistics.core_items):
        return csr_array((statistics.item_count, statistics.item_count))
    if predicts_next:
        return 100 * fit_next_item_weights(
            statistics.histories, statistics.rating_weights, statistics.item_count, *settings
        )
    return 100 * fit_item_weights(statistics.rating_matrix, *settings)


NEXT = RelationFamily(
    name="next",
    define=define_item_links(
        "Next",
        "counted: users who rated the second item soon after the first",
        lambda statistics: statistics.count_neighbors(0 * SHORT_GAP_WEIGHTS, SHORT_GAP_WEIGHTS),
    ),
    measures=_COUNT_MEASURES,
    requires_order=True,
    describe=describe_link("{people} rated this soon after it", "at least {:,} people rated this soon after it"),
)
BEFORE = RelationFamily(
    name="before",
    define=define_item_links(
        "Before",
        "counted: users who rated the second item shortly before the first",
        lambda statistics: statistics.count_neighbors(SHORT_GAP_WEIGHTS, 0 * SHORT_GAP_WEIGHTS),
    ),
    measures=_COUNT_MEASURES,
    requires_order=True,
    describe=describe_link(
        "{people} rated this shortly before it", "at least {:,} people rated this shortly before it"
    ),
)
TOGETHER = RelationFamily(
    name="together",
    define=define_item_links("Together", "counted: users who rated both items", DomainStatistics.count_co_ratings),
    measures=_COUNT_MEASURES,
    counts_co_ratings=True,
    describe=describe_link("{people} rated both it and this", "at least {:,} people rated both it and this"),
)
PREDICTS = RelationFamily(
    name="predicts",
    define=define_item_links("Predicts", _REGRESSION_DESCRIPTION, _fit_regression),
    measures=_REGRESSION_MEASURES,
    is_applicable=lambda _, source, __: len(source.core_items) > 0,
    describe=describe_link("ratings suggest that this goes with it"),
)
PREDICTS_NEXT = RelationFamily(
    name="predictsNext",
    define=define_item_links(
        "PredictsNext",
        f"{_REGRESSION_DESCRIPTION} coming next",
        lambda statistics: _fit_regression(statistics, predicts_next=True),
    ),
    measures=_REGRESSION_MEASURES,
    is_applicable=lambda _, source, __: len(source.core_items) > 0,
    requires_order=True,
    describe=describe_link("ratings suggest this as a next step"),
)
