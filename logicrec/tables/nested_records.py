"""Flattening a record whose items are in a nested object or in a list of objects, as event trackers write them."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from logicrec.tables.headers import get_role, is_id_name, normalize_name

Record = dict[str, Any]

_MAX_DEPTH = 4
_GENERIC_NAMES = frozenset({"id", "name", "title"})


def flatten_record(record: Record, requested_names: Collection[str]) -> list[Record]:
    """Return one flat record for each item that is nested in `record`, or `[record]` if it has none.

    A field of a nested object keeps its name, unless that is taken or is `id`, `name` or `title`; then it is called
    `parent.name`. Objects without an id stay nested. `requested_names` are the normalized column names in the options.
    """
    if not any(isinstance(value, dict | list) for value in record.values()):
        return [record]
    scalar_names = [name for name, value in record.items() if not is_nested(value)]
    if any(_is_item_field(name, "") for name in scalar_names):
        return [record]
    is_entity = any(get_role(str(name)) == "id" for name in scalar_names) and not any(
        get_role(str(name)) in ("user", "time") or is_id_name(str(name)) for name in record if name != "id"
    )
    if is_entity and not requested_names:
        return [record]
    return _flatten_object(record, "", set(), frozenset(requested_names), _MAX_DEPTH)


def is_nested(value: Any) -> bool:
    """Return whether `value` is an object or a list that holds one."""
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(part, dict) for part in value))


def list_field_names(value: Any) -> list[str]:
    """Return the names of the fields of the first object in the nested `value`."""
    return [str(name) for name in _list_objects(value)[0]]


@lru_cache(maxsize=4096)
def _is_item_field(name: Any, parent: str) -> bool:
    """Return whether the field `name` of the object `parent` is an item id, as in `sku` or `products[].id`."""
    return get_role(_qualify_name(str(name), parent)) == "item"


def _qualify_name(name: str, parent: str) -> str:
    """Return `name`, or `product.id` for a generic name such as `id` in the object `products`."""
    if not parent or name not in _GENERIC_NAMES:
        return name
    singular = parent.removesuffix("s")
    return f"{singular if get_role(singular) else parent}.{name}"


def _list_objects(value: Any) -> list[Record]:
    """Return the objects in `value`, which is an object or a list."""
    return [part for part in (value if isinstance(value, list) else [value]) if isinstance(part, dict)]


def _has_key_field(value: Any, parent: str, requested_names: frozenset[str], depth: int) -> bool:
    """Return whether the nested `value` has an item id or a requested field, or, if it is one object, any id."""
    return depth > 0 and any(
        _has_key_field(field, str(name), requested_names, depth - 1)
        if is_nested(field)
        else _is_key_name(str(name), parent, isinstance(value, dict), requested_names)
        for part in _list_objects(value)
        for name, field in part.items()
    )


@lru_cache(maxsize=4096)
def _is_key_name(name: str, parent: str, is_single: bool, requested_names: frozenset[str]) -> bool:
    """Return whether the field `name` makes `_has_key_field` true. `is_single` is false in a list of objects."""
    qualified_name = _qualify_name(name, parent)
    role, key = get_role(qualified_name), normalize_name(qualified_name)
    is_log_id = role == "user" or key in ("orderid", "transactionid")
    return role == "item" or key in requested_names or (is_single and is_log_id)


def _flatten_object(
    record: Record, parent: str, taken_names: set[str], requested_names: frozenset[str], depth: int
) -> list[Record]:
    """Return the flat records of the object `record` in the field `parent`. Only its first items are read."""
    row, children = dict[str, Any](), dict[str, Any]()
    for name, value in record.items():
        if is_nested(value) and _has_key_field(value, str(name), requested_names, depth):
            children[str(name)] = value
        else:
            qualified_name = _qualify_name(str(name), parent)
            row[f"{parent}.{name}" if qualified_name in taken_names else qualified_name] = value
    rows, has_items = [row], False
    for name, value in children.items():
        # The fields of a line, such as its quantity, precede the totals of the same name in the enclosing objects.
        names = set() if isinstance(value, list) else set(rows[0])
        parts = [
            flat
            for part in _list_objects(value)
            for flat in _flatten_object(part, name, taken_names | names, requested_names, depth - 1)
        ]
        is_item_list = isinstance(value, list) or len(parts) > 1 or any(_is_item_field(key, "") for key in parts[0])
        rows = [outer | part for outer in rows for part in ([{name: value}] if has_items and is_item_list else parts)]
        has_items |= is_item_list
    return rows
