"""Parsing a time column into sortable numbers: seconds since 1970, or positions if the column holds those."""

import contextlib
import math
import re
from datetime import UTC, datetime
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logicrec.tables.headers import normalize_name
from logicrec.tables.numbers import parse_numbers
from logicrec.tables.table import EncodedColumn, Table, to_numpy

_AMBIGUOUS_DATE = re.compile(r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})(?!\d)")
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_DAY_AND_CLOCK = rf"^(?P<day>[^:]*\d)[ T,]+(?P<clock>{_CLOCK})(?: ?(?:Z|UTC|GMT))?$"
_NAMED_OFFSET = re.compile(r" ?\(?(?:GMT|UTC?) ?([-+])(\d\d?)(?::?(\d\d))?\)?(?: \(.*\))?$")
_SECONDS_PER_DAY = 86_400
_SPREADSHEET_EPOCH_DAY = 25_569
# As seconds this is past the year 5000, and as milliseconds it is in 1973.
_MIN_MILLISECONDS = 1e11


def read_times(table: Table, column: int, date_format: str | None) -> NDArray[np.float64]:
    """Parse `column` of `table` as times, with the `strptime` pattern `date_format` or else by detection.

    Returns:
        Seconds since 1970, or positions; NaN for a cell that is empty or is not a time.

    Raises:
        InputError: If the order of day and month is ambiguous or inconsistent.
    """
    texts = table.columns[column]
    if date_format is None:
        if (numbers := _try_cast(texts, pa.int64())) is not None:
            return _convert_to_seconds(numbers.astype(np.float64), table, column)
        if (numbers := _try_cast(texts, pa.float64())) is not None and np.isfinite(numbers).all():
            return _convert_to_seconds(numbers, table, column)
        for zone in (None, "UTC"):
            if (nanoseconds := _try_cast(texts, pa.timestamp("ns", zone), pa.int64())) is not None:
                return nanoseconds // 1000 / 1e6
        # A million times have only a few thousand days, and the general parser is slow.
        date_and_clock = pc.extract_regex(texts, _DAY_AND_CLOCK)
        if not date_and_clock.null_count:
            parts = Table(table.source, [], date_and_clock.flatten(), table.lines)
            days, clocks = parts.encode_column(0), parse_clock_times(parts.encode_column(1))
            day_first = _is_day_first(days, table, column)
            return np.array([_parse_date(text, day_first) for text in days.values])[days.codes] + clocks
    cells = table.encode_column(column)
    times = np.array([_parse_with_format(text, date_format) for text in cells.values]) if date_format else None
    if times is None or np.isnan(times).all():
        # The format may be meant for another table.
        # In a time, periods as in 1.700.000.000 can only be thousands separators.
        texts = [
            text.replace(".", "") if re.fullmatch(r"\d{1,3}(\.\d{3}){2,}", text) else text for text in cells.values
        ]
        times = _convert_to_seconds(parse_numbers(texts), table, column)
        dates = np.flatnonzero(np.isnan(times)).tolist()
        day_first = _is_day_first(cells, table, column) if dates else False
        times[dates] = [_parse_date(cells.values[index], day_first) for index in dates]
    return times[cells.codes]


def _try_cast(texts: Any, *types: Any) -> NDArray[Any] | None:
    """Cast the Arrow strings `texts` through each of `types` in turn. Return `None` if a value does not parse."""
    try:
        texts[:10].cast(types[0])  # Failing on every row of a long column is slow.
        return to_numpy(reduce(pc.cast, types, texts))
    except pa.ArrowInvalid:
        return None


def _convert_to_seconds(numbers: NDArray[np.float64], table: Table, column: int) -> NDArray[np.float64]:
    """Convert YYYYMMDD numbers, spreadsheet day numbers and sub-second epochs to seconds; keep other `numbers`."""
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    for pattern, unit in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 10**6)):
        if low >= 19000101 * unit and high < 21000101 * unit:
            distinct, inverse = np.unique(numbers, return_inverse=True)
            dates = np.array([_parse_with_format(f"{value:.0f}", pattern) for value in distinct])
            if np.array_equal(np.isnan(dates), np.isnan(distinct)):
                return dates[inverse]
    if low >= 20_000 and high < 80_000 and ("date" in normalize_name(table.names[column]) or (numbers % 1 > 0).any()):
        return np.round((numbers - _SPREADSHEET_EPOCH_DAY) * _SECONDS_PER_DAY)
    if high < _MIN_MILLISECONDS:
        return numbers
    units_per_second = np.select([numbers >= _MIN_MILLISECONDS * step for step in (1e6, 1e3, 1)], [1e9, 1e6, 1e3], 1.0)
    return numbers / units_per_second


