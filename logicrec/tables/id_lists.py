"""Reading a list of user or item ids: a table whose header names their column, or one id per line."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from logicrec.common.errors import InputError, emit_warning
from logicrec.common.progress import log
from logicrec.tables.delimited import SEPARATORS, read_delimited
from logicrec.tables.headers import ROLE_NAMES, SAMPLE_ROW_COUNT, ColumnAssigner, normalize_name
from logicrec.tables.options import DEFAULT_OPTIONS, ImportOptions
from logicrec.tables.reader import Source, get_source_options, read_tables
from logicrec.tables.table import Table, quote_cell

IdTest = Callable[[str], bool]


def read_ids(source: Source, role: str, is_model_id: IdTest = lambda _: False) -> list[str]:
    """Return the ids in `source`, in file order.

    Args:
        source: Tables whose header names the id column, or text files with one id per line.
        role: `user` or `item`.
        is_model_id: Tests whether the model has an id, which resolves ambiguous columns and lines.

    Raises:
        InputError: If the id column cannot be identified.
    """
    options, tables = get_source_options(source), read_id_tables(source, role, is_model_id)
    ids = []
    for table in tables:
        for note in table.notes:
            log.info("%s: %s", table.source, note)
        ids += select_ids(table, role, is_model_id, options)
    if tables and not ids:
        emit_warning(f"{tables[0].source}: the list has no {role}s")
    return ids


def read_id_tables(
    source: Source, role: str, is_model_id: IdTest, options: ImportOptions = DEFAULT_OPTIONS
) -> list[Table]:
    """Return the tables in `source`, with a file of one id per line as one column. `read_ids` has the arguments."""
    return read_tables(source, options, f"{role} list", partial(_parse_text, role=role, is_model_id=is_model_id))


def select_ids(table: Table, role: str, is_model_id: IdTest, options: ImportOptions) -> list[str]:
    """Return the non-empty cells of the column of `table` that holds the `role` ids."""
    if not table.names:
        return []
    assigner = ColumnAssigner(table, options)
    index, unassigned = assigner.assign_requested(role), assigner.get_unassigned()
    named_indices = [other for other in _find_id_columns(table.names, role) if other in unassigned]
    if index is None and named_indices[1:]:
        index = max(named_indices, key=lambda other: sum(map(is_model_id, table.encode_column(other).values)))
    elif index is None and (named_indices or len(unassigned) == 1):
        index = (named_indices or unassigned)[0]
    if index is None:
        names = ", ".join(map(quote_cell, table.names[:12]))
        raise InputError(
            f"has no column of {role}s; name it with --{role}-column (the columns are {names})", table.source
        )
    is_first_row_an_id = options.header is None and index not in named_indices and is_model_id(table.names[index])
    return [table.names[index]] * is_first_row_an_id + list(filter(None, table.get_texts(index)))


def _find_id_columns(names: Sequence[str], role: str) -> list[int]:
    """Return the indices of the `names` that can denote a column of `role` ids, the most likely first."""
    keys = list(map(normalize_name, names))
    return [index for name in (*ROLE_NAMES[role], "id") for index, other in enumerate(keys) if other == name]


def _parse_text(
    head: str, blocks: Iterator[str], source: str, options: ImportOptions, role: str, is_model_id: IdTest
) -> Table:
    """Parse a table if a line names the id column. Otherwise a line is one id, which may contain any separator."""
    text = unicodedata.normalize("NFC", head + "".join(blocks))
    lines = [(number, line) for number, raw in enumerate(text.split("\n"), 1) if (line := raw.strip("\ufeff \t\0"))]
    if lines and (
        options.separator or _has_requested_column([line for _, line in lines[:SAMPLE_ROW_COUNT]], role, options)
    ):
        return read_delimited(text, iter(()), source, options)
    header_count = int(bool(options.header))
    for index, (_, line) in enumerate(lines[: 0 if options.header is False else SAMPLE_ROW_COUNT]):
        if is_model_id(_unquote_cell(line)):
            break
        if _find_id_columns(cells := _split_line(line), role):
            has_multiline_cell = any(other.startswith('"') and other.count('"') % 2 for _, other in lines)
            if len(cells) > 1 or has_multiline_cell:
                return read_delimited(text, iter(()), source, options)
            lines = [(number, other) for number, other in lines[index + 1 :] if other != line]
            header_count = 0
            break
        if re.search(rf"(?i)(^| ){role}_?id( |$)", line) and line.count(" ") == lines[-1][1].count(" "):
            return read_delimited(text, iter(()), source, options)
    rows = [(number, _extract_id(line, role, is_model_id, source, number)) for number, line in lines[header_count:]]
    rows = [(number, cell) for number, cell in rows if is_model_id(cell) or not cell.startswith(("# ", "```"))]
    return Table.from_rows(source, [f"{role}_id"], [[cell] for _, cell in rows], [number for number, _ in rows])


def _has_requested_column(lines: list[str], role: str, options: ImportOptions) -> bool:
    """Return whether one of `lines` has the name, or as many cells as the number, that `options` give for `role`."""
    return any(
        int(name) <= len(cells) > 1 if name.isdecimal() else normalize_name(name) in map(normalize_name, cells)
        for name in getattr(options, f"{role}_column")
        for cells in map(_split_line, lines)
    )


def _extract_id(line: str, role: str, is_model_id: IdTest, source: str, line_number: int) -> str:
    """Return the unquoted `line`, or its first cell if only that is an id of the model."""
    line_text = _unquote_cell(line)
    first_cell, *other_cells = _split_line(line)
    if not other_cells or is_model_id(line_text):
        return line_text
    if matching_cells := list(filter(is_model_id, other_cells)):
        raise InputError(
            f"{quote_cell(matching_cells[0])} is a known {role} but is not the first cell of its line; write one id per"
            f" line, or give --{role}-column {other_cells.index(matching_cells[0]) + 2}",
            source,
            line_number,
        )
    return first_cell if is_model_id(first_cell) or not any((first_cell, *other_cells)) else line_text


def _split_line(line: str) -> list[str]:
    """Return the cells of `line`, split at any of `SEPARATORS` and stripped of quotes and spaces."""
    return [cell.strip('" ') for cell in re.split("|".join(map(re.escape, SEPARATORS)), line)]


def _unquote_cell(text: str) -> str:
    """Return `text` without its CSV quoting, if it is enclosed in double quotes."""
    return text[1:-1].replace('""', '"') if re.fullmatch('".*"', text) else text
