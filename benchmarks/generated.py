"""Write generated ratings of music, movies and books, of any size, as CSV files for `logicrec import`.

    python benchmarks/generated.py RATINGS OUT_DIR [--seed 0]      # RATINGS as 200000, 2e6 or 20M

There is one user for 20 ratings and one item for 100, so 20 million ratings have 1 million users and 200,000 items.
Histories, popularity, creators and genres are long-tailed. Three rules are planted:

- same creator: after a like, the next item is often by the same creator;
- item to item: after a like, the next item is often that item's fixed successor;
- taste across domains: a user's taste names a genre in each domain, whose items they choose often and rate well.

Two things are there to hurt: the user `heavy` has one rating in 400 (50,000 of 20 million), and half of all items
have the format `digital`, which says nothing about likes.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

CREATOR_COLUMNS = {"music": "artist", "movie": "director", "book": "author"}
DOMAIN_SHARES = {"music": 0.3, "movie": 0.4, "book": 0.3}
HEAVY_USER = "heavy"
RATINGS_PER_USER, RATINGS_PER_ITEM, ITEMS_PER_CREATOR, HEAVY_SHARE = 20, 100, 6, 1 / 400
TASTES = 24
MIN_RATING_COUNT = 50_000
# How the next item is chosen. What is left over goes by popularity alone.
SUCCESSOR, SAME_CREATOR, USER_TASTE = 0.2, 0.25, 0.35
PLANTED_STAR_SHARES, RANDOM_STAR_SHARES = [0.01, 0.02, 0.07, 0.35, 0.55], [0.12, 0.16, 0.27, 0.27, 0.18]
FIRST_TIME, YEAR = 1_400_000_000, 365 * 86_400
ADJECTIVES = "Amber Broken Copper Distant Eastern Faded Gentle Hollow Idle Last Marble Narrow Pale Quiet Silver Winter"
NOUNS = "Anchor Bridge Canyon Dawn Engine Field Garden Harbour Island Journey Lantern Meadow Night Orchard River Tower"


@dataclass(frozen=True)
class Items:
    """Sorted by genre and then by creator, so that each genre and each creator is a range of items."""

    genre: np.ndarray
    creator: np.ndarray
    appeal: np.ndarray
    successor: np.ndarray

    def __len__(self):
        return len(self.genre)

    def draw_items(self, groups, group_values, random):
        """Draw one item by appeal from each of `group_values` of the sorted column `groups`."""
        total = np.concatenate([[0], np.cumsum(self.appeal)])
        edges = np.searchsorted(groups, np.arange(groups[-1] + 2))
        low, high = total[edges[group_values]], total[edges[group_values + 1]]
        indices = np.searchsorted(total, low + random.random(len(group_values)) * (high - low), "right") - 1
        return np.clip(indices, edges[group_values], edges[group_values + 1] - 1).astype(np.int32)


def draw_zipf(count, value_count, power, random):
    """Draw `count` integers below `value_count` by Zipf's law."""
    weights = (np.arange(value_count) + 3.0) ** -power
    return random.choice(value_count, count, p=weights / weights.sum())


