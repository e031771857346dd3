"""The proof of one prediction: the ground instances of a theory's rules, and the share of each in the probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logicrec.common.deadline import Deadline
from logicrec.common.noisy_or import apply_vetoes, from_hazard, to_hazard
from logicrec.inference.counting.dnf import label_components
from logicrec.inference.counting.lineage import Clauses, collect_roots, reassign_heads
from logicrec.inference.counting.solver import EventNumbering, iterate_root_events, solve_clauses
from logicrec.inference.engine.engine import Engine
from logicrec.inference.grounding.bindings import Bindings
from logicrec.inference.grounding.grounder import BodyGrounder
from logicrec.inference.grounding.program_analysis import get_body_predicates
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.joins import Rows, group_rows
from logicrec.logic.terms import Literal, Rule, Term, Var


@dataclass(frozen=True)
class RuleInstance:
    """One grounding of a rule."""

    rule: int
    """The rule's index in the theory."""
    body: tuple[Literal, ...]
    """The body, ground except for variables that are local to a negation."""
    probability: float
    """The value of the rule's probability label in this grounding."""
    firing_probability: float
    """`probability` times the probability that the body holds."""
    values: dict[Var, Term]

    @property
    def facts(self) -> tuple[Literal, ...]:
        """The body without its comparisons and arithmetic."""
        return tuple(literal for literal in self.body if not literal.is_infix)


class InstanceGroup(NamedTuple):
    """Rule instances that are independent of those of every other group, in descending order of firing probability."""

    instances: tuple[RuleInstance, ...]
    hazard: float
    """The group's term in `-log(1 - P)` before vetoes; infinite if the group makes the example certain."""
    share: float
    """`hazard` divided by the total. If any hazards are infinite, those groups have equal shares that sum to 1."""


class VetoGroup(NamedTuple):
    """The instances of one rule with a negative head."""

    instances: tuple[RuleInstance, ...]
    factor: float
    """The ratio of the probability with this veto to that without it, both with the preceding vetoes applied."""


class Proof(NamedTuple):
    """The probability of an example before and after vetoes, with the instances that prove it and that veto it."""

    probability: float
    before_vetoes: float
    groups: tuple[InstanceGroup, ...]
    """In descending order of share."""
    vetoes: tuple[VetoGroup, ...]


class _GroundedRule(NamedTuple):
    """The instances of one rule that have a positive probability, as clauses for counting and as objects."""

    clauses: Clauses
    instances: list[RuleInstance]


def prove(engine: Engine, rules: Sequence[Rule], example: Sequence[str]) -> Proof:
    """Return the proof of one example under a theory.

    Instances that share an uncertain fact form one group, and the others are grouped by rule.

    Args:
        engine: The engine over the background knowledge.
        rules: The theory: rules and vetoes of one target predicate.
        example: The canonical text of each argument of the target.

    Raises:
        UnsupportedProgramError: If the engine cannot ground a rule.
        LimitError: If inference exceeds a limit of time or size.
    """
    codec = ValueCodec(engine.symbols)
    columns = list(map(codec.make_constant_column, example))
    grounded_rules = [_ground_rule(engine, codec, index, rule, example) for index, rule in enumerate(rules)]
    proving_rules = [grounded for grounded in grounded_rules if grounded.instances and not grounded.clauses.veto]
    applied_rules = [rule for rule in rules if not rule.head.negated]

    def predict_example() -> float:
        """Return the probability of the example under the current `applied_rules`."""
        return float(engine.predict_examples(applied_rules, columns, codec, recursive=False)[0])

    is_conditioned = engine.is_affected_by_evidence(
        get_body_predicates(literal for rule in rules for literal in rule.body)
    )
    if is_conditioned or any(events.opaque for events in collect_roots(grounded.clauses for grounded in proving_rules)):
        # The dependence between these instances is unknown to the engine, so they form one group.
        parts = [
            (
                [instance for grounded in proving_rules for instance in grounded.instances],
                float(to_hazard(predict_example())),
            )
        ]
    else:
        parts = _group_instances(proving_rules, Deadline(engine.budget))
    total_hazard = sum((hazard for _, hazard in parts), 0.0)
    certain_count = sum(hazard == np.inf for _, hazard in parts)
    groups = [
        InstanceGroup(
            _sort_instances(instances),
            hazard,
            (hazard == np.inf) / certain_count if certain_count else hazard / total_hazard,
        )
        for instances, hazard in sorted(parts, key=lambda part: -part[1])
        if hazard > 0
    ]
    probability = before_vetoes = float(from_hazard(total_hazard))
    vetoes = []
    for rule, (clauses, instances) in zip(rules, grounded_rules, strict=True):
        if rule.head.negated and instances:
            applied_rules.append(rule)
            factor = (
                predict_example() / probability
                if clauses.conditions and probability
                else float(apply_vetoes(1.0, clauses.hazards.sum()))
            )
            vetoes.append(VetoGroup(_sort_instances(instances), factor))
            probability *= factor
    return Proof(probability, before_vetoes, tuple(groups), tuple(vetoes))


