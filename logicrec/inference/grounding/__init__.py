"""Grounding of rule bodies by joins on columns, for many examples at a time."""
