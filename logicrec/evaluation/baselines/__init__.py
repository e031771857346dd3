"""The recommenders that a model is compared with."""
