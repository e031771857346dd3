"""Recovering the updates of an imported directory or a model that was written without a journal.

Both have each updated fact at the end of its predicate's facts, and an imported directory has the facts of new
predicates in `updates.pl`. Neither keeps a trace of a retraction or an erasure.
"""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np

from logicrec.common.arrays import Array, Mask
from logicrec.common.errors import emit_warning
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.editing.description_updates import DescriptionUpdater
from logicrec.editing.erasure import UserMatcher
from logicrec.editing.fact_editor import FactEditor, reencode_relations
from logicrec.editing.fact_updates import make_fact_records
from logicrec.editing.rating_updates import RatingUpdater
from logicrec.importing.rating_scales import Scale
from logicrec.importing.ratings import Ratings
from logicrec.logic.declarations import DECLARATIONS
from logicrec.logic.terms import Predicate, Rule
from logicrec.model.id_references import collect_predicate_types
from logicrec.model.model import build_declared_catalog, copy_knowledge_base
from logicrec.model.privacy import MARK_KINDS
from logicrec.storage.journal import Journal, JournalRecord
from logicrec.storage.journal_file import SETTINGS, UPDATES
from logicrec.tables.table import EncodedColumn, format_count

_MAX_LISTED_IDS = 20


def recover_updates(directory: Path, new_kb: KnowledgeBase) -> tuple[Journal, list[str]]:
    """Return records for the updates in `directory` that `new_kb` lacks, and the lines that report on the rest."""
    # An import writes settings.pl last, and an update keeps the modification time of each file that it leaves alone.
    import_time = (directory / SETTINGS).stat().st_mtime_ns
    if not any(path.name == UPDATES or path.stat().st_mtime_ns > import_time for path in directory.glob("*.pl")):
        return Journal(), []
    recovery = _Recovery(KnowledgeBase.load(directory / SETTINGS), new_kb, ())
    if (directory / UPDATES).exists():
        updates = KnowledgeBase.load(directory / UPDATES)
        for predicate, facts in updates.relations.items():
            recovery.editor.records |= make_fact_records(updates.symbols, predicate, facts)
    journal = recovery.recover_appended_facts()
    lines = [f"{format_count(len(journal.records), 'updated row')} recovered from files that predate the journal"]
    return journal, lines + recovery.describe_missing_users()


def recover_model_updates(
    old_kb: KnowledgeBase, new_kb: KnowledgeBase, custom_rules: Iterable[Rule], rating_predicates: Iterable[Predicate]
) -> Journal:
    """Return records for the updates in a model's facts `old_kb` that `new_kb` lacks.

    Of the predicates without types, they cover those that `custom_rules` read, and those that `new_kb` does not define.
    """
    recovery, types = _Recovery(old_kb, new_kb, rating_predicates), collect_predicate_types(old_kb)
    read_predicates = {literal.predicate for rule in custom_rules for literal in rule.body}
    defined_predicates = {*new_kb.relations, *(rule.head.predicate for rule in new_kb.rules)} - read_predicates
    for predicate, facts in old_kb.relations.items():
        if not any(predicate in group for group in (types, defined_predicates, DECLARATIONS, MARK_KINDS)):
            facts = facts.take_rows(recovery.match_missing_rows(predicate))
            recovery.editor.records |= make_fact_records(old_kb.symbols, predicate, facts)
    journal = recovery.recover_appended_facts()
    # Constants are numbered as they arrive. A user who precedes a constant of `new_kb` and is absent from it was in
    # the tables and has been deleted there, so the rows are no update even if they are the last.
    is_shared = new_kb.symbols.find_codes(old_kb.symbols.constants) >= 0
    user_codes = recovery.catalog.users.codes
    is_deleted = ~is_shared[user_codes] & (user_codes < np.flatnonzero(is_shared).max(initial=0))
    deleted_ids = set(recovery.catalog.users.texts[is_deleted])
    matcher = UserMatcher(old_kb, recovery.catalog.user_type, deleted_ids)
    return journal.remove(key for key in journal.records if not deleted_ids.isdisjoint(matcher.find_record_users(key)))


def warn_of_unrecovered_changes(
    old_kb: KnowledgeBase, new_kb: KnowledgeBase, rating_predicates: Iterable[Predicate]
) -> None:
    """Warn if `new_kb` differs from a model's facts `old_kb`, as the difference may be a change without a record."""
    recovery, reverse = _Recovery(old_kb, new_kb, rating_predicates), _Recovery(new_kb, old_kb, ())
    missing_count, added_count = recovery.count_missing_facts(), reverse.count_missing_facts()
    if missing_count or added_count:
        message = (
            f"the replaced model predates the journal; the new one lacks {format_count(missing_count, 'fact')} of it"
            f" and has {added_count:,} more. If you ran `logicrec update` or `forget` on only that model, rerun it,"
            " and it will persist"
        )
        emit_warning("; ".join([message, *recovery.describe_missing_users()]))


