"""Exact probabilities of lineages: detects dependent events, and selects the counting algorithm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from logicrec.common.arrays import Floats, Mask
from logicrec.common.deadline import Deadline
from logicrec.inference.counting.dnf import DnfBatch, count_models
from logicrec.inference.counting.lineage import (
    Clauses,
    EventCondition,
    EventSet,
    TotalHazards,
    collect_roots,
    complement_cost,
    sum_by_group,
)
from logicrec.inference.counting.nested import solve_nested
from logicrec.inference.errors import UnsupportedProgramError, check_row_limit
from logicrec.inference.joins import Rows, group_rows


def solve_clauses(blocks: Sequence[Clauses], head_count: int, deadline: Deadline) -> TotalHazards:
    """Return the exact proof and veto hazards that the clauses in `blocks` give each of `head_count` heads.

    Raises:
        UnsupportedProgramError: If a head combines opaque events, whose joint distribution is unknown.
        InferenceTimeoutError: If `deadline` expires.
    """
    blocks = [block for block in blocks if len(block)]
    is_dependent = _find_dependent_heads(blocks, head_count)
    if is_dependent is None:
        return _solve_independent(blocks, head_count, deadline)
    result = _solve_independent(
        [block.take_rows(~is_dependent[block.head_indices]) for block in blocks], head_count, deadline
    )
    head_indices = is_dependent.nonzero()[0]
    blocks = [block.select_heads(head_indices) for block in blocks]
    if any(events.opaque for events in collect_roots(blocks)):
        raise UnsupportedProgramError("the proofs combine answers of ProbLog whose joint distribution is unknown")
    if _can_inline(blocks):
        result.set_rows(head_indices, _solve_independent(_inline_definitions(blocks), len(head_indices), deadline))
    else:
        result.set_rows(head_indices, solve_nested(blocks, len(head_indices), deadline))
    return result


def compute_costs(condition: EventCondition, deadline: Deadline) -> Floats:
    """Return `-log(p)` for the marginal probability `p` of each row of `condition`. Solved events are cached."""
    events, rows, negated = condition
    if events.definition and len(missing := np.unique(rows[np.isnan(events.costs[1, rows])])):
        hazards = solve_clauses(
            [block.select_heads(missing) for block in events.definition], len(missing), deadline
        ).net_hazards
        events.costs[:, missing] = complement_cost(hazards), hazards
    return events.costs[int(negated)][rows]


def iterate_root_events(events: EventSet, rows: Rows) -> Iterator[tuple[Rows, EventSet, Rows]]:
    """Yield the uncertain events without a definition that the `rows` of `events` depend on.

    Each batch is a tuple of indices into `rows`, a root event set, and the corresponding rows of that set.
    """
    if not events.definition:
        indices = np.isfinite(events.costs[:, rows]).all(axis=0).nonzero()[0]
        yield indices, events, rows[indices]
    for block in events.definition:
        selected = block.select_heads(rows)
        for condition in selected.conditions:
            for indices, root, root_rows in iterate_root_events(condition.events, condition.rows):
                yield selected.head_indices[indices], root, root_rows


class EventNumbering(dict[EventSet, int]):
    """Assigns disjoint ranges of integer ids to event sets."""

    size = 0

    def assign_ids(self, events: EventSet, rows: Rows) -> Rows:
        """Return the ids of the `rows` of `events`, reserving a range for the set on first use."""
        if events not in self:
            self[events] = self.size + 1
            self.size += len(events) + 1
        return rows + self[events]


def _find_dependent_heads(blocks: Sequence[Clauses], head_count: int) -> Mask | None:
    """Return a mask of the heads that use two distinct events which may be dependent, or `None` if there are none."""
    uses: dict[EventSet, list[tuple[Rows, Rows]]] = {}
    for block in blocks:
        for events, rows, _ in block.conditions:
            uses.setdefault(events, []).append((block.head_indices, rows))
    if not any(events.definition or events.opaque for events in uses):
        return None
    numbering, head_roots = EventNumbering(), []
    event_counts, has_opaque = np.zeros(head_count, dtype=np.intp), np.zeros(head_count, dtype=bool)
    for events, pairs in uses.items():
        head_indices, rows = map(np.concatenate, zip(*pairs, strict=True))
        first_rows, _ = group_rows([head_indices, rows], len(rows))
        head_indices, rows = head_indices[first_rows], rows[first_rows]
        event_counts += np.bincount(head_indices, minlength=head_count)
        reached = [np.empty((2, 0), dtype=np.intp)]
        for indices, root, root_rows in iterate_root_events(events, rows):
            reached.append(np.stack([indices, numbering.assign_ids(root, root_rows)]))
            has_opaque[head_indices[indices]] |= root.opaque
        indices, event_ids = np.concatenate(reached, axis=1)
        first_rows, _ = group_rows([indices, event_ids], len(indices))
        head_roots.append((head_indices[indices[first_rows]], event_ids[first_rows]))
    head_indices, event_ids = map(np.concatenate, zip(*head_roots, strict=True))
    first_rows, groups = group_rows([head_indices, event_ids], len(head_indices))
    is_dependent = has_opaque & (event_counts > 1)
    is_dependent[head_indices[first_rows[np.bincount(groups) > 1]]] = True
    return is_dependent if is_dependent.any() else None


def _can_inline(blocks: Sequence[Clauses]) -> bool:
    """Return whether `blocks` expand to disjunctive normal form: no defined event is negated or has a veto."""
    return all(
        not negated and not any(block.veto for block in events.definition) and _can_inline(events.definition)
        for events, negated in {(c.events, c.negated) for block in blocks for c in block.conditions}
        if events.definition
    )


def _inline_definitions(blocks: Sequence[Clauses]) -> list[Clauses]:
    """Return clauses equivalent to `blocks`, with each defined event replaced by its definition."""
    pending, inlined_blocks, size = list(blocks), [], 0
    while pending:
        block = pending.pop()
        index = next((index for index, c in enumerate(block.conditions) if c.events.definition), None)
        if index is None:
            inlined_blocks.append(block)
            check_row_limit(size := size + len(block), "a lineage")
            continue
        block = block.with_explicit_choices()
        events, rows, _ = block.conditions[index]
        for part in events.definition:
            if len(inner := part.select_heads(rows)):
                outer = block.take_rows(inner.head_indices)
                conditions = outer.conditions[:index] + outer.conditions[index + 1 :] + inner.conditions
                pending.append(replace(outer, conditions=conditions))
    return inlined_blocks


def _solve_independent(blocks: Sequence[Clauses], head_count: int, deadline: Deadline) -> TotalHazards:
    """Return the result of `solve_clauses`, assuming that distinct events are independent."""
    result, numbering, clause_arrays, size = TotalHazards.make_zeros(head_count), EventNumbering(), [], 0
    for block in blocks:
        if not block.conditions:
            result[block.veto][:] += sum_by_group(block.head_indices, block.hazards, head_count)
            continue
        literals = np.stack(
            [2 * numbering.assign_ids(events, rows) + negated for events, rows, negated in block.conditions]
        )
        costs = np.stack([compute_costs(condition, deadline) for condition in block.conditions])
        possible = np.isfinite(costs).all(axis=0) & (block.hazards > 0)
        is_required = costs > 0
        for later in range(1, len(literals)):
            difference = literals[:later] ^ literals[later]
            is_required[later] &= difference.all(axis=0)
            possible &= (difference != 1).all(axis=0)
        is_required &= possible
        if (
            len(blocks) == 1 and (block.head_indices[1:] != block.head_indices[:-1]).all()
        ):  # Each head has at most one clause.
            body_costs = np.where(possible, np.where(is_required, costs, 0.0).sum(axis=0), np.inf)
            result[block.veto][block.head_indices] = complement_cost(complement_cost(block.hazards) + body_costs)
            break
        clauses = is_required.nonzero()[1] + size
        hazards, vetoes = np.where(possible, block.hazards, 0.0), np.full(len(block), block.veto)
        clause_arrays.append((block.head_indices, hazards, vetoes, clauses, literals[is_required], costs[is_required]))
        size += len(block)
    if not size:
        return result
    return result.add_hazards(
        count_models(DnfBatch(head_count, *map(np.concatenate, zip(*clause_arrays, strict=True))), deadline)
    )
