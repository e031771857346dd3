"""Grouping numeric attributes into ranges, because no rule can generalize from a value that only one item has."""

import math
import re
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.logic.constants import canonicalize_token
from logicrec.tables.numbers import format_number, parse_numbers
from logicrec.tables.table import EncodedColumn, format_count, quote_cell

_MAX_UNBINNED_VALUES = 12
_UNIT = re.compile(r"^[$€£¥]\s*|\s*[$€£¥%]$")
_DATE = re.compile(r"(\d{4})[-/]\d\d?[-/]\d\d?(?:[T ][\d:.+Z-]+)?|\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ](\d{4})")


class NumericColumn(NamedTuple):
    """A numeric attribute after normalization: a range label or a canonical number for each row."""

    values: EncodedColumn
    exact_values: EncodedColumn | None = None
    """Where `values` are ranges: each row's number as a constant, or the empty text."""


def normalize_numbers(values: EncodedColumn, bins: int, notes: list[str]) -> NumericColumn | None:
    """Group `values` into about `bins` ranges, or give each number one canonical text if there are few.

    Returns `None` if the column is not numeric. Each change is appended to `notes`.
    """
    texts, counts = values.values, values.count_values()
    if sum(count for text, count in zip(texts, counts, strict=True) if re.search(r"\d", text)) < 0.8 * len(values):
        return None
    if any(re.fullmatch(r"0\d+", text) for text in texts):
        return None  # Leading zeros make it a code.
    dates = [_DATE.fullmatch(text) if bins else None for text in texts]
    number_texts = [
        date[1] or date[2] if date else _UNIT.sub("", text) for date, text in zip(dates, texts, strict=True)
    ]
    numbers = parse_numbers(number_texts)
    is_numeric = ~np.isnan(numbers)
    if counts[is_numeric].sum() < 0.8 * len(values):
        return None
    if non_numeric := [text for text, is_number in zip(texts, is_numeric, strict=True) if not is_number]:
        notes.append(
            f"kept {format_count(len(non_numeric), 'value')} among the numbers as text, such as"
            f" {quote_cell(non_numeric[0])}"
        )
    exact_values = None
    if bins and len(np.unique(numbers[is_numeric])) > max(_MAX_UNBINNED_VALUES, bins):
        labels, order = _assign_ranges(numbers[is_numeric], counts[is_numeric], bins)
        notes.append(f"grouped the numbers into {', '.join(order)}")
        constants = {
            text: canonicalize_token(format_number(number + 0.0))
            for text, number in zip(compress(texts, is_numeric), numbers[is_numeric].tolist(), strict=True)
        }
        exact_values = values.map_values(lambda text: constants.get(text, ""))
    else:
        pairs = zip(numbers[is_numeric].tolist(), compress(texts, is_numeric), strict=True)
        labels = [format_number(number) if abs(number) < 1e15 and "%" not in text else text for number, text in pairs]
        notes += ["kept the year of each date"] if any(dates) else []
    labels_by_text = dict(zip(compress(texts, is_numeric), labels, strict=True))
    return NumericColumn(values.map_values(lambda text: labels_by_text.get(text, text)), exact_values)


def _assign_ranges(numbers: NDArray[np.float64], counts: NDArray[np.int64], bins: int) -> tuple[list[str], list[str]]:
    """Return the range label of each of `numbers`, which occur `counts` times, and the labels in ascending order."""
    are_integers = bool((numbers == np.round(numbers)).all())
    row_numbers = np.repeat(numbers, counts)
    low, middle, high = np.quantile(row_numbers, [0.02, 0.5, 0.98])
    if are_integers and low >= 1400 and middle >= 1900 and high <= 2100:
        width = 10 if high - low >= 25 else 5
        starts = (numbers // width * width).astype(np.int64).tolist()
        names = {start: f"{start}s" if width == 10 else f"{start} to {start + 4}" for start in sorted(set(starts))}
        order = list(names.values())
        return [names[start] for start in starts], order if len(order) < 5 else [*order[:2], "...", order[-1]]
    cuts = np.quantile(row_numbers, np.arange(max(bins, 2) + 1) / max(bins, 2), method="lower")
    # Each edge is rounded as far as its distance from its neighbours allows.
    gaps = np.minimum(np.diff(cuts)[:-1], np.diff(cuts)[1:])
    edges = sorted(
        {_round_edge(cut, gap, are_integers) for cut, gap in zip(cuts[1:-1].tolist(), gaps.tolist(), strict=True)}
    )
    edges = [edge for edge in edges if numbers.min() < edge <= numbers.max()] or [float(np.unique(numbers)[1])]
    order = [f"under {format_number(edges[0])}", *(_format_range(*pair, are_integers) for pair in pairwise(edges))]
    order.append(f"{format_number(edges[-1])} and over")
    return [order[index] for index in np.searchsorted(edges, numbers, side="right").tolist()], order


def _round_edge(value: float, gap: float, are_integers: bool) -> float:
    """Round a range edge to a multiple of 1 or 5 times a power of ten, with a step no larger than `gap`."""
    if gap <= 0:
        return value
    power = 10.0 ** math.floor(math.log10(gap))
    step = power * (5 if gap >= 5 * power else 1)
    return float(format_number(round(value / step) * step)) if step >= 1 or not are_integers else value


def _format_range(start: float, end: float, are_integers: bool) -> str:
    """Return the label of the bin from `start` up to but excluding `end`, such as `1990 to 1999` for integers."""
    if not are_integers:
        return f"{format_number(start)} to under {format_number(end)}"
    return format_number(start) if end - start == 1 else f"{format_number(start)} to {format_number(end - 1)}"
