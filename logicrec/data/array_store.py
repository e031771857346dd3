"""A knowledge base on disk: facts as NumPy arrays that can be memory-mapped, and the rest as ProbLog text."""

import json
import re
from contextvars import ContextVar
from os import PathLike
from pathlib import Path

import numpy as np

from logicrec.common.arrays import Array
from logicrec.common.errors import InputError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.problog_writer import format_knowledge_base
from logicrec.data.relation import Relation
from logicrec.data.symbols import Symbols
from logicrec.logic.declarations import apply_declaration, format_settings
from logicrec.logic.parsing import to_clause
from logicrec.logic.sandbox import check_no_file_loading
from logicrec.logic.term_parser import parse_term, split_statements
from logicrec.logic.terms import Predicate, Rule
from logicrec.storage.text_reader import read_text

_FORMAT = 1
_INDEX_FILE, _SYMBOLS_FILE, _CLAUSES_FILE, _SETTINGS_FILE = (
    "relations.json",
    "symbols.txt",
    "background.pl",
    "declarations.pl",
)
_MIN_MAPPED_BYTES = 1 << 16
"""Smaller arrays are read into memory, because each memory map keeps a file descriptor open."""
mmap_enabled: ContextVar[bool] = ContextVar("may_map", default=True)
"""Set to False by a long-lived reader: overwriting a mapped file would change its arrays, or crash the process."""


def write_knowledge(kb: KnowledgeBase, directory: str | PathLike[str]) -> None:
    """Write `kb` into `directory`, normally a subdirectory of the staging directory of `replace_directory`."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    entries = []
    for index, (predicate, relation) in enumerate(kb.relations.items()):
        is_uncertain = relation.probabilities is not None
        arrays = [*relation.columns, relation.weights] if is_uncertain else relation.columns
        for name, array in zip(_get_array_file_names(index, predicate), arrays, strict=False):
            np.save(directory / name, array, allow_pickle=False)
        metadata = {"rows": len(relation), "uncertain": is_uncertain, "distinct": bool(relation.distinct)}
        entries.append(predicate._asdict() | metadata)
    texts = {
        _INDEX_FILE: json.dumps({"format": _FORMAT, "symbols": len(kb.symbols), "relations": entries}, indent=1) + "\n",
        _SYMBOLS_FILE: "\n".join([*kb.symbols.constants, ""]),
        _CLAUSES_FILE: format_knowledge_base(KnowledgeBase(rules=kb.rules, general=kb.general)),
        _SETTINGS_FILE: format_settings(kb.settings),
    }
    for name, text in texts.items():
        (directory / name).write_bytes(text.encode())


def read_knowledge(directory: str | PathLike[str]) -> KnowledgeBase:
    """Return the knowledge base that `write_knowledge` wrote into `directory`; it is never `trusted`.

    Large columns are memory-mapped read-only.

    Raises:
        InputError: If a file is unreadable or damaged, has another format version, or has a clause that loads a file.
    """
    directory = Path(directory)
    try:
        index = json.loads((directory / _INDEX_FILE).read_bytes())
        if index["format"] != _FORMAT:
            raise InputError(
                f"has format {index['format']}; this logicrec reads format {_FORMAT}", directory / _INDEX_FILE
            )
        constants = (directory / _SYMBOLS_FILE).read_bytes().decode().split("\n")
        if constants.pop() or len(constants) != index["symbols"]:
            raise InputError(f"is damaged: expected {index['symbols']:,} constants", directory / _SYMBOLS_FILE)
        kb = KnowledgeBase(Symbols(constants))
        for position, entry in enumerate(index["relations"]):
            predicate = Predicate(entry["name"], entry["arity"])
            names = _get_array_file_names(position, predicate)
            columns = tuple(read_array(directory / name, entry["rows"]) for name in names[:-1])
            probabilities = read_array(directory / names[-1], entry["rows"]) if entry["uncertain"] else None
            kb.relations[predicate] = Relation(columns, probabilities, distinct=entry.get("distinct", False))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", error.filename or directory) from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"is damaged: {error}", directory) from None
    _read_programs(kb, directory)
    return kb


def _get_array_file_names(index: int, predicate: Predicate) -> list[str]:
    """Return the file names of the columns, then of the probabilities, of relation number `index`.

    The name of `predicate` in them is only for readability.
    """
    stem = f"{index}-{re.sub('[^a-zA-Z0-9_]', '', predicate.name)[:40]}"
    return [f"{stem}.{part}.npy" for part in (*range(predicate.arity), "p")]


def read_array(path: Path, expected_length: int | None = None) -> Array:
    """Load the one-dimensional numeric array at `path`, memory-mapped if it is large and `mmap_enabled` is set.

    Raises:
        InputError: If the file holds anything else, or its length is not `expected_length` (unless that is None).
    """
    try:
        is_mapped = mmap_enabled.get() and path.stat().st_size >= _MIN_MAPPED_BYTES
        array = np.load(path, mmap_mode="r" if is_mapped else None, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"is damaged: {error}", path) from None
    if getattr(array, "ndim", 0) != 1 or expected_length not in (None, len(array)) or array.dtype.kind not in "if":
        raise InputError(
            f"is damaged: expected {'a 1-D array of' if expected_length is None else f'{expected_length:,}'} numbers",
            path,
        )
    return np.asarray(array)


def _read_programs(kb: KnowledgeBase, directory: Path) -> None:
    """Add the declarations and the clauses stored in `directory` to `kb`."""
    for statement, location in split_statements(read_text(directory / _SETTINGS_FILE), str(directory / _SETTINGS_FILE)):
        apply_declaration(kb.settings, parse_term(statement, location), location)
    for statement, location in split_statements(read_text(directory / _CLAUSES_FILE), str(directory / _CLAUSES_FILE)):
        term = parse_term(statement, location)
        check_no_file_loading(term, location)
        clause = to_clause(term, location)
        if isinstance(clause, Rule):
            kb.rules.append(clause)
        else:
            kb.general.append(clause)
