"""Migrating and validating `manifest.json`."""

import json

import pytest

import logicrec as lr
from logicrec.model.manifest import FORMAT, Manifest, RuleEntry, read_manifest
from tests.model.make_format1 import MODEL, extract_fixture


@pytest.mark.parametrize("name", ["hybrid", "min_support"])
def test_format_1_is_migrated_in_memory(tmp_path, name):
    directory, _ = extract_fixture(name, tmp_path)
    saved_bytes = (directory / "manifest.json").read_bytes()
    manifest = read_manifest(directory)
    assert (manifest["format"], manifest["version"], manifest["model"]["min_support"]) == (FORMAT, 0, 1)
    network_supports = [entry["config"]["min_support"] for entry in manifest["model"]["networks"].values()]
    assert network_supports == [1] * (name == "hybrid")
    assert (directory / "manifest.json").read_bytes() == saved_bytes


def test_migrated_and_written_manifests_have_the_declared_keys(tmp_path):
    lr.load(MODEL).save(tmp_path / "model")
    for manifest in (read_manifest(MODEL), json.loads((tmp_path / "model" / "manifest.json").read_text())):
        assert manifest.keys() == Manifest.__required_keys__
        assert manifest["model"].keys() == RuleEntry.__required_keys__


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"format": 0}', '{"format": "2"}', '{"format": 1}', '{"format": 1, "kind": "rules", "model": 3}'],
)
def test_a_malformed_manifest_is_reported_as_damaged(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(lr.InputError, match="damaged"):
        read_manifest(tmp_path)
