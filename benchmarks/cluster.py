"""What a cluster costs: each command on this machine's two threads, and on two one-core Ray nodes over loopback.

    python benchmarks/cluster.py [RATINGS] [--only learn recommend reasons train]

Both sides have the same two cores, so the difference is overhead, not gain. The outputs are checked to be equal.
"""

import argparse
import filecmp
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import generated

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from loopback_ray import LoopbackRay

EXPLAINED_USERS = 20_000
TARGET = ["--target", "likeMusic/2"]
COMMANDS = {
    "learn": ["learn", "kb/settings.pl", *TARGET, "-o", "{}"],
    "recommend": ["recommend", "local.learn", "--all", "--no-explain", "--format", "parquet", "-o", "{}"],
    "reasons": ["recommend", "local.learn", "--users", "users.txt", "--format", "parquet", "-o", "{}"],
    "train": ["train", "kb/settings.pl", *TARGET, "--epochs", "1", "--workers", "2", "-o", "{}"],
}
COMPARED = {"learn": "rules.pl", "train": "neural.safetensors"}


def time_command(arguments, working_directory, environment):
    start = time.perf_counter()
    environment = {**os.environ, **environment, "OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-m", "logicrec", *arguments]
    result = subprocess.run(command, cwd=working_directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start


def compare_commands(ratings, names, cluster):
    """Yield each command's name, its seconds on this machine and on `cluster`, and whether the outputs are equal."""
    with TemporaryDirectory() as scratch:
        directory, users = Path(scratch), min(EXPLAINED_USERS, ratings // generated.RATINGS_PER_USER - 1)
        generated.generate_tables(ratings, directory)
        time_command(["import", *generated.list_import_arguments(directory), "-o", "kb"], directory, {})
        (directory / "users.txt").write_text("".join(f"u{number + 1}\n" for number in range(users)))
        if "learn" not in names and {"recommend", "reasons"} & set(names):
            time_command([part.format("local.learn") for part in COMMANDS["learn"]], directory, {})
        for name in filter(names.__contains__, COMMANDS):
            local_arguments, cluster_arguments = (
                [part.format(f"{side}.{name}") for part in COMMANDS[name]] for side in ("local", "cluster")
            )
            local_seconds = time_command(local_arguments, directory, {})
            cluster_seconds = time_command(
                [*cluster_arguments, "--cluster", cluster.address], directory, cluster.environment
            )
            files = (directory / f"{side}.{name}" / COMPARED.get(name, "") for side in ("local", "cluster"))
            yield name, local_seconds, cluster_seconds, filecmp.cmp(*files, shallow=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ratings", type=generated.parse_size, nargs="?", default=2_000_000)
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    arguments = parser.parse_args()
    with LoopbackRay(300_000_000 + 100 * arguments.ratings) as cluster:
        # A small run first, so that neither side pays for compiling the kernels.
        list(
            compare_commands(generated.MIN_RATING_COUNT, [name for name in arguments.only if name != "train"], cluster)
        )
        print(f"{arguments.ratings:,} generated ratings, reasons for up to {EXPLAINED_USERS:,} users; whole processes")
        print(f"{'':10}{'local s':>8}{'cluster s':>11}{'ratio':>7}  equal")
        for name, local_seconds, cluster_seconds, equal in compare_commands(arguments.ratings, arguments.only, cluster):
            print(
                f"{name:10}{local_seconds:8.1f}{cluster_seconds:11.1f}{cluster_seconds / local_seconds:7.2f}  {equal}",
                flush=True,
            )


if __name__ == "__main__":
    main()
