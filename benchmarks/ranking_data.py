"""The paths of the public data sets, for the benchmarks of ranking."""

import argparse
from pathlib import Path
from typing import NamedTuple

AMAZON3 = ("music", "movie", "book")


class DataSet(NamedTuple):
    ratings: dict[str, Path]
    items: dict[str, Path]
    users: Path | None
    tests: dict[str, tuple[str, Path]]
    """By label: the domain and the file of held-out likes."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="the directory with beauty, sports or amazon3")
    parser.add_argument(
        "--ml100k", type=Path, help="the directory with MovieLens 100K's train.csv, test.csv, items.csv"
    )
    parser.add_argument("--only", nargs="+", help="the data sets to run")


def list_data_sets(arguments: argparse.Namespace) -> dict[str, DataSet]:
    sets = {}
    for name in ("beauty", "sports"):
        directory = arguments.data / name
        ratings, tests = {name: directory / "train.csv.gz"}, {"": (name, directory / "test.csv.gz")}
        sets[f"{name}-plain"] = DataSet(ratings, {}, None, tests)
        sets[name] = DataSet(ratings, {name: directory / "items.csv.gz"}, None, tests)
    directory = arguments.data / "amazon3"
    ratings, items = ({name: directory / f"{name}_{part}.csv.gz" for name in AMAZON3} for part in ("train", "items"))
    tests = {name: (name, directory / f"{name}_test.csv.gz") for name in AMAZON3}
    tests |= {f"{name}, new users": (name, directory / f"{name}_test_cold.csv.gz") for name in AMAZON3}
    sets["amazon3"] = DataSet(ratings, items, None, tests)
    if directory := arguments.ml100k:
        tests = {"": ("movie", directory / "test.csv")}
        sets["ml100k"] = DataSet(
            {"movie": directory / "train.csv"}, {"movie": directory / "items.csv"}, directory / "users.csv", tests
        )
    if arguments.only:
        return {name: sets[name] for name in arguments.only}
    return {name: data for name, data in sets.items() if all(path.exists() for path in data.ratings.values())}
