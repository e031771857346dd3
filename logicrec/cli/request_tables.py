"""The flags of a request that name tables: `--history`, `--allow`, `--deny` and `--users`."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from logicrec.cli.options import combine_options
from logicrec.cli.table_options import reading_options
from logicrec.recommend.request import OPTIONS, list_options
from logicrec.tables.options import ImportOptions

if TYPE_CHECKING:
    from logicrec.data.catalog import Catalog

request_table_options = combine_options(
    reading_options,
    click.option("--scale", metavar="SCALE", help="The rating scale of --history, such as 10.  [default: the model's]"),
)


def read_request_tables(catalog: "Catalog", arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a command's `arguments` without `request_table_options`, and with each path replaced by its contents.

    Each file is read once, even for several targets, so it may be a pipe.

    Raises:
        InputError: If a file is malformed, or no table has a column that a flag names.
    """
    from logicrec.recommend.filters import build_id_test, resolve_ids
    from logicrec.tables.id_lists import read_id_tables
    from logicrec.tables.reader import LoadedTables, check_requested_columns, read_tables

    # `context` names columns in an import, but is a request option here.
    reading_names = {field.name for field in fields(ImportOptions)} - OPTIONS.keys()
    options = ImportOptions(**{name: value for name, value in arguments.items() if name in reading_names})
    request = {name: value for name, value in arguments.items() if name not in reading_names}
    roles = dict.fromkeys(list_options("item_ids"), "item") | {"users": "user", "exclude_users": "user"}
    tables = {
        name: read_id_tables(request[name], role, build_id_test(catalog, role), options)
        for name, role in roles.items()
        if request.get(name) is not None
    }
    if request.get("history") is not None:
        tables["history"] = read_tables(request["history"], options)
    check_requested_columns([table for flag_tables in tables.values() for table in flag_tables], options)
    for name, flag_tables in tables.items():
        source = LoadedTables(flag_tables, options)
        request[name] = resolve_ids(catalog, source, roles[name]) if name in roles else source
    return request
