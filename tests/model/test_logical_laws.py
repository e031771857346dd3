"""Which laws of Boolean algebra each evaluator of query formulas keeps. docs/formulas.md has the same table."""

import numpy as np
import pandas as pd
import pytest
from planted import build_attributed_knowledge_base, generate_walks

import logicrec as lr
from logicrec.logic.formula import Neg, Pos

a, b, c = Pos("i3"), Pos("i4"), Neg("i9")
# Each law's two sides, and the evaluators that keep it.
LAWS = {
    "associativity of or": ((a | b) | c, a | (b | c), {"rules", "ordered rules", "default", "paper"}),
    "associativity of and": ((a & b) & c, a & (b & c), {"rules", "ordered rules", "default"}),
    "idempotence of or": (a | a | b, a | b, {"rules", "ordered rules", "default", "paper"}),
    "idempotence of and": ((a & a & b) | c, (a & b) | c, {"rules", "ordered rules", "default"}),
    "and distributes over or": (a & (b | c), (a & b) | (a & c), {"rules", "ordered rules", "default"}),
    "commutativity of and": ((a & b) | c, (b & a) | c, {"rules", "default"}),
    "commutativity of or": (a | b, b | a, {"rules"}),
    "absorption": (a | (a & b), a, set()),
    "or distributes over and": (a | (b & c), (a | b) & (a | c), set()),
}
RULES = """
0.1::likeFilm(U,I) :- filmGenre(I,_), likedFilm(U,J), filmGenre(J,_).
0.2::likeFilm(U,I) :- filmGenre(I,_), likedFilm(U,i3), likedFilm(U,i4).
"""
ORDERED_RULE = "0.3::likeFilm(U,I) :- lastLikedFilm(U,J), filmGenre(J,G), filmGenre(I,G).\n"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory, ratings = tmp_path_factory.mktemp("laws"), generate_walks(60)
    items = pd.DataFrame({"item_id": [f"i{n}" for n in range(30)], "genre": [f"g{n % 3}" for n in range(30)]})
    lr.import_tables({"film": ratings}, {"film": items}, output=directory / "kb")
    models = {
        name: lr.train(build_attributed_knowledge_base(ratings), preset=name, epochs=2, dimension=8)
        for name in ("default", "paper")
    }
    for name, text in {"rules": RULES, "ordered rules": RULES + ORDERED_RULE}.items():
        (directory / "rules.pl").write_text(text)
        models[name] = lr.load(directory / "rules.pl", directory / "kb" / "settings.pl")
    return models


def compute_relative_probabilities(model, formula):
    """Return the probabilities of items that no formula names. A softmax is renormalised over those items."""
    items = model.recommend(query=formula, n=30, deny=["i3", "i4", "i9"], explain=False)
    probabilities = np.array([item.probability for item in sorted(items, key=lambda item: item.item_id)])
    return probabilities / probabilities.sum() if model.scorer.kind == "neural" else probabilities


@pytest.mark.parametrize("law", LAWS)
def test_each_evaluator_keeps_exactly_its_laws(models, law):
    left, right, expected = LAWS[law]
    # The paper's model refuses a formula with a conjunction.
    names = [name for name in models if name != "paper" or (left.is_linear and right.is_linear)]
    sides = {name: [compute_relative_probabilities(models[name], side) for side in (left, right)] for name in names}
    assert {name for name in names if np.allclose(*sides[name], rtol=1e-5, atol=0)} == expected
