"""Every step on generated data of 0.2, 2 and 20 million ratings, each command in a process of its own.

Needs `pip install implicit` for the peer, the `neural` extra for `--train`, and 12 GB of disk at the largest size.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from generated import HEAVY_USER, generate_tables, list_import_arguments
from measuring import fit_als, measure_als_list_rate, measure_best_time, warm_up

import logicrec as lr

ALS_USER_COUNT = 5000


def run_in_subprocess(function: Callable[..., object], *arguments: object) -> None:
    """Call `function` in a child process. A child's peak memory starts at its parent's, so this process stays small."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()


def time_command(label: str, *arguments: object) -> None:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-m", "logicrec", *map(str, arguments)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors).pid, 0)
        if status:
            errors.seek(0)
            sys.exit(errors.read())
    print(f"  {label:44}{time.perf_counter() - start:8.1f} s{usage.ru_maxrss / 1e6:7.2f} GB", flush=True)


def compare_with_als(path: Path) -> None:
    """How well ALS is fitted does not change how fast it recommends, so one iteration does."""
    warm_up()
    model = lr.load(path)
    als, ratings, _ = fit_als(model.catalog, iterations=1)
    users, targets = len(model.catalog.users), len(model.targets)
    sample = np.random.default_rng(0).choice(users, min(ALS_USER_COUNT, users), replace=False)
    als_rate = measure_als_list_rate(als, ratings, model.catalog, sample)
    logicrec_rate = users * targets / measure_best_time(lambda: sum(1 for _ in model.rank_blocks()), 1)
    print(
        f"  lists a second: {logicrec_rate:,.0f} for all users; "
        f"ALS {als_rate:,.0f} for {len(sample):,}: {logicrec_rate / als_rate:.1f}x"
    )


def measure_size(ratings: int, directory: Path, train: bool, evaluate: bool) -> None:
    tables, settings, model = directory / "tables", directory / "kb" / "settings.pl", directory / "model"
    run_in_subprocess(generate_tables, ratings, tables, 0)
    print(f"{ratings:,} ratings")
    time_command("import", "import", *list_import_arguments(tables), "-o", settings.parent)
    time_command("learn, three targets", "learn", settings, "-o", model)
    print(f"  {'the model directory':54}{sum(path.stat().st_size for path in model.rglob('*')) / 1e9:7.2f} GB")
    for label, user in (("one user", "u17"), ("the heavy user", HEAVY_USER)):
        time_command(f"open and answer {label}, with reasons", "recommend", model, "--user", user, "--target", "music")
    all_users_arguments = ("--all", "--no-explain", "--format", "parquet", "-o", directory / "lists.parquet")
    time_command("recommend --all, three targets, to Parquet", "recommend", model, *all_users_arguments)
    if train:
        time_command("train, one epoch", "train", settings, "--epochs", 1, "-o", directory / "network")
    if evaluate:
        time_command("evaluate, one target", "evaluate", settings, "--target", "likeMusic/2")
    run_in_subprocess(compare_with_als, model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[0.2, 2, 20])
    parser.add_argument("--train", action="store_true", help="also train the neural model for one epoch")
    parser.add_argument("--evaluate", action="store_true", help="also run evaluate with its defaults")
    arguments = parser.parse_args()
    run_in_subprocess(warm_up)
    for millions in arguments.millions:
        with tempfile.TemporaryDirectory() as scratch:
            measure_size(round(millions * 1e6), Path(scratch), arguments.train, arguments.evaluate)


if __name__ == "__main__":
    main()
