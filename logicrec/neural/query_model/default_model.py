"""The default logic-query model. Its OR is associative, so one pass answers every prefix of a history."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from logicrec.neural.indexing import gather_rows, sum_rows
from logicrec.neural.query_model.config import Config
from logicrec.neural.query_model.network import Operator, QueryNetwork, Windows
from logicrec.neural.query_model.token_index import TokenIndex

_INITIAL_STD = 0.05
_REFERENCE_FEATURE_SHARE = 0.04
"""A feature of a smaller share of the items gets a larger initial norm, by the square root of the ratio."""
_MAX_FEATURE_FACTOR = 24
_ITEMS_PER_BLOCK = 8192


def normalize_vectors(vectors: Tensor, length: float) -> Tensor:
    """Return `vectors` scaled along the last axis to the Euclidean norm `length`."""
    return vectors * (length * ((vectors * vectors).sum(-1, keepdim=True) + 1e-12).rsqrt())


class FeatureEmbedding(nn.Module):
    """The vector of an item's or a user's attribute values."""

    features: Tensor

    def __init__(self, features: Tensor, count: int, dimension: int) -> None:
        super().__init__()
        self.register_buffer("features", features, persistent=False)
        self.vectors = nn.Parameter(_INITIAL_STD * torch.randn(count + 1, dimension))

    def forward(self, features: Tensor) -> Tensor:
        """Return the sum of the vectors of each row of `features`, divided by the square root of their number."""
        return sum_rows(self.vectors, features) * (features > 0).sum(1, keepdim=True).clamp_min(1).rsqrt()


class Conjunction(nn.Module):
    """AND of any number of terms. It reads their extremes, so neither order nor repetition matters."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.operator = Operator(dimension)

    def forward(self, terms: Tensor) -> Tensor:
        """Reduce `terms` of shape `[..., terms, dimension]` to `[..., dimension]`."""
        minima, maxima = terms.amin(-2), terms.amax(-2)
        return (minima + maxima) / 2 + self.operator(minima, maxima)


class Disjunction(nn.Module):
    """OR as weighted means, one for each head. A disjunct determines its weight and the decay of older disjuncts."""

    def __init__(self, dimension: int, heads: int) -> None:
        super().__init__()
        self.gates = nn.Linear(dimension, 2 * heads)
        with torch.no_grad():
            self.gates.weight.zero_()
            self.gates.bias.copy_(torch.cat([torch.zeros(heads), torch.linspace(2, -4, heads)]))

    def forward(self, disjuncts: Tensor, visible: Tensor) -> Tensor:
        """Return the OR of each prefix of each formula, with shape `[formulas, prefixes, heads * dimension]`.

        `visible[f, p, d]` is true if prefix `p` of formula `f` contains its disjunct `d`.
        """
        weight, decay = self.gates(disjuncts).float().transpose(1, 2).chunk(2, 1)
        # Under a softmax, decaying all older logits is equivalent to raising all newer ones.
        logits = weight + functional.softplus(decay).cumsum(-1)
        logits = logits[:, None] + torch.where(visible, 0.0, -math.inf)[:, :, None]
        # Tiny attention weights would produce denormal numbers, which are far slower on a CPU.
        attention = functional.threshold(logits.softmax(-1), 1e-6, 0.0)
        return (attention.flatten(1, 2) @ disjuncts).view(*visible.shape[:2], -1)


class EmbeddingNetwork(QueryNetwork):
    """A network with a vector for each item and for each attribute value of items and users."""

    def __init__(self, config: Config, token_index: TokenIndex) -> None:
        super().__init__(config, token_index)
        size = config.dimension
        self.reads_item_features = config.attributes and bool(token_index.item_feature_names)
        self.reads_user_features = config.attributes and bool(token_index.user_feature_names)
        self.items = nn.Parameter(_INITIAL_STD * torch.randn(token_index.start + 1, size))
        self.item_attributes = FeatureEmbedding(
            torch.tensor(token_index.item_features), len(token_index.item_feature_names), size
        )
        self.user_attributes = FeatureEmbedding(
            torch.tensor(token_index.user_features), len(token_index.user_feature_names), size
        )
        self.item_attributes.vectors.data.copy_(self._draw_item_feature_vectors())

    def reset_unsupported_rows(self, min_support: int) -> None:
        """Zero the vectors below `min_support`. An item feature gets a random one, which keeps its items similar."""
        super().reset_unsupported_rows(min_support)
        support, vectors = self.token_index.get_support(min_support), self.item_attributes.vectors.data
        self.user_attributes.vectors.data[self.to_tensor(~support.user_features)] = 0
        # Every row is drawn, so that a value's vector does not depend on which others are supported.
        generator, rows = torch.Generator().manual_seed(self.config.seed), self.to_tensor(~support.item_features)
        vectors[rows] = self._draw_item_feature_vectors(generator).to(self.device)[rows]

    def _draw_item_feature_vectors(self, generator: torch.Generator | None = None) -> Tensor:
        """Return random vectors on the CPU. Under a minimum support above 1, those of rare values have a larger norm.

        Items that share a rare value, such as a creator, are thus similar although no training example links them.
        """
        shape, features = self.item_attributes.vectors.shape, self.token_index.item_features
        shares = np.bincount(features.ravel(), minlength=shape[0]).clip(1) / len(features)
        max_factor = _MAX_FEATURE_FACTOR if self.config.min_support > 1 else 1
        stds = torch.from_numpy(_INITIAL_STD * np.sqrt(_REFERENCE_FEATURE_SHARE / shares).clip(1, max_factor)).float()
        return stds[:, None] * torch.randn(shape, generator=generator, device="cpu")

    @staticmethod
    def embed_in_blocks(embed: Callable[..., Tensor], *tables: Tensor) -> Tensor:
        """Return `embed(*tables)` for `tables` with a row for each token, computed in blocks to bound memory."""
        blocks = (table.split(_ITEMS_PER_BLOCK) for table in tables)
        return torch.cat([embed(*block) for block in zip(*blocks, strict=True)])


