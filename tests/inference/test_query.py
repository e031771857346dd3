import json
import subprocess
from fractions import Fraction
from itertools import permutations

import pytest
from click.testing import CliRunner
from oracles import enumerate_probabilities, run_stock_problog

import logicrec
from logicrec import InputError, KnowledgeBase, LimitError
from logicrec.cli import main
from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.formula import CircuitSizeError
from logicrec.inference.problog import client
from logicrec.inference.problog.bounds import Bounds, compute_bounds
from logicrec.inference.problog.worker import serialize_ground_program
from logicrec.logic.parsing import parse_rules

pytestmark = pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
PATHS = "\npath(X,Y) :- edge(X,Y). path(X,Y) :- edge(X,Z), path(Z,Y).\n"


def run_query(text, **options):
    return logicrec.query(KnowledgeBase.parse(text), **options)


def format_clique(size):
    return "".join(f"0.5::edge({a},{b}).\n" for a, b in permutations(range(1, size + 1), 2))


@pytest.fixture
def forbid_problog(monkeypatch):
    monkeypatch.setattr(client, "run_problog", lambda *_, **__: pytest.fail("ProbLog was run"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.3::x. 0.5::y. q :- ((\\+y,y),x). query(q).", {"q": 0.0}),
        ("f(u,a). f(u,b). 0.5::l(U) :- f(U,X). query(l(u)).", {"l(u)": 0.75}),
        ("0.5::f. 0.5::q :- f. 0.5::q :- f. query(q).", {"q": 0.375}),
        ("1.0e-20::a. 1.0e-30::b. q :- a, b. q :- b, a. query(q).", {"q": 1e-50}),
        ("1.0e-20::f(a). 0.5::g(a,1). 0.5::g(a,2). q :- f(X), g(X,_). query(q).", {"q": 0.75e-20}),
    ],
)
def test_probabilities_equal_closed_form_values(text, expected, forbid_problog):
    assert run_query(text) == pytest.approx(expected, rel=1e-9, abs=0)
    worlds = enumerate_probabilities(parse_rules(text.partition("query(")[0]), ["u", "a", "b", "1", "2"])
    assert {atom: worlds.get(atom, 0.0) for atom in expected} == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    "text",
    [
        "f(u,a). f(u,a). 0.5::l(U) :- f(U,X). query(l(u)).",
        "0.5::f(u,a). 0.5::f(u,a). f(u,b). 0.5::l(U) :- f(U,_). query(l(_)). query(l(v)).",
        "g(u). f(a). f(b). 0.5::h(u,a). 0.5::h(u,b). 0.5::l(U) :- g(U), \\+h(U,X), f(X). query(l(u)).",
        "g(u,0.2). g(u,0.3). P::\\+l(U) :- g(U,P). 0.4::l(u). q :- l(u). query(l(u)). query(q).",
        "0.0::g(a). g(b). q(X) :- g(X). query(q(_)). query(g(_)). query(g(c)).",
        "g(1). h(1.0). q :- g(X), h(X). r :- g(X), h(Y), X =:= Y. s :- 1 is 1.0. query(q). query(r). query(s).",
        "g('A b'). g(\"s\"). g([a,b]). g(f(a,'B')). g(-1). g(1.50). g(0.00001). query(g(_)).",
        "g(a). q(X) :- \\+g(X). query(q(b)). query(q(a)).",
        "n(1). n(5). big(X) :- X > 3. 0.5::q(X) :- n(X), big(X). query(q(_)).",
        "n(0). n(2). some(2). q(Y) :- n(X), some(X), Y is 1/X. query(q(_)).",
        "d(a). d(b). 0.2::p(a). query(p(X)) :- d(X).",
        "d(a). d(b). q(X,Y) :- X = Y, d(Y). r(X) :- X = new. query(q(_,_)). query(r(_)).",
        "edge(a,b). edge(b,c). edge(c,a). edge(c,d). 0.5::q(X) :- path(X,d). query(q(_)). query(path(d,a))." + PATHS,
        "r(a,b). r(b,c). edge(X,Y) :- r(X,Y). 1.0::\\+edge(b,Y) :- r(b,Y). query(path(a,c)). query(path(a,b))." + PATHS,
        "s(0,1). s(1,2). s(2,3). ev(0). ev(Y) :- od(X), s(X,Y). od(Y) :- ev(X), s(X,Y). query(ev(_)). query(od(_)).",
        "w(a,3,7). w(b,1,2). P::l :- w(_,Place,Count), P is 1-exp(-0.04*Place**(-1.2)*Count**0.9). query(l).",
    ],
)
def test_the_engine_alone_equals_problog(text, forbid_problog):
    assert run_query(text) == pytest.approx(run_stock_problog(text))


