"""Parsing of statements into terms, by ProbLog's parser with corrected tokenization and error messages."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from problog.errors import ParseError
from problog.parser import SPECIAL_STRING, PrologParser, Token

from logicrec.common.errors import InputError, LimitError
from logicrec.logic.constants import QUOTED, canonicalize_token, decode_constant, encode_atom, encode_number
from logicrec.logic.settings import SourceLocation
from logicrec.logic.terms import AGGREGATE, INFIX, LIST, PREFIX, Compound, Term, Var

MAX_DEPTH = 500
"""The maximum nesting depth of a term. The elements of a list, and the goals of a body, count as one level."""
MAX_OPERATORS = 4000
"""The maximum number of chained operators, such as the commas of a body. Parsing time is quadratic in it."""

_COMMENT = r"%[^\n]*+\n|/\*[\s\S]*?\*/"
GAP = rf"[\s\ufeff\x1a]*+(?:(?:{_COMMENT}|\#![^\n]*+\n)[\s\ufeff\x1a]*+)*+"
"""The pattern of the whitespace and comments between statements."""
END = r"\.(?=[\s%\x1a]|/\*)"
STATEMENT = rf"""(?:[^'"%/.=]++|{QUOTED}|{_COMMENT}|/(?!\*)|=(?:\.\.)?+|(?!{END})\.)*+{END}"""
"""The pattern of any one statement, which must be followed by at least one character."""

_GAP = re.compile(GAP)
_NEXT_STATEMENT = re.compile(f"{GAP}({STATEMENT})")
_QUOTED_OR_COMMENT = re.compile(f"{QUOTED}|{_COMMENT}")
_OVERRIDDEN_TOKEN = re.compile(rf"{QUOTED}|0[0-9]++(?![\w]|\.[0-9])|\\?==|[^\W\d_A-Z]\w*+")
_BRACKET_OR_OPERATOR = re.compile(r"[\w]?\(|[\[\]),;]|[-+*/\\^<>=~:@#&|]|\b(?:is|as|not|xor|rdiv|mod|rem|div)\b")
_NUMBER_TOO_LARGE_MESSAGE = "a number is too large; if it is an id, put it in quotes"
_REWORDED_MESSAGES = {
    "Ambiguous token role": "a comma, an operator or quotes are missing",
    "Expected binary operator": "a comma, an operator or quotes are missing",
    "Operator priority clash": "these operators need parentheses",
    "Empty statement found": "an extra full stop",
}


def split_statements(text: str, path: str | None) -> Iterator[tuple[str, SourceLocation]]:
    """Yield each statement of the program `text` with its start location in the file `path`.

    Raises:
        InputError: If `text` ends with an incomplete statement.
    """
    text, position, line = text + "\n", 0, 1
    while match := _NEXT_STATEMENT.match(text, position):
        line += text.count("\n", position, match.start(1))
        yield match[1], SourceLocation(path, line)
        line += match[1].count("\n")
        position = match.end()
    check_trailing_text(text[position:], SourceLocation(path, line))


def check_trailing_text(remainder: str, location: SourceLocation) -> None:
    """Raise `InputError` unless `remainder`, the text after the last full stop, is only whitespace and comments.

    `location` is the start of `remainder`. The error names the most likely cause, such as an unclosed quote.
    """
    start = len(remainder) - len(_GAP.sub("", remainder, count=1))
    if start == len(remainder):
        return
    _check_unclosed_quote(remainder, location)
    code = _mask_quotes_and_comments(remainder)
    if opener := re.search(r"""['"]|/\*""", code):
        token_kind = "comment" if opener[0] == "/*" else "quote"
        raise InputError(
            f"the {token_kind} opened here is never closed", *_advance_location(location, remainder, opener.start())
        )
    # The first lines show whether an earlier full stop is missing too.
    prefix = remainder[start : start + 10_000]
    prefix = prefix if len(prefix) < 10_000 else prefix.rpartition("\n")[0]
    try:
        parse_term(f"{prefix}\n.", _advance_location(location, remainder, start))
    except InputError as error:
        if "full stop is missing" in error.cause or len(remainder) < 10_000:
            raise
    raise InputError("a full stop is missing at the end", *_advance_location(location, remainder, len(code.rstrip())))


def parse_term(statement: str, location: SourceLocation) -> Term:
    """Parse `statement`, which ends with its full stop and starts at `location`, into a term.

    Raises:
        InputError: If it has a syntax error.
        LimitError: If it exceeds `MAX_DEPTH` or `MAX_OPERATORS`.
    """
    is_long = len(statement) > MAX_DEPTH
    if is_long:
        _check_parser_limits(statement, location)
    try:
        terms = _PARSER.parseString(statement)
    except ParseError as error:
        raise _convert_parse_error(error, statement, location) from None
    except (_MalformedTermError, AttributeError, IndexError, TypeError, ValueError) as error:
        # ProbLog's parser raises built-in exceptions for some malformed statements.
        _check_unclosed_quote(statement, location)
        cause = str(error) if isinstance(error, _MalformedTermError) else "this is not a well-formed statement"
        cause = _NUMBER_TOO_LARGE_MESSAGE if "integer string conversion" in str(error) else cause
        raise InputError(f"syntax error: {cause}", *location) from None
    if len(terms) != 1 or terms[0] is None:
        raise InputError("syntax error: one statement was expected", *location)
    if is_long and _compute_depth(terms[0]) > MAX_DEPTH:
        raise LimitError(f"terms are nested more than {MAX_DEPTH} deep", *location)
    return terms[0]


def build_term(name: str, args: Sequence[Term]) -> Term:
    """Return the normalized term with the functor `name` (quoted or not) and the arguments `args`.

    Lists, conjunctions and disjunctions are flattened, and a negated number becomes a constant.
    """
    if any(arg is None for arg in args):
        raise _MalformedTermError("an argument is missing")
    text = decode_constant(name)
    if not args:
        return name if name == "[]" else encode_atom(text)
    last_argument = args[-1]
    if len(args) == 2 and text in (".", ",", ";"):
        functor = LIST if text == "." else text
        is_chain = isinstance(last_argument, Compound) and last_argument.functor == functor
        return Compound(
            functor, (args[0], *last_argument.args) if is_chain and isinstance(last_argument, Compound) else tuple(args)
        )
    if (
        text == "-"
        and len(args) == 1
        and isinstance(last_argument, str)
        and (last_argument[0].isdigit() or last_argument[0] == "-")
    ):
        return canonicalize_token(last_argument[1:] if last_argument[0] == "-" else f"-{last_argument}")
    is_operator = (len(args) == 2 and text in INFIX) or (len(args) == 1 and (text in PREFIX or text == "not"))
    return Compound(text if is_operator else encode_atom(text), tuple(args))


def iterate_subterms(term: Term) -> Iterator[Term]:
    """Yield `term` and all its subterms in pre-order."""
    stack = [term]
    while stack:
        yield (term := stack.pop())
        if isinstance(term, Compound):
            stack.extend(reversed(term.args))


class _MalformedTermError(Exception):
    """A term has a missing argument or an infinite number."""


class _TermFactory:
    """The callbacks by which ProbLog's `PrologParser` builds its result; each returns a `Term`."""

    def build_program(self, clauses: list[Term]) -> list[Term]:
        """Return `clauses` unchanged."""
        return clauses

    def build_function(self, functor: str, arguments: Sequence[Term], **_: Any) -> Term:
        """Return the term `functor(arguments)`."""
        return build_term(functor, arguments)

    def build_aggregate(self, functor: str, arguments: Sequence[Term], **_: Any) -> Term:
        """Return the `AGGREGATE` term for `functor` applied to the first of `arguments`."""
        return Compound(AGGREGATE, (encode_atom(decode_constant(functor)), arguments[0]))

    def build_variable(self, name: str, **_: Any) -> Term:
        """Return the variable `name`."""
        return Var(name)

    def build_constant(self, value: float, **_: Any) -> Term:
        """Return the constant for the number `value`, or raise `_MalformedTermError` if it is infinite."""
        if isinstance(value, float) and math.isinf(value):
            raise _MalformedTermError(_NUMBER_TOO_LARGE_MESSAGE)
        return encode_number(value)

    def build_string(self, value: str, **_: Any) -> Term:
        """Return the constant for the string `value`, in double quotes."""
        return f'"{value}"'

    def build_binop(self, functor: str, operand1: Term, operand2: Term, **_: Any) -> Term:
        """Return the term of a binary operator, with `<-` normalized to `:-` and `~` to `::`."""
        return build_term({"<-": ":-", "~": "::"}.get(functor, functor), (operand1, operand2))

    def build_unop(self, functor: str, operand: Term, **_: Any) -> Term:
        """Return the term of a unary operator, with `not` normalized to the negation operator."""
        return build_term("\\+" if functor == "not" else functor, (operand,))

    def build_list(self, values: Sequence[Term], tail: Term | None = None, **_: Any) -> Term:
        """Return a flat `LIST` term whose last argument is the tail, or `[]` if `values` is empty."""
        if any(value is None for value in values):
            raise _MalformedTermError("an element of a list is missing")
        tail_arguments = tail.args if isinstance(tail, Compound) and tail.functor == LIST else (tail or "[]",)
        return Compound(LIST, (*values, *tail_arguments)) if values else "[]"

    def build_index(self, arguments: Sequence[Term], **_: Any) -> Term | None:
        """Return the term `i(arguments)` for a bracketed index, or `None` if `arguments` is empty."""
        # ProbLog calls this for every list, and uses the result only for a list that follows a name, as in `a[1]`.
        return Compound("i", tuple(arguments)) if arguments else None

    build_conjunction = build_disjunction = build_probabilistic = build_binop
    build_directive = build_not = build_unop


class _TermParser(PrologParser):
    """ProbLog's parser, with tokenization of `'Don''t'`, `007`, non-ASCII atoms and Unicode whitespace."""

    def next_token(self, s: str, pos: int) -> tuple[Token | None, int]:
        """Return the token at offset `pos` of `s` (None for whitespace), and the offset after it."""
        if s[pos].isspace() or s[pos] == "\ufeff":
            return None, pos + 1
        match = _OVERRIDDEN_TOKEN.match(s, pos)
        if match is None or match[0] in self.string_operators or s[pos].isupper():
            return super().next_token(s, pos)
        if match[0] in ("==", "\\=="):  # ProbLog's tokenizer emits a style warning for these.
            return Token(match[0], pos, binop=(700, "xfx", self.factory.build_binop)), match.end()
        if s[pos] == '"':
            return Token(canonicalize_token(match[0]), pos, special=SPECIAL_STRING), match.end()
        name = canonicalize_token(match[0]) if s[pos] in "'0" else encode_atom(match[0])
        return Token(name, pos, functor=s.startswith(("(", "["), match.end())), match.end()

    def _build_clause(self, functor: str, operand1: Term, operand2: Term, **_: Any) -> Term:
        """Return a clause as a plain binary term, with the head `operand1` and the body `operand2`."""
        return self.factory.build_binop(functor, operand1, operand2)


_PARSER = _TermParser(_TermFactory())


def _mask_quotes_and_comments(text: str) -> str:
    """Return `text` with comments replaced by spaces and quoted tokens by letters, preserving all offsets."""
    return _QUOTED_OR_COMMENT.sub(lambda match: ("q" if match[0][0] in "'\"" else " ") * len(match[0]), text)


def _advance_location(location: SourceLocation, text: str, position: int) -> SourceLocation:
    """Return the location of offset `position` in `text`, which starts at `location`."""
    return SourceLocation(location.path, location.line and location.line + text.count("\n", 0, position))


def _check_parser_limits(statement: str, location: SourceLocation) -> None:
    """Raise `LimitError` if `statement` exceeds `MAX_DEPTH` nested brackets or `MAX_OPERATORS` chained operators."""
    levels = [[0, False]]  # For each open bracket: the chained operator count, and whether commas are separators.
    for match in _BRACKET_OR_OPERATOR.finditer(_mask_quotes_and_comments(statement)):
        token = match[0]
        if token[-1] in "([":
            levels.append([0, token != "("])
        elif token in ")]":
            levels = levels[:-1] or levels
        elif token == "," and levels[-1][1]:
            levels[-1][0] = 0
        elif token != ":" or statement[match.start() - 1] != ":":
            levels[-1][0] += 1
        if len(levels) > MAX_DEPTH:
            raise LimitError(f"terms are nested more than {MAX_DEPTH} deep", *location)
        if levels[-1][0] > MAX_OPERATORS:
            raise LimitError(f"more than {MAX_OPERATORS:,} operators in a row; are full stops missing?", *location)


def _compute_depth(term: Term) -> int:
    """Return the nesting depth of `term`; 0 for a constant or a variable."""
    level, depth = [term], 0
    while level := [arg for term in level if isinstance(term, Compound) for arg in term.args]:
        depth += 1
    return depth


def _check_unclosed_quote(statement: str, location: SourceLocation) -> None:
    """Raise `InputError` if a quoted token spans lines, the most likely cause when `statement` does not parse."""
    for match in _QUOTED_OR_COMMENT.finditer(statement):
        if match[0][0] in "'\"" and "\n" in match[0]:
            cause = "a quote is not closed on its line; inside quotes, write an apostrophe as '' or \\'"
            raise InputError(cause, *_advance_location(location, statement, match.start()))


def _convert_parse_error(error: ParseError, statement: str, location: SourceLocation) -> InputError:
    """Return an `InputError` with the line and the likely cause of ProbLog's parse `error` in `statement`."""
    _check_unclosed_quote(statement, location)
    _, line, column = error.location
    # ProbLog counts columns from 0 on the first line and from 1 on the others.
    position = sum(len(text) + 1 for text in statement.split("\n")[: line - 1]) + column - (line > 1)
    prefix = _mask_quotes_and_comments(statement)[:position].rstrip()
    is_balanced = sum(map(prefix.count, "([")) == sum(map(prefix.count, ")]"))
    is_between_terms = is_balanced and re.search(r"[\w)\]]\Z", prefix) and re.match(r"[\w']", statement[position:])
    if is_between_terms and ("\n" in statement[len(prefix) : position] or prefix.endswith(")")):
        missing = "a full stop or a comma" if ":-" in prefix else "a full stop"
        preceding_text = statement[: len(prefix)].rsplit("\n", 1)[-1].strip()[-40:]
        return InputError(
            f"{missing} is missing after {preceding_text}", *_advance_location(location, statement, len(prefix))
        )
    if statement.startswith("(", position) and re.search(r"\b[A-Z_]\w*\Z|\s\Z", statement[:position][-100:]):
        cause = "a predicate's name starts in lower case, and has no space before its parenthesis"
        return InputError(f"syntax error: {cause}", *_advance_location(location, statement, position))
    cause = _REWORDED_MESSAGES.get(error.base_message, error.base_message[0].lower() + error.base_message[1:])
    excerpt = statement[position:].split("\n", 1)[0][:30]
    return InputError(f"syntax error at {excerpt!r}: {cause}", *_advance_location(location, statement, position))
