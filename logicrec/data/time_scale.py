"""The time scale of a dated log: its present (`now`), and the horizon in days that a list is for."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from logicrec.common.arrays import Array
from logicrec.common.errors import InputError
from logicrec.data.histories import Histories
from logicrec.logic.constants import decode_number

if TYPE_CHECKING:
    from logicrec.data.knowledge_base import KnowledgeBase
    from logicrec.logic.settings import Settings

SECONDS_PER_DAY = 86_400
EARLIEST_DATE = 1e8
"""Times up to this are positions in a history, and later ones are seconds since 1970."""
_HORIZONS = (1, 3, 7, 14, 30, 60, 90, 180, 365)
_MIN_HORIZONS_PER_LOG, _MIN_RETURNING_USERS = 8, 250
_MIN_STRAY_GAP = 3 * SECONDS_PER_DAY


def is_dated(histories: Histories) -> bool:
    """Return whether most rows of `histories` have a date, rather than a position or no time."""
    return bool(2 * np.count_nonzero(histories.times > EARLIEST_DATE) > len(histories.times))


def find_now(times: Array) -> float:
    """Return the newest of `times` that is not stray, or NaN if none is a number.

    The last 3 distinct times, or the last 0.1%, are stray if they follow a gap of over 3 days that is also longer
    than the period of the 10 distinct times, or the 2%, before them.
    """
    distinct = np.unique(times[~np.isnan(times)])
    stray_count, reference_count = max(3, len(distinct) // 1000), max(10, len(distinct) // 50)
    if len(distinct) <= stray_count + reference_count:
        return float(distinct[-1]) if len(distinct) else math.nan
    tail = distinct[-stray_count - 1 :]
    max_gap = max(_MIN_STRAY_GAP, tail[0] - distinct[-stray_count - 1 - reference_count])
    return float(tail[np.append(np.diff(tail) > max_gap, True).argmax()])


def choose_horizon(histories: Histories) -> float | None:
    """Return a horizon in days for the dated `histories`, or None if they span fewer than 8 days.

    It is the round number nearest to the median gap between a user's active days, lengthened until 250 earlier users
    return within the last horizon. It is at most an eighth of the log.
    """
    has_date = histories.times > EARLIEST_DATE
    times, users = histories.times[has_date], histories.history_indices[has_date]
    now = find_now(times)
    span_days = (now - np.quantile(times, 0.01)) / SECONDS_PER_DAY
    if not (horizons := [days for days in _HORIZONS if days * _MIN_HORIZONS_PER_LOG <= span_days]):
        return None
    is_same_user = users[1:] == users[:-1]
    gaps = np.diff(times)[is_same_user] / SECONDS_PER_DAY
    median_gap = float(np.median(gaps[gaps >= 0.5])) if (gaps >= 0.5).any() else 1.0
    for days in horizons[int(np.abs(np.log(np.divide(horizons, median_gap))).argmin()) :]:
        is_recent = times > now - days * SECONDS_PER_DAY
        if np.count_nonzero(is_same_user & is_recent[1:] & ~is_recent[:-1]) >= _MIN_RETURNING_USERS:
            return days
    return horizons[-1]


def get_horizon(settings: Settings) -> float | None:
    """Return the days of `option(horizon,DAYS)` in `settings`, or None if the option is absent."""
    if (text := settings.options.get("horizon")) is None:
        return None
    days = decode_number(text)
    if days is None or not 0 < days < math.inf:
        raise InputError(
            f"horizon must be a positive number of days; got {text}", *settings.get_location("option", "horizon")
        )
    return days


def set_horizon(kb: KnowledgeBase, days: float | None) -> KnowledgeBase:
    """Return `kb` with `option(horizon,DAYS)` set to `days`, or `kb` itself if that is None."""
    if days is None:
        return kb
    return replace(kb, settings=replace(kb.settings, options={**kb.settings.options, "horizon": f"{days:.10g}"}))
