"""Invented rows in the layouts that shops and event trackers export."""

import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.importing.event_types import can_cancel, classify_event

pytestmark = pytest.mark.filterwarnings("error")

LINE_ID_ORDERS = (
    "increment_id,customer_id,item_id,sku,name,qty_ordered,qty_refunded,qty_canceled"
    " / 1,ann,1,mug,Mug,2,1,0 / 1,ann,2,tea,Tea,2,1,1 / 2,bob,3,mug,Mug,1,0,0"
)
NESTED_EVENTS = [
    {"event": "view_item", "user_id": "ann", "ts": 1, "items": [{"item_id": "pot", "quantity": None}], "shop": None},
    {
        **{"event": "purchase", "user_id": "ann", "ts": 2, "shop": {"transaction_id": "o1"}},
        "items": [{"item_id": "mug", "quantity": 1}, {"item_id": "tea", "quantity": 2}],
    },
]


@pytest.fixture
def list_facts(import_facts):
    def list_arguments(name, table, **options):
        return sorted(
            line[len(name) + 1 : -2] for line in import_facts(table, **options) if line.startswith(f"{name}(")
        )

    return list_arguments


def test_an_item_id_that_numbers_order_lines_is_refused(list_facts):
    with pytest.raises(InputError, match="--item-column 'item_id' or --item-column 'sku'"):
        list_facts("likeMusic", LINE_ID_ORDERS)


def test_refunded_quantities_cancel_a_line_only_in_full(list_facts):
    assert list_facts("likeMusic", LINE_ID_ORDERS, item_column="sku") == ["ann,mug", "bob,mug"]
    assert list_facts("musicTitle", LINE_ID_ORDERS, item_column="sku") == ["mug,'Mug'", "tea,'Tea'"]


def test_a_customers_name_is_no_title(list_facts):
    assert list_facts("musicTitle", "order_id,user,sku,name / 1,u1,mug,Ann / 1,u1,tea,Ann / 2,u2,pot,Bob") == []


def test_a_refund_without_an_item_cancels_its_whole_order(list_facts):
    table = (
        "user,event,order_id,item / ann,purchase,o1,mug / ann,purchase,o1,tea / ann,purchase,o2,pot / ann,refund,o1,"
    )
    assert list_facts("likeMusic", table) == ["ann,pot"]


@pytest.mark.parametrize(
    ("table", "expected_times"),
    [
        (
            "order_id,user,item,shipping_limit_date,order_purchase_timestamp / 1,u,a,1970-01-09 00:00,1970-01-01 00:01",
            ["u,a,60"],
        ),
        ("order_number,order_id,user,item / 2,o7,u,a / 1,o9,u,b / 2,o7,u,c", ["u,a,2", "u,b,1", "u,c,2"]),
        ("transaction_id,order_id,user,item / 1,o1,u,a / 2,o1,u,b", ["u,a,2", "u,b,2"]),
        ("user,item,date,time_ms / u,a,20231114,1700000001000", ["u,a,1700000001"]),
        ("user,items.item_id,event_date,event_timestamp / u,a,20231114,1700000001000000", ["u,a,1700000001"]),
        ("customer_id,customer_unique_id,item,ts / c1,u,a,1 / c2,u,b,2", ["u,a,1", "u,b,2"]),
        ("user_id,user_pseudo_id,item,ts / ,u,a,1", ["u,a,1"]),
    ],
)
def test_the_columns_of_the_event_are_preferred(list_facts, table, expected_times):
    assert list_facts("likeMusicTime", table) == expected_times


@pytest.mark.parametrize("guest_id", ["0", "NULL", "(not set)"])
def test_guests_are_not_one_user(list_facts, guest_id):
    table = f"order_id,customer_id,email,sku / 1,{guest_id},a@x,mug / 2,{guest_id},b@x,tea / 3,7,c@x,pot"
    with pytest.warns(LogicrecWarning, match="2 rows with no user.*--user-column 'email' would keep them"):
        assert list_facts("likeMusic", table) == ["7,pot"]
    assert len(list_facts("likeMusic", table, user_column="email")) == 3


def test_the_user_0_with_one_address_is_a_user(list_facts):
    assert list_facts("likeMusic", "order_id,customer_id,email,sku / 1,0,a@x,mug / 2,0,a@x,tea") == ["0,mug", "0,tea"]


def test_an_id_with_and_without_a_decimal_point_is_reported(list_facts):
    with pytest.warns(LogicrecWarning, match="'17.0' and '17'"):
        assert list_facts("likeMusic", "user,item / 17.0,a / 17,b") == ["'17.0',a", "17,b"]


