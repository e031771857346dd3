"""Splitting delimited text into rows and cells, with doubled quotes, backslash escapes and stray quotes."""

import re
from collections.abc import Iterator
from functools import cache

from logicrec.common.errors import InputError, emit_warning
from logicrec.tables.table import quote_cell

Row = tuple[int, int, list[str]]
"""A row's line number, its offset in the text, and its cells."""


@cache
def _compile_text_pattern(separator: str, has_backslash_escapes: bool) -> re.Pattern[str]:
    """Return a pattern for text in which every quote encloses a whole cell or is escaped within one."""
    non_separator = f"[^{re.escape(separator)}\n]"
    quoted_cell = r'"(?:[^"\\]++|\\[\s\S])*+"' if has_backslash_escapes else '(?:"[^"]*+")++'
    return re.compile(rf'(?:[^"]*+(?<!{non_separator}){quoted_cell}(?!{non_separator}))*+[^"]*+')


def has_standard_quotes(text: str, separator: str) -> bool:
    """Return whether every quote in `text` is used as RFC 4180 prescribes."""
    return '"' not in text or _compile_text_pattern(separator, False).fullmatch(text) is not None


def convert_backslash_escapes(text: str, separator: str) -> str:
    """Return `text` with `\\"` as `""`, as a whole or in each line that is valid only with backslash escapes.

    MySQL and Spark write such escapes. In standard CSV, `"C:\\"` is a cell that ends in a backslash.
    """
    if '\\"' not in text or has_standard_quotes(text, separator):
        return text
    if _compile_text_pattern(separator, True).fullmatch(text):
        return re.sub(r'\\(["\\])', lambda match: '""' if match[1] == '"' else "\\", text)
    lines = text.split("\n")
    return "\n".join(convert_backslash_escapes(line, separator) for line in lines) if lines[1:] else text


def split_literally(line: str, separator: str) -> list[str]:
    """Return the cells of `line`, with quotes as ordinary characters."""
    return line.split(None if separator == " " else separator)


def parse_rows(
    text: str, separator: str, quoting: str = "auto", *, line: int = 1, source: str | None = None, width: int = 0
) -> Iterator[Row]:
    """Yield the rows of `text`. Only quotes around a whole cell are syntax, unlike the one in `12" single`.

    Args:
        text: Complete lines.
        separator: The text between two cells.
        quoting: `none` if quotes are ordinary characters, `double` if a quoted cell may span any lines, or `auto`.
        line: The number of the first line.
        source: The file name. Without it, nothing is reported.
        width: The number of columns, or 0 if it is unknown.

    Raises:
        InputError: If a quote in comma- or semicolon-separated text is not closed.
    """
    separator_pattern = " +" if separator == " " else re.escape(separator)
    cell = re.compile(rf' *(?:"((?:[^"]|"")*+)"[ \t]*?|(.*?))({separator_pattern}|\n|\Z)')

    def parse_row(start: int, stop: int, report_source: str | None) -> tuple[list[str], int]:
        cells: list[str] = []
        for match in cell.finditer(text, start, stop):
            quoted, unquoted, terminator = match.groups()
            if report_source and separator in ",;" and unquoted and unquoted[0] == '"' and unquoted.count('"') == 1:
                raise InputError(
                    f"the quote that opens {quote_cell(unquoted)} is never closed (column {len(cells) + 1}); correct"
                    " it, or give --quoting none if quotes are ordinary characters",
                    report_source,
                    line,
                )
            cells.append(unquoted if quoted is None else quoted.replace('""', '"'))
            if terminator in ("\n", ""):
                break
        return cells, match.end()

    offset = 0
    while offset < len(text):
        end = text.find("\n", offset)
        end = len(text) if end < 0 else end
        line_text = text[offset:end]
        if quoting == "none" or '"' not in line_text:
            cells, next_offset = split_literally(line_text, separator), end + 1
        else:
            cells, next_offset = parse_row(offset, len(text), source)
        if quoting == "auto" and next_offset > end + 1:
            rows = [split_literally(row, separator) for row in text[offset:next_offset].removesuffix("\n").split("\n")]
            if _are_complete_rows(rows, width or len(cells)) and not _is_prose(rows, separator):
                is_stray = separator not in ",;" or _have_similar_cells(rows)
                if source:
                    emit_warning(f"{source}:{line}: {_describe_open_quote(line + len(rows) - 1, is_stray)}")
                if is_stray:
                    cells, next_offset = parse_row(offset, end, None)[0], end + 1
        yield line, offset, cells
        offset, line = next_offset, line + text.count("\n", offset, next_offset)


def _are_complete_rows(rows: list[list[str]], width: int) -> bool:
    """Return whether the first, the last and most of the lines of one quoted cell have `width` cells of their own."""
    is_complete = [len(row) == width and bool(row[0].strip()) for row in rows if any(row)]
    return width > 1 and is_complete[0] and is_complete[-1] and 2 * sum(is_complete) > len(is_complete)


def _is_prose(rows: list[list[str]], separator: str) -> bool:
    """Return whether some of the commas or semicolons between the cells of `rows`, but not all, precede a space."""
    has_spaces = {cell.startswith(" ") for row in rows for cell in row[1:]}
    return separator in ",;" and len(has_spaces) > 1


def _have_similar_cells(rows: list[list[str]]) -> bool:
    """Return whether the first and last of `rows` have numbers or codes in the same unquoted columns, and in some."""

    def classify_cell(cell: str) -> tuple[bool, ...]:
        has_digit, *flags = (re.search(pattern, cell.strip()) is not None for pattern in (r"\d", r"[^\W\d]", " "))
        return tuple(flags) if has_digit else ()

    pairs = [pair for pair in zip(rows[0], rows[-1], strict=True) if all(pair) and '"' not in "".join(pair)]
    classes = [(classify_cell(first), classify_cell(last)) for first, last in pairs]
    return any(first for first, _ in classes) and all(first == last for first, last in classes)


def _describe_open_quote(last_line: int, is_stray: bool) -> str:
    """Return the warning for a quote that closes on `last_line`, although each line could be a row."""
    reading = (
        "were read as rows, and the quotes as text; if they are one cell, give --quoting double"
        if is_stray
        else "were read as one row; if they are several and the quotes are text, give --quoting none"
    )
    return f"a quote opens here and closes on line {last_line}. These lines {reading}"
