"""Unfolding named factors: clauses such as `musicPrior(I,W) :- musicTrend(I,Fast), W is Fast**0.7`.

A rule that multiplies its hazard by such a `W` is rewritten to read the clause's body itself, which makes it a path.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from logicrec.inference.paths.hazard import Hazard, parse_product, split_hazard
from logicrec.logic.constants import encode_number
from logicrec.logic.terms import Compound, Literal, Predicate, Rule, Term, Var


def build_factor_clause(head: Literal, body: Sequence[Literal], powers: Mapping[Var, float]) -> Rule:
    """Return the clause in which the last argument of `head` is the product of each variable to its power."""
    terms: list[Term] = [Compound("**", (var, encode_number(power))) for var, power in powers.items()]
    product = reduce(lambda left, right: Compound("*", (left, right)), terms) if terms else "1"
    return Rule(head, (*body, Literal("is", (head.args[-1], product))), 1.0)


def unfold_factors(
    rule: Rule, get_clause: Callable[[Predicate], Rule | None], count_keys: Callable[[Predicate], int | None]
) -> Rule:
    """Return an equivalent of `rule` in which each literal of a named factor is replaced by the factor's body.

    Args:
        rule: A rule of a target. It is returned as it is if it reads no factor.
        get_clause: Returns the only clause of a predicate, or None if it has facts or another number of clauses.
        count_keys: Returns the number of leading arguments that identify a fact of a predicate, or None if unknown.
            Unfolding keeps the number of groundings only if a factor's head determines every fact of its body.
    """
    if (split := split_hazard(rule)) is None or not split[0].powers:
        return rule
    hazard, literals = split
    scale, powers, body, trailing = hazard.scale, dict(hazard.powers), list[Literal](), list[Literal]()
    used_variables = set(rule.variables)
    for literal in literals:
        clause, result = get_clause(literal.predicate), literal.args[-1] if literal.args else None
        factor = _split_factor(clause, count_keys) if clause and not literal.negated else None
        is_only_use = sum(result in other.variables for other in (rule.head, *literals)) == 1
        is_multiplier = isinstance(result, Var) and result in powers and literal.args.count(result) == 1
        if not (clause and factor and is_only_use and is_multiplier and isinstance(result, Var)):
            body.append(literal)
            continue
        renamings: dict[Var, Term] = dict(zip(clause.head.variables, literal.args, strict=True))
        inner_variables = {}
        for var in (var for var in clause.variables if var not in renamings):
            renamed = var
            while renamed in used_variables:
                renamed = Var(f"{renamed.name}_")
            used_variables.add(renamed)
            inner_variables[var] = renamed
        outer_power, (product, factor_body) = powers.pop(result), factor
        scale *= product.scale**outer_power
        powers |= {inner_variables[var]: power * outer_power for var, power in product.powers.items()}
        # Only the first literal takes the factor's position, so that it stays next to the literal that it leads to.
        first, *others = (inner.substitute(renamings | inner_variables) for inner in factor_body)
        body.append(first)
        trailing += others
    if body == list(literals):
        return rule
    return Hazard(scale, powers, hazard.floor).to_rule(rule.head, [*body, *trailing], ())


def _split_factor(
    clause: Rule, count_keys: Callable[[Predicate], int | None]
) -> tuple[Hazard, tuple[Literal, ...]] | None:
    """Return the product that `clause` computes and the rest of its body, or None if it is not a named factor."""
    head = clause.head
    if clause.probability != 1 or head.negated or len(head.variables) != len(head.args) or len(clause.body) < 2:
        return None
    *keys, result = head.variables
    *body, assignment = clause.body
    if assignment.name != "is" or assignment.negated or assignment.args[0] != result:
        return None
    product = parse_product(assignment.args[1])
    if product is None or product.scale <= 0 or not product.powers.keys().isdisjoint(head.variables):
        return None
    for literal in body:
        key_count = count_keys(literal.predicate)
        is_determined = key_count is not None and set(literal.args[:key_count]) <= set(keys)
        if result in literal.variables or not (literal.name == "=<" or is_determined):
            return None
    return product, tuple(body)
