"""ProbLog's tasks beside stock ProbLog: whole-process times, and agreement on seeded random programs.

python benchmarks/problog_tasks.py [--timeout SECONDS] [--seeds N] [--only query|lfi|agreement] [MORE.pl ...]

The programs are generated. Files on the command line, such as Bayesian networks, are timed too. Times are processor
seconds of the whole process and its children.
"""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import product
from math import isclose
from pathlib import Path
from tempfile import TemporaryDirectory

from problog import get_evaluatable
from problog.errors import ProbLogError
from problog.formula import LogicDAG
from problog.learning.lfi import run_lfi
from problog.logic import Term
from problog.program import PrologString
from problog.sdd_formula import SDD
from problog.tasks.dtproblog import dtproblog
from problog.tasks.mpe import mpe_maxsat

import logicrec as lr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import random_ground_programs as programs

SMOKERS = """{}::stress(X) :- person(X).
{}::influences(X,Y) :- person(X), person(Y).
smokes(X) :- stress(X).
smokes(X) :- friend(X,Y), influences(Y,X), smokes(Y).
{}::asthma(X) :- smokes(X).
"""
ALARM = """{}::burglary. {}::earthquake.
{}::alarm :- burglary. {}::alarm :- earthquake.
person(ann). person(bob). person(cy). person(dee). person(eve). person(flo).
{}::calls(X) :- person(X), alarm.
"""


def generate_hmm(step_count: int) -> str:
    generator, text = random.Random(0), "0.5::s(0,a); 0.3::s(0,b); 0.2::s(0,c).\n"
    for state, row, emission in [("a", (0.7, 0.2, 0.1), 0.9), ("b", (0.1, 0.8, 0.1), 0.2), ("c", (0.3, 0.3, 0.4), 0.5)]:
        text += "{}::s(T,a); {}::s(T,b); {}::s(T,c) :- T > 0, U is T-1, s(U,{}).\n".format(*row, state)
        text += f"{emission}::o(T,x); {1 - emission:.1f}::o(T,y) :- s(T,{state}).\n"
    text += "".join(f"evidence(o({step},{generator.choice('xy')}),true).\n" for step in range(step_count))
    return text + f"query(s({step_count - 1},a)).\n"


def generate_grid(size: int) -> str:
    pairs = [(x, y, x + dx, y + 1 - dx) for x, y, dx in product(range(size), range(size), (1, 0))]
    text = "".join("0.6::e(n{}_{},n{}_{}).\n".format(*pair) for pair in pairs if max(pair) < size)
    return text + f"path(X,Y) :- e(X,Y).\npath(X,Y) :- e(X,Z), path(Z,Y).\nquery(path(n0_0,n{size - 1}_{size - 1})).\n"


def generate_friends(person_count: int, friend_count: int) -> str:
    generator, text = random.Random(0), ""
    for person in range(person_count):
        friends = generator.sample([other for other in range(person_count) if other != person], friend_count)
        text += f"person({person}).\n" + "".join(f"friend({person},{friend}).\n" for friend in friends)
    return text


def time_command(arguments: list[object], timeout: float, directory: Path) -> tuple[str, str]:
    """Run `python -m` with `arguments`, and return a table cell with its processor seconds, and its output."""
    start, command = sum(os.times()[2:4]), [sys.executable, "-m", *map(str, arguments)]
    environment = os.environ | {"TMPDIR": str(directory)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, start_new_session=True, env=environment
    ) as process:
        try:
            output = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return f"> {timeout:g} (wall)", ""
    return ("failed", "") if process.returncode else (f"{sum(os.times()[2:4]) - start:.2f}", output)


def compare_queries(directory: Path, extra_paths: list[Path], timeout: float) -> None:
    smokers = SMOKERS.format(0.3, 0.2, 0.4) + "evidence(smokes(1),true).\nquery(asthma(0)).\n"
    texts = {"hmm30": generate_hmm(30), "hmm1000": generate_hmm(1000), "grid7": generate_grid(7)}
    texts |= {f"smokers12, {count} friends": smokers + generate_friends(12, count) for count in (2, 3, 4)}
    texts = {path.stem: path.read_text() for path in extra_paths} | texts
    print("| Program | Probability | logicrec | ProbLog, SDD | ProbLog, d-DNNF |\n|---|---|---|---|---|")
    for name, text in texts.items():
        (path := directory / "program.pl").write_text(text)
        cell, output = time_command(["logicrec", "query", path, "--format", "json"], timeout + 60, directory)
        probability, cells = next(iter(json.loads(output).values())), [cell]
        for compiler in ("sdd", "ddnnf"):
            is_available = compiler != "sdd" or SDD.is_available()
            arguments: list[object] = ["problog", path, "-k", compiler]
            cell, output = time_command(arguments, timeout, directory) if is_available else ("not installed", "")
            is_equal = not output or isclose(float(output.split()[1]), probability, rel_tol=1e-6)
            cells.append(cell if is_equal else f"{cell} (differs: {output.split()[1]})")
        print(f"| {name} | {probability:.6f} | {' | '.join(cells)} |", flush=True)


