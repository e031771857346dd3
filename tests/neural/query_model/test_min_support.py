"""A network stores no vector that was trained on fewer users than the minimum support."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from planted import generate_walks

import logicrec as lr
from logicrec.api.training import build_training_catalog
from logicrec.neural.query_model.link_support import mark_supported_links
from logicrec.neural.query_model.token_index import TokenIndex, TokenSequences
from logicrec.web.model_reloader import ServedModel
from tests.model.make_format1 import extract_fixture

ISOLATED_USER_COUNT = 20
SETTINGS = {"dimension": 32, "history": 4, "epochs": 12, "learning_rate": 0.02}


def build_knowledge_base(has_attributes, other_rater_count=0):
    """Each isolated user is the sole rater of two items. With attributes, each item shares its artist with one more."""
    parts = [(number, part) for number in range(ISOLATED_USER_COUNT) for part in ("first", "second")]
    rows = [(f"loner{number}", f"{part}{number}", 5, int(part == "second")) for number, part in parts]
    rows += [(f"other {row[1]} {number}", row[1], 5, 0) for row in rows for number in range(other_rater_count)]
    ratings = pd.concat(
        [generate_walks(100), pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])]
    )
    items = [(f"{part}{number}{suffix}", f"{part} artist {number}") for number, part in parts for suffix in ("", "b")]
    attributes = {"film": pd.DataFrame(items, columns=["item_id", "artist"])} if has_attributes else None
    return lr.KnowledgeBase.from_frames({"film": ratings}, attributes)


def count_leaked_links(model):
    """Return how often an isolated user's second item ranks first among all second items, given only their first."""
    seconds = [f"second{number}" for number in range(ISOLATED_USER_COUNT)]
    lists = (
        model.recommend(history=[f"first{number}"], allow=seconds, explain=False)
        for number in range(ISOLATED_USER_COUNT)
    )
    return sum(items[0].item_id == second for items, second in zip(lists, seconds, strict=True))


@pytest.mark.parametrize(("has_attributes", "other_rater_count"), [(False, 0), (True, 0), (True, 2)])
def test_one_users_ratings_are_learned_only_with_a_minimum_support_of_one(has_attributes, other_rater_count):
    kb = build_knowledge_base(has_attributes, other_rater_count)
    assert count_leaked_links(lr.train(kb, min_support=1, **SETTINGS)) >= 15
    # One match is expected by chance.
    assert count_leaked_links(lr.train(kb, **SETTINGS)) <= 4


def test_an_item_with_one_rater_is_reached_through_its_attributes_also_after_saving(tmp_path):
    model = lr.train(build_knowledge_base(has_attributes=True), **SETTINGS | {"epochs": 3})
    model.save(tmp_path / "model")
    siblings = [f"first{number}b" for number in range(ISOLATED_USER_COUNT)]
    trained, loaded = (m.recommend(history=["first3"], allow=siblings) for m in (model, lr.load(tmp_path / "model")))
    assert trained[0].item_id == "first3b"
    assert [item.probability for item in loaded] == pytest.approx([item.probability for item in trained], rel=1e-5)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("min_support", [2, 3])
def test_support_counts_distinct_users(min_support, repeats):
    generator = np.random.default_rng(0)
    ratings = pd.DataFrame({"user_id": generator.integers(12, size=90), "item_id": generator.integers(60, size=90)})
    ratings = pd.concat([ratings, ratings.head(30)]).assign(timestamp=np.arange(120))
    items = pd.DataFrame({"item_id": range(60), "artist": [f"a{number // 2}" for number in range(60)]})
    catalog, targets = build_training_catalog(
        lr.KnowledgeBase.from_frames({"film": ratings}, {"film": items}, repeats=repeats), None
    )
    token_index = TokenIndex(catalog, targets)
    support, names = token_index.get_support(min_support), token_index.get_row_names()
    for column, row_names, flags in (
        ("item_id", names["items"], support.tokens[:-1]),
        ("artist", names["item_features"], support.item_features[1:]),
    ):
        user_counts = ratings.merge(items).groupby(column)["user_id"].nunique()
        expected = set(user_counts.index[user_counts >= min_support].astype(str))
        assert 0 < len(expected) < len(user_counts)
        assert {name.split(":")[1] for name in np.array(row_names)[flags]} == expected


@pytest.mark.parametrize(("history", "min_support"), [(3, 2), (11, 4)])
def test_supported_links_equal_those_found_by_enumeration(history, min_support):
    generator, start = np.random.default_rng(0), 25
    sequences = [[start, *generator.integers(start, size=generator.integers(15))] for _ in range(20)]
    users_by_link = defaultdict(set)
    for user, tokens in enumerate(sequences):
        for position, token in enumerate(tokens):
            for earlier in tokens[max(0, position - history) : position]:
                users_by_link[frozenset((earlier, token))].add(user)
    expected = [
        [
            distance == position - 1
            or (
                distance < position
                and len(users_by_link[frozenset((tokens[position - 1 - distance], token))]) >= min_support
            )
            for distance in range(history)
        ]
        for tokens in sequences
        for position, token in enumerate(tokens)
    ]
    tokens = np.concatenate(sequences)
    events = TokenSequences(np.cumsum([0, *map(len, sequences)]), tokens, np.ones(len(tokens), bool))
    bits = mark_supported_links(events, start, history, min_support)
    np.testing.assert_array_equal(np.unpackbits(bits, axis=1, count=history, bitorder="little"), expected)


def get_item_vector(model, item):
    (scorer,) = model.scorer.list_networks()
    return scorer.network.items[scorer.catalog.domains["music"].items.find_index(item)]


@pytest.mark.parametrize("name", ["neural", "paper", "hybrid"])
def test_a_format_1_network_loses_its_single_rater_vectors_when_served_or_refreshed(name, tmp_path):
    directory, _ = extract_fixture(name, tmp_path)
    assert get_item_vector(lr.load(directory), "solo1").any()
    served = ServedModel([str(directory)]).service.recommender
    lr.update(directory, refresh=True)
    for model in (served, lr.load(directory)):
        assert not get_item_vector(model, "solo1").any() and get_item_vector(model, "i3").any()
