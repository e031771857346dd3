"""Beam search for the candidate bodies of the next rule."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from logicrec.common.arrays import Floats, Mask
from logicrec.common.deadline import Deadline
from logicrec.common.progress import log, track_progress
from logicrec.inference.joins import Rows
from logicrec.learning.accuracy.coverage import CoverageEstimator, GroundedBody, RefinementStep
from logicrec.learning.accuracy.options import AccuracyOptions
from logicrec.learning.accuracy.residuals import Residuals
from logicrec.learning.accuracy.scores import (
    EPSILON,
    compute_likelihood_ratio,
    compute_m_estimate,
    count_at_trial_weights,
    make_trial_weights,
)
from logicrec.logic.settings import Mode
from logicrec.logic.terms import Literal, Term, Var

_WEIGHT_STEPS = 32
_MIN_PROGRESS_RATIO = 1.1
_MAX_STALLED_LEVELS = 3
"""The search stops after this many consecutive body lengths without a better rule."""


@dataclass
class AcceptanceThreshold:
    """The minimum gain and significance of an acceptable rule. A gain is true positives minus false positives."""

    m: float
    prior: float
    positive_share: float
    critical_ratio: float
    min_gain: float
    share_of_best: float
    best_gain: float = 0.0

    @property
    def required_gain(self) -> float:
        """The greater of `min_gain` and `share_of_best` times the best gain seen so far."""
        return max(self.min_gain, self.share_of_best * self.best_gain)

    def is_significant(self, tp: Any, fp: Any) -> Any:
        """Whether the counts `tp` and `fp`, numbers or arrays, pass the likelihood ratio test."""
        return (
            compute_likelihood_ratio(tp, fp, self.positive_share) >= self.critical_ratio
            if self.critical_ratio
            else True
        )

    def score_counts(self, tp: Any, fp: Any, is_tested: bool = True) -> Any:
        """Return the m-estimate of `tp` and `fp`, or -1 where they fail the threshold.

        The gain is always checked, and the significance only if `is_tested`.
        """
        passes = (tp - fp >= self.required_gain) & (not is_tested or self.is_significant(tp, fp))
        return np.where(passes, compute_m_estimate(tp, fp, self.m, self.prior).round(9), -1.0)


class CandidateBody(NamedTuple):
    """The literals of a rule body and its estimated m-estimate."""

    literals: tuple[Literal, ...]
    score: float


class _ScoredSteps(NamedTuple):
    """Refinements and their estimated counts, in tables of shape `[refinements, trial weights]`."""

    steps: list[tuple[GroundedBody, RefinementStep]]
    tp: Floats
    fp: Floats
    estimates: Floats
    is_significant: Mask
    narrows: Mask
    """Whether the step lowers the probability of its body for any example."""

    @classmethod
    def from_parts(cls, parts: Sequence["_ScoredSteps"]) -> "_ScoredSteps":
        """Concatenate `parts` along the axis of refinements."""
        steps, *tables = zip(*parts, strict=True)
        return cls([step for part_steps in steps for step in part_steps], *map(np.concatenate, tables))

    @property
    def gains(self) -> Floats:
        """The largest value of `tp - fp` in each step's row, rounded to 9 decimals."""
        return (self.tp - self.fp).max(axis=1).round(9)

    def compute_scores(self, threshold: AcceptanceThreshold) -> Floats:
        """Return each refinement's best m-estimate over the weights that pass `threshold`, or -1 if none does."""
        return np.where(self.is_significant & (self.tp - self.fp >= threshold.required_gain), self.estimates, -1.0).max(
            axis=1
        )

    def compute_potentials(self, threshold: AcceptanceThreshold) -> Floats:
        """Return each refinement's best m-estimate over the weights with enough true positives, ignoring its gain."""
        return np.where(self.tp >= threshold.required_gain, self.estimates, 0.0).max(axis=1)

    def find_maxima(self, threshold: AcceptanceThreshold) -> tuple[float, float]:
        """Return the highest score and the highest non-negative gain of all refinements."""
        return float(self.compute_scores(threshold).max()), max(0.0, float(self.gains.max()))


def make_body_key(literals: Iterable[Literal], head: Sequence[Term]) -> frozenset[Hashable]:
    """Return a key that is equal for bodies that differ only in literal order and in non-`head` variable names."""
    canonical_names: dict[Term, Hashable] = {var: var for var in head}
    seen: list[tuple[Hashable, int]] = []
    for literal in literals:
        pattern = (
            literal.name,
            literal.negated,
            *(canonical_names.get(a) if isinstance(a, Var) else a for a in literal.args),
        )
        key = pattern, sum(other == pattern for other, _ in seen)
        canonical_names.update(
            (arg, (key, index)) for index, arg in enumerate(literal.args) if pattern[2 + index] is None
        )
        seen.append(key)
    return frozenset(seen)


