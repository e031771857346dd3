"""Independent reference implementations for the tests: stock ProbLog, and enumeration of possible worlds."""

import warnings
from itertools import product
from math import prod

from problog import get_evaluatable
from problog.program import PrologString

from logicrec.logic.terms import Var


def run_stock_problog(text):
    """Return stock ProbLog's probability of each answer of the program `text`, by the answer as it prints it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        answers = get_evaluatable().create_from(PrologString(text)).evaluate()
    return {str(term): float(probability) for term, probability in answers.items()}


def enumerate_probabilities(rules, constants, max_choices=14):
    """Return the probability of each ground atom by summing over all worlds, or `None` above `max_choices` choices.

    `rules` includes facts, as rules without a body, and a predicate's rules precede those that read it. Bodies may use
    negation, and `=` and `\\=` between bound terms.
    """
    instances = [instance for rule in rules for instance in _ground_rule(rule, constants)]
    possible, possible_instances = set(), []
    for head, probability, required, forbidden in instances:
        if possible.issuperset(required):
            possible_instances.append((head, probability, required, forbidden))
            possible.add(head)
    choice_outcomes = [
        [(True, p), (False, 1 - p)] if 0 < p < 1 else [(p == 1, 1.0)] for _, p, _, _ in possible_instances
    ]
    if sum(len(outcomes) == 2 for outcomes in choice_outcomes) > max_choices:
        return None
    answers = {str(head): 0.0 for head in possible if not head.negated}
    atom_bits = {atom: bit for bit, atom in enumerate(possible)}

    def to_bit_mask(atoms):
        return sum(1 << atom_bits[atom] for atom in set(atoms) if atom in atom_bits)

    # An atom's vetoes are applied after all of its proofs.
    predicates = list(dict.fromkeys(head.predicate for head, *_ in possible_instances))
    order = sorted(
        range(len(possible_instances)),
        key=lambda i: (predicates.index(possible_instances[i][0].predicate), possible_instances[i][0].negated),
    )
    steps = [
        (
            i,
            possible_instances[i][0].negated,
            to_bit_mask([-possible_instances[i][0] if possible_instances[i][0].negated else possible_instances[i][0]]),
            *map(to_bit_mask, possible_instances[i][2:]),
        )
        for i in order
    ]
    worlds = {}
    for assignment in product(*choice_outcomes):
        true_atoms = 0
        for choice_index, is_veto, head, required, forbidden in steps:
            if assignment[choice_index][0] and true_atoms & required == required and not true_atoms & forbidden:
                true_atoms = true_atoms & ~head if is_veto else true_atoms | head
        worlds[true_atoms] = worlds.get(true_atoms, 0.0) + prod(weight for _, weight in assignment)
    for atom, bit in atom_bits.items():
        if not atom.negated:
            answers[str(atom)] = sum(weight for true_atoms, weight in worlds.items() if true_atoms >> bit & 1)
    return answers


def _list_substitutions(variables, constants):
    return [dict(zip(variables, values, strict=True)) for values in product(constants, repeat=len(variables))]


def _ground_rule(rule, constants):
    """Yield each ground instance of `rule` as its head, its probability, and the atoms that must be true and false."""
    bound, body = list(rule.head.variables), []
    for literal in rule.body:
        free = [var for var in literal.variables if var not in bound]
        if literal.negated:
            body += [literal.substitute(values) for values in _list_substitutions(free, constants)]
        else:
            body.append(literal)
            bound += free
    assert not isinstance(rule.probability, Var)
    for values in _list_substitutions(bound, constants):
        ground = [literal.substitute(values) for literal in body]
        tests = [literal for literal in ground if literal.is_infix]
        if all(((test.args[0] == test.args[1]) == (test.name == "=")) != test.negated for test in tests):
            atoms = [literal for literal in ground if not literal.is_infix]
            required, forbidden = [a for a in atoms if not a.negated], [-a for a in atoms if a.negated]
            yield rule.head.substitute(values), rule.probability, required, forbidden
