"""The examples of a target: its facts, and the negative examples that `example_mode` adds."""

import math
import random
from dataclasses import dataclass

import numpy as np

from logicrec.common.arrays import Codes, Floats
from logicrec.common.errors import InputError, LimitError
from logicrec.inference.joins import group_rows, group_rows_in_order
from logicrec.learning.accuracy.fact_source import FactSource
from logicrec.learning.refinement import get_argument_types
from logicrec.logic.terms import Predicate

MAX_COMBINATIONS = 2_000_000
"""The maximum number of examples that `example_mode(auto)` may generate."""


@dataclass(frozen=True, eq=False)
class LabelledExamples:
    """Ground atoms of the target predicate, with the probability of each as its label."""

    table: Codes
    """A row for each argument and a column for each example."""
    labels: Floats

    def __len__(self) -> int:
        return len(self.labels)


def collect_examples(facts: FactSource, target: Predicate, generator: random.Random) -> LabelledExamples:
    """Return the facts of `target` in file order, followed by the negative examples that `example_mode` adds.

    Raises:
        InputError: If `target` has no facts.
        LimitError: If `example_mode(auto)` would give more than `MAX_COMBINATIONS` examples.
    """
    table, labels = facts.compute_answers(target)
    if not len(labels):
        raise InputError(f"there are no examples: the input has no fact of the target {target}")
    mode = facts.settings.example_mode
    if mode not in ("auto", "balance") or not target.arity:
        return LabelledExamples(table, labels)
    type_names = get_argument_types(target, facts.settings.types)
    values = [
        _collect_type_values(type_name, facts, table[np.equal(type_names, type_name)]) for type_name in type_names
    ]
    combinations = math.prod(map(len, values))
    if mode == "auto" and combinations > MAX_COMBINATIONS:
        sizes = " x ".join(
            f"{len(type_values):,} of type {type_name}"
            for type_values, type_name in zip(values, type_names, strict=True)
        )
        raise LimitError(
            f"example_mode(auto) gives {target} {combinations:,} examples ({sizes}), and the limit is "
            f"{MAX_COMBINATIONS:,}; use example_mode(balance), or state negative examples with 0.0::"
        )
    example_count = combinations if mode == "auto" else min(2 * len(labels), combinations)
    if example_count == combinations:
        value_indices = np.indices([len(type_values) for type_values in values], dtype=np.int32).reshape(
            len(values), -1
        )
    else:
        # At most half of the drawn combinations are explicit examples, so enough new ones remain.
        value_indices = _draw_combinations([len(type_values) for type_values in values], example_count, generator)
    table = np.hstack([table, [type_values[row] for type_values, row in zip(values, value_indices, strict=True)]])
    first_indices = group_rows_in_order(list(table), table.shape[1])[0][:example_count]
    return LabelledExamples(table[:, first_indices], np.append(labels, np.zeros(len(first_indices) - len(labels))))


def _collect_type_values(type_name: str, facts: FactSource, example_columns: Codes) -> Codes:
    """Return the distinct constants of `example_columns` and of any argument whose `base/1` type is `type_name`."""
    typed = [
        (predicate, type_names) for predicate, type_names in facts.settings.types.items() if type_name in type_names
    ]
    codes = np.concatenate(
        [
            column
            for predicate, type_names in typed
            for column in facts.list_arguments(predicate)[np.equal(type_names, type_name)]
        ]
        + list(example_columns)
    )
    return codes[group_rows([codes], len(codes))[0]]


def _draw_combinations(sizes: list[int], count: int, generator: random.Random) -> Codes:
    """Return `count` distinct random index tuples below `sizes`, as columns. Python integers avoid 64-bit overflow."""
    combinations, drawn = math.prod(sizes), dict[int, None]()
    while len(drawn) < count:
        drawn[generator.randrange(combinations)] = None
    numbers, indices = np.array(list(drawn), dtype=object), []
    for size in sizes:
        indices.append(numbers % size)
        numbers = numbers // size
    return np.array(indices, dtype=np.int32)
