"""The network for now. docs/neural.md has its equations.

An item's share of a user's likes mixes a softmax over all items with a *repeat* part, which is a weight for each of the
user's own terms. The softmax adds a *trend* part, from the item's state, and a *similarity* part, which compares the
item's vector with a weighted mean of the terms' vectors. Only the similarity part reads ids.
"""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from logicrec.data.catalog import Queries
from logicrec.neural.indexing import gather_rows
from logicrec.neural.query_model.config import Config
from logicrec.neural.query_model.default_model import EmbeddingNetwork, normalize_vectors
from logicrec.neural.query_model.horizon.events import (
    FEATURE_SCALE,
    STATE_FEATURE_COUNT,
    TERM_FEATURE_COUNT,
    TERM_HALF_LIVES,
    EventEncoder,
    Role,
)
from logicrec.neural.query_model.network import QueryNetwork, Windows
from logicrec.neural.query_model.softmax import MASKED_LOGIT
from logicrec.neural.query_model.token_index import RowNames, TokenIndex

_HIDDEN_SIZE, _ITEM_HIDDEN_SIZE, _REPEAT_CHANNELS = 32, 16, 4
_TREND_SIZE = STATE_FEATURE_COUNT + _ITEM_HIDDEN_SIZE
_TERM_INPUT_SIZE = STATE_FEATURE_COUNT + 3 + TERM_FEATURE_COUNT
_LEVEL_COLUMN, _COUNT_COLUMNS = 2, 9
_NEW_USER_MEASURE = 5.0
_HALF_WEIGHT_USERS = 10
"""An item's own vector counts half when the item has this many users."""
USER_MEASURE_COUNT = 3 + len(TERM_HALF_LIVES)


class EncodedFormulas(NamedTuple):
    """What the network computes from formulas without reading an id. Each tensor has a row for each formula."""

    trend_weights: Tensor
    repeat_logits: Tensor
    """One for each term. The softmax over all items has the logit 0."""
    term_weights: Tensor
    """The weight of each term's vector in the similarity part; 0 for padding."""


def _compare_terms(features: Tensor, present: Tensor) -> Tensor:
    """Return for each term how much older it is than the user's newest, as a log ratio and as a log difference, and
    its log count relative to the user's greatest.
    """
    log_ages, log_counts = features[..., :1], features[..., -1:]
    is_padding = ~present[..., None]
    newest = log_ages.masked_fill(is_padding, 10).amin(1, keepdim=True)
    gaps = ((log_ages / FEATURE_SCALE).exp() - (newest / FEATURE_SCALE).exp()).clamp_min(0)
    greatest = log_counts.masked_fill(is_padding, -10).amax(1, keepdim=True)
    comparisons = [log_ages - newest, FEATURE_SCALE * (gaps + 0.05).log(), log_counts - greatest]
    return torch.cat(comparisons, -1).masked_fill(is_padding, 0)


