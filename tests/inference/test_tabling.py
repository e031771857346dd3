"""The tabled grounder gives stock ProbLog's answers, and leaves to ProbLog what it cannot ground."""

import pytest
from oracles import run_stock_problog
from random_programs import generate_program

from logicrec import KnowledgeBase, LimitError
from logicrec.common.deadline import Deadline
from logicrec.inference.errors import UnsupportedProgramError
from logicrec.inference.grounding import tabling
from logicrec.inference.problog.exact import compute_answers

pytestmark = pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
EDGES = "0.5::e(a,b). 0.6::e(b,a). 0.7::e(b,c). 0.2::e(c,a). e(c,d). p(X,Y) :- e(X,Y). "


def solve_by_tabling(text):
    program = tabling.ground_by_tabling(KnowledgeBase.parse(text), Deadline())
    return {answer.text: answer.probability for answer in compute_answers(program, Deadline())}


@pytest.mark.parametrize(
    "text",
    [
        EDGES + "p(X,Y) :- p(X,Z), e(Z,Y). query(p(_,_)). evidence(p(c,b),false).",
        "0.5::p(a,b). 0.6::p(b,a). p(b,c). 0.9::p(X,Y) :- p(X,Z), p(Z,Y). q :- \\+p(a,c). query(q). query(\\+p(b,b)).",
        "n(0). stop(3). 0.9::n(Y) :- n(X), \\+stop(X), Y is X+1. query(n(_)).",
        "w(a,0.2). w(b,0.3). P::l(X); P/2::r(X) :- w(X,P). q :- l(_), r(_). query(q). query(l(X)) :- w(X,_).",
        "0.5::coin(_). 0.5::f. 0.5::f. q :- between(1,3,N), N =\\= 2, coin(N), f. query(q). evidence(\\+coin(3)).",
        "d(1). d(1.0). d('A b'). 0.5::q(X,Y) :- d(X), Y = X, X \\= 1, \\+ Y == 2. query(q(_,_)). query(d(7)).",
        "0.5::h(u,a). 0.5::h(u,b). g(u). 0.3::x(U); 0.3::y(U) :- h(U,_). z :- g(U), \\+x(U), \\+h(_,b). query(z).",
    ],
)
def test_answers_equal_problog(text):
    assert solve_by_tabling(text) == pytest.approx(run_stock_problog(text))


def test_random_relational_programs_equal_problog():
    compared_count = 0
    for seed in range(25):
        facts, background, theory = generate_program(seed)
        text = "\n".join(str(rule) for rule in facts + background + theory if not rule.head.negated)
        text += "\nquery(t(a,b)). query(t(c,c))."
        try:
            actual = solve_by_tabling(text)
        except UnsupportedProgramError:
            continue
        compared_count += 1
        assert actual == pytest.approx(run_stock_problog(text)), text
    assert compared_count >= 8


@pytest.mark.parametrize(
    "text",
    [
        "g(a). q(X) :- \\+g(X), X = b. query(q(_)).",
        "g(a). r(X,Y) :- g(X), \\+g(Y). q :- r(Z,Z). query(q).",
        "0.5::f. p :- f, \\+q. q :- \\+p. query(p).",
        "q(X) :- X is 1/0. query(q(_)).",
        "q :- missing. query(q).",
        "same(X,X). query(same(_,_)).",
        "0.5::g(a). query(g(X)) :- g(X).",
    ],
)
def test_programs_outside_its_scope_are_unsupported(text):
    with pytest.raises(UnsupportedProgramError):
        solve_by_tabling(text)


def test_an_infinite_grounding_stops_at_the_size_limit(monkeypatch):
    monkeypatch.setattr(tabling, "MAX_TABLE_ENTRIES", 1000)
    with pytest.raises(LimitError, match="more than 1,000 calls"):
        solve_by_tabling("n(0). n(Y) :- n(X), Y is X+1. query(n(_)).")
