"""The generated shop example, and the comparison of imported and updated facts."""

from collections import Counter
from pathlib import Path

import logicrec as lr
from logicrec.logic.declarations import DECLARATIONS
from logicrec.model.privacy import get_unfiltered_facts

SHOP = Path(__file__).parents[2] / "examples" / "shop"
TODAY = SHOP / "today" / "2026-04-12.csv"


def import_shop(output_directory, *extra_tables):
    ratings, items = {"product": [SHOP / "exports", *extra_tables]}, {"product": SHOP / "products.csv"}
    lr.import_tables(ratings, items, output=output_directory, repeats=True, exclude_items="POSTAGE")


def count_facts(source):
    """Return each fact of a knowledge base or a directory, as its name, arguments and probability, with its count."""
    if not isinstance(source, lr.KnowledgeBase):
        is_model = Path(source, "manifest.json").exists()
        source = (
            get_unfiltered_facts(lr.load(source).kb) if is_model else lr.KnowledgeBase.load(f"{source}/settings.pl")
        )
    return Counter(
        (predicate.name, *(text.removesuffix(".0") for text in row), round(probability, 9))
        for predicate, relation in source.relations.items()
        if predicate not in DECLARATIONS
        for *row, probability in zip(
            *map(source.symbols.to_texts, relation.columns), relation.weights.tolist(), strict=True
        )
    )


def list_rows(source, name):
    """Return the sorted arguments of the facts called `name`."""
    return sorted(fact[1:-1] for fact in count_facts(source).elements() if fact[0] == name)
