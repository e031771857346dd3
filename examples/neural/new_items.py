"""Recommend items that nobody has rated, with neural predicates that read titles.

    python examples/neural/new_items.py
    python examples/neural/new_items.py --ratings ratings.csv --items items.csv [--columns title year genre]

Without files, the books and their readers are generated. The items file needs the id in its first column, and a column
`title`; `--columns` adds the words of others to it. A fifth of the items lose all their ratings before training, and
the lists are scored on those ratings.
"""

import argparse
import random
import re
from collections import Counter

import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import nn

import logicrec as lr
from logicrec.importing.ratings import read_ratings
from logicrec.tables.reader import read_table

RULES = """
nn(alike, [Known, Title]) :: alike(Known, Title).
nn(appeal, [Title]) :: appealing(Title).

t(0.5)::because(User, Title, Item) :- liked(User, Item), alike(tensor(title(Item)), Title).
likes(User, Title) :- because(User, Title, _).
t(0.5)::likes(User, Title) :- appealing(Title).
"""
THEMES = """dragon wizard sword quest spell throne elf rune tower prophecy goblin oracle
murder detective alibi witness clue poison verdict suspect heist motive ransom inquest
galaxy rocket orbit android comet planet nebula starship colony robot asteroid signal
kiss wedding heart promise letter summer waltz bride longing rose courtship vow
bread kitchen spice harvest supper oven noodle feast pantry orchard broth pastry
empire siege dynasty revolution treaty legion crusade pharaoh armada republic frontier exile
ocean voyage island harbour tide compass reef sailor storm lighthouse whale anchor
ghost crypt nightmare haunting curse shadow grave phantom scream cellar omen raven"""
HISTORY, LIST_LENGTH, WORDS = 8, 10, 20


def generate_books():
    """Return titles by item and liked items by user. Each user prefers two themes, which get four fifths of the
    likes.
    """
    themes = [line.split() for line in THEMES.splitlines()]
    forms = ["The {} and the {}", "{} of the Last {}", "A {} for the {}", "The Little {}", "Beyond the {}"]
    titles, theme_by_item = {}, {}
    while len(titles) < 800:
        theme = random.randrange(len(themes))
        title = random.choice(forms).format(*map(str.title, random.sample(themes[theme], 2)))
        if title not in titles.values():
            theme_by_item[f"b{len(titles)}"], titles[f"b{len(titles)}"] = theme, title
    likes = {}
    for user in range(300):
        favourites = random.sample(range(len(themes)), 2)
        weights = [12 if theme in favourites else 1 for theme in theme_by_item.values()]
        likes[f"u{user}"] = list(dict.fromkeys(random.choices(list(titles), weights, k=40)))
    return titles, likes


def read_titles_and_likes(ratings_path, items_path, column_names):
    """Return the text of `column_names` by item, and liked items by user, from the two files."""
    items, ratings, likes = read_table(items_path), read_ratings(ratings_path), {}
    columns = [name.lower() for name in items.names]
    if missing := [name for name in column_names if name.lower() not in columns]:
        raise lr.InputError(f"there is no column {missing[0]}, only {', '.join(items.names)}", items_path)
    cells = zip(*(items.get_texts(columns.index(name.lower())) for name in column_names), strict=True)
    titles = dict(zip(items.get_texts(0), map(" ".join, cells), strict=True))
    for user, item, rating in zip(ratings.users.to_list(), ratings.items.to_list(), ratings.probabilities, strict=True):
        if rating >= 0.8 and item in titles:
            likes.setdefault(user, {})[item] = None
    return titles, {user: list(liked) for user, liked in likes.items()}


def encode_titles(titles, rated):
    """Return `titles` as zero-padded rows of word indices, and the vocabulary size. A word needs two `rated` titles."""
    words = [re.findall(r"\w+", title.lower()) for title in titles]
    counts = Counter(word for item in rated for word in dict.fromkeys(words[item]))
    word_indices = {word: index for index, word in enumerate((w for w, count in counts.items() if count > 1), 1)}
    rows = [[word_indices[word] for word in title if word in word_indices][:WORDS] for title in words]
    width = max(1, *map(len, rows))
    return torch.tensor([row + [0] * (width - len(row)) for row in rows]), len(word_indices) + 1


class TitleSimilarity(nn.Module):
    def __init__(self, vocabulary_size):
        super().__init__()
        self.words = nn.EmbeddingBag(vocabulary_size, 16, mode="sum", padding_idx=0)
        self.words.weight.data *= 0.1
        self.bias = nn.Parameter(torch.tensor(-3.0))

    def forward(self, liked_title, title):
        return torch.sigmoid((self.words(liked_title) * self.words(title)).sum(-1) + self.bias)


