"""Reading the tables of one domain's ratings or events as users, items, probabilities and times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from logicrec.common.arrays import Array, Floats, Mask
from logicrec.common.errors import InputError, emit_warning
from logicrec.importing.event_types import RETURN, assign_roles, get_event_key
from logicrec.importing.events import Events, align_order_times, derive_likes, merge_order_lines
from logicrec.importing.rating_columns import COUNT_NAME
from logicrec.importing.rating_scales import Scale, parse_rating_values
from logicrec.importing.rating_table import RatingTableParser
from logicrec.importing.row_filters import build_exclusion_test
from logicrec.tables.headers import normalize_name
from logicrec.tables.numbers import format_number
from logicrec.tables.options import DEFAULT_OPTIONS, ImportOptions
from logicrec.tables.reader import Source, read_tables
from logicrec.tables.table import EncodedColumn, Table, format_count, quote_cell


@dataclass(eq=False)
class Ratings:
    """The usable ratings of some tables in file order. Of an event log, these are the positive events that stand."""

    users: EncodedColumn
    items: EncodedColumn
    probabilities: Floats
    times: Floats | None
    """NaN where a row has none."""
    scale: Scale
    contexts: dict[str, EncodedColumn] = field(default_factory=dict)
    domains: EncodedColumn | None = None
    """Each row's domain, if scales were given by domain and the table has such a column."""
    notes: list[str] = field(default_factory=list)
    events: Events | None = None
    """All events of every type, if the tables are an event log. `take` does not filter them."""
    row_count: int = 0
    """The number of rows in the tables."""
    added_row_count: int = 0
    """The number of refunds in `events` that have no row, as they come from the status of a purchase."""
    skipped_counts: Counter[str] = field(default_factory=Counter)
    """The number of rows that were left out or merged, by a phrase that gives the reason."""
    title_tables: list[Table] = field(default_factory=list)
    """The item ids and titles in the lines of an order log."""

    def __len__(self) -> int:
        return len(self.items)

    @classmethod
    def from_events(cls, events: Events, probabilities: Floats, scale: Scale) -> Ratings:
        """Return one rating for each row of `events`, with the given `probabilities`."""
        users, items, domains = events.texts["user"], events.texts["item"], events.texts.get("domain")
        return cls(users, items, probabilities, events.numbers.get("time"), scale, dict(events.contexts), domains)

    def take(self, rows: Array) -> Ratings:
        """Return the rows selected by the indices or boolean mask `rows`."""
        return replace(
            self,
            users=self.users.take(rows),
            items=self.items.take(rows),
            probabilities=self.probabilities[rows],
            times=None if self.times is None else self.times[rows],
            contexts={name: cells.take(rows) for name, cells in self.contexts.items()},
            domains=None if self.domains is None else self.domains.take(rows),
        )


def read_ratings(
    source: Source,
    scale: object = None,
    *,
    scales: Mapping[str, object] | None = None,
    with_users: bool = True,
    options: ImportOptions = DEFAULT_OPTIONS,
    event_roles: Mapping[str, str] | None = None,
) -> Ratings:
    """Read the file or DataFrame `source` with `parse_ratings`, which documents the arguments.

    The scale `likes` is inferred anew, so that a rating of 1 star does not become a like in a domain of likes.
    """
    if scales is not None:
        scales = {name: None if str(domain_scale) == "likes" else domain_scale for name, domain_scale in scales.items()}
    tables = read_tables(source, options, "ratings")
    return parse_ratings(tables, None if str(scale) == "likes" else scale, options, scales, with_users, event_roles)


