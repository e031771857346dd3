"""Each rule's hazard for each candidate item, as a log-linear function of the rule's exponents.

A rule's hazard is a sum over groundings. Near the current exponents its logarithm is linear, and the slope for a
measure is the hazard-weighted mean of that measure's logarithm. Fitting works on these means, not on groundings.
"""

from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Array
from logicrec.common.jit import compile_kernel
from logicrec.inference.paths.kernels import EDGE, ENTRY, RUN, BatchEntries, CompiledPaths, collect_prefixes
from logicrec.inference.paths.path_program import PathBatch, PathProgram
from logicrec.logic.terms import Var


class LinearRule(NamedTuple):
    """A rule's hazards at the cells that it reaches. A cell is an index into the flattened queries by candidates."""

    cells: Array
    hazards: Array
    slopes: Array
    """For each cell, 1 for the log scale and then the slope for each variable."""


def linearize_rule(program: PathProgram, batch: PathBatch, items: Array, rule: int, variables: list[Var]) -> LinearRule:
    """Return the path `rule` of `program` at the candidates `items`, with slopes for the exponents of `variables`."""
    path, tables = program.paths[rule], program.main_tables[rule]
    middle, last = (
        [var for var in variables if table is not None and var in table.columns]
        for table in (tables[0] if len(tables) > 1 else None, tables[-1])
    )
    edge_logs = [
        np.array([table.compute_row_logs(var) for var in names], np.float32).reshape(len(names), len(table)).T.copy()
        for table, names in ((tables[0], middle), (tables[-1], last))
    ]
    is_active, first_edges = np.arange(len(program.paths)) == rule, program.first_edges[rule]
    cells, hazards, means = _sum_groundings(
        program.compiled,
        batch.entries,
        is_active,
        items,
        program.compiled.ranked.shape[1],
        tables[-1].covers_all_items,
        len(path.main.measures),
        *edge_logs,
        first_edges[0],
        first_edges[-1],
    )
    columns = dict(zip((*path.main.measures, *middle, *last), means.T, strict=True))
    slopes, queries, cell_items = np.ones((1 + len(variables), len(cells)), np.float32), cells // items.shape[1], None
    for row, var in enumerate(variables, 1):
        if var in columns:
            slopes[row] = columns[var]
        elif var in tables[-1].item_columns:
            cell_items = items.ravel()[cells] if cell_items is None else cell_items
            slopes[row] = tables[-1].compute_row_logs(var)[cell_items]
        else:
            gate = next(gate for gate in path.gates if var in gate.measures)
            offsets = batch.entries.offsets[program.sources.index(gate.source)]
            slopes[row] = batch.entries.logs[:, gate.measures.index(var)][offsets[queries]]
    return LinearRule(cells, hazards, np.ascontiguousarray(slopes.T))


@compile_kernel()
def _sum_groundings(
    paths: CompiledPaths,
    entries: BatchEntries,
    active: Array,
    items: Array,
    item_count: int,
    covers_all_items: bool,
    entry_width: int,
    middle_logs: Array,
    last_logs: Array,
    first_middle_edge: int,
    first_last_edge: int,
) -> tuple[Array, Array, Array]:
    """Return the cells that the `active` rule reaches, its hazards there, and the mean logs of its entry and edges."""
    prefix_width = entry_width + middle_logs.shape[1]
    hazards, sums = np.zeros(items.size), np.zeros((items.size, prefix_width + last_logs.shape[1]))
    item_cells, prefix_logs = np.full(item_count, -1, np.int64), np.empty(prefix_width)
    prefixes, prefix_hazards = np.empty((256, 4), np.int64), np.empty(256)
    targets, weights, first_edges, logs = paths.targets.view(np.uint32), paths.weights, paths.first_edges, entries.logs
    matches = np.empty(256, np.int64)
    for query in range(len(items)):
        for slot, item in enumerate(items[query]):
            if item >= 0:
                item_cells[item] = query * items.shape[1] + slot
        count, prefixes, prefix_hazards = collect_prefixes(paths, entries, active, query, prefixes, prefix_hazards)
        for prefix in range(count):
            for column in range(entry_width):
                prefix_logs[column] = logs[prefixes[prefix, ENTRY], column]
            for column in range(entry_width, prefix_width):
                prefix_logs[column] = middle_logs[prefixes[prefix, EDGE] - first_middle_edge, column - entry_width]
            start, stop, match_count = first_edges[prefixes[prefix, RUN]], first_edges[prefixes[prefix, RUN] + 1], 0
            if len(matches) <= stop - start:
                matches = np.empty(2 * (stop - start), np.int64)
            if covers_all_items:
                for item in items[query]:
                    matches[match_count] = start + item
                    match_count += item >= 0
            else:
                for edge in range(np.uint64(start), np.uint64(stop)):
                    matches[np.uint64(match_count)] = edge
                    match_count += item_cells[targets[edge]] >= 0
            for match in range(match_count):
                edge = matches[match]
                cell, hazard = item_cells[targets[edge]], prefix_hazards[prefix] * weights[edge]
                hazards[cell] += hazard
                for column in range(prefix_width):
                    sums[cell, column] += hazard * prefix_logs[column]
                for column in range(last_logs.shape[1]):
                    sums[cell, prefix_width + column] += hazard * last_logs[edge - first_last_edge, column]
        for item in items[query]:
            item_cells[item] = -1
    cells = np.flatnonzero(hazards > 0)
    return cells, hazards[cells], sums[cells] / hazards[cells].reshape(-1, 1)


@compile_kernel()
def add_gradients(gradients: Array, cells: Array, weights: Array, slopes: Array, columns: Array) -> None:
    """Add `weights[k] * slopes[k]` to the `columns` of row `cells[k]` of `gradients`, for each `k`."""
    for row in range(len(cells)):
        gradient, weight = gradients[cells[row]], np.float32(weights[row])
        for index in range(len(columns)):
            gradient[columns[index]] += weight * slopes[row, index]
