"""ProbLog's arithmetic on columns. As in Python, integers stay integers and `/` always returns a float."""

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from logicrec.common.arrays import Floats, Mask
from logicrec.common.errors import InputError
from logicrec.data.rounding import round_floats
from logicrec.data.symbols import Column
from logicrec.inference.errors import MAX_DIGITS, DigitLimitError
from logicrec.inference.grounding.value_codec import ValueCodec, make_numeric_column, parse_numeric_constant
from logicrec.logic.constants import FLOAT_DECIMALS, decode_constant
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import Term, Var, iterate_variables

_Function = Callable[..., Any]
ORDERINGS: dict[str, _Function] = {
    "<": operator.lt,
    "=<": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=:=": operator.eq,
    "=\\=": operator.ne,
}
_TYPE_PRESERVING_FUNCTIONS: dict[tuple[str, int], _Function] = {
    ("+", 2): np.add,
    ("-", 2): np.subtract,
    ("*", 2): np.multiply,
    ("//", 2): np.floor_divide,
    ("mod", 2): np.mod,
    ("**", 2): np.power,
    ("^", 2): np.power,
    ("-", 1): np.negative,
    ("abs", 1): np.abs,
}
_FLOAT_FUNCTIONS: dict[tuple[str, int], _Function] = {
    ("/", 2): np.divide,
    ("exp", 1): np.exp,
    ("log", 1): np.log,
    ("log10", 1): np.log10,
    ("sqrt", 1): np.sqrt,
    ("tanh", 1): np.tanh,
    ("float", 1): np.positive,
}
_SELECTION_OPERATORS = {("min", 2): "<", ("max", 2): ">"}
_MAX_EXACT_INTEGER = 2**53
_MAX_BITS = MAX_DIGITS * math.log2(10)


class ArithmeticEvaluationError(InputError):
    """An expression has no value for some grounding."""


def evaluate_expression(term: Term, columns: Mapping[Var, Column], codec: ValueCodec) -> Column:
    """Return the value of `term` in each row of `columns`, or in a single row if `term` has no variables.

    Raises:
        ArithmeticEvaluationError: If `term` is undefined in any row.
    """
    if isinstance(term, Var):
        return to_numbers(columns[term], codec)
    if isinstance(term, str):
        value = parse_numeric_constant(term)
        return _apply_problog_function(term, []) if value is None else make_numeric_column([value])
    operands = [evaluate_expression(arg, columns, codec) for arg in term.args]
    name = decode_constant(term.functor)
    result = _apply_numpy_function((name, len(operands)), operands)
    return _apply_problog_function(name, operands) if result is None else result


def to_numbers(column: Column, codec: ValueCodec) -> Column:
    """Return `column` as numbers. Codes are decoded, and constants such as `pi` or `1/3` are evaluated."""
    if column.dtype != np.int32:
        return column.astype(np.float64, copy=False) if column.dtype.kind == "f" else column
    parsed, inverse = codec.parse_numbers(column)
    for index, value in enumerate(parsed):
        if value is None:
            parsed[index] = _evaluate_constant(codec.decode_symbol(int(column[(inverse == index).argmax()])), codec)
    return make_numeric_column(parsed)[inverse]


def compare_numbers(operator_name: str, left: Column, right: Column) -> Mask:
    """Return the row-wise result of the comparison `operator_name`, a key of `ORDERINGS`, on two numeric columns."""
    # numpy converts integers to floats first, while Python compares the two types exactly.
    if left.dtype != right.dtype and (_has_large_integers(left) or _has_large_integers(right)):
        left, right = left.astype(object), right.astype(object)
    return np.asarray(ORDERINGS[operator_name](left, right), dtype=bool)


def _has_large_integers(column: Column) -> bool:
    """Whether `column` may hold an integer that float64 cannot represent."""
    return column.dtype.kind != "f" and bool(((column > _MAX_EXACT_INTEGER) | (column < -_MAX_EXACT_INTEGER)).any())


def round_column(column: Column) -> Column:
    """Round floats to 15 decimals, as ProbLog's `is` does. This makes `X is 0.1+0.2, X = 0.3` true."""
    if column.dtype.kind == "i":
        return column
    if column.dtype == object or len(column) < 64:
        return make_numeric_column([round(value, FLOAT_DECIMALS) for value in column.tolist()])
    return round_floats(column)


