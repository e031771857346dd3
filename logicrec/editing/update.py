"""Applying an update to a model in memory, or to saved models and imported facts. See `docs/live-data.md`."""

from os import PathLike
from typing import Any

from logicrec.common.errors import InputError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.editing.change_set import ChangeSet
from logicrec.editing.fact_editor import FactEditor
from logicrec.editing.fact_files import change_facts, classify_directories
from logicrec.editing.model_directory import change_model
from logicrec.model.model import (
    Model,
    build_declared_catalog,
    build_public_catalog,
    copy_model_facts,
    rebuild_model,
    replace_journal,
)
from logicrec.model.privacy import get_private_data


def apply_update(model: Model, change: ChangeSet, refresh: bool) -> tuple[Model, FactEditor]:
    """Return `model` with `change` applied, and the editor that recorded the steps.

    With `refresh`, the derived relations are recomputed. If nothing changes, the result holds `model` itself.
    """
    kb = copy_model_facts(model)
    ratings, predicates = model.rating_predicates, set(kb.relations)
    ratings += [predicate for predicate in kb.settings.targets if predicate in get_private_data(model.kb)[0]]
    editor = change.apply_to(kb, build_public_catalog(kb, ratings))
    if editor.steps or refresh or kb.relations.keys() != predicates:
        return rebuild_model(model, kb, recount=refresh), editor
    return model if kb.journal is model.kb.journal else replace_journal(model, kb.journal), editor


def update(*directories: str | PathLike[str], refresh: bool = False, **sources: Any) -> dict[str, str]:
    """Add or retract ratings, descriptions and facts in saved models and imported facts.

    Each directory changes atomically, under its writer lock.

    Args:
        *directories: Model directories and directories that `logicrec import` wrote.
        refresh: Whether to recompute the derived relations of the models.
        **sources: `ratings`, `items`, `users`, `facts`, `replace`, `retract`, `admit` and table options, as for
            `Recommender.updated`.

    Returns:
        For each directory, a one-line summary of what changed.

    Raises:
        InputError: If `directories` is empty, a path is neither kind of directory, or a source is invalid.
    """
    if not directories:
        raise InputError("no directory was passed; pass model directories, directories of imported facts, or both")
    (fact_directories, model_directories), change, report = (
        classify_directories(directories),
        ChangeSet.from_sources(**sources),
        {},
    )

    def update_facts(kb: KnowledgeBase) -> FactEditor:
        return change.apply_to(kb, build_declared_catalog(kb))

    def update_model(model: Model) -> tuple[Model, str]:
        new_model, editor = apply_update(model, change, refresh)
        return new_model, editor.format_summary() + "; counted again" * refresh

    for directory in fact_directories:
        report[str(directory)] = change_facts(directory, update_facts).format_summary()
    for directory in model_directories:
        report[str(directory)] = change_model(directory, update_model)
    return report
