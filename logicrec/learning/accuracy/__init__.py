"""Learning rules that predict examples accurately: the objective, the settings and the flags of ProbFOIL."""

from logicrec.learning.accuracy.examples import MAX_COMBINATIONS
from logicrec.learning.accuracy.learner import learn_theory
from logicrec.learning.accuracy.options import AccuracyOptions
from logicrec.learning.accuracy.result import RuleScore, Theory

__all__ = ["MAX_COMBINATIONS", "AccuracyOptions", "RuleScore", "Theory", "learn_theory"]