class HorizonNetwork(EmbeddingNetwork):
    """The network of the `default` preset when `config.horizon` is set."""

    rows_by_id: ClassVar = {"items": "items"}
    rows_per_target: ClassVar = dict.fromkeys(("questions", "trend_bias", "kind_gains", "calibration"), 1)
    reads_formulas: ClassVar = False
    similarity_weight: Tensor
    """The factor on the similarity part, chosen on validation."""
    calibration: Tensor
    """For each target: the log scale of a hazard, the extra exponent of the share, and those of the user measures."""
    states: Tensor | None
    """`[targets, tokens, features]` at now, once frozen."""
    table: Tensor | None
    """The vector of every token at now, once frozen."""
    roles: Tensor

    def __init__(self, config: Config, token_index: TokenIndex) -> None:
        super().__init__(config, token_index)
        self.encoder = EventEncoder(token_index, config.horizon, config.min_support)
        kind_count, target_count = len(self.encoder.kind_names), len(token_index.targets)
        self.term_hidden = nn.Linear(_TERM_INPUT_SIZE + kind_count, _HIDDEN_SIZE)
        self.term_output = nn.Linear(_HIDDEN_SIZE + _TERM_INPUT_SIZE, config.heads + _REPEAT_CHANNELS)
        self.term_gate = nn.Linear(_HIDDEN_SIZE + _TERM_INPUT_SIZE, 1)
        self.item_hidden = nn.Linear(STATE_FEATURE_COUNT, _ITEM_HIDDEN_SIZE)
        self.user_hidden = nn.Linear(config.heads + _HIDDEN_SIZE + _TERM_INPUT_SIZE, _HIDDEN_SIZE)
        self.user_output = nn.Linear(_HIDDEN_SIZE, _TREND_SIZE + _REPEAT_CHANNELS)
        self.user_gate = nn.Linear(_HIDDEN_SIZE, 1)
        self.questions = nn.Parameter(torch.zeros(target_count, _HIDDEN_SIZE))
        self.trend_bias = nn.Parameter(torch.zeros(target_count, _TREND_SIZE))
        self.kind_gains = nn.Parameter(torch.ones(target_count, kind_count))
        self.transition = nn.Parameter(torch.eye(config.dimension))
        self.register_buffer("similarity_weight", torch.tensor(0.5))
        self.register_buffer("calibration", torch.zeros(target_count, 2 + USER_MEASURE_COUNT))
        self.register_buffer("roles", torch.tensor(self.encoder.roles), persistent=False)
        self.register_buffer("states", None, persistent=False)
        self.register_buffer("table", None, persistent=False)
        self._initialize_as_baselines()

    @torch.no_grad()
    def _initialize_as_baselines(self) -> None:
        """Start near trending plus buy again, so that even a short training run gives a usable list."""
        for layer in (self.term_output, self.term_gate, self.user_output, self.user_gate):
            layer.weight.mul_(0.1)
            layer.bias.zero_()
        heads, newest_age, last_counts = self.config.heads, -TERM_FEATURE_COUNT, slice(-2, None)
        self.trend_bias[:, _LEVEL_COLUMN - 1], self.trend_bias[:, _LEVEL_COLUMN] = 0.5, 1 / FEATURE_SCALE
        self.term_output.weight[:heads, newest_age] = torch.linspace(0, -1.5, heads) / FEATURE_SCALE
        self.term_output.weight[heads, last_counts] = 0.5 / FEATURE_SCALE
        self.term_output.bias[heads] = -3.5
        self.term_gate.weight[0, newest_age] = -0.3 / FEATURE_SCALE
        self.kind_gains[:, self.roles == Role.LOW_RATING] = 0.3
        self.kind_gains[:, self.roles == Role.NEGATIVE] = 0.0

    def initialize_popularity(self, like_counts: Tensor) -> None:
        """Do nothing, since the network reads popularity from the item states."""

    def get_unknown_row(self, name: str, trained: Tensor) -> Tensor:
        """Return a zero vector."""
        return torch.zeros_like(trained[0])

    def get_row_names(self) -> RowNames:
        """Return the id of each row of the weights, including the kinds of terms."""
        return super().get_row_names() | {"kinds": self.encoder.kind_names}

    def copy_calibration(self, source: QueryNetwork) -> None:
        """Copy `similarity_weight` and `calibration` from `source`."""
        for name in ("similarity_weight", "calibration"):
            self.get_buffer(name).copy_(source.get_buffer(name))

    def freeze(self) -> None:
        """Disable gradients, and cache the item states at now and the vectors of all items."""
        super().freeze()
        if self.states is None:
            table = self.encoder.collect_stored_events()
            table = table.filter_rows(table.times < np.inf)
            states = [self.encoder.compute_item_states(table, now) for now in self.encoder.now_by_target.values()]
            self.states = self.to_tensor(np.stack(states))
        self.table = self.embed_in_blocks(self.embed_items, self.items, self.item_attributes.features, self.states[0])

    def embed_items(self, vectors: Tensor, features: Tensor, states: Tensor) -> Tensor:
        """Return item vectors from corresponding rows of `items`, of the item features and of the item states."""
        user_counts = (states[..., -1:] / FEATURE_SCALE).expm1()
        vectors = vectors * (user_counts / (user_counts + _HALF_WEIGHT_USERS))
        return vectors + normalize_vectors(self.item_attributes(features), 0.5) if self.reads_item_features else vectors

    def encode_states(self, states: Tensor) -> Tensor:
        """Return the features `[..., _TREND_SIZE]` that the trend part weighs, from item `states`."""
        # The decayed counts are nearly collinear, and their log ratios to one of them train much faster.
        level, counts = states[..., _LEVEL_COLUMN, None], states[..., :_COUNT_COLUMNS]
        ratios = (counts - level) / FEATURE_SCALE
        inputs = torch.cat(
            [ratios[..., :_LEVEL_COLUMN], level, ratios[..., _LEVEL_COLUMN + 1 :], states[..., _COUNT_COLUMNS:]], -1
        )
        return torch.cat([inputs, self.item_hidden(inputs).relu()], -1)

    def encode_terms(self, windows: Windows, states: Tensor, target_index: Tensor) -> EncodedFormulas:
        """Encode `windows` for the target with the one-element `target_index`. `states` has the terms' item states."""
        assert windows.kinds is not None and windows.features is not None
        kinds = (windows.kinds[..., None] == torch.arange(len(self.roles), device=self.device)).float()
        inputs = torch.cat([states, _compare_terms(windows.features, windows.present), windows.features], -1)
        hidden = torch.cat([self.term_hidden(torch.cat([inputs, kinds], -1)).relu_(), inputs], -1)
        gates, repeats = self.term_output(hidden).split([self.config.heads, _REPEAT_CHANNELS], -1)
        present = windows.present.float()
        weights = gates.clamp(-20, 20).exp() * present[..., None]
        activity, mean_term = weights.sum(1) + 0.01, (weights[:, None, :, 0] @ hidden)[:, 0]
        summary = torch.cat([FEATURE_SCALE * activity.log(), mean_term / (activity[:, :1] + 1)], 1)
        context = (self.user_hidden(summary) + gather_rows(self.questions, target_index)).relu_()
        trend_weights, repeat_weights = self.user_output(context).split([_TREND_SIZE, _REPEAT_CHANNELS], -1)
        trend_weights = trend_weights + gather_rows(self.trend_bias, target_index)
        repeat_logits = (
            repeats[..., 0] + (repeats[..., 1:] * repeat_weights[:, None, 1:]).sum(-1) + repeat_weights[:, :1]
        )
        # Vectors can memorise the examples, so their gradient must not reach the layers of the other two parts.
        attention = (self.term_gate(hidden.detach())[..., 0] + MASKED_LOGIT * (1 - present)).softmax(1) * present
        gains = (kinds * gather_rows(self.kind_gains, target_index)).sum(-1)
        scales = self.config.scale * functional.softplus(self.user_gate(context.detach()))
        return EncodedFormulas(trend_weights, repeat_logits, scales * gains * attention)

    def encode_queries(self, queries: Queries, target: str, length: int | None = None) -> Windows:
        """Return the first `length` terms of each of `queries` at the now of `target`; by default, `config.history`."""
        table, now = self.encoder.collect_events(queries.histories, queries.events), self.encoder.now_by_target[target]
        terms = self.encoder.summarize_terms(table, len(queries), now, length or self.config.history)
        counts = np.diff(terms.offsets)
        present = np.arange(counts.max(initial=1)) < counts[:, None]

        def pad_rows(values: np.ndarray) -> Tensor:
            padded = np.zeros(present.shape + values.shape[1:], values.dtype)
            padded[present] = values
            return self.to_tensor(padded)

        kinds, user_features = pad_rows(terms.kinds), self.token_index.get_user_features(queries)
        return Windows(
            pad_rows(terms.tokens)[..., None],
            (self.roles[kinds] == Role.LIKE)[..., None],
            self.to_tensor(present),
            self.to_tensor(queries.users),
            self.to_tensor(user_features),
            kinds=kinds,
            features=pad_rows(terms.features),
        )

    def _mark_target_terms(self, windows: Windows, target: str) -> Tensor:
        span, tokens = self.token_index.spans[target], windows.tokens[..., 0]
        return windows.present & (tokens >= span.start) & (tokens < span.stop)

    def score_items(self, windows: Windows, target: str, items: Tensor | None = None, factor: float = 1.0) -> Tensor:
        """Return `factor` times the logit of each item for each formula. The network must be frozen."""
        assert self.states is not None and self.table is not None and windows.kinds is not None
        target_index, span = self.token_index.targets.index(target), self.token_index.spans[target]
        tokens, states = windows.tokens[..., 0], self.states[target_index]
        encoded = self.encode_terms(windows, gather_rows(states, tokens), self.to_tensor(np.array([target_index])))
        answers = functional.embedding_bag(tokens, self.table, mode="sum", per_sample_weights=encoded.term_weights)
        if self.reads_user_features:
            answers = answers + self.user_attributes(windows.user_features)
        scores = encoded.trend_weights @ self.encode_states(states[span]).T
        scores.addmm_(self.similarity_weight * answers @ self.transition, self.table[span].T)

        is_repeatable = self._mark_target_terms(windows, target)
        if not self.token_index.catalog.repeats:
            is_repeatable &= self.roles[windows.kinds] > Role.LOW_RATING
        columns = (tokens - span.start) * is_repeatable
        repeat_weights = encoded.repeat_logits.clamp_max(30).exp() * is_repeatable
        # The floor keeps the exponentials out of the denormal range, where a CPU is far slower.
        weights = scores.sub_(scores.amax(1, keepdim=True)).clamp_min_(-60).exp_()
        scores = weights.scatter_add_(1, columns, repeat_weights * weights.sum(1, keepdim=True)).log_().mul_(factor)
        return scores if items is None else scores.gather(1, items)

    def measure_users(self, windows: Windows, target: str) -> Tensor:
        """Return logarithms `[formulas, USER_MEASURE_COUNT]` of how active each user is in `target`.

        They are of the idle time, the number of terms and the decayed counts. A user without terms in `target` has 0
        for these, and is the only one whose last measure is not 0.
        """
        assert windows.features is not None
        is_counted, logs = self._mark_target_terms(windows, target), windows.features / FEATURE_SCALE
        idle_times = logs[..., 0].masked_fill(~is_counted, torch.inf).amin(1, keepdim=True)
        counts = logs[..., -len(TERM_HALF_LIVES) :].masked_fill(~is_counted[..., None], -torch.inf).logsumexp(1)
        is_new = ~is_counted.any(1, keepdim=True)
        measures = torch.cat([idle_times, is_counted.sum(1, keepdim=True).log(), counts], 1)
        return torch.cat([measures.masked_fill(is_new, 0), _NEW_USER_MEASURE * is_new], 1)

    def convert_shares(self, shares: Tensor, windows: Windows, target: str) -> Tensor:
        """Convert the softmax `shares` in place to the probabilities of a like within the horizon."""
        values = self.calibration[self.token_index.targets.index(target)]
        log_scales = values[0] + self.measure_users(windows, target) @ values[2:]
        return shares.pow_(1 + values[1]).mul_(-log_scales.exp()[:, None]).expm1_().neg_().abs_()
