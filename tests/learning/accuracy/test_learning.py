import logging
import os
import subprocess
import sys

import numpy as np
import pytest
from accuracy_tasks import (
    PLANTED_RULES,
    convert_planted_rules,
    format_facts,
    generate_feature_task,
    get_weights_by_body,
    learn_from_text,
)

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError
from logicrec.common.progress import log
from logicrec.learning.accuracy import AccuracyOptions, coverage

FANS = (
    "learn(t/1). base(t(x)). base(fan(x)). mode(fan(+)).\n"
    + format_facts("fan(x{}).", range(10))
    + format_facts("t(x{}).", range(9))
    + format_facts("0.0::t(x{}).", range(9, 30))
)


def test_an_imperfect_rule_is_found_with_its_counts():
    theory = learn_from_text(FANS)
    assert list(map(str, theory.rules)) == ["t(A) :- fan(A)."]
    assert theory.counts == (9, 1, 20, 0)
    assert theory.scores[0].m_estimate == pytest.approx((9 + 0.3) / 11)
    assert "9 true and 1 false positives" in theory.text()
    assert theory.constant_accuracy == pytest.approx(0.7)
    assert not theory.partial


@pytest.mark.parametrize("seed", range(3))
def test_planted_rules_are_recovered_from_flipped_labels(seed):
    assert get_weights_by_body(
        learn_from_text(generate_feature_task(PLANTED_RULES, 500, seed, flipped=0.05), significance=0.99)
    ) == convert_planted_rules(PLANTED_RULES)


@pytest.mark.parametrize("seed", range(3))
def test_planted_weights_are_recovered_from_blurred_labels(seed):
    planted = [(0.8, ["a", "b"]), (0.5, ["\\+c", "d"]), (0.15, [])]
    theory = learn_from_text(generate_feature_task(planted, 400, seed, blur=0.05), significance=0.99)
    assert get_weights_by_body(theory) == pytest.approx(convert_planted_rules(planted), abs=0.02)


def test_many_small_rules_win_over_one_broad_rule():
    text = "learn(t/1). base(t(x)). base(kind(x,k)). mode(kind(+,c)). option(negation,off).\n"
    text += format_facts("kind({0},{1}). {2}::t({0}).", [(x, x % 20, float(x % 20 < 17)) for x in range(100)])
    assert set(get_weights_by_body(learn_from_text(text))) == {frozenset([f"kind(A,{kind})"]) for kind in range(17)}


def test_bridge_literals_lead_to_a_discriminating_literal():
    text = "learn(t/1). base(t(train)). base(car(train,car)). base(load(car,load)). base(round(load)).\n"
    text += "mode(car(+,-)). mode(load(+,-)). mode(round(+)).\n"
    text += format_facts("car(t{0},c{0}{1}). load(c{0}{1},l{0}{1}).", [(t, c) for t in range(8) for c in "ab"])
    text += format_facts("round(l{0}a). t(t{0}).", range(4)) + format_facts("0.0::t(t{}).", range(4, 8))
    assert list(map(str, learn_from_text(text).rules)) == ["t(A) :- car(A,B), load(B,C), round(C)."]


def test_any_arity_and_a_background_test():
    text = "learn(between3/3). base(between3(n,n,n)). base(less(n,n)). mode(less(+,+)). example_mode(auto).\n"
    text += "less(X,Y) :- X < Y.\n"
    text += format_facts(
        "between3({},{},{}).", [(a, b, c) for a in range(5) for b in range(a + 1, 5) for c in range(b + 1, 5)]
    )
    assert get_weights_by_body(learn_from_text(text)) == {frozenset(["less(A,B)", "less(B,C)"]): 1}


def test_a_target_and_a_mode_without_arguments():
    theory = learn_from_text("learn(wet/0). mode(rain). 0.3::rain. 0.3::wet.")
    assert theory.accuracy == pytest.approx(1)


def test_the_right_constant_is_found_among_many_on_a_sample(monkeypatch):
    monkeypatch.setattr(coverage, "MAX_SEARCH_ROWS", 400)
    monkeypatch.setattr(coverage, "_CELLS_FOR_CONSTANTS", 4000)
    monkeypatch.setattr(coverage, "_GROUPING_THRESHOLD_ROWS", 100)
    has_feature = np.random.default_rng(0).random((1000, 60)) < 0.3
    labels = has_feature[:, 41] & ~has_feature[:, 17]
    text = "learn(t/1). base(t(x)). base(has(x,k)). mode(has(+,c)). mode(has(+,-)).\n"
    text += format_facts("has(x{},k{}).", zip(*has_feature.nonzero(), strict=True))
    theory = learn_from_text(text + format_facts("{1}::t(x{0}).", enumerate(labels * 1.0)))
    assert get_weights_by_body(theory) == {frozenset(["has(A,k41)", "\\+has(A,k17)"]): 1}
    assert theory.counts == pytest.approx((labels.sum(), 0, 1000 - labels.sum(), 0))


def test_length_counts_the_head():
    task = generate_feature_task(PLANTED_RULES, 200)
    assert [max(len(rule.body) for rule in learn_from_text(task, length=n).rules) for n in (2, 3, 4)] == [1, 2, 3]


def test_negation_can_be_turned_off():
    theory = learn_from_text(generate_feature_task(PLANTED_RULES, 200) + "option(negation,off).", length=4)
    assert convert_planted_rules(PLANTED_RULES[:1]).keys() <= get_weights_by_body(theory).keys()
    assert not any(literal.negated for rule in theory.rules for literal in rule.body)


