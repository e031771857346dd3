"""Recommendations as Arrow tables, and the CSV and Parquet writers for these tables."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logicrec.common.arrays import Indices
from logicrec.recommend.audience import Audience
from logicrec.recommend.ranker import Ranker
from logicrec.recommend.results import Recommendations

_TEXT = pa.large_string()
_FIELDS = {
    "user_id": _TEXT,
    "domain": _TEXT,
    "item_id": _TEXT,
    "rank": pa.int64(),
    "probability": pa.float64(),
    "reason": _TEXT,
}
_OPTIONAL_FIELDS = {"unexpected": pa.bool_(), "fallback": pa.bool_(), "boost": pa.float64()}
"""The columns that a table has only if the request sets the option of the same name."""
COLUMNS = tuple(_FIELDS)
_SPREADSHEET_FORMULA, _NEEDS_QUOTES = r"^([=@\t\r]|[-+][0-9.]*[^0-9.])", r'[",\r\n]'
_ROWS_PER_GROUP = 500_000


def build_schema(options: Mapping[str, Any], id_column: str = "user_id") -> pa.Schema:
    """Return the schema of the tables for a request with `options`, whose lists have their ids in `id_column`."""
    fields = {id_column if name == "user_id" else name: field_type for name, field_type in _FIELDS.items()}
    return pa.schema(fields | {name: _OPTIONAL_FIELDS[name] for name in _OPTIONAL_FIELDS if options.get(name)})


def generate_tables(ranker: Ranker, indices: Indices) -> Iterator[pa.Table]:
    """Yield the lists with `indices` as one table for each block of lists, with a row for each item."""
    domain, request, start = ranker.domain, ranker.request, 0
    schema = build_schema({name: getattr(request, name) for name in _OPTIONAL_FIELDS}, ranker.id_column)
    # Converting each distinct id only once accounts for most of the speed.
    item_ids = pa.array(domain.items.texts, _TEXT)
    for queries, ranking in ranker.rank_blocks(indices):
        reasons = ranker.compute_first_reasons(queries, ranking) if request.explain else None
        rows, ranks = np.nonzero(is_item := ranking.items >= 0)
        list_ids, start = ranker.get_list_ids(indices[start : start + len(queries)]), start + len(queries)
        columns = [
            pa.array(list_ids, _TEXT).take(rows),
            pa.repeat(_make_text_scalar(domain.name), len(rows)),
            item_ids.take(ranking.items[is_item]),
            ranks + 1,
            ranking.probabilities[is_item],
            pa.array(reasons, _TEXT) if reasons else pa.repeat(_make_text_scalar(""), len(rows)),
            *([ranking.unexpected[is_item]] if request.unexpected else []),
            *([np.full(len(rows), ranker.is_fallback)] if request.fallback else []),
            *([ranker.reranker.multipliers[ranking.items[is_item]]] if ranker.reranker and request.boost else []),
        ]
        yield pa.table(columns, schema=schema)


def convert_to_table(recommendations: Recommendations, schema: pa.Schema) -> pa.Table:
    """Return one list, `recommendations`, as a table with `schema`."""
    rows = [
        {
            "user_id": recommendations.user_id or "",
            "source_id": recommendations.source_id,
            "domain": recommendations.domain,
            "item_id": item.item_id,
            "rank": rank,
            "probability": item.probability,
            "reason": item.reasons[0].text if item.reasons else "",
            "unexpected": item.unexpected,
            "fallback": recommendations.fallback,
            "boost": math.prod((boost.multiplier for boost in item.boosts), start=1.0),
        }
        for rank, item in enumerate(recommendations, 1)
    ]
    return pa.Table.from_pylist(rows, schema)


def convert_audience_to_table(audience: Audience) -> pa.Table:
    """Return `audience` as a table with the default schema, in which `rank` is that of the user."""
    rows = [
        (
            member.user_id,
            audience.domain,
            audience.item_id,
            rank,
            member.probability,
            reasons[0].text if reasons else "",
        )
        for rank, member in enumerate(audience, 1)
        for reasons in [member.item.reasons]
    ]
    return pa.Table.from_pylist([dict(zip(COLUMNS, row, strict=True)) for row in rows], build_schema({}))


def concatenate_tables(tables: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    """Return `tables` as one table; an empty table with `schema` if there are none."""
    return pa.concat_tables(list(tables) or [schema.empty_table()])


def write_parquet(tables: Iterable[pa.Table], schema: pa.Schema, file: BinaryIO) -> None:
    """Write `tables`, which have `schema`, to `file` as Parquet, in row groups of about `_ROWS_PER_GROUP` rows."""
    from pyarrow.parquet import ParquetWriter

    with ParquetWriter(file, schema) as writer:
        group, row_count = [], 0
        for table in tables:
            group.append(table)
            if (row_count := row_count + len(table)) >= _ROWS_PER_GROUP:
                writer.write_table(concatenate_tables(group, schema))
                group, row_count = [], 0
        if row_count:
            writer.write_table(concatenate_tables(group, schema))


def write_csv(tables: Iterable[pa.Table], schema: pa.Schema, file: BinaryIO) -> None:
    """Write `tables`, which have `schema`, to `file` as CSV. Arrow's CSV writer would quote every id."""
    header = ",".join(schema.names).encode() + b"\n"
    for table in tables:
        # The header waits for the first rows, so that a rejected request prints nothing.
        file.write(header)
        header = b""
        for batch in table.to_batches():
            lines = pc.binary_join_element_wise(*map(_format_cells, batch.columns), _make_text_scalar(","))
            if len(lines):
                text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), _make_text_scalar("\n"))[0]
                file.writelines([text.as_buffer(), b"\n"])
    file.write(header)


def _format_cells(column: pa.Array) -> pa.Array:
    """Return `column` as CSV cells, with an apostrophe before text that a spreadsheet would run as a formula."""
    if column.type == pa.bool_():
        return pc.if_else(column, _make_text_scalar("True"), _make_text_scalar("False"))
    if column.type != _TEXT:
        return column.cast(_TEXT)
    encoded = column.dictionary_encode()
    cells = pc.replace_substring_regex(encoded.dictionary, _SPREADSHEET_FORMULA, r"'\1")
    quoted = pc.binary_join_element_wise(
        _make_text_scalar('"'), pc.replace_substring(cells, '"', '""'), _make_text_scalar('"'), _make_text_scalar("")
    )
    return pc.if_else(pc.match_substring_regex(cells, _NEEDS_QUOTES), quoted, cells).take(encoded.indices)


def _make_text_scalar(value: str) -> pa.Scalar:
    """Return `value` as an Arrow scalar of the type `_TEXT`."""
    return pa.scalar(value, _TEXT)
