"""Numeric attributes are numbers in goals and rules. The expected items are computed from the tables by pandas."""

import numpy as np
import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import LogicrecWarning
from tests.editing.steering_tools import assert_problog_agrees, run_cli

pytestmark = pytest.mark.filterwarnings("error::logicrec.common.errors.LogicrecWarning")
RULE = "0.1::likeMusic(U,I) :- musicGenre(I,_).\n"
ITEMS = pd.DataFrame(
    {
        "item_id": [f"m{index}" for index in range(40)],
        "genre": "jazz",
        "price": [9.99, 25, *(np.arange(38) * 1.25 - 2).tolist()],
        "year": range(1960, 2000),
    }
).set_index("item_id")
USERS = pd.DataFrame({"user_id": [str(index) for index in range(20, 50)], "age": range(39, 9, -1)})
PRICE, YEAR = ITEMS.price, ITEMS.year


def import_model(directory, items=ITEMS, **options):
    ratings = pd.DataFrame({"user": USERS.user_id, "item": "other"})
    items = pd.concat([items, pd.DataFrame(index=pd.Index(["other"], name="item_id"))])
    lr.import_tables({"music": ratings}, {"music": items}, USERS, output=directory / "kb", **options)
    (directory / "rules.pl").write_text(RULE)
    return lr.load(directory / "rules.pl", directory / "kb" / "settings.pl")


def list_items(model, where=None, user="20", **options):
    return {item.item_id for item in model.recommend(user, 100, where=where, explain=False, **options)}


@pytest.fixture(scope="module", params=[{}, {"bins": 0}], ids=["binned", "unbinned"])
def model(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("numbers")
    import_model(directory, **request.param).save(directory / "model")
    return lr.load(directory / "model")


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ("musicPrice(I,P), P*2 < 30", PRICE * 2 < 30),
        ("musicPrice(I,P), (P < 0 ; P > 40)", (PRICE < 0) | (PRICE > 40)),
        ("\\+ (musicPrice(I,P), P > 9.99)", PRICE <= 9.99),
        ("musicPrice(I,P), musicPrice(m1,Limit), P >= Limit", PRICE >= 25),
        ("musicPrice(I,9.99)", PRICE == 9.99),
        ("musicPrice(I,'9.99')", PRICE == 9.99),
        ("musicPrice(I,P), member(P,[9.99,25])", PRICE.isin([9.99, 25])),
        ("musicYear(I,1984)", YEAR == 1984),
        ("musicYear(I,Y), userAge(U,A), Y > 2020 - A", YEAR > 1981),
        ("findall(P, (musicPrice(I,P), P < 1), [_])", PRICE < 1),
    ],
)
def test_a_goal_compares_exact_values(model, goal, expected):
    assert list_items(model, goal) == set(ITEMS.index[expected]) != set()


def test_custom_rule_compares_exact_values(model):
    steered = model.with_rules("0.5::\\+likeMusic(U,I) :- price(I,P), P > 10. price(I,P) :- musicPrice(I,P).")
    probabilities = {item.item_id: item.probability for item in steered.recommend("20", 100)}
    assert probabilities == pytest.approx(dict(zip(ITEMS.index, np.where(PRICE > 10, 0.05, 0.1), strict=True)))
    assert_problog_agrees(steered, "20", "m1")


def test_a_reason_names_the_attribute_and_its_exact_value(model):
    steered = model.with_rules("0.5::likeMusic(U,I) :- musicPrice(I,P), P > 9.9, P < 10.")
    text = steered.explain("20", "m0").item.reasons[0].text
    assert "price" in text and "9.99" in text and "exact" not in text


def test_a_context_states_a_number(model):
    steered = model.with_rules("\\+likeMusic(U,I) :- userAge(U,A), A < 18, musicYear(I,Y), Y > 1970.")
    restricted = set(ITEMS.index[YEAR <= 1970])
    assert list_items(steered) == list_items(steered, user="49", context={"age": 18}) == set(ITEMS.index)
    assert list_items(steered, user="49") == list_items(steered, context={"age": 17.5}) == restricted
    assert list_items(model, "userAge(U,A), musicYear(I,Y), Y =< 1965 + A", context={"age": 5}) == restricted


def test_ranges_remain_for_goals_and_the_learner(tmp_path):
    model = import_model(tmp_path)
    assert list_items(model, "musicYear(I,'1970s')") == set(ITEMS.index[YEAR // 10 == 197])
    assert list_items(model, "musicYear(m0,D), musicYear(I,D), musicYear(I,Y), Y > 1967") == {"m8", "m9"}
    attributes = {attribute.name: attribute for attribute in model.catalog.domains["music"].attributes}
    assert attributes.keys() == {"genre", "price", "year"}
    assert len(set(attributes["price"].values)) <= 6


@pytest.mark.parametrize("options", [{}, {"no_bins": "price"}])
def test_updates_keep_exact_values(options, tmp_path):
    import_model(tmp_path, **options).save(tmp_path / "model")
    for rows, flags, expected in [
        ("m1,7.77\nm0,7.78\nnew,7.75\nm2,free", (), {"m1", "new"}),
        ("m1,7.77", ("--retract",), {"new"}),
    ]:
        (tmp_path / "items.csv").write_text(f"item_id,price,genre\n{rows}\n".replace("7.75", "7.75,jazz"))
        run_cli("update", tmp_path / "model", tmp_path / "kb", "--items", f"music={tmp_path / 'items.csv'}", *flags)
        for model in (lr.load(tmp_path / "model"), lr.load(tmp_path / "rules.pl", tmp_path / "kb" / "settings.pl")):
            assert list_items(model, "musicPrice(I,P), P > 7.7, P < 7.78") == expected
            assert list_items(model, "musicPrice(I,P), P < -1") == set()


def test_exact_values_are_private_and_forgotten_with_their_attribute(tmp_path):
    model = import_model(tmp_path)
    with pytest.raises(lr.InputError, match="userAge_exact/2, which is private"):
        list_items(model.with_private(attributes="userAge"), "userAge_exact(U,_), musicGenre(I,_)")
    kb = model.without_user("20").kb
    assert kb.symbols.to_texts(kb.relations["userAge_exact", 2].columns[0]) == USERS.user_id[1:].tolist()


def test_facts_of_an_earlier_import(tmp_path):
    """An earlier import quoted fractions, and kept no number of a binned column."""
    facts = "musicGenre(a,x). musicGenre(b,x). musicPrice(a,'9.99'). musicPrice(b,25). musicYear(a,'1970s')."
    (tmp_path / "model.pl").write_text(f"likeMusic(20,c). {facts} {RULE}")
    model = lr.load(tmp_path / "model.pl")
    assert list_items(model, "musicPrice(I,P), P*2 < 30") == {"a"}
    with pytest.raises(lr.InputError, match=r"holds ranges such as '1970s'.*import the tables again"):
        list_items(model, "musicYear(I,Y), Y > 1975")


def test_a_number_that_no_item_has_is_reported(model):
    with pytest.warns(LogicrecWarning, match=r"no fact of musicPrice/2 has 9\.98"):
        assert not list_items(model, "musicPrice(I,9.98)")
