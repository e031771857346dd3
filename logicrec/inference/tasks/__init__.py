"""ProbLog's tasks besides marginals: explanations, samples, decisions and learning from interpretations."""
