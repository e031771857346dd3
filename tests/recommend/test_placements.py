"""An item's page, a cart and the fallback list, through Python, the command line and HTTP."""

import csv
import io
import json

import pandas as pd
import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

import logicrec as lr
from logicrec.cli import main
from logicrec.web.app import create_app
from logicrec.web.model_reloader import ServedModel

PROGRAM = """
option(repeats,on). base(likeShop(user,shop)). base(shopKind(shop,kind)). base(goesWith(shop,shop)).
likeShop(ann,tea). likeShop(ann,pot). likeShop(bob,tea). likeShop(bob,mug). likeShop(cat,mug). likeShop(cat,pot).
shopKind(tea,drink). shopKind(coffee,drink). shopKind(cocoa,drink). shopKind(pot,ware). shopKind(mug,ware).
goesWith(tea,pot). goesWith(tea,tea). goesWith(coffee,mug). goesWith(mug,pot).
0.5::likeShop(U,I) :- likedShop(U,J), goesWith(J,I).
0.1::likeShop(U,I) :- shopKind(I,ware).
0.05::likeShop(U,I) :- shopKind(I,drink).
"""


@pytest.fixture(scope="module")
def program_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("placements") / "model.pl"
    path.write_text(PROGRAM)
    return path


@pytest.fixture(scope="module")
def model(program_path):
    return lr.load(program_path)


@pytest.fixture(scope="module")
def client(program_path):
    return TestClient(create_app(ServedModel([str(program_path)])), base_url="http://localhost")


def get_probabilities(recommendations):
    return {item.item_id: round(item.probability, 9) for item in recommendations}


def run_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_page_omits_its_item_even_with_repeats(model):
    page = model.recommend_similar("tea")
    assert get_probabilities(page) == {"pot": 0.55, "mug": 0.1, "coffee": 0.05, "cocoa": 0.05}
    assert page.source_id == "tea"
    assert page[0].reasons[0].text.startswith("You are looking at item tea")


def test_alternatives_and_a_new_items_page_share_its_attributes(model):
    assert get_probabilities(model.recommend_similar("tea", kind="alternatives")) == {"coffee": 0.05, "cocoa": 0.05}
    assert get_probabilities(model.recommend_similar("cocoa")) == {"tea": 0.05, "coffee": 0.05}
    assert get_probabilities(model.recommend_similar("cocoa", where="shopKind(I,ware)")) == {"pot": 0.1, "mug": 0.1}
    assert not model.recommend_similar("cocoa", kind="alternatives", where="shopKind(I,ware)")


@pytest.mark.parametrize("options", [{}, {"kind": "alternatives"}, {"max_per": {"genre": 1}, "deny": ["mu1", "mo1"]}])
def test_batches_of_pages_equal_single_pages(example_model, options):
    items = ["mu5", "mu77", "mo5"]
    table = pd.concat(block.to_pandas() for block in example_model.recommend_similar_tables(4, items=items, **options))
    for item, page in zip(items, example_model.recommend_similar_each(4, items=items, **options), strict=True):
        assert page.to_json() == example_model.recommend_similar(item, 4, **options).to_json()
        rows = table[table.source_id == item]
        assert list(zip(rows.item_id, rows.reason, strict=True)) == [(i.item_id, i.reasons[0].text) for i in page]
        assert not any("ou liked" in reason.text for entry in page for reason in entry.reasons)


def test_page_in_another_domain_is_the_list_for_that_history(example_model):
    expected = example_model.recommend(history={"book": ["bo82"]}, target="movie")
    assert get_probabilities(example_model.recommend_similar("bo82", target="movie")) == get_probabilities(expected)
    with pytest.raises(lr.InputError, match="`target` must be one of"):
        example_model.recommend_similar("bo82")
    with pytest.raises(lr.InputError, match="alternatives to a book item"):
        example_model.recommend_similar("bo82", target="movie", kind="alternatives")


