"""Finding the facts and rules that refer to specific users or items. A user and an item may have the same id."""

from collections.abc import Collection, Mapping

import numpy as np

from logicrec.common.arrays import Mask
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_exact_predicate, get_time_predicate, get_title_predicate, is_exact_name
from logicrec.data.relation import Relation
from logicrec.data.symbols import Symbols
from logicrec.logic.constants import decode_number, encode_atom, encode_constant
from logicrec.logic.terms import Predicate, Rule
from logicrec.relations.registry import RelationRegistry

Types = Mapping[Predicate, tuple[str, ...]]


def collect_predicate_types(kb: KnowledgeBase) -> dict[Predicate, tuple[str, ...]]:
    """Return the argument types that `kb` declares, and those of its time, title and exact-number predicates."""
    declared = kb.settings.types
    times = {
        get_time_predicate(predicate): (*types, "a time")
        for predicate, types in declared.items()
        if predicate.arity == 2
    }
    titles = {
        get_title_predicate(entity_type): (entity_type, "a title")
        for types in declared.values()
        for entity_type in types
    }
    numbers = {
        get_exact_predicate(predicate): (types[0], "a number")
        for predicate, types in declared.items()
        if predicate.arity == 2
    }
    return {**times, **titles, **numbers, **declared}


def find_undeclared_contexts(registry: RelationRegistry) -> dict[str, Predicate]:
    """Return the untyped user predicates that custom rules or updates added, keyed by their context name in a request.

    For example, `userMood/2` has the key `mood`.
    """
    kb, prefix = registry.base_engine.kb, registry.catalog.user_type
    untyped = kb.relations.keys() - kb.settings.types.keys() - {get_title_predicate(prefix)}
    return {
        name[len(prefix)].lower() + name[len(prefix) + 1 :]: Predicate(name, arity)
        for name, arity in untyped
        if arity == 2 and name.startswith(prefix) and name[len(prefix) :][:1].isupper()
        if not is_exact_name(name)
    }


def list_id_constants(id_text: str) -> set[str]:
    """Return every ProbLog constant that can denote the id `id_text`: as an atom, a string or a number."""
    return {
        encode_constant(id_text),
        encode_atom(id_text),
        f'"{id_text}"',
        *([id_text] if decode_number(id_text) is not None else []),
    }


def match_referring_rows(
    symbols: Symbols, relation: Relation, types: tuple[str, ...] | None, id_type: str, constants: Collection[str]
) -> Mask:
    """Return a mask of the rows of `relation` that hold one of `constants` in an argument of the type `id_type`.

    `types` are the argument types of `relation`. If they are None, every argument that holds symbols is searched.
    """
    is_match = np.zeros(len(relation), bool)
    for position, column in enumerate(relation.columns):
        if types is None or types[position] == id_type:
            if column.dtype == np.int32:
                is_match |= np.isin(column, symbols.find_codes(constants))
            elif types is not None:
                is_match |= np.isin(column, [value for value in map(decode_number, constants) if value is not None])
    return is_match


def has_id_reference(rule: Rule, types: Types, id_type: str, constants: Collection[str]) -> bool:
    """Return whether `rule` has one of `constants` in an argument that is untyped, or `id_type` in `types`."""
    for literal in (rule.head, *rule.body):
        if literal.is_infix and literal.name not in ("=", "\\=", "==", "\\=="):
            continue
        argument_types = types.get(literal.predicate, (id_type,) * len(literal.args))
        if any(
            arg in constants and argument_type == id_type
            for arg, argument_type in zip(literal.args, argument_types, strict=False)
        ):
            return True
    return False
