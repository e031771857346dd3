"""Learning for accuracy, beside ProbFOIL: accuracy, number of rules, time and memory.

    python benchmarks/accuracy.py --data DIR --ml100k DIR [--only family comedy_10x10 ...] [--no-peer]

--data holds probfoil/ with ProbFOIL's family and surfing examples and the NELL sports facts. --ml100k holds
comedy_10x10.pl and comedy_943x1682.pl, cut from MovieLens 100K. Needs `pip install probfoil`.

Every run is a fresh process on one thread. Stock ProbLog scores the printed rules of both learners. "learn" is the
CPU time from loaded files to finished theory, and "process" the wall time of the whole process. ProbFOIL takes
minutes on family_prob, and gets --peer-limit seconds on each large task.
"""

import argparse
import gzip
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from threading import Timer
from typing import NamedTuple

from problog import get_evaluatable
from problog.engine import DefaultEngine
from problog.logic import Clause, Term
from problog.program import PrologString

LOGICREC_SCRIPT = """
import json, sys, time
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.problog import client  # Loaded on first use otherwise, which would count as learning time.
from logicrec.inference.engine import Engine
from logicrec.learning.accuracy import AccuracyOptions, learn_theory
kb = KnowledgeBase.load(*sys.argv[2:])
options, start = AccuracyOptions(**json.loads(sys.argv[1])), time.process_time()
theory = learn_theory(Engine(kb), kb.settings.targets[0], kb.settings.modes, options)
seconds = time.process_time() - start
print(json.dumps({"rules": list(map(str, theory.rules)), "seconds": seconds, "constant": theory.constant_weight}))
"""
PROBFOIL_SCRIPT = """
import json, sys, time
from problog.program import PrologFile
from probfoil.data import DataFile
from probfoil.probfoil import ProbFOIL2
data, options = DataFile(*map(PrologFile, sys.argv[2:])), json.loads(sys.argv[1])
start = time.process_time()
theory = ProbFOIL2(data, l=options.get("length"), p=options.get("significance"), symmetry_breaking=False).learn()
seconds = time.process_time() - start
print(json.dumps({"rules": [f"{rule}." for rule in theory.to_clauses(theory.target.functor)[1:]], "seconds": seconds}))
"""
NELL_SETTINGS = """
mode(athleteplaysforteam(+,-)). mode(athleteledsportsteam(+,-)).
mode(athleteplaysinleague(+,-)). mode(athleteplaysinleague(+,c)).
mode(teamplayssport(+,+)). mode(teamplayssport(-,+)).
mode(teamplaysinleague(+,+)). mode(teamplaysinleague(+,-)). mode(teamplaysinleague(-,+)).
mode(teamplaysagainstteam(+,-)). mode(teamalsoknownas(+,-)).
example_mode(auto).
"""
LARGE_TASK_OPTIONS = {"length": 3, "significance": 0.99}
TASKS = ["family", "family_prob", "surfing", "comedy_10x10", "comedy_943x1682", "comedy_held_out", "nell"]


class Task(NamedTuple):
    program: str
    options: dict
    test_program: str | None = None
    """Where the examples to score are, if not in the program."""
    is_large: bool = False


def build_task(name, data, ml100k):
    if name.startswith("comedy"):
        small = name == "comedy_10x10"
        program = (ml100k / ("comedy_10x10.pl" if small else "comedy_943x1682.pl")).read_text()
        if name != "comedy_held_out":
            return Task(program, {"length": 2} if small else LARGE_TASK_OPTIONS, is_large=not small)
        # Every fifth user is held out. Learning sees none of their ratings; scoring reads their other films.
        rating = r"(?m)^.*::like\w+\(u\d*[{}],.*\n"
        return Task(
            re.sub(rating.format("05"), "", program),
            LARGE_TASK_OPTIONS,
            re.sub(rating.format("1-46-9"), "", program),
            True,
        )
    probfoil_directory = data / "probfoil"
    if name == "nell":
        facts = gzip.decompress((probfoil_directory / "nell_sports.pl.gz").read_bytes()).decode()
        program = facts + NELL_SETTINGS
        return Task(program, {"length": 4, "significance": 0.99}, is_large=True)
    files = ["surfing.data"] if name == "surfing" else ["family.settings", f"{name}.data"]
    return Task("\n".join((probfoil_directory / file).read_text() for file in files), {})


