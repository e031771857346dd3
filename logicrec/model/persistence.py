"""Reading and writing the model directory. `docs/model-format.md` describes its files."""

import json
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, cast

from logicrec import __version__
from logicrec.common.errors import InputError
from logicrec.data.array_store import read_knowledge, write_knowledge
from logicrec.data.catalog_index import read_index, write_index
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.logic.settings import Settings
from logicrec.logic.terms import Predicate
from logicrec.model.manifest import FORMAT, MANIFEST_FILE, Manifest, NeuralEntry, RuleEntry, read_manifest
from logicrec.model.model import Model
from logicrec.model.neural_scorer import NeuralScorer, attach_vetoes
from logicrec.model.privacy import PrivacyMark, filter_private_facts, get_unfiltered_facts
from logicrec.model.rule_scorer import RULES_FILE, STATISTICS_DIRECTORY, RuleScorer, build_rule_catalog
from logicrec.model.rule_set import RuleSet, Steering
from logicrec.model.steering_journal import reconcile_steering
from logicrec.model.text_model import read_text_model
from logicrec.relations.rule_record import RuleRecord
from logicrec.storage.atomic_directory import read_consistently, read_verified
from logicrec.storage.journal import Journal
from logicrec.storage.journal_file import Journals, read_journals, write_journals
from logicrec.storage.journal_log import read_log
from logicrec.storage.text_reader import read_text

CUSTOM_RULES_FILE, _STEERING_FILE = "own.pl", "steering.json"
_FACTS_DIRECTORY, _INDEX_DIRECTORY = "facts", "index"
_NO_STEERING: dict[str, Any] = {"off": [], "private": []}
EDITABLE_FILES = (RULES_FILE, CUSTOM_RULES_FILE)


class NothingToWriteError(Exception):
    """Raised inside `replace_directory` to leave the directory unchanged."""


class StoredState(NamedTuple):
    """The part of a model directory that a newly learned model inherits."""

    journal: Journal
    steering: Steering
    facts: KnowledgeBase
    """All facts of the model, private ones included."""


def write_model_files(staging: Path, model: Model) -> None:
    """Write all files of `model` into the empty directory `staging`."""
    kb, scorer, steering = model
    # The scorer is written first, because computing its statistics may intern constants.
    entry = scorer.write(staging)
    write_knowledge(get_unfiltered_facts(kb), staging / _FACTS_DIRECTORY)
    write_index(scorer.catalog, staging / _INDEX_DIRECTORY)
    write_journals(staging, Journals(kb.journal, steering.journal))
    manifest: Manifest = {
        "format": FORMAT,
        "written_by": f"logicrec {__version__}",
        "kind": scorer.kind,
        "version": max(kb.journal.version, steering.journal.version),
        "ratings": list(map(str, model.rating_predicates)),
        "model": cast(RuleEntry | NeuralEntry, entry),
    }
    _write_json(staging / MANIFEST_FILE, manifest)
    if steering.rule_text.strip():
        (staging / CUSTOM_RULES_FILE).write_bytes(steering.rule_text.encode())
    if steering.disabled_outlines or steering.private_marks:
        _write_json(
            staging / _STEERING_FILE,
            {"off": steering.disabled_outlines, "private": [mark._asdict() for mark in steering.private_marks]},
        )


