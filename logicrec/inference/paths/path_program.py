"""The path rules of one target domain, compiled to flat arrays for scoring and explanation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Array, Codes, Floats, Indices, Mask
from logicrec.common.noisy_or import from_hazard
from logicrec.common.parallel import map_in_threads
from logicrec.data.catalog import IdMap
from logicrec.data.histories import Histories
from logicrec.data.symbols import Column
from logicrec.inference.engine.engine import Engine
from logicrec.inference.paths import kernels
from logicrec.inference.paths.hazard import Hazard
from logicrec.inference.paths.hop_tables import HopTable
from logicrec.inference.paths.kernels import BatchEntries, CompiledPaths
from logicrec.inference.paths.planner import Chain, Hop, NotAPathError, RulePath, UserFactLayout
from logicrec.logic.terms import Predicate, Var


class UserFacts(NamedTuple):
    """A predicate's facts for a batch of queries, without the user's column.

    Query `q` has the rows `offsets[q]:offsets[q + 1]`.
    """

    offsets: Indices
    columns: tuple[Column, ...]

    def filter_rows(self, mask: Mask) -> UserFacts:
        """Return the facts that `mask` selects."""
        selected_counts = np.zeros(len(mask) + 1, np.int64)
        mask.cumsum(out=selected_counts[1:])
        return UserFacts(selected_counts[self.offsets], tuple(column[mask] for column in self.columns))


UserFactReader = Callable[[Predicate, int], UserFacts]
"""Returns the facts of a batch for a predicate and the position of its user argument."""


@dataclass(frozen=True)
class PathBatch:
    """The user facts that a `PathProgram` reads for a batch of queries."""

    entries: BatchEntries
    facts: list[UserFacts]
    """The facts of each element of `PathProgram.sources`."""

    def __len__(self) -> int:
        return int(self.entries.offsets.shape[1]) - 1


class GroundedPaths(NamedTuple):
    """The paths to requested items, sorted by query and rule. Each stands for all groundings of its rule's gates."""

    rules: NDArray[np.int32]
    queries: NDArray[np.int32]
    slots: NDArray[np.int32]
    entries: NDArray[np.int32]
    middles: NDArray[np.int32]
    lasts: NDArray[np.int32]
    hazards: Floats


class HopTables:
    """A cache of the hop tables of one target domain, shared by its `PathProgram`s.

    With `read_user_facts`, the tables hold only the rows that those facts reach. `is_approximate` is as in `HopTable`.
    """

    def __init__(
        self, engine: Engine, items: IdMap, read_user_facts: UserFactReader | None = None, is_approximate: bool = False
    ) -> None:
        self.engine, self.items, self._read_user_facts, self._is_approximate = (
            engine,
            items,
            read_user_facts,
            is_approximate,
        )
        self._tables: dict[tuple[Hop, bool, Chain | None], HopTable] = {}

    def get_chain_tables(self, chain: Chain, is_main: bool) -> list[HopTable]:
        """Return the table of each hop of `chain`, joined on first use. With `is_main`, the last ends at items."""
        tables: list[HopTable] = []
        for hop in chain.hops:
            is_last = is_main and hop is chain.hops[-1]
            if (key := (hop, is_last, chain if self._read_user_facts else None)) not in self._tables:
                source_codes = self._find_reachable_codes(chain, tables)
                self._tables[key] = HopTable(
                    self.engine, hop, self.items if is_last else None, source_codes, self._is_approximate
                )
            tables.append(self._tables[key])
        return tables

    def _find_reachable_codes(self, chain: Chain, previous_tables: list[HopTable]) -> Codes | None:
        """Return the source values that the hop after `previous_tables` can be entered with, or `None` for all."""
        source = chain.source
        if self._read_user_facts is None or source is None or source.key_position is None:
            return None
        if previous_tables:
            return previous_tables[-1].targets
        columns = self._read_user_facts(source.predicate, source.user_position).columns
        return self.engine.symbols.to_codes(columns[source.get_column_index(source.key_position)])

    def check_path(self, path: RulePath) -> None:
        """Raise `NotAPathError` unless each hop of `path` can be joined and each variable with a power is positive."""
        tables = [
            table for chain in (*path.gates, path.main) for table in self.get_chain_tables(chain, chain is path.main)
        ]
        measures = {var for chain in (*path.gates, path.main) for var in chain.measures}
        for var in path.hazard.powers.keys() - measures:
            variable_tables = [table for table in tables if var in table]
            if len(variable_tables) != 1 or not variable_tables[0].is_positive(var):
                raise NotAPathError


