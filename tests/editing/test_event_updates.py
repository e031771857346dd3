"""Updates of event logs give the facts of an import of all rows, and outlast later imports and learning runs."""

import random
from collections import Counter

import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import LogicrecWarning
from tests.editing.journal_tools import LEARN, find_files_with
from tests.editing.shop_tools import TODAY, count_facts, import_shop, list_rows
from tests.editing.steering_tools import run_cli, write_lines

COLUMNS = ["user_id", "item_id", "event", "timestamp", "order_id", "quantity"]
START = 1_700_000_000


def make_log(*rows, columns=COLUMNS):
    return pd.DataFrame(rows, columns=columns[: len(rows[0])])


def generate_log(rng):
    """Return a log in time order whose first rows have every type, with orders that span several rows."""
    rows = [("u0", "a", "view", START, "", ""), ("u0", "a", "like", START, "", "")]
    rows += [("u0", "b", "purchase", START, "o0", "2"), ("u0", "b", "return", START, "o0", "1")]
    orders = []
    for step in range(1, 60):
        user, item = f"u{rng.randrange(3)}", rng.choice("abc")
        event = rng.choice(["view", "like", "dislike", "purchase", "purchase", "return"])
        order, quantity = "", ""
        if event == "purchase":
            order, quantity = f"{user}-{step // 8}", str(rng.randint(1, 3))
            if (order, item) in orders:
                continue
            orders.append((order, item))
        elif event == "return":
            order, quantity = rng.choice(["", f"{user}-{rng.randint(0, step // 8)}"]), str(rng.randint(1, 3))
        rows.append((user, item, event, START + step, order, quantity))
    return make_log(*rows)


@pytest.mark.parametrize(("seed", "repeats"), [(0, False), (1, True), (2, False), (3, True)])
def test_updates_equal_an_import_of_all_rows(tmp_path, seed, repeats):
    log, directory = generate_log(random.Random(seed)), tmp_path / "kb"
    expected = count_facts(lr.KnowledgeBase.from_frames(log, repeats=repeats))
    lr.import_tables(log[:10], output=directory, repeats=repeats)
    for rows in (log[10:25], log[20:40], log[40:]):
        lr.update(directory, ratings=rows)
    assert count_facts(directory) == expected
    assert lr.update(directory, ratings=log[20:]) == {str(directory): "no fact changed"}
    for row_count in (10, 30, len(log)):
        lr.import_tables(log[:row_count], output=directory, repeats=repeats)
        assert count_facts(directory) == expected


def test_late_returns_add_up_and_can_be_retracted(tmp_path):
    purchases = make_log(("ann", "mug", "purchase", START, "o1", 2), ("ann", "tea", "purchase", START, "o1", 1))
    first_return, second_return = (make_log(("ann", "mug", "return", START + day, "r", 1)) for day in (1, 2))
    lr.import_tables(purchases, output=(directory := tmp_path / "kb"), repeats=True)
    lr.update(directory, ratings=first_return)
    assert list_rows(directory, "likeItem") == [("ann", "mug"), ("ann", "tea")]
    lr.update(directory, ratings=second_return)
    assert list_rows(directory, "likeItem") == [("ann", "tea")]
    assert "event_type(returnItem/5,return,negative)." in (directory / "settings.pl").read_text()
    lr.update(directory, ratings=second_return, retract=True)
    assert list_rows(directory, "likeItemTime") == [("ann", "mug", str(START)), ("ann", "tea", str(START))]
    lr.update(directory, ratings=make_log(("ann", "tea")), retract=True)
    lr.import_tables([purchases, second_return], output=directory, repeats=True)
    assert list_rows(directory, "likeItem") == [("ann", "mug")]
    assert len(list_rows(directory, "returnItem")) == 1


def test_a_later_export_marks_an_order_as_refunded(tmp_path):
    columns = ["user_id", "item_id", "order_id", "timestamp", "status"]
    rows = [("ann", "mug", "o1", START, "paid"), ("bob", "mug", "o2", START, "paid")]
    lr.import_tables(make_log(*rows, columns=columns), output=tmp_path / "kb")
    lr.update(tmp_path / "kb", ratings=make_log(("ann", "mug", "o1", START, "refunded"), columns=columns))
    assert list_rows(tmp_path / "kb", "likeItem") == [("bob", "mug")]


def test_a_return_cancels_a_like_that_was_imported_without_event_types(tmp_path):
    likes = make_log(("ann", "mug", START), ("ann", "tea", START), columns=["user_id", "item_id", "timestamp"])
    lr.import_tables(likes, output=(directory := tmp_path / "kb"))
    lr.update(directory, ratings=make_log(("ann", "mug", "return", START + 1), ("ann", "tea", "view", START + 1)))
    assert list_rows(directory, "likeItem") == [("ann", "tea")]
    lr.import_tables(likes, output=directory)
    assert list_rows(directory, "likeItem") == [("ann", "tea")]


