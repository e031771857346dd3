"""Exact probabilities of lineages, by weighted model counting."""
