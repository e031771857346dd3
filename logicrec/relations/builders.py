"""Building blocks of relation families: rounding and rows of links, common definitions, and phrases."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from logicrec.common.arrays import Array, Codes, concatenate_ranges
from logicrec.data.catalog import Attribute, Domain, Queries
from logicrec.data.histories import Histories
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column
from logicrec.inference.paths.path_program import UserFacts
from logicrec.relations.family import (
    DefineFunction,
    DescribeFunction,
    FactorLabel,
    Measure,
    Phrase,
    PhraseContext,
    RelationDefinition,
    RelationFamily,
)
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.math.sparse_products import compute_dense_dots, compute_sparse_dots
from logicrec.relations.names import to_name_prefix, to_name_suffix
from logicrec.relations.statistics import DomainStatistics

COUNT = Measure("Count", 1.0, (-0.5, 2.0), scales_with_users=True)
AFFINITY = Measure("Affinity", 1.0, factor=FactorLabel("affinity", "how alike the audiences are"))
_LIKENESS = Measure("Likeness", 0.0, factor=FactorLabel("likeness", "how alike the descriptions are"))
_ERA = Measure("Era", 0.5, factor=FactorLabel("era", "how close in time the two were rated"))
_MIN_VALUE = 2**-7
_MAX_ROUNDING_RATIO = 1 + 2**-8
"""Values keep eight significant bits, so a count can exceed its exact value by this factor."""

type MatrixFunction = Callable[[DomainStatistics], csr_array]


def build_link_relation(matrix: csr_array, keys: Codes, items: Codes, *measures: Array) -> Relation:
    """Return a fact `(key, item, value, *measures)` for each entry of `matrix` of at least 1/128, sorted by key code.

    `keys` and `items` are the symbol codes of the rows and columns, and each of `measures` has a value per entry.
    Values keep eight significant bits, which a float32 holds exactly, so an exported fact has the number that was used.
    """
    fractions, exponents = np.frexp(matrix.data.astype(np.float32))
    values = np.ldexp(np.rint(fractions * 256), exponents - 8)
    relation = Relation((np.repeat(keys, np.diff(matrix.indptr)), items[matrix.indices], values, *measures))
    if not (keys[1:] > keys[:-1]).all() or (values < _MIN_VALUE).any():
        order = np.argsort(keys)
        rows = concatenate_ranges(matrix.indptr[order], np.diff(matrix.indptr)[order])
        relation = relation.take_rows(rows[values[rows] >= _MIN_VALUE])
    relation.distinct = True
    return relation


def repeat_per_entry(matrix: csr_array, row_values: Array) -> Array:
    """Return, for each entry of `matrix`, the element of `row_values` for its row."""
    return np.repeat(row_values.astype(np.float32), np.diff(matrix.indptr))


def exponentiate_cosines(cosines: Array) -> Array:
    """Return `exp(cosines)` in steps of 1/64, which a float16 holds exactly."""
    return (np.rint(np.exp(cosines.astype(np.float32)) * 64) / 64).astype(np.float16)


def make_item_link_measures(value: Measure, raters_power: float = 0.0) -> tuple[Measure, ...]:
    """Return the measures of a link between items of one domain: `value`, then the four that all such links have."""
    return value, Measure("Raters", raters_power), AFFINITY, _LIKENESS, _ERA


def define_item_link(
    family: RelationFamily,
    inputs: RelationInputs,
    domain: Domain,
    name: str,
    description: str,
    compute_matrix: MatrixFunction,
    attribute: Attribute | None = None,
) -> RelationDefinition:
    """Return the relation `name` between items of `domain`, whose first measure comes from `compute_matrix`.

    `family` must have the measures of `make_item_link_measures`.
    """

    def compute_links() -> Relation:
        statistics, codes = inputs.statistics[domain.name], domain.items.codes
        matrix, content = compute_matrix(statistics), statistics.features.unit_vectors
        ones, raters = np.ones(matrix.nnz, np.float16), repeat_per_entry(matrix, statistics.rater_counts + 1)
        likeness = ones if content is None else exponentiate_cosines(compute_sparse_dots(matrix, content))
        affinity, era = (
            ones if vectors is None else exponentiate_cosines(compute_dense_dots(matrix, vectors, vectors))
            for vectors in (inputs.embeddings[domain.name], statistics.period_vectors)
        )
        return build_link_relation(matrix, codes, codes, raters, affinity, likeness, era)

    description += (
        "; then one more than the first item's raters, their affinity, their likeness and how close their eras are"
    )
    types, domains = (domain.item_type,) * 2, (domain.name,) * 2
    return RelationDefinition(family, name, types, description, domains, compute=compute_links, attribute=attribute)


def define_item_links(suffix: str, description: str, compute_matrix: MatrixFunction) -> DefineFunction:
    """Return a `define` function that calls `define_item_link` for each domain, with names such as `music<suffix>`."""
    return lambda family, inputs: (
        define_item_link(family, inputs, domain, to_name_prefix(name) + suffix, description, compute_matrix)
        for name, domain in inputs.catalog.domains.items()
    )


def define_history_relations(
    name: str, description: str, read_facts: Callable[[RelationInputs, Domain, Histories], UserFacts], *types: str
) -> DefineFunction:
    """Return a `define` function for a relation over the query's history in each domain.

    Args:
        name: The predicate's name, with `{prefix}` or `{suffix}` for the domain's name in camel case.
        description: The definition's description, with `{domain}` for the domain's name.
        read_facts: Returns the facts of each of the queries' histories, without the user argument.
        types: The types of the key arguments after the user, with `{item}` for the domain's item type.
    """

    def read_user_facts(inputs: RelationInputs, domain: Domain, queries: Queries) -> UserFacts:
        return read_facts(inputs, domain, queries.histories[domain.name])

    def define_relations(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
        for domain in inputs.catalog.domains.values():
            yield RelationDefinition(
                family,
                name.format(prefix=to_name_prefix(domain.name), suffix=to_name_suffix(domain.name)),
                (inputs.catalog.user_type, *(type_name.format(item=domain.item_type) for type_name in types)),
                description.format(domain=domain.name),
                (domain.name,),
                partial(read_user_facts, inputs, domain),
            )

    return define_relations


def select_user_facts(mask: NDArray[np.bool_], *columns: Column) -> UserFacts:
    """Return one fact, with its values from `columns`, for each query that is true in `mask`."""
    return UserFacts(np.arange(len(mask) + 1), columns).filter_rows(mask)


def describe_link(template: str, count_template: str | None = None) -> DescribeFunction:
    """Return a `describe` function for a link, in whose phrase `it` is the source and `this` the recommended item.

    The users behind a link can include the query's user, so a template must not say "other people", "often" or "most".

    Args:
        template: The phrase, with the placeholders of `PhraseContext.nouns`.
        count_template: Used instead where the first measure is large enough to state, with `{:,}` for it. It is a
            lower bound for the number of people only if nobody weighs more than 1.
    """

    def describe_literal(context: PhraseContext) -> Phrase:
        text, index, min_count = template.format(**context.nouns), context.measure_index, context.min_count
        if count_template is None or index is None:
            return [*context.describe_source(), text]
        return [
            *context.describe_source(),
            lambda row: (
                count_template.format(count)
                if (count := int(float(row[index]) / _MAX_ROUNDING_RATIO)) >= min_count
                else text
            ),
        ]

    return describe_literal
