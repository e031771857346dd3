"""Uncertain predicates as certain facts that carry their probability as a measure."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from logicrec.data.relation import Relation
from logicrec.inference.engine import Engine
from logicrec.logic.terms import Predicate
from logicrec.relations.family import FactorLabel, Measure, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.names import to_name_prefix


def compute_probability_relation(engine: Engine, predicate: Predicate) -> Relation:
    """Return each answer of `predicate` as a certain fact, with its probability (at least 1e-9) as last argument."""
    answers = engine.answers(predicate)
    return Relation((*answers.columns, np.maximum(answers.weights.round(9), 1e-9)), distinct=True)


def _define_probabilities(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield, for each declared predicate, a `...Chance` relation that has a fact's probability as an argument."""
    for predicate, types in inputs.base_engine.kb.settings.types.items():
        yield RelationDefinition(
            family,
            f"{to_name_prefix(predicate.name)}Chance",
            types,
            f"the probability of {predicate} as a number",
            compute=partial(lambda source: compute_probability_relation(inputs.get_engine(), source), predicate),
            uncertain_predicate=predicate,
        )


PROBABILITY = RelationFamily(
    name="chance",
    define=_define_probabilities,
    measures=(Measure("Chance", 1.0, factor=FactorLabel("certainty", "the probability of the fact")),),
)
