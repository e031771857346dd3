"""An item's audience, and the placements that read time, against values recomputed from the events."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner
from conftest import EXAMPLE
from starlette.testclient import TestClient

import logicrec as lr
from logicrec.cli import main
from logicrec.web.app import create_app
from logicrec.web.model_reloader import ServedModel

MUSIC_USERS = set(pd.read_csv(EXAMPLE / "music_ratings.csv").user_id)
DAY, START = 86_400, 1_700_000_000


@pytest.fixture(scope="module")
def weekly_model(tmp_path_factory):
    """One rule gives each item 0.1. Twenty users buy tea each week, and twenty bought it only in the first."""
    rows = [(f"regular{n}", "tea", day) for n in range(20) for day in range(0, 71, 7)]
    rows += [(f"lapsed{n}", "tea", 0) for n in range(20)]
    rows += [("regular0", "pot", 62), *((f"regular{n}", item, 69) for n in range(3) for item in ("pot", "mug"))]
    rows += [("regular1", "tray", 69)]
    directory = tmp_path_factory.mktemp("weekly")
    ratings = pd.DataFrame([(*row[:2], START + DAY * row[2]) for row in rows], columns=["user_id", "item_id", "time"])
    items = pd.DataFrame({"item_id": ["tea", "pot", "mug", "tray", "jar"], "kind": [*"aabbb"]})
    lr.import_tables({"shop": ratings}, {"shop": items}, output=directory / "kb", repeats=True)
    (directory / "rules.pl").write_text("option(horizon,7). 0.1::likeShop(U,I) :- shopKind(I,_).")
    return lr.load(directory / "rules.pl", directory / "kb" / "settings.pl")


@pytest.mark.parametrize(
    ("user", "placement", "expected"),
    [
        (None, "trending", {"pot", "mug"}),  # Only one user bought the tray.
        (None, "new-arrivals", {"mug", "tray", "jar"}),
        ("regular2", "buy-again", {"tea", "pot", "mug"}),
        ("lapsed2", "buy-again", {"tea"}),
    ],
)
def test_placement_lists_its_candidates(weekly_model, user, placement, expected):
    assert {item.item_id for item in weekly_model.recommend(user, placement=placement)} == expected
    table = weekly_model.recommend_all(users=["lapsed1", user or "lapsed2"], placement=placement, deny=["mug"])
    assert set(table.item_id[table.user_id != "lapsed1"]) == expected - {"mug"}


def test_placement_that_cannot_apply_is_an_error(tmp_path):
    (tmp_path / "model.pl").write_text("likeMusic(ann,z). 0.1::likeMusic(U,a).")
    for placement, message in (("trending", "requires dates"), ("buy-again", "--repeats"), ("hot", "must be one of")):
        with pytest.raises(lr.InputError, match=message):
            lr.load(tmp_path / "model.pl").recommend("ann", placement=placement)


def test_users_who_return_rank_above_lapsed_ones(weekly_model):
    audience = weekly_model.recommend_users("jar", n=100)
    assert [member.user_id[:3] for member in audience] == ["reg"] * 20 + ["lap"] * 20
    assert not weekly_model.recommend_users("jar", users=[])
    assert audience[0].return_probability > 0.9 > 0.1 > audience[-1].return_probability
    assert all(member.probability == pytest.approx(0.1 * member.return_probability) for member in audience)


def test_audiences_are_the_transposed_lists(example_model):
    table = example_model.recommend_all(n=1000, target="music", explain=False)
    audiences = list(example_model.recommend_users_each(600, target="music", explain=False))[::40]
    for audience in [*audiences, example_model.recommend_users("mu5", 600, explain=False)]:
        expected = table[table.item_id == audience.item_id].set_index("user_id").probability.to_dict()
        assert {member.user_id: member.item.probability for member in audience} == pytest.approx(expected)
        assert all((member.return_probability is None) == (member.user_id in MUSIC_USERS) for member in audience)
        probabilities = [member.probability for member in audience]
        assert probabilities == pytest.approx(sorted(probabilities, reverse=True))


def test_interfaces_agree_and_http_needs_the_token(example_model, example_model_directory, tmp_path):
    first, *expected = example_model.recommend_users("mu5", 3)
    assert first.item.reasons[0].text == example_model.explain(first.user_id, "mu5").reasons[0].text
    (tmp_path / "ids.txt").write_text(first.user_id)
    flags = [
        "audience",
        str(example_model_directory),
        "--item",
        "mu5",
        "-n",
        "2",
        "--exclude-users",
        f"{tmp_path}/ids.txt",
    ]
    for name in ("out.json", "out.json", "out.csv"):
        assert CliRunner().invoke(main, [*flags, "-o", str(tmp_path / name)]).exit_code == 0
    client = TestClient(create_app(ServedModel([str(example_model_directory)]), "secret"))
    parameters, headers = {"item": "mu5", "n": 2, "exclude_users": [first.user_id]}, {"Authorization": "Bearer secret"}
    assert client.get("/audience", params=parameters).status_code == 401
    for users in (
        json.loads((tmp_path / "out.json").read_text())["users"],
        pd.read_csv(tmp_path / "out.csv").to_dict("records"),
        client.get("/audience", params=parameters, headers=headers).json()["users"],
        client.post("/audience", json=parameters, headers=headers).json()["users"],
    ):
        assert {user["user_id"]: user["probability"] for user in users} == pytest.approx(
            {member.user_id: member.probability for member in expected}
        )
    assert expected[0].user_id in CliRunner().invoke(main, flags).stdout


def test_item_of_a_domain_that_is_no_target_has_no_audience(example_model):
    with pytest.raises(lr.InputError):
        example_model.recommend_users("bo82", target="music")
