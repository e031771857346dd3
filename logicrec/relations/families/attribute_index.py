"""An inverted index of each item attribute: from a value to the most liked items that have it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from logicrec.common.arrays import Array, pack_pairs, unpack_pairs
from logicrec.common.placeholders import is_placeholder
from logicrec.data.catalog import Attribute, Domain
from logicrec.data.relation import Relation
from logicrec.relations.builders import build_link_relation, repeat_per_entry
from logicrec.relations.family import FactorLabel, Measure, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.names import format_attribute_relation_name
from logicrec.relations.statistics import MAX_LINKS_PER_KEY, DomainStatistics


def compute_attribute_index(statistics: DomainStatistics, attribute: Attribute, by_demand: bool = False) -> Relation:
    """Return the facts `(value, item, number of items with the value)` for the most liked items of each value.

    With `by_demand`, they are for the items that are most in demand now.
    """
    features = statistics.features.attributes[attribute.predicate]
    matrix = statistics.select_most_liked(features.matrix, MAX_LINKS_PER_KEY, by_demand)
    values, items, _, item_counts = build_link_relation(
        matrix, features.values, statistics.domain.items.codes, repeat_per_entry(matrix, features.column_counts)
    ).columns
    return Relation((values, items, item_counts), distinct=True)


def _define_indexes(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield, for each item attribute, the relation from a value to the most liked items that have it."""
    return (
        RelationDefinition(
            family,
            format_attribute_relation_name(domain, "With", attribute),
            (attribute.value_type, domain.item_type),
            f"counted: the most liked items with this {attribute.name}, and how many have it",
            (name, name),
            compute=partial(compute_attribute_index, inputs.statistics[name], attribute),
            attribute=attribute,
        )
        for name, domain in inputs.catalog.domains.items()
        for attribute in domain.attributes
    )


def _update_index(relation: Relation, definition: RelationDefinition, old: Domain, new: Domain) -> Relation:
    """Return `relation` with the attribute's added facts, without its removed ones, and with the new item counts."""

    def pack_facts(domain: Domain) -> Array:
        keys = [
            pack_pairs(attribute.values, domain.items.codes[attribute.entity_indices])
            for attribute in domain.attributes
            if definition.attribute and attribute.predicate == definition.attribute.predicate
        ]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *keys]))

    old_keys, new_keys = pack_facts(old), pack_facts(new)
    if np.array_equal(old_keys, new_keys):
        return relation
    added = np.setdiff1d(new_keys, old_keys)
    texts = new.items.symbols.to_texts(unpack_pairs(added)[0])
    added = added[~np.fromiter(map(is_placeholder, texts), bool, len(texts))]
    keys = np.concatenate((pack_pairs(relation.columns[0], relation.columns[1]), added))
    keys = keys[np.isin(keys, new_keys)]
    keys = keys[np.argsort(unpack_pairs(keys)[0], kind="stable")]
    (values, items), all_values = unpack_pairs(keys), unpack_pairs(new_keys)[0]
    item_counts = np.searchsorted(all_values, values, "right") - np.searchsorted(all_values, values)
    return Relation((values, items, item_counts.astype(np.float64)))


ATTRIBUTE_INDEX = RelationFamily(
    name="has",
    define=_define_indexes,
    measures=(Measure("Items", -0.7, factor=FactorLabel("specificity", "how many items share the value")),),
    is_content_based=True,
    indexes_attribute=True,
    update=_update_index,
    describe=lambda context: context.describe_attribute(),
)
