"""`logicrec update`."""

from typing import Any

import click

from logicrec.cli.options import print_lines
from logicrec.cli.table_options import group_paths_by_domain, reading_options, row_options


@click.command("update", short_help="Add or retract ratings and facts, without learning again.")
@click.argument("directories", nargs=-1, required=True, metavar="FOLDER [FOLDER ...]")
@click.option("--ratings", multiple=True, metavar="DOMAIN=FILE", help="Ratings, events or order lines.")
@click.option("--items", multiple=True, metavar="DOMAIN=FILE", help="Id, [title], and a column for each attribute.")
@click.option("--users", multiple=True, metavar="FILE", help="Id, and a column for each attribute.")
@click.option("--facts", multiple=True, metavar="FILE.pl", help="Ground facts.")
@click.option(
    "--replace", multiple=True, metavar="PREDICATE=FILE", help="All facts of a predicate or an attribute, as a table."
)
@click.option("--retract", is_flag=True, help="Take these out instead of adding them.")
@click.option("--refresh", is_flag=True, help="Recount a model's relations, with its minimum support.")
@click.option("--admit", multiple=True, metavar="ID", help="Lift the erasure of this user.")
@reading_options
@row_options
def command(
    directories: tuple[str, ...],
    ratings: tuple[str, ...],
    items: tuple[str, ...],
    replace: tuple[str, ...],
    **options: Any,
) -> None:
    """Change models and folders of imported facts in place. Running the same update again changes no fact.

    Each directory records the update, and keeps it when it is imported or learned again.

    \b
      logicrec update model kb --ratings music=today.csv
      logicrec update model kb --replace soldOut=sold_out.csv --replace price=prices.csv
    """
    from logicrec.editing.update import update

    has_changes = bool(ratings or items or options["users"] or options["facts"] or options["admit"] or replace)
    if not has_changes and not options["refresh"]:
        raise click.UsageError("give --ratings, --items, --users, --facts, --replace, --admit or --refresh")
    feeds: dict[str, list[str]] = {}
    for name, separator, path in (argument.partition("=") for argument in replace):
        if not separator:
            raise click.UsageError(f"--replace must be PREDICATE=FILE, such as soldOut=sold_out.csv; got {name!r}")
        feeds.setdefault(name, []).append(path)
    report = update(
        *directories,
        replace=feeds,
        ratings=group_paths_by_domain(ratings),
        items=group_paths_by_domain(items),
        **options,
    )
    print_lines(f"{directory}: {summary}" for directory, summary in report.items())
