"""Large integers and long floats compare and unify as in stock ProbLog."""

import numpy as np
import pytest
from oracles import run_stock_problog

import logicrec as lr
from logicrec.data.rounding import round_arguments
from logicrec.inference.problog import client
from logicrec.logic.constants import encode_number, round_argument

LONG_FLOAT = "0.30000000000000004"
COMPARISONS = "".join(
    f"c({index},X,Y) :- a(X), b(Y), X {operator} Y.\n"
    for index, operator in enumerate(["<", "=<", ">", ">=", "=:=", "=\\="])
)


def run_query(text):
    return lr.query(lr.KnowledgeBase.parse(text))


@pytest.mark.parametrize(
    "text",
    [
        "q :- 9007199254740993 > 9007199254740992.0. query(q).",
        f"f({LONG_FLOAT}). q :- X is 0.1+0.2, f(X). query(q).",
        f"f(0.3). q :- f({LONG_FLOAT}). r :- f(X), X >= {LONG_FLOAT}. query(q). query(r). query(f({LONG_FLOAT})).",
        f"f(1). f({LONG_FLOAT}). f(g({LONG_FLOAT})). q :- f(0.3), f(g(0.3)). query(q). query(f(_)).",
        "a(9007199254740993). a(-9007199254740993). b(9007199254740992.0). b(-9007199254740992.0).\n"
        f"{COMPARISONS} query(c(_,_,_)).",
        f"a(18446744073709551617). a(1.5). b(18446744073709551616.0). b(2). {COMPARISONS} query(c(_,_,_)).",
        "a(9007199254740993). q(Y) :- a(X), Y is X/3. r(Y) :- a(X), Y is max(9007199254740992.0,X).\n"
        "query(q(_)). query(r(_)).",
        "".join(f"f(a,{index}.1).\n" for index in range(2000))
        + f"f(a,{LONG_FLOAT}).\nq :- X is 0.1+0.2, f(a,X). query(q).",
    ],
    ids=range(8),
)
def test_the_engine_equals_stock_problog(text, monkeypatch):
    monkeypatch.setattr(client, "run_problog", lambda *_, **__: pytest.fail("ProbLog was run"))
    expected = run_stock_problog(text)
    assert set(expected.values()) == {1.0}
    assert run_query(text) == expected


def test_a_general_clause_rounds_arguments_and_keeps_small_probabilities():
    text = f"q :- X is 0.1+0.2, (X = {LONG_FLOAT}; fail). w(1.0e-20). P::r :- w(P). query(q). query(r)."
    assert run_query(text) == pytest.approx({"q": 1.0, "r": 1e-20}, rel=1e-9, abs=0)


def test_columns_and_single_constants_round_alike():
    generator = np.random.default_rng(0)
    values = generator.normal(size=5000) * 10.0 ** generator.integers(-12, 3, 5000)
    assert list(map(encode_number, round_arguments(values).tolist())) == [
        round_argument(encode_number(v)) for v in values.tolist()
    ]
