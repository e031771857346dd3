"""Exact marginals without PySDD: ProbLog's bundled d-DNNF compiler, and one differentiation of its circuit.

ProbLog's own evaluator traverses the whole circuit once per query, which is quadratic for a query with many answers.
"""

import math
from collections import defaultdict
from functools import reduce
from typing import Any

from problog.ddnnf_formula import DDNNF

_NORMALIZATION_TOLERANCE = 1e-9


def compute_marginals(formula: Any, semiring: Any) -> dict[Any, float]:
    """Return the probability of each query of the ground `formula` given its evidence. `semiring` is in log space."""
    circuit = DDNNF.create_from(formula)
    evaluator = circuit.get_evaluator(semiring)
    log_marginals = _propagate_marginals(circuit, _compute_weights(circuit, evaluator.weights, semiring), semiring)
    marginals = {}
    for term, literal, _ in circuit.labeled():
        positive, negative = (math.exp(log_marginals[sign * literal]) if literal else 0.0 for sign in (1, -1))
        # The two literals add up to 1 only where the circuit is smooth and decomposable in their variable.
        is_normalized = abs(positive + negative - 1) < _NORMALIZATION_TOLERANCE
        marginals[term] = positive if is_normalized else evaluator.evaluate(literal)
    return marginals


def _compute_weights(circuit: Any, atom_weights: dict[int, tuple[float, float]], semiring: Any) -> dict[int, float]:
    """Return the weighted model count of each node, by its index. A negative index is the negation of an atom."""
    weights = {}
    for index, node, kind in circuit:
        if kind == "atom":
            weights[index], weights[-index] = atom_weights.get(index, (semiring.one(), semiring.one()))
        elif kind == "conj":
            weights[index] = reduce(semiring.times, map(weights.__getitem__, node.children), semiring.one())
        else:
            weights[index] = reduce(semiring.plus, map(weights.__getitem__, node.children), semiring.zero())
    return weights


def _propagate_marginals(circuit: Any, weights: dict[int, float], semiring: Any) -> dict[int, float]:
    """Return the log probability that a model uses each node. Children precede parents, and the root is last."""
    marginals = defaultdict(semiring.zero, {len(circuit): semiring.one()})
    for index, node, kind in reversed(list(circuit)):
        if kind != "atom" and not semiring.is_zero(marginals[index]):
            for child in node.children:
                share = semiring.one() if kind == "conj" else semiring.normalize(weights[child], weights[index])
                marginals[child] = semiring.plus(marginals[child], semiring.times(marginals[index], share))
    return marginals
