"""The server applies the minimum support to every model that it loads, and the operator can save that result."""

import json
import shutil

import pytest

import logicrec as lr
from logicrec.web.model_reloader import ServedModel
from logicrec.web.schema import ListRequest
from tests.editing.steering_tools import run_cli
from tests.model.make_format1 import extract_fixture

SINGLE_RATER_ITEMS = {"solo2", "solo3"}


def get_served_items(served, history="solo1"):
    response = served.service.recommend(ListRequest(history=[history], n=2))
    return {item["item_id"] for item in response["items"]}


def get_operator_items(directory):
    return {item.item_id for item in lr.load(directory).recommend(history=["solo1"], n=2)}


def read_min_support(directory):
    return json.loads((directory / "manifest.json").read_text())["model"]["min_support"]


def test_a_format_1_model_is_recounted_on_loading_and_reloading(tmp_path):
    directory, _ = extract_fixture("rules", tmp_path)
    assert get_operator_items(directory) == SINGLE_RATER_ITEMS
    served = ServedModel([directory])
    assert not get_served_items(served) & SINGLE_RATER_ITEMS
    assert get_operator_items(directory) == SINGLE_RATER_ITEMS

    run_cli("steer", directory, "--add", r"\+likeMusic(U,I) :- soldOut(I). soldOut(i1).")
    assert get_operator_items(directory) == SINGLE_RATER_ITEMS
    assert read_min_support(directory) == 1
    assert served.reload_if_changed()
    assert not get_served_items(served) & SINGLE_RATER_ITEMS


def test_the_command_serves_a_format_1_model_without_the_links_of_one_user(tmp_path, start_server):
    with start_server(extract_fixture("rules", tmp_path)[0]) as client:
        items = client.get("/recommend?history=solo1&n=2").json()["items"]
    assert len(items) == 2
    assert not {item["item_id"] for item in items} & SINGLE_RATER_ITEMS


def test_a_format_1_hybrid_is_recounted(tmp_path):
    directory, _ = extract_fixture("hybrid", tmp_path)
    registry = ServedModel([directory]).service.recommender.registry
    assert (registry.effective_min_support, list(registry.networks)) == (2, ["network"])


@pytest.mark.parametrize(("name", "min_support"), [("rules", 2), ("min_support", 5)])
def test_refresh_drops_the_links_of_one_user_from_a_saved_model(tmp_path, name, min_support):
    directory, _ = extract_fixture(name, tmp_path)
    run_cli("update", directory, "--refresh")
    assert read_min_support(directory) == min_support
    assert not get_operator_items(directory) & SINGLE_RATER_ITEMS
    assert ("min_support" in lr.load(directory).kb.settings.options) == (name == "min_support")


def test_an_explicit_min_support_of_1_is_served_as_it_is(tmp_path):
    directory, _ = extract_fixture("imported", tmp_path)
    run_cli("learn", directory / "settings.pl", "--min-support", 1, "--as-of=last-event", "-o", tmp_path / "model")
    assert get_served_items(ServedModel([tmp_path / "model"])) == SINGLE_RATER_ITEMS


def test_extending_a_format_1_model_recounts_its_links(tmp_path):
    directory, _ = extract_fixture("rules", tmp_path)
    (tmp_path / "films.pl").write_text("base(likeFilm(user,film)). learn(likeFilm/2). likeFilm(u1,f). likeFilm(u3,f).")
    run_cli("learn", tmp_path / "films.pl", "--extend", directory, "-o", tmp_path / "extended")
    shutil.rmtree(directory)
    items = lr.load(tmp_path / "extended").recommend(history=["solo1"], n=2, target="music")
    assert not {item.item_id for item in items} & SINGLE_RATER_ITEMS


def test_a_rule_of_the_accuracy_objective_that_describes_one_user_is_not_served(tmp_path):
    lines = ["base(likeMusic(user,music)). base(likeMovie(user,movie)). base(musicGenre(music,genre))."]
    lines += ["learn(likeMusic/2). mode(likeMovie(+,c)). mode(musicGenre(+,c)). example_mode(auto)."]
    lines += [f"musicGenre({genre}{number},{genre})." for genre in ("jazz", "folk") for number in range(3)]
    tastes = {"ann": ("rare", "jazz"), "bob": ("common", "folk"), "cy": ("common", "folk")}
    for user, (movie, genre) in tastes.items():
        lines += [f"likeMovie({user},{movie}).", *(f"likeMusic({user},{genre}{number})." for number in range(3))]
    model = lr.learn(lr.KnowledgeBase.parse("\n".join(lines)), objective="accuracy")
    model.save(tmp_path / "model")
    assert model.recommend(history={"movie": ["rare"]})[0].item_id.startswith("jazz")
    served = ServedModel([tmp_path / "model"])
    assert not get_served_items(served, "rare")
    assert get_served_items(served, "common") == {"folk0", "folk1"}
