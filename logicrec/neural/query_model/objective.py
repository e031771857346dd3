"""The interface between a model's loss and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from logicrec.neural.devices import has_bfloat16
from logicrec.neural.indexing import gather_rows
from logicrec.neural.query_model.link_support import mark_supported_links
from logicrec.neural.query_model.network import DeviceSequences, QueryNetwork
from logicrec.neural.query_model.token_index import TokenSequences

NOISE_RANGE = 1 << 31
"""Noise values are uniform integers below this."""
_MAX_DROPOUT_MASKS = 4096


class Objective(ABC):
    """The training examples of a network, in batches of one shape, and their loss.

    The loss is a pure function of the weights, a batch and a vector of noise. It draws no random number and reads no
    tensor value on the host, so it can be compiled into one graph and captured.
    """

    batch_count: int
    """Batches in an epoch."""
    event_count: int
    noise_size: int
    """The length of the `noise` argument of `compute_loss`."""
    max_touched_rows: dict[str, int]
    """For each embedding table, by parameter name, the most rows that can get a gradient from one batch."""

    def __init__(self, network: QueryNetwork) -> None:
        self.config, self.vocabulary, self.device = network.config, network.token_index, network.device
        self.dtype = torch.bfloat16 if self.config.mixed_precision and has_bfloat16(self.device) else torch.float32
        """The precision of matrix products."""
        self.support = self.vocabulary.get_support(self.config.min_support)
        self._items = network.items
        self._is_supported = None if self.support.tokens.all() else network.to_tensor(self.support.tokens)
        self.has_fixed_shapes = self.device.type != "cpu"
        """If false, the loss may use shapes that depend on the batch, which takes less arithmetic."""

    def gather_items(self, tokens: Tensor) -> Tensor:
        """Return the vectors of `tokens`. Those below the minimum support are zero and get no gradient."""
        vectors = gather_rows(self._items, tokens)
        return vectors if self._is_supported is None else vectors * self._is_supported[tokens][..., None]

    def get_supported_features(self) -> tuple[Tensor, Tensor]:
        """Return the feature tables of items and of users on the device, with 0 for an unsupported value."""
        item_features, user_features = self.vocabulary.item_features, self.vocabulary.user_features
        return (
            torch.as_tensor(item_features * self.support.item_features[item_features], device=self.device),
            torch.as_tensor(user_features * self.support.user_features[user_features], device=self.device),
        )

    def embed_deduplicated(self, embed: Callable[[Tensor], Tensor], indices: Tensor) -> Tensor:
        """Return `embed(indices)`. Where shapes may vary, each distinct index is embedded once."""
        if self.has_fixed_shapes:
            return embed(indices)
        distinct, inverse = torch.unique(indices, return_inverse=True)
        return gather_rows(embed(distinct), inverse)

    def create_adamw(self, network: QueryNetwork, decayed: Sequence[Tensor]) -> torch.optim.Optimizer:
        """Return a fused AdamW optimizer of `network`, with weight decay only on the parameters in `decayed`."""
        others = [parameter for parameter in network.parameters() if not any(parameter is other for other in decayed)]
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": others, "weight_decay": 0.0}]
        return torch.optim.AdamW(
            groups,
            self.config.learning_rate,
            (0.9, 0.98),
            weight_decay=self.config.weight_decay,
            fused=True,
            capturable=self.device.type == "cuda",
        )

    @abstractmethod
    def start_epoch(self, generator: torch.Generator) -> Tensor:
        """Return the batches of a new epoch along the first axis. Other random state is redrawn in place."""

    @abstractmethod
    def compute_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        """Return the loss of one batch of `start_epoch`. `noise` holds `noise_size` integers below `NOISE_RANGE`."""

    @abstractmethod
    def create_optimizer(self) -> torch.optim.Optimizer:
        """Return the optimizer of the network's weights. On a GPU, its step can be captured."""


class SequenceObjective(Objective):
    """An objective whose examples are the prefixes of the token sequences `events`."""

    def __init__(self, network: QueryNetwork, events: TokenSequences) -> None:
        super().__init__(network)
        self.sequences, self.event_count = DeviceSequences.from_events(events, self.device), len(events.tokens)
        self._link_bits = None
        if self.config.min_support > 1:
            bits = mark_supported_links(events, self.vocabulary.start, self.config.history, self.config.min_support)
            self._link_bits = network.to_tensor(bits)

    def find_supported_links(self, answer_rows: Tensor, distances: Tensor) -> Tensor | None:
        """Return whether the row `distances + 1` before each of `answer_rows` may predict it; `None` if all may.

        `distances` has one more axis than `answer_rows`, and its other axes broadcast.
        """
        if self._link_bits is None:
            return None
        bits = self._link_bits[answer_rows].gather(-1, (distances // 8).expand(*answer_rows.shape, -1))
        return (bits >> (distances % 8).to(torch.uint8)) & 1 == 1


class DropoutMasks:
    """A pool of precomputed, scaled dropout masks. On a CPU, drawing new masks costs more than the layers."""

    def __init__(self, rate: float, vector_count: int, width: int, dtype: torch.dtype, device: torch.device) -> None:
        self._rate = rate
        self._pool = torch.empty(min(2 * vector_count, _MAX_DROPOUT_MASKS), width, dtype=dtype, device=device)

    def redraw_masks(self, generator: torch.Generator) -> None:
        """Refill the pool in place with random masks from `generator`."""
        self._pool.bernoulli_(1 - self._rate, generator=generator).div_(1 - self._rate)

    def select_masks(self, noise: Tensor) -> Tensor:
        """Return one mask for each element of `noise`."""
        return gather_rows(self._pool, noise % len(self._pool))
