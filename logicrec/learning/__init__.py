"""Rule search under the objectives ranking, accuracy and likelihood."""
