"""Replaying a directory's journal on facts that were imported, loaded or learned from without all of its records."""

import math
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from logicrec.common.errors import LogicrecWarning
from logicrec.data.catalog import Catalog
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_exact_predicate
from logicrec.editing.description_updates import DescriptionUpdater
from logicrec.editing.erasure import UserRemoval, collect_ids, find_erased_users, purge_erased_records
from logicrec.editing.event_updates import EventUpdater
from logicrec.editing.fact_editor import FactEditor
from logicrec.editing.fact_updates import declare_types, replay_facts
from logicrec.editing.rating_updates import RatingUpdater
from logicrec.editing.record_kinds import EVENT, FACT, RATING, RATING_KINDS, TYPE, UPDATE_KINDS
from logicrec.editing.replacements import (
    define_replaced_predicates,
    get_replacement_versions,
    remove_voided_records,
    select_replaced_records,
)
from logicrec.logic.constants import decode_constant
from logicrec.logic.terms import Predicate
from logicrec.model.model import build_declared_catalog
from logicrec.storage.erasures import ADMISSION, ERASURE, find_erasure_versions, has_erasures
from logicrec.storage.journal import Journal, JournalRecord, Key, Records

Batch = list[tuple[Key, JournalRecord]]


class ReplayResult(NamedTuple):
    """The editor that holds the steps of a replay, and the number of updates that were replayed."""

    editor: FactEditor
    update_count: int
    """The number of records of updates that the facts lacked."""


def replay_journal(kb: KnowledgeBase, journal: Journal, rating_predicates: Iterable[Predicate] = ()) -> ReplayResult:
    """Merge `journal` into `kb.journal`, and apply the updates that were missing from it. `kb` changes in place.

    `rating_predicates` hold ratings although the settings may not declare it. The facts of erased users are not
    removed:
    call `remove_erased_users` or `erasure.remove_users` for that.
    """
    replayer, merged_journal = _Replayer(kb, rating_predicates), kb.journal.merge(journal)
    if (user_ids := _find_stale_users(kb, merged_journal)) and replayer.catalog.domains:
        removal = UserRemoval(kb, replayer.catalog, user_ids)
        replayer = _Replayer(kb, rating_predicates)
        replayer.editor.steps += removal.editor.steps
    applied_journal, kb.journal = kb.journal, remove_voided_records(merged_journal)
    define_replaced_predicates(replayer.editor)
    for key, record in kb.journal.select(TYPE):
        declare_types(replayer.editor, Predicate.parse(key.subject), record.value)
    if has_erasures(kb.journal) and replayer.catalog.domains:
        purge_erased_records(kb, replayer.catalog.user_type)
    missing = {
        key: record for key, record in applied_journal.find_missing(kb.journal).items() if key.kind in UPDATE_KINDS
    }
    applied_versions = get_replacement_versions(applied_journal)
    versions = {
        predicate: version
        for predicate, version in get_replacement_versions(kb.journal).items()
        if version > applied_versions.get(predicate, 0)
    }
    missing |= {key: kb.journal.records[key] for key, _ in select_replaced_records(kb.journal, versions)}
    for predicate in versions:
        replayer.clear_predicate(predicate)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LogicrecWarning)  # The update gave its warnings when it was made.
        for kind, subject, batch in _schedule_batches(kb, missing):
            replayer.apply_batch(kind, subject, batch)
    return ReplayResult(replayer.editor, len(missing) or len(versions))


def _find_stale_users(kb: KnowledgeBase, journal: Journal) -> list[str]:
    """Return the ids that `journal` has as admitted again, and whose facts in `kb` predate their erasure."""
    if not any(journal.select(ADMISSION)) or all(key.kind != ERASURE for key in kb.journal.find_missing(journal)):
        return []
    versions = find_erasure_versions(journal, collect_ids(kb))
    applied_versions = find_erasure_versions(kb.journal, versions)
    return sorted(
        user_id
        for user_id, version in versions.items()
        if max(kb.read_time, applied_versions.get(user_id, 0)) < version < math.inf
    )


def remove_erased_users(kb: KnowledgeBase, rating_predicates: Iterable[Predicate] = ()) -> int:
    """Remove from `kb`, in place, the facts of the users that its journal has as erased. Return how many had any."""
    if not (user_ids := find_erased_users(kb)) or not (catalog := _Replayer(kb, rating_predicates).catalog).domains:
        return 0
    return len(user_ids) - len(UserRemoval(kb, catalog, user_ids).absent_ids)


class _Replayer:
    """Applies batches of journal records to `kb`, in place."""

    def __init__(self, kb: KnowledgeBase, rating_predicates: Iterable[Predicate]) -> None:
        self.editor, self.rating_predicates = FactEditor(kb), list(rating_predicates)

    @cached_property
    def catalog(self) -> Catalog:
        return build_declared_catalog(self.editor.kb, self.rating_predicates)

    def clear_predicate(self, predicate: Predicate) -> None:
        """Remove the facts of `predicate`, which a feed has replaced, and its exact numbers."""
        _ = self.catalog  # Built first, so that the feed's numbers fall into the ranges of the removed facts.
        self.editor.clear_facts(predicate)
        self.editor.clear_facts(get_exact_predicate(predicate))

    def apply_batch(self, kind: str, subject: str, batch: Batch) -> None:
        """Apply the records `batch`, which share `kind` and `subject`.

        Records for a domain that the facts lack are skipped. They stay in the journal, and apply when the domain
        returns.
        """
        if kind == FACT:
            replay_facts(self.editor, Predicate.parse(subject), batch)
        elif kind in RATING_KINDS:
            for domain in self.catalog.domains.values():
                if str(domain.predicate) == subject:
                    updater = RatingUpdater(self.editor, self.catalog, domain)
                    if kind == EVENT:
                        EventUpdater(updater).replay_records(batch)
                    else:
                        (updater.replay_additions if kind == RATING else updater.replay_retractions)(batch)
        elif subject in self.catalog.domains or not subject:
            DescriptionUpdater(self.editor, self.catalog, self.catalog.domains.get(subject)).replay_records(kind, batch)


def _schedule_batches(kb: KnowledgeBase, missing: Records) -> Iterator[tuple[str, str, Batch]]:
    """Yield the `missing` records and each later one that may conflict with them, in batches by kind and subject.

    A batch costs one pass over a relation, so batches are as large as the order allows: only records that may conflict
    keep the order of their versions, and a new round starts where their kind changes.
    """
    if not missing:
        return
    rating_names = tuple({key.subject.rpartition("/")[0] for key in kb.journal.records if key.kind in RATING_KINDS})
    rounds: dict[tuple[str, ...], tuple[int, str]] = {}
    batches: dict[tuple[int, str, str], Batch] = {}
    for key, record in sorted(kb.journal.records.items(), key=lambda item: item[1].version):
        if key.kind not in UPDATE_KINDS:
            continue
        ids = key.arguments[: 2 if key.subject.startswith(rating_names) else 1]
        conflict_key = tuple(map(decode_constant, ids)) if key.kind == FACT else ids
        if key in missing or conflict_key in rounds:
            round_number, previous_kind = rounds.get(conflict_key, (0, key.kind))
            round_number += key.kind != previous_kind
            rounds[conflict_key] = round_number, key.kind
            batches.setdefault((round_number, key.kind, key.subject), []).append((key, record))
    for (_, kind, subject), batch in sorted(batches.items(), key=lambda item: item[0]):
        yield kind, subject, batch
