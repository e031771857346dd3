"""The input of an update: tables and fact files that are read once and can be applied to several knowledge bases."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np

from logicrec.common.arrays import Mask
from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.common.progress import log
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_time_predicate
from logicrec.data.relation import Relation
from logicrec.editing.cell_encoding import warn_of_similar_ids
from logicrec.editing.description_updates import DescriptionUpdater
from logicrec.editing.erasure import UserMatcher, collect_ids
from logicrec.editing.event_updates import EventUpdater
from logicrec.editing.fact_editor import FactEditor, reencode_relations
from logicrec.editing.fact_updates import apply_facts, declare_types, replace_facts
from logicrec.editing.feeds import Feed
from logicrec.editing.rating_updates import RatingUpdater
from logicrec.editing.record_kinds import REPLACEMENT
from logicrec.editing.replacements import get_record_predicate, remove_voided_records
from logicrec.importing.attributes import EntityDescriptions
from logicrec.importing.row_filters import build_exclusion_test
from logicrec.logic.declarations import DECLARATIONS
from logicrec.logic.settings import POSITIVE
from logicrec.logic.terms import Predicate
from logicrec.model.privacy import MARK_KINDS
from logicrec.storage.erasures import find_erased_ids, record_admissions
from logicrec.storage.journal import Key
from logicrec.tables.options import DEFAULT_OPTIONS, READER_FIELDS, ImportOptions
from logicrec.tables.reader import check_requested_columns, describe_missing_columns, read_tables
from logicrec.tables.table import EncodedColumn, Table, format_count


@dataclass
class ChangeSet:
    """The ratings, item and user descriptions, and facts that one update adds or removes, and its feeds."""

    ratings: dict[str, list[Table]] = field(default_factory=dict)
    """By domain name. The key "" stands for the only domain."""
    items: dict[str, list[Table]] = field(default_factory=dict)
    users: list[Table] = field(default_factory=list)
    facts: list[KnowledgeBase] = field(default_factory=list)
    retracts: bool = False
    options: ImportOptions = field(default_factory=ImportOptions)
    admitted_ids: list[str] = field(default_factory=list)
    """The ids of erased users whose rows updates and imports accept again."""
    timestamp: int = 0
    """The version of the update's records, which is the same in each directory that it is applied to."""
    feeds: list[Feed] = field(default_factory=list)

    @classmethod
    def from_sources(
        cls,
        ratings: Any = None,
        items: Any = None,
        users: Any = None,
        facts: Any = None,
        retract: bool = False,
        admit: Any = None,
        replace: Mapping[str, Any] | None = None,
        **reader_options: Any,
    ) -> Self:
        """Read the input of an update.

        Args:
            ratings: Tables of ratings, or a mapping from domain names to them, as for `import_tables`.
            items: Tables of item titles and attributes, in the same forms.
            users: Tables of user attributes.
            facts: `.pl` files or knowledge bases that hold only ground facts.
            retract: Whether to remove the rows instead of adding them.
            admit: One or more ids of erased users whose rows are accepted again.
            replace: By the name of a predicate or an attribute, the tables that hold all its facts.
            **reader_options: The column and format options of `import_tables`, such as `user_column`.

        Raises:
            InputError: If an option is unknown, a source cannot be read, or `facts` holds a rule or a setting.
        """
        if unknown := sorted(reader_options.keys() - READER_FIELDS):
            raise InputError(f"unknown update option {unknown[0]}{format_suggestion(unknown[0], READER_FIELDS)}")
        options = ImportOptions(**reader_options)
        if replace and (retract or not isinstance(replace, Mapping)):
            raise InputError("`replace` must map predicate names to tables, and cannot be combined with `retract`")

        def read_by_domain(sources: Any, label: str) -> dict[str, list[Table]]:
            sources_by_domain = sources if isinstance(sources, Mapping) else {"": sources}
            source_lists = {str(name): _to_list(domain_sources) for name, domain_sources in sources_by_domain.items()}
            return {
                name: read_tables(domain_sources, options, label)
                for name, domain_sources in source_lists.items()
                if domain_sources
            }

        tables = (
            read_by_domain(ratings, "ratings"),
            read_by_domain(items, "items"),
            read_by_domain(users, "users").get("", []),
        )
        admitted_ids = [admit] if isinstance(admit, str | int) else () if admit is None else admit
        fact_sets = list(map(_load_ground_facts, _to_list(facts)))
        feeds = [Feed.from_source(str(name), source, options) for name, source in (replace or {}).items()]
        return cls(*tables, fact_sets, retract, options, list(map(str, admitted_ids)), time.time_ns(), feeds)

    def apply_to(self, kb: KnowledgeBase, catalog: Catalog) -> FactEditor:
        """Modify `kb` and its journal in place, and return the editor that recorded the steps.

        `catalog` is the catalog of `kb` before the change.
        """
        editor = FactEditor(kb)
        if not self.feeds:
            self._check_named_columns()
        if admitted_ids := find_erased_ids(kb.journal, self.admitted_ids):
            kb.journal = record_admissions(kb.journal, admitted_ids, self.timestamp)
            editor.notes.append(f"admitted {format_count(len(admitted_ids), 'erased user')}")
        for name, tables in self.ratings.items():
            self._apply_ratings(RatingUpdater(editor, catalog, _resolve_domain(catalog, name)), tables)
        for name, tables in self.items.items():
            self._apply_descriptions(DescriptionUpdater(editor, catalog, _resolve_domain(catalog, name)), tables)
        if self.users:
            self._apply_descriptions(DescriptionUpdater(editor, catalog, None), self.users)
        for facts in self.facts:
            self._apply_facts(editor, catalog, facts)
        for feed in self.feeds:
            _apply_feed(editor, catalog, feed)
        if self.feeds:  # They are read only when they are applied.
            self._check_named_columns()
        # A repeated update gets a new version too, as it overrides an opposite one that another directory holds.
        kb.journal = remove_voided_records(kb.journal.append(editor.records, self.timestamp))
        return editor

    def _check_named_columns(self) -> None:
        """Warn of each column that `options` name and no table has. A job may reuse the flags of its import.

        Raises:
            InputError: If `--keep-rows` names it and there is a feed, all of whose rows would count.
        """
        feed_tables = [table for feed in self.feeds for table in feed.read_tables()]
        tables = [*chain(*self.ratings.values(), *self.items.values()), *self.users, *feed_tables]
        if feed_tables:
            check_requested_columns(tables, ImportOptions(keep_rows=self.options.keep_rows))
        for message in describe_missing_columns(tables, self.options) if tables else ():
            emit_warning(message)

    def _apply_ratings(self, updater: RatingUpdater, tables: list[Table]) -> None:
        """Add or retract the ratings or events in `tables` through `updater`, skipping rows of erased users."""
        ratings = updater.read_ratings(tables, self.options)
        _log_notes(ratings.notes)
        _log_notes(
            f"left out {format_count(count, 'row')} {reason}" for reason, count in ratings.skipped_counts.items()
        )
        events = ratings.events
        # A domain of plain ratings gets event types only from a log that has more than likes.
        if events is not None and not updater.domain.events and (self.retracts or events.match_role(POSITIVE).all()):
            events = None
        users, items = (
            (ratings.users, ratings.items) if events is None else (events.texts["user"], events.texts["item"])
        )
        is_kept = ~users.match_rows(find_erased_ids(updater.editor.kb.journal, users.values).__contains__)
        _note_skipped_rows(updater.editor, int((~is_kept).sum()))
        is_kept &= ~_match_excluded_items(updater.editor, items, DEFAULT_OPTIONS)  # `options` have been applied.
        item_ids = items.take(is_kept).get_used_values()
        warn_of_similar_ids(updater.catalog.users, users.take(is_kept).get_used_values(), "user")
        warn_of_similar_ids(updater.domain.items, item_ids, "item")
        if not is_kept.any():
            return
        if self.retracts:
            if events is None:
                updater.retract_ratings(ratings.take(is_kept))
            else:
                EventUpdater(updater).retract_events(events.take(is_kept))
            return
        has_undated_likes = len(ratings) and (ratings.times is None or np.isnan(ratings.times).any())
        if updater.catalog.repeats and has_undated_likes and (events is None or "order" not in events.texts):
            emit_warning(
                "purchases are distinguished by time; a row without one adds no event for an existing user-item pair"
            )
        if events is None:
            updater.add_ratings(ratings.take(is_kept))
        else:
            EventUpdater(updater).add_events(events.take(is_kept))
        if ratings.title_tables:
            title_updater = DescriptionUpdater(updater.editor, updater.catalog, updater.domain)
            titles = title_updater.read_descriptions(ratings.title_tables, DEFAULT_OPTIONS).titles
            title_updater.add_default_titles({item: titles[item] for item in item_ids if item in titles})

    def _apply_descriptions(self, updater: DescriptionUpdater, tables: list[Table]) -> None:
        """Set or retract the titles and attributes in `tables` through `updater`, skipping erased and excluded ids."""
        descriptions = updater.read_descriptions(tables, self.options)
        _log_notes(descriptions.notes)
        descriptions = _skip_entities(updater, descriptions, self.options)
        warn_of_similar_ids(updater.ids, [*descriptions.titles, *descriptions.get_undescribed_ids()], updater.role)
        updater.apply_descriptions(descriptions, self.retracts)

    def _apply_facts(self, editor: FactEditor, catalog: Catalog, facts: KnowledgeBase) -> None:
        """Add or retract `facts` through `editor`, skipping erased users. Warn of a probably misspelled predicate."""
        kb, relations = editor.kb, _skip_erased_facts(editor, catalog, facts)
        time_predicates = [get_time_predicate(domain.predicate) for domain in catalog.domains.values()]
        for predicate in relations.keys() - {*kb.relations, *kb.settings.types, *time_predicates}:
            hint = format_suggestion(str(predicate), map(str, kb.relations))
            emit_warning(f"there were no facts of {predicate} so far{hint}") if hint or self.retracts else None
        apply_facts(editor, relations, self.retracts)