def test_an_impression_without_its_outcome_is_no_like(list_facts):
    assert list_facts("likeMusic", "user,item,is_click,is_like / u,a,0,0 / u,b,1,1 / u,c,1,0") == ["u,b"]


@pytest.mark.parametrize(
    "name", ["Started Checkout", "add_payment_info", "checkout_progress", "checkout", "order_shipped", "Order Updated"]
)
def test_the_steps_around_a_purchase_are_no_likes(list_facts, name):
    assert list_facts("likeMusic", f"user,item,event / u,a,{name} / u,b,purchase") == ["u,b"]


def test_negated_and_generic_removal_names():
    assert {classify_event(name) for name in ("not_liked", "payment declined")} == {"removal"}
    assert can_cancel("Product Removed", "Product Added")
    assert not can_cancel("Product Removed", "Product Purchased")


def test_an_impression_is_not_positive_beside_unknown_types(list_facts):
    with pytest.raises(InputError, match="--positive-events"):
        list_facts("likeMusic", "user,item,event / u,a,search / u,b,zoom / u,c,enquire")


def test_nested_items_become_rows_in_json_and_parquet(import_facts, write_table, tmp_path):
    parquet.write_table(pa.Table.from_pylist(NESTED_EVENTS), tmp_path / "events.parquet")
    expected_facts = import_facts(
        "user,item,event,ts,order_id,quantity / ann,pot,view_item,1,, / ann,mug,purchase,2,o1,1"
        " / ann,tea,purchase,2,o1,2"
    )
    assert import_facts(write_table("\n".join(map(json.dumps, NESTED_EVENTS)))) == expected_facts
    assert import_facts(tmp_path / "events.parquet") == expected_facts


def test_a_nested_field_can_be_named_by_a_flag(list_facts):
    table = '{"session": 0, "events": [{"aid": 15, "type": "clicks"}, {"aid": 16, "type": "orders"}]}\n' * 2
    with pytest.raises(InputError, match=r"--item-column.*events \(aid, type\)"):
        list_facts("likeMusic", table)
    assert list_facts("likeMusic", table, item_column="aid") == ["0,16"]


def test_an_id_in_a_nested_object_is_named_after_it(list_facts):
    table = '{"user": {"id": "ann"}, "event": "order", "properties": {"products": [{"id": "a"}, {"id": "b"}]}}'
    assert list_facts("likeMusic", table) == ["ann,a", "ann,b"]


def test_a_second_list_of_items_does_not_replace_the_first(list_facts):
    table = '{"user": "ann", "line_items": [{"sku": "a"}, {"sku": "b"}], "refunds": [{"sku": "c"}]}'
    assert list_facts("likeMusic", table) == ["ann,a", "ann,b"]


@pytest.mark.parametrize(
    "tables",
    [
        "order_id,user,item,order_date,return_date / 1,u,a,2024-01-01,2024-01-09 / 1,u,b,2024-01-01,0000-00-00",
        "user,item,returnShipment / u,a,1 / u,b,0",
        "order_id,user,item,amount,ts / 1,u,a,$5.00,1 / 1,u,b,-0.00,1 / 2,u,a,-$5.00,2",
        [
            "order_id,user,item,order_date / 1,u,a,2024-01-01 / 1,u,b,2024-01-01",
            "order_id,user,item,return_date / 1,u,a,2024-01-09",
        ],
    ],
)
def test_a_return_in_any_form_cancels_its_purchase(list_facts, tables):
    assert list_facts("likeMusic", tables) == ["u,b"]


def test_a_returned_loan_is_a_like(list_facts):
    assert list_facts("likeMusic", "user,item,borrowed_at,returned_at / u,a,2024-01-01,2024-01-09") == ["u,a"]


def test_a_column_of_type_codes_is_reported(list_facts):
    table = "user,item,transaction_type,qty / u,a,S,1 / u,b,R,1"
    with pytest.warns(LogicrecWarning, match="--event-column 'transaction_type' and --positive-events"):
        list_facts("likeMusic", table)
    assert list_facts("likeMusic", table, event_column="transaction_type", positive_events=["S"]) == ["u,a"]


def test_a_coordinate_is_no_item(list_facts):
    with pytest.warns(LogicrecWarning, match=r"item \(column 5\)"):
        assert list_facts("likeMusic", "0,2010-10-19T23:55:27Z,30.2359,-97.7951,22847") == ["0,22847"]
