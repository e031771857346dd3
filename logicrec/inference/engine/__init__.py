"""The set-at-a-time engine, which grounds rule bodies by joins."""

from logicrec.inference.engine.engine import Engine

__all__ = ["Engine"]
