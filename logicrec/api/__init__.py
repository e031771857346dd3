"""The entry points `learn`, `train` and `load`."""