def to_probabilities(column: Column, codec: ValueCodec, subject: object) -> Floats:
    """Return `column` as floats in [0, 1], or raise an `InputError` that names `subject` and the invalid value."""
    result = to_numbers(column, codec).astype(np.float64, copy=False)
    valid = (result >= -1e-9) & (result <= 1 + 1e-9)  # ProbLog's own tolerance
    if not valid.all():
        raise InputError(f"{result[valid.argmin()]:g} is not a probability between 0 and 1, in {subject}")
    return result.clip(0.0, 1.0)


def _apply_numpy_function(signature: tuple[str, int], operands: list[Column]) -> Column | None:
    """Apply the function with `signature` (name, arity); return `None` if numpy's result could differ from Python's."""
    if signature in _SELECTION_OPERATORS:
        left, right = operands
        takes_right = compare_numbers(_SELECTION_OPERATORS[signature], right, left)
        if left.dtype == right.dtype != object:
            return np.where(takes_right, right, left)
        return make_numeric_column(np.where(takes_right, right.astype(object), left.astype(object)).tolist())
    function = _TYPE_PRESERVING_FUNCTIONS.get(signature) or _FLOAT_FUNCTIONS.get(signature)
    if function is None or (signature == ("/", 2) and any(map(_has_large_integers, operands))):
        return None
    try:
        with np.errstate(all="raise", under="ignore"):
            result = function(*(operand.astype(np.float64, copy=False) for operand in operands))
            if signature in _FLOAT_FUNCTIONS or any(operand.dtype.kind == "f" for operand in operands):
                return result
            if all(operand.dtype == np.int64 for operand in operands) and (np.abs(result) < 2.0**62).all():
                return function(*operands)
    except (ArithmeticError, ValueError):
        pass
    return None


def _apply_problog_function(name: str, operands: list[Column]) -> Column:
    """Apply ProbLog's implementation of the arithmetic function `name` to `operands`, row by row."""
    from problog.logic import _arithmetic_functions

    function = _arithmetic_functions.get((name, len(operands)))
    if function is None:
        raise ArithmeticEvaluationError(
            f"{name}/{len(operands)} is not an arithmetic function" if operands else f"{name} is not a number"
        )
    try:
        if not operands:
            return make_numeric_column([function()])
        rows = zip(*(operand.tolist() for operand in np.broadcast_arrays(*operands)), strict=True)
        results = [apply_with_digit_limit(name, function, row) for row in rows]
    except DigitLimitError:
        raise
    except (ArithmeticError, ValueError, TypeError) as error:
        raise ArithmeticEvaluationError(f"{name}/{len(operands)} is undefined for its operands: {error}") from None
    if any(isinstance(result, complex) for result in results):
        raise ArithmeticEvaluationError(f"{name}/{len(operands)} has a complex result")
    return make_numeric_column(results)


def apply_with_digit_limit(name: str, function: _Function, operands: tuple[Any, ...]) -> Any:
    """Return `function(*operands)`, or raise `DigitLimitError` if the result is too large.

    Powers and shifts are checked before they are computed, because their time and memory are unbounded.
    """
    if (
        name in ("**", "^", "exp", "<<")
        and len(operands) == 2
        and all(isinstance(operand, int) for operand in operands)
    ):
        base, exponent = operands
        if exponent > _MAX_BITS / (1 if name == "<<" else math.log2(max(abs(base), 2))) and abs(base) > (name != "<<"):
            raise DigitLimitError
    result = function(*operands)
    if isinstance(result, int) and result.bit_length() > _MAX_BITS:
        raise DigitLimitError
    return result


def _evaluate_constant(symbol: str, codec: ValueCodec) -> Any:
    """Return the numeric value of a constant that is not a number literal, such as `pi` or `1/3`."""
    term = parse_term(f"{symbol} .", SourceLocation())
    with suppress(ArithmeticEvaluationError):
        if not any(iterate_variables([term])):
            return evaluate_expression(term, {}, codec).tolist()[0]
    raise ArithmeticEvaluationError(f"{symbol} is not a number")
