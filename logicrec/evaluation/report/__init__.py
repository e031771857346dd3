"""Evaluation results as text tables, charts and an HTML page."""
