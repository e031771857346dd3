"""Event types, orders, sessions, quantities and returns, from tables to facts and to the catalog."""

import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from problog import get_evaluatable
from problog.program import PrologFile

import logicrec as lr
from logicrec.cli import main
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.data import catalog_index
from logicrec.data.catalog_builder import build_catalog
from logicrec.data.rating_removal import with_ratings
from logicrec.importing.event_facts import decode_events
from logicrec.importing.event_types import classify_event
from logicrec.importing.events import Events, derive_likes
from logicrec.inference.engine import Engine
from logicrec.recommend.query_builder import get_user_index
from logicrec.relations.registry import RelationRegistry

pytestmark = pytest.mark.filterwarnings("error")

FUNNEL = (
    "user,item,event,time,session_id,order_id,quantity / ann,a,VIEW,1,s1,, / ann,a,Add to cart,2,s1,,"
    " / ann,a,purchase,3,s1,o1,2 / ann,b,purchase,4,,o1,1 / ann,a,view,5,s2,, / bob,c,view,6,s3,,"
    " / ann,b,return,7,,o1,1 / cy,a,dislike,8,s4,,"
)


@pytest.fixture
def load(write_table):
    return lambda text, **options: lr.KnowledgeBase.from_frames({"music": write_table(text)}, **options)


@pytest.fixture
def list_likes(import_facts):
    def list_pairs(table, **options):
        return sorted(line[10:-2] for line in import_facts(table, **options) if line.startswith("likeMusic("))

    return list_pairs


def test_each_type_is_a_predicate_that_stock_problog_reads(write_table, tmp_path):
    summary = lr.import_tables({"music": write_table(FUNNEL)}, output=tmp_path / "kb")
    assert (tmp_path / "kb/music_events.pl").read_text().split() == [
        *("addToCartMusic(ann,a,2,s1).", "dislikeMusic(cy,a,8,s4)."),
        *("purchaseMusic(ann,a,4,o1,s1,2).", "purchaseMusic(ann,b,4,o1,'',1).", "returnMusic(ann,b,7,o1,1)."),
        *("viewMusic(ann,a,1,s1).", "viewMusic(ann,a,5,s2).", "viewMusic(bob,c,6,s3)."),
    ]
    assert {name: event[:2] for name, event in summary.events["music"].items()} == {
        **{"purchase": ("positive", 2), "view": ("evidence", 3), "Add to cart": ("evidence", 1)},
        **{"dislike": ("negative", 1), "return": ("negative", 1)},
    }
    assert "Rows of music: 8 read; 8 kept" in str(summary)
    with (tmp_path / "kb/settings.pl").open("a") as file:
        file.write("browsed(U,I) :- viewMusic(U,I,_,_), \\+likeMusic(U,I).\n")
        file.write("query(browsed(_,_)). query(likeMusic(_,_)).\n")
    answers = get_evaluatable().create_from(PrologFile(str(tmp_path / "kb/settings.pl"))).evaluate()
    assert {str(term) for term, probability in answers.items() if probability} == {"browsed(bob,c)", "likeMusic(ann,a)"}


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("purchase", "purchase|transaction|Order Completed|BUY|order_placed|checkout_completed"),
        ("cart", "addtocart|add_to_cart|Product Added|begin_checkout|Checkout Started|add_to_wishlist"),
        ("view", "pv|page_view|view_item|Product Viewed|click|detail-page-view|order_viewed"),
        ("endorsement", "star|LIKE|bookmark|favourite|thumbs_up"),
        ("return", "refund|Order Cancelled|purchase_returned"),
        ("removal", "remove_from_cart|Product Removed|skip|payment_failed"),
        ("undo", "unlike|unfollow|user_unstarred"),
        (None, "kauf|3|unknown"),
    ],
)
def test_event_names_are_classified(kind, names):
    assert {name: classify_event(name) for name in names.split("|")} == dict.fromkeys(names.split("|"), kind)


@pytest.mark.parametrize(
    ("types", "options", "expected"),
    [
        ("view cart purchase like", {}, "purchase like"),
        ("read star like", {}, "star like"),
        ("view cart dislike", {}, "cart"),
        ("impression click watch", {}, "watch"),
        ("kauf", {}, "kauf"),
        ("view purchase follow", {"positive_events": "FOLLOW, view"}, "view follow"),
        ("view purchase like", {"negative_events": ["like"]}, "purchase"),
        ("1 2 4", {"positive_events": 4}, "4"),
    ],
)
def test_the_strongest_kind_is_positive_unless_flags_say_otherwise(list_likes, types, options, expected):
    table = " / ".join(["user,item,event_type", *(f"u,{name},{name}" for name in types.split())])
    assert list_likes(table, **options) == sorted(f"u,{name}" for name in expected.split())


