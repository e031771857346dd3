"""The splits: which ratings each one hides from training, and which of those it tests."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from logicrec.common.arrays import Indices, Mask, pack_pairs
from logicrec.common.errors import InputError
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.histories import Histories
from logicrec.data.time_scale import EARLIEST_DATE
from logicrec.neural.query_model.validation import find_last_likes


@dataclass(frozen=True, eq=False)
class Holdout:
    """The result of a split: the histories that remain for training, and the rows of the likes to test."""

    remaining: Mapping[str, Histories]
    """The training histories of each domain from which ratings are hidden."""
    rows: Indices
    """The test likes, as ascending rows of the target's histories."""
    description: str
    is_next: bool = False
    """Whether a user's first row is the like that follows what remains of their history."""
    new_items: Mask | None = None
    """The items that lost all their ratings, where only these are ranked."""
    notes: list[str] = field(default_factory=list)
    cutoff: float | None = None
    """The time from which the events of all types are hidden too."""
    untested_count: int = 0
    """The held-out likes that are not in `rows`, because their user or item has no event before `cutoff`."""


def format_time(time: float) -> str:
    """Return a time in seconds as ISO 8601 text in UTC, or as a number if it is a position and no date."""
    return f"{np.datetime64(int(time), 's')}Z" if EARLIEST_DATE < time < 1e10 else f"time {time:g}"


def _partition_ratings(catalog: Catalog, domain: Domain, hidden: Mask) -> tuple[dict[str, Histories], Indices]:
    """Return the histories of `domain` without the `hidden` rows, and the hidden rows that are likes."""
    return {domain.name: domain.histories.filter_rows(~hidden)}, np.flatnonzero(
        hidden & catalog.is_liked(domain.histories)
    )


def _sample_mask(count: int, share: float, rng: Generator) -> Mask:
    """Return a mask that selects a random `share` of `count` elements: at least one, and never all."""
    return rng.permutation(count) < min(max(1, round(share * count)), count - 1)


def _split_last(catalog: Catalog, domain: Domain, _share: float, _rng: Generator) -> Holdout:
    """Hold out each user's last like in `domain` and their later ratings, unless the like is their first rating."""
    histories, rows = domain.histories, find_last_likes(catalog, domain.name, earliest=1)
    ends = histories.offsets[1:].copy()
    ends[histories.history_indices[rows]] = rows
    hidden = np.arange(len(histories.items)) >= ends[histories.history_indices]
    untimed = ["The ratings have no times, so the last is the last in the file."] * bool(
        np.isnan(histories.times).all()
    )
    description = "each user's last like is held out, with their later ratings in the domain"
    return Holdout(*_partition_ratings(catalog, domain, hidden), description, is_next=True, notes=untimed)


def _split_last_basket(catalog: Catalog, domain: Domain, _share: float, _rng: Generator) -> Holdout:
    histories, users = domain.histories, domain.histories.history_indices
    first_times, last_like_times = np.full(len(histories), np.inf), np.full(len(histories), np.nan)
    np.fmin.at(first_times, users, histories.times)
    is_candidate = catalog.is_liked(histories) & (histories.times > first_times[users])
    np.fmax.at(last_like_times, users[is_candidate], histories.times[is_candidate])
    hidden = histories.times >= last_like_times[users]
    description = "each user's last basket with a like is held out, with their later ratings in the domain"
    remaining, rows = _partition_ratings(catalog, domain, hidden)
    # A basket has no order, so the next like is defined only if every tested basket has one like.
    return Holdout(remaining, rows, description, is_next=bool(np.diff(users[rows]).all()))


