"""Conversion between constants, int32 symbol codes and numeric columns, without growing the symbol table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from logicrec.common.arrays import Codes, Mask
from logicrec.data.symbols import Column, Symbols
from logicrec.inference.joins import Rows
from logicrec.logic.constants import decode_number, encode_number


def parse_numeric_constant(symbol: str) -> int | float | None:
    """Return the int or float that `symbol` denotes, or `None`. `1` and `1.0` are different constants."""
    value = decode_number(symbol)
    return int(symbol) if value is not None and symbol.lstrip("-").isdecimal() else value


def make_numeric_column(numbers: Sequence[Any]) -> Column:
    """Return `numbers` as an int64 or float64 array, or as an object array if they mix both types or exceed 64 bits."""
    types = set(map(type, numbers))
    if types <= {float}:
        return np.array(numbers, dtype=np.float64)
    if types == {int} and max(map(abs, numbers)) < 2**63:
        return np.array(numbers, dtype=np.int64)
    return np.array(numbers, dtype=object)


class ValueCodec:
    """A view of the symbol table for one evaluation. Constants that the table lacks get the temporary codes -2, -3, ...

    A column of dtype int32 holds codes, and any other column holds numbers.
    """

    def __init__(self, symbols: Symbols, uninterned_constants: Iterable[str] = ()) -> None:
        self.symbols = symbols
        self.uninterned_constants = list(uninterned_constants)
        self._temporary_codes = {symbol: -2 - index for index, symbol in enumerate(self.uninterned_constants)}

    def encode_symbol(self, symbol: str) -> int:
        """Return the code of the canonical text `symbol`, assigning a temporary code if the symbol table lacks it."""
        code = self._temporary_codes.get(symbol) or self.symbols.find_code(symbol)
        if code == -1:
            code = self._temporary_codes[symbol] = -2 - len(self.uninterned_constants)
            self.uninterned_constants.append(symbol)
        return code

    def decode_symbol(self, code: int) -> str:
        """Return the canonical text of the constant with `code`."""
        if code == -1:
            return "'$unknown'"
        return self.symbols[code] if code >= 0 else self.uninterned_constants[-2 - code]

    def decode_column(self, column: Column) -> list[str]:
        """Return the canonical text of each constant in `column`."""
        return list(map(self.decode_symbol if column.dtype == np.int32 else encode_number, column.tolist()))

    def decode_rows(self, columns: Sequence[Column], row_count: int) -> list[tuple[str, ...]]:
        """Return the `row_count` rows of `columns` as tuples of canonical text."""
        return list(zip(*map(self.decode_column, columns), strict=True)) if columns else [()] * row_count

    def make_constant_column(self, symbol: str) -> Codes:
        """Return a one-row column with the code of `symbol`."""
        return np.array([self.encode_symbol(symbol)], dtype=np.int32)

    def encode_column(self, column: Column) -> Codes:
        """Return `column` as codes, converting it if it holds numbers."""
        if column.dtype == np.int32:
            return column
        if column.dtype == object:
            return np.array(list(map(self.encode_symbol, self.decode_column(column))), dtype=np.int32)
        distinct, inverse = np.unique(column, return_inverse=True)
        return np.array(list(map(self.encode_symbol, self.decode_column(distinct))), dtype=np.int32)[inverse]

    def intern_column(self, column: Column) -> Column:
        """Return `column` in a form that is valid without this codec, by interning its temporary constants."""
        if column.dtype == object or (column.dtype == np.int32 and self.uninterned_constants and (column < 0).any()):
            distinct, inverse = np.unique(self.encode_column(column), return_inverse=True)
            return self.symbols.intern_all(self.decode_column(distinct))[inverse]
        return column

    def parse_numbers(self, codes: Codes) -> tuple[list[int | float | None], Rows]:
        """Return the numeric value, or `None`, of each distinct code in `codes`, and each row's index in that list."""
        distinct, inverse = np.unique(codes, return_inverse=True)
        return list(map(parse_numeric_constant, self.decode_column(distinct))), inverse

    def convert_column(self, column: Column, reference: Column) -> tuple[Column, Mask | None]:
        """Return `column` in the representation of `reference`, and a mask of the convertible rows (`None` for all)."""
        if column.dtype == reference.dtype:
            return column, None
        if reference.dtype == np.int32:
            return self.encode_column(column), None
        number_type = int if reference.dtype.kind == "i" else float
        if column.dtype != np.int32 and column.dtype != object:
            return column, None if column.dtype.kind == reference.dtype.kind else np.zeros(len(column), dtype=bool)
        numbers, inverse = self.parse_numbers(self.encode_column(column))
        is_convertible = [
            isinstance(value, number_type) and (number_type is float or abs(value) < 2**63) for value in numbers
        ]
        converted = np.array(
            [value if is_valid else 0 for value, is_valid in zip(numbers, is_convertible, strict=True)],
            dtype=number_type,
        )
        return converted[inverse], np.array(is_convertible, dtype=bool)[inverse]

    def compare_columns(self, left: Column, right: Column) -> Mask:
        """Return a mask of the rows where `left` and `right` hold the same constant. One row is broadcast."""
        if left.dtype == object or right.dtype == object:
            left, right = self.encode_column(left), self.encode_column(right)
        if left.dtype == np.int32:
            left, right = right, left
        right, is_convertible = self.convert_column(right, left)
        return left == right if is_convertible is None else (left == right) & is_convertible

    def concatenate_columns(self, columns: Sequence[Column]) -> Column:
        """Return the concatenation of `columns`, as codes unless all have the same numeric dtype."""
        columns = [column for column in columns if len(column)] or [np.empty(0, dtype=np.int32)]
        if len({column.dtype for column in columns}) > 1 or columns[0].dtype == object:
            columns = list(map(self.encode_column, columns))
        return np.concatenate(columns)
