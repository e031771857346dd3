"""Explanations, samples, decisions and learning from interpretations equal enumeration and stock ProbLog."""

import json
import random
from collections import Counter
from math import log

import pytest
from click.testing import CliRunner
from problog.learning.lfi import read_examples, run_lfi
from problog.program import PrologString
from problog.tasks.dtproblog import dtproblog
from random_ground_programs import (
    Clause,
    draw_evidence,
    enumerate_worlds,
    find_relevant_clauses,
    format_program,
    generate_clauses,
    generate_decision_problem,
    is_satisfied,
)

import logicrec as lr
from logicrec.cli import main
from logicrec.inference import query as queries
from logicrec.inference.circuits import sampling, solver
from logicrec.inference.circuits.formula import CircuitSizeError
from logicrec.inference.errors import InferenceTimeoutError
from logicrec.inference.tasks import decisions, interpretations

parse = lr.KnowledgeBase.parse
ALARM = "t(0.2)::burglary. 0.2::quake. t(0.6)::alarm :- burglary. t(0.3)::alarm :- quake. 0.8::call :- alarm.\n"


def run_command(tmp_path, text, *arguments):
    (tmp_path / "program.pl").write_text(text)
    return CliRunner().invoke(main, [arguments[0], str(tmp_path / "program.pl"), *map(str, arguments[1:])])


