"""Converting between `Queries` and the histories and formulas of requests, which hold ratings and typed events."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from logicrec.common import progress
from logicrec.common.errors import InputError, UnknownIdError, emit_warning, format_suggestion
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.event_log import EventLog
from logicrec.data.histories import Histories
from logicrec.data.numeric_attributes import parse_number
from logicrec.logic.formula import Connective, Event, Formula, Neg, Pos, Term, linear
from logicrec.logic.formula_nodes import join_formulas
from logicrec.logic.settings import NEGATIVE, POSITIVE
from logicrec.logic.terms import Predicate
from logicrec.neural.query_model.token_index import order_domains_for_ties
from logicrec.tables.reader import get_source_options, is_table_source

_NEG_RATING = 0.2
Scales = Mapping[str, Any]
"""The rating scale of each domain, as `Scale.parse` accepts it, or None."""


class _Entry(NamedTuple):
    """One row of a request's history: a rating, an event, or a positive event that is also a like."""

    domain: Domain
    item: str
    rating: float | None
    """The probability of a like."""
    time: float = np.nan
    log: EventLog | None = None
    """The stored log of the event's type."""


def get_item_index(domain: Domain, item: object) -> int:
    """Return the index of `item` in `domain`, or raise `UnknownIdError`."""
    if (item_index := domain.items.find_index(item)) < 0:
        raise UnknownIdError(f"there is no {domain.name} item {str(item)!r}")
    return item_index


def build_history_query(catalog: Catalog, scales: Scales, target: Domain, user_index: int, history: Any) -> Queries:
    """Return the query of the user `user_index`, or -1, with `history` in any form that `Recommender` documents."""
    return _build_query(catalog, user_index, _convert_history(catalog, scales, target, history), sort_by_time=True)


def build_formula_query(catalog: Catalog, target: Domain, user_index: int, formula: Formula) -> Queries:
    """Return the query of the user `user_index`, or -1, with the terms of `formula` as the history.

    The query's own formula has only `Pos` and `Neg` terms, each with its domain: a rule may pass it to a network of
    another target.
    """
    is_complete = formula.is_linear
    terms = list(formula.iterate_terms()) if is_complete else formula.terms()
    if is_complete and not catalog.repeats:
        first_indices = {term: index for index, term in reversed(list(enumerate(terms)))}
        terms = [term for index, term in enumerate(terms) if isinstance(term, Event) or first_indices[term] == index]
    stored = catalog.build_queries(np.array([user_index])) if user_index >= 0 else None
    entries = _derive_likes(_convert_terms(catalog, target, terms, stored), sort_by_time=False)
    rating_terms = {
        term: (Pos if isinstance(term, Event) else type(term))(term.item, entry.domain.name, named_user=term.named_user)
        for term, entry in zip(terms, entries, strict=True)
        if entry.rating is not None
    }
    if stored is not None:
        entries += _list_stored_positive_events(catalog, stored, entries)
    query = _build_query(catalog, user_index, entries, sort_by_time=False)
    return replace(query, formula=_substitute_terms(formula, rating_terms))


def _substitute_terms(formula: Formula, replacements: Mapping[Term, Term]) -> Formula | None:
    """Return `formula` with each term replaced, and without those that `replacements` lacks; None if none is left."""
    if isinstance(formula, Term):
        return replacements.get(formula)
    assert isinstance(formula, Connective)
    parts = [new_part for part in formula.parts if (new_part := _substitute_terms(part, replacements))]
    return join_formulas(type(formula), parts) if parts else None


def build_history_formula(catalog: Catalog, user_index: int, target: Domain) -> Formula | None:
    """Return the ratings and the other than positive events of a user in all domains as a formula, oldest first.

    The items of `target` have no domain argument. Returns None if there is no term.
    """
    query, terms, times = catalog.build_queries(np.array([user_index])), list[Term](), []
    for name in order_domains_for_ties(catalog, target.name):
        domain, history = catalog.domains[name], query.histories[name]
        term_domain = None if name == target.name else name
        for log in (log for log in domain.events.values() if log.role != POSITIVE):
            events = query.events[log.predicate]
            terms += [Event(domain.items.get_text(item), log.name, term_domain) for item in events.items.tolist()]
            times.append(events.times)
        rows = zip(history.items.tolist(), catalog.is_liked(history).tolist(), strict=True)
        terms += [(Pos if liked else Neg)(domain.items.get_text(item), term_domain) for item, liked in rows]
        times.append(history.times)
    return linear(terms[index] for index in np.argsort(np.concatenate(times), kind="stable")) if terms else None


