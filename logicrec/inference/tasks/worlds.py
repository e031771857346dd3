"""Single possible worlds given the evidence: the most probable one, and random samples."""

from collections.abc import Iterator
from itertools import islice
from math import exp
from typing import NamedTuple

import numpy as np

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LimitError
from logicrec.inference.circuits.circuit import ZERO
from logicrec.inference.circuits.cycles import remove_cycles
from logicrec.inference.circuits.evaluation import CircuitEvaluator
from logicrec.inference.circuits.formula import GroundProgram
from logicrec.inference.circuits.sampling import WorldSampler, assign_outcomes, evaluate_worlds
from logicrec.inference.circuits.solver import FormulaCompiler, InconsistentEvidenceError
from logicrec.inference.errors import DEFAULT_TIMEOUT
from logicrec.inference.ground_program import ProgramSource, load_program
from logicrec.inference.tasks.rewriting import ground_formula, ground_goals


class MostProbableExplanation(NamedTuple):
    """The most probable world that satisfies the evidence."""

    atoms: dict[str, bool]
    """The truth value of each query; without queries, of each head of the choices that the evidence depends on."""
    log_probability: float
    """The logarithm of the world's probability, which is not conditioned on the evidence."""

    @property
    def probability(self) -> float:
        """The world's probability, which underflows to 0 in a large program."""
        return exp(self.log_probability)


def find_mpe(
    program: ProgramSource, *, trust: bool = False, time_limit: float = DEFAULT_TIMEOUT
) -> MostProbableExplanation:
    """Find the most probable outcome of all choices that the evidence and the queries depend on, given the evidence.

    Args:
        program: A knowledge base, or the paths of files that are read as one program.
        trust: Whether the files may load Python modules.
        time_limit: The time limit for inference in seconds.

    Raises:
        InputError: If the program is invalid, or its evidence is inconsistent.
        LimitError: If inference exceeds a limit of time or size.
    """
    kb, deadline = load_program(program, trust, time_limit), Deadline(time_limit)
    ground = ground_formula(kb, deadline)
    if not ground.queries:
        heads = sorted({outcome.head for outcomes in ground.choices for outcome in outcomes})
        ground = ground_goals(kb, heads, True, deadline)
    distributions = ground.compute_distributions()
    acyclic = remove_cycles(GroundProgram(ground.nodes, ground.choices, [], ground.evidence), deadline)
    # The circuit skips a choice wherever it is irrelevant, so its best outcome must have the weight 1.
    relative_weights = [[weight / max(weights) for weight in weights] for weights in distributions]
    compiler = FormulaCompiler(acyclic, relative_weights, deadline)
    compiled = compiler.compile_evidence(acyclic.evidence)
    if compiled.root == ZERO:
        raise InconsistentEvidenceError
    evaluator = CircuitEvaluator(compiled.circuit)
    values = evaluator.compute_values(compiled.build_inputs(compiler.log_weights), maximize=True)
    # Ties go to the last position, in which the choice proves nothing.
    best_positions = [len(weights) - 1 - weights[::-1].index(max(weights)) for weights in distributions]
    positions = np.array(best_positions, dtype=np.int64)[:, None]
    assign_outcomes(positions, compiled, compiler.offsets, *evaluator.trace_inputs(values, compiled.root, 1, None))
    queries = [query for query in ground.queries if query.args is not None]
    truth_values = evaluate_worlds(ground, positions, [query.key for query in queries])[:, 0].tolist()
    weights = [distribution[position] for distribution, position in zip(distributions, positions[:, 0], strict=True)]
    atoms = {query.text: value for query, value in zip(queries, truth_values, strict=True)}
    return MostProbableExplanation(atoms, float(np.log(weights).sum()))


def sample_worlds(
    program: ProgramSource, count: int, *, seed: int = 0, trust: bool = False, time_limit: float = DEFAULT_TIMEOUT
) -> list[dict[str, bool]]:
    """Draw independent worlds given the evidence, and return the truth value of each query in each.

    Args:
        program: A knowledge base, or the paths of files that are read as one program.
        count: The number of samples.
        seed: The seed of the random generator.
        trust: Whether the files may load Python modules.
        time_limit: The time limit for inference in seconds.

    Raises:
        InputError: If the program is invalid, has no query or has inconsistent evidence, or a number is negative.
        LimitError: If fewer than `count` samples are drawn within `time_limit`.
    """
    if count < 0 or seed < 0:
        raise InputError(f"count and seed must not be negative; got {count} and {seed}")
    kb, deadline = load_program(program, trust, time_limit), Deadline(time_limit)
    ground = ground_formula(kb, deadline)
    ground.queries = [query for query in ground.queries if query.args is not None]
    if not ground.queries:
        raise InputError("there is nothing to sample: the program has no query, or nothing matches it")
    sampler = WorldSampler(ground, seed, Deadline(deadline.remaining / 2))
    texts = [query.text for query in ground.queries]

    def generate_samples() -> Iterator[dict[str, bool]]:
        while not deadline.has_expired:
            yield from (dict(zip(texts, row.tolist(), strict=True)) for row in sampler.draw_batch())

    samples = list(islice(generate_samples(), count))
    if len(samples) < count:
        raise LimitError(f"{len(samples):,} of {count:,} samples were drawn within the time limit of {time_limit:g} s")
    return samples
