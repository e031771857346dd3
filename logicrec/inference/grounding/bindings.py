"""Column-wise variable bindings, and the answer tables that they are joined with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats, Mask
from logicrec.common.deadline import Deadline
from logicrec.common.noisy_or import to_hazard
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column
from logicrec.inference.counting.lineage import Clauses, EventCondition, EventSet, sum_by_group
from logicrec.inference.counting.solver import compute_costs, solve_clauses
from logicrec.inference.errors import DEFAULT_TIMEOUT
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.joins import Rows, group_rows_in_order
from logicrec.logic.terms import Term, Var


@dataclass(eq=False, slots=True)
class Bindings:
    """The groundings of a set of variables: one column for each variable, and one row for each grounding."""

    columns: dict[Var, Column]
    origin: Rows
    """The row of the initial bindings that each grounding extends, in ascending order."""
    conditions: tuple[EventCondition, ...] = ()
    """The events of the uncertain facts that each grounding requires."""
    uninterned_constants: tuple[str, ...] = ()
    """The constants that the symbol table lacks, which have the codes -2, -3 and so on."""

    @classmethod
    def from_columns(cls, columns: Mapping[Var, Column], row_count: int = 1) -> Bindings:
        """Return initial bindings without conditions. `row_count` is used only if `columns` is empty."""
        return cls(dict(columns), np.arange(len(next(iter(columns.values()))) if columns else row_count))

    def __len__(self) -> int:
        return len(self.origin)

    def take_rows(self, rows: Rows | Mask) -> Bindings:
        """Return the groundings that the indices or the mask `rows` select."""
        if rows.dtype == bool:
            rows = rows.nonzero()[0]
        columns = {var: column[rows] for var, column in self.columns.items()}
        conditions = tuple([condition.take_rows(rows) for condition in self.conditions])
        return Bindings(columns, self.origin[rows], conditions, self.uninterned_constants)

    def decode_substitutions(self, codec: ValueCodec) -> Iterator[dict[Var, Term]]:
        """Return each grounding as a mapping from variables to the canonical text of their values."""
        rows = codec.decode_rows(list(self.columns.values()), len(self))
        return (dict(zip(self.columns, row, strict=True)) for row in rows)

    def compute_probabilities(self, timeout: float = DEFAULT_TIMEOUT) -> Floats:
        """Return the exact probability that the conditions of each grounding hold, within `timeout` seconds."""
        if not self.conditions:
            return np.ones(len(self))
        if len(self.conditions) == 1:
            return np.exp(-compute_costs(self.conditions[0], Deadline(timeout)))
        block = Clauses(np.arange(len(self)), np.full(len(self), np.inf), self.conditions)
        return solve_clauses([block], len(self), Deadline(timeout)).probabilities


class AnswerTable(NamedTuple):
    """The distinct answers of a predicate, and the event that makes each true, or `None` if all are certain."""

    rows: Relation
    events: EventSet | None = None

    @classmethod
    def from_hazards(cls, columns: tuple[Column, ...], hazards: Floats, keep_impossible: bool = False) -> AnswerTable:
        """Return a table of distinct, independent answers; of probability 0 only if `keep_impossible`."""
        if not keep_impossible and not (possible := hazards > 0).all():
            columns, hazards = tuple(column[possible] for column in columns), hazards[possible]
        return cls(make_relation(columns, len(hazards)), None if np.isinf(hazards).all() else EventSet(hazards))

    @classmethod
    def from_facts(cls, facts: Relation, keep_impossible: bool = False) -> AnswerTable:
        """Return the table of `facts`, cached on the relation. Duplicates merge into one answer by noisy-or."""
        if facts.distinct:
            return cls(facts)
        table = facts.cache.get((AnswerTable, keep_impossible))
        if table is None:
            first_rows, groups = group_rows_in_order(facts.columns, len(facts))
            columns = facts.columns if len(first_rows) == len(facts) else tuple(c[first_rows] for c in facts.columns)
            if facts.probabilities is None:
                table = cls(Relation(columns))
            else:
                hazards = sum_by_group(groups, to_hazard(facts.probabilities), len(first_rows))
                table = cls.from_hazards(columns, hazards, keep_impossible)
            facts.cache[AnswerTable, keep_impossible] = table
        return table

    def intern_constants(self, codec: ValueCodec) -> AnswerTable:
        """Return this table with the temporary codes of `codec` interned, so that it can be cached."""
        return AnswerTable(
            make_relation(tuple(map(codec.intern_column, self.rows.columns)), len(self.rows)), self.events
        )


def make_relation(columns: tuple[Column, ...], row_count: int) -> Relation:
    """Return a relation of certain rows. `row_count` is needed for arity 0, where `columns` is empty."""
    return Relation(columns, None if columns else np.ones(row_count))
