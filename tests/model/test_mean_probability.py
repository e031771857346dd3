"""`41x the average` compares an item with the mean probability of the items that the user has not rated."""

import pickle
import re
from pathlib import Path
from statistics import fmean

import pytest

from logicrec.web.schema import ListRequest
from logicrec.web.service import RequestLimits, Service
from tests.editing.steering_tools import run_cli


def test_items_of_equal_probability_are_average(tmp_path):
    run_cli(
        "learn", Path(__file__).with_name("programs") / "average.pl", "--objective", "accuracy", "-o", tmp_path / "m"
    )
    output = run_cli("recommend", tmp_path / "m", "--user", "u1") + run_cli(
        "explain", tmp_path / "m", "--user=u1", "--item=b"
    )
    assert re.findall(r"80\.0%, (\S+)x the average", output) == ["1"] * 5


def test_the_mean_covers_all_unrated_items_whatever_the_filters(example_model):
    full_list = example_model.recommend("u17", n=1000, target="music", explain=False)
    expected = pytest.approx(fmean(item.probability for item in full_list), rel=1e-5)
    result = example_model.recommend("u17", n=2, target="music", deny=[full_list[0].item_id])
    assert float(result.mean_probability) == expected
    assert pickle.loads(pickle.dumps(result)).mean_probability == expected
    assert example_model.explain("u17", result[0].item_id).mean_probability == expected
    response = Service(example_model, "1", RequestLimits()).recommend(
        ListRequest(user="u17", target="music", mean=True)
    )
    assert response["mean_probability"] == expected
