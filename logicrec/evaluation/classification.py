"""Evaluation of rules as a classifier of labelled examples, by cross-validation or on a separate test program.

A label `p` between 0 and 1 counts as a positive example of weight `p` and a negative one of weight `1 - p`.
"""

import random
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from logicrec.api.objectives import Targets, choose_classifier_objective, learn_example_theory, resolve_targets
from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.common.noisy_or import to_hazard
from logicrec.common.progress import log
from logicrec.data.id_unification import unify_ids
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.inference.engine import Engine
from logicrec.learning.accuracy.examples import LabelledExamples, collect_examples
from logicrec.learning.accuracy.fact_source import FactSource
from logicrec.learning.accuracy.result import LearnedTheory
from logicrec.learning.accuracy.stop_reasons import INTERRUPTED
from logicrec.learning.likelihood.weights import compute_log_likelihood
from logicrec.logic.terms import Predicate

DEFAULT_FOLDS = 5
_PROBABILITY_MARGIN = 1e-12


@dataclass(frozen=True)
class ClassificationMetrics:
    """The quality of predicted probabilities on one set of test examples."""

    example_count: int
    positive_weight: float
    """The sum of the labels."""
    auc: float
    """The probability that a positive example is ranked above a negative one. A tie counts half."""
    average_precision: float
    """The mean, over the positive examples, of the precision among all examples with at least their probability."""
    log_loss: float
    """The mean negative log-likelihood, with probabilities kept 1e-12 away from 0 and 1."""

    def __str__(self) -> str:
        return (
            f"{self.example_count:>10,}{self.positive_weight:>11.6g}{self.auc:>8.4f}"
            f"{self.average_precision:>19.4f}{self.log_loss:>10.5f}"
        )


@dataclass(frozen=True)
class ClassificationResult:
    """The theory and the test metrics of each fold, for one target. A test program is one fold."""

    target: Predicate
    objective: str
    method: str
    """How the test examples were chosen."""
    theories: list[LearnedTheory]
    folds: list[ClassificationMetrics]

    @property
    def summary(self) -> ClassificationMetrics:
        """The total counts and the mean metrics of the folds."""
        table = np.array([list(asdict(fold).values()) for fold in self.folds])
        return ClassificationMetrics(int(table[:, 0].sum()), float(table[:, 1].sum()), *table[:, 2:].mean(0).tolist())

    def to_json(self) -> dict[str, Any]:
        """Return the summary, and the metrics and rules of each fold, as JSON values."""
        folds = [
            {**asdict(fold), "rules": list(map(str, theory.rules)), "partial": theory.partial}
            for fold, theory in zip(self.folds, self.theories, strict=True)
        ]
        labels = {"target": str(self.target), "objective": self.objective, "method": self.method}
        return {**labels, **asdict(self.summary), "folds": folds}

    def __str__(self) -> str:
        summary = self.summary
        lines = [
            f"{self.target}, objective {self.objective}, {self.method}",
            "Fold  Examples  Positives     AUC  Average precision  Log loss  Rules",
        ]
        for number, (fold, theory) in enumerate(zip(self.folds, self.theories, strict=True), 1):
            lines.append(f"{number:<4}{fold}{len(theory.rules):>7}{' (partial)' * theory.partial}")
        if len(self.folds) > 1:
            lines.append(f"All {summary}")
        positive_share = summary.positive_weight / summary.example_count
        return "\n".join([*lines, f"A constant prediction has AUC 0.5 and average precision {positive_share:.4f}."])


class _Fold(NamedTuple):
    """The facts and the examples for learning, and those for testing."""

    training_engine: Engine
    training_examples: LabelledExamples
    test_engine: Engine
    test_examples: LabelledExamples


def compute_classification_metrics(probabilities: Floats, labels: Floats) -> ClassificationMetrics:
    """Return the metrics of `probabilities` against `labels`, which must have positive and negative weight."""
    # Single precision ties the probabilities that differ only by rounding error.
    levels = np.unique(-probabilities.astype(np.float32), return_inverse=True)[1]
    positives, negatives = np.bincount(levels, labels), np.bincount(levels, 1 - labels)
    auc = (negatives * (positives.cumsum() - positives / 2)).sum() / (positives.sum() * negatives.sum())
    precisions = positives.cumsum() / (positives + negatives).cumsum()
    hazards = to_hazard(np.clip(probabilities, _PROBABILITY_MARGIN, 1 - _PROBABILITY_MARGIN))
    return ClassificationMetrics(
        len(labels),
        float(labels.sum()),
        float(auc),
        float((positives * precisions).sum() / positives.sum()),
        -compute_log_likelihood(hazards, labels) / len(labels),
    )


