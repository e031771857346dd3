"""Directories, patterns and partitioned data sets."""

import gzip

import pyarrow as pa
import pytest
from pyarrow import parquet

from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.tables.reader import read_table, read_tables
from logicrec.tables.timestamps import read_times

pytestmark = pytest.mark.filterwarnings("error")


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())


def list_rows(table):
    return [table.get_row(row) for row in range(len(table))]


@pytest.fixture
def daily_files(tmp_path):
    contents = {
        "day2.csv": "user_id,item_id,date\nann,007,12/1/2010\n",
        "day9.csv.gz": "Export of day 9\n\nDate;Item ID;User ID\n12/9/2010;7;bob\n",
        "day10.jsonl": '{"itemId": "x", "userId": "cy", "date": "12/14/2010"}\n',
        "day11.csv": "",
        "day12.csv": "user_id,item_id,date\n",
        "_SUCCESS": "",
        ".day2.csv.crc": "crc",
        "README.md": "# Orders",
        "_temporary/day13.csv": "user_id,item_id,date\nunfinished,x,\n",
    }
    write_files(tmp_path, contents)
    return tmp_path


@pytest.mark.parametrize("suffix", ["", "/day*", "/*", "/day[0-9]*.*"])
def test_files_are_matched_by_column_name_in_natural_order(daily_files, suffix):
    table = read_table(f"{daily_files}{suffix}")
    assert table.names == ["user_id", "item_id", "date"]
    assert list_rows(table) == [["ann", "007", "12/1/2010"], ["bob", "7", "12/9/2010"], ["cy", "x", "12/14/2010"]]
    assert table.get_file_indices().tolist() == [0, 1, 2]
    assert any("skipped 2 empty files" in note for note in table.notes)


def test_one_file_settles_the_date_order_of_all(daily_files):
    assert read_times(read_table(daily_files), 2, None).tolist() == [1291161600, 1291852800, 1292284800]


def test_an_error_names_the_file_and_its_own_line(daily_files):
    table = read_table(daily_files)
    locations = [table.format_location(row).removeprefix(str(daily_files))[1:] for row in range(3)]
    assert locations == ["day2.csv:2", "day9.csv.gz:4", "day10.jsonl:1"]
    assert "day9.csv.gz:4: column 'item_id' holds '7', bad" in str(table.slice_rows(1, 3).make_cell_error(0, 1, "bad"))


def test_files_with_other_columns_stay_separate_tables(tmp_path):
    write_files(tmp_path, {"1.csv": "user,item\na,x\n", "2.csv": "item,user\ny,b\n", "3.csv": "customer,sku\nc,z\n"})
    assert list(map(list_rows, read_tables(tmp_path))) == [[["a", "x"], ["b", "y"]], [["c", "z"]]]
    with pytest.raises(InputError, match=r"3.csv: the columns \(customer, sku\) differ"):
        read_table(tmp_path)


def test_partitions_become_columns(tmp_path):
    data = {"user": ["a", "b", "c"], "event": ["add to cart/list", None, "view"], "item": ["007", "7", "x"]}
    parquet.write_to_dataset(pa.table(data), tmp_path / "log", ["event", "item"])
    expected = [["a", "add to cart/list", "007"], ["b", "", "7"], ["c", "view", "x"]]
    for source in (tmp_path / "log", tmp_path / "log/**", tmp_path / "log/*/*/*.parquet"):
        assert sorted(list_rows(read_table(source))) == expected
    for source in (tmp_path / "log/event=view", *tmp_path.glob("log/event=view/*/*")):
        assert list_rows(read_table(source)) == expected[2:]


def test_date_partitions_give_a_date(tmp_path):
    write_files(tmp_path, {"year=2024/month=1/day=2/part-00000": "user,item\na,x\n"})
    assert read_table(tmp_path).get_texts("partition date") == ["2024-01-02"]


def test_existing_directories_of_a_pattern_are_literal(tmp_path):
    write_files(tmp_path, {"data[1]/a.csv": "user,item\na,x\n", "data1/a.csv": "user,item\nb,y\n"})
    assert list_rows(read_table(tmp_path / "data[1]/*.csv")) == [["a", "x"]]


def test_a_link_does_not_repeat_a_file(tmp_path):
    write_files(tmp_path, {"1.csv": "user,item\na,x\n"})
    (tmp_path / "latest.csv").symlink_to("1.csv")
    (tmp_path / "loop").symlink_to(".")
    assert list_rows(read_table(tmp_path)) == [["a", "x"]]


def test_a_skipped_file_is_reported(tmp_path):
    write_files(tmp_path, {"1.csv": "user,item\na,x\n", "2.csv.partial": "user,item\nb,"})
    with pytest.warns(LogicrecWarning, match="skipped 1 file of no table format: '2.csv.partial'"):
        assert len(read_table(tmp_path)) == 1


@pytest.mark.parametrize(
    ("contents", "suffix", "message"),
    [
        ({}, "", "the directory has no table"),
        ({"a.csv": "user,item\n"}, "/*.tsv", "no file matches this pattern"),
        ({"a.csv": ""}, "", "all files are empty"),
        ({"a.csv": "user,item\na,x\n", "b.csv": "user,item\nb,y,5\n"}, "", "b.csv:2: this row has 3 cells"),
        ({"_delta_log/0.json": "{}", "a.parquet": ""}, "", "include deleted rows"),
    ],
)
def test_a_bad_file_set_names_the_cause(tmp_path, contents, suffix, message):
    write_files(tmp_path, contents)
    with pytest.raises(InputError, match=message):
        read_tables(f"{tmp_path}{suffix}")
