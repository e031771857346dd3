"""The symbol table of interned constants, and conversions of the columns that refer to it."""

from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse, repeat
from threading import Lock

import numpy as np

from logicrec.common.arrays import Array, Codes, Floats
from logicrec.logic.constants import decode_constant, decode_number, encode_atom, encode_constant, encode_number

Column = Array
"""An int32 column holds symbol codes; an int64 or float column holds the numbers themselves."""
# About 30 linear scans of `constants` cost as much as building `_codes`, and one request needs fewer.
_MAX_LINEAR_SCANS, _MIN_SCANNED_SIZE = 16, 100_000
_INTERN_LOCK = Lock()
"""Concurrent requests add constants to a shared table, and each must get a distinct code."""


class Symbols:
    """An append-only, two-way map between canonical constants and dense integer codes, indexable by code."""

    def __init__(self, constants: Iterable[str] = ()) -> None:
        self.constants = list(constants)
        self._scans_left = _MAX_LINEAR_SCANS if len(self.constants) > _MIN_SCANNED_SIZE else 0

    @cached_property
    def _codes(self) -> dict[str, int]:
        """The code of each constant. It is built on first use, as it is most of the cost of loading a large model."""
        return dict(zip(self.constants, range(len(self.constants)), strict=True))

    def __len__(self) -> int:
        return len(self.constants)

    def __getitem__(self, code: int) -> str:
        return self.constants[code]

    def find_code(self, symbol: str) -> int:
        """Return the code of the constant `symbol`, or -1 if it is not interned."""
        if self._scans_left > 0 and "_codes" not in vars(self):
            self._scans_left -= 1
            try:
                return self.constants.index(symbol)
            except ValueError:
                return -1
        return self._codes.get(symbol, -1)

    def find_codes(self, symbols: Iterable[str]) -> Codes:
        """Return the code of each of the constants `symbols`, or -1 where it is not interned."""
        return np.fromiter(map(self._codes.get, symbols, repeat(-1)), dtype=np.int32)

    def find_id_codes(self, text: str) -> list[int]:
        """Return the codes of the constants that the id `text` may denote, most likely first: `7`, `'7'`, `"7"`."""
        candidates = dict.fromkeys((encode_constant(text), encode_atom(text), text, f'"{text}"'))
        return [code for code in map(self.find_code, candidates) if code >= 0]

    def intern(self, symbol: str) -> int:
        """Return the code of the constant `symbol`, adding it to the table if it is new. Thread-safe."""
        with _INTERN_LOCK:
            if self._scans_left > 0 and "_codes" not in vars(self):
                code = index if (index := self.find_code(symbol)) >= 0 else len(self.constants)
            else:
                code = self._codes.setdefault(symbol, len(self.constants))
            if code == len(self.constants):
                self.constants.append(symbol)
            return code

    def intern_all(self, symbols: Iterable[str]) -> Codes:
        """Return the code of each of the constants `symbols`, adding new ones to the table. Thread-safe."""
        symbols = list(symbols)
        with _INTERN_LOCK:
            new_symbols = list(filterfalse(self._codes.__contains__, dict.fromkeys(symbols)))
            codes = range(len(self.constants), len(self.constants) + len(new_symbols))
            self.constants += new_symbols
            self._codes.update(zip(new_symbols, codes, strict=True))
        return (
            np.arange(codes.start, codes.stop, dtype=np.int32)
            if len(new_symbols) == len(symbols)
            else self.find_codes(symbols)
        )

    def to_codes(self, column: Column) -> Codes:
        """Return `column` as symbol codes, interning its values if it is a numeric column."""
        if column.dtype == np.int32:
            return column
        values, inverse = np.unique(column, return_inverse=True)
        return self.intern_all(map(encode_number, values.tolist()))[inverse]

    def to_numbers(self, column: Column) -> Floats:
        """Return `column` as floats, with NaN for each constant that is not a number."""
        if column.dtype != np.int32:
            return column.astype(np.float64, copy=False)
        codes, inverse = np.unique(column, return_inverse=True)
        return np.array([decode_number(self.constants[code]) for code in codes.tolist()], dtype=np.float64)[inverse]

    def to_constants(self, column: Column) -> list[str]:
        """Return the values of `column` as canonical ProbLog constants, quoted where needed."""
        return list(map(self.constants.__getitem__ if column.dtype == np.int32 else encode_number, column.tolist()))

    def to_texts(self, column: Column) -> list[str]:
        """Return the values of `column` as plain text, without quotes."""
        return list(map(decode_constant, self.to_constants(column)))
