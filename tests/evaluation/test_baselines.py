import tracemalloc

import numpy as np
import pandas as pd
import pytest

import logicrec as lr
from logicrec.data.catalog_builder import build_catalog
from logicrec.evaluation import options
from logicrec.evaluation.baselines import ease, tuning
from logicrec.evaluation.baselines.tuning import BASELINES, fit_baseline
from logicrec.evaluation.protocols.holdout import SPLITS


def build_pair_catalog(users, items):
    frame = pd.DataFrame({"user": users, "item": items}).drop_duplicates()
    return build_catalog(lr.KnowledgeBase.from_frames({"music": frame}))


@pytest.fixture(scope="module")
def catalog():
    rng = np.random.default_rng(0)
    artists = pd.DataFrame({"item": range(30), "artist": [f"a{item % 10}" for item in range(30)]})
    frame = pd.DataFrame({"user": rng.integers(40, size=500), "item": rng.integers(30, size=500)}).drop_duplicates()
    frame["rating"] = rng.integers(1, 6, len(frame))
    return build_catalog(lr.KnowledgeBase.from_frames({"music": frame}, {"music": artists}))


def build_dense_ratings(catalog):
    domain = catalog.domains["music"]
    ratings = np.zeros((len(catalog.users), len(domain.items)))
    ratings[domain.histories.history_indices, domain.histories.items] = domain.histories.ratings
    return ratings


def compute_baseline_scores(catalog, name, **settings):
    return BASELINES[name](catalog, "music", **settings).compute_scores(
        catalog.build_queries(np.arange(len(catalog.users)))
    )


def compute_expected_similarities(rows, measure, shrinkage):
    expected = np.zeros((len(rows), len(rows)))
    for a, b in np.ndindex(expected.shape):
        x, y = rows[a], rows[b]
        both = (x > 0) & (y > 0)
        if measure == "all":
            x, y = x - x.mean(), y - y.mean()
        elif measure == "co-rated":
            x, y = ((row[both] - row[row > 0].mean()).round(12) for row in (x, y))
        if a != b and both.any() and x.any() and y.any():
            expected[a, b] = max(0, x @ y / np.sqrt((x @ x) * (y @ y))) * both.sum() / (both.sum() + shrinkage)
    return expected


@pytest.mark.parametrize("measure", ["co-rated", "all"])
def test_pearson_baselines_follow_their_definitions(catalog, measure):
    ratings, settings = build_dense_ratings(catalog), {"measure": measure, "shrinkage": 10, "neighbours": 50}
    assert compute_baseline_scores(catalog, "upcc", **settings) == pytest.approx(
        compute_expected_similarities(ratings, measure, 10) @ ratings
    )
    assert compute_baseline_scores(catalog, "ipcc", **settings) == pytest.approx(
        ratings @ compute_expected_similarities(ratings.T, measure, 10)
    )


def test_knn_keeps_the_nearest_by_cosine(catalog):
    expected = compute_expected_similarities((build_dense_ratings(catalog) > 0).T * 1.0, "cosine", 10)
    links = BASELINES["knn"](catalog, "music", neighbours=3).links.toarray()
    assert links[links > 0] == pytest.approx(expected[links > 0])
    assert np.sort(links)[:, -4:] == pytest.approx(np.sort(expected)[:, -4:] * [0, 1, 1, 1])


def fit_ridge_regressions(rows, penalty):
    """Return the weights of EASE without its closed form, by a ridge regression of each item on the others."""
    weights = np.zeros((rows.shape[1],) * 2)
    for item in range(len(weights)):
        others = np.arange(len(weights)) != item
        gram = rows[:, others].T @ rows[:, others] + penalty * np.eye(len(weights) - 1)
        weights[others, item] = np.linalg.solve(gram, rows[:, others].T @ rows[:, item])
    return weights


def test_ease_is_a_regression_of_each_item_on_the_others(catalog):
    rated, artist = (build_dense_ratings(catalog) > 0) * 1.0, catalog.domains["music"].items.texts.astype(int) % 10
    assert compute_baseline_scores(catalog, "ease", penalty=20) == pytest.approx(
        rated @ fit_ridge_regressions(rated, 20), abs=1e-5
    )
    with_artists = np.vstack([rated, (artist == np.arange(10)[:, None]) * 2 / np.sqrt(3)])
    actual = compute_baseline_scores(catalog, "ease", penalty=20, attributes=2)
    assert actual == pytest.approx(rated @ fit_ridge_regressions(with_artists, 20), abs=1e-5)


def test_ease_beyond_the_dense_cap_is_close_to_exact(catalog, monkeypatch):
    exact, unseen = compute_baseline_scores(catalog, "ease"), build_dense_ratings(catalog) == 0
    monkeypatch.setattr(ease, "MAX_DENSE_ITEMS", 10)
    assert compute_baseline_scores(catalog, "ease")[unseen] == pytest.approx(exact[unseen], rel=0.05, abs=1e-3)
    monkeypatch.setattr(ease, "MAX_ITERATIVE_RATINGS", 10)
    is_scored, rater_counts = compute_baseline_scores(catalog, "ease").any(axis=0), (~unseen).sum(axis=0)
    assert is_scored.sum() == 10 and rater_counts[is_scored].min() >= rater_counts[~is_scored].max()


@pytest.mark.parametrize("name", ["upcc", "ipcc", "knn", "ease"])
def test_a_large_catalogue_needs_no_array_of_items_by_items(name):
    rng = np.random.default_rng(0)
    catalog = build_pair_catalog(rng.integers(8000, size=30_000), rng.integers(15_000, size=30_000))
    domain = catalog.domains["music"]
    tracemalloc.start()
    fit_baseline(name, catalog, "music", None).probabilities(catalog.build_queries(np.arange(20)), domain)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(domain.items) ** 2 / 2


def test_tuning_finds_that_only_recent_items_matter():
    starts = np.random.default_rng(0).integers(200, size=(300, 3))
    items = ((starts[:, :, None] + np.arange(3)) % 200).ravel()
    assert fit_baseline("knn", build_pair_catalog(np.repeat(np.arange(300), 9), items), "music").settings["decay"] < 1


def test_the_command_line_names_every_split_and_baseline():
    assert ((options.FORWARD, *SPLITS), tuple(tuning.BASELINES)) == (options.SPLIT_NAMES, options.BASELINE_NAMES)
