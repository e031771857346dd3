"""NDCG@10 and calibration of the rule model over the whole catalogue, from the commands with default settings."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ranking_data import DataSet, add_arguments, list_data_sets


def run_logicrec(*arguments: object, output: object = subprocess.DEVNULL) -> None:
    command = [sys.executable, "-m", "logicrec", *map(str, arguments)]
    result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(result.stderr)


def learn_and_recommend(data: DataSet, directory: Path, hybrid: bool) -> tuple[pd.DataFrame, float]:
    tables = [f"--{kind}={name}={path}" for kind in ("ratings", "items") for name, path in getattr(data, kind).items()]
    run_logicrec("import", *tables, *([f"--users={data.users}"] if data.users else []), "-o", directory / "kb")
    settings, start = directory / "kb" / "settings.pl", time.perf_counter()
    if hybrid:
        run_logicrec("train", settings, "-o", directory / "network")
    options = ["--as-of=last-event", *[f"--neural=net={directory / 'network'}"] * hybrid]
    run_logicrec("learn", settings, "-o", directory / "model", *options)
    return recommend_all(directory / "model"), time.perf_counter() - start


def recommend_all(model: Path) -> pd.DataFrame:
    with tempfile.TemporaryFile("w+") as file:
        run_logicrec("recommend", model, "--all", "--no-explain", "--format", "csv", output=file)
        file.seek(0)
        return pd.read_csv(file, dtype={"user_id": str, "item_id": str})


def format_ndcg(lists: pd.DataFrame, test: Path) -> str:
    """Return NDCG@10 and its standard error, without logicrec's metrics. A test user without a list scores 0."""
    likes = pd.read_csv(test, dtype=str)[["user_id", "item_id"]].drop_duplicates()
    ranks = likes.merge(lists[lists["rank"] <= 10], how="left", on=["user_id", "item_id"])
    gains = (1 / np.log2(ranks["rank"] + 1)).groupby(ranks["user_id"])
    ndcg = gains.sum() / np.cumsum(1 / np.log2(np.arange(2, 12)))[gains.size().clip(upper=10) - 1]
    return f"{ndcg.mean():.4f} ± {ndcg.sem(ddof=0):.4f}"


def format_calibration(lists: pd.DataFrame, test: Path) -> str:
    """Return the mean probability and the observed hit rate in each band that is expected to have 20 hits."""
    likes = pd.read_csv(test, dtype=str)
    likes["came_true"] = 1 / likes.groupby("user_id").item_id.transform("size")
    listed = (
        lists[lists.user_id.isin(likes.user_id)]
        .merge(likes, how="left", on=["user_id", "item_id"])
        .fillna({"came_true": 0})
    )
    bins = listed.groupby(pd.cut(listed.probability, [0, 0.003, 0.01, 0.03, 0.1, 1]), observed=True)
    calibration = [
        f"{part.probability.mean():.2%}/{part.came_true.mean():.2%}" for _, part in bins if part.probability.sum() >= 20
    ]
    return "  ".join(calibration)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--hybrid", action="store_true", help="train a network too, and offer it to the rule learner")
    arguments = parser.parse_args()
    print(f"{'':28}{'seconds':>8}   NDCG@10           shown/came true, by size of the probability")
    for name, data in list_data_sets(arguments).items():
        with tempfile.TemporaryDirectory() as scratch:
            directory = Path(scratch)
            lists, seconds = learn_and_recommend(data, directory, arguments.hybrid)
            models = {"": lists} | (
                {" network alone": recommend_all(directory / "network")} if arguments.hybrid else {}
            )
            for model, model_lists in models.items():
                for label, (domain, test) in data.tests.items():
                    domain_lists = model_lists[model_lists.domain == domain]
                    figures = f"{format_ndcg(domain_lists, test)}   {format_calibration(domain_lists, test)}"
                    print(f"{f'{name} {label}{model}':28}{seconds:8.0f}   {figures}", flush=True)


if __name__ == "__main__":
    main()
