"""Lists as CSV, Parquet and JSON files."""

import csv
import io
import json
import os
import random
import re
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from click.testing import CliRunner

import logicrec as lr
from logicrec.cli import main
from logicrec.recommend import arrow_output


def run_recommend(*arguments, status=0):
    result = CliRunner().invoke(main, ["recommend", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def test_csv_round_trips_with_formulas_escaped():
    rng, schema = random.Random(0), arrow_output.build_schema({"unexpected": 0.5})

    def generate_text():
        return "".join(rng.choices("a7.,\"'\n\r\t =+-@\\é周", k=rng.randrange(4)))

    def escape_formula(cell):
        is_formula = cell.startswith(tuple("=@\t\r+-")) and not re.fullmatch(r"[-+][0-9.]*", cell)
        return "'" * is_formula + cell

    rows = [
        (generate_text(), "music", generate_text(), index, rng.random() ** 40, generate_text(), index % 2 == 0)
        for index in range(3000)
    ]
    table = pa.table(list(map(list, zip(*rows, strict=True))), schema=schema)
    arrow_output.write_csv([table[:1000], table[:0], table[1000:]], schema, file := io.BytesIO())
    header, *actual_rows = csv.reader(io.StringIO(file.getvalue().decode(), newline=""))
    assert header == ["user_id", "domain", "item_id", "rank", "probability", "reason", "unexpected"]
    assert [(*row[:3], int(row[3]), float(row[4]), *row[5:]) for row in actual_rows] == [
        (
            escape_formula(user),
            domain,
            escape_formula(item),
            rank,
            probability,
            escape_formula(reason),
            str(is_unexpected),
        )
        for user, domain, item, rank, probability, reason, is_unexpected in rows
    ]


def test_all_formats_contain_the_same_lists_and_replace_earlier_output(
    example_model_directory, example_model, tmp_path
):
    expected = example_model.recommend_all(2, target="music")
    arguments = (example_model_directory, "--all", "--target", "music")
    for name in ("lists.csv", "lists.parquet", "lists.jsonl"):
        run_recommend(example_model_directory, "--user", "u1", "-o", tmp_path / name)
        assert run_recommend(*arguments, "-n", 2, "-o", tmp_path / name).stdout == ""
    assert pd.read_parquet(tmp_path / "lists.parquet").equals(expected)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "lists.csv"), expected, rtol=1e-12, atol=0)
    lists = map(json.loads, (tmp_path / "lists.jsonl").read_text().splitlines())
    assert [item["probability"] for user_list in lists for item in user_list["items"]] == expected.probability.tolist()


def test_parquet_is_written_in_groups_and_may_be_empty(example_model, monkeypatch):
    monkeypatch.setattr(arrow_output, "_ROWS_PER_GROUP", 1000)
    schema, all_tables = arrow_output.build_schema({}), list(example_model.recommend_tables(2, explain=False))
    for tables in (all_tables, []):
        arrow_output.write_parquet(tables, schema, file := io.BytesIO())
        assert pa.parquet.read_table(file).equals(arrow_output.concatenate_tables(tables, schema))
        assert pa.parquet.read_metadata(file).num_row_groups == len(tables)


@pytest.mark.parametrize("name", ["ratings.csv", "ratings.parquet", "ratings.json"])
def test_a_file_of_other_data_is_never_replaced(example_model_directory, tmp_path, name):
    ratings, path = pd.DataFrame({"user_id": ["ann"], "item_id": ["a"]}), tmp_path / name
    getattr(ratings, f"to_{path.suffix[1:]}")(path, index=False)
    before = path.read_bytes()
    assert (
        "not a file of recommendations" in run_recommend(example_model_directory, "--all", "-o", path, status=2).stderr
    )
    assert path.read_bytes() == before


def test_rejected_request_writes_nothing(example_model_directory, tmp_path):
    assert (
        run_recommend(example_model_directory, "--all", "--format", "csv", "--where", "nothing(I)", status=2).stdout
        == ""
    )
    run_recommend(example_model_directory, "--all", "--where", "nothing(I)", "-o", tmp_path / "lists.parquet", status=2)
    assert "needs -o" in run_recommend(example_model_directory, "--all", "--format", "parquet", status=2).stderr
    assert "--format" in run_recommend(example_model_directory, "--all", "-o", tmp_path / "lists.txt", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_control_characters_in_ids_are_escaped_only_on_a_terminal(tmp_path):
    ratings = pd.DataFrame({"user": ["ann", "bob"], "item": ["a", "b\x1bc"]})
    lr.import_tables(ratings={"shop": ratings}, output=tmp_path / "kb")
    (tmp_path / "rules.pl").write_text("0.5::likeShop(U,I) :- shopItem(I).")
    arguments = [tmp_path / "rules.pl", tmp_path / "kb" / "settings.pl", "--user", "ann", "--format", "csv"]
    assert "ann,shop,b\x1bc,1," in run_recommend(*arguments).stdout
    primary_fd, secondary_fd = os.openpty()
    with open(primary_fd, "rb", buffering=0) as terminal_output, open(secondary_fd, "wb"):
        subprocess.run([sys.executable, "-m", "logicrec", "recommend", *arguments], stdout=secondary_fd, check=True)
        text = b""
        while text.count(b"\n") < 2:
            text += terminal_output.read(4096)
    assert rb"ann,shop,b\x1bc,1," in text


def test_out_of_memory_prints_one_line(example_model_directory, monkeypatch):
    monkeypatch.setattr(arrow_output, "build_schema", lambda _: bytes(2**60))
    assert (
        run_recommend(example_model_directory, "--user", "u1", "--format", "csv", status=2).stderr
        == "Error: out of memory\n"
    )
