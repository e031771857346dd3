"""Adding and retracting the ratings of one domain, from tables or from journal records."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from logicrec.common.arrays import Array, Codes, Floats, Mask
from logicrec.common.errors import InputError
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.event_log import EVENT_ARGUMENT_TYPES
from logicrec.data.predicates import get_time_predicate, get_value_predicate
from logicrec.data.relation import Relation
from logicrec.editing.cell_encoding import Pair, encode_ids, encode_pairs, encode_values
from logicrec.editing.fact_editor import FactEditor
from logicrec.editing.record_kinds import RATING, RATING_RETRACTION
from logicrec.importing.event_types import INTERACTION
from logicrec.importing.program_builder import to_camel_case
from logicrec.importing.rating_filters import find_latest_rows
from logicrec.importing.rating_scales import Scale
from logicrec.importing.ratings import Ratings, parse_ratings
from logicrec.logic.settings import POSITIVE
from logicrec.logic.terms import Predicate
from logicrec.storage.journal import JournalRecord, Key
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import EncodedColumn, Table

Times = Floats
"""NaN stands for a missing time."""
PairRatings = dict[Pair, list[tuple[float | None, float]]]
"""The time or None, and the probability, of each rating of each pair."""
_SECONDS_PER_DAY = 86_400


class RatingUpdater:
    """Changes the facts of `domain` through `editor`. `catalog` is the view of the facts before any change."""

    def __init__(self, editor: FactEditor, catalog: Catalog, domain: Domain) -> None:
        self.editor, self.catalog, self.domain, self.symbols = editor, catalog, domain, editor.kb.symbols
        self.predicate, self.time_predicate, settings = (
            domain.predicate,
            get_time_predicate(domain.predicate),
            editor.kb.settings,
        )
        self.value_predicate = get_value_predicate(domain.predicate)
        if any(rule.head.predicate == self.predicate for rule in editor.kb.rules):
            raise InputError(
                f"rules derive {self.predicate}; instead of ratings, pass the facts that they read with --facts"
            )
        self.context_predicates = {
            context.name.lower().removeprefix(self.predicate.name.lower()): context
            for context in settings.contexts
            if settings.types.get(context, ())[:2] == settings.types[self.predicate]
        }

    def read_ratings(self, tables: list[Table], options: ImportOptions) -> Ratings:
        """Read `tables` on the domain's scale, with the columns that are its contexts."""
        scale = self.editor.kb.settings.options.get(f"{self.domain.name}_scale")
        names = {name for table in tables for name in table.names if _normalize_name(name) in self.context_predicates}
        options = replace(options, context=sorted(names), repeats=self.catalog.repeats)
        scale, roles = None if scale == "likes" else scale, self.domain.event_roles
        # A row without a type is a like, as it is in a domain without event types.
        roles = roles and {INTERACTION: POSITIVE} | roles
        return parse_ratings(tables, scale, options, event_roles=roles, domain=self.domain.name)

    def add_ratings(self, ratings: Ratings) -> None:
        """Add each rating, unless the stored rating of its user and item has a later time."""
        if not len(ratings):
            return
        editor = self.editor
        if self._is_undated and ratings.times is not None:
            # Ratings without a time count as the latest, so here the new ones can only keep their order.
            ratings = replace(ratings.take(np.argsort(ratings.times, kind="stable")), times=None)
        users, items = self._encode_pairs(ratings)
        times, previous_times = _get_times(ratings), self.find_latest_times(users, items)
        rows, *keys = editor.match_prefixes(self.predicate, (users, items), len(users))
        previous_probabilities = _reduce_by_key(editor.get_facts(self.predicate).weights[rows], *keys)
        is_dated, is_current = ~np.isnan(times), find_latest_rows(ratings) & ~(times < previous_times)
        is_changed = is_current & (
            (previous_probabilities != ratings.probabilities) | (times != previous_times) & is_dated
        )
        is_event = is_dated | (is_current & np.isnan(previous_probabilities)) if self.catalog.repeats else is_changed
        if not is_dated.all():
            current_times = np.fmax(previous_times, self.infer_times(ratings))
            times = np.where(is_dated, times, np.where(is_event, current_times, previous_times))
        is_recorded = is_event | is_current
        if self.catalog.repeats:
            self._merge_repeats(replace(ratings, times=times).take(is_recorded))
        else:
            for predicate in (self.time_predicate, *self.context_predicates.values(), self.predicate):
                editor.remove_by_prefix(predicate, (users[is_changed], items[is_changed]))
            editor.append_facts(self.predicate, Relation((users, items), ratings.probabilities).take_rows(is_changed))
            has_time = is_changed & ~np.isnan(times)
            editor.upsert_facts(
                {self.time_predicate: Relation((users[has_time], items[has_time], _narrow_times(times[has_time])))}
            )
        for name, cells in ratings.contexts.items():
            predicate, has_value = self.context_predicates[_normalize_name(name)], is_event & cells.get_nonempty_mask()
            values = self._encode_context_values(predicate, cells.take(has_value))
            editor.upsert_facts({predicate: Relation((users[has_value], items[has_value], values))})
        self.record_ratings(replace(ratings, times=times).take(is_recorded), is_dated[is_recorded])

    def _encode_context_values(self, predicate: Predicate, cells: EncodedColumn) -> Codes:
        """Return the symbol code of each of `cells`, normalized to the stored values of the context `predicate`."""
        return encode_values(self.symbols, self.symbols.to_codes(self.editor.get_facts(predicate).columns[2]), cells)

    def _merge_repeats(self, ratings: Ratings) -> None:
        """Add each of `ratings` to those of its user and item, in place of one at the same time or without a time."""
        pairs = list(zip(ratings.users.to_list(), ratings.items.to_list(), strict=True))
        stored, additions = self.read_pair_ratings(pairs), dict[Pair, dict[float | None, float]]()
        for pair, rating_time, probability in zip(
            pairs, _list_times(ratings), ratings.probabilities.tolist(), strict=True
        ):
            additions.setdefault(pair, {})[rating_time] = probability
        self.write_pair_ratings(
            {
                pair: [*(old for old in stored.get(pair, ()) if old[0] is not None and old[0] not in new), *new.items()]
                for pair, new in additions.items()
            }
        )

    def read_pair_ratings(self, pairs: Collection[Pair]) -> PairRatings:
        """Return the stored ratings of those `pairs` that have any."""
        prefixes, symbols = encode_pairs(self.catalog, self.domain, pairs), self.symbols

        def read_rows(predicate: Predicate) -> Iterator[tuple[Any, ...]]:
            facts = self.editor.select_by_prefix(predicate, prefixes)
            numbers = [symbols.to_numbers(column).tolist() for column in facts.columns[2:]] or [facts.weights.tolist()]
            return zip(zip(*map(symbols.to_texts, facts.columns[:2]), strict=True), *numbers, strict=True)

        probabilities, values, ratings = dict(read_rows(self.predicate)), defaultdict(list), PairRatings()
        for pair, rating_time, value in read_rows(self.value_predicate):
            values[pair, rating_time].append(value)
        for pair, rating_time in read_rows(self.time_predicate):
            if pair in probabilities:
                probability = (values.get((pair, rating_time)) or [probabilities[pair]]).pop(0)
                ratings.setdefault(pair, []).append((rating_time, probability))
        return {pair: ratings.get(pair, [(None, probability)]) for pair, probability in probabilities.items()}

    def write_pair_ratings(self, ratings: PairRatings) -> None:
        """Make `ratings` the only ones of their pairs, as the facts that an import would write for them.

        The rating of a pair is its highest, and if its ratings differ, each has a fact of `value_predicate`.
        """
        editor, prefixes = self.editor, encode_pairs(self.catalog, self.domain, ratings)
        pair_indices = np.repeat(np.arange(len(ratings)), list(map(len, ratings.values())))
        times, values = np.array([row for rows in ratings.values() for row in rows], np.float64).reshape(-1, 2).T
        highest = _reduce_by_key(values, pair_indices, np.arange(len(ratings)))
        is_rated, is_mixed = ~np.isnan(highest), np.isin(pair_indices, pair_indices[values < highest[pair_indices]])
        editor.replace_by_prefix(self.predicate, prefixes, Relation(prefixes, highest).take_rows(is_rated))
        has_time = ~np.isnan(times) & (not self._is_undated)
        columns = (*(codes[pair_indices[has_time]] for codes in prefixes), _narrow_times(times[has_time]))
        editor.replace_by_prefix(self.time_predicate, prefixes, Relation(columns))
        value_facts = Relation((*columns, values[has_time])).take_rows(is_mixed[has_time])
        if len(value_facts):
            argument_types = (EVENT_ARGUMENT_TYPES["time"], EVENT_ARGUMENT_TYPES["rating"])
            editor.add_types(self.value_predicate, (*editor.kb.settings.types[self.predicate], *argument_types))
        editor.replace_by_prefix(self.value_predicate, prefixes, value_facts)
        for predicate in self.context_predicates.values():
            editor.remove_by_prefix(predicate, [codes[~is_rated] for codes in prefixes])

    def write_contexts(self, rows: Sequence[tuple[Pair, Mapping[str, str]]]) -> None:
        """Store the context cells, by column name, of each pair in `rows`. Without repeats they replace its others."""
        for name, predicate in self.context_predicates.items():
            entries = [
                (pair, text) for pair, cells in rows for key, text in cells.items() if _normalize_name(key) == name
            ]
            values = self._encode_context_values(predicate, EncodedColumn.from_texts([text for _, text in entries]))
            facts = Relation((*encode_pairs(self.catalog, self.domain, [pair for pair, _ in entries]), values))
            if self.catalog.repeats:
                self.editor.upsert_facts({predicate: facts})
            else:
                self.editor.replace_by_prefix(predicate, encode_pairs(self.catalog, self.domain, dict(rows)), facts)

    @cached_property
    def _is_undated(self) -> bool:
        """Whether the domain has ratings, and none of them has a time."""
        stored_times = self.domain.histories.times
        return bool(len(stored_times) and np.isnan(stored_times).all())

    def record_ratings(self, ratings: Ratings, is_dated: Mask) -> None:
        """Add a record for each row to `editor.records`. `is_dated` is False where the row's time was inferred."""
        contexts = {_normalize_name(name): cells.to_list() for name, cells in ratings.contexts.items()}
        rows = zip(self._make_keys(RATING, ratings), ratings.probabilities.tolist(), is_dated.tolist(), strict=True)
        for index, (key, probability, has_date) in enumerate(rows):
            context = {name: texts[index] for name, texts in contexts.items() if texts[index]}
            self.editor.records[key] = [probability, has_date, context]

    def retract_ratings(self, ratings: Ratings) -> None:
        """Remove the rating of each user and item; with repeats, a row that has a time removes only that event."""
        ratings = ratings if self.catalog.repeats else replace(ratings, times=None)
        latest_times = self.find_latest_times(*self._encode_pairs(ratings)).tolist()
        journal_records, now = self.editor.kb.journal.records, time.time()
        for key, cutoff in zip(self._make_keys(RATING_RETRACTION, ratings), latest_times, strict=True):
            # A rating after the cutoff is a new one. A rating that is not stored may be in tables yet to be imported.
            default_cutoff = journal_records[key].value if key in journal_records else now
            self.editor.records[key] = default_cutoff if np.isnan(cutoff) else cutoff
        self._remove_ratings(ratings, np.full(len(ratings), np.inf))

    def replay_additions(self, records: Sequence[tuple[Key, JournalRecord]]) -> None:
        """Apply records of the kind `RATING`, which are sorted by version."""
        probabilities, is_dated, contexts = zip(*(record.value for _, record in records), strict=True)
        names = sorted(set().union(*contexts) & self.context_predicates.keys())
        ratings = replace(
            _decode_keys(records),
            probabilities=np.array(probabilities),
            contexts={
                name: EncodedColumn.from_texts([context.get(name, "") for context in contexts]) for name in names
            },
        )
        if self.catalog.repeats:
            # An inferred time must not add a second event for a purchase that the tables now hold with its real time.
            times, stored_times = _get_times(ratings), self.find_latest_times(*self._encode_pairs(ratings))
            is_inferred = ~np.array(is_dated) & ~np.isnan(stored_times)
            ratings = replace(ratings, times=np.where(is_inferred, stored_times, times))
            ratings = ratings.take(~(is_inferred & (times < stored_times)))
        self.add_ratings(ratings)

    def replay_retractions(self, records: Sequence[tuple[Key, JournalRecord]]) -> None:
        """Apply records of the kind `RATING_RETRACTION`."""
        versions = {key.arguments[:2]: record.version for key, record in records if key.arguments[2] is None}
        cutoffs = {key.arguments[:2]: record.value for key, record in records if key.arguments[2] is None}
        # A retraction also covers an earlier update that was made to another directory.
        for key, record in self.editor.kb.journal.select(RATING):
            pair, rating_time = key.arguments[:2], key.arguments[2]
            if key.subject == str(self.predicate) and record.version < versions.get(pair, 0) and rating_time:
                cutoffs[pair] = max(cutoffs[pair], rating_time)
        row_cutoffs = np.array([cutoffs.get(key.arguments[:2], np.inf) for key, _ in records], np.float64)
        self._remove_ratings(_decode_keys(records), row_cutoffs)

    def _remove_ratings(self, ratings: Ratings, cutoffs: Times) -> None:
        """Remove the event at a row's time, or without a time all up to its cutoff; then ratings with no event left."""
        editor, times, (users, items) = self.editor, _get_times(ratings), self._encode_pairs(ratings)
        is_dated = ~np.isnan(times)
        editor.remove_by_prefix(self.time_predicate, (users[is_dated], items[is_dated], _narrow_times(times[is_dated])))
        rows, stored_keys, keys = editor.match_prefixes(self.time_predicate, (users, items), len(users))
        event_times = self.symbols.to_numbers(editor.get_facts(self.time_predicate).columns[2][rows])
        event_cutoffs = _reduce_by_key(cutoffs[~is_dated], keys[~is_dated], stored_keys)
        editor.remove_rows(self.time_predicate, rows[event_times <= event_cutoffs])
        has_no_event = np.isnan(self.find_latest_times(users, items))
        for predicate in (self.predicate, *self.context_predicates.values()):
            editor.remove_by_prefix(predicate, (users[has_no_event], items[has_no_event]))
        if len(editor.select_by_prefix(self.value_predicate, (users, items))):
            pairs = list(zip(ratings.users.to_list(), ratings.items.to_list(), strict=True))
            self.write_pair_ratings({pair: [] for pair in pairs} | self.read_pair_ratings(pairs))

    def _encode_pairs(self, ratings: Ratings) -> tuple[Codes, Codes]:
        """Return the symbol codes of the users and of the items of `ratings`, interning new ids."""
        return encode_ids(self.catalog.users, ratings.users), encode_ids(self.domain.items, ratings.items)

    def _make_keys(self, kind: str, ratings: Ratings) -> list[Key]:
        """Return a journal key of the kind `kind` for each of `ratings`, from its user, item and time."""
        columns = ratings.users.to_list(), ratings.items.to_list(), _list_times(ratings)
        subject = str(self.predicate)
        return [Key(kind, subject, arguments) for arguments in zip(*columns, strict=True)]

    def find_latest_times(self, users: Codes, items: Codes) -> Times:
        """Return the latest stored time of each pair of a user and an item."""
        rows, *keys = self.editor.match_prefixes(self.time_predicate, (users, items), len(users))
        return _reduce_by_key(
            self.symbols.to_numbers(self.editor.get_facts(self.time_predicate).columns[2][rows]), *keys
        )

    def infer_times(self, ratings: Ratings) -> Times:
        """Return the time that each row gets if it has none: the newest of the domain, or of its user if that is later.

        Dates in the future and outliers do not count, or they would make the row outlast every correctly dated update.
        """
        histories = self.domain.histories
        times = np.append(histories.times, _get_times(ratings))
        if np.isnan(times).all():
            return _get_times(ratings)
        is_future = times > time.time() + _SECONDS_PER_DAY
        # If most times exceed the clock, they are not seconds since 1970.
        if 2 * np.count_nonzero(is_future) <= np.count_nonzero(~np.isnan(times)):
            times[is_future] = np.nan
        lower, upper = np.nanquantile(times, [0.01, 0.99], method="lower")
        newest_time = times[times <= upper + (upper - lower)].max()
        row_users = self._encode_pairs(ratings)[0]
        users = np.append(self.catalog.users.codes[histories.history_indices], row_users)
        return np.fmax(newest_time, _reduce_by_key(times, users, row_users))


