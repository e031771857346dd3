"""Format strings for a rule's ground instances, and the lazily formatted facts of one reason."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

from logicrec.common.arrays import Floats
from logicrec.explain.factors import FactorLayout
from logicrec.explain.results import ReasonFactor
from logicrec.logic.constants import encode_number
from logicrec.logic.terms import Compound, Literal, Predicate, Rule, Term, Var, format_term
from logicrec.relations.registry import RelationRegistry

Row = tuple[Any, ...]
"""One grounding: a value for each of `RuleFormatter.terms`."""
BODY_PROBABILITY = Var("the chance of the body")


class DisplayLiteral(NamedTuple):
    """A body literal without its weighting arguments. `args` are column indices of a `Row`."""

    predicate: Predicate
    args: tuple[int, ...]
    negated: bool
    measure_index: int | None
    """The column index of its first numeric measure, such as a rating or a count."""


class RuleFormatter:
    """A rule's literals as format strings over rows, so that formatting a grounding takes one `str.format` call."""

    def __init__(self, rule: Rule, registry: RelationRegistry) -> None:
        self.rule, self.source, self._definitions = rule, str(rule), registry.definitions
        self.get_family, self.factor_layout = registry.get_family, FactorLayout(rule, registry)
        self.literals = [literal for literal in rule.body if not literal.is_infix]
        displayed_args = [arg for literal in (rule.head, *self.literals) for arg in self._get_displayed_args(literal)]
        measures = [measure for literal in self.literals if (measure := self._get_first_measure(literal)) is not None]
        self.brief_terms: list[Term] = list(dict.fromkeys([*displayed_args, *measures, BODY_PROBABILITY]))
        """The terms that a ground instance and its sentence need. They are a prefix of `terms`."""
        self.terms = list(
            dict.fromkeys([*self.brief_terms, *(arg for literal in self.literals for arg in literal.args)])
        )
        self.user, self.item = map(self.terms.index, rule.head.args)
        self.display_literals = [self._build_display_literal(literal) for literal in self.literals]
        self.unbound_indices = self._find_unbound_indices()
        self.types = self._collect_types(registry)
        self.ratings = [
            (registry.history_domains[predicate], literal.args[1])
            for literal in self.display_literals
            if (predicate := self.get_source_predicate(literal)) in registry.history_domains
            and literal.args[0] == self.user
            and not literal.negated
        ]
        """The domain and the column index of each item of the user's history that the rule reads."""
        self.full_template = "\n".join(self._build_literal_format(literal, literal.args) for literal in self.literals)
        self.brief_template = "\n".join(
            self._build_literal_format(literal, self._get_displayed_args(literal)) for literal in self.literals
        )
        self._instance_format = self._build_instance_format()

    def get_source_predicate(self, literal: DisplayLiteral) -> Predicate:
        """Return the uncertain predicate whose probabilities `literal` reads, or else the literal's own predicate."""
        definition = self._definitions.get(literal.predicate)
        return definition.uncertain_predicate if definition and definition.uncertain_predicate else literal.predicate

    def format_instance(self, row: Row, probability: float) -> str:
        """Return the ground rule for `row`, annotated with `probability` unless it is certain and not a veto."""
        if probability == 1 and not self.rule.head.negated:
            return self._instance_format.format(*row)
        digits = f"{probability:.3g}"
        return f"{digits if '.' in digits else encode_number(float(digits))}::{self._instance_format.format(*row)}"

    def _get_displayed_args(self, literal: Literal) -> tuple[Term, ...]:
        """Return the arguments of `literal` without a derived relation's trailing numbers (see `Measure`)."""
        definition = self._definitions.get(literal.predicate)
        return literal.args[: len(definition.types)] if definition else literal.args

    def _get_first_measure(self, literal: Literal) -> Term | None:
        """Return the first measure of `literal`, such as a count, if sentences may display it."""
        definition = self._definitions.get(literal.predicate)
        is_displayed = (
            definition is not None
            and definition.measures
            and not definition.family.is_segment_gate
            and not literal.negated
        )
        return literal.args[len(definition.types)] if definition and is_displayed else None

    def _build_display_literal(self, literal: Literal) -> DisplayLiteral:
        """Return `literal` with its displayed arguments and its first `Measure` argument as indices into `terms`."""
        measure, indices = (
            self._get_first_measure(literal),
            tuple(map(self.terms.index, self._get_displayed_args(literal))),
        )
        return DisplayLiteral(
            literal.predicate, indices, literal.negated, None if measure is None else self.terms.index(measure)
        )

    def _find_unbound_indices(self) -> set[int]:
        """Return the column indices of variables that occur only in negated literals."""
        positive = [self.rule.head, *(literal for literal in self.rule.body if not literal.negated)]
        bound = {BODY_PROBABILITY, *(var for literal in positive for var in literal.variables)}
        return {index for index, term in enumerate(self.terms) if isinstance(term, Var) and term not in bound}

    def _collect_types(self, registry: RelationRegistry) -> dict[int, set[str]]:
        """Return the declared types of each column that the head or a display literal uses."""
        catalog, declared = registry.catalog, registry.base_engine.kb.settings.types
        head_types = declared.get(self.rule.head.predicate, (catalog.user_type, "item"))
        types = {self.user: {catalog.user_type}, self.item: {head_types[1]}}
        for literal in self.display_literals:
            definition = self._definitions.get(literal.predicate)
            argument_types = definition.types if definition else declared.get(literal.predicate, ())
            for position, index in enumerate(literal.args):
                types.setdefault(index, set()).update(argument_types[position : position + 1])
        return types

    def _build_literal_format(self, literal: Literal, args: Sequence[Term]) -> str:
        """Return a format string for `literal` with a replacement field for each of `args`."""
        name = "\\+" * literal.negated + literal.name.replace("{", "{{").replace("}", "}}")
        return f"{name}({','.join(f'{{{self.terms.index(arg)}}}' for arg in args)})" if args else name

    def _build_instance_format(self) -> str:
        """Return the format string of a ground instance, without the literals that only scale its probability."""
        literals = [
            literal for literal in self.literals if not self.get_family(literal.predicate).is_weight_only
        ] or self.literals[:1]
        head, *body = (
            self._build_literal_format(literal, self._get_displayed_args(literal))
            for literal in (self.rule.head, *literals)
        )
        return f"{head} :- {', '.join(body)}." if body else f"{head}."

    def build_row(self, values: dict[Var, Term], body_probability: float) -> Row:
        """Return the row for a grounding of the general engine, whose variables are bound to `values`."""
        texts: dict[Term, object] = {var: format_term(value) for var, value in values.items()}
        texts[BODY_PROBABILITY] = body_probability
        return tuple(
            format_term(Literal("", (term,)).substitute(values).args[0])
            if isinstance(term, Compound)
            else texts.get(term, "_" if isinstance(term, Var) else term)
            for term in self.terms
        )


