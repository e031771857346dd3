"""Constants and clauses mean the same to logicrec and to stock ProbLog, as read and as written."""

import random

import pytest
from problog import get_evaluatable
from problog.logic import Term as ProblogTerm
from problog.program import PrologString

from logicrec.common.errors import InputError, LimitError
from logicrec.logic.constants import canonicalize_token, decode_constant, encode_atom, encode_constant
from logicrec.logic.parsing import format_problog_term, from_problog, parse_goal, parse_rules, to_clause
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import build_term, parse_term
from logicrec.logic.terms import INFIX, LIST, PREFIX, Compound, GeneralClause, Literal, Predicate, Rule, Var

pytestmark = pytest.mark.filterwarnings("ignore:The use of")

SPECIAL_TEXTS = [
    *["Don't Stop", "AC/DC", "周杰伦", "a\\b", "x). evil(y", "ends\\", "\\'", "'", "''", "", " ", "a\nb", "a\tb"],
    *["007", "7", "7.0", "-7", "1e5", "is", "not", "mod", "[]", "%", "/*", ".", ",", '"', "_", "Ann", "ann", "é", "e"],
    *["\\u0041", "A", "\u2028", "\0", "\ud800", "😀", "\\=", "1" * 25],
]


def query_problog(text):
    return {str(k): v for k, v in get_evaluatable().create_from(PrologString(text)).evaluate().items()}


def test_stock_problog_reads_special_texts_as_distinct_constants():
    constants = [encode_constant(text) for text in SPECIAL_TEXTS]
    assert [decode_constant(constant) for constant in constants] == SPECIAL_TEXTS
    assert [canonicalize_token(constant) for constant in constants] == constants
    program = "".join(f"p({i},{constant}).\n" for i, constant in enumerate(constants))
    assert [format_problog_term(fact.args[1]) for fact in PrologString(program)] == constants
    answers = query_problog(program + "same(I,J) :- p(I,X), p(J,X). query(same(_,_)).")
    assert set(answers) == {f"same({i},{i})" for i in range(len(constants))}


@pytest.mark.parametrize(
    ("source_text", "expected"),
    [
        *[("'a'", "a"), ("'Don''t'", "'Don\\'t'"), ("'a\\\\'", "'a\\u005c'"), ("007", "'007'"), ("1.50", "1.5")],
        *[("0x1F", "31"), ("- 3", "-3"), ("café", "'café'"), ("周杰伦", "'周杰伦'"), ("sci - fi", "sci-fi")],
        *[("[ a , 'b' | [c] ]", "[a,b,c]"), ('"a""b"', '"a\\"b"'), ("'-'(a,b)", "a-b"), ("(a,b)", "(a, b)")],
    ],
)
def test_constants_are_canonicalized(source_text, expected):
    assert parse_goal(f"p({source_text})") == (Literal("p", (expected,)),)


def generate_term(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(
            [Var("X"), Var("Y"), "a", "'B c'", "1", "-2", "0.5", "[]", '"s"', encode_atom("+"), encode_atom("is")]
        )
    parts = [generate_term(rng, depth - 1) for _ in range(3)]
    kind = rng.random()
    if kind < 0.6:
        # Stock ProbLog builds clauses and labels from these, wherever they stand.
        return build_term(encode_atom(rng.choice(sorted(INFIX.keys() - {":-", "<-", "::"}))), parts[:2])
    if kind < 0.75:
        return build_term(encode_atom(rng.choice(sorted(PREFIX.keys() - {":-"}))), parts[:1])
    return build_term("f", parts[: rng.randint(1, 3)]) if kind < 0.9 else Compound(LIST, (*parts, "[]"))


def test_random_terms_read_back_the_same_in_both_parsers():
    rng = random.Random(1)
    for _ in range(1500):
        term = Compound("p", (generate_term(rng, 3),))
        assert parse_term(f"{term}.", SourceLocation()) == term, str(term)
        assert from_problog(PrologString(f"{term}.")[0]) == term, str(term)


@pytest.mark.parametrize(
    "text",
    [
        "0.8::\\+p(X) :- q(X,_1,_2), \\+r(X), X \\== b.",
        "P::h(X) :- w(X,W), P is 1-exp(-0.4*W).",
        "h(X) :- X is 2-(3-4)*(-1)**2, \\+(X < -1), Y is X mod 2.",
        "0.25::m(X,[X|_1]).",
        "1.0::\\+p :- q(f(X),a-b).",
    ],
)
def test_rules_print_as_they_were_read(text):
    (rule,) = parse_rules(text)
    assert str(rule) == text


def test_rules_hold_structures_as_constants_except_in_arithmetic():
    (rule,) = parse_rules("1/4::not(p(_, _)) :- (q(f(a)), true), not r, X is 1+2.")
    body = (Literal("q", ("f(a)",)), Literal("r", (), True), Literal("is", (Var("X"), Compound("+", ("1", "2")))))
    assert rule == Rule(Literal("p", (Var("_1"), Var("_2")), True), body, 0.25)


@pytest.mark.parametrize(
    ("text", "defines", "reads"),
    [
        ("0.3::a; 0.7::b(1) :- c.", "a/0 b/1", "c/0"),
        ("a :- b; \\+ (c, d(1)).", "a/0", "b/0 c/0 d/1"),
        ("a(L) :- findall(X, b(X), L), call(c(1), 2).", "a/1", "findall/3 b/1 call/2 c/2"),
        ("nn(net,[X],Y,[0,1])::digit(X,Y).", "digit/2", ""),
        ("query(a(X)) :- b(X).", "query/1", "a/1 b/1"),
        ("evidence(\\+a).", "evidence/1", "a/0"),
    ],
)
def test_general_clauses_list_defined_and_read_predicates(text, defines, reads):
    clause = to_clause(parse_term(text, SourceLocation()), SourceLocation())
    assert isinstance(clause, GeneralClause)
    assert clause.defines == set(map(Predicate.parse, defines.split()))
    assert clause.reads == set(map(Predicate.parse, reads.split()))


def test_parse_goal_accepts_only_conjunctions_of_literals():
    expected = (Literal("genre", (Var("I"), "jazz")), Literal("soldOut", (Var("I"),), True))
    assert parse_goal("genre(I,jazz), \\+soldOut(I)") == parse_goal("genre(I,'jazz'), not(soldOut(I)). % x") == expected
    for text in ["", "a. b.", "a ; b", "findall(X,p(X),L)", "a :- b", "X", "3", "p(", "[file]"]:
        with pytest.raises(InputError):
            parse_goal(text)


def test_problog_terms_with_unbound_variables_convert():
    assert format_problog_term(ProblogTerm("'f'", None, -1)) == "f(_,_1)"


@pytest.mark.parametrize(
    "text",
    [
        "p(" + "f(" * 100_000 + "a" + ")" * 100_001 + ".",
        "p(" + "[" * 600 + "]" * 600 + ").",
        "p(X) :- X is " + "1+" * 2000 + "1.",
        "p :- " + "a, " * 100_000 + "a.",
        "p :- " + "\\+ " * 3000 + "a.",
    ],
    ids=["structures", "lists", "sums", "goals", "negations"],
)
def test_oversized_terms_raise_limit_error(text):
    with pytest.raises(LimitError):
        parse_rules(text)


def test_terms_within_the_limits_are_read():
    deep = "p(" + "f(" * 490 + "X" + ")" * 491 + "."
    wide = "p([" + ",".join(["-1"] * 10_000) + "]) :- " + ", ".join(["a"] * 600) + "."
    assert [str(rule) for rule in parse_rules(f"{deep}\n{wide}")] == [deep, wide]
