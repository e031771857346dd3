"""Encoding the cells of an update as the constants that the import used for the same ids and values."""

from collections.abc import Callable, Collection, Iterable

import numpy as np

from logicrec.common.arrays import Codes
from logicrec.common.errors import emit_warning
from logicrec.data.attribute_values import ValueMapper
from logicrec.data.catalog import Catalog, Domain, IdMap
from logicrec.data.numeric_attributes import encode_value
from logicrec.data.symbols import Symbols
from logicrec.importing.id_checks import find_similar_id
from logicrec.logic.constants import encode_constant
from logicrec.tables.table import EncodedColumn

Pair = tuple[str, str]
"""The ids of a user and an item."""


def encode_ids(existing_ids: IdMap, cells: EncodedColumn, encode: Callable[[str], str] = encode_constant) -> Codes:
    """Return the symbol code of each cell. An id of `existing_ids` keeps its constant, and a new one is interned."""
    is_used = cells.count_values() > 0
    indexed_texts = ((existing_ids.find_index(text), text) for text in cells.get_used_values())
    codes = np.zeros(len(cells.values), np.int32)
    codes[is_used] = existing_ids.symbols.intern_all(
        existing_ids.get_symbol(index) if index >= 0 else encode(text) for index, text in indexed_texts
    )
    return codes[cells.codes]


def encode_pairs(catalog: Catalog, domain: Domain, pairs: Collection[Pair]) -> tuple[Codes, Codes]:
    """Return the symbol codes of the users and of the items of `pairs`, interning new ids."""
    users, items = (EncodedColumn.from_texts([pair[side] for pair in pairs]) for side in (0, 1))
    return encode_ids(catalog.users, users), encode_ids(domain.items, items)


def encode_values(symbols: Symbols, existing_codes: Codes, cells: EncodedColumn) -> Codes:
    """Return the symbol code of each cell, normalized to the attribute values in `existing_codes`."""
    existing_values = IdMap(symbols, np.unique(existing_codes))
    return encode_ids(
        existing_values, cells.map_values(ValueMapper(existing_values.texts.tolist()).map_value), encode_value
    )


def warn_of_similar_ids(existing_ids: IdMap, ids: Iterable[str], role: str) -> None:
    """Warn if a new one of `ids` differs from an existing id only as a spreadsheet would change it."""
    new_ids = [text for text in ids if existing_ids.find_index(text) < 0]
    if new_ids and (pair := find_similar_id(new_ids, existing_ids.texts)):
        emit_warning(f"the {role} {pair[0]!r} is new, and similar to the existing {pair[1]!r}; they remain separate")
