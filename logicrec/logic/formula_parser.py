"""The parser of query formulas."""

import re
from functools import cache

import pyparsing as pp

from logicrec.common.errors import InputError, LimitError
from logicrec.logic.constants import decode_constant
from logicrec.logic.formula_nodes import ANONYMOUS_USERS, And, Event, Formula, Neg, Or, Pos, Term, join_formulas

MAX_CHARACTERS = 200_000
MAX_DEPTH = 20
# Word processors turn straight quotes into the curly ones.
_QUOTED = r"""'(?:[^'\\]|''|\\.)*'|"(?:[^"\\]|\\.)*"|‘[^’]*’|“[^”]*”"""
_UNQUOTED = r"""[^\s(),'"‘’“”]+"""


def parse_formula_text(text: str) -> Formula:
    """Return the formula in `text`; `formula.parse_formula` documents the syntax and the errors."""
    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"the formula has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    depth = 0
    # Spaces of any kind, such as the no-break ones of text copied from a page, separate tokens.
    text = re.sub(rf"({_QUOTED})|[\s\ufeff]", lambda match: match[1] or " ", text)
    for token in re.findall(rf"{_QUOTED}|[()]", text):
        depth += (token == "(") - (token == ")")
        if depth > MAX_DEPTH:
            raise LimitError(f"the formula nests parentheses more than {MAX_DEPTH} levels deep")
    try:
        formula: Formula = _build_grammar().parse_string(text)[0]
    except pp.ParseBaseException as error:
        actual = repr(text[error.loc : error.loc + 20]) if text[error.loc :].strip() else "its end"
        expected = error.msg[:1].lower() + error.msg[1:]
        raise InputError(f"cannot read the formula at character {error.loc + 1}: {expected}, found {actual}") from None
    _ = formula.user  # Raises InputError if the formula names two users.
    return formula


def _unquote_id(token: str) -> str:
    """Return the id in `token`, without its single, double or curly quotes."""
    if token[0] in "‘“":
        return token[1:-1]
    if token[0] == '"':
        token = "'" + re.sub(r"(\\.)|'", lambda match: match[1] or "''", token[1:-1]) + "'"
    return decode_constant(token)


def _build_term(tokens: pp.ParseResults) -> Term:
    """Return the `Pos` or `Neg` term for the parsed `tokens`: the name, then `item` or `user, item[, domain]`."""
    name, *arguments = tokens
    user, item, *domain = arguments if len(arguments) > 1 else (ANONYMOUS_USERS[0], *arguments)
    term_class = Pos if name == "Pos" else Neg
    return term_class(
        _unquote_id(item), *map(_unquote_id, domain), named_user=None if user in ANONYMOUS_USERS else _unquote_id(user)
    )


def _build_event(tokens: pp.ParseResults) -> Event:
    """Return the `Event` term for the parsed `tokens`: `item, type` or `user, item, type[, domain]`."""
    user, *arguments = tokens if len(tokens) > 2 else (ANONYMOUS_USERS[0], *tokens)
    return Event(*map(_unquote_id, arguments), named_user=None if user in ANONYMOUS_USERS else _unquote_id(user))


@cache
def _build_grammar() -> pp.ParserElement:
    """Return the pyparsing grammar of formulas."""
    opening = pp.Suppress("(").set_name("'('")
    closing = pp.Suppress(")").set_name("')'")
    argument = pp.Regex(f"{_QUOTED}|{_UNQUOTED}").set_name("an id")
    name = pp.CaselessKeyword("Pos") | pp.CaselessKeyword("Neg")
    term = name - opening - argument - (pp.Suppress(",") - argument)[0, 2] - closing
    event = pp.CaselessKeyword("Event").suppress() - opening - argument - (pp.Suppress(",") - argument)[1, 3] - closing
    disjunction = pp.Forward()
    operand = (
        term.set_parse_action(_build_term) | event.set_parse_action(_build_event) | opening - disjunction - closing
    )
    operand.set_name("Pos(user,item), Neg(user,item) or '('")
    and_operator = pp.Regex(r"∧|⋀|&&?|/\\|\^|(?i:and)\b").suppress()
    or_operator = pp.Regex(r"∨|⋁|\|\|?|\\/|(?i:or|v)\b").suppress()
    conjunction = (operand + (and_operator - operand)[...]).set_parse_action(lambda parts: join_formulas(And, parts))
    disjunction <<= (conjunction + (or_operator - conjunction)[...]).set_parse_action(
        lambda parts: join_formulas(Or, parts)
    )
    question = pp.Regex("→|⇒|->|=>").suppress() - pp.Regex(r"v?_?\?").set_name("'?'").suppress()
    end = pp.StringEnd().set_name("∨ (|), ∧ (&), → ? or the end")
    return (disjunction + pp.Opt(question) + pp.Opt(".").suppress() + end).parse_with_tabs()
