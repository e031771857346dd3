"""Expanding a directory or a pattern into table files, and combining the tables of those files."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from logicrec.common.errors import InputError, emit_warning
from logicrec.tables.headers import normalize_name
from logicrec.tables.table import Table, format_count, make_string_array, quote_cell

# Formats that cannot be read are included, so that they cause an error and their rows are not silently missing.
_DATA_SUFFIX = re.compile(
    r"|\.(csv|tsv|tab|psv|txt|dat|data|inter|item|user|json|jsonl|ndjson|parquet|parq|pq|xlsx|xlsm|c?\d[\d_-]*"
    r"|xls|ods|orc|avro|feather|arrow|zip|bz2|xz|zst|snappy|lz4)"
)
# Hidden files, Office lock files, the markers of Spark and Hadoop, and the documentation of a data set.
_METADATA_NAME = re.compile(r"(?i)\..*|~\$.*|_[^=]*|.*_\$folder\$|(readme|licen[cs]e|manifest|thumbs|desktop)(\..*)?")
_TRANSACTION_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")
_PARTITION = re.compile(r"(\w[\w .-]*)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_file_set(path: str) -> bool:
    """Return whether `path` is a directory or a glob pattern. The name of an existing file is never a pattern."""
    return os.path.isdir(path) or (not os.path.exists(path) and re.search(r"[*?\[]", path) is not None)


def list_table_files(path: str) -> list[str]:
    """Return the table files in the directory or the matches of the pattern `path`, with `day2` before `day10`.

    Raises:
        InputError: If there is no such file, or a directory is a table with a transaction log.
    """
    files: list[str] = []
    for match in [path] if os.path.isdir(path) else _expand_pattern(path):
        if os.path.isdir(match) and (match == path or not _METADATA_NAME.fullmatch(Path(match).name)):
            files += _walk_directory(match)
        elif not _METADATA_NAME.fullmatch(Path(match).name):
            files.append(match)
    # `**` matches both a directory and its files, and a link such as `latest.csv` repeats its target.
    files = list({os.path.realpath(file): file for file in sorted(files, key=os.path.islink, reverse=True)}.values())
    if not files:
        raise InputError("the directory has no table" if os.path.isdir(path) else "no file matches this pattern", path)
    return sorted(files, key=_get_natural_sort_key)


def _expand_pattern(pattern: str) -> list[str]:
    """Return the paths that match `pattern`. Its leading directories that exist, such as `data [old]`, are literal."""
    root = next((parent for parent in Path(pattern).parents if os.path.isdir(parent)), Path(Path(pattern).anchor))
    return [str(root / name) for name in glob.glob(str(Path(pattern).relative_to(root)), root_dir=root, recursive=True)]


def _get_natural_sort_key(path: str) -> tuple[list[str | int], str]:
    """Return a sort key for `path` that compares runs of digits as integers."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))], path


def _walk_directory(directory: str) -> Iterator[str]:
    """Yield the files below `directory` that may be tables, and warn of the others."""
    if any(glob.glob(pattern, root_dir=directory) for pattern in _TRANSACTION_LOGS):
        raise InputError(
            "this is a Delta Lake, Iceberg or Hudi table, whose files include deleted rows; export it as plain Parquet",
            directory,
        )
    skipped_names = []
    for name in sorted(os.listdir(directory)):
        path = os.path.join(directory, name)
        if _METADATA_NAME.fullmatch(name) or name == "lost+found":
            continue
        if os.path.isdir(path):
            if not Path(directory).resolve().is_relative_to(Path(path).resolve()):  # A link may form a cycle.
                yield from _walk_directory(path)
        elif _DATA_SUFFIX.fullmatch(Path(name.lower().removesuffix(".gz")).suffix):
            yield path
        else:
            skipped_names.append(name)
    if skipped_names:
        names = ", ".join(map(quote_cell, skipped_names[:3]))
        emit_warning(f"{directory}: skipped {format_count(len(skipped_names), 'file')} of no table format: {names}")


def add_partition_columns(table: Table, path: str) -> Table:
    """Return `table` with a column for each of the Hive-style directories `NAME=VALUE` that directly contain `path`.

    A column of the file has priority. The partitions `year`, `month` and `day` also give the column `partition date`.
    """
    values: dict[str, str] = {}
    for directory in Path(os.path.abspath(path)).parents:
        if not (match := _PARTITION.fullmatch(directory.name)):
            break
        values = {match[1]: "" if match[2] == _NULL_PARTITION else unquote(match[2])} | values
    date = "-".join(values.get(name, "?").zfill(2) for name in ("year", "month", "day"))
    if re.fullmatch(r"\d{4}-\d\d-\d\d", date):
        values["partition date"] = date
    existing_names = set(map(normalize_name, table.names))
    values = {name: value for name, value in values.items() if normalize_name(name) not in existing_names}
    columns = [pa.repeat(make_string_array([value])[0], len(table)) for value in values.values()]
    return replace(table, names=[*table.names, *values], columns=[*table.columns, *columns])


def combine_tables(tables: Sequence[Table], source: str) -> list[Table]:
    """Concatenate each run of `tables` with the same columns in any order. Messages call a complete run `source`.

    One table lets all files decide together what no single one may show, such as the order of day and month.
    """
    tables = [table for table in tables if len(table)] or tables[:1]
    runs = [list(run) for _, run in groupby(tables, lambda table: (table.has_header, sorted(_list_column_keys(table))))]
    return [
        Table.concatenate_files(
            [_reorder_columns(table, run[0]) for table in run],
            source if len(runs) == 1 else f"{run[0].source} and {len(run) - 1} more",
        )
        if len(run) > 1
        else run[0]
        for run in runs
    ]


def _list_column_keys(table: Table) -> list[str]:
    """Return the names by which columns are matched across files: the normalized ones, unless two coincide."""
    keys = list(map(normalize_name, table.names))
    return keys if len(set(keys)) == len(keys) else table.names


def _reorder_columns(table: Table, reference: Table) -> Table:
    """Return `table` with the column order and names of `reference`. Columns of one name keep their order."""
    columns_by_key: dict[str, list[object]] = {}
    for key, column in zip(_list_column_keys(table), table.columns, strict=True):
        columns_by_key.setdefault(key, []).append(column)
    columns = [columns_by_key[key].pop(0) for key in _list_column_keys(reference)]
    return replace(table, names=reference.names, columns=columns)
