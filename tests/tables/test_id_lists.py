"""The files that `--allow`, `--deny` and `--users` name."""

import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import LogicrecWarning
from logicrec.tables.id_lists import read_ids

IDS = ["007", "Help, Yeah", 'a "b"', "café"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '007\nHelp, Yeah\n\n a "b"\ncafe\u0301',
        '007\r\n"Help, Yeah"\r\n"a ""b"""\r\ncafé\r\n',
        '"Item ID"\r\n"007"\r\n"Help, Yeah"\r\n"a ""b"""\r\n"café"\r\n',
        'why;id\nx;007\ny;Help, Yeah\nz;"a ""b"""\n;café\n',
        'id,user_id,item_id\n1,u,007\n2,u,"Help, Yeah"\n3,u,"a ""b"""\n4,u,café\n',
    ],
)
def test_lines_and_tables_give_the_same_ids(text, encoding, tmp_path):
    (tmp_path / "ids.csv").write_bytes(text.encode(encoding))
    assert read_ids(str(tmp_path / "ids.csv"), "item") == IDS


def test_typed_files_and_empty_lists(tmp_path):
    frame = pd.DataFrame({"note": "x", "user_id": IDS})
    frame.to_excel(tmp_path / "ids.xlsx", index=False)
    frame.to_parquet(tmp_path / "ids.parquet")
    assert read_ids(str(tmp_path / "ids.xlsx"), "user") == read_ids(str(tmp_path / "ids.parquet"), "user") == IDS
    with pytest.raises(lr.InputError, match="no column of items"):
        read_ids(str(tmp_path / "ids.parquet"), "item")
    for text in ("", "item_id\n", "item_id,why\n"):
        (tmp_path / "none.csv").write_text(text)
        with pytest.warns(LogicrecWarning, match="none.csv: the list has no items"):
            assert read_ids(str(tmp_path / "none.csv"), "item") == []


@pytest.mark.parametrize(
    "text",
    [
        "Withdrawn items, January\n\nitem_id,title\nmu5,Copper Anchor\nmu6,Salt Road\n",
        "Withdrawn items, January\n\nitem_id\nmu5\nitem_id\nmu6\n",
        "sep=;\ntitle;SKU\nCopper Anchor;mu5\nSalt Road;mu6\n",
        "# withdrawn\nmu5\nmu6\n",
        "mu5,Copper Anchor\nmu6\n",
        "mu5;;\nmu6;;\n",
        "item_id count\nmu5 3\nmu6 4\n",
        "sku,id\nA-1,mu5\nA-2,mu6\n",
        '{"item_id": "mu5"}\n{"item_id": "mu6"}\n',
    ],
)
def test_a_list_is_read_as_any_other_table(text, tmp_path):
    (tmp_path / "ids.txt").write_text(text)
    assert read_ids(str(tmp_path / "ids.txt"), "item", {"mu5", "mu6"}.__contains__) == ["mu5", "mu6"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Titel;Artikel\nCopper Anchor;mu5\nSalt Road;mu6\n", {"item_column": "Artikel"}),
        ("Copper Anchor;mu5\nSalt Road;mu6\n", {"item_column": 2}),
        ("item_id,replacement\nmu1,mu5\nmu2,mu6\n", {"item_column": "replacement"}),
        ("Artikel\nmu5\nmu6\n", {"header": True}),
        ("Artikel\nmu5\nmu6\n", {"item_column": "Artikel"}),
    ],
)
def test_column_options_apply_to_a_list(text, options, tmp_path):
    (tmp_path / "ids.txt").write_text(text)
    source = lr.TableSource(tmp_path / "ids.txt", **options)
    assert read_ids(source, "item", {"mu5", "mu6"}.__contains__) == ["mu5", "mu6"]


def test_a_single_column_keeps_its_cells_whole(tmp_path):
    for text, expected in [('item_id\n"a\nb"\nc\n', ["a\nb", "c"]), ("item_id\na;\n;;\nc\n", ["a;", "c"])]:
        (tmp_path / "ids.txt").write_text(text)
        assert read_ids(str(tmp_path / "ids.txt"), "item") == expected


def test_a_known_id_is_never_a_header(tmp_path):
    (tmp_path / "ids.txt").write_text("book\nsku\n")
    assert read_ids(str(tmp_path / "ids.txt"), "item", {"book", "sku"}.__contains__) == ["book", "sku"]


@pytest.mark.parametrize("text", ["mu5,mu6\n", "Titel;Artikel\nCopper Anchor;mu6\n"])
def test_ids_in_an_unnamed_column_are_refused(text, tmp_path):
    (tmp_path / "ids.txt").write_text(text)
    with pytest.raises(lr.InputError, match=r"ids.txt:\d: 'mu6' is a known item but is not the first cell"):
        read_ids(str(tmp_path / "ids.txt"), "item", {"mu5", "mu6"}.__contains__)
