"""What groups of users like: the raters of an item or a value, users with an attribute, contacts, and contexts."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations, product

import numpy as np
from scipy.sparse import csr_array

from logicrec.common.arrays import Codes
from logicrec.data.catalog import Attribute, Context
from logicrec.data.relation import Relation
from logicrec.logic.terms import Predicate
from logicrec.relations.builders import (
    AFFINITY,
    COUNT,
    build_link_relation,
    describe_link,
    exponentiate_cosines,
    repeat_per_entry,
)
from logicrec.relations.family import Measure, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.math.affinity import Vectors, normalize_rows
from logicrec.relations.math.features import build_attribute_features, build_incidence_matrix, build_value_features
from logicrec.relations.math.sparse_products import compute_dense_dots, multiply_top_k
from logicrec.relations.names import to_name_prefix, to_name_suffix
from logicrec.relations.statistics import MAX_LINKS_PER_KEY, MIN_LINK_BUDGET, DomainStatistics

_MEASURES = (COUNT, Measure("Members", -0.5))


def _format_name(source: str, target: DomainStatistics) -> str:
    """Return the name of the relation from `source` to the items of `target`, as `<source>To<Domain>`."""
    return f"{to_name_prefix(source)}To{to_name_suffix(target.domain.name)}"


def _count_group_likes(
    target: DomainStatistics, groups: csr_array, keys: Codes, embeddings: tuple[Vectors, Vectors] | None = None
) -> Relation:
    """Return the facts `(key, item, weighted likes, group size)` for the items that each group likes most.

    `groups` is users by groups, with each member's weight, and `keys` has the symbol code of each group. With the
    `embeddings` of the groups and of the items, each fact ends with their affinity.
    """
    max_links = int(np.clip(MIN_LINK_BUDGET // max(groups.shape[1], 1), target.max_links, MAX_LINKS_PER_KEY))
    top_k = target.make_filter(diagonal=True, max_links=max_links)
    matrix = multiply_top_k(csr_array(groups.T), target.recent_likes, top_k)
    sizes = repeat_per_entry(matrix, np.bincount(groups.indices, minlength=groups.shape[1]))
    affinity = [exponentiate_cosines(compute_dense_dots(matrix, *embeddings))] if embeddings else []
    return build_link_relation(matrix, keys, target.domain.items.codes, sizes, *affinity)


def _define_item_raters(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield, for each pair of domains, what the raters of an item of the first like in the second."""

    def compute_relation(source: DomainStatistics, target: DomainStatistics) -> Relation:
        embeddings = inputs.embeddings[source.domain.name], inputs.embeddings[target.domain.name]
        return _count_group_likes(target, source.recent_ratings, source.domain.items.codes, embeddings)

    for source, target in permutations(inputs.statistics.values(), 2):
        yield RelationDefinition(
            family,
            _format_name(source.domain.name, target),
            (source.domain.item_type, target.domain.item_type),
            "counted: raters of the first item who like the second, all its raters, and the items' affinity",
            (source.domain.name, target.domain.name),
            compute=partial(compute_relation, source, target),
        )


def _define_value_raters(
    family: RelationFamily, inputs: RelationInputs, *, is_cross_domain: bool
) -> Iterator[RelationDefinition]:
    """Yield what the raters of each attribute value like, in the other domains or in the attribute's domain."""

    def compute_relation(source: DomainStatistics, target: DomainStatistics, attribute: Attribute) -> Relation:
        features = source.features.attributes[attribute.predicate]
        # A value's embedding is the mean of its items', in which the more rated items weigh more.
        weights = np.sqrt(source.rater_counts + 0.1)[:, None].astype(np.float32)
        value_embeddings = normalize_rows(features.matrix.T @ (inputs.embeddings[source.domain.name] * weights))
        groups = (source.all_recent_ratings @ features.matrix).sqrt()
        return _count_group_likes(
            target, groups, features.values, (value_embeddings, inputs.embeddings[target.domain.name])
        )

    return (
        RelationDefinition(
            family,
            _format_name(attribute.predicate.name, target),
            (attribute.value_type, target.domain.item_type),
            f"counted: raters of this {attribute.name} who like the item, all its raters, and their affinity",
            (source.domain.name, target.domain.name),
            compute=partial(compute_relation, source, target, attribute),
            attribute=attribute,
        )
        for source, target in product(inputs.statistics.values(), repeat=2)
        if (source is not target) == is_cross_domain
        for attribute in source.domain.attributes
    )


