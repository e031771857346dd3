"""Detecting a table's header row, and assigning its columns to roles such as user, item and rating."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from logicrec.common.errors import InputError
from logicrec.common.placeholders import is_placeholder
from logicrec.tables.numbers import parse_numbers
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import Table, format_count, quote_cell, to_numpy

SAMPLE_ROW_COUNT = 50
"""The number of rows from which the separator and the header are detected."""


def _add_id_suffixes(nouns: Sequence[str]) -> list[str]:
    """Return each of `nouns` with each suffix that marks an id."""
    return [noun + suffix for suffix in ("id", "idx", "no", "number", "code", "key") for noun in nouns]


_USER_NOUNS = (
    *("user", "customer", "reviewer", "member", "client", "visitor", "account", "person", "listener", "reader"),
    *("viewer", "buyer"),
)
ITEM_NOUNS = (
    *("item", "product", "movie", "book", "track", "song", "album", "film", "video", "game", "article", "business"),
    *("anime", "recipe", "stock"),
)
# In order of priority, for a table that has several of these columns: an id precedes a name.
ROLE_NAMES = {
    "user": [
        *("customeruniqueid", "useruniqueid"),
        *_add_id_suffixes(_USER_NOUNS),
        *("uid", "iduser", "custid", "user", "email", "emailaddress", "customeremail", "useremail", "buyeremail"),
        *_USER_NOUNS[1:],
        *("username", "profilename", "userpseudoid", "distinctid", "anonymousid", "customername"),
        *("sessionid", "session"),
    ],
    "item": [
        *("itemid", "parentasin", "asin"),
        *_add_id_suffixes(ITEM_NOUNS)[1:],
        *("iid", "iditem", "isbn", "isbn13", "listingid", "sku", "skuid", "musicid", "artistid", "showid"),
        *("contentid", "imdbid", "const", "tconst"),
        *ITEM_NOUNS,
    ],
    "rating": [
        *("rating", "ratings", "overall", "stars", "star", "starrating", "score", "userrating", "myrating"),
        *("yourrating", "myscore", "yourscore"),
        *("bookrating", "movierating", "itemrating", "productrating", "reviewscore", "rate", "grade", "vote"),
        *("like", "liked", "thumbs", "thumb", "label", "feedback", "preference", "probability", "value"),
        *("plays", "playcount", "count", "counts", "listens", "listencount", "views", "clicks", "weight"),
        *("confidence", "strength"),
    ],
    "time": [
        *("timestamp", "unixreviewtime", "unixtime", "ts", "tstamp", "datetime", "date", "time", "epoch", "when"),
        *("eventtimestamp", "timestampms", "timems"),
        *("eventtime", "createdat", "created", "ratedat", "daterated", "ratingdate", "reviewdate", "reviewtime"),
        *("orderdate", "purchasedate", "purchasedat", "invoicedate", "watchedat", "playedat", "updatedat", "position"),
    ],
    "title": [
        *("title", "name", "itemtitle", "itemname", "movietitle", "booktitle", "producttitle", "productname"),
        *("moviename", "bookname", "trackname", "songtitle", "albumtitle", "albumname", "displayname", "fullname"),
    ],
    "domain": ["domain"],
    "id": ["id"],
}
_ROLES = {name: role for role, names in ROLE_NAMES.items() for name in names}
_MAX_LISTED_COLUMNS = 80
_TOTAL_LABELS = frozenset({"total", "totals", "grandtotal", "sum", "summe", "gesamt"})


def normalize_name(name: str) -> str:
    """Return a column name in lower case, without punctuation, spaces, a type suffix or a bracketed remark.

    `User ID`, `userId` and `user_id:token` all become `userid`, and `Rating (1-5)` becomes `rating`.
    """
    stem = re.sub(r"(?<=\S)\s*[(\[].*[)\]]\s*$|:(token|float)(_seq)?$", "", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "", stem.casefold())


def get_role(name: str) -> str | None:
    """Return the role that a column called `name` conventionally has, such as `user`, or `None`."""
    return _ROLES.get(normalize_name(name))


def is_id_name(name: str) -> bool:
    """Return whether a column called `name` conventionally holds ids."""
    return get_role(name) in ("user", "item", "id") or re.search(r"[ _-](?i:id)$|[a-z]I[Dd]$", name) is not None


def count_nonempty(row: Sequence[str]) -> int:
    """Return the number of cells in `row` that are not blank."""
    return sum(bool(cell.strip()) for cell in row)


def find_modal_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """Return the most frequent number of cells in a row (the larger on a tie) and the number of `rows` that have it."""
    widths = Counter(len(row) for row in rows if count_nonempty(row) and not row[0].startswith(("# ", "```")))
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def find_header_row(rows: Sequence[Sequence[str]], options: ImportOptions) -> int | None:
    """Return the index of the first of `rows` that has conventional or requested column names, or `None`."""
    requested_names = {normalize_name(name) for name in options.named_columns if not name.isdecimal()}
    min_width = min(2, find_modal_width(rows)[0])
    max_rejected_width = 0
    for index, row in enumerate(rows):
        recognized = [name for name in map(normalize_name, row) if name in _ROLES or name in requested_names]
        if recognized and count_nonempty(row) >= min_width and count_nonempty(row) > max_rejected_width:
            has_id = any(name.endswith(("id", "asin", "isbn", "sku")) or name in requested_names for name in recognized)
            if has_id or len({_ROLES[name] for name in recognized}) > 1 or (index == 0 and min_width == 1):
                return index
            max_rejected_width = count_nonempty(row)
    return None


class TableStart(NamedTuple):
    """The index of a table's first row, below any title rows, and whether that row is a header."""

    row: int
    is_header: bool


