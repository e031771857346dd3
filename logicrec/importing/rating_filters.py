"""Selecting ratings: the latest of each user and item, the most active users, and minimum rating counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Floats, Mask, pack_pairs
from logicrec.common.errors import InputError, format_suggestion
from logicrec.importing.events import Events, match_repeated_keys
from logicrec.importing.ratings import Ratings
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import EncodedColumn


def find_latest_rows(ratings: Ratings) -> Mask:
    """Return a mask of the last rating of each user and item, by time and then by file order."""
    width = len(ratings.items.values) | 1
    # Narrow keys sort twice as fast.
    pairs: NDArray[Any] = ratings.users.codes.astype(
        np.int32 if len(ratings.users.values) * width < 2**31 else np.int64
    )
    pairs *= width
    pairs += ratings.items.codes
    latest = np.ones(len(pairs), bool)
    # Sorting every row by pair and time is slow, so most unique pairs are excluded first.
    rows = np.flatnonzero(match_repeated_keys(pairs))
    rows = rows[np.lexsort((pairs[rows],) if ratings.times is None else (ratings.times[rows], pairs[rows]))]
    latest[rows[:-1][pairs[rows[1:]] == pairs[rows[:-1]]]] = False
    return latest


def find_highest_ratings(ratings: Ratings, latest: Mask) -> tuple[Floats, Mask]:
    """Return for each row the highest rating of its user and item, and a mask of the pairs whose ratings differ.

    `latest` is the result of `find_latest_rows`.
    """
    highest, is_mixed = ratings.probabilities, np.zeros(len(ratings), bool)
    if latest.all() or highest.min() == highest.max():
        return highest, is_mixed
    pairs = pack_pairs(ratings.users.codes, ratings.items.codes)
    rows = np.flatnonzero(match_repeated_keys(pairs))
    groups, values = np.unique(pairs[rows], return_inverse=True)[1], highest[rows]
    maxima, minima, highest = np.zeros(len(rows)), np.ones(len(rows)), highest.copy()
    np.maximum.at(maxima, groups, values)
    np.minimum.at(minima, groups, values)
    highest[rows], is_mixed[rows] = maxima[groups], (minima < maxima)[groups]
    return highest, is_mixed


def unify_user_codes(domains: dict[str, Ratings]) -> None:
    """Re-encode the user columns of all `domains` in place with one shared list of ids."""
    all_users = EncodedColumn.concatenate([ratings.users for ratings in domains.values()])
    start = 0
    for ratings in domains.values():
        ratings.users = EncodedColumn(all_users.values, all_users.codes[start : start + len(ratings)])
        start += len(ratings)


def apply_count_filters(
    domains: dict[str, Ratings], latest: dict[str, Mask], options: ImportOptions
) -> dict[str, Mask]:
    """Return for each domain a mask of the rows that pass the filters in `options`. Only `latest` rows are counted.

    The top users are selected first. The minimum counts are then applied repeatedly until all of them hold.
    """
    masks = {name: np.ones(len(ratings), bool) for name, ratings in domains.items()}

    def count_ratings(name: str, cells: EncodedColumn) -> NDArray[Any]:
        return cells.take(masks[name] & latest[name]).count_values()

    if options.top_users:
        if options.top_users_of and options.top_users_of not in domains:
            hint = format_suggestion(options.top_users_of, domains)
            raise InputError(f"--top-users-of names {options.top_users_of}, which has no ratings{hint}")
        top_users = []
        for name in [options.top_users_of] if options.top_users_of else domains:
            activity = count_ratings(name, domains[name].users)
            top = np.argsort(-activity, kind="stable")[: options.top_users]
            top_users.append(top[activity[top] > 0])
        masks = {name: np.isin(ratings.users.codes, np.concatenate(top_users)) for name, ratings in domains.items()}
    previous_count = -1
    while previous_count != (previous_count := sum(int(rows.sum()) for rows in masks.values())):
        is_in_all_domains = np.all(
            [count_ratings(name, ratings.users) > 0 for name, ratings in domains.items()], axis=0
        )
        for name, ratings in domains.items():
            users = count_ratings(name, ratings.users) >= options.min_user_ratings
            items = count_ratings(name, ratings.items) >= options.min_item_ratings
            users &= is_in_all_domains | (not options.shared_users_only)
            masks[name] &= users[ratings.users.codes] & items[ratings.items.codes]
    return masks


def format_count_filters(options: ImportOptions) -> str:
    """Return the count filters in `options` as flags, such as `--min-user-ratings 5`."""
    flags = {
        f"--top-users {options.top_users}": options.top_users,
        f"--min-user-ratings {options.min_user_ratings}": options.min_user_ratings > 1,
        f"--min-item-ratings {options.min_item_ratings}": options.min_item_ratings > 1,
        "--shared-users-only": options.shared_users_only,
    }
    return " ".join(flag for flag, is_set in flags.items() if is_set)


def filter_events(events: Events, ratings: Ratings, options: ImportOptions) -> Events:
    """Return the `events` of the users and items that the count filters in `options` left in `ratings`."""
    is_kept = np.ones(len(events), bool)
    if options.top_users or options.shared_users_only or options.min_user_ratings > 1:
        is_kept &= events.texts["user"].match_rows(set(ratings.users.get_used_values()).__contains__)
    if options.min_item_ratings > 1:
        is_kept &= events.texts["item"].match_rows(set(ratings.items.get_used_values()).__contains__)
    return events.take(is_kept)
