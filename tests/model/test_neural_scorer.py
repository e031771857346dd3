import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from planted import build_attributed_catalog, generate_walks

from logicrec import KnowledgeBase
from logicrec.api.training import build_training_catalog, train
from logicrec.common.errors import InputError, LimitError
from logicrec.data.catalog import Queries
from logicrec.data.histories import Histories
from logicrec.logic.formula import And, Neg, Pos, full, linear
from logicrec.model.neural_scorer import NeuralScorer, train_scorer
from logicrec.neural.query_model.config import create_config

SMALL_CONFIG = {"dimension": 16, "history": 6, "learning_rate": 0.02}


@pytest.fixture(scope="module")
def scorer():
    return train_scorer(
        build_attributed_catalog(generate_walks()),
        ["film"],
        create_config(epochs=8, conjunctions=0.2, **SMALL_CONFIG),
        device="cpu",
    )


@pytest.fixture(scope="module")
def paper(scorer):
    return train_scorer(scorer.catalog, ["film"], create_config("paper", epochs=1, **SMALL_CONFIG), device="cpu")


def build_query(scorer, terms, formula=None):
    histories = {}
    for name, domain in scorer.catalog.domains.items():
        domain_terms = [term for term in terms if (term.domain or "film") == name]
        items, ratings = (
            np.array([domain.items.find_index(t.item) for t in domain_terms]),
            np.array([float(t.liked) for t in domain_terms]),
        )
        histories[name] = Histories.from_rows(
            1, np.zeros(len(domain_terms), int), items, ratings, np.full(len(domain_terms), np.nan)
        )
    return Queries(np.array([-1]), histories, formula=formula)


def score_items(scorer, terms, formula=None):
    domain = scorer.catalog.domains["film"]
    return pd.Series(scorer.probabilities(build_query(scorer, terms, formula), domain)[0], domain.items.texts)


def test_a_new_user_is_scored_from_a_history(scorer):
    assert score_items(scorer, [Pos("i3"), Pos("i4")]).drop(["i3", "i4"]).idxmax() == "i5"
    assert score_items(scorer, [Pos("i3"), Neg("i4")]).drop(["i3", "i4"]).idxmax() == "i11"


def test_probabilities_of_unrated_items_sum_to_one(scorer, paper):
    for model in (scorer, paper):
        assert score_items(model, [Pos("i3"), Neg("i4")]).drop(["i3", "i4"]).sum() == pytest.approx(1, abs=1e-5)
        assert score_items(model, []).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("length", [1, 5, 6, 9])
def test_a_linear_formula_is_its_history(scorer, paper, length):
    terms = [(Neg if n % 3 == 1 else Pos)(f"i{n}") for n in range(length)]
    for model in (scorer, paper):
        np.testing.assert_allclose(score_items(model, terms, linear(terms)), score_items(model, terms), rtol=1e-4)


def test_conjunctions_are_commutative_and_validated(scorer, paper):
    a, b = terms = [Pos("i3"), Pos("i4")]
    both = score_items(scorer, terms, a & b)
    assert {
        probabilities.drop(["i3", "i4"]).idxmax() for probabilities in (both, score_items(scorer, terms, full(terms)))
    } == {"i5"}
    np.testing.assert_allclose(both, score_items(scorer, terms, b & a & b), rtol=1e-4)
    assert not np.allclose(both, score_items(scorer, terms, a | b), rtol=1e-2)
    with pytest.raises(InputError, match="no AND network"):
        score_items(paper, terms, a & b)
    with pytest.raises(LimitError):
        score_items(scorer, terms, And(*(Pos(f"i{n}") for n in range(17))))
    with pytest.raises(InputError, match="does not have"):
        score_items(scorer, terms, a & Pos("nothing"))


def test_reasons_are_the_terms_whose_removal_lowers_the_probability_most(scorer):
    terms, domain = [Pos("i1"), Pos("i2"), Pos("i3"), Neg("i4")], scorer.catalog.domains["film"]

    def compute_probability(remaining_terms):
        unrated = score_items(scorer, remaining_terms).drop([term.item for term in terms])
        return unrated["i11"] / unrated.sum()

    decreases = pd.Series(
        {
            str(removed_term): compute_probability(terms) - compute_probability([t for t in terms if t != removed_term])
            for removed_term in terms
        }
    )
    decreases = decreases[decreases > 1e-4 * compute_probability(terms)].nlargest(3)
    [(reasons, _)] = scorer.explain(build_query(scorer, terms), domain, [domain.items.find_index("i11")])
    assert [reason.facts[0] for reason in reasons] == list(decreases.index)
    np.testing.assert_allclose([reason.share for reason in reasons], decreases / decreases.sum(), atol=1e-3)
    assert {reason.kind for reason in reasons} == {"influence"}
    assert reasons[0].facts == ("Neg(u,i4)",) and "liked" not in reasons[0].text
    [([only], _)] = scorer.explain(build_query(scorer, []), domain, [0])
    assert (only.facts, only.share) == ((), 1)


