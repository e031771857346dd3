"""The baselines of dated data: what is trending now, and what the user has taken lately. Half-lives are in horizons."""

from typing import ClassVar

import numpy as np

from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.evaluation.baselines.base import Baseline, Grid, Scores

_TREND_TIE_BREAK = 1e-6


class Trending(Baseline):
    """Ranks items by their ratings and evidence events, each weighted down by its age."""

    kind: ClassVar[str] = "trending"
    grid: ClassVar[Grid] = {"half_life": (0.5, 0.15, 2)}

    @classmethod
    def get_applicable_grid(cls, catalog: Catalog, domain: Domain, is_forward: bool = False) -> Grid:
        return cls.grid

    def fit(self) -> None:
        (self.trend,) = self.timeline.compute_trends(self.timeline.signals, self.settings["half_life"])

    def compute_scores(self, queries: Queries) -> Scores:
        return np.tile(self.trend, (len(queries), 1))


class BuyAgain(Trending):
    """Ranks a user's own items by their count, each event weighted down by its age. Trending items fill the list."""

    kind: ClassVar[str] = "buy-again"
    grid: ClassVar[Grid] = {"half_life": (4, 16)}

    def fit(self) -> None:
        self.trend = _TREND_TIE_BREAK * self.timeline.demand

    def compute_scores(self, queries: Queries) -> Scores:
        scores, histories = super().compute_scores(queries), queries.histories[self.domain.name]
        np.add.at(scores, (histories.history_indices, histories.items), self.compute_decayed_weights(histories))
        return scores
