"""Vectorized splitting of a long text of facts into fields, so that only distinct fields become Python strings.

The scanner splits at delimiters without applying the grammar. The caller validates each distinct field.
"""

from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Indices

_COMPARED_WORDS = 8
_WORD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], dtype=np.uint64)


class DistinctFields(NamedTuple):
    """A dictionary-encoded column of text fields."""

    joined: str
    """The distinct fields, each followed by a NUL. A hash collision or a long field may leave duplicates."""
    field_indices: Indices
    """The index of each row's field in `joined`."""


class NotPlainFactsError(Exception):
    """The text contains something other than plain facts, and needs the general parser."""


class FactScanner:
    """Splits `text`, which ends with `)`, into rows of a head and arguments, or raises `NotPlainFactsError`.

    A head is the text from one `)` to the next `(`.
    """

    def __init__(self, text: str) -> None:
        if "\0" in text:
            raise NotPlainFactsError
        encoded = text.encode(errors="surrogatepass") + bytes(8 * _COMPARED_WORDS)
        self._bytes = data = np.frombuffer(encoded, np.uint8)
        self._words = np.ndarray(len(data) - 7, "<u8", encoded, strides=(1,))
        is_delimiter = ((data | 1) == ord(")")) | (data == ord(","))
        if "'" in text:
            offsets = np.flatnonzero(is_delimiter | (data == ord("'")))
            is_quote = data[offsets] == ord("'")
            is_quoted = np.logical_xor.accumulate(is_quote & (data[offsets - 1] != ord("\\")))
            self._delimiter_offsets = offsets[~(is_quote | is_quoted)]
        else:
            self._delimiter_offsets = np.flatnonzero(is_delimiter)
        delimiters = data[self._delimiter_offsets]
        self._opening_indices, closing_indices = (
            np.flatnonzero(delimiters == ord("(")),
            np.flatnonzero(delimiters == ord(")")),
        )
        if (
            not len(closing_indices)
            or self._delimiter_offsets[closing_indices[-1]] != len(data) - 8 * _COMPARED_WORDS - 1
        ):
            raise NotPlainFactsError
        if not np.array_equal(self._opening_indices, np.concatenate([[0], closing_indices[:-1] + 1])):
            raise NotPlainFactsError
        self.arities: Indices = closing_indices - self._opening_indices

    def extract_heads(self) -> DistinctFields:
        """Return the head of each row: the previous full stop, the probability label and the predicate name."""
        starts = np.concatenate([[0], self._delimiter_offsets[self._opening_indices[1:] - 1] + 1])
        return self._deduplicate_fields(starts, self._delimiter_offsets[self._opening_indices])

    def extract_arguments(self, rows: Indices, position: int) -> DistinctFields:
        """Return argument `position` of each of `rows`."""
        delimiter_indices = self._opening_indices[rows] + position
        starts = self._delimiter_offsets[delimiter_indices] + 1
        return self._deduplicate_fields(
            starts + (self._bytes[starts] == ord(" ")), self._delimiter_offsets[delimiter_indices + 1]
        )

    def _deduplicate_fields(self, starts: Indices, ends: Indices) -> DistinctFields:
        """Dictionary-encode the byte ranges `starts:ends` by hashing; colliding fields may remain duplicated."""
        sizes, rows = ends - starts, np.arange(len(starts))
        offsets = range(0, min(int(sizes.max()), 8 * _COMPARED_WORDS), 8)
        words = [self._words[starts + offset] & _WORD_MASKS[np.clip(sizes - offset, 0, 8)] for offset in offsets]
        hashes = np.zeros(len(rows), np.uint64)
        for word in words:
            hashes ^= word ^ (hashes >> np.uint64(29))
            hashes *= np.uint64(0x9E3779B97F4A7C15)
        bits = len(rows).bit_length() + 2
        slots = (hashes >> np.uint64(64 - bits)).view(np.int64)
        # Each row is compared with the first row in its hash slot, and is its own representative if they differ.
        first_in_slot = np.empty(1 << bits, np.int32)
        first_in_slot[slots[::-1]] = rows[::-1]
        representatives = first_in_slot[slots].astype(np.intp)
        is_same = sizes < 8 * _COMPARED_WORDS
        for word in words:
            is_same &= word == word[representatives]
        representatives = np.where(is_same, representatives, rows)
        is_representative = representatives == rows
        starts, sizes = starts[is_representative], sizes[is_representative] + 1
        stops = np.cumsum(sizes)
        joined = self._bytes[np.repeat(starts - stops + sizes, sizes) + np.arange(stops[-1])]
        joined[stops - 1] = 0
        return DistinctFields(
            joined.tobytes().decode(errors="surrogatepass"), (np.cumsum(is_representative) - 1)[representatives]
        )
