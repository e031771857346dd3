"""Merging items that only cross-domain rules suggest into a ranking."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.data.catalog import Domain, Queries
from logicrec.model.rule_scorer import RuleScorer
from logicrec.model.scorer import Scorer


class Ranking(NamedTuple):
    """The top items of a block of queries, with one row for each query. A short row is padded with item -1."""

    items: NDArray[np.int32]
    probabilities: NDArray[np.float64]
    unexpected: NDArray[np.bool_]


class CrossDomainMerger:
    """Adds unexpected items to rankings: those missing from the top `n` of the model's single-domain rules."""

    def __init__(self, scorer: RuleScorer) -> None:
        self.scorer: Scorer = scorer
        self.single_domain_scorer, self.cross_domain_scorer = (
            scorer.select_by_domain_use(cross_domain=False),
            scorer.select_by_domain_use(cross_domain=True),
        )

    def merge(
        self,
        ranking: Ranking,
        queries: Queries,
        domain: Domain,
        share: float,
        allowed: NDArray[np.bool_],
        hide_seen: bool,
    ) -> Ranking:
        """Return `ranking` with at least `share` of each row unexpected, if cross-domain rules suggest enough.

        Only items in the mask `allowed` are added, and with `hide_seen` no rated ones. The probabilities remain those
        of the full model.
        """
        n = ranking.items.shape[1]
        required_count = max(1, round(share * n))
        expected = self.single_domain_scorer.find_top_items(queries, domain, n, allowed, hide_seen)[0]
        suggested = self.cross_domain_scorer.find_top_items(queries, domain, 2 * n, allowed, hide_seen)[0]
        items = np.full_like(ranking.items, -1)
        for row, ranked_items, expected_items, suggested_items in zip(
            items, ranking.items.tolist(), expected.tolist(), suggested.tolist(), strict=True
        ):
            unexpected_items = [
                item
                for item in dict.fromkeys(ranked_items + suggested_items)
                if item >= 0 and item not in expected_items
            ][:required_count]
            selected_items = [item for item in dict.fromkeys(unexpected_items + ranked_items) if item >= 0][:n]
            row[: len(selected_items)] = selected_items
        probabilities = self.scorer.compute_item_probabilities(queries, domain, items)
        order = np.argsort(-probabilities, axis=1, kind="stable")
        items, probabilities = np.take_along_axis(items, order, 1), np.take_along_axis(probabilities, order, 1)
        return Ranking(items, probabilities, (items[:, :, None] != expected[:, None, :]).all(axis=2) & (items >= 0))
