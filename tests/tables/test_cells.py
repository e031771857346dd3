"""Quotes, encodings, typed columns and time zones: no row is lost, and no two values merge."""

import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.tables.numbers import encode_number_column, parse_numbers
from logicrec.tables.options import ImportOptions
from logicrec.tables.reader import read_table
from logicrec.tables.timestamps import read_times

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read_content(tmp_path):
    def read_file(content, **options):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "table", ImportOptions(**options))

    return read_file


@pytest.mark.parametrize("separator", ["\t", ",", ";", "::"])
@pytest.mark.parametrize("columns", [("user", "track", "time"), ("user", "time", "track"), ("track", "user", "time")])
def test_stray_quotes_do_not_swallow_rows(read_content, separator, columns):
    tracks = ['"Open End', "Morning", 'Mix 12"', "Evening"]
    rows = [{"user": f"u{index}", "track": track, "time": str(index)} for index, track in enumerate(tracks)]
    text = "\n".join([separator.join(columns), *(separator.join(map(row.get, columns)) for row in rows)])
    with pytest.warns(
        LogicrecWarning, match=":2: a quote opens here and closes on line 4. These lines were read as rows"
    ):
        table = read_content(text)
    assert (table.get_texts("track"), list(table.lines)) == (tracks, [2, 3, 4, 5])
    assert read_content(text, quoting="none").get_texts("track") == tracks
    assert len(read_content(text, quoting="double")) == 2


def test_a_multiline_cell_stays_whole(read_content):
    table = read_content('id,note,n\n1,"a, b\n2, d",5\n')
    assert table.get_texts("note") == ["a, b\n2, d"]
    assert table.notes == ["a quoted cell spans several lines in 1 row, the first on line 2"]
    with pytest.warns(LogicrecWarning, match="read as one row; .* --quoting none"):
        assert read_content('id,note\n1,"Flat 2\n12 High St,Leeds"\n').get_texts("note") == ["Flat 2\n12 High St,Leeds"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([r'"The \"Salt\" Road"', r'"Songs (\"Tide\"; 2)"'], ['The "Salt" Road', 'Songs ("Tide"; 2)']),
        ([r'"Mill \"Two\""', r'"12\""', r'"C:\"'], ['Mill "Two"', '12"', "C:\\"]),
        (['"a \\"b\\"\nc"', r'"d\\"'], ['a "b"\nc', "d\\"]),
        ([r'"C:\"', r'"a\""b"'], ["C:\\", 'a\\"b']),
    ],
)
def test_backslash_escapes(read_content, cells, expected):
    text = '"id";"title";"n"\n' + "".join(f'"{index}";{cell};"1"\n' for index, cell in enumerate(cells))
    assert read_content(text).get_texts("title") == expected


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *(("Иван", "windows-1251"), ("Ян", "windows-1251"), ("Иван", "koi8-r"), ("Иван", "cp866")),
        *(("田中", "shift_jis"), ("太郎", "shift_jis"), ("さくら", "shift_jis"), ("山田", "euc-jp")),
        *(("王伟", "gbk"), ("陳小明", "big5"), ("김민수", "euc-kr"), ("Νίκος", "windows-1253")),
        *(("שרה", "windows-1255"), ("محمد", "windows-1256"), ("Michał Łoś", "windows-1250")),
    ],
)
def test_another_encoding_is_rejected_until_it_is_named(read_content, name, encoding):
    text = f"user,item\nann,x\n{name},y\n"
    with pytest.raises(InputError, match=r"table:3: .*--encoding"):
        read_content(text.encode(encoding))
    for actual_encoding in (encoding, "utf-8", "utf-16"):
        assert read_content(text.encode(actual_encoding), encoding=encoding).get_texts("user") == ["ann", name]


@pytest.mark.parametrize(
    "text", ["Zoë", "ação", "Größe", "créée à Nîmes", "“Été” – 5 €", "¿Qué? ¡Sí!", "Þórður", "hääyö", "8½", "£5", "m³"]
)
def test_western_text_needs_no_encoding(read_content, text):
    assert read_content(f"user,item\n{text},y\n".encode("cp1252")).get_texts("user") == [text]


