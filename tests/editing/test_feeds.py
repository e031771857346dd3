"""`update --replace` makes a table the complete facts of a predicate, also after later imports and learning runs."""

import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import InputError, LogicrecWarning
from tests.editing.journal_tools import LEARN, find_files_with
from tests.editing.shop_tools import SHOP, count_facts, import_shop, list_rows
from tests.editing.steering_tools import read_directory_files, run_cli, write_lines

STOCK = SHOP / "today" / "stock.csv"
VETO = "\\+likeProduct(U,I) :- soldOut(I)."
SKUS = set(pd.read_csv(STOCK).sku)


def list_items(recommender, **options):
    return {item.item_id for item in recommender.recommend("c1", 100, explain=False, **options)}


def test_a_sold_out_list_replaces_the_last_one(shop_directory):
    run_cli("update", "model", "kb", "--replace", f"soldOut={write_lines(shop_directory / 'a.txt', 'P101', 'P102')}")
    run_cli("steer", "model", "--add", VETO)
    assert SKUS - list_items(lr.load("model")) == {"P101", "P102"}
    stale = lr.load("model")
    run_cli("update", "kb", "--replace", f"soldOut={write_lines(shop_directory / 'b.csv', 'sku,note', 'P103,late')}")
    import_shop("kb")
    run_cli(*LEARN)
    stale.save("model")
    assert SKUS - list_items(lr.load("model")) == {"P103"}
    assert [key.arguments for key, _ in lr.load("model").kb.journal.select("fact")] == [("'P103'",)]
    run_cli("update", "kb", "--replace", f"soldOut={write_lines(shop_directory / 'c.csv', 'sku')}")
    run_cli(*LEARN)
    assert list_items(lr.load("model")) == SKUS


def test_later_facts_add_to_a_feed_and_earlier_ones_do_not(shop_directory):
    lr.update("model", facts=lr.KnowledgeBase.parse("soldOut('P101')."))
    lr.update("kb", replace={"soldOut": {"P102"}})
    lr.update("model", facts=lr.KnowledgeBase.parse("soldOut('P103')."))
    run_cli(*LEARN)
    assert list_rows("model", "soldOut") == [("P102",), ("P103",)]


def test_prices_are_replaced_with_their_exact_values(shop_directory):
    prices = pd.DataFrame({"sku": ["P101", "P102", "P103"], "title": "x", "price": ["$9.99", "$10.00", "$1,234.56"]})
    ranges = {value for _, value in list_rows("kb", "productPrice")}
    lr.update("model", "kb", replace={"price": prices})
    expected = count_facts("kb")
    assert list_rows("kb", "productPrice_exact") == [("P101", "9.99"), ("P102", "10"), ("P103", "1234.56")]
    assert len(rows := list_rows("kb", "productPrice")) == 3
    assert {value for _, value in rows} <= ranges
    assert list_items(lr.load("model"), where="productPrice(I,P), P < 10") == {"P101"}
    assert lr.update("kb", replace={"productPrice/2": prices}) == {"kb": "no fact changed"}
    import_shop("kb")
    assert count_facts("kb") == count_facts("model") == expected


def test_one_table_feeds_several_predicates(shop_recommender):
    table = pd.read_csv(STOCK)
    flags = table.assign(sold_out=table.stock == 0)
    updated = shop_recommender.updated(replace={"price": STOCK, "stock/2": STOCK, "soldOut": flags})
    expected = set(table.sku[(table.stock > 40) & (table.price < 12)])
    assert expected and list_items(updated, where="stock(I,S), S > 40, productPrice(I,P), P < 12") == expected
    assert list_items(updated, where="soldOut(I)") == set(table.sku[table.stock == 0])
    low = updated.updated(replace={"soldOut": STOCK}, keep_rows="stock<10")
    assert list_items(low, where="soldOut(I)") == set(table.sku[table.stock < 10])
    with pytest.raises(InputError, match="no table has a column 'stok'"):
        updated.updated(replace={"soldOut": STOCK}, keep_rows="stok<10")


def test_typed_columns_are_found_by_role_and_erased_users_stay_out(shop_directory):
    run_cli("steer", "model", "--add", "base(hidden(user,product)). \\+likeProduct(U,I) :- hidden(U,I).")
    hidden = pd.DataFrame({"sku": ["P101", "P102"], "customer_id": ["c1", "c150"]})
    lr.update("model", replace={"hidden": hidden})
    assert SKUS - list_items(lr.load("model")) == {"P101"}
    lr.forget("c150", "model")
    with pytest.warns(LogicrecWarning, match="1 unknown id"):
        assert "left out 1 row" in lr.update("model", replace={"hidden": hidden})["model"]
    assert not find_files_with("c150", shop_directory / "model")


def test_numbers_of_a_new_predicate_are_read_as_those_of_attributes(shop_recommender):
    table = pd.DataFrame({"sku": ["P101", "P102"], "units": ["1,200", "3.0"]})
    with pytest.warns(LogicrecWarning, match="no column is named like stock/2; read 'units'"):
        updated = shop_recommender.updated(replace={"stock/2": table})
    assert list_items(updated, where="stock(I,1200) ; stock(I,3)") == {"P101", "P102"}


def test_unknown_ids_are_reported(shop_recommender):
    with pytest.warns(LogicrecWarning, match="1 unknown (product )?id: 'p101'"):
        shop_recommender.updated(replace={"soldOut": {"p101", "P102"}})


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("price", ["sku,cost", "P101,3"], "has no column 'price'"),
        ("price", ["sku,price", "101,3"], "has no known id"),
        ("prise", ["sku,price", "P101,3"], "did you mean"),
        ("stock", ["sku,stock", "P101,3"], "feed.csv:2: column 'stock' holds '3'"),
        ("trio/3", ["sku,a", "P101,3"], "needs 3 columns"),
        ("likeProduct", ["user,item", "c1,P101"], "holds ratings or events"),
        ("viewProduct", ["user,item,time", "c1,P101,1"], "holds ratings or events"),
        ("option", ["a,b", "repeats,off"], "is a setting"),
        ("Sold out", ["P101"], "needs a predicate"),
    ],
)
def test_a_bad_feed_changes_nothing(shop_directory, name, lines, message):
    files, path = read_directory_files(shop_directory / "kb"), write_lines(shop_directory / "feed.csv", *lines)
    assert message in run_cli("update", "kb", "--replace", f"{name}={path}", expected_status=2)
    assert read_directory_files(shop_directory / "kb") == files


def test_a_period_between_semicolons_groups_thousands(shop_recommender, tmp_path):
    (path := tmp_path / "feed.csv").write_text("sku;stock;price\nP101;1.200;9,99\nP102;3;4,50\n")
    updated = shop_recommender.updated(replace={"stock/2": path})
    assert list_items(updated, where="stock(I,S), S > 1000") == {"P101"}
