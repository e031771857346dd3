"""The materialized join of a hop's literals, sorted by source value."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Array, Codes
from logicrec.common.parallel import split_range
from logicrec.data.catalog import IdMap
from logicrec.data.symbols import Column
from logicrec.inference.engine.engine import Engine
from logicrec.inference.grounding.bindings import Bindings
from logicrec.inference.paths.planner import Hop, NotAPathError
from logicrec.logic.terms import Literal, Term, Var

_ALL, _CACHED_ROWS = slice(None), 1 << 16


class HopTable:
    """The rows of one hop as an adjacency list: the rows of source value `keys[i]` begin at `starts[i]`.

    Args:
        engine: The engine that provides the facts.
        hop: The literals to join.
        items: The catalog, if the hop ends a path. `targets` then holds item indices instead of symbol codes.
        source_codes: If given, only the rows with these source values are kept.
        is_approximate: Whether to cache logarithms in single precision. Fitting uses this, as it reweights the same
            rows many times.
    """

    def __init__(
        self, engine: Engine, hop: Hop, items: IdMap | None, source_codes: Codes | None, is_approximate: bool
    ) -> None:
        self.hop, self.symbols, self._items, self._is_approximate = hop, engine.symbols, items, is_approximate
        self.item_columns: dict[Var, Column] = {}
        """Variables that depend only on the item, such as its popularity, with one value for each item."""
        self.item_literals = [literal for literal in hop.literals if self._extract_item_columns(engine, literal)]
        self.row_literals = [literal for literal in hop.literals if literal not in self.item_literals]
        self.columns, row_count = self._join_row_literals(engine)
        if source_codes is not None and isinstance(hop.source, Var):
            sources, is_selected = self._encode_term(hop.source, row_count), np.zeros(len(self.symbols), bool)
            is_selected[source_codes] = True
            rows = np.flatnonzero(is_selected[sources])
            self.columns, row_count = {var: column[rows] for var, column in self.columns.items()}, len(rows)
        sources, targets = (self._encode_term(term, row_count) for term in (hop.source, hop.target))
        targets = targets if items is None else items.get_indices(targets)
        order_by = sources if hop.source is not None else targets
        if (targets < 0).any() or (order_by[1:] < order_by[:-1]).any():
            rows = np.flatnonzero(targets >= 0)
            rows = rows[np.argsort(order_by[rows], kind="stable")]
            self.columns = {var: column[rows] for var, column in self.columns.items()}
            sources, targets = sources[rows], targets[rows]
        self.targets = targets
        self.starts = np.flatnonzero(np.concatenate(([True], sources[1:] != sources[:-1]))[: len(sources)])
        self.keys = sources[self.starts]
        self._logs: dict[Var, Array] = {}

    def __len__(self) -> int:
        return len(self.targets)

    def __contains__(self, var: Var) -> bool:
        return var in self.columns or var in self.item_columns

    @cached_property
    def covers_all_items(self) -> bool:
        """Whether the table has one source value, whose targets are all items in catalog order."""
        has_full_size = self._items is not None and len(self.keys) == 1 and len(self) == len(self._items)
        return has_full_size and np.array_equal(self.targets, np.arange(len(self)))

    def find_rows(self, key: int) -> range:
        """Return the rows whose source value is the code `key`."""
        run = int(self.keys.searchsorted(np.int32(key)))
        if run == len(self.keys) or self.keys[run] != key:
            return range(0)
        return range(self.starts[run], self.starts[run + 1] if run + 1 < len(self.starts) else len(self))

    def fill_weights(self, powers: Mapping[Var, float], weights: NDArray[np.float32]) -> None:
        """Write into `weights`, for each row, the product of `var ** power` over the table's variables in `powers`."""
        row_powers = {var: power for var, power in powers.items() if var in self.columns}
        item_terms = [
            power * self._compute_column_logs(var, _ALL) for var, power in powers.items() if var in self.item_columns
        ]
        item_logs = sum(item_terms[1:], item_terms[0]) if item_terms else None
        for rows in split_range(len(self), _CACHED_ROWS):
            log_weights = np.zeros(rows.stop - rows.start) if item_logs is None else item_logs.take(self.targets[rows])
            for var, power in row_powers.items():
                log_weights += power * self._compute_column_logs(var, rows)
            weights[rows] = np.exp(log_weights, out=log_weights)

    def compute_logs(self, var: Var, rows: Array) -> Array:
        """Return the logarithm of the value of `var` in each of `rows`."""
        return self._compute_column_logs(var, rows if var in self.columns else self.targets[rows])

    def compute_row_logs(self, var: Var) -> Array:
        """Return the logarithm of `var` for each row, or for each item if `var` is in `item_columns`."""
        return self._compute_column_logs(var, _ALL)

    def is_positive(self, var: Var) -> bool:
        """Return whether all values of `var` are positive numbers."""
        return bool((self._get_numbers(var, _ALL) > 0).all())

    def _get_numbers(self, var: Var, rows: slice | Array) -> Array:
        """Return the numeric values of the column of `var` at `rows`."""
        column = (self.columns if var in self.columns else self.item_columns)[var][rows]
        return self.symbols.to_numbers(column) if column.dtype == np.int32 else column

    def _compute_column_logs(self, var: Var, rows: slice | Array) -> Array:
        """Return the logarithms of the column of `var` at `rows`, which are item indices for an item column."""
        if not self._is_approximate:
            return np.log(self._get_numbers(var, rows), dtype=np.float64)
        if var not in self._logs:
            self._logs[var] = np.log(self._get_numbers(var, _ALL), dtype=np.float32)
        return self._logs[var][rows]

    def _extract_item_columns(self, engine: Engine, literal: Literal) -> bool:
        """Add the variables of `literal` to `item_columns`, and return whether that was possible.

        It is if `literal` has exactly one row for each item, and shares no other variable with the rest of the hop.
        """
        item, other_variables = self.hop.target, [var for var in literal.variables if var != self.hop.target]
        shared_variables = {var for other in self.hop.literals if other is not literal for var in other.variables}
        if self._items is None or not isinstance(item, Var) or literal.negated or literal.is_infix:
            return False
        if (
            item not in literal.args
            or self.hop.source in other_variables
            or shared_variables.intersection(other_variables)
        ):
            return False
        columns = _ground_literals(engine, [literal], None)[0]
        item_indices = self._items.get_indices(self.symbols.to_codes(columns[item]))
        order = np.argsort(item_indices)
        if not np.array_equal(item_indices[order], np.arange(len(self._items))):
            return False
        self.item_columns.update((var, columns[var][order]) for var in other_variables)
        return True

    def _join_row_literals(self, engine: Engine) -> tuple[dict[Var, Column], int]:
        """Return the columns and the row count of the join of `row_literals`."""
        binders = [literal for literal in self.row_literals if not (literal.negated or literal.is_infix)]
        bound = {var for literal in binders for var in literal.variables}
        source, target = self.hop.source, self.hop.target
        if isinstance(source, Var) and source not in bound and source != target:
            raise NotAPathError
        if isinstance(target, Var) and target not in bound and self._items is not None:
            return _ground_literals(engine, self.row_literals, Bindings.from_columns({target: self._items.codes}))
        return _ground_literals(engine, self.row_literals, None)

    def _encode_term(self, term: Term | None, row_count: int) -> Codes:
        """Return the symbol code of `term` in each of `row_count` rows, or zeros if `term` is `None`."""
        if isinstance(term, Var):
            return self.symbols.to_codes(self.columns[term])
        return np.full(row_count, 0 if term is None else self.symbols.intern(str(term)), np.int32)


def _ground_literals(engine: Engine, literals: list[Literal], start: Bindings | None) -> tuple[dict[Var, Column], int]:
    """Return the columns and the row count of the groundings of `literals`. One plain literal is not copied."""
    if start is None and len(literals) == 1 and len(literals[0].variables) == len(literals[0].args):
        facts = engine.get_facts(literals[0].predicate)
        if facts is not None and facts.distinct:
            return dict(zip(literals[0].variables, facts.columns, strict=True)), len(facts)
    groundings = engine.ground(literals, start)
    return dict(groundings.columns), len(groundings)
