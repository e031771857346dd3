"""Exact probabilities of many formulas in disjunctive normal form at once, over independent events.

Each round processes all formulas together. An event that a formula uses once is multiplied into its clause, and
clauses with the same events are merged, which suffices for independent lineages. The rest is split into independent
components, equal components are solved once, and each is expanded on its most frequent event (Shannon expansion).
A hierarchical lineage takes one round for each level.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Array, Floats, Indices, Mask
from logicrec.common.deadline import Deadline
from logicrec.inference.counting.lineage import TotalHazards, complement_cost, sum_by_group
from logicrec.inference.errors import InferenceTimeoutError
from logicrec.inference.joins import Rows, group_rows

_MAX_BATCH_CELLS = 1_000_000
_MAX_SPLIT_DEPTH = 8
_MAX_PENDING_FORMULAS = 30_000_000


@dataclass(frozen=True)
class DnfBatch:
    """`count` formulas in disjunctive normal form, as flat arrays. A cell is one distinct literal of one clause."""

    count: int
    formula_indices: Rows
    hazards: Floats
    vetoes: Mask
    cell_clauses: Rows
    cell_literals: Indices
    """Twice the event id, plus 1 if the literal is negated."""
    cell_costs: Floats

    def with_cells(self, mask: Mask) -> DnfBatch:
        """Return the batch with only the cells that `mask` selects."""
        selected = mask.nonzero()[0]
        cells = self.cell_clauses[selected], self.cell_literals[selected], self.cell_costs[selected]
        return DnfBatch(self.count, self.formula_indices, self.hazards, self.vetoes, *cells)

    def with_clauses(self, mask: Mask) -> DnfBatch:
        """Return the batch with only the clauses that `mask` selects, renumbered, and their cells."""
        selected = mask.nonzero()[0]
        if len(selected) == len(mask):
            return self
        rest = self.with_cells(mask[self.cell_clauses])
        cells = (mask.cumsum() - 1)[rest.cell_clauses], rest.cell_literals, rest.cell_costs
        return DnfBatch(
            self.count, self.formula_indices[selected], self.hazards[selected], self.vetoes[selected], *cells
        )

    def group_cells(self) -> tuple[Rows, Rows]:
        """Group the cells by formula and event. Return the first cell of each group, and each cell's group index."""
        return group_rows([self.formula_indices[self.cell_clauses], self.cell_literals >> 1], len(self.cell_clauses))

    def hash_clauses(self) -> NDArray[np.uint64]:
        """Return a 64-bit hash of each clause's literals and veto flag."""
        hashes = self.vetoes.astype(np.uint64)
        np.add.at(hashes, self.cell_clauses, _mix_bits(self.cell_literals))
        return hashes


class _ExpansionRound(NamedTuple):
    """What one round of expansion needs in order to combine the results of the next round."""

    solved: TotalHazards
    formula_indices: Rows
    """The formula index of each component."""
    distinct_indices: Rows
    """The index of each component among the distinct components."""
    pivot_costs: Floats


def count_models(formulas: DnfBatch, deadline: Deadline, split_depth: int = 0) -> TotalHazards:
    """Return the proof and veto hazards of each of `formulas`, by weighted model counting.

    A large batch is split in two recursively; `split_depth` is the depth of that recursion.

    Raises:
        InferenceTimeoutError: If `deadline` expires, or the open subproblems exceed their limit.
    """
    rounds: list[_ExpansionRound] = []
    pending_count = 0
    while True:
        result, formulas, cell_groups = _simplify_formulas(formulas)
        if not len(formulas.formula_indices):
            break
        pending_count += formulas.count
        if deadline.has_expired or pending_count > _MAX_PENDING_FORMULAS:
            raise InferenceTimeoutError
        if (
            len(formulas.cell_clauses) > _MAX_BATCH_CELLS
            and formulas.formula_indices.min() < formulas.formula_indices.max()
        ):
            if split_depth == _MAX_SPLIT_DEPTH:
                raise InferenceTimeoutError(
                    f"exact inference exceeded its memory limit of {_MAX_SPLIT_DEPTH} nested batches of "
                    f"{_MAX_BATCH_CELLS:,} literals"
                )
            middle = (formulas.formula_indices.min() + formulas.formula_indices.max()) // 2
            for half in (formulas.formula_indices <= middle, formulas.formula_indices > middle):
                result = result.add_hazards(count_models(formulas.with_clauses(half), deadline, split_depth + 1))
            break
        formula_indices, distinct_indices, formulas = _split_components(formulas, *cell_groups)
        pivot_costs, formulas = _expand_on_pivots(formulas)
        rounds.append(_ExpansionRound(result, formula_indices, distinct_indices, pivot_costs))
    for solved, formula_indices, distinct_indices, pivot_costs in reversed(rounds):
        components = _combine_branches(result, pivot_costs).take_rows(distinct_indices)
        result = solved.add_hazards(
            TotalHazards(*(sum_by_group(formula_indices, part, len(solved.hazards)) for part in components))
        )
    return result


