"""The two passes over a circuit's layers: values upwards in log space, and gradients downwards.

Both are pure functions of their tensors, so on a GPU each is captured as one CUDA graph for a batch width.
"""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from logicrec.inference.circuits.circuit import Circuit
from logicrec.neural.cuda_graphs import GraphedFunction

_MAX_GRAPHS = 32
_replay_lock = threading.Lock()
"""A graph has one set of buffers, which all threads share."""


class _Layer(NamedTuple):
    """The ranges of nodes and products in one layer of a circuit, and their index tensors."""

    nodes: slice
    products: slice
    factors: Tensor
    """The left factors of all products, and then the right ones."""
    product_nodes: Tensor | None
    """The node of each product, counted from the layer's first; `None` if each node is a single product."""


class LayeredCircuit:
    """A circuit's index arrays on a device."""

    def __init__(self, circuit: Circuit, device: torch.device) -> None:
        self.node_count, self.product_count = len(circuit), len(circuit.parent)
        node_offsets = np.searchsorted(circuit.layer, np.arange(1, circuit.layer[-1] + 2))
        product_offsets = np.searchsorted(circuit.parent, node_offsets)
        self._layers = []
        # Cached tensors must also serve training, if the first call is made in inference mode.
        with torch.inference_mode(False):
            for nodes, products in zip(
                pairwise(node_offsets.tolist()), pairwise(product_offsets.tolist()), strict=True
            ):
                rows = slice(*products)
                factors = torch.from_numpy(np.concatenate([circuit.left[rows], circuit.right[rows]])).to(device)
                has_sums = products[1] - products[0] > nodes[1] - nodes[0]
                product_nodes = torch.from_numpy(circuit.parent[rows] - nodes[0]).to(device) if has_sums else None
                self._layers.append(_Layer(slice(*nodes), rows, factors, product_nodes))

    def propagate_values(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logarithms `[nodes, batch]` of all nodes, and what `propagate_gradients` needs.

        That is each product divided by its node's greatest, and for each node the sum of those ratios.
        """
        width, lowest = inputs.shape[1], torch.finfo(inputs.dtype).min
        values, totals = inputs.new_empty(self.node_count, width), inputs.new_zeros(self.node_count, width)
        ratios = inputs.new_empty(self.product_count, width)
        values[: len(inputs)] = inputs
        for nodes, products, factors, product_nodes in self._layers:
            left, right = values.index_select(0, factors).chunk(2)
            if product_nodes is None:
                torch.add(left, right, out=values[nodes])
                continue
            terms = torch.add(left, right, out=ratios[products])
            maxima = values[nodes].fill_(lowest)
            maxima.scatter_reduce_(0, product_nodes[:, None].expand_as(terms), terms, "amax")
            terms.sub_(maxima.index_select(0, product_nodes)).exp_()
            maxima.add_(totals[nodes].index_add_(0, product_nodes, terms).log())
        # A total is at least 1, or else it is 0 and so are all of its terms.
        return values, ratios, totals.clamp_min_(1.0)

    def propagate_gradients(self, gradients: Tensor, ratios: Tensor, totals: Tensor) -> tuple[Tensor]:
        """Add each node's gradient to those of its factors, in place."""
        for nodes, products, factors, product_nodes in reversed(self._layers):
            passed = gradients[nodes]
            if product_nodes is not None:
                passed = (passed / totals[nodes]).index_select(0, product_nodes).mul_(ratios[products])
            gradients.index_add_(0, factors, torch.cat([passed, passed]))
        return (gradients,)

    def run_pass(self, method: Callable[..., tuple[Tensor, ...]], *inputs: Tensor) -> tuple[Tensor, ...]:
        """Call `method`, one of the two passes, on `inputs`. On a GPU, a recurring shape replays its CUDA graph."""
        first = inputs[0]
        if not first.is_cuda:
            return method(self, *inputs)
        with _replay_lock, torch.cuda.device(first.device):
            graph = _get_graph(self, method, first.shape, torch.is_inference_mode_enabled())
            return tuple(result.clone() for result in graph(*inputs))


@lru_cache(_MAX_GRAPHS)
def _get_graph(
    circuit: LayeredCircuit, method: Callable[..., tuple[Tensor, ...]], _shape: torch.Size, _is_inference: bool
) -> GraphedFunction[tuple[Tensor, ...]]:
    """Return the cached CUDA graph of `method` on `circuit`. The other arguments only extend the cache key."""
    return GraphedFunction(partial(method, circuit))


_layered_circuits: WeakKeyDictionary[Circuit, dict[torch.device, LayeredCircuit]] = WeakKeyDictionary()


def get_layered_circuit(circuit: Circuit, device: torch.device) -> LayeredCircuit:
    """Return the index arrays of `circuit` on `device`, cached for the lifetime of `circuit`."""
    by_device = _layered_circuits.setdefault(circuit, {})
    if device not in by_device:
        by_device[device] = LayeredCircuit(circuit, device)
    return by_device[device]
