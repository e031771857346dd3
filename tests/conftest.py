"""The generated three-domain example, imported and learned once for all tests."""

import gc
from pathlib import Path

import pytest

import logicrec as lr

EXAMPLE = Path(__file__).parent.parent / "examples" / "three_domains"
DOMAINS = ("music", "movie", "book")


def pytest_runtest_setup():
    """Learning runs the garbage collector, which would otherwise traverse all loaded libraries each time."""
    gc.freeze()


def pytest_unconfigure():
    """Extension modules report the objects that are still frozen at exit as leaks."""
    gc.unfreeze()


@pytest.fixture(scope="session")
def example_settings(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("example") / "kb"
    ratings, items = ({name: EXAMPLE / f"{name}_{part}.csv" for name in DOMAINS} for part in ("ratings", "items"))
    lr.import_tables(ratings=ratings, items=items, users=EXAMPLE / "users.csv", output=output_directory)
    return output_directory / "settings.pl"


@pytest.fixture(scope="session")
def example_model(example_settings):
    """Rules for music and movies. Books are only read."""
    return lr.learn(lr.KnowledgeBase.load(example_settings), ["likeMusic/2", "likeMovie/2"])


@pytest.fixture(scope="session")
def last_event_model(example_settings):
    """As `example_model`, for each user's next like after their own latest event."""
    return lr.learn(lr.KnowledgeBase.load(example_settings), ["likeMusic/2", "likeMovie/2"], as_of="last-event")


@pytest.fixture(scope="session")
def example_model_directory(example_model, tmp_path_factory):
    """The saved `example_model`. Copy it before changing it."""
    directory = tmp_path_factory.mktemp("saved") / "model"
    example_model.save(directory)
    return directory
