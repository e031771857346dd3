"""Progress bars appear on a terminal, and nowhere else."""

import io
import re
import sys
import time

import pytest

from logicrec.cli import main
from logicrec.cli.progress import show_progress_bars
from logicrec.common.progress import track_progress
from logicrec.recommend import ranker


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def attach_terminal(monkeypatch):
    """Returns a function that makes standard error a terminal. pytest resets the stream after fixtures have run."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    return lambda: monkeypatch.setattr(sys, "stderr", Terminal()) or sys.stderr


def test_a_bar_shows_its_label_as_text_and_the_remaining_time(attach_terminal):
    terminal = attach_terminal()
    with show_progress_bars():
        for step in track_progress(range(10_000), "[red]a\x1b]0;title"):
            if step == 2:
                # Starting a nested bar redraws all bars.
                assert list(track_progress("ab", "inner")) == ["a", "b"]
                break
            time.sleep(0.01)
    output = terminal.getvalue()
    assert "[red]a\\x1b]0;title" in output and "\x1b]0;" not in output
    assert re.search(r"\d+:\d\d:\d\d", output)
    assert output.count("\x1b[?25l") == output.count("\x1b[?25h") > 0, "the cursor must be shown again"


def test_without_a_terminal_loops_are_unchanged():
    steps = [1, 2]
    with show_progress_bars():
        assert track_progress(steps, "label") is steps


def test_a_batch_shows_a_bar_and_writes_the_same_lists(attach_terminal, example_model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(ranker, "_MAX_RESULTS_PER_BLOCK", 3000)
    arguments = ["recommend", str(example_model_directory), "--all", "--no-explain", "--target", "music", "-o"]
    main([*arguments, str(tmp_path / "plain.csv")], standalone_mode=False)
    terminal = attach_terminal()
    main([*arguments, str(tmp_path / "terminal.csv")], standalone_mode=False)
    assert "Ranking music" in terminal.getvalue()
    assert (tmp_path / "terminal.csv").read_bytes() == (tmp_path / "plain.csv").read_bytes()
