import json
import logging
import random
import re

import pandas as pd
import pytest

from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.common.placeholders import is_placeholder
from logicrec.data.catalog_builder import build_catalog
from logicrec.importing.importer import from_frames

RATED = "user,item / 1,1"


@pytest.fixture
def normalize_values(import_facts, caplog):
    """The value that each cell of one attribute column becomes."""
    caplog.set_level(logging.INFO, "logicrec")

    def import_column(name, cells, **options):
        lines = import_facts(RATED, pd.DataFrame({"id": range(1, len(cells) + 1), name: cells}), **options)[1:]
        return [line.partition(",")[2][:-2].strip("'") for line in lines if not re.match(r"musicTitle|\w+_exact", line)]

    return import_column


def test_titles_and_attributes(import_facts):
    items = "id,title,Main Genre,year / 1,1984,rock|Pop|rock,1996 / 2,,jazz, / 3,,,"
    assert import_facts(RATED, items, "user_id,age / 1,30 / 2,")[1:] == [
        "musicTitle(1,'1984').",
        "musicTitle(3,'3').",
        "musicMainGenre(1,rock).",
        "musicMainGenre(1,'Pop').",
        "musicMainGenre(2,jazz).",
        "musicYear(1,1996).",
        "userTitle(2,'2').",
        "userAge(1,30).",
    ]


def test_similar_titles_and_ids_stay_apart(write_table):
    titles = ["Café", "Cafe", "cafe", "Help!", "Help", "<script>", "Unknown", "A &amp; B"]
    table = pd.DataFrame({"item": titles, "title": titles})
    with pytest.warns(LogicrecWarning, match="'Cafe' and 'cafe'; they stay apart"):
        music = build_catalog(from_frames({"music": write_table("user,item / u,Cafe")}, table)).domains["music"]
    assert sorted(music.get_title(index) for index in range(len(music.items))) == sorted(titles)


def test_placeholders_are_left_out_and_reported(normalize_values, caplog):
    assert normalize_values("artist", ["Various Artists", ".", "Abba|N/A", "Various Artists"]) == ["Abba"]
    assert "left out 4 placeholders ('Various Artists' 2x" in caplog.text


def test_placeholder_detection():
    empty = ["VARIOUS", "various_artists", "Various Artists - Soundtracks", "Artist Not Provided", "(no genres listed)"]
    assert all(map(is_placeholder, [*empty, "", "--", "*", "n/a", "#N/A", "Unknown", "\\N"]))
    assert not any(map(is_placeholder, ["Unknown Hinson", "Anonymous 4", "No Doubt", "!!!", "X", "0", "$$", "no"]))


def test_markup_and_spellings(normalize_values, caplog):
    cells = ["r&b", "R&amp;B", "<b>R&B</b>&nbsp;", "J. S.  Bach", "J.S. Bach", "Björk", "Bjork", "<script>", "a&copy"]
    merged = ["R&B"] * 3 + ["J. S. Bach"] * 2
    assert normalize_values("artist", cells) == [*merged, *cells[5:]]
    assert normalize_values("flag", ["TRUE", "False", "jazz", "jazz."]) == ["true", "false", "jazz", "jazz"]
    for note in ("removed markup from 2 values", "merged 2 spelling variants", "'Björk' and 'Bjork'"):
        assert note in caplog.text


def test_codes_are_neither_merged_nor_binned(normalize_values):
    assert normalize_values("artist_id", ["aB", "Ab"]) == ["aB", "Ab"]
    numbers = [str(n) for n in range(10_000, 10_040)]
    assert (
        normalize_values("zip", numbers)
        == normalize_values("labelId", numbers)
        == normalize_values("n", numbers, no_bins="n")
        == numbers
    )
    assert normalize_values("n", numbers, bins=0) == numbers


