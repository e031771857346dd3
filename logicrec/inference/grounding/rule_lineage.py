"""The lineage of a theory's predictions: the ground rule instances and uncertain facts that prove each example.

A body is split into parts that share only head variables, and each part is grounded once for each distinct value
of the head variables that it uses. Examples that agree on all parts are solved once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.common.noisy_or import to_hazard
from logicrec.data.symbols import Column
from logicrec.inference.counting.lineage import (
    Clauses,
    EventCondition,
    EventSet,
    TotalHazards,
    collect_roots,
    sum_by_group,
)
from logicrec.inference.counting.solver import solve_clauses
from logicrec.inference.errors import check_row_limit
from logicrec.inference.grounding.arithmetic import ArithmeticEvaluationError
from logicrec.inference.grounding.bindings import Bindings
from logicrec.inference.grounding.body_modes import BodyStep, analyze_body, collect_variables
from logicrec.inference.grounding.grounder import AnswerSource, BodyGrounder, project_bindings
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.joins import Rows, group_rows
from logicrec.logic.terms import Rule, Var

_MAX_BATCH_ROWS = 400_000
_FACTORING_THRESHOLD = 2000


class _BodyPart(NamedTuple):
    """The groundings of body literals that are connected by non-head variables and read uncertain facts."""

    keys: Rows
    """The head index in `clauses` of each example, or -1 if the rule does not apply to it."""
    clauses: Clauses
    """Their `hazards` are multipliers: the label's hazard if this part binds the label, and otherwise 1."""


@dataclass(frozen=True, eq=False)
class Lineage:
    """The ground instances of one rule for a list of examples."""

    multiplicities: Floats
    """For each example, the number of groundings of the certain parts; for a variable label, their summed hazard."""
    parts: tuple[_BodyPart, ...]
    """The parts that read uncertain facts."""
    probability: float | None
    """The rule's probability, unless it is a variable."""
    veto: bool

    def with_probability(self, probability: float) -> "Lineage":
        """Return this lineage with the rule label `probability`. Raises `ValueError` if the label is a variable."""
        if self.probability is None:
            raise ValueError(f"cannot set probability={probability}: the rule's label is a variable")
        return replace(self, probability=probability)

    @property
    def hazards(self) -> Floats:
        """For each example, the summed hazard of the rule's choices over the groundings of the certain parts."""
        return (
            self.multiplicities
            if self.probability is None
            else _multiply_hazards(self.multiplicities, to_hazard(self.probability))
        )

    @property
    def roots(self) -> frozenset[EventSet]:
        """The event sets without a definition that this lineage depends on."""
        return collect_roots(part.clauses for part in self.parts)

    def count_instances(self, examples: Rows) -> Floats:
        """Return the number of clauses that `expand_clauses` would produce for each of the indices `examples`."""
        counts = [part.clauses.find_ranges(part.keys[examples])[1] for part in self.parts]
        return np.prod(counts, axis=0, dtype=np.float64)

    def expand_clauses(self, examples: Rows) -> Clauses:
        """Return the cross product of the parts for the indices `examples`. Head `i` of the result is `examples[i]`."""
        block = Clauses(np.arange(len(examples)), self.hazards[examples], (), self.veto)
        for part in self.parts:
            inner = part.clauses.select_heads(part.keys[examples][block.head_indices])
            outer = block.take_rows(inner.head_indices)
            hazards = _multiply_hazards(outer.hazards, inner.hazards)
            block = Clauses(outer.head_indices, hazards, outer.conditions + inner.conditions, self.veto)
        return block

    def collapse_parts(self) -> "Lineage":
        """Return an equivalent lineage with one event for each part and example, if the rule has probability 1.

        Such a rule is the conjunction of its parts, so their cross product is not needed.
        """
        if self.probability != 1.0 or len(self.parts) < 2:
            return self
        parts = []
        for keys, clauses in self.parts:
            head_indices = np.unique(clauses.head_indices)
            if len(head_indices) < len(clauses):
                part_events = EventSet.from_clauses(
                    [replace(clauses, hazards=np.full(len(clauses), np.inf))], head_indices[-1] + 1
                )
                clauses = Clauses(
                    head_indices, np.ones(len(head_indices)), (EventCondition(part_events, head_indices),)
                )
            parts.append(_BodyPart(keys, clauses))
        return replace(self, parts=tuple(parts))


def _multiply_hazards(left: Floats, right: Floats) -> Floats:
    """Return `left * right`, with `0 * inf` defined as 0."""
    with np.errstate(invalid="ignore"):
        return np.fmax(left * right, 0.0)


def build_lineage(
    source: AnswerSource,
    codec: ValueCodec,
    rule: Rule,
    examples: Sequence[Column],
    example_count: int,
) -> Lineage:
    """Return the lineage of `rule` for `examples`, which has one column for each argument of the head.

    A body literal of the head's predicate does not match the example being scored.
    """
    grounder = BodyGrounder(source, codec, rule.head)
    start = grounder.unify_terms(rule.head.args, examples, example_count)
    steps = analyze_body(rule.body, frozenset(start.columns))
    try:
        return _ground_parts(grounder, rule, _partition_steps(steps, start), start, example_count)
    except ArithmeticEvaluationError:  # One part may guard the arithmetic of another.
        return _ground_parts(grounder, rule, [list(steps)], start, example_count)


