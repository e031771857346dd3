"""Errors, deadlines, threads, array helpers and the noisy-or."""
