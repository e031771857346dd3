"""`logicrec rules`."""

import click

from logicrec.cli.options import create_format_option, model_argument, print_json, print_lines


@click.command("rules", short_help="List a model's strongest and most surprising rules.")
@model_argument
@click.option("-n", type=click.IntRange(1), default=20, show_default=True, help="The most rules in each section.")
@create_format_option("text", "json", "problog")
def command(model: tuple[str, ...], n: int, output_format: str) -> None:
    """List rules with their support, probability and lift on held-out likes. `--format problog` prints them whole."""
    from logicrec.api.loading import load
    from logicrec.editing.rule_listing import format_rule_listing, format_steering, list_rules

    loaded_model = load(*model, device="cpu").model
    scorer = loaded_model.require_rule_scorer("rules")
    if output_format == "json":
        print_json([rule.to_json() for rule in list_rules(scorer)])
    elif output_format == "problog" or not scorer.rule_set.records:
        print_lines(scorer.rule_set.program_text.splitlines())
    else:
        print_lines([*format_rule_listing(list_rules(scorer), n), *format_steering(loaded_model)])
