"""Sampling of possible worlds given the evidence, and estimates of probabilities from the samples."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from math import sqrt
from operator import and_, or_
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Indices, Mask
from logicrec.common.deadline import Deadline
from logicrec.common.errors import LimitError
from logicrec.inference.circuits.circuit import ZERO
from logicrec.inference.circuits.cycles import remove_cycles
from logicrec.inference.circuits.evaluation import CircuitEvaluator
from logicrec.inference.circuits.formula import (
    ChoiceOutcome,
    FormulaKey,
    GroundProgram,
    check_stratified,
    get_child_indices,
    iterate_components,
)
from logicrec.inference.circuits.solver import CompiledFormula, FormulaCompiler, InconsistentEvidenceError

CONFIDENCE = 0.95
MAX_ESTIMATE_SAMPLES = 1_000_000
_MAX_BATCH_SIZE, _MAX_BATCH_CELLS = 1 << 14, 1 << 22


class SampleEstimate(NamedTuple):
    """The frequency of an answer in independent samples, with its Wilson interval. It is not a guarantee."""

    value: float
    interval: tuple[float, float]
    confidence: float
    sample_count: int


class WorldSampler:
    """Draws independent worlds of `program` given its evidence.

    It descends the circuit of the evidence, so rare evidence costs nothing. If that circuit cannot be compiled before
    `deadline`, it rejects the worlds that contradict the evidence. Both methods are exact.
    """

    def __init__(self, program: GroundProgram, seed: int, deadline: Deadline) -> None:
        self._program, self._generator = program, np.random.default_rng(seed)
        distributions = program.compute_distributions()
        self._thresholds = [np.cumsum(distribution) / sum(distribution) for distribution in distributions]
        self.batch_size = min(_MAX_BATCH_SIZE, max(64, _MAX_BATCH_CELLS // (len(distributions) + 1)))
        self._compiled: CompiledFormula | None = None
        with suppress(LimitError):
            acyclic = remove_cycles(GroundProgram(program.nodes, program.choices, [], program.evidence), deadline)
            compiler = FormulaCompiler(acyclic, distributions, deadline)
            self._compiled = compiled = compiler.compile_evidence(acyclic.evidence)
            if compiled.root == ZERO:
                raise InconsistentEvidenceError
            self._evaluator, self._offsets = CircuitEvaluator(compiled.circuit), compiler.offsets
            self._values = self._evaluator.compute_values(compiled.build_inputs(compiler.log_weights))

    def draw_batch(self) -> Mask:
        """Return the truth value of each query (columns) in up to `batch_size` worlds (rows)."""
        positions = np.empty((len(self._thresholds), self.batch_size), dtype=np.int64)
        for choice, thresholds in enumerate(self._thresholds):
            positions[choice] = np.searchsorted(thresholds[:-1], self._generator.random(self.batch_size), side="right")
        if self._compiled is not None:
            traces = self._evaluator.trace_inputs(self._values, self._compiled.root, self.batch_size, self._generator)
            assign_outcomes(positions, self._compiled, self._offsets, *traces)
        keys = [query.key for query in self._program.queries]
        truth_values = evaluate_worlds(self._program, positions, [*keys, *self._program.evidence])
        return truth_values[: len(keys), truth_values[len(keys) :].all(axis=0)].T


def assign_outcomes(
    positions: Indices, compiled: CompiledFormula, offsets: Sequence[int], inputs: Indices, traces: Indices
) -> None:
    """Write into `positions[choice, trace]` the outcomes among the `inputs` that `traces` of `compiled` reached."""
    is_weight = inputs >= compiled.first_weight
    outcomes = compiled.outcomes[inputs[is_weight] - compiled.first_weight]
    choices = np.searchsorted(offsets, outcomes, side="right") - 1
    positions[choices, traces[is_weight]] = outcomes - np.asarray(offsets)[choices]


def evaluate_worlds(program: GroundProgram, positions: Indices, keys: Sequence[FormulaKey]) -> Mask:
    """Return the truth value of each of `keys` (rows) in each world, a column of outcome `positions` by choice."""
    nodes, world_count = program.nodes, positions.shape[1]
    all_worlds = (1 << world_count) - 1
    bit_sets: dict[int, int] = {}  # The worlds in which each node is true.

    def get_worlds(key: FormulaKey) -> int:
        return 0 if key is None else bit_sets.get(key, 0) if key > 0 else all_worlds ^ bit_sets.get(-key, 0)

    for component in iterate_components([abs(key) for key in keys if key], lambda key: get_child_indices(nodes[key])):
        has_changed, members = True, set(component)
        while has_changed:
            has_changed = False
            for key in reversed(component):
                node = nodes[key]
                if isinstance(node, ChoiceOutcome):
                    bits = np.packbits(positions[node.choice] == node.position, bitorder="little")
                    worlds = int.from_bytes(bits.tobytes(), "little")
                else:
                    check_stratified(node, members)
                    operator, neutral = (and_, all_worlds) if node.is_and else (or_, 0)
                    worlds = reduce(operator, map(get_worlds, node.children), neutral)
                has_changed |= len(component) > 1 and worlds != bit_sets.get(key, 0)
                bit_sets[key] = worlds
    byte_count = -(-world_count // 8)
    packed = np.frombuffer(b"".join(get_worlds(key).to_bytes(byte_count, "little") for key in keys), dtype=np.uint8)
    return np.unpackbits(packed.reshape(-1, byte_count), axis=1, count=world_count, bitorder="little").astype(bool)


def estimate_probabilities(program: GroundProgram, seed: int, deadline: Deadline) -> list[SampleEstimate] | None:
    """Return an estimate for each query of `program`, or `None` if no sample agrees with the evidence in time."""
    sampler = WorldSampler(program, seed, Deadline(deadline.remaining / 2))
    true_counts, sample_count = np.zeros(len(program.queries), dtype=np.int64), 0
    while sample_count < MAX_ESTIMATE_SAMPLES:
        batch = sampler.draw_batch()
        true_counts, sample_count = true_counts + batch.sum(axis=0), sample_count + len(batch)
        if deadline.has_expired:
            break
    return [_build_estimate(count, sample_count) for count in true_counts.tolist()] if sample_count else None


def _build_estimate(true_count: int, sample_count: int) -> SampleEstimate:
    """Return the frequency `true_count / sample_count` with its Wilson score interval."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    center = (true_count + z * z / 2) / (sample_count + z * z)
    radius = z * sqrt(true_count * (1 - true_count / sample_count) + z * z / 4) / (sample_count + z * z)
    frequency = true_count / sample_count
    interval = max(min(center - radius, frequency), 0.0), min(max(center + radius, frequency), 1.0)
    return SampleEstimate(frequency, interval, CONFIDENCE, sample_count)
