"""Private items, attributes and domains, which are filtered out of the facts that scoring and explanation read."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import NamedTuple

from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_exact_predicate, get_time_predicate
from logicrec.data.relation import Relation
from logicrec.inference.engine import Engine
from logicrec.logic.constants import decode_constant
from logicrec.logic.declarations import DECLARATIONS
from logicrec.logic.settings import Settings
from logicrec.logic.terms import Predicate
from logicrec.model.id_references import (
    collect_predicate_types,
    has_id_reference,
    list_id_constants,
    match_referring_rows,
)

MARK_KINDS = {
    Predicate("privateItem", 1): "item",
    Predicate("privateItem", 2): "item",
    Predicate("privateAttribute", 1): "attribute",
    Predicate("privateDomain", 1): "domain",
}


class PrivacyMark(NamedTuple):
    """A declaration that one item, attribute or domain is private. Its fields are keys in `steering.json`."""

    kind: str
    """`item`, `attribute` or `domain`."""
    name: str
    domain: str = ""
    """The domain of an item. If it is empty, the id is private in every domain."""

    def __str__(self) -> str:
        return f"{self.domain} {self.kind} {self.name}".lstrip()


@dataclass(eq=False)
class PublicFacts(KnowledgeBase):
    """A knowledge base without its private facts and rules. It keeps a reference to the unfiltered one."""

    unfiltered: KnowledgeBase = field(default_factory=KnowledgeBase, repr=False)
    private_predicates: frozenset[Predicate] = frozenset()
    private_items: Mapping[str, frozenset[str]] = field(default_factory=dict, repr=False)
    """The constants of the private items, by item type."""


def get_unfiltered_facts(kb: KnowledgeBase) -> KnowledgeBase:
    """Return `kb` with its private facts, which a model directory stores so that a mark can be removed later."""
    return kb.unfiltered if isinstance(kb, PublicFacts) else kb


def get_private_data(kb: KnowledgeBase) -> tuple[frozenset[Predicate], Mapping[str, frozenset[str]]]:
    """Return the predicates that were filtered out of `kb`, and the constants of its private items by item type."""
    return (kb.private_predicates, kb.private_items) if isinstance(kb, PublicFacts) else (frozenset(), {})


def find_settings_marks(kb: KnowledgeBase) -> list[PrivacyMark]:
    """Return the marks that `kb` declares or derives through `privateItem`, `privateAttribute` and `privateDomain`."""
    mark_predicates = [
        mark_predicate
        for mark_predicate in MARK_KINDS
        if mark_predicate in kb.relations or any(rule.head.predicate == mark_predicate for rule in kb.rules)
    ]
    return [
        PrivacyMark(MARK_KINDS[predicate], *reversed(row))
        for predicate in mark_predicates
        for row in zip(*map(kb.symbols.to_texts, Engine(kb).answers(predicate).columns), strict=True)
    ]


def find_dropped_marks(old_kb: KnowledgeBase, new_kb: KnowledgeBase) -> tuple[PrivacyMark, ...]:
    """Return the marks of the settings of `old_kb` that come from a fact or a rule which `new_kb` lacks."""
    rules = [rule for rule in old_kb.rules if rule.head.predicate not in MARK_KINDS or rule not in new_kb.rules]
    old_marks = find_settings_marks(replace(old_kb, rules=rules))
    new_marks = set(find_settings_marks(new_kb)) if old_marks else set()
    return tuple(mark for mark in old_marks if mark not in new_marks)


def filter_private_facts(kb: KnowledgeBase, marks: Iterable[PrivacyMark] = ()) -> KnowledgeBase:
    """Return `kb` without what its settings and `marks` declare private, and without what is derived from that.

    Returns:
        A `PublicFacts`, or `kb` itself if no mark applies.

    Raises:
        InputError: If a mark in the settings names no attribute or domain, or its predicate is misspelled.
    """
    marks = list(marks)
    if isinstance(kb, PublicFacts) and not marks:
        return kb
    kb = get_unfiltered_facts(kb)
    _reject_misspelled_marks(kb)
    if not (marks := [*find_settings_marks(kb), *(mark for mark in marks if _is_applicable(kb, mark))]):
        return kb
    types, private_items = collect_predicate_types(kb), _find_private_items(kb, marks)
    private_predicates = {
        predicate for mark in marks if mark.kind != "item" for predicate in _find_marked_predicates(kb, mark)
    }
    rules = [
        rule for rule in kb.rules if not any(has_id_reference(rule, types, *entry) for entry in private_items.items())
    ]
    general, removed, removed_count = kb.general, {*private_predicates, *MARK_KINDS}, -1
    while removed_count != len(removed):  # What is derived from private facts is private.
        removed_count = len(removed)
        rules = [rule for rule in rules if removed.isdisjoint(literal.predicate for literal in (rule.head, *rule.body))]
        general = [clause for clause in general if removed.isdisjoint(clause.defines | clause.reads)]
        defined_before = {rule.head.predicate for rule in kb.rules}.union(*(clause.defines for clause in kb.general))
        defined_after = {rule.head.predicate for rule in rules}.union(*(clause.defines for clause in general))
        removed |= defined_before - defined_after - kb.relations.keys()
    relations = {predicate: relation for predicate, relation in kb.relations.items() if predicate not in removed}
    for item_type, constants in private_items.items():
        for predicate in relations.keys() - DECLARATIONS:
            if (
                rows := match_referring_rows(
                    kb.symbols, relations[predicate], types.get(predicate), item_type, constants
                )
            ).any():
                relations[predicate] = relations[predicate].take_rows(~rows)
    filtered = replace(
        kb, relations=relations, rules=rules, general=general, settings=_filter_settings(kb.settings, removed)
    )
    field_values = {data_field.name: getattr(filtered, data_field.name) for data_field in fields(filtered)}
    return PublicFacts(
        **field_values,
        unfiltered=kb,
        private_predicates=frozenset(removed - MARK_KINDS.keys()),
        private_items=private_items,
    )


def _reject_misspelled_marks(kb: KnowledgeBase) -> None:
    """Raise `InputError` for an untyped predicate named almost like a mark: a typo must not expose data."""
    marks_by_name = {mark_predicate.name.lower(): mark_predicate for mark_predicate in MARK_KINDS}
    untyped_predicates = (
        {*kb.relations, *(rule.head.predicate for rule in kb.rules)} - MARK_KINDS.keys() - kb.settings.types.keys()
    )
    for predicate in sorted(untyped_predicates):
        for close_name in get_close_matches(predicate.name.lower(), marks_by_name, 1, cutoff=0.9):
            suggestion = " or ".join(
                str(mark_predicate)
                for mark_predicate in MARK_KINDS
                if mark_predicate.name == marks_by_name[close_name].name
            )
            raise InputError(
                f"{predicate} marks nothing as private; write {suggestion}, or declare it with base/1 if it is no mark"
            )


def _is_applicable(kb: KnowledgeBase, mark: PrivacyMark) -> bool:
    """Return whether the attribute or domain of the saved `mark` still exists in `kb`, and warn if not."""
    try:
        _resolve_attribute(kb, mark.name) if mark.kind == "attribute" else None
        _resolve_domain(kb, mark.domain or mark.name) if mark.kind == "domain" or mark.domain else None
    except InputError as error:
        emit_warning(f"the private {mark} has no effect: {error}")
        return False
    return True


def normalize_mark(kb: KnowledgeBase, mark: PrivacyMark) -> PrivacyMark:
    """Return `mark` with the canonical name of its attribute or domain in `kb`.

    Raises:
        InputError: If `mark` matches nothing, because a typo must not leave private data exposed.
    """
    if mark.kind == "attribute":
        return PrivacyMark("attribute", _resolve_attribute(kb, mark.name).name)
    if mark.kind == "domain":
        return PrivacyMark("domain", _resolve_domain(kb, mark.name))
    mark = mark._replace(domain=mark.domain and _resolve_item_type(kb, mark.domain))
    if not _find_private_items(kb, [mark], warns=False):
        raise InputError(f"there is no {mark}")
    return mark


def _find_rating_types(kb: KnowledgeBase) -> dict[Predicate, tuple[str, ...]]:
    """Return the predicates that may hold ratings, with their argument types."""
    settings = kb.settings
    binary = {predicate: types for predicate, types in settings.types.items() if predicate.arity == 2}
    declared = {
        predicate: binary[predicate] for predicate in (*settings.ratings, *settings.targets) if predicate in binary
    }
    user_types = {types[0] for types in declared.values()}
    if settings.ratings:
        return declared
    return {predicate: types for predicate, types in binary.items() if not user_types or types[0] in user_types}


def _resolve_domain(kb: KnowledgeBase, name: str) -> str:
    """Return the canonical name of a domain: its item type, or its predicate's name if that type is shared."""
    ratings = _find_rating_types(kb)
    item_types = [types[1] for types in ratings.values()]
    for predicate, (_, item_type) in ratings.items():
        if name in (item_type, predicate.name, str(predicate)):
            return item_type if name == item_type or item_types.count(item_type) == 1 else predicate.name
    raise InputError(
        f"there is no domain {name!r}{format_suggestion(name, item_types) or '; there are ' + ', '.join(item_types)}"
    )


