"""Input past a limit of `docs/limits.md` is refused, by a command that may use 1 GB and 15 s of processor time."""

import gzip
import os
import subprocess
import sys

import pytest

import logicrec as lr
from logicrec.common.errors import LimitError
from logicrec.inference import query as queries
from logicrec.inference.engine import Engine
from logicrec.logic.terms import Predicate

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from logicrec.cli import main
main()
"""
NUMBERS = "".join(f"n({number}).\n" for number in range(1000))
MODEL = NUMBERS + "base(l(user,item)). learn(l/2). l(u,a). l(v,b). 0.1::l(U,I) :- l(_,I)."
QUERY, RECOMMEND = ["query", "in.pl", "--time-limit", "20"], ["recommend", "in.pl", "--user", "u"]
CASES = {
    "nesting": (f"p({'f(' * 100_000}a{')' * 100_000}).", QUERY, "nested more than 500 deep"),
    "operators": ("q :- " + "p, " * 100_000 + "p.", QUERY, "more than 4,000 operators"),
    "digits": (f"p({'9' * 100_000}).", QUERY, "a number is too large"),
    "a power": ("p(9**(9**9)). q :- p(X), X > 1. query(q).", QUERY, "more than 4,000 digits"),
    "a power as a probability": ("(9**(9**9))::q. query(q).", QUERY, "not between 0 and 1"),
    "a shift": ("q(X) :- X is 1<<99999999999. query(q(_)).", QUERY, "more than 4,000 digits"),
    "groundings": (NUMBERS + "q(A,B,C) :- n(A), n(B), n(C). query(q(_,_,_)).", QUERY, "the limit is 20,000,000"),
    "time": ("n(0). n(Y) :- n(X), Y is X+1. query(n(_)).", [*QUERY[:-1], "1"], "the time limit is 1 s"),
    "examples": (
        NUMBERS + "base(t(a,a,a)). base(n(a)). mode(n(+)). learn(t/3). example_mode(auto). t(1,2,3).",
        ["learn", "in.pl"],
        "1,000,000,000 examples",
    ),
    "a formula": (MODEL, [*RECOMMEND, "--query", "(" * 9000 + "Pos(a)" + ")" * 9000], "more than 20 levels deep"),
    "a goal": (MODEL, [*RECOMMEND, "--where", "l(_,I), n(_), n(_), n(_)"], "the limit is 20,000,000"),
}


def run_until_refused(working_directory, arguments):
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, *arguments],
        cwd=working_directory,
        env=os.environ | threads,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2, result.stderr[-2000:]
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("case", CASES)
def test_input_past_a_limit_is_refused(case, tmp_path):
    program, arguments, cause = CASES[case]
    (tmp_path / "in.pl").write_text(program)
    assert cause in run_until_refused(tmp_path, arguments)


def test_a_line_of_two_gigabytes_is_refused(tmp_path):
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(b"user,item\nu,") + gzip.compress(b"a" * 2**22) * 500)
    assert "a line has more than" in run_until_refused(tmp_path, ["import", "--ratings", "m=in.csv.gz", "-o", "kb"])


def test_large_whole_numbers_within_the_limit_are_exact():
    program = "p(3**5000). q(Y) :- p(X), Y is X mod 1000003. r(Y) :- Y is (-1)**(10**30). query(q(_)). query(r(_))."
    assert lr.query(lr.KnowledgeBase.parse(program)) == {f"q({pow(3, 5000, 1000003)})": 1, "r(1)": 1}


def test_too_many_answers_are_refused(monkeypatch):
    monkeypatch.setattr(queries, "MAX_ANSWERS", 1000)
    with pytest.raises(LimitError, match="1,000,000 answers, and the limit is 1,000"):
        lr.query(lr.KnowledgeBase.parse(NUMBERS + "q(A,B) :- n(A), n(B). query(q(_,_))."), time_limit=20)


@pytest.mark.parametrize("levels", [150, 2000])
def test_deep_dependency_chains_are_evaluated(levels):
    kb = lr.KnowledgeBase.parse("0.5::p0.\n" + "".join(f"p{level + 1} :- p{level}.\n" for level in range(levels)))
    assert Engine(kb).answers(Predicate(f"p{levels}", 0)).weights == pytest.approx([0.5])
