"""Training the default model: the cross-entropy of the next rating after every prefix of every history.

All histories, shuffled and end to end, are cut into *lines* of `history` rows, so nothing is padding. A batch is a
matrix of lines. Each row of a line is one example, whose answer is the rating in the following row.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicrec.neural.indexing import gather_rows
from logicrec.neural.query_model.default_model import DefaultNetwork
from logicrec.neural.query_model.objective import NOISE_RANGE, DropoutMasks, SequenceObjective
from logicrec.neural.query_model.softmax import MASKED_LOGIT, NegativeSampler, compute_log_partition
from logicrec.neural.query_model.token_index import TokenSequences

_MIN_UPDATES = 16
_BATCH_RANGE = 2048, 16384
_ITEMS_PER_EXAMPLE = 16
_ROW_COUNT_MULTIPLE = 128
_MAX_MASKED_LIKES = 200
_USER_DROPOUT = 0.3


class _Noise(NamedTuple):
    """The noise of one batch, by its use."""

    samplers: Tensor
    user_dropout: Tensor
    term_dropout: Tensor
    hidden_dropout: Tensor
    conjunctions: Tensor


class DefaultObjective(SequenceObjective):
    """The sampled-softmax loss of `DefaultNetwork`. A batch is a matrix `[lines, history]` of row indices."""

    def __init__(self, network: DefaultNetwork, events: TokenSequences, worker_count: int = 1) -> None:
        super().__init__(network, events)
        config, token_index, sequences, token_count = self.config, self.vocabulary, self.sequences, len(network.items)
        self.network = network

        # Each update passes over the weights of every item, and a larger batch spreads that cost.
        batch_size = config.batch or int(np.clip(token_count // _ITEMS_PER_EXAMPLE, *_BATCH_RANGE))
        min_batches = _MIN_UPDATES * worker_count
        line_count = max(min_batches, math.ceil(len(sequences.tokens) / config.history))
        max_lines = max(1, min(batch_size // config.history, line_count // min_batches))
        self.batch_count = math.ceil(line_count / max_lines)
        self._lines_per_batch = math.ceil(line_count / self.batch_count)
        row_count = self._lines_per_batch * config.history

        self._spans = [token_index.spans[target] for target in token_index.targets]
        counts = torch.bincount(sequences.tokens, minlength=token_count)
        self._samplers = [NegativeSampler(counts[span], config.negatives) for span in self._spans]
        self._target_indices = torch.full((token_count,), -1, device=self.device)
        for index, span in enumerate(self._spans):
            self._target_indices[span] = index
        self._liked_tokens = sequences.tokens.where(sequences.liked, token_index.start)
        self._item_features, self._user_features = self.get_supported_features()
        self._term_masks = DropoutMasks(config.dropout, row_count, config.dimension, torch.float32, self.device)
        self._hidden_masks = DropoutMasks(config.dropout, row_count, 2 * config.dimension, self.dtype, self.device)

        conjunction_count = math.ceil(config.conjunctions * row_count)
        self._noise_sizes = [len(self._spans), self._lines_per_batch, row_count, row_count, 3 * conjunction_count]
        self.noise_size = sum(self._noise_sizes)
        lookup_count = row_count + self._lines_per_batch + sum(sampler.size for sampler in self._samplers)
        self.max_touched_rows = {"items": lookup_count, "bias": lookup_count}

    def create_optimizer(self) -> torch.optim.Optimizer:
        """Return a fused AdamW optimizer, without weight decay on the biases."""
        return self.create_adamw(self.network, [weight for weight in self.network.parameters() if weight.ndim == 2])

    def start_epoch(self, generator: torch.Generator) -> Tensor:
        """Reshuffle samplers, dropout masks and histories, and return the row indices `[batches, lines, history]`."""
        for sampler in self._samplers:
            sampler.shuffle_items(generator)
        self._term_masks.redraw_masks(generator)
        self._hidden_masks.redraw_masks(generator)
        rows, length = self.sequences.shuffle_rows(generator), self.config.history
        line_count = self.batch_count * self._lines_per_batch
        # The last lines are filled with the first rows again.
        filler = rows[torch.arange(line_count * length - len(rows), device=self.device) % len(rows)]
        lines = torch.cat([rows, filler]).view(line_count, length)
        order = torch.randperm(line_count, device=self.device, generator=generator)
        return lines[order].view(self.batch_count, -1, length)

    def compute_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        """Return the mean weighted sampled-softmax loss of the next rating after each row of `batch`."""
        network, sequences, noises = self.network, self.sequences, _Noise._make(noise.split(self._noise_sizes))
        samples = [sampler.draw_items(noises.samplers[index]) for index, sampler in enumerate(self._samplers)]
        candidates = torch.cat([items + span.start for (items, _), span in zip(samples, self._spans, strict=True)])
        corrections = torch.cat([correction for _, correction in samples])

        # A line holds whole runs of consecutive rows, so the answers are its tokens shifted by one.
        extended_rows = torch.cat([batch, (batch[:, -1:] + 1) % len(sequences.tokens)], 1)
        tokens = sequences.tokens[extended_rows]
        answers, answer_liked = tokens[:, 1:].flatten(), sequences.liked[extended_rows[:, 1:]].flatten()
        all_tokens, sizes = torch.cat([tokens.flatten(), candidates]), [tokens.numel(), len(candidates)]
        line_vectors, candidate_vectors = self._embed_tokens(all_tokens).split(sizes)
        line_vectors = line_vectors.unflatten(0, tokens.shape)
        answer_vectors = line_vectors[:, 1:].flatten(0, 1)
        answer_bias, candidate_bias = gather_rows(network.bias, torch.cat([answers, candidates])).split(
            [len(answers), len(candidates)]
        )

        segments = (tokens[:, :-1] == self.vocabulary.start).cumsum(1)
        visible = (segments[:, :, None] == segments[:, None, :]).tril()
        positions = torch.arange(batch.shape[1], device=self.device)
        supported = self.find_supported_links(extended_rows[:, 1:], (positions[:, None] - positions).clamp_min(0))
        formulas = self._compute_prefixes(batch, line_vectors[:, :-1], visible, supported, noises).flatten(0, 1)
        answer_targets = self._target_indices[answers]
        weights = torch.where(answer_liked, 1.0, self.config.neg_weight) * (answer_targets >= 0)
        questions = 2 * answer_targets.clamp_min(0) + answer_liked

        total = torch.zeros((), device=self.device)
        for columns, row_weights, select in self._group_rows(answer_targets, weights):
            question_vectors = gather_rows(network.questions, select(questions))
            masks = self._hidden_masks.select_masks(select(noises.hidden_dropout))
            queries = network.compute_answers(select(formulas), question_vectors, masks)
            answer_logits = (queries * select(answer_vectors)).sum(-1) + select(answer_bias)
            offsets = select(self._mask_candidates(batch, visible.to(formulas.dtype), answers, candidates[columns]))
            if self.has_fixed_shapes and len(self._spans) > 1:
                offsets = offsets.masked_fill(answer_targets[:, None] != self._target_indices[candidates], MASKED_LOGIT)
            bias = candidate_bias[columns] + corrections[columns]
            log_partition = compute_log_partition(queries, candidate_vectors[columns], bias, offsets)
            total = total + (functional.softplus(log_partition - answer_logits) * select(row_weights)).sum()
        return total / batch.numel()

    def _group_rows(
        self, answer_targets: Tensor, weights: Tensor
    ) -> Sequence[tuple[slice, Tensor, Callable[[Tensor], Tensor]]]:
        """Return, for each softmax of a batch, its candidates' columns, the row weights and a selector of its rows.

        With fixed shapes, all rows are scored against the samples of all targets.
        """
        if self.has_fixed_shapes or len(self.vocabulary.spans) == 1:
            return [(slice(None), weights, lambda values: values)]
        groups, start = [], 0
        for index, sampler in enumerate(self._samplers):
            row_weights = weights * (answer_targets == index)
            # Some rows of weight 0 round the count up, since a CPU compiles matrix kernels for each new shape.
            count = math.ceil(max(1, int(row_weights.count_nonzero())) / _ROW_COUNT_MULTIPLE) * _ROW_COUNT_MULTIPLE
            rows = row_weights.argsort(descending=True, stable=True)[:count]
            groups.append((slice(start, start + sampler.size), row_weights, partial(gather_rows, indices=rows)))
            start += sampler.size
        return groups

    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        """Return the unit vectors of `tokens`, using only the embeddings that have the minimum support."""

        def embed_distinct(distinct: Tensor) -> Tensor:
            return self.network.embed_items(self.gather_items(distinct), self._item_features[distinct])

        return self.embed_deduplicated(embed_distinct, tokens)

    def _compute_prefixes(
        self, lines: Tensor, items: Tensor, visible: Tensor, supported: Tensor | None, noises: _Noise
    ) -> Tensor:
        """Return the vector of the formula that ends at each row, and starts with its history or its line.

        `visible` and `supported` are `[lines, prefixes, terms]`. A prefix reads the terms for which both hold.
        """
        network, user_vectors = self.network, None
        if network.reads_user_features:
            # Index -1 is the user without attributes.
            is_dropped = noises.user_dropout[:, None] < int(_USER_DROPOUT * NOISE_RANGE)
            users = self.sequences.sequence_indices[lines].masked_fill(is_dropped, -1).flatten()
            user_vectors = self.embed_deduplicated(
                lambda rows: network.user_attributes(self._user_features[rows]), users
            )
            user_vectors = user_vectors.view_as(items)
        masks = self._term_masks.select_masks(noises.term_dropout.view_as(lines))
        terms = network.compute_terms(items, self.sequences.liked[lines], user_vectors, masks)
        if self.config.conjunctions:
            terms, supported = self._conjoin_terms(terms, supported, lines, noises.conjunctions.view(3, -1))
        if supported is None:
            return network.OR(terms, visible)
        # A prefix without any supported term gets the zero vector. Its softmax still needs a term.
        has_terms = (visible & supported).any(2, keepdim=True)
        return network.OR(terms, visible & (supported | ~has_terms)) * has_terms

    def _conjoin_terms(
        self, terms: Tensor, supported: Tensor | None, lines: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Replace some terms by their conjunction with earlier ones: other disjuncts of the history's full form."""
        flat_terms, count = terms.flatten(0, 1), noise.shape[1]
        # One row of each of `count` equal ranges, so that the rows are distinct.
        bounds = torch.arange(count + 1, device=self.device) * len(flat_terms) // count
        selected_rows = bounds[:-1] + noise[0] % bounds.diff()
        rows = lines.flatten()[selected_rows]
        earlier_terms = rows - self.sequences.get_first_rows(rows) - 1
        max_distance = torch.minimum(earlier_terms, selected_rows % lines.shape[1]).clamp_min(0)[:, None]
        distances = torch.stack([torch.zeros_like(selected_rows), (noise[1] % 4).clamp_min(1), noise[2] % 4], 1)
        member_rows = selected_rows[:, None] - torch.minimum(distances, max_distance)
        members = gather_rows(flat_terms, member_rows)
        conjunctions = torch.where(max_distance > 0, self.network.AND(members), members[:, 0])
        if supported is not None:
            # A conjunction is supported where all of its members are.
            by_term = supported.mT.flatten(0, 1)
            supported = by_term.index_copy(0, selected_rows, by_term[member_rows].all(1)).view_as(supported).mT
        return flat_terms.index_copy(0, selected_rows, conjunctions).view_as(terms), supported

    def _mask_candidates(self, lines: Tensor, visible: Tensor, answers: Tensor, candidates: Tensor) -> Tensor:
        """Return logit offsets `[rows, candidates]` that mask each row's answer and, without repeats, earlier likes."""
        row_count, width = lines.numel(), len(candidates)
        column_by_token = torch.full_like(self._target_indices, -1)
        column_by_token[candidates] = torch.arange(width, device=self.device)
        row_indices = torch.arange(row_count, device=self.device)
        # One extra row absorbs the tokens that are not candidates.
        offsets = visible.new_zeros(row_count + 1, width)
        if not self.vocabulary.catalog.repeats:
            # Likes before a line are masked at its first row, and each prefix sums the masks of its rows.
            distances = torch.arange(1, _MAX_MASKED_LIKES + 1, device=self.device)
            earlier_rows = torch.maximum(lines[:, :1] - distances, self.sequences.get_first_rows(lines[:, :1]))
            columns = column_by_token[self._liked_tokens[torch.cat([earlier_rows, lines], 1)]]
            positions = row_indices.view_as(lines)
            positions = torch.cat([positions[:, :1].expand_as(earlier_rows), positions], 1)
            offsets[positions.where(columns >= 0, row_count), columns.clamp_min(0)] = offsets.new_full((), MASKED_LOGIT)
            offsets = (visible @ offsets[:-1].unflatten(0, lines.shape)).flatten(0, 1)
        columns = column_by_token[answers]
        cells = row_indices, columns.clamp_min(0)
        return offsets.index_put_(cells, offsets[cells].masked_fill(columns >= 0, MASKED_LOGIT))[:row_count]
