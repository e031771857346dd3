"""End-to-end tests of the `learn`, `recommend`, `explain` and `rules` commands."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from conftest import EXAMPLE
from oracles import run_stock_problog

from logicrec.cli import main

FAMILY = """
base(parent(person,person)). base(male(person)). base(father(person,person)).
mode(parent(+,+)). mode(male(+)). learn(father/2). example_mode(auto).
parent(al,bo). parent(cy,bo). parent(al,di). parent(ed,al). parent(flo,al). male(al). male(ed). male(bo).
father(al,bo). father(al,di). father(ed,al).
"""
SPECIAL_TEXTS = [
    "Don't Stop",
    "AC/DC",
    "周杰伦",
    "a\\b",
    "x). evil(y",
    "<script>",
    "=1+1",
    "[bold]",
    "a'). evil(",
    "end\\",
]


def run_command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def test_the_three_formats_agree_with_each_other_and_with_stock_problog(example_model_directory):
    arguments = (example_model_directory, "--user", "u17", "--target", "likeMusic/2")
    recommendations = json.loads(run_command("recommend", *arguments, "--format", "json").stdout)
    rows = list(csv.DictReader(io.StringIO(run_command("recommend", *arguments, "--format", "csv").stdout)))
    best = recommendations["items"][0]
    assert (recommendations["user_id"], recommendations["domain"]) == ("u17", "music")
    assert {"rule", "facts", "share", "text"} <= best["reasons"][0].keys()
    assert list(rows[0].values()) == [
        "u17",
        "music",
        best["item_id"],
        "1",
        repr(best["probability"]),
        best["reasons"][0]["text"],
    ]
    assert best["title"] in run_command("recommend", *arguments).stdout.splitlines()[1]
    program = run_command("explain", *arguments, "--item", best["item_id"], "--format", "problog").stdout
    assert list(run_stock_problog(program).values()) == pytest.approx([best["probability"]], rel=1e-6)
    assert "number 1 of the top 10" in run_command("explain", *arguments, "--item", best["item_id"]).stdout


def test_all_flag_covers_each_user_and_target(example_model_directory):
    rows = list(
        csv.DictReader(
            io.StringIO(run_command("recommend", example_model_directory, "--all", "-n", 2, "--format", "csv").stdout)
        )
    )
    assert len({(row["user_id"], row["domain"], row["rank"]) for row in rows}) == len(rows) == 600 * 2 * 2
    assert all(row["reason"] for row in rows)


def test_history_file_works_without_a_user(example_model_directory, example_model, tmp_path):
    (tmp_path / "history.csv").write_text("item,rating\nmu129,5\nmo3,1\n")
    result = run_command(
        "recommend",
        example_model_directory,
        "--history",
        tmp_path / "history.csv",
        "--target",
        "music",
        "--format",
        "json",
    )
    expected = example_model.recommend(history={"music": [("mu129", 5)], "movie": [("mo3", 1)]}, target="music")
    assert json.loads(result.stdout) == expected.to_json()


def test_rules_lists_the_strongest_and_the_most_surprising(example_model_directory):
    text = run_command("rules", example_model_directory).stdout
    assert all(word in text for word in ("Strongest", "Most surprising", "support", "probability", "lift"))


def test_edited_rules_file_is_used_and_not_overwritten_by_learn(example_model_directory, example_settings, tmp_path):
    directory = shutil.copytree(example_model_directory, tmp_path / "model")
    with open(directory / "rules.pl", "a") as file:
        file.write("0.9::likeMusic(U,mu77) :- userAge(U,_).\n")
    assert "[mu77]" in run_command("recommend", directory, "--user", "u17", "-n", 1).stdout
    assert "rules.pl" in run_command("learn", example_settings, "-o", directory, status=2).stderr
    assert "mu77) :- userAge" in (directory / "rules.pl").read_text()


def test_probfoil_settings_and_flags_work_unchanged(tmp_path):
    (tmp_path / "family.pl").write_text(FAMILY)
    flags = ["-t", "father/2", "-m", 1, "-b", 5, "-p", 0.5, "-l", 3, "-s", "x", "-1", "-v", "--symmetry-breaking"]
    result = run_command("learn", tmp_path / "family.pl", *flags, "--log", tmp_path / "log.txt")
    assert "father(A,B) :- parent(A,B), male(A)." in result.stdout
    assert "best constant rule" in result.stdout
    assert "not saved" in result.stderr
    assert "objective accuracy" in (tmp_path / "log.txt").read_text()


def test_theory_without_ratings_is_saved_and_listed(tmp_path):
    (tmp_path / "task.pl").write_text(
        "base(a(x)). base(b(x)). mode(a(+)). learn(b/1). a(1). a(2). b(1). b(2). 0.0::b(3)."
    )
    printed = run_command("learn", tmp_path / "task.pl", "-o", tmp_path / "model").stdout
    assert run_command("rules", tmp_path / "model").stdout == printed
    assert "cannot recommend" in run_command("recommend", tmp_path / "model", "--user", 1, status=2).stderr


@pytest.mark.parametrize(
    ("extra", "flags", "objective"),
    [
        ("", [], "ranking"),
        ("", ["-m", 2], "accuracy"),
        ("example_mode(balance).", [], "accuracy"),
        ("0.0::like(u1,i9). 0.0::like(u2,i9). 0.0::like(u3,i9).", [], "accuracy"),
        ("option(objective,ranking).", ["-m", 2], "ranking"),
        ("option(objective,ranking).", ["--objective", "accuracy"], "accuracy"),
    ],
)
def test_objective_follows_the_documented_precedence(extra, flags, objective, tmp_path):
    facts = " ".join(f"like(u{n // 3},i{n % 4})." for n in range(18))
    (tmp_path / "task.pl").write_text(f"base(like(user,item)). learn(like/2). {facts} {extra}")
    assert f"objective {objective}" in run_command("learn", tmp_path / "task.pl", *flags).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recommend", "{model}", "--user", "nobody"], "no user 'nobody'"),
        (["recommend", "{model}", "--user", "u1", "--target", "likeMusik/2"], "did you mean likeMusic/2"),
        (["recommend", "{model}", "--user", "u1", "--target", "book"], "did not learn likeBook/2"),
        (["recommend", "{model}", "--user", "u1", "--where", "musicGenra(I,x)"], "did you mean musicGenre/2"),
        (["recommend", "{model}", "--user", "u1", "--context", "aeg=3"], "did you mean age"),
        (["recommend", "{model}", "--query", "Pos(u,mu1) |"], "formula"),
        (["recommend", "{model}", "--user", "u1", "--all"], "give exactly one of"),
        (["recommend", "{model}/facts", "--user", "u1"], "is not a model"),
        (["explain", "{model}", "--user", "u1", "--item", "nothing"], "no item 'nothing'"),
        (["learn", "{settings}", "--target", "likeMusik/2", "-o", "{model}"], "did you mean likeMusic/2"),
        (["learn", "{settings}", "-o", "{settings}"], "is not a directory"),
    ],
)
def test_invalid_input_prints_one_error_and_does_not_change_the_model(
    arguments, message, example_model_directory, example_settings
):
    before = (example_model_directory / "inventory.json").read_bytes()
    result = run_command(
        *(part.format(model=example_model_directory, settings=example_settings) for part in arguments), status=2
    )
    assert message in result.stderr
    assert not result.stdout
    assert (example_model_directory / "inventory.json").read_bytes() == before


def test_special_characters_round_trip_through_a_saved_model(tmp_path):
    ratings = [
        ("user", "item"),
        *((f"u{u}", f"{SPECIAL_TEXTS[u % 10]} {(u // 10 + n) % 6}") for u in range(200) for n in range(3)),
    ]
    items = [
        ("id", "title", "artist"),
        *((f"{text} {n}", f"{text}\x1b{n}", text) for text in SPECIAL_TEXTS for n in range(6)),
    ]
    for name, rows in (("ratings", ratings), ("items", items)):
        with open(tmp_path / f"{name}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    run_command(
        "import",
        f"--ratings=music={tmp_path}/ratings.csv",
        f"--items=music={tmp_path}/items.csv",
        "-o",
        tmp_path / "kb",
    )
    run_command("learn", tmp_path / "kb" / "settings.pl", "-o", tmp_path / "model")
    before = run_command("recommend", tmp_path / "model", "--all", "--format", "csv", "-n", 1).stdout
    shutil.rmtree(tmp_path / "kb")
    command = [sys.executable, "-m", "logicrec", "recommend", tmp_path / "model", "--all", "--format", "csv", "-n", "1"]
    plain_locale = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert subprocess.check_output(command, env=plain_locale).decode() == before
    assert "\x1b" not in before
    item_ids = [row["item_id"][:-2] for row in csv.DictReader(io.StringIO(before))][:10]
    assert item_ids == [f"'{text}" if text == "=1+1" else text for text in SPECIAL_TEXTS]
    for user, text in enumerate(SPECIAL_TEXTS):
        arguments = (tmp_path / "model", "--user", f"u{user}", "--item", f"{text} 3")
        explained = json.loads(run_command("explain", *arguments, "--format", "json").stdout)
        assert explained["title"] == f"{text}\x1b3"
        answers = run_stock_problog(run_command("explain", *arguments, "--format", "problog").stdout)
        assert list(answers.values()) == pytest.approx([explained["probability"]], rel=1e-6)
        assert "\x1b" not in run_command("explain", *arguments).stdout


def test_help_imports_no_numpy_and_rule_models_no_torch(example_model_directory):
    def list_imports(*arguments):
        process = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "logicrec", *arguments], capture_output=True, text=True
        )
        assert process.returncode == 0
        return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}

    assert "numpy" not in list_imports("--help") | list_imports("recommend", "--help")
    assert "torch" not in list_imports("recommend", example_model_directory, "--user", "u17")


def test_example_tables_match_their_generator(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "generate.py", tmp_path], check=True)
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {
        p.name: p.read_bytes() for p in EXAMPLE.glob("*.csv")
    }
