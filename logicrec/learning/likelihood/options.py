"""The settings of the objective `likelihood`."""

from dataclasses import dataclass

from logicrec.common.errors import InputError
from logicrec.learning.accuracy.options import AccuracyOptions


@dataclass(frozen=True)
class LikelihoodOptions(AccuracyOptions):
    """The search settings of `learn_likelihood_theory`. An invalid value raises `InputError`."""

    m: float = 5.0
    """`-m`: the number of negative pseudo-examples of each rule, which shrink its weight."""
    significance: float | None = None
    """`-p`: the confidence of the likelihood ratio test that sets a literal's cost. By default the modes set it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag, is_set in (("-1", self.deterministic), ("--symmetry-breaking", self.symmetry_breaking)):
            if is_set:
                raise InputError(f"{flag} requires objective=accuracy; got objective=likelihood")
