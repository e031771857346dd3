"""Selecting the rows of a table of ratings or events by `--keep-rows` and `--exclude-items`."""

import glob
import json
import operator
import os
import re
from collections.abc import Callable

import numpy as np

from logicrec.common.arrays import Mask
from logicrec.common.errors import InputError
from logicrec.tables.id_lists import read_id_tables, read_ids
from logicrec.tables.numbers import parse_numbers
from logicrec.tables.options import ImportOptions, RowCondition
from logicrec.tables.reader import LoadedTables
from logicrec.tables.table import Table
from logicrec.tables.timestamps import read_times

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def evaluate_condition(table: Table, column: int, condition: RowCondition, options: ImportOptions) -> Mask:
    """Return a mask of the rows of `table` whose cell in `column` satisfies `condition`.

    `=` and `!=` compare text, ignoring case, with alternatives separated by `|`. The other operators compare numbers,
    or times if the value is a date; a cell that is neither fails them.

    Raises:
        InputError: If the value of an ordering comparison is neither a number nor a date.
    """
    cells = table.encode_column(column)
    if condition.operator not in _COMPARISONS:
        alternatives = {text.strip().casefold() for text in condition.value.split("|")}
        return cells.match_rows(lambda text: (text.casefold() in alternatives) == (condition.operator == "="))
    if not np.isnan(bound := parse_numbers([condition.value])[0]):
        return np.asarray(_COMPARISONS[condition.operator](parse_numbers(cells.values), bound)[cells.codes])
    bound = read_times(Table.from_rows("--keep-rows", [condition.column], [[condition.value]], [1]), 0, None)[0]
    if np.isnan(bound):
        raise InputError(f"--keep-rows {str(condition)!r} must compare with a number or a date such as 2024-01-31")
    return np.asarray(_COMPARISONS[condition.operator](read_times(table, column, options.date_format), bound))


def build_exclusion_test(options: ImportOptions, stored_exclusions: str | None = None) -> Callable[[str], bool]:
    """Return a test for the item ids that `options.exclude_items` or a result of `format_exclusions` name.

    Raises:
        InputError: If `stored_exclusions` is not such a result.
    """
    ids, patterns = _read_exclusions(options)
    try:
        stored = json.loads(stored_exclusions or "{}")
        ids, patterns = {*ids, *stored.get("ids", ())}, [*patterns, *stored.get("patterns", ())]
        pattern = re.compile("|".join(re.escape(text).replace(r"\*", ".*") for text in patterns) or "(?!)", re.DOTALL)
    except (ValueError, TypeError, AttributeError):
        raise InputError('option(excluded_items,...) must be JSON such as {"patterns": ["FEE*"]}') from None
    return lambda item_id: item_id in ids or pattern.fullmatch(item_id) is not None


def format_exclusions(options: ImportOptions) -> str:
    """Return the ids and patterns of `options.exclude_items` as JSON, with the contents of each id list."""
    ids, patterns = _read_exclusions(options)
    return json.dumps({"ids": sorted(ids.difference(patterns)), "patterns": patterns}, ensure_ascii=False)


def _read_exclusions(options: ImportOptions) -> tuple[set[str], list[str]]:
    """Return the literal ids and the patterns that `options.exclude_items` name.

    An argument is the path of an id list (a file, a directory, or a pattern with a directory), or ids
    separated by commas, in which `*` matches any text.
    """
    ids, patterns = set(options.exclude_items), list[str]()
    # The other options describe the layout of the ratings, which an id list does not share.
    column_names = [name for name in options.item_column if not name.isdecimal()]
    list_options = ImportOptions(item_column=column_names, encoding=options.encoding)
    for argument in options.exclude_items:
        if os.path.exists(argument) or (os.path.dirname(argument) and glob.glob(argument, recursive=True)):
            tables = read_id_tables(argument, "item", lambda _: False, list_options)
            ids.discard(argument)
            ids.update(read_ids(LoadedTables(tables, list_options), "item"))
        else:
            patterns += [text.strip() for text in argument.split(",") if text.strip()]
    return ids, patterns
