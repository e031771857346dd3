"""Reasons and vetoes: their groundings, their sentences and their rendering."""
