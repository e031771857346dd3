"""The protocol of the logic-query paper: leave one out, and rank it against 100 sampled items."""

from dataclasses import dataclass, replace

import numpy as np

from logicrec.common.arrays import Indices
from logicrec.common.errors import InputError
from logicrec.data.catalog import Catalog
from logicrec.model.scorer import SCORES_PER_BLOCK, Scorer
from logicrec.neural.query_model.validation import HeldOut, find_last_likes, hold_out_likes

MIN_TRAINING_RATINGS = 5
NEGATIVE_COUNT = 100
METRICS = ("N@5", "N@10", "HR@5", "HR@10")


@dataclass(frozen=True, eq=False)
class PaperSplit:
    """The training catalog, and each user's validation like and test like with their sampled negatives."""

    train: Catalog
    validation: HeldOut
    test: HeldOut
    """Its histories hold the validation item, though `train` does not."""


def split_as_in_paper(catalog: Catalog, target: str, seed: int = 0) -> PaperSplit:
    """Split `target`: each user's first five ratings train, their last later like tests, and the one before it
    validates.

    Raises:
        InputError: If no user has two such likes, or a user has too few items to sample negatives from.
    """
    domain = catalog.get_domain(target)
    rest, test = hold_out_likes(catalog, domain.name, find_last_likes(catalog, domain.name, MIN_TRAINING_RATINGS))
    train, validation = hold_out_likes(rest, domain.name, find_last_likes(rest, domain.name, MIN_TRAINING_RATINGS))
    if not len(validation):
        raise InputError(
            f"the paper's protocol needs users with two likes after their first {MIN_TRAINING_RATINGS} ratings"
        )
    generator = np.random.default_rng(seed)
    return PaperSplit(
        train,
        *(
            replace(held_out, negatives=_sample_negatives(catalog, held_out, generator))
            for held_out in (validation, test)
        ),
    )


def _sample_negatives(catalog: Catalog, held_out: HeldOut, generator: np.random.Generator) -> Indices:
    """Return `NEGATIVE_COUNT` distinct items for each query: items that someone rated, and that its user did not
    like.
    """
    histories = catalog.domains[held_out.target].histories
    pool, likes = np.unique(histories.items), histories.filter_rows(catalog.is_liked(histories))
    in_pool = np.searchsorted(pool, likes.items)
    negatives = np.empty((len(held_out), NEGATIVE_COUNT), np.int64)
    for row, user in enumerate(held_out.queries.users.tolist()):
        liked = np.unique(in_pool[likes.offsets[user] : likes.offsets[user + 1]])
        if len(pool) - len(liked) < NEGATIVE_COUNT:
            raise InputError(
                f"the paper's protocol needs {NEGATIVE_COUNT} items that a user does not like, "
                f"and for user {catalog.users.get_text(user)} there are {len(pool) - len(liked)}"
            )
        ranks = generator.choice(len(pool) - len(liked), NEGATIVE_COUNT, replace=False)
        negatives[row] = pool[ranks + np.searchsorted(liked - np.arange(len(liked)), ranks, side="right")]
    return negatives


def compute_sampled_ranks(scorer: Scorer, held_out: HeldOut) -> Indices:
    """Return the rank, from 1, of each held-out item among its negatives. It loses ties, and rated negatives count."""
    domain, ranks = scorer.catalog.domains[held_out.target], []
    for part in held_out.iter_blocks(min(scorer.get_block_size(domain), max(1, SCORES_PER_BLOCK // len(domain.items)))):
        scores = np.take_along_axis(scorer.probabilities(part.queries, domain), part.candidates, axis=1)
        ranks.append((~(scores < scores[:, :1])).sum(axis=1))
    return np.concatenate(ranks)


def compute_paper_metrics(ranks: Indices) -> dict[str, float]:
    """Return NDCG and hit ratio at 5 and at 10 (the paper's equations 19 and 20), from the `ranks` of the test
    items.
    """
    gains = {"N": 1 / np.log2(ranks + 1), "HR": np.ones(len(ranks))}
    return {f"{name}@{k}": float(np.mean(gain * (ranks <= k))) for name, gain in gains.items() for k in (5, 10)}
