"""Kill commands at random moments, and check that each leaves the old directory or the new one.

    python benchmarks/kills.py [--kills 200] [--seed 0]

Each job replaces a directory of small generated data, in a forked process that gets SIGKILL. Forking avoids the
imports, so kills fall into the job's own work. Every other round runs inside the directory (`-o .`), where files are
moved in one by one. After a kill the directory must open and equal the old or the new one byte for byte, the inputs
must be unchanged, and the next writer must succeed and leave nothing behind. The status is 1 if any check fails.
"""

import argparse
import logging
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import logicrec as lr
from logicrec.cli import main as command_line
from logicrec.storage.atomic_directory import read_verified, replace_directory
from logicrec.storage.inventory import INVENTORY

Job = Callable[[Path], object]


def generate_ratings(path: Path, seed: int) -> Path:
    generator = random.Random(seed)
    rows = [
        f"u{user},i{(start + step) % 40},{generator.choice((2, 4, 5, 5))},{1000 * step + user}"
        for user in range(150)
        for start in [generator.randrange(40)]
        for step in range(6)
    ]
    path.write_text("\n".join(["user,item,rating,time", *rows, ""]))
    return path


def create_command_job(*arguments: object) -> Job:
    return lambda directory: command_line([*map(str, arguments), str(directory)], standalone_mode=False)


def read_files(directory: Path) -> dict[Path, bytes]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in files}


def run_job(job: Job, directory: Path, is_inside: bool, seconds: float | None = None) -> bool:
    """Run `job` in a child process that is killed after `seconds`, and return whether it was killed before it ended."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            os.chdir(directory if is_inside else directory.parent)
            job(directory)
            status = 0
        finally:
            os._exit(status)
    if seconds is not None:
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status > 0:
        raise RuntimeError("a job failed by itself")
    return status < 0


def restore_directory(directory: Path, old: Path) -> None:
    """Replace `directory` with `old`, as the next writer would, and check that nothing of a killed writer remains."""
    with replace_directory(directory) as staging:
        shutil.copytree(old, staging, dirs_exist_ok=True, ignore=shutil.ignore_patterns(INVENTORY))
    if os.listdir(directory.parent) != [directory.name] or read_files(directory) != read_files(old):
        raise RuntimeError("the next writer did not clear up")


def run_trials(job: Job, old: Path, directory: Path, kills: int, generator: random.Random) -> Counter[str]:
    restore_directory(directory, old)
    start = time.perf_counter()
    run_job(job, directory, is_inside=False)
    max_delay, versions = time.perf_counter() - start, {"old": read_files(old), "new": read_files(directory)}
    assert versions["old"] != versions["new"]
    counts = Counter[str]()
    while counts["kills"] < kills:
        restore_directory(directory, old)
        was_killed = run_job(
            job, directory, is_inside=counts["kills"] % 2 == 1, seconds=generator.uniform(0, 1.2 * max_delay)
        )
        # The range follows the machine's load, so that it goes on covering the job's end: a fifth of the runs finish.
        max_delay *= 1.05 if was_killed else 0.82
        if not was_killed:
            continue
        counts["kills"] += 1
        counts["while writing"] += len(os.listdir(directory.parent)) > 1
        try:
            read_verified(directory, lambda _: None)
            actual = read_files(directory)
            counts[next((name for name, expected in versions.items() if expected == actual), "broken")] += 1
            if (directory / "manifest.json").exists():
                lr.load(directory).recommend("u2")
        except lr.InputError as error:
            print(error, file=sys.stderr)
            counts["broken"] += 1
    restore_directory(directory, old)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--kills", type=int, default=200, help="of import, learn and saving; update and forget get more"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable()
    with tempfile.TemporaryDirectory() as name:
        inputs, directory = Path(name, "inputs"), Path(name, "outputs", "directory")
        inputs.mkdir()
        for version, seed in (("old", 1), ("new", 2)):
            lr.import_tables(
                {"shop": generate_ratings(inputs / f"{version}.csv", seed)}, output=inputs / f"{version}_facts"
            )
            model = lr.learn(lr.KnowledgeBase.load(inputs / f"{version}_facts" / "settings.pl"))
            model.save(inputs / f"{version}_model")
        facts, saved, ratings = inputs / "old_facts", inputs / "old_model", f"shop={inputs / 'new.csv'}"
        third, tenth, before = options.kills // 3, max(1, options.kills // 10), read_files(inputs)
        jobs = {
            "import": (create_command_job("import", "--ratings", ratings, "-o"), facts, third),
            "learn": (create_command_job("learn", inputs / "new_facts" / "settings.pl", "-o"), saved, third),
            "save": (model.save, saved, options.kills - 2 * third),
            "update": (create_command_job("update", "--ratings", ratings), facts, tenth),
            "forget": (create_command_job("forget", "--user", "u1"), saved, tenth),
        }
        columns, total, generator = (
            ("kills", "while writing", "old", "new", "broken"),
            Counter[str](),
            random.Random(options.seed),
        )
        print(f"{'':8}" + "".join(f"{column:>15}" for column in columns))
        for label, (job, old, kills) in jobs.items():
            total += (counts := run_trials(job, old, directory, kills, generator))
            print(f"{label:8}" + "".join(f"{counts[column]:15}" for column in columns), flush=True)
        print(f"{'all':8}" + "".join(f"{total[column]:15}" for column in columns))
        if read_files(inputs) != before:
            sys.exit("an input was changed")
        sys.exit(bool(total["broken"]))


if __name__ == "__main__":
    # Journal versions and salts are fixed, so that two runs of a job write the same bytes.
    with patch("time.time_ns", return_value=1), patch("secrets.token_hex", return_value="0"):
        main()
