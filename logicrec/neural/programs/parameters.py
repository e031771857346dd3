"""Learnable probabilities. They are stored as logits, so no optimizer step can make them invalid."""

from collections.abc import Sequence
from math import inf, log

import torch
from torch import Tensor, nn

from logicrec.neural.programs.clauses import LearnableClause

MIN_INITIAL_PROBABILITY = 1e-7
"""A logit cannot reach 0 or 1, so `t(0)` and `t(1)` are initialised this far from them."""


class LearnedProbabilities(nn.Module):
    """The outcome probabilities of all learnable clauses, concatenated: each clause's heads, then "no head"."""

    _clause: Tensor
    _places: Tensor
    _offsets: Tensor

    def __init__(self, learnables: Sequence[LearnableClause]) -> None:
        super().__init__()
        logits: list[float] = []
        clauses, logit_indices, offsets = [], [], []
        for index, learnable in enumerate(learnables):
            shares, mass = _draw_initial_probabilities(learnable)
            # Two outcomes need only one logit, so the other is fixed at 0.
            pinned = max(shares) if len(shares) == 2 else None
            for outcome, fixed in enumerate([*learnable.initial_probabilities, 0.0]):
                is_shared = outcome in shares
                clauses.append(index if is_shared else len(learnables))
                logit_indices.append(len(logits) if is_shared and outcome != pinned else -1)
                offsets.append(log(mass) if is_shared else log(fixed) if fixed else -inf)
                if logit_indices[-1] >= 0:
                    logits.append(log(shares[outcome] / (1.0 if pinned is None else shares[pinned])))
        self.logits = nn.Parameter(torch.tensor(logits))
        self._count = len(learnables)
        self.register_buffer("_clause", torch.tensor(clauses), persistent=False)
        self.register_buffer("_places", torch.tensor(logit_indices), persistent=False)
        # Not a buffer, as a buffer would lose digits when the module is cast.
        self._offsets = torch.tensor(offsets, dtype=torch.float64)

    def forward(self, dtype: torch.dtype) -> Tensor:
        """Return the log probabilities as `dtype`. Fixed outcomes form an extra group, whose softmax is discarded."""
        logits = nn.functional.pad(self.logits.to(dtype), (0, 1))[self._places]
        empty = logits.new_zeros(self._count + 1)
        maxima = empty.scatter_reduce(0, self._clause, logits.detach(), "amax", include_self=False)
        logits = logits - maxima[self._clause]
        log_shares = logits - empty.index_add(0, self._clause, logits.exp())[self._clause].log()
        return log_shares.masked_fill(self._clause == self._count, 0.0) + self._offsets.to(log_shares)


def _draw_initial_probabilities(learnable: LearnableClause) -> tuple[dict[int, float], float]:
    """Return the initial probability of each learned outcome of `learnable`, and the total mass of those outcomes."""
    learned = {
        i: probability for i, probability in enumerate(learnable.initial_probabilities) if learnable.is_learned[i]
    }
    mass = 1 - sum(
        probability or 0.0 for i, probability in enumerate(learnable.initial_probabilities) if i not in learned
    )
    unassigned_mass = mass - sum(probability or 0.0 for probability in learned.values())
    shares = {i: probability for i, probability in learned.items() if probability is not None}
    open_outcomes = [i for i in learned if i not in shares]
    if len(learned) == 1 or (unassigned_mass > 1e-6 and not open_outcomes):
        open_outcomes.append(len(learnable.initial_probabilities))
    # Unequal initial values break the symmetry between interchangeable latent causes.
    draws = (0.5 + torch.rand(len(open_outcomes))).tolist() if len(open_outcomes) > 1 else [1.0]
    shares |= {i: unassigned_mass * draw / sum(draws) for i, draw in zip(open_outcomes, draws, strict=False)}
    return {i: max(share, MIN_INITIAL_PROBABILITY) for i, share in shares.items()}, mass
