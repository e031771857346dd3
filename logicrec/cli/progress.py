"""Progress bars with an estimate of the remaining time, for commands whose standard error is a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from logicrec.cli.terminal import escape_control_characters
from logicrec.common.progress import progress_display

_SPEED_WINDOW_SECONDS = 24 * 3600


@contextmanager
def show_progress_bars() -> Iterator[None]:
    """Show a bar for each running `track_progress` loop. Without a terminal, do nothing and do not import rich.

    A bar is erased when its loop ends, so results that are printed afterwards are not mixed with it.
    """
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=Console(file=sys.stderr, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
        # A step may take minutes, and rich estimates the speed from the steps within this window.
        speed_estimate_period=_SPEED_WINDOW_SECONDS,
    )

    def track_loop(steps: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
        task = bars.add_task(escape_control_characters(description), total=total)
        # The first sample of the speed, so that there is an estimate after one step.
        bars.advance(task, 0)
        bars.live.start(refresh=True)
        try:
            for step in steps:
                yield step
                bars.advance(task)
        finally:
            bars.remove_task(task)
            if not bars.task_ids:
                bars.live.stop()

    token = progress_display.set(track_loop)
    try:
        yield
    finally:
        progress_display.reset(token)
        bars.live.stop()
