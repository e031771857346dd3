"""The interface and the building blocks that the default model and the paper's model share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from logicrec.data.catalog import Queries
from logicrec.neural.query_model.config import Config
from logicrec.neural.query_model.token_index import RowNames, TokenIndex, TokenSequences


class Windows(NamedTuple):
    """Formulas in disjunctive normal form, one a row, newest disjunct last.

    `tokens` and `liked` are `[formulas, disjuncts, terms]`; a short conjunction repeats one of its terms.
    """

    tokens: Tensor
    liked: Tensor
    present: Tensor
    """`[formulas, disjuncts]`, false for the padding on the left."""
    users: Tensor
    user_features: Tensor | None = None
    """The features of each formula's user, if they may differ from the stored ones."""
    kinds: Tensor | None = None
    """`[formulas, disjuncts]`, for the network for now, whose padding is on the right: the kind of each term."""
    features: Tensor | None = None
    """`[formulas, disjuncts, features]`, likewise: the ages and counts of each term."""

    def select_formulas(self, formulas: Tensor | slice) -> Windows:
        """Return the formulas with the given indices."""
        return Windows._make(None if field is None else field[formulas] for field in self)


@dataclass(frozen=True, eq=False)
class DeviceSequences:
    """`TokenSequences` as tensors on a device."""

    offsets: Tensor
    tokens: Tensor
    liked: Tensor
    sequence_indices: Tensor
    """The sequence of each row. In training, this is the index of the user."""

    @classmethod
    def from_events(cls, events: TokenSequences, device: torch.device) -> DeviceSequences:
        """Copy the token sequences `events` to `device`."""
        offsets, tokens, liked = (
            torch.as_tensor(array, device=device) for array in (events.offsets, events.tokens, events.liked)
        )
        return cls(offsets, tokens, liked, torch.repeat_interleave(offsets.diff(), output_size=len(tokens)))

    def get_first_rows(self, rows: Tensor) -> Tensor:
        """Return the row of the start token of each row's sequence."""
        return self.offsets[self.sequence_indices[rows]]

    def shuffle_rows(self, generator: torch.Generator) -> Tensor:
        """Return all rows, with the sequences in a random order."""
        device, row_count = self.offsets.device, len(self.tokens)
        order = torch.randperm(len(self.offsets) - 1, device=device, generator=generator)
        lengths = self.offsets.diff()[order]
        shifts = (self.offsets[order + 1] - lengths.cumsum(0)).repeat_interleave(lengths, output_size=row_count)
        return shifts.add_(torch.arange(row_count, device=device))

    def build_windows(self, last_rows: Tensor, length: int, users: Tensor) -> Windows:
        """Return the linear formulas of at most `length` terms that end at `last_rows`."""
        rows = last_rows[:, None] + torch.arange(1 - length, 1, device=last_rows.device)
        first_rows = self.get_first_rows(last_rows)[:, None]
        clamped_rows = torch.maximum(rows, first_rows)[..., None]
        return Windows(self.tokens[clamped_rows], self.liked[clamped_rows], rows >= first_rows, users)


class Operator(nn.Module):
    """A predicate or connective as a two-layer perceptron, `H2 relu(H1 (a ⊕ b) + bias)`: the paper's equation 15."""

    def __init__(self, dimension: int, arity: int = 2) -> None:
        super().__init__()
        self.hidden = nn.Linear(arity * dimension, dimension)
        self.output = nn.Linear(dimension, dimension, bias=False)

    def forward(self, *operands: Tensor) -> Tensor:
        """Broadcast and concatenate `operands`, and apply the perceptron."""
        concatenated = operands[0] if len(operands) == 1 else torch.cat(torch.broadcast_tensors(*operands), -1)
        return self.output(self.hidden(concatenated).relu_())


class QueryNetwork(nn.Module, ABC):
    """The base class of networks that score items as answers to logical formulas over a user's ratings."""

    rows_by_id: ClassVar[dict[str, str]]
    """Maps each weight with one row per item or user, plus a last row, to the kind of its rows: `items` or `users`."""
    rows_per_target: ClassVar[dict[str, int]] = {}
    """Maps each weight that has rows for each target to their number."""
    reads_formulas: ClassVar[bool] = True
    """Whether the network reads the connectives of an explicit formula. Otherwise it reads its terms as a history."""
    items: nn.Parameter

    def __init__(self, config: Config, token_index: TokenIndex) -> None:
        super().__init__()
        self.config, self.token_index = config, token_index

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.items.device

    def to_tensor(self, values: NDArray[Any]) -> Tensor:
        """Return the array `values` as a tensor on the network's device."""
        return torch.as_tensor(values, device=self.device)

    @abstractmethod
    def score_items(self, windows: Windows, target: str, items: Tensor | None = None, factor: float = 1.0) -> Tensor:
        """Return `factor` times the scores `[formulas, items]`, of the whole domain or of each formula's `items`."""

    @abstractmethod
    def initialize_popularity(self, like_counts: Tensor) -> None:
        """Set the weights that start from the number of likes of each token."""

    @abstractmethod
    def get_unknown_row(self, name: str, trained: Tensor) -> Tensor:
        """Return the row of the weight `name` for an item or a user that training did not see."""

    def reset_unsupported_rows(self, min_support: int) -> None:
        """Zero the item vectors with fewer than `min_support` raters, as they would encode those users' ratings."""
        self.items.data[self.to_tensor(~self.token_index.get_support(min_support).tokens)] = 0

    def build_windows(self, events: TokenSequences, queries: Queries, length: int | None = None) -> Windows:
        """Return the newest `length` of each query's `events` as a linear formula; by default, the model's history."""
        length = min(length or self.config.history, int(np.diff(events.offsets).max()))
        sequences = DeviceSequences.from_events(events, self.device)
        windows = sequences.build_windows(sequences.offsets[1:] - 1, length, self.to_tensor(queries.users))
        return windows._replace(user_features=self.to_tensor(self.token_index.get_user_features(queries)))

    def encode_queries(self, queries: Queries, target: str) -> Windows:
        """Return the histories of `queries` as linear formulas."""
        return self.build_windows(self.token_index.merge_histories(queries.histories, target), queries)

    def convert_shares(self, shares: Tensor, windows: Windows, target: str) -> Tensor:
        """Return the probabilities that correspond to the softmax `shares` of `windows`, which it may overwrite."""
        return shares

    def copy_calibration(self, source: QueryNetwork) -> None:
        """Copy from `source` the values that are fitted on validation and are not trained."""

    def freeze(self) -> None:
        """Declare that the weights will not change, so that values derived from them can be cached."""
        self.eval().requires_grad_(False)

    def get_row_names(self) -> RowNames:
        """Return the id of each row of the weights. Users are named only where they have weights."""
        names = self.token_index.get_row_names()
        return names if "users" in self.rows_by_id.values() else names | {"users": []}

    def load_weights_by_id(self, weights: dict[str, Tensor], trained_names: RowNames) -> None:
        """Load weights that were trained on the items and users of `trained_names`, matching the rows by id."""
        names, weights = self.token_index.get_row_names(), dict(weights)
        for name, kind in self.rows_by_id.items():
            trained_rows, table = {text: row for row, text in enumerate(trained_names[kind])}, weights[name]
            rows = [*(trained_rows.get(text, len(table)) for text in names[kind]), len(table) - 1]
            weights[name] = torch.cat([table, self.get_unknown_row(name, table)[None]])[rows]
        self.load_state_dict(weights)
