"""Training the network for now: the softmax cross-entropy of each example's likes, over a sample of the items.

The loss is the sum of two. The first scores by the trend and repeat parts alone. The second adds the similarity part to
their detached scores, so that the vectors learn only what those parts leave unexplained.
"""

import math

import numpy as np
import torch
from torch import Tensor

from logicrec.neural.indexing import gather_rows
from logicrec.neural.query_model.horizon.events import FEATURE_SCALE, TREND_COLUMNS, EventTable
from logicrec.neural.query_model.horizon.examples import HorizonExamples, build_examples, mark_supported_links
from logicrec.neural.query_model.horizon.network import HorizonNetwork
from logicrec.neural.query_model.network import Windows
from logicrec.neural.query_model.objective import NOISE_RANGE, DropoutMasks, Objective
from logicrec.neural.query_model.softmax import MASKED_LOGIT, compute_inclusion_probabilities

_MAX_ANSWERS = 16
_MIN_UPDATES = 48
_BATCH_RANGE = 192, 2048
_ITEMS_PER_EXAMPLE = 256


class SnapshotSampler:
    """Systematic sampling of `size` tokens, as by `NegativeSampler`, that favours a snapshot's trending items."""

    def __init__(self, examples: HorizonExamples, size: int, device: torch.device) -> None:
        trends = np.expm1(examples.states[..., TREND_COLUMNS] / FEATURE_SCALE).sum(-1)
        # The inclusion probability grows with the square root of this count, so a token that is masked is rarely drawn.
        counts = torch.from_numpy(1e6 * (1 + trends) ** 1.5 * examples.is_candidate)
        probabilities = torch.stack([compute_inclusion_probabilities(row, size) for row in counts])
        self.size, self._corrections = size, -probabilities.log().float().to(device)
        self._ends = (probabilities * NOISE_RANGE).ceil().long().cumsum(1).to(device)
        self._steps = torch.arange(size, device=device) * NOISE_RANGE

    def draw_items(self, snapshot: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distinct tokens that `noise` selects in `snapshot`, and the corrections to add to their logits."""
        tokens = torch.searchsorted(self._ends[snapshot][0], self._steps + noise, right=True)
        return tokens, self._corrections[snapshot, tokens]


class HorizonObjective(Objective):
    """The loss of `HorizonNetwork`. A batch is a snapshot index, then indices of its examples, padded with -1."""

    def __init__(self, network: HorizonNetwork, table: EventTable, worker_count: int = 1) -> None:
        super().__init__(network)
        config, to_tensor = self.config, network.to_tensor
        self.network, self.event_count = network, len(table.times)
        # Log-sum-exps over scores that differ by little lose too much in bfloat16.
        self.dtype = torch.float32
        examples = build_examples(network.encoder, table, config.history, config.seed)
        term_counts, answer_counts = np.diff(examples.terms.offsets), np.diff(examples.answer_offsets)
        self._width = int(term_counts.max(initial=1))
        self._answer_count = int(min(_MAX_ANSWERS, np.quantile(np.append(answer_counts, 1), 0.95)))

        def copy_padded(values: np.ndarray) -> Tensor:
            """Return `values` on the device with one more row of zeros, which padding may index."""
            return to_tensor(np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)]))

        self._states, self._is_candidate = to_tensor(examples.states), to_tensor(examples.is_candidate)
        self._target_indices = to_tensor(examples.target_indices)
        self._users, self._weights = copy_padded(examples.users), copy_padded(examples.weights.astype(np.float32))
        self._term_ranges, self._answer_ranges = (
            copy_padded(np.column_stack([offsets[:-1], np.diff(offsets)]))
            for offsets in (examples.terms.offsets, examples.answer_offsets)
        )
        terms = examples.terms
        self._tokens, self._kinds = copy_padded(terms.tokens), copy_padded(terms.kinds)
        self._features, self._is_rated = copy_padded(terms.features), copy_padded(terms.is_rated)
        self._answers = copy_padded(examples.answers)
        self._link_bits = copy_padded(mark_supported_links(examples, self._width, config.min_support))

        batch_size = config.batch or int(np.clip(len(network.items) // _ITEMS_PER_EXAMPLE, *_BATCH_RANGE))
        batch_size = max(1, min(batch_size, max(8, len(term_counts) // (_MIN_UPDATES * worker_count))))
        self._batches = to_tensor(_group_into_batches(examples.snapshots, term_counts, batch_size))
        self.batch_count = len(self._batches)

        self._sampler = SnapshotSampler(
            examples, min(config.negatives or len(network.items), len(network.items)), self.device
        )
        self._item_features, self._user_features = self.get_supported_features()
        self._term_masks = DropoutMasks(config.dropout, batch_size, self._width, torch.float32, self.device)
        self._vector_masks = DropoutMasks(config.dropout, batch_size, config.dimension, torch.float32, self.device)
        self._noise_sizes = [1, *[batch_size] * 3]
        self.noise_size = sum(self._noise_sizes)
        lookup_count = batch_size * (self._width + self._answer_count) + self._sampler.size
        self.max_touched_rows = {"items": lookup_count}

    def create_optimizer(self) -> torch.optim.Optimizer:
        """Return a fused AdamW optimizer, with weight decay on the vectors of items and attribute values only."""
        network = self.network
        return self.create_adamw(
            network, [network.items, network.item_attributes.vectors, network.user_attributes.vectors]
        )

    def start_epoch(self, generator: torch.Generator) -> Tensor:
        """Redraw the dropout masks, and return the batches in a random order."""
        self._term_masks.redraw_masks(generator)
        self._vector_masks.redraw_masks(generator)
        return self._batches[torch.randperm(self.batch_count, device=self.device, generator=generator)]

    def compute_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        """Return the mean weighted loss of the examples of `batch`."""
        network, snapshot, examples = self.network, batch[:1], batch[1:]
        sampler_noise, answer_noise, term_noise, vector_noise = noise.split(self._noise_sizes)
        term_starts, term_counts = self._term_ranges[examples].split(1, 1)
        positions = torch.arange(
            self._width if self.has_fixed_shapes else max(1, int(term_counts.max())), device=self.device
        )
        present = positions < term_counts
        term_rows = (term_starts + positions).where(present, -1)
        # An example with more likes than fit contributes a different run of them in each epoch.
        answer_starts, answer_counts = self._answer_ranges[examples].split(1, 1)
        slots = torch.arange(self._answer_count, device=self.device)
        is_answer = slots < answer_counts
        answer_rows = (answer_starts + (answer_noise[:, None] + slots) % answer_counts.clamp_min(1)).where(
            is_answer, -1
        )
        candidates, corrections = self._sampler.draw_items(snapshot, sampler_noise)
        tokens, answers = self._tokens[term_rows], self._answers[answer_rows]

        def gather_states(indices: Tensor) -> Tensor:
            return gather_rows(self._states.flatten(0, 1), snapshot * len(network.items) + indices)

        term_states = gather_states(tokens)
        windows = Windows(
            tokens, present, present, examples, kinds=self._kinds[term_rows], features=self._features[term_rows]
        )
        encoded = network.encode_terms(windows, term_states, self._target_indices[snapshot])
        answer_logits = (network.encode_states(gather_states(answers)) * encoded.trend_weights[:, None]).sum(-1)
        is_hidden = present & self._is_rated[term_rows] & (not network.token_index.catalog.repeats)
        is_repeatable = present & self._is_candidate[snapshot, tokens] & ~is_hidden
        masked_tokens = torch.cat([tokens.where(is_hidden, -1), answers.where(is_answer, -1)], 1)
        sample_logits = encoded.trend_weights @ network.encode_states(gather_states(candidates)).T
        sample_logits = sample_logits + corrections
        sample_logits = sample_logits.masked_fill(self._mark_masked(snapshot, candidates, masked_tokens), MASKED_LOGIT)
        answer_logits = answer_logits.masked_fill(~is_answer, MASKED_LOGIT)

        repeat_weights = encoded.repeat_logits.clamp(-30, 30).exp() * is_repeatable
        repeat_total = repeat_weights.sum(1, keepdim=True)
        repeats = ((answers[:, :, None] == tokens[:, None, :]) * repeat_weights[:, None]).sum(-1)

        def embed_tokens(indices: Tensor) -> Tensor:
            return network.embed_items(self.gather_items(indices), self._item_features[indices], gather_states(indices))

        all_tokens = torch.cat([tokens.flatten(), answers.flatten(), candidates])
        vectors = self.embed_deduplicated(embed_tokens, all_tokens).split(
            [tokens.numel(), answers.numel(), len(candidates)]
        )
        is_supported = (self._link_bits[answer_rows][..., positions // 8] >> (positions % 8).to(torch.uint8)) & 1
        answer_scores, sample_scores = self._compute_similarities(
            encoded.term_weights * self._term_masks.select_masks(term_noise)[:, : len(positions)],
            is_supported.float(),
            answer_counts.clamp(1, self._answer_count),
            self._vector_masks.select_masks(vector_noise),
            self._users[examples],
            vectors[0].unflatten(0, tokens.shape),
            vectors[1].unflatten(0, answers.shape),
            vectors[2],
        )
        weights = is_answer * self._weights[examples][:, None] / answer_counts.clamp(1, self._answer_count)
        losses = _compute_cross_entropy(answer_logits, sample_logits, repeats, repeat_total)
        losses = losses + _compute_cross_entropy(
            answer_logits.detach() + answer_scores,
            sample_logits.detach() + sample_scores,
            repeats.detach(),
            repeat_total.detach(),
        )
        return (losses * weights).sum() / len(examples)

    def _mark_masked(self, snapshot: Tensor, candidates: Tensor, masked_tokens: Tensor) -> Tensor:
        """Return `[examples, candidates]`, true for an example's `masked_tokens` and what the snapshot cannot list."""
        width = len(candidates)
        # The last element, at index -1, maps padding to the extra column.
        column_by_token = torch.full((len(self.network.items) + 1,), width, device=self.device)
        column_by_token[candidates] = torch.arange(width, device=self.device)
        is_masked = torch.zeros(len(masked_tokens), width + 1, dtype=torch.bool, device=self.device)
        is_masked = is_masked.scatter(1, column_by_token[masked_tokens], True)
        return is_masked[:, :width] | ~self._is_candidate[snapshot, candidates]

    def _compute_similarities(
        self,
        term_weights: Tensor,
        is_supported: Tensor,
        answer_counts: Tensor,
        masks: Tensor,
        users: Tensor,
        terms: Tensor,
        answers: Tensor,
        candidates: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the similarity part of the scores of `answers` and of `candidates`, from the vectors of all three.

        `is_supported` is `[examples, answers, terms]`. A link without support counts in the score, but gives its
        vectors no gradient. Against the candidates, a term's vector gets the gradient of its share of supported links.
        """
        network = self.network
        shares = is_supported.sum(1, keepdim=True) / answer_counts[..., None]
        trained_weights = torch.cat([is_supported, shares], 1) * term_weights[:, None]
        trained = trained_weights @ terms
        frozen = (term_weights[:, None] - trained_weights) @ terms.detach()
        if network.reads_user_features:
            trained = trained + network.user_attributes(self._user_features[users])[:, None]
        answers, candidates = answers @ network.transition.T * masks[:, None], candidates @ network.transition.T
        answer_scores = (trained[:, :-1] * answers + frozen[:, :-1] * answers.detach()).sum(-1)
        return answer_scores, (trained[:, -1] * masks) @ candidates.T + (frozen[:, -1] * masks) @ candidates.detach().T


def _compute_cross_entropy(answers: Tensor, samples: Tensor, repeats: Tensor, repeat_total: Tensor) -> Tensor:
    """Return the negative log share of each answer, from the logits of `answers` and `samples`, and the repeat weights
    of each answer and of all terms.
    """
    logits = torch.cat([answers, samples], 1)
    # The floor keeps the exponentials out of the denormal range, where a CPU is far slower.
    powers = (logits - logits.detach().amax(1, keepdim=True)).clamp_min(-30).exp()
    return repeat_total.log1p() - (powers[:, : answers.shape[1]] / powers.sum(1, keepdim=True) + repeats).log()


def _group_into_batches(snapshots: np.ndarray, term_counts: np.ndarray, size: int) -> np.ndarray:
    """Return at least one batch. The examples of each have one snapshot and similar `term_counts`, to limit padding."""
    batches = [np.full((0 if len(snapshots) else 1, 1 + size), -1) * (np.arange(1 + size) > 0)]
    for snapshot in np.unique(snapshots):
        examples = np.flatnonzero(snapshots == snapshot)
        count = math.ceil(len(examples) / size)
        rows = np.full(count * size, -1)
        rows[: len(examples)] = examples[np.argsort(-term_counts[examples], kind="stable")]
        batches.append(np.column_stack([np.full(count, snapshot), rows.reshape(count, size)]))
    return np.concatenate(batches)
