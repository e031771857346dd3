"""`logicrec steer`."""

from collections.abc import Callable
from typing import Any

import click

from logicrec.cli.options import print_lines
from logicrec.common.progress import log


def _add_mark_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the `--private-*` and `--public-*` flags to the command `function`."""
    kinds = {"item": "[DOMAIN=]ID", "attribute": "NAME", "domain": "NAME"}
    helps = {"private": "Keep this {} out of scores and reasons.", "public": "Lift the mark from this {}."}
    for visibility, help in reversed(helps.items()):
        for kind, metavar in reversed(kinds.items()):
            function = click.option(f"--{visibility}-{kind}", multiple=True, metavar=metavar, help=help.format(kind))(
                function
            )
    return function


@click.command("steer", short_help="Add own rules, switch learned ones off, and mark things private.")
@click.argument("directory", metavar="MODEL")
@click.option("--add", multiple=True, metavar="RULE|FILE.pl", help="Own rules and vetoes, with the facts they need.")
@click.option("--remove", multiple=True, metavar="N|RULE|FILE.pl", help="Own rules, by number or as they were added.")
@click.option("--off", multiple=True, type=int, metavar="N", help="Switch off rule N of `logicrec rules`.")
@click.option("--on", multiple=True, type=int, metavar="N", help="Switch it on again.")
@_add_mark_options
@click.option("--clear", is_flag=True, help="First drop all own rules, switches and marks.")
def command(directory: str, **options: Any) -> None:
    """Change a model in place, and list all that was decided about it. It holds when the model is learned again.

    \b
      logicrec steer model --add '\\+likeMusic(U,I) :- soldOut(I).  soldOut(mu5).'
      logicrec steer model --off 3 --private-attribute userAge
    """
    from logicrec.editing import steering
    from logicrec.editing.model_directory import change_model, read_current_model
    from logicrec.editing.rule_listing import format_steering
    from logicrec.model.model import Model

    def parse_marks(model: Model, visibility: str) -> list[Any]:
        items: dict[str, list[str]] = {}
        for argument in options[f"{visibility}_item"]:
            domain, separator, item = argument.partition("=")
            is_bare_id = not separator or bool(model.kb.symbols.find_id_codes(argument))
            items.setdefault("" if is_bare_id else domain, []).append(argument if is_bare_id else item)
        return steering.build_marks(items, options[f"{visibility}_attribute"], options[f"{visibility}_domain"])

    def apply_options(model: Model) -> tuple[Model, Model]:
        model = steering.clear_steering(model) if options["clear"] else model
        model = steering.remove_rules(model, *options["remove"]) if options["remove"] else model
        model = (
            steering.unmark_private(model, selected_marks)
            if (selected_marks := parse_marks(model, "public"))
            else model
        )
        model = steering.enable_rules(model, options["on"]) if options["on"] else model
        model = steering.disable_rules(model, options["off"]) if options["off"] else model
        model = steering.add_rules(model, *options["add"]) if options["add"] else model
        model = (
            steering.mark_private(model, selected_marks) if (selected_marks := parse_marks(model, "private")) else model
        )
        return model, model

    model = change_model(directory, apply_options) if any(options.values()) else read_current_model([directory])
    print_lines(list(format_steering(model)) or ["No own rule, no rule switched off, and nothing private."])
    if any(value for name, value in options.items() if name.startswith(("private", "public"))):
        command_name = "train" if model.scorer.list_networks() else "learn"
        log.info(
            "The weights were fitted before this change of what is private; `logicrec %s` fits them anew.", command_name
        )