def test_unknown_types_are_reported(load):
    with pytest.warns(LogicrecWarning, match="kept as evidence and are not likes: 'zoom', '閲覧'"):
        kb = load("user,item,action / u,a,buy / u,b,zoom / u,c,閲覧")
    assert {str(predicate): tuple(event) for predicate, event in kb.settings.event_types.items()} == {
        "buyMusic/3": ("buy", "positive"),
        "zoomMusic/3": ("zoom", "evidence"),
        "event3Music/3": ("閲覧", "evidence"),
    }
    with pytest.raises(InputError, match=r"'1', '4' is recognized as positive; .* --positive-events"):
        load("user,item,behavior_type / u,a,1 / u,b,4")
    with pytest.warns(LogicrecWarning), pytest.raises(InputError, match="only 1 row with no event type"):
        load("user,item,event / u,a,")
    with pytest.raises(InputError, match=r"'purchse', which no row has; did you mean purchase"):
        load(FUNNEL, positive_events="purchse")
    with pytest.warns(LogicrecWarning, match="'veiw', which no row has"):
        load(FUNNEL, positive_events="purchase,veiw")


@pytest.mark.parametrize(
    ("events", "is_liked"),
    [
        ("purchase view", True),
        ("purchase dislike", True),
        ("purchase remove_from_cart", True),
        ("purchase return", False),
        ("return purchase", True),
        ("purchase purchase return", True),
        ("like return", True),
        ("like dislike", False),
        ("star star unstar", False),
        ("star unstar star", True),
        ("like unstar", True),
    ],
)
def test_only_a_matching_negative_event_cancels_a_like(list_likes, events, is_liked):
    rows = [f"u,a,{name},{time}" for time, name in enumerate(events.split(), 1)]
    assert ("u,a" in list_likes(" / ".join(["user,item,event,time", "v,b,like,1", *rows[::-1]]))) == is_liked


@pytest.mark.parametrize(
    ("lines", "standing_times"),
    [
        ("o1,6,1 / c1,-6,2", []),
        ("o1,6,1 / c1,-5,2", [1]),
        ("o1,6,1 / c1,-2,2 / c2,(4),3", []),
        ("o1,6,1 / o2,2,2 / c1,-6,3", [2]),
        ("o1,2,1 / o2,2,2 / o1,-2,3", [2]),
        ("o1,2,1 / o2,2,2 / c1,-3,3", [1]),
        ("o1,2,1 / o1,3,1 / c1,-2,2", [1]),
        ("o1,0.1,1 / o1,0.2,1 / c1,-0.3,2", []),
        ("o1,0,1", []),
    ],
)
def test_a_return_cancels_the_purchase_that_it_matches(import_facts, lines, standing_times):
    rows = ["user,item,invoice,qty,time", "v,b,o9,1,1", *(f"u,a,{line}" for line in lines.split(" / "))]
    facts = import_facts(" / ".join(rows), repeats=True)
    assert [fact for fact in facts if "Time(u" in fact] == [f"likeMusicTime(u,a,{time})." for time in standing_times]
    assert ("likeMusic(u,a)." in facts) == bool(standing_times)


def test_a_quantity_follows_the_decimal_mark_of_the_table(list_likes):
    table = "user;item;qty;price / u;a;1.200;9,5 / u;a;-2;9,5 / u;b;1;1"
    assert list_likes(table) == ["u,a", "u,b"]
    assert list_likes(table.replace("9,5", "9.5")) == ["u,b"]


