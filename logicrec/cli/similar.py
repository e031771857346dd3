"""`logicrec similar`."""

from pathlib import Path
from typing import Any

import click

from logicrec.cli.list_output import TABLE_FORMATS, output_options, resolve_format, write_lists, write_tables
from logicrec.cli.options import create_request_flag, create_request_flags, device_option, model_argument
from logicrec.cli.request_tables import read_request_tables, request_table_options
from logicrec.recommend.request import SIMILAR_KINDS, SIMILAR_OPTIONS


@click.command("similar", short_help="List the items for an item's page, with reasons.")
@model_argument
@click.option("--item", metavar="ID", help="The item of the page.")
@click.option("--all", "all_items", is_flag=True, help="Every item of each target.")
@click.option(
    "--kind",
    type=click.Choice(SIMILAR_KINDS),
    default=SIMILAR_KINDS[0],
    show_default=True,
    help="alternatives lists only items that resemble it in attributes and title.",
)
@create_request_flag("target", help="The domain to list.  [default: the item's]")
@create_request_flags(*(name for name in SIMILAR_OPTIONS if name != "target"))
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
    """List what a visitor who likes one item is most likely to like too. The item itself is never listed."""
    from logicrec.api.loading import load

    if all_items == (item is not None):
        raise click.UsageError("give exactly one of --item and --all")
    output_format = resolve_format(output, output_format)
    recommender = load(*model, target=options["target"], device="cpu" if device == "auto" and not all_items else device)
    options = read_request_tables(recommender.catalog, options)
    lists = [] if all_items else [recommender.recommend_similar(item, **options)]
    if output_format in TABLE_FORMATS:
        from logicrec.recommend.arrow_output import build_schema, convert_to_table

        schema = build_schema(options, "source_id")
        tables = recommender.recommend_similar_tables(**options) if all_items else [convert_to_table(lists[0], schema)]
        write_tables(tables, schema, output_format, output)
    else:
        write_lists(lists or recommender.recommend_similar_each(**options), output_format, output)
