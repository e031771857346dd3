from collections.abc import Mapping
from itertools import product
from math import comb, log

import numpy as np
import pytest
from oracles import run_stock_problog

from logicrec import InputError, KnowledgeBase, LimitError
from logicrec.data.relation import Relation
from logicrec.inference import errors
from logicrec.inference.engine import Engine
from logicrec.inference.engine.proofs import prove
from logicrec.inference.grounding import arithmetic
from logicrec.inference.grounding.bindings import Bindings
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.joins import JoinIndex, group_rows
from logicrec.inference.problog.export import export_program
from logicrec.logic.parsing import parse_goal, parse_rules
from logicrec.logic.terms import Predicate, Var

pytestmark = pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")


def make_engine(text, **options):
    return Engine(KnowledgeBase.parse(text), **options)


def predict_examples(engine, theory, examples, **options):
    columns = tuple(map(engine.symbols.intern_all, zip(*examples, strict=True)))
    return engine.probabilities(parse_rules(theory), columns, **options).tolist()


def list_groundings(engine, goal, names, start=None):
    bindings = engine.ground(parse_goal(goal), start)
    substitutions = bindings.decode_substitutions(ValueCodec(engine.symbols, bindings.uninterned_constants))
    return sorted(tuple(substitution[Var(name)] for name in names) for substitution in substitutions)


def test_body_does_not_read_the_scored_example():
    engine = make_engine("l(u,a). l(v,b).")
    assert predict_examples(engine, "l(U,I) :- l(U,J), l(V,J), l(V,I).", [("u", "a"), ("v", "b")]) == [0, 0]
    assert predict_examples(engine, "0.5::l(U,I) :- \\+l(U,_).", [("u", "a"), ("u", "b")]) == [0.5, 0]


@pytest.mark.parametrize("weight", ["", "0.8::"])
def test_recursive_theories_equal_problog(weight):
    facts = "p(a,b). p(b,c). p(c,a). p(c,d). f(d).\n"
    theory = f"t(A,B) :- p(A,B). t(A,B) :- f(A). {weight}t(A,B) :- p(A,C), t(C,B).\n"
    examples = list(product("ad", "abde"))
    expected = run_stock_problog(facts + theory + "".join(f"query(t({a},{b})).\n" for a, b in examples))
    actual = predict_examples(make_engine(facts + "t(e,e)."), theory, [*examples, ("e", "e")], recursive=True)
    assert actual == pytest.approx([*(expected[f"t({a},{b})"] for a, b in examples), 0])


@pytest.mark.parametrize(
    "background",
    [
        "0.3::c(a,r); 0.5::c(a,g). 0.2::c(b,r).",
        "0.5::c(a,r). 0.4::c(a,g). 0.2::c(b,r). e :- c(a,_). evidence(e).",
    ],
)
def test_dependent_answers_of_general_clauses_equal_problog(background):
    engine, theory = make_engine(background), "0.9::t(X) :- c(X,_). 0.5::\\+t(X) :- c(X,g)."
    expected = run_stock_problog(f"{background} {theory} query(t(a)). query(t(b)).")
    assert predict_examples(engine, theory, ["a", "b"]) == pytest.approx([expected["t(a)"], expected["t(b)"]])
    assert prove(engine, parse_rules(theory), ("a",)).probability == pytest.approx(expected["t(a)"])
    assert run_stock_problog(export_program(engine, parse_rules(theory), ("a",))) == pytest.approx(
        {"t(a)": expected["t(a)"]}
    )


def test_relations_of_general_predicates():
    engine = make_engine(
        "0.5::e(a,b). 0.5::e(b,c). r(X,Y) :- e(X,Y). r(X,Y) :- e(X,Z), r(Z,Y). n(X) :- between(1,3,X)."
    )
    assert sorted(engine.relation(Predicate("r", 2)).weights) == pytest.approx([0.25, 0.5, 0.5])
    assert not engine.is_certain(Predicate("r", 2)) and engine.is_certain(Predicate("n", 1))
    assert list_groundings(engine, "n(X), X > 1", "X") == [("2",), ("3",)]


