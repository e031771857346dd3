"""Caps, diversity and boosts equal a greedy selection from the complete ranking."""

import math
import random
from collections import Counter

import pandas as pd
import pytest
from conftest import EXAMPLE

import logicrec as lr

ITEMS = pd.read_csv(EXAMPLE / "music_items.csv").set_index("item_id")
PROGRAM = """
base(likeMusic(user,music)). base(musicTag(music,tag)). likeMusic(ann,z).
musicTag(a,x). musicTag(a,y). musicTag(b,y). musicTag(c,'k=v').
0.5::likeMusic(U,a). 0.4::likeMusic(U,b). 0.3::likeMusic(U,c). 0.2::likeMusic(U,d). 0.1::likeMusic(U,e).
"""


@pytest.fixture(scope="module")
def tag_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("tags") / "model.pl"
    path.write_text(PROGRAM)
    return lr.load(path)


def select_greedily(probabilities, cosines, n, max_per, diversity, boost):
    scores = {
        item: probability * math.prod(x for name, x in boost.items() if name == f"genre:{ITEMS.genre[item]}")
        for item, probability in probabilities.items()
    }
    selected, counts = [], Counter()
    while scores and len(selected) < n:
        selected.append(best := max(scores, key=scores.get))
        counts.update((name, ITEMS[name][best]) for name in max_per)
        scores = {
            item: score * max(1 - diversity * cosines[item][best], 1e-6)
            for item, score in scores.items()
            if item != best and all(counts[name, ITEMS[name][item]] < cap for name, cap in max_per.items())
        }
    return selected


@pytest.mark.parametrize("seed", range(12))
def test_lists_equal_a_greedy_selection_from_all_items(example_model, seed):
    rng, ids = random.Random(seed), example_model.get_domain("music").items.texts
    vectors = example_model.registry.item_features["music"].unit_vectors
    cosines = pd.DataFrame((vectors @ vectors.T).toarray(), ids, ids).to_dict()
    options = {
        "n": rng.choice([2, 5, 12]),
        "max_per": rng.choice([{"genre": 1}, {"artist": 1, "genre": 3}, {}]),
        "diversity": rng.choice([0, 0.4, 1]),
        "boost": rng.choice([{}, {"genre:Jazz": 50, "genre:Folk": 0.1}]),
    }
    users = [f"u{number}" for number in rng.sample(range(1, 600), 3)]
    table = example_model.recommend_all(users=users, target="music", explain=False, **options)
    for user in users:
        ranking = example_model.recommend(user, n=len(ids), target="music", explain=False)
        probabilities = {item.item_id: item.probability for item in ranking}
        expected, rows = select_greedily(probabilities, cosines, **options), table[table.user_id == user]
        assert rows.item_id.tolist() == expected
        assert rows.probability.tolist() == pytest.approx([probabilities[item] for item in expected])
        assert [item.item_id for item in example_model.recommend(user, target="music", **options)] == expected


def test_each_value_counts_and_items_without_one_are_not_capped(tag_model):
    assert [item.item_id for item in tag_model.recommend("ann", max_per={"tag": 1})] == ["a", "c", "d", "e"]


def test_boosts_are_named_and_leave_the_probability(tag_model):
    boost = {"tag:k": ["v=2"], "item:c": 1.5}  # as the flags `tag:k=v=2` and `item:c=1.5` give it
    first, second = tag_model.recommend("ann", n=2, boost=boost).to_json()["items"]
    assert (first["item_id"], first["probability"]) == ("c", pytest.approx(0.3))
    assert [(entry["name"], entry["multiplier"]) for entry in first["boosts"]] == [("tag:k=v", 2), ("item:c", 1.5)]
    assert "boosts" not in second
    assert tag_model.recommend_all(2, boost=boost).boost.tolist() == [3, 1]
    with pytest.warns(lr.LogicrecWarning, match="'tag:none' matches no music item"):
        tag_model.recommend("ann", boost={"tag:none": 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_per": {"tags": 1}}, "'tags', which is not a public attribute.*tag"),
        ({"max_per": {"tag": 0}}, "must be an integer"),
        ({"max_per": {"tag": 1.5}}, "must be an integer"),
        ({"max_per": "tag=1"}, "must be a mapping"),
        ({"diversity": math.nan}, "from 0 to 1"),
        ({"boost": {"tag": 2}}, "ATTRIBUTE:VALUE=MULTIPLIER"),
        ({"boost": {"tag:x": "nan"}}, "ATTRIBUTE:VALUE=MULTIPLIER"),
        ({"boost": {"tag:x": 0}}, "ATTRIBUTE:VALUE=MULTIPLIER"),
    ],
)
def test_invalid_option_is_an_error(tag_model, options, message):
    with pytest.raises(lr.InputError, match=message):
        tag_model.recommend("ann", **options)


def test_evaluate_adds_a_row_for_each_option(example_settings):
    options = {"max_per": {"genre": 1}, "diversity": 1, "boost": {"genre:Jazz": 1000}}
    kb = lr.KnowledgeBase.load(example_settings)
    evaluation = lr.evaluate(kb, "likeMusic/2", folds=1, baselines="none", reasons=0, max_users=60, **options)
    rows = {name: result.metrics["ndcg@10"].value for name, result in evaluation["music"].models.items()}
    assert list(rows) == ["rules", "rules, capped", "rules, diversity 1", "rules, boosted"]
    assert len(set(rows.values())) == 4
    assert rows["rules, boosted"] < rows["rules"]
