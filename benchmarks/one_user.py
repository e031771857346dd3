"""One user's top 10 with reasons, beside stock ProbLog on the same learned rules and facts.

ProbLog gets the export of each item, which holds only the facts that the item's proofs read, and its time leaves out
parsing. It answers a sample of the catalogue, and the time is scaled to all of it. Both favour ProbLog.
"""

import argparse
import time

import numpy as np
from measuring import measure_best_time
from problog import get_evaluatable
from problog.engine import DefaultEngine
from problog.program import PrologString

import logicrec as lr


def solve_with_problog(program: str) -> tuple[float, float]:
    database = DefaultEngine().prepare(PrologString(program))
    start = time.perf_counter()
    (probability,) = get_evaluatable("sdd").create_from(database).evaluate().values()
    return probability, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--target")
    parser.add_argument("--users", type=int, default=5)
    parser.add_argument("--sample", type=int, default=20, help="how many random items ProbLog answers for each user")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    model = lr.load(arguments.model)
    domain = model.get_domain(arguments.target)
    model.recommend_all(target=domain.name, users=model.catalog.users.texts[:2])
    print(f"{'user':12}{'logicrec ms':>12}{'ProbLog s':>11}{'ratio':>10}{'largest relative difference':>30}")
    for user in rng.choice(model.catalog.users.texts[domain.histories.lengths > 0], arguments.users, replace=False):
        logicrec_seconds = measure_best_time(lambda user=user: model.recommend(user, target=domain.name))
        sample = rng.choice(domain.items.texts, arguments.sample, replace=False)
        problog_seconds = np.mean(
            [solve_with_problog(model.export(user, item, target=domain.name))[1] for item in sample]
        )
        differences = [
            abs(solve_with_problog(model.export(user, item.item_id, target=domain.name))[0] / item.probability - 1)
            for item in model.recommend(user, target=domain.name)
        ]
        problog_seconds *= len(domain.items)
        print(
            f"{user:12}{logicrec_seconds * 1000:12.1f}{problog_seconds:11.0f}"
            f"{problog_seconds / logicrec_seconds:10,.0f}{max(differences):30.1e}",
            flush=True,
        )


if __name__ == "__main__":
    main()
