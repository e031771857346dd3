"""`logicrec recommend`."""

from pathlib import Path
from typing import Any, override

import click

from logicrec.cli.list_output import TABLE_FORMATS, output_options, resolve_format, write_lists, write_tables
from logicrec.cli.options import cluster_option, create_request_flags, device_option, model_argument
from logicrec.cli.request_tables import read_request_tables, request_table_options
from logicrec.recommend.request import list_options


class _BasketCommand(click.Command):
    """Reads `MODEL --basket A B` as `MODEL --basket A --basket B`. A click option has a fixed number of values."""

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        for argument in args:
            if expanded_args[-2:-1] == ["--basket"] and not argument.startswith("-") and not args[0].startswith("-"):
                expanded_args.append("--basket")
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


@click.command("recommend", cls=_BasketCommand, short_help="List a user's top N, with reasons.")
@model_argument
@create_request_flags(*list_options("user", "context"))
@click.option("--all", "all_users", is_flag=True, help="Every user known in any domain.")
@click.option("--users", "user_file", metavar="FILE", help="The users in this file, one id a line or a table.")
@create_request_flags("target", "n", *list_options("list"))
@output_options
@cluster_option
@device_option
@request_table_options
def command(
    model: tuple[str, ...],
    all_users: bool,
    user_file: str | None,
    target: str | None,
    output_format: str | None,
    output: Path | None,
    cluster: str | None,
    device: str,
    **options: Any,
) -> None:
    """List the items most likely to be a user's next like. MODEL is a folder, or files with rules and their facts."""
    from logicrec.api.loading import load

    is_single = any(options[name] is not None for name in list_options("user"))
    if is_single + all_users + (user_file is not None) > 1 or not (
        is_single or all_users or user_file or any(options[name] for name in ("context", "basket", "placement"))
    ):
        raise click.UsageError("give exactly one of --user, --all, --users, --history and --query")
    is_batch = all_users or user_file is not None
    if cluster is not None and not is_batch:
        raise click.UsageError("--cluster requires --all or --users")
    output_format = resolve_format(output, output_format)
    # Starting CUDA takes longer than one list on the CPU.
    device = "cpu" if device == "auto" and not is_batch else device
    recommender, is_table = load(*model, target=target, device=device), output_format in TABLE_FORMATS
    options = read_request_tables(recommender.catalog, options | {"users": user_file})
    users, user_options = options.pop("users"), {name: options.pop(name) for name in list_options("user")}
    if is_batch:
        recommend_batch = recommender.recommend_tables if is_table else recommender.recommend_each
        lists: Any = recommend_batch(target=target, users=users, cluster=cluster, **options)
    else:
        lists = [
            recommender.recommend(target=domain.name, **user_options, **options)
            for domain in recommender.get_domains(target)
        ]
    if is_table:
        from logicrec.recommend.arrow_output import build_schema, convert_to_table

        schema = build_schema(options)
        tables = lists if is_batch else [convert_to_table(recommendations, schema) for recommendations in lists]
        write_tables(tables, schema, output_format, output)
    else:
        write_lists(lists, output_format, output)
