"""Training examples from cutoffs in time: queries from the events before a cutoff, and likes from the horizon after."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from scipy.sparse import csr_array, vstack

from logicrec.common.arrays import Array, Floats, Mask, pack_pairs
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.histories import Histories
from logicrec.learning.ranking.examples import build_context_facts
from logicrec.relations.math.baskets import summarize_items
from logicrec.relations.math.features import build_incidence_matrix
from logicrec.relations.registry import RelationRegistry
from logicrec.relations.timeline import Timeline, merge_histories

CUTOFF_COUNT = 4
_MIN_PAST_SHARE = 0.2
"""A cutoff needs this share of the domain's events before it."""
_MAX_RETURNING, _MAX_LIVE, _MAX_COLD, _MAX_ABSENT = 1500, 250, 400, 1500
_LIVE_WINDOW = 0.25
"""A live example's visit is in this first part of the horizon, while the counts of the cutoff are still current."""
HELD_OUT_SHARE = 0.2


class ExampleKind(IntEnum):
    """The state of the user of an example."""

    RETURNING = 0
    """Has events before the cutoff, and likes after it."""
    LIVE = 1
    """The query includes the user's first basket after the cutoff, and the likes are those after that basket."""
    COLD = 2
    """Has no events in the target domain before the cutoff, or they are hidden from the query."""
    ABSENT = 3
    """Has events before the cutoff, and no likes after it. Only calibration reads these."""


@dataclass(frozen=True)
class Split:
    """A catalog without some events, and the target's ratings that are held out as labels."""

    catalog: Catalog
    labels: Histories
    cutoff: float = np.nan
    """The events before this time remain. NaN for a random split."""


@dataclass(frozen=True)
class CutoffExamples:
    """Queries with the likes to predict, as parallel rows, and the relations from before those likes."""

    registry: RelationRegistry
    queries: Queries
    likes: csr_array
    kinds: Array
    sampling_weights: Floats
    """The number of users of its kind that each example stands for."""
    seen: Histories | None
    """The items that each query may not be recommended."""
    is_candidate: Mask
    """The items with an event before the cutoff. Any other may be in the catalog only because of a later event."""

    def select_rows(self, mask: Mask) -> "CutoffExamples":
        """Return the examples that `mask` selects."""
        rows = np.flatnonzero(mask)
        return replace(
            self,
            queries=self.queries.select_queries(rows),
            likes=self.likes[rows],
            kinds=self.kinds[rows],
            sampling_weights=self.sampling_weights[rows],
            seen=None if self.seen is None else self.seen.select_histories(rows),
        )

    def mark_hits(self, items: Array) -> Mask:
        """Return whether each of `items`, a row for each example that is padded with -1, is a like."""
        if not items.size:
            return np.zeros(items.shape, bool)
        return (self.likes[np.arange(len(items))[:, None], np.maximum(items, 0)].toarray() > 0) & (items >= 0)


def find_cutoffs(histories: Histories, now: float, horizon_seconds: float) -> list[float]:
    """Return up to `CUTOFF_COUNT` cutoffs a horizon apart, latest first. The last horizon ends just after `now`."""
    cutoffs = (now + 0.5 - count * horizon_seconds for count in range(1, CUTOFF_COUNT + 1))
    return [cutoff for cutoff in cutoffs if (histories.times < cutoff).mean() >= _MIN_PAST_SHARE]


def mark_window(histories: Histories, cutoff: float, horizon_seconds: float) -> Mask:
    """Return the rows of `histories` in the horizon that starts at `cutoff`."""
    return (histories.times >= cutoff) & (histories.times < cutoff + horizon_seconds)


def truncate_catalog(catalog: Catalog, timelines: Iterable[Timeline], cutoff: float) -> Catalog:
    """Return `catalog` with the ratings and events that each dated domain of `timelines` had before `cutoff`."""
    domains = dict(catalog.domains)
    for timeline in timelines:
        if not np.isnan(timeline.now):
            domain = timeline.domain
            domains[domain.name] = replace(
                domain,
                histories=_drop_superseded(timeline.ratings.filter_rows(timeline.ratings.times < cutoff), timeline),
                events={key: log.filter_rows(log.histories.times < cutoff) for key, log in domain.events.items()},
            )
    return replace(catalog, domains=domains)


def split_at_cutoff(registry: RelationRegistry, domain: Domain, cutoff: float) -> Split:
    """Return the events of all dated domains before `cutoff`, with the ratings of the next horizon as labels."""
    timelines = {name: registry.statistics[name].timeline for name in registry.catalog.domains}
    timeline = timelines[domain.name]
    labels = timeline.ratings.filter_rows(mark_window(timeline.ratings, cutoff, timeline.horizon_seconds))
    return Split(truncate_catalog(registry.catalog, timelines.values(), cutoff), labels, cutoff)


def _drop_superseded(histories: Histories, timeline: Timeline) -> Histories:
    """Return `histories`, which are rows of `timeline.ratings`, with only the rows that an import would keep."""
    if timeline.ratings is timeline.domain.histories:
        return histories
    latest_rows = summarize_items(histories, timeline.item_count).rows
    return histories.filter_rows(np.bincount(latest_rows, minlength=len(histories.items)) > 0)


