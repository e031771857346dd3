"""Seeded random programs: facts, background rules over them, and a theory of `t/2`."""

import random
from itertools import product
from typing import NamedTuple

import numpy as np

from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.logic.terms import Literal, Predicate, Rule, Var

CONSTANTS = ["a", "b", "c"]
TARGET = Predicate("t", 2)
EXAMPLES = list(product(CONSTANTS, repeat=2))


class RandomProgram(NamedTuple):
    facts: list
    background: list
    theory: list

    def build_knowledge_base(self):
        kb = KnowledgeBase(rules=list(self.background))
        kb.symbols.intern_all(CONSTANTS)
        for predicate in dict.fromkeys(fact.head.predicate for fact in self.facts):
            predicate_facts = [fact for fact in self.facts if fact.head.predicate == predicate]
            columns = tuple(
                kb.symbols.intern_all(f.head.args[p] for f in predicate_facts) for p in range(predicate.arity)
            )
            weights = np.array([fact.probability for fact in predicate_facts])
            kb.relations[predicate] = Relation(columns, None if columns and (weights == 1).all() else weights)
        return kb

    def to_plain_rules(self):
        """Return an equivalent plain program in which `predicted_a_b` is the theory's prediction for `t(a,b)`."""
        rules = [*self.facts, *self.background]
        for example in EXAMPLES:
            name = "_".join(example)
            others = [e for e in EXAMPLES if e != example]
            rules += [Rule(Literal(f"other_{name}", e), (Literal("t", e),)) for e in others]
            rules.append(Rule(Literal(f"predicted_{name}"), (Literal("=", ("a", "b")),)))
            for rule in self.theory:
                values = dict(zip(rule.head.args, example, strict=True))
                values = {term: value for term, value in values.items() if isinstance(term, Var)}
                if rule.head.substitute(values).args == example:
                    body = [literal.substitute(values) for literal in rule.body]
                    body = [Literal(f"other_{name}", b.args, b.negated) if b.name == "t" else b for b in body]
                    rules.append(
                        Rule(Literal(f"predicted_{name}", (), rule.head.negated), tuple(body), rule.probability)
                    )
        return rules


def encode_examples(kb):
    return tuple(kb.symbols.intern_all(example[index] for example in EXAMPLES) for index in range(2))


def generate_program(seed, density=0.5):
    generator = random.Random(seed)
    predicates = [Predicate("e", 2), Predicate("f", 1), Predicate("g", 2), Predicate("z", 0), TARGET]
    facts, background = [], []
    for predicate in predicates:
        weights = generator.choice([[1.0], [0.3, 0.6, 1.0, 1.0], [0.0, 0.2, 0.5, 0.9, 1.0]])
        rows = list(product(CONSTANTS, repeat=predicate.arity))
        for row in generator.choices(rows, k=max(1, round(density * len(rows)))):
            facts.append(Rule(Literal(predicate.name, row), (), generator.choice(weights)))
    for predicate in [Predicate("p", 1), Predicate("q", 2)][: generator.randrange(3)]:
        for index in range(generator.randint(1, 3)):
            background.append(
                _generate_rule(generator, predicate, predicates, veto=index > 0 and generator.random() < 0.3)
            )
        if generator.random() < 0.3:
            facts.append(Rule(Literal(predicate.name, tuple(generator.choices(CONSTANTS, k=predicate.arity))), (), 0.4))
        predicates = [*predicates, predicate, predicate]
    theory = [
        _generate_rule(generator, TARGET, predicates, veto=index > 0 and generator.random() < 0.25, is_head_bound=True)
        for index in range(generator.randint(1, 3))
    ]
    return RandomProgram(facts, background, theory)


def _generate_rule(generator, head, predicates, veto, is_head_bound=False):
    variables = [Var(name) for name in "ABCD"]

    def draw_terms(count, choices):
        return tuple(
            generator.choice(choices if choices and generator.random() < 0.88 else CONSTANTS) for _ in range(count)
        )

    arguments = draw_terms(head.arity, variables[:2]) if generator.random() < 0.3 else tuple(variables[: head.arity])
    bound, body = [term for term in arguments if is_head_bound and isinstance(term, Var)], []
    for _ in range(generator.randint(1, 3)):
        kind, (name, arity) = generator.random(), generator.choice(predicates)
        if kind < 0.1 and bound:
            body.append(Literal(generator.choice(["=", "\\="]), draw_terms(2, bound)))
        elif kind < 0.35:
            body.append(Literal(name, draw_terms(arity, [*bound, Var("Free"), *variables[3:]]), negated=True))
        else:
            body.append(Literal(name, draw_terms(arity, variables)))
            bound += [var for var in body[-1].variables if var not in bound]
    if not is_head_bound:
        arguments = draw_terms(head.arity, [var for var in bound if var != variables[3]])
    return Rule(Literal(head.name, arguments, veto), tuple(body), generator.choice([1.0, 1.0, 0.5, 0.8]))
