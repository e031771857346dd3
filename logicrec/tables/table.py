"""The in-memory form of every input table: columns of text, with the source line of each row."""

from __future__ import annotations

import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logicrec.common.arrays import Codes
from logicrec.common.errors import InputError


class EmptyTableError(InputError):
    """A file has neither a header nor a row."""


def quote_cell(text: str) -> str:
    """Return `text` quoted for a message, truncated to 50 characters."""
    return repr(text if len(text) <= 50 else text[:47] + "...")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural, such as `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def to_numpy(column: Any) -> NDArray[Any]:
    """Convert a numeric Arrow column without nulls to NumPy. Arrow's own `to_numpy` imports pandas, which is slow."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return np.from_dlpack(array) if len(array) else np.zeros(0, np.int32)


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """A dictionary-encoded text column: row `i` holds `values[codes[i]]`, so each distinct text is processed once."""

    values: list[str]
    codes: Codes

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> EncodedColumn:
        """Encode `texts`, numbering the distinct values in order of first appearance."""
        codes_by_text: dict[str, int] = {}
        codes = np.array([codes_by_text.setdefault(text, len(codes_by_text)) for text in texts], np.int32)
        return cls(list(codes_by_text), codes)

    @classmethod
    def from_constant(cls, text: str, row_count: int) -> EncodedColumn:
        """Return a column of `row_count` rows that all hold `text`."""
        return cls([text], np.zeros(row_count, np.int32))

    @classmethod
    def concatenate(cls, parts: Sequence[EncodedColumn]) -> EncodedColumn:
        """Return the rows of all `parts` in order, with one shared list of values."""
        if len(parts) == 1:
            return parts[0]
        merged = cls.from_texts([value for part in parts for value in part.values])
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = [merged.codes[start:][part.codes] for start, part in zip(starts, parts, strict=False)]
        return cls(merged.values, np.concatenate(codes))

    def to_list(self) -> list[str]:
        """Return the text of each row."""
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def count_values(self) -> NDArray[np.int64]:
        """Return the number of rows that hold each of `values`."""
        return self._counts

    @cached_property
    def _counts(self) -> NDArray[np.int64]:
        """The number of rows that have each of `values`."""
        return np.bincount(self.codes, minlength=len(self.values))

    def get_used_values(self) -> list[str]:
        """Return the `values` that at least one row holds."""
        return [self.values[code] for code in np.flatnonzero(self.count_values()).tolist()]

    def get_nonempty_mask(self) -> NDArray[np.bool_]:
        """Return a boolean mask of the rows whose text is not empty."""
        return self.codes != self.values.index("") if "" in self.values else np.ones(len(self), bool)

    def match_rows(self, predicate: Callable[[str], object]) -> NDArray[np.bool_]:
        """Return a mask of the rows whose text satisfies `predicate`, which is called once per distinct value."""
        return np.array([bool(predicate(value)) for value in self.values], bool)[self.codes]

    def take(self, rows: NDArray[Any]) -> EncodedColumn:
        """Return the rows selected by the indices or boolean mask `rows`. Unused `values` are retained."""
        return self if rows.dtype == bool and rows.all() else EncodedColumn(self.values, self.codes[rows])

    def replace_rows(self, rows: NDArray[np.bool_], text: str) -> EncodedColumn:
        """Return the column with `text` in the rows where the mask `rows` is true."""
        if not rows.any():
            return self
        values = self.values if text in self.values else [*self.values, text]
        return EncodedColumn(values, np.where(rows, np.int32(values.index(text)), self.codes))

    def map_values(self, transform: Callable[[str], str]) -> EncodedColumn:
        """Return the column with `transform` applied to each distinct value. Equal results share one code."""
        transformed = EncodedColumn.from_texts([transform(value) for value in self.values])
        return EncodedColumn(transformed.values, transformed.codes[self.codes])


@dataclass(eq=False)
class Table:
    """Named columns of trimmed text, without empty rows."""

    source: str
    """The file name, or the label of a DataFrame, for messages."""
    names: list[str]
    columns: list[Any]
    """Arrow string arrays without nulls."""
    lines: Sequence[int] | NDArray[Any]
    """Each row's line in the file, plus that file's entry in `line_offsets`."""
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    """Assumptions made and content skipped, for the import summary."""
    separator: str = ""
    """The separator of the cells, if the file is delimited text."""
    files: Sequence[str] = ()
    """The file names, if the rows come from several files."""
    line_offsets: Sequence[int] = (0,)
    """For each of `files`, the number of lines in the files before it."""

    @classmethod
    def from_columns(
        cls, source: str, names: list[str], columns: list[Any], lines: Sequence[int] | NDArray[Any], trim: bool = True
    ) -> Table:
        """Build a table from Arrow string `columns`, dropping empty rows and, with `trim`, surrounding whitespace."""
        table = cls(source, names, [pc.utf8_trim_whitespace(column) for column in columns] if trim else columns, lines)
        if not columns or pc.min(pc.binary_length(table.columns[0])).as_py():
            return table
        is_nonempty = reduce(pc.or_, (pc.binary_length(column).cast(pa.bool_()) for column in table.columns))
        if pc.all(is_nonempty).as_py() is not False:
            return table
        rows = to_numpy(pc.indices_nonzero(is_nonempty))
        line_numbers = rows.astype(np.int64) + lines.start if isinstance(lines, range) else np.asarray(lines)[rows]
        return replace(table, columns=[column.filter(is_nonempty) for column in table.columns], lines=line_numbers)

    @classmethod
    def from_rows(cls, source: str, names: list[str], rows: list[list[str]], lines: Sequence[int]) -> Table:
        """Build a table from `rows` of text and their line numbers, padding short rows with empty cells."""
        columns = list(zip_longest(*rows, fillvalue=""))
        columns += [("",) * len(rows)] * (len(names) - len(columns))
        return cls.from_columns(source, names, [make_string_array(column) for column in columns], lines)

    @classmethod
    def concatenate(cls, parts: Sequence[Table]) -> Table:
        """Concatenate `parts`, which are consecutive row ranges of one file."""
        columns = [
            pa.chunked_array(
                [chunk for column in column_parts for chunk in getattr(column, "chunks", [column])], pa.string()
            )
            for column_parts in zip(*(part.columns for part in parts), strict=True)
        ]
        part_lines = [part.lines for part in parts if len(part)]
        lines: Sequence[int] | NDArray[Any] = (
            range(part_lines[0][0], part_lines[-1][-1] + 1) if part_lines else range(0)
        )
        if len(lines) != sum(map(len, part_lines)):
            lines = np.concatenate(list(map(_to_array, part_lines)))
        return replace(parts[0], columns=columns, lines=lines)

    @classmethod
    def concatenate_files(cls, parts: Sequence[Table], source: str) -> Table:
        """Concatenate `parts`, each a non-empty file with the same columns, to a table that messages call `source`."""
        offsets = list(accumulate((int(part.lines[-1]) for part in parts[:-1]), initial=0))
        shifted_parts = [
            replace(part, lines=_to_array(part.lines) + offset) for part, offset in zip(parts, offsets, strict=True)
        ]
        files_by_note: dict[str, list[str]] = {}
        for part in parts:
            for note in part.notes:
                files_by_note.setdefault(note, []).append(part.source)
        notes = [f"read {len(parts):,} files, from {parts[0].source} to {parts[-1].source}"]
        notes += [
            f"{note} ({files[0] if len(files) == 1 else f'{len(files):,} files'})"
            for note, files in files_by_note.items()
        ]
        files = [part.source for part in parts]
        return replace(cls.concatenate(shifted_parts), source=source, notes=notes, files=files, line_offsets=offsets)

    def __len__(self) -> int:
        return len(self.lines)

    def encode_column(self, column: int | str) -> EncodedColumn:
        """Return the column with this index or name, dictionary-encoded and normalized to Unicode NFC."""
        index = self.names.index(column) if isinstance(column, str) else column
        encoded = self.columns[index].dictionary_encode()
        encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
        result = EncodedColumn(encoded.dictionary.to_pylist(), to_numpy(encoded.indices))
        # macOS stores an accent as a character of its own, and fixed-width exports pad with NULs: the text is the same.
        joined = "\n".join(result.values)
        if "\0" not in joined and unicodedata.is_normalized("NFC", joined):
            return result
        return result.map_values(lambda text: unicodedata.normalize("NFC", text.strip("\0 ")))

    def get_texts(self, column: int | str) -> list[str]:
        """Return the normalized text of each row of the column with this index or name."""
        return self.encode_column(column).to_list()

    def get_row(self, row: int) -> list[str]:
        """Return the cells of the row at index `row`."""
        return [column[row].as_py() for column in self.columns]

    def slice_rows(self, start: int, stop: int) -> Table:
        """Return the table restricted to the rows `start:stop`."""
        return replace(self, columns=[column[start:stop] for column in self.columns], lines=self.lines[start:stop])

    def take_rows(self, rows: NDArray[Any]) -> Table:
        """Return the rows at the indices `rows`, which may repeat."""
        lines = rows + self.lines.start if isinstance(self.lines, range) else np.asarray(self.lines)[rows]
        indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows.astype(np.int64))])
        return replace(self, columns=[column.take(indices) for column in self.columns], lines=lines)

    def get_file_indices(self) -> NDArray[np.intp]:
        """Return for each row the index of its file in `files`; 0 in a table of one file."""
        return np.searchsorted(self.line_offsets, _to_array(self.lines)) - 1

    def get_location(self, row: int) -> tuple[str, int]:
        """Return the file name and the line number of the row at index `row`."""
        line = int(self.lines[row])
        index = bisect_left(self.line_offsets, line) - 1
        return (self.files[index], line - self.line_offsets[index]) if self.files else (self.source, line)

    def format_location(self, row: int) -> str:
        """Return `file:line` for the row at index `row`."""
        return ":".join(map(str, self.get_location(row)))

    def make_cell_error(self, row: int, column: int, cause: str) -> InputError:
        """Return an error that names the file, line, column and value of one cell, followed by `cause`."""
        value = quote_cell(self.columns[column][row].as_py())
        return InputError(f"column {quote_cell(self.names[column])} holds {value}, {cause}", *self.get_location(row))


def _to_array(lines: Sequence[int] | NDArray[Any]) -> NDArray[Any]:
    """Return the line numbers `lines` as an array."""
    return np.arange(lines.start, lines.stop) if isinstance(lines, range) else np.asarray(lines)


def make_string_array(texts: Sequence[str]) -> Any:
    """Return `texts` as an Arrow string array, with escapes such as `\\ud83d` for unpaired surrogates."""
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:
        # JSON can contain an unpaired surrogate, which UTF-8 cannot encode.
        return pa.array([text.encode(errors="backslashreplace").decode() for text in texts], pa.string())
