"""Download Amazon Beauty and Sports as prepared for S3-Rec, and write the leave-last-out split that ranking.py reads.

    python benchmarks/download_sequences.py DIR
    python benchmarks/ranking.py --data DIR

The reviews were collected by Julian McAuley's group at UC San Diego and are offered for research. Each user's last item
is the test, unless no one has it in training. The published ids number items by first appearance, so they are shuffled.
"""

import argparse
import json
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd

SOURCE = "https://raw.githubusercontent.com/RUCAIBox/CIKM2020-S3Rec/master/data"
PUBLISHED_NAMES = {"beauty": "Beauty", "sports": "Sports_and_Outdoors"}


def download_text(url: str) -> str:
    with urlopen(url, timeout=60) as response:
        return response.read().decode()


def write_split(sequences: str, item_tags: dict[str, list[int]], output_directory: Path) -> None:
    """Write train.csv.gz, test.csv.gz and items.csv.gz. A line of `sequences` is a user and their items in order."""
    rows = [
        (f"u{user}", item, position, position == len(items))
        for user, *items in map(str.split, sequences.splitlines())
        for position, item in enumerate(items, 1)
    ]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "is_last"])
    shuffled = np.random.default_rng(0).permutation(events["item_id"].unique().tolist())
    new_ids = {str(item): f"i{index}" for index, item in enumerate(shuffled)}
    events["item_id"] = events["item_id"].map(new_ids)
    is_last = events.pop("is_last")
    train = events[~is_last]
    test = events.loc[is_last & events["item_id"].isin(train["item_id"]), ["user_id", "item_id"]]
    tags = [(new_id, "|".join(f"a{tag}" for tag in item_tags.get(item, ()))) for item, new_id in new_ids.items()]
    items = pd.DataFrame(tags, columns=["item_id", "tag"]).query("tag != ''")
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, table in {"train": train, "test": test, "items": items}.items():
        table.to_csv(output_directory / f"{name}.csv.gz", index=False)
    print(f"{output_directory}: {len(train):,} training events, {len(test):,} test users")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--source", default=SOURCE, help="the URL of the directory with the files, perhaps file://")
    arguments = parser.parse_args()
    for name, published_name in PUBLISHED_NAMES.items():
        url = f"{arguments.source}/{published_name}"
        item_tags = json.loads(download_text(f"{url}_item2attributes.json"))
        write_split(download_text(f"{url}.txt"), item_tags, arguments.output_directory / name)


if __name__ == "__main__":
    main()
