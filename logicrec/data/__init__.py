"""The knowledge base, its loading and storage, and its view as a catalog of users, items and ratings."""
