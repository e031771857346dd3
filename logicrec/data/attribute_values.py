"""Normalization of a new attribute value, from an update or a request, to the form of the imported values."""

import re

from logicrec.data.numeric_attributes import parse_number, parse_range

_DATE = re.compile(r"(\d{4})[-/]\d\d?[-/]\d\d?(?:[T ].*)?|\d\d?[-/. ]\w{1,3}[-/. ](\d{4})")


class ValueMapper:
    """Maps new values of one attribute to its stored `values`: texts, or range labels for a binned column."""

    def __init__(self, values: list[str]) -> None:
        self._values, self._values_by_key = set(values), {_normalize_text(text): text for text in values}
        self._ranges = [(*bounds, text) for text in values for bounds in parse_range(text)]
        self._is_decades = bool(self._ranges) and all(re.fullmatch(r"\d{3}0s", text) for *_, text in self._ranges)

    def map_value(self, text: str) -> str:
        """Return the stored value that equals `text` ignoring case, or the range label that contains it, or `text`."""
        if text in self._values:
            return text
        if self._ranges or all(value.isdecimal() for value in self._values):
            text = _extract_year(text)
        if self._ranges and (number := parse_number(text)) is not None:
            fallback = f"{int(float(number)) // 10 * 10}s" if self._is_decades else text
            return next((label for low, high, label in self._ranges if low <= float(number) < high), fallback)
        return self._values_by_key.get(_normalize_text(text), text)


def extract_number(text: str) -> str | None:
    """Return the constant for the number in the cell `text`, or for its year if it is a date; else None."""
    return parse_number(_extract_year(text))


def _extract_year(text: str) -> str:
    """Return the year of `text` if it is a date, else `text`."""
    return (date[1] or date[2]) if (date := _DATE.fullmatch(text)) else text


def _normalize_text(text: str) -> str:
    """Return `text` case-folded and without a trailing period."""
    return text.casefold().removesuffix(".")