def _find_event_log(domain: Domain, name: str) -> EventLog | None:
    """Return the log of the event type `name` in `domain`, ignoring case and punctuation, or None."""
    if name in domain.events or not domain.events:
        return domain.events.get(name)
    from logicrec.importing.event_types import get_event_key

    return next((log for log in domain.events.values() if get_event_key(log.name) == get_event_key(name)), None)


def get_event_log(domain: Domain, name: str) -> EventLog:
    """Return the log of the event type `name` in `domain`, or raise `InputError`."""
    if (log := _find_event_log(domain, name)) is None:
        hint = f"; its types are {', '.join(domain.events)}" if domain.events else "; it has only ratings"
        raise InputError(f"{domain.name} has no event type {name!r}{format_suggestion(name, domain.events) or hint}")
    return log


def _convert_terms(catalog: Catalog, target: Domain, terms: Sequence[Term], stored: Queries | None) -> list[_Entry]:
    """Return an entry for each of `terms`. One that matches a row of `stored`, newest first, has its value and time."""
    rows: dict[tuple[object, ...], list[tuple[float | None, float]]] = defaultdict(list)
    for name, domain in catalog.domains.items() if stored else ():
        assert stored is not None
        history = stored.histories[name]
        columns = history.items, catalog.is_liked(history), history.ratings, history.times
        for item, liked, rating, time in zip(*(column.tolist() for column in columns), strict=True):
            rows[name, item, liked].append((rating, time))
        for log in domain.events.values():
            events = stored.events[log.predicate]
            for item, time in zip(events.items.tolist(), events.times.tolist(), strict=True):
                rows[name, item, log.name].append((None, time))
    entries = []
    for term in reversed(terms):
        domain = catalog.get_domain(term.domain) if term.domain else target
        term_log = get_event_log(domain, term.event) if isinstance(term, Event) else None
        default_rating = None if term_log else 1.0 if term.liked else min(_NEG_RATING, catalog.threshold / 2)
        matches = rows.get((domain.name, get_item_index(domain, term.item), term_log.name if term_log else term.liked))
        entries.append(_Entry(domain, term.item, *(matches.pop() if matches else (default_rating, np.nan)), term_log))
    return entries[::-1]


def _list_stored_positive_events(catalog: Catalog, stored: Queries, entries: Sequence[_Entry]) -> list[_Entry]:
    """Return the positive events in `stored` of the items that `entries` rate or withdraw without such an event."""
    item_keys = {(entry.domain.name, entry.item) for entry in entries if not entry.log or entry.log.role == NEGATIVE}
    item_keys -= _find_positive_items(entries)
    return [
        _Entry(domain, item, None, time, log)
        for domain in catalog.domains.values()
        for log in domain.events.values()
        if log.role == POSITIVE
        for events in [stored.events[log.predicate]]
        for item, time in zip(map(domain.items.get_text, events.items.tolist()), events.times.tolist(), strict=True)
        if (domain.name, item) in item_keys
    ]


def _find_positive_items(entries: Iterable[_Entry]) -> set[tuple[str, str]]:
    """Return the domain name and the item of each positive event in `entries`."""
    return {(entry.domain.name, entry.item) for entry in entries if entry.log and entry.log.role == POSITIVE}


def _derive_likes(entries: list[_Entry], sort_by_time: bool) -> list[_Entry]:
    """Return `entries` with the rating 1 on each positive event that no later one, such as a return, cancels."""
    if not _find_positive_items(entries):
        return entries
    from logicrec.importing.events import Events, derive_likes
    from logicrec.tables.table import EncodedColumn

    entries = list(entries)
    for domain in {entry.domain.name: entry.domain for entry in entries}.values():
        rows = [(index, entry.log.name) for index, entry in enumerate(entries) if entry.log and entry.domain is domain]
        if sort_by_time:
            rows = [rows[row] for row in np.argsort([entries[index].time for index, _ in rows], kind="stable")]
        texts = {
            "user": EncodedColumn.from_constant("", len(rows)),
            "item": EncodedColumn.from_texts([entries[index].item for index, _ in rows]),
            "type": EncodedColumn.from_texts([name for _, name in rows]),
        }
        for row in derive_likes(Events(texts, roles=domain.event_roles), repeats=True).rows.tolist():
            entries[rows[row][0]] = entries[rows[row][0]]._replace(rating=1.0)
    return entries


