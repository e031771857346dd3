"""Properties that hold for rule, neural, hybrid and accuracy models alike."""

import shutil

import pandas as pd
import pytest
from conftest import EXAMPLE

import logicrec as lr

MUSIC = pd.read_csv(EXAMPLE / "music_ratings.csv")
GENRES = pd.read_csv(EXAMPLE / "music_items.csv").set_index("item_id").genre
TABLES = [pd.read_csv(EXAMPLE / f"{name}_ratings.csv").assign(domain=name) for name in ("music", "movie", "book")]
HISTORY = pd.concat(TABLES).query("user_id == 'u17'").drop(columns="user_id")
RATED = set(MUSIC.item_id[MUSIC.user_id == "u17"])


@pytest.fixture(scope="module")
def network(example_settings):
    return lr.train(lr.KnowledgeBase.load(example_settings), "likeMusic/2", epochs=4, dimension=16)


@pytest.fixture(scope="module", params=["rules", "neural", "hybrid", "accuracy"])
def model(request, example_settings):
    kb = lr.KnowledgeBase.load(example_settings)
    if request.param == "accuracy":
        path = example_settings.parent.parent / "theory.pl"
        path.write_text(
            "0.01::likeMusic(U,I) :- musicGenre(I,_).\n"
            "0.3::likeMusic(U,I) :- likeMusic(U,J), musicArtist(J,A), musicArtist(I,A).\n"
            "0.2::likeMusic(U,I) :- likeMovie(U,M), movieGenre(M,'Fantasy'), musicGenre(I,'Folk').\n"
        )
        return lr.load(path, example_settings)
    if request.param == "rules":
        return lr.learn(kb, "likeMusic/2")
    network = request.getfixturevalue("network")
    return network if request.param == "neural" else lr.learn(kb, "likeMusic/2", neural={"net": network})


def get_item_ids(recommendations):
    return [item.item_id for item in recommendations]


def assert_same_list(first, second):
    assert get_item_ids(first) == get_item_ids(second)
    assert [item.probability for item in first] == pytest.approx([item.probability for item in second], rel=1e-4)


def test_a_list_is_sorted_unrated_and_explained(model):
    recommendations = model.recommend("u17", n=7)
    probabilities = [item.probability for item in recommendations]
    assert len(set(get_item_ids(recommendations)) - RATED) == 7
    assert probabilities == sorted(probabilities, reverse=True)
    assert 0 < probabilities[-1] <= probabilities[0] <= 1
    for item in recommendations:
        assert sum(reason.share for reason in item.reasons) == pytest.approx(1)
        assert all(reason.text for reason in item.reasons)


def test_user_id_formula_and_history_give_the_same_list(model):
    expected = model.recommend("u17")
    assert_same_list(expected, model.recommend("u17", query=str(model.formula("u17"))))
    assert_same_list(expected, model.recommend("u17", history=HISTORY))


def test_batch_table_matches_the_single_lists(model):
    table = model.recommend_all(n=3, users=["u17", "u2", "u599"])
    assert list(table.columns) == ["user_id", "domain", "item_id", "rank", "probability", "reason"]
    for user, rows in table.groupby("user_id"):
        single = model.recommend(user, n=3)
        assert rows.item_id.tolist() == get_item_ids(single)
        assert rows["rank"].tolist() == [1, 2, 3]
        assert rows.reason.tolist() == [item.reasons[0].text for item in single]


def test_recommend_all_covers_the_users_of_all_domains(model):
    assert set(model.recommend_all(n=1, explain=False).user_id) == {f"u{n}" for n in range(1, 601)} > set(MUSIC.user_id)


def test_filters_apply_before_truncation(model):
    unrated = [item for item in GENRES.index if item not in RATED][:5]
    assert len(model.recommend("u17", n=2, allow=unrated, deny=unrated[:2])) == 2
    assert sorted(get_item_ids(model.recommend("u17", n=10, allow=unrated, deny=unrated[:2]))) == sorted(unrated[2:])
    jazz = [item for item in get_item_ids(model.recommend("u17", n=150, explain=False)) if GENRES[item] == "Jazz"]
    assert get_item_ids(model.recommend("u17", n=4, where="musicGenre(I,'Jazz')")) == jazz[:4]


def test_goal_can_read_the_requesting_users_facts(model):
    recommendations = model.recommend(
        "u17", n=150, where="musicGenre(I,G), likedMusic(U,J), musicGenre(J,G)", explain=False
    )
    liked = MUSIC.query("user_id == 'u17' and rating >= 4").item_id
    assert set(get_item_ids(recommendations)) == set(GENRES.index[GENRES.isin(GENRES[liked])]) - RATED


def test_rated_item_is_scored_without_its_rating(model):
    seen = {item.item_id: item for item in model.recommend("u17", n=150, include_seen=True) if item.item_id in RATED}
    assert seen.keys() == RATED
    explanation = model.explain("u17", "mu129")
    assert explanation.rated
    assert explanation.probability == pytest.approx(seen["mu129"].probability, rel=1e-4)
    [unrated] = model.recommend("u17", history=HISTORY[HISTORY.item_id != "mu129"], allow=["mu129"])
    assert explanation.probability == pytest.approx(unrated.probability, rel=1e-4)
    assert [reason.facts for reason in explanation.reasons] == [reason.facts for reason in unrated.reasons]


def test_explain_agrees_with_the_list(model):
    recommendations = model.recommend("u17", n=12)
    inside, outside = (
        model.explain("u17", recommendations[2].item_id),
        model.explain("u17", recommendations[11].item_id),
    )
    assert (inside.rank, outside.rank) == (3, 12)
    assert outside.cutoff == pytest.approx(recommendations[9].probability, rel=1e-4)
    assert "ranks 12" in outside.verdict


def test_history_works_without_a_user(model):
    assert len(model.recommend(history=["mu129", ("mu3", 5)])) == len(model.recommend(history=[])) == 10


def test_unknown_user_is_an_error_but_only_a_warning_in_a_batch(model):
    with pytest.raises(lr.UnknownIdError, match="nobody"):
        model.recommend("nobody")
    with pytest.warns(UserWarning, match="nobody"):
        assert set(model.recommend_all(users=["nobody", "u2"]).user_id) == {"u2"}


def test_saved_model_can_be_moved(model, tmp_path):
    model.save(tmp_path / "first")
    shutil.move(tmp_path / "first", tmp_path / "moved")
    assert lr.load(tmp_path / "moved").recommend("u17").to_json() == model.recommend("u17").to_json()


def test_page_and_basket_are_the_list_for_that_history(model):
    expected = model.recommend(history=["mu5"])
    assert_same_list(expected, model.recommend_similar("mu5"))
    assert_same_list(expected, model.recommend(basket=["mu5"]))
    assert len({GENRES[item.item_id] for item in model.recommend_similar("mu5", n=4, max_per={"genre": 1})}) == 4


def test_audience_has_the_probabilities_of_the_users_own_lists(model):
    audience = model.recommend_users("mu5", n=2, users=[f"u{n}" for n in range(1, 30)])
    assert len(audience) == 2
    for member in audience:
        expected = model.recommend(member.user_id, allow=["mu5"])[0]
        assert member.item.probability == pytest.approx(expected.probability, rel=1e-4)
        assert member.item.reasons[0].text == expected.reasons[0].text
