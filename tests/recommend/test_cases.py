"""Cold starts, added domains, unexpected items, and regressions that similar tools have had."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from conftest import EXAMPLE

import logicrec as lr
from logicrec.data import catalog_index
from logicrec.data.histories import Histories
from logicrec.model import rule_scorer

GENRES = pd.read_csv(EXAMPLE / "music_items.csv").set_index("item_id").genre


def read_tables(table_name, *domains):
    return {name: pd.read_csv(EXAMPLE / f"{name}_{table_name}.csv") for name in domains}


def build_example_kb(*domains):
    return lr.KnowledgeBase.from_frames(read_tables("ratings", *domains), read_tables("items", *domains))


def test_a_user_new_to_a_domain_is_served_from_another(example_model):
    westerns = read_tables("items", "movie")["movie"].query("genre == 'Western'").item_id[:4].tolist()
    recommendations = example_model.recommend(history={"movie": westerns}, target="music", n=3)
    assert {GENRES[item.item_id] for item in recommendations} == {"Country"}
    assert "movie" in recommendations[0].reasons[0].text


def test_empty_history_gets_popularity_reasons(example_model):
    recommendations = example_model.recommend(history=[], target="music")
    assert {reason.kind for item in recommendations for reason in item.reasons} == {"popularity"}


def test_a_user_with_only_attributes_is_served_by_them():
    kb = lr.KnowledgeBase.from_frames(read_tables("ratings", "music"), users=EXAMPLE / "users.csv")
    recommendations = lr.learn(kb).recommend(context={"age": "under 25"}, n=3)
    assert {GENRES[item.item_id] for item in recommendations} <= {"Country", "Folk"}
    assert "age is under 25" in recommendations[0].reasons[0].text


@pytest.mark.parametrize(("as_of", "n"), [("last-event", 20), ("now", 30)])
def test_an_item_with_only_attributes_is_recommended_by_them(as_of, n):
    items = read_tables("items", "music")["music"]
    new_item = items[items.item_id == "mu129"].assign(item_id="fresh", title="Fresh")
    model = lr.learn(
        lr.KnowledgeBase.from_frames(read_tables("ratings", "music"), {"music": pd.concat([items, new_item])}),
        as_of=as_of,
    )
    (recommendation,) = [item for item in model.recommend(history=["mu129"], n=n) if item.item_id == "fresh"]
    assert new_item.artist.item() in recommendation.reasons[0].text


@pytest.mark.parametrize("domains", [("music", "movie", "book"), ("book",)])
@pytest.mark.slow
def test_adding_a_domain_does_not_change_existing_rules_or_lists(domains, tmp_path):
    old = lr.learn(build_example_kb("music", "movie"), "music")
    old.save(tmp_path / "model")
    lr.learn(build_example_kb(*domains), "book", extend=tmp_path / "model").save(tmp_path / "model")
    new = lr.load(tmp_path / "model")
    assert new.text.startswith(old.text)
    assert new.recommend("u17", target="music").to_json() == old.recommend("u17").to_json()
    assert "music" in new.recommend(history={"music": ["mu129", "mu3"]}, target="book")[0].reasons[0].text


def test_unexpected_items_are_those_that_single_domain_rules_would_not_list(example_model):
    options = {"history": {"music": ["mu129", "mu3"], "movie": ["mo1", "mo2"]}, "target": "music"}
    single = lr.Recommender(
        example_model.model._replace(scorer=example_model.scorer.select_by_domain_use(cross_domain=False))
    )
    expected = {item.item_id for item in single.recommend(**options)}
    recommendations = example_model.recommend(**options, unexpected=0.4)
    assert [item.unexpected for item in recommendations] == [item.item_id not in expected for item in recommendations]
    assert (len(recommendations), sum(item.unexpected for item in recommendations) >= 4) == (10, True)
    for item in recommendations:
        assert item.probability == pytest.approx(example_model.explain(None, item.item_id, **options).probability)


def test_no_reason_says_that_disliked_items_were_liked(example_settings, tmp_path):
    (tmp_path / "rules.pl").write_text(
        """0.01::likeMusic(U,I) :- ratedMusic(U,J,_,_,_), musicNext(J,I,_,_,_,_,_).
           0.01::likeMusic(U,I) :- ratedMusic(U,J), musicArtist(J,A), musicArtist(I,A).
           0.01::likeMusic(U,I) :- likeMusic(U,J), musicGenre(J,A), musicGenre(I,A).
           0.1::\\+likeMusic(U,I) :- dislikedMusic(U,J), musicGenre(J,A), musicGenre(I,A)."""
    )
    model = lr.load(tmp_path / "rules.pl", example_settings)
    items = read_tables("items", "music")["music"].query("genre == 'Country'")[:3]
    recommendations = model.recommend(history=[(item, 1) for item in items.item_id], target="music", n=30)
    texts = [reason.text for item in recommendations for reason in (*item.reasons, *item.vetoes)]
    assert any(title in text for text in texts for title in items.title)
    assert not any("you liked" in text.lower() for text in texts)


def test_a_placeholder_in_hand_written_facts_is_never_a_reason():
    rng, artists = np.random.default_rng(0), ["'Various Artists'", "'.'", "abba", "queen"]
    facts = [f"musicArtist(m{n},{artists[n % 4]})." for n in range(40)]
    facts += [f"likeMusic(u{u},m{n})." for u in range(200) for n in rng.choice(range(u % 4, 40, 4), 4, replace=False)]
    settings = "base(likeMusic(user,music)). base(musicArtist(music,artist)). learn(likeMusic/2). "
    model = lr.learn(lr.KnowledgeBase.parse(settings + "\n".join(facts)))
    json_text = str([user_list.to_json() for user_list in model.recommend_each(users=["u0", "u1", "u2"])])
    assert "abba" in json_text
    assert "Various" not in json_text
    assert "'.'" not in json_text


def test_ids_are_text(tmp_path):
    rows = [("7", "42", 5), ("007", "007", 5), ("007", "7", 4), ("u", "B00X1", 5), ("u", "42", 5)]
    lr.learn(lr.KnowledgeBase.from_frames({"shop": pd.DataFrame(rows, columns=["user", "item", "rating"])})).save(
        tmp_path / "m"
    )
    model = lr.load(tmp_path / "m")
    assert model.recommend(7).to_json() == model.recommend("7").to_json()
    assert {item.item_id for item in model.recommend(7)} == {"007", "7", "B00X1"}
    assert {item.item_id for item in model.recommend("007")} == {"42", "B00X1"}


def test_equal_times_keep_file_order():
    table = pd.DataFrame(
        [("u", 9, 5, 100), ("u", 2, 5, 100), ("u", 5, 5, 100)], columns=["user", "item", "rating", "time"]
    )
    assert lr.learn(lr.KnowledgeBase.from_frames({"shop": table})).formula("u").terms()[-1].item == "5"


def test_memory_does_not_grow_with_users_times_items(tmp_path):
    users, items = 20_000, 5_000
    table = pd.DataFrame(
        {"user": np.arange(3 * users) // 3, "item": np.random.default_rng(0).integers(items, size=3 * users)}
    )
    lr.import_tables(ratings={"shop": table}, output=tmp_path / "kb")
    (tmp_path / "rules.pl").write_text(
        "0.001::likeShop(U,I) :- shopItem(I). 0.1::likeShop(U,I) :- likedShop(U,J), shopWith(J,I). "
        "shopWith(J,I) :- likedShop(V,J), likedShop(V,I)."
    )
    model = lr.load(tmp_path / "rules.pl", tmp_path / "kb" / "settings.pl")
    model.recommend(0)
    tracemalloc.start()
    count = sum(len(queries) for queries, _ in model.rank_blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == users
    assert peak < users * items / 4


def test_empty_history_gets_probabilities_proportional_to_like_counts(last_event_model):
    ratings = last_event_model.catalog.domains["music"].histories
    like_counts = np.bincount(ratings.items[last_event_model.catalog.is_liked(ratings)])
    best = last_event_model.recommend(history=[], target="music")[0]
    assert best.probability == pytest.approx(like_counts.max() / like_counts.sum(), rel=0.3)
    assert best.reasons[0].kind == "popularity"


def test_large_model_loads_from_its_index_and_evaluates_only_one_users_links(example_model, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog_index, "_MIN_INDEXED_RATINGS", 0)
    monkeypatch.setattr(rule_scorer, "_LARGE_MODEL_ROW_COUNT", 0)
    example_model.save(tmp_path / "model")
    monkeypatch.setattr(Histories, "from_rows", None)
    model = lr.load(tmp_path / "model")
    music = model.get_domain("music")
    assert len(model.scorer.get_evaluator(music, model.catalog.build_queries([0])).program.compiled.weights) < (
        len(example_model.scorer.get_evaluator(example_model.get_domain("music")).program.compiled.weights) / 2
    )
    for user in ("u1", "u17", "u30", "u31", "u32", "u33", "u34", "u35"):
        assert (
            model.recommend(user, target="music").to_json() == example_model.recommend(user, target="music").to_json()
        )
