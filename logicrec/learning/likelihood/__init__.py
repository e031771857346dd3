"""Learning rules and their weights together, for the penalised log-likelihood of labelled examples."""

from logicrec.learning.likelihood.learner import learn_likelihood_theory
from logicrec.learning.likelihood.options import LikelihoodOptions
from logicrec.learning.likelihood.result import LikelihoodTheory, RuleCoverage

__all__ = ["LikelihoodOptions", "LikelihoodTheory", "RuleCoverage", "learn_likelihood_theory"]
