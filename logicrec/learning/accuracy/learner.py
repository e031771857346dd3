"""The covering loop: search for a rule, score it exactly, add it, and simplify the theory when no rule is left."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.common.errors import LimitError
from logicrec.common.progress import log
from logicrec.inference.engine import Engine
from logicrec.learning.accuracy.beam_search import AcceptanceThreshold, BeamSearch, make_body_key
from logicrec.learning.accuracy.coverage import CoverageEstimator
from logicrec.learning.accuracy.exact_predictor import (
    ExactPredictor,
    Literals,
    apply_weights,
    get_rule_weight,
    merge_equal_bodies,
)
from logicrec.learning.accuracy.examples import LabelledExamples
from logicrec.learning.accuracy.options import AccuracyOptions
from logicrec.learning.accuracy.result import RuleScore, Theory
from logicrec.learning.accuracy.scores import (
    EPSILON,
    ConfusionCounts,
    compute_critical_ratio,
    compute_likelihood_ratio,
    compute_m_estimate,
)
from logicrec.learning.accuracy.simplifier import Simplifier
from logicrec.learning.accuracy.stop_reasons import (
    INTERRUPTED,
    TIMED_OUT,
    describe_rare_positives,
    describe_stop_reason,
)
from logicrec.learning.accuracy.task import LearningTask
from logicrec.learning.accuracy.weights import compute_absolute_error, round_weight
from logicrec.logic.settings import Mode
from logicrec.logic.terms import Predicate, Rule

MIN_RELATIVE_GAIN = 0.001
"""The minimum gain of a rule, as a fraction of the best constant rule's error."""
_LARGE_EXAMPLE_COUNT = 2_000


class _ScoredRule(NamedTuple):
    """A weighted rule with its exact m-estimate and added true positives."""

    rule: Rule
    score: float
    tp: float


def learn_theory(
    engine: Engine,
    target: Predicate,
    modes: Sequence[Mode],
    options: AccuracyOptions | None = None,
    deadline: Deadline | None = None,
    examples: LabelledExamples | None = None,
) -> Theory:
    """Learn rules that predict the examples of `target` with a low absolute error, as ProbFOIL does.

    Args:
        engine: The engine over the facts, background rules and settings.
        target: The predicate to learn.
        modes: The declarations of the literals that a body may contain.
        options: The search settings; by default ProbFOIL's.
        deadline: When to stop. As after Ctrl-C, the result is then the best theory so far, marked as partial.
        examples: The training examples; by default all of `target`.

    Returns:
        The rules, with their exact scores and the reason why learning stopped.

    Raises:
        InputError: If `target` has no examples, or a predicate lacks its `base/1` declaration.
        LimitError: If `example_mode(auto)` would give too many examples.
    """
    options = options or AccuracyOptions()
    task = LearningTask(engine, target, modes, options.seed, examples)
    return _CoveringLearner(task, options, deadline or Deadline()).learn_rules()


def _choose_min_gain_share(labels: Floats) -> float:
    """Return the fraction of the best available gain that a rule must reach before its m-estimate is compared.

    The m-estimate alone favours narrow rules without false positives, of which graded `labels` allow arbitrarily many.
    """
    is_graded = bool(((labels > 0) & (labels < 1)).any())
    return 0.5 if is_graded and len(labels) > _LARGE_EXAMPLE_COUNT else 0.05


