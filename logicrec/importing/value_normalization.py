"""Normalizing the values of an attribute, so that equivalent values share one constant."""

import html
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.common.placeholders import is_placeholder
from logicrec.importing.binning import normalize_numbers
from logicrec.tables.table import EncodedColumn, format_count, quote_cell

_ENTITY = re.compile(r"&(?:[A-Za-z][A-Za-z0-9]{1,8}|#[0-9]{1,6}|#[xX][0-9a-fA-F]{1,5});")
_TAG = re.compile(r"""</?(?:[abipu]|br|div|em|font|li|span|strong|sub|sup|ul)(?:\s+[\w-]+=[^<>]*)?\s*/?>""", re.I)
_TRUNCATED_TAG = re.compile(r'<(?:span|div)\s[^<>]*\bclass="[^<>]*')
_TYPOGRAPHY = str.maketrans("’‘“”–—", "''\"\"--")
_CODE_COLUMN_NAME = re.compile(
    r"(?:^|[a-z ])(?:I[Dd]|Code)s?$|(?i:(?:^|[\W_])(?:ids?|codes?|isbn\d*|asin|sku|url|zip\w*|post\w*code)$)"
)


def has_markup(text: str) -> bool:
    """Return whether `text` contains an HTML tag or entity that `strip_markup` would change."""
    return ("&" in text or "<" in text) and strip_markup(text) != text


def is_truncated_tag(text: str) -> bool:
    """Return whether `text` is only the start of an HTML tag, which scrapers leave in place of a title."""
    return _TRUNCATED_TAG.fullmatch(text) is not None


def strip_markup(text: str) -> str:
    """Return `text` with common HTML tags removed and entities decoded."""
    for _ in range(2):  # Text that went through two exports is escaped twice.
        text = _ENTITY.sub(lambda match: html.unescape(match[0]), _TAG.sub(_get_tag_replacement, text))
    return "" if is_truncated_tag(text) else text


def _get_tag_replacement(tag: re.Match[str]) -> str:
    """Return a space for an HTML `tag` that separates blocks or lines, and else the empty string."""
    return " " if re.match(r"(?i)</?(br|div|li|p|ul)", tag[0]) else ""


def format_examples(texts: Iterable[str]) -> str:
    """Join the first three of `texts` with commas, followed by `...` if there are more."""
    text_list = list(texts)
    return ", ".join(text_list[:3]) + (", ..." if len(text_list) > 3 else "")


def split_values(cells: EncodedColumn, separator: str | None) -> tuple[NDArray[Any], EncodedColumn]:
    """Split each of `cells` at `separator`. Return the source row of each non-empty value, and the values."""
    parts = [[p for p in map(str.strip, text.split(separator) if separator else [text]) if p] for text in cells.values]
    values = EncodedColumn.from_texts([part for cell_parts in parts for part in cell_parts])
    sizes = np.array([len(cell_parts) for cell_parts in parts], np.int64)
    rows = np.repeat(np.arange(len(cells)), sizes[cells.codes])
    shifts = np.cumsum(sizes)[cells.codes] - np.cumsum(sizes[cells.codes])
    return rows, values.take(np.arange(len(rows)) + shifts[rows])


class NormalizedColumn(NamedTuple):
    """The single values of an attribute column after normalization, with notes on the changes."""

    rows: NDArray[Any]
    """The row of each of `values`."""
    values: EncodedColumn
    notes: list[str]
    exact_values: EncodedColumn | None = None
    """Where `values` are ranges: the number of each as a constant, or the empty text."""


