"""Add-ons for a cart and item pages, beside plain co-occurrence and `implicit`'s ALS. Needs `pip install implicit`.

    python benchmarks/placements.py RETAIL_DIRECTORY [--days 14] [--generated 2e6] [--model DIRECTORY]

`RETAIL_DIRECTORY` has `events.csv.gz` (user_id, item_id, timestamp, order_id) and `items.csv.gz`. All methods learn
from the orders before the last `--days`. Of each later order with two known items or more, one random line is hidden,
and each method lists 10 items from the other lines. `--model` saves the learned model there, or reuses it.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from generated import generate_tables, parse_size
from measuring import fit_als, measure_best_time
from scipy.sparse import csr_matrix, diags
from threadpoolctl import threadpool_limits

import logicrec as lr

N = 10


def build_matrix(rows, columns, shape):
    """Return the binary matrix with a one at each pair of `rows` and `columns`."""
    return csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape).sign()


def list_top_items(scores, basket):
    """Return the indices of the `N` highest `scores` outside `basket`."""
    scores = np.array(scores, np.float64)
    scores[basket] = -np.inf
    return np.argsort(-scores, kind="stable")[:N]


def measure_baskets(model, past, later):
    """Print each method's hit ratio for one hidden line of each order in `later`, and its standard error."""
    from implicit.als import AlternatingLeastSquares

    items, generator = model.get_domain().items, np.random.default_rng(0)
    indices = pd.Series(np.arange(len(items)), items.texts)
    later = later[later.item_id.isin(past.item_id)].drop_duplicates(["order_id", "item_id"])
    cases = [
        (order.user_id.iloc[0], lines[0], lines[1:])
        for _, order in later.groupby("order_id")
        if len(lines := generator.permutation(indices[order.item_id].to_numpy())) > 1
    ]
    order_indices = past.order_id.factorize()[0]
    orders = build_matrix(order_indices, indices[past.item_id], (order_indices.max() + 1, len(items)))
    counts = (orders.T @ orders).tocsr()
    scales = diags(np.maximum(counts.diagonal(), 1) ** -0.5)
    cosines = (scales @ counts @ scales).tocsr()
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(factors=64, random_state=0, use_gpu=False)
        als.fit(orders, show_progress=False)

    def list_by_als(_, basket):
        factors = als.recalculate_user(0, build_matrix(0 * basket, basket, (1, len(items))))
        return list_top_items(als.item_factors @ factors, basket)

    def list_by_rules(user, basket):
        cart = model.recommend(user, N, basket=items.texts[basket], fallback=True, explain=False)
        return [items.find_index(item.item_id) for item in cart]

    methods = {
        "co-occurrence counts": lambda _, basket: list_top_items(counts[basket].sum(axis=0).A1, basket),
        "co-occurrence cosines": lambda _, basket: list_top_items(cosines[basket].sum(axis=0).A1, basket),
        "ALS on orders": list_by_als,
        "--basket": lambda _, basket: list_by_rules(None, basket),
        "--basket --user": list_by_rules,
    }
    print(f"Hit ratio@{N} for a hidden line of {len(cases):,} later orders")
    for name, list_items in methods.items():
        hits = np.array([hidden in list_items(user, basket) for user, hidden, basket in cases])
        print(f"  {name:24}{hits.mean():.3f} ± {hits.std() / np.sqrt(len(hits)):.3f}", flush=True)


def measure_pages(name, model):
    """Print the wall-clock and CPU seconds for the pages of all items of the first target, by both programs."""
    domain, als = model.get_domain(model.targets[0]), fit_als(model.catalog, iterations=2)[0]
    item_indices = np.arange(len(domain.items))
    als.item_factors = als.item_factors[item_indices]

    def list_by_rules(explain):
        for _ in model.recommend_similar_tables(N, target=domain.name, explain=explain):
            pass

    methods = {
        "implicit similar_items": partial(als.similar_items, item_indices, N + 1),
        "similar --all --no-explain": partial(list_by_rules, False),
        "similar --all": partial(list_by_rules, True),
    }
    print(f"Pages of {len(item_indices):,} items, {name}")
    for method_name, function in methods.items():
        function()
        start = time.process_time()
        seconds = measure_best_time(function, 2)
        print(f"  {method_name:28}{seconds:.3f} s, {(time.process_time() - start) / 2:.3f} s of CPU", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("retail_directory", type=Path)
    parser.add_argument("--days", type=float, default=14)
    parser.add_argument("--generated", type=parse_size, help="Also time the pages on this many generated ratings.")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    events, items = (
        pd.read_csv(arguments.retail_directory / f"{name}.csv.gz", dtype={"item_id": str})
        for name in ("events", "items")
    )
    is_past = events.timestamp <= events.timestamp.max() - arguments.days * 86_400
    if arguments.model and arguments.model.exists():
        model = lr.load(arguments.model)
    else:
        model = lr.learn(lr.KnowledgeBase.from_frames({"retail": events[is_past]}, {"retail": items}, repeats=True))
        if arguments.model:
            model.save(arguments.model)
    measure_baskets(model, events[is_past], events[~is_past])
    measure_pages("retail", model)
    if arguments.generated:
        with tempfile.TemporaryDirectory() as directory:
            generate_tables(arguments.generated, Path(directory))
            tables = ({"movie": Path(directory, f"movie_{part}.csv")} for part in ("ratings", "items"))
            measure_pages(
                f"the movies of {arguments.generated:,} generated ratings",
                lr.learn(lr.KnowledgeBase.from_frames(*tables)),
            )


if __name__ == "__main__":
    main()
