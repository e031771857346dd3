"""ProbLog's rounding of floats to 15 decimals, on whole columns."""

import numpy as np
from numpy.typing import NDArray

from logicrec.logic.constants import FLOAT_DECIMALS, MIN_ROUNDED_FLOAT


def round_floats(column: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return Python's `round(value, 15)` for each value of `column`. `numpy.round` differs from it near ties."""
    is_small = np.abs(column) < 8  # From 8 up, the float spacing exceeds the rounding step.
    scaled = np.where(is_small, column, 0.0) * 10.0**FLOAT_DECIMALS
    integers = np.rint(scaled)
    result = np.where(is_small, integers / 10.0**FLOAT_DECIMALS, column)
    is_near_tie = is_small & (np.abs(scaled - integers) + np.spacing(np.abs(scaled)) >= 0.5)
    distinct, inverse = np.unique(column[is_near_tie], return_inverse=True)
    result[is_near_tie] = np.array([round(value, FLOAT_DECIMALS) for value in distinct.tolist()])[inverse]
    return result


def round_arguments(column: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `column` rounded as by `constants.round_argument`: values below `MIN_ROUNDED_FLOAT` are unchanged."""
    return np.where(np.abs(column) < MIN_ROUNDED_FLOAT, column, round_floats(column))
