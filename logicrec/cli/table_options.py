"""Options of the commands that read tables."""

import os
from collections.abc import Callable
from typing import Any

import click

from logicrec.cli.options import combine_options


def group_paths_by_domain(arguments: tuple[str, ...]) -> dict[str, list[str]]:
    """Return the paths of `DOMAIN=FILE` `arguments` by domain. A bare `FILE`, even with `=`, has the domain ""."""
    paths_by_domain: dict[str, list[str]] = {}
    for argument in arguments:
        domain, separator, path = argument.partition("=")
        if not separator or os.sep in domain or os.path.exists(argument):
            domain, path = "", argument
        paths_by_domain.setdefault(domain, []).append(path)
    return paths_by_domain


def create_column_option(flag: str, help: str) -> Callable[[Any], Any]:
    """Return a repeatable `flag` that takes a column name."""
    return click.option(flag, multiple=True, metavar="COLUMN", help=help)


reading_options = combine_options(
    create_column_option("--user-column", "The column of user ids, by name or number."),
    create_column_option("--item-column", "The column of item ids, or several joined as artist+track."),
    create_column_option("--rating-column", "The column of ratings."),
    create_column_option("--time-column", "The column of times."),
    create_column_option("--title-column", "The column of titles."),
    create_column_option("--event-column", "The column of event types, such as view and purchase."),
    create_column_option("--order-column", "The column of order ids. The lines of an order are one basket."),
    create_column_option("--session-column", "The column of session ids."),
    create_column_option("--quantity-column", "The column of quantities. A negative one is a return."),
    click.option(
        "--positive-events",
        multiple=True,
        metavar="A,B",
        help="The event types that are likes.  [default: the strongest]",
    ),
    click.option("--negative-events", multiple=True, metavar="C,D", help="Further event types that are negative."),
    click.option(
        "--unrated", multiple=True, metavar="VALUE", help="A rating that means no rating, such as 0; or none."
    ),
    create_column_option("--ignore", "A column to leave out."),
    click.option(
        "--header/--no-header", default=None, help="Whether the first row names the columns.  [default: look]"
    ),
    click.option("--separator", metavar="TEXT", help="What separates cells, such as ';' or tab.  [default: look]"),
    click.option(
        "--encoding", metavar="NAME", help="The encoding of text that is not Unicode.  [default: windows-1252]"
    ),
    click.option(
        "--quoting",
        type=click.Choice(["auto", "double", "none"]),
        default="auto",
        show_default=True,
        help="double is standard CSV; with none, quotes are text.",
    ),
    click.option("--value-separator", default="|", show_default=True, help="What separates several values in a cell."),
    click.option("--date-format", metavar="FORMAT", help="How dates are written, such as '%d/%m/%Y %H:%M'."),
    click.option("--skip-bad-rows", is_flag=True, help="Report and leave out rows with an unusable rating or time."),
)
row_options = combine_options(
    click.option(
        "--exclude-items", multiple=True, metavar="IDS", help="Items to leave out, as in 'POST,FEE*', or a file of ids."
    ),
    click.option(
        "--keep-rows",
        multiple=True,
        metavar="CONDITION",
        help="Keep only such rows, as in 'Country=France' or 'Price>0'.",
    ),
)
