"""The inventory of a directory that logicrec wrote: the size and SHA-256 digest of each file.

It detects damaged files, and distinguishes logicrec's files from those that the user added or edited.
"""

import hashlib
import json
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from logicrec.common.errors import InputError
from logicrec.common.parallel import map_in_threads

INVENTORY = "inventory.json"
JOURNAL_LOG = "journal.log"
"""The one file of a model directory that grows in place, and so is not in the inventory."""
WORK_DIRECTORY_NAME = ".logicrec-writing"
_IGNORED_NAMES = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", WORK_DIRECTORY_NAME})
_ALWAYS_HASHED_BYTES = 4 << 20
"""A file up to this size is hashed on each verification; a larger one only if it is the most recently modified."""


def check_files(directory: Path, editable: Collection[str]) -> None:
    """Raise `InputError` if a file in the inventory is missing, truncated, or edited and not in `editable`."""
    entries = read_inventory(directory)
    for name in entries.keys() & set(editable):
        _check_not_truncated(directory / name, entries.pop(name)["size"])
    # The inventory is written last, so a file that was edited in place is newer than all the others.
    newest_name = max((INVENTORY, *entries), key=lambda name: _get_modification_time(directory / name))
    for name, entry in entries.items():
        if difference := _describe_difference(
            directory / name, entry, math.inf if name == newest_name else _ALWAYS_HASHED_BYTES
        ):
            raise InputError(f"{difference}; restore or rebuild the directory", directory / name)


def read_verified_file(directory: Path, name: str) -> bytes | None:
    """Return the content of the file `name`, checked against the inventory; None if the inventory does not list it."""
    if not (directory / INVENTORY).exists() or (entry := read_inventory(directory).get(name)) is None:
        return None
    if difference := _describe_difference(directory / name, entry, math.inf):
        raise InputError(difference, directory / name)
    return (directory / name).read_bytes()


def is_ignored_name(name: str) -> bool:
    """Return whether a directory entry belongs to the file system, a file manager or logicrec's own staging."""
    return name in _IGNORED_NAMES or name.startswith("._") or is_unmovable_name(name)


def is_unmovable_name(name: str) -> bool:
    """Return whether an entry is fsck's directory, or NFS's name for a deleted file that is still open."""
    return re.fullmatch(r"lost\+found|\.nfs[0-9a-fA-F]+", name) is not None


def read_inventory(directory: Path) -> dict[str, dict[str, Any]]:
    """Return the `size` and `sha256` of each file in the inventory of `directory`, by relative path.

    Raises:
        InputError: If the inventory is missing, unreadable or invalid.
    """
    if not os.path.isdir(directory):
        raise InputError("is not a directory" if os.path.exists(directory) else "no such directory", directory)
    try:
        files = json.loads((directory / INVENTORY).read_bytes())["logicrec_files"]
        return {name: {"size": int(entry["size"]), "sha256": entry["sha256"]} for name, entry in files.items()}
    except FileNotFoundError:
        raise InputError(f"was not written by logicrec: it has no {INVENTORY}", directory) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", directory / INVENTORY) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError("is damaged, or was not written by logicrec", directory / INVENTORY) from None


def _list_files(directory: Path) -> Iterator[str]:
    """Yield the relative path of each file under `directory` that is not ignored. A symbolic link counts as a file."""
    with os.scandir(directory) as entries:
        sorted_entries = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries)
    for name, is_directory in sorted_entries:
        if not is_ignored_name(name):
            yield from (
                (f"{name}/{relative_path}" for relative_path in _list_files(directory / name))
                if is_directory
                else [name]
            )


def _get_modification_time(path: Path) -> int:
    """Return the modification time of the file `path` in nanoseconds, or 0 if it is not a file."""
    return path.stat().st_mtime_ns if os.path.isfile(path) else 0


def _hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file `path`."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _describe_difference(path: Path, entry: dict[str, Any], max_hashed_bytes: float) -> str | None:
    """Return how the file `path` differs from its inventory `entry`, or None if it does not.

    A file larger than `max_hashed_bytes` is compared by size only.
    """
    if not os.path.isfile(path):
        return "is missing"
    size = path.stat().st_size
    if size != entry["size"]:
        return f"was {'truncated or ' * (size < entry['size'])}edited: it has {size:,} bytes, not {entry['size']:,}"
    return "was edited" if size <= max_hashed_bytes and _hash_file(path) != entry["sha256"] else None


def _check_not_truncated(path: Path, original_size: int) -> None:
    """Raise `InputError` if the editable program `path` is missing, empty, or has shrunk and ends within a comment.

    The parser cannot detect such damage, and it is unlikely to be an intended edit.
    """
    if os.path.isfile(path) and path.stat().st_size >= original_size:
        return
    if not os.path.isfile(path) or not (text := path.read_bytes()):
        state = "empty" if os.path.isfile(path) else "missing"
        raise InputError(f"is {state}; restore it, or add a comment line if it is meant to have no clauses", path)
    if text.rpartition(b"\n")[2].startswith(b"%"):
        raise InputError("was truncated within a comment; restore it, or add a final newline if you edited it", path)


def check_no_user_files(directory: Path, carried_files: Collection[str]) -> None:
    """Raise `InputError` if `directory` holds an edited `.pl` file or a file that logicrec did not write.

    The files named in `carried_files` are exempt.
    """
    if not directory.exists():
        return
    names = sorted(name for name in os.listdir(directory) if not is_ignored_name(name))
    inventory = read_inventory(directory) if INVENTORY in names else {}
    expected_names = {INVENTORY, JOURNAL_LOG, *inventory, *carried_files} if inventory else {INVENTORY}
    if unexpected_name := next(
        (name for name in (_list_files(directory) if inventory else names) if name not in expected_names), None
    ):
        cause = f"contains {unexpected_name}, which logicrec did not write; nothing was changed. Use an empty directory"
        raise InputError(cause, directory)
    for name, entry in inventory.items():
        path = directory / name
        if (
            path.suffix == ".pl"
            and name not in carried_files
            and path.exists()
            and _describe_difference(path, entry, math.inf)
        ):
            raise InputError("was edited, and would be overwritten. Move it, or use another output directory", path)


def find_user_entries(directory: Path) -> dict[str, dict[str, Any] | None]:
    """Return the files that the user edited in `directory`, each with its outdated entry, and added files with None."""
    inventory = read_inventory(directory)
    names = (name for name in _list_files(directory) if name != INVENTORY)
    return {
        name: inventory.get(name)
        for name in names
        if name not in inventory or _describe_difference(directory / name, inventory[name], math.inf)
    }


def _check_array_complete(path: Path) -> None:
    """Raise `OSError` if the `.npy` file `path` is truncated; NumPy ignores a failed write of its last buffer."""
    import numpy as np

    try:
        np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise OSError(f"{path.name} was only partly written; is the disk full?") from None


def write_inventory(directory: Path, user_entries: Mapping[str, dict[str, Any] | None]) -> None:
    """Write the inventory of `directory`. `user_entries`, from `find_user_entries`, override the computed entries."""
    files = {name: entry for name, entry in user_entries.items() if entry}
    names = [name for name in _list_files(directory) if name != INVENTORY and name not in user_entries]
    for name, digest in zip(names, map_in_threads(_hash_file, [directory / name for name in names]), strict=True):
        if name.endswith(".npy"):
            _check_array_complete(directory / name)
        files[name] = {"size": (directory / name).stat().st_size, "sha256": digest}
    (directory / INVENTORY).write_text(json.dumps({"logicrec_files": files}, indent=1) + "\n", encoding="utf-8")
