"""Reproducing the logic-query paper's tables and figures."""
