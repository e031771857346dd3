"""What the speed benchmarks of ranking share: timers, and `implicit`'s ALS as the peer."""

import resource
import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, hstack
from threadpoolctl import threadpool_limits

import logicrec as lr
from logicrec.data.catalog import Catalog

EXAMPLE = Path(__file__).parents[1] / "examples" / "three_domains"


def measure_best_time(function: Callable[[], object], repeats: int = 3) -> float:
    return min(timeit.repeat(function, number=1, repeat=repeats))


def get_peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def warm_up() -> None:
    """Load the compiled kernels."""
    tables = ({"music": EXAMPLE / f"music_{part}.csv"} for part in ("ratings", "items"))
    lr.learn(lr.KnowledgeBase.from_frames(*tables)).recommend("u17")


def fit_als(catalog: Catalog, iterations: int = 15) -> tuple[Any, csr_matrix, float]:
    """Return the ALS model, its matrix of users by the items of all domains, and the seconds that fitting took."""
    from implicit.als import AlternatingLeastSquares

    parts = [
        csr_matrix(
            (np.ones(len(histories.items), np.float32), histories.items, histories.offsets),
            (len(histories), len(domain.items)),
        )
        for domain in catalog.domains.values()
        for histories in [domain.histories]
    ]
    ratings = hstack(parts, format="csr")
    # implicit has threads of its own for fitting, and asks that BLAS have none.
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(factors=64, iterations=iterations, random_state=0, use_gpu=False)
        start = time.perf_counter()
        als.fit(ratings, show_progress=False)
        return als, ratings, time.perf_counter() - start


def measure_als_list_rate(als: Any, ratings: csr_matrix, catalog: Catalog, users: np.ndarray) -> float:
    """Return ALS's top-10 lists a second, without rated items, at the faster of one and all BLAS threads."""

    def recommend_all(blas_threads: int | None) -> None:
        with threadpool_limits(blas_threads, "blas"):
            for start, stop in pairwise(np.cumsum([0, *(len(domain.items) for domain in catalog.domains.values())])):
                items = np.arange(start, stop) if len(catalog.domains) > 1 else None
                als.recommend(users, ratings[users], N=10, items=items)

    return (
        len(users)
        * len(catalog.domains)
        / min(measure_best_time(partial(recommend_all, threads), 2) for threads in (1, None))
    )
