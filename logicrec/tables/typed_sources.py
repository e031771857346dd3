"""Reading typed sources (DataFrames, Parquet files and xlsx workbooks), whose cells are converted to text."""

import datetime
import io
import os
import re
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.tables import headers
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import EmptyTableError, Table, make_string_array, quote_cell

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
# Excel keeps 15 digits of a number, and writes zeros for the others.
_MAX_EXACT_WORKBOOK_NUMBER = 10**15


def format_cell(value: Any, separator: str = "|") -> str:
    """Return `value` as CSV text: `7.0` becomes `7`, and the elements of a list are joined by `separator`."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list | tuple | np.ndarray | set | frozenset):
        parts = [format_cell(part, separator) for part in value]
        return separator.join(sorted(parts) if isinstance(value, set | frozenset) else parts)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value)) if float(value).is_integer() else str(value)
    if isinstance(value, datetime.datetime) and not value.tzinfo and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, Decimal):
        return "" if value.is_nan() else re.sub(r"\.0*$|(\.\d*?[1-9])0+$", r"\1", f"{value:f}")
    return _format_binary([value], None)[0] if isinstance(value, bytes) else str(value)


def _format_binary(values: Sequence[bytes], encoding: str | None) -> list[str]:
    """Return `values` decoded if all are text in `encoding` (default: UTF-8), or else all in hexadecimal."""
    try:
        texts = [value.decode(encoding or "utf-8") for value in values]
    except (UnicodeError, LookupError):
        return [value.hex() for value in values]
    is_binary = any(_CONTROL_CHARACTER.search(text.rstrip("\0")) for text in texts)
    return [value.hex() for value in values] if is_binary else texts


def _warn_about_rounded_ids(source: str, name: str, largest: float, max_exact: float) -> None:
    """Warn if the floating-point column `name` holds ids, of which the `largest` is too long to be stored exactly."""
    if largest >= max_exact and headers.is_id_name(name):
        emit_warning(
            f"{source}: column {quote_cell(name)} stores ids such as {largest:.0f} as floating-point numbers, which"
            " drop the last digits, so different ids may have merged; export the column as text"
        )


def _format_arrow_column(column: Any, source: str, name: str, options: ImportOptions) -> Any:
    """Convert a chunked Arrow `column` of any type to strings, with the empty string for nulls."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return _format_arrow_column(column.cast(data_type.value_type), source, name, options)
    if pa.types.is_floating(data_type):
        # A missing value turns a column of integer ids into floats.
        encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
        values = encoded.dictionary.to_numpy(zero_copy_only=False)
        _warn_about_rounded_ids(
            source, name, np.fmax.reduce(values, initial=0), 2.0 ** (np.finfo(values.dtype).nmant + 1)
        )
        return make_string_array(list(map(format_cell, values))).take(encoded.indices)
    if pa.types.is_decimal(data_type):
        encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
        return make_string_array(list(map(format_cell, encoded.dictionary.to_pylist()))).take(encoded.indices)
    if "binary" in str(data_type) and not pa.types.is_nested(data_type):
        encoded = column.cast(pa.large_binary()).combine_chunks().dictionary_encode(null_encoding="encode")
        texts = _format_binary([value or b"" for value in encoded.dictionary.to_pylist()], options.encoding)
        return make_string_array(texts).take(encoded.indices)
    if pa.types.is_nested(data_type) or isinstance(data_type, pa.BaseExtensionType):
        return make_string_array([format_cell(value, options.value_separator) for value in column.to_pylist()])
    if pa.types.is_timestamp(data_type):
        # The values are in UTC already, and formatting them in a zone needs the system's time zone database.
        column = column.cast(pa.timestamp(data_type.unit))
    texts = column.cast(pa.string())
    return pc.fill_null(texts, "") if texts.null_count else texts


def read_arrow(data: Any, source: str, options: ImportOptions) -> Table:
    """Convert the Arrow table `data` to a `Table` that messages call `source`."""
    columns = []
    for name, column in zip(data.column_names, data.columns, strict=True):
        try:
            columns.append(_format_arrow_column(column, source, name, options))
            columns[-1].validate(full=True)  # Parquet's reader does not check that strings are UTF-8.
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(
                f"column {quote_cell(name)} of type {column.type} cannot be read: {error}", source
            ) from None
    return Table.from_columns(source, list(data.column_names), columns, range(1, len(data) + 1))


def has_structs(data: Any) -> bool:
    """Return whether the Arrow table `data` has a column of structs or of lists of structs."""
    return any(pa.types.is_struct(getattr(field.type, "value_type", field.type)) for field in data.schema)


