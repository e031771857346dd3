"""Fitted links among the most rated items: a ridge regression, and cosines in a low-rank space."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import spotrf, spotri
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from logicrec.common.arrays import Array
from logicrec.common.jit import compile_kernel
from logicrec.relations.math.affinity import normalize_rows

type Dense = NDArray[np.float32]
_PENALTY = 300
_RANK, _EXTRA_RANK, _ITERATIONS = 48, 16, 4


def compute_regression_weights(ratings: csr_array, min_support: int) -> Dense:
    """Return the weight of each item (row) in the ridge regression for each other item (column), as in EASE.

    `ratings` is users by items. A weight is 0 unless `min_support` users rated both items.
    """
    gram, is_supported = _compute_gram_matrix(ratings, min_support)
    gram[np.diag_indices_from(gram)] += _PENALTY
    # One thread, since sums inside BLAS depend on their number.
    with threadpool_limits(1, "blas"):
        upper = spotri(spotrf(gram.T, overwrite_a=True)[0], overwrite_c=True)[0]
    return np.asarray((upper + upper.T) / -np.diag(upper) * is_supported, np.float32)


def compute_low_rank_cosines(ratings: csr_array, min_support: int) -> Dense:
    """Return the cosines between items in the leading eigenvectors of their normalized co-rating matrix.

    `ratings` is users by items. A pair that fewer than `min_support` users rated is 0 in that matrix and in the result.
    """
    gram, is_supported = _compute_gram_matrix(ratings, min_support)
    scales = (np.diag(gram) + np.float32(1e-9)) ** np.float32(-0.4)
    gram *= (is_supported | np.eye(len(gram), dtype=bool)) * scales
    gram *= scales[:, None]
    rank = max(1, min(_RANK, len(gram) // 8))
    basis = np.random.default_rng(0).standard_normal((len(gram), min(rank + _EXTRA_RANK, len(gram))), np.float32)
    with threadpool_limits(1, "blas"):
        for _ in range(_ITERATIONS):
            basis = np.linalg.qr(gram @ basis)[0]
        eigenvalues, rotation = np.linalg.eigh(basis.T @ gram @ basis)
        vectors = normalize_rows(basis @ rotation[:, -rank:] * np.maximum(eigenvalues[-rank:], 0) ** 0.25)
        return np.asarray(vectors @ vectors.T * is_supported, np.float32)


def _compute_gram_matrix(ratings: csr_array, min_support: int) -> tuple[Dense, NDArray[np.bool_]]:
    """Return `ratings.T @ ratings`, and a mask of its off-diagonal entries with at least `min_support` terms."""
    ratings = ratings.sorted_indices()
    offsets, columns = ratings.indptr.astype(np.int64), ratings.indices.astype(np.int64)
    sums, counts = _sum_upper_products(offsets, columns, ratings.data.astype(np.float32), ratings.shape[1])
    gram, is_supported = sums + sums.T, counts >= min_support
    np.fill_diagonal(gram, np.diag(sums))
    np.fill_diagonal(is_supported, False)
    return gram, is_supported | is_supported.T


@compile_kernel()
def _sum_upper_products(offsets: Array, columns: Array, values: Array, size: int) -> tuple[Array, Array]:
    """Return the upper triangle of the Gram matrix of a CSR matrix with sorted rows, and the terms in each entry."""
    sums, counts = np.zeros((size, size), np.float32), np.zeros((size, size), np.int32)
    for row in range(len(offsets) - 1):
        for first in range(offsets[row], offsets[row + 1]):
            row_sums, row_counts = sums[columns[first]], counts[columns[first]]
            for second in range(first, offsets[row + 1]):
                row_sums[columns[second]] += values[first] * values[second]
                row_counts[columns[second]] += 1
    return sums, counts
