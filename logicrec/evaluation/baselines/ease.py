"""EASE: each item regressed on all others, `B = I - P / diag(P)` with `P` the inverse of `X'X + penalty * I`."""

from typing import ClassVar

import numpy as np
from scipy.linalg import inv
from scipy.sparse import csr_array, vstack

from logicrec.data.catalog import Queries
from logicrec.evaluation.baselines.base import Baseline, Grid, Scores

MAX_DENSE_ITEMS = 4000
"""No array of items by items is larger. Beyond it, each query is solved by conjugate gradients."""
MAX_ITERATIVE_RATINGS = 1_000_000
"""Beyond this too, iterating is slow, and only the most rated `MAX_DENSE_ITEMS` are kept."""
_PROBES, _TOLERANCE, _MAX_ITERATIONS, _SOLVER_BLOCK_SIZE = 128, 1e-3, 100, 32


class Ease(Baseline):
    """The linear item-to-item model EASE, optionally with attribute values as extra rows."""

    kind: ClassVar[str] = "ease"
    grid: ClassVar[Grid] = {
        "attributes": (0, 2, 6),
        "other_domains": (0, 0.3),
        "penalty": (100, 20, 500),
        "decay": (1.0, 0.8),
        "half_life": (16, 2),
    }

    def fit(self) -> None:
        ratings = self.build_rating_matrix()
        rows = vstack([ratings, *self._build_attribute_rows(ratings.shape[1])], "csr")
        self.columns = np.unique(rows.indices)
        if ratings.nnz > MAX_ITERATIVE_RATINGS:
            rater_counts = np.bincount(ratings.indices, minlength=ratings.shape[1])[self.columns]
            self.columns = np.sort(self.columns[np.argsort(-rater_counts, kind="stable")[:MAX_DENSE_ITEMS]])
        self.rows, self.inverse = rows[:, self.columns].astype(np.float32), None
        self.transposed = self.rows.T.tocsr()
        if len(self.columns) <= MAX_DENSE_ITEMS:
            gram = (self.transposed @ self.rows).toarray()
            gram[np.diag_indices_from(gram)] += self.settings["penalty"]
            self.inverse = inv(gram, overwrite_a=True)
            self.diagonal = self.inverse.diagonal()
            return
        self.scales = (1 / (self.rows.power(2).sum(axis=0) + self.settings["penalty"])).astype(np.float32)
        # Hutchinson's estimate. The diagonal of an inverse is never below the inverse of the diagonal.
        probes = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (_PROBES, len(self.columns)))
        self.diagonal = np.maximum((probes * self._multiply_by_inverse(probes)).mean(axis=0), self.scales)

    def _build_attribute_rows(self, width: int) -> list[csr_array]:
        """Return a row for each attribute value, such as an artist, as if it were a user who rated all of its items.

        The weight of each entry is inversely proportional to the square root of the value's item count.
        """
        rows = []
        for attribute in self.domain.attributes if self.settings.get("attributes") else ():
            _, values, sizes = np.unique(attribute.values, return_inverse=True, return_counts=True)
            weights = self.settings["attributes"] / np.sqrt(sizes[values])
            rows.append(csr_array((weights, (values, attribute.entity_indices)), (len(sizes), width))[sizes > 1])
        return rows

    def _multiply_by_inverse(self, vectors: Scores) -> Scores:
        """Return `vectors` times the inverse of the regularized Gram matrix, solved iteratively if it is not stored."""
        if self.inverse is not None:
            return vectors @ self.inverse
        starts = range(0, len(vectors), _SOLVER_BLOCK_SIZE)
        return np.vstack(
            [self._solve_columns(vectors[start : start + _SOLVER_BLOCK_SIZE].T.copy()).T for start in starts]
        )

    def _solve_columns(self, residual: Scores) -> Scores:
        """Solve the regularised Gram system for each column of `residual` by conjugate gradients. SciPy solves one
        at a time.
        """

        def dot_columns(left: Scores, right: Scores) -> Scores:
            return np.maximum(np.einsum("ij,ij->j", left, right), 1e-30)

        solution, direction = np.zeros_like(residual), residual * self.scales[:, None]
        residual_norm = dot_columns(residual, direction)
        threshold = np.maximum(_TOLERANCE**2 * residual_norm, 1e-30)
        for _ in range(_MAX_ITERATIONS):
            if (residual_norm <= threshold).all():
                break
            image = self.transposed @ (self.rows @ direction)
            image += self.settings["penalty"] * direction
            step = (residual_norm > threshold) * residual_norm / dot_columns(direction, image)
            solution += step * direction
            residual -= step * image
            scaled = residual * self.scales[:, None]
            previous, residual_norm = residual_norm, dot_columns(residual, scaled)
            direction *= residual_norm / previous
            direction += scaled
        return solution

    def compute_scores(self, queries: Queries) -> Scores:
        """Return the EASE score of each query and target item; 0 for items that `fit` did not keep."""
        histories = self.build_rating_matrix(queries)[:, self.columns].astype(np.float32).toarray()
        target_column_count = int(np.searchsorted(self.columns, len(self.domain.items)))
        scores = np.zeros((len(queries), len(self.domain.items)))
        scores[:, self.columns[:target_column_count]] = (
            histories[:, :target_column_count]
            - self._multiply_by_inverse(histories)[:, :target_column_count] / self.diagonal[:target_column_count]
        )
        return scores
