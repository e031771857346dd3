"""Partial interpretations: reading ProbLog's evidence files, and the circuits of their probabilities."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats, Indices
from logicrec.common.errors import InputError
from logicrec.inference.circuits.circuit import merge_circuits
from logicrec.inference.circuits.evaluation import CircuitEvaluator
from logicrec.inference.circuits.formula import FormulaKey
from logicrec.inference.circuits.solver import CompiledFormula, EliminationPlan, FormulaCompiler
from logicrec.inference.ground_program import Path
from logicrec.logic.parsing import get_arguments, get_goal_predicate, parse_goal_term, to_literals
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import split_statements
from logicrec.storage.text_reader import read_text

_SEPARATOR_LINE, _SEPARATOR = re.compile(r"^[ \t]*---.*$", re.MULTILINE), "'$separator'."
_MIN_BATCH_COLUMNS, _MAX_UNOBSERVED_RATIO, _SMALL_KEY_COUNT = 32, 4, 32
Example = tuple[FormulaKey, ...]
"""The formula keys that are true in an interpretation."""


class Interpretation(NamedTuple):
    """The ground literals that were observed together."""

    literals: list[str]
    location: SourceLocation


def read_interpretations(path: Path) -> Iterator[Interpretation]:
    """Yield the interpretations of the file `path`: blocks of evidence, separated by lines that start with `---`.

    Raises:
        InputError: If a statement is not a ground `evidence/1`, `evidence/2` or `observe/1` fact.
    """
    current, parse_cached = None, cache(parse_observation)
    text = _SEPARATOR_LINE.sub(_SEPARATOR, f"{read_text(path)}\n---")
    for statement, location in split_statements(text, os.fspath(path)):
        if statement == _SEPARATOR:
            if current and current.literals:
                yield current
            current = None
            continue
        current = current or Interpretation([], location)
        try:
            current.literals.extend(parse_cached(statement))
        except InputError as error:
            cause = "a full stop is missing" if statement.endswith(_SEPARATOR) else error.cause
            raise InputError(cause, *location) from None


def parse_observation(statement: str) -> list[str]:
    """Return the literal that the evidence `statement` makes true, or no literal if its value is `none`."""
    term = parse_goal_term(statement)
    is_evidence = get_goal_predicate(term) in (("evidence", 1), ("evidence", 2), ("observe", 1))
    literals, value = to_literals(get_arguments(term)[:1]), (*get_arguments(term)[1:], "true")[0]
    if not is_evidence or not literals or literals[0].variables or value not in ("true", "false", "none"):
        raise InputError(f"expected ground evidence, such as evidence(alarm,true); got {str(term)[:80]}")
    return [] if value == "none" else [str(literals[0] if value == "true" else -literals[0])]


class ExampleBatch(NamedTuple):
    """A circuit that evaluates one example for each pair of a root and an input column."""

    evaluator: CircuitEvaluator
    inputs: Floats
    """The log inputs, in which the rows `weight_rows` are still to be filled."""
    weight_rows: Indices
    outcomes: Indices
    """The flat outcome index of each of `weight_rows`."""
    roots: Indices
    example_indices: Indices
    """`[roots, columns]`: the example that each root evaluates."""

    def compute_values(self, log_weights: Floats) -> Floats:
        """Return the log values of all nodes under the outcomes' `log_weights`."""
        self.inputs[self.weight_rows] = log_weights[self.outcomes, None]
        return self.evaluator.compute_values(self.inputs)


class _ExampleGroup(NamedTuple):
    """Examples that share a circuit, with a column of `inputs` for each."""

    compiled: CompiledFormula
    inputs: Floats
    example_indices: list[int]


def compile_examples(compiler: FormulaCompiler, examples: Sequence[Example]) -> list[ExampleBatch]:
    """Return circuits for the probability of each of `examples`. Examples that observe similar atoms share one."""
    indices = sorted(range(len(examples)), key=lambda index: sorted(abs(key) for key in examples[index] if key))
    batches, small_groups = [], []
    for group in _compile_groups(compiler, examples, indices):
        compiled, inputs, members = group
        if len(members) < _MIN_BATCH_COLUMNS:
            small_groups.append(group)
            continue
        evaluator, weight_rows = CircuitEvaluator(compiled.circuit), np.arange(compiled.first_weight, len(inputs))
        for start in range(0, len(members), evaluator.batch_size):
            columns = slice(start, start + evaluator.batch_size)
            roots, batch_indices = np.array([compiled.root]), np.array([members[columns]])
            batches.append(
                ExampleBatch(evaluator, inputs[:, columns].copy(), weight_rows, compiled.outcomes, roots, batch_indices)
            )
    return batches + ([_merge_groups(small_groups)] if small_groups else [])


def _compile_groups(
    compiler: FormulaCompiler, examples: Sequence[Example], indices: list[int]
) -> Iterator[_ExampleGroup]:
    """Yield one group for the examples `indices` if its circuit is small, and otherwise the groups of both halves."""
    if len(indices) == 1:
        compiled = compiler.compile_evidence(examples[indices[0]])
        yield _ExampleGroup(compiled, compiled.build_inputs(compiler.log_weights), indices)
        return
    keys = sorted({abs(key) for index in indices for key in examples[index] if key})
    mean_length = sum(len(examples[index]) for index in indices) / len(indices)
    is_similar = len(keys) <= _MAX_UNOBSERVED_RATIO * mean_length + _SMALL_KEY_COUNT
    if not (is_similar and (plan := EliminationPlan(compiler, [], keys)).is_cheap):
        yield from _compile_groups(compiler, examples, indices[: len(indices) // 2])
        yield from _compile_groups(compiler, examples, indices[len(indices) // 2 :])
        return
    compiled = plan.compile_circuit()
    inputs = np.tile(compiled.build_inputs(compiler.log_weights), len(indices))
    # An observation sets the indicator of the opposite value to 0.
    rows = {sign * key: 2 + 2 * position + (sign > 0) for position, key in enumerate(keys) for sign in (1, -1)}
    for column, index in enumerate(indices):
        inputs[[rows[key] for key in examples[index] if key], column] = -np.inf
    yield _ExampleGroup(compiled, inputs, indices)


def _merge_groups(groups: list[_ExampleGroup]) -> ExampleBatch:
    """Return one batch of a single column, with a copy of its group's circuit for each example."""
    circuit, node_maps = merge_circuits([g.compiled.circuit for g in groups], [len(g.example_indices) for g in groups])
    evaluator = CircuitEvaluator(circuit)
    inputs, weight_rows, outcomes, roots = np.empty((evaluator.input_count, 1)), [], [], []
    for (compiled, columns, members), node_map in zip(groups, node_maps, strict=True):
        inputs[node_map[:, : len(columns)], 0] = columns.T
        weight_rows.append(node_map[:, compiled.first_weight : len(columns)].ravel())
        outcomes.append(np.tile(compiled.outcomes, len(members)))
        roots.append(node_map[:, compiled.root])
    example_indices = np.concatenate([group.example_indices for group in groups])[:, None]
    return ExampleBatch(
        evaluator, inputs, np.concatenate(weight_rows), np.concatenate(outcomes), np.concatenate(roots), example_indices
    )
