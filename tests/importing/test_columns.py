"""The choice of columns, unrated values, weights, and the filters on rows."""

import pandas as pd
import pytest

from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.importing.rating_scales import Scale
from logicrec.importing.ratings import read_ratings
from logicrec.tables.options import ImportOptions

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "table",
    [
        "customer,customer_id,product,sku / Ann,u,Mug,a",
        "Billing Name,Email,Lineitem name,Lineitem sku / Ann,u,Mug,a",
        "user,track,track_id / u,Intro,a",
        "user,item,album_id / u,a,x",
        "username,metadata_track_name,service_track_uri / u,Intro,a",
        "user,item_id,product_id / u,a,x",
        "user,Book Id,ISBN,Title / u,a,0001,Salt",
        "user,album_id,music_id / u,x,a",
        "user,name,product name / u,Ann,a",
    ],
)
def test_an_id_is_preferred_to_a_name(import_facts, table):
    assert import_facts(table) == ["likeMusic(u,a)."]


def test_two_possible_item_columns_are_rejected(import_facts):
    table = "user,album_id,track_id / u,x,a / u,x,b"
    with pytest.raises(InputError, match=r"'track_id' and 'album_id' could both hold the item; .* --item-column"):
        import_facts(table)
    assert import_facts(table, item_column="album_id") == ["likeMusic(u,x)."]


def test_a_name_that_does_not_identify_an_item_is_rejected(import_facts):
    table = "user,artist,track / u,abba,intro / v,muse,intro"
    with pytest.raises(InputError, match=r":2: column 'track' holds 'intro', .* --item-column 'artist\+track'"):
        import_facts(table)
    expected = ["likeMusic(u,'abba - intro').", "likeMusic(v,'muse - intro')."]
    assert import_facts(table, item_column="artist+track") == expected
    assert import_facts(table, item_column="track") == ["likeMusic(u,intro).", "likeMusic(v,intro)."]


@pytest.mark.parametrize(
    "table",
    [
        "user,item,Date Read,Date Added / u,a,,1970/01/02 / u,b,1999/01/01,1970/01/03",
        "user,item,release_date,Gekauft / u,a,1999-01-01,1970-01-02 / u,b,1999-01-01,1970-01-03",
        "user,item,timestamp,seen on / u,a,,2 Jan 1970 / u,b,,3 Jan 1970",
        "user,item,event_time,date / u,a,1970-01-02 00:00,1999-01-01 / u,b,1970-01-03 00:00,1999-01-01",
        "user,item,event_date,event_timestamp / u,a,19990101,1970-01-02 0:00 / u,b,19990101,1970-01-03 0:00",
        "user,item,time,order date / u,a,0:00,1970-01-02 / u,b,0:00,1970-01-03",
    ],
)
def test_a_column_of_dates_is_the_time(write_table, table):
    assert read_ratings(write_table(table)).times.tolist() == [86_400, 172_800]


def test_a_date_is_not_an_id(import_facts):
    with pytest.warns(LogicrecWarning, match=r"user \(column 1\), time \(column 2\), item \(column 3\);"):
        assert import_facts("1,1970-01-02T00:00:00Z,214536502,0") == [
            "likeMusic(1,214536502).",
            "likeMusicTime(1,214536502,86400).",
        ]


def test_exported_histories(write_table):
    def read_history(text, scale):
        ratings = read_ratings(write_table(text), scale, with_users=False, event_roles={})
        return dict(zip(ratings.items.to_list(), ratings.probabilities.tolist(), strict=True))

    assert read_history("Const,Your Rating,Title,IMDb Rating / tt1,2,A,8.7 / tt2,9,B,5", "10") == {
        "tt1": 0.2,
        "tt2": 0.9,
    }
    shelves = "Book Id,My Rating,Average Rating,Exclusive Shelf / 1,5,3.9,read / 2,0,3.9,to-read / 3,2,3.9,read"
    with pytest.warns(LogicrecWarning, match="0 in 1 row was read as no rating"):
        assert read_history(shelves, "5") == {"1": 1, "3": 0.4}
    with pytest.raises(InputError) as caught:
        read_history("item,rating / a,4 / b,9", "5")
    assert "--scale" not in str(caught.value)


def test_event_names_are_not_taken_for_ratings(import_facts):
    table = "5,farm,purchase,1.0,0 / 5,cave,play,27.5,0"
    with pytest.warns(LogicrecWarning, match=r"event \(column 3\), value \(column 4\); .* --event-column"):
        assert import_facts(table) == ["likeMusic(5,farm).", "likeMusicTime(5,farm,1)."]
    assert import_facts("user,item,feedback / u,a,click / u,b,buy")[0] == "likeMusic(u,b)."
    assert import_facts("user,item,feedback / u,a,dislike / u,b,like") == ["0.0::likeMusic(u,a).", "likeMusic(u,b)."]
    for skip_bad_rows in (False, True):
        with pytest.raises(InputError, match=r":1: .* rating \(column 3\).* --event-column") as caught:
            import_facts(table, rating_column=3, skip_bad_rows=skip_bad_rows)
        assert "--skip-bad-rows" not in str(caught.value)


