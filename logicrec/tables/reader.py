"""The entry point for reading tables from files, directories, patterns and DataFrames."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from logicrec.common.errors import InputError, format_suggestion
from logicrec.storage.text_reader import read_text_blocks
from logicrec.tables import file_sets, typed_sources
from logicrec.tables.delimited import read_delimited
from logicrec.tables.headers import ColumnAssigner, get_role
from logicrec.tables.json_records import is_json_records, read_nested_arrow, read_records
from logicrec.tables.options import DEFAULT_OPTIONS, ImportOptions
from logicrec.tables.table import EmptyTableError, Table, format_count, quote_cell

Source = Any
"""A path or a pattern; a DataFrame of pandas, Polars or Arrow; a `TableSource`; or a list of these."""
TextParser = Callable[[str, Iterator[str], str, ImportOptions], Table]
"""Takes the first block of a file, its other blocks, its name and the options."""
ENCODING_ADVICE = "name its encoding, as in --encoding windows-1251 or --encoding shift_jis"


class TableSource:
    """A table together with the options for reading it, for keywords such as `history` and `deny`.

    Args:
        source: The path of a file or a directory, a pattern, a DataFrame, or a list of these.
        **options: The reading keywords of `import_tables`, such as `item_column` and `encoding`.

    Example:
        `model.recommend(history=TableSource("export.csv", item_column="Artikel", scale=10))`
    """

    def __init__(self, source: Source, **options: Any) -> None:
        self.source, self.options = source, ImportOptions.from_keywords(options)


class LoadedTables(TableSource):
    """`tables` that were read with `options`, whose column names may also refer to other tables of the command."""

    def __init__(self, tables: Sequence[Table], options: ImportOptions) -> None:
        self.source, self.options = list(tables), options


def is_table_source(value: object) -> bool:
    """Return whether `value` is a `Path`, a DataFrame or a `TableSource`. A string may also be an id."""
    return isinstance(value, os.PathLike | TableSource) or hasattr(value, "columns")


def get_source_options(source: Source) -> ImportOptions:
    """Return the options of a `TableSource`, or the default options for any other `source`."""
    return source.options if isinstance(source, TableSource) else DEFAULT_OPTIONS


def describe_missing_columns(tables: Sequence[Table], options: ImportOptions) -> list[str]:
    """Return a message for each column that `options` name and none of `tables` has."""
    column_names = [name for table in tables for name in table.names]
    return [
        f"no table has a column {quote_cell(name)}{format_suggestion(name, column_names)}"
        for name in options.named_columns
        if not any(ColumnAssigner(table, options).match_names([name]) for table in tables)
    ]


def check_requested_columns(tables: Sequence[Table], options: ImportOptions) -> None:
    """Raise `InputError` for a column that `options` name and none of `tables` has."""
    if messages := describe_missing_columns(tables, options):
        raise InputError(messages[0])


def read_tables(
    source: Source,
    options: ImportOptions = DEFAULT_OPTIONS,
    label: str = "table",
    parse_text: TextParser = read_delimited,
) -> list[Table]:
    """Read `source` as columns of text. The format of a file is detected from its contents.

    Args:
        source: What to read. A `TableSource` brings its own options.
        options: The parsing options.
        label: The name of a DataFrame in messages, which number its rows from 1.
        parse_text: The parser for a text file that is not JSON.

    Returns:
        One table for each DataFrame, and for each run of files that have the same columns.

    Raises:
        InputError: If `source` has another type, or a file is missing, unreadable or malformed.
    """
    if isinstance(source, TableSource):
        tables = read_tables(source.source, source.options, label, parse_text)
        if not isinstance(source, LoadedTables):
            check_requested_columns(tables, source.options)
        return tables
    if isinstance(source, Table):
        return [source]
    if isinstance(source, list | tuple):
        if len(source) < 2 or not all(isinstance(part, str | os.PathLike) for part in source):
            return [table for part in source for table in read_tables(part, options, label, parse_text)]
        tables = [table for part in source for table in _read_path(os.fspath(part), options, parse_text)]
        return file_sets.combine_tables(tables, f"{os.fspath(source[0])} and {len(source) - 1} more")
    if isinstance(source, str | os.PathLike):
        return file_sets.combine_tables(_read_path(os.fspath(source), options, parse_text), os.fspath(source))
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return [typed_sources.read_frame(source, label, options)]
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        return [typed_sources.read_arrow(pa.table(source), label, options)]
    raise InputError(f"{label} must be a path or a DataFrame, not {type(source).__name__}")


def read_table(
    source: Source,
    options: ImportOptions = DEFAULT_OPTIONS,
    label: str = "table",
    parse_text: TextParser = read_delimited,
) -> Table:
    """Return the only table of `read_tables`, or raise `InputError` if the files of `source` differ in columns."""
    table, *other_tables = read_tables(source, options, label, parse_text)
    if other_tables:
        raise InputError(
            f"the columns ({', '.join(other_tables[0].names)}) differ from those of {table.source}"
            f" ({', '.join(table.names)})",
            other_tables[0].source,
        )
    return table


def _read_path(name: str, options: ImportOptions, parse_text: TextParser) -> list[Table]:
    """Return a table for the file `name`, or for each file of the directory or pattern `name` that is not empty."""
    path = name
    if not os.path.exists(name) and ".xlsx#" in name.lower():
        path, _, sheet = name.rpartition("#")
        options = replace(options, sheet=sheet)
    path = os.path.expanduser(path)
    if not file_sets.is_file_set(path):
        table = _read_file(path, name, options, parse_text)
        return [file_sets.add_partition_columns(table, path) if _is_parquet(path) else table]
    files, tables = file_sets.list_table_files(path), []
    for file in files:
        try:
            tables.append(file_sets.add_partition_columns(_read_file(file, file, options, parse_text), file))
        except EmptyTableError:
            continue  # Spark writes a file for an empty partition, and a nightly export for a day without rows.
    if not tables:
        raise EmptyTableError("all files are empty", name)
    nonempty_tables = [table for table in tables if len(table)] or tables[:1]
    if empty_count := len(files) - len(nonempty_tables):
        nonempty_tables[0].notes.append(f"skipped {format_count(empty_count, 'empty file')}")
    return nonempty_tables


def _read_file(path: str, name: str, options: ImportOptions, parse_text: TextParser) -> Table:
    """Read the file at `path`, which messages call `name`."""
    if _is_parquet(path):
        data = typed_sources.load_parquet(path, name)
        has_item = any(get_role(column_name) in ("item", "id") for column_name in data.column_names)
        is_nested = len(data) and not has_item and typed_sources.has_structs(data)
        return (read_nested_arrow if is_nested else typed_sources.read_arrow)(data, name, options)
    signature = _read_signature(path)
    if signature.startswith(b"PK\x03\x04"):
        return typed_sources.read_workbook(Path(path).read_bytes(), name, options)
    if signature.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("this is an old or a password-protected Excel file; save it as xlsx or CSV", name)
    if signature.startswith(b"\x1f\x8b") and not path.lower().endswith(".gz"):
        raise InputError("this file is gzipped; give it a name that ends in .gz", name)
    if signature.startswith((b"BZh91", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"7z\xbc\xaf")):
        raise InputError("this file is compressed, but not with gzip; decompress it first", name)
    if signature.startswith((b"ARROW1\0", b"Obj\x01", b"ORC\n\x06", b"SQLite format")):
        raise InputError("this is a Feather, Avro, ORC or SQLite file; export it as Parquet or CSV", name)
    blocks = read_text_blocks(path, options.encoding, ENCODING_ADVICE)
    head = next(blocks)
    if is_json_records(head):
        return read_records(chain([head], blocks), name, options)
    return parse_text(head, blocks, name, options)


def _is_parquet(path: str) -> bool:
    """Return whether the file at `path` starts with Parquet's magic bytes and is not text."""
    signature = _read_signature(path)
    return signature.startswith(b"PAR1") and not signature[:5].decode("latin-1").isprintable()


def _read_signature(path: str) -> bytes:
    """Return the first 16 bytes of `path`, or `b""` unless it is a readable regular file: a pipe cannot be reread."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(16)
