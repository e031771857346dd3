"""All compilers equal enumeration, and programs of low treewidth get small circuits."""

import random
from functools import partial
from math import comb

import numpy as np
import pytest
from problog.formula import LogicFormula
from problog.program import PrologString
from random_ground_programs import draw_evidence, enumerate_marginals, format_program, generate_clauses

from logicrec import KnowledgeBase, query
from logicrec.common.deadline import Deadline
from logicrec.inference.circuits import cycles, factors, solver
from logicrec.inference.circuits.sampling import estimate_probabilities
from logicrec.inference.grounding.tabling import ground_by_tabling
from logicrec.inference.problog.client import parse_ground_program
from logicrec.inference.problog.worker import serialize_ground_program

pytestmark = pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")


def ground_with_problog(text):
    return parse_ground_program(serialize_ground_program(LogicFormula.create_from(PrologString(text))))


def ground_in_process(text):
    return ground_by_tabling(KnowledgeBase.parse(text), Deadline())


def solve_program(text, ground=ground_in_process):
    program = ground(text)
    probabilities = solver.compute_probabilities(program, Deadline())
    return {answer.text: probability for answer, probability in zip(program.queries, probabilities, strict=True)}


@pytest.mark.parametrize("route", ["tables", "disjunctive variables", "diagrams", "forward chaining"])
def test_marginals_equal_enumeration(route, monkeypatch):
    if route == "disjunctive variables":
        for limit in ("_MAX_GROUP_ROWS", "_MAX_ATOM_ROWS", "_MAX_PART_ROWS", "_ROWS_PER_CLAUSE"):
            monkeypatch.setattr(factors, limit, 2)
    if route == "diagrams":
        monkeypatch.setattr(solver, "_CHEAP_PRODUCTS", -1e9)
    if route == "forward chaining":
        monkeypatch.setattr(cycles, "_CHAINED_ATOM_COUNTS", range(1, 41))
        monkeypatch.setattr(solver, "EliminationPlan", partial(solver.EliminationPlan, max_states=10_000))
    for seed in range(20):
        clauses, atoms = generate_clauses(seed, max_worlds=150)
        evidence, queries = draw_evidence(seed, atoms), atoms[-1:] if seed % 2 else atoms
        text, expected = format_program(clauses, queries, evidence), enumerate_marginals(clauses, queries, evidence)
        if expected is None:
            with pytest.raises(solver.InconsistentEvidenceError):
                solve_program(text)
        else:
            ground = ground_in_process if seed % 4 else ground_with_problog
            assert solve_program(text, ground) == pytest.approx(expected, rel=1e-9, abs=0), text


def test_a_hidden_markov_model_equals_the_forward_algorithm(monkeypatch):
    monkeypatch.setattr(solver, "_CHEAP_PRODUCTS", 0)
    monkeypatch.setattr(solver, "MAX_PRODUCTS", 0)  # What remains is linear in the number of variables.
    transitions, emissions = np.array([[0.7, 0.3], [0.2, 0.8]]), np.array([[0.9, 0.1], [0.25, 0.75]])
    text = "0.5::s(0,0); 0.5::s(0,1). query(s(59,0)).\n"
    for state in range(2):
        text += "{}::s(T,0); {}::s(T,1) :- T > 0, U is T-1, s(U,{}).\n".format(*transitions[state], state)
        text += "{}::o(T,0); {}::o(T,1) :- s(T,{}).\n".format(*emissions[state], state)
    belief = np.array([0.5, 0.5])
    for time, symbol in enumerate(random.Random(0).choices(range(2), k=60)):
        text += f"evidence(o({time},{symbol})).\n"
        belief = (belief @ transitions if time else belief) * emissions[:, symbol]
    assert query(KnowledgeBase.parse(text)) == pytest.approx({"s(59,0)": belief[0] / belief.sum()})


def test_a_long_undirected_cycle_equals_its_closed_form():
    text = "".join(f"0.9::e({node},{(node + 1) % 30}).\n" for node in range(30))
    text += "r(0). r(X) :- e(X,Y), r(Y). r(X) :- e(Y,X), r(Y). query(r(10))."
    assert solve_program(text) == pytest.approx({"r(10)": 1 - (1 - 0.9**10) * (1 - 0.9**20)})


def test_reachability_in_a_complete_graph_equals_its_recurrence():
    size, absent, spanning = 9, 1 - 0.5 * 0.4, [0.0]  # spanning[k]: one node reaches all of k nodes.
    for k in range(1, size + 1):
        spanning.append(1 - sum(comb(k - 1, j - 1) * spanning[j] * absent ** (j * (k - j)) for j in range(1, k)))
    expected = sum(comb(size - 2, k - 2) * spanning[k] * absent ** (k * (size - k)) for k in range(2, size + 1))
    text = (
        f"n(X) :- between(1,{size},X). 0.5::e(X,Y) :- n(X), n(Y). r(1). 0.4::r(Y) :- n(X), e(X,Y), r(X). query(r(2))."
    )
    assert solve_program(text) == pytest.approx({"r(2)": expected})


def test_a_counter_equals_the_binomial_distribution():
    text = "0.3::h(N) :- between(1,24,N). c(0,0). query(c(24,9)).\n"
    text += "c(N,K) :- N > 0, M is N-1, \\+h(N), c(M,K). c(N,K) :- N > 0, K > 0, M is N-1, J is K-1, h(N), c(M,J)."
    assert solve_program(text) == pytest.approx({"c(24,9)": comb(24, 9) * 0.3**9 * 0.7**15})


def test_the_interval_of_an_estimate_contains_the_probability_under_rare_evidence():
    text = "1.0e-6::a. 3.0e-6::b. e :- a. e :- b. evidence(e). query(a)."
    (estimate,) = estimate_probabilities(ground_with_problog(text), 0, Deadline())
    assert estimate.interval[0] < 1e-6 / (4e-6 - 3e-12) < estimate.interval[1] < estimate.interval[0] + 0.002
