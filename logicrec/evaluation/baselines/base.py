"""The base class of the baselines, and the popularity baseline."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from logicrec.common.arrays import pack_pairs
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.histories import Histories
from logicrec.data.time_scale import is_dated
from logicrec.explain.results import Explained
from logicrec.model.scorer import SCORES_PER_BLOCK, Scorer
from logicrec.relations.timeline import Timeline

Scores = NDArray[np.floating[Any]]
Grid = Mapping[str, Sequence[Any]]
_TIE_BREAK = 1e-9


class Baseline(Scorer):
    """A recommender for comparison. Its scores only rank items, and of tied items the one with more likes is first."""

    grid: ClassVar[Grid] = {}
    """The values of each setting that tuning tries, the default first."""

    def __init__(
        self,
        catalog: Catalog,
        target: str,
        horizon_days: float | None = None,
        is_forward: bool = False,
        **settings: Any,
    ) -> None:
        """`horizon_days` is the unit of half-lives. If `is_forward`, ratings decay by age, not by position."""
        self.catalog, self.domain = catalog, catalog.get_domain(target)
        self.timeline = Timeline(catalog, self.domain, 1, horizon_days)
        self.targets = (self.domain.name,)
        self.settings = {
            name: values[0] for name, values in self.get_applicable_grid(catalog, self.domain, is_forward).items()
        } | settings
        histories = self.domain.histories
        self.like_counts = np.bincount(histories.items[catalog.is_liked(histories)], minlength=len(self.domain.items))
        others = [domain for domain in catalog.domains.values() if domain is not self.domain]
        self.sources = [self.domain, *(others if self.settings.get("other_domains") else ())]
        self.fit()

    @classmethod
    def get_applicable_grid(cls, catalog: Catalog, domain: Domain, is_forward: bool = False) -> Grid:
        """Return the settings of `grid` that can affect the scores of `domain`, each with its values."""
        applies = {"other_domains": len(catalog.domains) > 1, "attributes": bool(domain.attributes)}
        applies |= {"decay": not is_forward, "half_life": is_forward}
        grid = {name: values for name, values in cls.grid.items() if applies.get(name, True)}
        return grid | ({"repeats_first": (False, True)} if catalog.repeats and cls.grid else {})

    def fit(self) -> None:
        """Compute what scoring needs from `self.catalog` and `self.settings`."""

    def compute_scores(self, queries: Queries) -> Scores:
        """Return the raw score of every item of the target domain, with a row for each of `queries`."""
        return np.tile(self.like_counts.astype(np.float64), (len(queries), 1))

    def compute_decayed_weights(self, histories: Histories) -> Scores:
        """Return the weight of each row of `histories`, halved for each `half_life` of its age."""
        decays = np.exp2(-self.timeline.compute_ages(histories.times) / self.settings["half_life"])
        return self.timeline.compute_weights(histories) * decays

    def build_rating_matrix(self, queries: Queries | None = None, graded: bool = False) -> csr_array:
        """Return a sparse matrix with a row for each of `queries`, or for each user, and a column for each item of
        `sources`.

        Entries are ratings if `graded`, and else 1. In the rows of `queries`, older ratings are multiplied by powers of
        `decay`. With the setting `half_life`, an entry is the sum of its decayed weights, at most 1.
        """
        parts = []
        for source in self.sources:
            histories = source.histories if queries is None else queries.histories[source.name]
            weight = 1.0 if source is self.domain else self.settings["other_domains"]
            if "half_life" in self.settings:
                cells, shape = (histories.history_indices, histories.items), (len(histories), len(source.items))
                weights = (
                    self.compute_decayed_weights(histories) if is_dated(source.histories) else np.ones(len(cells[0]))
                )
                parts.append(weight * csr_array((weights, cells), shape).minimum(1))
                continue
            values = histories.ratings if graded else np.ones(len(histories.items))
            if queries is not None:
                ages = histories.offsets[histories.history_indices + 1] - 1 - np.arange(len(histories.items))
                values = values * self.settings.get("decay", 1.0) ** ages
            parts.append(_build_latest_matrix(histories, weight * values, len(source.items)))
        return hstack(parts, format="csr")

    def probabilities(self, queries: Queries, domain: Domain) -> Scores:
        """Return `compute_scores` shifted to be non-negative, with ties broken by like count.

        The values order the items but are not probabilities. With the setting `repeats_first`, a query's rated items
        score above all others.
        """
        scores, seen = np.asarray(self.compute_scores(queries), np.float64), queries.histories[domain.name]
        if self.grid and not self.catalog.repeats:
            # An item's similarity to itself is no evidence, and sampled protocols do not hide rated items.
            scores[seen.history_indices, seen.items] = 0
        scores -= np.minimum(scores.min(axis=1, keepdims=True), 0)
        if self.settings.get("repeats_first"):
            np.add.at(scores, (seen.history_indices, seen.items), 1 + scores.max(axis=1)[seen.history_indices])
        scores += _TIE_BREAK * (1 + self.like_counts) / (1 + self.like_counts.max())
        return scores

    def get_block_size(self, domain: Domain) -> int:
        """Return how many queries fit in `SCORES_PER_BLOCK` values, at one value per user or per source item."""
        widest = max(len(self.catalog.users), sum(len(source.items) for source in self.sources))
        return max(1, SCORES_PER_BLOCK // widest)

    def explain(self, query: Queries, domain: Domain, items: Sequence[int]) -> list[Explained]:
        """Return no reasons and no vetoes for each of `items`."""
        return [((), ())] * len(items)


class Popularity(Baseline):
    """Ranks items by their number of likes."""

    kind: ClassVar[str] = "popularity"


def _build_latest_matrix(histories: Histories, values: Scores, item_count: int) -> csr_array:
    """Return `values` as a sparse matrix of histories by items, keeping only the last value of a repeated item."""
    rows = (
        len(values)
        - 1
        - np.unique((pack_pairs(histories.history_indices, histories.items))[::-1], return_index=True)[1]
    )
    return csr_array(
        (values[rows], (histories.history_indices[rows], histories.items[rows])), (len(histories), item_count)
    )
