"""The likelihood of held-out likes among each example's top candidates, as a function of all rules' weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Array
from logicrec.common.jit import compile_kernel
from logicrec.common.parallel import map_in_threads
from logicrec.inference.paths.path_program import PathBatch, PathProgram
from logicrec.logic.terms import Var


class GroundingShard(NamedTuple):
    """The groundings of all rules for a set of examples. Weight matrices have a row per rule: log scale, then
    exponents.
    """

    weights: Array
    """The weights under which `logs` was computed."""
    likes: Array
    """The labels, as a matrix of examples by candidates."""
    offsets: Array
    """For each rule, the CSR offsets of each example's groundings in `slots`."""
    slots: Array
    """The candidate index of each grounding."""
    log_offsets: Array
    """Where each rule's rows start in `logs`."""
    widths: Array
    logs: Array
    """A row for each grounding: its log hazard, then the log of each variable whose power is fitted."""

    def get_log_rows(self, rule: int) -> Array:
        """Return the rows of `logs` for the groundings of `rule`."""
        return self.logs[self.log_offsets[rule] : self.log_offsets[rule + 1]].reshape(-1, self.widths[rule])

    def compute_hazards(self, rule: int, weights: Array, step: int = 1) -> Array:
        """Return the hazard of every `step`-th grounding of `rule` under `weights`."""
        rows, change = self.get_log_rows(rule)[::step], weights[rule] - self.weights[rule]
        return np.exp(rows[:, 0] + change[0] + np.einsum("ij,j->i", rows[:, 1:], change[1 : rows.shape[1]]))


def build_shard(
    program: PathProgram,
    batch: PathBatch,
    candidates: Array,
    likes: Array,
    fitted_variables: Sequence[Sequence[Var]],
    weights: Array,
    is_active: Array,
) -> GroundingShard:
    """Ground the active rules of `program` for the queries of `batch` and their `candidates` (queries by slots).

    `likes` has the label of each candidate, and `fitted_variables` each rule's variables with a fitted exponent.
    `program` must already be weighted with `weights`.
    """

    def ground_rule(rule: int) -> tuple[Array, Array, Array]:
        groundings = program.find_groundings(batch, candidates, is_active & (np.arange(len(is_active)) == rule))
        rows = np.empty((len(groundings.hazards), 1 + len(fitted_variables[rule])), np.float32)
        rows[:, 0] = np.log(np.maximum(groundings.hazards, 1e-30))
        for column, var in enumerate(fitted_variables[rule], 1):
            rows[:, column] = program.compute_logs(batch, groundings, rule, var)
        return (
            np.searchsorted(groundings.queries, np.arange(len(batch) + 1, dtype=np.int32)),
            groundings.slots.astype(np.uint16),
            rows.ravel(),
        )

    offsets, slots, logs = zip(*map_in_threads(ground_rule, range(len(fitted_variables))), strict=True)
    starts = np.cumsum([0, *map(len, slots)])[:-1, None]
    log_offsets, widths = (
        np.cumsum([0, *map(len, logs)]),
        np.array([1 + len(variables) for variables in fitted_variables]),
    )
    return GroundingShard(
        weights.copy(),
        likes,
        np.array(offsets) + starts,
        np.concatenate(slots),
        log_offsets,
        widths,
        np.concatenate(logs),
    )


@compile_kernel(fastmath=True)
def compute_gradient(
    shard: GroundingShard, examples: Array, weights: Array, is_active: Array, is_veto: Array, penalties: Array
) -> Array:
    """Return the gradient by `weights` of the negative log likelihood of the `examples` (indices) of `shard`.

    The loss also includes each rule's entry of `penalties` times its total hazard.
    """
    change, gradient = (weights - shard.weights).astype(np.float32), np.zeros(weights.shape)
    logs, slots, slot_count = shard.logs, shard.slots, shard.likes.shape[1]
    sums, hazard_gradients, hazards = (
        np.empty((2, slot_count)),
        np.empty((2, slot_count), np.float32),
        np.empty(1024, np.float32),
    )
    rule_gradient = np.empty(weights.shape[1], np.float32)
    for example in examples:
        grounding_count = 0
        for rule in range(len(is_active)):
            grounding_count += shard.offsets[rule, example + 1] - shard.offsets[rule, example]
        if grounding_count > len(hazards):
            hazards = np.empty(2 * grounding_count, np.float32)
        sums[:], hazard_index = 0, 0
        for rule in range(len(is_active)):
            width, first, side = np.uint64(shard.widths[rule]), shard.offsets[rule, example], int(is_veto[rule])
            log_index = np.uint64(shard.log_offsets[rule] + (first - shard.offsets[rule, 0]) * shard.widths[rule])
            for row in range(first, shard.offsets[rule, example + 1] if is_active[rule] else first):
                exponent = logs[log_index] + change[rule, 0]
                for column in range(np.uint64(1), width):
                    exponent += change[rule, column] * logs[log_index + column]
                hazards[hazard_index] = hazard = np.exp(min(exponent, np.float32(5)))
                sums[side, slots[row]] += hazard
                log_index += width
                hazard_index += 1
        for slot in range(slot_count):
            label, veto_factor = shard.likes[example, slot], np.exp(-sums[1, slot])
            noisy_or = max(-np.expm1(-sums[0, slot]), 1e-30)
            probability = min(noisy_or * veto_factor, 1 - 1e-6)
            log_probability_gradient = (1 - label) * probability / (1 - probability) - label
            hazard_gradients[0, slot], hazard_gradients[1, slot] = (
                log_probability_gradient * (1 - noisy_or) / noisy_or,
                -log_probability_gradient,
            )
        hazard_index = 0
        for rule in range(len(is_active)):
            width, first, side = np.uint64(shard.widths[rule]), shard.offsets[rule, example], int(is_veto[rule])
            log_index = np.uint64(shard.log_offsets[rule] + (first - shard.offsets[rule, 0]) * shard.widths[rule])
            rule_gradient[:], scale_gradient, penalty = 0, np.float32(0), np.float32(penalties[rule])
            for row in range(first, shard.offsets[rule, example + 1] if is_active[rule] else first):
                contribution = hazards[hazard_index] * (hazard_gradients[side, slots[row]] + penalty)
                scale_gradient += contribution
                for column in range(np.uint64(1), width):
                    rule_gradient[column] += contribution * logs[log_index + column]
                log_index += width
                hazard_index += 1
            rule_gradient[0] = scale_gradient
            for column in range(width):
                gradient[rule, column] += rule_gradient[column]
    return gradient


def compute_candidate_hazards(shard: GroundingShard, rule: int, weights: Array) -> Array:
    """Return the summed hazard of `rule` under `weights`, as a matrix of the shard's examples by candidates."""
    examples = np.repeat(np.arange(len(shard.likes)), np.diff(shard.offsets[rule]))
    cells = examples * shard.likes.shape[1] + shard.slots[shard.offsets[rule, 0] : shard.offsets[rule, -1]]
    return np.bincount(cells, shard.compute_hazards(rule, weights), shard.likes.size).reshape(shard.likes.shape)