def parse_ratings(
    tables: Sequence[Table],
    scale: object,
    options: ImportOptions,
    scales: Mapping[str, object] | None = None,
    with_users: bool = True,
    event_roles: Mapping[str, str] | None = None,
    domain: str = "",
) -> Ratings:
    """Parse the `tables` of one domain, which share a rating scale and the roles of their event types.

    Args:
        tables: Tables of ratings or events.
        scale: What `Scale.parse` accepts, or `None` to infer the scale.
        options: The column, event and row options.
        scales: The scale of each domain. With these, a column `domain` selects the scale of each row.
        with_users: False for a history, which has no user column. Every user is then the empty text.
        event_roles: The role of each event type of an existing domain, which may be none; `None` for an import.
        domain: The name of the domain, which decides between item columns such as `track_id` and `album_id`.

    Raises:
        InputError: If a column is missing or ambiguous, a cell is invalid, or no scale or positive event is found.
    """
    is_excluded, is_import = build_exclusion_test(options), event_roles is None
    parsers = [
        RatingTableParser(
            table,
            options,
            is_excluded,
            domain=domain,
            with_users=with_users,
            with_domains=scales is not None,
            is_import=is_import,
        )
        for table in tables
    ]
    resolver = _ScaleResolver(options, is_import)
    default_rows = [
        ~parser.texts["domain"].get_nonempty_mask() if "domain" in parser.texts else True for parser in parsers
    ]
    shared_scale = resolver.resolve_scale(scale, parsers, default_rows)
    is_log = bool(event_roles and with_users) or any(parser.is_log for parser in parsers)
    parts = []
    for parser, rows in zip(parsers, default_rows, strict=True):
        groups = [(shared_scale, parser.is_usable & rows)]
        if scales is not None and (domains := parser.texts.get("domain")) is not None:
            cause = f"which is not a domain; use one of {', '.join(scales)}"
            parser.reject_rows(domains.match_rows(lambda name: name and name not in scales), "domain", cause)
            masks = {name: domains.match_rows(name.__eq__) for name in scales}
            groups += [(resolver.resolve_scale(scales[name], [parser], [mask]), mask) for name, mask in masks.items()]
        parts.append(parser.parse_rows(groups, is_log))
    events, notes = Events.concatenate(parts), [*_merge_notes(parsers), *resolver.notes]
    skipped_counts = sum((parser.skipped_counts for parser in parsers), Counter[str]())
    if is_log:
        file_ends = np.cumsum(np.concatenate([parser.file_row_counts for parser in parsers]))
        del parts
        row_count, events = len(events), _assign_roles(events, options, event_roles, parsers)
        events = _form_baskets(events, file_ends, is_import, notes)
        skipped_counts += Counter({"merged into another line of the same order and item": row_count - len(events)})
        likes = derive_likes(events, options.repeats)
        ratings = Ratings.from_events(events.take(likes.rows), likes.probabilities, shared_scale)
        ratings.events = events
        if not is_import:
            del likes.outcomes["unmatched"]  # The purchase may be among the stored events.
        notes += _describe_cancellations(likes.outcomes)
    else:
        probabilities = events.numbers.get("rating")
        probabilities = np.ones(len(events)) if probabilities is None else np.nan_to_num(probabilities, False, 1.0)
        ratings = Ratings.from_events(events, probabilities, shared_scale)
    ratings.notes, ratings.skipped_counts = notes, skipped_counts
    ratings.row_count = sum(len(parser.table) for parser in parsers)
    ratings.added_row_count = sum(parser.added_row_count for parser in parsers)
    ratings.title_tables = [titles for parser in parsers if (titles := parser.select_titles()) is not None]
    return ratings


def _merge_notes(parsers: Sequence[RatingTableParser]) -> list[str]:
    """Return the notes of all `parsers` with their file names. A note that several tables share appears once."""
    sources: dict[str, list[str]] = {}
    for parser in parsers:
        for note in parser.notes:
            sources.setdefault(note, []).append(parser.table.source)
    return [
        f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {note}" for note, names in sources.items()
    ]


def _assign_roles(
    events: Events, options: ImportOptions, stored_roles: Mapping[str, str] | None, parsers: Sequence[RatingTableParser]
) -> Events:
    """Return `events` with one lower-case name for each event type, a stored name if there is one, and its role."""
    types, names = events.texts["type"], {get_event_key(name): name for name in stored_roles or ()}
    # The spelling is chosen in sorted order, so that it does not depend on the order of the rows.
    for name in sorted(types.get_used_values()):
        names.setdefault(get_event_key(name), name.lower() if name.isupper() or name.istitle() else name)
    types = types.map_values(lambda name: names.get(get_event_key(name), name))
    implied_names = {parser.implied_type for parser in parsers if parser.implied_type} - {RETURN}
    has_ratings, source = "rating" in events.numbers, parsers[0].table.source
    roles = assign_roles(sorted(types.get_used_values()), options, stored_roles, implied_names, has_ratings, source)
    return replace(events, texts=events.texts | {"type": types}, roles=roles)


def _form_baskets(events: Events, file_ends: Array, is_import: bool, notes: list[str]) -> Events:
    """Give the lines of each order one time, and merge those of one item.

    In an import every event gets a time: its position if the log has no times, or else the newest time in the log.
    """
    times = events.numbers.get("time")
    if is_import and times is None:
        events = replace(events, numbers=events.numbers | {"time": np.arange(1.0, len(events) + 1)})
    events, moved_count = align_order_times(events)
    if times is not None and moved_count:
        notes.append(f"gave {format_count(moved_count, 'row')} the time of the last line of the same order")
    if is_import and times is not None and np.isnan(times := events.numbers["time"]).any():
        newest_time = np.fmax.reduce(times, initial=0)
        events = replace(events, numbers=events.numbers | {"time": np.nan_to_num(times, nan=newest_time)})
    return merge_order_lines(events, file_ends)


