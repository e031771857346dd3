"""The noisy-or with vetoes, which combines independent rule groundings into one probability.

The hazard of a probability `p` is `-log(1 - p)`. Hazards of independent groundings add, so with the sums `H` over the
rules and `V` over the vetoes, the probability is `(1 - exp(-H)) * exp(-V)`.

The numba kernels inline these formulas; tests/common/test_noisy_or.py checks that they agree.
"""

from typing import Any

import numpy as np

from logicrec.common.arrays import Floats


def to_hazard(probability: Any) -> Floats:
    """Return `-log(1 - probability)` in float64, which is infinite for probability 1."""
    with np.errstate(divide="ignore"):
        return -np.log1p(-np.asarray(probability, dtype=np.float64))


def from_hazard(hazard: Any) -> Floats:
    """Return the probability `1 - exp(-hazard)`, which keeps its relative accuracy for a small `hazard`."""
    return -np.expm1(-hazard)


def apply_vetoes(probability: Any, veto_hazard: Any) -> Floats:
    """Return `probability` times the probability that no independent veto fires, given their summed `veto_hazard`."""
    return probability * np.exp(-veto_hazard)


def compute_noisy_or(rule_hazard: Any, veto_hazard: Any) -> Floats:
    """Return the probability that a rule fires and no veto does, from the summed hazard of each, element-wise."""
    return apply_vetoes(from_hazard(rule_hazard), veto_hazard)
