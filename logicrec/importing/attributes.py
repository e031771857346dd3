"""Reading tables of items or users as ids, titles and attributes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from logicrec.common.arrays import pack_pairs
from logicrec.common.errors import InputError, emit_warning
from logicrec.importing import value_normalization
from logicrec.importing.id_checks import check_ids, find_zero_padded_pair
from logicrec.importing.rating_columns import LOG_COLUMN_NAMES
from logicrec.tables import dataset_formats
from logicrec.tables.headers import ColumnAssigner, get_role, is_id_name, normalize_name
from logicrec.tables.numbers import encode_number_column
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import EncodedColumn, Table, format_count, quote_cell

TitleCounts = dict[str, dict[str, int]]
"""By id, the number of rows with each title, in order of last appearance. The last of the most frequent is kept."""


@dataclass(eq=False)
class EntityDescriptions:
    """The ids, titles and attribute values of the items of one domain, or of the users."""

    ids: list[str] = field(default_factory=list)
    """The distinct ids, in file order."""
    titles: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, tuple[EncodedColumn, EncodedColumn]] = field(default_factory=dict)
    """By column name: an id and a value for each fact."""
    notes: list[str] = field(default_factory=list)
    exact_values: dict[str, tuple[EncodedColumn, EncodedColumn]] = field(default_factory=dict)
    """As `attributes`, for the columns that were grouped into ranges: each number as a constant."""

    def select_ids(self, selected_ids: set[str]) -> "EntityDescriptions":
        """Return the descriptions of the ids in `selected_ids`."""

        def select_rows(
            columns: dict[str, tuple[EncodedColumn, EncodedColumn]],
        ) -> dict[str, tuple[EncodedColumn, EncodedColumn]]:
            masks = {
                name: entity_ids.match_rows(selected_ids.__contains__) for name, (entity_ids, _) in columns.items()
            }
            return {name: (ids.take(masks[name]), cells.take(masks[name])) for name, (ids, cells) in columns.items()}

        ids = [entity_id for entity_id in self.ids if entity_id in selected_ids]
        return EntityDescriptions(
            ids, self.titles, select_rows(self.attributes), self.notes, select_rows(self.exact_values)
        )

    def get_undescribed_ids(self) -> list[str]:
        """Return the ids that have neither a title nor an attribute, which no fact would mention."""
        described_ids = {
            entity_id for entity_ids, _ in self.attributes.values() for entity_id in entity_ids.get_used_values()
        }
        return [entity_id for entity_id in self.ids if entity_id not in described_ids and entity_id not in self.titles]


def read_descriptions(
    tables: Sequence[Table], role: str, rated_ids: set[str], options: ImportOptions, domain: str = ""
) -> EntityDescriptions:
    """Merge `tables` of items or users into one set of descriptions. Rows and tables with the same id accumulate.

    Args:
        tables: Each has an id column, an optional title column, and attribute columns.
        role: `item` or `user`.
        rated_ids: The ids in the ratings, which identify the id column and reveal mismatches.
        options: The column, value separator and binning options.
        domain: The items' domain, whose name may be part of a column name.

    Raises:
        InputError: If a table has no recognizable header or id column.
    """
    descriptions, title_counts = EntityDescriptions(), TitleCounts()
    raw_columns: dict[str, list[tuple[EncodedColumn, EncodedColumn]]] = {}
    column_formats: dict[str, tuple[str, str | None, int]] = {}
    for source_table in tables:
        table = source_table if source_table.has_header else _infer_column_names(source_table, role, rated_ids, options)
        columns = ColumnAssigner(table, options)
        id_column = _assign_id_column(columns, role, rated_ids, domain)
        ids = table.encode_column(id_column)
        rows = _find_rows_with_id(table, ids, id_column, role, rated_ids)
        ids = ids.take(rows)
        descriptions.ids += ids.get_used_values()
        title = columns.assign_requested("title")
        title = (
            columns.assign_by_name("title", [f"{normalize_name(domain)}title", f"{normalize_name(domain)}name"])
            if title is None and domain
            else title
        )
        title = columns.assign_by_name("title") if title is None else title
        notes = list(table.notes)
        if _skip_rating_columns(columns, role, ids, notes) and title is None and role == "item":
            title = columns.assign_by_name("title", ["description"])  # An order line describes its item by name.
        if title is not None:
            _count_titles(
                title_counts,
                ids,
                table.encode_column(title).take(rows).map_values(_replace_nonbreaking_spaces),
                notes,
            )
        for index in columns.get_unassigned():
            name, kind = re.fullmatch(r"(?s)(.*?)(?::((?:token|float)(?:_seq)?))?", table.names[index]).groups()  # type: ignore[union-attr]
            if index < id_column and re.fullmatch(r"column 1|Unnamed: 0|index", name):
                notes.append("skipped the row numbers in column 1")
                continue
            separator = " " if kind in ("token_seq", "float_seq") else options.value_separator
            bins = 0 if index in columns.match_names(options.no_bins) else options.bins
            name, _, _ = column_formats.setdefault(name.casefold(), (name, separator, bins))
            cells = table.encode_column(index) if is_id_name(name) else encode_number_column(table, index)
            raw_columns.setdefault(name, []).append(
                (ids, value_normalization.join_list_literals(cells.take(rows), separator))
            )
        descriptions.notes += [f"{table.source}: {note}" for note in notes]
    descriptions.ids = list(dict.fromkeys(descriptions.ids))
    descriptions.titles = {key: max(reversed(counts), key=counts.__getitem__) for key, counts in title_counts.items()}
    if conflicting_ids := [key for key, counts in title_counts.items() if len(counts) > 1]:
        descriptions.notes.append(
            f"{domain or role}: kept the most frequent title of {format_count(len(conflicting_ids), 'id')} with"
            " several,"
            f" such as {quote_cell(conflicting_ids[0])}"
        )
    for name, parts in raw_columns.items():
        entity_ids, cells = (EncodedColumn.concatenate([part[side] for part in parts]) for side in (0, 1))
        value_rows, values, notes, numbers = value_normalization.normalize_column(
            EncodedColumn.from_texts(cells.to_list()), *column_formats[name.casefold()]
        )
        descriptions.notes += [f"{domain or role} {name}: {note}" for note in notes]
        if len(value_rows):
            descriptions.attributes[name] = _deduplicate_pairs(entity_ids.take(value_rows), values)
            if numbers is not None:
                is_number = numbers.get_nonempty_mask()
                descriptions.exact_values[name] = _deduplicate_pairs(
                    entity_ids.take(value_rows[is_number]), numbers.take(is_number)
                )
            if len(values) >= 100 and len(values.values) > 0.98 * len(values):
                descriptions.notes.append(
                    f"{domain or role} {name}: hardly a value is shared; --ignore {quote_cell(name)} loses little"
                )
    return descriptions


def _infer_column_names(table: Table, role: str, rated_ids: set[str], options: ImportOptions) -> Table:
    """Name the columns of a table in which no header was detected, from a MovieLens layout or from its first row."""
    movielens_table = dataset_formats.name_movielens_columns(table, role == "user", options.value_separator)
    if movielens_table is not None:
        movielens_table.notes.append(f"read as MovieLens: {', '.join(movielens_table.names)}")
        return movielens_table
    first_row = table.get_row(0)
    if options.header is None and not any(cell in rated_ids or re.search(r"\d", cell) for cell in first_row[:2]):
        named_table = table.slice_rows(1, len(table))
        named_table.names = [cell or name for cell, name in zip(first_row, table.names, strict=True)]
        named_table.notes.append(f"took line {table.lines[0]} for the header; if it is data, give --no-header")
        return named_table
    if options.header is None and len(first_row) > 1:
        raise InputError(
            f"the table has no header that is recognised; add one such as {role}_id,title,genre, or give --header if"
            " this line is one, or --no-header to read the first column as the id",
            *table.get_location(0),
        )
    return table


def _assign_id_column(columns: ColumnAssigner, role: str, rated_ids: set[str], domain: str) -> int:
    """Assign the requested id column, or else the candidate that contains the most of `rated_ids`. Return its index."""
    table = columns.table
    requested = columns.assign_requested(role)
    if requested is not None:
        return requested
    unassigned = columns.get_unassigned()
    if not unassigned:
        raise columns.make_missing_error(role)
    id_indices = [
        index
        for index in unassigned
        if get_role(table.names[index]) in (role, "id") or normalize_name(table.names[index]) == f"{domain}id"
    ]
    id_indices.sort(key=lambda index: not normalize_name(table.names[index]).endswith(("id", "asin")))
    title_indices = [index for index in unassigned if get_role(table.names[index]) == "title"]
    for candidates in (id_indices, [unassigned[0], *title_indices] if not id_indices else title_indices):
        overlaps = [len(rated_ids.intersection(table.encode_column(index).values)) for index in candidates]
        if any(overlaps):
            best = candidates[int(np.argmax(overlaps))]
            break
    else:
        if not id_indices and table.has_header and len(table):
            raise columns.make_missing_error(role)
        best = (id_indices or unassigned)[0]
    columns.assign_column(best)
    return best


def _skip_rating_columns(columns: ColumnAssigner, role: str, ids: EncodedColumn, notes: list[str]) -> bool:
    """Return whether the table holds ratings or events besides descriptions, and if so exclude their columns."""
    names, other_role = columns.table.names, "user" if role == "item" else "item"
    roles = {index: get_role(names[index]) for index in columns.get_unassigned()}
    has_other = any(
        roles[index] == other_role and normalize_name(names[index]).endswith((other_role, "id", "asin"))
        for index in roles
    )
    if is_log := has_other and bool((ids.count_values() > 1).any()):
        skipped = [
            index
            for index in roles
            if (roles[index] in (other_role, "rating", "time") and normalize_name(names[index]) != "star")
            or any(pattern.fullmatch(normalize_name(names[index])) for pattern in LOG_COLUMN_NAMES.values())
        ]
        columns.assigned.update(skipped)
        notes.append(
            f"skipped {', '.join(quote_cell(names[index]) for index in skipped)}, which describe ratings, not {role}s"
        )
    return is_log


def _find_rows_with_id(table: Table, ids: EncodedColumn, column: int, role: str, rated_ids: set[str]) -> np.ndarray:
    """Return a mask of the rows that have an id, and warn if the `ids` do not match `rated_ids`."""
    check_ids(ids, table, column)
    rows = ids.get_nonempty_mask()
    if not rows.all():
        location = table.format_location(int(rows.argmin()))
        emit_warning(
            f"{location}: left out {format_count(int((~rows).sum()), 'row')} with no {role}, of which this is the first"
        )
    if not len(table):
        emit_warning(f"{table.source}: the table has no rows")
    elif rated_ids.isdisjoint(ids.values):
        emit_warning(
            f"{table.source}: no {role} here has a rating: ids here look like {quote_cell(ids.values[0])}, and those in"
            f" the ratings like {quote_cell(min(rated_ids))}; ids are compared as text"
        )
    elif (zero_padded_pair := find_zero_padded_pair(rated_ids, set(ids.values))) is not None:
        emit_warning(
            f"{table.source}: {zero_padded_pair[0]} here and {zero_padded_pair[1]} in the ratings are two {role}s; were"
            " leading zeros lost?"
        )
    return rows


def _replace_nonbreaking_spaces(title: str) -> str:
    """Replace no-break spaces in `title`, which a search for the title would not match."""
    return title.replace("\xa0", " ")


def _count_titles(title_counts: TitleCounts, ids: EncodedColumn, cells: EncodedColumn, notes: list[str]) -> None:
    """Add each row's title to `title_counts`. Titles are never merged or cleaned of markup."""
    _, last_offsets, counts = np.unique(pack_pairs(ids.codes, cells.codes)[::-1], return_index=True, return_counts=True)
    order = np.argsort(-last_offsets)
    rows, truncated_tags, markup_titles = len(ids) - 1 - last_offsets[order], [], []
    for entity_id, title, count in zip(
        ids.take(rows).to_list(), cells.take(rows).to_list(), counts[order].tolist(), strict=True
    ):
        if value_normalization.is_truncated_tag(title):
            truncated_tags.append(title)
        elif title:
            if value_normalization.has_markup(title):
                markup_titles.append(title)
            entity_counts = title_counts.setdefault(entity_id, {})
            entity_counts[title] = entity_counts.pop(title, 0) + count
    if truncated_tags:
        notes.append(
            f"left out {format_count(len(truncated_tags), 'title')} with only the start of an HTML tag, such as"
            f" {quote_cell(truncated_tags[0])}"
        )
    if markup_titles:
        notes.append(
            f"kept the markup in {format_count(len(markup_titles), 'title')}, such as {quote_cell(markup_titles[0])}"
        )


def _deduplicate_pairs(entity_ids: EncodedColumn, cells: EncodedColumn) -> tuple[EncodedColumn, EncodedColumn]:
    """Return the distinct pairs of an id and a value, in order of first appearance."""
    _, first_rows = np.unique(entity_ids.codes.astype(np.int64) * len(cells.values) + cells.codes, return_index=True)
    first_rows.sort()
    return entity_ids.take(first_rows), cells.take(first_rows)
