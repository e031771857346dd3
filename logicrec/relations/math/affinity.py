"""Low-rank item embeddings, in which items with similar raters and similar attributes are close."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import block_diag, csr_array, diags_array, hstack, vstack
from threadpoolctl import threadpool_limits

from logicrec.common.parallel import map_in_threads, split_range

DIMENSIONS = 64
ITERATIONS = 4
Vectors = NDArray[np.float32]


def compute_item_embeddings(
    rating_matrices: Sequence[csr_array], attribute_matrices: Sequence[Sequence[csr_array]]
) -> list[Vectors]:
    """Return unit-length embeddings of the items of each domain, by subspace iteration for a truncated SVD.

    Args:
        rating_matrices: For each domain, its user-by-item matrix.
        attribute_matrices: For each domain, an item-by-value matrix for each attribute.
    """
    attribute_rows = [
        vstack([csr_array((0, ratings.shape[1])), *(_normalize_degrees(attribute.T) for attribute in attributes)])
        for ratings, attributes in zip(rating_matrices, attribute_matrices, strict=True)
    ]
    matrix = csr_array(
        vstack([_normalize_degrees(hstack(rating_matrices)), block_diag(attribute_rows)]), dtype=np.float32
    )
    # An item that nobody has rated or described would only slow the products down.
    used_columns = np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]))
    matrix = matrix[np.diff(matrix.indptr) > 0][:, used_columns]
    forward, backward = _split_rows(matrix), _split_rows(csr_array(matrix.T))
    basis = np.random.default_rng(0).standard_normal((len(used_columns), DIMENSIONS), dtype=np.float32)
    # One thread, since sums inside BLAS depend on their number.
    with threadpool_limits(1, "blas"):
        for _ in range(ITERATIONS):
            basis = _multiply_blocks(backward, _multiply_blocks(forward, basis))
            eigenvalues, rotation = np.linalg.eigh((basis.T @ basis).astype(np.float64))
            is_significant = eigenvalues > 1e-6 * eigenvalues[-1]
            basis = basis @ (
                rotation * np.where(is_significant, np.where(is_significant, eigenvalues, 1) ** -0.5, 0)
            ).astype(np.float32)
    sizes = [ratings.shape[1] for ratings in rating_matrices]
    embeddings = np.zeros((sum(sizes), DIMENSIONS), np.float32)
    embeddings[used_columns] = normalize_rows(_multiply_blocks(backward, _multiply_blocks(forward, basis)))
    return np.split(embeddings, np.cumsum(sizes)[:-1])


def normalize_rows(vectors: Vectors) -> Vectors:
    """Return `vectors` with each nonzero row scaled to unit Euclidean length."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return np.asarray(vectors / np.maximum(lengths, 1e-6), np.float32)


def _normalize_degrees(matrix: csr_array) -> csr_array:
    """Return `matrix` with each entry divided by `sqrt((1 + row sum) * (1 + column sum))`."""
    row_scales, column_scales = (diags_array((1 + matrix.sum(axis=axis)) ** -0.5) for axis in (1, 0))
    return row_scales @ matrix @ column_scales


def _split_rows(matrix: csr_array) -> list[csr_array]:
    """Split `matrix` into blocks of rows, whose size does not depend on the thread count."""
    return [matrix[rows] for rows in split_range(matrix.shape[0], max(4096, matrix.shape[0] // 16))]


def _multiply_blocks(row_blocks: list[csr_array], dense: Vectors) -> Vectors:
    """Return the product of the stacked `row_blocks` and `dense`, computing the blocks in threads."""
    return np.concatenate([dense[:0], *map_in_threads(lambda block: block @ dense, row_blocks)])