def _mix_bits(numbers: Array) -> NDArray[np.uint64]:
    """Hash the 64-bit `numbers` with the SplitMix64 finalizer, in which each output bit depends on all input bits."""
    bits = numbers.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _simplify_formulas(formulas: DnfBatch) -> tuple[TotalHazards, DnfBatch, tuple[Rows, Rows]]:
    """Solve the clauses that share no event. Return their result, the other clauses, and their `group_cells`."""
    solved = TotalHazards.make_zeros(formulas.count)
    while True:
        first_rows, groups = formulas.group_cells()
        clause_count = len(formulas.formula_indices)
        is_single_use = np.bincount(groups)[groups] == 1
        if is_single_use.any():
            costs = sum_by_group(formulas.cell_clauses, np.where(is_single_use, formulas.cell_costs, 0.0), clause_count)
            hazards = np.where(costs > 0, complement_cost(complement_cost(formulas.hazards) + costs), formulas.hazards)
            formulas = replace(formulas, hazards=hazards).with_cells(~is_single_use)
        has_shared_event = np.zeros(clause_count, dtype=bool)
        has_shared_event[formulas.cell_clauses] = True
        interleaved_hazards = sum_by_group(
            2 * formulas.formula_indices + formulas.vetoes,
            np.where(has_shared_event, 0.0, formulas.hazards),
            2 * formulas.count,
        )
        solved = solved.add_hazards(TotalHazards(interleaved_hazards[::2], interleaved_hazards[1::2]))
        if has_shared_event.any():
            has_shared_event &= np.isfinite(solved.vetoes)[formulas.formula_indices]
            has_shared_event &= np.isfinite(solved.hazards)[formulas.formula_indices] | formulas.vetoes
        formulas = _merge_equal_clauses(formulas.with_clauses(has_shared_event))
        if not len(formulas.formula_indices) or len(formulas.cell_clauses) == len(groups):
            return solved, formulas, (first_rows, groups)


def _merge_equal_clauses(formulas: DnfBatch) -> DnfBatch:
    """Return `formulas` with the clauses of a formula that have the same literals merged, by adding their hazards."""
    clause_count = len(formulas.formula_indices)
    if not clause_count:
        return formulas
    first_rows, groups = group_rows(
        [_mix_bits(formulas.hash_clauses()) + formulas.formula_indices.view(np.uint64)], clause_count
    )
    if len(first_rows) == clause_count:
        return formulas
    mask = np.zeros(clause_count, dtype=bool)
    mask[first_rows] = True
    return replace(formulas, hazards=sum_by_group(groups, formulas.hazards, len(first_rows))[groups]).with_clauses(mask)


def label_components(left: Rows, right: Rows, node_count: int) -> Rows:
    """Return the smallest node in the connected component of each node, for the edges `(left[i], right[i])`."""
    labels = np.arange(node_count)
    while (is_unmerged := left != right).any():
        left, right = left[is_unmerged], right[is_unmerged]
        np.minimum.at(labels, np.maximum(left, right), np.minimum(left, right))
        while ((parent_labels := labels[labels]) != labels).any():
            labels = parent_labels
        left, right = labels[left], labels[right]
    return labels


