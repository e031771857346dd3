"""The search's view of the engine: lookups of one predicate at a time, with all columns as symbol codes."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Codes, Floats
from logicrec.common.noisy_or import from_hazard, to_hazard
from logicrec.data.symbols import Column
from logicrec.inference.counting.lineage import EventCondition
from logicrec.inference.engine import Engine
from logicrec.inference.grounding.bindings import Bindings
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.joins import Rows, group_rows, group_rows_in_order
from logicrec.learning.refinement import make_variable
from logicrec.logic.terms import Literal, Predicate, Var


class FactMatches(NamedTuple):
    """The facts that match a list of lookup keys."""

    origins: Rows
    """The index of the key that each fact matches, in ascending order."""
    probabilities: Floats
    table: Codes
    """A row for each unbound argument and a column for each fact."""
    facts: EventCondition | None
    """The random event of each fact, or `None` if all are certain."""


class FactSource:
    """Lookups of the facts and derived answers of `engine`."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.symbols, self.settings = engine, engine.symbols, engine.kb.settings
        self.is_certain, self.get_max_matches = cache(engine.is_certain), cache(self._count_max_matches)

    def compute_answers(self, predicate: Predicate) -> tuple[Codes, Floats]:
        """Return the distinct answers of `predicate` as columns, including `0.0::` facts, and their probabilities."""
        relation = self.engine.relation(predicate)
        table, hazards = self._stack_codes(relation.columns, len(relation)), to_hazard(relation.weights)
        if (
            self.engine.program.has_clauses(predicate)
            and (explicit_facts := self.engine.get_facts(predicate)) is not None
        ):
            table = np.hstack([table, self._stack_codes(explicit_facts.columns, len(explicit_facts))])
            hazards = np.append(hazards, np.zeros(len(explicit_facts)))
        first_indices, groups = group_rows_in_order(list(table), table.shape[1])
        return table[:, first_indices], from_hazard(np.bincount(groups, hazards, len(first_indices)))

    def list_arguments(self, predicate: Predicate) -> Codes:
        """Return the arguments of the answers of `predicate` as columns. A pure test such as `X > Y` has none."""
        if self.engine.program.has_clauses(predicate) and self.engine.get_table(predicate) is not None:
            return self.compute_answers(predicate)[0]
        explicit_facts = self.engine.get_facts(predicate)
        return (
            np.empty((predicate.arity, 0), np.int32)
            if explicit_facts is None
            else self._stack_codes(explicit_facts.columns, len(explicit_facts))
        )

    def match_facts(
        self, predicate: Predicate, bound: Mapping[int, Codes], count: int, columns: bool = True
    ) -> FactMatches:
        """Return the facts of `predicate` that match each of `count` keys. `bound` has the keys' values by position.

        The values of the other arguments are included only if `columns` is true.
        """
        goal, variables = _make_open_goal(predicate)
        bindings = self.engine.ground(
            goal, Bindings.from_columns({variables[p]: column for p, column in bound.items()}, count)
        )
        open_columns = [
            bindings.columns[var] for position, var in enumerate(variables) if columns and position not in bound
        ]
        if bindings.uninterned_constants:
            open_columns = list(
                map(ValueCodec(self.symbols, bindings.uninterned_constants).intern_column, open_columns)
            )
        probabilities, table = (
            bindings.compute_probabilities(self.engine.budget),
            self._stack_codes(open_columns, len(bindings)),
        )
        return FactMatches(bindings.origin, probabilities, table, next(iter(bindings.conditions), None))

    def _count_max_matches(self, predicate: Predicate, positions: tuple[int, ...]) -> int:
        """Return the most facts of `predicate` that agree at `positions`, or 1 if it has no table to count in."""
        table = self.engine.get_table(predicate) if len(positions) < predicate.arity else None
        if table is None:
            return 1
        groups = group_rows([table.rows.columns[position] for position in positions], len(table.rows))[1]
        return int(np.bincount(groups).max(initial=1))

    def _stack_codes(self, columns: Sequence[Column], count: int) -> Codes:
        """Return `columns`, each of length `count`, as the rows of one array of symbol codes."""
        return np.array([self.symbols.to_codes(column) for column in columns], np.int32).reshape(len(columns), count)


@cache
def _make_open_goal(predicate: Predicate) -> tuple[tuple[Literal], tuple[Var, ...]]:
    """Return a one-literal body that calls `predicate` on distinct variables, and those variables."""
    variables = tuple(map(make_variable, range(predicate.arity)))
    return (Literal(predicate.name, variables),), variables
