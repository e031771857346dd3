"""The settings of the search. They mean what ProbFOIL's flags mean."""

import math
from dataclasses import dataclass

from logicrec.common.errors import InputError


@dataclass(frozen=True)
class AccuracyOptions:
    """The search settings of `learn_theory`. A value out of range raises `InputError`."""

    m: float = 1.0
    """`-m`: the m-estimate's weight of the prior, in examples."""
    beam_size: int = 5
    """`-b`: how many bodies of each length are refined."""
    significance: float | None = None
    """`-p`: the confidence, such as 0.99, at which a rule must be significant."""
    length: int | None = None
    """`-l`: the maximum number of literals in a rule, including its head. `None` and 0 set no limit."""
    seed: int | str = 0
    """`-s`: the seed for balanced negative examples and for samples."""
    deterministic: bool = False
    """`-1`: every rule has weight 1."""
    symmetry_breaking: bool = False
    """`--symmetry-breaking`: literals are tried in one order only."""

    def __post_init__(self) -> None:
        if not 0 <= self.m < math.inf:
            raise InputError(f"-m must be 0 or more, not {self.m}")
        if self.beam_size < 1:
            raise InputError(f"the beam size (-b) must be 1 or more, not {self.beam_size}")
        if self.significance is not None and not 0 <= self.significance < 1:
            raise InputError(
                f"the significance (-p) must be at least 0 and below 1, such as 0.99, not {self.significance}"
            )
        if self.length is not None and self.length < 0:
            raise InputError(f"the rule length (-l) must be 1 or more, not {self.length}")
