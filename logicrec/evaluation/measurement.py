"""Computing a model's metrics from its lists in one or more folds. A metric is the mean of its values in the folds."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from logicrec.common.arrays import Array, Floats, Mask, count_earlier_duplicates
from logicrec.common.metrics import compute_ndcg, compute_novelty, compute_serendipity
from logicrec.evaluation.baselines.base import Baseline
from logicrec.evaluation.confidence_intervals import (
    Calibration,
    Estimate,
    estimate_calibration,
    estimate_coverage,
    estimate_mean,
    estimate_proportion,
    pool_folds,
)
from logicrec.evaluation.protocols.cases import EvaluationCases, count_raters
from logicrec.evaluation.protocols.reason_ablation import AblationTrials, summarize_ablation
from logicrec.evaluation.protocols.top_n import RankedLists
from logicrec.evaluation.records import DomainResult, ModelResult
from logicrec.model.scorer import Scorer


class UserValues(NamedTuple):
    """A metric's value for each of `users`, and the greatest value that it can take."""

    users: Array
    values: Array
    maximum: float = 1.0


class CalibrationSample(NamedTuple):
    """Listed items, with a row for each of `users`: their probabilities, and whether their event occurred."""

    users: Array
    probabilities: Floats
    hits: Mask
    weights: Floats
    """The number of users that each row stands for. It is 1 for a row with a hit."""


@dataclass
class FoldMeasurement:
    """What was observed of one model in one fold. It holds neither the model nor the training data."""

    users: Array
    hits: Mask
    """A row for each of `users`, true at the ranks that hold one of that user's `like_counts` test items."""
    like_counts: Array
    is_baseline: bool
    is_partial: bool
    settings: dict[str, Any]
    diversity: dict[str, UserValues | Estimate] = field(default_factory=dict)
    calibration: CalibrationSample | None = None
    ablation: AblationTrials | None = None

    @classmethod
    def from_hits(cls, scorer: Scorer, users: Array, hits: Mask, like_counts: Array) -> "FoldMeasurement":
        """Return the measurement of the accuracy of `scorer`."""
        settings = scorer.settings if isinstance(scorer, Baseline) else {}
        return cls(users, hits, like_counts, isinstance(scorer, Baseline), scorer.is_partial, settings)


def measure_diversity(
    cases: EvaluationCases, lists: RankedLists, primitives: Mapping[str, RankedLists]
) -> dict[str, UserValues | Estimate]:
    """Return the serendipity of `lists` against each of `primitives`, and their coverage and novelty, by metric."""
    listed_items, n, users = lists.listed_items, lists.items.shape[1], cases.user_codes
    metrics: dict[str, UserValues | Estimate] = {}
    for name, primitive in primitives.items():
        srdp, counts = compute_serendipity(listed_items, cases.mark_hits(listed_items), primitive.listed_items)
        suffix = f"{n} vs {name}" if metrics else n
        # A model never surprises itself, whichever users are tested.
        is_self, zero = primitive is lists, Estimate(0.0, 0.0, 0.0)
        metrics[f"srdp@{suffix}"] = zero if is_self else UserValues(users, srdp)
        metrics[f"unexpected@{suffix}"] = zero if is_self else UserValues(users, counts, n)
    user_count = int(np.count_nonzero(cases.domain.histories.lengths))
    novelty = compute_novelty(listed_items, count_raters(cases.domain), user_count)
    return metrics | {
        f"coverage@{n}": estimate_coverage(listed_items, int(cases.allowed.sum())),
        f"novelty@{n}": UserValues(users[(listed_items >= 0).any(axis=1)], novelty, float(np.log2(user_count + 1))),
    }


def sample_next_like_calibration(cases: EvaluationCases, lists: RankedLists) -> CalibrationSample:
    """Pair the scores of `lists` with the event that the item is the next like, given that this like has a rater."""
    rows = np.flatnonzero(cases.next_likes >= 0)
    probabilities = lists.scores * (count_raters(cases.domain)[lists.items] > 0)
    hits = lists.items == cases.next_likes[:, None]
    return CalibrationSample(cases.user_codes[rows], probabilities[rows], hits[rows], np.ones(len(rows)))


