"""Each stage of ranking stops at its deadline. The clock is simulated, so no test depends on the machine's speed."""

from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import logicrec as lr
from logicrec.common import deadline as progress
from logicrec.inference.engine import Engine
from logicrec.learning.ranking import search_space

PROGRAM = Path(__file__).with_name("programs") / "time_limit.pl"
# In `PROGRAM` no chain reaches the item. With these modes, over 100,000 do.
JOINING_MODES = " ".join(f"mode(r{number}(+,+))." for number in range(1, 15))


@pytest.fixture
def simulated_clock(monkeypatch):
    """Advance time by one second for each reading of the clock."""
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count().__next__))


def count_calls(monkeypatch, target, name):
    calls, function = [], getattr(target, name)
    monkeypatch.setattr(target, name, lambda *args, **kwargs: calls.append(name) or function(*args, **kwargs))
    return calls


@pytest.mark.usefixtures("simulated_clock")
@pytest.mark.parametrize(("modes", "time_limit"), [("", 0), ("", 30), (JOINING_MODES, 30), (JOINING_MODES, 100)])
def test_an_exponential_search_space_ends_at_the_time_limit(monkeypatch, modes, time_limit):
    expansions, joins = (
        count_calls(monkeypatch, search_space.SearchSpace, "_get_refinements"),
        count_calls(monkeypatch, Engine, "ground"),
    )
    model = lr.learn(lr.KnowledgeBase.parse(PROGRAM.read_text() + modes), time_limit=time_limit)
    assert model.partial
    assert model.recommend("n0")
    assert len(expansions) <= 300 + time_limit
    assert len(joins) <= 10 + time_limit


def test_without_a_time_limit_the_shortest_chains_are_searched(monkeypatch, caplog):
    monkeypatch.setattr(search_space, "_MAX_CHAINS", 40)
    with caplog.at_level("INFO", "logicrec"):
        model = lr.learn(lr.KnowledgeBase.parse(PROGRAM.read_text() + JOINING_MODES))
    assert not model.partial
    assert "only the shortest are searched" in caplog.text


def test_a_search_timeout_does_not_skip_the_next_target(monkeypatch, caplog):
    monkeypatch.setattr(search_space, "Deadline", lambda seconds: progress.Deadline(0))
    with caplog.at_level("INFO", "logicrec"):
        model = lr.learn(lr.KnowledgeBase.load(PROGRAM), ["r0/2", "r1/2"], objective="ranking", length=2)
    assert model.partial
    assert "counting" in caplog.text.split("Learning r1/2")[1]