def _define_peers(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield, for each domain and user attribute, what the users with each value like."""

    def compute_relation(target: DomainStatistics, attribute: Attribute) -> Relation:
        features = build_attribute_features(attribute, len(inputs.catalog.users), inputs.catalog.symbols)
        return _count_group_likes(target, features.matrix, features.values)

    for target, attribute in product(inputs.statistics.values(), inputs.catalog.user_attributes):
        yield RelationDefinition(
            family,
            _format_name(attribute.predicate.name, target),
            (attribute.value_type, target.domain.item_type),
            f"counted: users with this {attribute.name} who like the item, and all who have it",
            (target.domain.name,),
            compute=partial(compute_relation, target, attribute),
            attribute=attribute,
            group_predicate=attribute.predicate,
        )


def _count_context_likes(target: DomainStatistics, context: Context) -> Relation:
    """Return the facts `(value, item, likes of the item with that value of context, all likes with it)`."""
    pairs = context.users.astype(np.int64) * target.item_count + context.items
    # A fact that is stated twice must not count as two users.
    rows = np.sort(np.unique(np.stack((pairs, context.values)), axis=1, return_index=True)[1])
    rows = rows[np.isin(pairs[rows], target.likes.history_indices * target.item_count + target.likes.items)]
    features = build_value_features(np.arange(len(rows)), context.values[rows], len(rows), target.catalog.symbols)
    items = build_incidence_matrix(np.arange(len(rows)), context.items[rows], (len(rows), target.item_count))
    matrix = multiply_top_k(csr_array(features.matrix.T), items, target.make_filter(diagonal=True))
    sizes = repeat_per_entry(matrix, features.column_counts)
    return build_link_relation(matrix, features.values, target.domain.items.codes, sizes)


def _define_contexts(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield, for each context of each domain, the relation that counts an item's likes with a context value."""
    return (
        RelationDefinition(
            family,
            _format_name(context.request.name, target),
            (f"value of {context.request}", target.domain.item_type),
            f"counted: the item's likes with this {context.name}, and all likes with it",
            (target.domain.name,),
            compute=partial(_count_context_likes, target, context),
        )
        for target in inputs.statistics.values()
        for context in target.domain.contexts
    )


def _define_contacts(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield, for each domain and each predicate from users to users (`friend/2`), what a user's contacts like."""
    catalog, users, engine = inputs.catalog, inputs.catalog.users, inputs.base_engine

    def compute_relation(target: DomainStatistics, predicate: Predicate) -> Relation:
        facts = engine.relation(predicate)
        sources, contacts = (users.get_indices(catalog.symbols.to_codes(column)) for column in facts.columns)
        mask = (contacts >= 0) & (sources != contacts) & (sources >= 0) & (facts.weights > 0)
        groups = build_incidence_matrix(contacts[mask], sources[mask], (len(users), len(users)))
        return _count_group_likes(target, groups, users.codes)

    return (
        RelationDefinition(
            family,
            _format_name(predicate.name, target),
            (catalog.user_type, target.domain.item_type),
            f"counted: the user's contacts by {predicate} who like the item, and all those contacts",
            (target.domain.name,),
            compute=partial(compute_relation, target, predicate),
            group_predicate=predicate,
        )
        for predicate, types in engine.kb.settings.types.items()
        if types == (catalog.user_type,) * 2 and engine.defines(predicate)
        if all(predicate != domain.predicate for domain in catalog.domains.values())
        for target in inputs.statistics.values()
    )


RATERS_LIKE = RelationFamily(
    name="ratersLike",
    define=_define_item_raters,
    measures=(*_MEASURES, AFFINITY),
    counts_co_ratings=True,
    describe=describe_link("{people} who rated it liked this", "at least {:,} people who rated it like this"),
)
FANS_LIKE = RelationFamily(
    name="fansLike",
    define=partial(_define_value_raters, is_cross_domain=True),
    measures=(*_MEASURES, AFFINITY),
    requires_attribute_literal=True,
    describe=describe_link("{people} who picked that {attribute} liked this"),
)
FANS_ALSO_LIKE = RelationFamily(
    name="fansAlsoLike",
    define=partial(_define_value_raters, is_cross_domain=False),
    measures=(*_MEASURES, AFFINITY),
    requires_attribute_literal=True,
    describe=FANS_LIKE.describe,
)
PEERS_LIKE = RelationFamily(
    name="peersLike",
    define=_define_peers,
    measures=_MEASURES,
    requires_attribute_literal=True,
    describe=describe_link("{people} with that {attribute} liked this"),
)
LIKED_IN_CONTEXT = RelationFamily(
    name="likedInContext",
    define=_define_contexts,
    measures=_MEASURES,
    describe=describe_link("{people} liked this in that situation"),
)
CONTACTS_LIKE = RelationFamily(
    name="contactsLike",
    define=_define_contacts,
    measures=_MEASURES,
    describe=lambda context: (
        [f"{context.nouns['people']} among your contacts liked this"] if context.is_about_user else None
    ),
)