def normalize_column(cells: EncodedColumn, column: str, separator: str | None, bins: int) -> NormalizedColumn:
    """Split `cells` at `separator`, drop markup and placeholders, merge spelling variants, and bin numbers.

    `column` is the column's name: the values of a code column, such as `zip`, are neither merged nor binned.
    `bins` is the approximate number of ranges, or 0 to keep exact numbers.
    """
    rows, values = split_values(cells, separator)
    is_multivalued = len(rows) > 1 and bool((rows[1:] == rows[:-1]).any())
    notes = []
    if markup_values := [text for text in values.values if has_markup(text)]:
        notes.append(
            f"removed markup from {format_count(len(markup_values), 'value')}"
            f" ({format_examples(map(quote_cell, markup_values))})"
        )
        values = values.map_values(strip_markup)
    values = values.map_values(
        lambda text: text.lower() if text.lower() in ("true", "false") else " ".join(text.split())
    )
    empty = values.match_rows(is_placeholder)
    if empty.any():
        placeholder_counts = Counter(values.take(empty).to_list()).most_common()
        example_text = format_examples(f"{quote_cell(text)} {count:,}x" for text, count in placeholder_counts)
        notes.append(f"left out {format_count(int(empty.sum()), 'placeholder')} ({example_text})")
        rows, values = rows[~empty], EncodedColumn.from_texts(values.take(~empty).to_list())
    if _CODE_COLUMN_NAME.search(column) or not len(values):
        return NormalizedColumn(rows, values, notes)
    numeric = None if is_multivalued else normalize_numbers(values, bins, notes)
    if numeric is not None:
        return NormalizedColumn(rows, numeric.values, notes, numeric.exact_values)
    if separator and not is_multivalued:
        notes += _suggest_separator(values.values)
    return NormalizedColumn(rows, _merge_spellings(values, notes), notes)


def _suggest_separator(texts: list[str]) -> list[str]:
    """Return a note that suggests a value separator if `texts` look like lists: their parts recur more than they do."""
    for separator in ",;/":
        lists = [text for text in texts if separator in text]
        parts = {part.strip() for text in texts for part in text.split(separator)}
        if 3 * len(lists) >= len(texts) and len(parts) <= len(texts):
            return [
                f"if cells such as {quote_cell(lists[0])} hold several values, give --value-separator '{separator}'"
            ]
    return []


def _fold_spelling(text: str) -> str:
    """Return the key under which variants in case, typography, spacing and a final period are merged."""
    normalized = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return normalized.casefold().replace(". ", ".").replace(", ", ",").removesuffix(".")


def _fold_to_letters(text: str) -> str:
    """Return `text` without accents, spaces and punctuation, to detect near-identical values."""
    return re.sub(r"[\s.,'\"\-\u0300-\u036f]+", "", unicodedata.normalize("NFD", _fold_spelling(text)))


def _merge_spellings(values: EncodedColumn, notes: list[str]) -> EncodedColumn:
    """Replace variants in case, spacing or a final period with the most frequent one. Accents are significant."""
    most_frequent: dict[str, str] = {}
    replacements = {}
    for code in np.argsort(-values.count_values(), kind="stable").tolist():
        text = values.values[code]
        replacements[text] = most_frequent.setdefault(_fold_spelling(text), text)
    if merged := [
        f"{quote_cell(text)} as {quote_cell(replacement)}"
        for text, replacement in replacements.items()
        if text != replacement
    ]:
        notes.append(f"merged {format_count(len(merged), 'spelling variant')} ({format_examples(merged)})")
    groups = defaultdict(list)
    for text in most_frequent.values():
        groups[_fold_to_letters(text)].append(text)
    if similar := [" and ".join(map(quote_cell, texts)) for texts in groups.values() if len(texts) > 1]:
        notes.append(f"kept apart {format_count(len(similar), 'near-identical spelling')} ({format_examples(similar)})")
    return values.map_values(replacements.__getitem__)


def join_list_literals(cells: EncodedColumn, separator: str) -> EncodedColumn:
    """Rewrite cells such as `['rock', 'pop']`, which pandas writes for lists, as values joined by `separator`."""
    quoted = r"""'([^'\\]*)'|"([^"\\]*)\""""

    def join_literal(text: str) -> str:
        if separator and text.startswith("[") and re.fullmatch(rf"\[(?:(?:{quoted}),?\s*)*\]", text):
            return separator.join(
                single_quoted or double_quoted for single_quoted, double_quoted in re.findall(quoted, text)
            )
        return text

    return cells.map_values(join_literal)
