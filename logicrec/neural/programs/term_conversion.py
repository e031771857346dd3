"""Conversion between Python values and logic terms."""

from collections.abc import Collection, Iterator
from math import isfinite
from typing import Any

from logicrec.common.errors import InputError
from logicrec.logic.constants import decode_constant, decode_number, encode_constant, encode_number
from logicrec.logic.parsing import get_list_elements
from logicrec.logic.terms import Term
from logicrec.neural.programs.clauses import make_list_term


def convert_to_term(value: Any) -> Term:
    """Return the term for a bool, finite number, string or sequence. A string is an id and is never parsed as code."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return encode_constant(value)
    if isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return encode_number(value)
    if isinstance(value, list | tuple):
        return make_list_term([convert_to_term(element) for element in value])
    if hasattr(value, "tolist"):
        return convert_to_term(value.tolist())
    raise InputError(f"{value!r} cannot be a constant; expected a string, a finite number or a list of them")


def convert_to_python(term: Term) -> Any:
    """Return `term` as a number, an atom's text, a tuple for a list, or otherwise its program text."""
    if (list_elements := get_list_elements(term)) is not None:
        return tuple(map(convert_to_python, list_elements))
    if not isinstance(term, str):
        return str(term)
    if decode_number(term) is None:
        return decode_constant(term)
    return int(term) if term.lstrip("-").isdigit() else float(term)


def _iter_leaves(value: Any) -> Iterator[Any]:
    """Yield the elements of arbitrarily nested lists and tuples, or `value` itself if it is neither."""
    if isinstance(value, list | tuple):
        for element in value:
            yield from _iter_leaves(element)
    else:
        yield value


def find_text_integers(columns: list[Any]) -> set[int]:
    """Return the integers that are bound only as text. As terms, `"1984"` and `1984` are the same constant."""
    values = [value for value in _iter_leaves(columns) if isinstance(value, str | int)]
    texts = (value for value in values if isinstance(value, str))
    return {
        int(text) for text in texts if text.isascii() and text.isdigit() and encode_constant(text) == text
    }.difference(values)


def restore_text(column: Any, text_integers: Collection[int]) -> Any:
    """Return a network's input `column` with its integers as text, if every one of them was bound as text."""

    def stringify_integers(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(stringify_integers, value))
        return str(value) if isinstance(value, int) else value

    is_text = text_integers and all(value in text_integers for value in _iter_leaves(column) if isinstance(value, int))
    return stringify_integers(column) if is_text else column
