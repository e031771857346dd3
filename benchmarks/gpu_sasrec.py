"""The peer of gpu_training.py: a plain torch SASRec, trained in bfloat16 as a CUDA graph.

It has two pre-norm blocks with torch's fused attention, tied item vectors, a softmax over uniformly sampled negatives
that a batch shares, and fused Adam. Its batches are drawn on the device.
"""

import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from logicrec.neural.cuda_graphs import GraphedFunction


class Block(nn.Module):
    def __init__(self, dimension, dropout):
        super().__init__()
        self.attention_norm, self.projections = nn.LayerNorm(dimension), nn.Linear(dimension, 3 * dimension)
        self.output, self.dropout = nn.Linear(dimension, dimension), nn.Dropout(dropout)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dimension), nn.Linear(dimension, dimension), nn.ReLU(), nn.Linear(dimension, dimension)
        )

    def forward(self, states):
        query, key, value = self.projections(self.attention_norm(states))[:, None].chunk(3, -1)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)[:, 0]
        states = states + self.dropout(self.output(attended))
        return states + self.dropout(self.feed_forward(states))


class SASRec(nn.Module):
    def __init__(self, item_count, dimension, history, dropout):
        super().__init__()
        self.items = nn.Embedding(item_count + 1, dimension, padding_idx=item_count)
        self.positions = nn.Parameter(0.02 * torch.randn(history, dimension))
        self.items.weight.data[:-1].normal_(std=0.02)
        blocks = (Block(dimension, dropout) for _ in range(2))
        self.encoder = nn.Sequential(nn.Dropout(dropout), *blocks, nn.LayerNorm(dimension))

    def forward(self, vectors):
        return self.encoder(vectors + self.positions)


def pad_histories(events, start_token, width):
    """Return each user's newest `width` tokens, padded on the right with `start_token`, and the number of them."""
    lengths = np.minimum(np.diff(events.offsets) - 1, width)
    rows = (events.offsets[1:] - lengths)[:, None] + np.arange(width)
    is_present = np.arange(width) < lengths[:, None]
    return np.where(is_present, events.tokens[rows * is_present], start_token), lengths


class SASRecTrainer:
    def __init__(self, events, item_count, config, batch_size, device, learning_rate=0.001, dropout=0.3, packed=False):
        """`batch_size` counts positions, padding included. With `packed`, histories lie end to end without padding."""
        torch.manual_seed(config.seed)
        self.model = SASRec(item_count, config.dimension, config.history, dropout).to(device)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), learning_rate, (0.9, 0.98), fused=True, capturable=device.type == "cuda"
        )
        self.item_count, self.config, self.device, width = item_count, config, device, config.history + 1
        if packed:
            tokens = events.tokens[events.tokens != item_count]
            lines = tokens[: len(tokens) // width * width].reshape(-1, width)
        else:
            lines = pad_histories(events, item_count, width)[0]
        self.lines, self.lines_per_batch = torch.as_tensor(lines, device=device), batch_size // config.history
        self.events_per_epoch = int((lines[:, 1:] != item_count).sum())
        self.step = GraphedFunction(self.update) if device.type == "cuda" else self.update

    def update(self, lines):
        self.optimizer.zero_grad()
        negatives = torch.randint(self.item_count, (self.config.negatives,), device=self.device)
        with torch.autocast(self.device.type, torch.bfloat16):
            tokens = torch.cat([lines.flatten(), negatives])
            vectors, negative_vectors = self.model.items(tokens).split([lines.numel(), len(negatives)])
            vectors = vectors.unflatten(0, lines.shape)
            states = self.model(vectors[:, :-1]).flatten(0, 1)
            positive_logits = (states * vectors[:, 1:].flatten(0, 1)).sum(1)
            losses = functional.softplus((states @ negative_vectors.T).logsumexp(1) - positive_logits)
            is_event = lines[:, 1:].flatten() != self.item_count
            loss = (losses * is_event).sum() / is_event.sum().clamp_min(1)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def train_epoch(self):
        """Return the seconds that one epoch took."""
        started = time.perf_counter()
        self.model.train()
        order = torch.randperm(len(self.lines), device=self.device)
        order = torch.cat([order, order[: -len(order) % self.lines_per_batch]])
        for lines in self.lines[order].view(-1, self.lines_per_batch, self.lines.shape[1]):
            loss = self.step(lines)
        assert loss.isfinite()
        return time.perf_counter() - started

    def prepare_ranking(self, events, held_out):
        """Return a function that gives the rank of each held-out item among all that its user has not rated."""
        lines, lengths = pad_histories(events, self.item_count, self.config.history)
        users, rated = held_out.queries.users, held_out.queries.histories[held_out.target]
        arrays = lines[users], lengths[users] - 1, held_out.items, rated.history_indices, rated.items.astype(np.int64)
        lines, last_positions, items, *rated_cells = (torch.as_tensor(array, device=self.device) for array in arrays)

        @torch.no_grad()
        def compute_ranks():
            states = self.model.eval()(self.model.items(lines))[torch.arange(len(lines)), last_positions]
            scores = states @ self.model.items.weight[:-1].T
            item_scores = scores.gather(1, items[:, None])
            scores[tuple(rated_cells)] = -torch.inf
            return (~(scores.scatter_(1, items[:, None], item_scores) < item_scores)).sum(1)

        return compute_ranks