@pytest.mark.parametrize("seed", range(12))
def test_each_number_lies_in_its_range(normalize_values, seed):
    rng = random.Random(seed)
    numbers = [round(rng.lognormvariate(seed / 2 + 2, 1) - 5, seed % 3) * (rng.random() > 0.3) for _ in range(200)]
    labels = normalize_values("price", numbers)
    assert 2 <= len(set(labels)) <= 6
    for number, label in zip(numbers, labels, strict=True):
        bounds = [float(bound) for bound in re.findall(r"-?[\d.]+", label)]
        assert label.startswith("under") or number >= bounds[0]
        assert number < bounds[-1] if "under" in label else "over" in label or number <= bounds[-1]


def test_exact_numbers_are_kept_beside_their_ranges(import_facts):
    prices = ["$1,200.50", "-3", "free", *(f"{number}.25" for number in range(20))]
    lines = import_facts(RATED, pd.DataFrame({"id": range(1, 24), "price": prices}))
    exact_lines = [line for line in lines if line.startswith("musicPrice_exact")]
    assert exact_lines[:3] == ["musicPrice_exact(1,1200.5).", "musicPrice_exact(2,-3).", "musicPrice_exact(4,0.25)."]
    assert len(exact_lines) == 22
    assert "musicPrice(4,0.25)." in import_facts(
        RATED, pd.DataFrame({"id": range(1, 24), "price": prices}), no_bins="price"
    )


def test_years_dates_and_prices(normalize_values):
    years = list(range(1968, 2001, 2))
    assert (
        normalize_values("year", years)
        == normalize_values("released", [f"{y}-05-01" for y in years])
        == [f"{y // 10}0s" for y in years]
    )
    assert normalize_values("size", ["1995.0", "4,5", "1995"]) == ["1995", "4.5", "1995"]
    prices = range(900, 1300, 10)
    assert normalize_values("price", [f"${price:,}.00" for price in prices]) == normalize_values("price", list(prices))


def test_lists_in_cells(normalize_values, caplog):
    lists = [["a", "b"], [], ["c"]]
    assert normalize_values("tag", lists) == normalize_values("tag", list(map(str, lists))) == ["a", "b", "c"]
    assert normalize_values("tag", ["a, b", "b", "a"], value_separator=",") == ["a", "b", "b", "a"]
    assert normalize_values("tag", ["a, b", "b", "a"]) == ["a, b", "b", "a"]
    assert "give --value-separator ','" in caplog.text


def test_names_never_collide(write_table):
    items = write_table("id,user,music,genre,Genre!,ジャンル,is / 1,a,b,c,d,e,f")
    kb = from_frames(
        {"music": write_table("user,item,mood / 1,1,x")}, items, write_table("id,mood / 1,y"), context="mood"
    )
    assert {predicate.name: types[-1] for predicate, types in kb.settings.types.items()} == {
        **{"likeMusic": "music", "likeMusicMood": "mood", "userMood": "mood", "userMood2": "mood"},
        **{"musicUser": "userValue", "musicMusic": "musicValue", "musicGenre": "genre", "musicGenre2": "genre"},
        **{"musicAttribute5": "attribute5", "musicIs": "isValue"},
    }
    with pytest.raises(InputError, match="cannot name a domain"):
        from_frames({"user": items})


def test_contexts(import_facts, write_table):
    table = "user,item,mood / u,a,happy / u,b,n/a / v,a,Happy"
    assert import_facts(table, context="mood")[3:] == ["likeMusicMood(u,a,happy).", "likeMusicMood(v,a,happy)."]
    (context,) = build_catalog(from_frames({"music": write_table(table)}, context="mood")).domains["music"].contexts
    assert str(context.request) == "userMood/2"


def test_one_table_for_ratings_and_items(import_facts):
    table = "user,item,title,genre,rating / u,1,Help,pop,5 / v,1,Help,pop,4"
    assert import_facts(table, table)[2:] == ["musicTitle(1,'Help').", "musicGenre(1,pop)."]


