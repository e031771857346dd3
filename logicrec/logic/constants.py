"""Encoding and decoding of constants.

A constant is held as its canonical ProbLog source text, so equal constants are equal strings.
"""

import re

_UNQUOTED_ATOM = re.compile(r"[a-z][a-zA-Z0-9_]*")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
# Stock ProbLog parses these words as operators even where an atom is meant.
_OPERATORS = frozenset({"as", "div", "divmod", "is", "mod", "not", "rdiv", "rem", "tdiv", "xor"})
# A backslash is written as \u005c because stock ProbLog takes any \' for an escaped quote.
_NEEDS_ESCAPE = re.compile(r"['\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Stock ProbLog finds these built-ins only if their backslashes are not escaped.
_BUILT_IN_OPERATORS = frozenset({"\\+", "\\=", "\\==", "=\\=", "\\/"})
QUOTED = r"""'(?:[^'\\]++|\\[\s\S]|'')*+'|"(?:[^"\\]++|\\[\s\S]|"")*+["]"""
"""The pattern of a quoted atom or a string, as logicrec reads them."""
COMMON_CANONICAL_TOKEN = (
    rf"(?!(?:{'|'.join(sorted(_OPERATORS))})\b)[a-z][a-zA-Z0-9_]*+|[1-9][0-9]{{0,17}}+|'[A-Z0-9][ -&(-\[\]-~]*+'"
)
"""A pattern for the most common tokens that `canonicalize_token` returns unchanged."""
_QUOTED = re.compile(QUOTED)
_STRING_ESCAPE = re.compile(r'\\[\s\S]|""|[\x00-\x1f\x7f-\x9f\u2028\u2029]')
_ESCAPE = {quote: re.compile(quote * 2 + r"|\\u[0-9a-fA-F]{4}|\\['\"\\nrt]") for quote in "'\""}
_UNESCAPED = {"\\n": "\n", "\\r": "\r", "\\t": "\t"}
FLOAT_DECIMALS = 15
"""ProbLog rounds every float that it reads or computes to this many decimals."""
MIN_ROUNDED_FLOAT = 1e-9
"""A smaller float in a program may be a probability, and rounding would cost it its relative accuracy."""


def encode_atom(text: str) -> str:
    """Return the atom whose name is `text`, quoted and escaped where ProbLog requires it."""
    if _UNQUOTED_ATOM.fullmatch(text) and text not in _OPERATORS:
        return text
    if text in _BUILT_IN_OPERATORS:
        return f"'{text}'"
    return "'" + _NEEDS_ESCAPE.sub(lambda match: "\\'" if match[0] == "'" else f"\\u{ord(match[0]):04x}", text) + "'"


def encode_constant(text: str) -> str:
    """Return the constant for an id or a table cell `text`: `7` stays an integer, while `007` and `Ann` are quoted."""
    return text if _INTEGER.fullmatch(text) else encode_atom(text)


def encode_number(value: float) -> str:
    """Return the constant for the integer or float `value`, without rounding."""
    if isinstance(value, int):
        return str(value)
    mantissa, separator, exponent = repr(float(value) + 0.0).partition("e")
    return (mantissa if "." in mantissa else mantissa + ".0") + separator + exponent


def canonicalize_token(token: str) -> str:
    """Return the canonical constant for an atom, number or string `token` of a program.

    Digits with a leading zero are an id, and become a quoted atom.
    """
    first_character = token[0]
    if first_character == "'":
        return encode_atom(decode_constant(token))
    if first_character == '"':
        return f'"{_STRING_ESCAPE.sub(_normalize_string_escape, token[1:-1])}"'
    if token.isascii() and token.isdigit():
        return encode_atom(token) if first_character == "0" and len(token) > 1 else token
    if first_character.isalpha():
        return encode_atom(token)
    return (
        "0"
        if token == "-0"
        else token
        if token[1:].isdigit() and first_character == "-"
        else encode_number(float(token))
    )


def decode_constant(symbol: str) -> str:
    """Return the text of the constant `symbol`, without quotes and escapes; the inverse of `encode_constant`."""
    quote = symbol[:1]
    if quote not in ("'", '"') or not _QUOTED.fullmatch(symbol):
        return symbol
    content = symbol[1:-1]
    return _ESCAPE[quote].sub(_decode_escape, content) if "\\" in content or quote in content else content


def is_atomic(symbol: str) -> bool:
    """Return whether the constant `symbol` is an atom, a number or a string, and not a ground list or structure."""
    return symbol == "[]" or any(pattern.fullmatch(symbol) for pattern in (_UNQUOTED_ATOM, _NUMBER, _QUOTED))


def decode_number(symbol: str) -> float | None:
    """Return the numeric value of the constant `symbol`, or None if it is not a number."""
    return float(symbol) if _NUMBER.fullmatch(symbol) else None


def round_argument(symbol: str) -> str:
    """Return the constant `symbol`, with a float rounded to `FLOAT_DECIMALS` so that it unifies as in ProbLog."""
    value = decode_number(symbol) if "." in symbol else None
    return symbol if value is None or abs(value) < MIN_ROUNDED_FLOAT else encode_number(round(value, FLOAT_DECIMALS))


def _decode_escape(match: re.Match[str]) -> str:
    """Return the character that the escape sequence in `match` denotes."""
    escape = match[0]
    return chr(int(escape[2:], 16)) if escape.startswith("\\u") else _UNESCAPED.get(escape, escape[1])


def _normalize_string_escape(match: re.Match[str]) -> str:
    """Return the escape in `match` unchanged, or an equivalent if stock ProbLog or a single line cannot hold it."""
    escape = match[0]
    if escape == '""':
        return '\\"'
    return f"\\u{ord(escape[-1]):04x}" if escape == "\\\\" or not escape[-1].isprintable() else escape
