"""Embedding lookups whose gradients are the same in every run, with fixed shapes and no host synchronisation.

On a GPU, the gradient of a lookup is accumulated with atomic additions, whose order varies. Torch's deterministic
alternative sorts the indices and is serial in the duplicates. Here each term is first rounded to a multiple of a power
of two and then added in float64. Such sums are exact, so their order does not matter.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_FIXED_POINT_SCALE = 2.0**36
"""Sums are exact up to a magnitude of 2 ** 17, and the resolution is a thousandth of Adam's epsilon."""


class FixedPointGather(torch.autograd.Function):
    """`table[indices]` for one-dimensional `indices`, with the order-independent gradient described above."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, indices: Tensor) -> Tensor:
        """Return the rows `indices` of `table`."""
        ctx.save_for_backward(indices)
        ctx.table_shape = table.shape
        return table.index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Return the gradient of the table: the rows of `gradient`, summed by index in fixed point."""
        (indices,) = ctx.saved_tensors
        terms = (gradient * _FIXED_POINT_SCALE).round().double()
        sums = terms.new_zeros(ctx.table_shape).index_add_(0, indices, terms)
        return sums.to(gradient.dtype) / _FIXED_POINT_SCALE, None


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]` for non-negative `indices` of any shape."""
    flat_indices = indices.flatten()
    # On a CPU, the gradient of `index_select` is added in index order.
    needs_fixed_point = table.is_cuda and table.requires_grad
    rows = FixedPointGather.apply(table, flat_indices) if needs_fixed_point else table.index_select(0, flat_indices)
    return rows.unflatten(0, indices.shape)


def sum_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return the sum of the rows of `table` that each row of `indices` names. Index 0 is padding."""
    if not (table.is_cuda and table.requires_grad):
        return functional.embedding_bag(indices, table, mode="sum", padding_idx=0)
    # Padding is redirected to many rows with weight 0, because atomic additions to one row are serialised.
    spread_indices = torch.arange(indices.numel(), device=indices.device).view_as(indices) % len(table)
    is_present = indices > 0
    return (gather_rows(table, indices.where(is_present, spread_indices)) * is_present[..., None]).sum(1)
