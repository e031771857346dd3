"""Lists for now: learn from everything before a cutoff, and score the lists on the likes of the days after it.

Prints NDCG@10 as the mean of the folds, the CPU seconds of learning, and shown against observed probabilities.
"""

import argparse
import logging
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from measuring import warm_up

import logicrec as lr
from logicrec.common.metrics import compute_ndcg

BANDS = (0, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
MIN_HITS_PER_BAND = 200


class ForwardTest(NamedTuple):
    events: str
    items: str | None
    days: int
    min_like_rating: float | None = None
    repeats: bool = False


TESTS = {
    "tweets": ForwardTest("tweets/events.csv.gz", "tweets/items.csv.gz", 7, 8),
    "retail": ForwardTest("retail/events.csv.gz", "retail/items.csv.gz", 14, repeats=True),
    "retail-new": ForwardTest("retail/events.csv.gz", "retail/items.csv.gz", 14),
    "articles": ForwardTest("articles/events.csv.gz", None, 7),
    **{
        name: ForwardTest(f"amazon3/{name}_train.csv.gz", f"amazon3/{name}_items.csv.gz", 180, 4)
        for name in ("music", "movie", "book")
    },
}


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype={"user_id": str, "item_id": str})


def mark_hits(lists: pd.DataFrame, likes: pd.DataFrame) -> pd.Series:
    """Return whether each row of `lists` is a row of `likes`."""
    return (lists.user_id + " " + lists.item_id).isin(likes.user_id + " " + likes.item_id)


def score_lists(lists: pd.DataFrame, likes: pd.DataFrame) -> float:
    """Return the mean NDCG@10 of `lists` over the users of `likes`."""
    counts, hit_rows = likes.groupby("user_id").size(), lists[mark_hits(lists, likes)]
    hits = np.zeros((len(counts), 10), bool)
    hits[counts.index.get_indexer(hit_rows.user_id), hit_rows["rank"] - 1] = True
    return float(compute_ndcg(hits, counts.to_numpy()).mean())


def learn_lists(kb: lr.KnowledgeBase, arguments: argparse.Namespace, days: int | None) -> tuple[pd.DataFrame, float]:
    """Return the top 10 of every user, and the CPU seconds of learning."""
    start = time.process_time()
    fit_model = lr.train if arguments.neural else lr.learn
    model = fit_model(kb, as_of=arguments.as_of, horizon=days if arguments.set_horizon else None)
    seconds = time.process_time() - start
    if arguments.verbose and not arguments.neural:
        print(model.text)
    catalog, tables = model.catalog, []
    for queries, ranking in model.rank_blocks():
        rows, ranks = np.nonzero(ranking.items >= 0)
        columns = {
            "user_id": catalog.users.texts[queries.users[rows]],
            "item_id": catalog.domains["item"].items.texts[ranking.items[rows, ranks]],
        }
        tables.append(pd.DataFrame({**columns, "rank": ranks + 1, "probability": ranking.probabilities[rows, ranks]}))
    return pd.concat(tables, ignore_index=True), seconds


def run_forward_test(name: str, arguments: argparse.Namespace) -> None:
    test, results, all_lists = TESTS[name], [], []
    events = read_table(arguments.data / test.events).drop(columns="event", errors="ignore")
    items = {"item": arguments.data / test.items} if test.items else {}
    for fold in range(arguments.folds + arguments.skip, arguments.skip, -1):
        cutoff = events.timestamp.max() + 1 - fold * test.days * 86_400
        past, likes = events[events.timestamp < cutoff], events[events.timestamp >= cutoff]
        likes = likes[likes.timestamp < cutoff + test.days * 86_400]
        likes = likes[likes.rating >= test.min_like_rating] if test.min_like_rating else likes
        likes = likes[likes.user_id.isin(past.user_id) & likes.item_id.isin(past.item_id)]
        likes = (likes if test.repeats else likes[~mark_hits(likes, past)]).drop_duplicates(["user_id", "item_id"])
        kb = lr.KnowledgeBase.from_frames({"item": past}, items, repeats=test.repeats)
        lists, seconds = learn_lists(kb, arguments, test.days)
        results.append((score_lists(lists, likes), seconds))
        all_lists.append(lists.assign(hit=mark_hits(lists, likes)))
    ndcg, seconds = np.mean(results, axis=0)
    print(f"{name}: NDCG@10 {ndcg:.4f}, learning {seconds:.1f} s", flush=True)
    if arguments.set_horizon:
        lists = pd.concat(all_lists)
        for band, rows in lists.groupby(pd.cut(lists.probability, BANDS), observed=True):
            if rows.hit.sum() >= MIN_HITS_PER_BAND:
                print(f"  {band}: shown {rows.probability.mean():.4f}, observed {rows.hit.mean():.4f}", flush=True)


def run_dense_test(arguments: argparse.Namespace) -> None:
    """Score Last.fm, which has no times, on its random fifth."""
    directory = arguments.data / "lastfm"
    ratings, items = ({"item": directory / f"{part}.csv.gz"} for part in ("train", "items"))
    for label, relations in {"lastfm": {}, "lastfm with friends": {"friend": directory / "friends.csv.gz"}}.items():
        kb = lr.KnowledgeBase.from_frames(ratings, items, relations=relations)
        lists, seconds = learn_lists(kb, arguments, None)
        ndcg = score_lists(lists, read_table(directory / "test.csv.gz"))
        print(f"{label}: NDCG@10 {ndcg:.4f}, learning {seconds:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory with tweets, retail, articles, ...")
    parser.add_argument("--only", nargs="+", choices=[*TESTS, "lastfm"], default=[*TESTS, "lastfm"])
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--skip", type=int, default=0, help="leave out the last windows; 3 for design choices")
    parser.add_argument("--as-of", choices=["now", "last-event"])
    parser.add_argument("--neural", action="store_true", help="train the default network in place of rules")
    parser.add_argument("--set-horizon", action="store_true", help="pass the test's horizon, and print calibration")
    parser.add_argument("--verbose", action="store_true", help="print the rules")
    arguments = parser.parse_args()
    warm_up()
    logging.basicConfig(level=logging.INFO if arguments.verbose else logging.ERROR)
    for name in arguments.only:
        run_dense_test(arguments) if name == "lastfm" else run_forward_test(name, arguments)


if __name__ == "__main__":
    main()
