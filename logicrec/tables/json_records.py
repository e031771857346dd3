"""Reading JSON Lines, JSON arrays, and files with one Python dict literal per line, into a `Table`."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from logicrec.common.errors import InputError
from logicrec.tables import dataset_formats
from logicrec.tables.headers import get_role, normalize_name
from logicrec.tables.nested_records import flatten_record, is_nested, list_field_names
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import Table, make_string_array
from logicrec.tables.typed_sources import format_cell

_BATCH_ROW_COUNT = 10_000
_DECODER = json.JSONDecoder(parse_int=str)
_RECORD_GAP = re.compile(r"(?:[\s,\[\]]+|(?://|#|```).*)*")


def is_json_records(text: str) -> bool:
    """Return whether `text` starts with a JSON object or a dict literal, possibly after comments or `[`."""
    return re.match(r"""(?:\s|(?://|#|```).*\n)*+\[?\s*\{\s*["']""", text) is not None


def read_records(blocks: Iterable[str], source: str, options: ImportOptions) -> Table:
    """Read the records in the text `blocks` as a table with one column per field.

    Nested objects are skipped, except those that `flatten_record` turns into columns and rows.

    Raises:
        InputError: If a record is malformed or is not an object. The message names `source` and the line.
    """
    return _build_table(_unwrap_records(_parse_records(blocks, source)), source, options)


def read_nested_arrow(data: Any, source: str, options: ImportOptions) -> Table:
    """Read the Arrow table `data`, which has columns of structs, as `read_records` reads the same records."""
    records = chain.from_iterable(batch.to_pylist() for batch in data.to_batches(_BATCH_ROW_COUNT))
    return _build_table(enumerate(records, 1), source, options)


def _build_table(records: Iterable[tuple[int, dict[str, Any]]], source: str, options: ImportOptions) -> Table:
    """Return the table of `records`, each with its line number."""
    requested_names = {normalize_name(name) for name in options.named_columns}
    columns: dict[str, list[str]] = {}
    lines: list[int] = []
    nested_names: dict[str, list[str]] = {}
    for line, record in records:
        for row in flatten_record(dataset_formats.select_amazon_fields(record, requested_names), requested_names):
            for name, value in row.items():
                if is_nested(value):
                    nested_names[str(name)] = nested_names.get(str(name)) or list_field_names(value)
                    continue
                column = columns.setdefault(str(name), [])
                column += [""] * (len(lines) - len(column))
                column.append(format_cell(value, options.value_separator))
            lines.append(line)
    padded = [make_string_array(column + [""] * (len(lines) - len(column))) for column in columns.values()]
    table = Table.from_columns(source, list(columns), padded, lines)
    if nested_names:
        fields = (f"{name} ({', '.join(names[:12])})" for name, names in sorted(nested_names.items()))
        table.notes.append(f"skipped the nested fields {', '.join(fields)}")
    return table


def _unwrap_records(records: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Return `records`, or if the file is one object such as `{"count": 2, "data": [...]}`, the records in its list."""
    head = list(islice(records, 2))
    if len(head) == 1 and not any(get_role(str(name)) in ("user", "item", "id") for name in head[0][1]):
        line, envelope = head[0]
        lists = [value for value in envelope.values() if isinstance(value, list) and value]
        if len(lists) == 1 and all(isinstance(record, dict) for record in lists[0]):
            return ((line, record) for record in lists[0])
    return chain(head, records)


def _parse_records(blocks: Iterable[str], source: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each record with its line number, holding one block at a time, as review files can be gigabytes long."""
    line, pending = 1, ""
    for block in chain(blocks, [None]):
        pending += block or ""
        if block is not None and "\n" not in block:
            continue
        text = pending if block is None else pending[: pending.rfind("\n") + 1]
        previous = end = 0
        while (start := _RECORD_GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            line, previous = line + text.count("\n", previous, start), start
            try:
                record, end = (
                    _parse_literal(text, start)
                    if text[start + 1 : start + 2] == "'"
                    else _DECODER.raw_decode(text, start)
                )
            except json.JSONDecodeError as error:
                if block is not None and error.pos == len(text):
                    break  # The record continues in the next block.
                line += text.count("\n", start, min(error.pos, len(text) - 1))
                raise InputError(f"not valid JSON: {error.msg} (column {error.colno})", source, line) from None
            except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                raise InputError("this line is neither JSON nor a Python literal", source, line) from None
            if not isinstance(record, dict):
                raise InputError('each record must be an object, such as {"user": "ann", "item": "x"}', source, line)
            yield line, record
        line, pending = line + text.count("\n", previous, start), pending[start:]


def _parse_literal(text: str, start: int) -> tuple[Any, int]:
    """Return the Python literal on the line that begins at offset `start`, and the offset of that line's end."""
    end = text.find("\n", start)
    end = len(text) if end < 0 else end
    return ast.literal_eval(text[start:end].strip()), end
