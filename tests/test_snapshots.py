"""The rules, lists and reasons of rule, neural and hybrid models equal the files in `snapshots/`.

After an intended change of behaviour, rewrite the files with `UPDATE_SNAPSHOTS=1 pytest tests/test_snapshots.py` and
review their diff. Numbers are compared with a tolerance, because fitted weights depend on the CPU's instruction set.
"""

import json
import os
import re
from pathlib import Path

import pytest

import logicrec as lr
from tests.model.make_format1 import MODEL, REQUESTS, extract_fixture, generate_tables

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
DECIMAL = re.compile(r"(\d+\.\d+(?:e-?\d+)?)")


def assert_matches_snapshot(name, actual, tolerance):
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    actual_text = json.dumps(actual, indent=1, ensure_ascii=False) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(actual_text, "utf-8")
    actual_parts, expected_parts = DECIMAL.split(actual_text), DECIMAL.split(path.read_text("utf-8"))
    assert "#".join(actual_parts[::2]) == "#".join(expected_parts[::2])
    assert list(map(float, actual_parts[1::2])) == pytest.approx(list(map(float, expected_parts[1::2])), rel=tolerance)


def collect_lists(model, requests, **options):
    return [model.recommend(n=2, **request, **options).to_json() for request in requests]


@pytest.fixture(scope="module")
def knowledge_base():
    ratings, items = generate_tables(200, 6)
    return lr.KnowledgeBase.from_frames({"music": ratings}, {"music": items})


@pytest.mark.parametrize("name", ["rules", "neural", "paper", "hybrid"])
def test_saved_model(name, tmp_path):
    model = lr.load(extract_fixture(name, tmp_path)[0], device="cpu")
    snapshot = {"lists": collect_lists(model, REQUESTS), "explanation": model.explain("u3", "i20").to_json()}
    assert_matches_snapshot(f"saved_{name}", snapshot, 1e-6 if name == "rules" else 1e-3)


def test_steered_model():
    model = lr.load(MODEL)
    snapshot = {"explanation": model.explain("007", "i5").to_json(), "export": model.export("007", "i5").splitlines()}
    assert_matches_snapshot("steered", snapshot, 1e-6)


def test_learned_rules_of_several_domains(last_event_model):
    requests = [{"user": "u17"}, {"history": {"movie": ["mo5"]}}, {"history": []}]
    lists = collect_lists(last_event_model, requests, target="music")
    assert_matches_snapshot("learned_rules", {"rules": last_event_model.text.splitlines(), "lists": lists}, 2e-2)


def test_learned_hybrid(knowledge_base, tmp_path):
    model = lr.learn(knowledge_base, neural={"network": extract_fixture("neural", tmp_path)[0]}, as_of="last-event")
    snapshot = {"rules": model.text.splitlines(), "lists": collect_lists(model, REQUESTS)}
    assert_matches_snapshot("learned_hybrid", snapshot, 2e-2)


def test_trained_network(knowledge_base):
    model = lr.train(knowledge_base, epochs=4, dimension=16, mixed_precision=False, device="cpu", as_of="last-event")
    # Training amplifies rounding: instruction sets change these by 3%, and swap nearly equal reasons.
    lists = [{item.item_id: item.probability for item in model.recommend(n=2, **request)} for request in REQUESTS]
    assert_matches_snapshot("trained_network", lists, 0.15)
