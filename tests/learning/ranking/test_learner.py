import os
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import logicrec as lr
from logicrec.learning.ranking import likelihood, optimizer, search_space


def build_knowledge_base(histories, **tables):
    rows = [(f"u{user}", item) for user, items in enumerate(histories) for item in items]
    return lr.KnowledgeBase.from_frames({"shop": pd.DataFrame(rows, columns=["user_id", "item_id"])}, **tables)


def test_a_frequent_sequence_is_continued():
    model = lr.learn(build_knowledge_base([["a", "b", "c"]] * 30 + [["x", "y", "z"]] * 40))
    assert model.recommend(history=["a", "b"])[0].item_id == "c"


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)

    def generate_walk():
        items = [rng.integers(200)]
        while len(items) < 6:
            step = rng.choice([1, 2, 3, rng.integers(200)], p=[0.5, 0.2, 0.05, 0.25])
            items += [] if (item := (items[-1] + step) % 200) in items else [item]
        return [f"i{item}" for item in items]

    walks = [generate_walk() for _ in range(4000)]
    lists = lr.learn(build_knowledge_base([history[:-1] for history in walks])).recommend_all(3, explain=False)
    lists["came_true"] = [
        walks[int(user[1:])][-1] == item for user, item in zip(lists.user_id, lists.item_id, strict=True)
    ]
    by_rank = lists.groupby("rank")[["probability", "came_true"]].mean()
    assert by_rank.came_true[1] > 0.45
    assert by_rank.probability.tolist() == pytest.approx(by_rank.came_true.tolist(), abs=0.04)


def test_a_file_sorted_by_item_gives_no_order_rules():
    rng = np.random.default_rng(0)
    histories = [
        sorted(f"i{n:02}" for n in rng.choice(range(user % 4, 80, 4), 8, replace=False)) for user in range(300)
    ]
    model = lr.learn(build_knowledge_base(histories))
    assert not any(
        goal.name in ("shopNext", "shopBefore", "lastLikedShop") for rule in model.rules for goal in rule.body
    )
    suggested = [int(item.item_id[1:]) for item in model.recommend(history=["i41", "i45", "i49"], n=17)]
    assert sorted(suggested) == [n for n in range(1, 80, 4) if n not in (41, 45, 49)]


@pytest.mark.parametrize("has_order", [False, True])
def test_file_order_is_used_only_if_it_is_informative(has_order):
    rng = np.random.default_rng(0)
    histories = [[f"i{n}" for n in rng.choice(range(user % 2, 40, 2), 8, replace=False)] for user in range(500)]
    for history in histories[::5] if has_order else ():
        index = rng.integers(8)
        history[index:index] = ["first", "second"]
    model = lr.learn(build_knowledge_base(histories))
    assert model.registry.item_features["shop"].is_ordered == has_order
    assert has_order or not any(word in model.text for word in ("shopNext", "shopBefore", "lastLiked", "Latest**"))


def test_ids_carry_no_signal(example_settings):
    table = pd.read_csv(os.path.join(os.path.dirname(__file__), "../../../examples/three_domains/music_ratings.csv"))
    renamed = table.assign(item_id=table.item_id.str[::-1], user_id=table.user_id.str[::-1])
    first, second = (
        lr.learn(lr.KnowledgeBase.from_frames({"music": frame})).recommend_all() for frame in (table, renamed)
    )
    assert first.item_id.tolist() == second.item_id.str[::-1].tolist()
    assert first.probability.tolist() == second.probability.tolist()