def raise_error(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("uses_diagrams", [False, True])
def test_the_mpe_equals_enumeration(uses_diagrams, monkeypatch):
    if uses_diagrams:
        monkeypatch.setattr(solver, "_CHEAP_PRODUCTS", -1e9)
    for seed in range(20):
        clauses, atoms = generate_clauses(seed, max_worlds=150)
        evidence = draw_evidence(seed, atoms)
        kb = parse(format_program(clauses, atoms, evidence))
        worlds = [w for w in enumerate_worlds(find_relevant_clauses(clauses, atoms)) if is_satisfied(evidence, w[1])]
        if not worlds:
            with pytest.raises(lr.InputError, match="Inconsistent evidence"):
                lr.find_mpe(kb)
            continue
        mpe, best = lr.find_mpe(kb), max(weight for weight, _ in worlds)
        assert mpe.probability == pytest.approx(best), seed
        assert {a for a in atoms if mpe.atoms[a]} in [model for weight, model in worlds if weight > best * (1 - 1e-9)]


def test_the_mpe_without_queries_lists_the_probabilistic_heads(tmp_path):
    text = "0.1::b. 0.2::q. 0.5::unused. 0.9::alarm :- b. 0.3::alarm :- q. evidence(alarm)."
    assert run_command(tmp_path, text, "query", "--mpe").stdout == "alarm\nb\n\\+q\n% Probability: 0.0504\n"


@pytest.mark.parametrize("uses_rejection", [False, True])
def test_samples_follow_the_joint_posterior(uses_rejection, monkeypatch):
    if uses_rejection:
        monkeypatch.setattr(sampling, "remove_cycles", raise_error(CircuitSizeError("too large")))
    for seed in range(6):
        clauses, atoms = generate_clauses(seed, max_worlds=150)
        evidence = [
            max(atoms[4:], key=lambda a: min(Counter(a in m for _, m in enumerate_worlds(clauses))[v] for v in (0, 1)))
        ]
        expected = Counter()
        for weight, model in enumerate_worlds(clauses):
            expected[frozenset(model)] += weight * is_satisfied(evidence, model)
        samples = lr.sample_worlds(parse(format_program(clauses, atoms, evidence)), 3000, seed=seed)
        counts = Counter(frozenset(atom for atom in sample if sample[atom]) for sample in samples)
        assert all(expected[model] for model in counts)
        for model, weight in expected.items():
            mean = 3000 * weight / expected.total()
            assert abs(counts[model] - mean) <= 4.5 * mean**0.5 + 2, seed


def test_past_the_time_limit_answers_are_bounds_with_a_labeled_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr(queries, "compute_answers", raise_error(InferenceTimeoutError()))
    monkeypatch.setattr(queries, "compute_bounds", lambda *_: {"a": queries.Bounds(0.1, 0.9)})
    monkeypatch.setattr(sampling, "MAX_ESTIMATE_SAMPLES", 1)
    text = "0.3::a; 0.3::b. evidence(\\+b). query(a)."
    answer = json.loads(run_command(tmp_path, text, "query", "--format", "json").stdout)["a"]
    assert (answer["lower"], answer["upper"]) == (0.1, 0.9)
    assert answer["estimate"]["interval"][0] < 3 / 7 < answer["estimate"]["interval"][1]
    assert "lower 0.1, upper 0.9; estimate 0.4" in run_command(tmp_path, text, "query").stdout


def test_decisions_equal_enumeration():
    for seed in range(20):
        text, expected = generate_decision_problem(seed)
        if not expected:
            with pytest.raises(lr.InputError, match="Inconsistent evidence"):
                lr.choose_decisions(parse(text))
            continue
        strategy = lr.choose_decisions(parse(text))
        selected = frozenset(atom for atom, value in strategy.decisions.items() if value)
        assert strategy.is_optimal
        assert [strategy.expected_utility, expected[selected]] == pytest.approx([max(expected.values())] * 2), text


def test_relational_decisions_equal_problog():
    text = """person(a). person(b). person(c). trusts(a,b). trusts(b,a). trusts(c,b).
    ?::marketed(P) :- person(P). 0.6::buys(P) :- marketed(P). 0.4::buys(P) :- trusts(P,Q), buys(Q).
    utility(buys(P),5) :- person(P). utility(marketed(P),-3) :- person(P)."""
    choices, score, _ = dtproblog(PrologString(text))
    strategy = lr.choose_decisions(parse(text))
    assert strategy.expected_utility == pytest.approx(score)
    assert strategy.decisions == {str(term): bool(value) for term, value in choices.items()}


def test_independent_decisions_are_optimal_and_a_local_search_is_labeled(tmp_path, monkeypatch):
    text = "".join(f"?::d{i}. 0.5::w{i} :- d{i}. utility(w{i},{i}). utility(d{i},-10).\n" for i in range(40))
    assert lr.choose_decisions(parse(text))[1:] == (pytest.approx(sum(i / 2 - 10 for i in range(20, 40))), True)
    text = "?::a. ?::b. both :- a, b. utility(both,5). utility(a,-1). utility(b,-1)."
    assert run_command(tmp_path, text, "query", "--decide").stdout == "a: 1\nb: 1\n% Expected utility: 3\n"
    monkeypatch.setattr(decisions, "MAX_EXHAUSTIVE_PRODUCTS", 0)
    assert "utility: 0 (not proved optimal" in run_command(tmp_path, text, "query", "--decide").stdout


def compute_log_likelihood(clauses, examples):
    worlds = list(enumerate_worlds(clauses))
    return sum(n * log(sum(w for w, model in worlds if is_satisfied(key, model))) for key, n in examples.items())


@pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
@pytest.mark.parametrize("small_key_count", [32, -1000])
def test_learned_parameters_maximize_the_enumerated_likelihood(small_key_count, monkeypatch):
    monkeypatch.setattr(interpretations, "_SMALL_KEY_COUNT", small_key_count)
    for seed in range(3):
        generator, (clauses, atoms) = random.Random(seed), generate_clauses(seed, max_worlds=100)
        weights, models = zip(*enumerate_worlds(clauses), strict=True)
        examples = [{a: a in m for a in generator.sample(atoms, 4)} for m in generator.choices(models, weights, k=40)]
        counts = Counter(tuple(a if value else f"\\+{a}" for a, value in example.items()) for example in examples)
        indices = [
            i for i, clause in enumerate(clauses) if len(clause.heads) == 1 and None not in clause.heads.values()
        ]

        def relabel(labels, clauses=clauses, indices=indices):
            heads = {i: dict.fromkeys(clauses[i].heads, label) for i, label in zip(indices, labels, strict=True)}
            return [Clause(heads.get(i, clause.heads), *clause[1:]) for i, clause in enumerate(clauses)]

        result = lr.learn_parameters(parse(format_program(relabel(["t(_)"] * len(indices)))), examples)
        learned = [probability for _, probability in result.probabilities]
        assert result.has_converged
        assert result.log_likelihood == pytest.approx(compute_log_likelihood(relabel(learned), counts))
        for index in range(len(learned)):
            for step in (-0.01, 0.01):
                moved = [min(max(p + step, 1e-9), 1 - 1e-9) if i == index else p for i, p in enumerate(learned)]
                assert compute_log_likelihood(relabel(moved), counts) < result.log_likelihood + 1e-6


def test_samples_are_evidence_for_lfi_which_equals_problog(tmp_path):
    source = ALARM.replace("t(", "(") + "query(burglary). query(quake). query(call)."
    (tmp_path / "evidence.pl").write_text(run_command(tmp_path, source, "query", "--sample", 300).stdout)
    result = json.loads(run_command(tmp_path, ALARM, "lfi", tmp_path / "evidence.pl", "--format", "json").stdout)
    examples = list(read_examples(tmp_path / "evidence.pl"))
    _, weights, *_ = run_lfi(PrologString(ALARM), examples, min_improv=1e-6)
    assert [probability for _, probability in result["probabilities"]] == pytest.approx(weights, abs=1e-3)
    assert lr.query(parse(result["text"] + "query(burglary)."))["burglary"] == pytest.approx(weights[0])


@pytest.mark.parametrize("extra", ["", " :- use_module(library(lists))."])
def test_lfi_with_variables_and_disjunctions_gives_frequencies(extra):
    text = "coin(a). coin(b). t(_,C)::heads(C) :- coin(C). t(_)::c(r); t(_)::c(g); t(_)::c(b); 0.2::c(k)." + extra
    examples = [
        {"heads(a)": i < 8, "heads(b)": i < 3, "c(r)": i < 2, "c(g)": 2 <= i < 7, "c(k)": False} for i in range(10)
    ]
    result = lr.learn_parameters(parse(text), examples)
    expected = {"heads(a)": 0.8, "heads(b)": 0.3, "c(r)": 0.16, "c(g)": 0.4, "c(b)": 0.24}
    assert dict(result.probabilities) == pytest.approx(expected)
    assert lr.query(parse(result.text + "query(heads(_)). query(c(_)).")) == pytest.approx(expected | {"c(k)": 0.2})


def test_lfi_warns_of_impossible_examples_and_unused_clauses():
    with pytest.warns(lr.LogicrecWarning) as records:
        examples = [{"a": True}, {"a": False}, {"a": True, "b": False}]
        result = lr.learn_parameters(parse("t(_)::a. b :- a. t(0.25)::c."), examples)
    assert dict(result.probabilities) == pytest.approx({"a": 0.5, "c": 0.25})
    assert "depends on t(0.25)::c" in str(records[0].message) and "1 of 3 examples" in str(records[1].message)


@pytest.mark.parametrize(
    ("program", "evidence", "message"),
    [
        ("0.5::a.", "evidence(a).", "no learnable probability"),
        ("t(2)::a.", "evidence(a).", "program.pl:1: expected t(_)"),
        ("t(_,X)::a.", "evidence(a).", "must occur in the clause"),
        ("t(_)::a.", "evidence(a).\n---\nevidence(a,yes).", "evidence.pl:3: expected ground evidence"),
        ("t(_)::a.", "evidence(a)\n---\nevidence(a).", "evidence.pl:1: a full stop is missing"),
        ("t(_)::a.", "% nothing", "no evidence"),
        ("t(_)::a.", "evidence(a). evidence(\\+a).", "every example has probability 0"),
    ],
)
def test_lfi_rejects_invalid_input(program, evidence, message, tmp_path):
    (tmp_path / "evidence.pl").write_text(evidence)
    result = run_command(tmp_path, program, "lfi", tmp_path / "evidence.pl")
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(
    ("program", "flags", "message"),
    [
        ("?::a.", ["--decide"], "no utility/2"),
        ("?::a. utility(a,high).", ["--decide"], "with a number"),
        ("0.5::a.", ["--sample", 2], "nothing to sample"),
        ("0.5::a.", ["--mpe", "--decide"], "exclude each other"),
        ("?::a. query(a).", [], "--decide chooses it"),
    ],
)
def test_query_rejects_invalid_tasks(program, flags, message, tmp_path):
    result = run_command(tmp_path, program, "query", *flags)
    assert result.exit_code == 2 and message in result.stderr
