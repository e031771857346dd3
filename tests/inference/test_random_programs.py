"""Seeded random programs against stock ProbLog and against enumeration of worlds."""

from math import expm1, prod

import numpy as np
import pytest
from oracles import enumerate_probabilities, run_stock_problog
from random_programs import CONSTANTS, EXAMPLES, encode_examples, generate_program

from logicrec.inference.counting import dnf, solver
from logicrec.inference.engine import Engine
from logicrec.inference.engine.proofs import prove
from logicrec.inference.grounding import rule_lineage
from logicrec.inference.problog.export import export_program
from logicrec.logic.terms import Literal

NAMES = ["predicted_" + "_".join(example) for example in EXAMPLES]


def predict_examples(program):
    kb = program.build_knowledge_base()
    return Engine(kb).probabilities(program.theory, encode_examples(kb))


@pytest.mark.parametrize("seed", range(60))
def test_predictions_and_background_equal_problog(seed):
    program = generate_program(seed, density=0.8)
    kb, derived = program.build_knowledge_base(), {rule.head.predicate for rule in program.background}
    queries = NAMES + [f"{name}({','.join('_' * arity)})" for name, arity in derived]
    expected = run_stock_problog("\n".join([*map(str, program.to_plain_rules()), *(f"query({q})." for q in queries)]))
    assert predict_examples(program) == pytest.approx([expected[name] for name in NAMES], rel=1e-9, abs=1e-14)
    for predicate in derived:
        relation = Engine(kb).relation(predicate)
        rows = zip(*map(kb.symbols.to_constants, relation.columns), strict=True)
        actual = {str(Literal(predicate.name, row)): p for row, p in zip(rows, relation.weights, strict=True) if p}
        assert actual == pytest.approx({a: p for a, p in expected.items() if a.startswith(f"{predicate.name}(") and p})


def test_predictions_equal_the_sum_over_worlds():
    checked = 0
    for seed in range(1000, 1080):
        program = generate_program(seed, density=0.35)
        expected = enumerate_probabilities(program.to_plain_rules(), CONSTANTS, max_choices=10)
        if expected is not None:
            assert predict_examples(program) == pytest.approx([expected.get(name, 0.0) for name in NAMES]), seed
            checked += any(0 < expected.get(name, 0.0) < 1 for name in NAMES)
    assert checked >= 10


@pytest.mark.parametrize("algorithm", ["nested", "batches", "factors"])
def test_all_counting_algorithms_agree(algorithm, monkeypatch):
    programs = [generate_program(seed, density=0.8) for seed in range(60)]
    expected = list(map(predict_examples, programs))
    if algorithm == "nested":
        monkeypatch.setattr(solver, "_solve_independent", solver.solve_nested)
    elif algorithm == "batches":
        monkeypatch.setattr(rule_lineage, "_MAX_BATCH_ROWS", 5)
        monkeypatch.setattr(dnf, "_MAX_BATCH_CELLS", 20)
        monkeypatch.setattr(dnf, "_MAX_SPLIT_DEPTH", 99)
    else:
        monkeypatch.setattr(rule_lineage, "_FACTORING_THRESHOLD", 0)
    np.testing.assert_allclose(list(map(predict_examples, programs)), expected, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("seed", range(100, 160))
def test_exports_and_proofs_give_the_prediction(seed):
    program = generate_program(seed, density=0.8)
    engine, expected = Engine(program.build_knowledge_base()), predict_examples(program)
    for index in {int(expected.argmax()), seed % len(EXAMPLES)}:
        (exported,) = run_stock_problog(export_program(engine, program.theory, EXAMPLES[index])).values()
        assert exported == pytest.approx(expected[index], rel=1e-9, abs=1e-14)
        proof = prove(engine, program.theory, EXAMPLES[index])
        assert proof.probability == pytest.approx(exported)
        positive = -expm1(-sum(group.hazard for group in proof.groups))
        assert positive * prod(veto.factor for veto in proof.vetoes) == pytest.approx(exported)
        assert sum(group.share for group in proof.groups) == pytest.approx(1 if positive else 0)


def test_lineages_combine_with_new_probabilities():
    for seed in range(20):
        program = generate_program(seed, density=0.8)
        kb = program.build_knowledge_base()
        engine, examples = Engine(kb), encode_examples(kb)
        lineages = [engine.lineage(rule, examples).with_probability(0.3) for rule in program.theory]
        reweighted = [type(rule)(rule.head, rule.body, 0.3) for rule in program.theory]
        assert engine.combine(lineages) == pytest.approx(engine.probabilities(reweighted, examples))
