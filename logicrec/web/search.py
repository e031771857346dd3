"""Searching items and users by a substring of their name or id."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_CANDIDATES = 2_000
_ACCENTS = re.compile("[\u0300-\u036f]")


def _normalize_text(text: str) -> str:
    """Return `text` in lower case and without accents."""
    return text.lower() if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold()


class NameIndex:
    """A search index over `names` and `ids` that ignores case and accents. Ties go to the entry with more `ratings`."""

    def __init__(self, names: Sequence[str], ids: Sequence[str], ratings: NDArray[Any]) -> None:
        self._order = np.argsort(-ratings, kind="stable").tolist()
        self._lines = [_normalize_text(f"{names[index]}\n{ids[index]}") for index in self._order]

    def search(self, text: str, limit: int) -> list[tuple[int, int]]:
        """Return `(cost, index)` for the best `limit` entries that contain all words of `text`.

        The cost is 0 for the full name or id, 1 for a match at the start of a word, and 2 otherwise.
        """
        query = _normalize_text(text).strip()
        words = sorted(query.split(), key=len, reverse=True) or [""]
        candidates = (index for index, line in enumerate(self._lines) if words[0] in line)
        matches = (index for index in candidates if all(word in self._lines[index] for word in words))
        word_start = re.compile(rf"(?<!\w){re.escape(query)}")

        def compute_cost(line: str) -> int:
            return 0 if query in line.split("\n") else 1 if word_start.search(line) else 2

        ranked = sorted(
            (compute_cost(self._lines[index]), index) for index in islice(matches, _MAX_CANDIDATES if query else limit)
        )
        return [(cost, self._order[index]) for cost, index in ranked[:limit]]
