"""`logicrec audience`."""

from pathlib import Path
from typing import Any

import click

from logicrec.cli.list_output import TABLE_FORMATS, output_options, resolve_format, write_lists, write_tables
from logicrec.cli.options import create_request_flag, create_request_flags, device_option, model_argument
from logicrec.cli.request_tables import read_request_tables, request_table_options


@click.command("audience", short_help="List the users for an item, with reasons.")
@model_argument
@click.option("--item", metavar="ID", help="The item to find users for.")
@click.option("--all", "all_items", is_flag=True, help="Every item of each target.")
@create_request_flag("target", help="The item's domain, if several have its id.")
@click.option("--users", metavar="FILE", help="Only the users in this file, one id a line or a table.")
@click.option("--exclude-users", metavar="FILE", help="None of the users in this file.")
@create_request_flags("n", "explain")
@output_options
@device_option
@request_table_options
def command(
    model: tuple[str, ...],
    item: str | None,
    all_items: bool,
    output_format: str | None,
    output: Path | None,
    device: str,
    **options: Any,
) -> None:
    """List the users who are most likely to like an item, allowing for how likely each is to return at all."""
    from logicrec.api.loading import load

    if all_items == (item is not None):
        raise click.UsageError("give exactly one of --item and --all")
    output_format = resolve_format(output, output_format)
    recommender = load(*model, target=options["target"], device=device)
    options = read_request_tables(recommender.catalog, options)
    audiences = (
        recommender.recommend_users_each(**options) if all_items else [recommender.recommend_users(item, **options)]
    )
    if output_format in TABLE_FORMATS:
        from logicrec.recommend.arrow_output import build_schema, convert_audience_to_table

        write_tables(map(convert_audience_to_table, audiences), build_schema({}), output_format, output)
    else:
        write_lists(audiences, output_format, output)
