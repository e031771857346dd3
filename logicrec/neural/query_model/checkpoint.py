"""The state of a training run in one safetensors file, from which an interrupted run resumes."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from logicrec.common.errors import InputError, emit_warning
from logicrec.storage.atomic_directory import replace_file

TensorGroups = dict[str, dict[str, Tensor]]
_FINGERPRINT_KEY = "logicrec_checkpoint"


def flatten_groups(groups: TensorGroups) -> dict[str, Tensor]:
    """Return the tensors of `groups` as contiguous CPU tensors under the keys `group/name`."""
    return {
        f"{group}/{name}": tensor.cpu().contiguous()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }


def unflatten_groups(tensors: dict[str, Tensor]) -> TensorGroups:
    """Return copies of `tensors`, nested by their keys `group/name`. This is the inverse of `flatten_groups`."""
    groups = TensorGroups()
    for key, tensor in tensors.items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = tensor.clone()
    return groups


def write_checkpoint(path: Path, fingerprint: str, groups: TensorGroups, record: dict[str, Any]) -> None:
    """Atomically write the tensors of `groups` to `path`, with `fingerprint` and the training `record` as metadata."""
    with replace_file(path) as temporary:
        temporary.write_bytes(
            save(flatten_groups(groups), {_FINGERPRINT_KEY: fingerprint, "record": json.dumps(record)})
        )


def read_checkpoint(path: Path, fingerprint: str) -> tuple[TensorGroups, dict[str, Any]] | None:
    """Return the tensor groups and the training record at `path`, or `None` if there is no such file.

    A checkpoint with another `fingerprint` also gives `None`, with a warning.

    Raises:
        InputError: If the file is not a readable checkpoint.
    """
    if not path.exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata[_FINGERPRINT_KEY] != fingerprint:
                emit_warning(f"{path} was written for other data or settings; training restarts from epoch 1")
                return None
            keys = file.keys()
            return unflatten_groups({key: file.get_tensor(key) for key in keys}), json.loads(metadata["record"])
    except (SafetensorError, KeyError, ValueError, OSError):
        raise InputError(
            "this is not a readable logicrec checkpoint; move or delete it before training", path
        ) from None
