"""Running in a container: a read-only install, no bytecode cache, and a CPU quota."""

import builtins
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import logicrec
from logicrec.common.parallel import get_thread_count, limit_native_threads

CPU_MAX_PATH = "/sys/fs/cgroup/cpu.max"


def test_kernels_run_without_a_writable_cache(tmp_path):
    package = tmp_path / "logicrec"
    shutil.copytree(Path(logicrec.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not stop root, so regular files take the paths of all cache directories.
    for path in [
        tmp_path / "home",
        tmp_path / "__pycache__",
        *(file.with_name("__pycache__") for file in package.rglob("*.py")),
    ]:
        path.touch()
    modules = [
        ".".join(path.relative_to(tmp_path).with_suffix("").parts)
        for path in package.rglob("*.py")
        if re.search("import numba|from numba|compile_kernel", path.read_text(encoding="utf-8"))
    ]
    (tmp_path / "program.py").write_text(f"""
import {", ".join(modules)}
assert logicrec.__file__.startswith({str(package)!r})
@logicrec.common.jit.compile_kernel()
def increment(value):
    return value + 1
print(increment(1), increment.stats.cache_path)
""")
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    environment.pop("NUMBA_CACHE_DIR", None)
    result = subprocess.run([sys.executable, tmp_path / "program.py"], env=environment, capture_output=True, text=True)
    assert result.stdout == "2 None\n", result.stderr


def test_problog_prints_no_syntax_warning_without_bytecode(tmp_path):
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(tmp_path / "empty_cache")}
    program = "import logicrec.logic.term_parser"
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("cpu_max", "expected"), [("200000 100000", 2), ("50000 100000", 1), ("max 100000", 64)])
def test_thread_count_follows_the_cgroup_quota(cpu_max, expected, monkeypatch):
    open_file, exists = builtins.open, os.path.exists

    def open_with_quota(path, *arguments, **options):
        return io.StringIO(cpu_max) if path == CPU_MAX_PATH else open_file(path, *arguments, **options)

    monkeypatch.setattr(builtins, "open", open_with_quota)
    monkeypatch.setattr(os.path, "exists", lambda path: path == CPU_MAX_PATH or exists(path))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os, "environ", {})
    assert get_thread_count() == expected
    limit_native_threads()
    assert os.environ == ({} if expected == 64 else {"OMP_NUM_THREADS": str(expected)})
    os.environ["OMP_NUM_THREADS"] = "3"
    limit_native_threads()
    assert get_thread_count() == 3