@dataclass(eq=False)
class GroundingRows:
    """Groundings of one rule, as rows of displayed values with a hazard `-log(1 - p)` for each."""

    formatter: RuleFormatter
    brief_rows: list[Row]
    hazards: list[float]
    build_full_rows: Callable[[], list[Row]]
    read_numbers: Callable[[Var], Floats]
    """Returns the value of a numeric variable in each grounding."""

    @cached_property
    def _multipliers(self) -> list[Floats]:
        return self.formatter.factor_layout.compute_multipliers(self.read_numbers)

    def list_factors(self, index: int) -> tuple[ReasonFactor, ...]:
        """Return the named factors of the grounding at `index`."""
        return self.formatter.factor_layout.list_factors([column.item(index) for column in self._multipliers])

    @cached_property
    def full_rows(self) -> list[Row]:
        """The rows with all numeric measures, built on first use because formatting numbers is slow."""
        return self.build_full_rows()


Span = tuple[GroundingRows, int, int]


class SupportingFacts(Sequence[str]):
    """The facts of a reason, formatted on first access, with the groundings that they come from, strongest first."""

    __slots__ = ("_facts", "probability", "spans")

    def __init__(self, spans: Sequence[Span], probability: float) -> None:
        self.spans, self.probability = spans, probability
        self._facts: tuple[str, ...] | None = None

    def compute_rating_shares(self) -> dict[tuple[str, str], float]:
        """Return the share of the reason's hazard for each history item that it read, keyed by domain and constant."""
        hazards: dict[tuple[str, str], float] = {}
        for groundings, start, stop in self.spans:
            for row, hazard in zip(groundings.brief_rows[start:stop], groundings.hazards[start:stop], strict=True):
                for domain, index in groundings.formatter.ratings:
                    hazards[domain, row[index]] = hazards.get((domain, row[index]), 0.0) + hazard
        total = sum(hazards.values()) or 1.0
        return {rating: hazard / total for rating, hazard in hazards.items()}

    def _format_facts(self) -> tuple[str, ...]:
        """Return the distinct facts of all `spans` as text, cached after the first call."""
        if self._facts is None:
            self._facts = tuple(
                format_distinct_facts(
                    (groundings.formatter.full_template, groundings.full_rows[start:stop])
                    for groundings, start, stop in self.spans
                )
            )
        return self._facts

    def __getitem__(self, index: Any) -> Any:
        return self._format_facts()[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._format_facts())

    def __len__(self) -> int:
        return len(self._format_facts())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._format_facts() == tuple(other)

    def __hash__(self) -> int:
        return hash(self._format_facts())

    def __repr__(self) -> str:
        return repr(self._format_facts())

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copy or a pickle contain only the facts, without a reference to the model."""
        return tuple, (self._format_facts(),)


def format_distinct_facts(parts: Iterable[tuple[str, Sequence[Row]]]) -> list[str]:
    """Return the distinct facts from formatting each template of `parts` with its rows.

    Facts are split at newlines, which no constant contains.
    """
    text = "\n".join(["\n".join(starmap(template.format, rows)) for template, rows in parts if template])
    return list(dict.fromkeys(text.split("\n"))) if text else []
