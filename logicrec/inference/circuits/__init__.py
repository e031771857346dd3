"""Compiling ground formulas into arithmetic circuits."""
