"""Numerical routines behind the derived relations."""
