"""Changing a learned model without learning again: steering, private marks, live data and forgetting."""
