"""Removing users from a knowledge base, its journal and a model, all in memory."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from logicrec.common.errors import InputError
from logicrec.data.catalog import Catalog
from logicrec.data.event_log import EVENT_ARGUMENT_TYPES
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column, Symbols
from logicrec.editing.fact_editor import FactEditor, reencode_relations
from logicrec.editing.record_kinds import DESCRIPTION_KINDS, FACT, RATING_KINDS
from logicrec.logic.constants import QUOTED, decode_constant
from logicrec.logic.declarations import DECLARATIONS
from logicrec.logic.parsing import parse_rules
from logicrec.logic.terms import Predicate, Rule
from logicrec.model.active_rules import collect_registry_types
from logicrec.model.id_references import (
    Types,
    collect_predicate_types,
    has_id_reference,
    list_id_constants,
    match_referring_rows,
)
from logicrec.model.model import Model, copy_knowledge_base, rebuild_model
from logicrec.model.privacy import get_unfiltered_facts
from logicrec.model.rule_set import rewrite_rules
from logicrec.storage.erasures import find_erased_ids, find_erasure_versions, has_erasures
from logicrec.storage.journal import Key

_NON_ID_TYPES = ("a time", "a title", "a number", *EVENT_ARGUMENT_TYPES.values())


class UserMatcher:
    """Finds the facts, rules and journal records that name one of `user_ids`, by the argument types of `kb`."""

    def __init__(self, kb: KnowledgeBase, user_type: str, user_ids: Iterable[str], types: Types | None = None) -> None:
        self.user_type, self.types = user_type, {**collect_predicate_types(kb), **(types or {})}
        self.constants = {constant for user_id in user_ids for constant in list_id_constants(user_id)}
        ambiguous_ids = {
            user_id
            for predicate, relation in kb.relations.items()
            for argument_type, column in zip(self.types.get(predicate, ()), relation.columns, strict=False)
            if argument_type not in (user_type, *_NON_ID_TYPES)
            for user_id in self.find_ids(kb.symbols, column)
        }
        self.unambiguous_constants = self.constants.difference(*map(list_id_constants, ambiguous_ids))
        """The `constants` that no item or value shares, which denote the user even in an untyped argument."""

    def find_ids(self, symbols: Symbols, column: Column) -> set[str]:
        """Return the user ids that occur in `column`."""
        is_match = match_referring_rows(symbols, Relation((column,)), (self.user_type,), self.user_type, self.constants)
        return set(symbols.to_texts(np.unique(column[is_match])))

    def match_rows(self, symbols: Symbols, predicate: Predicate, relation: Relation) -> Column:
        """Return a mask of the rows of `relation` that name one of the users."""
        types = self.types.get(predicate)
        return match_referring_rows(
            symbols, relation, types, self.user_type, self.constants if types else self.unambiguous_constants
        )

    def match_rule(self, rule: Rule) -> bool:
        """Return whether `rule` names one of the users."""
        typed_only = {literal.predicate: self.types.get(literal.predicate, ()) for literal in (rule.head, *rule.body)}
        return has_id_reference(rule, typed_only, self.user_type, self.constants) or has_id_reference(
            rule, self.types, self.user_type, self.unambiguous_constants
        )

    def find_record_users(self, key: Key) -> Iterator[str]:
        """Yield the ids in the journal key `key` that stand for users."""
        if key.kind in RATING_KINDS or (key.kind in DESCRIPTION_KINDS and not key.subject):
            yield key.arguments[0]
        elif key.kind == FACT and not self.constants.isdisjoint(key.arguments):
            types = self.types.get(Predicate.parse(key.subject))
            for position, constant in enumerate(key.arguments):
                if types[position] == self.user_type if types else constant in self.unambiguous_constants:
                    yield decode_constant(constant)


class UserRemoval:
    """Removes the facts, rules and journal records that name `user_ids` from `kb`, in place."""

    def __init__(
        self, kb: KnowledgeBase, catalog: Catalog, user_ids: Sequence[str], types: Types | None = None
    ) -> None:
        if not catalog.domains:
            raise InputError("cannot determine the user type: the facts have no rating predicate")
        self.matcher = matcher = UserMatcher(kb, catalog.user_type, user_ids, types)
        self.editor, present_ids = FactEditor(kb), _purge_records(kb, matcher, dict.fromkeys(user_ids, math.inf))
        self.ambiguous_predicates: list[Predicate] = []
        for predicate, relation in list(kb.relations.items()):
            if predicate in DECLARATIONS:
                continue
            argument_types, is_match = matcher.types.get(predicate), matcher.match_rows(kb.symbols, predicate, relation)
            if (
                not argument_types
                and match_referring_rows(kb.symbols, relation, None, "", matcher.constants)[~is_match].any()
            ):
                self.ambiguous_predicates.append(predicate)
            for position, column in enumerate(relation.columns):
                if not argument_types or argument_types[position] == matcher.user_type:
                    present_ids |= matcher.find_ids(kb.symbols, column[is_match])
            self.editor.remove_rows(predicate, is_match)
        self.absent_ids = [user_id for user_id in user_ids if user_id not in present_ids]
        self._has_user = len(self.absent_ids) < len(user_ids)
        self.rules = list(filter(matcher.match_rule, kb.rules))
        kb.rules = [rule for rule in kb.rules if rule not in self.rules]
        self.remaining_clauses = [
            clause.text
            for clause in kb.general
            if not matcher.constants.isdisjoint(re.findall(rf"{QUOTED}|\d+\.\d+|\w+", clause.text))
        ]

    @property
    def is_effective(self) -> bool:
        """Whether any fact, rule or record was removed."""
        return bool(self._has_user or self.editor.steps or self.rules)

    def format_notes(self) -> list[str]:
        """Return a summary line, and then one line for each thing that was not removed."""
        rule_summary = f", and {len(self.rules)} rule(s) that named them" if self.rules else ""
        return [
            f"{self.editor.format_summary()}{rule_summary}",
            *(f"there were no facts of the user {user_id!r}; the erasure is recorded" for user_id in self.absent_ids),
            *(
                f"{predicate} holds this id too, but has no base/1 to say that it means the user; kept"
                for predicate in self.ambiguous_predicates
            ),
            *(
                f"remove this clause from the settings by hand, and learn again: {text}"
                for text in self.remaining_clauses
            ),
        ]


def remove_users(model: Model, user_ids: Sequence[str]) -> tuple[Model, UserRemoval]:
    """Return `model` without the users and with its relations counted again; `model` itself if it never names them."""
    kb, scorer, steering = copy_knowledge_base(model.kb), model.scorer, model.steering
    types = collect_registry_types(model.rule_scorer.registry) if model.rule_scorer else None
    removal = UserRemoval(kb, scorer.catalog, user_ids, types)
    learned_rules = scorer.rule_set.learned_rules if scorer.rule_set else []
    removal.rules += filter(removal.matcher.match_rule, (*learned_rules, *steering.rules))
    # The table of constants still holds the id of a user whose facts were all retracted.
    if not removal.is_effective and (kb.symbols.find_codes(removal.matcher.unambiguous_constants) < 0).all():
        return model, removal

    def filter_rule(rule: Rule, text: str) -> str:
        return "" if rule in removal.rules else text

    disabled_rules = tuple(
        text for text in steering.disabled_outlines if not removal.matcher.match_rule(*parse_rules(text))
    )
    steering = replace(
        steering, rule_text=rewrite_rules(steering.rule_text, filter_rule), disabled_outlines=disabled_rules
    )
    rule_set = scorer.rule_set.without_rules(removal.rules) if scorer.rule_set else None
    return rebuild_model(model, compact_symbols(kb), steering, recount=True, rule_set=rule_set), removal


def compact_symbols(kb: KnowledgeBase) -> KnowledgeBase:
    """Return `kb` with only the constants that its facts use, and so without a removed user's id or name."""
    symbols = Symbols()
    return replace(kb, symbols=symbols, relations=reencode_relations(kb.relations, kb.symbols, symbols))


