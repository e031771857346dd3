"""The ranking learner for lists as of now: examples from cutoffs in time, and rules that share named factors."""
