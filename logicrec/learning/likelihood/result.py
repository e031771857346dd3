"""The result of learning for likelihood, and its rendering as ProbLog text."""

from dataclasses import dataclass

from logicrec.learning.accuracy.result import format_theory
from logicrec.logic.terms import Predicate, Rule


@dataclass(frozen=True)
class RuleCoverage:
    """The exact statistics of one rule on the training examples."""

    example_count: int
    """The number of examples for which the body can hold."""
    positive_weight: float
    """The sum of their labels."""

    def __str__(self) -> str:
        return f"covers {self.example_count:,} examples, of positive weight {self.positive_weight:.6g}"


@dataclass(frozen=True)
class LikelihoodTheory:
    """The learned rules for `target`, with their exact scores on the training examples."""

    target: Predicate
    rules: list[Rule]
    scores: list[RuleCoverage]
    """The statistics of each of `rules`."""
    examples: int
    """The number of training examples."""
    log_likelihood: float
    constant_log_likelihood: float
    """The log-likelihood of the best rule without a body."""
    stopped: str
    """Why learning stopped; if no rule with a body was kept, the cause."""
    partial: bool = False
    """Whether a time limit or Ctrl-C stopped learning early."""
    recursive: bool = False
    """Always false: a body that names the target reads the other examples."""

    def text(self) -> str:
        """Return the rules as a ProbLog program, with the scores as comments."""
        return format_theory(
            self,
            [
                f"% Log-likelihood {self.log_likelihood:.4f};"
                f" the best constant rule has {self.constant_log_likelihood:.4f}"
            ],
        )
