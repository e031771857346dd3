"""The logic-query model: its networks, training and ranking."""