@pytest.mark.parametrize("seed", range(5))
def test_likes_agree_with_a_running_balance_in_any_row_order(seed, tmp_path):
    rng = random.Random(seed)
    rows = [(f"u{rng.randrange(6)}", f"i{rng.randrange(8)}", rng.choice([1, 2, 3, -1, -2, -3]), t) for t in range(200)]
    balances = Counter()
    for user, item, quantity, _ in rows:
        balances[user, item] = max(0, balances[user, item] + quantity)
    frame = pd.DataFrame(rng.sample(rows, len(rows)), columns=["user", "item", "quantity", "time"])
    lr.import_tables({"music": frame}, output=tmp_path / "kb", repeats=True)
    kb = lr.KnowledgeBase.load(tmp_path / "kb/settings.pl")
    assert set(zip(*map(kb.symbols.to_texts, kb.relations[kb.settings.ratings[0]].columns), strict=True)) == {
        *+balances
    }
    parts = [
        decode_events(kb.symbols, kb.relations[predicate], event_type, kb.settings.types[predicate])
        for predicate, event_type in kb.settings.event_types.items()
    ]
    events = Events.concatenate(parts)
    likes = events.take(derive_likes(events, repeats=True).rows)
    assert set(zip(likes.texts["user"].to_list(), likes.texts["item"].to_list(), strict=True)) == {*+balances}


@pytest.mark.parametrize(
    "table",
    [
        "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku"
        " / #1,u,paid,2025-03-01,1,Mug,a / #2,u,refunded,2025-03-02,1,Mug,a / #2,u,,2025-03-02,1,Tea,b"
        " / #3,u,partially_refunded,2025-03-03,1,Pot,c",
        "order_id,customer_id,sku,date,status / 1,u,a,2025-03-01,completed / 2,u,a,2025-03-02,wc-cancelled"
        " / 2,,b,, / 3,u,c,2025-03-03,completed",
        "order_no,user,item,Cancelled at / 1,u,a, / 2,u,a,2025-03-04 / 2,u,b, / 3,u,c,",
        "order_id,user,item,is_returned / 1,u,b,TRUE / 1,u,a,FALSE / 3,u,c,",
    ],
)
def test_refunded_and_cancelled_orders_are_not_likes(list_likes, table):
    assert list_likes(table) == ["u,a", "u,c"]


def test_the_summary_accounts_for_every_row_of_overlapping_exports(write_table, tmp_path):
    header = "invoice,item,Description,qty,time,user,Country,status / "
    first = "1,a,LAMP,1,1,u,UK,paid / 1,a,LAMP,2,1,u,UK,paid / 2,b,BOX,1,2,u,UK,paid / 3,POST,POSTAGE,1,3,v,UK,paid"
    second = "1,a,LAMP,3,1,u,UK,paid / 2,b,BOX,1,2,u,UK,refunded / 4,a,x,1,4,,UK,paid / 5,a,x,1,5,w,EIRE,paid"
    tables = [write_table(header + first), write_table(f"{header}{second} / 6,a,damaged,-1,6,v,UK,paid")]
    with pytest.warns(LogicrecWarning, match="left out 1 row with no user"):
        summary = lr.import_tables(
            {"shop": tables}, output=tmp_path / "kb", exclude_items="PO*", keep_rows="country=uk"
        )
    rows = summary.rows["shop"]
    assert (rows.read, rows.added, rows.kept, list(rows.skipped.values())) == (9, 1, 4, [1, 1, 1, 3])
    assert "purchaseShop(u,a,1,1,3)." in (tmp_path / "kb/shop_events.pl").read_text()
    assert (tmp_path / "kb/shop_ratings.pl").read_text() == "likeShop(u,a).\n"
    assert "shopTitle(a,'LAMP')." in (tmp_path / "kb/shop_items.pl").read_text()


def test_the_lines_of_an_order_share_a_time(load):
    for table, expected in [
        ("user,item,order_id,time / u,a,1,10 / u,b,1,11 / v,a,1,20 / u,c,2,30", [11, 11, 30, 20]),
        ("user,item,order_id / u,a,1 / u,c,2 / u,b,2 / v,a,1", [1, 3, 3, 4]),
    ]:
        music = build_catalog(load(table)).domains["music"]
        assert music.has_orders
        assert music.histories.times.tolist() == expected


def test_each_repeated_event_keeps_its_value(load, import_facts):
    table = "user,item,rating,time / u,a,5,1 / u,a,1,2 / u,b,4,3 / u,b,4,4 / u,a,2,2"
    assert import_facts(table, repeats=True)[:2] == ["0.8::likeMusic(u,b).", "likeMusic(u,a)."]
    histories = build_catalog(load(table, repeats=True)).domains["music"].histories
    assert histories.ratings.tolist() == [1, 0.2, 0.4, 0.8, 0.8]