def test_undated_events_follow_the_stored_ones_and_repeat_nothing(tmp_path):
    lr.import_tables(make_log(("ann", "a", "like"), ("ann", "b", "like")), output=(directory := tmp_path / "kb"))
    for events, expected in ((["dislike"], ["b"]), (["view", "like"], ["a", "b"])):
        log = make_log(*(("ann", "a", event) for event in events))
        lr.update(directory, ratings=log)
        assert [item for _, item in list_rows(directory, "likeItem")] == expected
        assert lr.update(directory, ratings=log) == {str(directory): "no fact changed"}
    lr.update(directory, ratings=make_log(("bob", "a")))
    assert [row[:2] for row in list_rows(directory, "likeEventItem")][-1] == ("bob", "a")


def test_a_field_without_an_argument_is_reported_and_journalled(tmp_path):
    columns = ["user_id", "item_id", "event", "timestamp", "session_id"]
    lr.import_tables(make_log(("ann", "a", "like", START)), output=(directory := tmp_path / "kb"))
    with pytest.warns(LogicrecWarning, match="like events were imported without a session"):
        lr.update(directory, ratings=make_log(("bob", "a", "like", START, "s2"), columns=columns))
    lr.import_tables(make_log(("ann", "a", "like", START, "s1"), columns=columns), output=directory)
    assert [row[-1] for row in list_rows(directory, "likeEventItem")] == ["s1", "s2"]


def test_each_repeated_rating_keeps_its_value(tmp_path):
    rows = [("ann", "a", 5, START), ("bob", "a", 2, START), ("ann", "a", 1, START + 1), ("bob", "a", 4, START + 1)]
    log, directory = make_log(*rows, columns=["user_id", "item_id", "rating", "timestamp"]), tmp_path / "kb"
    lr.import_tables(log[:2], output=directory, repeats=True)
    lr.update(directory, ratings=log[2:])
    assert count_facts(directory) == count_facts(lr.KnowledgeBase.from_frames(log, repeats=True))
    assert ("likeItem", "ann", "a", 1.0) in count_facts(directory)
    assert lr.update(directory, ratings=log) == {str(directory): "no fact changed"}
    lr.update(directory, ratings=log[:1], retract=True)
    assert count_facts(directory) == count_facts(lr.KnowledgeBase.from_frames(log[1:], repeats=True))


def test_titles_of_order_lines_name_only_untitled_items(tmp_path):
    columns = ["user_id", "item_id", "order_id", "timestamp", "item_title"]
    first = make_log(("ann", "mug", "o1", START, "Mug"), columns=columns)
    lr.import_tables(first, output=(directory := tmp_path / "kb"))
    rows = [("bob", "mug", "o2", START, "damaged"), ("bob", "tea", "o2", START, "Tea")]
    lr.update(directory, ratings=make_log(*rows, columns=columns))
    lr.import_tables(first, output=directory)
    assert list_rows(directory, "itemTitle") == [("mug", "Mug"), ("tea", "Tea")]


def test_updates_leave_out_the_items_that_the_import_excluded(tmp_path):
    exclusions = ["FEE*", write_lines(tmp_path / "postage.txt", "it's \\ post")]
    lr.import_tables(make_log(("ann", "a")), output=(directory := tmp_path / "kb"), exclude_items=exclusions)
    exclusions[1].unlink()
    item_ids = ["FEE1", "it's \\ post", "b"]
    items = pd.DataFrame({"item_id": item_ids, "title": "x"})
    report = lr.update(directory, ratings=make_log(*(("bob", item) for item in item_ids)), items=items)
    assert "left out 2 rows of excluded items" in report[str(directory)]
    assert list_rows(directory, "likeItem") == [("ann", "a"), ("bob", "b")]
    assert list_rows(directory, "itemTitle") == [("b", "x")]


def test_events_sent_to_a_model_alone_outlast_learning(shop_directory):
    import_shop("all_days", TODAY)
    wish = write_lines(shop_directory / "wish.csv", "user_id,item_id,event,time", "c1,P101,wishlist,2026-04-12")
    run_cli("update", "model", "--ratings", TODAY, "--ratings", wish)
    expected = count_facts("all_days") + Counter([("wishlistProduct", "c1", "P101", "1775952000", 1)])
    assert count_facts("model") == expected
    run_cli(*LEARN)
    assert count_facts("model") == expected
    assert lr.load("model").catalog.domains["product"].event_roles["wishlist"] == "evidence"


def test_an_erased_user_leaves_no_event_order_or_record(shop_directory):
    log = make_log(("gone", "P101", "view", START, "", ""), ("gone", "P102", "purchase", START, "order-of-gone", 1))
    lr.update("model", "kb", ratings=log)
    assert find_files_with("order-of-gone", shop_directory / "model")
    lr.forget("gone", "model", "kb")
    assert "left out 2 rows" in lr.update("model", "kb", ratings=log)["kb"]
    import_shop("kb", log)
    assert not find_files_with("gone", shop_directory / "model", shop_directory / "kb")


def test_private_data_is_in_no_event_predicate(shop_recommender):
    assert {"viewProduct", "purchaseProduct"} <= {f[0] for f in count_facts(shop_recommender.kb) if "P110" in f}
    private = shop_recommender.with_private(items="P110", attributes="viewProduct")
    private = private.updated(TODAY)
    assert not [fact for fact in count_facts(private.kb) if "P110" in fact or fact[0] == "viewProduct"]
    assert private.recommend("c1", 3).items