def _write_json(path: Path, value: object) -> None:
    """Write `value` to `path` as indented UTF-8 JSON, not atomically."""
    path.write_bytes(json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n")


def read_model(paths: Sequence[str | PathLike[str]], target: str | None = None) -> Model:
    """Read a model, without the records of a journal log. Its networks are on the CPU.

    Args:
        paths: One model directory, or ProbLog files that together hold rules and their facts.
        target: For ProbLog files, a target predicate in addition to those that their settings declare.

    Raises:
        InputError: If a path is missing, the model is damaged or has a newer format, or no rule is for a target.
    """
    if not paths:
        raise InputError("no path was passed; pass a model directory, or files with rules and facts")
    if not Path(paths[0]).exists():
        raise InputError("there is no such model directory or file", paths[0])
    if not Path(paths[0]).is_dir():
        return read_text_model(paths, target)
    if len(paths) > 1:
        raise InputError(f"is a model directory, which cannot be combined with other paths; got {paths[1]}", paths[0])
    try:
        return read_verified(paths[0], _read_directory, editable=EDITABLE_FILES)
    except InputError:
        read_manifest(Path(paths[0]))  # A missing or newer manifest is the more useful error.
        raise


def _read_steering(directory: Path, journal: Journal, settings: Settings) -> Steering:
    """Read `own.pl` and `steering.json`, and add journal records for any manual edits of them."""
    rule_text = read_text(directory / CUSTOM_RULES_FILE) if (directory / CUSTOM_RULES_FILE).exists() else ""
    try:
        entry = (
            json.loads(read_text(directory / _STEERING_FILE)) if (directory / _STEERING_FILE).exists() else _NO_STEERING
        )
        disabled_outlines, private_marks = tuple(entry["off"]), tuple(PrivacyMark(**mark) for mark in entry["private"])
    except (ValueError, KeyError, TypeError) as error:
        cause = f"is damaged: {error}; restore it, or delete it and repeat the `logicrec steer` commands"
        raise InputError(cause, directory / _STEERING_FILE) from None
    rule_text += "\n" * (rule_text[-1:] not in "\n")
    return reconcile_steering(
        Steering(rule_text, disabled_outlines, private_marks, journal, settings.options.get("min_support"))
    )


def read_stored_state(path: str | PathLike[str]) -> StoredState:
    """Return what a model inherits from the directory `path`, whose other files may be damaged or absent."""
    directory = Path(path)

    def read_state() -> StoredState:
        journals = read_journals(directory)
        try:
            facts = (
                read_knowledge(directory / _FACTS_DIRECTORY)
                if (directory / _FACTS_DIRECTORY).exists()
                else KnowledgeBase()
            )
        except InputError as error:
            cause = f"{error.cause}; restore it from a backup, or discard the model's changes with --start-over"
            raise InputError(cause, error.path) from None
        journal = journals.facts.merge(read_log(directory)[0])
        return StoredState(journal, _read_steering(directory, journals.steering, facts.settings), facts)

    return read_consistently(directory, read_state)


def _read_directory(directory: Path) -> Model:
    """Read the model in `directory`, whose files the caller verifies against the inventory."""
    manifest, journals = read_manifest(directory), read_journals(directory)
    kb = replace(read_knowledge(directory / _FACTS_DIRECTORY), journal=journals.facts, read_time=0)
    steering = _read_steering(directory, journals.steering, kb.settings)
    kb = filter_private_facts(kb, steering.private_marks)
    ratings = list(map(Predicate.parse, manifest["ratings"]))
    catalog = build_rule_catalog(kb, ratings, read_index(directory / _INDEX_DIRECTORY, ratings))
    if manifest["kind"] == NeuralScorer.kind:
        network = NeuralScorer.read(directory, cast(NeuralEntry, manifest["model"]), catalog)
        return Model(kb, attach_vetoes(network, kb, steering), steering)
    entry = cast(RuleEntry, manifest["model"])
    rule_set = RuleSet(
        read_text(directory / RULES_FILE),
        tuple(map(Predicate.parse, entry["targets"])),
        {text: RuleRecord(**record) for text, record in entry["records"].items()},
        tuple(map(Predicate.parse, entry["recursive"])),
        entry["partial"],
        str(directory / RULES_FILE),
        steering,
    )
    networks = {
        name: NeuralScorer.read(directory / f"network{number}", network_entry, catalog)
        for number, (name, network_entry) in enumerate(entry["networks"].items(), 1)
    }
    statistics, support = read_knowledge(directory / STATISTICS_DIRECTORY).relations, entry["min_support"]
    scorer = RuleScorer.from_rule_set(kb, catalog, rule_set, statistics, networks, statistics_support=support)
    return Model(kb, scorer, steering)
