"""Evaluating a circuit for a whole batch in log space, with a few tensor operations for each layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from logicrec.common.arrays import Indices
from logicrec.inference.circuits.circuit import Circuit, merge_circuits
from logicrec.neural.programs.layers import LayeredCircuit, get_layered_circuit


class RowGroup(NamedTuple):
    """The rows of a batch that share a circuit."""

    circuit: Circuit
    rows: Indices
    inputs: Indices
    """`[circuit inputs, rows]`: the index of each input in the weight vector."""
    outputs: Indices
    """`[rows, outputs]`: the circuit nodes to read."""


def evaluate_circuits(log_weights: Tensor, row_groups: Sequence[RowGroup]) -> Tensor:
    """Return the differentiable log values `[batch rows, outputs]` of the circuits of `row_groups` on `log_weights`."""
    by_circuit: dict[Circuit, list[RowGroup]] = {}
    for row_group in row_groups:
        by_circuit.setdefault(row_group.circuit, []).append(row_group)
    row_groups = [_concatenate_groups(group) for group in by_circuit.values()]
    output_indices = np.empty(
        (sum(len(row_group.rows) for row_group in row_groups), row_groups[0].outputs.shape[1]), dtype=np.int64
    )
    if len(row_groups) == 1:
        circuit, rows, inputs, outputs = row_groups[0]
        output_indices[rows] = outputs * len(rows) + np.arange(len(rows))[:, None]
    else:
        # Different circuits are concatenated, so the number of tensor operations depends only on the depth.
        circuit, node_maps = merge_circuits(
            [row_group.circuit for row_group in row_groups], [len(row_group.rows) for row_group in row_groups]
        )
        inputs = np.concatenate([row_group.inputs.T.ravel() for row_group in row_groups])[:, None]
        for row_group, node_map in zip(row_groups, node_maps, strict=True):
            output_indices[row_group.rows] = np.take_along_axis(node_map, row_group.outputs, axis=1)
    device = log_weights.device
    index_tensors = (torch.from_numpy(indices).to(device) for indices in (inputs, output_indices))
    return _CircuitFunction.apply(log_weights, *index_tensors, get_layered_circuit(circuit, device))


def _concatenate_groups(row_groups: list[RowGroup]) -> RowGroup:
    """Merge `row_groups` that have the same circuit into one."""
    if len(row_groups) == 1:
        return row_groups[0]
    circuits, rows, inputs, outputs = zip(*row_groups, strict=True)
    return RowGroup(circuits[0], np.concatenate(rows), np.concatenate(inputs, axis=1), np.concatenate(outputs))


class _CircuitFunction(torch.autograd.Function):
    """Circuit evaluation in one shared buffer. Autograd would copy it per layer, and give NaN for probability 0."""

    @staticmethod
    def forward(
        ctx: Any, log_weights: Tensor, inputs: Tensor, output_indices: Tensor, circuit: LayeredCircuit
    ) -> Tensor:
        """Return the log values at `output_indices` of `circuit`, whose inputs are `log_weights[inputs]`."""
        values, ratios, totals = circuit.run_pass(LayeredCircuit.propagate_values, log_weights.take(inputs))
        ctx.upsert_facts = len(log_weights), inputs, output_indices, circuit, ratios, totals
        return values.take(output_indices)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Propagate `gradient` from the outputs down the circuit, and return the gradient of the log weights."""
        weight_count, inputs, output_indices, circuit, ratios, totals = ctx.upsert_facts
        gradients = torch.zeros_like(totals)
        gradients.view(-1).index_add_(0, output_indices.view(-1), gradient.reshape(-1))
        (gradients,) = circuit.run_pass(LayeredCircuit.propagate_gradients, gradients, ratios, totals)
        result = gradient.new_zeros(weight_count).index_add_(0, inputs.reshape(-1), gradients[: len(inputs)].view(-1))
        return result, None, None, None


class OutcomeLogFunction(torch.autograd.Function):
    """The logarithms of outcome probabilities and of each row's remainder. A probability of 0 gets no gradient."""

    @staticmethod
    def forward(ctx: Any, probabilities: Tensor, table: Tensor) -> Tensor:
        """Return the flattened logarithms of `table`, which is `probabilities` with a last column for the remainder."""
        ctx.table, ctx.dtype = table, probabilities.dtype
        return table.log().view(-1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Return the gradient for `probabilities`, including their effect on the remainder."""
        slopes = (gradient.reshape(ctx.table.shape) / ctx.table).nan_to_num_(0.0, 0.0, 0.0)
        limit = torch.finfo(ctx.dtype).max / 4  # 1 / p may not fit the network's type.
        return (slopes[:, :-1] - slopes[:, -1:]).clamp_(-limit, limit).to(ctx.dtype), None