def _partition_steps(steps: Sequence[BodyStep], start: Bindings) -> list[list[BodyStep]]:
    """Group `steps` by shared variables that `start` does not bind. Groups that only filter `start` come first."""
    groups: list[list[BodyStep]] = []
    for step in steps:
        local_variables = step.variables.difference(start.columns)
        linked = [group for group in groups if local_variables & collect_variables(group)]
        groups = [group for group in groups if group not in linked]
        groups.append(sorted([step, *(other for group in linked for other in group)], key=steps.index))
    return sorted(groups, key=lambda group: not collect_variables(group) <= start.columns.keys())


def _ground_parts(
    grounder: BodyGrounder,
    rule: Rule,
    groups: list[list[BodyStep]],
    start: Bindings,
    example_count: int,
) -> Lineage:
    """Return the lineage of `rule`, grounding each of `groups` once for each distinct value of its head variables."""
    probability = rule.probability
    is_label_pending = isinstance(probability, Var) and probability not in start.columns
    multiplicities, parts = np.zeros(example_count), []
    multiplicities[start.origin] = 1.0
    for steps in groups:
        used = collect_variables(steps)
        if any(step.literal.predicate == rule.head.predicate for step in steps):
            used = used.union(start.columns)
        if used >= start.columns.keys():
            keys, key_indices = start, np.arange(len(start))
        else:
            keys, key_indices = project_bindings(start, [var for var in start.columns if var in used])
        groundings = grounder.ground_steps(steps, keys, probability)
        factors = np.ones(len(groundings))
        if is_label_pending and probability in used:
            factors, is_label_pending = grounder.compute_choice_hazards(rule, groundings), False
        totals = sum_by_group(groundings.origin, factors, len(keys))[key_indices]
        if groundings.conditions:
            example_keys = np.full(example_count, -1)
            example_keys[start.origin] = key_indices
            parts.append(_BodyPart(example_keys, Clauses(groundings.origin, factors, groundings.conditions)))
            totals = np.sign(totals)
        multiplicities[start.origin] = _multiply_hazards(multiplicities[start.origin], totals)
        if not totals.all():
            start = start.take_rows(totals > 0)
        if not len(start):
            parts = []
            break
    if len(start) and (is_label_pending or probability in start.columns):
        multiplicities[start.origin] = _multiply_hazards(
            multiplicities[start.origin], grounder.compute_choice_hazards(rule, start)
        )
    for part in parts:
        part.keys[multiplicities == 0] = -1
    return Lineage(
        multiplicities, tuple(parts), None if isinstance(probability, Var) else probability, rule.head.negated
    )


def solve_lineages(lineages: Sequence[Lineage], example_count: int, deadline: Deadline) -> TotalHazards:
    """Return the total hazards for each example from `lineages`, the rules of one theory on the same examples."""
    result = TotalHazards.make_zeros(example_count)
    clusters: list[tuple[frozenset[EventSet], list[Lineage]]] = []
    for lineage in lineages:
        if not lineage.parts:
            result[lineage.veto][:] += lineage.hazards
            continue
        roots, members, independent_clusters = lineage.roots, [lineage], []
        for other_roots, others in clusters:
            if other_roots & roots or any(events.opaque for events in other_roots | roots):
                roots, members = roots | other_roots, others + members
            else:
                independent_clusters.append((other_roots, others))
        clusters = [*independent_clusters, (roots, members)]
    for _, members in clusters:
        result = result.add_hazards(_solve_cluster(members, example_count, deadline))
    return result


def _solve_cluster(lineages: list[Lineage], example_count: int, deadline: Deadline) -> TotalHazards:
    """Return the total hazards of `lineages` that may share facts. Examples with equal lineages are solved once."""
    signature_columns: list[Column] = []
    for lineage in lineages:
        multiplicities = (
            lineage.multiplicities.astype(np.int64) if lineage.probability is not None else lineage.multiplicities
        )
        signature_columns += [multiplicities, *(part.keys for part in lineage.parts)]
    representatives, example_groups = group_rows(signature_columns, example_count)
    sizes = np.sum([lineage.count_instances(representatives) for lineage in lineages], axis=0)
    if sizes.sum() > _FACTORING_THRESHOLD:
        lineages = [lineage.collapse_parts() for lineage in lineages]
        sizes = np.sum([lineage.count_instances(representatives) for lineage in lineages], axis=0)
    check_row_limit(sizes.max(initial=0), "one example")
    batches = (sizes.cumsum() - sizes) // _MAX_BATCH_ROWS
    result = TotalHazards.make_zeros(len(representatives))
    for low, high in pairwise([0, *(np.diff(batches).nonzero()[0] + 1).tolist(), len(representatives)]):
        blocks = [lineage.expand_clauses(representatives[low:high]) for lineage in lineages]
        result.set_rows(slice(low, high), solve_clauses(blocks, high - low, deadline))
    return result.take_rows(example_groups)
