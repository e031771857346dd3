"""What a new model keeps of the one that it replaces: vetoes, marks of the settings, erasures and old updates."""

import pandas as pd
import pytest

import logicrec as lr
from logicrec.model import persistence
from tests.editing.interleavings import read_rows
from tests.editing.journal_tools import (
    IMPORT,
    LEARN,
    TRAIN,
    VETO,
    get_ratings,
    list_items,
    load_facts,
    update_rating,
)
from tests.editing.steering_tools import read_directory_files, run_cli, write_lines
from tests.model.make_format1 import generate_tables

pytestmark = pytest.mark.usefixtures("work_directory")


def get_probabilities(model, user):
    return {item.item_id: item.probability for item in model.recommend(user, 100, include_seen=True)}


def list_marks():
    return sorted(mark.name for mark in lr.load("model").steering.private_marks)


def test_a_neural_model_applies_the_vetoes_of_the_model_that_it_replaces():
    pytest.importorskip("torch")
    rules = "0.25::\\+likeMusic(U,I) :- userAge(U,old), musicGenre(I,'Folk'). 0.2::likeMusic(U,i1)."
    run_cli("steer", "model", "--add", f"{VETO} soldOut('i5'). {rules}")
    assert "applies only vetoes" in run_cli(*TRAIN)
    lr.update("model", facts=lr.KnowledgeBase.parse("0.5::soldOut(i6)."))
    model = lr.load("model")
    unsteered = model.without_rules(1, 2, 3)
    for user, folk_factor in (("u3", 0.75), ("u17", 1)):
        factors = {"i6": 0.5} | {f"i{number}": folk_factor for number in range(8, 16)}
        expected = {item: value * factors.get(item, 1) for item, value in get_probabilities(unsteered, user).items()}
        del expected["i5"]
        assert get_probabilities(model, user) == pytest.approx(expected, rel=1e-5)
    assert set(model.recommend_all(24).item_id) == {f"i{number}" for number in range(24)} - {"i5"}
    assert "Own rule" in run_cli("explain", "model", "--user", "u3", "--item", "i5")
    run_cli("steer", "model", "--remove", 1, "--add", "\\+likeMusic(U,i7).")
    assert list_items() & {"i5", "i7"} == {"i5"}
    assert "learn --neural" in run_cli("steer", "model", "--add", "0.2::likeMusic(U,i2).", expected_status=2)


@pytest.mark.parametrize("command", [LEARN, TRAIN], ids=["learn", "train"])
def test_a_veto_that_cannot_be_evaluated_is_refused_before_learning(work_directory, command):
    if command is TRAIN:
        pytest.importorskip("torch")
    run_cli("steer", "model", "--add", "\\+likeMusic(U,I) :- musicGenre(I,'Jazz').")
    run_cli("import", "--ratings", "music=ratings.csv", "-o", "kb")
    expected_files = read_directory_files(work_directory / "model")
    output = run_cli(*command, expected_status=2)
    assert "musicGenre/2" in output and "--start-over" in output and "Training" not in output
    with pytest.raises(lr.InputError, match="musicGenre/2"):
        lr.learn(load_facts("kb"), time_limit=0).save("model")
    assert read_directory_files(work_directory / "model") == expected_files
    run_cli(*command, "--start-over")


@pytest.mark.parametrize(("first", "second"), [("model", "kb"), ("kb", "model")])
def test_a_repeated_update_overrides_an_opposite_one_in_the_other_directory(first, second):
    facts = lr.KnowledgeBase.parse("soldOut(i5).")
    lr.update("model", "kb", facts=facts)
    lr.update(second, facts=facts, retract=True)
    assert lr.update(first, facts=facts) == {first: "no fact changed"}
    run_cli(*LEARN)
    assert read_rows(load_facts("model"), "soldOut", 1) == [("i5", 1)]


def test_marks_of_the_settings_hold_until_they_are_lifted(work_directory):
    unmarked_model = lr.load("model")
    marks = write_lines(
        work_directory / "marks.pl", "privateAttribute(userAge).", "privateItem(I) :- musicGenre(I,'Jazz')."
    )
    run_cli(*LEARN, marks)
    # A rule that the settings still have follows the facts.
    lr.update("kb", items=pd.DataFrame({"item": ["i0"], "genre": ["Folk"]}))
    run_cli(*LEARN, marks)
    assert list_marks() == [] and "i0" in list_items()
    expected_marks = [*(f"i{number}" for number in range(1, 8)), "userAge"]
    unmarked_model.save("model")
    assert list_marks() == expected_marks
    run_cli("steer", "model", "--clear")
    run_cli(*LEARN, marks)
    assert "Keeping 8 private mark(s)" in run_cli(*LEARN) and list_marks() == expected_marks
    run_cli("steer", "model", "--public-attribute", "userAge")
    run_cli(*LEARN)
    assert list_marks() == expected_marks[:-1]


@pytest.mark.parametrize("source", ["loaded", "learned"])
def test_an_admission_does_not_restore_the_data_of_a_stale_model(source):
    stale_model = lr.load("model") if source == "loaded" else lr.learn(load_facts("kb"), time_limit=0)
    lr.forget("u17", "model", "kb")
    lr.update("model", "kb", admit="u17")
    update_rating("u17", "new", 5, 1_700_000_000)
    stale_model.save("model")
    assert get_ratings("model", "u17") == {"new": 1}
    assert load_facts("model").symbols.find_code("young") < 0


def test_an_admission_to_the_model_alone_restores_the_rows_of_the_facts():
    lr.forget("u17", "model")
    lr.update("model", admit="u17")
    lr.learn(load_facts("kb"), time_limit=0).save("model")
    assert get_ratings("model", "u17") == get_ratings("kb", "u17") != {}


def save_without_journal(model, monkeypatch):
    """Write `model` with the files of format 1."""
    with monkeypatch.context() as patch:
        patch.setattr(persistence, "write_journals", lambda *_: None)
        patch.setattr(persistence, "FORMAT", 1)
        model.save("model", start_over=True)


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_updates_of_a_format1_model_are_kept_or_reported_once(monkeypatch, is_saved_again):
    ratings = pd.DataFrame([("ann", "i3", 5, 1_700_000_000)], columns=["user", "item", "rating", "time"])
    items, facts = pd.DataFrame({"item": ["i1"], "genre": ["Folk"]}), lr.KnowledgeBase.parse("soldOut(i6).")
    save_without_journal(lr.load("model").without_user("u2").updated(ratings, items=items, facts=facts), monkeypatch)
    if is_saved_again:
        lr.load("model").save("model")
    outputs = [run_cli(*LEARN) for _ in range(2)]
    assert outputs[0].count("predates the journal") == 1 and "the tables: u2. " in outputs[0]
    assert "predates" not in outputs[1]
    kb = load_facts("model")
    assert get_ratings("model", "ann") == {"i3": 1} and read_rows(kb, "soldOut", 1) == [("i6", 1)]
    assert [genre for item, genre, _ in read_rows(kb, "musicGenre", 2) if item == "i1"] == ["Folk"]


def test_the_last_user_of_the_old_tables_is_no_update_of_a_format1_model(monkeypatch):
    save_without_journal(lr.load("model"), monkeypatch)
    ratings, _ = generate_tables(40, 5)
    ratings[ratings.user != "u39"].to_csv("ratings.csv", index=False)
    run_cli(*IMPORT)
    assert "lacks 10 facts" in run_cli(*LEARN)
    assert not get_ratings("model", "u39")
