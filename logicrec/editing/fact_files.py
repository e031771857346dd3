"""Changing the fact files of an imported directory statement by statement, preserving manual edits and comments."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from logicrec.common.errors import InputError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.loader import Loader
from logicrec.data.problog_writer import format_fact_lines
from logicrec.editing.fact_editor import FactEditor
from logicrec.editing.replacements import define_replaced_predicates
from logicrec.logic.constants import COMMON_CANONICAL_TOKEN
from logicrec.logic.declarations import format_settings
from logicrec.logic.parsing import to_clause
from logicrec.logic.settings import Settings, SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import Predicate, Rule
from logicrec.model.manifest import MANIFEST_FILE
from logicrec.model.persistence import NothingToWriteError
from logicrec.model.rule_set import rewrite_statements
from logicrec.storage.atomic_directory import PathLike, read_consistently, replace_directory
from logicrec.storage.inventory import INVENTORY, is_ignored_name
from logicrec.storage.journal_file import SETTINGS, UPDATES, Journals, read_journals, write_journals
from logicrec.storage.text_reader import read_text

_PLAIN_FACT = re.compile(rf"(?:[\d.]++::)?+(\w++\((?:(?:{COMMON_CANONICAL_TOKEN}),)*+(?:{COMMON_CANONICAL_TOKEN})\))\.")


def classify_directories(paths: Iterable[PathLike]) -> tuple[list[Path], list[Path]]:
    """Split `paths` into imported fact directories and model directories, and return both lists.

    Raises:
        InputError: If a path is neither. All are checked before any is changed, so a typo leaves them all unchanged.
    """
    fact_directories, model_directories = [], []
    for path in dict.fromkeys(
        Path(argument).parent if Path(argument).name == SETTINGS else Path(argument) for argument in paths
    ):
        if not path.is_dir():
            raise InputError("is not a directory" if path.exists() else "there is no such directory", path)
        names = read_consistently(path, partial(os.listdir, path))
        if MANIFEST_FILE in names:
            model_directories.append(path)
        elif SETTINGS in names and INVENTORY in names:
            fact_directories.append(path)
        else:
            raise InputError("is neither a model nor a directory that `logicrec import` wrote", path)
    return fact_directories, model_directories


class _PathRecordingLoader(Loader[KnowledgeBase]):
    """A loader that collects in `paths` the real path of each file that it reads."""

    def __init__(self) -> None:
        super().__init__(KnowledgeBase())
        self.paths: list[Path] = []

    def read_file(self, path: PathLike) -> None:
        """Load the file at `path`, and append its real path to `paths`."""
        self.paths.append(Path(os.path.realpath(path)))
        super().read_file(path)


def change_facts(
    directory: Path, change: Callable[[KnowledgeBase], FactEditor], rules: list[Rule] | None = None
) -> FactEditor:
    """Apply `change` to the facts in `directory` under its writer lock, and rewrite the affected files atomically.

    Args:
        directory: A directory that `logicrec import` wrote.
        change: Modifies the loaded knowledge base in place, and returns its editor.
        rules: The rules to remove from the files. `change` may append to this list.

    Returns:
        The editor that `change` returned.

    Raises:
        InputError: If a fact or rule to remove is not in a `.pl` file of `directory`. Nothing is changed then.
    """
    root = directory.resolve()
    names = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file() or path.is_symlink()]
    with (
        suppress(NothingToWriteError),
        replace_directory(directory, [*names, UPDATES], preserve_user_files=True) as staging,
    ):
        loader = _PathRecordingLoader()
        loader.read_file(directory / SETTINGS)
        kb = loader.finish_loading()
        kb.journal = stored_journal = read_journals(directory).facts
        define_replaced_predicates(FactEditor(kb))
        stored_settings, editor = kb.settings, change(kb)
        if not editor.steps and not rules and kb.journal is stored_journal:
            raise NothingToWriteError
        editable_paths = dict.fromkeys(
            path for path in loader.paths if path.is_relative_to(root) and path.suffix != ".gz"
        )
        texts = {path.relative_to(root).as_posix(): read_text(path) for path in editable_paths}
        changed = _rewrite_files(dict(texts), editor, rules or [], directory)
        if declarations := _format_new_declarations(stored_settings, kb.settings):
            changed[SETTINGS] += f"\n% Declarations that `logicrec update` added.\n{declarations}"
        shutil.copytree(
            root, staging, symlinks=True, ignore=lambda _, names: [*filter(is_ignored_name, names)], dirs_exist_ok=True
        )
        for name, text in changed.items():
            if name not in texts and (staging / name).exists():
                raise InputError(f"is not consulted by {SETTINGS}, and would be overwritten", directory / name)
            if text != texts.get(name):
                (staging / name).write_bytes(text.encode())
        write_journals(staging, Journals(kb.journal))
    return editor


def _format_new_declarations(old_settings: Settings, new_settings: Settings) -> str:
    """Return the text of the declarations that only `new_settings` has."""
    old_lines = set(format_settings(old_settings).splitlines(keepends=True))
    return "".join(line for line in format_settings(new_settings).splitlines(keepends=True) if line not in old_lines)


def _rewrite_files(texts: dict[str, str], editor: FactEditor, rules: list[Rule], directory: Path) -> dict[str, str]:
    """Apply the steps of `editor` and the removal of `rules` to `texts`, the file contents by relative path."""
    symbols = editor.kb.symbols
    files_by_predicate = {predicate: _find_predicate_files(texts, predicate) for predicate, _, _ in editor.steps}
    for predicate, facts, is_added in editor.steps:
        lines = list(format_fact_lines(symbols, predicate, facts))
        if is_added:
            if not files_by_predicate[predicate]:
                files_by_predicate[predicate] = [UPDATES]
            if files_by_predicate[predicate][-1] not in texts:
                texts[UPDATES] = ""
                texts[SETTINGS] += f"\n% Facts that `logicrec update` added.\n:- consult('{UPDATES}').\n"
            file_name = files_by_predicate[predicate][-1]
            texts[file_name] += "\n" * (texts[file_name][-1:] not in "\n") + "".join(lines)
            continue
        pending_removals = Counter(_make_fact_key(line.rstrip()) for line in lines)
        for name in files_by_predicate[predicate]:
            texts[name] = rewrite_statements(
                texts[name], partial(_drop_pending_fact, pending_removals, predicate.name.strip("'"))
            )
        for fact in +pending_removals:
            cause = f"{fact} is not in a .pl file of this directory; nothing was changed. Remove it where it is stated"
            raise InputError(cause, directory)
    for rule in rules:
        location = editor.kb.source_locations.get(str(rule), SourceLocation())
        path = Path(location.path or "").resolve()
        if not path.is_relative_to(directory.resolve()):
            raise InputError(f"nothing was changed; first remove the rule {rule}", *location)
        name = path.relative_to(directory.resolve()).as_posix()
        texts[name] = rewrite_statements(texts[name], lambda text, rule=rule: text * (_parse_clause(text) != rule))  # type: ignore[misc]
    return texts


def _find_predicate_files(texts: dict[str, str], predicate: Predicate) -> list[str]:
    """Return the files in `texts` that may hold facts of `predicate`, settings first. New facts go to the last."""
    name = predicate.name.strip("'")
    fact_pattern = re.compile(rf"(?m)(?:^|::|\.\s)\s*'?{re.escape(name)}'?\s*[(.]")
    file_names = [file for file, text in texts.items() if name in text and fact_pattern.search(text)]
    return sorted(file_names, key=lambda file: file != SETTINGS)


def _parse_clause(statement: str) -> object:
    """Return the clause that the ProbLog text `statement` parses to, without a source location."""
    return to_clause(parse_term(statement, SourceLocation()), SourceLocation())


def _make_fact_key(statement: str) -> str | None:
    """Return the canonical text of the fact `statement` without its probability, or None if it is no fact.

    `5.0` becomes `5`, because a numeric column does not distinguish them.
    """
    if match := _PLAIN_FACT.fullmatch(statement):
        return match[1]
    clause = _parse_clause(statement)
    return re.sub(r"(?<=\d)\.0(?=[,)])", "", str(clause.head)) if isinstance(clause, Rule) and not clause.body else None


def _drop_pending_fact(pending_removals: Counter[str | None], predicate_name: str, statement: str) -> str:
    """Return "" and decrement its count if `statement` is in `pending_removals`; otherwise return `statement`."""
    if predicate_name not in statement or (key := _make_fact_key(statement)) not in pending_removals:
        return statement
    pending_removals[key] -= 1
    return ""
