"""A softmax over a sample of a catalogue, whose partition function is an unbiased estimate of the whole one."""

from typing import Any

import torch
from torch import Tensor

from logicrec.neural.query_model.objective import NOISE_RANGE

MASKED_LOGIT = -1e4
"""Added to a logit, it takes that item out of the softmax."""


def compute_inclusion_probabilities(counts: Tensor, size: int) -> Tensor:
    """Return each item's probability of being in a sample of `size` items. A `size` of 0 samples all items."""
    if not 0 < size < len(counts):
        return torch.ones_like(counts, dtype=torch.float64)
    # Popular items are the most probable negatives, so sampling them more often lowers the variance.
    weights = (counts.double() + 1).sqrt()
    greatest = weights.topk(size).values
    # If the k greatest are certain, the others share the remaining slots. The best k gives the greatest factor.
    slot_counts = torch.arange(size, 0, -1, device=counts.device)
    return (weights * (slot_counts / (weights.sum() - greatest.cumsum(0) + greatest)).max()).clamp_max(1)


class NegativeSampler:
    """Systematic sampling: the shuffled items are intervals as long as their probabilities, hit at unit steps.

    A draw has the same size and cost in any catalogue. The unit is `NOISE_RANGE`, so that the arithmetic is exact.
    """

    def __init__(self, counts: Tensor, size: int) -> None:
        # On the host, because a floating-point prefix sum on a GPU is not repeatable.
        probabilities = compute_inclusion_probabilities(counts.cpu(), size).to(counts.device)
        self.size = min(size or len(counts), len(counts))
        self._lengths, self._corrections = (probabilities * NOISE_RANGE).ceil().long(), -probabilities.log().float()
        self._order, self._ends = torch.arange(len(counts), device=counts.device), self._lengths.cumsum(0)
        self._steps = torch.arange(self.size, device=counts.device) * NOISE_RANGE

    def shuffle_items(self, generator: torch.Generator) -> None:
        """Redraw the order of the items, in place."""
        self._order.copy_(torch.randperm(len(self._order), device=self._order.device, generator=generator))
        torch.cumsum(self._lengths[self._order], 0, out=self._ends)

    def draw_items(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distinct items that the scalar `noise` selects, and the corrections to add to their logits."""
        items = self._order[torch.searchsorted(self._ends, self._steps + noise, right=True)]
        return items, self._corrections[items]


class _LogPartition(torch.autograd.Function):
    """The autograd function behind `compute_log_partition`."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, items: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
        """Return the log-sum-exp of each row of `queries @ items.T + bias + offsets`.

        Logits more than 30 below their row's maximum are clamped to that distance.
        """
        logits = (offsets + bias).addmm_(queries, items.T)
        highest = logits.amax(1, keepdim=True)
        # The floor keeps the exponentials out of the denormal range, where a CPU is far slower.
        powers = logits.sub_(highest).clamp_min_(-30).exp_()
        sums = powers.sum(1).float()
        ctx.save_for_backward(queries, items, powers, sums)
        return sums.log() + highest[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        """Return the gradients of `queries`, `items` and `bias`, and `None` for `offsets`."""
        queries, items, powers, sums = ctx.saved_tensors
        scale = (gradient / sums)[:, None].to(powers.dtype)
        return scale * (powers @ items), ((scale * queries).T @ powers).T, (scale.T @ powers)[0], None


def compute_log_partition(queries: Tensor, items: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
    """Return `logsumexp(queries @ items.T + bias + offsets)` of each row, in the precision of `offsets`.

    With its own gradient it holds one matrix of logits, where autograd would make five.
    """
    with torch.autocast(queries.device.type, enabled=False):
        return _LogPartition.apply(*(part.to(offsets.dtype) for part in (queries, items, bias)), offsets)