def _convert_history(catalog: Catalog, scales: Scales, target: Domain, history: Any) -> list[_Entry]:
    """Return the entries of `history`: a table, a list of entries, or a mapping from domain names to these."""
    if isinstance(history, Mapping):
        return [
            entry
            for name, domain_history in history.items()
            for entry in _convert_history(catalog, scales, catalog.get_domain(name), domain_history)
        ]
    if isinstance(history, str) or is_table_source(history):
        return _convert_table(catalog, scales, target, history)
    values = list(history)
    entries = [_convert_entry(catalog, target, value) for value in values]
    indices_by_domain = defaultdict(list)
    for index, value in enumerate(values):
        if isinstance(value, tuple | list) and value[1:2] and value[1] is not None and not entries[index].log:
            indices_by_domain[entries[index].domain.name].append(index)
    for name, indices in indices_by_domain.items():
        for index, probability in zip(
            indices, _convert_ratings([entries[i] for i in indices], scales[name]), strict=True
        ):
            entries[index] = entries[index]._replace(rating=probability)
    return _derive_likes(entries, sort_by_time=True)


def _convert_table(catalog: Catalog, scales: Scales, target: Domain, source: Any) -> list[_Entry]:
    """Return the ratings and the events in the table `source`. Events of a type that the model lacks are reported."""
    from logicrec.importing.ratings import read_ratings

    options = replace(get_source_options(source), repeats=catalog.repeats)
    scales = {name: options.scale or scale for name, scale in scales.items()}
    roles = {name: role for domain in (*catalog.domains.values(), target) for name, role in domain.event_roles.items()}
    ratings = read_ratings(
        source, scales[target.name], scales=scales, with_users=False, options=options, event_roles=roles
    )
    for note in ratings.notes:
        progress.log.info("%s", note)

    def list_entries(items: Any, domain_names: Any, times: Any) -> list[_Entry]:
        names = [""] * len(items) if domain_names is None else domain_names.to_list()
        rows = zip(names, items.to_list(), [np.nan] * len(items) if times is None else times.tolist(), strict=True)
        return [
            _Entry(catalog.get_domain(name) if name else _infer_item_domain(catalog, target, item), item, None, time)
            for name, item, time in rows
        ]

    rows = zip(list_entries(ratings.items, ratings.domains, ratings.times), ratings.probabilities.tolist(), strict=True)
    entries = [entry._replace(rating=probability) for entry, probability in rows]
    if (events := ratings.events) is not None:
        event_entries = list_entries(events.texts["item"], events.texts.get("domain"), events.numbers.get("time"))
        unknown_names = set()
        for entry, name in zip(event_entries, events.texts["type"].to_list(), strict=True):
            if log := entry.domain.events.get(name):
                entries.append(entry._replace(log=log))
            elif events.roles[name] != POSITIVE:
                unknown_names.add(repr(name))
        if unknown_names:
            emit_warning(f"no rule reads these event types of the history: {', '.join(sorted(unknown_names))}")
    return entries


def _infer_item_domain(catalog: Catalog, target: Domain, item: str) -> Domain:
    """Return `target` if it has `item`, or else the only domain that has it, or else `target`. Several are an error."""
    if target.items.find_index(item) >= 0:
        return target
    candidates = [domain for domain in catalog.domains.values() if domain.items.find_index(item) >= 0]
    if len(candidates) > 1:
        names = " and ".join(domain.name for domain in candidates)
        raise InputError(
            f"the history item {item!r} is in {names}; specify its domain, for example in a column named domain"
        )
    return candidates[0] if candidates else target


