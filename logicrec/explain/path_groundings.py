"""Decoding the paths of one rule into groundings, one column at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Floats
from logicrec.data.catalog import Domain
from logicrec.data.symbols import Column
from logicrec.explain.rule_format import BODY_PROBABILITY, GroundingRows, Row, RuleFormatter
from logicrec.inference.paths.path_program import PathBatch, PathProgram
from logicrec.inference.paths.planner import Chain
from logicrec.logic.terms import Term, Var

_QUERY, _ITEM, _ENTRY, _MIDDLE, _LAST, _GATES = range(6)


class PathRows(NamedTuple):
    """Paths through a rule's body, each with its hazard `-log(1 - p)`."""

    indexes: NDArray[np.intp]
    """A column for each path: the indices of its query, its item, its entry fact, and its middle and last edges."""
    hazards: NDArray[np.float64]


class _ValueSource(NamedTuple):
    """The array from which a term's values are read, and the path index that selects them."""

    index_row: int = -1
    """The row of `PathRows.indexes` that indexes `column`; -1 if `column` is a constant."""
    column: Any = None
    offset: int = 0
    """The path index that corresponds to the first value of `column`."""
    source: int = -1
    """For a user's fact, the index of its relation in `Batch.facts`; `column` is then an argument position."""


class PathReader:
    """Converts the paths that the rule with index `rule` in `program` produced into rows for `formatter`."""

    def __init__(self, program: PathProgram, rule: int, formatter: RuleFormatter, domain: Domain) -> None:
        self.formatter, self._path, self._symbols = formatter, program.paths[rule], domain.items.symbols
        self._gates = [
            (chain, program.sources.index(chain.source), program.get_chain_tables(rule, chain))
            for chain in self._path.gates
            if chain.entry and not chain.entry.negated
        ]
        self._has_multirow_gates = any(
            tables or not chain.entry or not formatter.get_family(chain.entry.predicate).has_one_fact_per_user
            for chain, _, tables in self._gates
        )
        sources = dict(reversed(list(self._find_value_sources(program, rule, domain))))
        self._full_sources = [
            sources.get(term) or _ValueSource(column="_" if isinstance(term, Var) else term) for term in formatter.terms
        ]
        self._brief_sources = self._full_sources[: len(formatter.brief_terms)]
        self._displayed_indices = {index for literal in formatter.display_literals for index in literal.args}

    def _find_value_sources(
        self, program: PathProgram, rule: int, domain: Domain
    ) -> Iterator[tuple[Term, _ValueSource]]:
        """Yield each term of the rule with a source of its values. A term may occur more than once."""
        (user, item), main = self._path.rule.head.args, self._path.main
        tables, offsets = program.main_tables[rule], program.first_edges[rule]
        yield from ((user, _ValueSource(_QUERY)), (item, _ValueSource(_ITEM, domain.items.codes)))
        yield BODY_PROBABILITY, _ValueSource(column=1.0)
        yield from _find_entry_sources(main, _ENTRY, program.sources.index(main.source))
        for index, table, offset in zip((_MIDDLE, _LAST)[-len(tables) :], tables, offsets, strict=True):
            yield from ((var, _ValueSource(index, column, offset)) for var, column in table.columns.items())
            yield from ((var, _ValueSource(_ITEM, column)) for var, column in table.item_columns.items())
        for gate_index, (chain, source, gate_tables) in enumerate(self._gates):
            yield from _find_entry_sources(chain, _GATES + 2 * gate_index, source)
            columns = gate_tables[0].columns if gate_tables else {}
            yield from ((var, _ValueSource(_GATES + 2 * gate_index + 1, column)) for var, column in columns.items())

    def read_groundings(
        self, batch: PathBatch, users: Sequence[str], rows: PathRows, bounds: list[int]
    ) -> tuple[GroundingRows, list[int]]:
        """Return the groundings of the path groups that `bounds` delimits in `rows`, and their new bounds."""
        first, last = bounds[0], bounds[-1]
        selected_rows, bounds = (
            PathRows(rows.indexes[:, first:last], rows.hazards[first:last]),
            [bound - first for bound in bounds],
        )
        if self._has_multirow_gates:
            selected_rows, bounds = self._expand_gates(batch, selected_rows, bounds)
        build_rows = partial(self._build_rows, batch, users, selected_rows.indexes)
        read_numbers = partial(self._read_numbers, batch, selected_rows.indexes)
        hazards = selected_rows.hazards.tolist()
        return GroundingRows(
            self.formatter, build_rows(False), hazards, partial(build_rows, True), read_numbers
        ), bounds

    def _build_rows(
        self, batch: PathBatch, users: Sequence[str], indexes: NDArray[np.intp], with_measures: bool
    ) -> list[Row]:
        """Return a row of term values for each path in `indexes`; if `with_measures`, with all numeric measures."""
        columns: list[Iterable[Any]] = []
        for term_index, source in enumerate(self._full_sources if with_measures else self._brief_sources):
            if source.index_row < 0:
                columns.append(repeat(source.column))
            elif source.index_row == _QUERY:
                columns.append(map(users.__getitem__, indexes[_QUERY].tolist()))
            else:
                values = _read_values(batch, indexes, source)
                is_text = with_measures or values.dtype == np.int32 or term_index in self._displayed_indices
                columns.append(self._symbols.to_constants(values) if is_text else values.tolist())
        return list(zip(*columns, strict=False))

    def _read_numbers(self, batch: PathBatch, indexes: NDArray[np.intp], var: Var) -> Floats:
        """Return the value of the numeric variable `var` for each path in `indexes`."""
        values = _read_values(batch, indexes, self._full_sources[self.formatter.terms.index(var)])
        return np.asarray(self._symbols.to_numbers(values), np.float64)

    def _expand_gates(self, batch: PathBatch, rows: PathRows, bounds: list[int]) -> tuple[PathRows, list[int]]:
        """Return `rows` and `bounds` with each path split into one row for each grounding of its gates.

        A gate is a condition on the user alone. The path's hazard is divided among its rows by their weights.
        """
        queries = rows.indexes[_QUERY].tolist()
        gate_groundings = {query: self._enumerate_gate_groundings(batch, query) for query in set(queries)}
        counts = np.array([len(gate_groundings[query][1]) for query in queries])
        gates, fractions = (np.concatenate([gate_groundings[query][side] for query in queries]) for side in (0, 1))
        hazards = rows.hazards.repeat(counts) * fractions.astype(np.float64)
        expanded = PathRows(np.vstack((rows.indexes.repeat(counts, 1), gates.T)), hazards)
        return expanded, np.append(0, counts.cumsum())[bounds].tolist()

    def _enumerate_gate_groundings(self, batch: PathBatch, query: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return the groundings of the gates for `query`, strongest first, and the fraction of the weight of each.

        A grounding is a row with the entry index and the table row of each gate.
        """
        choices = list(
            product(*(list(self._enumerate_gate_matches(batch, query, gate)) for gate in range(len(self._gates))))
        )
        indexes = np.array(
            [[index for entry, row, _ in choice for index in (entry, row)] for choice in choices], np.intp
        )
        weights = np.array([math.prod(weight for _, _, weight in choice) for choice in choices])
        order = np.argsort(-weights, kind="stable")
        return indexes[order], weights[order] / weights.sum()

    def _enumerate_gate_matches(self, batch: PathBatch, query: int, gate: int) -> Iterator[tuple[int, int, float]]:
        """Yield the entry index, the table row (or -1) and the weight of each match of `gate` for `query`."""
        (chain, source, tables), entries, powers = self._gates[gate], batch.entries, self._path.hazard.powers
        for entry in range(entries.offsets.item(source, query), entries.offsets.item(source, query + 1)):
            measures = entries.measures[entry].tolist()
            if any(not measure <= limit for measure, limit in zip(measures, chain.limits, strict=False)):
                continue
            weight = math.prod(
                value ** powers.get(var, 0) for var, value in zip(chain.measures, measures, strict=False)
            )
            for row in tables[0].find_rows(entries.keys.item(entry)) if tables else [-1]:
                table_variables = [var for var in powers if tables and var in tables[0]]
                logs = (powers[var] * tables[0].compute_logs(var, np.array([row])).item() for var in table_variables)
                yield entry, row, weight * math.exp(sum(logs))


def _read_values(batch: PathBatch, indexes: NDArray[np.intp], value_source: _ValueSource) -> Column:
    """Return the value that `value_source`, which is a column, has for each path in `indexes`."""
    index, column, offset, source = value_source
    if source >= 0:
        offsets = batch.entries.offsets
        column, offset = batch.facts[source].columns[column], offsets.item(source, 0)
        # A gate with a single fact for each query needs no index of its own.
        row_indices = indexes[index] if index < len(indexes) else offsets[source, indexes[_QUERY]]
    else:
        row_indices = indexes[index]
    values: Column = column.take(row_indices - offset if offset else row_indices)
    return values


def _find_entry_sources(chain: Chain, index: int, source: int) -> Iterator[tuple[Term, _ValueSource]]:
    """Yield each variable of the entry literal of `chain` with the fact column that binds it."""
    if chain.entry and chain.source:
        user_position = chain.source.user_position
        for position, arg in enumerate(chain.entry.args[:user_position] + chain.entry.args[user_position + 1 :]):
            yield from [(arg, _ValueSource(index, position, 0, source))] if isinstance(arg, Var) else []