class DefaultNetwork(EmbeddingNetwork):
    """The network of the `default` preset: item and attribute embeddings, and POS, NEG, AND and OR modules."""

    rows_by_id: ClassVar = {"items": "items", "bias": "items"}
    rows_per_target: ClassVar = {"questions": 2}
    table: Tensor | None
    """The vector of every token, once frozen."""

    def __init__(self, config: Config, token_index: TokenIndex) -> None:
        super().__init__(config, token_index)
        size, hidden_size = config.dimension, 2 * config.dimension
        self.bias = nn.Parameter(torch.zeros(token_index.start + 1))
        self.POS, self.NEG = Operator(size, arity=1), Operator(size, arity=1)
        self.AND, self.OR = Conjunction(size), Disjunction(size, config.heads)
        self.hidden = nn.Linear(config.heads * size, hidden_size)
        self.output = nn.Linear(hidden_size, size, bias=False)
        self.direct = nn.Parameter(torch.full((config.heads, size), 1 / config.heads))
        self.questions = nn.Parameter(torch.zeros(2 * len(token_index.targets), hidden_size))
        """The vectors of the questions `→ Neg(u,?)` and `→ Pos(u,?)`, for each target."""
        self.register_buffer("table", None, persistent=False)

    def initialize_popularity(self, like_counts: Tensor) -> None:
        """Set each item's bias to `log(1 + like_counts) / 2`."""
        self.bias.data.copy_(like_counts.log1p() / 2)

    def get_unknown_row(self, name: str, trained: Tensor) -> Tensor:
        """Return a zero vector, or for `bias` the 10th percentile of the `trained` biases."""
        return trained[:-1].quantile(0.1) if name == "bias" else torch.zeros_like(trained[0])

    def embed_items(self, vectors: Tensor, features: Tensor) -> Tensor:
        """Return unit vectors from rows of `items` and the corresponding rows of item features."""
        return normalize_vectors(vectors + self.item_attributes(features) if self.reads_item_features else vectors, 1.0)

    def _embed_all_items(self) -> Tensor:
        """Return the unit vector of every token."""
        return self.embed_in_blocks(self.embed_items, self.items, self.item_attributes.features)

    def freeze(self) -> None:
        """Disable gradients and cache the vectors of all items."""
        super().freeze()
        self.table = self._embed_all_items()

    def compute_terms(
        self, items: Tensor, liked: Tensor, users: Tensor | None, dropout_masks: Tensor | None = None
    ) -> Tensor:
        """Return `Pos(u,v)` or `Neg(u,v)` from the vectors of items and, if they are read, of users' attributes."""
        items = items * self.config.dimension**0.5
        items = items if dropout_masks is None else items * dropout_masks
        pairs = items if users is None else items + users
        negative = self.NEG(pairs)
        return items + negative.lerp(self.POS(pairs), liked[..., None].to(negative.dtype))

    def compute_answers(self, formulas: Tensor, questions: Tensor, dropout_masks: Tensor | None = None) -> Tensor:
        """Return the vector near which the answers to `formula → ?` lie. `questions` are rows of that weight."""
        hidden = self.hidden(formulas)
        hidden = (hidden + questions.to(hidden.dtype)).relu_()
        hidden = hidden if dropout_masks is None else hidden * dropout_masks
        direct = formulas @ self.direct.diag_embed().flatten(0, 1)
        return normalize_vectors((direct + self.output(hidden)).float(), self.config.scale)

    def score_items(self, windows: Windows, target: str, items: Tensor | None = None, factor: float = 1.0) -> Tensor:
        """Return `factor` times the dot product of each formula's answer vector and each item, plus the item's bias."""
        tokens, liked, present, users, user_features = windows[:5]
        user_features = self.user_attributes.features[users] if user_features is None else user_features
        user_vectors = self.user_attributes(user_features)[:, None, None] if self.reads_user_features else None
        table = self._embed_all_items() if self.table is None else self.table
        terms = self.compute_terms(gather_rows(table, tokens), liked, user_vectors)
        disjuncts = terms[:, :, 0]
        if tokens.shape[2] > 1:
            is_single_term = ((tokens == tokens[..., :1]) & (liked == liked[..., :1])).all(-1, keepdim=True)
            disjuncts = torch.where(is_single_term, disjuncts, self.AND(terms))
        question = self.questions[2 * self.token_index.targets.index(target) + 1]
        answers = self.compute_answers(self.OR(disjuncts, present[:, None])[:, 0], question)
        span = self.token_index.spans[target]
        scores = torch.addmm(factor * self.bias[span], factor * answers, table[span].T)
        return scores if items is None else scores.gather(1, items)