def test_cross_product_of_uncertain_facts_has_one_choice_per_grounding():
    size, fact_probability, rule_probability = 25, 0.3, 0.01
    engine = make_engine("".join(f"{fact_probability}::x({i}). {fact_probability}::y({i}).\n" for i in range(size)))
    binomial = [comb(size, k) * fact_probability**k * (1 - fact_probability) ** (size - k) for k in range(size + 1)]
    expected = sum(
        p * q * (1 - (1 - rule_probability) ** (i * j)) for i, p in enumerate(binomial) for j, q in enumerate(binomial)
    )
    assert predict_examples(engine, f"{rule_probability}::t(A) :- x(_), y(_).", ["a"]) == pytest.approx(
        [expected], rel=1e-9
    )


def test_a_long_chain_of_shared_facts():
    engine = make_engine("".join(f"0.03::x({i}). next({i},{i + 1}).\n" for i in range(500)))
    last_false, last_true = 1.0, 0.0
    for _ in range(500):
        last_false, last_true = (last_false + last_true) * 0.97, last_false * 0.03
    assert predict_examples(engine, "t(A) :- x(I), next(I,J), x(J).", ["a"]) == pytest.approx(
        [1 - last_false - last_true]
    )


def test_intractable_lineage_raises_limit_error():
    engine = make_engine("".join(f"0.1::e({a},{b}).\n" for a, b in product(range(12), repeat=2)), budget=0.2)
    with pytest.raises(LimitError):
        predict_examples(engine, "t(A) :- e(X,Y), e(Y,Z), e(Z,X).", ["a"])


def test_row_limit_splits_examples_or_raises(monkeypatch):
    engine = make_engine("".join(f"f({a},{b}).\n" for a, b in product(range(10), repeat=2)))
    monkeypatch.setattr(errors, "MAX_ROWS", 150)
    assert predict_examples(engine, "0.01::t(A) :- f(A,B), f(B,_).", list("0123")) == pytest.approx([1 - 0.99**100] * 4)
    with pytest.raises(LimitError, match="1,000 groundings"):
        engine.ground(parse_goal("f(A,B), f(B,C)"))


def test_predicates_without_clauses_fail_unless_problog_provides_them():
    engine = make_engine(":- use_module(library(lists)). n(1). n(4).")
    assert list_groundings(engine, "n(X), member(X,[1,2]), integer(X)", "X") == [("1",)]
    engine.allows_problog = False
    assert list_groundings(engine, "n(X), absent(X)", "X") == []
    assert engine.probabilities(parse_rules("t(X) :- n(X)."), (np.empty(0, np.int32),)).tolist() == []


def test_goals_do_not_grow_the_symbol_table():
    engine = make_engine("year(a,1990). year(b,2000). old(X,Y) :- Y < 1995.")
    size = len(engine.symbols)
    assert list_groundings(engine, "year(X,unheard)", "X") == []
    assert list_groundings(engine, "Z = unheard, year(X,Y), old(Z,Y), W is Y+1, \\+year(X,W)", "XZW") == [
        ("a", "unheard", "1991")
    ]
    assert len(engine.symbols) == size
    with pytest.raises(InputError, match="Y is unbound"):
        engine.ground(parse_goal("Y > 3"))


def test_overlays_are_lazy_and_share_unaffected_tables():
    engine = make_engine("a(1). b(2). from_a(X) :- a(X). from_b(X) :- b(X).")

    class Lazy(Mapping):
        def __getitem__(self, predicate):
            return {Predicate("a", 1): Relation((np.array([5, 2]),))}[predicate]

        __iter__ = __len__ = None

    overlay = engine.overlaid(Lazy())
    assert list_groundings(overlay, "from_a(X), from_b(X)", "X") == [("2",)]
    assert list_groundings(engine, "from_a(X)", "X") == [("1",)]
    assert overlay.relation(Predicate("from_b", 1)) is engine.relation(Predicate("from_b", 1))