def test_basket_adds_to_the_history_and_is_not_listed(model):
    assert get_probabilities(model.recommend(basket=["coffee", "tea"])) == {"pot": 0.55, "mug": 0.55, "cocoa": 0.05}
    cart = model.recommend("ann", basket="coffee")
    assert get_probabilities(cart) == {"pot": 0.55, "mug": 0.55, "tea": 0.525, "cocoa": 0.05}
    texts = {item.item_id: item.reasons[0].text for item in cart}
    assert texts["mug"].startswith("Your basket has item coffee")
    assert texts["pot"].startswith("You liked item tea")
    assert next(model.recommend_each(users=["ann"], basket=iter(["coffee"]))).to_json() == cart.to_json()


def test_order_and_repeats_of_a_basket_have_no_effect(example_model):
    expected = example_model.recommend("u17", basket=["mu5", "mu60", "mo41"], target="music").to_json()
    assert example_model.recommend("u17", basket=["mo41", "mu60", "mu5", "mu60"], target="music").to_json() == expected


def test_unknown_ids(model):
    with pytest.warns(lr.LogicrecWarning, match="nope"):
        assert model.recommend(basket=["tea", "nope"])[0].item_id == "pot"
    for request in (lambda: model.recommend(basket=["nope"]), lambda: model.recommend_similar("nope")):
        with pytest.raises(lr.UnknownIdError, match="nope"):
            request()


def test_only_an_unknown_user_gets_the_labelled_fallback(model, program_path):
    fallback = model.recommend("zed", fallback=True)
    assert (fallback.user_id, fallback.fallback) == ("zed", True)
    assert get_probabilities(fallback) == get_probabilities(model.recommend(history=[]))
    assert model.recommend("ann", fallback=True).to_json() == model.recommend("ann").to_json()
    assert next(model.recommend_each(users=["zed"], fallback=True)).to_json() == fallback.to_json()
    table = model.recommend_all(1, users=["zed", "ann", "yan"], fallback=True)
    assert list(zip(table.user_id, table.fallback, strict=True)) == [("ann", False), ("zed", True), ("yan", True)]
    assert "shop for zed (fallback" in run_cli("recommend", program_path, "--user", "zed", "--fallback")


@pytest.mark.parametrize(
    ("command", "flags", "body"),
    [
        ("similar", "--item tea --max-per kind=1", {"item": "tea", "max_per": {"kind": 1}}),
        ("similar", "--item tea --kind alternatives", {"item": "tea", "kind": "alternatives"}),
        ("recommend", "--basket coffee tea -n 2", {"basket": ["coffee", "tea"], "n": 2}),
        ("recommend", "--user zed --fallback --diversity 1", {"user": "zed", "fallback": True, "diversity": 1}),
        ("recommend", "--user ann --boost kind:drink=30", {"user": "ann", "boost": {"kind:drink": 30}}),
    ],
)
def test_interfaces_agree(model, program_path, client, command, flags, body):
    def summarize(result):
        items = [(item["item_id"], item["reasons"][0]["text"], item.get("boosts")) for item in result["items"]]
        return result | {"items": items}

    expected = summarize((model.recommend_similar if command == "similar" else model.recommend)(**body).to_json())
    parameters = {
        name: [f"{key}={x}" for key, x in value.items()] if isinstance(value, dict) else value
        for name, value in body.items()
    }
    arguments = command, program_path, *flags.split(), "--format"
    assert summarize(json.loads(run_cli(*arguments, "json"))) == expected
    assert summarize(client.post(f"/{command}", json=body).json()) == expected
    assert summarize(client.get(f"/{command}", params=parameters).json()) == expected
    assert [row["item_id"] for row in read_csv(run_cli(*arguments, "csv"))] == [item[0] for item in expected["items"]]


def test_all_pages_replace_an_earlier_file(program_path, tmp_path):
    for n in (2, 1):
        run_cli("similar", program_path, "--all", "-n", n, "-o", tmp_path / "pages.csv")
    pages = {row["source_id"]: row["item_id"] for row in read_csv((tmp_path / "pages.csv").read_text())}
    assert pages == {"tea": "pot", "pot": "mug", "mug": "pot", "coffee": "tea", "cocoa": "tea"}