def _normalize_name(column_name: str) -> str:
    """Return `column_name` as the lower-case identifier under which context predicates are looked up."""
    return to_camel_case(column_name).lower()


def _get_times(ratings: Ratings) -> Times:
    """Return the time of each of `ratings`, with NaN where it is missing."""
    return np.full(len(ratings), np.nan) if ratings.times is None else ratings.times


def _list_times(ratings: Ratings) -> list[float | None]:
    """Return the time of each of `ratings`, with None where it is missing."""
    return [None if math.isnan(value) else value for value in _get_times(ratings).tolist()]


def _reduce_by_key(values: Array, keys: Array, requested_keys: Array) -> Floats:
    """Return for each of `requested_keys` the maximum of the `values` that have this key, or NaN."""
    maxima = np.full(int(max(keys.max(initial=0), requested_keys.max(initial=0))) + 1, np.nan)
    np.fmax.at(maxima, keys, values)
    return maxima[requested_keys]


def _decode_keys(records: Sequence[tuple[Key, JournalRecord]]) -> Ratings:
    """Return the users, items and times in the keys of `records`, as ratings with a probability of 1."""
    users, items, times = zip(*(key.arguments for key, _ in records), strict=True)
    return Ratings(
        EncodedColumn.from_texts(users),
        EncodedColumn.from_texts(items),
        np.ones(len(users)),
        np.array(times, np.float64),
        Scale(),
    )


def _narrow_times(times: Times) -> Array:
    """Return `times` as int64 if all are integral, and otherwise unchanged."""
    return times.astype(np.int64) if (times == np.round(times)).all() else times
