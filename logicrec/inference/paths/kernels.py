"""The numba kernels of path scoring. They release the GIL, so threads can share one `PathProgram`."""

from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Array
from logicrec.common.jit import compile_kernel

# The columns of `CompiledPaths.chains`, and those of a prefix: a path up to the start of its last hop.
SOURCE, MIDDLE, LAST, NEGATED = range(4)
RULE, ENTRY, EDGE, RUN = range(4)


class CompiledPaths(NamedTuple):
    """All paths of one target domain as flat arrays.

    The hop tables are concatenated. An edge is one row of a table, and a run is the edges of a table that share a key.
    """

    scales: Array
    floors: Array
    vetoes: Array
    first_chains: Array
    """The offset of each rule's rows in `chains`: its gates, then its main chain."""
    chains: Array
    powers: Array
    limits: Array
    first_runs: Array
    keys: Array
    slots: Array
    """The hash table of runs that `build_run_index` returns."""
    first_edges: Array
    targets: Array
    weights: Array
    rankings: Array
    """For each table, its row in `ranked` if it covers all items, and otherwise -1."""
    ranked: Array
    """Item indices in descending order of weight, one row for each table that covers all items."""


class BatchEntries(NamedTuple):
    """The user facts of a batch: layout `s` of query `q` has the rows `offsets[s, q]:offsets[s, q + 1]`."""

    offsets: Array
    keys: Array
    measures: Array
    logs: Array


@compile_kernel(inline="always")
def _hash_key(slots: Array, table: int, key: int) -> int:
    """Return the first slot to probe for `key` of `table`. The length of `slots` is a power of 2."""
    return ((key * 0x9E3779B1 + table * 0x85EBCA77) >> 7) & (len(slots) - 1)


@compile_kernel()
def build_run_index(first_runs: Array, keys: Array) -> Array:
    """Return an open-addressing hash table from (table, key) to run, with -1 in the empty slots."""
    slots = np.full(4 << int(np.log2(len(keys) + 1)), -1, np.int32)
    for table in range(len(first_runs) - 1):
        for run in range(first_runs[table], first_runs[table + 1]):
            slot = _hash_key(slots, table, keys[run])
            while slots[slot] >= 0:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot] = run
    return slots


@compile_kernel(inline="always")
def _find_run(first_runs: Array, keys: Array, slots: Array, table: int, key: int) -> int:
    """Return the run of `key` in `table`, or -1 if it has none."""
    slot = _hash_key(slots, table, key)
    run = slots[slot]
    while run >= 0 and not (first_runs[table] <= run < first_runs[table + 1] and keys[run] == key):
        slot = (slot + 1) & (len(slots) - 1)
        run = slots[slot]
    return run


@compile_kernel()
def _fill_prefixes(
    paths: CompiledPaths, entries: BatchEntries, active: Array, query: int, prefixes: Array, prefix_hazards: Array
) -> int:
    """Write the path prefixes of `query` for the `active` rules into `prefixes` and `prefix_hazards`.

    Returns:
        The number of prefixes. If it exceeds the buffers, the excess was not written.
    """
    first_runs, keys, first_edges, weights = paths.first_runs, paths.keys, paths.first_edges, paths.weights
    chains, powers, limits, measures, logs = paths.chains, paths.powers, paths.limits, entries.measures, entries.logs
    count, slots = 0, paths.slots
    for rule in range(len(active)):
        prefix_hazard = paths.scales[rule] if active[rule] else 0.0
        for chain in range(paths.first_chains[rule], paths.first_chains[rule + 1]):
            if prefix_hazard == 0:
                break
            source, middle, last = chains[chain, SOURCE], chains[chain, MIDDLE], chains[chain, LAST]
            total = 0.0
            for entry in range(entries.offsets[source, query], entries.offsets[source, query + 1]):
                is_match, exponent = True, 0.0
                for measure in range(limits.shape[1]):
                    is_match &= measures[entry, measure] <= limits[chain, measure]
                    exponent += powers[chain, measure] * logs[entry, measure] if powers[chain, measure] else 0.0
                start, stop = -1, 0
                if is_match and middle >= 0:
                    run = _find_run(first_runs, keys, slots, middle, entries.keys[entry])
                    is_match = run >= 0
                    start, stop = first_edges[run], first_edges[run + 1]
                if not is_match:
                    continue
                entry_weight = np.exp(exponent) if exponent else 1.0
                for edge in range(start, stop):
                    weight = entry_weight * weights[edge] if edge >= 0 else entry_weight
                    total += weight
                    if last < 0:
                        continue
                    run = _find_run(
                        first_runs, keys, slots, last, paths.targets[edge] if edge >= 0 else entries.keys[entry]
                    )
                    if run >= 0:
                        if count < len(prefix_hazards):
                            prefixes[count, RULE], prefixes[count, ENTRY] = rule, entry
                            prefixes[count, EDGE], prefixes[count, RUN] = edge, run
                            prefix_hazards[count] = prefix_hazard * weight
                        count += 1
            prefix_hazard *= (1.0 if total == 0 else 0.0) if chains[chain, NEGATED] else total
    return count


