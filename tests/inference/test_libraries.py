"""Every library that ships with ProbLog gives the answers of the stock `problog` command."""

import re
from pathlib import Path

import problog
import pytest
from oracles import run_stock_problog
from problog.tasks.probability import execute

import logicrec as lr
from logicrec.inference.engine import Engine
from logicrec.inference.problog.export import export_program
from logicrec.logic.parsing import parse_rules

pytestmark = pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
PROGRAMS = {
    "aggregate: a function of the program": """
        my(L,N) :- length(L,N). 0.4::v(a,1). 0.5::v(a,2). s(K,my<V>) :- v(K,V). query(s(_,_)).""",
    "aggregate: a shared predicate": "sum(a,b). q(S) :- sum([1,2],S). query(q(_)). query(sum(a,b)).",
    "apply": """
        0.5::ok(1). 0.2::ok(2). add(X,Y,Z) :- Z is X+Y.
        q(S) :- include(ok,[1,2],L), foldl(add,L,0,S). query(q(_)).""",
    "aproblog": """
        larger(A,B,C) :- C is max(A,B). product(A,B,C) :- C is A*B. zero(0). one(1). negate(A,B) :- B is 1-A.
        :- use_semiring(larger,product,zero,one,negate,false,false).
        0.3::a. 0.6::b. q :- a. q :- b. query(q).""",
    "assert": "p(a). 0.5::c. q(X) :- c, assertz(p(b)), retract(p(a)), p(X). query(q(_)).",
    "builtin": "n(1). n(2). 0.5::ok(1). 0.4::ok(2). q :- forall(n(X),ok(X)). query(q).",
    "collect": """
        0.5::v(a,1). 0.4::v(a,2).
        collect_size(Goal,Group,X,N) :- collect_list(Goal,Group,X,L), length(L,N).
        q(K,N) :- v(K,X) => K/size(X,N). query(q(_,_)).""",
    "control": "0.4::r(1,a). r(2,b). 0.3::x. y. q(X) :- cut(r(X),[1,2]). s :- on_fail(x,y). query(q(a)). query(s).",
    "cut": "0.4::r(1,a). 0.5::r(2,b). r(3,c). q(X) :- cut(r(X)). query(q(_)).",
    "db": ":- csv_load('padded.csv','r'). query(r(_,_)).",
    "lists: a probabilistic choice": "q(X) :- select_weighted(id,[0.2,0.8],[a,b],X,_). query(q(_)).",
    "lists: an overridden export": "0.5::member(x,box). q :- member(a,[a]). r :- member(x,box). query(q). query(r).",
    "nlp4plp": """
        group(urn). size(urn,5). property(colour,[red,blue]). given(exactly(2,urn,red)). given(exactly(3,urn,blue)).
        take(urn,hand,1). probability(all(hand,red)).""",
    "record": "0.5::c. q(X) :- c, recordz(key,a), recorda(key,b), recorded(key,X). query(q(_)).",
    "scope: a predicate outside the scope": "0.4::c. s:a. query(s:c).",
    "scope: a conjunction": "0.4::c. 0.5::s:a. t:b :- c. q :- s:(a,c). query(q). query(t:b).",
    "string": "0.5::w(ab). q(S) :- w(W), concat([W,c],S). r(L) :- str2lst(ab,L). query(q(_)). query(r(_)).",
}


def get_library_name(case):
    return case.partition(":")[0]


def normalize_quotes(answers):
    """Stock ProbLog prints the quotes of `'x'` where a library has added them; logicrec reads that atom as `x`."""
    return {re.sub(r"'([a-z]\w*)'", r"\1", str(term)): float(value) for term, value in answers.items()}


def assert_equal_to_stock_problog(path, trust=False):
    is_success, expected = execute(str(path))
    assert is_success, expected
    assert any(normalize_quotes(expected).values())
    assert normalize_quotes(lr.query(path, trust=trust)) == pytest.approx(normalize_quotes(expected))


def test_every_library_has_a_program():
    paths = (Path(problog.__file__).parent / "library").iterdir()
    assert {path.stem for path in paths if path.is_file()} == set(map(get_library_name, PROGRAMS))


@pytest.mark.parametrize("case", PROGRAMS)
def test_a_library_gives_the_answers_of_stock_problog(case, tmp_path):
    library = get_library_name(case)
    (tmp_path / "padded.csv").write_text('"a","b"\n"x" ,"y"\n')
    (tmp_path / "program.pl").write_text(f":- use_module(library({library})).\n{PROGRAMS[case]}\n")
    assert_equal_to_stock_problog(tmp_path / "program.pl", trust=library == "nlp4plp")


def test_a_goal_in_a_runtime_scope_reads_the_whole_program(tmp_path):
    (tmp_path / "program.pl").write_text("0.4::c. q :- find_scope(c,S), \\+call_in_scope(S,c). query(q).")
    assert_equal_to_stock_problog(tmp_path / "program.pl")


@pytest.mark.parametrize(
    ("background", "expected"),
    [
        (":- use_module(library(lists)). p(X) :- select_uniform(id,[a,b],X,_).", 0.25),
        (":- use_module(library(scope)). 0.4::c(a). s:d. p(X) :- s:c(X).", 0.2),
        (":- use_module(library(aggregate)). sum(x,y). p(a) :- sum([1,2],3).", 0.5),
    ],
)
def test_a_theory_reads_library_predicates(background, expected):
    kb, theory = lr.KnowledgeBase.parse(f"{background} n(a)."), parse_rules("0.5::t(X) :- n(X), p(X).")
    assert Engine(kb).probabilities(theory, (kb.symbols.intern_all(["a"]),)) == pytest.approx([expected])
    assert run_stock_problog(export_program(Engine(kb), theory, ("a",))) == pytest.approx({"t(a)": expected})
