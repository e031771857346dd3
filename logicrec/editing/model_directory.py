"""Reading and changing a model directory, including the records of its journal log."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

from logicrec.common.errors import InputError
from logicrec.model.model import Model, copy_model_facts, rebuild_model, replace_journal
from logicrec.model.persistence import EDITABLE_FILES, NothingToWriteError, read_model, write_model_files
from logicrec.storage.atomic_directory import read_consistently, replace_directory
from logicrec.storage.inventory import INVENTORY
from logicrec.storage.journal import Journal
from logicrec.storage.journal_log import read_log


def read_current_model(paths: Sequence[str | PathLike[str]], target: str | None = None) -> Model:
    """Return `read_model(paths, target)`, with the journal log applied if `paths` is a model directory."""
    if not paths or not (directory := Path(paths[0])).is_dir():
        return read_model(paths, target)
    return apply_journal(*read_consistently(directory, lambda: (read_model(paths, target), read_log(directory)[0])))


def apply_journal(model: Model, journal: Journal) -> Model:
    """Return `model` with the updates in `journal` that it lacks, without recounting; `model` itself if none."""
    if not journal.records or not model.kb.journal.find_missing(journal):
        return model
    from logicrec.editing.replay import replay_journal

    kb = copy_model_facts(model)
    editor = replay_journal(kb, journal, model.rating_predicates).editor
    return rebuild_model(model, kb) if editor.steps else replace_journal(model, kb.journal)


def change_model[Result](path: str | PathLike[str], change: Callable[[Model], tuple[Model, Result]]) -> Result:
    """Read the model directory `path`, apply `change` and write it back atomically, all under the writer lock.

    Args:
        path: The model directory.
        change: Returns the new model and a result. If it returns its argument as the model, nothing is written.

    Returns:
        The result of `change`.

    Raises:
        InputError: If `path` is not a readable model directory.
    """
    if not Path(path, INVENTORY).exists() and Path(path).is_dir():
        read_model([path])
    elif not Path(path).is_dir():
        raise InputError(
            "is not a model directory" if Path(path).exists() else "there is no such model directory", path
        )
    with suppress(NothingToWriteError), replace_directory(Path(path), EDITABLE_FILES) as staging:
        old_model = read_current_model([path])
        new_model, result = change(old_model)
        if new_model is old_model:
            raise NothingToWriteError
        write_model_files(staging, new_model)
    return result
