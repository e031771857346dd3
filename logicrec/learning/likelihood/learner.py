"""The learning loop: search for a rule, refit all weights with it, and prune, while the objective rises.

The objective is the score of `weights.py` minus a cost for each literal. Rules that start with the same literals pay
for them once, so a specialisation of a rule costs only its further literals.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import numpy as np

from logicrec.common.arrays import Mask
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LimitError
from logicrec.common.noisy_or import from_hazard, to_hazard
from logicrec.common.progress import log
from logicrec.data.min_support import get_min_support
from logicrec.inference.engine import Engine
from logicrec.learning.accuracy import stop_reasons
from logicrec.learning.accuracy.beam_search import make_body_key
from logicrec.learning.accuracy.exact_predictor import ExactPredictor, Literals, get_rule_weight
from logicrec.learning.accuracy.examples import LabelledExamples
from logicrec.learning.accuracy.scores import EPSILON, compute_critical_ratio
from logicrec.learning.accuracy.task import LearningTask
from logicrec.learning.likelihood.options import LikelihoodOptions
from logicrec.learning.likelihood.result import LikelihoodTheory, RuleCoverage
from logicrec.learning.likelihood.search import BaseTheory, Candidate, CandidateSearch, LiteralRole, collect_prefixes
from logicrec.learning.likelihood.weights import (
    FittedRules,
    WeightFitter,
    compute_log_likelihood,
    convert_failures_to_hazards,
)
from logicrec.learning.refinement import has_redundant_literal
from logicrec.logic.settings import Mode
from logicrec.logic.terms import Predicate, Rule

_MIN_LITERAL_COST = 2.0
_MIN_RELATIVE_GAIN = 0.001
"""The minimum gain of a rule, as a fraction of the constant rule's loss. It bounds the theory's size on large data."""
_RETAINED_SHARES = (0.5, 0.05)
"""A refinement of a rule may take over its examples, so it is also scored with these shares of that rule's hazard."""


def learn_likelihood_theory(
    engine: Engine,
    target: Predicate,
    modes: Sequence[Mode],
    options: LikelihoodOptions | None = None,
    deadline: Deadline | None = None,
    examples: LabelledExamples | None = None,
) -> LikelihoodTheory:
    """Learn weighted rules under which the examples of `target` have a high penalised log-likelihood.

    The arguments and errors are those of `logicrec.learning.accuracy.learn_theory`. In addition, `InputError` is raised
    if the settings have `option(recursion,on)`.
    """
    options = options or LikelihoodOptions()
    task = LearningTask(engine, target, modes, options.seed, examples)
    if task.is_recursive:
        location = engine.kb.settings.get_location("option", "recursion")
        raise InputError("option(recursion,on) requires objective=accuracy; got objective=likelihood", *location)
    return _LikelihoodLearner(task, options, deadline or Deadline()).learn_rules()


