"""A rule's weight as a hazard, `-log(1 - probability)`, which is additive over independent groundings."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from logicrec.logic.constants import decode_number, encode_number
from logicrec.logic.terms import Compound, Literal, Rule, Term, Var

CERTAIN_HAZARD = 800.0
"""The hazard of a rule with probability 1: `exp(-800)` is 0 in floating point."""
MIN_PROBABILITY = 2e-9
"""The minimum probability of a learned rule's grounding, because stock ProbLog reads one below 1e-9 as 0."""
_PROBABILITY = Var("P")


@dataclass(frozen=True)
class Hazard:
    """The hazard of one grounding: `max(floor, scale * prod(var ** power for var, power in powers.items()))`."""

    scale: float
    powers: Mapping[Var, float] = field(default_factory=dict)
    floor: float = 0.0

    def round_parameters(self) -> Hazard:
        """Return the hazard with 4 significant digits in `scale`, 2 decimals in `powers`, and the minimum floor.

        These are readable, and stock ProbLog, which keeps 15 decimals, reads them exactly.
        """
        powers = {var: round(power, 2) for var, power in self.powers.items() if round(power, 2)}
        return Hazard(
            max(round(float(f"{self.scale:.4g}"), 15), 1e-15 if powers else MIN_PROBABILITY), powers, MIN_PROBABILITY
        )

    def to_rule(self, head: Literal, body: Sequence[Literal], multipliers: Sequence[Var] | None = None) -> Rule:
        """Return the rule `head :- body` with a label `P` that is this hazard times the variables `multipliers`.

        Without `powers`, and if `multipliers` is None, the label is a constant with four significant digits.
        """
        if not self.powers and multipliers is None:
            return Rule(head, tuple(body), round(float(f"{-math.expm1(-self.scale):.4g}"), 15))
        factors: list[Term] = [encode_number(-self.scale)]
        factors += [Compound("**", (var, encode_number(power))) for var, power in self.powers.items()]
        product = reduce(lambda left, right: Compound("*", (left, right)), [*factors, *(multipliers or ())])
        expression = Compound("-", ("1", Compound("exp", (product,))))
        assignment = Literal(
            "is", (_PROBABILITY, Compound("max", (encode_number(self.floor), expression)) if self.floor else expression)
        )
        return Rule(head, (*body, assignment), _PROBABILITY)


def split_hazard(rule: Rule) -> tuple[Hazard, tuple[Literal, ...]] | None:
    """Return the hazard of `rule` and its body without the label's `is`, or `None` if the label has another form.

    The label must be a number, or a variable that is defined like `P is 1-exp(-0.4*X**0.5*Y)`.
    """
    if not isinstance(rule.probability, Var):
        return Hazard(-math.log1p(-rule.probability) if rule.probability < 1 else CERTAIN_HAZARD), rule.body
    match [literal for literal in rule.body if rule.probability in literal.variables]:
        case [Literal("is", (Var(), expression), False) as assignment] if hazard := _parse_hazard(expression):
            return hazard, tuple(literal for literal in rule.body if literal is not assignment)
    return None


def _parse_hazard(expression: Term, floor: float = 0.0) -> Hazard | None:
    """Return the hazard that the probability `expression` encodes, or `None` if it is not `1-exp(-product)`."""
    match expression:
        case Compound("max", (minimum, inner)) if 0 < (_parse_number(minimum) or 0) <= MIN_PROBABILITY:
            return _parse_hazard(inner, _parse_number(minimum) or 0)
        case Compound("-", ("1" | "1.0", Compound("exp", (product,)))):
            hazard = parse_product(product)
            return Hazard(-hazard.scale, hazard.powers, floor) if hazard and hazard.scale < 0 else None
    return None


def parse_product(product: Term) -> Hazard | None:
    """Return the scale and exponents of `product`, or `None` if it is not a product of numbers and powers."""
    scale, powers = 1.0, dict[Var, float]()
    for base, exponent in _iterate_factors(product):
        if exponent is not None and isinstance(base, Var):
            powers[base] = powers.get(base, 0.0) + exponent
        elif exponent == 1 and (value := _parse_number(base)) is not None:
            scale *= value
        else:
            return None
    return Hazard(scale, powers)


def _iterate_factors(term: Term) -> Iterator[tuple[Term, float | None]]:
    """Yield each factor of the product `term` as a base and its exponent, which is `None` if it is not a number."""
    match term:
        case Compound("*", (left, right)):
            yield from _iterate_factors(left)
            yield from _iterate_factors(right)
        case Compound("-", (inner,)):
            yield "-1", 1.0
            yield from _iterate_factors(inner)
        case Compound("**", (base, exponent)):
            yield base, _parse_number(exponent)
        case _:
            yield term, 1.0


def _parse_number(term: Term) -> float | None:
    """Return the value of `term` if it is a number, possibly negated; otherwise `None`."""
    if isinstance(term, Compound) and term.functor == "-" and len(term.args) == 1:
        inner = _parse_number(term.args[0])
        return None if inner is None else -inner
    return decode_number(term) if isinstance(term, str) else None
