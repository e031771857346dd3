"""Parsing and formatting numbers, with thousands separators and decimal commas."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from logicrec.common.errors import emit_warning
from logicrec.tables.table import EncodedColumn, Table, quote_cell

_PLAIN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9][0-9]{0,2}(?:[, '][0-9]{3})+(?:\.[0-9]*)?"),
    ",": re.compile(r"[-+]?[1-9][0-9]{0,2}(?:[. '][0-9]{3})+(?:,[0-9]*)?"),
}
_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+|[0-9.,]+[0-9]{3})([.,])[0-9]{1,2}")
_SAMPLE_ROW_COUNT = 1000


def encode_number_column(table: Table, column: int) -> EncodedColumn:
    """Return `table.encode_column(column)`, with `1.200` and `1,200` made plain if the column leaves their mark open.

    The decimal mark is then that of the other columns. Without one, semicolons imply a comma, with a warning.
    """
    cells = table.encode_column(column)
    marked_texts = [text for text in cells.values if "." in text or "," in text] if table.separator else []
    if not marked_texts or not all(map(_AMBIGUOUS.fullmatch, marked_texts)):
        return cells
    samples = (text for other in table.columns for text in other[:_SAMPLE_ROW_COUNT].to_pylist())
    marks = {match[1] for match in map(_DECIMAL.fullmatch, samples) if match}
    if "." in marks or not (marks or table.separator == ";"):
        return cells
    if not marks:
        emit_warning(
            f"{table.source}: column {quote_cell(table.names[column])} holds {marked_texts[0]}, which was read as"
            f" {normalize_number(marked_texts[0], ',')}, because semicolons usually go with decimal commas; if that is"
            " wrong, export the table with tabs"
        )
    return cells.map_values(lambda text: normalize_number(text, ",") if _AMBIGUOUS.fullmatch(text) else text)


def normalize_number(text: str, decimal_mark: str) -> str:
    """Return the number `text` without thousands separators, and with a period in place of `decimal_mark`."""
    if _GROUPED[decimal_mark].fullmatch(text):
        text = re.sub(f"[^-+0-9{decimal_mark}]", "", text)
    elif decimal_mark == "," and "." in text:
        decimal_mark = "."
    return text.replace(decimal_mark, ".")


def _parse_number(text: str, decimal_mark: str) -> float:
    """Parse `text` with `decimal_mark` as the decimal separator. Return NaN if it is not a finite number."""
    text = normalize_number(text, decimal_mark)
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else math.nan


def parse_numbers(texts: Sequence[str]) -> NDArray[np.float64]:
    """Parse each of `texts` as a float, or NaN. Commas are decimal marks if a value such as `4,5` requires it."""
    normalized = [text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-") for text in texts]
    comma_texts = (text for text in normalized if "," in text)
    decimal_comma = any(
        math.isnan(_parse_number(text, ".")) and not math.isnan(_parse_number(text, ",")) for text in comma_texts
    )
    return np.array([_parse_number(text, "," if decimal_comma else ".") for text in normalized], np.float64)


def format_number(value: float) -> str:
    """Format `value` with up to 15 significant digits and no trailing zeros: `5`, not `5.0`."""
    return f"{value:.15g}"
