"""Nearest-neighbour baselines. Similarities are sparse, and are pruned a block at a time."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from logicrec.common.parallel import split_range
from logicrec.data.catalog import Queries
from logicrec.evaluation.baselines.base import Baseline, Grid, Scores
from logicrec.model.scorer import SCORES_PER_BLOCK

# Ratings are probabilities, so a smaller spread is rounding.
_MIN_DEVIATION = 1e-9


class NeighbourIndex:
    """Finds the most similar of `rows`, by the `measure` `cosine`, or Pearson's correlation over `co-rated` or `all`
    columns.
    """

    def __init__(self, rows: csr_array, measure: str, shrinkage: float, neighbours: int) -> None:
        self.measure, self.shrinkage, self.neighbours = measure, shrinkage, neighbours
        self.values, self.indicators = (
            self._centre_rows(rows).T.tocsr(),
            _replace_data(rows, np.ones(rows.nnz)).T.tocsr(),
        )
        self.squares, (self.sums, self.norms) = self.values.power(2), self._compute_moments(rows)

    def _centre_rows(self, rows: csr_array) -> csr_array:
        """Return `rows` minus the mean of each row's entries if `measure` is `co-rated`, and else unchanged."""
        if self.measure != "co-rated":
            return rows
        centred = rows.data - (rows.sum(axis=1) / np.maximum(np.diff(rows.indptr), 1))[_get_row_indices(rows)]
        return _replace_data(rows, np.where(abs(centred) > _MIN_DEVIATION, centred, 0))

    def _compute_moments(self, rows: csr_array) -> tuple[Scores, Scores]:
        """Return each row's scaled sum and centred norm. Centring all columns would make `rows` dense, so products
        are corrected with these.
        """
        sums = rows.sum(axis=1) / np.sqrt(rows.shape[1]) * (self.measure == "all")
        squares = rows.power(2).sum(axis=1) - sums**2
        return sums, np.sqrt(np.where(squares > _MIN_DEVIATION, squares, np.inf))

    def find_neighbours(self, rows: csr_array, excluded_indices: NDArray[Any]) -> csr_array:
        """Return a sparse matrix of the highest positive similarities of each of `rows` to the indexed rows.

        Row `r` never gets the neighbour `excluded_indices[r]`. A similarity from `k` shared columns is multiplied by `k
        / (k + shrinkage)`.
        """
        values, indicators = self._centre_rows(rows), _replace_data(rows, np.ones(rows.nnz))
        similarities = values @ self.values
        if self.measure == "co-rated":
            similarities = similarities.multiply(
                (values.power(2) @ self.indicators).multiply(indicators @ self.squares).power(-0.5)
            )
        else:
            (sums, norms), row_indices, column_indices = (
                self._compute_moments(rows),
                _get_row_indices(similarities),
                similarities.indices,
            )
            similarities.data = (similarities.data - sums[row_indices] * self.sums[column_indices]) / (
                norms[row_indices] * self.norms[column_indices]
            )
        if self.shrinkage:
            shared_counts = indicators @ self.indicators
            similarities = similarities.multiply(
                _replace_data(shared_counts, shared_counts.data / (shared_counts.data + self.shrinkage))
            )
        similarities.data[
            (similarities.data < 0) | (similarities.indices == excluded_indices[_get_row_indices(similarities)])
        ] = 0
        for row in np.flatnonzero(np.diff(similarities.indptr) > self.neighbours).tolist():
            data = similarities.data[similarities.indptr[row] : similarities.indptr[row + 1]]
            data[np.argpartition(data, -self.neighbours)[: -self.neighbours]] = 0
        similarities.eliminate_zeros()
        return similarities.copy()


class UserPearson(Baseline):
    """User-based neighbours. Their ratings are summed, because a mean would rank first what a single neighbour
    rated.
    """

    kind: ClassVar[str] = "upcc"
    grid: ClassVar[Grid] = {"measure": ("co-rated", "all"), "neighbours": (50, 200), "shrinkage": (10, 0)}

    def fit(self) -> None:
        """Build the matrix of graded ratings and the index of similar users."""
        self.ratings = self.build_rating_matrix(graded=True)
        self.similarity = NeighbourIndex(
            self.ratings, *(self.settings[name] for name in ("measure", "shrinkage", "neighbours"))
        )

    def compute_scores(self, queries: Queries) -> Scores:
        """Return, for each query and item, the similarity-weighted sum of the neighbouring users' ratings."""
        return (
            self.similarity.find_neighbours(self.build_rating_matrix(queries, graded=True), queries.users)
            @ self.ratings
        ).toarray()


class ItemPearson(Baseline):
    """Item-based neighbours, by Pearson's correlation of the ratings."""

    kind: ClassVar[str] = "ipcc"
    grid: ClassVar[Grid] = UserPearson.grid
    graded: ClassVar[bool] = True

    def fit(self) -> None:
        """Store in `links` the similarity of each item to its nearest target items."""
        items, item_count = self.build_rating_matrix(graded=self.graded).T.tocsr(), len(self.domain.items)
        measure = self.settings.get("measure", "cosine")
        similarity = NeighbourIndex(
            items[:item_count], measure, self.settings["shrinkage"], self.settings["neighbours"]
        )
        parts = split_range(items.shape[0], max(1, SCORES_PER_BLOCK // item_count))
        self.links = vstack(
            [similarity.find_neighbours(items[block], np.arange(block.start, block.stop)) for block in parts], "csr"
        )

    def compute_scores(self, queries: Queries) -> Scores:
        """Return, for each query and item, the sum of the query's ratings weighted by the similarities in `links`."""
        return (self.build_rating_matrix(queries, self.graded) @ self.links).toarray()


class ItemNeighbours(ItemPearson):
    """Item-based neighbours, by the cosine similarity of the items' sets of raters."""

    kind: ClassVar[str] = "knn"
    grid: ClassVar[Grid] = {
        "other_domains": (0, 0.3),
        "shrinkage": (10, 0, 100),
        "neighbours": (100, 20),
        "decay": (1.0, 0.8),
        "half_life": (16, 2),
    }
    graded: ClassVar[bool] = False


def _get_row_indices(rows: csr_array) -> NDArray[np.int64]:
    """Return the row index of each stored entry of `rows`."""
    return np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))


def _replace_data(rows: csr_array, data: Scores) -> csr_array:
    """Return a matrix with the sparsity structure of `rows` and the values `data`."""
    return csr_array((data, rows.indices.copy(), rows.indptr.copy()), rows.shape)
