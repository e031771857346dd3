"""An acknowledged update, erasure, veto, mark or minimum support outlasts later and concurrent writers."""

import json
import os
import sqlite3
from collections import Counter
from contextlib import closing

import pandas as pd
import pytest

import logicrec as lr
from logicrec.api import training
from logicrec.api.learning import LearningRun
from logicrec.storage.journal import JOURNAL_FILE, Journal, JournalRecord, Key, encode_database
from logicrec.web.goal_sandbox import GoalSandbox
from tests.editing.interleavings import read_rows, run_interleaving
from tests.editing.journal_tools import (
    IMPORT,
    LEARN,
    TRAIN,
    VETO,
    find_files_with,
    get_min_support,
    get_ratings,
    list_items,
    load_facts,
    update_rating,
)
from tests.editing.steering_tools import copy_directory, run_cli, write_lines
from tests.model.make_format1 import MODEL, extract_fixture, generate_tables


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="kills need os.fork")
def test_random_interleavings_match_the_reference_model(tmp_path):
    counts = sum((run_interleaving(tmp_path / str(seed), seed, 25) for seed in range(3)), Counter())
    assert all(counts[name] for name in ("kill", "stale save", "forget", "import", "steer", "admission"))


@pytest.mark.parametrize("command", [LEARN, TRAIN], ids=["learn", "train"])
def test_changes_during_learning_hold(work_directory, monkeypatch, command):
    if command is TRAIN:
        pytest.importorskip("torch")
    patched_object, name = (LearningRun, "learn_targets") if command is LEARN else (training, "train_scorer")
    original_function = getattr(patched_object, name)

    def change_and_continue(*arguments, **keywords):
        lr.forget("u17", "model", "kb")
        update_rating("ann", "i3", 5, 1_700_000_000)
        run_cli("steer", "model", "--public-item", "i4", "--private-item", "i6")
        return original_function(*arguments, **keywords)

    run_cli("steer", "model", "--private-item", "i4")
    monkeypatch.setattr(patched_object, name, change_and_continue)
    assert "erasure of 1 user" in run_cli(*command)
    assert get_ratings("model", "ann") == {"i3": 1}
    assert [mark.name for mark in lr.load("model").steering.private_marks] == ["i6"]
    assert lr.load("model").get_domain().items.find_index("i4") >= 0
    assert find_files_with("u17", work_directory / "model") == []


def test_an_erasure_during_learning_is_out_of_the_counted_relations(work_directory):
    model = lr.learn(load_facts("kb"))
    lr.forget("u17", "model", "kb")
    model.save("model")
    expected_model = lr.load(write_lines(work_directory / "rules.pl", model.text), "kb/settings.pl")
    actual, expected, stale = (
        {item.item_id: item.probability for item in recommender.recommend("u3", 30)}
        for recommender in (lr.load("model"), expected_model, model)
    )
    assert actual == pytest.approx(expected, rel=1e-6) and stale != pytest.approx(expected, rel=1e-6)


def test_saving_a_stale_model_keeps_both_sets_of_changes(work_directory):
    model = lr.load("model")
    run_cli("forget", "model", "--user", "u17")
    run_cli("steer", "model", "--private-attribute", "userAge")
    run_cli(*LEARN, "--min-support", 3)
    with pytest.warns(lr.LogicrecWarning, match="min_support=3"):
        model.switched_off(1).save("model")
    steering = lr.load("model").steering
    assert (len(steering.disabled_outlines), [mark.name for mark in steering.private_marks]) == (1, ["userAge"])
    assert get_min_support() == "3" and find_files_with("u17", work_directory / "model") == []


def test_a_stale_model_does_not_restore_cleared_or_edited_steering(work_directory):
    run_cli("steer", "model", "--add", "\\+likeMusic(U,i1). \\+likeMusic(U,i2).", "--off", 1)
    model = lr.load("model")
    write_lines(work_directory / "model" / "own.pl", "% Edited.", "\\+likeMusic(U,i2).")
    model.save("model")
    assert (work_directory / "model" / "own.pl").read_text() == "% Edited.\n\\+likeMusic(U,i2).\n"
    run_cli("steer", "model", "--clear")
    model.save("model")
    assert not lr.load("model").steering