def _describe_cancellations(outcomes: Counter[str]) -> list[str]:
    """Return the notes on the `outcomes` of `derive_likes`."""
    phrases = {
        "cancelled": ("positive event", "cancelled in full by a return or another negative event, so not a like"),
        "reduced": ("purchase", "returned in part, so still a like"),
        "unmatched": ("return", "without an earlier purchase in the tables"),
    }
    return [f"{format_count(outcomes[key], noun)} {text}" for key, (noun, text) in phrases.items() if outcomes[key]]


class _ScaleResolver:
    """Infers rating scales and the values that mean no rating, and collects notes on the decisions."""

    def __init__(self, options: ImportOptions, is_import: bool) -> None:
        self.options, self.is_import, self.notes = options, is_import, list[str]()

    def resolve_scale(
        self, specification: object, parsers: Sequence[RatingTableParser], masks: Sequence[Mask | bool]
    ) -> Scale:
        """Return the scale `specification`, or if it is `None` that of the rows of `parsers` in `masks`."""
        scale = None if specification is None else Scale.parse(specification)
        rated = [(parser, mask) for parser, mask in zip(parsers, masks, strict=True) if len(parser.rating_values)]
        if not rated:
            return scale or Scale("likes")
        values = np.concatenate([parser.rating_values for parser, _ in rated])
        counts = np.concatenate(
            [
                parser.rating_cells.take(parser.is_usable & mask).count_values() * ~parser.match_unrated_values(None)
                for parser, mask in rated
            ]
        )
        is_valid = ~np.isnan(values) & (counts > 0)
        values, counts, parser = values[is_valid], counts[is_valid], rated[0][0]
        scale = scale or self._infer_scale(values, counts, parser)
        if self.options.unrated:
            numbers = parse_rating_values(list(self.options.unrated))
            return replace(scale, unrated=tuple(sorted(numbers[~np.isnan(numbers)].tolist())))
        return self._infer_unrated(scale, values, counts, parser) if scale.may_have_unrated_values else scale

    def _infer_scale(self, values: Floats, counts: Array, parser: RatingTableParser) -> Scale:
        """Return the scale of the rating `values` with `counts`: 0 to 5 if empty. Raise `InputError` if none fits."""
        if not len(values):
            return Scale("range", 0, 5)  # Every row will be reported.
        name = parser.rating_column_name
        scale = Scale.infer_from_values(values, counts, COUNT_NAME.search(normalize_name(name)) is not None)
        if scale is None:
            advice = "give --scale with the top rating (20), a range (-10..10), counts or weights"
            raise InputError(
                f"column {quote_cell(name)} runs from {format_number(values.min())} to {format_number(values.max())},"
                f" which is no conventional scale; {advice if self.is_import else 'leave it out with --ignore'}",
                parser.table.source,
            )
        return scale

    def _infer_unrated(self, scale: Scale, values: Floats, counts: Array, parser: RatingTableParser) -> Scale:
        """Return `scale` with the decision whether 0 and -1, if they occur among `values`, mean no rating.

        A scale of up to 5 conventionally starts at 1. A scale of up to 10 may start at either; it is taken to start
        at 1 if 0 is more frequent than 1, because low ratings are otherwise the rarest.
        """
        location = f"{parser.table.source}: column {quote_cell(parser.rating_column_name)}"
        zero_count, lowest_count = (int(counts[rows].sum()) for rows in (values == 0, (values > 0) & (values <= 1)))
        report = self.notes.append if self.is_import else emit_warning  # Only an import prints its notes.
        unrated = [-1.0] if -1 in values else []
        if unrated:
            report(f"{location}: -1 was read as no rating, as it is below the scale")
        if zero_count:
            is_unrated = scale.high <= 5 or (scale.high <= 10 and zero_count > lowest_count)
            unrated += [0.0] * is_unrated
            reading = (
                "no rating; if it is the lowest rating, give --unrated none"
                if is_unrated
                else "the lowest rating, a dislike; if it means no rating, give --unrated 0, or else --unrated none"
            )
            rows = format_count(zero_count, "row")
            if is_unrated and zero_count > 2 * lowest_count:
                report(f"{location}: 0 in {rows} was read as {reading}")
            else:
                emit_warning(f"{location}: 0 in {rows} is ambiguous, and was read as {reading}")
        return replace(scale, unrated=tuple(unrated)) if unrated or zero_count else scale
