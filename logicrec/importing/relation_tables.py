"""Reading a table of id pairs, such as friends or sequels, as a typed predicate of two arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import pack_pairs
from logicrec.common.errors import InputError, emit_warning
from logicrec.importing.id_checks import check_ids
from logicrec.importing.program_builder import USER
from logicrec.tables.headers import ColumnAssigner, get_role, normalize_name
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import EncodedColumn, Table, format_count, quote_cell


class IdPairs(NamedTuple):
    """The distinct rows of a relation, and the type of each of its two columns: `user` or a domain."""

    name: str
    types: tuple[str, ...]
    columns: tuple[EncodedColumn, ...]
    note: str
    """The line of the summary that accounts for the rows."""


def read_id_pairs(
    specification: str,
    tables: Sequence[Table],
    known_ids: Mapping[str, set[str]],
    is_removed: Callable[[str, str], bool],
    options: ImportOptions,
) -> IdPairs:
    """Return the relation in `tables`.

    Args:
        specification: The predicate's name, optionally with its types, as in `sequelOf:movie,movie`.
        tables: Tables with two columns of ids.
        known_ids: The ids in the other tables of the import, by type.
        is_removed: Tests whether the filters of the import removed an id, which it takes after the type.
        options: `ignore` leaves out further columns.

    Raises:
        InputError: If a table does not have two id columns, or their types are invalid or cannot be inferred.
    """
    name, _, type_list = specification.partition(":")
    indices = [_find_id_columns(table, options) for table in tables]
    first_names = [normalize_name(tables[0].names[index]) for index in indices[0]]
    parts = []
    for table, pair in zip(tables, indices, strict=True):
        is_swapped = [normalize_name(table.names[index]) for index in pair[::-1]] == first_names != first_names[::-1]
        pair = pair[::-1] if is_swapped else pair
        parts.append([table.encode_column(index) for index in pair])
        for cells, index in zip(parts[-1], pair, strict=True):
            check_ids(cells, table, index)
    columns = [EncodedColumn.concatenate(column_parts) for column_parts in zip(*parts, strict=True)]
    types = [part.strip() for part in type_list.split(",")] if type_list else []
    source, type_names = tables[0].source, ", ".join(known_ids)
    if type_list and (len(types) != 2 or not known_ids.keys() >= set(types)):
        raise InputError(f"--relation {specification} must name two types after the colon, each one of {type_names}")
    for column_name, cells in zip(first_names, columns[: 0 if type_list else 2], strict=False):
        if (entity_type := _infer_type(column_name, cells, known_ids, types)) is None:
            raise InputError(
                f"cannot tell whose ids column {quote_cell(tables[0].names[indices[0][len(types)]])} holds; give the"
                f" types as in --relation {name}:{USER},{USER}=FILE, each one of {type_names}",
                source,
            )
        types.append(entity_type)
    first, second = columns
    merged = EncodedColumn.concatenate(columns).codes.reshape(2, -1)
    is_repeated = np.ones(len(first), bool)
    is_repeated[np.unique(pack_pairs(first.codes, second.codes), return_index=True)[1]] = False
    reasons = {
        "with an empty id": ~(first.get_nonempty_mask() & second.get_nonempty_mask()),
        "that pair an id with itself": (merged[0] == merged[1]) & (types[0] == types[1]),
        "repeated": is_repeated,
        "of removed users or items": first.match_rows(lambda text: is_removed(types[0], text))
        | second.match_rows(lambda text: is_removed(types[1], text)),
    }
    is_kept, skipped = np.ones(len(first), bool), []
    for reason, rows in reasons.items():
        skipped += [f"{count:,} {reason}"] if (count := int((rows & is_kept).sum())) else []
        is_kept &= ~rows
    if not is_kept.any():
        raise InputError(f"the table holds no pair of ids for --relation {name}", source)
    columns = [cells.take(is_kept) for cells in columns]
    for entity_type, cells in zip(types, columns, strict=True):
        if known_ids[entity_type].isdisjoint(ids := cells.get_used_values()):
            emit_warning(f"{source}: no other table has any of the {entity_type} ids, such as {quote_cell(ids[0])}")
    note = f"{source}: kept {int(is_kept.sum()):,} of {format_count(len(first), 'row')} as {name}({','.join(types)})"
    return IdPairs(name, tuple(types), tuple(columns), note + f"; left out: {', '.join(skipped)}" * bool(skipped))


def _find_id_columns(table: Table, options: ImportOptions) -> list[int]:
    """Return the indices of the two id columns of `table`. A row id, a time or a title beside them is not read."""
    indices = ColumnAssigner(table, options).get_unassigned()
    for roles in (("time", "title"), ("id",)):
        indices = [index for index in indices if len(indices) <= 2 or get_role(table.names[index]) not in roles]
    if len(indices) != 2:
        names = ", ".join(quote_cell(table.names[index]) for index in indices)
        advice = "; leave out the others with --ignore" * (len(indices) > 2)
        raise InputError(f"a table for --relation needs two columns of ids, and this has {names}{advice}", table.source)
    return indices


def _infer_type(
    column_name: str, cells: EncodedColumn, known_ids: Mapping[str, set[str]], earlier_types: Sequence[str]
) -> str | None:
    """Return the type that `column_name` implies, or else the one that has most of the ids in `cells`, or `None`.

    If several types have at least half as many as that one, the column gets the type in `earlier_types`, if any.
    """
    role, domains = get_role(column_name), [name for name in known_ids if name != USER]
    named_domains = [name for name in domains if column_name.removesuffix("id") == normalize_name(name)]
    candidates = [USER] if role == "user" else named_domains or (domains if role == "item" else list(known_ids))
    if len(candidates) > 1:
        counts = {name: len(known_ids[name].intersection(cells.values)) for name in candidates}
        candidates = [name for name, count in counts.items() if 2 * count >= max(counts.values())]
    if len(candidates) > 1:
        candidates = [name for name in earlier_types if name in candidates]
    return candidates[0] if candidates else None
