"""Building a `Catalog` from the typed predicates of a knowledge base."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Codes, Floats, Indices, concatenate_ranges, count_earlier_duplicates, pack_pairs
from logicrec.common.errors import InputError, format_suggestion
from logicrec.data.catalog import DEFAULT_THRESHOLD, Attribute, Catalog, Context, Domain, IdMap
from logicrec.data.event_log import EVENT_ID_ARGUMENTS, EventLog, get_event_arguments, get_event_predicates
from logicrec.data.histories import Histories, compute_offsets
from logicrec.data.predicates import (
    GENERIC_TITLE,
    get_filtered_id_predicate,
    get_named_id_predicate,
    get_time_predicate,
    get_title_predicate,
    get_value_predicate,
    is_rating_name,
)
from logicrec.data.program_data import ProgramData
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column
from logicrec.logic.constants import decode_number, encode_atom
from logicrec.logic.terms import Predicate

RelationGetter = Callable[[Predicate], Relation]


class CatalogIndex(NamedTuple):
    """The user codes, item codes and histories of a catalog: the parts whose computation sorts all ratings."""

    users: Codes
    items: Mapping[Predicate, Codes]
    histories: Mapping[Predicate, Histories]
    events: Mapping[Predicate, Sequence[tuple[Histories, Mapping[str, Column]]]]
    """By rating predicate, the `histories` and `columns` of each `EventLog` of the domain."""


def build_catalog(
    kb: ProgramData,
    targets: Sequence[Predicate] = (),
    get_relation: RelationGetter | None = None,
    index: CatalogIndex | None = None,
) -> Catalog:
    """Return the users, items, attributes and ratings of `kb` as a catalog.

    Args:
        kb: The facts, and the `base/1` declarations that give their types.
        targets: The predicates to recommend; by default those of `learn/1`.
        get_relation: Returns the facts of a predicate. Pass `Engine.relation` to include facts that rules derive.
        index: A saved index of the same catalog, which avoids sorting the ratings.

    Raises:
        InputError: If no target is binary, a target has no `base/1`, or the threshold or a time is invalid.
    """
    return _CatalogBuilder(kb, list(targets) or kb.settings.targets, get_relation, index).build_catalog()


def get_id_columns(kb: ProgramData, targets: Iterable[Predicate] = ()) -> dict[str, list[Column]]:
    """Return the stored columns that define the ids of the user type and of each item type, the rating columns first.

    The result is empty if neither `targets` nor the settings of `kb` name a typed binary predicate.
    """
    settings = kb.settings
    ratings = [
        predicate
        for predicate in (*targets, *settings.targets, *settings.ratings)
        if predicate.arity == 2 and predicate in settings.types
    ]
    if not ratings or not settings.types.keys() >= set(settings.ratings):
        return {}
    return _CatalogBuilder(kb, ratings, None, None).collect_id_columns()


def deduplicate_codes(columns: Iterable[Codes]) -> Codes:
    """Return the distinct codes in `columns`, in order of first occurrence."""
    codes = np.concatenate([np.zeros(0, np.int32), *columns])
    first_indices = np.full(int(codes.max(initial=0)) + 1, len(codes))
    np.minimum.at(first_indices, codes, np.arange(len(codes)))
    return codes[np.sort(first_indices[first_indices < len(codes)])]


def _make_display_name(name: str, entity_type: str) -> str:
    """Return `name` as lower-case words without the prefix `entity_type`: `musicReleaseYear` gives `release year`."""
    stem = (
        name[len(entity_type) :]
        if name.lower().startswith(entity_type.lower()) and len(name) > len(entity_type)
        else name
    )
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", " ", stem).strip().lower()


class _CatalogBuilder:
    """The state of one `build_catalog` call, which documents the arguments."""

    def __init__(
        self,
        kb: ProgramData,
        targets: list[Predicate],
        get_relation: RelationGetter | None,
        index: CatalogIndex | None,
    ) -> None:
        self.kb, self.types, self._get_derived_relation, self.index = kb, kb.settings.types, get_relation, index
        self.defined = {*kb.relations, *(rule.head.predicate for rule in kb.rules)}
        self.repeats = kb.settings.options.get("repeats") == "on"
        for target in (*targets, *kb.settings.ratings):
            if target not in self.types:
                hint = format_suggestion(str(target), map(str, self.types))
                raise InputError(f"{target} has no base/1 declaration{hint}")
        binary = [target for target in (*targets, *kb.settings.ratings) if target.arity == 2]
        if not binary:
            raise InputError("recommending requires a binary target on a user and an item, such as learn(likeMusic/2)")
        self.user_type = self.types[binary[0]][0]
        self.rating_predicates = self._find_rating_predicates(
            [candidate for candidate in binary if self.types[candidate][0] == self.user_type]
        )

    def _find_rating_predicates(self, declared: list[Predicate]) -> list[Predicate]:
        """Return the rating predicates in declaration order: `declared`, plus inferred ones if there is no `ratings/1`.

        A predicate on users is inferred if it is named like a rating, or is uncertain and its objects have attributes.
        """
        binary = {candidate: types for candidate, types in self.types.items() if candidate.arity == 2}
        described_types = {types[0] for types in binary.values()} - {self.user_type}
        inferred = [
            predicate
            for predicate, (subject_type, object_type) in binary.items()
            if subject_type == self.user_type != object_type and predicate in self.kb.relations
            if is_rating_name(predicate.name)
            or (object_type in described_types and self._get_relation(predicate).probabilities is not None)
        ]
        selected = {*declared, *([] if self.kb.settings.ratings else inferred)}
        return [predicate for predicate in binary if predicate in selected]

    def _get_relation(self, predicate: Predicate) -> Relation:
        """Return the stored or derived facts of `predicate`; an empty relation if it has none."""
        if self._get_derived_relation and predicate in self.defined:
            return self._get_derived_relation(predicate)
        return self.kb.relations.get(predicate) or Relation((np.zeros(0, np.int32),) * predicate.arity)

    def _get_codes(self, predicate: Predicate, position: int) -> Codes:
        """Return argument `position` of the facts of `predicate` as symbol codes."""
        return self.kb.symbols.to_codes(self._get_relation(predicate).columns[position])

    def _get_pair_indices(self, predicate: Predicate, users: IdMap, items: IdMap) -> tuple[Codes, Codes]:
        """Return the first two arguments of the facts of `predicate` as indices into `users` and `items`, or -1."""
        return users.get_indices(self._get_codes(predicate, 0)), items.get_indices(self._get_codes(predicate, 1))

    def collect_id_columns(self) -> dict[str, list[Column]]:
        """Return the columns that define ids, by id type: ratings, attributes, titles, events and rule constants."""
        columns: dict[str, list[Column]] = {}
        for predicate in self.rating_predicates:
            for id_type, column in zip(self.types[predicate], self._get_relation(predicate).columns, strict=True):
                columns.setdefault(id_type, []).append(column)
        for id_type, id_columns in columns.items():
            title = get_title_predicate(id_type)
            sources = [
                *self._find_attribute_predicates(id_type, title),
                (title, 0),
                *self._find_event_sources(id_type),
                (get_named_id_predicate(id_type), 0),
            ]
            id_columns += [self._get_relation(predicate).columns[index] for predicate, index in sources]
        return columns

    def build_catalog(self) -> Catalog:
        """Return the catalog with one domain for each rating predicate."""
        title = get_title_predicate(self.user_type)
        attribute_sources = self._find_attribute_predicates(self.user_type, excluded=title)
        sources = (
            *((candidate, 0) for candidate in self.rating_predicates),
            *attribute_sources,
            (title, 0),
            *self._find_event_sources(self.user_type),
            (get_named_id_predicate(self.user_type), 0),
        )
        columns = (self._get_codes(predicate, index) for predicate, index in sources)
        users = IdMap(self.kb.symbols, self.index.users if self.index else deduplicate_codes(columns))
        domains = {name: self._build_domain(name, predicate, users) for name, predicate in self._name_domains().items()}
        attributes = tuple(
            self._build_attribute(candidate, position, users, self.user_type)
            for candidate, position in attribute_sources
        )
        return Catalog(
            self.kb.symbols,
            users,
            self.user_type,
            domains,
            attributes,
            self._read_threshold(),
            self.repeats,
            IdMap(self.kb.symbols, self._get_codes(get_filtered_id_predicate(self.user_type), 0)),
            self.kb.settings.options.get("user_filters", "filters"),
        )

    def _find_event_sources(self, id_type: str) -> list[tuple[Predicate, int]]:
        """Return the event predicates with a user or an item of `id_type`, each with that argument's position."""
        return [
            (predicate, self.types[rating].index(id_type))
            for rating in self.rating_predicates
            if id_type in self.types[rating]
            for predicate in get_event_predicates(self.kb.settings, rating)
        ]

    def _read_threshold(self) -> float:
        """Return T of `option(threshold,T)`, the minimum rating of a like. Raises `InputError` unless 0 < T <= 1."""
        text = self.kb.settings.options.get("threshold", str(DEFAULT_THRESHOLD))
        threshold = decode_number(text)
        if threshold is None or not 0 < threshold <= 1:
            raise InputError(f"option(threshold,{text}) must be a number in (0, 1], such as 0.8 for 4 stars of 5")
        return threshold

    def _name_domains(self) -> dict[str, Predicate]:
        """Return the rating predicates by domain name: the item type, or the predicate name if the type is shared."""
        item_types = [self.types[predicate][1] for predicate in self.rating_predicates]
        return {
            item_type if item_types.count(item_type) == 1 else predicate.name: predicate
            for item_type, predicate in zip(item_types, self.rating_predicates, strict=True)
        }

    def _find_attribute_predicates(self, entity_type: str, excluded: Predicate | None) -> list[tuple[Predicate, int]]:
        """Return the attribute predicates of `entity_type` but `excluded`, each with the entity's argument position."""
        id_types = {self.user_type, *(self.types[predicate][1] for predicate in self.rating_predicates)}
        requests = self.kb.settings.contexts.values()
        return [
            (predicate, types.index(entity_type))
            for predicate, types in self.types.items()
            if predicate.arity == 2 and entity_type in types and not id_types.issuperset(types)
            if predicate != excluded and predicate in self.defined and predicate not in requests
        ]

    def _build_attribute(self, predicate: Predicate, position: int, entities: IdMap, entity_type: str) -> Attribute:
        """Return the attribute in the facts of `predicate`, whose argument `position` is one of `entities`."""
        weights = self._get_relation(predicate).weights
        is_possible = weights > 0
        return Attribute(
            predicate,
            _make_display_name(predicate.name, entity_type),
            self.types[predicate][1 - position],
            entities.get_indices(self._get_codes(predicate, position))[is_possible],
            self._get_codes(predicate, 1 - position)[is_possible],
            position,
            certain=bool((weights == 1).all()),
        )

    def _build_domain(self, name: str, predicate: Predicate, users: IdMap) -> Domain:
        """Return the domain `name` with the items, histories, attributes and contexts of the rating `predicate`."""
        item_type = self.types[predicate][1]
        typed_title = get_title_predicate(item_type)
        title = next((candidate for candidate in (typed_title, GENERIC_TITLE) if candidate in self.defined), None)
        attribute_sources = self._find_attribute_predicates(item_type, excluded=title)
        item_sources = [*attribute_sources, *([(typed_title, 0)] if title == typed_title else [])]
        item_sources += self._find_event_sources(item_type)
        columns = (
            self._get_codes(candidate, position)
            for candidate, position in ((predicate, 1), *item_sources, (get_named_id_predicate(item_type), 0))
        )
        items = IdMap(self.kb.symbols, self.index.items[predicate] if self.index else deduplicate_codes(columns))
        titles = None
        if title:
            titles, item_indices = np.full(len(items), -1, np.int32), items.get_indices(self._get_codes(title, 0))
            titles[item_indices[item_indices >= 0]] = self._get_codes(title, 1)[item_indices >= 0]
        return Domain(
            name,
            predicate,
            item_type,
            items,
            self.index.histories[predicate] if self.index else self._build_histories(predicate, users, items),
            tuple(
                self._build_attribute(candidate, position, items, item_type)
                for candidate, position in attribute_sources
            ),
            titles,
            tuple(self._build_contexts(predicate, users, items)),
            self._build_event_logs(predicate, users, items),
        )

    def _build_event_logs(self, rating_predicate: Predicate, users: IdMap, items: IdMap) -> dict[str, EventLog]:
        """Return the log of each event type in the domain of `rating_predicate`, by the type's name."""
        predicates = get_event_predicates(self.kb.settings, rating_predicate)
        contents = self.index.events[rating_predicate] if self.index else ()
        if len(contents) != len(predicates):
            contents = [self._sort_events(predicate, users, items) for predicate in predicates]
        logs = (
            EventLog(*self.kb.settings.event_types[predicate], predicate, *content)
            for predicate, content in zip(predicates, contents, strict=True)
        )
        return {log.name: log for log in logs}

    def _sort_events(self, predicate: Predicate, users: IdMap, items: IdMap) -> tuple[Histories, dict[str, Column]]:
        """Return the facts of the event `predicate` by user and time, and their further arguments in that order."""
        symbols, facts = self.kb.symbols, self._get_relation(predicate)
        user_indices, item_indices = self._get_pair_indices(predicate, users, items)
        times = self._get_times(predicate)
        order = np.lexsort((times, user_indices))
        columns = {}
        for name, position in get_event_arguments(self.types[predicate]).items():
            if name in EVENT_ID_ARGUMENTS:
                codes = symbols.to_codes(facts.columns[position])[order]
                columns[name] = np.where(codes == symbols.find_code(encode_atom("")), -1, codes)
            elif name != "time":
                columns[name] = symbols.to_numbers(facts.columns[position])[order]
        offsets = compute_offsets(user_indices, len(users))
        return Histories(offsets, item_indices[order], np.ones(len(order)), times[order]), columns

    def _get_times(self, predicate: Predicate) -> NDArray[np.float64]:
        """Return the third argument of the facts of `predicate`. Raises `InputError` if one is not a number."""
        column = self._get_relation(predicate).columns[2]
        times = self.kb.symbols.to_numbers(column)
        if np.isnan(times).any():
            invalid_time = self.kb.symbols.to_constants(column[np.isnan(times)][:1])[0]
            raise InputError(
                f"{predicate} holds the time {invalid_time}; times are numbers, such as seconds since 1970"
            )
        return times

    def _build_contexts(self, predicate: Predicate, users: IdMap, items: IdMap) -> Iterable[Context]:
        """Yield a `Context` for each `context/2` declaration whose user and item types match the rating `predicate`."""
        for context_predicate, request in self.kb.settings.contexts.items():
            if self.types.get(context_predicate, ())[:2] == self.types[predicate]:
                user_indices, item_indices = self._get_pair_indices(context_predicate, users, items)
                is_valid = (user_indices >= 0) & (item_indices >= 0)
                name = _make_display_name(request.name, self.user_type)
                yield Context(
                    request,
                    name,
                    user_indices[is_valid],
                    item_indices[is_valid],
                    self._get_codes(context_predicate, 2)[is_valid],
                )

    def _build_histories(self, predicate: Predicate, users: IdMap, items: IdMap) -> Histories:
        """Return each user's ratings of `predicate` in time order. Duplicate facts are combined by noisy-or."""
        user_indices, item_indices = self._get_pair_indices(predicate, users, items)
        ratings = self._get_relation(predicate).weights
        keys = pack_pairs(user_indices, item_indices)
        sorted_keys = np.sort(keys)
        if (sorted_keys[1:] == sorted_keys[:-1]).any():
            # Duplicate facts are independent choices, as in ProbLog.
            _, first_rows, group = np.unique(keys, return_index=True, return_inverse=True)
            failure_probabilities = np.ones(len(first_rows))
            np.multiply.at(failure_probabilities, group, 1 - ratings)
            unique_rows = np.sort(first_rows)
            ratings = np.where(np.bincount(group) > 1, 1 - failure_probabilities, ratings[first_rows])[
                group[unique_rows]
            ]
            user_indices, item_indices, keys = user_indices[unique_rows], item_indices[unique_rows], keys[unique_rows]
        rows, times = self._match_event_times(get_time_predicate(predicate), keys, users, items)
        ratings = ratings[rows]
        if self.repeats and len(self._get_relation(value_predicate := get_value_predicate(predicate))):
            value_keys = pack_pairs(*self._get_pair_indices(value_predicate, users, items))
            self._apply_event_values(value_predicate, value_keys, keys[rows], times, ratings)
        return Histories.from_rows(len(users), user_indices[rows], item_indices[rows], ratings, times)

    def _apply_event_values(
        self, predicate: Predicate, fact_pairs: Indices, pairs: Indices, times: Floats, ratings: Floats
    ) -> None:
        """Overwrite the `ratings` of the events (`pairs`, `times`) that have a fact of `predicate` with its value.

        `fact_pairs` are the packed users and items of the facts. Events with equal keys take the facts in order.
        """
        rows = np.flatnonzero(np.isin(pairs, fact_pairs))
        columns = ((fact_pairs, pairs[rows]), (self._get_times(predicate), times[rows]))
        keys = pack_pairs(*(np.unique(np.concatenate(parts), return_inverse=True)[1] for parts in columns))
        fact_keys, event_keys = keys[: len(fact_pairs)], keys[len(fact_pairs) :]
        order = np.argsort(fact_keys, kind="stable")
        positions = np.searchsorted(fact_keys[order], event_keys) + count_earlier_duplicates(event_keys)
        has_value = positions < np.searchsorted(fact_keys[order], event_keys, "right")
        values = self.kb.symbols.to_numbers(self._get_relation(predicate).columns[3])
        if not ((values >= 0) & (values <= 1)).all():
            raise InputError(f"the last argument of {predicate} must be a probability")
        ratings[rows[has_value]] = values[order[positions[has_value]]]

    def _match_event_times(
        self, time_predicate: Predicate, keys: NDArray[np.int64], users: IdMap, items: IdMap
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return, for each event, the index of its rating in `keys` (packed user-item pairs) and its time, or NaN.

        With `option(repeats,on)`, each fact of `time_predicate` is an event; else a rating has one, at its latest time.
        """
        all_rows = np.arange(len(keys))
        if time_predicate not in self.defined:
            return all_rows, np.full(len(keys), np.nan)
        times = self._get_times(time_predicate)
        time_keys = pack_pairs(*self._get_pair_indices(time_predicate, users, items))
        if np.array_equal(time_keys, keys):
            return all_rows, times
        order = np.lexsort((times, time_keys))
        starts, ends = (np.searchsorted(time_keys[order], keys, side) for side in ("left", "right"))
        counts = np.maximum(ends - starts, 1) if self.repeats else np.ones(len(keys), np.int64)
        rows = np.repeat(all_rows, counts)
        time_rows = np.where((ends > starts)[rows], np.append(order, -1)[concatenate_ranges(ends - counts, counts)], -1)
        file_order = (
            np.argsort(np.where(time_rows < 0, len(times) + rows, time_rows), kind="stable")
            if self.repeats
            else all_rows
        )
        return rows[file_order], np.append(times, np.nan)[time_rows][file_order]