def sample_horizon_calibration(cases: EvaluationCases, lists: RankedLists, weight: float = 1.0) -> CalibrationSample:
    """Pair the scores of `lists` with the event that the item, if it has an earlier event, is liked in the horizon."""
    probabilities = lists.scores * cases.is_testable_item[lists.items]
    return CalibrationSample(cases.user_codes, probabilities, cases.mark_hits(lists.items), np.full(len(cases), weight))


def concatenate_samples(samples: Sequence[CalibrationSample]) -> CalibrationSample:
    """Return the rows of all `samples` as one sample."""
    return CalibrationSample(*map(np.concatenate, zip(*samples, strict=True)))


def add_model_results(
    result: DomainResult, measurements: Mapping[str, list[FoldMeasurement]], cutoffs: Sequence[int]
) -> None:
    """Fill `result.models` from each model's folds, and compare each with the best baseline at the longest cutoff.

    The gain is paired by user, so its interval is narrower than the two separate intervals suggest.
    """
    result.models = {name: _summarize_model(name, folds, sorted(cutoffs)) for name, folds in measurements.items()}
    ndcg = {name: _pool_ndcg(folds, max(cutoffs)) for name, folds in measurements.items()}
    if baselines := [name for name, model in result.models.items() if model.is_baseline]:
        best = result.best_baseline = max(baselines, key=lambda name: ndcg[name].mean())
        for name, model in result.models.items():
            model.gain = None if model.is_baseline else estimate_mean(ndcg[name] - ndcg[best], minimum=-1)


def _pool_ndcg(folds: Sequence[FoldMeasurement], n: int) -> Array:
    return pool_folds([(fold.users, compute_ndcg(fold.hits[:, :n], fold.like_counts)) for fold in folds])


def _summarize_model(name: str, folds: Sequence[FoldMeasurement], cutoffs: Sequence[int]) -> ModelResult:
    metrics = {f"ndcg@{n}": estimate_mean(_pool_ndcg(folds, n)) for n in cutoffs}
    for n in cutoffs:
        has_hit = pool_folds([(fold.users, fold.hits[:, :n].any(axis=1)) for fold in folds])
        is_binomial = len(folds) == 1
        metrics[f"hit@{n}"] = (
            estimate_proportion(int(has_hit.sum()), len(has_hit)) if is_binomial else estimate_mean(has_hit)
        )
    metrics |= {metric: _pool_metric([fold.diversity[metric] for fold in folds]) for metric in folds[0].diversity}
    curve = np.mean([np.logical_or.accumulate(fold.hits, axis=1).mean(axis=0) for fold in folds], axis=0)
    samples = [fold.calibration for fold in folds if fold.calibration]
    trials = [fold.ablation for fold in folds if fold.ablation]
    return ModelResult(
        name,
        folds[0].is_baseline,
        metrics,
        curve.tolist(),
        folds[0].settings,
        any(fold.is_partial for fold in folds),
        calibration=_pool_calibration(concatenate_samples(samples)) if samples else None,
        reasons=summarize_ablation(trials) if trials else None,
        fold_ndcg=[float(_pool_ndcg([fold], cutoffs[-1]).mean()) for fold in folds],
    )


def _pool_metric(folds: Sequence[Any]) -> Estimate:
    """Return the mean of one metric's `UserValues`, or of its `Estimate` and both interval ends, over the folds."""
    if isinstance(folds[0], Estimate):
        return Estimate(*np.mean(list(map(astuple, folds)), axis=0).tolist())
    values = pool_folds([(fold.users, fold.values) for fold in folds])
    return estimate_mean(values, maximum=max(fold.maximum for fold in folds))


def _pool_calibration(sample: CalibrationSample) -> Calibration | None:
    """Estimate the calibration with all lists of one user in one row, as they are not independent."""
    if not len(sample.users):
        return None
    rows, columns = np.unique(sample.users, return_inverse=True)[1], count_earlier_duplicates(sample.users)

    def group_by_user(values: Array) -> Array:
        table = np.zeros((rows.max() + 1, columns.max() + 1, sample.hits.shape[1]), values.dtype)
        table[rows, columns] = values
        return table.reshape(len(table), -1)

    return estimate_calibration(*map(group_by_user, (sample.probabilities, sample.hits, sample.weights[:, None])))
