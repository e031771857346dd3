"""The records that explain an item's probability: reasons, vetoes, and the item that has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class ReasonFactor(NamedTuple):
    """A named number by which the hazard of a ground rule is multiplied."""

    name: str
    multiplier: float
    text: str
    """What the number depends on, as a phrase for the user."""


@dataclass(frozen=True, slots=True)
class Reason:
    """A rule with the facts that made it fire; for a neural model, a history term with its influence."""

    rule: str
    """The strongest ground instance of the rule."""
    facts: Sequence[str]
    share: float
    """The fraction of the item's `-log(1 - P)`, before vetoes, that comes from this reason. Shares add up to 1."""
    text: str
    """The reason as a sentence for the user."""
    kind: str = "rule"
    """`rule`, `popularity`, `neural`, `own` (added by the operator) or `influence`."""
    instances: int = 1
    """The number of ground instances that `share` and `facts` cover."""
    source: str = ""
    """The model's rule, as it is written in `rules.pl`."""
    base_hazard: float | None = None
    """`-log(1 - p)` of the instance in `rule`, before its `factors` multiply it. None for an `influence`."""
    factors: Sequence[ReasonFactor] = ()

    def format_factors(self) -> dict[str, Any]:
        """Return `base_hazard` and `factors` as a JSON-serializable dictionary, which is empty for an `influence`."""
        factors = [factor._asdict() for factor in self.factors]
        return {} if self.base_hazard is None else {"base_hazard": self.base_hazard, "factors": factors}

    def to_json(self) -> dict[str, Any]:
        """Return all fields except `source` as a JSON-serializable dictionary."""
        return {
            "rule": self.rule,
            "facts": list(self.facts),
            "share": self.share,
            "text": self.text,
            "kind": self.kind,
            "instances": self.instances,
            **self.format_factors(),
        }


@dataclass(frozen=True, slots=True)
class Veto:
    """A rule with a negative head that fired. Its other fields mean the same as those of `Reason`."""

    rule: str
    facts: Sequence[str]
    factor: float
    """The number by which the veto multiplied the item's probability."""
    text: str
    instances: int = 1
    source: str = ""
    kind: str = "rule"
    """`rule`, or `own` if the operator added it."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON-serializable dictionary, without `source`, and with `kind` only if `own`."""
        return {
            "rule": self.rule,
            "facts": list(self.facts),
            "factor": self.factor,
            "text": self.text,
            "instances": self.instances,
            **({} if self.kind == "rule" else {"kind": self.kind}),
        }


@dataclass(frozen=True, slots=True)
class Boost:
    """A named multiplier of an item's score in one request. It changes the item's rank, and not its probability."""

    name: str
    multiplier: float
    text: str

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON-serializable dictionary."""
        return {"name": self.name, "multiplier": self.multiplier, "text": self.text}


Explained = tuple[Sequence[Reason], Sequence[Veto]]
"""The reasons and the vetoes of one item, each strongest first."""


@dataclass(frozen=True, slots=True)
class ScoredItem:
    """An item with its probability for one user, and the reasons and vetoes behind that probability."""

    item_id: str
    title: str
    probability: float
    reasons: Sequence[Reason] = ()
    vetoes: Sequence[Veto] = ()
    unexpected: bool = False
    """Whether the item is missing from the list that the model's single-domain rules produce alone."""
    boosts: Sequence[Boost] = ()

    def format_boosts(self) -> dict[str, Any]:
        """Return `boosts` under that key of a JSON-serializable dictionary, which is empty without any."""
        return {"boosts": [boost.to_json() for boost in self.boosts]} if self.boosts else {}