def find_erased_users(kb: KnowledgeBase, rules: Iterable[Rule] = ()) -> list[str]:
    """Return the ids in `kb` and in `rules` that the journal of `kb` has as erased. An item may have such an id too."""
    kb = get_unfiltered_facts(kb)
    return sorted(find_erased_ids(kb.journal, collect_ids(kb, rules))) if has_erasures(kb.journal) else []


def collect_ids(kb: KnowledgeBase, rules: Iterable[Rule] = ()) -> set[str]:
    """Return the text of each constant in `kb` and in `rules` that may be an id."""
    literals = (literal for rule in (*kb.rules, *rules) for literal in (rule.head, *rule.body))
    constants = {*kb.symbols.constants, *(arg for literal in literals for arg in literal.args if isinstance(arg, str))}
    types = collect_predicate_types(kb)
    for predicate, relation in kb.relations.items():
        for position, column in enumerate(relation.columns):
            if column.dtype == np.int64 and (predicate not in types or types[predicate][position] not in _NON_ID_TYPES):
                constants.update(kb.symbols.to_constants(np.unique(column)))
    return set(map(decode_constant, constants))


def purge_erased_records(kb: KnowledgeBase, user_type: str) -> None:
    """Remove from `kb.journal` the records that an erasure has voided, which a merge may have brought back."""
    candidate_ids = {id_text for key in kb.journal.records for id_text in _list_record_ids(key)}
    if versions := find_erasure_versions(kb.journal, candidate_ids):
        _purge_records(kb, UserMatcher(kb, user_type, versions), versions)


def _list_record_ids(key: Key) -> Collection[str]:
    """Return the arguments of the journal `key` that may be user ids, regardless of types."""
    if key.kind == FACT:
        return list(map(decode_constant, key.arguments))
    return key.arguments[:1] if key.kind in (*RATING_KINDS, *DESCRIPTION_KINDS) else ()


def _purge_records(kb: KnowledgeBase, matcher: UserMatcher, versions: Mapping[str, float]) -> set[str]:
    """Remove each user's records below that user's entry in `versions`, and return the ids that had any."""
    matches = [
        (key, user_id)
        for key, record in kb.journal.records.items()
        for user_id in matcher.find_record_users(key)
        if record.version < versions.get(user_id, 0)
    ]
    kb.journal = kb.journal.remove(key for key, _ in matches)
    return {user_id for _, user_id in matches}
