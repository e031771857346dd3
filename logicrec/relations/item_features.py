"""The properties of a domain that stay the same in every split of its ratings."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.csgraph import connected_components

from logicrec.common.arrays import Array, pack_pairs
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.histories import Histories
from logicrec.logic.terms import Predicate
from logicrec.relations.math.features import (
    FeatureMatrix,
    build_attribute_features,
    build_incidence_matrix,
    normalize_sparse_rows,
)
from logicrec.relations.math.title_similarity import WordMatrix, add_name_words, build_title_words, compute_name_cosines

_MIN_COINCIDENCES = 1000


class ItemFeatures:
    """The attribute and title features of the items of `domain`, computed on first use and shared by all splits."""

    def __init__(self, catalog: Catalog, domain: Domain) -> None:
        self._catalog, self._domain = catalog, domain
        self._name_cosines: dict[ItemFeatures, csr_array] = {}

    @cached_property
    def attributes(self) -> dict[Predicate, FeatureMatrix]:
        """The item-by-value matrix of each attribute."""
        return {
            attribute.predicate: build_attribute_features(attribute, len(self._domain.items), self._catalog.symbols)
            for attribute in self._domain.attributes
        }

    @cached_property
    def _title_words(self) -> WordMatrix:
        """The matrix of the words in each item's title."""
        return build_title_words(self._domain)

    @cached_property
    def titles(self) -> FeatureMatrix | None:
        """The item-by-word matrix of the titles; None unless two titles share a word."""
        features = FeatureMatrix(self._title_words.matrix, np.zeros(0, np.int32))
        return features if (features.column_counts > 1).any() else None

    @cached_property
    def _name_words(self) -> WordMatrix:
        """`_title_words` extended with the words of the names among each item's attribute values."""
        return add_name_words(self._title_words, self.attributes.values(), self._domain)

    def match_names(self, target: ItemFeatures) -> csr_array:
        """Return the cosines between the title and name words of these items (rows) and those of `target`."""
        if target not in self._name_cosines:
            self._name_cosines[target] = compute_name_cosines(self._name_words, target._name_words)
        return self._name_cosines[target]

    @cached_property
    def unit_vectors(self) -> csr_array | None:
        """The concatenated attribute and title vectors of each item, at unit length; None without any features."""
        parts = [features.unit_vectors for features in (*self.attributes.values(), self.titles) if features]
        return normalize_sparse_rows(csr_array(hstack(parts))) if parts else None

    @cached_property
    def is_ordered(self) -> bool:
        """Whether the order of a history is informative.

        False for a file without times that was shuffled, or sorted so that one order of the items fits every history.
        """
        histories = self._domain.histories
        steps = np.flatnonzero(histories.history_indices[1:] == histories.history_indices[:-1])
        if (histories.times[steps + 1] > histories.times[steps]).any():
            return True
        size = len(self._domain.items)
        graph = build_incidence_matrix(histories.items[steps], histories.items[steps + 1], (size, size))
        return bool(connected_components(graph, connection="strong")[0] < size) and not _is_shuffled(histories, steps)


def _is_shuffled(histories: Histories, steps: Array) -> bool:
    """Return whether consecutive item pairs repeat no more often than after a shuffle; False with too few to tell.

    `steps` are the rows of `histories` that have a next rating in the same history.
    """

    def count_coincidences(items: Array) -> int:
        counts = np.unique(pack_pairs(items[steps], items[steps + 1]), return_counts=True)[1]
        return int((counts * (counts - 1)).sum()) // 2

    expected = count_coincidences(histories.shuffle_rows(np.random.default_rng(0)).items)
    # Two shuffles differ by about twice the root of the count, and by more where a few items are in most histories.
    margin = max(3 * 2 * np.sqrt(expected), 0.02 * expected)
    return bool(expected >= _MIN_COINCIDENCES and count_coincidences(histories.items) < expected + margin)
