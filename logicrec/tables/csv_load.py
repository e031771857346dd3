"""Reading the table of a `csv_load` directive as columns of constants."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.common.placeholders import is_placeholder
from logicrec.common.progress import log
from logicrec.logic.constants import decode_constant, encode_constant, encode_number, round_argument
from logicrec.logic.parsing import get_list_elements
from logicrec.logic.terms import Compound, Term
from logicrec.tables import headers
from logicrec.tables.delimited import SEPARATORS, detect_separator, read_delimited
from logicrec.tables.numbers import encode_number_column, normalize_number
from logicrec.tables.options import DEFAULT_OPTIONS, ImportOptions
from logicrec.tables.quoting import parse_rows
from logicrec.tables.reader import check_requested_columns, read_tables
from logicrec.tables.table import Table, quote_cell

_OPTION_NAMES = ("columns", "ignore", "header", "separator", "encoding", "quoting", "value_separator")
# A leading zero, or an exponent as in 12E45, more likely belongs to an id.
_INTEGER = re.compile(r"-?[1-9][0-9]{0,17}|0")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})?|-?\.[0-9]+")
_AMOUNT = re.compile(r"[-+]?[$€£¥]? ?[0-9]+(?:[.,][0-9]{3})*[.,][0-9]+ ?[$€£¥%]?")


def parse_options(term: Term) -> dict[str, Any]:
    """Return the keywords of `read_columns` for the third argument of `csv_load`, such as `[header(false)]`.

    Raises:
        InputError: If `term` is not a list of valid options.
    """
    keywords: dict[str, Any] = {}
    elements = get_list_elements(term)
    for option in [None] if elements is None else elements:
        if not isinstance(option, Compound) or len(option.args) != 1:
            raise InputError(f"csv_load expects a list of options, such as [columns([id,price])]; got {term}")
        name, argument = option.functor, option.args[0]
        if name not in _OPTION_NAMES:
            hint = format_suggestion(name, _OPTION_NAMES) or f"; it has {', '.join(_OPTION_NAMES)}"
            raise InputError(f"csv_load has no option {name}{hint}")
        values = [decode_constant(str(value)) for value in get_list_elements(argument) or [argument]]
        if name == "header" and values not in (["true"], ["false"]):
            raise InputError(f"csv_load expects header(true) or header(false); got {option}")
        keywords[name] = (
            values if name in ("columns", "ignore") else values == ["true"] if name == "header" else values[0]
        )
    return keywords


def read_columns(path: Path, columns: Sequence[str] = (), **keywords: Any) -> list[list[str]]:
    """Return the columns of a table, without the header, as the canonical text of ProbLog constants.

    Args:
        path: A file, a directory or a pattern.
        columns: The names or numbers of the columns to return; by default all, in the order of the first file.
        **keywords: The fields of `ImportOptions` that say how a file is parsed.

    Raises:
        InputError: If a file is malformed or lacks a column.
    """
    try:
        # As contexts, the selected columns identify the header row and have no other effect.
        options = replace(DEFAULT_OPTIONS, context=columns, **keywords)
        tables = read_tables(path, options, parse_text=_parse_text)
    except InputError as error:
        cause = re.sub(r"--(encoding|quoting) ([\w-]+)", r"csv_load's option \1('\2')", error.cause)
        raise type(error)(cause, error.path, error.line) from None
    check_requested_columns(tables, options)
    selections = [_select_columns(table, columns, options) for table in tables]
    names = [tables[0].names[index] for index in selections[0]]
    cells: list[list[str]] = [[] for _ in names]
    for table, indices in zip(tables, selections, strict=True):
        if not columns and table is not tables[0]:
            raise InputError(
                f"the columns differ from those of {tables[0].source}; select the shared ones with csv_load's option"
                " columns([...])",
                table.source,
            )
        for note in table.notes:
            if note.startswith("skipped") and "empty file" not in note:
                emit_warning(f"{table.source}: {note}")
            else:
                log.info("%s: %s", table.source, note)
        for column_cells, index in zip(cells, indices, strict=True):
            is_id = headers.is_id_name(table.names[index])
            column_cells += table.get_texts(index) if is_id else encode_number_column(table, index).to_list()
    has_decimal_commas = any(table.separator == ";" for table in tables)
    return [
        _encode_constants(column_cells, name, str(path), has_decimal_commas)
        for name, column_cells in zip(names, cells, strict=True)
    ]


def _select_columns(table: Table, columns: Sequence[str], options: ImportOptions) -> list[int]:
    """Return the indices of `columns` in `table`, or without `columns` of all that `options` do not ignore."""
    assigner = headers.ColumnAssigner(table, options)
    for name in columns:
        if not assigner.match_names([name]):
            raise InputError(f"there is no column {quote_cell(name)}", table.source)
    if not (indices := [assigner.match_names([name])[0] for name in columns] or assigner.get_unassigned()):
        raise InputError("the table has no columns to load", table.source)
    return indices


def _parse_text(head: str, blocks: Iterator[str], source: str, options: ImportOptions) -> Table:
    """Parse delimited text that has a header with any names, and as many cells in each row."""
    text = head + "".join(blocks)
    separator = options.separator or (None if re.match(r'"?sep=', text) else _detect_separator(text, options))
    return read_delimited(text, iter(()), source, replace(options, separator=separator), _find_start, pads_rows=False)


def _detect_separator(text: str, options: ImportOptions) -> str:
    """Return the separator of the header line, so that a single column keeps cells such as `a|b` whole."""
    lines = re.sub(r'"[^"]*"', '""', text[:100_000]).lstrip().split("\n", 5)[:5]
    separator = detect_separator(text, options, SEPARATORS)
    if separator in lines[0] or lines[0].startswith(("#", "```")) or not all(map(str.strip, lines[:-1])):
        return separator
    rows = [cells for _, _, cells in parse_rows("\n".join(lines), separator)]
    if " " in lines[0] or headers.find_header_row(rows, options):
        return separator if separator != "|" or headers.find_header_row(rows, options) else ","
    return detect_separator(text, options, [candidate for candidate in SEPARATORS if candidate in lines[0]])


def _find_start(rows: Sequence[Sequence[str]], options: ImportOptions) -> headers.TableStart:
    """Return the first of `rows` that is not a title or a comment. It is the header unless `options` deny that.

    Rows above a conventional header are titles only if they are less complete, because a data row may hold such words.
    """
    counts = list(map(headers.count_nonempty, rows))
    index = headers.find_header_row(rows, options)
    if index is None or options.header is False or max(counts[:index], default=0) >= counts[index]:
        min_count = min(2, max(counts[1:], default=1))
        width = min(2, headers.find_modal_width(rows)[0])
        is_start = [
            not row[0].startswith(("# ", "```")) and (count >= min(min_count, width) or not row[0].strip())
            for row, count in zip(rows, counts, strict=True)
        ]
        index = is_start.index(True) if any(is_start) else 0
        if index + 1 < len(rows) and len(rows[index]) < len(rows[index + 1]) and " " in "".join(rows[index]):
            index += not any(re.search(r"\d", cell) for cell in rows[index + 1])  # A title with a comma.
    return headers.TableStart(index, options.header is not False)


def _encode_constants(cells: list[str], name: str, source: str, has_decimal_commas: bool) -> list[str]:
    """Encode the column `name` as numbers if all its `cells` are numbers, or else as ids.

    So 1.1 and 1.10 differ beside B7, and also in a column that is named like an id.
    """
    texts, is_id = [text for text in dict.fromkeys(cells) if text], headers.is_id_name(name)
    constants = {text: encode_constant(text) for text in texts} | {"": "''"}
    values = [text for text in texts if is_id or not is_placeholder(text)]
    numbers = dict(zip(values, _normalize_numbers(values, has_decimal_commas), strict=True))
    location = f"{source}: column {quote_cell(name)}"
    if (non_number := next((text for text in values if not _NUMBER.fullmatch(numbers[text])), None)) is not None:
        if not is_id and 2 * sum(_AMOUNT.fullmatch(text) is not None for text in values) >= len(values):
            emit_warning(f"{location} holds {quote_cell(non_number)}, so its decimals are loaded as text")
        return [constants[cell] for cell in cells]
    # As in ProbLog's library(db), the first row says whether integral values stay integers.
    keeps_integers = bool(_INTEGER.fullmatch(next(iter(numbers.values()), "")))
    number_constants = {
        cell: text if keeps_integers and _INTEGER.fullmatch(text) else round_argument(encode_number(float(text)))
        for cell, text in numbers.items()
    }
    distinct_count = len(set(number_constants.values()))
    if not is_id and distinct_count < len(set(map(Decimal, numbers.values()))):
        emit_warning(f"{location} has numbers that are too long to tell apart, and merge")
    if not is_id or distinct_count == len(values):
        constants |= number_constants
    return [constants[cell] for cell in cells]


def _normalize_numbers(texts: list[str], has_decimal_commas: bool) -> list[str]:
    """Return `texts` with plain digits and a decimal point. `1,200` is a number only beside one such as `9.99`."""
    texts = [text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-") for text in texts]
    if has_decimal_commas and any("," in text and not re.search(r",.*\.", text) for text in texts):
        return [normalize_number(text, ",") for text in texts]
    has_decimal_points = any("." in text for text in texts)
    return [normalize_number(text, ".") for text in texts] if has_decimal_points else texts
