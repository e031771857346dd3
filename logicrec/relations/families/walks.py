"""Links between items of one domain by random walks of two steps, each over ratings or over content similarity."""

from scipy.sparse import csr_array

from logicrec.relations.builders import define_item_links, describe_link, make_item_link_measures
from logicrec.relations.family import Measure, RelationFamily
from logicrec.relations.math.sparse_products import multiply_top_k
from logicrec.relations.statistics import DomainStatistics

_MEASURES = make_item_link_measures(Measure("Percent", 1.0))


def _compute_walks(statistics: DomainStatistics, first_step: csr_array, second_step: csr_array) -> csr_array:
    """Return the largest percentages of walks by the transition matrices `first_step` and `second_step`."""
    return 100 * multiply_top_k(first_step, second_step, statistics.make_filter(diagonal=False, sums_users=False))


TWO_STEPS = RelationFamily(
    name="twoSteps",
    define=define_item_links(
        "TwoSteps",
        "counted: the percentage of two-step walks over neighbouring ratings that end at the second item",
        lambda statistics: _compute_walks(statistics, statistics.rating_steps, statistics.rating_steps),
    ),
    measures=_MEASURES,
    describe=describe_link("ratings link it to this through another {item}"),
)
STEP_THEN_SIMILAR = RelationFamily(
    name="stepThenSimilar",
    define=define_item_links(
        "StepThenSimilar",
        "counted: the percentage of walks, to a neighbouring rating and then to a like item, that end there",
        lambda statistics: _compute_walks(statistics, statistics.rating_steps, statistics.similarity_steps),
    ),
    measures=_MEASURES,
    is_applicable=lambda _, source, __: source.features.unit_vectors is not None,
    describe=describe_link("this resembles another {item} that was rated alongside it"),
)
# The first step needs no ratings, so this gives links to a rarely rated source item too.
SIMILAR_THEN_STEP = RelationFamily(
    name="similarThenStep",
    define=define_item_links(
        "SimilarThenStep",
        "counted: the percentage of walks, to a like item and then to a neighbouring rating, that end there",
        lambda statistics: _compute_walks(statistics, statistics.similarity_steps, statistics.rating_steps),
    ),
    measures=_MEASURES,
    is_applicable=lambda _, source, __: source.features.unit_vectors is not None,
    describe=describe_link("this was rated alongside another {item} that resembles it"),
)
