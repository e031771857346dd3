"""Identifying a rule across learning runs by its literals, without the numeric parameters that weight them."""

from logicrec.logic.terms import Literal, Rule, Var
from logicrec.relations.registry import RelationRegistry


def format_outline(rule: Rule, registry: RelationRegistry) -> str:
    """Return `rule` as text without its probability, weight arithmetic and measure arguments.

    Named factors are unfolded, and the derived relations that only supply a weight, such as popularity, are omitted.
    """
    rule, definitions, literals = registry.unfold_factors(rule), registry.definitions, []
    for literal in rule.body:
        definition = definitions.get(literal.predicate)
        if definition and not definition.family.is_segment_gate:
            literals.append(
                (
                    definition.family.is_weight_only,
                    Literal(literal.name, literal.args[: len(definition.types)], literal.negated),
                )
            )
        elif not definition and not (
            literal.is_infix and (rule.probability in literal.variables or literal.name == "=<")
        ):
            literals.append((False, literal))
    reaches_item = not rule.head.args or any(
        rule.head.args[-1] in literal.variables for is_weight_only, literal in literals if not is_weight_only
    )
    body = [str(literal) for is_weight_only, literal in literals if not is_weight_only or not reaches_item]
    return f"{rule.head} :- {', '.join(body)}." if body else f"{rule.head}."


def compute_signature(rule: Rule) -> tuple[Literal, ...]:
    """Return a key that is equal for rules that differ only in probability, variable names and order of literals."""
    anonymous_variables = dict.fromkeys(rule.variables, Var("_"))
    literals = (rule.head, *sorted(rule.body, key=lambda literal: str(literal.substitute(anonymous_variables))))
    ordered = dict.fromkeys(var for literal in literals for var in literal.variables)
    numbered = {var: Var(f"V{number}") for number, var in enumerate(ordered)}
    return tuple(literal.substitute(numbered) for literal in literals)
