"""Items and users as sparse binary rows of attribute values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from logicrec.common.arrays import Codes
from logicrec.common.placeholders import is_placeholder
from logicrec.data.catalog import Attribute, IdMap
from logicrec.data.catalog_builder import deduplicate_codes
from logicrec.data.symbols import Symbols


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """A binary matrix with a row for each item or user and a column for each attribute value or title word."""

    matrix: csr_array
    values: Codes
    """The constant of each column; words have none."""

    @cached_property
    def column_counts(self) -> NDArray[np.int64]:
        """The number of rows that have each value."""
        return np.bincount(self.matrix.indices, minlength=self.matrix.shape[1])

    def get_columns(self, row_index: int) -> NDArray[Any]:
        """Return the indices of the nonzero columns of row `row_index`."""
        return self.matrix.indices[self.matrix.indptr[row_index] : self.matrix.indptr[row_index + 1]]

    @property
    def is_label(self) -> bool:
        """Whether rows mostly have a single value, as with an artist and unlike tags."""
        return bool(self.matrix.nnz < 1.5 * np.count_nonzero(np.diff(self.matrix.indptr)))

    @cached_property
    def unit_vectors(self) -> csr_array:
        """The rows with inverse-frequency weights, scaled to unit length."""
        return normalize_sparse_rows(
            self.matrix @ diags_array(np.log1p(self.matrix.shape[0] / (1 + self.column_counts)))
        )


def normalize_sparse_rows(matrix: csr_array) -> csr_array:
    """Return `matrix` with each nonzero row scaled to unit Euclidean length."""
    lengths = np.sqrt(matrix.multiply(matrix).sum(axis=1))
    return csr_array(diags_array(1 / np.where(lengths > 0, lengths, 1)) @ matrix)


def build_incidence_matrix(rows: NDArray[Any], columns: NDArray[Any], shape: tuple[int, int]) -> csr_array:
    """Return a sparse matrix of `shape` with a one at each pair of `rows` and `columns`, even if the pair repeats."""
    matrix = csr_array((np.ones(len(rows)), (rows, columns)), shape)
    matrix.data[:] = 1
    return matrix


def build_attribute_features(attribute: Attribute, row_count: int, symbols: Symbols) -> FeatureMatrix:
    """Return the feature matrix of `attribute` over `row_count` items or users."""
    return build_value_features(attribute.entity_indices, attribute.values, row_count, symbols)


def build_value_features(row_indices: NDArray[Any], codes: Codes, row_count: int, symbols: Symbols) -> FeatureMatrix:
    """Return the matrix in which row `row_indices[k]` has the value `codes[k]`.

    Placeholder values such as `Various Artists` get no column.
    """
    values = deduplicate_codes([codes])
    values = values[~np.fromiter(map(is_placeholder, symbols.to_texts(values)), bool, len(values))]
    columns = IdMap(symbols, values).get_indices(codes)
    return FeatureMatrix(
        build_incidence_matrix(row_indices[columns >= 0], columns[columns >= 0], (row_count, len(values))), values
    )
