"""Unification of the constants for an id: `23310`, `'23310'` and `"23310"` are one user or item in a model.

The engine compares constants as ProbLog does. So the program is rewritten to the constant that the ratings use, and an
export means the same in stock ProbLog. An argument holds ids if `base/1` says so, or if a clause connects it to one
that does. Other arguments keep ProbLog's distinction, so the title `'1984'` stays distinct from the item `1984`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from logicrec.data.catalog import Catalog, IdMap
from logicrec.data.catalog_builder import get_id_columns
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import GENERIC_TITLE, get_time_predicate, get_title_predicate
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column, Symbols
from logicrec.logic.constants import decode_constant, encode_constant
from logicrec.logic.data_flow import Clause, DataFlow, FixedTag, Node, Usage
from logicrec.logic.declarations import DECLARATIONS
from logicrec.logic.terms import GeneralClause, Predicate, Rule

Types = Mapping[Predicate, Sequence[str | None]]
"""The type of each argument, or `None` where it is unknown. Arguments past the listed ones hold no ids."""
_DECLARED_VALUE, _UNTYPED_ID = object(), object()
"""Data-flow tags: a class with a declared non-id type; an untyped class in which a clause has an existing id."""


class UnknownId(NamedTuple):
    """An id that a clause or a fact uses, and that is not among the ids of `id_type`."""

    id_type: str
    text: str


class IdResolver:
    """Rewrites the ids in `clauses`, and in the facts that they read, to the constants in `id_maps` (by id type)."""

    def __init__(self, symbols: Symbols, id_maps: Mapping[str, IdMap], types: Types, clauses: Sequence[Clause]) -> None:
        self._symbols, self._id_maps, self._types = symbols, id_maps, types
        self._flow = flow = DataFlow(clauses, self._get_node)
        for type_name in {type_name for argument_types in types.values() for type_name in argument_types} - {None}:
            flow.add_tag(("type", type_name), _DECLARED_VALUE)
        for symbol, node, _ in flow.occurrences:
            is_untyped = type(node) is tuple and flow.get_tags(node) <= {Usage.ARITHMETIC, Usage.STRUCTURE}
            if is_untyped and self._find_id_constant(symbol, id_maps):
                flow.add_tag(node, _UNTYPED_ID)

    def resolve_clauses(self) -> list[Clause]:
        """Return the clauses with each id replaced by its constant in the id maps."""
        return [self._flow.rewrite_clause(index, self._resolve_constant) for index in range(len(self._flow.clauses))]

    def resolve_relations(self, relations: Mapping[Predicate, Relation]) -> dict[Predicate, Relation]:
        """Replace each id in `relations` by its constant in the id maps, and return only the relations that changed."""
        changed_relations = {}
        for predicate, relation in relations.items():
            columns = tuple(
                self._resolve_column(column, self._get_node(predicate, index))
                for index, column in enumerate(relation.columns)
            )
            if any(new is not old for new, old in zip(columns, relation.columns, strict=True)):
                changed_relations[predicate] = Relation(columns, relation.probabilities)
        return changed_relations

    def get_id_types(self, predicate: Predicate, index: int) -> list[str]:
        """Return the id types that are declared or inferred for argument `index` of `predicate`."""
        return self._get_node_id_types(self._get_node(predicate, index))

    def find_unknown_in_clause(self, clause_index: int) -> list[UnknownId]:
        """Return the ids in the clause at `clause_index` that are not in the id maps."""
        unknown_ids: list[UnknownId] = []
        self._flow.rewrite_clause(clause_index, self._make_collector(unknown_ids))
        return unknown_ids

    def find_unknown_in_facts(self, predicate: Predicate, relation: Relation) -> list[UnknownId]:
        """Return the ids in `relation`, the facts of `predicate`, that are not in the id maps."""
        unknown_ids: list[UnknownId] = []
        for index, column in enumerate(relation.columns):
            node = self._get_node(predicate, index)
            for symbol in self._symbols.to_constants(self._find_candidates(column, node)):
                self._flow.rewrite_term(symbol, node, self._make_collector(unknown_ids))
        return unknown_ids

    def _make_collector(self, unknown_ids: list[UnknownId]) -> Callable[[str, Node], str]:
        """Return a `DataFlow` rewrite callback that changes nothing and appends each unknown id to `unknown_ids`."""

        def collect_unknown(symbol: str, node: Node) -> str:
            id_types, tags = self._get_node_id_types(node), self._flow.get_tags(node)
            is_id = id_types and not symbol.startswith("[") and Usage.STRUCTURE not in tags
            if is_id and not self._find_id_constant(symbol, id_types):
                unknown_ids.append(UnknownId(" or ".join(id_types), decode_constant(symbol)))
            return symbol

        return collect_unknown

    def _get_node(self, predicate: Predicate, index: int) -> Node:
        """Return the data-flow node of argument `index` of `predicate`, according to its declared type."""
        if predicate in DECLARATIONS and predicate not in self._types:
            return FixedTag(_DECLARED_VALUE)
        argument_types = self._types.get(predicate, [None] * predicate.arity)
        if index >= len(argument_types):
            return FixedTag(_DECLARED_VALUE)
        if (type_name := argument_types[index]) is None:
            return predicate, index
        return FixedTag(type_name) if type_name in self._id_maps else ("type", type_name)

    def _get_node_id_types(self, node: Node) -> list[str]:
        """Return the id types among the tags of the data-flow class of `node`."""
        tags = self._flow.get_tags(node)
        return [id_type for id_type in self._id_maps if id_type in tags]

    def _find_id_constant(self, symbol: str, id_types: Iterable[str]) -> str | None:
        """Return the constant for the id `symbol` in the first of `id_types` that has it, or None."""
        for id_map in map(self._id_maps.__getitem__, id_types):
            if (index := id_map.find_index(decode_constant(symbol))) >= 0:
                return id_map.get_symbol(index)
        return None

    def _resolve_constant(self, symbol: str, node: Node) -> str:
        """Return the unified constant for `symbol` if `node` holds ids, else `symbol`."""
        id_types, tags = self._get_node_id_types(node), self._flow.get_tags(node)
        text = decode_constant(symbol)
        is_quoted = text != symbol
        if not id_types:
            is_id = is_quoted and _UNTYPED_ID in tags and self._find_id_constant(symbol, self._id_maps)
            return encode_constant(text) if is_id else symbol
        if not is_quoted and Usage.ARITHMETIC in tags:
            return symbol
        return self._find_id_constant(symbol, id_types) or (encode_constant(text) if is_quoted else symbol)

    def _find_candidates(self, column: Column, node: Node) -> Column:
        """Return the distinct values of `column` that may be, or contain, a differently quoted or unknown id."""
        id_types = self._get_node_id_types(node)
        if not id_types and self._flow.get_tags(node).isdisjoint((_UNTYPED_ID, Usage.STRUCTURE)):
            return column[:0]
        if id_types and column.dtype == np.int32:
            column = column[self._id_maps[id_types[0]].get_indices(column) < 0]
        return np.unique(column)

    def _resolve_column(self, column: Column, node: Node) -> Column:
        """Return `column`, an argument at `node`, with unified ids; the same object if nothing changes."""
        symbols, candidates = self._symbols, self._find_candidates(column, node)
        replacements = {
            symbol: resolved
            for symbol in symbols.to_constants(candidates)
            if (resolved := str(self._flow.rewrite_term(symbol, node, self._resolve_constant))) != symbol
        }
        if not replacements:
            return column
        codes = symbols.to_codes(column)
        return replace_codes(codes, symbols.find_codes(replacements), symbols.intern_all(replacements.values()))


def replace_codes(codes: NDArray[Any], old_codes: NDArray[Any], new_codes: NDArray[Any]) -> NDArray[np.int32]:
    """Return `codes` with each of `old_codes` replaced by the corresponding element of `new_codes`."""
    lookup_table = np.arange(max(codes.max(initial=0), old_codes.max(initial=0)) + 1, dtype=np.int32)
    lookup_table[old_codes] = new_codes
    return lookup_table[codes]


def get_argument_types(kb: KnowledgeBase) -> dict[Predicate, Sequence[str | None]]:
    """Return the argument types that `kb` declares with `base/1`, plus those implied for time and title predicates."""
    declared_types = kb.settings.types
    type_names = {type_name for types in declared_types.values() for type_name in types}
    return {
        GENERIC_TITLE: (None,),
        **{get_title_predicate(type_name): (type_name,) for type_name in type_names},
        **{get_time_predicate(predicate): types for predicate, types in declared_types.items() if predicate.arity == 2},
        **declared_types,
    }


def get_id_maps(catalog: Catalog) -> dict[str, IdMap]:
    """Return the ids of `catalog` by type, concatenating the maps of domains or users that share a type."""
    maps_by_type: dict[str, list[IdMap]] = {}
    for domain in catalog.domains.values():
        maps_by_type.setdefault(domain.item_type, []).append(domain.items)
    maps_by_type.setdefault(catalog.user_type, []).append(catalog.users)
    return {
        id_type: maps[0] if len(maps) == 1 else IdMap(catalog.symbols, np.concatenate([ids.codes for ids in maps]))
        for id_type, maps in maps_by_type.items()
    }


def replace_program(
    kb: KnowledgeBase, clauses: Sequence[Clause], relations: Mapping[Predicate, Relation]
) -> KnowledgeBase:
    """Return a copy of `kb` with `clauses` as all its clauses and with `relations` updated; `kb` if unchanged."""
    old_clauses: list[Clause] = [*kb.rules, *kb.general]
    if not relations and list(clauses) == old_clauses:
        return kb
    texts = (
        [getattr(clause, "text", None) or str(clause) for clause in clause_list]
        for clause_list in (old_clauses, clauses)
    )
    new_locations = {
        new: kb.source_locations[old] for old, new in zip(*texts, strict=True) if old in kb.source_locations
    }
    return replace(
        kb,
        relations={**kb.relations, **relations},
        rules=[clause for clause in clauses if isinstance(clause, Rule)],
        general=[clause for clause in clauses if isinstance(clause, GeneralClause)],
        source_locations=new_locations | kb.source_locations,
    )


def unify_ids(kb: KnowledgeBase, target: object = None) -> KnowledgeBase:
    """Return `kb` with a single constant for each user and item, as `build_catalog` expects; `kb` itself if unchanged.

    `target` is one or more predicates, or their names, that hold ratings besides those that the settings declare.
    """
    id_maps = build_id_maps(kb, target)
    if not id_maps:
        return kb
    resolver = IdResolver(kb.symbols, id_maps, get_argument_types(kb), [*kb.rules, *kb.general])
    return replace_program(kb, resolver.resolve_clauses(), resolver.resolve_relations(kb.relations))


def build_id_maps(kb: KnowledgeBase, target: object = None) -> dict[str, IdMap]:
    """Return the ids in the stored facts of `kb` by type, with one constant per id. `target` is as for `unify_ids`."""
    is_collection = isinstance(target, Collection) and not isinstance(target, str | Predicate)
    names = set(map(str, cast(Collection[object], target) if is_collection else [target]))
    targets = [predicate for predicate in kb.settings.types if not names.isdisjoint((predicate.name, str(predicate)))]
    return {
        id_type: IdMap(kb.symbols, np.fromiter(_select_id_codes(kb.symbols, columns), np.int32))
        for id_type, columns in get_id_columns(kb, targets).items()
    }


def _select_id_codes(symbols: Symbols, columns: Sequence[Column]) -> Iterator[int]:
    """Return one symbol code for each distinct id text in `columns`. The code in an earlier column takes precedence."""
    code_columns, code_by_text = list(map(symbols.to_codes, columns)), dict[str, int]()
    is_visited = np.zeros(len(symbols), bool)
    for column in code_columns:
        is_present = np.zeros(len(symbols), bool)
        is_present[column] = True
        new_codes = np.flatnonzero(is_present & ~is_visited).astype(np.int32)
        is_visited |= is_present
        for text, code in zip(symbols.to_texts(new_codes), new_codes.tolist(), strict=True):
            code_by_text.setdefault(text, code)
    return iter(code_by_text.values())