def test_the_facts_of_a_veto_survive_learning_until_they_are_retracted(work_directory):
    run_cli("steer", "model", "--add", f"{VETO} soldOut(i5).")
    facts = write_lines(work_directory / "stock.pl", "soldOut(i6).")
    run_cli("update", "model", "kb", "--facts", facts)
    run_cli(*LEARN)
    assert list_items() & {"i5", "i6", "i7"} == {"i7"}
    run_cli("update", "kb", "--facts", facts, "--retract")
    run_cli(*LEARN)
    assert list_items() & {"i5", "i6", "i7"} == {"i6", "i7"}


def test_an_import_keeps_updates_and_erasures_until_it_starts_over(work_directory):
    update_rating("u17", "i3", 5, 1_700_000_000)
    update_rating("ann", "i3", 4, 1_700_000_000)
    retracted_item = next(iter(get_ratings("kb", "u2")))
    update_rating("u2", retracted_item, retract=True)
    lr.update("kb", items=pd.DataFrame({"item": ["i1", "new"], "title": ["Renamed", ""], "genre": ["folk", ""]}))
    lr.update("kb", items=pd.DataFrame({"item": ["i2"], "genre": ["Jazz"]}), retract=True)
    lr.update("kb", items=pd.DataFrame({"item": ["i4"]}), retract=True)
    lr.update("kb", users=pd.DataFrame({"user": ["u17", "u2"], "age": "ageless"}))
    lr.update("kb", facts=lr.KnowledgeBase.parse("0.5::stock(i1,12). friend(u2,u17). closed."))
    lr.forget("u17", "kb")

    def list_facts():
        kb = load_facts("kb")
        return {predicate: sorted(read_rows(kb, *predicate)) for predicate, rows in kb.relations.items() if len(rows)}

    expected_facts = list_facts()
    summary = run_cli(*IMPORT)
    assert "Changes kept" in summary and "1 erasure; left out 1 user" in summary and "likeMusic/2 +1 -1" in summary
    assert list_facts() == expected_facts and find_files_with("u17", work_directory / "kb") == []
    assert "Changes kept" not in run_cli(*IMPORT, "--start-over")
    assert get_ratings("kb", "u17") and not get_ratings("kb", "ann") and retracted_item in get_ratings("kb", "u2")


def test_a_later_row_of_the_tables_overrides_an_update_or_a_retraction(work_directory):
    first_item, second_item, *_ = get_ratings("kb", "u2")
    update_rating("u2", first_item, 1, 1_700_000_000)
    update_rating("u2", second_item, retract=True)
    with open("ratings.csv", "a") as ratings_file:
        ratings_file.writelines(f"u2,{item},3,1700000001\n" for item in (first_item, second_item))
    run_cli(*IMPORT)
    run_cli(*LEARN)
    for name in ("kb", "model"):
        assert [get_ratings(name, "u2")[item] for item in (first_item, second_item)] == [0.6, 0.6]


def test_an_import_with_repeats_keeps_each_purchase_once(tmp_path):
    header, rows = "user,item,rating,time,mood", ["u,a,5,10,calm", "u,a,5,20,sad", "u,b,5,30,sad"]

    def import_rows(*more_rows):
        path = write_lines(tmp_path / "ratings.csv", header, *rows, *more_rows)
        lr.import_tables({"shop": path}, output=tmp_path / "kb", scale=5, repeats=True, context="mood")

    import_rows()
    with pytest.warns(lr.LogicrecWarning):
        lr.update(
            tmp_path / "kb",
            ratings=write_lines(tmp_path / "new.csv", header, "u,a,4,40,calm", "v,a,5,,calm", "v,b,5,35,Sad"),
        )
    lr.update(tmp_path / "kb", ratings=write_lines(tmp_path / "returns.csv", "user,item,time", "u,a,20"), retract=True)
    import_rows("u,a,4,40,calm", "v,a,5,38,calm")
    kb = load_facts(tmp_path / "kb")
    purchases = sorted(",".join(row[:3]) for row in read_rows(kb, "likeShopTime", 3))
    assert purchases == ["u,a,10", "u,a,40", "u,b,30", "v,a,38", "v,b,35"]
    assert ("v", "b", "sad", 1) in read_rows(kb, "likeShopMood", 3)


