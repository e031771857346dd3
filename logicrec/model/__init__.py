"""The `Model` value, its scorers, and its directory format."""