def load_parquet(path: str, source: str) -> Any:
    """Return the Parquet file at `path` as an Arrow table, without pandas' unnamed index, or raise `InputError`."""
    from pyarrow import parquet

    try:
        with pa.OSFile(os.fsencode(path)) as file:
            data = parquet.ParquetFile(file).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"this Parquet file cannot be read: {error}", source) from None
    # pandas stores an index of evenly spaced integers only in the metadata.
    for index in (data.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in data.column_names:
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == len(data):
                data = data.add_column(0, str(index["name"]), pa.array(ids, pa.int64()))
    indices = [index for index, name in enumerate(data.column_names) if not name.startswith("__index_")]
    return data.select(indices)


def read_frame(frame: Any, source: str, options: ImportOptions) -> Table:
    """Convert a pandas DataFrame to a `Table` that messages call `source`. A named index becomes a column."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index_names) if index_names else frame
    columns = [_format_series(frame.iloc[:, index], source, options) for index in range(frame.shape[1])]
    has_default_names = list(frame.columns) == list(range(frame.shape[1]))
    names = [f"column {name + 1}" if has_default_names else str(name) for name in frame.columns]
    table = Table.from_columns(source, names, columns, range(1, len(frame) + 1))
    table.has_header = not has_default_names
    return table


def _format_series(series: Any, source: str, options: ImportOptions) -> Any:
    """Return the pandas `series` as Arrow strings, with the empty string for a missing value."""
    if series.dtype != object or all(isinstance(value, bytes) for value in series.dropna()):
        try:
            column = pa.array(series)
            if not isinstance(column.type, pa.BaseExtensionType):
                return _format_arrow_column(
                    column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column]),
                    source,
                    str(series.name),
                    options,
                )
        except (pa.ArrowException, TypeError):
            pass  # Such as categories of mixed types: convert each value in Python.
    values = zip(series.tolist(), series.isna().tolist(), strict=True)
    return make_string_array(
        ["" if missing else format_cell(value, options.value_separator) for value, missing in values]
    )


def read_workbook(data: bytes, source: str, options: ImportOptions) -> Table:
    """Read the sheet `options.sheet` of the xlsx bytes `data`, or else the first sheet with a recognized header.

    Raises:
        InputError: If the workbook is damaged or empty, or lacks the requested sheet.
    """
    sheets = _load_sheets(data, source)
    if options.sheet is not None and options.sheet not in sheets and len(sheets) > 1:
        hint = format_suggestion(options.sheet, sheets) or f"; it has {', '.join(sheets)}"
        raise InputError(f"the workbook has no sheet {options.sheet!r}{hint}", source)
    nonempty_names = [name for name, rows in sheets.items() if any(map(headers.count_nonempty, rows))]
    if not nonempty_names:
        raise EmptyTableError("the workbook is empty", source)
    names_with_header = [
        name
        for name in nonempty_names
        if headers.find_header_row(sheets[name][: headers.SAMPLE_ROW_COUNT], options) is not None
    ]
    name = options.sheet if options.sheet in nonempty_names else (names_with_header or nonempty_names)[0]
    assert name is not None
    numbered = [(number, row) for number, row in enumerate(sheets[name], 1) if headers.count_nonempty(row)]
    width = max(len(row) for _, row in numbered)
    rows = [row + [""] * (width - len(row)) for _, row in numbered]
    head = rows[: headers.SAMPLE_ROW_COUNT]
    start = headers.find_table_start(head, options)
    first = start.row + start.is_header
    table = Table.from_rows(
        source, headers.get_column_names(head, start), rows[first:], [n for n, _ in numbered[first:]]
    )
    for index, column_name in enumerate(table.names):
        long_numbers = [row[index] for row in rows[first:] if re.fullmatch("[0-9]{16,24}", row[index])]
        if long_numbers and all(len(text.rstrip("0")) <= 15 for text in long_numbers):
            _warn_about_rounded_ids(source, column_name, float(long_numbers[0]), _MAX_EXACT_WORKBOOK_NUMBER)
    if len(names_with_header or nonempty_names) > 1 and options.sheet is None:
        table.notes.append(f"read the sheet {name!r}; choose another of {', '.join(nonempty_names)} with FILE#SHEET")
    return headers.clean_table(table, head, start)


def _load_sheets(data: bytes, source: str) -> dict[str, list[list[str]]]:
    """Return the rows of text of each sheet in the xlsx bytes `data`, by sheet name."""
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl warns about unsupported styles.
            sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers state a size that would cut the table short.
            return {
                sheet.title: [list(map(_format_workbook_cell, row)) for row in sheet.iter_rows()] for sheet in sheets
            }
    except Exception as error:  # A damaged workbook fails in zipfile, the XML parser or openpyxl, each in its own way.
        raise InputError(
            f"this is not an xlsx workbook that can be read ({error}); unpack a zip first", source
        ) from None


def _format_workbook_cell(cell: Any) -> str:
    """Return a cell's text, zero-padded as its number format displays it: the format `000` shows 7 as the id `007`."""
    is_long_float = isinstance(cell.value, float) and abs(cell.value) >= _MAX_EXACT_WORKBOOK_NUMBER
    text = format_cell(Decimal(repr(cell.value)) if is_long_float else cell.value)
    return text.zfill(len(cell.number_format)) if text.isdecimal() and set(cell.number_format) == {"0"} else text
