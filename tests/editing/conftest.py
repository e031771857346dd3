import shutil
from contextlib import chdir

import pytest

import logicrec as lr
from tests.editing.journal_tools import IMPORT, LEARN
from tests.editing.shop_tools import import_shop
from tests.editing.steering_tools import run_cli, write_lines
from tests.model.make_format1 import generate_tables


@pytest.fixture(scope="session")
def work_directory_template(tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("template")):
        ratings, items = generate_tables(40, 5)
        ratings.to_csv("ratings.csv", index=False)
        items.to_csv("items.csv", index=False)
        write_lines(directory / "users.csv", "user,age", "u17,young", "u2,old", "u3,old")
        run_cli(*IMPORT)
        run_cli(*LEARN)
    return directory


@pytest.fixture
def work_directory(work_directory_template, tmp_path, monkeypatch):
    """The working directory, with generated tables, their import `kb`, and `model`."""
    monkeypatch.chdir(shutil.copytree(work_directory_template, tmp_path, dirs_exist_ok=True))
    return tmp_path


@pytest.fixture(scope="session")
def shop_template(tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("shop")):
        import_shop("kb")
        run_cli(*LEARN)
    return directory


@pytest.fixture
def shop_directory(shop_template, tmp_path, monkeypatch):
    """The working directory, with the import `kb` of the shop example's past exports, and `model`."""
    monkeypatch.chdir(shutil.copytree(shop_template, tmp_path, dirs_exist_ok=True))
    return tmp_path


@pytest.fixture(scope="session")
def shop_recommender(shop_template):
    return lr.load(shop_template / "model")
