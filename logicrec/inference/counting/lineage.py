"""Lineage: the uncertain facts and rule choices that an answer depends on.

A probability p is stored as its cost, -log(p), or as its hazard, -log(1 - p). For independent events, costs add
over a conjunction and hazards over a disjunction. Both keep their relative accuracy near 0 and near 1.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats, Mask, expand_ranges
from logicrec.common.noisy_or import compute_noisy_or
from logicrec.inference.errors import check_row_limit
from logicrec.inference.joins import Rows


def complement_cost(cost: Floats) -> Floats:
    """Return `-log(1 - exp(-cost))`, which converts a cost to a hazard and a hazard to a cost."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.log1p(1.0 / np.expm1(np.abs(cost)))


def sum_by_group(groups: Rows, terms: Floats, group_count: int) -> Floats:
    """Return the sum of `terms` for each of `group_count` groups, given the group index of each term in `groups`."""
    return np.bincount(groups, terms, group_count).astype(np.float64, copy=False)


class EventSet:
    """One random event for each row of a table. Row -1 is an impossible event.

    By default the events are independent. Events with a `definition` are formulas over other events, and their costs
    are NaN until first needed. For `opaque` events, which come from ProbLog, only the marginals are known.
    """

    def __init__(self, hazards: Floats, definition: Sequence[Clauses] = (), opaque: bool = False) -> None:
        hazards = np.append(hazards, 0.0)
        self.costs = np.stack([complement_cost(hazards), hazards])
        """Row 0 holds the cost of each event, and row 1 the cost of its negation."""
        self.definition, self.opaque = tuple(definition), opaque
        self._roots = collect_roots(self.definition)

    def __len__(self) -> int:
        return self.costs.shape[1] - 1

    @classmethod
    def from_clauses(cls, blocks: Iterable[Clauses], event_count: int) -> EventSet:
        """Return `event_count` events, of which event `i` is true if `blocks` prove head `i` and do not veto it."""
        return cls(np.full(event_count, np.nan), [block.with_explicit_choices() for block in blocks])

    @property
    def roots(self) -> frozenset[EventSet]:
        """The event sets without a definition that these events depend on."""
        return self._roots if self.definition else frozenset([self])


class EventCondition(NamedTuple):
    """For each grounding, the row of the event in `events` that must be true, or false if `negated`."""

    events: EventSet
    rows: Rows
    negated: bool = False

    def take_rows(self, rows: Rows | Mask) -> EventCondition:
        """Return the condition for the groundings that the indices or the mask `rows` select."""
        return EventCondition(self.events, self.rows[rows], self.negated)


@dataclass(frozen=True, eq=False)
class Clauses:
    """Ground instances of one rule. Each proves its head, or vetoes it, if its conditions and its own choice hold.

    The choices are independent, and `hazards` holds their hazards.
    """

    head_indices: Rows
    """The index of the ground head of each instance, in ascending order."""
    hazards: Floats
    conditions: tuple[EventCondition, ...] = ()
    veto: bool = False

    def __len__(self) -> int:
        return len(self.head_indices)

    def take_rows(self, rows: Rows | Mask, head_indices: Rows | None = None) -> Clauses:
        """Return the instances that `rows` selects, with new `head_indices` if those are given."""
        conditions = tuple(condition.take_rows(rows) for condition in self.conditions)
        return Clauses(
            self.head_indices[rows] if head_indices is None else head_indices, self.hazards[rows], conditions, self.veto
        )

    def find_ranges(self, head_indices: Rows) -> tuple[Rows, Rows]:
        """Return the first row and the number of instances for each of `head_indices`."""
        starts = self.head_indices.searchsorted(head_indices)
        return starts, self.head_indices.searchsorted(head_indices, side="right") - starts

    def select_heads(self, head_indices: Rows) -> Clauses:
        """Return the instances of `head_indices`, with each head renumbered to its position in that array."""
        starts, counts = self.find_ranges(head_indices)
        check_row_limit(int(counts.sum()), "a lineage")
        indices, rows = expand_ranges(starts, counts)
        return self.take_rows(rows, indices)

    def with_explicit_choices(self) -> Clauses:
        """Return equivalent clauses whose choices are conditions, so that copies of an instance share one choice."""
        if np.isinf(self.hazards).all():
            return self
        choices = EventCondition(EventSet(self.hazards), np.arange(len(self)))
        return replace(self, hazards=np.full(len(self), np.inf), conditions=(*self.conditions, choices))


def reassign_heads(blocks: Iterable[Clauses], head_indices: Rows) -> list[Clauses]:
    """Return `blocks` with new heads, each sorted by head. `head_indices` covers the instances of all in order."""
    reassigned, offset = [], 0
    for block in blocks:
        block_heads = head_indices[offset : (offset := offset + len(block))]
        order = block_heads.argsort(kind="stable")
        reassigned.append(block.take_rows(order, block_heads[order]))
    return reassigned


def collect_roots(blocks: Iterable[Clauses]) -> frozenset[EventSet]:
    """Return the event sets without a definition that the conditions of `blocks` depend on."""
    return frozenset().union(*(condition.events.roots for block in blocks for condition in block.conditions))


class TotalHazards(NamedTuple):
    """The result of model counting for each head. The results of independent lineages add."""

    hazards: Floats
    """The hazard of a proof, given that no veto fires."""
    vetoes: Floats
    """The hazard of a veto."""

    @classmethod
    def make_zeros(cls, head_count: int) -> TotalHazards:
        """Return the result for `head_count` heads that have no proof and no veto."""
        return cls(np.zeros(head_count), np.zeros(head_count))

    def add_hazards(self, other: TotalHazards) -> TotalHazards:
        """Return the result for the union of this lineage and the independent lineage `other`."""
        return TotalHazards(self.hazards + other.hazards, self.vetoes + other.vetoes)

    def take_rows(self, rows: Rows) -> TotalHazards:
        """Return the results of the heads `rows`."""
        return TotalHazards(self.hazards[rows], self.vetoes[rows])

    def set_rows(self, rows: Rows | slice, other: TotalHazards) -> None:
        """Overwrite the results of the heads `rows` with `other`, in place."""
        self.hazards[rows], self.vetoes[rows] = other

    @property
    def probabilities(self) -> Floats:
        """The probability that each head is proved and not vetoed."""
        return compute_noisy_or(self.hazards, self.vetoes)

    @property
    def net_hazards(self) -> Floats:
        """The hazard of being proved and not vetoed."""
        return np.where(self.vetoes > 0, complement_cost(complement_cost(self.hazards) + self.vetoes), self.hazards)