def _apply_feed(editor: FactEditor, catalog: Catalog, feed: Feed) -> None:
    """Replace all facts of the predicate or attribute of `feed` through `editor`, skipping erased users."""
    entry = feed.find_attribute(editor.kb, catalog)
    predicate = entry[0].predicate if entry else feed.resolve_predicate(editor.kb, catalog)
    editor.records = {key: value for key, value in editor.records.items() if get_record_predicate(key) != predicate}
    editor.records[Key(REPLACEMENT, str(predicate))] = None
    if entry:
        updater = DescriptionUpdater(editor, catalog, entry[1])
        descriptions = updater.read_descriptions(feed.read_tables(), feed.options)
        descriptions = _skip_entities(updater, feed.select_attribute(descriptions, entry[0], updater.ids), feed.options)
        warn_of_similar_ids(updater.ids, descriptions.ids, updater.role)
        updater.replace_attribute(entry[0], descriptions)
        return
    facts = feed.read_facts(predicate, editor.kb.settings.types.get(predicate, ()), catalog)
    if predicate in facts.settings.types and predicate not in MARK_KINDS:
        declare_types(editor, predicate, facts.settings.types[predicate])
    replace_facts(editor, predicate, _skip_erased_facts(editor, catalog, facts)[predicate])


def _match_excluded_items(editor: FactEditor, items: EncodedColumn, options: ImportOptions) -> Mask:
    """Return a mask of the `items` that the import or `options` exclude, and add their number to the summary."""
    is_excluded = items.match_rows(build_exclusion_test(options, editor.kb.settings.options.get("excluded_items")))
    if is_excluded.any():
        editor.notes.append(f"left out {format_count(int(is_excluded.sum()), 'row')} of excluded items")
    return is_excluded