def _resolve_item_type(kb: KnowledgeBase, domain: str) -> str:
    """Return the item type of the domain named `domain`."""
    name = _resolve_domain(kb, domain)
    return next((types[1] for predicate, types in _find_rating_types(kb).items() if predicate.name == name), name)


def _resolve_attribute(kb: KnowledgeBase, name: str) -> Predicate:
    """Return the predicate of the attribute `name`. Raise `InputError` if there is none, or if it holds ratings."""
    defined = [*kb.settings.types, *kb.relations, *(rule.head.predicate for rule in kb.rules)]
    candidates = [predicate for predicate in defined if predicate not in DECLARATIONS]
    attribute = next((predicate for predicate in candidates if name in (predicate.name, str(predicate))), None)
    if attribute is None:
        suffix_matches = [
            predicate.name for predicate in kb.settings.types if predicate.name.lower().endswith(name.lower())
        ]
        hint = (
            f"; did you mean {' or '.join(suffix_matches)}?"
            if suffix_matches
            else format_suggestion(name, [predicate.name for predicate in candidates])
        )
        raise InputError(f"there is no attribute {name!r}{hint}")
    if attribute in (*kb.settings.ratings, *kb.settings.targets):
        raise InputError(f"{attribute} holds ratings, so mark it as a domain")
    return attribute


