"""`logicrec explain`."""

import sys
from typing import Any

import click

from logicrec.cli.options import (
    create_format_option,
    create_request_flag,
    create_request_flags,
    model_argument,
    print_json,
    print_lines,
)
from logicrec.cli.request_tables import read_request_tables, request_table_options
from logicrec.recommend.request import list_options


@click.command("explain", short_help="Say why an item is recommended, or why not.")
@model_argument
@create_request_flags(*list_options("user", "context"))
@click.option("--item", required=True, metavar="ID")
@create_request_flag("target")
@create_request_flag("n", help="The length of the list in question.")
@create_format_option("text", "json", "problog")
@request_table_options
def command(model: tuple[str, ...], n: int, output_format: str, **options: Any) -> None:
    """Show every rule and veto that fires for one user and item, or export them as a program for stock ProbLog."""
    from logicrec.api.loading import load
    from logicrec.explain.render_text import render_item_lines

    recommender = load(*model, target=options["target"], device="cpu")
    options = read_request_tables(recommender.catalog, options)
    if output_format == "problog":
        sys.stdout.write(recommender.export(**options))
        return
    explanation = recommender.explain(n=n, **options)
    if output_format == "json":
        print_json(explanation.to_json())
    else:
        print_lines(render_item_lines(explanation.item, explanation.verdict, explanation.mean_probability))
