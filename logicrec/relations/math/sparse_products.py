"""Sparse products that keep only the largest entries of each row, so that memory is not quadratic in the items."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from logicrec.common.arrays import Array
from logicrec.common.jit import compile_kernel
from logicrec.common.parallel import map_in_threads, map_shards, split_range
from logicrec.data.histories import Histories, compute_offsets

_ROWS_PER_JOB = 2048


class TopKFilter(NamedTuple):
    """Selects the entries of each row of a product that are retained."""

    max_entries: int
    column_weights: Array
    """The largest entries are chosen after multiplying each column by this. Ties go to the earlier column."""
    includes_diagonal: bool = True
    min_support: int = 1
    """The minimum number of terms in an entry's sum."""


def multiply_top_k(left: csr_array, right: csr_array, top_k: TopKFilter) -> csr_array:
    """Return `left @ right` with only the entries of each row that `top_k` selects."""
    starts = right.indptr[left.indices]
    runs = (left.indptr, starts, right.indptr[left.indices + 1], starts, left.data)
    return _sum_runs(runs, right.indices, right.data, np.ones(1), top_k)


def count_neighbors_top_k(
    histories: Histories, source_weights: Array, target_weights: Array, gap_weights: Array, top_k: TopKFilter
) -> csr_array:
    """Return the item-by-item matrix of weighted co-occurrences in `histories`, filtered by `top_k`.

    Entry (J, I) sums, over each rating of J and of I in one history, `source_weights` of the first times
    `target_weights` of the second times `gap_weights` at the distance from J to I. `gap_weights` is centered on
    distance 0, and its first half applies where I precedes J.
    """
    radius, rows = len(gap_weights) // 2, np.argsort(histories.items, kind="stable")
    user_indices, nonzero_gaps = histories.history_indices[rows], np.flatnonzero(gap_weights) - len(gap_weights) // 2
    starts = np.maximum(histories.offsets[user_indices], rows + nonzero_gaps[0])
    stops = np.minimum(histories.offsets[user_indices + 1], rows + min(radius, nonzero_gaps[-1]) + 1)
    runs = (compute_offsets(histories.items, len(top_k.column_weights)), starts, stops, rows, source_weights[rows])
    return _sum_runs(runs, histories.items, target_weights, gap_weights, top_k)


def _sum_runs(
    runs: tuple[Array, ...], columns: Array, values: Array, gap_weights: Array, top_k: TopKFilter
) -> csr_array:
    """Sum weighted ranges of `columns` and `values` into the rows of a sparse matrix, filtered by `top_k`.

    `runs` holds each row's offsets into the ranges, then each range's start, stop, center and weight.
    """
    offsets, starts, stops, centres = (np.asarray(part, np.int64) for part in runs[:4])
    weights, values, column_weights = (np.asarray(part, np.float64) for part in (runs[4], values, top_k.column_weights))
    columns, count = np.asarray(columns, np.int32).view(np.uint32), len(offsets) - 1
    shared = (offsets, starts, stops, centres, weights, columns, values, gap_weights, column_weights)
    shards = split_range(count, _ROWS_PER_JOB) or [slice(0, 0)]
    parts = list(
        map_shards(
            _compute_top_k_sums, shards, (*shared, top_k.max_entries, top_k.includes_diagonal, top_k.min_support)
        )
    )
    sums, result_columns, lengths = (np.concatenate(part) for part in zip(*parts, strict=True))
    return csr_array(
        (sums, result_columns, np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)), (count, len(column_weights))
    )