def _find_marked_predicates(kb: KnowledgeBase, mark: PrivacyMark) -> Iterator[Predicate]:
    """Yield the predicates that an attribute mark or a domain mark makes private."""
    contexts = kb.settings.contexts
    if mark.kind == "attribute":
        attribute = _resolve_attribute(kb, mark.name)
        yield from {get_exact_predicate(attribute)} & kb.relations.keys()
        yield from (attribute, *(stored for stored, request in contexts.items() if request == attribute))
        return
    name = _resolve_domain(kb, mark.name)
    yield from (predicate for predicate, types in collect_predicate_types(kb).items() if name in types)
    for rating in (candidate for candidate in _find_rating_types(kb) if candidate.name == name):
        yield from (
            rating,
            get_time_predicate(rating),
            *(context for context in contexts if context.name.startswith(rating.name)),
        )


def _find_private_items(
    kb: KnowledgeBase, marks: Collection[PrivacyMark], warns: bool = True
) -> dict[str, frozenset[str]]:
    """Return the constants of the marked items that occur in `kb`, by item type. With `warns`, warn of others."""
    item_marks, types, private_items = (
        [mark for mark in marks if mark.kind == "item"],
        collect_predicate_types(kb),
        dict[str, frozenset[str]](),
    )
    item_types = {domain: _resolve_item_type(kb, domain) for domain in {mark.domain for mark in item_marks} - {""}}
    for item_type in dict.fromkeys(types[1] for types in _find_rating_types(kb).values()):
        item_ids = [mark.name for mark in item_marks if item_types.get(mark.domain, item_type) == item_type]
        constants, present = {constant for name in item_ids for constant in list_id_constants(name)}, set[str]()
        for predicate, relation in kb.relations.items() if constants else ():
            for column, argument_type in zip(relation.columns, types.get(predicate, ()), strict=False):
                if argument_type == item_type:
                    rows = match_referring_rows(kb.symbols, Relation((column,)), (item_type,), item_type, constants)
                    present.update(kb.symbols.to_constants(column[rows]))
        private_constants = frozenset(
            constant for symbol in present for constant in list_id_constants(decode_constant(symbol))
        )
        private_items |= {item_type: private_constants} if present else {}
    matched_ids = {
        decode_constant(constant) for type_constants in private_items.values() for constant in type_constants
    }
    if warns and (missing := [mark for mark in item_marks if mark.name not in matched_ids]):
        emit_warning(f"the private {missing[0]} occurs in no fact; check the id")
    return private_items


def _filter_settings(settings: Settings, removed: Collection[Predicate]) -> Settings:
    """Return `settings` without the declarations that mention a predicate in `removed`."""
    return replace(
        settings,
        targets=[predicate for predicate in settings.targets if predicate not in removed],
        ratings=[predicate for predicate in settings.ratings if predicate not in removed],
        types={predicate: types for predicate, types in settings.types.items() if predicate not in removed},
        modes=[mode for mode in settings.modes if mode.predicate not in removed],
        shapes=[
            rule
            for rule in settings.shapes
            if all(literal.predicate not in removed for literal in (rule.head, *rule.body))
        ],
        contexts={predicate: request for predicate, request in settings.contexts.items() if predicate not in removed},
        event_types={predicate: event for predicate, event in settings.event_types.items() if predicate not in removed},
    )