def evaluate_classifier(
    kb: KnowledgeBase,
    target: Targets = None,
    *,
    objective: str | None = None,
    test: KnowledgeBase | None = None,
    folds: int | None = None,
    time_limit: float | None = None,
    seed: int | str = 0,
    **options: Any,
) -> list[ClassificationResult]:
    """Learn rules for each target, and measure their probabilities on examples that learning has not seen.

    Args:
        kb: The facts, examples and settings.
        target: One or more predicates such as `advisedby/2`. By default, every `learn/1` target.
        objective: `likelihood` or `accuracy`. By default `accuracy` if the settings say so, and otherwise `likelihood`.
        test: A separate program with new facts, their examples, and any background rules. By default the examples of
            `kb` are cross-validated.
        folds: The number of folds of that cross-validation; by default 5.
        time_limit: The timeout in seconds for learning each theory.
        seed: The random seed of the folds and of learning.
        **options: The search settings, such as `m` and `length`, as for `logicrec.learn`.

    Returns:
        The result for each target.

    Raises:
        InputError: If an argument is invalid, or a set of test examples would lack positives or negatives.
    """
    if test is not None and folds is not None:
        raise InputError(f"folds={folds} cannot be combined with a test program, which is the only fold")
    if (folds := DEFAULT_FOLDS if folds is None else folds) < 2:
        raise InputError(f"folds must be at least 2 for cross-validation; got {folds}")
    if time_limit is not None and not time_limit >= 0:
        raise InputError(f"time_limit must be at least 0 seconds; got {time_limit}")
    objective, kb = choose_classifier_objective(kb, objective), unify_ids(kb, target)
    targets = resolve_targets(kb, target)
    kb.check_settings(targets)
    results = []
    for predicate in targets:
        engine = Engine(kb)
        examples = _collect_both_classes(engine, predicate, seed, 1 if test else folds, "the input")
        if test is None:
            method, splits = f"{folds}-fold cross-validation", _split_examples(engine, predicate, examples, folds, seed)
        else:
            test_engine = Engine(test)
            test_examples = _collect_both_classes(test_engine, predicate, seed, 1, "the test program")
            method, splits = "on the test program", iter([_Fold(engine, examples, test_engine, test_examples)])
        scored = [_score_fold(fold, predicate, objective, seed, options, time_limit) for fold in splits]
        results.append(ClassificationResult(predicate, objective, method, *map(list, zip(*scored, strict=True))))
    return results


def _collect_both_classes(
    engine: Engine, target: Predicate, seed: int | str, minimum: int, source: str
) -> LabelledExamples:
    """Return the examples of `target`. Raise `InputError` naming `source` unless each class has `minimum` of them."""
    if not engine.defines(target):
        raise InputError(f"{source} has no examples of {target}")
    examples = collect_examples(FactSource(engine), target, random.Random(str(seed)))
    positive_count, negative_count = np.count_nonzero(examples.labels > 0), np.count_nonzero(examples.labels < 1)
    if min(positive_count, negative_count) < minimum:
        hint = "add examples" if negative_count else "state negative examples with 0.0::, or add example_mode(auto)"
        raise InputError(
            f"{source} has {positive_count} positive and {negative_count} negative examples of {target}, and AUC needs"
            f" at least {minimum} of each; {hint}{' or use fewer folds' * (minimum > 2)}"
        )
    return examples


def _split_examples(
    engine: Engine, target: Predicate, examples: LabelledExamples, fold_count: int, seed: int | str
) -> Iterator[_Fold]:
    """Yield folds stratified by label. A body that names `target` reads only the training examples of its fold."""
    order = np.random.default_rng(random.Random(str(seed)).getrandbits(64)).permutation(len(examples))
    order = order[np.argsort(-examples.labels[order], kind="stable")]
    for fold_index in range(fold_count):
        is_test = np.zeros(len(examples), dtype=bool)
        is_test[order[fold_index::fold_count]] = True
        training, test = (
            LabelledExamples(examples.table[:, mask], examples.labels[mask]) for mask in (~is_test, is_test)
        )
        fold_engine = engine.overlaid({target: Relation(tuple(training.table), training.labels)})
        yield _Fold(fold_engine, training, fold_engine, test)


def _score_fold(
    fold: _Fold,
    target: Predicate,
    objective: str,
    seed: int | str,
    options: Mapping[str, Any],
    time_limit: float | None,
) -> tuple[LearnedTheory, ClassificationMetrics]:
    """Learn a theory on the training part of `fold`, and return it with its metrics on the test part."""
    deadline = Deadline(time_limit)
    theory = learn_example_theory(
        fold.training_engine, target, objective, seed, options, deadline, fold.training_examples
    )
    if theory.stopped == INTERRUPTED:
        raise KeyboardInterrupt
    if not any(rule.body for rule in theory.rules):
        log.info("Stopped: %s", theory.stopped)
    for predicate in dict.fromkeys(literal.predicate for rule in theory.rules for literal in rule.body):
        if not fold.test_engine.defines(predicate):
            message = f"the rules read {predicate}, for which the test program has no facts or clauses"
            warnings.warn(message, LogicrecWarning, stacklevel=4)
    probabilities = fold.test_engine.probabilities(theory.rules, list(fold.test_examples.table), theory.recursive)
    return theory, compute_classification_metrics(probabilities, fold.test_examples.labels)
