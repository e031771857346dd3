"""Every file format and export variant of a table gives the same facts as the clean CSV file."""

import csv
import datetime
import gzip
import io
import json
import random

import openpyxl
import pandas as pd
import pytest

from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.tables.options import ImportOptions
from logicrec.tables.reader import read_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "user_id,item_id,rating,timestamp\nZoë,007,4.5,1700000300\nZoë,7,2,1700000100\nbob,007,5,1700000200\n"
FACTS = [
    "0.9::likeMusic('Zoë','007').",
    "0.4::likeMusic('Zoë',7).",
    "likeMusic(bob,'007').",
    "likeMusicTime('Zoë','007',1700000300).",
    "likeMusicTime('Zoë',7,1700000100).",
    "likeMusicTime(bob,'007',1700000200).",
]
HEADER, BODY = CLEAN.split("\n", 1)
ROWS = [line.split(",") for line in CLEAN.splitlines()]
RECORDS = [dict(zip(ROWS[0], [u, i, float(r), int(t)], strict=True)) for u, i, r, t in ROWS[1:]]
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas without a header": BODY.replace(",", ";").replace(".", ","),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "separate accents": CLEAN.replace("ë", "e\u0308"),
    "NUL padding": CLEAN.replace("bob", "bob\0\0"),
    "title row": "Ratings, spring 2024\n\n" + CLEAN,
    "padded title row": "Ratings,,,\n,,,\n" + CLEAN,
    "title row without a header": "My ratings\n" + BODY,
    "comments": "# Exported: today\n" + CLEAN + "# end\n",
    "group names": "Details,,Values,\n" + CLEAN,
    "units": f"{HEADER}\n,,(stars),-\n{BODY}",
    "joined exports": CLEAN.replace("bob", f"{HEADER}\nbob"),
    "joined exports with byte order marks": "\ufeff" + CLEAN.replace("bob", f"\ufeff{HEADER}\nbob"),
    "totals": CLEAN + "Total,,11.5,\n",
    "empty rows": CLEAN.replace("\n", "\n\n") + ",,,\n  \n",
    "no last line end": CLEAN.strip(),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "all quoted": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "quoted after spaces": "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "other names": "Customer ID,productId,Stars (1-5),Date\n" + BODY,
    "RecBole": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n" + BODY.replace(",", "\t"),
    "reversed columns": "".join(",".join(row[::-1]) + "\n" for row in ROWS),
    "row numbers": "".join(f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    "no header": BODY,
    "MovieLens 1M": BODY.replace(",", "::"),
    "JSON Lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "JSON array": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_file_variant_gives_the_same_facts(import_facts, variant):
    assert import_facts(VARIANTS[variant]) == FACTS


def test_a_repeated_header_is_no_purchase(import_facts):
    log = "user,item / ann,x / user,item / bob,item / user,y"
    assert import_facts(log) == ["likeMusic(ann,x).", "likeMusic(bob,item).", "likeMusic(user,y)."]


def test_gzip_parquet_and_frames(import_facts, write_table, tmp_path):
    frame = pd.DataFrame(RECORDS)
    dated = frame.assign(timestamp=pd.to_datetime(frame.timestamp, unit="s", utc=True).dt.tz_convert("Asia/Kolkata"))
    dated.to_parquet(tmp_path / "r.parquet")
    sources = [
        write_table(gzip.compress(CLEAN.encode()), "r.csv.gz"),
        tmp_path / "r.parquet",
        frame,
        dated,
        frame.astype(object),
        frame.astype({"user_id": "category"}).set_index("user_id"),
        frame.set_axis(range(4), axis=1),
    ]
    for source in sources:
        assert import_facts(source) == FACTS


def test_integer_ids_of_a_frame_with_nulls_are_not_floats(import_facts):
    frame = pd.DataFrame({"user": [7, None, 8], "item": [42, 43, 44]})
    with pytest.warns(LogicrecWarning, match="music ratings:2: left out 1 row with no user"):
        assert import_facts(frame) == ["likeMusic(7,42).", "likeMusic(8,44)."]


def test_workbook_with_notes_an_offset_table_and_padded_ids(import_facts, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported on Monday"])
    sheet = workbook.create_sheet("data")
    sheet.append([])
    sheet.append([None, *ROWS[0]])
    for user, item, rating, time in (record.values() for record in RECORDS):
        sheet.append([None, user, int(item), rating, datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=time)])
        sheet.cell(sheet.max_row, 3).number_format = "0" * len(item)
    other = workbook.create_sheet("other")
    other.append(["user", "item"])
    other.append(["a", "b"])
    workbook.save(tmp_path / "r.xlsx")
    assert import_facts(tmp_path / "r.xlsx") == FACTS
    assert import_facts(tmp_path / "r.xlsx#other") == ["likeMusic(a,b)."]
    with pytest.raises(InputError, match="did you mean other"):
        import_facts(tmp_path / "r.xlsx#othre")


def test_a_path_is_taken_literally(import_facts, write_table):
    write_table("user,item / wrong,file", "a1.csv")
    assert import_facts(write_table(CLEAN, "a[1].csv")) == FACTS


def test_a_table_that_gains_a_column_names_the_line(import_facts):
    rows = [f"u{n},i{n},5" + ",extra" * (n >= 1500) for n in range(2000)]
    with pytest.raises(InputError, match=r":1502: this row has 4 cells .* 'extra'"):
        import_facts("\n".join(["user,item,rating", *rows]))


def test_json_that_gains_a_field_keeps_it(write_table):
    records = [{"id": n, **({"genre": ["a", "b"]} if n >= 1500 else {})} for n in range(1501)]
    table = read_table(write_table("\n".join(map(json.dumps, records))))
    assert table.get_texts("genre") == [""] * 1500 + ["a|b"]


@pytest.mark.parametrize("indent", [None, 1])
def test_json_across_blocks(write_table, monkeypatch, indent):
    monkeypatch.setattr("logicrec.storage.text_reader._BLOCK_BYTES", 50)
    text = "\n".join(json.dumps({"id": n, "title": "x" * n}, indent=indent) for n in range(40))
    table = read_table(write_table(text))
    assert table.get_texts("title") == ["x" * n for n in range(40)]
    assert list(table.lines) == [1 + n * (4 if indent else 1) for n in range(40)]


@pytest.mark.filterwarnings("ignore:.*These lines were read as one row")
@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("irregular", [False, True])
def test_agrees_with_the_csv_module(write_table, monkeypatch, seed, irregular):
    if seed % 2:
        monkeypatch.setattr("logicrec.storage.text_reader._BLOCK_BYTES", 30)
        monkeypatch.setattr("logicrec.tables.delimited._HEAD_CHARACTERS", 80)
    rng = random.Random(seed)
    separator = rng.choice(",;\t")
    rows = [[str(n), *("".join(rng.choices('ab",;\t\n é', k=5)) for _ in range(2))] for n in range(8)]
    text = io.StringIO()
    writer, lines = csv.writer(text, delimiter=separator, lineterminator="\n"), []
    writer.writerow(["id", "title", "note"])
    for row in rows:
        text.write(rng.choice(["", "\n"]))
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow(row)
    table = read_table(write_table(text.getvalue() + " \n" * irregular))
    assert [table.get_row(index) for index in range(len(table))] == [[cell.strip() for cell in row] for row in rows]
    assert list(table.lines) == lines


def test_lines_are_counted_across_blocks(import_facts, monkeypatch):
    monkeypatch.setattr("logicrec.storage.text_reader._BLOCK_BYTES", 100)
    monkeypatch.setattr("logicrec.tables.delimited._HEAD_CHARACTERS", 100)
    rows = [{40: "", 90: " ", 130: '"u",i,5'}.get(n, f"u{n},i{n},5") for n in range(200)]
    assert len(import_facts("\n".join(rows))) == 198
    with pytest.raises(InputError, match=":201: column 'rating' holds 'x'"):
        import_facts("\n".join([*rows, "u,i,x"]))


def test_quotes_inside_a_cell_are_text(write_table):
    table = read_table(write_table('id\ttitle\n1\t"Weird Al" Yankovic\n2\t12" single\n3\t"Heroes\n'))
    assert table.get_texts("title") == ['"Weird Al" Yankovic', '12" single', '"Heroes']


def test_a_single_column(write_table):
    assert read_table(write_table("item id / Abbey Road / Let It Be")).get_texts("item id") == [
        "Abbey Road",
        "Let It Be",
    ]
    assert read_table(write_table("a;b / c;d"), ImportOptions(separator=",", header=False)).get_texts(0) == [
        "a;b",
        "c;d",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (HEADER, "holds no ratings"),
        ('user,item / a,"b / c,d', ":2: the quote that opens '\"b' is never closed"),
        ("wer,was,note / a,b,5", "name it with --user-column .*'wer', 'was', 'note'"),
        ("user,item,rating,Rating / a,b,1,5", "choose with --rating-column 3"),
        ('{"user": 1, "item": 2} / {"user": 1, item}', ":2: not valid JSON"),
        ('{"user": 1, "item": 2} / {"user": 1', ":2: not valid JSON"),
        ("{'user': 1, 'item': 2} / {'user': open('x')}", ":2: this line is neither JSON nor a Python literal"),
        (b"PK\x03\x04 broken", "not an xlsx workbook"),
        (b"PAR1\x15\x00", "Parquet file cannot be read"),
        (b"\xd0\xcf\x11\xe0\xa1", "save it as xlsx or CSV"),
    ],
)
def test_bad_files_name_the_cause(import_facts, content, message):
    with pytest.raises(InputError, match=message):
        import_facts(content)


def test_columns_by_name_or_number(import_facts):
    table = "wer,was,note / a,b,4"
    assert import_facts(table, user_column="wer", item_column=2, rating_column="Note") == ["0.8::likeMusic(a,b)."]
    with pytest.raises(InputError, match="no table has a column 'timestmp'; did you mean timestamp"):
        import_facts(CLEAN, ignore="timestmp")


def test_ambiguous_columns_emit_warnings(import_facts):
    with pytest.warns(LogicrecWarning, match="no header was found"):
        import_facts("who,what / ann,jazz")
    with pytest.warns(LogicrecWarning, match="give --rating-column 'note'"):
        import_facts("user,item,note / a,b,1 / a,c,5")
    with pytest.warns(LogicrecWarning, match=r"ids such as 9.78031E\+12"):
        import_facts("user,item / a,9.78031E+12 / a,b")