def _sort_instances(instances: list[RuleInstance]) -> tuple[RuleInstance, ...]:
    """Return `instances` in descending order of firing probability."""
    return tuple(sorted(instances, key=lambda instance: -instance.firing_probability))


def _ground_rule(
    engine: Engine, codec: ValueCodec, rule_index: int, rule: Rule, example: Sequence[str]
) -> _GroundedRule:
    """Return the instances of `rule` for `example` whose firing probability is positive."""
    grounder = BodyGrounder(engine, codec, rule.head)
    start = grounder.unify_terms(rule.head.args, list(map(codec.make_constant_column, example)), 1)
    groundings = grounder.ground_body(rule.body, start, rule.probability)
    hazards = grounder.compute_choice_hazards(rule, groundings) if len(groundings) else np.zeros(0)
    choice_probabilities = (
        from_hazard(hazards) if isinstance(rule.probability, Var) else np.full(len(groundings), rule.probability)
    )
    firing_probabilities = choice_probabilities * _compute_body_probabilities(groundings, engine.budget)
    possible_rows = firing_probabilities.nonzero()[0]
    groundings, instances = groundings.take_rows(possible_rows), []
    for substitution, choice_probability, firing_probability in zip(
        groundings.decode_substitutions(codec),
        choice_probabilities[possible_rows].tolist(),
        firing_probabilities[possible_rows].tolist(),
        strict=True,
    ):
        body = tuple([literal.substitute(substitution) for literal in rule.body])
        instances.append(RuleInstance(rule_index, body, choice_probability, firing_probability, substitution))
    return _GroundedRule(
        Clauses(groundings.origin, hazards[possible_rows], groundings.conditions, rule.head.negated), instances
    )


def _compute_body_probabilities(groundings: Bindings, timeout: float) -> np.ndarray:
    """Return the probability that the body holds in each of `groundings`.

    If the conditions include answers of ProbLog, whose joint distribution is unknown, return their least marginal.
    """
    if len(groundings.conditions) > 1 and any(root.opaque for c in groundings.conditions for root in c.events.roots):
        marginals = [
            Bindings({}, groundings.origin, (condition,)).compute_probabilities(timeout)
            for condition in groundings.conditions
        ]
        return np.min(marginals, axis=0)
    return groundings.compute_probabilities(timeout)


def _group_instances(proving_rules: list[_GroundedRule], deadline: Deadline) -> list[tuple[list[RuleInstance], float]]:
    """Partition the instances of `proving_rules` into independent groups, and return each group with its hazard."""
    instances = [instance for grounded in proving_rules for instance in grounded.instances]
    labels = _label_components([grounded.clauses for grounded in proving_rules], len(instances))
    is_singleton = np.bincount(labels)[labels] == 1
    rule_labels = np.array([-1 - instance.rule for instance in instances], dtype=np.intp)
    first_rows, groups = group_rows([np.where(is_singleton, rule_labels, labels)], len(instances))
    blocks = reassign_heads((clauses for clauses, _ in proving_rules), groups)
    members: list[list[RuleInstance]] = [[] for _ in first_rows]
    for instance, group in zip(instances, groups.tolist(), strict=True):
        members[group].append(instance)
    parts = list(zip(members, solve_clauses(blocks, len(first_rows), deadline).hazards.tolist(), strict=True))
    return sorted(parts, key=lambda part: part[0][0].rule)


def _label_components(blocks: list[Clauses], instance_count: int) -> Rows:
    """Return a label for each clause of `blocks`, equal for clauses that shared uncertain facts connect."""
    numbering, edges, offset = EventNumbering(), [np.empty((2, 0), dtype=np.intp)], 0
    for block in blocks:
        for events, rows, _ in block.conditions:
            for indices, root, root_rows in iterate_root_events(events, rows):
                edges.append(np.stack([indices + offset, numbering.assign_ids(root, root_rows)]))
        offset += len(block)
    instance_indices, facts = np.concatenate(edges, axis=1)
    first_rows, groups = group_rows([facts], len(facts))
    return label_components(instance_indices, instance_indices[first_rows][groups], instance_count)