@pytest.mark.parametrize("numbers", [[1, 2, 7], [0.5, 2.25, 0.1], [1, 0.3, 7], [123456789012345678, 3]])
def test_arithmetic_equals_problog(numbers, forbid_problog):
    expressions = ["X+Y", "X*Y-1", "X/Y", "-X//Y", "-X mod Y", "X**2", "X**(-1)", "min(X,Y)", "max(X,2)", "abs(-X)"]
    expressions += ["floor(X/Y)", "round(X)", "sqrt(X)", "pi*X", "0.1+0.2", "float(X)", "sign(X-Y)"]
    text = "".join(f"n(a,b,{number}).\n" for number in numbers) + "query(v(_,_))."
    text += "".join(f"\nv({i},Z) :- n(_,_,X), n(_,_,Y), Z is {e}." for i, e in enumerate(expressions))
    assert run_query(text) == run_stock_problog(text)


@pytest.mark.parametrize(
    "text",
    [
        format_clique(3) + PATHS + "query(path(1,_)).",
        "0.3::c(r); 0.5::c(g). 0.5::x. q :- c(r). q :- c(g), x. evidence(q). query(c(_)). query(\\+x).",
        ":- use_module(library(lists)). 0.5::f(X) :- member(X,[1,2])."
        " n(N) :- findall(X,f(X),L), length(L,N). query(n(_)).",
        "r(a). p(X) :- r(X). p(b). p(X) :- X = c; X = d. p(e). p(X) :- X = f. p(g)."
        " q(L) :- findall(X,p(X),L). query(q(_)).",
        "q(X) :- X is 1.0e300*1.0e10. query(q(_)).",
        "0.5::a. 0.5::b. pick(a). q :- pick(G), call(G). 0.5::r(X). s :- r(1), r(2). query(q). query(s).",
    ],
)
def test_general_programs_equal_problog(text):
    assert run_query(text) == pytest.approx(run_stock_problog(text))


def test_many_observed_facts_do_not_underflow():
    observed = "".join(f"0.01::w({i}). evidence(w({i})).\n" for i in range(400))
    assert run_query(observed + "0.3::t. 1.0e-20::u. query(t). query(u).") == pytest.approx(
        {"t": 0.3, "u": 1e-20}, rel=1e-9, abs=0
    )


@pytest.fixture
def oversized_circuits(monkeypatch):
    def raise_size_error(*_):
        raise CircuitSizeError("too large")

    monkeypatch.setattr("logicrec.inference.problog.exact.compute_probabilities", raise_size_error)


def test_problog_compiles_what_exceeds_the_circuit_limits(oversized_circuits):
    assert run_query("0.3::a; 0.3::b. evidence(\\+b). query(a).") == pytest.approx({"a": 3 / 7})


def test_timeout_gives_bounds_or_limit_error_and_kills_the_worker(monkeypatch, oversized_circuits):
    processes, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(popen(*a, **k)) or processes[-1])
    try:
        (bounds,) = run_query(format_clique(14) + PATHS + "query(path(1,14)).", time_limit=2).values()
    except LimitError as error:  # On a busy machine even grounding may take that long.
        assert "time limit is 2 s" in str(error)
    else:
        # Node 1 has no edge out with probability 2**-13, and there are 13 disjoint paths of one or two edges.
        assert bounds.lower <= 1 - 2**-13 and 1 - Fraction(1, 2) * Fraction(3, 4) ** 12 <= bounds.upper <= 1
        assert [process.returncode is not None for process in processes] == [True]