def test_damaged_utf8_and_unknown_encodings_are_rejected(read_content):
    with pytest.raises(InputError, match="table:4: this line is not valid utf-8"):
        read_content("user,item\nZoë,x\nRené,y\n".encode() + b"Zo\xeb,z\n")
    with pytest.raises(InputError, match="unknown encoding 'hex'"):
        read_content("user,item\n", encoding="hex")


@pytest.mark.parametrize("data_type", [pa.binary(), pa.large_binary(), pa.binary(2)])
def test_binary_ids_stay_distinct(tmp_path, data_type):
    columns = {"user": [b"\xff\x01", b"\xfe\x01", b"ab", None], "item": [b"ab", b"cd", b"ef", b"g\0"]}
    data = pa.table({name: pa.array(values, data_type) for name, values in columns.items()})
    parquet.write_table(data, tmp_path / "ids.parquet")
    for table in (read_table(tmp_path / "ids.parquet"), read_table(pd.DataFrame(columns))):
        assert table.get_texts("user") == ["ff01", "fe01", "6162", ""]
        assert table.get_texts("item") == ["ab", "cd", "ef", "g"]


def test_invalid_text_in_a_typed_column_names_the_column():
    with pytest.raises(InputError, match="column 'user' of type string cannot be read"):
        read_table(pa.table({"user": pa.array([b"\xff"]).view(pa.string())}))


def test_decimals_have_no_trailing_zeros():
    values = [*map(Decimal, ["7", "700", "0", "0.000000120", "12345678901234567890123456789"]), None]
    table = read_table(pa.table({"id": pa.array(values, pa.decimal128(38, 9)), "n": [1] * 6}))
    assert table.get_texts("id") == ["7", "700", "0", "0.00000012", "12345678901234567890123456789", ""]


def test_a_range_index_in_parquet_is_a_column(tmp_path):
    pd.DataFrame({"title": list("abc")}, pd.RangeIndex(1, 4, name="movieId")).to_parquet(tmp_path / "items.parquet")
    assert read_table(tmp_path / "items.parquet").get_texts("movieId") == ["1", "2", "3"]


def test_rounded_floating_point_ids_are_reported(tmp_path):
    frame = pd.DataFrame({"user_id": [1234567890123450000.0], "item": ["x"]})
    frame.to_excel(tmp_path / "ids.xlsx", index=False)
    for source in (frame, tmp_path / "ids.xlsx"):
        with pytest.warns(LogicrecWarning, match="column 'user_id' stores ids .* as floating-point numbers"):
            read_table(source)


def test_zoned_times_need_no_time_zone_database():
    times = pa.array([1700000000], pa.timestamp("s", "Nowhere/Missing"))
    assert read_times(read_table(pa.table({"time": times})), 0, None).tolist() == [1700000000]


@pytest.mark.parametrize(
    "text",
    [
        "2024/01/02 10:00:00 AM GMT+9",
        "2024-01-01 20:00 UTC-5",
        "2 Jan 2024 06:30 (GMT+05:30)",
        "Tue Jan 02 2024 10:00:00 GMT+0900 (Japan Standard Time)",
    ],
)
def test_an_offset_after_gmt_keeps_its_sign(text):
    expected = datetime.datetime(2024, 1, 2, 1, tzinfo=datetime.UTC).timestamp()
    assert read_times(read_table(pa.table({"time": [text]})), 0, None).tolist() == [expected]


def test_the_table_decides_whether_a_mark_separates_thousands(read_content):
    def parse_column(text):
        return parse_numbers(encode_number_column(read_content(text), 1).to_list()).tolist()

    assert parse_column("id;n;price\na;1.200;4,5\nb;2;1\n") == [1200, 2]
    assert parse_column("id;n;price\na;1,200;4,5\n") == parse_column("id;n;price\na;1.200;4.5\n") == [1.2]
    assert parse_column("id,n\na,1.200\n") == parse_column("id\tn\na\t1.200\n") == [1.2]
    with pytest.warns(LogicrecWarning, match="column 'n' holds 1.200, which was read as 1200"):
        assert parse_column("id;n\na;1.200\nb;2\n") == [1200, 2]


def test_records_in_a_json_envelope(read_content):
    table = read_content('{"count": 2, "data": [{"user": "a", "item": 1}, {"user": "b", "item": 2}]}')
    assert table.get_texts("user") == ["a", "b"]