def test_groundings_have_origin_rows_and_probabilities():
    engine = make_engine("0.5::f(a,x). 0.2::f(b,y). 0.0::f(b,z). 0.4::f(a,w).")
    start = Bindings.from_columns({Var("U"): engine.symbols.intern_all("bca")})
    groundings = engine.ground(parse_goal("f(U,X), f(U,X)"), start)
    assert groundings.origin.tolist() == [0, 2, 2]
    assert groundings.compute_probabilities() == pytest.approx([0.2, 0.5, 0.4])


@pytest.mark.parametrize("scale", [1, 1000, 2**28, 2**50, 0.5])
def test_grouping_and_indexes_equal_a_dictionary(scale):
    rows = np.random.default_rng(0).integers(-4, 4, size=(4, 700)) * scale
    tuples = list(zip(*rows.tolist(), strict=True))
    first_rows, groups = group_rows(list(rows), 700)
    assert first_rows[groups].tolist() == list(map(tuples.index, tuples))
    index = JoinIndex(list(rows[:, :600]), 600)
    for row, start, count in zip(tuples, *index.find_ranges(list(rows)), strict=True):
        assert index.order[start : start + count].tolist() == [i for i in range(600) if tuples[i] == row]


def test_column_rounding_equals_builtin_round():
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=20_000) * 10.0 ** generator.integers(-17, 3, size=20_000)
    assert arithmetic.round_column(numbers).tolist() == [round(number, 15) for number in numbers.tolist()]


FACTS = """
0.8::liked(u,j). liked(u,k). liked(v,j). mood(u,bad). seen(u,z).
genre(j,g). genre(j,h). genre(k,g). genre(i,g). genre(i,h). genre(z,q). weight(i,2). weight(j,9).
"""
THEORY = """
0.1::like(U,I) :- liked(U,J), genre(J,G), genre(I,G).
P::like(U,I) :- weight(I,W), \\+seen(U,I), P is 1-exp(-0.1*W).
0.9::like(U,I) :- absent(U,I).
0.25::\\+like(U,I) :- mood(U,bad).
"""


def test_reasons_group_instances_that_share_an_uncertain_fact():
    proof = prove(make_engine(FACTS), parse_rules(THEORY), ("u", "i"))
    assert [group.hazard for group in proof.groups] == pytest.approx([0.2, -log(1 - 0.8 * 0.19), -log(0.9)])
    assert [len(group.instances) for group in proof.groups] == [1, 2, 1]
    assert list(map(str, proof.groups[2].instances[0].facts)) == ["liked(u,k)", "genre(k,g)", "genre(i,g)"]
    assert [(veto.instances[0].rule, veto.factor) for veto in proof.vetoes] == [(3, pytest.approx(0.75))]
    assert proof.probability == pytest.approx(proof.before_vetoes * 0.75)


@pytest.mark.parametrize("example", [("u", "i"), ("'New user'", "i"), ("u", "unheard")])
def test_an_export_holds_all_rules_and_only_the_facts_read(example):
    engine, rules = make_engine(FACTS), parse_rules(THEORY)
    text = export_program(engine, rules, example)
    assert all(str(rule) in text for rule in rules)
    assert not any(fact in text for fact in ("liked(v,j)", "weight(j,9)", "genre(z,q)", "seen(u,z)"))
    assert list(run_stock_problog(text).values()) == pytest.approx([prove(engine, rules, example).probability])


def test_export_renames_the_target_if_background_rules_read_it():
    engine = make_engine("0.5::l(u,a). 0.4::l(u,b). fan(U) :- l(U,a).")
    theory = "0.9::l(U,I) :- fan(U), l(U,_)."
    assert predict_examples(engine, theory, [("u", "a")]) == pytest.approx([0.18])
    assert list(run_stock_problog(export_program(engine, parse_rules(theory), ("u", "a"))).values()) == pytest.approx(
        [0.18]
    )
