"""Expanding a table with a list of items in each row, such as a session or a basket, to one row per item."""

import re
from dataclasses import replace

import numpy as np

from logicrec.importing.value_normalization import join_list_literals
from logicrec.tables.headers import ITEM_NOUNS, ColumnAssigner, get_role, normalize_name
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import Table, format_count, make_string_array, quote_cell

_LIST_NAME = re.compile(rf"({'|'.join(ITEM_NOUNS)}|sku)(id)?(s|list|seq|sequence)")


def expand_item_lists(table: Table, options: ImportOptions) -> Table:
    """Return `table` with one row for each element of its column of item lists, or unchanged if it has none.

    In a sequence file, the list is the history before the row's own item, which is appended to it. A row that is a
    prefix of the next row of the same session is dropped, because such files repeat each history.
    """
    assigner = ColumnAssigner(table, options)
    unassigned = assigner.get_unassigned()
    list_index = next((i for i in unassigned if _LIST_NAME.fullmatch(normalize_name(table.names[i]))), None)
    item_index = assigner.assign_requested("item")
    if item_index is None:
        item_index = next((index for index in unassigned if get_role(table.names[index]) == "item"), None)
    if list_index is None or not len(table):
        return table
    item_index = None if item_index == list_index else item_index
    list_name = table.names[list_index]
    if item_index is not None and not re.search("list|seq", list_name.lower()):
        return table  # Beside an item column, `items` is more likely a count.
    cells = join_list_literals(table.encode_column(list_index), options.value_separator)
    separators = [" "] if list_name.endswith("_seq") else [options.value_separator, ";", ","]
    pattern = re.compile("|".join(map(re.escape, filter(None, separators))))
    lists = [[text for text in map(str.strip, pattern.split(cell.strip("[]"))) if text] for cell in cells.to_list()]
    if item_index is not None:
        lists = [[*items, item] for items, item in zip(lists, table.get_texts(item_index), strict=True)]
        users = next((table.get_texts(i) for i in unassigned if get_role(table.names[i]) == "user"), [""] * len(table))
        for row in range(len(lists) - 1):
            if users[row] == users[row + 1] and lists[row + 1][: len(lists[row])] == lists[row]:
                lists[row] = []
    expanded = table.take_rows(np.repeat(np.arange(len(table)), list(map(len, lists))))
    items = make_string_array([item for row_items in lists for item in row_items])
    target = list_index if item_index is None else item_index
    indices = [index for index in range(len(table.names)) if index == target or index != list_index]
    names = [table.names[index] for index in indices]
    if item_index is None and list_index not in assigner.match_names(options.item_column):
        names[list_index] = "item_id"
    note = f"expanded the lists in {quote_cell(list_name)} to {format_count(len(expanded), 'row')}"
    columns = [items if index == target else expanded.columns[index] for index in indices]
    return replace(expanded, names=names, columns=columns, notes=[*table.notes, note])
