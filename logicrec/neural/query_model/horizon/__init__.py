"""The network for now: it predicts the likes of the horizon after a cutoff in time from the events before it."""