def compute_precision(scores, relevant):
    return relevant.gather(1, scores.topk(LIST_LENGTH).indices).mean()


def main(options):
    random.seed(0)
    torch.manual_seed(0)
    titles, likes = (
        read_titles_and_likes(options.ratings, options.items, options.columns) if options.ratings else generate_books()
    )
    index_by_item, titles = {item: index for index, item in enumerate(titles)}, list(titles.values())
    shuffled = random.sample(range(len(titles)), len(titles))
    new, rated = shuffled[: len(titles) // 5], shuffled[len(titles) // 5 :]

    # A user's likes of rated items are split: some become facts, and the rules learn to predict the others.
    users, histories, targets, relevant, is_new = [], [], [], [], set(new)
    for user, liked in random.sample(list(likes.items()), len(likes)):
        liked = [index_by_item[item] for item in liked]
        rated_likes = [item for item in random.sample(liked, len(liked)) if item not in is_new]
        if len(rated_likes) > 1 and len(users) < options.users:
            size = min(HISTORY, len(rated_likes) // 2)
            users.append(user)
            histories.append(rated_likes[:size])
            targets.append(rated_likes[size:])
            relevant.append(torch.isin(torch.tensor(new), torch.tensor(liked)).float())
    if len(new) < LIST_LENGTH or not users:
        raise lr.InputError(f"this needs {5 * LIST_LENGTH} items, and users who like several of them")
    facts = "".join(f"liked({user},{item}).\n" for user, history in enumerate(histories) for item in history)

    words, vocabulary_size = encode_titles(titles, rated)
    appeal = nn.Sequential(
        nn.EmbeddingBag(vocabulary_size, 1, mode="sum", padding_idx=0), nn.Linear(1, 1), nn.Sigmoid()
    )
    nn.init.zeros_(appeal[0].weight)
    program = lr.NeuralProgram(
        RULES + facts, {"alike": TitleSimilarity(vocabulary_size), "appeal": appeal}, {"title": words}
    )
    optimizer = torch.optim.AdamW(program.parameters(), lr=0.02, weight_decay=0.1)
    truth = torch.tensor([1.0] * 8 + [0.0] * 24)
    for _ in range(options.steps):
        batch_users = random.choices(range(len(users)), k=16)
        items = [
            item for user in batch_users for item in random.choices(targets[user], k=8) + random.choices(rated, k=24)
        ]
        rows = torch.tensor(batch_users).repeat_interleave(len(truth))
        # Hiding words at random keeps the networks from knowing each rated item by its rarest word.
        masked_words = words[items] * (torch.rand(words[items].shape) > 0.3)
        loss = program.loss("likes(User, Title)", truth.repeat(len(batch_users)), User=rows, Title=masked_words)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    with torch.no_grad():
        scores = torch.stack([program("likes(User, Title)", User=u, Title=words[new]) for u in range(len(users))])
        best = [new[index] for index in scores[0].topk(5).indices]
        reasons = program.answers("because(0, Title, Item)", Title=words[best]).best()
    print(f"{users[0]!r} liked {', '.join(repr(titles[item]) for item in histories[0])}.\n\nNew for them:")
    for item, reason in zip(best, reasons, strict=True):
        print(f"  {titles[item]!r:45} most like {titles[reason]!r}")

    vectors = TfidfVectorizer().fit_transform(titles)
    overlap = torch.tensor((vectors @ vectors[new].T).toarray())
    by_overlap = torch.stack([overlap[history].sum(0) for history in histories])
    relevant, data = torch.stack(relevant), "your data" if options.ratings else "generated data"
    print(f"\nPrecision@{LIST_LENGTH} among {len(new)} items without ratings, for {len(users)} users ({data}):")
    print(f"  the program               {compute_precision(scores, relevant):.3f}")
    print(f"  its mean list, for all    {compute_precision(scores.mean(0).expand_as(scores), relevant):.3f}")
    print(f"  shared words, by TF-IDF   {compute_precision(by_overlap, relevant):.3f}")
    print(f"  chance                    {relevant.mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ratings", metavar="FILE")
    parser.add_argument("--items", metavar="FILE")
    parser.add_argument("--columns", nargs="+", default=["title"], help="the columns of the items file to read")
    parser.add_argument("--users", type=int, default=1000, help="the most users to draw")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    if bool(arguments.ratings) != bool(arguments.items):
        parser.error("--ratings and --items go together")
    try:
        main(arguments)
    except lr.InputError as error:
        parser.exit(2, f"{error}\n")
