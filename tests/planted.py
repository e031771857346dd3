"""Generated ratings with a planted order, for the tests of the neural models."""

import numpy as np
import pandas as pd

from logicrec import KnowledgeBase
from logicrec.api.training import build_training_catalog

ITEM_COUNT = 30
DAY, START = 86_400, 1_600_000_000


def generate_walks(users=300, length=8, items=ITEM_COUNT):
    """Return ratings of `users` random walks over `items`: a like is followed by item + 1, a dislike by item + 7."""
    generator, rows = np.random.default_rng(0), []
    for user in range(users):
        item = generator.integers(items)
        for time in range(length):
            liked = generator.random() < 0.85
            rows.append((f"u{user}", f"i{item}", 5 if liked else 1, time))
            item = (item + (1 if liked else 7)) % items
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])
    return table.drop_duplicates(["user_id", "item_id"])


def build_attributed_knowledge_base(table):
    """Return a knowledge base of the ratings `table`, with one item attribute and one user attribute."""
    items, users = table[["item_id"]].drop_duplicates(), table[["user_id"]].drop_duplicates()
    items = items.assign(genre=[f"g{int(text[1:]) % 3}" for text in items["item_id"]])
    users = users.assign(town=[f"t{int(text[1:]) % 2}" for text in users["user_id"]])
    return KnowledgeBase.from_frames({"film": table}, {"film": items}, users)


def build_attributed_catalog(table):
    """Return the training catalog of `build_attributed_knowledge_base(table)`."""
    return build_training_catalog(build_attributed_knowledge_base(table), None)[0]


def build_two_domain_catalog(users=60, items=ITEM_COUNT):
    """Return interleaved ratings of films and books, with attributes, and one film that has a single rater."""
    film = pd.concat([generate_walks(users, items=items), generate_walks(1, 1).assign(item_id=f"i{items}")])
    book = generate_walks(users, 3, items).assign(timestamp=lambda table: table["timestamp"] + 0.5)
    attributes = pd.DataFrame(
        {"item_id": [f"i{n}" for n in range(items)], "genre": [f"g{n % 3}" for n in range(items)]}
    )
    towns = pd.DataFrame({"user_id": [f"u{n}" for n in range(users)], "town": [f"t{n % 2}" for n in range(users)]})
    return build_training_catalog(
        KnowledgeBase.from_frames({"film": film, "book": book}, {"film": attributes}, towns), None
    )[0]


def generate_shop_log(user_count=100, day_count=70):
    """Return dated purchases and views. A longer `day_count` continues the same log.

    Each user buys one staple repeatedly, and sometimes changes it. Item `new{w}` sells in weeks `w - 1` and `w`.
    Most views of a gift are followed by its purchase four days later.
    """
    generator, rows, staples = np.random.default_rng(0), [], np.arange(user_count) % 20
    for day in range(day_count):
        for user in np.flatnonzero(generator.random(user_count) < 0.15):
            time = START + day * DAY + int(generator.integers(DAY))
            staples[user] = generator.integers(20) if generator.random() < 0.15 else staples[user]
            rows.append((f"u{user}", f"staple{staples[user]}", "purchase", time))
            if generator.random() < 0.5:
                rows.append((f"u{user}", f"new{day // 7 + generator.integers(2)}", "purchase", time))
            if generator.random() < 0.5:
                gift = f"gift{generator.integers(20)}"
                rows.append((f"u{user}", gift, "view", time))
                rows += [(f"u{user}", gift, "purchase", time + 4 * DAY)] * (generator.random() < 0.8)
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "event", "timestamp"])
    return table[table.timestamp < START + day_count * DAY].sort_values("timestamp", kind="stable")
