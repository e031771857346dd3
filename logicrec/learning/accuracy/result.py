"""The result of learning for accuracy, and its rendering as ProbLog text."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from logicrec.learning.accuracy.scores import ConfusionCounts
from logicrec.logic.terms import Predicate, Rule


@dataclass(frozen=True)
class RuleScore:
    """The exact counts and scores that a rule adds to the rules before it."""

    tp: float
    fp: float
    m_estimate: float
    likelihood_ratio: float
    accuracy: float
    """The accuracy of the theory up to and including this rule."""

    @property
    def precision(self) -> float:
        """The precision `tp / (tp + fp)` of the added counts, or 0 without true positives."""
        return self.tp / (self.tp + self.fp) if self.tp else 0.0

    def __str__(self) -> str:
        return (
            f"adds {_format_count(self.tp)} true and {_format_count(self.fp)} false positives; "
            f"precision {self.precision:.4f}, m-estimate {self.m_estimate:.4f}, "
            f"likelihood ratio {self.likelihood_ratio:.2f}; accuracy so far {self.accuracy:.6f}"
        )


@dataclass(frozen=True)
class Theory:
    """The learned rules for `target`, with their exact scores on the training examples."""

    target: Predicate
    rules: list[Rule]
    scores: list[RuleScore]
    """The score of each of `rules`."""
    counts: ConfusionCounts
    constant_weight: float
    constant_accuracy: float
    """The accuracy of the best rule without a body, whose weight is `constant_weight`."""
    stopped: str
    """Why learning stopped; if no rule was learned, the limit or missing declaration that caused it."""
    partial: bool = False
    """Whether a time limit or Ctrl-C stopped learning early."""
    recursive: bool = False
    """Whether a body that names the target reads the rules' predictions, and not the other examples."""

    @property
    def examples(self) -> int:
        """The number of training examples."""
        return round(sum(self.counts))

    @property
    def accuracy(self) -> float:
        """One minus the mean absolute difference between predictions and labels."""
        return self.counts.accuracy

    @property
    def precision(self) -> float:
        """`TP / (TP + FP)` on the training examples."""
        return self.counts.precision

    @property
    def recall(self) -> float:
        """`TP / (TP + FN)` on the training examples."""
        return self.counts.recall

    def text(self) -> str:
        """Return the rules as a ProbLog program, with the scores as comments."""
        tp, fp, tn, fn = map(_format_count, self.counts)
        summary = [
            f"% Accuracy {self.accuracy:.6f}, precision {self.precision:.6f}, recall {self.recall:.6f}"
            f" (TP {tp}, FP {fp}, TN {tn}, FN {fn})",
            f"% The best constant rule, of weight {self.constant_weight:g}, has accuracy {self.constant_accuracy:.6f}",
        ]
        return format_theory(self, summary)


class LearnedTheory(Protocol):
    """The result of learning from labelled examples, under either objective. `Theory` describes the attributes."""

    @property
    def target(self) -> Predicate: ...
    @property
    def rules(self) -> Sequence[Rule]: ...
    @property
    def scores(self) -> Sequence[object]: ...
    @property
    def examples(self) -> int: ...
    @property
    def stopped(self) -> str: ...
    @property
    def partial(self) -> bool: ...
    @property
    def recursive(self) -> bool: ...
    def text(self) -> str: ...


def format_theory(theory: LearnedTheory, summary: Sequence[str]) -> str:
    """Return `theory` as a ProbLog program, with its scores, the comment lines `summary` and its stop reason."""
    title = "PARTIAL theory" if theory.partial else "Theory"
    size = f"{len(theory.rules)} rule{'s' * (len(theory.rules) != 1)}"
    lines = [f"% {title} for {theory.target}: {size} from {theory.examples:,} example{'s' * (theory.examples != 1)}"]
    if not theory.recursive and any(goal.predicate == theory.target for rule in theory.rules for goal in rule.body):
        lines.append(f"% In a body, {theory.target} stands for the observed facts, less the example itself.")
    for rule, score in zip(theory.rules, theory.scores, strict=True):
        lines += [str(rule), f"%   {score}"]
    stop_reason = textwrap.wrap(
        f"Stopped: {theory.stopped}.", 118, initial_indent="% ", subsequent_indent="%   ", break_on_hyphens=False
    )
    return "\n".join([*lines, *summary, *stop_reason]) + "\n"


def _format_count(value: float) -> str:
    """Format a fractional count with up to two decimals, or with four significant digits if it is below 1."""
    return f"{value:.4g}" if 1e-9 < value < 1 else f"{value:,.2f}".rstrip("0").rstrip(".")
