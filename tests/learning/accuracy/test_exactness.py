"""The printed scores are those that stock ProbLog gives the printed rules."""

import itertools
import random

import numpy as np
import pytest
from accuracy_tasks import format_facts, get_weights_by_body, learn_from_text, predict_with_problog

from logicrec.common.errors import LogicrecWarning

SETTINGS = """
learn(t/2). base(t(x,x)). base(edge(x,x)). base(hot(x)). base(tag(x,tag)). base(near(x)).
mode(edge(+,+)). mode(edge(+,-)). mode(edge(-,+)). mode(hot(+)). mode(tag(+,c)). mode(near(+)).
0.9::near(X) :- edge(X,Y), hot(Y).
"""


def assert_exact(theory, program, labels):
    lines = [line + "\n" for line in theory.text().splitlines() if not line.startswith("%")]
    label_values, before = np.array(list(labels.values())), np.zeros(len(labels))
    for size, score in enumerate(theory.scores, 1):
        after = predict_with_problog("".join(lines[:size]), program, list(labels), theory.recursive)
        tp = np.minimum(after, label_values).sum() - np.minimum(before, label_values).sum()
        expected = tp, (after - before).sum() - tp, 1 - np.abs(after - label_values).mean()
        assert (score.tp, score.fp, score.accuracy) == pytest.approx(expected, abs=1e-7)
        before = after
    assert theory.accuracy == pytest.approx(1 - np.abs(before - label_values).mean())
    assert theory.precision == pytest.approx(np.minimum(before, label_values).sum() / before.sum())
    assert theory.recall == pytest.approx(np.minimum(before, label_values).sum() / label_values.sum())
    assert theory.constant_accuracy == pytest.approx(max(1 - np.abs(label_values - w).mean() for w in label_values))


@pytest.mark.parametrize("seed", range(6))
def test_scores_match_problog_on_random_tasks_with_shared_uncertain_facts(seed):
    generator, nodes = random.Random(seed), "abcd"
    pairs = list(itertools.product(nodes, nodes))
    labels = {f"t({x},{y})": generator.choice([0, 0, 0.3, 0.6, 0.8, 1]) for x, y in pairs}
    program = (
        SETTINGS
        + ("mode(t(+,+)). mode(t(+,-)). mode(t(c,+)).\n" if seed % 3 == 0 else "")
        + format_facts(
            "{}::edge({},{}).", [(generator.choice([0.4, 0.7, 1.0]), *pair) for pair in generator.sample(pairs, 6)]
        )
        + format_facts("{}::hot({}).", [(generator.choice([0.2, 0.9]), node) for node in nodes])
        + format_facts(
            "{}::tag({},{}).", [(generator.choice([0.5, 1.0]), n, generator.choice(["'A b'", 7])) for n in nodes]
        )
        + format_facts("{1}::{0}.", labels.items())
    )
    theory = learn_from_text(program, length=3, symmetry_breaking=seed % 2 == 1)
    assert theory.accuracy > theory.constant_accuracy
    assert_exact(theory, program, labels)


def test_each_grounding_is_an_independent_choice():
    theory = learn_from_text(
        "learn(l/1). base(l(u)). base(f(u,x)). mode(f(+,-)). f(u,a). f(u,b). 0.75::l(u). 0.0::l(v)."
    )
    assert list(map(str, theory.rules)) == ["0.5::l(A) :- f(A,B)."]
    assert (theory.scores[0].tp, theory.accuracy) == pytest.approx((0.75, 1))


def test_grounding_count_alone_can_separate_examples():
    groundings = [(count, index) for count in range(1, 7) for index in range(count)]
    program = format_facts("f(u{},{}).", groundings) + format_facts(
        "{}::l(u{}).", [(1 - 0.7**n, n) for n in range(1, 7)]
    )
    theory = learn_from_text("learn(l/1). base(l(u)). base(f(u,x)). mode(f(+,-)).\n" + program)
    assert get_weights_by_body(theory) == pytest.approx({frozenset(["f(A,B)"]): 0.3})


