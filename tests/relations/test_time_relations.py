"""The relations for lists as of now equal their definitions in docs/relations.md, recomputed from the events."""

from collections import defaultdict
from itertools import pairwise, permutations

import numpy as np
import pandas as pd
import pytest

import logicrec as lr
from logicrec.data.time_scale import find_now, set_horizon
from logicrec.inference.engine import Engine
from logicrec.logic.terms import Predicate
from logicrec.model.model import build_declared_catalog
from logicrec.relations.registry import RelationRegistry

DAY, START, HORIZON = 86_400, 1_600_000_000, 30


@pytest.fixture(scope="module")
def events():
    rng, rows = np.random.default_rng(0), [("u0", "rare", "purchase", START + 7 * DAY)]
    for user in range(60):
        for day in rng.choice(500, 6, replace=False):
            items = rng.choice(range(user % 2, 24, 2), 3, replace=False)
            rows += [(f"u{user}", f"i{item}", "purchase", START + day * DAY) for item in items[:2]]
            rows.append((f"u{user}", f"i{items[2]}", "view", START + day * DAY))
    table = pd.DataFrame(rows, columns=["user", "item", "event", "time"])
    return table.assign(
        age=(table.time.max() - table.time) / DAY / HORIZON, weight=np.where(table.event == "view", 0.3, 1)
    )


@pytest.fixture(scope="module")
def read_facts(events):
    kb = set_horizon(lr.KnowledgeBase.from_frames({"shop": events.iloc[:, :4]}, repeats=True), HORIZON)
    registry = RelationRegistry(Engine(kb), build_declared_catalog(kb))

    def read_relation(name, arity, key_count):
        columns = registry.relations[Predicate(name, arity)].columns
        keys = zip(*map(kb.symbols.to_texts, columns[:key_count]), strict=True)
        return dict(zip(keys, np.column_stack(columns[key_count:]).tolist(), strict=True))

    return read_relation


@pytest.fixture(scope="module")
def pairs(events):
    """Each user's latest signal of each item with two users, with the weight 1 if they ever bought it."""
    return events[events.item != "rare"].groupby(["user", "item"]).agg({"age": "min", "weight": "max"}).reset_index()


def assert_facts_equal(actual, expected, **tolerance):
    assert actual.keys() == expected.keys()
    assert np.array([actual[key] for key in expected]) == pytest.approx(np.array(list(expected.values())), **tolerance)


def test_user_relations(events, read_facts):
    rated, habits, views, visits = {}, {}, {}, {}
    for user, rows in events.groupby("user"):
        bought, viewed = (rows[rows.event == name] for name in ("purchase", "view"))
        baskets = sorted(set(bought.age))
        for item, ages in bought.groupby("item").age:
            common = [1, 0.1 + ages.min(), len(ages)]
            rated[user, item] = [*common, 1 + bought[bought.age < ages.min()].item.nunique()]
            counts = [0.05 + sum(2 ** (-baskets.index(age) / half_life) for age in ages) for half_life in (2, 10)]
            due = min(1, (ages.min() + 1) / (np.ptp(ages) / (len(ages) - 1))) if len(ages) > 1 else 1
            habits[user, item] = [*common, *counts, due]
        for item, ages in viewed.groupby("item").age:
            if not (bought[bought.item == item].age <= ages.min()).any():
                recency_rank = 1 + viewed[viewed.age < ages.min()].item.nunique()
                views[user, item] = [0.1 + ages.min(), len(ages), recency_rank, viewed.item.nunique()]
        days = rows.age.unique()
        visits[(user,)] = [0.1 + days.min(), 0.1 + (2 ** (-days / 2)).sum(), len(days), len(rows)]
    assert_facts_equal(read_facts("likedShop", 6, 2), rated, abs=1e-3)
    assert_facts_equal(read_facts("likedShopBefore", 8, 2), habits, abs=1e-3)
    assert_facts_equal(read_facts("didViewShop", 6, 2), views, abs=1e-3)
    assert_facts_equal(read_facts("shopVisits", 5, 1), visits, abs=1e-3)


