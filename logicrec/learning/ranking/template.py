"""A rule whose weight is still to be fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from logicrec.inference.paths.hazard import Hazard
from logicrec.logic.terms import Literal, Rule, Var

USER, ITEM, RECENCY_RANK, RATING = Var("U"), Var("I"), Var("Place"), Var("Rating")


@dataclass(frozen=True, eq=False)
class RuleTemplate:
    """A rule with an unfitted hazard: its head, its body, and the variables whose exponents are fitted."""

    head: Literal
    body: tuple[Literal, ...]
    powers: Mapping[Var, float] = field(default_factory=dict)
    """The initial exponent of each measure variable."""
    mined_hazard: float | None = None
    """For a rule with constants: the hazard estimated from its counts. Its exponents are not fitted."""
    is_essential: bool = False
    """Never pruned, so that every item has a probability."""
    source_domain: str | None = None
    """The other domain that it reads. The best rule of each is kept, as unexpected items need one."""

    def build_rule(self, hazard: Hazard, multipliers: Sequence[Var] | None = None) -> Rule:
        """Return the rule with `hazard` as its probability. Measure variables that it does not use get a `_` prefix.

        `multipliers` are variables of the body by which the hazard is multiplied.
        """
        used = [var for literal in (self.head, *self.body) for var in literal.variables]
        unused = {var: Var(f"_{var}") for var in self.powers if var not in hazard.powers and used.count(var) == 1}
        return hazard.to_rule(self.head, [literal.substitute(unused) for literal in self.body], multipliers)

    @property
    def window_size(self) -> int | None:
        """The number of latest ratings that the body reads, or None if it has no such limit."""
        return next((int(str(literal.args[1])) for literal in self.body if _is_window(literal)), None)

    def with_window(self, size: int) -> RuleTemplate:
        """Return a copy that reads the latest `size` ratings."""
        return replace(
            self, body=tuple(make_window_literal(size) if _is_window(literal) else literal for literal in self.body)
        )

    def with_literal(self, literal: Literal, powers: Mapping[Var, float]) -> RuleTemplate:
        """Return a copy with `literal` appended to the body, and the initial exponents `powers` of its measures."""
        return replace(self, body=(*self.body, literal), powers={**self.powers, **powers})


def make_window_literal(size: int) -> Literal:
    """Return the test `Place =< size`, which restricts a body to the latest `size` ratings."""
    return Literal("=<", (RECENCY_RANK, str(size)))


def _is_window(literal: Literal) -> bool:
    """Return whether `literal` is an upper bound on `RECENCY_RANK`, which limits a rule to the user's most recent
    ratings.
    """
    return literal.name == "=<" and literal.args[0] == RECENCY_RANK