def make_items(count, random):
    creators = max(TASTES, count // ITEMS_PER_CREATOR)
    creator_genres = np.sort(np.concatenate([np.arange(TASTES), draw_zipf(creators - TASTES, TASTES, 1.0, random)]))
    extra_creators = random.permutation(creators)[draw_zipf(count - creators, creators, 0.7, random)]
    creator = np.sort(np.concatenate([np.arange(creators), extra_creators]))
    appeal = random.permutation((np.arange(count) + 10.0) ** -1.1)
    # One cycle through all items, in rough order of appeal, so that successors do not flatten the long tail.
    cycle, successor = np.argsort(appeal * random.lognormal(0, 0.5, count)), np.empty(count, np.int32)
    successor[cycle] = np.roll(cycle, -1)
    return Items(creator_genres[creator], creator, appeal, successor)


def draw_histories(lengths, tastes, items, random):
    """User, item and stars, in order of user and time. A user may meet an item twice."""
    user = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    roll, count = random.random(len(user), np.float32), len(user)
    follows_taste = random.random(count, np.float32) < USER_TASTE / (1 - SUCCESSOR - SAME_CREATOR)
    follows = roll < SUCCESSOR + SAME_CREATOR
    follows[0] = False
    follows[1:] &= user[1:] == user[:-1]
    stars = np.where(
        follows | follows_taste,
        random.choice(np.arange(1, 6, dtype=np.int8), count, p=PLANTED_STAR_SHARES),
        random.choice(np.arange(1, 6, dtype=np.int8), count, p=RANDOM_STAR_SHARES),
    )
    follows[1:] &= stars[:-1] >= 4
    item = items.draw_items(np.zeros(len(items), int), np.zeros(count, np.int8), random)
    item[follows_taste] = items.draw_items(items.genre, tastes[user[follows_taste]], random)
    # All chains advance together, one step a turn.
    follows, step = np.append(follows, False), np.flatnonzero(~follows) + 1
    while len(step := step[follows[step]]):
        before = item[step - 1]
        by_creator = items.draw_items(items.creator, items.creator[before], random)
        item[step] = np.where(roll[step] < SUCCESSOR, items.successor[before], by_creator)
        step += 1
    return user, item, stars


def make_ratings(count, activity, tastes, items, random):
    """Exactly `count` ratings of different pairs: longer histories are drawn, and all cut at the same fraction."""
    surplus = 1.5
    while True:
        lengths = np.ceil(activity * (surplus * count / activity.sum())).astype(np.int64)
        user, item, stars = draw_histories(np.minimum(lengths, len(items) // 4), tastes, items, random)
        first_rows = np.sort(np.unique(user.astype(np.int64) * len(items) + item, return_index=True)[1])
        if len(first_rows) >= count:
            break
        surplus *= 1.5
    user, item, stars = user[first_rows], item[first_rows], stars[first_rows]
    lengths = np.bincount(user)
    fraction = (np.arange(len(user)) - (np.cumsum(lengths) - lengths)[user]) / lengths[user]
    selected = np.sort(np.argsort(fraction, kind="stable")[:count])
    return user[selected], item[selected], stars[selected]


def add_heavy_user(ratings, number, count, items, random):
    chosen = random.choice(len(items), count, replace=False, p=items.appeal / items.appeal.sum())
    heavy_ratings = np.full(count, number), chosen, random.choice(np.arange(1, 6), count, p=RANDOM_STAR_SHARES)
    return [
        np.concatenate([part, extra.astype(part.dtype)]) for part, extra in zip(ratings, heavy_ratings, strict=True)
    ]


def make_times(user, starts, random):
    """Rising within each user, over the two years from that user's start."""
    return starts[user] + (np.sort(user + random.random(len(user))) % 1 * 2 * YEAR).astype(np.int64)


def format_labels(prefix, numbers):
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def build_item_table(domain, ids, items, random):
    words = [pa.array(kind.split()).take(random.integers(0, 16, len(items))) for kind in (ADJECTIVES, NOUNS)]
    formats = np.where(random.permutation(len(items)) % 2, 1 + draw_zipf(len(items), 3, 1.0, random), 0)
    return pa.table(
        {
            "item_id": ids,
            "title": pc.binary_join_element_wise(*words, format_labels("", random.permutation(len(items)) + 1), " "),
            CREATOR_COLUMNS[domain]: format_labels(f"{CREATOR_COLUMNS[domain].title()} ", items.creator + 1),
            "genre": format_labels(f"{domain.title()} genre ", items.genre + 1),
            "format": pa.array(["digital", "standard", "deluxe", "boxed"]).take(formats),
        }
    ).take(random.permutation(len(items)))


def write_csv(table, path):
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def generate_tables(ratings, output_directory, seed=0):
    """Write the files into `output_directory`. The same size and seed give the same files."""
    if ratings < MIN_RATING_COUNT:
        raise ValueError(f"the smallest size is {MIN_RATING_COUNT:,} ratings")
    random, output_directory, users = np.random.default_rng(seed), Path(output_directory), ratings // RATINGS_PER_USER
    output_directory.mkdir(parents=True, exist_ok=True)
    user_ids = pa.concat_arrays([format_labels("u", np.arange(1, users)), pa.array([HEAVY_USER])])
    tastes = draw_zipf(users, TASTES, 1.0, random)
    starts = FIRST_TIME + random.integers(0, 8 * YEAR, users)
    activity = random.lognormal(0, 1.1, users - 1)
    main_domains = random.integers(0, len(DOMAIN_SHARES), users - 1)
    ages = pa.array(["under 25", "25 to 40", "over 40"]).take(random.integers(0, 3, users))
    countries = format_labels("Country ", 1 + draw_zipf(users, 60, 1.5, random))
    write_csv(pa.table({"user_id": user_ids, "age": ages, "country": countries}), output_directory / "users.csv")
    edges = np.cumsum([0, *DOMAIN_SHARES.values()])
    sizes = [np.diff(np.rint(edges * total)).astype(int) for total in (ratings, ratings * HEAVY_SHARE)]
    for number, (domain, count, heavy) in enumerate(zip(DOMAIN_SHARES, *sizes, strict=True)):
        items = make_items(count // RATINGS_PER_ITEM, random)
        is_active = (main_domains == number) | (random.random(users - 1) < 0.5)
        domain_activity = activity * random.lognormal(0, 0.5, users - 1) * is_active
        drawn = make_ratings(count - heavy, domain_activity, tastes, items, random)
        user, item, stars = add_heavy_user(drawn, users - 1, heavy, items, random)
        times = make_times(user, starts, random)
        order, ids = np.argsort(times, kind="stable"), format_labels(domain[:2], random.permutation(len(items)) + 1)
        columns = user_ids.take(user[order]), ids.take(item[order]), stars[order], times[order]
        write_csv(
            pa.table(columns, ["user_id", "item_id", "rating", "timestamp"]), output_directory / f"{domain}_ratings.csv"
        )
        write_csv(build_item_table(domain, ids, items, random), output_directory / f"{domain}_items.csv")


def list_import_arguments(directory):
    """Return the arguments of `logicrec import`, apart from `-o`, for the generated files in `directory`."""
    arguments = ["--users", f"{directory}/users.csv"]
    for domain in DOMAIN_SHARES:
        for table in ("ratings", "items"):
            arguments += [f"--{table}", f"{domain}={directory}/{domain}_{table}.csv"]
    return arguments


def parse_size(text):
    return round(float(text.upper().replace("M", "e6")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ratings", type=parse_size)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        generate_tables(arguments.ratings, arguments.directory, arguments.seed)
    except ValueError as error:
        parser.error(str(error))
    print("logicrec import", *list_import_arguments(arguments.directory), "-o", arguments.directory / "kb")


if __name__ == "__main__":
    main()
