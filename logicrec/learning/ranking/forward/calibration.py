"""Turning fitted hazards into probabilities: a multiplier for each user, fitted to the likes in their top lists."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from logicrec.common.arrays import Floats, Mask

_POWER_PRECISION, _SCALE_PRECISION = 20.0, 0.1
_MAX_POWER = 1.5


class TopLists(NamedTuple):
    """The top lists of some examples. Each array has a row for each example."""

    hazards: Floats
    hits: Mask
    weights: Floats
    measures: Floats
    """The positive measures of the user that the multiplier may depend on."""


def fit_multiplier(lists: TopLists) -> tuple[float, Floats]:
    """Return the log scale and the exponents, with two decimals, of the multiplier of each user's hazards.

    They maximize the Bernoulli likelihood of `lists.hits`, under a weak prior that the hazards are already right.
    """
    logs, hazards = np.log(lists.measures), np.maximum(lists.hazards, 1e-30)
    if not len(logs):
        return 0.0, np.zeros(logs.shape[1])
    weights, means = lists.weights / lists.weights.min(), logs.mean(axis=0)
    features = np.column_stack((np.ones(len(logs)), logs - means))
    precisions = np.array([_SCALE_PRECISION, *[_POWER_PRECISION] * len(means)])

    def compute_loss(values: Floats) -> tuple[float, Floats]:
        scaled = np.clip(hazards * np.exp((features * values).sum(axis=1))[:, None], 1e-30, 500)
        losses = np.where(lists.hits, -np.log(-np.expm1(-scaled)), scaled).sum(axis=1)
        slopes = np.where(lists.hits, -scaled / np.expm1(scaled), scaled).sum(axis=1)
        loss = (weights * losses).sum() + (precisions * values**2).sum() / 2
        return float(loss), (features * (weights * slopes)[:, None]).sum(axis=0) + precisions * values

    bounds = [(-30.0, 30.0)] + [(-_MAX_POWER, _MAX_POWER)] * len(means)
    values = minimize(compute_loss, np.zeros(len(precisions)), jac=True, method="L-BFGS-B", bounds=bounds).x
    powers = values[1:].round(2)
    return float(values[0] - powers @ means), powers
