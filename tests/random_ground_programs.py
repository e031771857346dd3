"""Seeded random propositional programs with annotated disjunctions, cycles and negation, and their possible worlds."""

import random
from itertools import product
from math import prod
from typing import NamedTuple


class Clause(NamedTuple):
    heads: dict  # From each head to its label, which is None in a certain clause.
    body: tuple = ()
    stratum: int = 0

    def __str__(self):
        head = "; ".join(atom if label is None else f"{label}::{atom}" for atom, label in self.heads.items())
        return f"{head} :- {', '.join(self.body)}." if self.body else f"{head}."

    def list_outcomes(self):
        """Return pairs of a head, or None for no head, and its probability."""
        if None in self.heads.values():
            return [(atom, 1.0) for atom in self.heads]
        outcomes = [*self.heads.items(), (None, round(1 - sum(self.heads.values()), 12))]
        return [outcome for outcome in outcomes if outcome[1] > 0]


def generate_clauses(seed, max_worlds=400):
    """Return a stratified program and its atoms. Each atom has a clause."""
    generator = random.Random(seed)
    while True:
        clauses = [Clause({f"f{index}": generator.choice([0.15, 0.3, 0.55, 0.9])}) for index in range(2)]
        clauses.append(Clause({"c0": 0.2, "c1": generator.choice([0.35, 0.8])}))
        atoms = ["f0", "f1", "c0", "c1"]
        for stratum in (1, 2):
            heads = [f"a{stratum}{index}" for index in range(generator.randint(2, 3))]
            readable = atoms + heads * generator.choice([0, 2])
            for head in heads + generator.choices(heads, k=generator.randint(0, 4)):
                body = tuple(
                    f"\\+{atom}" if atom in atoms and generator.random() < 0.3 else atom
                    for atom in generator.choices(readable, k=generator.randint(1, 3))
                )
                other = generator.choice([atom for atom in heads if atom != head])
                labels = [{head: None}] * 3 + [{head: 0.6}, {head: 0.25, other: generator.choice([0.45, 0.75])}]
                clauses.append(Clause(generator.choice(labels), body, stratum))
            atoms = atoms + heads
        if prod(len(clause.list_outcomes()) for clause in clauses) <= max_worlds:
            return clauses, atoms


def enumerate_worlds(clauses):
    """Yield the probability and the true atoms of each total choice."""
    for outcomes in product(*(clause.list_outcomes() for clause in clauses)):
        model = set()
        for stratum in sorted({clause.stratum for clause in clauses}):
            rules = [(h, c.body) for c, (h, _) in zip(clauses, outcomes, strict=True) if h and c.stratum == stratum]
            while added := {head for head, body in rules if is_satisfied(body, model)} - model:
                model |= added
        yield prod(probability for _, probability in outcomes), model


def is_satisfied(literals, model):
    return all((literal.removeprefix("\\+") in model) != literal.startswith("\\+") for literal in literals)


def draw_evidence(seed, atoms):
    generator = random.Random(seed)
    return [generator.choice(["", "\\+"]) + atom for atom in generator.sample(atoms, seed % 3)]


def enumerate_marginals(clauses, atoms, evidence=()):
    """Return the probability of each of `atoms` given `evidence`, or None if the evidence is inconsistent."""
    worlds = [(weight, model) for weight, model in enumerate_worlds(clauses) if is_satisfied(evidence, model)]
    total = sum(weight for weight, _ in worlds)
    return {atom: sum(weight for weight, model in worlds if atom in model) / total for atom in atoms} if total else None


def format_program(clauses, queries=(), evidence=()):
    lines = [*map(str, clauses), *(f"query({atom})." for atom in queries)]
    return "\n".join([*lines, *(f"evidence({literal})." for literal in evidence), ""])


def generate_decision_problem(seed):
    """Return the text of a program with decisions, and the expected utility of each consistent strategy."""
    generator = random.Random(seed)
    clauses, atoms = generate_clauses(seed, max_worlds=200)
    clauses, decisions = clauses[3:], atoms[:4]  # The facts and the first disjunction become decisions.
    utilities = {generator.choice(["", "\\+"]) + atom: generator.randint(-9, 9) for atom in atoms}
    evidence = draw_evidence(seed, atoms[4:])[:1]
    text = "?::f0. ?::f1. ?::c0; ?::c1.\n" + format_program(clauses, (), evidence)
    text += "".join(f"utility({literal},{value}).\n" for literal, value in utilities.items())
    expected = {}
    for selected in product(["f0", None], ["f1", None], decisions[2:]):
        marginals = enumerate_marginals([Clause({a: None}) for a in selected if a] + clauses, atoms, evidence)
        if marginals is not None:
            marginals |= {f"\\+{atom}": 1 - probability for atom, probability in marginals.items()}
            expected[frozenset(selected) - {None}] = sum(marginals[key] * value for key, value in utilities.items())
    return text, expected


def ends_in_contradiction(body):
    last_literals = sorted(list(dict.fromkeys(reversed(body)))[:2], key=len)
    return len(last_literals) == 2 and last_literals[1] == f"\\+{last_literals[0]}"


def find_relevant_clauses(clauses, atoms):
    """Return the clauses for `atoms` that ProbLog grounds: their positive literals have a proof."""
    possible, clauses = set(), [clause for clause in clauses if not ends_in_contradiction(clause.body)]
    while True:
        firing = [c for c in clauses if all(literal in possible or literal[0] == "\\" for literal in c.body)]
        if not (added := {head for clause in firing for head in clause.heads} - possible):
            return [clause for clause in firing if clause.heads.keys() & set(atoms)]
        possible |= added
