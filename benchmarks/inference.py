"""Exact inference beside stock ProbLog, on generated ratings. Times are CPU seconds, with the program already read.

ProbLog answers a sample of the examples, since its time grows with their number; the table gives both per example.
"""

import argparse
import time

import numpy as np
from problog import get_evaluatable
from problog.engine import DefaultEngine
from problog.logic import Term
from problog.program import PrologString

from logicrec import KnowledgeBase
from logicrec.inference.engine import Engine
from logicrec.logic.parsing import parse_rules

FILMS, GENRES, RATINGS_A_USER = 1000, 12, 40
THEORIES = {
    "liked a genre": "0.05::t(U,I) :- like(U,F), genre(F,g0).",
    "shared genre": "0.02::t(U,I) :- like(U,F), genre(F,G), genre(I,G).",
    "three rules and a veto": "0.05::t(U,I) :- like(U,F), genre(F,g0). 0.1::t(U,I) :- like(U,F), genre(F,g1), "
    "genre(I,g1). 0.1::t(U,I) :- genre(I,g2). 0.02::\\+t(U,I) :- like(U,F), genre(F,g3).",
    "two uncertain literals": "0.01::t(U,I) :- like(U,F), genre(F,g0), like(U,H), genre(H,g1).",
}


def generate_facts(users: int, generator: np.random.Generator) -> str:
    lines = [f"genre(f{film},g{genre})." for film in range(FILMS) for genre in set(generator.integers(GENRES, size=2))]
    for user in range(users):
        films = generator.choice(FILMS, RATINGS_A_USER, replace=False)
        lines += [f"{generator.integers(1, 6) / 5}::like(u{user},f{film})." for film in films]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=500)
    parser.add_argument("--examples", type=int, default=20_000)
    parser.add_argument("--sample", type=int, default=20, help="how many of the examples ProbLog answers")
    options, generator = parser.parse_args(), np.random.default_rng(0)
    facts = generate_facts(options.users, generator)
    kb, problog = KnowledgeBase.parse(facts), DefaultEngine()
    database = problog.prepare(PrologString(facts))
    users = [f"u{user}" for user in generator.integers(options.users, size=options.examples)]
    films = [f"f{film}" for film in generator.integers(FILMS, size=options.examples)]
    examples = kb.symbols.intern_all(users), kb.symbols.intern_all(films)
    queries = [Term("t", Term(user), Term(film)) for user, film in zip(users[: options.sample], films, strict=False)]
    print(f"{'theory':24}{'logicrec us':>13}{'ProbLog us':>13}{'ratio':>9}{'largest difference':>20}")
    for name, theory in THEORIES.items():
        rules, extended = parse_rules(theory), database.extend()
        for clause in PrologString(theory):
            extended += clause
        start = time.process_time()
        actual = Engine(kb).probabilities(rules, examples)
        logicrec_time, start = (time.process_time() - start) / options.examples, time.process_time()
        formulas = (problog.ground_all(extended, queries=[query]) for query in queries)
        expected = [sum(get_evaluatable("sdd").create_from(formula).evaluate().values()) for formula in formulas]
        problog_time = (time.process_time() - start) / len(queries)
        difference = np.abs(actual[: len(queries)] - expected).max()
        print(
            f"{name:24}{logicrec_time * 1e6:13.2f}{problog_time * 1e6:13.0f}"
            f"{problog_time / logicrec_time:9.0f}{difference:20.1e}"
        )


if __name__ == "__main__":
    main()
