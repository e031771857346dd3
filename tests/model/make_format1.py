"""The script that wrote the fixtures of format 1, and the requests whose lists they record. The ratings are generated.

The fixtures are the output of commit 6232a29 and must never be regenerated with later code.
"""

import json
import random
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import logicrec as lr

FIXTURE_DIRECTORY = Path(__file__).with_name("format1")
MODEL, LISTS = FIXTURE_DIRECTORY / "model", FIXTURE_DIRECTORY / "lists.json"
REQUESTS = [{"user": "u1"}, {"user": "007"}, {"history": ["i3", "i4"]}]


def compute_lists(model):
    """Return the item ids and probabilities for each of `REQUESTS`."""
    return [{item.item_id: item.probability for item in model.recommend(n=5, **request)} for request in REQUESTS]


def extract_fixture(name, output_directory):
    """Unpack the fixture `name` into `output_directory`, and return its path and its expected lists."""
    shutil.unpack_archive(FIXTURE_DIRECTORY / f"{name}.tar.xz", output_directory, filter="data")
    return output_directory / name, json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())


def generate_tables(user_count, history_length):
    generator, users = random.Random(0), ["007", *(f"u{number}" for number in range(1, user_count))]
    rows = [
        (user, f"i{(start + step) % 24}", generator.choice((2, 4, 5, 5)), 1_600_000_000 + 86_400 * step + start)
        for user, start in ((user, generator.randrange(24)) for user in users)
        for step in range(history_length)
    ]
    items = [(f"i{number}", f"Café {number}", ("Jazz", "Folk", "Soul")[number // 8]) for number in range(24)]
    return (
        pd.DataFrame(rows, columns=["user", "item", "rating", "time"]),
        pd.DataFrame(items, columns=["item", "title", "genre"]),
    )


def write_steered_model():
    ratings, items = generate_tables(80, 5)
    kb = lr.KnowledgeBase.from_frames({"music": ratings}, {"music": items})
    model = lr.learn(kb).switched_off(2).with_private(items="i23")
    model.with_rules("0.5::\\+likeMusic(U,I) :- soldOut(I). soldOut(i5).").save(MODEL)
    LISTS.write_text(json.dumps(compute_lists(lr.load(MODEL)), indent=1) + "\n")


def write_archived_fixtures(scratch):
    ratings, items = generate_tables(400, 6)
    # Only the user u1 rates the items solo1 to solo3.
    exclusive = [("u1", f"solo{number}", 5, 1_500_000_000 + number) for number in (1, 2, 3)]
    ratings = pd.concat([ratings, pd.DataFrame(exclusive, columns=ratings.columns)])
    lr.import_tables(ratings={"music": ratings}, items={"music": items}, output=scratch / "imported")
    kb = lr.KnowledgeBase.load(scratch / "imported" / "settings.pl")
    lr.learn(kb).save(scratch / "rules")
    lr.learn(kb, min_support=5).save(scratch / "min_support")
    lr.train(kb, epochs=20, dimension=16).save(scratch / "neural")
    lr.train(kb, preset="paper", epochs=3, dimension=16).save(scratch / "paper")
    lr.learn(kb, neural={"network": scratch / "neural"}).save(scratch / "hybrid")

    added = pd.DataFrame([("ann", "i3", 5, 1_700_000_000), ("u1", "i9", 1, 1_700_000_001)], columns=ratings.columns)
    lr.update(scratch / "imported", ratings={"music": added}, facts=lr.KnowledgeBase.parse("soldOut(i6)."))
    lr.forget(["u2"], scratch / "imported")
    # The lists of the imported directory are those of fixed rules over its facts.
    shutil.copy(scratch / "rules" / "rules.pl", FIXTURE_DIRECTORY / "imported_rules.pl")
    models = {"imported": lr.load(FIXTURE_DIRECTORY / "imported_rules.pl", scratch / "imported" / "settings.pl")}

    ratings, items = generate_tables(10_000, 10)
    lr.learn(lr.KnowledgeBase.from_frames({"music": ratings}, {"music": items})).save(scratch / "indexed")
    models |= {
        name: lr.load(scratch / name) for name in ("rules", "min_support", "neural", "paper", "hybrid", "indexed")
    }
    for name, model in models.items():
        shutil.make_archive(str(FIXTURE_DIRECTORY / name), "xztar", scratch, name)
        (FIXTURE_DIRECTORY / f"{name}.json").write_text(json.dumps(compute_lists(model), indent=1) + "\n")


if __name__ == "__main__":
    if not MODEL.exists():
        write_steered_model()
    with TemporaryDirectory() as directory:
        write_archived_fixtures(Path(directory))
