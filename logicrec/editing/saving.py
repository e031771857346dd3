"""Saving a model over a directory without losing the changes that the directory has recorded."""

from os import PathLike
from pathlib import Path

from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.editing.inheritance import inherit_at_commit
from logicrec.model.model import Model, rebuild_model
from logicrec.model.persistence import CUSTOM_RULES_FILE, StoredState, read_stored_state, write_model_files
from logicrec.model.privacy import filter_private_facts
from logicrec.model.rule_scorer import RULES_FILE
from logicrec.model.rule_set import Steering
from logicrec.storage.atomic_directory import replace_directory
from logicrec.storage.journal import Journal
from logicrec.storage.text_reader import read_text


def save_model(path: str | PathLike[str], model: Model, start_over: bool = False) -> None:
    """Write `model` to the directory `path` atomically, under its writer lock.

    The updates, erasures and steering that `path` has recorded and `model` lacks are applied first, unless
    `start_over` discards them.

    Raises:
        InputError: If `path` holds other files or edits that would be lost, or cannot be written.
    """
    rules_path, rule_set = Path(path, RULES_FILE), model.scorer.rule_set
    keeps_edits = rule_set is not None and rules_path.is_file() and read_text(rules_path) in rule_set.text
    if filter_private_facts(model.kb) is not model.kb:
        model = rebuild_model(model)
    with replace_directory(path, [RULES_FILE] * keeps_edits + [CUSTOM_RULES_FILE] * (not start_over)) as staging:
        stored = StoredState(Journal(), Steering(), KnowledgeBase()) if start_over else read_stored_state(path)
        write_model_files(staging, inherit_at_commit(model, stored))