class _CoveringLearner:
    """The state of one `learn_theory` call."""

    def __init__(self, task: LearningTask, options: AccuracyOptions, deadline: Deadline) -> None:
        self._task, self._options, self._deadline = task, options, deadline
        self._target, self._head, self._modes, self._recursive = task.target, task.head, task.modes, task.is_recursive
        self._labels = task.examples.labels
        self._share_of_best = _choose_min_gain_share(self._labels)
        self._coverage = CoverageEstimator(task)
        self._predictor = ExactPredictor(task.engine, self._head, task.examples, self._recursive, deadline)
        self._critical_ratio = compute_critical_ratio(options.significance)
        self._constant = self._find_best_constant_rule()
        self._min_gain = max(MIN_RELATIVE_GAIN * self._predictor.compute_counts(self._constant).error, 100 * EPSILON)
        self._rules: list[Rule] = []
        self._canonical_bodies: dict[Hashable, Literals] = {}
        self._search: BeamSearch | None = None
        self._has_added_body = False
        self._limit_errors: dict[Literals, LimitError] = {}

    def learn_rules(self) -> Theory:
        """Run the covering loop and return the theory, which is partial after a timeout, a limit error or Ctrl-C."""
        if advice := describe_rare_positives(self._labels):
            log.info("Note: %s", advice)
        cause = TIMED_OUT
        try:
            if self._run_covering_loop():
                return self._build_theory(None)
        except KeyboardInterrupt:
            cause, self._deadline = INTERRUPTED, Deadline(0)
        except LimitError as error:
            cause = cause if self._deadline.has_expired else str(error)
        self._predictor.deadline = Deadline(0)
        with suppress(KeyboardInterrupt, LimitError):
            self._finish_interrupted_search()
        return self._build_theory(cause)

    def _run_covering_loop(self) -> bool:
        """Add and simplify rules while that lowers the error. Return `False` if the deadline passed first."""
        best, best_error = self._rules, np.inf
        while best_error >= self._min_gain:
            while not self._deadline.has_expired and self._add_rule():
                pass
            if self._deadline.has_expired:
                return False
            if self._rules is best:
                break
            before = self._predictor.compute_failure_probabilities(self._rules)
            self._simplify_rules()
            if self._deadline.has_expired:
                return False
            failure_probabilities = self._predictor.compute_failure_probabilities(self._rules)
            if compute_absolute_error(failure_probabilities, self._labels) > best_error - self._min_gain:
                self._rules = best
                break
            if np.abs(failure_probabilities - before).sum() < self._min_gain:
                break  # The last search would only be repeated.
            best, best_error = self._rules, compute_absolute_error(failure_probabilities, self._labels)
        return True

    def _add_rule(self) -> bool:
        """Search for one more rule and append it. Return whether one was added."""
        if self._predictor.compute_counts(self._rules).fn < self._min_gain:
            return False
        residuals, options = self._predictor.compute_residuals(self._rules), self._options
        shares = residuals.counts.unexplained_share, residuals.counts.positive_share
        threshold = AcceptanceThreshold(options.m, *shares, self._critical_ratio, self._min_gain, self._share_of_best)
        if not options.deterministic:
            threshold.best_gain = self._predictor.compute_isolated_sensitivity(()).find_best_weight(
                residuals.failure_probabilities, self._labels
            )[1]
        # A recursive rule needs a base case.
        modes = [mode for mode in self._modes if self._rules or not self._recursive or mode.predicate != self._target]
        self._search = BeamSearch(self._coverage, modes, options, residuals, threshold)
        self._search.run_search(self._deadline)
        return not self._deadline.has_expired and self._add_best_finalist(self._search, options.beam_size)

    def _add_best_finalist(self, search: BeamSearch, count: int) -> bool:
        """Score `count` finalists of `search` exactly and append the best acceptable one. Return `False` if none is."""
        failure_probabilities, threshold = self._predictor.compute_failure_probabilities(self._rules), search.threshold
        finalists = search.select_finalists(count) + (
            [] if self._rules or self._deadline.has_expired else search.list_counting_bodies()
        )
        best = self._optimize_weight((), failure_probabilities, threshold)
        for body, estimate in finalists:
            body = self._canonical_bodies.setdefault(make_body_key(body, self._head.args), body)
            if best is None or estimate >= best.score:
                choice = self._optimize_weight(body, failure_probabilities, threshold)
                if choice is not None and (best is None or choice[1:] > best[1:]):
                    best = choice
            if best is not None and best.rule.body and self._deadline.has_expired:
                break
        if best is None and threshold.required_gain > threshold.min_gain:
            threshold.best_gain = 0  # The best gain was an estimate that no exact score confirmed.
            return self._add_best_finalist(search, count)
        if best is None:
            return False
        before, after = map(self._predictor.compute_counts, (self._rules, [*self._rules, best.rule]))
        if after.error > before.error - threshold.min_gain / 2:
            return False
        self._rules, self._search = [*self._rules, best.rule], None
        self._has_added_body |= bool(best.rule.body)
        log.info("Found %s  (accuracy %.6f)", best.rule, after.accuracy)
        return True

    def _optimize_weight(
        self, body: Literals, failure_probabilities: Floats, threshold: AcceptanceThreshold
    ) -> _ScoredRule | None:
        """Return the rule with `body` at its best-scoring weight, or `None` if no weight passes `threshold`."""
        if body in self._limit_errors:
            return None
        weight = 1.0 if self._options.deterministic else 0.5
        try:
            sensitivity = self._predictor.compute_sensitivity(self._rules, body, weight)
            weights, tp, fp = sensitivity.count_by_weight(failure_probabilities, self._labels)
            if self._options.deterministic:
                weights, tp, fp = weights[-1:], tp[-1:], fp[-1:]
            scores = threshold.score_counts(tp, fp, is_tested=bool(body))
            best = len(scores) - 1 - int(scores[::-1].argmax())
            rule, added = Rule(self._head, body, round_weight(weights[best])), (tp[best], fp[best])
            if scores[best] >= 0 and (sensitivity.groundings is not None or self._is_recursive([*self._rules, rule])):
                before, after = (
                    ConfusionCounts.from_predictions(self._labels, 1 - failure_probabilities),
                    self._predictor.compute_counts([*self._rules, rule]),
                )
                added = after.tp - before.tp, after.fp - before.fp
        except LimitError as error:
            log.debug("  skipped %s: %s", Rule(self._head, body), error)
            self._limit_errors[body] = error
            return None
        score = float(threshold.score_counts(*added, is_tested=bool(body)))
        log.debug("  %s adds %.6g true and %.6g false positives", rule, *added)
        return _ScoredRule(rule, score, round(added[0], 9)) if score >= 0 else None

    def _simplify_rules(self) -> None:
        """Refit and prune the current rules, keeping the progress even if that is interrupted."""
        simplifier, before = self._create_simplifier(), self._rules
        try:
            simplifier.simplify_rules(self._deadline)
        finally:
            self._rules = simplifier.rules
        if self._rules != before:
            accuracy = self._predictor.compute_counts(self._rules).accuracy
            log.info("Refitted and simplified the rules: %d remain  (accuracy %.6f)", len(self._rules), accuracy)

    def _finish_interrupted_search(self) -> None:
        """Add the best finalist of the interrupted search and refit once, which takes a fraction of a search's time."""
        if self._search is not None:
            self._add_best_finalist(self._search, 1)
        simplifier = self._create_simplifier()
        simplifier.refit_weights(1)
        self._rules = simplifier.rules

    def _create_simplifier(self) -> Simplifier:
        """Return a `Simplifier` for the current rules, with the learner's acceptance thresholds."""
        deterministic = self._options.deterministic
        return Simplifier(self._predictor, self._rules, deterministic, self._min_gain, self._critical_ratio)

    def _find_best_constant_rule(self) -> list[Rule]:
        """Return a list with the most accurate rule without a body, weighted by the median label; empty if that is
        0.
        """
        median = np.quantile(self._labels, 0.5, method="lower")
        weight = float(self._labels.mean() > 0.5) if self._options.deterministic else round_weight(median)
        return [Rule(self._head, (), weight)] if weight else []

    def _is_recursive(self, rules: Sequence[Rule]) -> bool:
        """Return whether the body of any of `rules` depends on the target predicate."""
        return any(self._predictor.is_recursive(rule.body) for rule in rules)

    def _build_theory(self, interruption_reason: str | None) -> Theory:
        """Return the scored theory of the current rules, or of the constant rule if they are no better.

        Removes the predictor's deadline first, so that scoring also finishes after a timeout.
        """
        self._predictor.deadline = Deadline()
        constant = self._predictor.compute_counts(self._constant)
        rules = apply_weights(merge_equal_bodies(self._rules))
        if self._predictor.compute_counts(rules).error > constant.error - EPSILON:
            rules = self._constant
        counts = [self._predictor.compute_counts(rules[:size]) for size in range(len(rules) + 1)]
        scores = [self._compute_rule_score(before, after) for before, after in pairwise(counts)]
        stopped = interruption_reason or describe_stop_reason(
            self._task,
            self._options,
            rules,
            counts[-1],
            self._search,
            list(self._limit_errors.values()),
            self._has_added_body,
        )
        weight = sum(map(get_rule_weight, self._constant))
        partial, recursive = interruption_reason is not None, self._is_recursive(rules)
        return Theory(self._target, rules, scores, counts[-1], weight, constant.accuracy, stopped, partial, recursive)

    def _compute_rule_score(self, before: ConfusionCounts, after: ConfusionCounts) -> RuleScore:
        """Return the scores of a rule from the theory's counts `before` and `after` adding it."""
        tp, fp = max(0.0, after.tp - before.tp), max(0.0, after.fp - before.fp)
        estimate = compute_m_estimate(tp, fp, self._options.m, before.unexplained_share)
        return RuleScore(
            tp, fp, float(estimate), float(compute_likelihood_ratio(tp, fp, after.positive_share)), after.accuracy
        )