def test_an_erased_id_is_left_out_until_it_is_admitted(work_directory):
    update_rating("u17", "old", 5, 1_700_000_000)
    lr.forget("u17", "model", "kb")
    assert all("left out 1 row" in line for line in update_rating("u17", "new", 5, 1_700_000_001).values())
    lr.update("model", "kb", users=pd.DataFrame({"user": ["u17"], "name": "Quentin"}))
    lr.update("model", "kb", facts=lr.KnowledgeBase.parse("vip(u17). vip(u2)."))
    assert "erased user" in run_cli("steer", "model", "--add", "\\+likeMusic(u17,i1).", expected_status=2)
    assert find_files_with("u17", work_directory / "model", work_directory / "kb") == []
    assert run_cli("update", "model", "kb", "--admit", "u17").count("admitted 1 erased user") == 2
    update_rating("u17", "new", 5, 1_700_000_001)
    run_cli(*IMPORT)
    run_cli(*LEARN)
    assert len(ratings := get_ratings("model", "u17")) == 6 and "new" in ratings and "old" not in ratings


def test_an_erasure_is_recorded_where_the_user_has_not_arrived_yet(work_directory):
    update_rating("ann", "i3", 5, 1_700_000_000, directories=["kb"])
    model = lr.learn(load_facts("kb"), time_limit=0)
    (work_directory / "model.checkpoint").write_text("weights")
    lr.forget("ann", "model", "kb")
    model.save("model")
    assert find_files_with("ann", work_directory / "model") == [] and not (work_directory / "model.checkpoint").exists()


def test_learning_starts_over_on_request(work_directory):
    run_cli("steer", "model", "--add", f"{VETO} soldOut(i5).")
    run_cli("forget", "model", "--user", "u17")
    run_cli(*LEARN, "--min-support", 3)
    assert not get_ratings("model", "u17")
    run_cli(*LEARN, "--start-over")
    assert get_ratings("model", "u17") and "i5" in list_items() and get_min_support() is None


def test_extending_keeps_the_changes_of_the_extended_model(example_model_directory, example_settings, tmp_path):
    lr.forget("u17", directory := copy_directory(example_model_directory, tmp_path))
    lr.update(directory, ratings={"music": pd.DataFrame({"user": ["ann"], "item": ["mu5"]})})
    run_cli(
        "learn", example_settings, "-t", "book", "--extend", directory, "-o", tmp_path / "extended", "--time-limit", 0
    )
    users = lr.load(tmp_path / "extended").catalog.users
    assert users.find_index("ann") >= 0 and users.symbols.find_code("u17") < 0


def test_an_explicit_min_support_carries_over_until_it_is_given_anew(work_directory):
    assert get_min_support() is None
    run_cli(*LEARN, "--min-support", 5)
    assert "min_support=5" in run_cli(*LEARN) and get_min_support() == "5"
    run_cli(*LEARN, write_lines(work_directory / "options.pl", "option(min_support,1)."))
    lr.learn(load_facts("kb"), time_limit=0).save("model")
    assert get_min_support() == "1"
    lr.learn(load_facts("kb"), min_support=3, time_limit=0).switched_off(1).save("model")
    assert get_min_support() == "3"


def test_training_takes_and_keeps_min_support(work_directory):
    pytest.importorskip("torch")
    run_cli(*TRAIN, "--min-support", 4)
    run_cli(*TRAIN)
    assert get_min_support() == "4" and lr.load("model").scorer.config.min_support == 4
    with pytest.warns(lr.LogicrecWarning, match="min_support=4"):
        lr.train(load_facts("kb"), epochs=1, dimension=8, device="cpu").save("model")
    assert get_min_support() == "4" and lr.load("model").scorer.config.min_support == 4


@pytest.mark.parametrize(("stray_date", "date"), [("2099-01-01", "2027-01-08"), ("2026-12-01", "2024-01-08")])
def test_a_stray_date_does_not_time_an_undated_rating(work_directory, stray_date, date):
    update_rating("u2", "i20", 5, stray_date)
    update_rating("u17", "i5", 5)
    update_rating("u17", "i5", 1, date)
    assert get_ratings("model", "u17")["i5"] == get_ratings("kb", "u17")["i5"] == 0.2


def test_the_types_of_steered_facts_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ratings = [(user, item, 5) for user in (5, 17, 18, 19) for item in (5, 6, 17, 18) if (user + item) % 3]
    lr.import_tables({"music": pd.DataFrame(ratings, columns=["user", "item", "rating"])}, output="kb")
    run_cli(*LEARN)
    rules = "base(hidden(user,music)). hidden(17,5). \\+likeMusic(U,I) :- hidden(U,I)."
    run_cli("steer", "model", "--add", f"{rules} base(soldOut(music)). soldOut(18). {VETO}")
    run_cli("steer", "model", "--private-item", 17)
    for _ in range(2):
        assert list_items("17") == {"6"}
        model = lr.load("model")
        GoalSandbox(model.registry, 10).compile_goal("\\+soldOut(I)", model.get_domain())
        run_cli(*LEARN)
    run_cli("forget", "model", "--user", 17, "--user", 18)
    assert read_rows(load_facts("model"), "hidden", 2) == [] and read_rows(load_facts("model"), "soldOut", 1)
    assert "already has the types" in run_cli("steer", "model", "--add", "base(hidden(music,user)).", expected_status=2)