@compile_kernel()
def collect_prefixes(
    paths: CompiledPaths, entries: BatchEntries, active: Array, query: int, prefixes: Array, prefix_hazards: Array
) -> tuple[int, Array, Array]:
    """Call `_fill_prefixes`, with larger buffers if needed. Return the number of prefixes and the two buffers."""
    count = _fill_prefixes(paths, entries, active, query, prefixes, prefix_hazards)
    if count <= len(prefix_hazards):
        return count, prefixes, prefix_hazards
    larger_prefixes, larger_hazards = np.empty((2 * count, 4), np.int64), np.empty(2 * count)
    return (
        _fill_prefixes(paths, entries, active, query, larger_prefixes, larger_hazards),
        larger_prefixes,
        larger_hazards,
    )


@compile_kernel(inline="always")
def _insert_item(items: Array, scores: Array, item: int, hazard: float, veto: float) -> None:
    """Insert `item` into the top list `items` if it qualifies. `scores` holds the hazards after vetoes, descending."""
    score = hazard if veto == 0 else min(hazard, -np.log1p(np.expm1(-hazard) * np.exp(-veto)))
    index = len(items)
    while index > 0 and (score > scores[index - 1] or (score == scores[index - 1] and item < items[index - 1])):
        index -= 1
        if index + 1 < len(items):
            items[index + 1], scores[index + 1] = items[index], scores[index]
    if index < len(items):
        items[index], scores[index] = item, score


@compile_kernel()
def select_best_items(
    paths: CompiledPaths, entries: BatchEntries, active: Array, allowed: Array, seen_offsets: Array, seen: Array, n: int
) -> tuple[Array, Array]:
    """Return the top `n` allowed, unseen items of each query, padded with -1, and their hazards after vetoes.

    Only items that a path reaches are visited. The seen items of query `q` are
    `seen[seen_offsets[q]:seen_offsets[q+1]]`.
    """
    query_count, item_count = len(seen_offsets) - 1, len(allowed)
    best, scores = np.full((query_count, n), -1, np.int32), np.zeros((query_count, n))
    hazards, vetoes, touched = np.zeros(item_count), np.zeros(item_count), np.empty(item_count + 1, np.uint32)
    prefixes, prefix_hazards = np.empty((256, 4), np.int64), np.empty(256)
    targets, weights, first_edges, is_eligible = (
        paths.targets.view(np.uint32),
        paths.weights,
        paths.first_edges,
        allowed.copy(),
    )
    for query in range(query_count):
        prefix_count, prefixes, prefix_hazards = collect_prefixes(
            paths, entries, active, query, prefixes, prefix_hazards
        )
        touched_count, ranking, base, base_start, base_min_hazard = 0, -1, 0.0, 0, 0.0
        for prefix in range(prefix_count):
            rule, run, prefix_hazard = prefixes[prefix, RULE], prefixes[prefix, RUN], prefix_hazards[prefix]
            min_hazard = paths.floors[rule]
            edges = range(np.uint64(first_edges[run]), np.uint64(first_edges[run + 1]))
            rule_ranking = paths.rankings[paths.chains[paths.first_chains[rule + 1] - 1, LAST]]
            if paths.vetoes[rule]:
                for edge in edges:
                    vetoes[targets[edge]] += max(min_hazard, prefix_hazard * weights[edge])
            elif rule_ranking >= 0 and ranking < 0:
                # A table of all items (popularity) is not scanned: it is added below, for candidate items only.
                ranking, base, base_start, base_min_hazard = rule_ranking, prefix_hazard, first_edges[run], min_hazard
            else:
                for edge in edges:
                    item = targets[edge]
                    before = hazards[item]
                    hazards[item] = after = before + max(min_hazard, prefix_hazard * weights[edge])
                    touched[np.uint64(touched_count)] = item
                    touched_count += (before == 0) & (after != 0)
        for row in range(seen_offsets[query], seen_offsets[query + 1]):
            is_eligible[seen[row]] = False
        query_items, query_scores, threshold = best[query], scores[query], 0.0
        base_max_hazard = (
            max(base_min_hazard, base * weights[base_start + paths.ranked[ranking, 0]]) if ranking >= 0 else 0.0
        )
        for item in touched[:touched_count]:
            hazard, hazards[item] = hazards[item], 0
            if hazard + base_max_hazard >= threshold and is_eligible[item]:
                hazard += max(base_min_hazard, base * weights[base_start + item]) if ranking >= 0 else 0.0
                if hazard >= threshold:
                    _insert_item(query_items, query_scores, item, hazard, vetoes[item])
                    threshold = query_scores[n - 1]
        for rank in range(item_count if ranking >= 0 else 0):
            ranked_item = paths.ranked[ranking, rank]
            hazard = max(base_min_hazard, base * weights[base_start + ranked_item])
            if hazard < query_scores[n - 1]:
                break
            # An item that was rejected with its path hazards is also rejected with this lower hazard.
            if is_eligible[ranked_item] and ranked_item not in query_items:
                _insert_item(query_items, query_scores, ranked_item, hazard, vetoes[ranked_item])
        for prefix in range(prefix_count):
            if paths.vetoes[prefixes[prefix, RULE]]:
                for index in range(first_edges[prefixes[prefix, RUN]], first_edges[prefixes[prefix, RUN] + 1]):
                    vetoes[targets[index]] = 0
        for row in range(seen_offsets[query], seen_offsets[query + 1]):
            is_eligible[seen[row]] = allowed[seen[row]]
    return best, scores


