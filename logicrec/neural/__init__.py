"""The logic-query model and neural predicates. Only this package's modules import torch; this file does not."""

from logicrec.common.errors import InputError

DEVICES = ("auto", "cpu", "cuda")


def check_device_name(name: str) -> None:
    """Raise `InputError` unless `name` is one of `DEVICES`."""
    if name not in DEVICES:
        raise InputError(f"device must be one of {', '.join(DEVICES)}, not {name!r}")