def _split_by_time(catalog: Catalog, domain: Domain, share: float, _rng: Generator) -> Holdout:
    histories = domain.histories
    times = np.unique(histories.times[~np.isnan(histories.times)])
    if len(times) < 2:
        raise InputError(f"a time split needs ratings at different times, and {domain.predicate} has none")
    cutoff = max(float(np.nanquantile(histories.times, 1 - share, method="higher")), times[1])
    timed = {
        name: other_domain.histories
        for name, other_domain in catalog.domains.items()
        if not np.isnan(other_domain.histories.times).all()
    }
    notes = [f"The {name} ratings have no times, so they all stay." for name in catalog.domains if name not in timed]
    if untimed := sum(int(np.isnan(dated.times).sum()) for dated in timed.values()):
        notes.append(f"{untimed:,} ratings without a time are neither learned from nor tested.")
    return Holdout(
        {name: dated.filter_rows(dated.times < cutoff) for name, dated in timed.items()},
        np.flatnonzero((histories.times >= cutoff) & catalog.is_liked(histories)),
        f"all ratings from {format_time(cutoff)} on are held out, in every domain",
        is_next=True,
        notes=notes,
        cutoff=cutoff,
    )


def _include_later_repeats(histories: Histories, chosen: Mask) -> Mask:
    """Return the row mask `chosen`, extended to the later rows that have the same user and item."""
    _, pairs = np.unique(pack_pairs(histories.history_indices, histories.items), return_inverse=True)
    first = np.full(len(pairs), len(pairs))
    np.minimum.at(first, pairs[chosen], np.flatnonzero(chosen))
    return np.arange(len(pairs)) >= first[pairs]


def _split_randomly(catalog: Catalog, domain: Domain, share: float, rng: Generator) -> Holdout:
    """Hold out a random `share` of the ratings of `domain`, with their later repeats."""
    hidden = _include_later_repeats(domain.histories, _sample_mask(len(domain.histories.items), share, rng))
    return Holdout(*_partition_ratings(catalog, domain, hidden), f"a random {share:.0%} of the ratings is held out")


def _split_one_like(catalog: Catalog, domain: Domain, _share: float, rng: Generator) -> Holdout:
    """Hold out one random like, with its later repeats, of each user who has at least two ratings in `domain`."""
    histories = domain.histories
    rows = rng.permutation(
        np.flatnonzero(catalog.is_liked(histories) & (histories.lengths[histories.history_indices] > 1))
    )
    chosen = np.zeros(len(histories.items), bool)
    chosen[rows[np.unique(histories.history_indices[rows], return_index=True)[1]]] = True
    hidden = _include_later_repeats(histories, chosen)
    return Holdout(*_partition_ratings(catalog, domain, hidden), "one random like of each user is held out")


def _split_cold_users(catalog: Catalog, domain: Domain, share: float, rng: Generator) -> Holdout:
    """Hold out all ratings in `domain` of a random `share` of its users."""
    users = np.flatnonzero(domain.histories.lengths)
    hidden = np.isin(domain.histories.history_indices, users[_sample_mask(len(users), share, rng)])
    description = f"{share:.0%} of the users lose all their {domain.name} ratings"
    return Holdout(*_partition_ratings(catalog, domain, hidden), description, is_next=True)


def _split_cold_items(catalog: Catalog, domain: Domain, share: float, rng: Generator) -> Holdout:
    """Hold out all ratings of a random `share` of the rated items with attributes; raise `InputError` if none exist."""
    described = np.concatenate([np.zeros(0, np.int32), *(attribute.entity_indices for attribute in domain.attributes)])
    items, new = np.intersect1d(described, domain.histories.items), np.zeros(len(domain.items), bool)
    if not len(items):
        raise InputError(f"an item without ratings is known by its attributes, and no {domain.name} item has any")
    new[items[_sample_mask(len(items), share, rng)]] = True
    description = f"{share:.0%} of the items with attributes lose all their ratings, and only these are ranked"
    return Holdout(*_partition_ratings(catalog, domain, new[domain.histories.items]), description, new_items=new)


SPLITS: dict[str, Callable[[Catalog, Domain, float, Generator], Holdout]] = {
    "last": _split_last,
    "last-basket": _split_last_basket,
    "time": _split_by_time,
    "random": _split_randomly,
    "random-one": _split_one_like,
    "cold-users": _split_cold_users,
    "cold-items": _split_cold_items,
}
