"""Converting a user id, a history or a formula, together with context, into `Queries`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from logicrec.common.arrays import Indices
from logicrec.common.errors import InputError, UnknownIdError, emit_warning, format_suggestion
from logicrec.data.attribute_values import ValueMapper
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.histories import Histories
from logicrec.data.numeric_attributes import parse_number
from logicrec.data.predicates import get_exact_predicate
from logicrec.data.relation import Relation
from logicrec.logic.formula import Formula, parse_formula
from logicrec.logic.settings import POSITIVE
from logicrec.logic.terms import Predicate
from logicrec.model.id_references import find_undeclared_contexts
from logicrec.model.privacy import get_private_data, get_unfiltered_facts
from logicrec.recommend.filters import resolve_ids
from logicrec.recommend.history_builder import build_formula_query, build_history_query
from logicrec.recommend.request import Request
from logicrec.relations.registry import RelationRegistry


def get_user_index(catalog: Catalog, user: object) -> int:
    """Return the index of `user` in `catalog`, or raise `UnknownIdError`."""
    if (user_index := catalog.users.find_index(user)) < 0:
        cause = f", because the import's {catalog.user_filters} removed them" if catalog.is_filtered_user(user) else ""
        if catalog.users.find_index(f"{user}.0") >= 0:
            raise UnknownIdError(f"there is no user {str(user)!r}; ids are text, and the tables have '{user}.0'")
        raise UnknownIdError(
            f"there is no user {str(user)!r}{cause}; for a new user, give `history`, which may be empty"
        )
    return user_index


def get_user_id(catalog: Catalog, query: Queries) -> str | None:
    """Return the id of the user of the single `query`; `None` if it has no user of `catalog`."""
    return catalog.users.get_text(query.users[0]) if query.users[0] >= 0 else None


def select_user_indices(catalog: Catalog, users: Iterable[object] | None) -> Indices:
    """Return the indices of the ids `users`, by default of all users. Unknown ids are skipped with a warning."""
    if users is None:
        return np.arange(len(catalog.users))
    ids = resolve_ids(catalog, users, "user")
    indices = np.array([catalog.users.find_index(user) for user in ids], np.int64)
    if unknown_ids := [repr(ids[position]) for position in np.flatnonzero(indices < 0)]:
        filtered_count = sum(catalog.is_filtered_user(ids[position]) for position in np.flatnonzero(indices < 0))
        cause = f"; the import's {catalog.user_filters} removed {filtered_count} of them" if filtered_count else ""
        emit_warning(f"skipping {len(unknown_ids)} unknown user(s): {', '.join(unknown_ids[:5])}{cause}")
    return indices[indices >= 0]


def build_query(registry: RelationRegistry, domain: Domain, request: Request) -> Queries:
    """Return the single query for `request`, whose target is `domain`.

    Its `history` or `query` replaces the ratings of its `user`, whose attributes still apply.

    Raises:
        UnknownIdError: If the catalog does not have the user, an item of the formula, or any item of the history.
        InputError: If the request has both a history and a formula, or identifies no user, history or context.
    """
    catalog, user, history, formula = registry.catalog, request.user, request.history, request.query
    if isinstance(history, Formula):
        history, formula = None, history
    if history is not None and formula is not None:
        raise InputError("`history` and `query` cannot be combined; give one of them")
    formula = parse_formula(formula) if isinstance(formula, str) else formula
    if user is None and history is None and formula is None and not request.context:
        raise InputError("one of `user`, `history` and `query` is required; for a new user, give an empty `history`")
    user_index = (
        get_user_index(catalog, user)
        if user is not None
        else catalog.users.find_index(formula.user)
        if formula and formula.user
        else -1
    )
    if formula is not None:
        query = build_formula_query(catalog, domain, user_index, formula)
    elif history is not None or user_index < 0:
        options = registry.base_engine.kb.settings.options
        scales = {name: options.get(f"{name}_scale") for name in catalog.domains}
        query = build_history_query(catalog, scales, domain, user_index, () if history is None else history)
    else:
        query = catalog.build_queries(np.array([user_index]))
    return add_context(registry, query, request.context)


def add_context(registry: RelationRegistry, queries: Queries, context: Mapping[str, object] | None) -> Queries:
    """Return `queries` with the facts of `context`, such as `{"mood": "calm"}`, added to each. A value may be a list.

    Raises:
        InputError: If a name is neither a user attribute nor a context. A private one is skipped with a warning.
    """
    if not context:
        return queries
    catalog, facts = registry.catalog, {}
    predicates_by_name: dict[str, Predicate] = {
        attribute.name: attribute.predicate for attribute in catalog.user_attributes if attribute.entity_position == 0
    }
    predicates_by_name |= {
        domain_context.name: domain_context.request
        for domain in catalog.domains.values()
        for domain_context in domain.contexts
    }
    predicates_by_name = find_undeclared_contexts(registry) | predicates_by_name
    predicates_by_name |= {predicate.name: predicate for predicate in predicates_by_name.values()}
    predicates_by_key = {name.replace(" ", "").lower(): predicate for name, predicate in predicates_by_name.items()}
    for name, value in context.items():
        if (
            predicate := predicates_by_key.get(name.replace(" ", "").replace("_", "").lower())
            or predicates_by_name.get(name)
        ) is None:
            if _is_private_context(registry, name):
                emit_warning(f"ignoring the context {name!r}, which is private")
                continue
            raise InputError(
                f"context {name!r} is not a user attribute or context{format_suggestion(name, predicates_by_name)}"
            )
        values = value if isinstance(value, list | tuple | set) else [value]
        for fact_predicate, codes in _encode_context(registry, name, predicate, list(map(str, values))).items():
            rows = np.repeat(np.arange(len(queries)), len(set(codes)))
            facts[fact_predicate] = Relation((rows, np.tile(np.unique(np.array(codes, np.int32)), len(queries))))
    return replace(queries, facts=facts, stored=False) if facts else queries


def _encode_context(
    registry: RelationRegistry, name: str, predicate: Predicate, texts: list[str]
) -> dict[Predicate, list[int]]:
    """Return the symbol codes of the context values `texts`, by predicate.

    A number for a binned attribute gives both its range and its exact value.
    """
    kb, symbols, exact_predicate = registry.base_engine.kb, registry.catalog.symbols, get_exact_predicate(predicate)
    numbers = [number for number in map(parse_number, texts) if number is not None]
    codes_by_predicate = {}
    if numbers and (stored := kb.relations.get(predicate)):
        mapper = ValueMapper(symbols.to_texts(np.unique(stored.columns[1])))
        texts = [text if parse_number(text) is None else mapper.map_value(text) for text in texts]
        if exact_predicate in kb.relations:
            codes_by_predicate[exact_predicate] = list(map(symbols.intern, numbers))
    return {predicate: [_encode_context_value(registry, name, text) for text in texts], **codes_by_predicate}


def _is_private_context(registry: RelationRegistry, name: str) -> bool:
    """Return whether the context `name` is marked private, which must not break callers that still send it."""
    kb, key = registry.base_engine.kb, name.replace(" ", "").replace("_", "").lower()
    private_predicates, contexts = get_private_data(kb)[0], get_unfiltered_facts(kb).settings.contexts
    names = {contexts.get(predicate, predicate).name.lower() for predicate in private_predicates}
    return not names.isdisjoint((key, registry.catalog.user_type.lower() + key))


def _encode_context_value(registry: RelationRegistry, name: str, value: str) -> int:
    """Return the symbol code of `value`; with a warning, the code for unknown values if it is text that no fact has."""
    if codes := registry.catalog.symbols.find_id_codes(value):
        return codes[0]
    if parse_number(value) == value:
        return registry.catalog.symbols.intern(value)  # A rule may compare it, though no fact has it.
    emit_warning(f"no fact has the {name} {value!r}, so no rule matches this context value")
    return registry.unknown_value


def remove_rated_items(queries: Queries, domain: Domain, query_indices: Any, items: Any) -> Queries:
    """Return one query for each pair of `query_indices` and `items`, without the ratings of that item in `domain`.

    Scoring an item with this query keeps its own rating, and the positive events behind it, from being evidence for it.
    """
    selected = queries.select_queries(query_indices)

    def remove_items(histories: Histories) -> Histories:
        return histories.filter_rows(histories.items != items[histories.history_indices])

    positive_predicates = {log.predicate for log in domain.events.values() if log.role == POSITIVE}
    return replace(
        selected,
        histories={**selected.histories, domain.name: remove_items(selected.histories[domain.name])},
        events={
            predicate: remove_items(events) if predicate in positive_predicates else events
            for predicate, events in selected.events.items()
        },
        stored=False,
        formula=None,
    )


def exclude_item_rating(catalog: Catalog, query: Queries, domain: Domain, item: int) -> Queries:
    """Return the single `query` without its rating of `item`; `query` itself if it has none, or if items repeat."""
    if catalog.repeats or item not in query.histories[domain.name].items:
        return query
    return remove_rated_items(query, domain, np.zeros(1, np.int64), np.array([item]))
