"""The ProbLog back end, for programs that the engine does not evaluate."""
