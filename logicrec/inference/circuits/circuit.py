"""Layered arithmetic circuits. Each inner node is a sum of products of two nodes from lower layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from logicrec.common.arrays import Indices

ZERO, ONE = 0, 1
"""The first two inputs of every circuit that a `CircuitBuilder` makes."""


@dataclass(frozen=True, eq=False)
class Circuit:
    """Nodes are numbered by `layer`, inputs first. Product `i` adds `left[i] * right[i]` to the node `parent[i]`."""

    layer: Indices
    parent: Indices
    left: Indices
    right: Indices

    def __len__(self) -> int:
        return len(self.layer)

    @property
    def fingerprint(self) -> bytes:
        """A byte string that is equal for circuits of identical structure."""
        return np.concatenate([[len(self)], self.layer, self.parent, self.left, self.right]).tobytes()


class CircuitBuilder:
    """Builds a circuit incrementally, and shares equal nodes."""

    def __init__(self) -> None:
        self._layers = [0, 0]
        self._sums: dict[tuple[tuple[int, int], ...], int] = {}

    def add_input(self) -> int:
        """Add an input node, and return its index."""
        self._layers.append(0)
        return len(self._layers) - 1

    def add_sum(self, products: Iterable[tuple[int, int]]) -> int:
        """Return the node for the sum of `products`, which are node pairs. Trivial and repeated sums add no node."""
        terms = tuple([product for product in products if ZERO not in product])
        if not terms:
            return ZERO
        if len(terms) == 1 and ONE in terms[0]:
            return max(terms[0])
        layers = self._layers
        node = self._sums.setdefault(terms, len(layers))
        if node == len(layers):
            layers.append(1 + max([layers[factor] for product in terms for factor in product]))
        return node

    def build_circuit(self) -> tuple[Circuit, Indices]:
        """Return the circuit, and the index in it of each of the builder's nodes. Inputs keep their order."""
        parent = np.repeat(np.fromiter(self._sums.values(), np.int64), np.fromiter(map(len, self._sums), np.int64))
        left, right = np.fromiter(chain.from_iterable(chain.from_iterable(self._sums)), np.int64).reshape(-1, 2).T
        return _sort_by_layer(np.array(self._layers, dtype=np.int64), parent, left, right)


def merge_circuits(circuits: Sequence[Circuit], copy_counts: Sequence[int]) -> tuple[Circuit, list[Indices]]:
    """Return the disjoint union of `copy_counts[i]` copies of each `circuits[i]`.

    The second result has an array for each circuit with the new indices of its nodes, one row for each copy.
    """
    starts = np.cumsum([0, *(len(circuit) * count for circuit, count in zip(circuits, copy_counts, strict=True))])
    layers, products = [], []
    for circuit, count, start in zip(circuits, copy_counts, starts, strict=False):
        shifts = start + len(circuit) * np.arange(count)[:, None]
        layers.append(np.tile(circuit.layer, count))
        products.append((np.stack([circuit.parent, circuit.left, circuit.right])[:, None] + shifts).reshape(3, -1))
    joined, node_indices = _sort_by_layer(np.concatenate(layers), *np.concatenate(products, axis=1))
    return joined, [node_indices[starts[i] : starts[i + 1]].reshape(count, -1) for i, count in enumerate(copy_counts)]


def _sort_by_layer(layer: Indices, parent: Indices, left: Indices, right: Indices) -> tuple[Circuit, Indices]:
    """Return the circuit with its nodes sorted by `layer`, and the new index of each node."""
    order = np.argsort(layer, kind="stable")
    node_indices = np.empty_like(order)
    node_indices[order] = np.arange(len(order))
    product_order = np.argsort(node_indices[parent], kind="stable")
    return Circuit(
        layer[order], *(node_indices[column[product_order]] for column in (parent, left, right))
    ), node_indices
