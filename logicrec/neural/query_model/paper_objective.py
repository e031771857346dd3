"""Training the paper's model: the loss of its equation 18, on each like that follows another rating."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from logicrec.neural.query_model.network import Windows
from logicrec.neural.query_model.objective import NOISE_RANGE, SequenceObjective
from logicrec.neural.query_model.paper_model import PaperNetwork, compute_scaled_cosine
from logicrec.neural.query_model.token_index import TokenSequences

_USER_DROPOUT = 0.02
"""The share of examples that hide their user, which trains the row of an unknown user."""


def draw_negatives(keys: Tensor, users: Tensor, item_count: int, generator: torch.Generator) -> Tensor:
    """Return for each of `users` an item that they do not like. `keys` are the sorted `user * item_count + like`."""
    key_users = keys // item_count
    # With each like's rank subtracted, a key says how many items that the user does not like come before it.
    gaps = keys - torch.arange(len(keys), device=keys.device) + torch.searchsorted(key_users, key_users)
    start, stop = torch.searchsorted(key_users, users), torch.searchsorted(key_users, users, right=True)
    noise = torch.randint(1 << 62, users.shape, device=keys.device, generator=generator)
    ranks = noise % (item_count - (stop - start)).clamp_min(1)
    return (ranks + torch.searchsorted(gaps, users * item_count + ranks, right=True) - start).clamp_max(item_count - 1)


class PaperObjective(SequenceObjective):
    """The pairwise loss of `PaperNetwork`. A batch is `[examples, 2]`: the row of a like and a negative token."""

    def __init__(self, network: PaperNetwork, events: TokenSequences) -> None:
        super().__init__(network, events)
        self.network, sequences = network, self.sequences
        tokens, users = sequences.tokens, sequences.sequence_indices
        has_history = tokens.roll(1) != self.vocabulary.start
        self._targets: list[tuple[slice, Tensor, Tensor]] = []
        """For each target its tokens, the keys of its likes as `draw_negatives` takes them, and its examples' rows."""
        for span in map(self.vocabulary.spans.__getitem__, self.vocabulary.targets):
            is_like = sequences.liked & (tokens >= span.start) & (tokens < span.stop)
            keys = torch.unique(users[is_like] * (span.stop - span.start) + tokens[is_like] - span.start)
            self._targets.append((span, keys, (is_like & has_history).nonzero()[:, 0]))
        example_count = sum(len(rows) for _, _, rows in self._targets)
        self._batch_size = self.noise_size = min(self.config.batch, example_count)
        self.batch_count = math.ceil(example_count / self._batch_size)
        self.max_touched_rows = {"items": self._batch_size * (self.config.history + 2), "users": self._batch_size}

    def create_optimizer(self) -> torch.optim.Optimizer:
        """Return a fused Adam optimizer whose weight decay implements the paper's parameter loss."""
        # The gradient of the parameter loss, λ‖Θ‖², is Adam's weight decay at 2λ.
        return torch.optim.Adam(
            self.network.parameters(),
            self.config.learning_rate,
            weight_decay=2 * self.config.weight_decay,
            fused=True,
            capturable=self.device.type == "cuda",
        )

    def start_epoch(self, generator: torch.Generator) -> Tensor:
        """Draw a new negative item for each like, and return the shuffled examples as `[batches, examples, 2]`."""
        parts = []
        for span, keys, rows in self._targets:
            negatives = draw_negatives(keys, self.sequences.sequence_indices[rows], span.stop - span.start, generator)
            parts.append(torch.stack([rows, span.start + negatives], 1))
        examples = torch.cat(parts)
        order = torch.randperm(len(examples), device=self.device, generator=generator)
        # The last batch is filled with the first examples again.
        order = torch.cat([order, order[: self.batch_count * self._batch_size - len(order)]])
        return examples[order].view(self.batch_count, self._batch_size, 2)

    def compute_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        """Return the loss of `batch`, summed over its examples. `noise` selects the examples whose user is hidden."""
        rows, negatives = batch.unbind(1)
        users = self.sequences.sequence_indices[rows].masked_fill(noise < int(_USER_DROPOUT * NOISE_RANGE), -1)
        windows = self.sequences.build_windows(rows - 1, self.config.history, users)
        supported = self.find_supported_links(rows, torch.arange(self.config.history - 1, -1, -1, device=self.device))
        return self.compute_pair_loss(windows, torch.stack([self.sequences.tokens[rows], negatives], 1), supported)

    def compute_pair_loss(self, windows: Windows, pairs: Tensor, supported: Tensor | None = None) -> Tensor:
        """Return equation 18 without the parameter loss. `pairs` has a liked and a negative token for each row.

        A term that is not `supported` is read with the zero vector in place of its item.
        """
        network, config = self.network, self.config
        users, present = network.embed_users(windows), network.find_terms(windows)
        items = self.gather_items(torch.cat([windows.tokens[..., 0], pairs], 1))
        history, candidates = items.split([present.shape[1], 2], 1)
        history = history if supported is None else history * supported[..., None]
        positive, negative = network.apply_predicates(users, history)
        terms = torch.where(windows.liked, positive, negative)
        solutions = network.solve_formulas(terms, present)
        liked_scores, negative_scores = network.match_items(solutions, users, candidates).unbind(1)
        pairwise_loss = -functional.logsigmoid(liked_scores - negative_scores).sum()
        rule_loss = (compute_scaled_cosine(positive, negative, config.scale).sigmoid() * present).sum()
        term_vectors = torch.cat([history, terms], -1) * present[..., None]
        vectors = torch.cat([part.flatten() for part in (users, candidates, solutions, term_vectors)])
        return pairwise_loss + config.rule_weight * rule_loss + config.length_weight * vectors.square().sum()
