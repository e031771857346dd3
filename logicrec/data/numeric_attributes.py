"""Numeric attributes in filters and rules.

An import groups a column of many numbers into ranges, which the learner reads: `musicPrice(mu5,'under 10')`. It keeps
the numbers in a companion predicate without `base/1`: `musicPrice_exact(mu5,9.99)`. A literal whose value is used as a
number is rewritten to read the companion, so `musicPrice(I,P), P < 10` and `musicPrice(I,'under 10')` both work.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from logicrec.common.errors import InputError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_exact_predicate
from logicrec.data.relation import Relation
from logicrec.data.symbols import Symbols
from logicrec.logic.constants import canonicalize_token, decode_constant, decode_number, encode_constant
from logicrec.logic.data_flow import Clause, DataFlow, Node, Usage, get_defined_predicates, map_goals
from logicrec.logic.terms import Literal, Predicate, Var

_NUMBER = r"(-?\d+(?:\.\d+)?)"


def encode_value(text: str) -> str:
    """Return the constant for the attribute value `text`: a number if that preserves `text` (unlike `007`, `1.10`)."""
    is_fraction_or_negative = not text.isdigit() and decode_number(text) is not None and np.isfinite(float(text))
    return text if is_fraction_or_negative and canonicalize_token(text) == text else encode_constant(text)


def parse_number(text: str) -> str | None:
    """Return the constant for a number `text` such as `9.99` or `15%`, or None for any other text."""
    digits = text.removesuffix("%").strip()
    if (value := decode_number(digits)) is None or not np.isfinite(value) or re.match(r"-?0\d", digits):
        return None
    return canonicalize_token(digits)


def parse_range(label: str) -> Iterator[tuple[float, float]]:
    """Yield the lower bound and the exclusive upper bound, if `label` is the name that an import gives a range."""
    if match := re.fullmatch(f"under {_NUMBER}", label):
        yield -np.inf, float(match[1])
    elif match := re.fullmatch(f"{_NUMBER} and over", label):
        yield float(match[1]), np.inf
    elif match := re.fullmatch(f"{_NUMBER} to (under )?{_NUMBER}", label):
        yield float(match[1]), float(match[3]) + (not match[2])
    elif re.fullmatch(r"\d{3}0s", label):
        yield float(label[:4]), float(label[:4]) + 10


class NumberResolver:
    """Rewrites `clauses` to read numbers where they use an attribute of `kb` as a number.

    `relations` and `types` then hold the companion predicates that the rewritten clauses read.
    """

    def __init__(self, kb: KnowledgeBase, clauses: Sequence[Clause]) -> None:
        self._kb, self._derived = kb, get_defined_predicates(clauses)
        self._flow = DataFlow(clauses, self._get_node)
        self.relations: dict[Predicate, Relation] = {}
        self.types: dict[Predicate, tuple[str, ...]] = {}
        self.errors: dict[int, InputError] = {}
        """By clause index, the error for a numeric use of an attribute that has only ranges."""
        self._values: dict[Predicate, set[str]] = {}
        self._numeric_classes = {
            self._flow.find_class(node)
            for symbol, node, _ in self._flow.occurrences
            if decode_number(symbol) is not None
        }

    def resolve_clauses(self) -> list[Clause]:
        """Return the rewritten clauses, and fill `relations`, `types` and `errors`."""
        return [self._resolve_clause(index) for index in range(len(self._flow.clauses))]

    def _resolve_clause(self, clause_index: int) -> Clause:
        """Return the clause at `clause_index` with `_resolve_literal` applied to each of its goals."""
        return map_goals(self._flow.clauses[clause_index], lambda literal: self._resolve_literal(literal, clause_index))

    def _get_node(self, predicate: Predicate, index: int) -> Node | None:
        """Return the data-flow node of an argument of a derived `predicate`; None for facts, which link no clauses."""
        return (predicate, index) if predicate in self._derived else None

    def _resolve_literal(self, literal: Literal, clause_index: int) -> Literal:
        """Return `literal` rewritten to match numbers if the clause at `clause_index` uses its value as a number.

        Adds the numeric relation that the result reads to `relations` and `types`. If the facts hold only ranges,
        records an `InputError` in `errors` and returns `literal`.
        """
        predicate, kb = literal.predicate, self._kb
        facts, exact_predicate = kb.relations.get(predicate), get_exact_predicate(predicate)
        if predicate.arity < 2 or not facts or facts.columns[-1].dtype != np.int32 or predicate in self._derived:
            return literal
        value, has_companion = literal.args[-1], exact_predicate in kb.relations
        if isinstance(value, Var):
            is_operand = Usage.ARITHMETIC in self._flow.get_tags((clause_index, value))
            is_matched = has_companion and self._flow.find_class((clause_index, value)) in self._numeric_classes
            if not (is_operand or is_matched):
                return literal
        else:
            number = parse_number(decode_constant(value)) if isinstance(value, str) else None
            # An integer is an ordinary constant, unless it is unquoted and the attribute is binned.
            if number is None or (number.isdigit() and not (has_companion and number == value)):
                return literal
            if value in self._get_values(predicate):
                return literal
            value = number
        literal_with_number = replace(literal, args=(*literal.args[:-1], value))
        texts = [decode_constant(symbol) for symbol in self._get_values(predicate) if decode_number(symbol) is None]
        if not has_companion and (labels := sorted(text for text in texts if any(parse_range(text)))):
            self.errors[clause_index] = InputError(
                f"{literal} is used as a number, but {predicate} holds ranges such as {labels[0]!r} and there are no"
                f" facts of {exact_predicate}; import the tables again, or compare with a range"
            )
            return literal
        if not texts and not has_companion:
            return literal_with_number
        if exact_predicate not in self.relations:
            numbers = _collect_numbers(kb.symbols, facts, kb.relations.get(exact_predicate))
            if not len(numbers) and not has_companion:
                return literal
            self.relations[exact_predicate] = numbers
            self.types |= {exact_predicate: kb.settings.types[predicate]} if predicate in kb.settings.types else {}
        return replace(literal_with_number, name=exact_predicate.name)

    def _get_values(self, predicate: Predicate) -> set[str]:
        """Return the distinct constants in the last argument of the facts of `predicate`."""
        if predicate not in self._values:
            codes = np.unique(self._kb.relations[predicate].columns[-1])
            self._values[predicate] = set(self._kb.symbols.to_constants(codes))
        return self._values[predicate]


def _collect_numbers(symbols: Symbols, facts: Relation, exact_facts: Relation | None) -> Relation:
    """Return the `exact_facts` whose entity still occurs in `facts`, plus the rows of `facts` with a numeric value."""
    codes, inverse = np.unique(facts.columns[-1], return_inverse=True)
    numbers = list(map(parse_number, symbols.to_texts(codes)))
    number_codes = np.array([-1 if number is None else symbols.intern(number) for number in numbers], np.int32)[inverse]
    numeric_facts = Relation((*facts.columns[:-1], number_codes), facts.probabilities).take_rows(number_codes >= 0)
    if exact_facts is None:
        return numeric_facts
    entity_codes, exact_entity_codes = (symbols.to_codes(relation.columns[0]) for relation in (facts, exact_facts))
    exact_facts = exact_facts.take_rows(np.isin(exact_entity_codes, entity_codes))
    if not len(numeric_facts):
        return exact_facts
    pairs = zip(exact_facts.columns, numeric_facts.columns, strict=True)
    weights = np.concatenate((exact_facts.weights, numeric_facts.weights))
    columns = tuple(np.concatenate(list(map(symbols.to_codes, pair))) for pair in pairs)
    return Relation(columns, None if (weights == 1).all() else weights)
