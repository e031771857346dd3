"""Flags and output functions that several commands share."""

import json
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from logicrec.cli.terminal import escape_control_characters
from logicrec.neural import DEVICES
from logicrec.recommend.request import OPTIONS

Function = TypeVar("Function", bound=Callable[..., Any])

model_argument = click.argument("model", nargs=-1, required=True, metavar="MODEL")
as_of_option = click.option(
    "--as-of",
    type=click.Choice(["now", "last-event"]),
    help="Rank for the days after the newest event, or after each user's last.  [default: now, on dated data]",
)
horizon_option = click.option(
    "--horizon",
    type=click.FloatRange(0, min_open=True),
    metavar="DAYS",
    help="The days after now that a list is for.  [default: from the data]",
)
device_option = click.option(
    "--device",
    type=click.Choice(DEVICES),
    default="auto",
    show_default=True,
    help="Where networks run; auto takes a GPU if there is one. Rules run on the CPU.",
)
cluster_option = click.option(
    "--cluster", metavar="ADDRESS", help="Share the work with the Ray cluster at HOST:PORT, or at auto."
)
start_over_option = click.option(
    "--start-over", is_flag=True, help="Discard the updates, erasures, steering and minimum support that -o holds."
)


def parse_pairs(_context: click.Context, option: click.Parameter, arguments: Iterable[str]) -> dict[str, list[str]]:
    """Return repeated `NAME=VALUE` `arguments` as lists of values by name. It is a click callback."""
    values_by_name: dict[str, list[str]] = {}
    for pair in arguments:
        name, equals, value = pair.partition("=")
        if not (name and equals and value):
            raise click.BadParameter(f"expected {option.metavar}; got {pair!r}")
        values_by_name.setdefault(name, []).append(value)
    return values_by_name


def combine_options(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """Return one decorator that adds all `options` to a command, in this order."""

    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def create_request_flag(name: str, **overrides: Any) -> Callable[[Function], Function]:
    """Return the flag for the field `name` of `Request`. `overrides` are keywords of `click.option`."""
    option, flag = OPTIONS[name], f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
    keywords: dict[str, Any] = {"default": option.default, "metavar": option.metavar, "help": option.help}
    if option.kind == "boolean":
        keywords["is_flag"], flag = True, f"{flag}/--no-{flag.lstrip('-')}" if option.default else flag
    elif option.kind in ("integer", "number"):
        range_type: Any = click.IntRange if option.kind == "integer" else click.FloatRange
        keywords |= {"type": range_type(option.minimum, option.maximum), "show_default": bool(option.default)}
    elif option.kind == "ids":
        keywords |= {"default": (), "multiple": True, "callback": lambda _context, _option, ids: list(ids) or None}
    elif option.kind == "pairs":
        keywords |= {"default": (), "multiple": True, "callback": parse_pairs}
    return click.option(flag, **(keywords | overrides))


def create_request_flags(*names: str) -> Callable[[Function], Function]:
    """Return one decorator that adds the flags for the fields `names` of `Request`."""
    return combine_options(*map(create_request_flag, names))


def create_format_option(*formats: str) -> Callable[[Function], Function]:
    """Return the `--format` flag with the choices `formats`, of which the first is the default."""
    return click.option("--format", "output_format", type=click.Choice(formats), default=formats[0], show_default=True)


def print_lines(lines: Iterable[str]) -> None:
    """Write `lines` to standard output, with control characters escaped."""
    sys.stdout.writelines(f"{escape_control_characters(line)}\n" for line in lines)


def print_json(value: object) -> None:
    """Write `value` to standard output as one line of JSON."""
    sys.stdout.write(json.dumps(value) + "\n")
