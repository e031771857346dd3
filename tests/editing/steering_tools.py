"""Commands, fixtures and assertions that the tests of steering and live data share."""

import csv
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import logicrec as lr
from logicrec.cli import main
from tests.oracles import run_stock_problog

EXAMPLE = Path(__file__).parents[2] / "examples" / "three_domains"
DOMAINS = ("music", "movie", "book")


def run_cli(*arguments, expected_status=0):
    """Run `logicrec` with `arguments`, assert its exit code, and return its output."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expected_status, result.output
    return result.output


def copy_directory(directory, parent_directory):
    return Path(shutil.copytree(directory, parent_directory / directory.name))


def write_lines(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def read_directory_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def import_example(directory, row_filter=lambda name, row: True, domains=DOMAINS, extra_rows=None, **options):
    """Import the example's rows that pass `row_filter`, plus `extra_rows` by table name, and return the settings
    path.
    """
    directory.mkdir(exist_ok=True)
    for source in EXAMPLE.glob("*.csv"):
        header, *rows = csv.reader(source.read_text().splitlines())
        with open(directory / source.name, "w", newline="") as file:
            added_rows = [line.split(",") for line in (extra_rows or {}).get(source.stem, ())]
            csv.writer(file).writerows([header, *(row for row in rows if row_filter(source.stem, row)), *added_rows])
    ratings, items = ({name: directory / f"{name}_{part}.csv" for name in domains} for part in ("ratings", "items"))
    lr.import_tables(ratings=ratings, items=items, users=directory / "users.csv", output=directory / "kb", **options)
    return directory / "kb" / "settings.pl"


def load_rules_with_facts(model, settings):
    """Return a model built only from the rule text of `model` and the facts of `settings`."""
    return lr.load(write_lines(settings.parent.parent / "rules.pl", model.text), settings)


def assert_same_lists(model, expected_model, explain=True):
    users = sorted(model.catalog.users.texts)
    assert users == sorted(expected_model.catalog.users.texts)
    actual, expected = (
        recommender.recommend_all(5, target="music", users=users[::3], explain=explain)
        for recommender in (model, expected_model)
    )
    assert len(actual) > 100
    assert actual.probability.tolist() == pytest.approx(expected.probability.tolist(), rel=1e-6)
    assert actual.drop(columns="probability").equals(expected.drop(columns="probability"))


def assert_problog_agrees(model, user, item):
    (answer,) = run_stock_problog(model.export(user, item)).values()
    assert answer == pytest.approx(model.explain(user, item).probability, rel=1e-6, abs=1e-15)
