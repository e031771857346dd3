import random
from collections import Counter

import pandas as pd
import pytest

from logicrec import import_tables
from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.data.catalog_builder import build_catalog
from logicrec.importing.importer import from_frames
from logicrec.importing.rating_scales import Scale
from logicrec.importing.ratings import read_ratings
from logicrec.tables.options import ImportOptions


def read_column(save, name, cells, **options):
    text = "\n".join([f"user;item;{name}", *(f"u;i{index};{cell}" for index, cell in enumerate(cells))])
    return read_ratings(save(text), options.pop("scale", None), options=ImportOptions(**options))


def test_ids_are_text(import_facts):
    assert import_facts("u1,007,5 / u1,7,2") == ["likeMusic(u1,'007').", "0.4::likeMusic(u1,7)."]


@pytest.mark.parametrize(
    ("other", "doubt"),
    [("ANN", "alike"), ("ann.", "alike"), ("ａｎｎ", "alike"), ("NULL", "one id"), ("１９", "full-width")],
)
def test_suspicious_ids_stay_distinct_and_are_reported(import_facts, other, doubt):
    with pytest.warns(LogicrecWarning, match=doubt):
        assert import_facts(f"user,item / ann,x / {other},x") == ["likeMusic(ann,x).", f"likeMusic('{other}',x)."]


def test_a_number_finds_its_user(write_table):
    users = build_catalog(from_frames({"music": write_table("7,42,5")})).users
    assert users.find_index(7) == users.find_index("7") == 0


def test_equal_times_keep_file_order(write_table):
    music = build_catalog(from_frames({"music": write_table("u,9,5,100 / u,2,5,100 / u,5,5,100")})).domains["music"]
    assert [music.items.get_text(item) for item in music.histories.items] == ["9", "2", "5"]


@pytest.mark.parametrize("value", ["—", "n/a", "NaN", "inf", "#DIV/0!", "about 4"])
def test_a_bad_rating_names_file_line_column_and_value(import_facts, write_table, value):
    path = write_table(f"u1,i1,5 / u1,i2,{value}")
    with pytest.raises(InputError) as caught:
        import_facts(path)
    assert str(caught.value).startswith(f"{path}:2: column 'rating' holds '{value}'")
    with pytest.warns(LogicrecWarning, match=":2: left out 1 row"):
        assert import_facts(path, skip_bad_rows=True) == ["likeMusic(u1,i1)."]


@pytest.mark.parametrize("table", ["u1,i1,x / u2,i2,5", "ann,jazz,n/a / bob,pop,5"])
@pytest.mark.filterwarnings("ignore:.*no header")
def test_a_bad_first_row_is_no_header(import_facts, table):
    with pytest.raises(InputError, match=":1: column 'rating' holds"):
        import_facts(table)


def test_a_user_called_total(import_facts):
    assert import_facts("user,item,rating / a,1,5 / b,2,5 / total,1,5")[-1] == "likeMusic(total,1)."


def test_empty_cells_are_reported(import_facts):
    with pytest.warns(LogicrecWarning) as caught:
        lines = import_facts("user,item,rating,time / u,a,5,10 / u,b,,20 / u,c,4,")
    assert lines == ["likeMusic(u,a).", "0.8::likeMusic(u,c).", "likeMusicTime(u,a,10)."]
    assert ":3: left out 1 row with no rating" in str(caught[0].message)
    assert ":4: no time in 1 row" in str(caught[1].message)


@pytest.mark.parametrize(
    ("name", "cells", "scale", "probabilities"),
    [
        ("rating", [1, 4, 5], "5", [0.2, 0.8, 1]),
        ("rating", ["0,5", "3,5", "4"], "5", [0.1, 0.7, 0.8]),
        ("rating", ["★★★★☆", "1 star", "４"], "5", [0.8, 0.2, 0.8]),
        ("rating", [3, 8, 10], "10", [0.3, 0.8, 1]),
        ("rating", [35, 80, "99%"], "100", [0.35, 0.8, 0.99]),
        ("rating", [0.25, 1], "1", [0.25, 1]),
        ("liked", [0, 1], "thumbs", [0, 1]),
        ("rating", ["−1", 1], "thumbs", [0, 1]),
        ("liked", ["TRUE", "no"], "thumbs", [1, 0]),
        ("rating", [-1, 0, 1], "signs", [0, 0.5, 1]),
        ("plays", [0, 1, 2, 200], "counts", [0, 0.8, 0.9, 0.999]),
        ("remark", ["x", "y"], "likes", [1, 1]),
    ],
)
def test_scales(write_table, name, cells, scale, probabilities):
    ratings = read_column(write_table, name, cells)
    assert (str(ratings.scale), ratings.probabilities.tolist()) == (scale, probabilities)
    assert Scale.parse(scale) == ratings.scale