def test_ratings_in_an_event_log(import_facts):
    table = "user,item,event_type,event_value,time / u,a,purchase,30,1 / u,a,rate,2,2 / u,a,purchase,9,3 / u,b,buy,,4"
    assert import_facts(table)[:2] == ["0.4::likeMusic(u,a).", "likeMusic(u,b)."]
    assert import_facts("user,item,event,rating,time / u,a,purchase,5,1 / u,a,view,1,2")[0] == "likeMusic(u,a)."


def describe_events(catalog):
    return {
        name: (log.histories.history_indices.tolist(), log.histories.items.tolist(), log.histories.times.tolist())
        for name, log in catalog.domains["music"].events.items()
    }


def test_the_catalog_has_every_event(load, tmp_path, monkeypatch):
    kb = load(FUNNEL)
    catalog = build_catalog(kb)
    music = catalog.domains["music"]
    assert (list(catalog.users.texts), list(music.items.texts)) == (["ann", "cy", "bob"], ["a", "b", "c"])
    assert describe_events(catalog)["view"] == ([0, 0, 2], [0, 0, 2], [1, 5, 6])
    columns = music.events["purchase"].columns
    assert (columns["quantity"].tolist(), columns["session"].tolist()) == ([2, 1], [kb.symbols.find_code("s1"), -1])
    queries = catalog.build_queries([0, 2]).select_queries(np.array([1]))
    assert queries.events[music.events["view"].predicate].times.tolist() == [6]
    assert describe_events(catalog.with_events_before(5))["view"] == ([0], [0], [1])
    monkeypatch.setattr(catalog_index, "_MIN_INDEXED_RATINGS", 0)
    catalog_index.write_index(catalog, tmp_path / "index")
    indexed = build_catalog(kb, index=catalog_index.read_index(tmp_path / "index", [music.predicate]))
    assert describe_events(indexed) == describe_events(catalog)
    assert indexed.domains["music"].events["purchase"].columns.keys() == columns.keys()


def test_a_split_removes_the_events_that_reveal_a_held_out_like(load):
    kb = load("user,item,event,time / u,b,buy,1 / u,a,buy,2 / u,b,view,3 / u,b,buy,4 / u,c,view,5 / v,b,view,6")
    catalog = build_catalog(kb)
    histories = catalog.domains["music"].histories
    remaining = {"music": histories.filter_rows(histories.times < 4)}
    for training in (catalog.with_histories(remaining), build_catalog(with_ratings(kb, catalog, remaining))):
        assert {name: rows[2] for name, rows in describe_events(training).items()} == {"buy": [2], "view": [3, 6]}
    engine = (
        RelationRegistry(Engine(kb), catalog).with_inner_split("music", remaining["music"], Deadline(None)).base_engine
    )
    assert engine.relation(catalog.domains["music"].events["buy"].predicate).columns[2].tolist() == [2]


def test_a_model_keeps_events_and_an_update_keeps_their_roles(write_table, tmp_path):
    rows = [f"u{n},i{(n + k) % 7},{'view' if k % 2 else 'purchase'},{k}" for n in range(20) for k in range(5)]
    log = write_table(" / ".join(["user,item,event,time", *rows, "rare,i1,purchase,1"]))
    kb, model = str(tmp_path / "kb"), str(tmp_path / "model")
    for arguments in (
        ["import", "--ratings", f"music={log}", "--min-user-ratings", "2", "-o", kb],
        ["learn", f"{kb}/settings.pl", "-o", model],
        ["update", model, "--ratings", str(write_table("user,item,event,time / u0,i5,view,9"))],
    ):
        assert CliRunner().invoke(main, arguments).exit_code == 0
    recommender = lr.load(model)
    music = recommender.catalog.domains["music"]
    assert (music.event_roles, len(music.histories.items)) == ({"purchase": "positive", "view": "evidence"}, 60)
    with pytest.raises(InputError, match="'rare', because the import's --min-user-ratings 2 removed them"):
        recommender.recommend("rare")
    for user in ("u11", "rare"):
        assert CliRunner().invoke(main, ["forget", model, kb, "--user", user]).exit_code == 0
        files = [path for name in ("kb", "model") for path in (tmp_path / name).rglob("*") if path.is_file()]
        assert not [path for path in files if user.encode() in path.read_bytes()]


def test_a_user_whose_id_has_a_decimal_point_is_suggested(load):
    with pytest.warns(LogicrecWarning, match="rewritten as numbers"):
        kb = load("user,item / 17.0,a / 18.0,a")
    with pytest.raises(InputError, match=r"there is no user '17'; ids are text, and the tables have '17\.0'"):
        get_user_index(build_catalog(kb), 17)