def _to_epoch_seconds(moment: datetime) -> float:
    """Return `moment` as seconds since 1970. A naive time is UTC, so that the result is the same on every machine."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _parse_with_format(text: str, pattern: str) -> float:
    """Return `text` in epoch seconds by the `strptime` format `pattern`, or NaN if it does not match."""
    try:
        return _to_epoch_seconds(datetime.strptime(text, pattern))
    except (ValueError, re.error):
        return math.nan


def _is_day_first(cells: EncodedColumn, table: Table, column: int) -> bool:
    """Return whether the day precedes the month, as shown by a date such as 31/01/2024. Raise if no date shows it."""
    matches = {code: match for code, text in enumerate(cells.values) if (match := _AMBIGUOUS_DATE.match(text))}
    pairs = {code: (int(match[1]), int(match[2])) for code, match in matches.items()}
    day_first = [code for code, (first, _) in pairs.items() if first > 12]
    month_first = [code for code, (_, second) in pairs.items() if second > 12]
    ambiguous = [code for code, (first, second) in pairs.items() if first != second]
    if not ambiguous or bool(day_first) != bool(month_first):
        return bool(day_first)
    if not day_first and all("." in match[0] for match in matches.values()):
        return True  # Locales that separate dates with periods put the day first.
    code = max(day_first[0], month_first[0]) if day_first else ambiguous[0]
    row, match = int(np.argmax(cells.codes == code)), matches[code]
    text = table.get_row(row)[column]
    date_separator, clock = (
        text[len(match[1])],
        ":".join(("%H", "%M", "%S")[: text.count(":") + 1]) if ":" in text else "",
    )
    year = f"{'%Y' if len(match[3]) == 4 else '%y'} {clock}".strip()
    cause = "but earlier dates have day and month the other way round" if day_first else "which can be read two ways"
    advice = f"give --date-format '%d/%m/{year}' or '%m/%d/{year}'".replace("/", date_separator)
    raise table.make_cell_error(row, column, f"{cause}; {advice}")


def _parse_date(text: str, day_first: bool) -> float:
    """Parse a date in any common format as seconds since 1970. Return NaN unless `text` has a year and a month."""
    with contextlib.suppress(ValueError, OverflowError):
        return _to_epoch_seconds(datetime.fromisoformat(text))
    from dateutil import parser

    # dateutil inverts the sign in GMT+9, as POSIX does; exports mean the offset +09:00.
    text = _NAMED_OFFSET.sub(lambda match: f" {match[1]}{int(match[2]):02}:{match[3] or '00'}", text)
    day_first = day_first and _AMBIGUOUS_DATE.match(text) is not None
    try:
        # Two defaults show whether the text itself has the year and the month.
        first, second = (
            parser.parse(text, default=datetime(year, month, 1), dayfirst=day_first, tzinfos=_resolve_time_zone)
            for year, month in ((2000, 1), (2004, 3))
        )
        return _to_epoch_seconds(first) if first == second else math.nan
    except (ValueError, ArithmeticError):
        return math.nan


def _resolve_time_zone(name: str | None, offset: int | None) -> Any:
    """Return the UTC `offset` for dateutil, rejecting a zone that has only an abbreviation."""
    if name and offset is None:
        raise ValueError(f"{name} names several time zones")
    return offset


def parse_clock_times(cells: EncodedColumn) -> NDArray[np.float64] | None:
    """Return each row's seconds since midnight, or `None` unless all of `cells` are times of day or empty."""
    times = []
    for text in cells.values:
        if not re.fullmatch(_CLOCK, text or "0:00"):
            return None
        hours, minutes, seconds = [*map(float, re.findall(r"[\d.]+", text)), 0, 0, 0][:3]
        if text.lower().endswith("m"):
            hours = hours % 12 + 12 * text.lower().endswith("pm")
        times.append(hours * 3600 + minutes * 60 + seconds)
    return np.array(times, np.float64)[cells.codes]
