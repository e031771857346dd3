"""Write the generated exports of an invented tea and coffee shop: 150 customers, 48 products and six weeks.

Usage: python generate.py [OUTPUT_DIRECTORY]

Each customer prefers one category, views products before ordering, reorders consumables, and sometimes returns an
order line some days later. The seed is fixed, so the files never change.
"""

import csv
import random
import sys
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

CATEGORIES = {
    "Tea": ("Leaf Tea", "Teapot"),
    "Coffee": ("Coffee Beans", "Grinder"),
    "Cocoa": ("Cocoa Powder", "Milk Whisk"),
    "Baking": ("Flour Mix", "Cake Tin"),
}
"""The consumable and the equipment of each category."""
RANGES = ("Amber", "Copper", "Harbour", "Meadow", "Orchard", "Winter")
CUSTOMER_COUNT, DAY_COUNT, FIRST_DAY = 150, 42, datetime(2026, 3, 2)
HEADER = ("time", "customer_id", "event", "sku", "order_id", "quantity")


def generate_products(rng: random.Random) -> list[tuple[str, str, str, str]]:
    """Return the SKU, title, category and price of each product. Consumables have even indices."""
    kinds = [(category, name, noun) for category, nouns in CATEGORIES.items() for name in RANGES for noun in nouns]
    return [
        (
            f"P{101 + index}",
            f"{name} {noun}",
            category,
            f"{rng.randint(15, 60) if index % 2 else rng.randint(3, 14)}.90",
        )
        for index, (category, name, noun) in enumerate(kinds)
    ]


def generate_events(rng: random.Random, skus: list[str]) -> dict[int, list[tuple[object, ...]]]:
    """Return the rows of each day, by the day's index."""
    rows: dict[int, list[tuple[object, ...]]] = defaultdict(list)
    category_size, order_number = len(skus) // len(CATEGORIES), 5000
    for customer in (f"c{number}" for number in range(1, CUSTOMER_COUNT + 1)):
        start = rng.randrange(len(CATEGORIES)) * category_size
        staple = start + 2 * rng.randrange(len(RANGES))
        for day in sorted(rng.sample(range(DAY_COUNT), rng.randint(2, 6))):
            time = FIRST_DAY + timedelta(days=day, hours=rng.randint(8, 20), minutes=rng.randrange(60))
            viewed = [*rng.sample(range(start, start + category_size), 2), rng.randrange(len(skus))]
            rows[day] += [
                (time + timedelta(minutes=step), customer, "view", skus[index], "", "")
                for step, index in enumerate(viewed)
            ]
            order_number += 1
            for index in sorted(index for index in {staple, *viewed[:2]} if rng.random() < 0.45):
                line = (skus[index], order_number, 1 if index % 2 else rng.randint(1, 3))
                rows[day].append((time + timedelta(minutes=5), customer, "purchase", *line))
                if index % 2 and rng.random() < 0.2:
                    delay = rng.randint(2, 9)
                    rows[day + delay].append((time + timedelta(days=delay), customer, "return", *line))
            if rows[day][-1][2] == "purchase":
                rows[day].append((time + timedelta(minutes=5), customer, "purchase", "POSTAGE", order_number, 1))
    return rows


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write `header` and `rows` to the CSV file `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def write_exports(output_directory: Path) -> None:
    """Write the products, the events of the past days, and the last day's events and stock."""
    rng = random.Random(7)
    products = generate_products(rng)
    write_table(output_directory / "products.csv", ("sku", "title", "category", "price"), products)
    rows = generate_events(rng, [sku for sku, *_ in products])
    # One file for the first five weeks keeps the example small.
    first_daily_export = DAY_COUNT - 7
    files = {"exports/2026-03-02_to_04-05.csv": range(first_daily_export)}
    for day in range(first_daily_export, DAY_COUNT):
        directory = "today" if day == DAY_COUNT - 1 else "exports"
        files[f"{directory}/{FIRST_DAY + timedelta(days=day):%Y-%m-%d}.csv"] = range(day, day + 1)
    for name, days in files.items():
        write_table(
            output_directory / name,
            HEADER,
            sorted((row for day in days for row in rows[day]), key=lambda row: str(row[0])),
        )
    stock = [
        (sku, f"{float(price) - 2 * (rng.random() < 0.2):.2f}", 0 if rng.random() < 0.15 else rng.randint(1, 80))
        for sku, _, _, price in products
    ]
    write_table(output_directory / "today" / "stock.csv", ("sku", "price", "stock"), stock)
    write_table(output_directory / "today" / "sold_out.csv", ("sku",), [[sku] for sku, _, count in stock if not count])


if __name__ == "__main__":
    write_exports(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