def test_a_helper_rule_with_declared_types_is_used(work_directory):
    run_cli(
        "steer", "model", "--add", "base(gone(music)). gone(I) :- musicGenre(I,'Jazz'). \\+likeMusic(U,I) :- gone(I)."
    )
    assert list_items() & {"i1", "i9"} == {"i9"}


@pytest.mark.parametrize("damage", [b"", None])
@pytest.mark.parametrize(("name", "command"), [("model", LEARN), ("kb", IMPORT)])
def test_a_damaged_journal_is_refused_and_not_dropped(work_directory, name, command, damage):
    lr.forget("u17", name)
    path = work_directory / name / JOURNAL_FILE
    path.unlink() if damage is None else path.write_bytes(damage)
    assert "--start-over" in run_cli(*command, expected_status=2)
    run_cli(*command, "--start-over")


def test_a_format1_import_keeps_its_updates_and_names_missing_users(tmp_path):
    directory, _ = extract_fixture("imported", tmp_path)
    ratings, items = generate_tables(400, 6)
    exclusive_rows = [("u1", f"solo{number}", 5, 1_500_000_000 + number) for number in (1, 2, 3)]
    ratings = pd.concat([ratings, pd.DataFrame(exclusive_rows, columns=ratings.columns)])
    lr.update(directory, items=pd.DataFrame({"item": ["i1"], "genre": ["Folk"]}))
    summaries = [str(lr.import_tables({"music": ratings}, {"music": items}, output=directory)) for _ in range(2)]
    assert "the tables: u2. " in summaries[0] and "predate" not in summaries[1]
    assert get_ratings(directory, "ann") == {"i3": 1} and get_ratings(directory, "u1")["i9"] == 0.2
    kb = load_facts(directory)
    assert read_rows(kb, "soldOut", 1) == [("i6", 1)]
    assert [genre for item, genre, _ in read_rows(kb, "musicGenre", 2) if item == "i1"] == ["Folk"]


def test_a_format1_model_keeps_its_steering_and_the_facts_of_its_veto(work_directory):
    directory = copy_directory(MODEL, work_directory / "old")
    lr.update("kb", facts=lr.KnowledgeBase.parse("soldOut(i6)."))
    for _ in range(2):
        run_cli("learn", "kb/settings.pl", "-o", directory, "--time-limit", 0)
        model = lr.load(directory)
        assert sorted(read_rows(model.kb, "soldOut", 1)) == [("i5", 1), ("i6", 1)]
        assert (
            len(model.steering.rules),
            len(model.steering.disabled_outlines),
            len(model.steering.private_marks),
        ) == (1, 1, 1)


def test_a_row_that_is_appended_to_the_database_overrides_its_key(tmp_path):
    key, path = Key("fact", "soldOut/1", ("i5",)), tmp_path / JOURNAL_FILE
    path.write_bytes(encode_database({"facts": Journal({key: JournalRecord(7, 1.0)})}))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("INSERT INTO facts VALUES (8, 'fact', 'soldOut/1', '[\"i5\"]', 'null')")
    assert Journal.decode(path.read_bytes(), "facts").records == {key: JournalRecord(8, None)}


def test_the_version_grows_with_each_change(work_directory):
    def read_version():
        return json.loads((work_directory / "model" / "manifest.json").read_text())["version"]

    versions = [read_version()]
    for arguments in (("steer", "model", "--off", 1), ("forget", "model", "--user", "u17"), LEARN):
        run_cli(*arguments)
        versions.append(read_version())
    assert 0 == versions[0] < versions[1] < versions[2] == versions[3]


def test_training_in_python_records_min_support_and_reads_nothing_private(work_directory):
    pytest.importorskip("torch")
    kb = lr.KnowledgeBase.load("kb/settings.pl", write_lines(work_directory / "marks.pl", "privateItem(i4)."))
    model = lr.train(kb, min_support=3, epochs=1, dimension=8, device="cpu")
    assert model.get_domain().items.find_index("i4") < 0
    model.save("model")
    assert get_min_support() == "3"
