"""Links between items by the cosine of their attributes and titles."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations

from scipy.sparse import csr_array

from logicrec.data.catalog import Attribute
from logicrec.data.relation import Relation
from logicrec.relations.builders import (
    build_link_relation,
    define_item_link,
    define_item_links,
    describe_link,
    make_item_link_measures,
)
from logicrec.relations.family import Measure, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.names import format_attribute_relation_name, to_name_prefix, to_name_suffix
from logicrec.relations.statistics import DomainStatistics

_MEASURES = make_item_link_measures(Measure("Cosine", 1.5))


def _define_attribute_cosines(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield, for each item attribute, the relation of the cosines between the items' values of it."""

    def compute_cosines(attribute: Attribute, statistics: DomainStatistics) -> csr_array:
        return statistics.compute_cosines(statistics.features.attributes[attribute.predicate].unit_vectors)

    return (
        define_item_link(
            family,
            inputs,
            domain,
            format_attribute_relation_name(domain, "Similar", attribute),
            f"counted: the cosine between the items' values of {attribute.name}",
            partial(compute_cosines, attribute),
            attribute,
        )
        for domain in inputs.catalog.domains.values()
        for attribute in domain.attributes
    )


def _define_name_cosines(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield, for each ordered pair of domains, the relation of the cosines between their items' titles and names."""

    def compute_relation(source: DomainStatistics, target: DomainStatistics) -> Relation:
        cosines = source.features.match_names(target.features)
        return build_link_relation(cosines, source.domain.items.codes, target.domain.items.codes)

    for source, target in permutations(inputs.statistics.values(), 2):
        yield RelationDefinition(
            family,
            f"{to_name_prefix(source.domain.name)}NamesakeIn{to_name_suffix(target.domain.name)}",
            (source.domain.item_type, target.domain.item_type),
            "counted: the cosine between the words of the items' titles and of names on them",
            (source.domain.name, target.domain.name),
            compute=partial(compute_relation, source, target),
        )


def _format_parenthesis(values: list[str]) -> str:
    """Return `values` as ` (a; b)`, or the empty string if there are none."""
    return f" ({'; '.join(values)})" if values else ""


def _format_shared_words(words: list[str]) -> str:
    """Return a phrase that lists the title `words` that two items share, or a generic one if there are none."""
    if not words:
        return "this has a similar title"
    *first, last = (f'"{word}"' for word in words)
    return f"this also has {', '.join(first)}{' and ' * bool(first)}{last} in its title"


SIMILAR = RelationFamily(
    name="similar",
    define=_define_attribute_cosines,
    measures=_MEASURES,
    is_applicable=lambda definition, source, _: (
        definition.attribute is not None and not source.features.attributes[definition.attribute.predicate].is_label
    ),
    is_content_based=True,
    describe=lambda context: [
        *context.describe_source(),
        f"this shares its {context.nouns['attribute']}",
        lambda row: _format_parenthesis(context.get_shared_values(row)),
    ],
)
SIMILAR_TITLE = RelationFamily(
    name="similarTitle",
    define=define_item_links(
        "SimilarTitle",
        "counted: the cosine between the titles' words",
        lambda statistics: statistics.compute_cosines(
            titles.unit_vectors if (titles := statistics.features.titles) else None
        ),
    ),
    measures=_MEASURES,
    is_applicable=lambda _, source, __: source.features.titles is not None,
    is_content_based=True,
    describe=lambda context: [
        *context.describe_source(),
        lambda row: _format_shared_words(context.get_shared_words(row)),
    ],
)
RESEMBLES = RelationFamily(
    name="resembles",
    define=define_item_links(
        "Resembles",
        "counted: the cosine between the items over all attributes and the title",
        lambda statistics: statistics.compute_cosines(statistics.features.unit_vectors),
    ),
    measures=_MEASURES,
    # With a single source of content, `similar` or `similarTitle` is the same relation.
    is_applicable=lambda _, source, __: len(source.features.attributes) + (source.features.titles is not None) > 1,
    is_content_based=True,
    describe=describe_link("this resembles it in its description"),
)
NAMESAKE = RelationFamily(
    name="namesake",
    define=_define_name_cosines,
    measures=(Measure("Cosine", 2.5),),
    is_applicable=lambda definition, source, target: (
        definition.domains[1] == target.domain.name and source.features.match_names(target.features).nnz > 0
    ),
    is_content_based=True,
    describe=lambda context: [
        *context.describe_source(),
        "this has a name or words in common with it",
        lambda row: _format_parenthesis(context.get_shared_names(row)),
    ],
)