@compile_kernel()
def _select_kth_largest(values: Array, count: int, k: int) -> float:
    """Return the `k`-th largest of the first `count` of `values` by branchless quickselect, which reorders them."""
    low, high = 0, count
    while True:
        pivot, above = values[(low + high) // 2], low
        for index in range(low, high):
            value = values[index]
            values[index], values[above] = values[above], value
            above += value > pivot
        if k <= above:
            high = above
            continue
        low = above
        for index in range(above, high):
            value = values[index]
            values[index], values[low] = values[low], value
            low += value == pivot
        if k <= low:
            return pivot


@compile_kernel()
def _compute_top_k_sums(
    start_row: int,
    stop_row: int,
    offsets: Array,
    starts: Array,
    stops: Array,
    centres: Array,
    weights: Array,
    columns: Array,
    values: Array,
    gap_weights: Array,
    column_weights: Array,
    max_entries: int,
    includes_diagonal: bool,
    min_support: int,
) -> tuple[Array, Array, Array]:
    """Kernel of `_sum_runs`: return the sums, column indices and row lengths of rows `start_row` to `stop_row`."""
    size, radius = len(column_weights), len(gap_weights) // 2
    capacity = (stop_row - start_row) * min(max_entries, size) + 1
    sums, result_columns, lengths = (
        np.empty(capacity),
        np.empty(capacity, np.int32),
        np.zeros(stop_row - start_row, np.int64),
    )
    totals, terms, touched = np.zeros(size), np.zeros(size, np.int32), np.empty(size + 1, np.uint32)
    scores, scratch, count = np.empty(size), np.empty(size), 0
    for row in range(start_row, stop_row):
        touched_count = 0
        for run in range(offsets[row], offsets[row + 1]):
            weight, shift = weights[run], radius - centres[run]
            for index in range(starts[run], stops[run]):
                column = columns[np.uint64(index)]
                totals[column] += (
                    weight * values[np.uint64(index)] * (gap_weights[np.uint64(index + shift)] if radius else 1.0)
                )
                touched[np.uint64(touched_count)] = column
                touched_count += terms[column] == 0
                terms[column] += 1
        for index in range(touched_count):
            column = touched[index]
            is_eligible = terms[column] >= min_support and (includes_diagonal or column != row)
            scores[index] = scratch[index] = totals[column] * column_weights[column] if is_eligible else 0.0
        cutoff = (
            max(_select_kth_largest(scratch, touched_count, max_entries), 0.0) if touched_count > max_entries else 0.0
        )
        row_start, ties = count, 0
        for index in range(touched_count):
            result_columns[count], scratch[ties] = touched[index], -float(touched[index])
            count += scores[index] > cutoff
            ties += scores[index] == cutoff and cutoff > 0 and ties + 1 < size
        if ties:
            last_tied_column = -_select_kth_largest(scratch, ties, min(ties, max_entries - (count - row_start)))
            for index in range(touched_count):
                result_columns[count] = touched[index]
                count += scores[index] == cutoff and touched[index] <= last_tied_column
        for index in range(row_start, count):
            sums[index] = totals[result_columns[index]]
        for column in touched[:touched_count]:
            totals[column], terms[column] = 0.0, 0
        lengths[row - start_row] = count - row_start
    return sums[:count].copy(), result_columns[:count].copy(), lengths


def compute_dense_dots(links: csr_array, left: Array, right: Array) -> Array:
    """Return, for each entry (J, I) of `links`, the dot product of row J of `left` and row I of `right`."""
    dots, offsets, columns = np.empty(links.nnz), *_get_index_arrays(links)
    jobs = split_range(links.shape[0], _ROWS_PER_JOB)
    list(
        map_in_threads(lambda rows: _fill_dense_dots(rows.start, rows.stop, offsets, columns, left, right, dots), jobs)
    )
    return dots


def compute_sparse_dots(links: csr_array, rows: csr_array) -> Array:
    """Return, for each entry (J, I) of `links`, the dot product of rows J and I of the sparse matrix `rows`."""
    dots, arrays = np.empty(links.nnz), (*_get_index_arrays(links), *_get_index_arrays(rows), rows.data, rows.shape[1])
    list(
        map_in_threads(
            lambda job: _fill_sparse_dots(job.start, job.stop, *arrays, dots),
            split_range(links.shape[0], _ROWS_PER_JOB),
        )
    )
    return dots


def _get_index_arrays(matrix: csr_array) -> tuple[Array, Array]:
    """Return the row offsets and column indices of `matrix` in the dtypes that the kernels are compiled for."""
    return np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32)


@compile_kernel(fastmath={"reassoc", "contract"})
def _fill_dense_dots(
    start_row: int, stop_row: int, offsets: Array, columns: Array, left: Array, right: Array, dots: Array
) -> None:
    """Kernel of `compute_dense_dots`: write the results of rows `start_row` to `stop_row` into `dots`."""
    for row in range(start_row, stop_row):
        for index in range(offsets[row], offsets[row + 1]):
            total, column = np.float32(0), columns[index]
            for dimension in range(left.shape[1]):
                total += left[row, dimension] * right[column, dimension]
            dots[index] = total


@compile_kernel()
def _fill_sparse_dots(
    start_row: int,
    stop_row: int,
    offsets: Array,
    columns: Array,
    row_offsets: Array,
    feature_columns: Array,
    values: Array,
    width: int,
    dots: Array,
) -> None:
    """Kernel of `compute_sparse_dots`: write the results of rows `start_row` to `stop_row` into `dots`."""
    dense_row = np.zeros(width)
    for row in range(start_row, stop_row):
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            dense_row[feature_columns[entry]] = values[entry]
        for index in range(offsets[row], offsets[row + 1]):
            total = 0.0
            for other in range(np.uint64(row_offsets[columns[index]]), np.uint64(row_offsets[columns[index] + 1])):
                total += dense_row[np.uint32(feature_columns[other])] * values[other]
            dots[index] = total
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            dense_row[feature_columns[entry]] = 0.0
