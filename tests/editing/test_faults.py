"""A full disk leaves the old directory unchanged, and a damaged model is rejected with the cause."""

import json
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import logicrec as lr
from logicrec.model.manifest import FORMAT
from logicrec.storage import atomic_directory, inventory
from tests.editing.steering_tools import read_directory_files, run_cli, write_lines

HEADER = "user,item,rating,time"


@contextmanager
def limit_file_size(size):
    """Make writes beyond `size` bytes fail, as they do on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.fixture
def shop_directory(tmp_path):
    rows = [f"u{n % 50},i{n % 41},5,{n}" for n in range(300)]
    lr.import_tables({"shop": write_lines(tmp_path / "old.csv", HEADER, *rows)}, output=tmp_path / "kb")
    rules = write_lines(tmp_path / "rules.pl", "0.1::likeShop(U,I) :- shopItem(I).")
    lr.load(rules, tmp_path / "kb" / "settings.pl").save(tmp_path / "model")
    write_lines(tmp_path / "new.csv", HEADER, *rows, "ann,i1,5,900")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "import --ratings shop=new.csv -o kb",
        "update kb --ratings new.csv",
        "forget kb --user u1",
        "update model --ratings new.csv",
        "forget model --user u1",
        "steer model --off 1",
    ],
)
def test_a_full_disk_leaves_the_directory_unchanged(shop_directory, command, monkeypatch):
    monkeypatch.chdir(shop_directory)
    expected_files, names = read_directory_files(shop_directory), sorted(os.listdir(shop_directory))
    for size in (0, 200, 2000):
        with limit_file_size(size):
            output = run_cli(*command.split(), expected_status=2)
        assert "cannot be written" in output
        assert (read_directory_files(shop_directory), sorted(os.listdir(shop_directory))) == (expected_files, names)
    run_cli(*command.split())


def test_an_array_that_numpy_truncated_silently_is_detected(tmp_path):
    with (
        pytest.raises(lr.InputError, match="cannot be written"),
        atomic_directory.replace_directory(tmp_path / "model") as staging,
        limit_file_size(1000),
    ):
        np.save(staging / "counts.npy", np.zeros(300))
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("hashed_always", [inventory._ALWAYS_HASHED_BYTES, 0])
def test_a_missing_truncated_or_edited_file_is_named_in_the_error(shop_directory, hashed_always, monkeypatch):
    monkeypatch.setattr(inventory, "_ALWAYS_HASHED_BYTES", hashed_always)
    model = shop_directory / "model"
    modification_time = (model / inventory.INVENTORY).stat().st_mtime
    for name, data in read_directory_files(model).items():
        if not data or name.name in ("rules.pl", inventory.INVENTORY):
            continue
        for damaged in (None, data[: len(data) // 2], data[:-1] + bytes([data[-1] ^ 1])):
            (model / name).unlink(missing_ok=True)
            if damaged is not None:
                (model / name).write_bytes(damaged)
                os.utime(model / name, (modification_time := modification_time + 1, modification_time))
            with pytest.raises(lr.InputError, match=r"missing|truncated|edited|has no manifest") as raised:
                lr.load(model)
            assert name.name in str(raised.value)
        (model / name).write_bytes(data)
    assert lr.load(model).recommend("u1")


def test_edited_rules_apply_and_syntax_errors_name_their_line(shop_directory):
    rules = shop_directory / "model" / "rules.pl"
    rules.write_text("% Mine.\n0.25::likeShop(U,I) :- shopItem(I).\n")
    assert lr.load(shop_directory / "model").recommend("u1")[0].probability == pytest.approx(0.25)
    rules.write_text("% Mine.\n0.25::likeShop(U,I) :- shopIt")
    assert "rules.pl:2: a full stop is missing" in run_cli(
        "recommend", shop_directory / "model", "--user", "u1", expected_status=2
    )
    rules.write_text("% likeShop/2, obj")
    assert "rules.pl: was truncated" in run_cli(
        "recommend", shop_directory / "model", "--user", "u1", expected_status=2
    )


@pytest.mark.parametrize("name", ["rules.pl", "own.pl"])
def test_an_empty_or_missing_rule_file_is_not_treated_as_an_edit(shop_directory, name):
    run_cli("steer", shop_directory / "model", "--add", "\\+likeShop(U,i3).")
    (shop_directory / "model" / name).write_text("")
    assert f"{name}: is empty" in run_cli("rules", shop_directory / "model", expected_status=2)
    (shop_directory / "model" / name).unlink()
    assert f"{name}: is missing" in run_cli("rules", shop_directory / "model", expected_status=2)


@pytest.mark.parametrize("command", ["recommend --user u1", "rules", "steer --off 1", "update --refresh"])
def test_a_newer_format_is_rejected_and_not_modified(shop_directory, command):
    with atomic_directory.replace_directory(shop_directory / "model") as staging:
        (staging / "manifest.json").write_text(json.dumps({"format": FORMAT + 1}))
    expected_files = read_directory_files(shop_directory)
    output = run_cli(*command.split(), shop_directory / "model", expected_status=2)
    assert f"has format {FORMAT + 1}" in output and "upgrade logicrec" in output
    assert read_directory_files(shop_directory) == expected_files


@pytest.mark.slow
def test_killed_commands_are_atomic():
    script = Path(__file__).parents[2] / "benchmarks" / "kills.py"
    result = subprocess.run([sys.executable, script, "--kills", "6"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.splitlines()[-1].split()[:2] == ["all", "8"]
