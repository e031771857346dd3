"""Estimates with 95% confidence intervals, which treat the tested users as a random sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from logicrec.common.arrays import Array, Mask

_Z = 1.959964
_MAX_BINS, _MIN_HITS_PER_BIN = 8, 15


@dataclass(frozen=True)
class Estimate:
    """A measured `value`, and the ends `low` and `high` of its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        """The distance from `value` to the farther end of the interval."""
        return max(self.high - self.value, self.value - self.low)


def _build_student_interval(
    value: float, standard_error: float, sample_size: int, minimum: float, maximum: float
) -> Estimate:
    """Return `value` with its 95% Student's t interval, clipped to `minimum` and `maximum`."""
    margin = float(stdtrit(sample_size - 1, 0.975)) * standard_error if sample_size > 1 else math.inf
    return Estimate(value, max(minimum, value - margin), min(maximum, value + margin))


def estimate_mean(values: Array, minimum: float = 0.0, maximum: float = 1.0) -> Estimate:
    """Return the mean of `values` with Student's interval, clipped to the possible range `minimum` to `maximum`."""
    if not values.any():
        # All-zero values have no variance, so bound the share of users with another value instead.
        max_nonzero_share = estimate_proportion(0, len(values)).high
        return Estimate(0.0, minimum * max_nonzero_share, maximum * max_nonzero_share)
    standard_error = float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else 0.0
    return _build_student_interval(float(values.mean()), standard_error, len(values), minimum, maximum)


def pool_folds(folds: Sequence[tuple[Array, Array]]) -> Array:
    """Return one value for each distinct user of `folds`, which are pairs of users and their values.

    The mean of the result is the mean of the folds' means. Its standard error is the cluster-robust one, which allows
    for the correlation of one user's values in several folds.
    """
    folds = [fold for fold in folds if len(fold[1])] or folds[:1]
    if len(folds) == 1:
        return folds[0][1]
    distinct, indices = np.unique(np.concatenate([users for users, _ in folds]), return_inverse=True)
    deviations = np.concatenate([(values - values.mean()) / len(values) for _, values in folds])
    total = sum(values.mean() for _, values in folds) + len(distinct) * np.bincount(indices, deviations)
    return np.asarray(total / len(folds))


def estimate_proportion(successes: int, trials: int) -> Estimate:
    """Return `successes / trials` with Wilson's interval, which is also accurate for few successes."""
    if not trials:
        return Estimate(0.0, 0.0, 1.0)
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    value = successes / trials
    return Estimate(value, min(value, max(0.0, centre - margin)), max(value, min(1.0, centre + margin)))


def estimate_coverage(items: Array, item_count: int) -> Estimate:
    """Return the share of `item_count` items that occur in the lists `items`, with a jackknife interval over users."""
    list_counts = np.bincount(items[items >= 0], minlength=1)
    exclusive_counts = ((items >= 0) & (list_counts[items] == 1)).sum(axis=1)
    # The jackknife's variance is 0 if no item is in exactly one list, so the error is at least one item.
    standard_error = math.sqrt(max(1.0, (len(items) - 1) * float(exclusive_counts.var()))) / item_count
    return _build_student_interval(
        int(np.count_nonzero(list_counts)) / item_count, standard_error, len(items), 0.0, 1.0
    )


@dataclass(frozen=True)
class CalibrationBin:
    """Listed items of similar probability: their count, their mean probability, and the share that were hits."""

    items: int
    shown: float
    """The mean probability of the items."""
    came_true: Estimate


@dataclass(frozen=True)
class Calibration:
    """How the probabilities of listed items compare with the observed hits."""

    ratio: Estimate
    """Observed hits divided by the sum of the probabilities. Perfect calibration gives 1."""
    error: float
    """The sum over bins of |expected - observed hits|, divided by all expected hits."""
    bins: list[CalibrationBin]


def estimate_calibration(probabilities: Array, hits: Mask, weights: Array | float = 1.0) -> Calibration | None:
    """Compare the `probabilities` of listed items with their `hits`, in bins with about equal expected hit counts.

    Both arrays have one row for each user, and a probability of 0 marks padding. Returns None for fewer than two users,
    or if every probability is 0. A cell counts `weights` times, and the weight of a hit must be 1.
    """
    expected_counts, observed_counts = (weights * probabilities).sum(axis=1), (hits & (probabilities > 0)).sum(axis=1)
    if len(probabilities) < 2 or not expected_counts.any():
        return None
    total = float(expected_counts.sum())
    ratio = float(observed_counts.sum()) / total
    standard_error = (
        float((observed_counts - ratio * expected_counts).std(ddof=1)) * math.sqrt(len(probabilities)) / total
    )
    estimate = _build_student_interval(ratio, standard_error, len(probabilities), 0.0, math.inf)
    if not observed_counts.any():
        estimate = Estimate(0.0, 0.0, estimate_proportion(0, len(probabilities)).high * len(probabilities) / total)
    listed_probabilities, listed_hits = probabilities[probabilities > 0], hits[probabilities > 0]
    listed_weights = np.broadcast_to(weights, probabilities.shape)[probabilities > 0]
    order, bin_count = np.argsort(listed_probabilities), int(np.clip(total // _MIN_HITS_PER_BIN, 1, _MAX_BINS))
    cumulative_hits = (listed_weights * listed_probabilities)[order].cumsum()
    edges = listed_probabilities[order[np.searchsorted(cumulative_hits, total * np.arange(1, bin_count) / bin_count)]]
    bin_indices, bins = np.searchsorted(edges, listed_probabilities), []
    for group in (bin_indices == bin_index for bin_index in np.unique(bin_indices)):
        item_count = max(1, round(float(listed_weights[group].sum())))
        mean_probability = float(np.average(listed_probabilities[group], weights=listed_weights[group]))
        bins.append(
            CalibrationBin(item_count, mean_probability, estimate_proportion(int(listed_hits[group].sum()), item_count))
        )
    return Calibration(
        estimate, sum(part.items * abs(part.shown - part.came_true.value) for part in bins) / total, bins
    )