def compare_lfi(directory: Path, timeout: float) -> None:
    friends = generate_friends(4, 2)
    cases = {
        "alarm": (ALARM, (0.3, 0.2, 0.9, 0.4, 0.7), ["burglary", "earthquake", "alarm", "calls(_)"]),
        "smokers4": (SMOKERS + friends, (0.3, 0.2, 0.4), ["smokes(_)", "asthma(_)"]),
    }
    print("| 2,000 interpretations, 60% observed | logicrec | Learned | problog lfi | Learned |\n|---|---|---|---|---|")
    for name, (template, labels, goals) in cases.items():
        kb = lr.KnowledgeBase.parse(template.format(*labels) + "".join(f"query({goal}).\n" for goal in goals))
        generator = random.Random(0)
        blocks = [
            "".join(f"evidence({a},{str(value).lower()}).\n" for a, value in sample.items() if generator.random() < 0.6)
            for sample in lr.sample_worlds(kb, 2000)
        ]
        (program := directory / "program.pl").write_text(template.format(*["t(0.5)"] * len(labels)))
        (evidence := directory / "evidence.pl").write_text("-----\n".join(blocks))
        cells = []
        for package in ("logicrec", "problog"):
            cell, output = time_command([package, "lfi", program, evidence], timeout, directory)
            numbers = re.findall(r"(?<![\d.-])0\.\d+", output)[: len(labels)]
            cells += [cell, " ".join(f"{float(number):.4f}" for number in numbers)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def check_program(seed: int) -> Iterator[tuple[str, bool]]:
    """Yield the name of each comparison on the random programs of `seed`, and whether the results are equal."""
    clauses, atoms = programs.generate_clauses(seed)
    evidence = programs.draw_evidence(seed, atoms)
    text, expected = (
        programs.format_program(clauses, atoms, evidence),
        programs.enumerate_marginals(clauses, atoms, evidence),
    )
    if expected is not None:
        kb = lr.KnowledgeBase.parse(text)
        actual = lr.query(kb)
        yield "query, enumeration", all(isclose(actual[a], expected[a], abs_tol=1e-12) for a in atoms)
        stock = get_evaluatable().create_from(PrologString(text)).evaluate()
        yield "query, ProbLog", all(isclose(actual[str(a)], p, abs_tol=1e-9) for a, p in stock.items())
        worlds = programs.enumerate_worlds(programs.find_relevant_clauses(clauses, atoms))
        probability = lr.find_mpe(kb).probability
        yield "mpe, enumeration", isclose(probability, max(w for w, m in worlds if programs.is_satisfied(evidence, m)))
        # Stock ProbLog's MPE fails on a query without a proof.
        text = programs.format_program(clauses, [atom for atom in atoms if expected[atom]], evidence)
        formula = LogicDAG.createFrom(PrologString(text), avoid_name_clash=True, label_all=True)
        probability = lr.find_mpe(lr.KnowledgeBase.parse(text)).probability
        yield "mpe, ProbLog", isclose(probability, mpe_maxsat(formula)[0], rel_tol=1e-6)
    text, utilities = programs.generate_decision_problem(seed)
    if utilities:
        utility = lr.choose_decisions(lr.KnowledgeBase.parse(text)).expected_utility
        yield "decisions, enumeration", isclose(utility, max(utilities.values()), abs_tol=1e-9)
        if "evidence" not in text:  # Stock ProbLog stops at a strategy that contradicts the evidence.
            yield "decisions, ProbLog", isclose(utility, dtproblog(PrologString(text))[1], abs_tol=1e-6)
    if not seed % 10:
        yield "lfi, ProbLog", check_lfi(seed)


def check_lfi(seed: int) -> bool:
    """Return whether both systems learn the same probabilities for random labels of the alarm program."""
    generator = random.Random(seed)
    text = ALARM.format(*(round(generator.uniform(0.3, 0.7), 2) for _ in range(5)))
    samples = lr.sample_worlds(
        lr.KnowledgeBase.parse(text + "query(burglary). query(earthquake). query(alarm)."), 200, seed=seed
    )
    examples = [
        {atom: sample[atom] for atom in generator.sample(list(sample), generator.randint(2, 3))} for sample in samples
    ]
    text = ALARM.format(*["t(0.5)"] * 4, 0.5)
    learned = lr.learn_parameters(lr.KnowledgeBase.parse(text), examples).probabilities
    _, weights, *_ = run_lfi(PrologString(text), [[(Term(a), v) for a, v in example.items()] for example in examples])
    return all(isclose(p, weight, abs_tol=1e-3) for (_, p), weight in zip(learned, weights, strict=True))


def compare_random_programs(seed_count: int) -> None:
    totals: Counter[str] = Counter()
    differences: dict[str, list[int]] = {}
    for seed in range(seed_count):
        try:
            for name, is_equal in check_program(seed):
                totals[name] += 1
                differences.setdefault(name, []).extend([] if is_equal else [seed])
        except ProbLogError as error:
            print(f"Seed {seed}: stock ProbLog raised {type(error).__name__}", file=sys.stderr)
    print("| Task, oracle | Equal | Seeds that differ |\n|---|---|---|")
    for name, seeds in differences.items():
        print(f"| {name} | {totals[name] - len(seeds)} of {totals[name]} | {' '.join(map(str, seeds))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--timeout", type=float, default=120)
    parser.add_argument("--seeds", type=int, default=300)
    parser.add_argument("--only", choices=["query", "lfi", "agreement"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as directory:
        if options.only in (None, "query"):
            compare_queries(Path(directory), options.paths, options.timeout)
        if options.only in (None, "lfi"):
            compare_lfi(Path(directory), options.timeout)
    if options.only in (None, "agreement"):
        compare_random_programs(options.seeds)


if __name__ == "__main__":
    main()
