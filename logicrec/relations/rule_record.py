"""What a program's comments say about learned rules: their held-out statistics, and the relations that they read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from logicrec.logic.terms import Predicate, Rule
from logicrec.relations.family import RelationDefinition


class RuleRecord(NamedTuple):
    """A rule's statistics on the likes that were held out during learning. The field names are keys of the manifest."""

    support: int
    """The number of held-out likes for which it had a grounding."""
    probability: float
    """The fraction of its groundings whose item was the next like."""
    lift: float
    """`probability` divided by that of an item picked uniformly at random."""
    weight: float
    """Its share of the hazard of the top candidates; 0 for a veto."""

    def __str__(self) -> str:
        weight = f", weight {self.weight:.1%}" if self.weight else ""
        return f"support {self.support}, probability {self.probability:.3g}, lift {self.lift:.3g}{weight}"


def format_definition_comments(
    rules: Sequence[Rule], definitions: Mapping[Predicate, RelationDefinition]
) -> Iterator[str]:
    """Yield a ProbLog comment line that describes each of `definitions` in the bodies of `rules`."""
    for predicate in sorted({literal.predicate for rule in rules for literal in rule.body} & definitions.keys()):
        yield f"%   {predicate}: {' '.join(definitions[predicate].description.split())}"