def find_table_start(rows: Sequence[Sequence[str]], options: ImportOptions) -> TableStart:
    """Locate the table among the first `rows` of a file. `options.header` overrides the header detection."""
    header_index = None if options.header is False else find_header_row(rows, options)
    if header_index is not None:
        return TableStart(header_index, True)
    width, _ = find_modal_width(rows)
    min_width = min(2, max(map(count_nonempty, rows), default=0), width)
    table_rows = (
        index
        for index, row in enumerate(rows)
        if count_nonempty(row) >= max(min_width, 1) and not row[0].startswith(("# ", "```"))
    )
    first_index = next(table_rows, 0)
    is_header = _is_header_like(rows[first_index:]) if options.header is None else options.header
    return TableStart(first_index, is_header)


def _is_header_like(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `rows[0]` has a conventional column name, or a word above a column whose cells all have digits."""
    if not rows or any(re.fullmatch(r"[-+]?[\d.,]+", cell.strip()) for cell in rows[0][:3]):
        return False
    shapes = [re.sub(r"\d+", "0", row[0]) for row in rows]
    if "0" in shapes[0] and shapes[0] in shapes[1:]:
        return False  # `u1` above `u2` is an id, whatever else is in its row.
    for index, name in enumerate(rows[0]):
        cells_below = [row[index] for row in rows[1:] if index < len(row) and row[index].strip()]
        if is_placeholder(name) or normalize_name(name) in ("like", "liked"):
            continue
        if get_role(name) and not any(map(get_role, cells_below)):
            return True
        if cells_below and not re.search(r"\d", name) and all(re.search(r"\d", cell) for cell in cells_below):
            return True
    return False


def get_column_names(rows: Sequence[Sequence[str]], start: TableStart) -> list[str]:
    """Return the names in the header row, or one empty name per column if `start` is not a header."""
    if start.is_header:
        return [" ".join(name.split()) for name in rows[start.row]]
    return [""] * max(len(rows[start.row]), find_modal_width(rows[start.row :])[0])


def clean_table(table: Table, rows: Sequence[Sequence[str]], start: TableStart) -> Table:
    """Drop empty unnamed columns, repeated headers, a row of units and a row of totals, and add notes on them.

    `rows` and `start` are the sample of the file and the table's position in it, from which title rows are noted.
    """
    table.has_header = start.is_header
    titles = [" ".join(row).strip() for row in rows[: start.row] if count_nonempty(row)]
    if titles:
        table.notes.append(f"skipped {', '.join(map(quote_cell, titles))} above the table")
    if start.is_header:
        table = _drop_repeated_headers(table)
    kept_indices = [index for index, name in enumerate(table.names) if name or not _is_column_empty(table, index)]
    if not start.is_header and kept_indices:
        # Without a header, the position identifies a column, so interior empty columns stay.
        kept_indices = list(range(kept_indices[0], kept_indices[-1] + 1))
    table.columns = [table.columns[index] for index in kept_indices]
    table.names = [table.names[index] or f"column {index + 1}" for index in kept_indices]
    if (
        len(table) > 1
        and start.is_header
        and all(re.fullmatch(r"-*|[$€£¥%]|\(.*\)|\[.*\]", cell) for cell in table.get_row(0))
    ):
        table.notes.append(f"skipped line {table.lines[0]}, a row of units")
        table = table.slice_rows(1, len(table))
    if len(table) > 1 and _has_totals_row(table):
        table.notes.append(f"skipped line {table.lines[-1]}, a row of totals")
        table = table.slice_rows(0, len(table) - 1)
    return table


def _drop_repeated_headers(table: Table) -> Table:
    """Drop the copies of the header that concatenated exports contain, each possibly after a byte order mark."""
    is_candidate = None
    for name, column in zip(table.names[1:], table.columns[1:], strict=True):
        # `pc.equal` with a Python string imports pandas, which takes longer than most imports.
        is_match = pc.and_(pc.starts_with(column, name), pc.ends_with(column, name))
        is_candidate = is_match if is_candidate is None else pc.and_(is_candidate, is_match)
        if not pc.any(is_candidate).as_py():
            return table
    candidates = [] if is_candidate is None else to_numpy(pc.indices_nonzero(is_candidate)).tolist()
    rows = [row for row in candidates if [cell.strip('\ufeff"') for cell in table.get_row(row)] == table.names]
    if not rows:
        return table
    table.notes.append(f"skipped {format_count(len(rows), 'repeated header')}, from line {table.lines[rows[0]]}")
    return table.take_rows(np.delete(np.arange(len(table)), rows))


def _is_column_empty(table: Table, column: int) -> bool:
    """Return whether every cell of `column` is empty."""
    return not any(table.columns[column][:SAMPLE_ROW_COUNT].to_pylist()) and not any(table.encode_column(column).values)


def _has_totals_row(table: Table) -> bool:
    """Return whether the last row has a label such as `Total` and either sums a column or has blank cells."""
    label, *sums = table.get_row(len(table) - 1)
    if (
        normalize_name(label) not in _TOTAL_LABELS
        or not any(sums)
        or not all(re.fullmatch(r"[-\d.,\s]*", cell) for cell in sums)
    ):
        return False
    for index in range(1, len(table.names)):
        cells = table.encode_column(index)
        numbers = parse_numbers(cells.values)[cells.codes]
        if len(table) > 2 and np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-4):
            return True
    labels = table.encode_column(0)
    return "" in sums and bool(labels.count_values()[labels.codes[-1]] == 1)


class ColumnAssigner:
    """Assigns the columns of `table` to roles, each column at most once. Ignored columns are never assigned."""

    def __init__(self, table: Table, options: ImportOptions) -> None:
        self.table, self.options = table, options
        self.assigned = set(self.match_names(options.ignore))
        for name in options.item_column:
            if "+" in name and not self.match_names([name]):
                self._add_composite_column(name)

    def _add_composite_column(self, name: str) -> None:
        """Append the column `name`, such as `artist+track`, to the table if it has the columns that `name` joins."""
        parts = [self.match_names([part]) for part in name.split("+")]
        if all(parts):
            columns = [self.table.columns[indices[0]] for indices in parts]
            joined = pc.binary_join_element_wise(*columns, " - ")
            self.table.columns.append(pc.if_else(pc.equal(columns[-1], ""), "", joined))
            self.table.names.append(name)

    def match_names(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the columns with these `names` or 1-based numbers. An exact name has priority."""
        indices = []
        for name in names:
            columns = list(enumerate(self.table.names))
            matches = [index for index, title in columns if title == name] or [
                index for index, title in columns if normalize_name(title) == normalize_name(name) != ""
            ]
            indices += matches or [index for index, _ in columns if name == str(index + 1)]
        return indices

    def get_unassigned(self) -> list[int]:
        """Return the indices of the columns that have no role yet."""
        return [index for index in range(len(self.table.names)) if index not in self.assigned]

    def assign_column(self, index: int | None) -> int | None:
        """Mark the column at `index` as assigned, unless it is `None`, and return `index`."""
        if index is not None:
            self.assigned.add(index)
        return index

    def assign_requested(self, role: str) -> int | None:
        """Assign and return the index of the column that the options name for `role`, or return `None`."""
        indices = self.match_names(getattr(self.options, f"{role}_column", ()))
        return self.assign_column(next((index for index in indices if index not in self.assigned), None))

    def assign_by_name(self, role: str, names: Sequence[str] = ()) -> int | None:
        """Assign and return the index of the first column with one of `names` (default: those of `role`), or `None`.

        Raises:
            InputError: If two unassigned columns have that name.
        """
        keys = {index: normalize_name(self.table.names[index]) for index in self.get_unassigned()}
        for name in names or ROLE_NAMES[role]:
            indices = [index for index in keys if keys[index] == name]
            if len(indices) > 1:
                raise InputError(
                    f"columns {indices[0] + 1} and {indices[1] + 1} could both hold the {role}, as both are called"
                    f" {quote_cell(self.table.names[indices[0]])}; choose with --{role}-column {indices[0] + 1}",
                    self.table.source,
                )
            if indices:
                return self.assign_column(indices[0])
        return None

    def make_missing_error(self, role: str) -> InputError:
        """Return the error for a table in which no column has the required `role`."""
        if not self.table.names:
            return InputError("; ".join(["the table has no columns", *self.table.notes]), self.table.source)
        names = ", ".join(map(quote_cell, self.table.names[:_MAX_LISTED_COLUMNS]))
        names += "".join(f"; {note}" for note in self.table.notes if "nested" in note)
        return InputError(
            f"no column name is recognized as the {role}; name it with --{role}-column (the columns are {names})",
            self.table.source,
        )