def _convert_entry(catalog: Catalog, target: Domain, value: object) -> _Entry:
    """Return the entry for an id, a term, or a tuple `(id, rating or event type[, time])`, with a rating as given."""
    if isinstance(value, Term):
        return _convert_terms(catalog, target, [value], None)[0]
    parts = (
        (*value, None, None)[: max(3, len(value))] if isinstance(value, tuple | list) and value else (value, None, None)
    )
    item, rating, time, *extra = parts
    domain, log = _infer_item_domain(catalog, target, str(item)), None
    if isinstance(rating, str) and (rating in domain.events or (domain.events and parse_number(rating) is None)):
        log = get_event_log(domain, rating)
    try:
        number = None if log else 1.0 if rating is None else float(rating)
        seconds = np.nan if time is None else float(time)
    except (TypeError, ValueError):
        extra = [value]
    if extra:
        raise InputError(
            f"a history entry must be an item id or a tuple (id, rating[, time in seconds]); got {value!r}"
            + ". The rating may be an event type" * bool(domain.events)
            + f". {domain.name} has no event types" * (isinstance(rating, str) and not domain.events)
        )
    return _Entry(domain, str(item), number, seconds, log)


def _convert_ratings(entries: Sequence[_Entry], scale_text: str | None) -> list[float]:
    """Return the like probability of the rating of each of `entries` on the scale `scale_text`.

    For a domain of likes, the scale is inferred as for a table: 1 alone is a like, and 1 beside 5 is one star.
    """
    from logicrec.importing.rating_scales import Scale

    values = np.array([entry.rating for entry in entries], np.float64)
    if scale_text is None:
        probabilities = np.where(values <= 1, *(Scale.parse(top).to_probabilities(values) for top in ("1", "5")))
        scale = Scale.parse("5")
    else:
        is_inferred = scale_text == "likes" and np.isfinite(values).all()
        inferred_scale = Scale.infer_from_values(values, np.ones(len(values), np.int64), False) if is_inferred else None
        scale = inferred_scale or Scale.parse("5" if scale_text == "likes" else scale_text)
        probabilities = scale.to_probabilities(values)
    for entry in (entries[index] for index in np.flatnonzero(np.isnan(probabilities)).tolist()):
        raise InputError(f"the rating {entry.rating:g} of {entry.item!r} is not on the scale: {scale.description}")
    return list(probabilities.tolist())


def _build_query(catalog: Catalog, user_index: int, entries: Sequence[_Entry], sort_by_time: bool) -> Queries:
    """Return a query with the history `entries`. Unknown items cause a warning, or an error if all are unknown.

    A like without a positive event counts as one of its domain's most frequent positive type.
    """
    rating_rows: dict[str, list[tuple[int, float, float]]] = {name: [] for name in catalog.domains}
    event_rows: dict[Predicate, list[tuple[int, float, float]]] = defaultdict(list)
    unknown_ids, positive_items = dict[str, None](), _find_positive_items(entries)
    for domain, item, rating, time, log in entries:
        if (item_index := domain.items.find_index(item)) < 0:
            unknown_ids[repr(item)] = None
            continue
        if rating is not None:
            rating_rows[domain.name].append((item_index, rating, time))
            if domain.events and rating >= catalog.threshold and (domain.name, item) not in positive_items:
                positive_logs = (other for other in domain.events.values() if other.role == POSITIVE)
                log = max(positive_logs, key=lambda other: len(other.histories.items), default=None)
        if log:
            event_rows[log.predicate].append((item_index, 1.0, time))
    id_text = ", ".join(list(unknown_ids)[:5]) + (f" and {len(unknown_ids) - 5} more" if len(unknown_ids) > 5 else "")
    if unknown_ids and not event_rows and not any(rating_rows.values()):
        raise UnknownIdError(f"all items of the history are unknown: {id_text}")
    if unknown_ids:
        emit_warning(f"ignoring unknown items of the history: {id_text}")
    return Queries(
        np.array([user_index]),
        {name: _build_history(rows, sort_by_time, catalog.repeats) for name, rows in rating_rows.items()},
        events={predicate: _build_history(rows, sort_by_time, True) for predicate, rows in event_rows.items()},
    )


def _build_history(rows: list[tuple[int, float, float]], sort_by_time: bool, repeats: bool) -> Histories:
    """Return a single history from `(item index, rating, time)` rows; without `repeats`, only each item's last row."""
    items, ratings, times = np.array(rows, np.float64).reshape(-1, 3).T
    order = np.argsort(times, kind="stable") if sort_by_time else np.arange(len(rows))
    if not repeats:
        order = order[np.sort(len(order) - 1 - np.unique(items[order][::-1], return_index=True)[1])]
    return Histories(np.array([0, len(order)]), items[order].astype(np.int32), ratings[order], times[order])
