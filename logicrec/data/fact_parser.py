"""Bulk parsing of plain ground facts into columns. A plain fact has only atoms, numbers and strings as arguments."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from logicrec.common.arrays import Floats, Indices
from logicrec.data.fact_scanner import FactScanner, NotPlainFactsError
from logicrec.data.program_data import FactRun
from logicrec.data.relation import Relation
from logicrec.data.rounding import round_arguments
from logicrec.data.symbols import Column, Symbols
from logicrec.logic.constants import COMMON_CANONICAL_TOKEN, QUOTED, canonicalize_token, round_argument
from logicrec.logic.term_parser import END, GAP, STATEMENT
from logicrec.logic.terms import GeneralClause, Predicate, Rule

# A statement that these patterns do not match, such as a probability above 1, goes to `parse_term` for its errors.
_NAME = r"[a-z][a-zA-Z0-9_]*+"
_DECIMAL = r"[0-9]{1,99}+(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]{1,2}+)?+"
_CONSTANT = rf"{_NAME}|{_DECIMAL}|{QUOTED}|-(?!0[0-9]){_DECIMAL}"
_PROBABILITY = r"0(?:\.[0-9]++)?+|1(?:\.0++)?+|[0-9](?:\.[0-9]++)?+[eE]-0*+[1-9][0-9]*+"
_SPECIAL_NAMES = "query|evidence|consult|use_module|csv_load|sqlite_load|load_external"
_DECLARATION_NAMES = "learn|base|mode|example_mode|option|grammar|ratings"
_HEAD = rf"(?:({_PROBABILITY})\s*+::\s*+|)(?!(?:{_SPECIAL_NAMES}|{_DECLARATION_NAMES}|not|is)\b)({_NAME})"
_FACT = (
    rf"{_HEAD}\(\s*+({_CONSTANT})\s*+(?:,\s*+({_CONSTANT})\s*+(?:,\s*+({_CONSTANT})\s*+"
    rf"(?:(?=,)((?:,\s*+(?:{_CONSTANT})\s*+)++)|)|)|)\)\s*+{END}"
)
_ROW = re.compile(rf"{GAP}(?:{_FACT}|({STATEMENT}))|([\s\S]+)")
_STRIDE = _ROW.groups + 1
_HEAD_FIELD = re.compile(rf"\s*+{END}{GAP}{_HEAD}\0|[\s\S]+")
_CONSTANT_FIELD = re.compile(rf"\s*+({_CONSTANT})\s*+")
_CANONICAL_FIELDS = re.compile(rf"(?:(?:{COMMON_CANONICAL_TOKEN})\0)++")
_EXTRA_ARGUMENT = re.compile(rf",\s*+({_CONSTANT})")
_INTEGERS = re.compile(r"(?:(?:-?[1-9][0-9]{0,17}+|0),)++")
_FLOATS = re.compile(r"(?:-?[0-9]{1,99}+(?:\.[0-9]++(?:[eE][-+]?[0-9]{1,2}+)?+|[eE][-+]?[0-9]{1,2}+),)++")
_ID_POSITIONS = 2
"""Integers in the first arguments are usually ids, so they are interned as constants."""
_MAX_INTERNED_NUMBERS = 1000
_MIN_SCANNED_CHARACTERS = 20_000

Cells = list[Any]


class StatementBlock:
    """The statements of `text` as parallel lists, with one row per statement.

    The name of a row that is not a plain fact is None until `set_fact` fills it in.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        # Splitting gives one flat list, which costs much less than a tuple or a match for each statement.
        cells: Cells = _ROW.split(text)
        self.remainder: str = cells[-2] or "" if len(cells) > 1 else ""
        """The text after the last full stop."""
        end = len(cells) - 1 - _STRIDE * bool(self.remainder)
        self.labels, self.names, *self.arguments, tails = (cells[group:end:_STRIDE] for group in range(1, 7))
        self.extra_arguments: Cells = [tail and _EXTRA_ARGUMENT.findall(tail) for tail in tails]
        """For each row, the list of its arguments after the third, if it has any."""
        self._unparsed_count = self.names.count(None)

    def __len__(self) -> int:
        return len(self.names)

    def iterate_unparsed_statements(self) -> Iterator[tuple[int, str, int]]:
        """Yield the row, the text and the number of preceding lines of each statement that is not a plain fact."""
        matches, position, line_count = enumerate(_ROW.finditer(self._text)), 0, 0
        for _ in range(self._unparsed_count):
            row, match = next(numbered_match for numbered_match in matches if numbered_match[1][7] is not None)
            line_count += self._text.count("\n", position, match.start(7))
            position = match.start(7)
            yield row, match[7], line_count

    def set_fact(self, row: int, probability: float, name: str, constants: Sequence[str]) -> None:
        """Store the ground fact `probability::name(constants)`, which the general parser has read, in `row`."""
        self.labels[row], self.names[row] = probability, name
        for cells, constant in zip(self.arguments, constants, strict=False):
            cells[row] = constant
        self.extra_arguments[row] = constants[len(self.arguments) :]


