"""`logicrec serve`."""

import os
from importlib.util import find_spec

import click

from logicrec.cli.options import device_option, model_argument
from logicrec.common.errors import InputError, LogicrecError


@click.command("serve", short_help="Serve recommendations over HTTP, with an explorer page.")
@model_argument
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option(
    "--token",
    envvar="LOGICREC_TOKEN",
    show_envvar=True,
    help="The secret that requests must carry. It opens every user's list. Other programs can see a command line.",
)
@click.option("--token-file", metavar="FILE", help="A file that holds the token.")
@click.option("--accept-events", is_flag=True, help="Store the events of POST /events in the model directory.")
@click.option("--write-token-file", metavar="FILE", help="A file with the token for /events; or LOGICREC_WRITE_TOKEN.")
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True, help="Processes; one a core at most.")
@click.option("--max-n", type=click.IntRange(1), default=100, show_default=True, help="The longest list.")
@click.option("--max-bytes", type=click.IntRange(1), default=1 << 20, show_default=True, help="The largest request.")
@click.option(
    "--goal-seconds",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    show_default=True,
    help="The time budget of a request's goal.",
)
@click.option("--log-requests", is_flag=True, help="Write a JSON line for each request, without ids, to stderr.")
@click.option("--target", metavar="NAME/2", help="For a model given as files: the predicate that its rules predict.")
@device_option
def command(
    model: tuple[str, ...],
    port: int,
    host: str,
    token: str | None,
    token_file: str | None,
    accept_events: bool,
    write_token_file: str | None,
    workers: int,
    max_n: int,
    max_bytes: int,
    goal_seconds: float,
    log_requests: bool,
    target: str | None,
    device: str,
) -> None:
    """Answer requests from MODEL, and from its replacement whenever it is learned or updated again."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise LogicrecError("serving needs FastAPI, uvicorn and prometheus-client; run: pip install 'logicrec[serve]'")
    from logicrec.web.server import ServerSettings, run_server
    from logicrec.web.service import RequestLimits

    if write_token_file and not accept_events:
        raise InputError("--write-token-file requires --accept-events")
    token = _read_token(token_file, token)
    write_token = _read_token(write_token_file, os.environ.get("LOGICREC_WRITE_TOKEN")) if accept_events else None
    limits = RequestLimits(max_n, max_bytes, goal_seconds)
    settings = ServerSettings(model, target, token, limits, device, log_requests, accept_events, write_token)
    run_server(settings, host, port, workers)


def _read_token(path: str | None, default: str | None) -> str | None:
    """Return the token in the file `path`, or else `default`, without surrounding whitespace."""
    from logicrec.storage.text_reader import read_text

    token = read_text(path) if path else default
    if token is not None and not ((token := token.strip()) and token.isascii() and token.isprintable()):
        raise InputError("the token must be one line of printable ASCII characters, and cannot be empty", path)
    return token