def _split_components(formulas: DnfBatch, first_rows: Rows, groups: Rows) -> tuple[Rows, Rows, DnfBatch]:
    """Split `formulas` into independent components, given the result of `group_cells`, and deduplicate them.

    Returns:
        Each component's formula index, its index among the distinct components, and those as a new batch.
    """
    clause_count = len(formulas.formula_indices)
    labels = label_components(formulas.cell_clauses, formulas.cell_clauses[first_rows][groups], clause_count)
    is_root = labels == np.arange(clause_count)
    formula_indices, components = formulas.formula_indices[is_root], (is_root.cumsum() - 1)[labels]
    hashes = np.zeros(len(formula_indices), dtype=np.uint64)
    np.add.at(hashes, components, _mix_bits(_mix_bits(formulas.hash_clauses()) + formulas.hazards.view(np.uint64)))
    representatives, distinct_indices = group_rows([hashes], len(formula_indices))
    clause_distinct_indices = distinct_indices[components]
    distinct_formulas = replace(formulas, count=len(representatives), formula_indices=clause_distinct_indices)
    return (
        formula_indices,
        distinct_indices,
        distinct_formulas.with_clauses(representatives[clause_distinct_indices] == components),
    )


def _expand_on_pivots(formulas: DnfBatch) -> tuple[Floats, DnfBatch]:
    """Apply one Shannon expansion to each formula, on a literal of its most frequent event.

    Returns:
        The cost of each pivot literal, and a batch of all formulas with the pivot true, then all with it false.
    """
    first_rows, groups = formulas.group_cells()
    cell_formulas = formulas.formula_indices[formulas.cell_clauses]
    # A fixed hash breaks ties. It tends to split a chain near its middle, and gives branches equal components.
    tie_breakers = (_mix_bits(formulas.cell_literals[first_rows] >> 1) >> np.uint64(32)).view(np.int64)
    scores = np.bincount(groups) << 32 | tie_breakers
    best = np.zeros(formulas.count, dtype=np.int64)
    np.maximum.at(best, cell_formulas[first_rows], scores)
    best_cells = first_rows[scores == best[cell_formulas[first_rows]]]
    pivots = np.empty(formulas.count, dtype=np.intp)
    pivots[cell_formulas[best_cells]] = best_cells
    difference = formulas.cell_literals ^ formulas.cell_literals[pivots][cell_formulas]
    others, branches = formulas.with_cells(difference > 1), []
    for falsified in (1, 0):
        mask = np.ones(len(formulas.formula_indices), dtype=bool)
        mask[formulas.cell_clauses[difference == falsified]] = False
        branches.append(others.with_clauses(mask))
    true_branch, false_branch = branches
    return formulas.cell_costs[pivots], DnfBatch(
        2 * formulas.count,
        np.concatenate([true_branch.formula_indices, false_branch.formula_indices + formulas.count]),
        np.concatenate([true_branch.hazards, false_branch.hazards]),
        np.concatenate([true_branch.vetoes, false_branch.vetoes]),
        np.concatenate([true_branch.cell_clauses, false_branch.cell_clauses + len(true_branch.formula_indices)]),
        np.concatenate([true_branch.cell_literals, false_branch.cell_literals]),
        np.concatenate([true_branch.cell_costs, false_branch.cell_costs]),
    )


def _combine_branches(branches: TotalHazards, pivot_costs: Floats) -> TotalHazards:
    """Return the result of each formula from `branches`, the results of the batch that `_expand_on_pivots` made."""
    costs = np.stack([pivot_costs, complement_cost(pivot_costs)])
    hazards, vetoes = (part.reshape(2, -1) for part in branches)

    def sum_branches(branch_costs: Floats) -> Floats:
        """Return the cost of the sum of two probabilities, given as the two rows of `branch_costs`."""
        return -np.logaddexp(-branch_costs[0], -branch_costs[1])

    def normalize_to_hazard(true_cost: Floats, false_cost: Floats) -> Floats:
        """Return the hazard of `p / (p + q)`, where `p` has the cost `true_cost` and `q` the cost `false_cost`."""
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(true_cost), 0.0, np.logaddexp(0.0, false_cost - true_cost))

    no_veto_costs = costs + vetoes
    return TotalHazards(
        normalize_to_hazard(
            sum_branches(no_veto_costs + complement_cost(hazards)), sum_branches(no_veto_costs + hazards)
        ),
        normalize_to_hazard(sum_branches(costs + complement_cost(vetoes)), sum_branches(no_veto_costs)),
    )
