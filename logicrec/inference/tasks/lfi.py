"""Learning from interpretations (LFI): maximum-likelihood probabilities by expectation maximization (EM).

The program is grounded and compiled once. The E step is one pass up and one down a circuit with a column for each
distinct interpretation. EM converges slowly if much is unobserved, so its steps are extrapolated by SQUAREM
(Varadhan and Roland, 2008), and an extrapolation is kept only if it does not lower the likelihood.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import accumulate, pairwise
from os import PathLike
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, emit_warning
from logicrec.inference.circuits.cycles import remove_cycles
from logicrec.inference.circuits.solver import FormulaCompiler
from logicrec.inference.engine import Engine
from logicrec.inference.ground_program import Path, ProgramSource, load_program
from logicrec.inference.problog.program_writer import format_program
from logicrec.inference.tasks.interpretations import (
    ExampleBatch,
    Interpretation,
    compile_examples,
    parse_observation,
    read_interpretations,
)
from logicrec.inference.tasks.parameters import ParameterTable
from logicrec.inference.tasks.rewriting import ground_goals
from logicrec.logic.settings import SourceLocation

_RELATIVE_TOLERANCE = 1e-11
_MAX_STEP_HALVINGS = 10
_MAX_STEP_LENGTH = 300
"""The square of the length multiplies rounding errors, which would take distributions away from a sum of 1."""


class LearnedProgram(NamedTuple):
    """The result of learning from interpretations."""

    text: str
    """The whole program, with the learned probabilities as its labels."""
    probabilities: list[tuple[str, float]]
    """Each learnable head with its probability, in the order of the program."""
    log_likelihood: float
    iteration_count: int
    has_converged: bool


def learn_parameters(
    program: ProgramSource,
    examples: Path | Iterable[Path | Mapping[str, bool]],
    *,
    seed: int = 0,
    max_iterations: int = 10_000,
    trust: bool = False,
    time_limit: float = 600.0,
) -> LearnedProgram:
    """Learn the probabilities labeled `t(_)`, `t(0.3)` or `t(_,X)` from partial interpretations.

    Args:
        program: A knowledge base, or the paths of files that are read as one program. Its evidence is ignored.
        examples: Evidence files in ProbLog's format, or a mapping from ground atoms to truth values for each example.
        seed: The seed of the initial value of each `t(_)`.
        max_iterations: The maximum number of EM steps.
        trust: Whether the files may load Python modules.
        time_limit: The time limit in seconds, after which the best probabilities so far are returned.

    Raises:
        InputError: If the program or an example is invalid, or there is nothing to learn or to learn from.
        LimitError: If grounding or compilation exceeds a limit of time or size.
    """
    if seed < 0 or max_iterations < 1:
        raise InputError(f"seed must be at least 0, and max_iterations at least 1; got {seed} and {max_iterations}")
    table = ParameterTable(load_program(program, trust, time_limit), seed)
    interpretations, deadline = _collect_interpretations(examples), Deadline(time_limit)
    literals = list(dict.fromkeys(literal for example in interpretations for literal in example.literals))
    ground = remove_cycles(ground_goals(table.relabeled_kb, literals, False, deadline), deadline)
    table.index_outcomes(ground)
    for clause in table.list_unused_clauses():
        emit_warning(f"no example depends on {clause}, so it keeps its initial probability")
    keys = {query.text: query.key for query in ground.queries}
    key_sets = [frozenset(map(keys.__getitem__, example.literals)) for example in interpretations]
    counts = Counter(key_set for key_set in key_sets if None not in key_set)
    weights = table.compute_weights(table.initial).tolist()
    offsets = accumulate((len(outcomes) + 1 for outcomes in ground.choices), initial=0)
    compiler = FormulaCompiler(ground, [weights[start:stop] for start, stop in pairwise(offsets)], deadline)
    distinct = list(counts)
    batches = compile_examples(compiler, [tuple(sorted(filter(None, keys))) for keys in distinct]) if counts else []
    for batch in batches:
        is_impossible = batch.compute_values(compiler.log_weights[:, 0])[batch.roots] == -np.inf
        for index in batch.example_indices[is_impossible]:
            counts[distinct[index]] = 0
    multiplicities = np.array(list(counts.values()), dtype=np.float64)
    _report_impossible(
        [example for example, keys in zip(interpretations, key_sets, strict=True) if not counts[keys]], len(key_sets)
    )
    optimizer = _Optimizer(table, batches, multiplicities)
    parameters, log_likelihood, has_converged = optimizer.fit_parameters(max_iterations, deadline)
    kb, probabilities = table.substitute_parameters(parameters)
    engine = Engine(kb)
    text = format_program(engine, [*kb.relations, *engine.program.rules, *engine.program.general])
    return LearnedProgram(text, probabilities, log_likelihood, optimizer.step_count, has_converged)


def _collect_interpretations(examples: Path | Iterable[Path | Mapping[str, bool]]) -> list[Interpretation]:
    """Return the interpretations in `examples`, or raise `InputError` if there is none."""
    interpretations: list[Interpretation] = []
    parse_cached = cache(parse_observation)
    for number, source in enumerate([examples] if isinstance(examples, str | PathLike) else examples, 1):
        if isinstance(source, Mapping):
            statements = [f"evidence(({atom}),{str(value).lower()})" for atom, value in source.items()]
            literals = [literal for statement in statements for literal in parse_cached(statement)]
            interpretations.append(Interpretation(literals, SourceLocation("examples", number)))
        else:
            interpretations += read_interpretations(source)
    if not any(example.literals for example in interpretations):
        raise InputError("the examples hold no evidence, such as evidence(alarm,true)")
    return interpretations


def _report_impossible(impossible: list[Interpretation], example_count: int) -> None:
    """Warn of the `impossible` examples, or raise `InputError` if all `example_count` examples are."""
    if len(impossible) == example_count:
        raise InputError("every example has probability 0 under the program", *impossible[0].location)
    if impossible:
        path, line = impossible[0].location
        emit_warning(
            f"{len(impossible):,} of {example_count:,} examples have probability 0 under the program and are ignored;"
            f" the first is at {path}:{line}"
        )


class _Optimizer:
    """EM on the parameters of `table`, for the examples of `batches` with their `multiplicities`."""

    def __init__(self, table: ParameterTable, batches: list[ExampleBatch], multiplicities: Floats) -> None:
        self._table, self._batches, self._multiplicities = table, batches, multiplicities
        self.step_count = 0

    def fit_parameters(self, max_iterations: int, deadline: Deadline) -> tuple[Floats, float, bool]:
        """Return the best parameters, their log-likelihood, and whether it stopped improving within the limits."""
        current = self._table.initial
        log_likelihood, successor = self._run_step(current)
        while self.step_count <= max_iterations and not deadline.has_expired:
            previous, previous_likelihood, current = current, log_likelihood, successor
            log_likelihood, successor = self._run_step(current)
            if self.step_count <= max_iterations:
                candidate = _extrapolate_steps(previous, current, successor)
                candidate_likelihood, candidate_successor = self._run_step(candidate)
                if candidate_likelihood >= log_likelihood:
                    current, log_likelihood, successor = candidate, candidate_likelihood, candidate_successor
            if log_likelihood - previous_likelihood <= _RELATIVE_TOLERANCE * (1 - log_likelihood):
                return current, log_likelihood, True
        return current, log_likelihood, False

    def _run_step(self, parameters: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood of `parameters`, and the parameters after one step of EM."""
        self.step_count += 1
        with np.errstate(divide="ignore"):
            log_weights = np.log(self._table.compute_weights(parameters))
        log_likelihood, outcome_counts = 0.0, np.zeros(len(log_weights))
        for batch in self._batches:
            values, counts = batch.compute_values(log_weights), self._multiplicities[batch.example_indices]
            log_likelihood += float(values[batch.roots][counts > 0] @ counts[counts > 0])
            flows = batch.evaluator.compute_flows(values, batch.roots, counts)[batch.weight_rows].sum(axis=1)
            outcome_counts += np.bincount(batch.outcomes, flows, len(log_weights))
        return log_likelihood, self._table.maximize_likelihood(parameters, outcome_counts)


def _extrapolate_steps(first: Floats, second: Floats, third: Floats) -> Floats:
    """Return the SQUAREM point of three successive iterates, shortened until no probability falls to 0."""
    step, curvature = second - first, third - 2 * second + first
    length = float(np.clip(np.linalg.norm(step) / (np.linalg.norm(curvature) + 1e-300), 1, _MAX_STEP_LENGTH))
    for _ in range(_MAX_STEP_HALVINGS):
        candidate = np.where(third > 0, first + 2 * length * step + length**2 * curvature, 0.0)
        if (candidate[third > 0] > 0).all():
            return candidate
        length = (length + 1) / 2
    return third
