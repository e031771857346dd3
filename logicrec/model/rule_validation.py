"""Detecting mistakes in a goal or a custom rule that would silently make it hold for no item, or for all items."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from logicrec.common.errors import InputError, emit_warning, emit_warnings, format_suggestion
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import strip_exact_suffix
from logicrec.logic.constants import decode_constant, encode_atom
from logicrec.logic.data_flow import Clause, get_defined_predicates
from logicrec.logic.parsing import get_arguments
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import Literal, Rule, Var, iterate_variables

_MAX_COMPARED_VALUES = 5000


def check_singletons(clauses: Sequence[Clause], kb: KnowledgeBase) -> None:
    """Raise `InputError` for the first named variable that occurs only once in its clause, in the body."""
    for clause in clauses:
        for message, _ in _describe_singletons(clause, kb):
            raise InputError(message)


def check_custom_rule(rule: Rule, kb: KnowledgeBase) -> None:
    """Warn of singleton variables and unknown values in `rule`. A singleton that spells a value is an error."""
    for message, spells_value in _describe_singletons(rule, kb):
        if spells_value:
            raise InputError(message)
        emit_warning(message)
    if len(rule.head.args) == 2:
        emit_warnings(describe_unknown_values(rule.body, kb, rule.head.args[1], rule.head.args[0]))


def describe_unknown_values(literals: Sequence[Literal], kb: KnowledgeBase, item: object, user: object) -> list[str]:
    """Return a message for each constant in `literals` that its item attribute lacks, as `jazz` for `'Jazz'`.

    Only literals that contain the term `item` and not the term `user` are checked.
    """
    messages, derived = [], get_defined_predicates([*kb.rules, *kb.general])
    for literal in literals:
        facts = kb.relations.get(literal.predicate)
        if not facts or literal.predicate in derived or item not in literal.args or user in literal.args:
            continue
        for argument, column in zip(literal.args, facts.columns, strict=True):
            if isinstance(argument, str) and column.dtype == np.int32 and kb.symbols.find_code(argument) not in column:
                values = kb.symbols.to_constants(np.unique(column))
                predicate = strip_exact_suffix(literal.predicate)
                messages.append(f"no fact of {predicate} has {argument}{_suggest_value(argument, values)}")
    return messages


def _describe_singletons(clause: Clause, kb: KnowledgeBase) -> Iterator[tuple[str, bool]]:
    """Yield for each singleton variable in the body a message, and whether its name is a stored value."""
    if isinstance(clause, Rule):
        head, body = clause.head, clause.body
    else:
        head_term, body_term = get_arguments(parse_term(clause.text, SourceLocation()))
        head, body = Literal("head", (head_term,)), (Literal("call", (body_term,)),)
    counts = Counter(variable for literal in (head, *body) for variable in iterate_variables(literal.args))
    counts.update([clause.probability] if isinstance(clause, Rule) and isinstance(clause.probability, Var) else [])
    for literal in body:
        for variable in literal.variables:
            if counts[variable] > 1 or variable.name.startswith("_"):
                continue
            values = _get_attribute_values(literal, variable, head, kb)
            value = next(
                (value for value in values if decode_constant(value).casefold() == variable.name.casefold()), None
            )
            hint = "" if value or len(variable.name) < 3 else _suggest_value(encode_atom(variable.name), values)
            yield (
                f"{variable} in {literal if isinstance(clause, Rule) else literal.args[0]} is a variable; write"
                f" {value or encode_atom(variable.name)} for a value, or _ for any, as a variable that occurs once"
                f" matches anything{hint}",
                value is not None,
            )


def _get_attribute_values(literal: Literal, variable: Var, head: Literal, kb: KnowledgeBase) -> list[str]:
    """Return the stored values of the argument that holds `variable`; none if `literal` may be about a user."""
    facts, types = kb.relations.get(literal.predicate), kb.settings.types
    user_types = {types[p][0] for p in (*kb.settings.targets, *kb.settings.ratings) if types.get(p)}
    users = (Var("U"), Var("User"))
    is_about_user = any(argument in users for argument in literal.args) or user_types & {
        *types.get(literal.predicate, ())
    }
    if not facts or is_about_user or variable not in literal.args or not set(head.variables) & set(literal.args):
        return []
    return kb.symbols.to_constants(np.unique(facts.columns[literal.args.index(variable)]))


def _suggest_value(constant: str, values: Sequence[str]) -> str:
    """Return a "did you mean" suffix with the element of `values` closest to `constant`, or ""."""
    matches = [value for value in values if decode_constant(value).casefold() == decode_constant(constant).casefold()]
    return f"; did you mean {matches[0]}?" if matches else format_suggestion(constant, values[:_MAX_COMPARED_VALUES])
