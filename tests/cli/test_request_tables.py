"""`--history`, `--allow`, `--deny` and `--users` take the files and the column flags of `import`."""

import re
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import logicrec as lr
from logicrec.cli import main


@pytest.fixture
def run_command(example_model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(command, *flags):
        return CliRunner().invoke(main, [command, str(example_model_directory), "--target", "music", *flags])

    return invoke


@pytest.mark.parametrize("command", [["recommend"], ["explain", "--item", "mu7"]])
def test_a_history_takes_column_flags_a_scale_and_an_encoding(run_command, command):
    Path("plain.csv").write_text("item,rating\nmu5,5\nmu6,1\n")
    Path("export").mkdir()
    Path("export/1.csv").write_bytes("Товар;Оценка\nmu5;10\n".encode("cp1251"))
    Path("export/2.csv").write_text("Оценка,Товар\n2,mu6\n", encoding="utf-8")
    flags = ["--history", "export", "--item-column", "Товар", "--rating-column", "Оценка", "--scale", "10"]
    result = run_command(*command, *flags, "--encoding", "windows-1251")
    assert (result.exit_code, result.stdout) == (0, run_command(*command, "--history", "plain.csv").stdout)
    result = run_command(*command, *flags)
    assert result.exit_code == 2
    assert re.search(r"1.csv:1: .*--encoding", result.stderr)


def test_id_lists_take_patterns_and_column_flags(run_command, example_model):
    Path("allow1.txt").write_text("mu5\nmu6\n")
    Path("allow2.csv").write_text("Titel;Artikel\nx;mu7\n")
    pd.DataFrame({"Grund": ["x"], "Artikel": ["mu6"]}).to_parquet("deny.parquet")
    Path("users.csv").write_text("Kunde,Ort\nu17,x\n")
    flags = ["--users", "users.csv", "--allow", "allow*", "--deny", "deny.parquet", "--include-seen", "--format", "csv"]
    result = run_command("recommend", *flags, "--item-column", "Artikel", "--user-column", "Kunde")
    rows = {tuple(line.split(",")[:3]) for line in result.stdout.splitlines()[1:]}
    assert rows == {("u17", "music", "mu5"), ("u17", "music", "mu7")}
    frame = example_model.recommend_all(
        target="music",
        users=pd.DataFrame({"user_id": ["u17"], "place": ["x"]}),
        allow=lr.TableSource("allow*", item_column="Artikel"),
        deny=lr.TableSource("deny.parquet", item_column=2),
        include_seen=True,
    )
    assert set(zip(frame.user_id, frame.domain, frame.item_id, strict=True)) == rows


def test_a_misspelt_column_is_an_error(run_command, example_model):
    Path("history.csv").write_text("item,stars\nmu5,5\n")
    assert (
        "did you mean stars?" in run_command("recommend", "--history", "history.csv", "--rating-column", "strs").stderr
    )
    with pytest.raises(lr.InputError, match="did you mean stars"):
        example_model.recommend(target="music", history=lr.TableSource("history.csv", rating_column="strs"))


def test_excluded_items_take_a_directory_and_the_column_flags(tmp_path):
    (tmp_path / "fees.csv").write_bytes("Grund;Artikel\nx;Почта\n".encode("cp1251"))
    ratings = pd.DataFrame({"user": ["a", "a"], "Artikel": ["Почта", "tea"]})
    for source in (tmp_path, tmp_path / "*.csv"):
        options = {"exclude_items": str(source), "item_column": "Artikel", "encoding": "cp1251"}
        assert lr.import_tables(ratings, output=tmp_path / ".kb", **options).domains["item"].items == 1


def test_a_bad_file_of_a_set_leaves_the_output_untouched(tmp_path, monkeypatch):
    def read_output():
        return {path: path.read_bytes() for path in Path("kb").iterdir()}

    monkeypatch.chdir(tmp_path)
    Path("days").mkdir()
    Path("days/1.csv").write_text("user,item,stars\na,x,5\n")
    lr.import_tables("days", output="kb")
    with pytest.warns(lr.LogicrecWarning, match="no table has a column 'strs'; did you mean stars"):
        lr.update("kb", ratings="days", rating_column="strs")
    expected = read_output()
    Path("days/2.csv").write_text("stars,user,item\n4,b,x\nfive,b,y\n")
    for command in (["import", "-o", "kb"], ["update", "kb"]):
        result = CliRunner().invoke(main, [*command, "--ratings", "days"])
        assert result.exit_code == 2
        assert "2.csv:3: column 'stars' holds 'five', which is not a rating" in result.stderr
        assert read_output() == expected


@pytest.mark.parametrize("command", ["import", "update", "recommend", "explain"])
def test_every_flag_that_the_reader_advises_exists(command):
    sources = (path for path in (Path(lr.__file__).parent / "tables").glob("*.py") if path.name != "options.py")
    advised_flags = {flag for path in sources for flag in re.findall(r"--[a-z][a-z-]+", path.read_text("utf-8"))}
    flags = {flag for option in main.get_command(None, command).params for flag in option.opts + option.secondary_opts}
    assert "--encoding" in advised_flags
    assert advised_flags <= flags
