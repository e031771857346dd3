"""The residual error of the current rules, against which the next rule is scored."""

from collections.abc import Sequence

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.noisy_or import from_hazard
from logicrec.inference.counting.lineage import EventSet, sum_by_group
from logicrec.inference.grounding.rule_lineage import Lineage
from logicrec.inference.joins import Rows, group_rows
from logicrec.learning.accuracy.fact_source import FactMatches
from logicrec.learning.accuracy.scores import EPSILON, ConfusionCounts

_MAX_GROUNDINGS = 10_000
_Likelihoods = tuple[Rows, Floats, Floats]


class Residuals:
    """Each example's remaining error, and the probabilities of facts conditioned on the failure of all current rules.

    A new rule matters only where the earlier rules fail, and there their facts are less probable. Without this
    conditioning, a duplicate of an earlier rule would always seem to be the best addition.
    """

    def __init__(self, labels: Floats, failure_probabilities: Floats, lineages: Sequence[Lineage]) -> None:
        self.failure_probabilities = failure_probabilities
        """The probability that no rule proves each example."""
        self.gaps = np.maximum(labels - 1 + failure_probabilities, 0)
        """How far each prediction is below its label."""
        self.counts = ConfusionCounts.from_predictions(labels, 1 - failure_probabilities)
        self._likelihoods = _compute_failure_likelihoods(lineages, np.flatnonzero(failure_probabilities > EPSILON))

    def compute_posteriors(self, matches: FactMatches, examples: Rows) -> Floats:
        """Return the probability of each fact of `matches` given that no rule proves its example.

        `examples` has the example index of each lookup key.
        """
        if matches.facts is None or matches.facts.events not in self._likelihoods:
            return matches.probabilities
        keys, if_true, if_false = self._likelihoods[matches.facts.events]
        lookup_keys = examples[matches.origins] * (len(matches.facts.events) + 1) + matches.facts.rows
        indices = np.minimum(keys.searchsorted(lookup_keys), len(keys) - 1)
        true, false = matches.probabilities * if_true[indices], (1 - matches.probabilities) * if_false[indices]
        return np.where(
            keys[indices] == lookup_keys, true / np.maximum(true + false, EPSILON**2), matches.probabilities
        )


def _compute_failure_likelihoods(lineages: Sequence[Lineage], examples: Rows) -> dict[EventSet, _Likelihoods]:
    """Return, per relation, sorted (example, fact) keys and the relative likelihood that the example's proofs fail.

    There is one likelihood for the fact being true and one for false. Proofs count as independent apart from that fact.
    """
    parts: dict[EventSet, list[_Likelihoods]] = {}
    grounding_budget = float(_MAX_GROUNDINGS)
    for lineage in lineages:
        if not lineage.parts or (size := lineage.count_instances(examples).sum()) > grounding_budget:
            continue
        grounding_budget -= size
        example_indices, hazards, conditions = (
            (block := lineage.expand_clauses(examples)).head_indices,
            block.hazards,
            block.conditions,
        )
        probabilities = np.exp([-events.costs[int(negated)][rows] for events, rows, negated in conditions])
        is_first = np.ones(probabilities.shape, dtype=bool)
        for index, later in enumerate(conditions):
            for earlier in conditions[:index]:
                is_first[index] &= earlier.events is not later.events or earlier.rows != later.rows
        probabilities[~is_first | np.isnan(probabilities)] = 1
        proofs = from_hazard(hazards) * probabilities.prod(axis=0)
        for (events, rows, negated), condition_probabilities, first in zip(
            conditions, probabilities, is_first, strict=True
        ):
            used = np.flatnonzero(first & (rows >= 0))
            logs = np.log(np.maximum(1 - proofs[used] / np.maximum(condition_probabilities[used], EPSILON), EPSILON**2))
            keys = examples[example_indices[used]] * (len(events) + 1) + rows[used]
            if len(keys):
                parts.setdefault(events, []).append((keys, logs * (not negated), logs * negated))
    likelihoods: dict[EventSet, _Likelihoods] = {}
    for events, updates in parts.items():
        keys, if_true, if_false = map(np.concatenate, zip(*updates, strict=True))
        first_indices, groups = group_rows([keys], len(keys))
        if_true, if_false = (
            sum_by_group(groups, if_true, len(first_indices)),
            sum_by_group(groups, if_false, len(first_indices)),
        )
        larger = np.maximum(if_true, if_false)
        likelihoods[events] = keys[first_indices], np.exp(if_true - larger), np.exp(if_false - larger)
    return likelihoods
