"""Evaluation of a circuit with numpy, in log space and for many input vectors at a time."""

from itertools import pairwise

import numpy as np

from logicrec.common.arrays import Floats, Indices
from logicrec.inference.circuits.circuit import Circuit

_LOWEST = np.finfo(np.float64).min
_MAX_BATCH_CELLS = 1 << 21


class CircuitEvaluator:
    """The passes over the layers of `circuit`. Arrays have a row for each node and a column for each input vector."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._first_products = np.searchsorted(circuit.parent, np.arange(len(circuit) + 1))
        self._layer_starts = np.searchsorted(circuit.layer, np.arange(circuit.layer[-1] + 2))
        self.input_count = int(self._layer_starts[1])
        self.batch_size = max(1, _MAX_BATCH_CELLS // (len(circuit) + len(circuit.parent)))
        """The number of columns whose arrays take a few tens of megabytes."""
        factors = np.concatenate([circuit.left, circuit.right])
        order = np.argsort(factors, kind="stable")
        self._uses = order % max(len(circuit.parent), 1)  # The products that read each node, sorted by that node.
        self._used_nodes, first_uses = np.unique(factors[order], return_index=True)
        self._first_uses = np.append(first_uses, len(order))

    def compute_values(self, inputs: Floats, maximize: bool = False) -> Floats:
        """Return the log value of each node from the log `inputs`. With `maximize`, a sum is its greatest term."""
        circuit, values = self._circuit, np.empty((len(self._circuit), inputs.shape[1]))
        values[: self.input_count] = inputs
        with np.errstate(divide="ignore"):
            for start, stop in pairwise(self._layer_starts[1:].tolist()):
                products = slice(self._first_products[start], self._first_products[stop])
                terms = values[circuit.left[products]] + values[circuit.right[products]]
                if len(terms) == stop - start:
                    values[start:stop] = terms
                    continue
                offsets = self._first_products[start:stop] - products.start
                values[start:stop] = maxima = np.maximum.reduceat(terms, offsets)
                if not maximize:
                    terms -= np.maximum(maxima, _LOWEST)[circuit.parent[products] - start]
                    values[start:stop] += np.log(np.add.reduceat(np.exp(terms, out=terms), offsets))
        return values

    def compute_flows(self, values: Floats, roots: Indices | int, root_weights: Floats | float = 1.0) -> Floats:
        """Return, for each input, the part of the value of `roots` that comes from the worlds which use that input.

        This is the derivative of the roots' log values, summed with `root_weights`, by the input's log value.
        """
        shares, flows = self._compute_shares(values), np.zeros_like(values)
        np.add.at(flows, roots, root_weights)
        used_starts = np.searchsorted(self._used_nodes, self._layer_starts).tolist()
        layers = zip(pairwise(self._layer_starts.tolist()), pairwise(used_starts), strict=True)
        for (start, stop), (first, last) in reversed(list(layers)):
            if first < last:
                offsets = self._first_uses[first : last + 1]
                incoming = shares[self._uses[offsets[0] : offsets[-1]]]
                flows[self._used_nodes[first:last]] += np.add.reduceat(incoming, offsets[:-1] - offsets[0])
            products = slice(self._first_products[start], self._first_products[stop])
            shares[products] *= flows[self._circuit.parent[products]]
        return flows[: self.input_count]

    def trace_inputs(
        self, values: Floats, root: int, trace_count: int, generator: np.random.Generator | None
    ) -> tuple[Indices, Indices]:
        """Descend from `root` through one term of each sum, and return the inputs reached and the trace of each.

        `generator` draws a term in proportion to its value in the one column of `values`; `None` takes the greatest.
        """
        circuit, shares = self._circuit, self._compute_shares(values)[:, 0]
        products = np.lexsort((shares, circuit.parent))
        products = products[shares[products] > 0]
        starts = np.searchsorted(circuit.parent[products], np.arange(len(circuit) + 1))
        cumulative = np.concatenate([[0.0], np.cumsum(shares[products])])
        nodes, traces, reached = np.full(trace_count, root), np.arange(trace_count), []
        while len(nodes):
            is_input = nodes < self.input_count
            reached.append(np.stack([nodes[is_input], traces[is_input]]))
            nodes, traces = nodes[~is_input], traces[~is_input]
            positions = starts[nodes + 1] - 1
            if generator is not None:
                draws = cumulative[starts[nodes]] + generator.random(len(nodes))
                positions = np.minimum(positions, np.searchsorted(cumulative, draws, side="right") - 1)
            selected = products[positions]
            nodes, traces = np.concatenate([circuit.left[selected], circuit.right[selected]]), np.tile(traces, 2)
        inputs, traces = np.concatenate(reached, axis=1)
        return inputs, traces

    def _compute_shares(self, values: Floats) -> Floats:
        """Return each product divided by the value of its sum, or 0 if that is 0."""
        circuit = self._circuit
        return np.exp(values[circuit.left] + values[circuit.right] - np.maximum(values, _LOWEST)[circuit.parent])