def test_ignored_columns_and_unrated_items(import_facts):
    lines = import_facts(RATED, "id,genre,url / 1,pop,x / 2,jazz,y", ignore=["URL"], rated_items_only=True)
    assert lines[1:] == ["musicGenre(1,pop)."]


def test_mismatched_ids_are_reported(import_facts):
    with pytest.warns(LogicrecWarning, match="no item here has a rating"):
        import_facts(RATED, "id,genre / x,pop")
    with pytest.warns(LogicrecWarning, match="7 here and 007 in the ratings are two items"):
        import_facts("user,item / u,007 / u,a", "id,genre / 7,pop / a,pop")
    with pytest.raises(InputError, match="no header that is recognised"):
        import_facts(RATED, "1,Help,pop")


def test_movielens_100k(import_facts):
    item = "1|Été (1995)|01-Jan-1995||http://x|" + "|".join("0001010000000000000")
    assert import_facts("1\t1\t3\t881250949", item.encode("latin-1"), "1|24|M|technician|05711", threshold=0.6) == [
        *("0.6::likeMusic(1,1).", "likeMusicTime(1,1,881250949).", "musicTitle(1,'Été (1995)').", "musicYear(1,1995)."),
        *("musicGenre(1,'Animation').", "musicGenre(1,'Comedy')."),
        *("userAge(1,24).", "userGender(1,'M').", "userOccupation(1,technician).", "userZip(1,'05711')."),
    ]


def test_movielens_1m(import_facts):
    assert import_facts("1::1::5::978300760", "1::Lake, The: II (1995)::Drama|War", "1::F::1::11::48067")[2:] == [
        *("musicTitle(1,'Lake, The: II (1995)').", "musicGenre(1,'Drama').", "musicGenre(1,'War')."),
        *("userGender(1,'F').", "userAge(1,'under 18').", "userOccupation(1,lawyer).", "userZip(1,48067)."),
    ]


def test_recbole_items(import_facts):
    items = "item_id:token\tmovie_title:token_seq\tclass:token_seq\n1\tToy Story\tAnimation Comedy"
    assert import_facts(RATED, items)[1:] == [
        *("musicTitle(1,'Toy Story').", "musicClass(1,'Animation').", "musicClass(1,'Comedy')."),
    ]


USER, ITEM = "A1B2C3D4E5", "0739040251"
REVIEW = {"overall": 4.0, "reviewTime": "09 4, 2015", "reviewerID": USER, "asin": ITEM, "unixReviewTime": 1441324800}
REVIEW_2023 = {"rating": 4.0, "title": "Great", "images": [], "asin": "B1", "parent_asin": ITEM, "user_id": USER}


@pytest.mark.parametrize(
    ("ratings", "items"),
    [
        (
            json.dumps(REVIEW),
            repr({"asin": ITEM, "title": "A &amp; B", "related": {}, "categories": [["x"], ["x", "y"]]}),
        ),
        (f"{USER},{ITEM},4.0,1441324800", repr({"asin": ITEM, "title": "A & B", "categories": [["x", "y"]]})),
        (
            f"{ITEM},{USER},4.0,1441324800",
            json.dumps({"category": ["x", "y"], "title": "A & B", "also_buy": ["z"], "price": ".a{}", "asin": ITEM}),
        ),
        (
            json.dumps({**REVIEW_2023, "timestamp": 1441324800000}),
            json.dumps(
                {"title": "A & B", "images": [{}], "price": None, "categories": ["x", "y"], "parent_asin": ITEM}
            ),
        ),
    ],
    ids=["reviews", "ratings of 2014", "ratings of 2018", "2023"],
)
def test_amazon(import_facts, ratings, items):
    assert import_facts(ratings, items) == [
        f"0.8::likeMusic('{USER}','{ITEM}').",
        f"likeMusicTime('{USER}','{ITEM}',1441324800).",
        f"musicTitle('{ITEM}','A & B').",
        f"musicCategory('{ITEM}',x).",
        f"musicCategory('{ITEM}',y).",
    ]