class _LikelihoodLearner:
    """The state of one `learn_likelihood_theory` call."""

    def __init__(self, task: LearningTask, options: LikelihoodOptions, deadline: Deadline) -> None:
        self._task, self._options, self._deadline, self._labels = task, options, deadline, task.examples.labels
        self._predictor = ExactPredictor(task.engine, task.head, task.examples, False, deadline)
        self._fitter, self._search = WeightFitter(self._predictor, options.m), CandidateSearch(task, options)
        self._theory = self._constant = self._fitter.score_rules([Rule(task.head, (), float(self._labels.mean()))])
        self._min_gain = max(-_MIN_RELATIVE_GAIN * self._constant.score, 1e-3)
        self._min_support = get_min_support(task.engine.kb.settings)
        self._literal_cost = 0.0
        self._limit_errors: dict[Literals, LimitError] = {}
        self._unsupported_bodies: set[Literals] = set()
        self._best_rejected: Candidate | None = None

    def learn_rules(self) -> LikelihoodTheory:
        """Return the theory, which is partial after a timeout, a limit error or Ctrl-C."""
        if cause := stop_reasons.describe_missing_examples(self._task):
            return self._build_theory(f"nothing was learned: {cause}", partial=False)
        cause = stop_reasons.TIMED_OUT
        try:
            self._run_learning_loop()
            if not self._deadline.has_expired:
                return self._build_theory(self._describe_stop_reason(), partial=False)
        except KeyboardInterrupt:
            cause = stop_reasons.INTERRUPTED
        except LimitError as error:
            cause = cause if self._deadline.has_expired else str(error)
        return self._build_theory(cause, partial=True)

    def _run_learning_loop(self) -> None:
        """Add and prune rules until no candidate raises the objective, or the deadline passes."""
        if self._options.significance is None:
            # The best of k useless literals gains about log(k) by chance.
            self._literal_cost = max(_MIN_LITERAL_COST, math.log1p(len(self._search.list_first_literals())))
        else:
            self._literal_cost = compute_critical_ratio(self._options.significance) / 2
        while not self._deadline.has_expired:
            before = self._theory
            while not self._deadline.has_expired and self._add_rule():
                self._prune_theory()
            if self._theory is before or not self._search.reselect_constants(self._theory.hazards):
                break

    def _compute_objective(self, theory: FittedRules) -> float:
        """Return the score of `theory` minus the cost of its literals."""
        return theory.score - self._literal_cost * len(collect_prefixes(rule.body for rule in theory.rules))

    def _add_rule(self) -> bool:
        """Add the finalist of one search that raises the exact objective most. Return `False` if none raises it."""
        rules, head = self._theory.rules, self._task.head
        baselines = {rule.body: self._build_baselines(rule) for rule in rules}
        candidates = self._search.find_candidates(baselines, self._literal_cost, self._deadline)
        best, required = self._theory, self._compute_objective(self._theory) + self._min_gain
        self._best_rejected = None
        for index, candidate in enumerate(self._iterate_finalists(candidates), 1):
            try:
                if not self._has_min_support(candidate.body):
                    self._unsupported_bodies.add(candidate.body)
                    continue
                fitted = self._fitter.fit_weights([*rules, Rule(head, candidate.body, candidate.weight)])
            except LimitError as error:
                self._limit_errors[candidate.body] = error
                continue
            net_gain = self._compute_objective(fitted) - self._compute_objective(self._theory)
            log.debug("  %s: net gain %.2f, estimated %.2f", Rule(head, candidate.body), net_gain, candidate.net_gain)
            if self._compute_objective(fitted) > required:
                best, required = fitted, self._compute_objective(fitted) + 1e-6
            elif len(fitted.rules) > len(rules) and (
                self._best_rejected is None or net_gain > self._best_rejected.net_gain
            ):
                self._best_rejected = candidate._replace(net_gain=net_gain)
            if self._deadline.has_expired or (best is not self._theory and index >= 2 * self._options.beam_size):
                break
        if best is self._theory:
            return False
        self._theory = best
        log.info("Found %s  (log-likelihood %.2f)", best.rules[-1], compute_log_likelihood(best.hazards, self._labels))
        return True

    def _build_baselines(self, rule: Rule) -> list[BaseTheory]:
        """Return the current theory, and estimates of it with the hazard of `rule` reduced."""
        hazards, weight = self._theory.hazards, get_rule_weight(rule)
        sensitivity, rule_hazard = self._fitter.compute_sensitivity(self._theory.rules, rule), float(to_hazard(weight))
        other_hazards = hazards - convert_failures_to_hazards(sensitivity.compute_failure_probabilities(weight))
        baselines, log_likelihood = [BaseTheory(hazards, 0.0)], compute_log_likelihood(hazards, self._labels)
        for share in _RETAINED_SHARES:
            failure_probabilities = sensitivity.compute_failure_probabilities(float(from_hazard(share * rule_hazard)))
            reduced = other_hazards + convert_failures_to_hazards(failure_probabilities)
            saved_penalty = (1 - share) * self._fitter.compute_penalty(rule)
            baselines.append(
                BaseTheory(reduced, compute_log_likelihood(reduced, self._labels) - log_likelihood + saved_penalty)
            )
        return baselines

    def _iterate_finalists(self, candidates: Sequence[Candidate]) -> Iterator[Candidate]:
        """Yield up to three times the beam size of `candidates` that are new, distinct and not excluded.

        The best of each length that may gain come first, since the estimates of long bodies are the least reliable.
        """
        head = self._task.head.args
        keys: set[Hashable] = {make_body_key(rule.body, head) for rule in self._theory.rules}
        max_key_count, best_by_length = len(keys) + 3 * self._options.beam_size, dict[int, Candidate]()
        excluded = {*self._limit_errors, *self._unsupported_bodies, *(rule.body for rule in self._theory.rules)}
        candidates = [
            candidate
            for candidate in candidates
            if candidate.weight > EPSILON
            and candidate.role != LiteralRole.REDUNDANT_BRIDGE
            and candidate.body not in excluded
        ]
        for candidate in takewhile(lambda candidate: candidate.net_gain > 0, candidates):
            best_by_length.setdefault(len(candidate.body), candidate)
        for candidate in (*best_by_length.values(), *candidates):
            if len(keys) == max_key_count:
                return
            if (key := make_body_key(candidate.body, head)) not in keys:
                keys.add(key)
                yield candidate

    def _find_covered_examples(self, body: Literals) -> Mask:
        """Return the mask of the examples for which `body` can hold."""
        return self._predictor.compute_isolated_sensitivity(body).strengths > EPSILON

    def _has_min_support(self, body: Literals) -> bool:
        """Whether `body` has no constant, or covers positive examples of `min_support` distinct first arguments."""
        if not any(isinstance(argument, str) for literal in body for argument in literal.args):
            return True
        subjects = self._task.examples.table[0, self._find_covered_examples(body) & (self._labels > 0)]
        return len(np.unique(subjects)) >= self._min_support

    def _prune_theory(self) -> None:
        """Remove rules and literals one at a time, and refit the weights, while that raises the objective."""
        previous = None
        while previous is not self._theory:
            previous = self._theory
            for rules in _iterate_simplifications(previous.rules):
                if self._deadline.has_expired:
                    return
                with suppress(LimitError):
                    fitted = self._fitter.fit_weights(rules)
                    if self._compute_objective(fitted) > self._compute_objective(previous):
                        self._theory = fitted
                        break

    def _describe_stop_reason(self) -> str:
        """Return why the last search added no rule."""
        task, options = self._task, self._options
        limits = stop_reasons.describe_search_limits(
            options, self._search.cut_by_length, list(self._limit_errors.values())
        )
        if len(self._theory.rules) > 1:
            return "; ".join(
                [f"no further rule gains more than the cost of {self._literal_cost:.2f} for each new literal", *limits]
            )
        causes = stop_reasons.describe_missing_declarations(task)
        if self._unsupported_bodies:
            causes.append(
                f"rules with constants were skipped because their positive examples have fewer than {self._min_support}"
                " distinct first arguments (--min-support)"
            )
        if not self._search.has_matched_positive:
            causes = causes or [stop_reasons.UNMATCHED_POSITIVES]
        elif (best := self._best_rejected) is not None:
            cost = self._literal_cost * len(best.body)
            causes.append(
                f"the best body, {', '.join(map(str, best.body))}, raises the penalised log-likelihood by"
                f" {best.net_gain + cost:.2f} and needs {cost + self._min_gain:.2f};"
                " add examples or modes, or lower -p or -m"
            )
        elif not causes and options.length != 1:
            causes.append(f"no body that the search tried raises the log-likelihood at -m {options.m:g}; add modes")
        if task.engine.kb.settings.options.get("negation") == "off":
            limits.append(stop_reasons.NEGATION_DISABLED)
        return "nothing was learned: " + "; ".join(causes + limits)

    def _build_theory(self, stop_reason: str, partial: bool) -> LikelihoodTheory:
        """Return the current rules by descending weight, with their exact statistics."""
        self._predictor.deadline = Deadline()
        rules = sorted(self._theory.rules, key=lambda rule: (not rule.body, -get_rule_weight(rule)))
        masks = [self._find_covered_examples(rule.body) for rule in rules]
        return LikelihoodTheory(
            self._task.target,
            rules,
            [RuleCoverage(int(mask.sum()), float(self._labels[mask].sum())) for mask in masks],
            len(self._labels),
            compute_log_likelihood(self._theory.hazards, self._labels),
            compute_log_likelihood(self._constant.hazards, self._labels),
            stop_reason,
            partial,
        )


def _iterate_simplifications(rules: list[Rule]) -> Iterator[list[Rule]]:
    """Yield `rules` without one rule that has a body, and then without one literal on which no other depends."""
    for index in range(1, len(rules)):
        yield rules[:index] + rules[index + 1 :]
    bodies = {rule.body for rule in rules}
    for index, rule in enumerate(rules):
        for position, literal in enumerate(rule.body):
            body = rule.body[:position] + rule.body[position + 1 :]
            is_test = set(literal.variables) <= set(Rule(rule.head, rule.body[:position]).variables)
            if (
                (is_test or position == len(body))
                and body not in bodies
                and not has_redundant_literal(body, rule.head.args)
            ):
                yield [*rules[:index], replace(rule, body=body), *rules[index + 1 :]]
