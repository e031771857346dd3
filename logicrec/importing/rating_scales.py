"""Rating scales, which map the numbers in a table to probabilities."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from logicrec.common.errors import InputError
from logicrec.tables.numbers import format_number, parse_numbers

_THUMBS = {
    **dict.fromkeys(("true", "yes", "y", "like", "liked", "up", "thumbs up", "positive", "pos", "👍"), "1"),
    **dict.fromkeys(("false", "no", "n", "dislike", "disliked", "down", "thumbs down", "negative", "neg", "👎"), "-1"),
}
_NAMED_SCALES = {
    "likes": "every row is a like",
    "thumbs": "a thumb up is 1.0 and a thumb down 0.0",
    "counts": "counts, where once is 0.8 and n times is 1 - 0.2/n",
    "weights": "weights, where w above 0 is a like of 1 - 0.2/(1+w), and any other is a dislike of 0.2/(1-w)",
    "signs": "-1, 0 and 1 are 0.0, 0.5 and 1.0",
}


def parse_rating_values(texts: list[str]) -> NDArray[np.float64]:
    """Return the number that each of `texts` stands for, such as `4,5`, `4 stars`, `★★★★☆` or `like`, or NaN."""

    def to_numeric_text(text: str) -> str:
        if re.fullmatch("[★⭐]+½?☆*", text):
            return str(len(text.rstrip("½☆")) + 0.5 * ("½" in text))
        return _THUMBS.get(text.lower()) or re.sub(r"(?i)\s*(stars?|%)$", "", text)

    return parse_numbers([to_numeric_text(text) for text in texts])


@dataclass(frozen=True)
class Scale:
    """A numeric range or a named mapping from ratings to probabilities. `str()` gives the form that `parse` reads."""

    kind: str = "range"
    low: float = 0.0
    high: float = 1.0
    unrated: tuple[float, ...] | None = None
    """The values that mean no rating, or `None` if that is not decided."""

    @classmethod
    def parse(cls, specification: object) -> Scale:
        """Parse a top rating (`5`), a range (`-10..10` or a tuple) or a scale's name, or raise `InputError`."""
        if isinstance(specification, Scale):
            return specification
        text = (
            "..".join(map(str, specification))
            if isinstance(specification, tuple)
            else str(specification).strip().lower()
        )
        if match := re.fullmatch(r"(.*); unrated (none|-?[\d.]+(?:,-?[\d.]+)*)", text):
            values = parse_numbers(match[2].split(","))
            return replace(cls.parse(match[1]), unrated=tuple(values[~np.isnan(values)].tolist()))
        if text in _NAMED_SCALES:
            return cls(text)
        if match := re.fullmatch(r"(?:(-?\d+(?:\.\d+)?)(?:\.\.|-| to ))?(\d+(?:\.\d+)?)", text):
            # Stars from 1 to 5 are fifths, like stars from 0 to 5: only a negative bottom shifts the scale.
            low, high = min(float(match[1] or 0), 0.0), float(match[2])
            if low < high:
                unrated = None if low or match[1] is None else (-1.0, 0.0) if float(match[1]) else ()
                return cls("range", low, high, unrated)
        raise InputError(
            f"--scale must be a top rating (5), a range (-10..10) or one of {', '.join(_NAMED_SCALES)}; got {text!r}"
        )

    @classmethod
    def infer_from_values(
        cls, values: NDArray[np.float64], counts: NDArray[np.int64], are_counts: bool
    ) -> Scale | None:
        """Return the conventional scale that contains `values`, which occur `counts` times, or `None` if there is none.

        A rare outlier, such as 55 among stars, is left outside the scale. `are_counts` selects `counts` or `weights`.
        """
        distinct = set(values.tolist())
        if are_counts:
            return cls("counts" if all(value == 0 or value >= 1 for value in distinct) else "weights")
        if distinct <= {0, 1} or distinct <= {-1, 1}:
            return cls("thumbs")
        if distinct <= {-1, 0, 1}:
            return cls("signs")
        if min(distinct) >= 0 and max(distinct) <= 1:
            return cls()
        if values.min() == -1 and values.max() >= 3 and not ((values > -1) & (values < 0)).any():
            values, counts = values[values != -1], counts[values != -1]  # It marks a missing rating.
        for top, min_median in ((5, 0), (10, 0), (100, 20)):
            outside = counts[(values < 0) | (values > top)].sum()
            if outside <= 0.02 * counts.sum() and 2 * counts[values >= min_median].sum() >= counts.sum():
                return cls("range", 0, top)
        mostly_stars = counts[(values >= 0) & (values <= 5)].sum() >= 0.8 * counts.sum()
        return cls("range", 0, 5) if mostly_stars else None

    def __str__(self) -> str:
        bounds = "..".join(map(format_number, (self.low, self.high) if self.low else (self.high,)))
        text = bounds if self.kind == "range" else self.kind
        return (
            text if self.unrated is None else f"{text}; unrated {','.join(map(format_number, self.unrated)) or 'none'}"
        )

    @property
    def may_have_unrated_values(self) -> bool:
        """Whether this is a scale such as stars, for which it is not decided yet what 0 and -1 mean."""
        return self.kind == "range" and not self.low and self.high > 1 and self.unrated is None

    @property
    def description(self) -> str:
        """A phrase for messages that says how the scale maps ratings to probabilities."""
        if self.kind != "range":
            return _NAMED_SCALES[self.kind]
        if (self.low, self.high) == (0, 1):
            return "ratings are probabilities already"
        span = f"from {format_number(self.low)} to" if self.low else "out of"
        like_rating = self.low + 0.8 * (self.high - self.low)
        return f"ratings {span} {format_number(self.high)}, so {format_number(like_rating)} is 0.8"

    def to_probabilities(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the probability of each of `values`, or NaN for a value outside the scale."""
        if self.kind == "likes":
            return np.ones(len(values))
        if self.kind == "thumbs":
            return np.where(np.isin(values, (-1, 0, 1)), values > 0, math.nan)
        if self.kind == "counts":
            counts = np.fmax(values, 1)
            # Neighboring counts need two more decimals for each digit to stay distinct.
            factors = 10 ** np.minimum(4 + 2 * np.floor(np.log10(counts)), 15)
            return np.where(values >= 0, np.round((1 - 0.2 / counts) * factors) / factors * (values > 0), math.nan)
        if self.kind == "weights":
            distances = 0.2 / (1 + np.abs(values))
            return np.round(np.where(values > 0, 1 - distances, distances), 12)
        low, high = (-1, 1) if self.kind == "signs" else (self.low, self.high)
        return np.where((values >= low) & (values <= high), np.round((values - low) / (high - low), 12), math.nan)