def test_rules_that_share_a_fact_are_not_independent():
    probabilities = np.random.default_rng(0).random((30, 3)).round(2)
    program = "learn(t/1). base(t(d)). " + format_facts("base({0}(d)). mode({0}(+)).", "abc")
    for day, (a, b, c) in enumerate(probabilities):
        program += f"{a}::a({day}). {b}::b({day}). {c}::c({day}). {(1 - a) * (1 - (1 - b) * (1 - c))}::t({day}).\n"
    theory = learn_from_text(program)
    assert get_weights_by_body(theory) == {frozenset(["\\+a(A)", "b(A)"]): 1, frozenset(["\\+a(A)", "c(A)"]): 1}
    assert theory.accuracy == pytest.approx(1)


LIKES = "learn(l/2). base(l(u,i)). example_mode(auto). mode(l(+,-)). mode(l(-,+)). mode(l(+,+)).\n"


def test_no_example_proves_itself():
    theory = learn_from_text(LIKES + "option(negation,off). l(u,a). l(v,b).")
    assert theory.rules == []
    assert theory.stopped.startswith("nothing was learned")


def test_body_may_read_other_examples():
    pairs = [(f"u{u}", f"i{i}") for u in range(6) for i in range(6) if u // 3 == i // 3]
    program = LIKES + format_facts("l({},{}).", pairs)
    theory = learn_from_text(program, length=4)
    assert theory.accuracy == 1
    assert not theory.recursive
    assert "less the example itself" in theory.text()
    labels = {f"l(u{u},i{i})": float(u // 3 == i // 3) for u in range(6) for i in range(6)}
    assert_exact(theory, program, labels)


COPY = "learn(t/1). base(t(x)). base(copy(x)). mode(copy(+)). t(a). 0.0::t(b). "


@pytest.mark.parametrize(
    "background", ["copy(X) :- t(X).", ":- use_module(library(apply)). copy(X) :- maplist(t,[X])."]
)
def test_no_example_proves_itself_through_a_background_rule(background):
    with pytest.warns(LogicrecWarning, match="copy/1 is defined from t/1"):
        theory = learn_from_text(COPY + background)
    assert not any(rule.body for rule in theory.rules)


def test_a_goal_that_is_built_at_run_time_keeps_its_mode():
    theory = learn_from_text(COPY + "good(a). goal(good). copy(X) :- goal(G), call(G,X).")
    assert list(map(str, theory.rules)) == ["t(A) :- copy(A)."]


@pytest.mark.parametrize("edge_probability", [1.0, 0.9])
def test_recursive_rules_are_learned_with_exact_scores(edge_probability):
    labels = {f"path(n{x},n{y})": edge_probability ** (y - x) * (x < y) for x in range(6) for y in range(6)}
    program = (
        "learn(path/2). base(path(n,n)). base(edge(n,n)). mode(edge(+,+)). mode(edge(+,-)). option(recursion,on).\n"
        + format_facts(f"{edge_probability}::edge(n{{}},n{{}}).", [(x, x + 1) for x in range(5)])
        + format_facts("{1}::{0}.", labels.items())
    )
    theory = learn_from_text(program, length=3)
    assert list(map(str, theory.rules)) == ["path(A,B) :- edge(A,B).", "path(A,B) :- edge(A,C), path(C,B)."]
    assert theory.recursive
    assert_exact(theory, program, labels)
    assert not learn_from_text(program.replace("option(recursion,on).", ""), length=3).recursive


def test_recursive_calls_have_all_their_arguments():
    # With `0.5::t(A).` in the theory, a call of t(B) for an unknown B would be an error in ProbLog.
    program = "learn(t/1). base(t(x)). base(e(x,x)). mode(t(-)). mode(e(+,+)). option(recursion,on).\n"
    theory = learn_from_text(program + "0.5::t(a). 0.5::t(b). t(c). e(c,a).")
    assert list(map(str, theory.rules)) == ["0.5::t(A)."]