@compile_kernel()
def compute_dense_hazards(paths: CompiledPaths, entries: BatchEntries, active: Array, item_count: int) -> Array:
    """Return an array of shape (2, queries, items): the summed hazards of the rules, then those of the vetoes."""
    hazards = np.zeros((2, entries.offsets.shape[1] - 1, item_count))
    prefixes, prefix_hazards = np.empty((256, 4), np.int64), np.empty(256)
    for query in range(hazards.shape[1]):
        prefix_count, prefixes, prefix_hazards = collect_prefixes(
            paths, entries, active, query, prefixes, prefix_hazards
        )
        for prefix in range(prefix_count):
            row = hazards[1 if paths.vetoes[prefixes[prefix, RULE]] else 0, query]
            for edge in range(paths.first_edges[prefixes[prefix, RUN]], paths.first_edges[prefixes[prefix, RUN] + 1]):
                row[paths.targets[edge]] += max(
                    paths.floors[prefixes[prefix, RULE]], prefix_hazards[prefix] * paths.weights[edge]
                )
    return hazards


@compile_kernel()
def sum_rule_hazards(paths: CompiledPaths, entries: BatchEntries, active: Array) -> Array:
    """Return the hazard of each rule, summed over all queries and items. Hazard floors are ignored."""
    sums, prefixes, prefix_hazards = np.zeros(len(active)), np.empty((256, 4), np.int64), np.empty(256)
    run_weights = np.zeros(len(paths.keys))
    for query in range(entries.offsets.shape[1] - 1):
        prefix_count, prefixes, prefix_hazards = collect_prefixes(
            paths, entries, active, query, prefixes, prefix_hazards
        )
        for prefix in range(prefix_count):
            run = prefixes[prefix, RUN]
            if run_weights[run] == 0:
                for edge in range(paths.first_edges[run], paths.first_edges[run + 1]):
                    run_weights[run] += paths.weights[edge]
            sums[prefixes[prefix, RULE]] += prefix_hazards[prefix] * run_weights[run]
    return sums


@compile_kernel()
def fill_groundings(
    paths: CompiledPaths,
    entries: BatchEntries,
    active: Array,
    items: Array,
    item_count: int,
    rows: Array,
    hazards: Array,
) -> int:
    """Write each path from query `q` to an item of `items[q]` into a column of `rows` and an element of `hazards`.

    The six rows are the rule, the query, the item's slot in `items[q]`, the entry, the middle edge and the last edge.

    Returns:
        The number of paths. If it exceeds the buffers, the excess was not written.
    """
    slots, targets = np.full(item_count, -1, np.int32), paths.targets.view(np.uint32)
    prefixes, prefix_hazards = np.empty((256, 4), np.int64), np.empty(256)
    hits, count = np.empty(256, np.int64), 0
    for query in range(len(items)):
        query_items = items[query]
        for slot in range(len(query_items)):
            if query_items[slot] >= 0:
                slots[query_items[slot]] = slot
        prefix_count, prefixes, prefix_hazards = collect_prefixes(
            paths, entries, active, query, prefixes, prefix_hazards
        )
        for prefix in range(prefix_count):
            rule, start = prefixes[prefix, RULE], paths.first_edges[prefixes[prefix, RUN]]
            stop, matches = paths.first_edges[prefixes[prefix, RUN] + 1], 0
            if len(hits) <= stop - start:
                hits = np.empty(2 * (stop - start), np.int64)
            if paths.rankings[paths.chains[paths.first_chains[rule + 1] - 1, LAST]] >= 0:
                for item in query_items:
                    hits[matches] = start + item
                    matches += item >= 0
            else:
                for edge in range(np.uint64(start), np.uint64(stop)):
                    hits[np.uint64(matches)] = edge
                    matches += slots[targets[edge]] >= 0
            for hit in hits[:matches]:
                if count < len(hazards):
                    rows[0, count], rows[1, count], rows[2, count] = rule, query, slots[targets[hit]]
                    rows[3, count], rows[4, count], rows[5, count] = (
                        prefixes[prefix, ENTRY],
                        prefixes[prefix, EDGE],
                        hit,
                    )
                    hazards[count] = max(paths.floors[rule], prefix_hazards[prefix] * paths.weights[hit])
                count += 1
        for item in query_items:
            slots[item] = -1
    return count
