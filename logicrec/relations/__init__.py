"""The relations that ranking rules read: histories as certain facts, and statistics counted from the ratings."""