@pytest.mark.parametrize(
    "text",
    [
        format_clique(3) + PATHS + "cut :- \\+path(1,3). query(cut). query(path(2,_)).",
        "0.3::c(r); 0.5::c(g); 0.1::c(b). 0.5::x. q :- c(r). q :- \\+c(g), x. evidence(q). query(c(_)). query(x).",
    ],
)
def test_bounds_converge_to_the_exact_probability(text):
    from problog.formula import LogicFormula
    from problog.program import PrologString

    program = client.parse_ground_program(serialize_ground_program(LogicFormula.create_from(PrologString(text))))
    expected = {answer: pytest.approx(Bounds(p, p)) for answer, p in run_stock_problog(text).items()}
    assert compute_bounds(program, Deadline()) == expected
    assert set(compute_bounds(program, Deadline(0)).values()) == {Bounds(0.0, 1.0)}


def test_the_engine_gets_a_second_attempt_if_tabling_exceeds_its_limit(monkeypatch):
    monkeypatch.setattr("logicrec.inference.query._MIN_ENGINE_TIMEOUT", -1.0)
    monkeypatch.setattr("logicrec.inference.grounding.tabling.MAX_TABLE_ENTRIES", 10)
    edges = "".join(f"edge({node},{node + 1}).\n" for node in range(60))
    assert len(run_query(edges + PATHS + "query(path(_,_)).")) == 60 * 61 // 2


def test_infinite_grounding_raises_limit_error():
    with pytest.raises(LimitError, match="grounding"):
        run_query("n(0). n(Y) :- n(X), Y is X+1. query(n(_)).", time_limit=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("likes(a).\nq :- like(a). query(q).", r":2: .*like/1.*q :- like\(a\).*did you mean likes/1"),
        ("n(0). q(Y) :- n(X), Y is 1/X. query(q(_)).", "Division by zero"),
        ("0.5::a. evidence(a). evidence(\\+a). query(a).", "Inconsistent evidence"),
    ],
)
def test_problog_errors_are_input_errors(text, message):
    with pytest.raises(InputError, match=message):
        run_query(text)


def test_command_reads_several_files_and_keeps_json_clean(tmp_path):
    (tmp_path / "a.pl").write_text("0.4::p.")
    (tmp_path / "b.pl").write_text("q :- p, write(noise), nl. query(q).")
    (tmp_path / "c.pl").write_text("q :- p. query(q).")
    noisy = CliRunner().invoke(main, ["query", str(tmp_path / "a.pl"), str(tmp_path / "b.pl"), "--format", "json"])
    assert json.loads(noisy.stdout) == {"q": pytest.approx(0.4)}
    assert "noise" in noisy.stderr
    assert CliRunner().invoke(main, ["query", str(tmp_path / "a.pl"), str(tmp_path / "c.pl")]).stdout == "q: 0.4\n"


def test_python_is_loaded_only_with_trust(tmp_path):
    module, marker_path = tmp_path / "twice.py", tmp_path / "ran"
    module.write_text(
        f"from problog.extern import problog_export\nopen({str(marker_path)!r}, 'w').close()\n"
        "@problog_export('+int', '-int')\ndef twice(x):\n    return 2 * x\n"
    )
    with pytest.raises(InputError, match="--trust"):
        run_query(f"q :- G =.. [use_module,'{module}'], call(G). query(q).")
    assert not marker_path.exists()
    (tmp_path / "a.pl").write_text(":- use_module('twice.py'). q(Y) :- twice(2,Y). query(q(_)).")
    assert logicrec.query(tmp_path / "a.pl", trust=True) == {"q(4)": 1.0}
