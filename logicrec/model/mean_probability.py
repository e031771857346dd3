"""The mean probability of a query's candidate items, which displays such as "41x the average" divide by."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from logicrec.data.catalog import Domain, Queries
from logicrec.model.scorer import Scorer


def compute_mean_probability(
    probabilities: NDArray[np.floating], query: Queries, domain: Domain, repeats: bool
) -> float:
    """Return the mean of `probabilities` over the unrated items; with `repeats` or without any, over all items."""
    candidates = probabilities if repeats else np.delete(probabilities, query.histories[domain.name].items)
    return float((candidates if len(candidates) else probabilities).mean())


@dataclass(frozen=True, eq=False, repr=False)
class LazyMeanProbability:
    """Scores the whole catalog on the first `float()`, because a top-N search does not and few callers need it."""

    scorer: Scorer
    query: Queries
    domain: Domain

    @cached_property
    def _value(self) -> float:
        """The result of `compute_mean_probability` for the query. The first access scores all items."""
        probabilities = self.scorer.probabilities(self.query, self.domain)[0]
        return compute_mean_probability(probabilities, self.query, self.domain, self.scorer.catalog.repeats)

    def __float__(self) -> float:
        return self._value

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        """Pickle and copy as a plain float, so that the result does not hold the model."""
        return float, (self._value,)
