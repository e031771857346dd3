"""How long-running work reports to its user: log messages, and loops that a front end may show as progress bars."""

import logging
from collections.abc import Callable, Iterable, Sized
from contextvars import ContextVar
from typing import Any

log = logging.getLogger("logicrec")
"""Messages for users go to this logger at INFO, and details at DEBUG. The command line shows them."""

ProgressDisplay = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
progress_display: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)
"""Wraps the loops of `track_progress`. The command line sets it when standard error is a terminal."""


def track_progress[Step](steps: Iterable[Step], description: str, total: int | None = None) -> Iterable[Step]:
    """Return `steps`, wrapped so that iterating advances a progress bar if `progress_display` is set.

    Args:
        steps: Units of work of roughly equal duration, from which the remaining time is estimated.
        description: The label of the bar.
        total: The number of steps. The default is `len(steps)`, or unknown
            if `steps` has no length. A single step gets no bar.
    """
    display, total = progress_display.get(), len(steps) if total is None and isinstance(steps, Sized) else total
    return display(steps, description, total) if display and total not in (0, 1) else steps
