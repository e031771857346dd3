"""Learning and recommending beside `implicit`'s ALS, both on all cores. Needs `pip install implicit`.

Each data set runs in a process of its own, so that its peak of memory is its own. ALS is one model over all domains;
logicrec learns a rule set for each. Both give every user a list in every domain. Times leave out compiling kernels.
"""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from measuring import fit_als, get_peak_gigabytes, measure_als_list_rate, measure_best_time, warm_up
from ranking_data import DataSet, add_arguments, list_data_sets

import logicrec as lr


def measure_data_set(name: str, data: DataSet) -> str:
    warm_up()
    kb = lr.KnowledgeBase.from_frames(data.ratings, data.items, data.users)
    start = time.perf_counter()
    model = lr.learn(kb)
    learn_seconds, memory = time.perf_counter() - start, get_peak_gigabytes()
    als, ratings, als_seconds = fit_als(model.catalog)
    users = np.arange(len(model.catalog.users))
    lists = len(users) * len(model.targets)
    logicrec_rate = lists / measure_best_time(lambda: model.recommend_all(explain=False))
    als_rate = measure_als_list_rate(als, ratings, model.catalog, users)
    sample = np.random.default_rng(0).choice(model.catalog.users.texts, 300)
    singles = [
        measure_best_time(lambda user=user, target=target: model.recommend(user, target=target), 1)
        for user in sample
        for target in model.targets
    ]
    return (
        f"{name:14}{learn_seconds:8.1f}{als_seconds:8.1f}{learn_seconds / als_seconds:7.1f}x{memory:7.2f}"
        f"{logicrec_rate:10,.0f}{als_rate:10,.0f}{logicrec_rate / als_rate:7.1f}x"
        f"{statistics.median(singles) * 1000:10.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    print(f"{'':14}{'learn s':>8}{'ALS s':>8}{'':8}{'GB':>7}{'lists/s':>10}{'ALS':>10}{'':8}{'1 user ms':>10}")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, data in list_data_sets(parser.parse_args()).items():
            print(pool.submit(measure_data_set, name, data).result(), flush=True)


if __name__ == "__main__":
    main()