@pytest.mark.parametrize(
    "table",
    [
        "session_id:token\titem_id_list:token_seq\titem_id:token\n1\ta b\tc\n2\tb\ta",
        "session_id:token\titem_id_list:token_seq\titem_id:token\n1\ta\tb\n1\ta b\tc\n2\tb\ta",
        '{"user": 1, "items": ["a", "b", "c"]} / {"user": 2, "items": ["b", "a"]}',
        "user;product_ids / 1;a, b, c / 2;['b', 'a']",
    ],
)
def test_lists_of_items_are_expanded(write_table, table):
    ratings = read_ratings(write_table(table))
    assert ("".join(ratings.users.to_list()), "".join(ratings.items.to_list())) == ("11122", "abcba")


def read_values(name, values, scale=None, **options):
    frame = pd.DataFrame({"user": "u", "item": range(len(values)), name: values})
    return read_ratings(frame, scale, options=ImportOptions(**options))


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([0, 9, 0, 7], {}, [0.9, 0.7]),
        ([0, 5, 2], {}, [1, 0.4]),
        ([-1, -1, -1, 10, 1], {}, [1, 0.1]),
        ([0, 1, 5], {"scale": "1..5"}, [0.2, 1]),
        ([0, 0, 5], {"scale": "0..5"}, [0, 0, 1]),
        ([0, 0, 5], {"unrated": "none"}, [0, 0, 1]),
        ([99, 0, 4, "?"], {"unrated": [99, "?"]}, [0, 0.8]),
        ([0, 1, 10], {"unrated": 0}, [0.1, 1]),
    ],
)
def test_unrated_values_are_left_out(values, options, expected):
    ratings = read_values("rating", values, **options)
    assert ratings.probabilities.tolist() == expected
    assert Scale.parse(str(ratings.scale)) == ratings.scale


def test_an_ambiguous_zero_is_reported_and_the_decision_is_kept():
    with pytest.warns(LogicrecWarning, match="0 in 1 row is ambiguous, .* a dislike; .* give --unrated 0"):
        ratings = read_values("rating", [0, 1, 1, 10])
    assert ratings.probabilities.tolist() == [0, 0.1, 0.1, 1]
    assert read_values("rating", [0, 0], str(ratings.scale)).probabilities.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weight", [0.33, 0.67, 1, 1.5]),
        ("confidence", [-3, -2, 0, 1, 4]),
        ("plays", [1, 9, 10, 100, 101, 50_000, 50_001]),
    ],
)
def test_weights_keep_their_order_and_sign(name, values):
    probabilities = read_values(name, values).probabilities.tolist()
    assert probabilities == sorted(set(probabilities))
    assert [probability >= 0.8 for probability in probabilities] == [value > 0 for value in values]


def test_the_most_frequent_title_is_kept(import_facts):
    log = "invoice,item,Description,qty,customer_id / 1,a,LAMP,1,u / 2,a,LAMP,1,v / 3,a,damaged,1,w"
    assert import_facts(log, log)[-1] == import_facts(log)[-1] == "musicTitle(a,'LAMP')."
    assert import_facts("user,item / u,a", "id,title / a,old / a,new")[-1] == "musicTitle(a,new)."


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep_rows": "country = fr|de"}, "abd"),
        ({"keep_rows": ["Country!=FR", "price>0"]}, "d"),
        ({"keep_rows": "date>=2024-02-01"}, "cd"),
        ({"keep_rows": "paid=yes"}, "abd"),
        ({"exclude_items": ["a, c", "d*"]}, "b"),
    ],
)
def test_row_filters(write_table, options, expected):
    table = write_table(
        "order_id,user,item,Country,price,date,paid / 1,u,a,FR,2,2024-01-01,yes / 1,u,b,FR,3,2024-01-01,"
        " / 2,u,c,UK,0,2024-02-01,no / 3,u,d,DE,10,2024-03-01,yes"
    )
    assert "".join(read_ratings(table, options=ImportOptions(**options)).items.to_list()) == expected


def test_excluded_items_leave_the_items_table_too(import_facts, write_table):
    for excluded in ("POST", write_table("item_id / POST")):
        facts = import_facts("user,item / u,a / u,POST", "id,genre / a,x / POST,x", exclude_items=excluded)
        assert facts == ["likeMusic(u,a).", "musicGenre(a,x)."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_rows": "qty"}, "must be COLUMN=VALUE"),
        ({"keep_rows": "qty>many"}, "must compare with a number or a date"),
        ({"keep_rows": "qty>9"}, "holds no ratings, only 2 rows that fail --keep-rows 'qty>9'"),
        ({}, r"\.csv:3: column 'qty' holds 'two', which is not a number"),
    ],
)
def test_invalid_filters_and_quantities_name_the_cause(import_facts, options, message):
    with pytest.raises(InputError, match=message):
        import_facts("user,item,qty / u,a,1 / u,b,two", **options)