class PathProgram:
    """Scores items for batches of queries by `paths`, as the noisy-or of all their groundings.

    The `active` parameter of its methods is a mask of the paths to apply.
    """

    def __init__(self, tables: HopTables, paths: Sequence[RulePath]) -> None:
        self.paths, self._tables = list(paths), tables
        self.hazards = [path.hazard for path in paths]
        self._chains = [(rule, chain) for rule, path in enumerate(paths) for chain in (*path.gates, path.main)]
        self.sources: list[UserFactLayout | None] = list(dict.fromkeys(chain.source for _, chain in self._chains))
        self._measure_count = max([1, *(len(chain.measures) for _, chain in self._chains)])
        self.all_paths_mask = np.ones(len(paths), bool)
        self.compiled = self._compile_paths()

    def get_chain_tables(self, rule: int, chain: Chain) -> list[HopTable]:
        """Return the hop tables of `chain`, which belongs to the path with index `rule`."""
        return self._tables.get_chain_tables(chain, chain is self.paths[rule].main)

    @cached_property
    def first_edges(self) -> list[list[int]]:
        """For each rule, the row at which each of its `main_tables` starts in the concatenated tables of `compiled`."""
        paths = self.compiled
        hops = paths.chains[paths.first_chains[1:] - 1][:, [kernels.MIDDLE, kernels.LAST]]
        return [paths.first_edges[paths.first_runs[row[row >= 0]]].tolist() for row in hops]

    @cached_property
    def main_tables(self) -> list[list[HopTable]]:
        """For each rule, the precomputed joins (`HopTable`) that lead from a fact about the user to the item."""
        return [self.get_chain_tables(rule, path.main) for rule, path in enumerate(self.paths)]

    def set_hazards(self, hazards: Sequence[Hazard]) -> None:
        """Replace the scales and powers of the paths by `hazards`, which must use the same variables."""
        self.hazards = list(hazards)
        self.compiled = self.compiled._replace(**self._compute_weight_fields(self.compiled.weights))

    def _list_tables(self) -> list[tuple[int, HopTable]]:
        """Return each rule index with each of its hop tables, in the order of the compiled edges."""
        return [(rule, table) for rule, chain in self._chains for table in self.get_chain_tables(rule, chain)]

    def _compute_weight_fields(self, weight_buffer: NDArray[np.float32]) -> dict[str, Any]:
        """Return the fields of `CompiledPaths` that depend on `self.hazards`, overwriting `weight_buffer`."""
        tables = self._list_tables()
        weights = np.split(weight_buffer, np.cumsum([len(table) for _, table in tables]))[:-1]
        jobs = [
            (table, self.hazards[rule].powers, table_weights)
            for (rule, table), table_weights in zip(tables, weights, strict=True)
        ]
        list(map_in_threads(lambda job: HopTable.fill_weights(*job), jobs))
        full_table_weights = [
            table_weights for table_weights, (_, table) in zip(weights, tables, strict=True) if table.covers_all_items
        ]
        powers = np.zeros((len(self._chains), self._measure_count))
        for row, (rule, chain) in zip(powers, self._chains, strict=True):
            row[: len(chain.measures)] = [self.hazards[rule].powers.get(var, 0.0) for var in chain.measures]
        ranked = np.array([np.argsort(-table_weights, kind="stable") for table_weights in full_table_weights], np.int32)
        return {
            "scales": np.array([hazard.scale for hazard in self.hazards], np.float64),
            "floors": np.array([hazard.floor for hazard in self.hazards], np.float64),
            "powers": powers,
            "weights": weight_buffer,
            "ranked": ranked.reshape(len(full_table_weights), len(self._tables.items)),
        }

    def _compile_paths(self) -> CompiledPaths:
        """Return the chains and hop tables of all paths as the flat arrays that the kernels read."""
        tables = [table for _, table in self._list_tables()]
        chains, limits = np.full((len(self._chains), 4), -1), np.full((len(self._chains), self._measure_count), np.inf)
        table_indices = iter(range(len(tables)))
        for row, limit, (rule, chain) in zip(chains, limits, self._chains, strict=True):
            chain_tables = [next(table_indices) for _ in chain.hops]
            row[kernels.LAST] = chain_tables.pop() if chain is self.paths[rule].main else -1
            row[kernels.MIDDLE] = chain_tables.pop() if chain_tables else -1
            row[kernels.SOURCE] = self.sources.index(chain.source)
            row[kernels.NEGATED] = chain.entry is not None and chain.entry.negated
            limit[: len(chain.limits)] = chain.limits
        edge_starts = np.cumsum([0, *map(len, tables)])
        covers_all_items = np.array([table.covers_all_items for table in tables], bool)
        first_runs = np.cumsum([0, *(len(table.keys) for table in tables)])
        keys = np.concatenate([np.zeros(0, np.int32), *(table.keys for table in tables)])
        return CompiledPaths(
            vetoes=np.array([path.rule.head.negated for path in self.paths], bool),
            first_chains=np.cumsum([0, *(len(path.gates) + 1 for path in self.paths)]),
            chains=chains,
            limits=limits,
            first_runs=first_runs,
            keys=keys,
            slots=kernels.build_run_index(first_runs, keys),
            first_edges=np.concatenate(
                [*(t.starts + s for t, s in zip(tables, edge_starts, strict=False)), edge_starts[-1:]]
            ),
            targets=np.concatenate([np.zeros(0, np.int32), *(table.targets for table in tables)]),
            rankings=np.where(covers_all_items, np.cumsum(covers_all_items) - 1, -1),
            **self._compute_weight_fields(np.empty(edge_starts[-1], np.float32)),
        )

    def build_batch(self, query_count: int, read_user_facts: UserFactReader) -> PathBatch:
        """Return the facts that the paths read for `query_count` queries, from `read_user_facts`."""
        placeholder_facts = UserFacts(np.arange(query_count + 1), ())
        facts = [self._read_source(source, read_user_facts) if source else placeholder_facts for source in self.sources]
        starts = np.cumsum([0, *(source_facts.offsets[-1] for source_facts in facts)])
        keys, measures = np.zeros(starts[-1], np.int32), np.ones((starts[-1], self._measure_count))
        symbols = self._tables.engine.symbols
        for source, source_facts, start, stop in zip(
            self.sources, facts, starts.tolist(), starts[1:].tolist(), strict=False
        ):
            if source is None or start == stop:
                continue
            if source.key_position is not None:
                keys[start:stop] = symbols.to_codes(source_facts.columns[source.get_column_index(source.key_position)])
            for measure, position in enumerate(source.measure_positions):
                measures[start:stop, measure] = symbols.to_numbers(
                    source_facts.columns[source.get_column_index(position)]
                )
        offsets = (
            np.array([source_facts.offsets for source_facts in facts], np.int64).reshape(-1, query_count + 1)
            + starts[:-1, None]
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            return PathBatch(BatchEntries(offsets, keys, measures, np.log(measures)), facts)

    def _read_source(self, source: UserFactLayout, read_user_facts: UserFactReader) -> UserFacts:
        """Return the user facts of `source` that match its constant arguments."""
        facts, symbols = read_user_facts(source.predicate, source.user_position), self._tables.engine.symbols
        for position, constant in source.constants:
            column = facts.columns[source.get_column_index(position)]
            facts = facts.filter_rows(symbols.to_codes(column) == symbols.intern(constant))
        return facts

    def select_top_items(
        self, batch: PathBatch, n: int, allowed: Mask, seen: Histories | None, active: Mask
    ) -> tuple[NDArray[np.int32], Floats]:
        """Return the top `n` items of each query that are `allowed` and not in `seen`, and their probabilities.

        Both are arrays of queries by `n`; the items are padded with -1.
        """
        seen = Histories.create_empty(len(batch)) if seen is None else seen
        items, hazards = kernels.select_best_items(
            self.compiled, batch.entries, active, allowed, seen.offsets, seen.items, n
        )
        return items, from_hazard(hazards)

    def compute_dense_hazards(self, batch: PathBatch, active: Mask) -> Floats:
        """Return an array of shape (2, queries, items): the summed hazards of the rules, then those of the vetoes."""
        return kernels.compute_dense_hazards(self.compiled, batch.entries, active, len(self._tables.items))

    def sum_rule_hazards(self, batch: PathBatch) -> Floats:
        """Return the hazard of each rule, summed over the queries of `batch` and all items."""
        return kernels.sum_rule_hazards(self.compiled, batch.entries, self.all_paths_mask)

    def find_groundings(self, batch: PathBatch, items: NDArray[np.int32], active: Mask) -> GroundedPaths:
        """Return the paths from each query `q` of `batch` to `items[q]`: distinct item indices, padded with -1."""
        capacity = 8 * items.size + 1024
        while True:
            rows, hazards = np.empty((6, capacity), np.int32), np.empty(capacity)
            count = kernels.fill_groundings(
                self.compiled, batch.entries, active, items, len(self._tables.items), rows, hazards
            )
            if count <= capacity:
                return GroundedPaths._make([*rows[:, :count], hazards[:count]])
            capacity = count

    def compute_logs(self, batch: PathBatch, groundings: GroundedPaths, rule: int, var: Var) -> Array:
        """Return the logarithm of `var` in each of `groundings`, which all belong to the path with index `rule`.

        If `var` is a measure of a gate, that gate must have one fact for each query.
        """
        path = self.paths[rule]
        for chain in (path.main, *path.gates):
            if var in chain.measures:
                offsets = batch.entries.offsets[self.sources.index(chain.source)]
                return batch.entries.logs[:, chain.measures.index(var)][
                    groundings.entries if chain is path.main else offsets[groundings.queries]
                ]
        tables = self.get_chain_tables(rule, path.main)
        hop_index = 0 if var in tables[0] else -1
        edges = groundings.lasts if tables[hop_index] is tables[-1] else groundings.middles
        return tables[hop_index].compute_logs(var, edges - self.first_edges[rule][hop_index])
