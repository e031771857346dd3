"""Item-to-item weights by non-negative ridge regression, which ranks better than counts on dense ratings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from logicrec.common.arrays import concatenate_ranges
from logicrec.common.jit import compile_kernel
from logicrec.common.parallel import map_in_threads, split_range
from logicrec.data.histories import Histories
from logicrec.inference.top_k import select_top_items

Dense = NDArray[np.float32]
MAX_ITEMS = 2000
"""The regression is among this many of the most rated items, which bounds its dense matrices."""
_MIN_RATING_SHARE, _MIN_MEAN_RATERS = 0.6, 25
_DECAY, _WINDOW, _MAX_EVENTS = 0.8, 15, 200_000
_PENALTY, _MAX_INPUTS, _SWEEPS = 40, 128, 20


def select_core_items(rater_counts: NDArray[Any]) -> NDArray[np.int64]:
    """Return the indices of the `MAX_ITEMS` most rated items, or no indices if their ratings are too sparse to fit."""
    core_items = np.sort(np.argsort(-rater_counts, kind="stable")[: min(MAX_ITEMS, np.count_nonzero(rater_counts))])
    rating_count = rater_counts[core_items].sum()
    return (
        core_items
        if len(core_items) > 1
        and rating_count >= max(_MIN_RATING_SHARE * rater_counts.sum(), _MIN_MEAN_RATERS * len(core_items))
        else core_items[:0]
    )


def fit_item_weights(ratings: csr_array, core_items: NDArray[np.int64], max_links: int, min_support: int) -> csr_array:
    """Return the weight of each of `core_items` (rows) in the regression for each other one (columns).

    `ratings` is the binary user-by-item matrix. An item is an input for another only if at least `min_support` users
    rated both. Each row keeps its `max_links` largest weights.
    """
    inputs = ratings[:, core_items]
    gram = _compute_gram_matrix(inputs, inputs.nnz)
    inverse = _solve_cholesky(gram, np.eye(len(core_items), dtype=np.float32))
    unconstrained = np.divide(-inverse, np.diag(inverse), dtype=np.float32)
    if min_support > 1:
        unconstrained[gram < min_support] = 0
    return _select_largest_weights(
        _fit_non_negative(gram, gram, unconstrained), core_items, ratings.shape[1], max_links
    )


def fit_next_item_weights(
    histories: Histories,
    rating_weights: NDArray[Any],
    item_count: int,
    core_items: NDArray[np.int64],
    max_links: int,
    min_support: int,
) -> csr_array:
    """Return the weights by which recent ratings (rows), decayed with distance, predict the next rating (columns).

    An item is an input for another only if it precedes that one, within `_WINDOW` ratings, in at least `min_support`
    histories. Each row keeps its `max_links` largest weights.
    """
    events = np.arange(0, len(histories.items), -(-len(histories.items) // _MAX_EVENTS))
    lengths = np.minimum(events - histories.offsets[histories.history_indices[events]], _WINDOW)
    earlier, shape = concatenate_ranges(events - lengths, lengths), (len(events), item_count)
    decays = _DECAY ** (np.repeat(events, lengths) - earlier - 1)
    inputs = csr_array((decays, histories.items[earlier], np.concatenate(([0], np.cumsum(lengths)))), shape)[
        :, core_items
    ]
    outputs = csr_array((rating_weights[events], histories.items[events], np.arange(len(events) + 1)), shape)[
        :, core_items
    ]
    gram, products = _compute_gram_matrix(inputs, len(events)), (inputs.T @ outputs).toarray().astype(np.float32)
    unconstrained = _solve_cholesky(gram, products)
    if min_support > 1:
        unconstrained[(inputs.sign().T @ outputs.sign()).toarray() < min_support] = 0
    return _select_largest_weights(_fit_non_negative(gram, products, unconstrained), core_items, item_count, max_links)


def _compute_gram_matrix(inputs: csr_array, rating_count: int) -> Dense:
    """Return `inputs.T @ inputs` plus a ridge penalty that grows with the square root of `rating_count`."""
    gram = (inputs.T @ inputs).toarray(order="C").astype(np.float32)
    gram[np.diag_indices_from(gram)] += _PENALTY * np.sqrt(rating_count / len(gram))
    return gram


def _solve_cholesky(gram: Dense, right_side: Dense) -> Dense:
    """Return the solution of `gram @ x = right_side`."""
    # One thread, since sums inside BLAS depend on their number.
    with threadpool_limits(1, "blas"):
        return cho_solve(cho_factor(gram, check_finite=False), right_side, check_finite=False)


def _fit_non_negative(gram: Dense, products: Dense, unconstrained: Dense) -> Dense:
    """Refit each output with non-negative weights, on the inputs with the largest `unconstrained` weights.

    Rules cannot subtract, and dropping the negative weights ranks worse than refitting without them.
    """
    np.fill_diagonal(unconstrained, 0)
    inputs = select_top_items(np.ascontiguousarray(unconstrained.T), _MAX_INPUTS, np.ones(len(gram), bool), None)[0]
    weights, products = np.zeros_like(gram), np.ascontiguousarray(products)
    list(
        map_in_threads(
            lambda job: _run_coordinate_descent(job.start, job.stop, gram, products, inputs, weights),
            split_range(len(gram), 128),
        )
    )
    return weights


@compile_kernel()
def _run_coordinate_descent(
    start: int, stop: int, gram: Dense, products: Dense, inputs: NDArray[np.int32], weights: Dense
) -> None:
    """Fit the non-negative weights of outputs `start` to `stop` on their `inputs`, and write them into `weights`."""
    for output in range(start, stop):
        input_indices = inputs[output][inputs[output] >= 0]
        local_gram, residuals = (
            np.empty((len(input_indices), len(input_indices)), np.float32),
            np.empty(len(input_indices), np.float32),
        )
        for row in range(len(input_indices)):
            residuals[row] = products[input_indices[row], output]
            for column in range(len(input_indices)):
                local_gram[row, column] = gram[input_indices[row], input_indices[column]]
        fitted = np.zeros(len(input_indices), np.float32)
        for _ in range(_SWEEPS):
            for row in range(len(input_indices)):
                step = max(residuals[row] / local_gram[row, row], -fitted[row])
                fitted[row] += step
                for column in range(len(input_indices) if step else 0):
                    residuals[column] -= step * local_gram[row, column]
        for row in range(len(input_indices)):
            weights[input_indices[row], output] = fitted[row]


def _select_largest_weights(
    weights: Dense, core_items: NDArray[np.int64], item_count: int, max_links: int
) -> csr_array:
    """Return the `max_links` largest entries of each row of `weights`, as a sparse matrix over all items."""
    items, values = select_top_items(weights, max_links, np.ones(len(core_items), bool), None)
    rows, ranks = np.nonzero(items >= 0)
    return csr_array(
        (values[rows, ranks], (core_items[rows], core_items[items[rows, ranks]])), (item_count, item_count)
    )
