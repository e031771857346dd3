"""Time limits, which long-running work polls."""

import time


class Deadline:
    """A time limit of `seconds` that starts at construction. With `None`, it never expires."""

    def __init__(self, seconds: float | None = None) -> None:
        self._end = float("inf") if seconds is None else time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        """The seconds until the deadline, or 0 after it."""
        return max(0.0, self._end - time.monotonic())

    @property
    def has_expired(self) -> bool:
        """Whether the time limit has been reached."""
        return self.remaining == 0.0