def test_an_unconventional_scale_requires_the_option(write_table):
    with pytest.raises(InputError, match=r"runs from -10 to 6, .* give --scale"):
        read_column(write_table, "rating", [-10, 6])
    assert read_column(write_table, "rating", [-10, 6], scale="-10..10").probabilities.tolist() == [0, 0.8]


@pytest.mark.parametrize(("rows", "typo"), [(5, 55), (100, 7)])
def test_a_typo_does_not_change_the_scale(write_table, rows, typo):
    with pytest.raises(InputError, match=f":{rows + 2}: column 'rating' holds '{typo}', which is outside"):
        read_column(write_table, "rating", [4] * rows + [typo])


@pytest.mark.parametrize(
    "cells",
    [
        [1706659200, 1706745600],
        [1706659200000, 1706745600000],
        [1706659200000000000, 1706745600000000000],
        ["1706659200.0", "1.7067456E+9"],
        [1706659200000, "2024-02-01"],
        [20240131, 20240201],
        [45322, 45323],
        ["2024-01-31", "2024-02-01"],
        ["2024-01-31T05:30:00+05:30", "2024-02-01 00:00:00Z"],
        ["2024-01-31 00:00:00 UTC", "2024/02/01"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/2024 12:00 AM", "2/1/2024 12:00 AM"],
        ["31.01.2024", "01.02.2024"],
        ["01.31.2024 0:00", "02.01.2024, 00:00:00"],
        ["1.706.659.200", "1,706,745,600"],
        ["31 Jan 2024", "February 1, 2024"],
    ],
)
def test_times_become_seconds(write_table, cells):
    assert read_column(write_table, "date", cells).times.tolist() == [1706659200, 1706745600]


def test_positions_stay_and_milliseconds_keep_their_order(write_table):
    assert read_column(write_table, "timestamp", [1, 45322]).times.tolist() == [1, 45322]
    assert read_column(write_table, "timestamp", [1706659200002, 1706659200001]).times.tolist() == [
        1706659200.002,
        1706659200.001,
    ]


def test_a_date_and_a_time_of_day(write_table):
    assert read_column(write_table, "time", ["1/1/1970 12:05 PM"]).times.tolist() == [43_500]
    assert read_column(write_table, "time", ["02.01.1970 1:00:30.5"]).times.tolist() == [90_030.5]
    assert read_column(write_table, "timestamp", [25569.5]).times.tolist() == [43_200]
    assert read_ratings(write_table("user,item,date,time / u,a,1970-01-02,1:30")).times.tolist() == [86400 + 5400]


def test_ambiguous_dates_require_a_format(write_table):
    cells = ["01/02/2024", "02/02/2024"]
    with pytest.raises(InputError, match=r":2: .* two ways; give --date-format '%d/%m/%Y' or '%m/%d/%Y'"):
        read_column(write_table, "date", cells)
    assert read_column(write_table, "date", cells, date_format="%d/%m/%Y").times.tolist() == [1706745600, 1706832000]
    with pytest.raises(InputError, match="give --date-format '%d-%m-%y %H:%M' or"):
        read_column(write_table, "date", ["01-02-24 10:30"])
    with pytest.raises(InputError, match=r":3: .* the other way round"):
        read_column(write_table, "date", ["31/01/2024", "01/31/2024"])
    for vague in ("yesterday", "March", "10:30", "2024-02-30"):
        with pytest.raises(InputError, match=f":3: column 'date' holds '{vague}', which is not a time"):
            read_column(write_table, "date", ["2024-01-31", vague])


@pytest.mark.parametrize("table", ["u,a,1,10 / u,a,5,20", "u,a,5,20 / u,a,1,10", "u,a,1,20 / u,a,5,20"])
def test_the_later_rating_counts(import_facts, write_table, tmp_path, table):
    assert import_facts(table) == ["likeMusic(u,a).", "likeMusicTime(u,a,20)."]
    summary = import_tables({"music": write_table(table)}, output=tmp_path / "kb")
    assert summary.domains["music"].repeats == 1
    assert "--repeats" in str(summary)


def test_merging_agrees_with_pandas(import_facts):
    rng = random.Random(0)
    rows = [[rng.randrange(limit) + 1 for limit in (30, 40, 5, 6)] for _ in range(900)]
    frame = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    expected = frame.sort_values("time", kind="stable").drop_duplicates(["user", "item"], keep="last").sort_index()
    assert len(expected) < len(frame)
    assert import_facts(frame) == import_facts(expected)


def test_repeats_keep_every_purchase(import_facts, write_table):
    log = "user,item / u,milk / u,tea / u,milk"
    times = ["likeMusicTime(u,milk,1).", "likeMusicTime(u,tea,2).", "likeMusicTime(u,milk,3)."]
    assert import_facts(log, repeats=True) == ["likeMusic(u,tea).", "likeMusic(u,milk).", *times]
    music = build_catalog(from_frames({"music": write_table(log)}, repeats=True)).domains["music"]
    assert [music.items.get_text(item) for item in music.histories.items] == ["milk", "tea", "milk"]


def test_several_files_share_a_scale(import_facts):
    assert import_facts(["user,item,rating / u,a,4", "item,user,stars / b,u,10"]) == [
        "0.4::likeMusic(u,a).",
        "likeMusic(u,b).",
    ]


def test_a_history(write_table):
    history = write_table("item,rating,domain / a,4, / b,4,book / c,,book")
    read = read_ratings(history, "5", scales={"music": "5", "book": "10"}, with_users=False)
    assert read.items.to_list() == ["a", "b", "c"]
    assert read.domains.to_list() == ["", "book", "book"]
    assert read.probabilities.tolist() == [0.8, 0.4, 1]
    assert read_ratings(write_table("a1 / b2"), "5", with_users=False).items.to_list() == ["a1", "b2"]
    assert read_ratings(write_table("a,1 / b,5"), "likes", with_users=False).probabilities.tolist() == [0.2, 1]
    with pytest.raises(InputError, match=":3: column 'domain' holds 'book', which is not a domain"):
        read_ratings(history, "5", scales={"music": "5"}, with_users=False)


def get_rated_pairs(kb, domain):
    relation = kb.relations[next(p for p in kb.settings.ratings if p.name.lower() == f"like{domain}")]
    return set(zip(*map(kb.symbols.to_texts, relation.columns), strict=True))


def test_minimum_counts_hold_together():
    rng = random.Random(1)
    rated = sorted({(f"u{rng.randrange(40)}", f"i{rng.randrange(40)}") for _ in range(170)})
    core, rounds = None, [set(rated)]
    while core != rounds[-1]:
        core = rounds[-1]
        users, items = Counter(user for user, _ in core), Counter(item for _, item in core)
        rounds.append({(user, item) for user, item in core if users[user] >= 3 and items[item] >= 3})
    assert core and len(rounds) > 3
    frame = pd.DataFrame(rated + rated[:30], columns=["user", "item"])
    assert get_rated_pairs(from_frames({"music": frame}, min_user_ratings=3, min_item_ratings=3), "music") == core


def test_top_and_shared_users(write_table):
    ratings = {
        "music": write_table("user,item / a,1 / a,2 / b,1 / c,1"),
        "book": write_table("user,item / a,1 / b,1 / b,2 / d,1"),
    }

    def list_users(**options):
        kb = from_frames(ratings, **options)
        return ["".join(sorted({user for user, _ in get_rated_pairs(kb, domain)})) for domain in ratings]

    assert list_users(top_users=1) == ["ab", "ab"]
    assert list_users(top_users=1, top_users_of="music") == ["a", "a"]
    assert list_users(shared_users_only=True) == ["ab", "ab"]
    with pytest.warns(LogicrecWarning, match="no user has ratings in two domains"):
        assert list_users(min_user_ratings=2) == ["a", "b"]
    with pytest.raises(InputError, match="no rating of music passes"):
        list_users(min_user_ratings=2, shared_users_only=True)
