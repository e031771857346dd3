"""Directories are replaced atomically, and only if logicrec wrote them."""

import errno
import itertools
import os
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from logicrec.common.errors import InputError
from logicrec.storage import atomic_directory, inventory
from logicrec.storage.atomic_directory import (
    check_replaceable,
    read_verified,
    replace_directory,
    replace_file,
)


def make_contents(version):
    return {"settings.pl": version, "rules.pl": version, f"{version}.pl": version, "facts/a.txt": version}


def write_version(directory, version, **options):
    with replace_directory(directory, **options) as staging:
        (staging / "facts").mkdir()
        for name, text in make_contents(version).items():
            (staging / name).write_text(text)


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != inventory.INVENTORY)
    return {str(path.relative_to(directory)): path.read_text() for path in files}


@pytest.fixture(params=["exchanged", "moved in"])
def model(request, tmp_path, monkeypatch):
    if request.param == "moved in":
        monkeypatch.setattr(atomic_directory, "_swap_directories", lambda *_: False)
    write_version(tmp_path / "model", "old")
    return tmp_path / "model"


def test_replacement_leaves_only_the_new_directory(model):
    write_version(model, "new")
    assert read_verified(model, read_files) == make_contents("new")
    assert os.listdir(model.parent) == ["model"]


def test_full_disk_preserves_the_old_directory(model):
    with pytest.raises(InputError, match="No space left"), replace_directory(model) as staging:
        (staging / "rules.pl").write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert read_verified(model, read_files) == make_contents("old")
    assert os.listdir(model.parent) == ["model"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_replacement_is_atomic_when_the_writer_is_killed_at_any_step(model):
    def schedule_exit(step):
        count = itertools.count()
        changes = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "ctypes.dlopen"}
        sys.addaudithook(lambda event, _: event in changes and next(count) == step and os._exit(9))

    observed = []
    for step in itertools.count():
        if (child := os.fork()) == 0:
            try:
                schedule_exit(step)
                write_version(model, "new")
            finally:
                os._exit(0)
        was_killed = os.waitpid(child, 0)[1] != 0
        observed.append(read_verified(model, read_files))
        write_version(model, "old")
        assert os.listdir(model.parent) == ["model"]
        if not was_killed:
            break
    first_new_index = observed.index(make_contents("new"))
    assert first_new_index > 0 and observed == [make_contents("old")] * first_new_index + [make_contents("new")] * (
        len(observed) - first_new_index
    )


def test_concurrent_readers_see_a_single_version(model):
    def write_and_read(index):
        write_version(model, f"v{index}")
        return read_verified(model, read_files)

    with ThreadPoolExecutor(4) as pool:
        for files in pool.map(write_and_read, range(24)):
            assert files == make_contents(files["rules.pl"])


def test_working_directory_is_updated_without_a_swap_unless_it_has_user_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "thesis.txt").write_text("user file")
    with pytest.raises(InputError, match=r"contains thesis\.txt"):
        write_version(".", "new")
    assert read_files(tmp_path) == {"thesis.txt": "user file"}
    (tmp_path / "thesis.txt").unlink()
    write_version(".", "old")
    write_version(".", "new")
    assert sorted(os.listdir(".")) == ["facts", "inventory.json", "new.pl", "rules.pl", "settings.pl"]


@pytest.mark.parametrize(
    ("name", "cause"), [("settings.pl", "was edited"), ("rules.pl", "was edited"), ("facts/notes.txt", "did not write")]
)
def test_user_files_are_never_replaced(model, name, cause):
    (model / name).write_text("user edit")
    with pytest.raises(InputError, match=cause):
        write_version(model, "new")
    assert read_files(model) == make_contents("old") | {name: "user edit"}
    check_replaceable(model, carried_files=[name])


def test_a_file_that_appears_while_writing_is_kept(model):
    with pytest.raises(InputError, match="did not write"), replace_directory(model):
        (model / "notes.txt").write_text("user edit")
    assert read_files(model) == make_contents("old") | {"notes.txt": "user edit"}


def test_verify_reports_damage_and_a_damaged_directory_can_be_replaced(model):
    (model / "rules.pl").write_text("edited by hand")
    read_verified(model, lambda _: None, editable=["rules.pl"])
    for damage, cause in [("OLD", "was edited"), ("o", "truncated"), (None, "is missing")]:
        (model / "facts/a.txt").write_text(damage) if damage else (model / "facts/a.txt").unlink()
        with pytest.raises(InputError, match=rf"a\.txt: .*{cause}"):
            read_verified(model, lambda _: None, editable=["rules.pl"])
    write_version(model, "new", carried_files=["rules.pl"])
    assert read_verified(model, read_files) == make_contents("new")


def test_file_replacement_is_atomic(tmp_path):
    with replace_file(tmp_path / "top.csv") as path:
        path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_file(tmp_path / "top.csv") as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert read_files(tmp_path) == {"top.csv": "old"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_next_writer_removes_the_staging_file_of_a_killed_writer(tmp_path):
    if (child := os.fork()) == 0:
        with replace_file(tmp_path / "top.csv") as path:
            path.write_text("half")
            os._exit(9)
    os.waitpid(child, 0)
    assert "half" in read_files(tmp_path).values() and not (tmp_path / "top.csv").exists()
    with replace_file(tmp_path / "top.csv") as path:
        path.write_text("new")
    assert os.listdir(tmp_path) == ["top.csv"]


@pytest.mark.parametrize("name", ["lost+found/#12", ".nfs0001", "._settings.pl", "facts/.nfs00000000000a1b2c00000001"])
def test_entries_of_the_file_system_do_not_block_a_write(tmp_path, name):
    directory = tmp_path / "volume"
    if name.startswith("facts"):
        write_version(directory, "first")
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text("system")
    for version in ("old", "new"):
        write_version(directory, version)
        read_verified(directory, lambda _: None)
    preserved = {name: "system"} if name.startswith(("lost", ".nfs")) else {}
    assert read_files(directory) == make_contents("new") | preserved


def test_mounted_file_is_overwritten_without_a_rename(tmp_path, monkeypatch):
    def raise_busy(*_):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    (tmp_path / "top.csv").write_text("old and longer")
    monkeypatch.setattr(os, "replace", raise_busy)
    with replace_file(tmp_path / "top.csv") as path:
        path.write_text("new")
    assert read_files(tmp_path) == {"top.csv": "new"}


def test_writers_exclude_each_other_where_a_lock_on_a_directory_is_local_to_a_host(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    flock, active_writers, overlaps = fcntl.flock, set(), []

    def flock_as_on_nfs(descriptor, operation):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            flock(descriptor, operation)

    def write_slowly(index):
        with replace_directory(tmp_path / "model") as staging:
            active_writers.add(index)
            time.sleep(0.01)
            overlaps.append(len(active_writers) - 1)
            (staging / "rules.pl").write_text(str(index))
            active_writers.remove(index)

    monkeypatch.setattr(fcntl, "flock", flock_as_on_nfs)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_slowly, range(12)))
    assert overlaps == [0] * 12
    assert os.listdir(tmp_path) == ["model"]
