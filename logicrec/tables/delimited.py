"""Reading delimited text (CSV, TSV and similar) into a `Table`."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from logicrec.common.errors import InputError, LimitError
from logicrec.tables import headers
from logicrec.tables.options import ImportOptions
from logicrec.tables.quoting import Row, convert_backslash_escapes, has_standard_quotes, parse_rows
from logicrec.tables.table import EmptyTableError, Table, format_count, quote_cell, to_numpy

# On a tie the earlier separator wins: `a;b;4,5` has a decimal comma, and `a,b|c` has two values in one cell.
SEPARATORS = ("\t", "::", ";", ",", "|")
MAX_LINE_CHARACTERS = 50_000_000
_HEAD_CHARACTERS = 1 << 18
_BATCH_ROW_COUNT = 200_000

StartFinder = Callable[[Sequence[Sequence[str]], ImportOptions], headers.TableStart]


def read_delimited(
    text: str,
    blocks: Iterator[str],
    source: str,
    options: ImportOptions,
    find_start: StartFinder = headers.find_table_start,
    pads_rows: bool = True,
) -> Table:
    """Parse delimited text, detecting the separator and the header unless `options` state them.

    Args:
        text: The first block of the file.
        blocks: The remaining blocks.
        source: The file name for messages.
        options: The separator, header and column options.
        find_start: Locates the table among the first rows.
        pads_rows: Whether a row with too few cells is padded with empty ones; otherwise it is an error.

    Raises:
        InputError: If the file is empty, a quote is not closed, or a row has more cells than there are columns.
    """
    if text.startswith("```"):
        text = re.sub(r"\A```\w*|```\s*\Z", "", text + "".join(blocks))
    while len(text) < _HEAD_CHARACTERS and (block := next(blocks, None)) is not None:
        text += block
    separator = options.separator and {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator, options.separator)
    if hint := re.match(r'"?sep=(.)"?.*', text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or detect_separator(text, options)
    text = convert_backslash_escapes(text, separator) if options.quoting == "auto" else text
    head = _sample_rows(text, separator, options)
    rows = [cells for _, _, cells in head]
    if not rows:
        raise EmptyTableError("the file is empty", source)
    start = find_start(rows, options)
    names = headers.get_column_names(rows, start)
    first = start.row + start.is_header
    line, offset = head[first][:2] if first < len(head) else (1, len(text))
    parts: list[Table] = []
    quoting, body = options.quoting, _limit_line_length(chain([text[offset:]], blocks), source)
    for chunk, is_regular in _split_chunks(body, separator, quoting):
        part = _read_with_arrow(chunk, line, separator, quoting, names, source) if is_regular else None
        if part is None:
            chunk_rows = parse_rows(chunk, separator, quoting, line=line, source=source, width=len(names))
            parts += _build_tables(chunk_rows, separator, names, source, pads_rows)
        else:
            parts.append(part)
        line = part.lines.stop if part and isinstance(part.lines, range) else line + chunk.count("\n")
    table = Table.concatenate(parts or [Table.from_rows(source, names, [], [])])
    table.separator = separator
    if multiline_lines := [
        n for part in parts if not isinstance(part.lines, range) for n in _find_multiline_rows(part)
    ]:
        count = format_count(len(multiline_lines), "row")
        table.notes.append(f"a quoted cell spans several lines in {count}, the first on line {multiline_lines[0]}")
    return headers.clean_table(table, rows, start)


def _find_multiline_rows(table: Table) -> list[int]:
    """Return the line numbers of the rows of `table` that have a line break in a cell."""
    if not len(table):
        return []
    is_multiline = reduce(pc.or_, (pc.match_substring(column, "\n") for column in table.columns))
    return [int(table.lines[row]) for row in pc.indices_nonzero(is_multiline).to_pylist()]


def _limit_line_length(blocks: Iterator[str], source: str) -> Iterator[str]:
    """Yield `blocks`, raising `LimitError` once a line exceeds `MAX_LINE_CHARACTERS`."""
    length = 0
    for block in blocks:
        end = block.rfind("\n")
        length = length + len(block) if end < 0 else len(block) - end
        if length > MAX_LINE_CHARACTERS:
            raise LimitError(
                f"a line has more than {MAX_LINE_CHARACTERS:,} characters, which is the limit for a table", source
            )
        yield block


def _split_chunks(blocks: Iterator[str], separator: str, quoting: str) -> Iterator[tuple[str, bool]]:
    """Regroup `blocks` into chunks of complete rows. Yield each with whether Arrow reads its quotes correctly."""

    def normalize_chunk(chunk: str) -> tuple[str, bool]:
        chunk = convert_backslash_escapes(chunk, separator) if quoting == "auto" else chunk
        return chunk, quoting == "none" or has_standard_quotes(chunk, separator)

    pending = ""
    for block in blocks:
        pending += block
        end = pending.rfind("\n") + 1
        chunk, is_regular = normalize_chunk(pending[:end])
        if not is_regular:
            # A quoted cell may continue in the next block, so the rest of the file becomes one chunk.
            pending = "".join([pending, *blocks])
        elif chunk:
            yield chunk, True
            pending = pending[end:]
    if pending:
        yield normalize_chunk(pending)


def _sample_rows(text: str, separator: str, options: ImportOptions) -> list[Row]:
    """Return the first non-empty rows of `text`, from which the separator and the header are detected."""
    rows = (row for row in parse_rows(text, separator, options.quoting) if headers.count_nonempty(row[2]))
    return list(islice(rows, headers.SAMPLE_ROW_COUNT))


def detect_separator(text: str, options: ImportOptions, candidates: Sequence[str] = (*SEPARATORS, " ")) -> str:
    """Return the one of `candidates` that gives `text` a recognized header, or else the most rows of equal width.

    A space is chosen only if nothing else splits the rows and it splits all of them alike. The default is a comma.
    """

    def score_separator(separator: str) -> tuple[bool, float, bool]:
        rows = [cells for _, _, cells in _sample_rows(text, separator, options)]
        width, modal_row_count = headers.find_modal_width(rows)
        header_index = headers.find_header_row(rows, options)
        has_header = header_index is not None and len(rows[header_index]) > 1
        return has_header and width > 1, modal_row_count / len(rows) if width > 1 else 0.0, has_header

    text = text[:_HEAD_CHARACTERS]
    scores = {separator: score_separator(separator) for separator in SEPARATORS if separator in candidates}
    if any(map(any, scores.values())):
        return max(scores, key=scores.__getitem__)
    is_single_name = headers.get_role(text.lstrip().partition("\n")[0])
    return " " if " " in candidates and not is_single_name and score_separator(" ")[1] == 1.0 else ","


def _read_with_arrow(text: str, line: int, separator: str, quoting: str, names: list[str], source: str) -> Table | None:
    """Parse `text` with Arrow's fast reader.

    Returns:
        `None` for ragged rows, an unsupported `separator`, or a quoted cell that may have swallowed rows.
    """
    has_quotes = quoting != "none" and '"' in text
    if separator == "::" and not has_quotes and "\x1f" not in text:
        text, separator = text.replace("::", "\x1f"), "\x1f"
    if len(separator.encode()) > 1 or separator in ' "':
        return None
    # Arrow's threads abort the process if they release a Python buffer during shutdown, so Arrow gets a copy.
    data = pa.BufferOutputStream()
    data.write(text.encode())
    keys = [str(index) for index in range(len(names))]
    try:
        columns = csv.read_csv(
            pa.BufferReader(data.getvalue()),
            csv.ReadOptions(column_names=keys, block_size=1 << 22, use_threads=False),
            csv.ParseOptions(
                delimiter=separator,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
        ).columns
    except pa.ArrowInvalid:
        return None
    lines: Any = range(line, line + len(columns[0]))
    if has_quotes and text.count("\n", 0, len(text) - 1) + 1 != len(lines):
        # A cell that swallows the end of one row and the start of another holds a whole row's separators.
        pattern = rf"(?s)(?:\x{{{ord(separator):x}}}.*){{{min(len(names) - 1, 20)}}}"
        multiline_cells = (column.filter(pc.match_substring(column, "\n")) for column in columns)
        if quoting == "auto" and any(pc.any(pc.match_substring_regex(c, pattern)).as_py() for c in multiline_cells):
            return None
        embedded_newlines = sum(to_numpy(pc.count_substring(column, "\n")) for column in columns)
        lines = np.arange(line, lines.stop) + np.cumsum(embedded_newlines) - embedded_newlines
    spaces = " \t\v\f\x1c\x1d\x1e\x1f".replace(separator, "")
    needs_trim = has_quotes or not text.isascii() or any(space in text for space in spaces)
    return Table.from_columns(source, names, columns, lines, trim=needs_trim)


def _build_tables(
    rows: Iterator[Row], separator: str, names: list[str], source: str, pads_rows: bool
) -> Iterator[Table]:
    """Yield one table per batch of `rows`, without comment lines. Short rows are an error unless `pads_rows`."""
    width = len(names)
    named_width = max((index + 1 for index, name in enumerate(names) if name), default=width)
    while batch := list(islice(rows, _BATCH_ROW_COUNT)):
        batch = [row for row in batch if len(row[2]) == width or not "".join(row[2][:1]).startswith("# ")]
        for number, _, cells in batch:
            if not pads_rows and len(cells) < named_width and headers.count_nonempty(cells):
                raise InputError(f"{len(cells)} columns, where the table has {named_width}", source, number)
            if len(cells) > width and headers.count_nonempty(cells[width:]):
                extra = next(cell for cell in cells[width:] if cell.strip())
                raise InputError(
                    f"this row has {len(cells)} cells where the table has {width} columns, which leaves"
                    f" {quote_cell(extra)}"
                    f" over; name the new column in the header, or put quotes around a cell that holds {separator!r}",
                    source,
                    number,
                )
        yield Table.from_rows(source, names, [row[2][:width] for row in batch], [row[0] for row in batch])