class FactColumns:
    """Accumulates facts by predicate in source order, and appends a `FactRun` to `source_order` for each batch."""

    def __init__(self, symbols: Symbols, source_order: list[Rule | GeneralClause | FactRun]) -> None:
        self._symbols, self._source_order = symbols, source_order
        self._parts: dict[Predicate, list[Relation]] = {}

    def add_plain_facts(self, text: str) -> int:
        """Add the facts of `text` with `FactScanner`, and return the number of characters consumed.

        Nothing is added if `text` is short or contains any statement other than a plain fact.
        """
        end = text.rfind(").\n")
        if end < _MIN_SCANNED_CHARACTERS:
            return 0
        try:
            # The leading full stop gives the first head the same form as the others.
            batches = list(self._parse_scanned_facts(FactScanner(f". {text[: end + 1]}")))
        except NotPlainFactsError:
            return 0
        for name, columns, probabilities in batches:
            self._add_facts(name, columns, probabilities)
        return end + 2

    def add_block(self, block: StatementBlock, start: int, stop: int) -> None:
        """Add the facts in rows `start:stop` of `block`, skipping rows that have no name."""
        if start == stop:
            return
        argument_columns = [np.fromiter(cells[start:stop], object, stop - start) for cells in block.arguments]
        extra_arguments = block.extra_arguments[start:stop]
        arities = sum(column.astype(bool) for column in argument_columns) + np.array(
            [len(tail or ()) for tail in extra_arguments]
        )
        probabilities = _parse_probabilities(block.labels[start:stop])
        for name, arity, rows in _group_rows_by_predicate(block.names[start:stop], slice(None), arities):
            arguments = [column[rows].tolist() for column in argument_columns[:arity]]
            if arity > len(argument_columns):
                arguments += zip(*map(extra_arguments.__getitem__, rows.tolist()), strict=True)
            self._add_facts(
                name,
                [self._encode_column(cells, position) for position, cells in enumerate(arguments)],
                probabilities[rows],
            )

    def add_table(self, name: str, columns: Sequence[Cells]) -> None:
        """Add certain facts of the predicate `name`, from `columns` of canonical constants."""
        encoded = [self._parse_numbers(cells, position) for position, cells in enumerate(columns)]
        pairs = zip(encoded, columns, strict=True)
        self._add_facts(
            name,
            [self._symbols.intern_all(cells) if numbers is None else numbers for numbers, cells in pairs],
            np.ones(len(columns[0])),
        )

    def build_relations(self) -> dict[Predicate, Relation]:
        """Remove all accumulated facts and return them as one relation per predicate."""
        relations = {}
        for predicate in list(self._parts):
            parts = self._parts.pop(predicate)
            columns = tuple(
                self._concatenate_columns([part.columns[position] for part in parts])
                for position in range(predicate.arity)
            )
            is_certain = all(part.probabilities is None for part in parts)
            probabilities = None if is_certain else np.concatenate([part.weights for part in parts])
            relations[predicate] = Relation(columns, probabilities)
        return relations

    def _parse_scanned_facts(self, scanner: FactScanner) -> Iterator[tuple[str, list[Column], Floats]]:
        """Yield the name, columns and probabilities of each predicate in `scanner`, or raise `NotPlainFactsError`."""
        heads = scanner.extract_heads()
        cells = _HEAD_FIELD.split(heads.joined)
        labels, names = cells[1::3], cells[2::3]
        if len(names) != heads.joined.count("\0") or not all(names):
            raise NotPlainFactsError
        probabilities = _parse_probabilities(labels)[heads.field_indices]
        for name, arity, rows in _group_rows_by_predicate(names, heads.field_indices, scanner.arities):
            fields = (scanner.extract_arguments(rows, position) for position in range(arity))
            columns = [
                self._encode_column(field.joined[:-1].split("\0"), position)[field.field_indices]
                for position, field in enumerate(fields)
            ]
            yield name, columns, probabilities[rows]

    def _add_facts(self, name: str, columns: Sequence[Column], probabilities: Floats) -> None:
        """Append a batch of facts of the predicate `name`, and record it in the source order."""
        is_certain = bool(columns) and bool((probabilities == 1.0).all())
        part = Relation(tuple(columns), None if is_certain else probabilities)
        self._parts.setdefault(Predicate(name, len(columns)), []).append(part)
        self._source_order.append(FactRun(Predicate(name, len(columns)), len(probabilities)))

    def _encode_column(self, cells: Cells, position: int) -> Column:
        """Return the tokens `cells` of argument `position` as numbers or codes. Structures must be interned already."""
        numbers = self._parse_numbers(cells, position)
        if numbers is not None:
            return numbers
        codes = self._symbols.find_codes(cells)
        unknown_rows = np.flatnonzero(codes < 0)
        if len(unknown_rows):
            tokens = list(map(cells.__getitem__, unknown_rows.tolist()))
            if not _CANONICAL_FIELDS.fullmatch("\0".join([*tokens, ""])):
                constant_by_token = {token: _parse_constant(token) for token in set(tokens)}
                tokens = list(map(constant_by_token.__getitem__, tokens))
            codes[unknown_rows] = self._symbols.intern_all(tokens)
        return codes

    def _parse_numbers(self, cells: Cells, position: int) -> Column | None:
        """Return `cells` as a numeric column, or None. They must all be floats, or integers from `_ID_POSITIONS` on."""
        first = cells[0]
        if first[:1] in "-0123456789" and (position >= _ID_POSITIONS or not first.isdigit()):
            joined = ",".join(cells)
            if position >= _ID_POSITIONS and _INTEGERS.fullmatch(joined + ","):
                return np.fromstring(joined, dtype=np.int64, sep=",")
            if _FLOATS.fullmatch(joined + ","):
                return round_arguments(np.fromiter(map(float, cells), np.float64, len(cells))) + 0.0
        return None

    def _concatenate_columns(self, parts: list[Column]) -> Column:
        """Concatenate `parts`: as numbers if they have one dtype and many distinct values, else as symbol codes."""
        if len({part.dtype for part in parts}) > 1:
            return np.concatenate([self._symbols.to_codes(part) for part in parts])
        column = np.concatenate(parts)
        if column.dtype != np.int32 and len(np.unique(column[:: len(column) // 100_000 + 1])) > _MAX_INTERNED_NUMBERS:
            return column
        return self._symbols.to_codes(column)


def _parse_constant(token: str) -> str:
    """Return the canonical constant for `token`. Raises `NotPlainFactsError` if it is not an atom, number or string."""
    match = _CONSTANT_FIELD.fullmatch(token)
    if match is None:
        raise NotPlainFactsError
    return round_argument(canonicalize_token(match[1]))


def _parse_probabilities(labels: Cells) -> Floats:
    """Return the probability `labels` as floats, with 1.0 for None."""
    values = {label: 1.0 if label is None else float(label) for label in set(labels)}
    return np.fromiter(map(values.__getitem__, labels), np.float64, len(labels))


def _group_rows_by_predicate(
    names: Cells, name_indices: Indices | slice, arities: Any
) -> Iterator[tuple[str, int, Indices]]:
    """Yield the name, arity and row indices of each predicate, in order of first occurrence.

    Row `i` has the name `names[name_indices][i]` and the arity `arities[i]`. Rows without a name are skipped.
    """
    distinct_names = list(dict.fromkeys(names))
    name_codes = np.fromiter(
        map({name: code for code, name in enumerate(distinct_names)}.__getitem__, names), np.intp, len(names)
    )
    width = int(arities.max()) + 1
    keys = name_codes[name_indices] * width + arities
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    for rows in sorted(np.split(order, np.flatnonzero(np.diff(keys[order])) + 1), key=lambda rows: rows[0]):
        index, arity = divmod(int(keys[rows[0]]), width)
        if name := distinct_names[index]:
            yield canonicalize_token(name) if name.isidentifier() else name, arity, rows
