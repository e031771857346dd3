"""The `logicrec` command. Each subcommand is `command` in the module of its name, loaded when needed."""

import logging
import os
import sys
import warnings
from functools import cache
from importlib import import_module
from typing import Any

import click

from logicrec import __version__
from logicrec.cli.terminal import escape_control_characters
from logicrec.common.errors import LogicrecError, LogicrecWarning
from logicrec.common.parallel import limit_native_threads
from logicrec.common.progress import log

_MODULES = {
    "import": "import_",
    "datasets": "datasets",
    "learn": "learn",
    "train": "train",
    "recommend": "recommend",
    "similar": "similar",
    "audience": "audience",
    "explain": "explain",
    "rules": "rules",
    "steer": "steer",
    "update": "update",
    "forget": "forget",
    "evaluate": "evaluate",
    "query": "query",
    "lfi": "lfi",
    "serve": "serve",
    "reproduce": "reproduce",
}


class _StderrHandler(logging.Handler):
    """Writes log records to standard error, with control characters escaped."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write `record` as one message."""
        click.echo(escape_control_characters(self.format(record)), err=True)


class _LazyGroup(click.Group):
    """Imports a subcommand's module on first use, and converts errors into one message and exit status 2."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the names of the subcommands, in the order of `--help`."""
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the subcommand `cmd_name`; `None` if there is none."""
        return import_module(f"logicrec.cli.{_MODULES[cmd_name]}").command if cmd_name in _MODULES else None

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand, with log messages and warnings sent to standard error."""
        limit_native_threads()
        handler = _StderrHandler()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", LogicrecWarning)
                # A command may build a model several times, and each build repeats its warnings.
                log_once = cache(lambda text: log.warning("Warning: %s", text))
                warnings.showwarning = lambda message, *_, **__: log_once(str(message))
                return super().invoke(ctx)
        except BrokenPipeError:
            # The reader, such as `head`, closed the pipe. Redirect stdout so that the final flush does not fail.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except (LogicrecError, OSError) as error:
            log.error("Error: %s", error)
            ctx.exit(2)
        except MemoryError as error:
            log.error("Error: out of memory%s", f" ({error})" if str(error) else "")
            ctx.exit(2)
        finally:
            log.removeHandler(handler)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="logicrec")
def main() -> None:
    """Learn probabilistic rules from ratings, and recommend with reasons that are exactly true."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