def _skip_entities(
    updater: DescriptionUpdater, descriptions: EntityDescriptions, options: ImportOptions
) -> EntityDescriptions:
    """Return `descriptions` without erased users, or without the items that the import or `options` exclude."""
    if updater.role == "user":
        skipped_ids = find_erased_ids(updater.editor.kb.journal, descriptions.ids)
        _note_skipped_rows(updater.editor, len(skipped_ids))
    else:
        ids = EncodedColumn.from_texts(descriptions.ids)
        skipped_ids = set(ids.take(_match_excluded_items(updater.editor, ids, options)).to_list())
    if skipped_ids:
        descriptions = descriptions.select_ids({*descriptions.ids} - skipped_ids)
        descriptions.titles = {key: title for key, title in descriptions.titles.items() if key not in skipped_ids}
    return descriptions


def _skip_erased_facts(editor: FactEditor, catalog: Catalog, facts: KnowledgeBase) -> dict[Predicate, Relation]:
    """Return the relations of `facts` under the symbol codes of `editor`, without the rows that name erased users."""
    kb, relations = editor.kb, dict(facts.relations)
    if erased_ids := find_erased_ids(kb.journal, collect_ids(facts)):
        matcher = UserMatcher(kb, catalog.user_type, erased_ids)
        for predicate, relation in facts.relations.items():
            relations[predicate] = relation.take_rows(~matcher.match_rows(facts.symbols, predicate, relation))
        _note_skipped_rows(editor, sum(map(len, facts.relations.values())) - sum(map(len, relations.values())))
    return reencode_relations(relations, facts.symbols, kb.symbols)


def _note_skipped_rows(editor: FactEditor, row_count: int) -> None:
    """Add to the summary of `editor` that `row_count` rows of erased users were skipped, if there were any."""
    if row_count:
        editor.notes.append(f"left out {format_count(row_count, 'row')} of erased users (--admit ID lifts an erasure)")


def _to_list(sources: Any) -> list[Any]:
    """Return `sources`, which is None, one source, or a list or tuple of them, as a list."""
    return [] if sources is None else list(sources) if isinstance(sources, list | tuple) else [sources]


def _log_notes(notes: Iterable[str]) -> None:
    """Log each of `notes` at info level."""
    for note in notes:
        log.info("%s", note)


def _load_ground_facts(source: Any) -> KnowledgeBase:
    """Return the knowledge base of `source`. Raise `InputError` if it holds a rule or a setting."""
    kb = source if isinstance(source, KnowledgeBase) else KnowledgeBase.load(source)
    for text in [*map(str, kb.rules), *(clause.text for clause in kb.general)]:
        cause = f"an update holds only ground facts; `logicrec steer --add` takes rules such as {text}"
        raise InputError(cause, *kb.source_locations.get(text, ()))
    for predicate in DECLARATIONS & kb.relations.keys():
        raise InputError(f"{predicate} is a setting, which an update cannot change", None if kb is source else source)
    return kb


def _resolve_domain(catalog: Catalog, name: str) -> Domain:
    """Return the domain `name` of `catalog`, or its only domain if `name` is empty."""
    if not name and len(catalog.domains) != 1:
        raise InputError(
            f"specify which domain a table is for, as DOMAIN=FILE; the domains are {', '.join(catalog.domains)}"
        )
    return catalog.get_domain(name or next(iter(catalog.domains)))
