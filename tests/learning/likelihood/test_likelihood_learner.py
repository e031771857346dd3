"""The objective `likelihood` recovers planted rules, prints exact scores, and names the cause of an empty theory."""

import itertools
import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest
from accuracy_tasks import (
    convert_planted_rules,
    format_facts,
    generate_feature_task,
    get_weights_by_body,
    learn_from_text,
    predict_with_problog,
)
from click.testing import CliRunner
from likelihood_tasks import CITATION_SETTINGS, generate_citations, learn_for_likelihood
from oracles import run_stock_problog

from logicrec.cli import main
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError
from logicrec.learning.likelihood import search

TOPIC_BODY = frozenset({"studies(A,C)", "covers(B,C)"})
VENUE_BODY = frozenset({"senior(A)", "venue(B,v1)"})


@pytest.fixture(scope="module")
def citations():
    return CITATION_SETTINGS + "".join(generate_citations(90)[:2])


def compute_log_likelihood(probabilities, labels):
    return float((labels * np.log(probabilities) + (1 - labels) * np.log1p(-probabilities)).sum())


@pytest.mark.parametrize("max_rows", [20_000, 1_500])
def test_recovers_weak_relational_rules_with_and_without_sampling(citations, monkeypatch, max_rows):
    monkeypatch.setattr(search, "_MAX_ROWS", max_rows)
    expected = {TOPIC_BODY: 0.15, VENUE_BODY: 0.1, frozenset(): 0.002}
    assert get_weights_by_body(learn_for_likelihood(citations, length=4)) == pytest.approx(expected, abs=0.03)


def test_recovers_the_weights_of_overlapping_rules_from_graded_labels():
    planted = [(0.3, ["a"]), (0.6, ["a", "b"]), (0.2, ["\\+c", "d", "e"]), (0.05, [])]
    theory = learn_for_likelihood(generate_feature_task(planted, 1500), m=0)
    assert get_weights_by_body(theory) == pytest.approx(convert_planted_rules(planted), abs=1e-3)


def test_m_shrinks_a_weight_like_negative_examples():
    program = "learn(t/1). base(t(x)). base(a(x)). mode(a(+)).\n" + format_facts("a({0}). t({0}).", range(30))
    theory = learn_for_likelihood(program + format_facts("0.0::t({}).", range(30, 900)), m=10)
    assert get_weights_by_body(theory)[frozenset({"a(A)"})] == pytest.approx(30 / 40, abs=1e-3)


def test_finds_constants_that_the_first_shortlist_omits(monkeypatch):
    monkeypatch.setattr(search, "_MIN_CONSTANTS", 8)
    monkeypatch.setattr("logicrec.learning.accuracy.coverage._CELLS_FOR_CONSTANTS", 1)
    program = "learn(t/1). base(t(x)). base(tag(x,tag)). mode(tag(+,c)). option(negation,off).\n"
    program += "".join(f"tag({row},g{row % 50}). {0.5 * (row % 50 < 10)}::t({row}).\n" for row in range(2000))
    bodies = set(get_weights_by_body(learn_for_likelihood(program)))
    assert bodies == {frozenset(), *(frozenset({f"tag(A,g{tag})"}) for tag in range(10))}


def test_weights_are_optimal_and_scores_match_problog_on_shared_uncertain_facts():
    generator, nodes = random.Random(0), "abcd"
    pairs = list(itertools.product(nodes, nodes))
    program = "learn(t/2). base(t(x,x)). base(edge(x,x)). base(hot(x)).\n"
    program += "mode(edge(+,+)). mode(edge(+,-)). mode(hot(+)).\n"
    program += format_facts(
        "{}::edge({},{}).", ((generator.choice([0.3, 0.8]), *p) for p in generator.sample(pairs, 7))
    )
    program += "0.7::hot(a).\n0.4::hot(b).\nhot(c).\n"
    examples = [f"t({x},{y})" for x, y in pairs]
    planted = "0.8::t(A,B) :- edge(A,B), hot(B).\n0.6::t(A,B) :- edge(A,C), edge(C,B).\n0.02::t(A,B).\n"
    labels = predict_with_problog(planted, program, examples).round(4)
    example_facts = format_facts("{}::{}.", zip(labels, examples, strict=True))
    theory = learn_for_likelihood(program + example_facts, m=0, significance=0.15, length=3)

    def score_with_problog(rules):
        return compute_log_likelihood(predict_with_problog(format_facts("{}", rules), program, examples), labels)

    assert len(theory.rules) > 2
    assert theory.log_likelihood == pytest.approx(score_with_problog(theory.rules), rel=1e-6)
    first, *others = theory.rules
    for factor in (0.9, min(1.1, 1 / first.probability)):
        changed = replace(first, probability=first.probability * factor)
        assert score_with_problog([changed, *others]) < theory.log_likelihood + 1e-3