def split_at_random(catalog: Catalog, domain: Domain, count: int, rng: np.random.Generator) -> list[Split]:
    """Return `count` splits of an unordered `domain`, each with another fifth of the ratings as labels."""
    folds = rng.integers(round(1 / HELD_OUT_SHARE), size=len(domain.histories.items))
    parts = ([domain.histories.filter_rows(mask) for mask in (folds != fold, folds == fold)] for fold in range(count))
    return [Split(catalog.with_histories({domain.name: remaining}), labels) for remaining, labels in parts]


def build_examples(
    registry: RelationRegistry, inner: RelationRegistry, domain: Domain, split: Split, rng: np.random.Generator
) -> CutoffExamples:
    """Sample the examples of `split`. `registry` has all events, and `inner` only those that remain in `split`."""
    catalog, histories, timeline = registry.catalog, split.labels, inner.statistics[domain.name].timeline
    past, shape = timeline.domain.histories, (len(histories), len(domain.items))
    is_candidate = np.bincount(timeline.signals.items, minlength=shape[1]) > 0
    users, is_warm = histories.history_indices, timeline.signals.lengths > 0
    is_label = catalog.is_liked(histories) & is_candidate[histories.items]
    if not catalog.repeats:
        is_label &= ~np.isin(pack_pairs(users, histories.items), pack_pairs(past.history_indices, past.items))

    def build_likes(rows: Mask) -> csr_array:
        return build_incidence_matrix(users[rows], histories.items[rows], shape)

    def sample_users(mask: Mask, max_count: int) -> Array:
        return np.sort(rng.permutation(np.flatnonzero(mask))[:max_count])

    # A live visit is the user's first basket of ratings or other events after the cutoff.
    signals, visit_times = registry.statistics[domain.name].timeline.signals, np.full(shape[0], np.inf)
    is_early = mark_window(signals, split.cutoff, _LIVE_WINDOW * timeline.horizon_seconds)
    np.minimum.at(visit_times, signals.history_indices[is_early], signals.times[is_early])
    likes, later_likes = build_likes(is_label), build_likes(is_label & (histories.times > visit_times[users]))
    has_likes = np.diff(likes.indptr) > 0

    masks = [is_warm & has_likes, np.diff(later_likes.indptr) > 0, ~is_warm & has_likes, is_warm & ~has_likes]
    samples = list(map(sample_users, masks, (_MAX_RETURNING, _MAX_LIVE, _MAX_COLD, _MAX_ABSENT)))
    # New users are often too few to weigh their rules, so returning users stand in for them.
    is_described = np.full(shape[0], bool(catalog.user_attributes or domain.contexts) or not masks[2].any())
    for name, other in inner.catalog.domains.items():
        is_described |= (other.histories.lengths > 0) & (name != domain.name)
    stand_ins = sample_users(masks[0] & is_described, _MAX_COLD - len(samples[ExampleKind.COLD]))
    samples[ExampleKind.COLD] = np.concatenate((samples[ExampleKind.COLD], stand_ins))
    sizes = list(map(len, samples))
    kinds, sampled = np.repeat(list(ExampleKind), sizes), np.concatenate(samples)
    weights = np.repeat([max(mask.sum() / max(size, 1), 1) for mask, size in zip(masks, sizes, strict=True)], sizes)

    full_timeline, queries = registry.statistics[domain.name].timeline, inner.catalog.build_queries(sampled)
    ends = np.where(kinds == ExampleKind.LIVE, np.nextafter(visit_times[sampled], np.inf), split.cutoff)
    ends[kinds == ExampleKind.COLD] = -np.inf

    def select_rows(source: Histories) -> Histories:
        """Return, for each query, the rows of its user in `source` that it may read."""
        rows = source.select_histories(sampled)
        row_ends = ends[rows.history_indices]
        return rows.filter_rows(np.isnan(row_ends) | (rows.times < row_ends))

    is_random = np.isnan(split.cutoff)
    target_histories = (
        select_rows(past) if is_random else _drop_superseded(select_rows(full_timeline.ratings), full_timeline)
    )
    logs = (timeline.domain if is_random else domain).events.values()
    events = {log.predicate: select_rows(log.histories) for log in logs}
    labels = csr_array(
        vstack([(later_likes if kind == ExampleKind.LIVE else likes)[samples[kind]] for kind in ExampleKind])
    )
    first_likes = np.append(labels.indices, -1)[labels.indptr[:-1]]
    queries = replace(
        queries,
        histories={**queries.histories, domain.name: target_histories},
        facts=build_context_facts(domain, sampled, np.where(kinds == ExampleKind.ABSENT, -1, first_likes)),
        events={**queries.events, **events},
        stored=False,
    )
    seen = None
    if not catalog.repeats:
        # A stand-in's hidden ratings are in the counts, and cannot be liked again.
        rated = past.select_histories(sampled, past.lengths[sampled] * (kinds == ExampleKind.COLD))
        seen = merge_histories([rated, target_histories])
    return CutoffExamples(inner, queries, labels, kinds, weights, seen, is_candidate)
