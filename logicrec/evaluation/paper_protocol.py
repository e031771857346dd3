"""Evaluating under the protocol of the logic-query paper."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logicrec.common.progress import track_progress
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.evaluation.measurement import FoldMeasurement, add_model_results
from logicrec.evaluation.model_factory import ModelFactory
from logicrec.evaluation.options import EvaluationOptions
from logicrec.evaluation.protocols.cases import build_training_facts
from logicrec.evaluation.protocols.leave_one_out import (
    MIN_TRAINING_RATINGS,
    NEGATIVE_COUNT,
    compute_sampled_ranks,
    split_as_in_paper,
)
from logicrec.evaluation.protocols.split_plan import SplitPlan
from logicrec.evaluation.records import DomainResult
from logicrec.learning.ranking.forward.as_of import LAST_EVENT
from logicrec.model.scorer import Scorer


def evaluate_as_in_paper(
    kb: KnowledgeBase, catalog: Catalog, domain: Domain, options: EvaluationOptions
) -> DomainResult:
    """Fit every model of `options` on the paper's split of `domain`, and rank each test like against sampled
    negatives.
    """
    split = split_as_in_paper(catalog, domain.name, options.seed)
    remaining = split.train.domains[domain.name]
    plan = SplitPlan("last", [], LAST_EVENT)
    training, _ = build_training_facts(plan.apply_options(kb), catalog, {domain.name: remaining.histories})
    model_factory = ModelFactory(training, split.train, remaining, options, plan, [split.validation])
    description = (
        f"of each user's likes after their first {MIN_TRAINING_RATINGS} ratings, "
        "the last is tested and the one before validates"
    )
    ranking, user_count = f"against {NEGATIVE_COUNT} sampled items, losing its ties", len(split.test)
    notes = ["Sampled figures are far higher than those of a full ranking, and can order models differently."]
    result, measurements, ones = (
        DomainResult(domain.name, description, ranking, user_count, user_count, notes),
        {},
        np.ones(user_count, int),
    )
    for name in track_progress(model_factory.names, f"Models of {domain.name}"):
        scorer = model_factory.fit_model(name).scorer
        ranks = compute_sampled_ranks(
            scorer if scorer.catalog is split.train else _ReindexedScorer(scorer, split.train), split.test
        )
        hits = ranks[:, None] == np.arange(1, options.n + 1)
        measurements[name] = [FoldMeasurement.from_hits(scorer, split.test.queries.users, hits, ones)]
    add_model_results(result, measurements, options.cutoffs)
    return result


class _ReindexedScorer(Scorer):
    """Wraps `inner` to use the indices of `catalog`, which also has the held-out items. Items that `inner` lacks
    score 0.
    """

    def __init__(self, inner: Scorer, catalog: Catalog) -> None:
        self.inner, self.catalog, self.targets = inner, catalog, inner.targets

    def probabilities(self, queries: Queries, domain: Domain) -> NDArray[np.floating[Any]]:
        """Return the scores of `inner`, translating users and items between the catalogs; 0 for items that it lacks."""
        inner, histories = self.inner.catalog, {}
        for name, inner_domain in inner.domains.items():
            outer_domain = self.catalog.get_domain(inner_domain.predicate)
            history = queries.histories[outer_domain.name]
            inner_indices = inner_domain.items.get_indices(outer_domain.items.codes[history.items])
            histories[name] = type(history)(history.offsets, inner_indices, history.ratings, history.times).filter_rows(
                inner_indices >= 0
            )
        users = inner.users.get_indices(self.catalog.users.codes[queries.users]).astype(np.int64)
        target, scores = inner.get_domain(domain.predicate), np.zeros((len(queries), len(domain.items)))
        scores[:, domain.items.get_indices(target.items.codes)] = self.inner.probabilities(
            Queries(users, histories), target
        )
        return scores

    def explain(self, query: Queries, domain: Domain, items: Sequence[int]) -> Any:
        """Raise `TypeError`: this scorer only ranks."""
        raise TypeError("the paper's protocol asks for no reasons")
