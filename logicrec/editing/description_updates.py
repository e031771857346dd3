"""Setting and retracting the titles and attributes of items or users, from tables or from journal records."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from logicrec.common.arrays import Codes
from logicrec.common.errors import emit_warning, format_suggestion
from logicrec.data.attribute_values import extract_number
from logicrec.data.catalog import Attribute, Catalog, Domain
from logicrec.data.predicates import get_exact_predicate, get_title_predicate
from logicrec.data.relation import Relation
from logicrec.editing.cell_encoding import encode_ids, encode_values
from logicrec.editing.fact_editor import FactEditor
from logicrec.editing.record_kinds import ATTRIBUTE, ATTRIBUTE_RETRACTION, DEFAULT_TITLE, ENTITY
from logicrec.importing.attributes import EntityDescriptions, read_descriptions
from logicrec.importing.program_builder import to_camel_case
from logicrec.logic.constants import encode_atom
from logicrec.logic.terms import Predicate
from logicrec.storage.journal import JournalRecord, Key
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import EncodedColumn, Table


class DescriptionUpdater:
    """Changes the facts about the items of `domain`, or about the users if it is None, through `editor`."""

    def __init__(self, editor: FactEditor, catalog: Catalog, domain: Domain | None) -> None:
        self.editor, self.symbols = editor, editor.kb.symbols
        self.role, self.subject = ("item", domain.name) if domain else ("user", "")
        self.entity_type = domain.item_type if domain else catalog.user_type
        self.ids = domain.items if domain else catalog.users
        attributes = domain.attributes if domain else catalog.user_attributes
        self.attributes = {attribute.predicate.name.lower(): attribute for attribute in attributes}
        self.title_predicate = get_title_predicate(self.entity_type)

    def read_descriptions(self, tables: list[Table], options: ImportOptions) -> EntityDescriptions:
        """Read `tables` without binning their numbers."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* here has a rating")  # In an update, all ids may be new.
            return read_descriptions(
                tables, self.role, {*self.ids.texts} or {""}, replace(options, bins=0), self.subject
            )

    def apply_descriptions(self, descriptions: EntityDescriptions, retracts: bool) -> None:
        """Replace the values of each attribute that an entity has in `descriptions`, or with `retracts` remove them."""
        bare_ids = descriptions.get_undescribed_ids()
        self.editor.records |= {Key(ENTITY, self.subject, (entity_id,)): not retracts for entity_id in bare_ids}
        self.record_values(None, list(descriptions.titles), list(descriptions.titles.values()), retracts)
        # An entity that has no other fact exists through its title.
        new_ids = [] if retracts else [entity_id for entity_id in bare_ids if self.ids.find_index(entity_id) < 0]
        titles = {**descriptions.titles, **{entity_id: entity_id for entity_id in new_ids}}
        title_columns = (
            encode_ids(self.ids, EncodedColumn.from_texts(list(titles))),
            self.symbols.intern_all(map(encode_atom, titles.values())),
        )
        self._apply_facts(self.title_predicate, Relation(title_columns), 0, retracts)
        for number, (column_name, (entity_ids, values)) in enumerate(descriptions.attributes.items(), 1):
            if (attribute := self._find_attribute(column_name, number)) is None:
                continue
            self.record_values(attribute, entity_ids.to_list(), values.to_list(), retracts)
            columns = encode_ids(self.ids, entity_ids), encode_values(self.symbols, attribute.values, values)
            facts = Relation(columns[::-1] if attribute.entity_position else columns)
            self._apply_facts(attribute.predicate, facts, attribute.entity_position, retracts)
            self._apply_exact_values(get_exact_predicate(attribute.predicate), columns[0], values, retracts)
        if retracts:
            removed_codes = encode_ids(self.ids, EncodedColumn.from_texts(bare_ids))
            positions = {attribute.predicate: attribute.entity_position for attribute in self.attributes.values()}
            positions |= dict.fromkeys(map(get_exact_predicate, positions), 0)
            for predicate, position in {self.title_predicate: 0, **positions}.items():
                entity_codes = self.symbols.to_codes(self.editor.get_facts(predicate).columns[position])
                self.editor.remove_rows(predicate, np.isin(entity_codes, removed_codes))

    def replace_attribute(self, attribute: Attribute, descriptions: EntityDescriptions) -> None:
        """Make the values in `descriptions` the only ones of `attribute`, and of its exact numbers."""
        self.apply_descriptions(descriptions, retracts=False)
        listed_codes = encode_ids(self.ids, EncodedColumn.from_texts(descriptions.ids))
        positions = {attribute.predicate: attribute.entity_position, get_exact_predicate(attribute.predicate): 0}
        for predicate, position in positions.items():
            entity_codes = self.symbols.to_codes(self.editor.get_facts(predicate).columns[position])
            self.editor.remove_rows(predicate, ~np.isin(entity_codes, listed_codes))

    def add_default_titles(self, titles: Mapping[str, str]) -> None:
        """Give each entity in `titles` that has no title its entry. An order log's titles replace no other."""
        codes = encode_ids(self.ids, EncodedColumn.from_texts(list(titles)))
        is_untitled = ~np.isin(codes, self.symbols.to_codes(self.editor.get_facts(self.title_predicate).columns[0]))
        new_titles = dict(compress(titles.items(), is_untitled))
        self.editor.records |= {Key(DEFAULT_TITLE, self.subject, (key,)): title for key, title in new_titles.items()}
        title_codes = self.symbols.intern_all(map(encode_atom, new_titles.values()))
        self.editor.append_facts(self.title_predicate, Relation((codes[is_untitled], title_codes)))

    def record_values(
        self, attribute: Attribute | None, entity_ids: list[str], values: list[str], retracts: bool
    ) -> None:
        """Add to `editor.records` the pairs of an id and a value of `attribute`, or of the title if it is None."""
        name = attribute.predicate.name if attribute else None
        for entity_id, value in zip(entity_ids, values, strict=True):
            if retracts:
                self.editor.records[Key(ATTRIBUTE_RETRACTION, self.subject, (entity_id, name, value))] = None
            else:
                self.editor.records.setdefault(Key(ATTRIBUTE, self.subject, (entity_id, name)), []).append(value)

    def replay_records(self, kind: str, records: Sequence[tuple[Key, JournalRecord]]) -> None:
        """Apply records of one of the `DESCRIPTION_KINDS`."""
        if kind == DEFAULT_TITLE:
            self.add_default_titles({key.arguments[0]: record.value for key, record in records})
            return
        if kind == ENTITY:
            for exists in (True, False):
                entity_ids = [key.arguments[0] for key, record in records if record.value == exists]
                self.apply_descriptions(EntityDescriptions(entity_ids), retracts=not exists)
            return
        pairs_by_name: dict[str | None, list[tuple[str, str]]] = {}
        for key, record in records:
            entity_id, name, *retracted_values = key.arguments
            pairs_by_name.setdefault(name, []).extend((entity_id, value) for value in retracted_values or record.value)
        descriptions = EntityDescriptions(titles=dict(pairs_by_name.get(None, ())))
        for name, pairs in pairs_by_name.items():
            if name is not None:
                entity_column, value_column = zip(*pairs, strict=True)
                descriptions.attributes[name] = (
                    EncodedColumn.from_texts(entity_column),
                    EncodedColumn.from_texts(value_column),
                )
        self.apply_descriptions(descriptions, retracts=kind == ATTRIBUTE_RETRACTION)

    def _find_attribute(self, column_name: str, column_number: int) -> Attribute | None:
        """Return the attribute that the import would map the column to. If there is none, warn and return None."""
        name = (to_camel_case(column_name) or f"attribute{column_number}").lower()
        if (attribute := self.attributes.get(self.entity_type.lower() + name) or self.attributes.get(name)) is None:
            hint = format_suggestion(column_name, [attribute.name for attribute in self.attributes.values()])
            emit_warning(f"left out the column {column_name!r}, which is no attribute of a {self.entity_type}{hint}")
        return attribute

    def _apply_exact_values(
        self, predicate: Predicate, entity_codes: Codes, values: EncodedColumn, retracts: bool
    ) -> None:
        """Keep the numbers of a binned attribute current. A value that is no number makes the stored one obsolete."""
        if predicate in self.editor.kb.relations:
            numbers = values.map_values(lambda text: extract_number(text) or "")
            is_number = numbers.get_nonempty_mask()
            self.editor.remove_by_prefix(predicate, (entity_codes[~is_number],))
            number_codes = self.symbols.intern_all(numbers.take(is_number).to_list())
            self._apply_facts(predicate, Relation((entity_codes[is_number], number_codes)), 0, retracts)

    def _apply_facts(self, predicate: Predicate, facts: Relation, entity_position: int, retracts: bool) -> None:
        """Set `facts` as the only values of their entities in column `entity_position`, or retract them."""
        if retracts:
            self.editor.remove_by_prefix(predicate, facts.columns)
        elif len(facts):
            self.editor.set_values(predicate, facts, entity_position)
