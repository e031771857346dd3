"""The schema of `manifest.json`, and the migrations that convert older formats to the current one in memory.

To change the format, increase `FORMAT` and add the conversion from the previous format to `_MIGRATIONS`.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict, cast

from logicrec.common.errors import InputError

MANIFEST_FILE = "manifest.json"
FORMAT = 2
"""Format 1 has no journal. The number keeps a release that would drop the journal from changing a model."""


class NeuralEntry(TypedDict):
    """The manifest entry of a network. `config` and `training` have the fields of `Config` and `TrainingRecord`."""

    targets: list[str]
    """Domain names."""
    config: dict[str, Any]
    training: dict[str, Any]


class RuleEntry(TypedDict):
    """The manifest entry of a rule model. Predicates are written as `name/arity`."""

    targets: list[str]
    recursive: list[str]
    partial: bool
    min_support: int
    """The minimum support with which the saved statistics were computed."""
    networks: dict[str, NeuralEntry]
    """By predicate name, in the order of the subdirectories `network1`, `network2` and so on."""
    records: dict[str, dict[str, Any]]
    """The fields of each `RuleRecord`, by rule text."""


class Manifest(TypedDict):
    """The content of `manifest.json` in the current format. `kind` determines the type of `model`."""

    format: int
    written_by: str
    kind: str
    """`rules` or `neural`."""
    version: int
    """The highest version in the model's journal."""
    ratings: list[str]
    """The rating predicate of each domain of the catalog."""
    model: RuleEntry | NeuralEntry


def _migrate_format_1(manifest: dict[str, Any]) -> None:
    """Add what format 1 lacks. Its statistics and networks have a support of 1, whatever its settings declare."""
    entry, manifest["version"] = manifest["model"], 0
    if manifest["kind"] == "rules":
        entry.setdefault("min_support", 1)
    for network_entry in entry["networks"].values() if manifest["kind"] == "rules" else [entry]:
        network_entry["config"].setdefault("min_support", 1)


_MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _migrate_format_1}
"""Each converts a manifest of the format in its key to the next format, in place."""


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the model in `directory`, migrated to `FORMAT`. The file is not modified.

    Raises:
        InputError: If the manifest is missing, unreadable or damaged, or has a newer format.
    """
    path = directory / MANIFEST_FILE
    try:
        manifest = json.loads(path.read_bytes())
        if (saved_format := manifest["format"]) in range(1, FORMAT + 1):
            for source_format in range(saved_format, FORMAT):
                _MIGRATIONS[source_format](manifest)
            return cast(Manifest, manifest | {"format": FORMAT})
    except FileNotFoundError:
        cause = f"is not a model: it has no {MANIFEST_FILE}; `logicrec learn -o` writes one"
        raise InputError(cause, directory) from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"is damaged, cut short or edited: {error}", path) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path) from None
    is_newer = isinstance(saved_format, int) and saved_format > FORMAT
    advice = "upgrade logicrec to open it" if is_newer else "it is damaged"
    raise InputError(f"has format {saved_format!r}, and this logicrec reads formats 1 to {FORMAT}; {advice}", path)
