"""Beam search for the bodies that would raise the penalised log-likelihood most.

A new rule changes the log-likelihood of the negative examples by its hazard times its *exposure*, the number of its
groundings on them, whatever the other rules are. So the refinements of a body are reduced once to their exposures and
their groundings on the positive examples, and later searches score them again without a join.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.common.noisy_or import from_hazard
from logicrec.common.progress import log
from logicrec.inference.joins import Rows
from logicrec.learning.accuracy.beam_search import make_body_key
from logicrec.learning.accuracy.coverage import CoverageEstimator, GroundedBody, RefinementStep
from logicrec.learning.accuracy.exact_predictor import Literals
from logicrec.learning.accuracy.residuals import Residuals
from logicrec.learning.accuracy.scores import EPSILON
from logicrec.learning.accuracy.task import LearningTask
from logicrec.learning.likelihood.options import LikelihoodOptions
from logicrec.learning.likelihood.weights import MAX_RULE_HAZARD, compute_log_probabilities, compute_odds_against
from logicrec.learning.refinement import has_redundant_literal
from logicrec.logic.terms import Literal

_MAX_ROWS = 20_000
_MIN_CONSTANTS = 64
_CACHED_POSITIVES = 200_000
_NEWTON_STEPS = 3
_MAX_STALLED_LEVELS = 3
"""The search stops after this many consecutive body lengths without a better rule."""


class LiteralRole(Enum):
    """What a literal adds to a body. The beam has a quota for each role."""

    TEST = auto()
    """It introduces no variable."""
    BRIDGE = auto()
    """It introduces a variable, so it may be useful only with the next literal."""
    REDUNDANT_BRIDGE = auto()
    """A bridge that the body implies. It ends no rule, since powers of grounding counts generalise poorly."""


class BaseTheory(NamedTuple):
    """A theory to which a candidate rule may be added."""

    hazards: Floats
    """`-log(1 - P)` of each example."""
    score_change: float
    """The score of this theory minus that of the current one."""


class Candidate(NamedTuple):
    """A rule body with estimates of its effect on the theory."""

    body: Literals
    net_gain: float
    """The increase of the score, minus the cost of the new literals."""
    weight: float
    upper_bound: float
    """The net gain if a refinement predicted all positive examples of `body` with certainty, and no negative one."""
    role: LiteralRole
    """The role of the last literal."""


class _Refinements(NamedTuple):
    """The refinements of `body` that cover a positive example."""

    body: GroundedBody
    steps: dict[Literal, RefinementStep]
    roles: list[LiteralRole]
    positives: Rows
    """The indices of the examples of `body` that have a positive label."""
    positive_weights: Floats
    """Their labels, times their sampling weights."""
    counts: Floats
    """The expected numbers of groundings `[steps, positives]`."""
    exposures: Floats
    """The expected numbers of groundings on the negative examples and pseudo-examples."""
    positive_scale: float
    """The largest sampling weight of a positive example. Gains by chance are inflated by this factor."""


def collect_prefixes(bodies: Iterable[Literals]) -> dict[Literals, None]:
    """Return the distinct non-empty prefixes of `bodies`, in order. Each is one literal that the theory pays for."""
    return dict.fromkeys(body[:length] for body in bodies for length in range(1, len(body) + 1))


class CandidateSearch:
    """The searches for the successive rules of `task`, which share a cache of refinements."""

    def __init__(self, task: LearningTask, options: LikelihoodOptions) -> None:
        self._task, self._options, self._labels = task, options, task.examples.labels
        self._coverage = CoverageEstimator(task, _MAX_ROWS, _MIN_CONSTANTS)
        self._residuals = Residuals(self._labels, np.ones(len(self._labels)), ())
        cache_size = int(np.clip(_CACHED_POSITIVES // max(1, int(np.count_nonzero(self._labels))), 32, 512))
        self._get_refinements = lru_cache(cache_size)(self._list_refinements)
        self.cut_by_length = False
        """Whether the length limit stopped the last search while a body could still improve."""
        self.has_matched_positive = False
        """Whether any fact that the modes allow has matched a positive example."""

    def list_first_literals(self) -> list[Literal]:
        """Return the literals that may start a body and hold for a positive example."""
        refinements = self._get_refinements(())
        return list(refinements.steps) if refinements else []

    def reselect_constants(self, hazards: Floats) -> bool:
        """Shortlist constants for the errors of the predictions `hazards`. Return `False` if none was ever omitted."""
        if self._coverage.has_omitted_constants:
            self._residuals = Residuals(self._labels, np.maximum(np.exp(-hazards), 2 * EPSILON), ())
            self._get_refinements.cache_clear()
        return self._coverage.has_omitted_constants

    def find_candidates(
        self, baselines: Mapping[Literals, list[BaseTheory]], literal_cost: float, deadline: Deadline
    ) -> list[Candidate]:
        """Return the scored bodies by descending net gain, which may be negative.

        `baselines` has, for the body of each current rule, the theories to which a refinement of it is added. The
        first of each list is the current theory. The search also refines every prefix of a current rule.
        """
        prefixes, candidates = collect_prefixes(baselines), list[Candidate]()
        beam: list[Literals] = [()]
        length, best_length, best_gain = 0, max(map(len, baselines)), -np.inf
        self.cut_by_length = False
        while beam and length < best_length + _MAX_STALLED_LEVELS:
            length += 1
            if length == self._options.length:
                self.cut_by_length = True
                break
            level = list[Candidate]()
            for body in beam:
                if not deadline.has_expired:
                    level += self._score_refinements(body, baselines, prefixes, literal_cost)
            level.sort(key=_make_sort_key)
            if level and level[0].net_gain > best_gain:
                best_length, best_gain = max(best_length, length), level[0].net_gain
            candidates += level
            promising = [candidate for candidate in level if candidate.upper_bound > max(best_gain, 0)]
            beam = self._select_beam(promising, [prefix for prefix in prefixes if len(prefix) == length], length == 1)
        return sorted(candidates, key=_make_sort_key)

    def _select_beam(self, candidates: list[Candidate], prefixes: list[Literals], is_first: bool) -> list[Literals]:
        """Return the distinct bodies to refine next: `prefixes`, the best of `candidates`, and the best bridges."""
        size, head = self._options.beam_size, self._task.head.args
        beam: dict[Hashable, Literals] = {make_body_key(body, head): body for body in prefixes}
        limits = size, 4 * size if is_first else size, (size + 1) // 3
        for role, limit in zip(LiteralRole, limits, strict=True):
            limit, signatures = limit + len(beam), set[tuple[float, float]]()
            for candidate in candidates:
                if len(beam) == limit:
                    break
                # Bodies with equal estimates are nearly always logically equivalent.
                signature = round(candidate.weight, 9), round(candidate.upper_bound, 6)
                if candidate.role == role and (role != LiteralRole.TEST or signature not in signatures):
                    signatures.add(signature)
                    beam.setdefault(make_body_key(candidate.body, head), candidate.body)
        return list(beam.values())

    def _score_refinements(
        self,
        body: Literals,
        baselines: Mapping[Literals, list[BaseTheory]],
        prefixes: Collection[Literals],
        literal_cost: float,
    ) -> Iterator[Candidate]:
        """Yield each refinement of `body`, at its best weight and its best baseline."""
        if (refinements := self._get_refinements(body)) is None:
            return
        ancestor = next(body[:length] for length in range(len(body), -1, -1) if body[:length] in baselines)
        gains, rule_hazards = np.zeros((2, len(refinements.steps)))
        for baseline in baselines[ancestor]:
            new_gains, new_hazards = _maximize_gains(refinements, baseline.hazards)
            is_better = new_gains + baseline.score_change > gains
            gains[is_better], rule_hazards[is_better] = (
                new_gains[is_better] + baseline.score_change,
                new_hazards[is_better],
            )
        losses = -refinements.positive_weights * compute_log_probabilities(
            baselines[()][0].hazards[refinements.positives]
        )
        # Replacing the ancestor also recovers its loss on the negative examples, which is about its positive weight.
        bounds = np.einsum("se,e->s", refinements.counts > EPSILON, losses + refinements.positive_weights)
        literal_cost *= refinements.positive_scale
        body_cost = literal_cost * sum(prefix not in prefixes for prefix in collect_prefixes([body]))
        columns = gains.tolist(), from_hazard(rule_hazards).tolist(), bounds.tolist(), refinements.roles
        for literal, gain, weight, bound, role in zip(refinements.steps, *columns, strict=True):
            child = (*body, literal)
            cost = body_cost + literal_cost * (child not in prefixes)
            yield Candidate(child, gain - cost, weight, bound - cost - literal_cost, role)

    def _ground_body(self, literals: Literals) -> GroundedBody | None:
        """Return the groundings of `literals`, or `None` if they are no refinement that covers a positive example."""
        if not literals:
            return self._coverage.create_empty_body(self._residuals)
        parent = self._get_refinements(literals[:-1])
        if parent is None or (step := parent.steps.get(literals[-1])) is None:
            return None
        covers = self._coverage.estimate_covers(parent.body, step, self._residuals)
        return self._coverage.extend_body(parent.body, step, covers, self._residuals)

    def _list_refinements(self, literals: Literals) -> _Refinements | None:
        """Return the refinements of the body `literals`, or `None` if it has no groundings."""
        if (body := self._ground_body(literals)) is None or not body.size:
            return None
        log.debug("  refining %s", ", ".join(map(str, literals)) or "the empty body")
        steps, counts = self._coverage.list_refinements(body, self._task.modes, self._residuals, counting=True)
        labels = self._labels[body.examples]
        positives, negative_weights = np.flatnonzero(labels), (1 - labels) * body.scales
        covers_positive = (counts[:, positives] > EPSILON).any(axis=1)
        self.has_matched_positive |= any(not steps[index].negated for index in np.flatnonzero(covers_positive))
        parent_counts = body.count_groundings(np.ones((1, body.size)))[0]
        narrows = counts.sum(axis=1) < parent_counts.sum() * (1 - 1e-9)
        is_parent_redundant = has_redundant_literal(literals, self._task.head.args)
        selected: dict[Literal, tuple[int, LiteralRole]] = {}
        for index in np.flatnonzero(covers_positive):
            role = LiteralRole.BRIDGE if steps[index].refinement.new_variables else LiteralRole.TEST
            if role == LiteralRole.TEST and not narrows[index]:
                continue
            literal = self._coverage.build_literal(steps[index])
            if has_redundant_literal((*literals, literal), self._task.head.args):
                if is_parent_redundant or role == LiteralRole.TEST:
                    continue
                role, counts[index] = LiteralRole.REDUNDANT_BRIDGE, parent_counts
            selected[literal] = int(index), role
        counts = counts[[index for index, _ in selected.values()]]
        positive_counts, positive_weights = counts[:, positives], (labels * body.scales)[positives]
        mean_counts = np.einsum("se,e->s", positive_counts, positive_weights) / np.einsum(
            "se,e->s", positive_counts > 0, positive_weights
        )
        # The least of many sampled exposures is biased downwards, so each gets its standard error added. A narrow body
        # may have no negative example in the sample by chance, so that error counts one unsampled example.
        variances = np.einsum("se,se,e->s", counts, counts, negative_weights * (body.scales - 1))
        errors = np.sqrt(variances + np.square(mean_counts) * body.scales.max() * (body.scales.max() - 1))
        return _Refinements(
            body,
            {literal: steps[index] for literal, (index, _) in selected.items()},
            [role for _, role in selected.values()],
            body.examples[positives],
            positive_weights,
            positive_counts,
            np.einsum("se,e->s", counts, negative_weights) + errors + self._options.m * np.maximum(mean_counts, 1),
            float(body.scales[positives].max(initial=1)),
        )


def _make_sort_key(candidate: Candidate) -> tuple[float, float, int]:
    """Return the key that sorts by descending net gain, then by descending upper bound, then by fewest negations."""
    negation_count = sum(literal.negated for literal in candidate.body)
    return -round(candidate.net_gain, 6), -round(candidate.upper_bound, 6), negation_count


def _maximize_gains(refinements: _Refinements, hazards: Floats) -> tuple[Floats, Floats]:
    """Return the largest gain of adding each of `refinements` to the predictions `hazards`, and its rule hazard.

    At the optimum, the slope of the positive examples' log-likelihood equals the exposure. Newton's method
    solves for the reciprocal of that slope, which is nearly linear in the rule hazard.
    """
    counts, weights, before = refinements.counts, refinements.positive_weights, hazards[refinements.positives]
    costs = np.maximum(refinements.exposures, EPSILON)
    rule_hazards = np.minimum(np.log1p(np.einsum("se,e->s", counts > EPSILON, weights) / costs), MAX_RULE_HAZARD)
    for _ in range(_NEWTON_STEPS):
        odds = compute_odds_against(before + rule_hazards[:, None] * counts)
        terms = weights * counts * odds
        slopes, curvatures = terms.sum(axis=1), np.einsum("se,se,se->s", terms, counts, 1 + odds)
        rule_hazards = np.clip(rule_hazards + (slopes / costs - 1) * slopes / curvatures, 0, MAX_RULE_HAZARD)
    changes = compute_log_probabilities(before + rule_hazards[:, None] * counts) - compute_log_probabilities(before)
    return np.einsum("se,e->s", changes, weights) - rule_hazards * costs, rule_hazards
