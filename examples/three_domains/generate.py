"""Write the generated example data: 600 invented users who rate invented music, movies and books.

Usage: python generate.py [FOLDER]

Each user has a taste that spans the domains, returns to creators they like, follows series in order,
and sometimes tries a genre that is not theirs and dislikes it. The seed is fixed, so the files never change.
"""

import csv
import random
import sys
from datetime import date, timedelta
from pathlib import Path

CREATOR_COLUMNS = {"music": "artist", "movie": "director", "book": "author"}
TASTES = [
    {"music": "Country", "movie": "Western", "book": "History"},
    {"music": "Electronic", "movie": "Science Fiction", "book": "Computing"},
    {"music": "Jazz", "movie": "Film Noir", "book": "Crime"},
    {"music": "Folk", "movie": "Fantasy", "book": "Myths"},
    {"music": "Pop", "movie": "Comedy", "book": "Romance"},
    {"music": "Classical", "movie": "Documentary", "book": "Biography"},
]
ADJECTIVES = """Amber Broken Copper Distant Eastern Faded Gentle Hollow Idle Last Marble Narrow Open Pale Quiet
    Restless Silver Tidal Unseen Velvet Winter Young"""
NOUNS = """Anchor Bridge Canyon Dawn Engine Field Garden Harbour Island Journey Kite Lantern Meadow Night Orchard
    Prairie River Signal Tower Valley Window Year"""
COLLECTIVES = {"music": "Band", "movie": "Studio", "book": "Workshop"}
AGES = ["under 25", "25 to 40", "over 40"]
USERS, CREATORS_PER_GENRE, WORKS_PER_CREATOR = 600, 5, 5


def make_items(domain: str, rng: random.Random) -> list[dict[str, str]]:
    names = [f"{adjective} {noun}" for adjective in ADJECTIVES.split() for noun in NOUNS.split()]
    rng.shuffle(names)
    items = []
    for taste in TASTES:
        for _ in range(CREATORS_PER_GENRE):
            creator, series = f"{names.pop()} {COLLECTIVES[domain]}", names.pop()
            titles = [series, f"{series} II", *(names.pop() for _ in range(WORKS_PER_CREATOR - 2))]
            items += [{"title": title, CREATOR_COLUMNS[domain]: creator, "genre": taste[domain]} for title in titles]
    numbers = rng.sample(range(1, len(items) + 1), len(items))
    return [{"item_id": f"{domain[:2]}{number}", **item} for number, item in zip(numbers, items, strict=True)]


def make_history(taste: int, appeal: list[float], rng: random.Random) -> dict[int, int]:
    """Stars by item number, oldest first."""
    per_genre, stars, last = CREATORS_PER_GENRE * WORKS_PER_CREATOR, {}, None
    for _ in range(rng.randint(3, 14)):
        roll = rng.random()
        if last is not None and last % WORKS_PER_CREATOR == 0 and roll < 0.5:
            choices = [last + 1]
        elif last is not None and roll < 0.45:
            choices = [last - last % WORKS_PER_CREATOR + work for work in range(WORKS_PER_CREATOR)]
        else:
            choices = list(range(taste * per_genre, (taste + 1) * per_genre) if roll < 0.8 else range(len(appeal)))
        item = rng.choices(choices, [appeal[choice] for choice in choices])[0]
        if item not in stars:
            stars[item] = rng.choice([4, 5, 5] if item // per_genre == taste else [1, 2, 2, 3, 4])
            last = item if stars[item] >= 4 else None
    return stars


def write_csv(path: Path, rows: list[dict]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main(output_directory: Path) -> None:
    rng = random.Random(7)
    tastes = {f"u{number}": rng.randrange(len(TASTES)) for number in range(1, USERS + 1)}
    users = [
        {"user_id": user, "age": AGES[t % 3] if rng.random() < 0.6 else rng.choice(AGES)} for user, t in tastes.items()
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    write_csv(output_directory / "users.csv", users)
    for domain in CREATOR_COLUMNS:
        items, ratings = make_items(domain, rng), []
        appeal = [rng.lognormvariate(0, 0.8) for _ in items]
        for user, taste in tastes.items():
            day = date(2020, 1, 1) + timedelta(rng.randrange(700))
            for item, stars in make_history(taste, appeal, rng).items() if rng.random() < 0.8 else ():
                day += timedelta(rng.randint(1, 40))
                ratings.append({"user_id": user, "item_id": items[item]["item_id"], "rating": stars, "date": day})
        write_csv(output_directory / f"{domain}_items.csv", items)
        write_csv(output_directory / f"{domain}_ratings.csv", ratings)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
