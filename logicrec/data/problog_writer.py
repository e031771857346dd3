"""Formatting of a knowledge base as ProbLog text that stock ProbLog parses correctly."""

from collections.abc import Iterator

import numpy as np

from logicrec.common.arrays import Array
from logicrec.common.progress import track_progress
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column, Symbols
from logicrec.logic.constants import encode_number
from logicrec.logic.terms import Predicate

_BATCH_ROWS = 1 << 21
_BLOCK_BYTES = 1 << 20
_MAX_PADDED_WIDTH = 100


def format_fact_lines(symbols: Symbols, predicate: Predicate, relation: Relation) -> Iterator[str]:
    """Yield each row of `relation` as a fact of `predicate`, with a newline. A certain fact has no probability."""
    for block in format_fact_blocks(symbols, predicate, relation):
        yield from block.decode().splitlines(keepends=True)


def format_fact_blocks(symbols: Symbols, predicate: Predicate, relation: Relation) -> Iterator[bytes]:
    """Yield each row of `relation` as a fact of `predicate`, in UTF-8 blocks of many complete lines."""
    prefix = f"{predicate.name}(" if predicate.arity else f"{predicate.name}.\n"
    suffixes = [*[","] * (predicate.arity - 1), ").\n"]
    for start in track_progress(range(0, len(relation), _BATCH_ROWS), f"Writing {predicate}"):
        rows = slice(start, start + _BATCH_ROWS)
        row_count = min(_BATCH_ROWS, len(relation) - start)
        fields: list[tuple[Array, Array]]
        if relation.probabilities is None:
            fields = [(_pad_texts([prefix]), np.zeros(row_count, np.int8))]
        else:
            values = np.unique(relation.probabilities[rows])
            prefixes = [prefix if value == 1.0 else f"{encode_number(value)}::{prefix}" for value in values.tolist()]
            fields = [(_pad_texts(prefixes), np.searchsorted(values, relation.probabilities[rows]))]
        fields += [
            _encode_field(symbols, column[rows], suffix)
            for column, suffix in zip(relation.columns, suffixes, strict=False)
        ]
        if any(texts.dtype == object for texts, _ in fields):
            cells = zip(*(texts[text_indices].tolist() for texts, text_indices in fields), strict=True)
            yield b"".join(map(b"".join, cells)).replace(b"\0", b"")
            continue
        # Concatenate fixed-width fields, then delete the NUL padding; no constant contains a NUL.
        layout = np.dtype([("", texts.dtype) for texts, _ in fields])
        step = max(1, _BLOCK_BYTES // layout.itemsize)
        for first_row in range(0, row_count, step):
            lines = np.empty(min(step, row_count - first_row), layout)
            for name, (texts, text_indices) in zip(layout.names or (), fields, strict=True):
                lines[name] = texts.take(text_indices[first_row : first_row + step])
            yield lines.tobytes().translate(None, b"\0")


def format_knowledge_base(kb: KnowledgeBase) -> str:
    """Return the directives, facts and clauses of `kb` as ProbLog text."""
    lines = [f"{clause.text}\n" for clause in kb.general if not clause.defines]
    for predicate, relation in kb.relations.items():
        lines += map(bytes.decode, format_fact_blocks(kb.symbols, predicate, relation))
    lines += [f"{rule}\n" for rule in kb.rules]
    lines += [f"{clause.text}\n" for clause in kb.general if clause.defines]
    return "".join(lines)


def _encode_field(symbols: Symbols, column: Column, suffix: str) -> tuple[Array, Array]:
    """Return the texts of `column` as bytes, each followed by `suffix`, and the index of each row's text among them."""
    if column.dtype == np.int64 and column.min() > 0:
        return _format_integers(column, suffix), np.arange(len(column))
    if column.dtype == np.int32 and len(column) * 20 > len(symbols):
        is_used = np.zeros(len(symbols), dtype=bool)
        is_used[column] = True
        used_codes = np.flatnonzero(is_used).astype(np.int32)
        return _pad_texts(symbols.to_constants(used_codes), suffix), (np.cumsum(is_used, dtype=np.int32) - 1)[column]
    values, text_indices = np.unique(column, return_inverse=True)
    return _pad_texts(symbols.to_constants(values), suffix), text_indices


def _pad_texts(texts: list[str], suffix: str = "") -> Array:
    """Return `texts`, each with `suffix`, as NUL-padded bytes; an object array if one exceeds `_MAX_PADDED_WIDTH`."""
    encoded = (f"{suffix}\0".join(texts) + suffix).encode().split(b"\0")
    width = max(map(len, encoded))
    return np.array(encoded, dtype=f"S{width}" if width <= _MAX_PADDED_WIDTH else object)


def _format_integers(numbers: Column, suffix: str) -> Array:
    """Return the positive integers `numbers` as fixed-width bytes, left-padded with NULs and followed by `suffix`."""
    width = len(str(numbers.max()))
    characters = np.empty((width + len(suffix), len(numbers)), np.uint8)
    characters[width:] = np.frombuffer(suffix.encode(), np.uint8)[:, None]
    for digit_index in reversed(range(width)):
        quotients = numbers // 10
        characters[digit_index] = ((numbers - quotients * 10).astype(np.uint8) + ord("0")) * (numbers > 0)
        numbers = quotients
    return np.ascontiguousarray(characters.T).view(f"S{len(characters)}").ravel()