def test_weights_follow_ids_when_the_catalog_changes(scorer, paper, tmp_path):
    table = generate_walks()[::-1]
    table = pd.concat(
        [table[(table["item_id"] != "i20") & (table["user_id"] != "u7")], generate_walks(1, 1).assign(item_id="i99")]
    )
    catalog, shared_items = build_attributed_catalog(table), [f"i{n}" for n in range(6, 20)]
    for model in (scorer, paper):
        entry = json.loads(json.dumps(model.write(tmp_path)))
        unchanged, changed = (NeuralScorer.read(tmp_path, entry, c) for c in (model.catalog, catalog))
        before, after = score_items(model, [Neg("i4")]), score_items(changed, [Neg("i4")])
        np.testing.assert_array_equal(score_items(unchanged, [Neg("i4")]), before)
        np.testing.assert_array_equal(unchanged.held_out["film"], model.held_out["film"])
        np.testing.assert_allclose(
            after[shared_items] / after[shared_items].sum(),
            before[shared_items] / before[shared_items].sum(),
            rtol=1e-3,
        )
        assert 0 < after["i99"] < after.max()
    (tmp_path / "neural.safetensors").write_bytes(b"short")
    with pytest.raises(InputError, match="damaged"):
        NeuralScorer.read(tmp_path, entry, catalog)


def test_a_history_in_another_domain_counts():
    rows = [{"user_id": f"u{n}", "item_id": f"i{n % 5}"} for n in range(60)]
    kb = KnowledgeBase.from_frames({"film": pd.DataFrame(rows), "book": pd.DataFrame(rows)})
    catalog, targets = build_training_catalog(kb, "likeFilm/2")
    model = train_scorer(catalog, targets, create_config(epochs=6, **SMALL_CONFIG), device="cpu")
    assert [score_items(model, [Pos(f"i{n}", "book")]).idxmax() for n in range(5)] == [f"i{n}" for n in range(5)]
    [(reasons, _)] = model.explain(build_query(model, [Pos("i2", "book")]), catalog.domains["film"], [2])
    assert reasons[0].facts == ("Pos(u,i2,book)",)


@pytest.mark.parametrize("times", ["distinct", "equal", "missing"])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_stored_user_equals_their_formula_for_each_target(times, repeats):
    film = pd.concat([generate_walks(users=20), generate_walks(users=20, length=2).eval("timestamp = timestamp + 50")])
    book = film.assign(timestamp=film["timestamp"] + 0.5 * (times == "distinct"))
    frames = {"film": film, "book": book}
    if times == "missing":
        frames = {name: table.drop(columns="timestamp") for name, table in frames.items()}
    kb = KnowledgeBase.from_frames(frames, repeats=repeats)
    model = train(kb, ["film", "book"], epochs=1, dimension=8)
    for target in frames:
        stored, from_formula = (
            [item.probability for item in model.recommend("u3", target=target, query=query, explain=False)]
            for query in (None, str(model.formula("u3", target)))
        )
        assert stored == pytest.approx(from_formula, rel=1e-4)


def test_a_new_user_can_pass_attributes_as_context():
    users = pd.DataFrame({"user_id": [f"u{n}" for n in range(40)], "town": ["north", "south"] * 20})
    rows = [(user, item) for user, town in users.to_numpy() for item in ("start", town)]
    kb = KnowledgeBase.from_frames({"film": pd.DataFrame(rows, columns=["user_id", "item_id"])}, users=users)
    model = train(kb, epochs=8, **SMALL_CONFIG)
    for town in ("north", "south"):
        request = {"history": ["start"], "context": {"town": town}}
        assert model.recommend(**request)[0].item_id == town
        assert model.recommend("u0", **request)[0].probability == pytest.approx(
            model.recommend(**request)[0].probability
        )
    assert model.recommend("u1", history=["start"])[0].item_id == "south"


def test_with_repeats_probabilities_of_all_items_sum_to_one(scorer):
    model = replace(scorer, record=replace(scorer.record, best_epoch=1)).retrain(replace(scorer.catalog, repeats=True))
    assert (len(model.record.epochs), model.held_out) == (1, {})
    assert score_items(model, [Pos("i3")]).sum() == pytest.approx(1, abs=1e-5)
