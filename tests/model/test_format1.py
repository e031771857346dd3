"""Committed models and imported facts of format 1 open, and give the lists that they gave when they were saved."""

import json

import pytest

import logicrec as lr
from tests.editing.steering_tools import assert_problog_agrees, copy_directory, run_cli
from tests.model.make_format1 import FIXTURE_DIRECTORY, LISTS, MODEL, compute_lists, extract_fixture


def assert_lists_equal(model, expected_lists, tolerance=1e-6):
    actual_lists = compute_lists(model)
    assert [list(items) for items in actual_lists] == [list(items) for items in expected_lists]
    assert actual_lists == [pytest.approx(items, rel=tolerance) for items in expected_lists]


def test_a_steered_model_gives_the_recorded_lists():
    assert json.loads((MODEL / "manifest.json").read_text())["format"] == 1
    model = lr.load(MODEL)
    assert_lists_equal(model, json.loads(LISTS.read_text()))
    item = model.recommend("007")[0]
    assert item.title.startswith("Café") and item.reasons
    assert_problog_agrees(model, "007", item.item_id)


def test_a_steered_model_keeps_its_steering_when_modified(tmp_path):
    directory = copy_directory(MODEL, tmp_path)
    run_cli("forget", directory, "--user", "u1")
    listing = run_cli("steer", directory)
    assert all(part in listing for part in ("soldOut(I)", "Switched off", "item i23"))
    assert lr.load(directory).recommend("007")


@pytest.mark.parametrize(
    ("name", "distinctive_file", "tolerance"),
    [
        ("rules", "rules.pl", 1e-6),
        ("min_support", "rules.pl", 1e-6),
        ("indexed", "index/users.npy", 1e-6),
        ("neural", "neural.safetensors", 1e-4),
        ("paper", "neural.safetensors", 1e-4),
        ("hybrid", "network1/neural.safetensors", 1e-4),
    ],
)
def test_each_kind_of_model_gives_the_same_lists(tmp_path, name, distinctive_file, tolerance):
    directory, expected_lists = extract_fixture(name, tmp_path)
    assert json.loads((directory / "manifest.json").read_text())["format"] == 1
    assert (directory / distinctive_file).is_file()
    assert_lists_equal(lr.load(directory), expected_lists, tolerance)


def test_an_imported_directory_keeps_its_updates(tmp_path):
    directory, expected_lists = extract_fixture("imported", tmp_path)
    # The expected lists were counted with a minimum support of 1.
    (tmp_path / "options.pl").write_text("option(min_support,1).\n")
    model = lr.load(FIXTURE_DIRECTORY / "imported_rules.pl", directory / "settings.pl", tmp_path / "options.pl")
    assert_lists_equal(model, expected_lists)
    users = set(model.catalog.users.texts)
    assert "ann" in users and "u2" not in users
    assert model.recommend("ann", allow=["i6"], where="soldOut(I)")
