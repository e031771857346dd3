"""NLQ4Rec and its ablations. Numbers of equations are those of the paper that docs/neural.md cites."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from logicrec.neural.devices import get_block_size
from logicrec.neural.indexing import gather_rows
from logicrec.neural.query_model.config import Config
from logicrec.neural.query_model.network import Operator, QueryNetwork, Windows
from logicrec.neural.query_model.token_index import TokenIndex


class SelfAttention(nn.Module):
    """Multi-head self-attention over the terms of a formula: the paper's equations 7 to 9."""

    def __init__(self, dimension: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.Linear(dimension, 3 * dimension, bias=False)
        self.output = nn.Linear(dimension, dimension, bias=False)

    def forward(self, terms: Tensor, present: Tensor) -> Tensor:
        """Return the attention output for `terms` `[formulas, terms, dimension]`, attending only where `present`."""
        projected = self.projections(terms).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4).contiguous()
        # For so few terms this is much faster than torch's attention, as is a softmax along the first axis.
        logits = (key @ query.mT).permute(2, 0, 1, 3) * query.shape[-1] ** -0.5
        attention = (logits + torch.where(present, 0.0, -math.inf).T[..., None, None]).softmax(0)
        return self.output((attention.permute(1, 2, 3, 0) @ value).transpose(1, 2).flatten(2))


