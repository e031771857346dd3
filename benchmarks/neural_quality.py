"""Whole-catalogue NDCG@10 and hit ratio of the default neural model, with rated items hidden.

    python benchmarks/neural_quality.py --data DIR [--seeds 3] [--lists DIR]

DIR holds train.csv and test.csv (one held-out like a user), and perhaps items.csv and users.csv; each may be gzipped.
Epochs are chosen on likes held out from train.csv. A test user with no list counts as a miss.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import logicrec
from logicrec.neural.query_model.validation import HeldOut


def find_table(directory, name):
    return next(directory.glob(f"{name}.csv*"), None)


def load_split(directory, attributes=True):
    """Return the knowledge base of the training ratings in `directory`, and the test table."""
    items, users = (find_table(directory, name) if attributes else None for name in ("items", "users"))
    kb = logicrec.KnowledgeBase.from_frames({"item": find_table(directory, "train")}, items and {"item": items}, users)
    return kb, pd.read_csv(find_table(directory, "test"), dtype=str)


def build_test_likes(catalog, test):
    """Return the rows of the test table as held-out likes of the catalog's users."""
    users, items = (
        test["user_id"].map(catalog.users.find_index),
        test["item_id"].map(catalog.domains["item"].items.find_index),
    )
    return HeldOut("item", catalog.build_queries(users.to_numpy()), items.to_numpy(copy=True))


def score_lists(lists, test):
    ranks = test.merge(lists, how="left", on=["user_id", "item_id"])["rank"].to_numpy(float, na_value=np.inf)
    return np.mean(1 / np.log2(ranks + 1)), np.mean(ranks <= 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-attributes", action="store_true")
    parser.add_argument("--min-support", type=int, metavar="K")
    parser.add_argument("--lists", type=Path, help="a directory for the top-10 lists, to score them with another tool")
    arguments = parser.parse_args()
    kb, test = load_split(arguments.data, not arguments.no_attributes)
    print("seed  NDCG@10   HR@10     epoch  CPU s to train")
    figures = []
    for seed in range(arguments.seeds):
        started = time.process_time()
        model = logicrec.train(kb, seed=seed, min_support=arguments.min_support)
        seconds, record = time.process_time() - started, model.scorer.record
        lists = model.recommend_all(n=10, explain=False)
        if arguments.lists:
            arguments.lists.mkdir(parents=True, exist_ok=True)
            lists.to_csv(arguments.lists / f"seed{seed}.csv", index=False)
        figures.append(score_lists(lists, test))
        epoch = f"{record.best_epoch} of {len(record.epochs)}"
        print(f"{seed:4}  {figures[-1][0]:7.4f}  {figures[-1][1]:6.4f}  {epoch:>8}  {seconds:14.0f}", flush=True)
    print("mean  {:7.4f}  {:6.4f}".format(*np.mean(figures, axis=0)))


if __name__ == "__main__":
    main()
