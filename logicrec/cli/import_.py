"""`logicrec import`."""

import os
import shlex
from collections.abc import Callable
from typing import Any

import click

from logicrec.cli.options import start_over_option
from logicrec.cli.progress import show_progress_bars
from logicrec.cli.table_options import create_column_option, group_paths_by_domain, reading_options, row_options
from logicrec.cli.terminal import escape_control_characters
from logicrec.common.progress import log


def _create_count_option(flag: str, default: int | None, help: str) -> Callable[[Any], Any]:
    """Return a `flag` that takes a positive integer."""
    return click.option(flag, type=click.IntRange(min=1), default=default, metavar="N", help=help)


@click.command("import", short_help="Turn tables of ratings, events, items and users into facts.")
@click.option("--ratings", multiple=True, required=True, metavar="DOMAIN=FILE", help="Ratings, events or order lines.")
@click.option("--items", multiple=True, metavar="DOMAIN=FILE", help="Id, [title], and a column for each attribute.")
@click.option("--users", multiple=True, metavar="FILE", help="Id, and a column for each attribute.")
@click.option("--relation", multiple=True, metavar="NAME=FILE", help="Pairs of users or items, such as friends.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The directory to write.")
@start_over_option
@reading_options
@row_options
@create_column_option("--context", "A column of the ratings that holds their circumstances, such as mood.")
@click.option(
    "--scale",
    multiple=True,
    metavar="[DOMAIN=]SCALE",
    help="The top rating (5), a range (-10..10), thumbs, counts, weights or likes.  [default: look]",
)
@click.option("--threshold", type=float, default=0.8, show_default=True, help="The least probability of a like.")
@click.option("--repeats", is_flag=True, help="Keep every purchase of an item, and recommend items again.")
@_create_count_option("--top-users", None, "Keep each domain's N busiest users, with their ratings in all domains.")
@click.option("--top-users-of", metavar="DOMAIN", help="Choose the top users by this domain alone.")
@_create_count_option("--min-user-ratings", 1, "Keep a user in a domain only with N ratings there.")
@_create_count_option("--min-item-ratings", 1, "Keep only items with N ratings.")
@click.option("--shared-users-only", is_flag=True, help="Keep only users with ratings in every domain.")
@click.option("--rated-items-only", is_flag=True, help="Leave out listed items that nobody rated.")
@click.option("--bins", type=click.IntRange(min=0), default=6, show_default=True, help="Ranges per numeric attribute.")
@create_column_option("--no-bins", "A numeric column that keeps its exact values.")
@show_progress_bars()
def command(
    ratings: tuple[str, ...],
    items: tuple[str, ...],
    users: tuple[str, ...],
    relation: tuple[str, ...],
    output: str,
    scale: tuple[str, ...],
    **options: Any,
) -> None:
    """Turn tables into fact files and DIR/settings.pl, ready for `logicrec learn`.

    A table is CSV, TSV, xlsx (FILE#SHEET picks a sheet), Parquet or JSON Lines, gzipped or not. Files of MovieLens,
    Amazon and RecBole are read as they come. Repeat a flag for more domains, files or columns. Updates and
    erasures that were made to DIR apply to the new facts too.

    \b
      logicrec import --ratings music=ratings.csv --items music=albums.csv -o kb
    """
    from logicrec.editing.reimport import import_tables

    scales = {domain: value for domain, _, value in (argument.rpartition("=") for argument in scale)}
    relations: dict[str, list[str]] = {}
    for argument in relation:
        name, _, path = argument.partition("=")
        if not name or not path:
            raise click.BadParameter(
                f"{argument!r} is not NAME=FILE, as in friend=friends.csv", param_hint="--relation"
            )
        relations.setdefault(name, []).append(path)
    summary = import_tables(
        group_paths_by_domain(ratings),
        group_paths_by_domain(items),
        list(users),
        output=output,
        relations=relations,
        scale=scales,
        **options,
    )
    click.echo(escape_control_characters(str(summary)))
    settings = shlex.quote(os.path.join(output, "settings.pl"))
    log.info("\nWrote %s. Next: logicrec learn %s -o model", settings, settings)
