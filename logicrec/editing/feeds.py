"""Feeds: tables that hold all facts of one predicate, such as today's sold-out list or today's prices."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.data.catalog import Attribute, Catalog, Domain, IdMap
from logicrec.data.event_log import EVENT_ARGUMENT_TYPES
from logicrec.data.id_unification import get_id_maps
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.numeric_attributes import encode_value
from logicrec.data.predicates import get_time_predicate, get_title_predicate, is_exact_name
from logicrec.data.relation import Relation
from logicrec.importing.attributes import EntityDescriptions
from logicrec.importing.binning import normalize_numbers
from logicrec.importing.event_facts import intern_column
from logicrec.importing.id_checks import check_ids
from logicrec.importing.row_filters import evaluate_condition
from logicrec.logic.constants import encode_constant
from logicrec.logic.declarations import DECLARATIONS
from logicrec.logic.terms import Predicate
from logicrec.tables.headers import ColumnAssigner, get_role, normalize_name
from logicrec.tables.id_lists import read_id_tables, select_ids
from logicrec.tables.numbers import encode_number_column
from logicrec.tables.options import ImportOptions
from logicrec.tables.reader import Source, TableSource, read_tables
from logicrec.tables.table import EncodedColumn, Table, format_count, quote_cell

_PREDICATE_NAME = re.compile(r"([a-z][A-Za-z0-9_]*)(?:/([1-9]\d?))?")
_FLAG_VALUES = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "x"), True)
_FLAG_VALUES |= dict.fromkeys(("false", "no", "n", "f", "0", "0.0", ""), False)


@dataclass
class Feed:
    """The complete facts of the predicate `name`, such as `soldOut`, `hidden/2` or `price`, as tables in `source`."""

    name: str
    source: Source
    options: ImportOptions
    _tables: list[Table] = field(default_factory=list, repr=False)
    """`source` is read once, because it may be a pipe and is applied to several directories."""

    @classmethod
    def from_source(cls, name: str, source: Source, options: ImportOptions) -> "Feed":
        """Return the feed of `source`, which is read with `options` unless it is a `TableSource`. A set holds ids."""
        if isinstance(source, set | frozenset):
            rows = [[text] for text in sorted(map(str, source))]
            return cls(name, None, options, [Table.from_rows(name, ["id"], rows, range(1, len(rows) + 1))])
        if isinstance(source, TableSource):
            return cls(name, source.source, source.options)
        return cls(name, source, options)

    def find_attribute(self, kb: KnowledgeBase, catalog: Catalog) -> tuple[Attribute, Domain | None] | None:
        """Return the attribute that `name` denotes, with its domain or None for users; None if it is no attribute."""
        attributes: list[tuple[Attribute, Domain | None]] = [(attribute, None) for attribute in catalog.user_attributes]
        attributes += [(attribute, domain) for domain in catalog.domains.values() for attribute in domain.attributes]
        for entry in attributes:
            if self.name in (entry[0].predicate.name, str(entry[0].predicate)):
                return entry
        if self.find_predicates(kb):
            return None
        key = normalize_name(self.name)
        matches = {entry[0].predicate.name: entry for entry in attributes if normalize_name(entry[0].name) == key}
        if len(matches) > 1:
            raise InputError(f"--replace {self.name} is ambiguous; write {' or '.join(matches)}")
        return next(iter(matches.values()), None)

    def find_predicates(self, kb: KnowledgeBase) -> list[Predicate]:
        """Return the predicates of `kb` that have `name`, with or without their arity."""
        predicates = dict.fromkeys((*kb.relations, *kb.settings.types))
        return [predicate for predicate in predicates if self.name in (predicate.name, str(predicate))]

    def resolve_predicate(self, kb: KnowledgeBase, catalog: Catalog) -> Predicate:
        """Return the existing or new predicate that `name` denotes. A new one has one argument unless `name` says.

        Raises:
            InputError: If `name` is invalid, ambiguous or probably misspelled, or the predicate cannot be replaced.
        """
        predicates = self.find_predicates(kb)
        if len(predicates) > 1:
            raise InputError(f"--replace {self.name} is ambiguous; write {' or '.join(map(str, predicates))}")
        if predicates:
            _check_replaceable(kb, catalog, predicates[0])
            return predicates[0]
        if not (match := _PREDICATE_NAME.fullmatch(self.name)):
            raise InputError(f"--replace needs a predicate such as soldOut or hidden/2 before `=`; got {self.name!r}")
        predicate = Predicate(match[1], int(match[2] or 1))
        attributes = (attribute for domain in catalog.domains.values() for attribute in domain.attributes)
        names = [*(other.name for other in kb.relations), *(attribute.name for attribute in attributes)]
        if not match[2] and (hint := format_suggestion(self.name, names)):
            raise InputError(f"there is no predicate {self.name}; to create it, write {predicate}{hint}")
        _check_replaceable(kb, catalog, predicate)
        return predicate

    def read_tables(self, ids: IdMap | Sequence[IdMap] | None = None, role: str = "item") -> list[Table]:
        """Return the rows of `source` that pass `--keep-rows`. With the known `ids`, it may have one id per line."""
        if not self._tables:
            tables = (
                read_tables(self.source, self.options, self.name)
                if ids is None
                else read_id_tables(self.source, role, lambda text: _is_known_id(ids, text), self.options)
            )
            if not tables:
                raise InputError(f"the feed of {self.name} has no table; for no ids, pass an empty set")
            self._tables = list(map(self._filter_rows, tables))
        return self._tables

    def _filter_rows(self, table: Table) -> Table:
        """Return the rows of `table` that satisfy each condition of `--keep-rows` whose column it has."""
        options, is_kept = self.options, np.ones(len(table), bool)
        for condition in options.row_conditions:
            if indices := ColumnAssigner(table, options).match_names([condition.column]):
                is_kept &= evaluate_condition(table, indices[0], condition, options)
        return table if is_kept.all() else table.take_rows(np.flatnonzero(is_kept))

    def select_attribute(
        self, descriptions: EntityDescriptions, attribute: Attribute, ids: IdMap
    ) -> EntityDescriptions:
        """Return the values of `attribute` in `descriptions`, which were read from this feed.

        Raises:
            InputError: If a table has no column for `attribute`, or `ids` has none of the feed's ids.
        """
        keys = {normalize_name(attribute.name), normalize_name(attribute.predicate.name)}
        for table in self._tables:
            if keys.isdisjoint(map(normalize_name, table.names)):
                names = ", ".join(map(quote_cell, table.names[:12]))
                cause = f"has no column {attribute.name!r} for {attribute.predicate} (the columns are {names})"
                raise InputError(cause, table.source)
        if descriptions.ids and not any(_is_known_id(ids, text) for text in descriptions.ids):
            cause = f"has no known id, so {attribute.predicate} was kept; its first is {descriptions.ids[0]!r}"
            raise InputError(cause, self._tables[0].source)
        parts = [columns for name, columns in descriptions.attributes.items() if normalize_name(name) in keys]
        if not parts:
            return EntityDescriptions()
        entity_ids, values = (EncodedColumn.concatenate(columns) for columns in zip(*parts, strict=True))
        return EntityDescriptions(
            entity_ids.get_used_values(), attributes={attribute.predicate.name: (entity_ids, values)}
        )

    def read_facts(self, predicate: Predicate, types: Sequence[str], catalog: Catalog) -> KnowledgeBase:
        """Return the rows of the feed as facts of `predicate`, whose argument `types` are empty if it has none.

        For a list of ids of one type, the result declares that type.
        """
        id_maps, facts = get_id_maps(catalog), KnowledgeBase()
        if predicate.arity == 1:
            ids, id_type = self._read_id_list(predicate, types[0] if types else None, catalog)
            columns = [EncodedColumn.from_texts(ids)]
            facts.settings.types |= {predicate: (id_type,)} if id_type else {}
        else:
            roles = ["user" if name == catalog.user_type else "item" if name in id_maps else "" for name in types]
            parts = [self._read_arguments(table, predicate, roles) for table in self.read_tables()]
            columns = [EncodedColumn.concatenate(cells) for cells in zip(*parts, strict=True)]
            for cells, type_name in zip(columns, types, strict=False):
                if type_name in id_maps:
                    self._warn_of_unknown_ids(cells.get_used_values(), id_maps[type_name])
            if not types:
                self._warn_of_unknown_ids(columns[0].get_used_values(), list(id_maps.values()))
        encoders = [encode_constant if name in id_maps else encode_value for name in types or [""] * predicate.arity]
        facts.relations[predicate] = Relation(
            tuple(intern_column(facts.symbols, *pair) for pair in zip(columns, encoders, strict=True))
        )
        return facts

    def _read_id_list(
        self, predicate: Predicate, id_type: str | None, catalog: Catalog
    ) -> tuple[list[str], str | None]:
        """Return the feed's ids, and `id_type`, or else the only type of which they are ids, or else None."""
        id_maps, options = get_id_maps(catalog), self.options
        id_maps = {id_type: id_maps[id_type]} if id_type in id_maps else id_maps
        known_ids, ids = list(id_maps.values()), list[str]()
        role = "user" if id_type == catalog.user_type else "item"
        tables = self.read_tables(known_ids, role)
        if id_type is None and all(_lists_users(table, options) for table in tables):
            role, id_maps = "user", {catalog.user_type: catalog.users}
        for table in tables:
            ids += select_ids(
                _select_flagged_rows(table, predicate), role, lambda text: _is_known_id(known_ids, text), options
            )
        self._warn_of_unknown_ids(ids, known_ids)
        id_types = [name for name, id_map in id_maps.items() if any(_is_known_id(id_map, text) for text in ids)]
        if len(id_types) > 1 and catalog.user_type in id_types:
            id_types.remove(catalog.user_type)  # Users and items may share numbers, and a list is of items by default.
        return ids, id_type or (id_types[0] if len(id_types) == 1 else None)

    def _read_arguments(self, table: Table, predicate: Predicate, roles: Sequence[str]) -> list[EncodedColumn]:
        """Return one column of `table` for each argument of `predicate`, without the rows that have an empty cell.

        An argument with one of the `roles` takes the column of that role, and the others the remaining ones in order.
        In a wider table, the id column and the column named like `predicate` are its two arguments.
        """
        assigner = ColumnAssigner(table, self.options)

        def assign_role(role: str) -> int | None:
            index = assigner.assign_requested(role)
            return assigner.assign_by_name(role) if index is None else index

        value_index = _find_named_column(table, predicate)
        if predicate.arity == 2 and len(assigner.get_unassigned()) > 2 and value_index is not None:
            assigner.assign_column(value_index)
            id_indices = (assign_role(role) for role in (*filter(None, roles[:1]), "item", "user", "id"))
            indices = [next((index for index in id_indices if index is not None), None), value_index]
        else:
            indices = [assign_role(role) if role else None for role in roles or [""] * predicate.arity]
        remaining = assigner.get_unassigned()
        if None in indices and indices.count(None) != len(remaining):
            names = ", ".join(map(quote_cell, table.names[:12]))
            cause = (
                f"{predicate} needs {predicate.arity} columns; leave out others with --ignore (the columns are {names})"
            )
            raise InputError(cause, table.source)
        column_indices = [remaining.pop(0) if index is None else index for index in indices]
        columns = list(map(table.encode_column, column_indices))
        check_ids(columns[0], table, column_indices[0])
        for position, index in enumerate(column_indices[1:], 1):
            if get_role(table.names[index]) in ("user", "item", "id") and index != value_index:
                continue
            if roles and roles[position]:
                continue
            if numbers := normalize_numbers(encode_number_column(table, index), 0, []):
                columns[position] = numbers.values
            if predicate.arity == 2 and table.has_header and value_index is None:
                emit_warning(
                    f"{table.source}: no column is named like {predicate}; read {quote_cell(table.names[index])}"
                )
        is_complete = np.all([cells.get_nonempty_mask() for cells in columns], axis=0)
        if not is_complete.all():
            location, count = table.format_location(int(is_complete.argmin())), int((~is_complete).sum())
            emit_warning(
                f"{location}: left out {format_count(count, 'row')} with an empty cell, of which this is the first"
            )
        return [cells.take(is_complete) for cells in columns]

    def _warn_of_unknown_ids(self, ids: Sequence[str], known_ids: IdMap | Sequence[IdMap]) -> None:
        if unknown_ids := [quote_cell(text) for text in dict.fromkeys(ids) if not _is_known_id(known_ids, text)]:
            count, examples = format_count(len(unknown_ids), "unknown id"), ", ".join(unknown_ids[:5])
            emit_warning(f"{self._tables[0].source}: the feed of {self.name} has {count}: {examples}")