def test_item_relations(events, read_facts):
    items, signals = sorted(set(events.item)), events[events.item != "rare"]
    bought = signals[signals.event == "purchase"]

    def sum_by_item(rows, values):
        return (values + 0 * rows.age).groupby(rows.item).sum().reindex(items, fill_value=0)

    def compute_trend(rows, half_life):
        counts = sum_by_item(rows, rows.weight * 2 ** (-rows.age / half_life))
        return 1000 * (counts + 0.3) / (1 + counts.sum())

    def assert_columns_equal(name, *columns):
        expected = {(item,): [column[item] for column in columns] for item in items}
        assert_facts_equal(read_facts(name, 1 + len(columns), 1), expected, rel=5e-3)

    likes = sum_by_item(bought[bought.age <= 1].drop_duplicates(["user", "item"]), 1)
    trends = [compute_trend(bought, half_life) for half_life in (0.25, 1, 4, np.inf)]
    assert_columns_equal("shopTrend", 1 + likes * (likes > 1), *trends)
    assert_columns_equal("shopDemand", compute_trend(signals, 2))
    assert_columns_equal("shopInterest", *(compute_trend(signals, half_life) for half_life in (0.25, 1, np.inf)))

    ages = signals.groupby("item").age.max()
    repeats = bought.groupby(["item", "user"]).size() - 1
    repurchase = (3 + (repeats / repeats.mean()).groupby("item").sum()) / (3 + repeats.groupby("item").size())
    after, before = (sum_by_item(signals, np.floor(signals.age - 365.25 / HORIZON) == index) for index in (-1, 0))
    season = (after + 5) / (before * (1 + after.sum()) / (1 + before.sum()) + 5)
    ages, repurchase = ages.reindex(items, fill_value=ages.mean()), repurchase.reindex(items, fill_value=1)
    assert season.std() > 0.1
    assert_columns_equal(
        "shopTraits",
        0.1 + ages,
        dict.fromkeys(items, 1),
        repurchase,
        season,
        1 + 3 * (ages.index.to_series() == "rare"),
    )


@pytest.mark.parametrize("name", ["Lately", "Alongside", "Afterwards"])
def test_counted_links(name, pairs, read_facts):
    terms = defaultdict(list)
    for _, rows in pairs.groupby("user"):
        next_ages, sizes = dict(pairwise(sorted(set(rows.age), reverse=True))), rows.age.value_counts()
        for source, target in permutations(rows.itertuples(), 2):
            if name == "Lately":
                terms[source.item, target.item].append(target.weight / (1 + target.age) / len(rows) ** 0.5)
            elif target.age == (source.age if name == "Alongside" else next_ages.get(source.age)):
                terms[source.item, target.item].append(target.weight / (1 + target.age / 4) / sizes[source.age] ** 0.5)
    sums, raters = pd.Series({key: sum(values) for key, values in terms.items() if len(values) > 1}), pairs.item
    shares = 100 * sums / sums.groupby(level=0).transform("sum")
    expected = {key: [share, 1 + (raters == key[0]).sum()] for key, share in shares.items()}
    assert_facts_equal(read_facts(f"shop{name}", 4, 2), expected, rel=2**-8)


def test_fitted_links(pairs, read_facts):
    table = pairs.assign(value=pairs.weight * 2 ** (-pairs.age / 16)).pivot(index="user", columns="item").value
    ratings, items = table.fillna(0).to_numpy(), table.columns
    is_supported = (np.sign(ratings).T @ np.sign(ratings) >= 2) & ~np.eye(len(items), dtype=bool)
    inverse = np.linalg.inv(ratings.T @ ratings + 300 * np.eye(len(items)))
    scaled = ratings / np.sqrt(1 + np.count_nonzero(ratings, axis=1))[:, None]
    gram = scaled.T @ scaled
    eigenvalues, vectors = np.linalg.eigh(gram * np.outer(np.diag(gram), np.diag(gram)) ** -0.4)
    vectors = vectors[:, -3:] * eigenvalues[-3:] ** 0.25
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for name, values in {"Suggests": -1000 * inverse / np.diag(inverse), "SameAudience": vectors @ vectors.T}.items():
        actual = pd.DataFrame(0.0, items, items)
        for (source, target), (value, _) in read_facts(f"shop{name}", 4, 2).items():
            actual.loc[source, target] = value
        assert actual.to_numpy() == pytest.approx(np.maximum(values, 0) * is_supported, rel=0.01, abs=0.03)


@pytest.mark.parametrize("stray_days", [[], [400], [90, 4000, 4000, 9000]])
def test_stray_dates_do_not_move_now(stray_days):
    times = START + np.arange(1000.0) * 3600
    assert find_now(np.append(times, START + np.array(stray_days) * DAY)) == times[-1]
