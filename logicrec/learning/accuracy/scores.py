"""Counts and scores for examples whose labels are probabilities.

A prediction up to an example's label counts as true positive, and the rest of it as false positive.
"""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from logicrec.common.arrays import Floats

EPSILON = 1e-9
"""Differences below this are treated as rounding error when rules are compared."""


class ConfusionCounts(NamedTuple):
    """Fractional counts of true positives, false positives, true negatives and false negatives."""

    tp: float
    fp: float
    tn: float
    fn: float

    @classmethod
    def from_predictions(cls, labels: Floats, predictions: Floats) -> "ConfusionCounts":
        """Count the predicted probabilities `predictions` against the probabilities `labels`."""
        tp = float(np.minimum(labels, predictions).sum())
        fp = float(np.maximum(predictions - labels, 0).sum())
        positive = float(labels.sum())
        return cls(tp, fp, max(0.0, len(labels) - positive - fp), max(0.0, positive - tp))

    @property
    def error(self) -> float:
        """The total absolute error, `fp + fn`."""
        return self.fp + self.fn

    @property
    def accuracy(self) -> float:
        """`tp + tn` divided by the number of examples."""
        return (self.tp + self.tn) / sum(self)

    @property
    def precision(self) -> float:
        """`tp / (tp + fp)`, or 0 without true positives."""
        return self.tp / (self.tp + self.fp) if self.tp else 0.0

    @property
    def recall(self) -> float:
        """`tp / (tp + fn)`, or 0 without true positives."""
        return self.tp / (self.tp + self.fn) if self.tp else 0.0

    @property
    def positive_share(self) -> float:
        """The mean label."""
        return (self.tp + self.fn) / sum(self)

    @property
    def unexplained_share(self) -> float:
        """`fn / (fn + tn)`, the positive fraction of the unpredicted mass: the prior of the next rule's m-estimate."""
        return self.fn / (self.fn + self.tn) if self.fn else 0.0


def compute_m_estimate(tp: Any, fp: Any, m: float, prior: float) -> Any:
    """Return `(tp + m * prior) / (tp + fp + m)`, the precision smoothed towards `prior`, for numbers or arrays."""
    return (tp + m * prior) / np.maximum(tp + fp + m, EPSILON)


def compute_likelihood_ratio(tp: Any, fp: Any, prior: float) -> Any:
    """Return the G statistic of `tp` and `fp` against the positive rate `prior`; it has one degree of freedom."""

    def compute_term(count: Any, share: float) -> Any:
        return count * np.log(np.maximum(count, EPSILON) / np.maximum((tp + fp) * share, EPSILON))

    return np.maximum(2 * (compute_term(tp, prior) + compute_term(fp, 1 - prior)), 0)


def compute_critical_ratio(confidence: float | None) -> float:
    """Return the smallest likelihood ratio that is significant at `confidence`, or 0 if that is `None` or 0."""
    return NormalDist().inv_cdf((1 + confidence) / 2) ** 2 if confidence else 0.0


def make_trial_weights(steps: int) -> Floats:
    """Return the `steps` rule weights at which the search scores a body: squares, so that they are denser near 0."""
    return np.square(np.arange(1, steps + 1) / steps)


def count_at_trial_weights(increases: Floats, gaps: Floats, steps: int) -> tuple[Floats, Floats]:
    """Return the true and false positives `[candidates, steps]` that each candidate adds at each trial weight.

    `increases[c, e]` is how much candidate `c` raises the prediction of example `e` at weight 1, and `gaps[e]` how far
    that prediction is below its label. It exceeds the label from the weight `gap / increase` on, so two histograms of
    these breakpoints give the counts at all weights.
    """
    weights = make_trial_weights(steps)
    over = increases > gaps
    flat_indices = np.flatnonzero(over)
    candidates = np.arange(len(increases)).repeat(np.count_nonzero(over, axis=1))
    increase, gap = increases.take(flat_indices), gaps.take(flat_indices - candidates * len(gaps))
    cells = candidates * steps + np.minimum((np.sqrt(gap / increase) * steps).astype(np.intp), steps - 1)

    def sum_past_breakpoints(values: Floats) -> Floats:
        return np.bincount(cells, values, len(increases) * steps).reshape(-1, steps).cumsum(axis=1)

    fp = np.maximum(sum_past_breakpoints(increase) * weights - sum_past_breakpoints(gap), 0)
    return increases.sum(axis=1)[:, None] * weights - fp, fp


def count_at_breakpoints(increases: Floats, gaps: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the weights at which one candidate's counts change slope, then 1, and the added `tp` and `fp` at each.

    `increases` and `gaps` have one entry per example, as in `count_at_trial_weights`.
    """
    over = increases > gaps
    breakpoints = gaps[over] / increases[over]
    order = breakpoints.argsort()
    weights = np.append(breakpoints[order], 1.0)
    increase, gap = (np.append(0.0, values[over][order].cumsum()) for values in (increases, gaps))
    fp = np.maximum(weights * increase - gap, 0)
    return weights, weights * increases.sum() - fp, fp
