"""Writing lists as text, JSON, CSV or Parquet, for `recommend`, `similar` and `audience`."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import click

from logicrec.cli.options import combine_options, print_lines
from logicrec.cli.progress import show_progress_bars
from logicrec.cli.terminal import escape_control_characters

_FORMATS = {".csv": "csv", ".json": "json", ".jsonl": "json", ".parquet": "parquet"}
TABLE_FORMATS = ("csv", "parquet")
output_options = combine_options(
    click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "json", *TABLE_FORMATS]),
        help="[default: as the name after -o ends, else text]",
    ),
    click.option("-o", "--output", type=Path, metavar="FILE", help="Write to this file, whole or not at all."),
)


def write_lists(lists: Iterable[Any], output_format: str, output: Path | None) -> None:
    """Write the results `lists` as `text` or as lines of `json`, to `output` or else to standard output."""
    with _show_progress(output):
        if output_format == "text":
            for result in lists:
                print_lines([*result.render_lines(), ""])
            return
        with _open_output(output) as file:
            file.writelines(json.dumps(result.to_json()).encode() + b"\n" for result in lists)


def write_tables(tables: Iterable[Any], schema: Any, output_format: str, output: Path | None) -> None:
    """Write the Arrow `tables` with `schema` as `csv` or `parquet`, to `output` or else to standard output."""
    from logicrec.recommend.arrow_output import write_csv, write_parquet

    with _show_progress(output), _open_output(output) as file:
        if output_format == "parquet":
            write_parquet(tables, schema, file)
        else:
            # Ids are escaped only on a terminal, because programs need them unchanged.
            escaped_columns = (schema.names[0], "item_id", "reason") if file.isatty() else ("reason",)
            write_csv((_escape_columns(table, escaped_columns) for table in tables), schema, file)


def _show_progress(output: Path | None) -> AbstractContextManager[None]:
    """Return a context with progress bars for lazily computed lists, unless they are printed to the terminal."""
    return show_progress_bars() if output or not sys.stdout.isatty() else nullcontext()


def _escape_columns(table: Any, columns: tuple[str, ...]) -> Any:
    """Return the Arrow `table` with the control characters in `columns` escaped."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for name in columns:
        if pc.any(pc.match_substring_regex(table[name], r"\p{Cc}")).as_py():
            cells = pa.array(map(escape_control_characters, table[name].to_pylist()), table[name].type)
            table = table.set_column(table.column_names.index(name), name, cells)
    return table


def resolve_format(output: Path | None, requested_format: str | None) -> str:
    """Return `requested_format`, or else the format for the suffix of `output`, after checking that they fit."""
    if output is None:
        if requested_format == "parquet":
            raise click.UsageError("--format parquet needs -o FILE")
        return requested_format or "text"
    output_format = requested_format or _FORMATS.get(output.suffix.lower(), "text")
    if output_format == "text":
        raise click.UsageError(
            f"-o {output} requires the suffix .csv, .json, .jsonl or .parquet, or --format csv, json or parquet"
        )
    if output.is_file() and not _is_recommendation_file(output):
        raise click.BadParameter(
            f"{output} exists and is not a file of recommendations; delete it or choose another -o"
        )
    return output_format


def _is_recommendation_file(path: Path) -> bool:
    """Return whether the file `path` is empty or has the format of this command's output, and so may be replaced."""
    from pyarrow import ArrowInvalid, parquet

    from logicrec.recommend.arrow_output import COLUMNS

    with path.open("rb") as file:
        prefix = file.read(4096)
    if prefix.startswith(b"PAR1"):
        try:
            prefix = ",".join(parquet.read_schema(path).names).encode()
        except (ArrowInvalid, OSError):
            return False
    is_json = re.match(rb'\{"user_id": .*, "domain": .*, "items": \[(\]|\{"item_id")', prefix)
    is_json = is_json or re.match(rb'\{"item_id": .*, "domain": .*, "users": \[(\]|\{"user_id")', prefix)
    return (
        not prefix
        or bool(is_json)
        or prefix.replace(b"source_id", b"user_id", 1).startswith(",".join(COLUMNS).encode())
    )


@contextmanager
def _open_output(output: Path | None) -> Iterator[BinaryIO]:
    """Open `output` for atomic replacement, or yield standard output if it is `None`."""
    from logicrec.storage.atomic_directory import replace_file

    if output is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replace_file(output) as path, path.open("wb") as file:
            yield file