def test_rules_do_not_depend_on_threads_or_hash_seed(example_settings, example_model):
    command = [sys.executable, "-m", "logicrec", "learn", "-t", "music", "-t", "movie", example_settings]
    variables = {**os.environ, "OMP_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "3", "PYTHONHASHSEED": "11"}
    assert subprocess.run(command, env=variables, capture_output=True, text=True).stdout == example_model.text


def test_a_time_limit_leaves_a_usable_partial_model(example_settings):
    model = lr.learn(lr.KnowledgeBase.load(example_settings), "music", time_limit=0)
    assert model.partial
    assert "partial" in model.text
    assert len(model.recommend("u17")) == 10


def test_ctrl_c_keeps_the_weights_so_far(example_settings, monkeypatch):
    calls = iter(range(60))

    def interrupt_gradient(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return likelihood.compute_gradient(*arguments)

    monkeypatch.setattr(optimizer, "compute_gradient", interrupt_gradient)
    model = lr.learn(lr.KnowledgeBase.load(example_settings), as_of="last-event")
    assert model.partial
    assert model.targets == ("music", "movie", "book")
    assert model.recommend("u17", target="music")[0].reasons[0].kind == "rule"


def test_gradient_matches_finite_differences(example_settings, monkeypatch):
    calls = []
    monkeypatch.setattr(
        optimizer,
        "compute_gradient",
        lambda *arguments: calls.append(arguments) or likelihood.compute_gradient(*arguments),
    )
    lr.learn(lr.KnowledgeBase.load(example_settings), "music", as_of="last-event")
    shard, _, weights, is_active, is_veto, penalties = calls[30]
    penalties = np.linspace(0, 0.1, len(penalties))

    def compute_loss(weights):
        sums = [
            sum(
                likelihood.compute_candidate_hazards(shard, r, weights)
                for r in np.flatnonzero(is_active & (is_veto == side))
            )
            for side in (False, True)
        ]
        probabilities = -np.expm1(-sums[0]) * np.exp(-sums[1])
        penalty = sum(
            penalties[r] * likelihood.compute_candidate_hazards(shard, r, weights).sum()
            for r in np.flatnonzero(is_active)
        )
        return (
            penalty
            - (shard.likes * np.log(probabilities + 1e-300) + (1 - shard.likes) * np.log1p(-probabilities)).sum()
        )

    gradient = likelihood.compute_gradient(shard, np.arange(len(shard.likes)), weights, is_active, is_veto, penalties)
    for direction in np.random.default_rng(0).normal(size=(3, *weights.shape)) * 1e-4:
        assert (gradient * direction).sum() == pytest.approx(
            (compute_loss(weights + direction) - compute_loss(weights - direction)) / 2, rel=0.01
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.2::likeMusic(ann,a). 0.4::likeMusic(bob,b).", "no rating of 0.8 or more"),
        ("likeMusic(ann,a). grammar(defualt).", "did you mean default"),
        ("likeMusic(ann,a). shape(like(U,I), [liked(U,J), nxet(J,I)]).", "did you mean next"),
    ],
)
def test_invalid_settings_errors_name_the_cause(text, cause):
    with pytest.raises(lr.InputError, match=cause):
        lr.learn(lr.KnowledgeBase.parse(f"base(likeMusic(user,music)). learn(likeMusic/2). {text}"))


def test_nothing_learned_names_the_missing_declaration():
    facts = " ".join(
        f"likeMusic(u{n},m{n % 7}). likeMusic(u{n},m{n % 5 + 7}). tag(m{n % 12},t{n % 2})." for n in range(40)
    )
    settings = "base(likeMusic(user,music)). base(tag(music,tag)). learn(likeMusic/2). mode(tag(+,c)). "
    assert "no mode/1 line leads from the user" in lr.learn(lr.KnowledgeBase.parse(settings + facts)).text


@pytest.mark.parametrize("histories", [[["a"]], [["a", "b"]], [["a"], ["b"]], [["a", "b"], ["b", "a"], ["c"]]])
def test_tiny_data_gives_a_model(histories):
    model = lr.learn(build_knowledge_base(histories))
    assert {item.item_id for item in model.recommend(history=[])} == {item for history in histories for item in history}


def test_repurchases_are_learned_with_repeats():
    rng = np.random.default_rng(0)
    rows = [
        (f"u{u}", f"i{u % 50 if rng.random() < 0.6 else rng.integers(50)}", t) for u in range(300) for t in range(8)
    ]
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    best = lr.learn(lr.KnowledgeBase.from_frames({"shop": table}, repeats=True)).recommend("u7")[0]
    assert best.item_id == "i7"
    assert "this before" in best.reasons[0].text


def test_the_context_of_ratings_is_learned_and_given_per_request():
    rng = np.random.default_rng(0)
    moods = [(u, rng.integers(2)) for u in range(300) for _ in range(6)]
    rows = [(f"u{u}", f"i{2 * rng.integers(15) + mood}", ["calm", "wild"][mood]) for u, mood in moods]
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "mood"])
    model = lr.learn(lr.KnowledgeBase.from_frames({"shop": table}, context=["mood"]))
    for parity, mood in enumerate(["calm", "wild"]):
        assert {int(item.item_id[1:]) % 2 for item in model.recommend("u3", context={"mood": mood}, n=8)} == {parity}


def test_a_chain_through_a_value_that_many_items_share_reads_only_the_most_liked(monkeypatch):
    monkeypatch.setattr(search_space, "_MAX_ITEMS_PER_VALUE", 10)
    rng = random.Random(0)
    facts = [f"kind(m{n},k{n % 2})." for n in range(40)]
    facts += [f"likeMusic(u{u},m{n})." for u in range(200) for n in rng.sample(range(u % 2, 40, 2), 4)]
    settings = """base(likeMusic(user,music)). base(kind(music,kind)). learn(likeMusic/2).
                  mode(likeMusic(+,-)). mode(kind(+,-)). mode(kind(+,+))."""
    model = lr.learn(lr.KnowledgeBase.parse("\n".join([settings, *facts])))
    assert "kind(Music,Kind), musicWithKind(Kind,I," in str(model.rules[0])
    assert all(int(item.item_id[1:]) % 2 for item in model.recommend(history=["m1"]))


def test_probabilities_stay_bounded_for_extreme_history_lengths():
    # The length of each history gives its last item away, which tempts the fit to a steep power of the length.
    rng = random.Random(0)
    model = lr.learn(
        build_knowledge_base([[f"i{n}" for n in rng.sample(range(40), 4)] + ["hit"] * (u % 2) for u in range(600)])
    )
    for length in (1, 30):
        assert sum(item.probability for item in model.recommend(history=[f"i{n}" for n in range(length)], n=50)) < 4