def test_printed_theory_answers_new_facts_alike_in_query_and_problog(citations, tmp_path):
    (tmp_path / "train.pl").write_text(citations)
    learned = CliRunner().invoke(main, ["learn", str(tmp_path / "train.pl"), "--objective", "likelihood", "-l", "3"])
    facts, _, true_probabilities = generate_citations(8, seed=1)
    program = learned.stdout + facts + format_facts("query({}).", true_probabilities)
    (tmp_path / "new.pl").write_text(program)
    answers = json.loads(CliRunner().invoke(main, ["query", str(tmp_path / "new.pl"), "--format", "json"]).stdout)
    assert answers == pytest.approx(run_stock_problog(program), rel=1e-6)
    assert answers == pytest.approx(true_probabilities, abs=0.06)


def test_a_mode_of_the_target_does_not_let_an_example_prove_itself():
    program = "learn(t/2). base(t(x,x)). mode(t(+,+)). example_mode(auto).\n"
    theory = learn_for_likelihood(program + "".join(f"t(a{n},b{n}). t(b{n},a{n}).\n" for n in range(15)))
    assert set(get_weights_by_body(theory)) == {frozenset({"t(B,A)"}), frozenset()}


def test_a_rule_with_constants_needs_the_minimum_support():
    program = "learn(t/2). base(t(user,item)). base(city(user,city)). mode(city(+,c)). option(negation,off).\n"
    program += "".join(f"city(u{u},c{u}). {float(u == 0)}::t(u{u},i{i}).\n" for u in range(9) for i in range(9))
    assert "fewer than 2 distinct first arguments" in learn_for_likelihood(program).stopped
    assert frozenset({"city(A,c0)"}) in get_weights_by_body(learn_for_likelihood(program + "option(min_support,1)."))


def test_random_labels_give_the_base_rate_and_the_best_rejected_body():
    theory = learn_for_likelihood(generate_feature_task([], 2000, flipped=0.03))
    (rule,) = theory.rules
    assert rule.probability == pytest.approx(theory.scores[0].positive_weight / 2000, rel=1e-5)
    assert theory.log_likelihood == theory.constant_log_likelihood
    assert theory.stopped.startswith("nothing was learned: the best body, ")


@pytest.mark.parametrize(
    ("program", "options", "expected"),
    [
        ("mode(a(+)). a(1). t(1). t(2).", {}, "t/1 has no negative examples"),
        ("mode(a(+)). a(1). 0.0::t(1).", {}, "every example of t/1 has probability 0"),
        ("mode(a(+)). a(1). 0.3::t(1). 0.3::t(2).", {}, "the same probability"),
        ("a(1). t(1). 0.0::t(2).", {}, "there is no mode/1 declaration"),
        ("mode(a(+)). t(1). 0.0::t(2).", {}, "there are no facts for a/1"),
        ("mode(a(+)). a(7). t(1). 0.0::t(2).", {}, "no fact that the modes allow is about a positive example"),
        ("mode(a(+)). a(1). t(1). 0.0::t(2).", {"length": 1}, "nothing was learned: -l 1 cut the search short"),
        ("mode(a(+)). a(1). t(1). 0.0::t(2).", {"m": 0}, "the best body, a(A), raises"),
        ("mode(a(+)). a(1). t(1). 0.0::t(2).", {}, "at -m 5"),
    ],
)
def test_names_the_cause_when_no_rule_is_kept(program, options, expected):
    theory = learn_for_likelihood(f"learn(t/1). base(t(x)). base(a(x)). {program}", **options)
    assert expected in theory.stopped
    assert not any(rule.body for rule in theory.rules)
    assert math.isfinite(theory.log_likelihood)


def test_accuracy_names_rare_positives_as_the_cause(citations):
    assert "positive examples are rare" in learn_from_text(citations, length=3, significance=0.99).stopped


def test_timeout_and_interrupt_keep_the_rules_so_far(citations, monkeypatch):
    assert learn_for_likelihood(citations, Deadline(0)).text().startswith("% PARTIAL theory for cites/2: 1 rule")
    find_candidates = search.CandidateSearch.find_candidates

    def interrupt_second_search(self, baselines, *arguments):
        if len(baselines) > 1:
            raise KeyboardInterrupt
        return find_candidates(self, baselines, *arguments)

    monkeypatch.setattr(search.CandidateSearch, "find_candidates", interrupt_second_search)
    theory = learn_for_likelihood(citations, length=3)
    assert theory.partial
    assert set(get_weights_by_body(theory)) == {TOPIC_BODY, frozenset()}


@pytest.mark.parametrize(("setting", "options"), [("option(recursion,on).", {}), ("", {"deterministic": True})])
def test_rejects_settings_of_the_objective_accuracy(setting, options):
    with pytest.raises(InputError, match="requires objective=accuracy"):
        learn_for_likelihood(f"learn(t/1). base(t(x)). t(1). {setting}", **options)
