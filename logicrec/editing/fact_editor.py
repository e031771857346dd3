"""Modifying the facts of a knowledge base, with a log of the steps that lets fact files be changed in the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logicrec.common.arrays import Array, pack_pairs
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column, Symbols
from logicrec.logic.terms import Predicate
from logicrec.storage.journal import Key


def reencode_relations(
    relations: Mapping[Predicate, Relation], source: Symbols, target: Symbols
) -> dict[Predicate, Relation]:
    """Return `relations` with the symbol codes of `source` replaced by those of `target`.

    Only the constants that occur in `relations` are interned in `target`.
    """
    is_used = np.zeros(len(source), bool)
    for column in (
        column for relation in relations.values() for column in relation.columns if column.dtype == np.int32
    ):
        is_used[column] = True
    codes = np.zeros(len(source), np.int32)
    codes[is_used] = target.intern_all(source.to_constants(np.flatnonzero(is_used).astype(np.int32)))
    return {
        predicate: Relation(
            tuple(codes[column] if column.dtype == np.int32 else column for column in relation.columns),
            relation.probabilities,
            distinct=relation.distinct,
        )
        for predicate, relation in relations.items()
    }


class FactEditor:
    """Adds and removes facts of `kb` in place, and logs each step. `kb` must be a copy that no other code reads."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.kb = kb
        self.steps: list[tuple[Predicate, Relation, bool]] = []
        """Each change in order: the predicate, the facts, and True if they were added or False if removed."""
        self.records: dict[Key, Any] = {}
        """The journal values that state what was requested, including what the facts already satisfied."""
        self.notes: list[str] = []
        """Remarks for the summary."""

    def get_facts(self, predicate: Predicate) -> Relation:
        """Return the current facts of `predicate`, or an empty relation if it has none."""
        empty = Relation((np.zeros(0, np.int32),) * predicate.arity, None if predicate.arity else np.zeros(0))
        return self.kb.relations.get(predicate, empty)

    def add_types(self, predicate: Predicate, types: Sequence[str]) -> None:
        """Give `predicate` these argument types unless it has some, and an empty relation unless it has facts."""
        kb = self.kb
        kb.relations.setdefault(predicate, self.get_facts(predicate))
        if predicate not in kb.settings.types:
            kb.settings = replace(kb.settings, types={**kb.settings.types, predicate: tuple(types)})

    def select_by_prefix(self, predicate: Predicate, prefixes: Sequence[Column]) -> Relation:
        """Return the facts of `predicate` whose leading arguments equal a row of `prefixes`."""
        return self.get_facts(predicate).take_rows(self.match_prefixes(predicate, prefixes, len(prefixes[0]))[0])

    def match_prefixes(self, predicate: Predicate, prefixes: Sequence[Column], prefix_count: int) -> tuple[Array, ...]:
        """Find the facts of `predicate` whose leading arguments equal one of the `prefix_count` rows of `prefixes`.

        Returns:
            The indices of the matching facts, an integer key for each of them, and a key for each row of `prefixes`.
            Two keys are equal if and only if the compared arguments are. All keys are below the number of facts plus
            `prefix_count`.
        """
        stored = self.get_facts(predicate)
        rows = np.arange(len(stored))
        keys = np.zeros(len(rows) + prefix_count, np.int64)
        for stored_column, prefix_column in zip(stored.columns, prefixes, strict=False):
            stored_column, prefix_column = self._align_dtypes(stored_column[rows], prefix_column)
            is_candidate = np.isin(stored_column, prefix_column)
            rows, keys = rows[is_candidate], keys[np.append(is_candidate, np.ones(prefix_count, bool))]
            values = np.unique(np.concatenate((stored_column[is_candidate], prefix_column)), return_inverse=True)[1]
            keys = np.unique(pack_pairs(keys, values), return_inverse=True)[1]
        stored_keys, prefix_keys = keys[: len(rows)], keys[len(rows) :]
        is_match = np.isin(stored_keys, prefix_keys)
        return rows[is_match], stored_keys[is_match], prefix_keys

    def _align_dtypes(self, stored_column: Column, new_column: Column) -> tuple[Column, Column]:
        """Return both columns as symbol codes, or both as numbers of the same dtype."""
        if stored_column.dtype == new_column.dtype or not len(stored_column):
            return stored_column.astype(new_column.dtype, copy=False), new_column
        if np.int32 not in (stored_column.dtype, new_column.dtype):
            is_integral = stored_column.dtype.kind == "i" and (new_column == np.round(new_column)).all()
            return (
                (stored_column, new_column.astype(stored_column.dtype))
                if is_integral
                else (stored_column.astype(np.float64), new_column.astype(np.float64))
            )
        return self.kb.symbols.to_codes(stored_column), self.kb.symbols.to_codes(new_column)

    def remove_rows(self, predicate: Predicate, rows: Array) -> None:
        """Remove the facts of `predicate` that `rows`, a mask or an array of indices, selects."""
        stored = self.get_facts(predicate)
        is_retained = np.ones(len(stored), bool)
        is_retained[rows] = False
        if not is_retained.all():
            self.steps.append((predicate, stored.take_rows(~is_retained), False))
            self.kb.relations[predicate] = stored.take_rows(is_retained)

    def remove_by_prefix(self, predicate: Predicate, prefixes: Sequence[Column]) -> None:
        """Remove the facts of `predicate` whose leading arguments equal a row of `prefixes`."""
        self.remove_rows(predicate, self.match_prefixes(predicate, prefixes, len(prefixes[0]) if prefixes else 1)[0])

    def append_facts(self, predicate: Predicate, facts: Relation) -> None:
        """Append `facts` to those of `predicate`, without checking for duplicates."""
        if len(facts):
            stored = self.get_facts(predicate)
            pairs = list(map(self._align_dtypes, stored.columns, facts.columns))
            weights = np.concatenate((stored.weights, facts.weights))
            is_certain = bool(predicate.arity and (weights == 1).all())
            self.steps.append(
                (predicate, Relation(tuple(new_column for _, new_column in pairs), facts.probabilities), True)
            )
            self.kb.relations[predicate] = Relation(tuple(map(np.concatenate, pairs)), None if is_certain else weights)

    def upsert_facts(self, relations: Mapping[Predicate, Relation]) -> None:
        """Insert or replace the facts of `relations`. Each is stored once, with the probability of its last row."""
        for predicate, facts in relations.items():
            rows, stored_keys, new_keys = self.match_prefixes(predicate, facts.columns, len(facts))
            key_count = int(new_keys.max(initial=0)) + 1
            last_rows, stored_weights = np.full(key_count, -1), np.full(key_count, np.nan)
            np.maximum.at(last_rows, new_keys, np.arange(len(facts)))
            stored_weights[stored_keys] = self.get_facts(predicate).weights[rows]
            differs = (
                (stored_weights != facts.weights[last_rows]) | (np.bincount(stored_keys, minlength=key_count) > 1)
                if len(facts)
                else last_rows > 0
            )
            self.remove_rows(predicate, rows[differs[stored_keys]])
            self.append_facts(predicate, facts.take_rows(np.sort(last_rows[differs & (last_rows >= 0)])))

    def replace_by_prefix(self, predicate: Predicate, prefixes: Sequence[Column], facts: Relation) -> None:
        """Replace the facts of `predicate` that begin with a row of `prefixes` by `facts`, which may have duplicates.

        A stored fact that `facts` has as often and with the same probability stays, and causes no step.
        """
        outdated_rows = self.match_prefixes(predicate, prefixes, len(prefixes[0]))[0]
        rows, stored_keys, new_keys = self.match_prefixes(predicate, facts.columns, len(facts))
        key_count, stored_weights = int(new_keys.max(initial=0)) + 1, self.get_facts(predicate).weights[rows]
        is_equal = np.bincount(stored_keys, minlength=key_count) == np.bincount(new_keys, minlength=key_count)
        is_equal &= np.bincount(stored_keys, stored_weights, key_count) == np.bincount(
            new_keys, facts.weights, key_count
        )
        self.remove_rows(predicate, np.setdiff1d(outdated_rows, rows[is_equal[stored_keys]]))
        self.append_facts(predicate, facts.take_rows(~is_equal[new_keys]))

    def clear_facts(self, predicate: Predicate) -> None:
        """Remove all facts of `predicate`."""
        self.remove_rows(predicate, np.arange(len(self.get_facts(predicate))))

    def set_values(self, predicate: Predicate, facts: Relation, entity_position: int) -> None:
        """Replace all facts of `predicate` about the entities in column `entity_position` of `facts` by `facts`."""
        stored = self.get_facts(predicate)
        outdated = np.isin(self.kb.symbols.to_codes(stored.columns[entity_position]), facts.columns[entity_position])
        outdated[self.match_prefixes(predicate, facts.columns, len(facts))[0]] = False
        self.remove_rows(predicate, outdated)
        self.upsert_facts({predicate: facts})

    def format_summary(self) -> str:
        """Return one line with the number of facts added and removed for each predicate, followed by `notes`."""
        counts: dict[Predicate, list[int]] = {}
        for predicate, facts, is_added in self.steps:
            counts.setdefault(predicate, [0, 0])[not is_added] += len(facts)
        parts = [
            f"{predicate} "
            + " ".join(f"{sign}{count:,}" for sign, count in zip("+-", predicate_counts, strict=True) if count)
            for predicate, predicate_counts in counts.items()
        ]
        return "; ".join([", ".join(parts) or "no fact changed", *self.notes])
