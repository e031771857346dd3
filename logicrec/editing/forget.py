"""Erasing users from models and directories of imported facts, and recording the erasure in their journals."""

import time
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from logicrec.common.errors import InputError, UnknownIdError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.editing.erasure import UserRemoval, remove_users
from logicrec.editing.fact_editor import FactEditor
from logicrec.editing.fact_files import change_facts, classify_directories
from logicrec.editing.model_directory import change_model
from logicrec.editing.steering import list_names
from logicrec.logic.terms import Rule
from logicrec.model.model import Model, build_declared_catalog, replace_journal
from logicrec.storage.erasures import record_erasures


def _list_user_ids(users: object) -> list[str]:
    """Return `users`, one id or several, as distinct strings. Raise `InputError` if there is none."""

    if not (ids := list(dict.fromkeys(list_names(users)))):
        raise InputError(f"users must hold at least one id; got {users!r}")
    return ids


def _format_unknown_users(users: Sequence[str]) -> str:
    """Return an error message that names up to five unknown `users`."""
    return f"there is no user {' or '.join(map(repr, users[:5]))}" + " or any of the others" * (len(users) > 5)


def erase_users(
    model: Model, users: object, timestamp: int | None = None, must_exist: bool = True
) -> tuple[Model, list[str]]:
    """Return `model` with `users`, one id or several, erased, and the lines of a report.

    With `must_exist`, raise `UnknownIdError` if the model names none of them.
    """
    ids = _list_user_ids(users)
    model, removal = remove_users(model, ids)
    if must_exist and not removal.is_effective:
        raise UnknownIdError(_format_unknown_users(ids))
    notes = removal.format_notes()
    if removal.is_effective and model.rule_scorer:
        notes.append(
            "counted again without them; the rules' weights were fitted with them, which `logicrec learn` undoes"
        )
    if removal.is_effective and model.scorer.list_networks():
        notes.append("the network's weights were trained on their ratings, and need `logicrec train` to lose them")
    return replace_journal(model, record_erasures(model.kb.journal, ids, timestamp)), notes


def forget(users: object, *directories: str | PathLike[str]) -> dict[str, list[str]]:
    """Erase users from saved models and imported facts. Later imports and learning runs keep them erased.

    Args:
        users: One user id, or several.
        *directories: Model directories and directories that `logicrec import` wrote.

    Returns:
        For each directory, lines that report what was removed and what remains.

    Raises:
        UnknownIdError: If no directory refers to any of `users`.
        InputError: If `users` or `directories` is empty, or a path is neither kind of directory.
    """
    if not directories:
        raise InputError("no directory was passed; pass model directories, directories of imported facts, or both")
    ids, timestamp, (fact_directories, model_directories) = (
        _list_user_ids(users),
        time.time_ns(),
        classify_directories(directories),
    )
    erasers = {str(path): partial(_erase_from_facts, path) for path in fact_directories}
    erasers |= {str(path): partial(_erase_from_model, path) for path in model_directories}
    report: dict[str, list[str]] = {}
    for name, erase in erasers.items():
        try:
            report[name] = erase(ids, timestamp, must_exist=not report)
        except UnknownIdError:
            continue
    if not report:
        raise UnknownIdError(f"{_format_unknown_users(ids)} in {' or '.join(erasers)}")
    # A directory that lacks the users records the erasure too, as a running import or learn may be about to add them.
    return {name: report.get(name) or erase(ids, timestamp, must_exist=False) for name, erase in erasers.items()}


def _erase_from_model(directory: Path, ids: Sequence[str], timestamp: int, must_exist: bool) -> list[str]:
    """Erase the users `ids` from the model in `directory`, delete its checkpoint, and return the report lines."""
    notes = change_model(directory, lambda model: erase_users(model, ids, timestamp, must_exist))
    if (checkpoint := Path(f"{directory.resolve()}.checkpoint")).is_file():
        checkpoint.unlink(missing_ok=True)
        notes.append(f"deleted {checkpoint}, which was trained on their ratings")
    return notes


def _erase_from_facts(directory: Path, ids: Sequence[str], timestamp: int, must_exist: bool) -> list[str]:
    """Erase the users `ids` from the fact files in `directory`, and return the report lines."""
    rules, notes = list[Rule](), list[str]()

    def erase_from_kb(kb: KnowledgeBase) -> FactEditor:
        removal = UserRemoval(kb, build_declared_catalog(kb), ids)
        if must_exist and not removal.is_effective:
            raise UnknownIdError(_format_unknown_users(ids))
        kb.journal = record_erasures(kb.journal, ids, timestamp)
        rules.extend(removal.rules)
        notes.extend([*removal.format_notes(), "your own tables are unchanged; later imports leave out their rows"])
        return removal.editor

    change_facts(directory, erase_from_kb, rules)
    return notes