def test_deterministic_rules_have_no_weights():
    task = generate_feature_task([(0.8, ["a"]), (0.3, ["b"])], 200)
    assert get_weights_by_body(learn_from_text(task, deterministic=True)) == convert_planted_rules([(1, ["a"])])
    assert get_weights_by_body(learn_from_text(task)) == pytest.approx(
        convert_planted_rules([(0.8, ["a"]), (0.3, ["b"])])
    )


def test_a_large_m_prefers_the_broad_rule():
    text = FANS + "base(star(x)). mode(star(+)). t(y0). t(y1). t(y2). t(y3). " + format_facts("star(y{}).", range(4))
    assert [str(learn_from_text(text, m=m).rules[0].body[0]) for m in (0, 20)] == ["star(A)", "fan(A)"]


def test_symmetry_breaking_keeps_literals_in_the_order_of_the_modes():
    theory = learn_from_text(generate_feature_task(PLANTED_RULES, 200), symmetry_breaking=True, beam_size=20)
    assert list(map(str, theory.rules)) == ["t(A) :- a(A), b(A).", "t(A) :- d(A), e(A), \\+c(A)."]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (FANS.replace("mode(fan(+)).", ""), {}, "no mode/1"),
        (FANS.replace("base(fan(x))", "base(fan(y))"), {}, "mode(fan(+)) needs a variable of type y"),
        (FANS.replace("\nfan(", "\nfun("), {}, "no facts for fan/1"),
        (FANS.replace("\nfan(x", "\nfan(z"), {}, "no fact that the modes allow is about a positive example"),
        (FANS.replace("0.0::", "%"), {}, "no negative examples; add example_mode(auto)"),
        (FANS.replace("\nt(", "\n0.0::t("), {}, "has probability 0"),
        (FANS, {"length": 1}, "-l 1"),
        (FANS, {"significance": 0.999999}, "not significant at -p 0.999999"),
        (generate_feature_task([(1.0, ["a", "b", "c"])], 200), {"length": 2}, "-l 2"),
        (generate_feature_task([(0.4, ["a"])], 200), {"deterministic": True}, "-1 rules out weights"),
        (generate_feature_task([(1.0, ["\\+a"])], 9, names="a") + "option(negation,off).", {}, "option(negation,off)"),
    ],
    ids=range(11),
)
def test_empty_theory_reports_the_cause(text, options, cause):
    theory = learn_from_text(text, **options)
    assert not any(rule.body for rule in theory.rules)
    assert theory.stopped.startswith("nothing was learned")
    assert cause in theory.stopped


@pytest.mark.parametrize("option", [{"m": -1}, {"m": np.nan}, {"beam_size": 0}, {"significance": 1}, {"length": -1}])
def test_impossible_options_are_refused(option):
    with pytest.raises(InputError):
        AccuracyOptions(**option)


@pytest.fixture
def on_first_rule():
    """Runs an action when the first rule is reported."""
    handler, level = logging.Handler(), log.level

    def install_handler(action):
        def emit_record(record):
            if record.getMessage().startswith("Found"):
                log.removeHandler(handler)
                action()

        handler.emit = emit_record
        log.addHandler(handler)
        log.setLevel(logging.INFO)

    yield install_handler
    log.removeHandler(handler)
    log.setLevel(level)


@pytest.mark.parametrize("cause", ["time limit", "interrupted"])
def test_stopping_early_leaves_the_rules_so_far(on_first_rule, cause):
    deadline = Deadline()

    def stop_learning():
        if cause == "interrupted":
            raise KeyboardInterrupt
        deadline.__init__(0)

    on_first_rule(stop_learning)
    theory = learn_from_text(generate_feature_task(PLANTED_RULES, 200), deadline)
    assert get_weights_by_body(theory) == convert_planted_rules(PLANTED_RULES[:1])
    assert theory.partial
    assert cause in theory.stopped
    assert theory.text().startswith("% PARTIAL")


def test_an_interrupted_search_gives_its_best_rule(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(coverage.CoverageEstimator, "extend_body", raise_interrupt)
    theory = learn_from_text(FANS)
    assert theory.partial
    assert list(map(str, theory.rules)) == ["t(A) :- fan(A)."]


def test_expired_deadline_returns_the_best_constant_rule():
    theory = learn_from_text(generate_feature_task([(0.4, []), (0.5, ["a", "b"])], 50), Deadline(0))
    assert theory.partial
    assert get_weights_by_body(theory) == {frozenset(): 0.4}


def test_tie_breaking_is_deterministic_and_no_large_library_is_imported():
    script = """
import sys
from logicrec import KnowledgeBase
from logicrec.inference.engine import Engine
from logicrec.learning.accuracy import learn_theory
kb = KnowledgeBase.parse(sys.stdin.read())
print(learn_theory(Engine(kb), kb.settings.targets[0], kb.settings.modes).text())
assert not {"numba", "pandas", "scipy", "torch"} & sys.modules.keys()
"""
    text = generate_feature_task([(0.7, ["a"]), (0.4, ["b"])], 40, blur=0.1, names="abc")
    text += "base(twin(x,k)). mode(twin(+,c)). example_mode(balance). twin(X,one) :- a(X). twin(X,two) :- a(X).\n"
    text += format_facts("c(y{}).", range(60))
    outputs = {
        subprocess.run(
            [sys.executable, "-c", script],
            input=text,
            text=True,
            check=True,
            capture_output=True,
            env=os.environ | {"PYTHONHASHSEED": seed, "OPENBLAS_NUM_THREADS": seed},
        ).stdout
        for seed in "123"
    }
    [output] = outputs
    assert "a(A)" in output
    assert "twin" not in output