class BeamSearch:
    """One beam search for the next rule. The refinements scored so far remain available after an interruption."""

    def __init__(
        self,
        coverage: CoverageEstimator,
        modes: Sequence[Mode],
        options: AccuracyOptions,
        residuals: Residuals,
        threshold: AcceptanceThreshold,
    ):
        self._coverage, self._modes, self._options, self._residuals, self.threshold = (
            coverage,
            modes,
            options,
            residuals,
            threshold,
        )
        self._root = coverage.create_empty_body(residuals)
        self._head = tuple(self._root.scope)
        self._scored: list[_ScoredSteps] = []
        self.cut_by_length = options.length == 1
        """Whether the length limit stopped the refinement of a body that could still improve."""

    def run_search(self, deadline: Deadline) -> None:
        """Refine bodies level by level, until the length limit, a perfect rule, stalled progress or `deadline`."""
        beam: Iterable[GroundedBody] = [] if self.cut_by_length else [self._root]
        length, best_length, best_potential = 1, 1, 0.0
        max_possible_gain = self._residuals.gaps.sum() - 100 * EPSILON
        while True:
            level_start, covers = len(self._scored), list[Floats]()
            for body in track_progress(beam, f"Rules of length {length + 1}"):
                steps, cover = self._coverage.list_refinements(body, self._modes, self._residuals)
                if steps:
                    self._scored.append(self._score_steps(body, steps, cover))
                    covers.extend(cover)
                if deadline.has_expired or self.threshold.best_gain > max_possible_gain:
                    return
            if not covers:
                return
            length += 1
            level = _ScoredSteps.from_parts(self._scored[level_start:])
            best = level.find_maxima(self.threshold)
            best_before = (
                _ScoredSteps.from_parts(self._scored[:level_start]).find_maxima(self.threshold)
                if level_start
                else (-1.0, 0.0)
            )
            # While no rule is acceptable, a rise of the potential by `_MIN_PROGRESS_RATIO` counts as progress.
            potential = float(level.compute_potentials(self.threshold).max())
            if best > best_before or (best_before[0] < 0 and potential > _MIN_PROGRESS_RATIO * best_potential):
                best_length, best_potential = length, potential
            # Upper bound: a refinement keeps all true positives and removes all false positives.
            promising = (self.threshold.score_counts(level.tp[:, -1], 0.0) > max(best, best_before)[0]) & (
                level.fp[:, -1] > EPSILON
            )
            self.cut_by_length = length == self._options.length and bool(promising.any())
            if length in (self._options.length, best_length + _MAX_STALLED_LEVELS):
                return
            beam = self._select_next_beam(level, covers, promising, length == 2)

    def select_finalists(self, count: int) -> list[CandidateBody]:
        """Return the `count` best distinct bodies by estimated score, then the body with the highest gain."""
        if not self._scored:
            return []
        scored = _ScoredSteps.from_parts(self._scored)
        scores, gains = scored.compute_scores(self.threshold), np.where(scored.narrows, scored.gains, 0)
        candidates: dict[Hashable, CandidateBody] = {}
        by_score = _sort_by_score(scores, np.where(scores < 0, gains, scored.tp[:, -1]))
        for ranking, limit in ((by_score, count), (np.array([gains.argmax()]), count + 1)):
            for index in ranking[gains[ranking] > EPSILON].tolist():
                if len(candidates) == limit:
                    break
                literals = self._build_literals(*scored.steps[index])
                candidates.setdefault(
                    make_body_key(literals, self._head), CandidateBody(literals, float(scores[index]))
                )
        return list(candidates.values())

    def list_counting_bodies(self) -> list[CandidateBody]:
        """Return single literals that introduce a variable.

        They may hold for all examples and still separate them by their number of groundings, which the estimates
        ignore.
        """
        steps = [pair for scored in self._scored[:1] for pair in scored.steps if pair[1].refinement.new_variables]
        return [CandidateBody(self._build_literals(*pair), 1.0) for pair in steps[: self._options.beam_size]]

    @property
    def matched_nothing(self) -> bool:
        """Whether literals were tried and no positive one held for an example predicted below its label."""
        pairs = (pair for scored in self._scored for pair in zip(scored.steps, scored.tp[:, -1], strict=True))
        return bool(self._scored) and not any(tp > EPSILON and not step.negated for (_, step), tp in pairs)

    @property
    def lacked_significance(self) -> bool:
        """Whether a body with enough gain failed the significance test."""
        return any(
            (~scored.is_significant & (scored.tp - scored.fp >= self.threshold.required_gain)).any()
            for scored in self._scored
        )

    def _build_literals(self, body: GroundedBody, step: RefinementStep) -> tuple[Literal, ...]:
        """Return the literals of `body`, followed by the one that `step` adds."""
        return (*body.literals, self._coverage.build_literal(step))

    def _score_steps(self, body: GroundedBody, steps: list[RefinementStep], covers: Floats) -> _ScoredSteps:
        """Estimate the counts of each of `steps` after `body` at each trial weight. `covers` has one row per step."""
        threshold = self.threshold
        if self._options.symmetry_breaking and body.literals:
            covers[[self._is_out_of_order(body, step) for step in steps]] = 0
        failure_probabilities, gaps = (
            self._residuals.failure_probabilities[body.examples],
            self._residuals.gaps[body.examples],
        )
        weights = make_trial_weights(1 if self._options.deterministic else _WEIGHT_STEPS)
        tp, fp = count_at_trial_weights(
            covers * (failure_probabilities * body.scales), gaps * body.scales, len(weights)
        )
        if (max_scale := body.scales.max()) > 1:
            # The maximum of many sampled estimates is biased upwards, so each is penalised by its standard error.
            variances = np.square(failure_probabilities) * body.scales * (body.scales - 1)
            unsampled_variance = np.square(failure_probabilities).mean() * max_scale * (max_scale - 1)
            fp += np.sqrt(np.einsum("ce,ce,e->c", covers, covers, variances) + unsampled_variance)[:, None] * weights
        is_significant = np.broadcast_to(threshold.is_significant(tp, fp), tp.shape)
        threshold.best_gain = max(threshold.best_gain, float((tp - fp).max(where=is_significant, initial=0)))
        narrows = np.count_nonzero(covers < body.covers * (1 - 1e-6), axis=1) > 0
        estimates = compute_m_estimate(tp, fp, threshold.m, threshold.prior).round(9)
        return _ScoredSteps([(body, step) for step in steps], tp, fp, estimates, is_significant, narrows)

    def _is_out_of_order(self, body: GroundedBody, step: RefinementStep) -> bool:
        """Whether `step` could precede the last literal of `body` and does so in mode order, for symmetry breaking."""
        *before, last, literal = self._build_literals(body, step)
        earlier_variables = list(
            dict.fromkeys([*self._head, *(var for earlier_literal in before for var in earlier_literal.variables)])
        )
        if any(var in body.scope and var not in earlier_variables for var in literal.variables):
            return False

        def make_order_key(body_literal: Literal) -> tuple[bool, int, list[int]]:
            """Return the sort key of `body_literal`: its sign, the index of its mode, and its input variables."""
            marks = tuple(
                "+" if arg in earlier_variables else "-" if isinstance(arg, Var) else "c" for arg in body_literal.args
            )
            inputs = [
                earlier_variables.index(arg)
                for arg in body_literal.args
                if isinstance(arg, Var) and arg in earlier_variables
            ]
            return body_literal.negated, self._modes.index(Mode(body_literal.name, marks)), inputs

        return make_order_key(literal) < make_order_key(last)

    def _select_next_beam(
        self, level: _ScoredSteps, covers: list[Floats], promising: Mask, is_first: bool
    ) -> Iterator[GroundedBody]:
        """Yield the bodies to refine next: the best by m-estimate, the one with the highest gain, and some bridges.

        A bridge literal introduces a variable and need not exclude any example, since only the next literal can use it.
        """
        scores, gains, size = level.compute_potentials(self.threshold), level.gains, self._options.beam_size
        order = _sort_by_score(scores, level.tp[:, -1])
        order = order[promising[order]]
        choices = (
            (order[level.narrows[order]].tolist(), size, False),
            (
                [
                    p
                    for p in _sort_by_score(gains, scores)[:1]
                    if promising[p] and level.narrows[p] and gains[p] > EPSILON
                ],
                1,
                False,
            ),
            ((p for p in order.tolist() if _is_bridge(*level.steps[p])), size if is_first else (size + 1) // 2, True),
        )
        selected_keys: set[Hashable] = set()
        signatures: set[Hashable] = set()
        for indices, limit, is_bridge in choices:
            limit += len(selected_keys)
            for index in indices:
                if len(selected_keys) == limit:
                    break
                body, step = level.steps[index]
                # Bodies with equal covers are nearly always logically equivalent.
                signature = len(body.scope) + len(step.refinement.new_variables), _hash_covers(body, covers[index])
                if signature in signatures and not is_bridge:
                    continue
                literals = self._build_literals(body, step)
                if (key := make_body_key(literals, self._head)) in selected_keys:
                    continue
                selected_keys.add(key)
                signatures.add(signature)
                if log.isEnabledFor(logging.DEBUG):
                    log.debug("  refining %s (m-estimate about %.4f)", ", ".join(map(str, literals)), scores[index])
                body = self._coverage.extend_body(body, step, covers[index], self._residuals)
                body.bridge = [var for var, _ in step.refinement.new_variables] if is_bridge else []
                if body.size:
                    yield body


def _hash_covers(body: GroundedBody, covers: Floats) -> float:
    """Return a checksum of `covers`, the cover of each example of `body`, for detecting equivalent bodies."""
    return round(float((covers * np.sqrt(body.examples + 2)).sum()), 7)


def _is_bridge(body: GroundedBody, step: RefinementStep) -> bool:
    """Whether `step` introduces a variable and, if `body` ends in a bridge, uses one of that bridge's variables."""
    new, template = step.refinement.new_variables, step.refinement.literal
    return bool(new) and (not body.bridge or any(var in template.args for var in body.bridge))


def _sort_by_score(scores: Floats, tiebreaks: Floats) -> Rows:
    """Return indices by descending `scores`, then `tiebreaks`. Remaining ties favour short bodies and early modes."""
    return np.lexsort((-tiebreaks.round(9), -scores))
