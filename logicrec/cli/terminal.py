"""Escaping control characters, so that a terminal does not interpret users' text."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Return `text` with each control character except tab and newline replaced by its hexadecimal escape."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