class GatedRecurrence(nn.Module):
    """The GRU of equations 10 to 14, which resets the state before its matrix; `torch.nn.GRU` resets it after."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(dimension, 3 * dimension, bias=False)
        self.gates = nn.Linear(dimension, 2 * dimension, bias=False)
        self.candidate = nn.Linear(dimension, dimension, bias=False)
        self.output = nn.Linear(dimension, dimension, bias=False)

    def forward(self, terms: Tensor, present: Tensor) -> Tensor:
        """Return the output at each position of the sequences `terms`. `present` is false for padding."""
        # Without biases, padding of zeros leaves the state at zero.
        inputs = self.from_input((terms * present[..., None]).transpose(0, 1))
        state, states = inputs.new_zeros(terms[:, 0].shape), []
        for step in inputs.unbind():
            to_gates, to_candidate = step.split(2 * terms.shape[-1], -1)
            reset, update = (to_gates + self.gates(state)).sigmoid().chunk(2, -1)
            state = state.lerp((to_candidate + self.candidate(reset * state)).tanh(), update)
            states.append(state)
        return self.output(torch.stack(states, 1)).sigmoid()


def compute_scaled_cosine(a: Tensor, b: Tensor, scale: float) -> Tensor:
    """Return `scale` times the cosine similarity of `a` and `b`: the argument of the sigmoid in equation 16."""
    a, b = a.float(), b.float()
    lengths = torch.linalg.vector_norm(a, dim=-1) * torch.linalg.vector_norm(b, dim=-1)
    return scale * (a * b).sum(-1) / lengths.clamp_min(1e-12)


class PaperNetwork(QueryNetwork):
    """NLQ4Rec. The preset `paper-q` ablates its query, `paper-e` its encoder and `paper-p` its predicates."""

    rows_by_id: ClassVar = {"items": "items", "popularity": "items", "users": "users"}
    popularity: Tensor
    true: Tensor

    def __init__(self, config: Config, token_index: TokenIndex) -> None:
        super().__init__(config, token_index)
        size = config.dimension
        self.has_query, self.has_encoder, self.has_predicates = (config.preset != f"paper-{x}" for x in "qep")
        self.items = nn.Parameter(0.01 * torch.randn(token_index.start + 1, size))
        self.users = nn.Parameter(0.01 * torch.randn(len(token_index.catalog.users) + 1, size))
        self.register_buffer("popularity", torch.zeros(token_index.start + 1))
        self.OR = Operator(size)
        if self.has_predicates:
            self.POS, self.NEG = Operator(size), Operator(size)
        if not (self.has_predicates and self.has_query):
            self.NOT = Operator(size, arity=1)
        if not self.has_query:
            self.register_buffer("true", torch.randn(size))
        if self.has_encoder:
            self.attention = nn.ModuleList(SelfAttention(size, config.heads) for _ in range(config.layers))
            self.recurrence = GatedRecurrence(size)
        # Torch's default initialisation shrinks the activations at each layer, and there are about twenty layers.
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if name.endswith("hidden") else "linear")
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def initialize_popularity(self, like_counts: Tensor) -> None:
        """Store the logarithms of `like_counts`, which are the scores for an empty formula."""
        self.popularity.copy_(like_counts.log1p() / self.config.scale)

    def get_unknown_row(self, name: str, trained: Tensor) -> Tensor:
        """Return the trained vector of the unknown user for `users`, and zeros for an item's weights."""
        return trained[-1] if name == "users" else torch.zeros_like(trained[0])

    def apply_predicates(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return both `Pos(u,v)` and `Neg(u,v)`, since the rule loss compares them."""
        return (self.POS(users, items), self.NEG(users, items)) if self.has_predicates else (items, self.NOT(items))

    def encode_terms(self, terms: Tensor, present: Tensor) -> Tensor:
        """Apply the implicit logic encoder of section 3.3."""
        for layer in self.attention:
            terms = terms + layer(terms, present)
        return self.recurrence(terms, present)

    def solve_formulas(self, terms: Tensor, present: Tensor) -> Tensor:
        """Return the vector of each formula: its terms through the encoder, then folded with OR from the oldest."""
        result, *others = (self.encode_terms(terms, present) if self.has_encoder else terms).unbind(1)
        for step, term in enumerate(others):
            result = torch.where(present[:, step, None], self.OR(result, term), term)
        return result

    def match_items(self, solutions: Tensor, users: Tensor, items: Tensor) -> Tensor:
        """Return the prediction for each item. Without the query, it is the truth of `¬history ∨ Pos(u,item)`."""
        if self.has_query:
            return compute_scaled_cosine(solutions[:, None], items, self.config.scale)
        implication = self.OR(self.NOT(solutions)[:, None], self.POS(users, items))
        return compute_scaled_cosine(implication, self.true, self.config.scale)

    def embed_users(self, windows: Windows) -> Tensor:
        """Return the vectors `[formulas, 1, dimension]`. The last row, at index -1, is for an unknown user."""
        return gather_rows(self.users, windows.users % len(self.users))[:, None]

    def find_terms(self, windows: Windows) -> Tensor:
        """Return which positions hold a term. The paper has no start token, but attention needs one position."""
        is_last = torch.arange(windows.tokens.shape[1], device=self.device) == windows.tokens.shape[1] - 1
        return (windows.tokens[..., 0] != self.token_index.start) | is_last

    def score_items(self, windows: Windows, target: str, items: Tensor | None = None, factor: float = 1.0) -> Tensor:
        """Return `factor` times the scaled cosine of each formula and item. An empty formula gets popularity scores."""
        span, users = self.token_index.spans[target], self.embed_users(windows)
        predicates = self.apply_predicates(users, gather_rows(self.items, windows.tokens[..., 0]))
        solutions = self.solve_formulas(torch.where(windows.liked, *predicates), self.find_terms(windows))
        table, popularity = self.items[span], self.popularity[span]
        if items is not None:
            scores, popularity = self.match_items(solutions, users, gather_rows(table, items)), popularity[items]
        elif self.has_query:
            scores = self.config.scale * functional.normalize(solutions) @ functional.normalize(table).T
        else:
            blocks = table.split(get_block_size(self.device, 2 * solutions.numel()))
            scores = torch.cat([self.match_items(solutions, users, block[None]) for block in blocks], 1)
        # An empty formula has no vector.
        is_empty = windows.tokens[:, -1] == self.token_index.start
        return torch.where(is_empty, self.config.scale * popularity, scores).mul_(factor)
