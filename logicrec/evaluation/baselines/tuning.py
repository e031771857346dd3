"""Fitting a baseline, with its settings chosen on a split of the training ratings."""

from typing import Any

import numpy as np

from logicrec.common.errors import InputError
from logicrec.common.metrics import compute_ndcg
from logicrec.data.catalog import Catalog
from logicrec.evaluation.baselines.base import Baseline, Popularity
from logicrec.evaluation.baselines.ease import Ease
from logicrec.evaluation.baselines.knn import ItemNeighbours, ItemPearson, UserPearson
from logicrec.evaluation.baselines.recency import BuyAgain, Trending
from logicrec.evaluation.options import FORWARD
from logicrec.evaluation.protocols.cases import EvaluationCases, build_cases
from logicrec.evaluation.protocols.forward import split_forward
from logicrec.evaluation.protocols.holdout import SPLITS
from logicrec.evaluation.protocols.top_n import rank_items

BASELINES: dict[str, type[Baseline]] = {
    kind.kind: kind for kind in (Popularity, UserPearson, ItemPearson, ItemNeighbours, Ease, Trending, BuyAgain)
}
TUNING_USERS = 1500


def fit_baseline(
    name: str, catalog: Catalog, target: str, split: str | None = "last", share: float = 0.2, seed: int = 0
) -> Baseline:
    """Return the baseline `name` for `target`, fitted on `catalog` with the settings that are best on an inner `split`.

    That split holds out `share`. With `split=None`, all settings keep their defaults.
    """
    cases = build_tuning_cases(catalog, target, split, share, seed) if split and BASELINES[name].grid else None
    return BASELINES[name](catalog, target, **tune_baseline(name, cases, seed))


def tune_baseline(
    name: str, cases: EvaluationCases | None, seed: int, horizon_days: float | None = None, is_forward: bool = False
) -> dict[str, Any]:
    """Return the settings of the baseline `name`: each in turn takes the value with the best NDCG@10 on `cases`."""
    kind = BASELINES[name]
    if not cases or not (choices := kind.get_applicable_grid(cases.catalog, cases.domain, is_forward)):
        return {}

    def measure_ndcg(settings: dict[str, Any]) -> float:
        scorer = kind(cases.catalog, cases.domain.name, horizon_days, is_forward, **settings)
        lists = rank_items(scorer, cases.queries, cases.domain, 10, cases.allowed, np.random.default_rng(seed))
        return float(compute_ndcg(cases.mark_hits(lists.items), cases.likes.lengths).mean())

    best = {setting: values[0] for setting, values in choices.items()}
    best_ndcg = measure_ndcg(best)
    for setting, values in choices.items():
        for value in values[1:]:
            if (ndcg := measure_ndcg(best | {setting: value})) > best_ndcg:
                best, best_ndcg = best | {setting: value}, ndcg
    return best


def build_tuning_cases(
    catalog: Catalog, target: str, split: str, share: float, seed: int, horizon_days: float | None = None
) -> EvaluationCases | None:
    """Return the cases of an inner `split` of `catalog`, or None if its ratings are too few to split."""
    domain, rng = catalog.get_domain(target), np.random.default_rng([seed, 1])
    try:
        if split == FORWARD and horizon_days:
            holdouts = split_forward(catalog, domain, horizon_days, 1)
        else:
            holdouts = [SPLITS[split](catalog, domain, share, rng)]
    except InputError:
        return None
    if not holdouts:
        return None
    training = catalog.with_histories(holdouts[0].remaining)
    if holdouts[0].cutoff is not None:
        training = training.with_events_before(holdouts[0].cutoff)
    return build_cases(catalog, domain, holdouts[0], training).sample_users(TUNING_USERS, rng)
