"""Warnings about suspicious ids. Ids are never changed: an id is its text."""

import re
import unicodedata
from collections.abc import Iterable

from logicrec.common.errors import emit_warning
from logicrec.tables.table import EncodedColumn, Table, quote_cell

_MISSING_VALUE_MARKERS = frozenset(
    {"nan", "n/a", "na", "null", "none", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "-", "(not set)"}
)


def check_ids(ids: EncodedColumn, table: Table, column: int) -> None:
    """Warn if the `ids` of `column` look rewritten as numbers, stand for missing values, or nearly coincide."""
    joined = "\0".join(ids.values)
    if joined.isascii() and joined.replace("\0", "").isdigit():
        return
    location = f"{table.source}: column {quote_cell(table.names[column])}"
    scientific = re.search(r"\0(\d(?:\.\d+)?E\+\d+)\0", f"\0{joined}\0")
    if scientific or (any(ids.values) and all(re.fullmatch(r"\d+\.0|", value) for value in ids.values)):
        example = scientific[1] if scientific else max(ids.values[:2])
        emit_warning(
            f"{location} has ids such as {example}, which look rewritten as numbers; they are kept as they stand"
        )
    if full_width := re.search("[０-９]+", joined):
        emit_warning(
            f"{location} has an id with the full-width digits {full_width[0]}, which are not the same as plain ones"
        )
    folded = (
        f"{unicodedata.normalize('NFKC', joined).casefold()}\0".replace(".0\0", "\0")
        .replace(".\0", "\0")
        .split("\0")[:-1]
    )
    distinct = set(folded)
    if len(folded) != len(ids.values):
        return  # An id holds a NUL.
    if missing := _MISSING_VALUE_MARKERS & distinct:
        code = min(map(folded.index, missing))
        count = int(ids.count_values()[code])
        emit_warning(
            f"{location} has {quote_cell(ids.values[code])} {count:,}x, taken as one id; empty the cells if it means"
            " none"
        )
    if len(distinct) < len(folded):
        first_by_key: dict[str, str] = {}
        pairs = (
            (first_by_key.setdefault(folded_text, text), text)
            for folded_text, text in zip(folded, ids.values, strict=True)
        )
        first_id, second_id = next(pair for pair in pairs if pair[0] != pair[1])
        emit_warning(
            f"{location} has ids that are spelt almost alike, such as {quote_cell(first_id)} and"
            f" {quote_cell(second_id)}; they stay apart"
        )


def find_similar_id(new_ids: Iterable[str], existing_ids: Iterable[str]) -> tuple[str, str] | None:
    """Return a new id and an existing id that differ only in case, leading zeros or a trailing `.0`, or `None`."""

    def normalize_id(text: str) -> str:
        return text.casefold().removesuffix(".0").lstrip("0")

    by_key = {normalize_id(text): text for text in new_ids}
    return (
        next(((by_key[normalize_id(text)], text) for text in existing_ids if normalize_id(text) in by_key), None)
        if by_key
        else None
    )


def find_zero_padded_pair(rated_ids: set[str], listed_ids: set[str]) -> tuple[str, str] | None:
    """Return an id only in `listed_ids` and one only in `rated_ids` that differ just in leading zeros, or `None`."""
    unlisted = {text.lstrip("0"): text for text in sorted(rated_ids - listed_ids)}
    pairs = ((text, unlisted.get(text.lstrip("0"))) for text in sorted(listed_ids - rated_ids))
    return next(((listed_id, rated_id) for listed_id, rated_id in pairs if rated_id), None)