def _is_known_id(ids: IdMap | Sequence[IdMap], text: str) -> bool:
    return any(id_map.find_index(text) >= 0 for id_map in ([ids] if isinstance(ids, IdMap) else ids))


def _lists_users(table: Table, options: ImportOptions) -> bool:
    """Return whether the id list `table` has a column of users and none of items."""
    roles = set(map(get_role, table.names))
    return (
        "user" in roles and "item" not in roles and not ColumnAssigner(table, options).match_names(options.item_column)
    )


def _find_named_column(table: Table, predicate: Predicate) -> int | None:
    """Return the index of the column named like `predicate` or its last words, as `stock` is for `musicStock/2`."""
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]", predicate.name)
    keys = list(map(normalize_name, table.names))
    suffixes = ("".join(words[start:]).lower() for start in range(min(2, len(words))))
    return next((keys.index(suffix) for suffix in suffixes if suffix in keys), None)


def _select_flagged_rows(table: Table, predicate: Predicate) -> Table:
    """Return the rows of `table` whose column named like the unary `predicate` is true; all without such a column."""
    if len(table.names) < 2 or (index := _find_named_column(table, predicate)) is None:
        return table
    cells = table.encode_column(index).map_values(str.lower)
    if (is_invalid := cells.match_rows(lambda text: text not in _FLAG_VALUES)).any():
        cause = f"which is neither true nor false; to store the values, write --replace {predicate.name}/2=FILE"
        raise table.make_cell_error(int(is_invalid.argmax()), index, cause)
    return table.take_rows(np.flatnonzero(cells.match_rows(_FLAG_VALUES.get)))


def _check_replaceable(kb: KnowledgeBase, catalog: Catalog, predicate: Predicate) -> None:
    """Raise `InputError` if `predicate` is a setting, or holds ratings, events, titles or derived facts."""
    ratings = {*kb.settings.ratings, *(domain.predicate for domain in catalog.domains.values())}
    has_event_time = EVENT_ARGUMENT_TYPES["time"] in kb.settings.types.get(predicate, ())
    if predicate in DECLARATIONS:
        raise InputError(f"{predicate} is a setting, which an update cannot change")
    if has_event_time or predicate in (*ratings, *map(get_time_predicate, ratings), *kb.settings.contexts):
        raise InputError(f"{predicate} holds ratings or events; use --ratings, or import the tables again")
    if predicate in map(get_title_predicate, get_id_maps(catalog)):
        raise InputError(f"{predicate} holds titles; use --items or --users")
    if is_exact_name(predicate.name):
        raise InputError(f"{predicate} follows its attribute; replace that instead")
