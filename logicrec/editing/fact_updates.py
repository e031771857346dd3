"""Adding and retracting ground facts and their types, directly or from journal records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logicrec.data.id_unification import IdResolver, build_id_maps, get_argument_types, replace_codes
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column, Symbols
from logicrec.editing.fact_editor import FactEditor
from logicrec.editing.record_kinds import FACT, TYPE
from logicrec.logic.constants import decode_constant
from logicrec.logic.terms import Predicate
from logicrec.storage.journal import JournalRecord, Key


def apply_facts(editor: FactEditor, relations: Mapping[Predicate, Relation], retracts: bool = False) -> None:
    """Upsert the facts of `relations`, or with `retracts` remove them, and add their records to `editor.records`."""
    for predicate, facts in relations.items():
        facts = align_ids(editor, predicate, facts)
        editor.records |= make_fact_records(editor.kb.symbols, predicate, facts, retracts)
        if retracts:
            editor.remove_by_prefix(predicate, facts.columns)
        else:
            editor.upsert_facts({predicate: facts})


def replace_facts(editor: FactEditor, predicate: Predicate, facts: Relation) -> None:
    """Make `facts` the only facts of `predicate`, and add their records to `editor.records`."""
    facts, stored = (
        align_ids(editor, predicate, facts),
        editor.kb.relations.setdefault(predicate, editor.get_facts(predicate)),
    )
    editor.records |= make_fact_records(editor.kb.symbols, predicate, facts)
    retained_rows = editor.match_prefixes(predicate, facts.columns, len(facts))[0]
    editor.remove_rows(predicate, np.setdiff1d(np.arange(len(stored)), retained_rows))
    editor.upsert_facts({predicate: facts})


def make_fact_records(
    symbols: Symbols, predicate: Predicate, facts: Relation, retracts: bool = False
) -> dict[Key, Any]:
    """Return the key of each fact with its probability, or with None if it is retracted."""
    subject, rows = str(predicate), zip(facts.weights.tolist(), *map(symbols.to_constants, facts.columns), strict=True)
    return {Key(FACT, subject, tuple(arguments)): None if retracts else weight for weight, *arguments in rows}


def declare_types(editor: FactEditor, predicate: Predicate, types: Sequence[str]) -> None:
    """Give `predicate` these argument types unless it has some, and add their record to `editor.records`."""
    editor.records[Key(TYPE, str(predicate))] = list(types)
    editor.add_types(predicate, types)


def replay_facts(editor: FactEditor, predicate: Predicate, records: Sequence[tuple[Key, JournalRecord]]) -> None:
    """Apply records of the kind `FACT` whose subject is `predicate`. Of two that differ in quotes, the later holds."""
    records = list({tuple(map(decode_constant, key.arguments)): (key, record) for key, record in records}.values())
    constants = zip(*(key.arguments for key, _ in records), strict=True)
    stored_columns = editor.get_facts(predicate).columns
    columns = tuple(_encode_column(editor.kb.symbols, *pair) for pair in zip(constants, stored_columns, strict=True))
    facts = Relation(columns, np.array([record.value for _, record in records], np.float64))
    facts = align_ids(editor, predicate, facts)
    is_retracted = np.isnan(facts.weights)
    if is_retracted.any():
        editor.remove_by_prefix(predicate, facts.take_rows(is_retracted).columns)
    if not is_retracted.all():
        editor.upsert_facts({predicate: facts.take_rows(~is_retracted)})


def _encode_column(symbols: Symbols, constants: Sequence[str], stored_column: Column) -> Column:
    """Return `constants` as numbers if they and `stored_column` are all numbers, and otherwise as symbol codes."""
    if stored_column.dtype != np.int32:
        for dtype in (np.int64, np.float64):
            try:
                return np.array(constants, dtype)
            except (ValueError, OverflowError):
                continue
    return symbols.intern_all(constants)


def align_ids(editor: FactEditor, predicate: Predicate, facts: Relation) -> Relation:
    """Return `facts` with the stored spellings of ids in their typed arguments, for `editor` to state or retract.

    Stored facts that differ from one of `facts` only in quotes are removed through `editor`. So a retraction of
    `soldOut(5)` also removes `soldOut('5')`, and stating it does not make a second, independent fact.
    """
    kb, types = editor.kb, get_argument_types(editor.kb)
    if predicate in types:
        resolver = IdResolver(kb.symbols, build_id_maps(kb), types, [])
        facts = resolver.resolve_relations({predicate: facts}).get(predicate, facts)
    stored = editor.get_facts(predicate)
    pairs = [_merge_aliases(kb.symbols, *columns) for columns in zip(stored.columns, facts.columns, strict=True)]
    if any(merged is not column for (merged, _), column in zip(pairs, stored.columns, strict=True)):
        stored_columns, new_columns = zip(*pairs, strict=True)
        merged_editor = FactEditor(replace(kb, relations={predicate: Relation(stored_columns)}))
        alias_rows = merged_editor.match_prefixes(predicate, new_columns, len(facts))[0]
        identical_rows = editor.match_prefixes(predicate, facts.columns, len(facts))[0]
        editor.remove_rows(predicate, np.setdiff1d(alias_rows, identical_rows))
    return facts


def _merge_aliases(symbols: Symbols, stored: Column, new: Column) -> tuple[Column, Column]:
    """Return both columns with one code for each id text of `new`; unchanged if no text has two constants."""
    if not len(stored) or np.int32 not in (stored.dtype, new.dtype):
        return stored, new
    stored_codes, new_codes, replacements = symbols.to_codes(stored), symbols.to_codes(new), dict[int, int]()
    for codes in map(symbols.find_id_codes, symbols.to_texts(np.unique(new_codes))):
        replacements |= dict.fromkeys(codes[1:], codes[0])
    if not replacements:
        return stored, new
    aliases, targets = np.array(list(replacements.items()), np.int32).T
    return replace_codes(stored_codes, aliases, targets), replace_codes(new_codes, aliases, targets)
