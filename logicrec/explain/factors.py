"""Splitting the hazard of a ground rule into its base and the named factors that multiply it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.explain.results import ReasonFactor
from logicrec.inference.paths.hazard import CERTAIN_HAZARD, Hazard, split_hazard
from logicrec.logic.terms import Rule, Var
from logicrec.relations.family import FactorLabel
from logicrec.relations.names import split_words
from logicrec.relations.registry import RelationRegistry

_FLOOR = FactorLabel("minimum", "the least probability of a ground rule")


class FactorLayout:
    """Which named factor each exponent of `rule` belongs to. A label that is no product of powers has none."""

    def __init__(self, rule: Rule, registry: RelationRegistry) -> None:
        split = split_hazard(rule)
        self.hazard = split[0] if split else Hazard(0.0)
        measure_factors = {
            arg: measure.factor
            for literal in rule.body
            if (definition := registry.definitions.get(literal.predicate))
            for arg, measure in zip(literal.args[len(definition.types) :], definition.measures, strict=True)
        }
        self.variables: dict[FactorLabel, list[Var]] = {}
        for var in self.hazard.powers:
            name = split_words(var.name).strip()
            self.variables.setdefault(measure_factors.get(var) or FactorLabel(name, f"the value of {name}"), []).append(
                var
            )

    def get_base_hazard(self, probability: float) -> float:
        """Return the base hazard of a ground instance with `probability`."""
        if self.variables:
            return self.hazard.scale
        return -float(np.log1p(-probability)) if probability < 1 else CERTAIN_HAZARD

    def compute_multipliers(self, read_numbers: Callable[[Var], Floats]) -> list[Floats]:
        """Return the multipliers of each factor for some groundings, whose values `read_numbers` returns."""
        return [
            np.prod([read_numbers(var) ** self.hazard.powers[var] for var in variables], axis=0)
            for variables in self.variables.values()
        ]

    def list_factors(self, multipliers: Sequence[float]) -> tuple[ReasonFactor, ...]:
        """Return the factors of one grounding with `multipliers`, and one more if it is raised to the rule's floor."""
        pairs = list(zip(self.variables, multipliers, strict=True))
        if pairs and 0 < (hazard := self.hazard.scale * float(np.prod(multipliers))) < self.hazard.floor:
            pairs.append((_FLOOR, self.hazard.floor / hazard))
        return tuple(ReasonFactor(factor.name, multiplier, factor.text) for factor, multiplier in pairs)


class LazyFactors(Sequence[ReasonFactor]):
    """The factors that `compute_factors` returns, computed on first access, as most lists never read them."""

    def __init__(self, compute_factors: Callable[[], tuple[ReasonFactor, ...]]) -> None:
        self._compute_factors = compute_factors

    @cached_property
    def _factors(self) -> tuple[ReasonFactor, ...]:
        return self._compute_factors()

    def __getitem__(self, index: Any) -> Any:
        return self._factors[index]

    def __len__(self) -> int:
        return len(self._factors)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._factors == tuple(other)

    def __hash__(self) -> int:
        return hash(self._factors)

    def __repr__(self) -> str:
        return repr(self._factors)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copy or a pickle contain only the factors, without a reference to the model."""
        return tuple, (self._factors,)
