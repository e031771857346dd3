"""The audience of an item: the users who are most likely to like it within the horizon. It is for the operator only."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logicrec.common.arrays import Floats, Indices
from logicrec.common.errors import InputError
from logicrec.common.parallel import split_range
from logicrec.common.progress import track_progress
from logicrec.data.catalog import Domain, Queries
from logicrec.explain.render_text import format_percent, render_reason_lines
from logicrec.inference.top_k import select_top_items
from logicrec.model.scorer import SCORES_PER_BLOCK
from logicrec.recommend.query_builder import select_user_indices
from logicrec.recommend.ranker import RankingCache
from logicrec.recommend.rejected_items import find_rejected_items
from logicrec.recommend.results import Recommendation

_MAX_SPARSE_ITEM_COUNT = 16
"""For more items, scoring the whole catalog is faster than finding the groundings of each."""


@dataclass(frozen=True, slots=True)
class AudienceMember:
    """One user of an audience."""

    user_id: str
    item: Recommendation
    """The item as this user's own list has it: with the model's probability, its reasons and its vetoes."""
    return_probability: float | None
    """The probability that the user likes anything within the horizon; None if the model's probability needs none."""

    @property
    def probability(self) -> float:
        """The model's probability, times `return_probability` if there is one."""
        return self.item.probability * (self.return_probability or 1.0)

    def to_json(self) -> dict[str, Any]:
        """Return `user_id`, the probabilities, `reasons` and `vetoes` as a JSON-serializable dictionary."""
        item = self.item.to_json()
        return {
            "user_id": self.user_id,
            "probability": self.probability,
            "return_probability": self.return_probability,
            "reasons": item["reasons"],
            "vetoes": item["vetoes"],
        }


@dataclass
class Audience(Sequence[AudienceMember]):
    """The users for one item, by descending probability."""

    item_id: str
    title: str
    domain: str
    users: list[AudienceMember]

    def __getitem__(self, index: Any) -> Any:
        return self.users[index]

    def __len__(self) -> int:
        return len(self.users)

    def to_json(self) -> dict[str, Any]:
        """Return `item_id`, `domain`, `title` and `users` as a JSON-serializable dictionary."""
        users = [member.to_json() for member in self.users]
        return {"item_id": self.item_id, "domain": self.domain, "title": self.title, "users": users}

    def render_lines(self) -> Iterator[str]:
        """Yield the audience as lines of text for a terminal."""
        yield " ".join(f"users for {self.title} [{self.item_id}]".splitlines()) + ("" if self else ": no user passes")
        for rank, member in enumerate(self.users, 1):
            yield f"{rank:2}. {' '.join(member.user_id.splitlines()):60}  {format_percent(member.probability)}"
            yield from render_reason_lines(member.item, is_detailed=False)
            if member.return_probability:
                yield f"   x{member.return_probability:<4.2g}  The chance that this user returns within the horizon."


class AudienceRanker:
    """Finds the top `n` of the user ids `users` (default: all), less `exclude_users`, for items of `domain`.

    Raises:
        InputError: If `n` is not a positive integer.
    """

    def __init__(
        self,
        cache: RankingCache,
        domain: Domain,
        n: int,
        users: Iterable[object] | None = None,
        exclude_users: Iterable[object] | None = None,
        explain: bool = True,
    ) -> None:
        if not isinstance(n, int | np.integer) or n < 1:
            raise InputError(f"n must be an integer of at least 1; got {n!r}")
        self.scorer, self.domain, self.explain = cache.model.scorer, domain, explain
        catalog, windows = self.scorer.catalog, cache.get_time_windows(domain)
        excluded_users = select_user_indices(catalog, () if exclude_users is None else exclude_users)
        self.users = np.setdiff1d(select_user_indices(catalog, users), excluded_users)
        self.n = min(int(n), len(self.users))
        self.return_probabilities = np.ones(len(catalog.users))
        """1 for each user whose probabilities allow for absence already, or if there are no dates to estimate it."""
        if windows.is_dated:
            is_conditional = (windows.timeline.signals.lengths == 0) | (not self.scorer.is_for_horizon(domain))
            self.return_probabilities[is_conditional] = windows.return_probabilities[is_conditional]

    def generate_audiences(self, items: Indices) -> Iterator[Audience]:
        """Yield the audience of each of the item indices `items`. One pass over the users serves many items."""
        for group in split_range(len(items), 1 + SCORES_PER_BLOCK // (1 + self.n)):
            distinct_items, rows = np.unique(items[group], return_inverse=True)
            users, probabilities = self._rank_users(distinct_items)
            for item, row in zip(items[group].tolist(), rows, strict=True):
                pairs = zip(users[row].tolist(), probabilities[row].tolist(), strict=True)
                members = [self._build_member(user, item, probability) for user, probability in pairs if probability]
                yield Audience(self.domain.items.get_text(item), self.domain.get_title(item), self.domain.name, members)

    def _rank_users(self, items: Indices) -> tuple[Indices, Floats]:
        """Return the top user indices of each of the sorted `items`, and their probabilities, padded with 0."""
        users, scores = np.zeros((len(items), 0), np.int64), np.zeros((len(items), 0))
        is_sparse = len(items) <= _MAX_SPARSE_ITEM_COUNT
        max_block_size = 1 + SCORES_PER_BLOCK // (len(items) if is_sparse else len(self.domain.items))
        blocks = split_range(len(self.users), min(self.scorer.get_block_size(self.domain), max_block_size))
        for block in track_progress(blocks, f"Ranking users for {self.domain.name}", len(blocks)):
            queries = self.scorer.catalog.build_queries(self.users[block])
            if is_sparse:
                tiled_items = np.tile(items.astype(np.int32), (len(queries), 1))
                probabilities = self.scorer.compute_item_probabilities(queries, self.domain, tiled_items)
            else:
                probabilities = self.scorer.probabilities(queries, self.domain)[:, items].astype(np.float64)
            probabilities = probabilities * self.return_probabilities[queries.users, None]
            self._hide_seen_items(probabilities, queries, items)
            users, scores = (
                np.hstack((users, np.tile(queries.users, (len(items), 1)))),
                np.hstack((scores, probabilities.T)),
            )
            columns, scores = select_top_items(scores, self.n, np.ones(scores.shape[1], bool), None)
            users = np.take_along_axis(users, columns, 1)
        return users, scores

    def _hide_seen_items(self, probabilities: Floats, queries: Queries, items: Indices) -> None:
        """Set `probabilities`, of `queries` by the sorted `items`, to 0 where the user's own list hides the item."""
        if self.scorer.catalog.repeats:
            return
        for histories in (queries.histories[self.domain.name], find_rejected_items(queries, self.domain)):
            if histories is not None:
                seen = histories.filter_rows(np.isin(histories.items, items))
                probabilities[seen.history_indices, np.searchsorted(items, seen.items)] = 0

    def _build_member(self, user: int, item: int, probability: float) -> AudienceMember:
        """Return the member with the index `user`, whose `probability` of the index `item` allows for absence."""
        catalog, domain, factor = self.scorer.catalog, self.domain, float(self.return_probabilities[user])
        explained = (
            self.scorer.explain(catalog.build_queries(np.array([user])), domain, [item]) if self.explain else [((), ())]
        )
        entry = Recommendation(domain.items.get_text(item), domain.get_title(item), probability / factor, *explained[0])
        return AudienceMember(catalog.users.get_text(user), entry, factor if factor < 1 else None)