class _Recovery:
    """Compares the facts `old_kb` of the directory with `new_kb`, and collects records in `editor.records`."""

    def __init__(self, old_kb: KnowledgeBase, new_kb: KnowledgeBase, rating_predicates: Iterable[Predicate]) -> None:
        self.editor, self.new_editor = FactEditor(old_kb), FactEditor(copy_knowledge_base(new_kb))
        self.rating_predicates = rating_predicates
        self.old_relations = reencode_relations(old_kb.relations, old_kb.symbols, self.new_editor.kb.symbols)

    @cached_property
    def catalog(self) -> Catalog:
        """The catalog of `rating_predicates` in the editor's knowledge base, as of the first access."""
        return build_declared_catalog(self.editor.kb, self.rating_predicates)

    def recover_appended_facts(self) -> Journal:
        """Add the records of appended ratings and descriptions, and return all records with the lowest version."""
        derived_predicates = {rule.head.predicate for rule in self.editor.kb.rules}
        for domain in self.catalog.domains.values():
            if domain.predicate not in derived_predicates:
                self._recover_ratings(domain)
            self._recover_descriptions(domain)
        if self.catalog.domains:
            self._recover_descriptions(None)
        return Journal({key: JournalRecord(1, value) for key, value in self.editor.records.items()})

    def match_missing_rows(self, predicate: Predicate) -> Mask:
        """Return a mask of the old facts of `predicate` that the new facts lack or give another probability."""
        is_missing = np.ones(len(self.editor.get_facts(predicate)), bool)
        is_missing[self._find_shared_rows(predicate)] = False
        return is_missing

    def count_missing_facts(self) -> int:
        """Return the number of facts of `old_relations` that `match_missing_rows` marks, declarations aside."""
        return sum(
            int(self.match_missing_rows(predicate).sum()) for predicate in self.old_relations.keys() - DECLARATIONS
        )

    def describe_missing_users(self) -> list[str]:
        """Return a line that names the users who may have been erased, or no line."""
        if not (user_ids := self._find_missing_users()):
            return []
        listed_ids = ", ".join(user_ids[:_MAX_LISTED_IDS]) + ", ..." * (len(user_ids) > _MAX_LISTED_IDS)
        return [
            f"those files have no record of erasures, and lacked {format_count(len(user_ids), 'user')} with older rows"
            f" in the tables: {listed_ids}. Run `logicrec forget` again for any that you erased"
        ]

    def _recover_ratings(self, domain: Domain) -> None:
        """Add a record for each rating of `domain` that an update appended to the old facts."""
        updater, symbols = RatingUpdater(self.editor, self.catalog, domain), self.editor.kb.symbols
        facts = self._find_appended_facts(domain.predicate)
        users, items = map(symbols.to_codes, facts.columns)
        times = updater.find_latest_times(users, items)
        ratings = Ratings(
            EncodedColumn.from_texts(symbols.to_texts(users)),
            EncodedColumn.from_texts(symbols.to_texts(items)),
            facts.weights,
            times,
            Scale(),
        )
        updater.record_ratings(ratings, ~np.isnan(times))

    def _recover_descriptions(self, domain: Domain | None) -> None:
        """Add records for the appended titles and attributes of the items of `domain`, or of users if it is None."""
        updater, symbols = DescriptionUpdater(self.editor, self.catalog, domain), self.editor.kb.symbols
        for attribute in (None, *updater.attributes.values()):
            predicate = attribute.predicate if attribute else updater.title_predicate
            facts = self.editor.get_facts(predicate)
            # A record replaces all values of an entity, so it needs those that the update left in their rows too.
            facts = facts.take_rows(np.isin(facts.columns[0], self._find_appended_facts(predicate).columns[0]))
            entity_ids, values = map(symbols.to_texts, facts.columns)
            updater.record_values(attribute, entity_ids, values, retracts=False)

    def _find_missing_users(self) -> list[str]:
        """Return the users whom the old facts lack, and who have a new rating before one that the old facts hold."""
        new_kb, user_ids = self.new_editor.kb, dict[str, None]()
        for domain in self.catalog.domains.values():
            if domain.predicate in self.old_relations and domain.predicate in new_kb.relations:
                facts = self.old_relations[domain.predicate]
                shared_rows = self.new_editor.match_prefixes(domain.predicate, facts.columns, len(facts))[0]
                users = new_kb.relations[domain.predicate].columns[0][: shared_rows.max(initial=0)]
                user_ids |= dict.fromkeys(new_kb.symbols.to_texts(np.unique(users)))
        return [user_id for user_id in user_ids if self.catalog.users.find_index(user_id) < 0]

    def _find_appended_facts(self, predicate: Predicate) -> Relation:
        """Return the old facts after the last one that the new facts share; none if they share none."""
        stored, shared_rows = self.editor.get_facts(predicate), self._find_shared_rows(predicate)
        return stored.take_rows(np.arange(shared_rows[-1] + 1 if len(shared_rows) else len(stored), len(stored)))

    def _find_shared_rows(self, predicate: Predicate) -> Array:
        """Return the indices of the old facts that the new facts hold with the same probability."""
        if (facts := self.old_relations.get(predicate)) is None:
            return np.zeros(0, np.int64)
        rows, new_keys, old_keys = self.new_editor.match_prefixes(predicate, facts.columns, len(facts))
        probabilities = np.full(int(old_keys.max(initial=0)) + 1, np.nan)
        probabilities[new_keys] = self.new_editor.get_facts(predicate).weights[rows]
        return np.flatnonzero(np.isclose(probabilities[old_keys], facts.weights))
