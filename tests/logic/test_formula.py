import random
from itertools import product
from xml.etree import ElementTree

import networkx
import pytest

from logicrec.common.errors import InputError, LimitError
from logicrec.logic.formula import And, Neg, Or, Pos, Term, full, linear, parse_formula

A, B, C = Pos("a"), Neg("b"), Pos("c")


def generate_formula(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([Pos, Neg])(rng.choice("abc"))
    return rng.choice([And, Or])(*(generate_formula(rng, depth - 1) for _ in range(2)))


def evaluate_formula(formula, true_terms):
    if isinstance(formula, Term):
        return formula in true_terms
    return (all if isinstance(formula, And) else any)(evaluate_formula(part, true_terms) for part in formula.parts)


@pytest.mark.parametrize(
    "text",
    [
        "Pos(u,a) ∨ Neg(u,b) ∧ Pos(u,c) → ?",
        "Pos(u,a)|(Neg(u,b)&Pos(u,c))->?",
        "pos(a) or NEG(_, 'b') and Pos( u , \"c\" ) => v?.",
        "Pos(u,‘a’)\u00a0v\n((Neg(u,“b”)) ^ Pos(u,c))",
        r"Pos(u,a) \/ Neg(u,b) /\ Pos(u,c)",
    ],
)
def test_syntax_variants_parse_to_the_same_formula(text):
    assert parse_formula(text) == A | (B & C)


@pytest.mark.parametrize(
    "item", ["007", "7", "", "a b", "Don't", 'say "x"', "a\\", "a') ∨ Pos(u,'b", "é\n", "((((", "‘"]
)
def test_any_id_prints_and_parses_back(item):
    formula = Pos(item) & Neg(item, domain=item)
    assert parse_formula(str(formula)) == formula


def test_ids_are_text():
    assert parse_formula("Pos(u,007) | Pos(u,7) | Pos(u,'7',film)").terms() == [Pos("007"), Pos(7), Pos("7", "film")]


@pytest.mark.parametrize(("text", "user"), [("Pos(u,a)", None), ("Pos(a) | Neg(ann,b)", "ann"), ("Pos('u',a)", "u")])
def test_user_id_is_parsed_and_round_trips(text, user):
    assert parse_formula(text).user == parse_formula(str(parse_formula(text))).user == user


def test_normal_form_has_the_same_truth_table():
    rng = random.Random(0)
    for _ in range(30):
        formula = generate_formula(rng, 3)
        assert parse_formula(str(formula)) == formula
        terms, disjuncts = formula.terms(), formula.disjuncts()
        for values in product([False, True], repeat=len(terms)):
            true = {term for term, value in zip(terms, values, strict=True) if value}
            assert evaluate_formula(formula, true) == any(true.issuperset(conjunction) for conjunction in disjuncts)


def test_linear_and_full_forms():
    assert str(linear([A, B, C])) == "Pos(u,a) ∨ Neg(u,b) ∨ Pos(u,c)"
    assert str(full([A, B])) == "Pos(u,a) ∨ Neg(u,b) ∨ (Pos(u,a) ∧ Neg(u,b))"
    assert linear([A, B]).is_linear and not full([A, B]).is_linear
    assert [len(full(map(Pos, range(n))).disjuncts()) for n in (1, 2, 3, 4)] == [1, 3, 7, 15]


def test_the_graph_shares_terms():
    formula = full([A, B, C])
    graph = formula.to_graph()
    assert networkx.is_directed_acyclic_graph(graph)
    assert (len(graph), graph.in_degree(formula), graph.out_degree(A)) == (8, 7, 4)


def test_svg_and_dot_escape_ids():
    formula = Pos('<script>"&') | B
    texts = [node.text for node in ElementTree.fromstring(formula.to_svg()).findall(".//{*}text")]
    assert texts == [*map(str, formula.terms()), "∨"]
    assert '<script>\\"&amp;' in formula.to_dot()
    assert formula.to_dot().count("->") == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "character 1: expected Pos"),
        ("Pos(u,a) |", "found its end"),
        ("Pos(u,a b)", "character 9: expected '\\)'"),
        ("Pos(u,a) Neg(u,b)", "character 10"),
        ("Pos(u,a) -> b", "expected '\\?'"),
        ("Pos(ann,a) | Pos(bob,b)", "ann and bob"),
    ],
)
def test_invalid_text_raises_input_error(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_formula(text)


def test_oversized_formulas_raise_limit_error():
    assert parse_formula("(" * 19 + "Pos(a)" + ")" * 19) == A
    for exceed_limit in (
        lambda: parse_formula("(" * 1000),
        lambda: parse_formula("Pos(a)|" * 30_000),
        lambda: full(map(Pos, range(11))),
        And(*(Pos(n) | Neg(n) for n in range(60))).disjuncts,
    ):
        with pytest.raises(LimitError):
            exceed_limit()
