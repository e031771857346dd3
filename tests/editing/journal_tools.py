"""Commands and queries for the tests that run in the fixture `work_directory`."""

import pandas as pd

import logicrec as lr
from logicrec.model.privacy import get_unfiltered_facts
from tests.editing.interleavings import read_rows
from tests.editing.steering_tools import read_directory_files

VETO = "\\+likeMusic(U,I) :- soldOut(I)."
LEARN = "learn", "kb/settings.pl", "-o", "model", "--time-limit", 0
TRAIN = "train", "kb/settings.pl", "-o", "model", "--epochs", 1, "--dimension", 8, "--device", "cpu"
IMPORT = "import", "--ratings", "music=ratings.csv", "--items", "music=items.csv", "--users", "users.csv", "-o", "kb"


def load_facts(name):
    return get_unfiltered_facts(lr.load(name).kb) if name == "model" else lr.KnowledgeBase.load(f"{name}/settings.pl")


def get_ratings(name, user, predicate="likeMusic"):
    return {
        item: probability for rater, item, probability in read_rows(load_facts(name), predicate, 2) if rater == user
    }


def list_items(user="u3"):
    return {item.item_id for item in lr.load("model").recommend(user, 100, include_seen=True)}


def get_min_support():
    return load_facts("model").settings.options.get("min_support")


def find_files_with(text, *directories):
    return [
        name
        for directory in directories
        for name, data in read_directory_files(directory).items()
        if text.encode() in data
    ]


def update_rating(*row, directories=("model", "kb"), **options):
    ratings = pd.DataFrame([row], columns=["user", "item", "rating", "time"][: len(row)])
    return lr.update(*directories, ratings=ratings, **options)
