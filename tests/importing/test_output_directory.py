"""The directory that `logicrec import` writes."""

import os
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner
from problog import get_evaluatable
from problog.program import PrologFile

import logicrec
from logicrec.cli import main
from logicrec.data.catalog_builder import build_catalog
from logicrec.data.problog_writer import format_fact_lines
from logicrec.logic.constants import decode_constant
from logicrec.logic.terms import Predicate

SPECIAL_TEXTS = [
    "Don't Stop",
    "AC/DC",
    "周杰伦",
    "a\\b",
    "x). evil(y",
    "a'). evil(",
    "end\\",
    "<script>",
    "=1+1",
    "[bold]",
]


def format_relations(kb):
    return {p: list(format_fact_lines(kb.symbols, p, relation)) for p, relation in kb.relations.items()}


@pytest.mark.parametrize("times", [[3, 1, -2], [1700000000123, 1700000000000, 1700000001500], [0, 1e-7, 2.5]])
@pytest.mark.parametrize("repeats", [False, True])
def test_the_files_load_as_the_frames_do(tmp_path, times, repeats):
    music_columns = {
        "user": ["é", 7, 7],
        "item": ["007", 7, 7],
        "rating": [4.5, 5, 1],
        "time": times,
        "mood": ["a", "", "b"],
    }
    tables = {
        "ratings": {"music": pd.DataFrame(music_columns), "video games": pd.DataFrame({"user": [7], "item": ["x"]})},
        "items": {"music": pd.DataFrame({"id": ["007", "8"], "title": ["a\nb", ""], "genre": ["sci-fi|1996", ""]})},
        "users": pd.DataFrame({"id": [7], "age": [30]}),
    }
    options = {"context": "mood", "repeats": repeats, "scale": {"music": "-5..5"}, "threshold": 0.7}
    logicrec.import_tables(**tables, output=tmp_path / "kb", **options)
    loaded = logicrec.KnowledgeBase.load(tmp_path / "kb/settings.pl")
    direct = logicrec.KnowledgeBase.from_frames(**tables, **options)
    assert format_relations(loaded) == format_relations(direct)
    assert loaded.settings.types == direct.settings.types
    assert loaded.settings.options == direct.settings.options
    assert loaded.settings.options["music_scale"] == "-5..5"
    catalog = build_catalog(loaded)
    assert (list(catalog.domains), catalog.threshold, catalog.repeats) == (["music", "videoGames"], 0.7, repeats)


def test_special_characters_round_trip_in_an_ascii_locale_and_in_stock_problog(tmp_path):
    pd.DataFrame({"user": "u", "item": SPECIAL_TEXTS, "rating": 4, "mood": "m"}).to_csv(tmp_path / "r.csv", index=False)
    pd.DataFrame({"id": SPECIAL_TEXTS, "title": SPECIAL_TEXTS, "artist": SPECIAL_TEXTS}).to_csv(
        tmp_path / "i.csv", index=False
    )
    command = ["import", "--ratings", "music=r.csv", "--items", "music=i.csv", "--context", "mood", "-o", "my kb"]
    locale = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-m", "logicrec", *command], cwd=tmp_path, env=locale, check=True)
    settings = tmp_path / "my kb/settings.pl"
    kb = logicrec.KnowledgeBase.load(settings)
    for name in ("musicTitle", "musicArtist"):
        assert [kb.symbols.to_texts(column) for column in kb.relations[Predicate(name, 2)].columns] == [
            SPECIAL_TEXTS
        ] * 2
    with settings.open("a") as file:
        file.write("fan(A) :- likeMusic(u,I), musicArtist(I,A).\nquery(fan(A)).\n")
    answers = get_evaluatable().create_from(PrologFile(str(settings))).evaluate()
    assert {decode_constant(str(term.args[0])): p for term, p in answers.items()} == pytest.approx(
        dict.fromkeys(SPECIAL_TEXTS, 0.8)
    )


def run_import(*arguments):
    return CliRunner().invoke(main, ["import", *map(str, arguments)])


def test_the_summary(write_table, tmp_path):
    music_path, book_path = write_table("a,x,10,1 / a,x,8,2 / b,x,3,1", "a=b.csv"), write_table("user,item / a,1 / c,2")
    result = run_import("--ratings", f"music={music_path}", "--ratings", f"book={book_path}", "-o", tmp_path / "kb")
    assert result.exit_code == 0
    rows = [line.split() for line in result.stdout.splitlines()]
    assert rows[1:3] == [["music", "2", "1", "2", "1", "1"], ["book", "2", "2", "2", "2", "0"]]
    for part in ("Shared users, of 3: music & book 1", "music: ratings out of 10, so 8 is 0.8", "book: every row"):
        assert part in result.stdout
    assert (
        "Facts of item: likeItem/2"
        in run_import("--ratings", music_path, "--scale", "10", "-o", tmp_path / "kb").stdout
    )


def test_a_directory_with_foreign_files_is_rejected(write_table, tmp_path, monkeypatch):
    path = write_table("user,item / a,b")
    monkeypatch.chdir(tmp_path)
    result = run_import("--ratings", f"music={path}", "-o", ".")
    assert result.exit_code == 2
    assert path.name in result.stderr
    assert list(tmp_path.iterdir()) == [path]


def test_bad_input_and_user_edits_leave_the_directory_unchanged(write_table, tmp_path):
    good, directory = f"music={write_table('user,item / a,b')}", tmp_path / "kb"
    assert run_import("--ratings", good, "-o", directory).exit_code == 0
    before = {path: path.read_bytes() for path in directory.iterdir()}
    for bad in (
        ["--ratings", write_table("u,i1,5 / u,i2,x")],
        ["--ratings", "missing.csv"],
        ["--ratings", good, "--scale", "x"],
    ):
        assert run_import(*bad, "-o", directory).exit_code == 2
    assert "did you mean music" in run_import("--ratings", good, "--items", "musci=x.csv", "-o", directory).stderr
    assert {path: path.read_bytes() for path in directory.iterdir()} == before
    (directory / "settings.pl").write_text("% mine")
    assert run_import("--ratings", good, "-o", directory).exit_code == 2
    assert (directory / "settings.pl").read_text() == "% mine"
