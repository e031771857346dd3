"""Splitting ratings, and scoring a recommender on the held-out part."""
