"""The exceptions and warnings of logicrec. The command line prints these without a traceback."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from os import PathLike


class LogicrecError(Exception):
    """The base of logicrec's exceptions. Its message can be shown to a user without further context."""


class InputError(LogicrecError, ValueError):
    """Invalid input. The message is `path:line: cause`, without the parts that are None."""

    def __init__(self, cause: str, path: str | PathLike[str] | None = None, line: int | None = None) -> None:
        location = ":".join(str(part) for part in (path, line) if part is not None)
        super().__init__(f"{location}: {cause}" if location else cause)
        self.cause, self.path, self.line = cause, path, line


class LimitError(InputError):
    """The input, or the work that it requires, exceeds a limit that `docs/limits.md` states."""


class UnknownIdError(InputError):
    """A user id or an item id that the model does not contain."""


class LogicrecWarning(UserWarning):
    """Input that is valid, but probably does not mean what its author intended."""


def emit_warning(message: str) -> None:
    """Emit `message` as a `LogicrecWarning`."""
    warnings.warn(message, LogicrecWarning, stacklevel=3)


def emit_warnings(messages: Iterable[str]) -> None:
    """Emit each of `messages` as a `LogicrecWarning`."""
    for message in messages:
        warnings.warn(message, LogicrecWarning, stacklevel=3)


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return `"; did you mean X?"` for the entry of `valid_names` closest to `name`, or `""` if none is close."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid_names}
    matches = get_close_matches(name.lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[matches[0]]}?" if matches else ""