def run_learner(script, task, timeout=None):
    """Return a learner's JSON output with the wall time and peak memory of its process, or None after `timeout`."""
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "task.pl"
        path.write_text(task.program)
        command, start = [sys.executable, "-c", script, json.dumps(task.options), path], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | threads) as process:
            timer = Timer(timeout or 1e6, process.kill)
            timer.start()
            try:
                output = process.stdout.read()
                _, status, usage = os.wait4(process.pid, 0)
            finally:
                timer.cancel()
    wall = time.perf_counter() - start
    if status and timeout and wall >= timeout:
        return None
    if status:
        sys.exit("a learner failed")
    return json.loads(output) | {"wall": wall, "mb": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)}


class ProblogScorer:
    """Scores rules with stock ProbLog, as one minus the mean absolute error. No body here names the target."""

    def __init__(self, program):
        self.engine = DefaultEngine()
        self.database = self.engine.prepare(PrologString(program))
        name, arity = self.list_answers("learn", 1)[0][0].args
        self.name, self.examples = str(name), self.list_answers(str(name), int(arity))
        self.labels = self.compute_probabilities(self.database, self.name, self.examples)
        if re.search(r"^example_mode\(auto\)", program, re.M):
            values, types = {}, {}
            for (base,) in self.list_answers("base", 1):
                types[base.functor] = base.args
                for row in self.list_answers(base.functor, base.arity):
                    for kind, value in zip(base.args, row, strict=True):
                        values.setdefault(kind, {})[value] = None
            self.examples = list(itertools.product(*(values[kind] for kind in types[self.name])))

    def list_answers(self, name, arity):
        return [tuple(row) for row in self.engine.query(self.database, Term(name, *[None] * arity))]

    def compute_probabilities(self, database, name, examples):
        probabilities = {}
        for example in examples:
            formula = self.engine.ground_all(database, queries=[query := Term(name, *example)])
            probabilities[example] = get_evaluatable("sdd").create_from(formula).evaluate().get(query, 0.0)
        return probabilities

    def score_rules(self, rules):
        database = self.database.extend()
        for clause in PrologString("\n".join(rules)):
            head, body = (clause.head, clause.body) if isinstance(clause, Clause) else (clause, Term("true"))
            database += Clause(Term("predicted", *head.args, p=head.probability), body)
        return self.score_predictions(
            self.compute_probabilities(database, "predicted", self.examples if rules else []).get
        )

    def score_predictions(self, predict):
        errors = [abs((predict(example) or 0.0) - self.labels.get(example, 0.0)) for example in self.examples]
        return 1 - sum(errors) / len(errors)


def print_row(task, learner, result, scorer, note=""):
    accuracy = f"{scorer.score_rules(result['rules']):.6f}" if scorer else "-"
    figures = f"{len(result['rules']):5} {result['seconds']:10.3f} {result['wall']:10.2f} {result['mb']:6.0f}"
    print(f"{task:16} {learner:9} {accuracy:>9} {figures}  {note}", flush=True)


def measure_task(name, task, arguments):
    runs = [run_learner(LOGICREC_SCRIPT, task) for _ in range(1 if task.is_large else arguments.runs)]
    best_run = runs[0] | {key: min(result[key] for result in runs) for key in ("seconds", "wall")}
    has_peer = not arguments.no_peer and name != "comedy_held_out"
    peer = run_learner(PROBFOIL_SCRIPT, task, arguments.peer_limit if task.is_large else None) if has_peer else None
    # Stock ProbLog needs minutes for all examples of a large task.
    is_scored = not task.is_large or task.test_program or arguments.score_large
    scorer = ProblogScorer(task.test_program or task.program) if is_scored else None
    print_row(
        name, "logicrec", best_run, scorer, f"{peer['seconds'] / best_run['seconds']:,.0f}x faster" if peer else ""
    )
    if peer:
        print_row(name, "ProbFOIL", peer, scorer)
    elif has_peer:
        print(f"{name:16} {'ProbFOIL':9} no result in {arguments.peer_limit:g} s")
    if scorer:
        print(f"{name:16} {'constant':9} {scorer.score_predictions(lambda _: best_run['constant']):9.6f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--ml100k", type=Path)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--runs", type=int, default=3, help="of logicrec on each small task; the best counts")
    parser.add_argument("--peer-limit", type=float, default=60)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--score-large", action="store_true", help="score the training examples of large tasks too")
    arguments = parser.parse_args()
    for name in arguments.only:
        if getattr(arguments, flag := "ml100k" if name.startswith("comedy") else "data") is None:
            parser.error(f"{name} needs --{flag}")
    print(f"{'task':16} {'learner':9} {'accuracy':>9} {'rules':>5} {'learn s':>10} {'process s':>10} {'MB':>6}")
    for name in arguments.only:
        measure_task(name, build_task(name, arguments.data, arguments.ml100k), arguments)


if __name__ == "__main__":
    main()
