"""Detecting rule bodies that read another user's facts one user at a time, which no minimum support can protect."""

from collections.abc import Collection, Iterable

from logicrec.logic.terms import Literal, Predicate, Term
from logicrec.relations.registry import RelationRegistry


def reads_other_user(body: Iterable[Literal], user: Term, registry: RelationRegistry) -> bool:
    """Return whether `body`, or a rule that it calls, reads a rating or a fact of someone other than `user`.

    `friend(U,V)` is a fact of `U`, and `likedMusic(V,I)` is not. Counted relations are sums, so they never qualify.
    Where users and items have one type, as in a graph, only ratings qualify.
    """
    catalog, visited = registry.catalog, set[tuple[Predicate, tuple[bool, ...]]]()
    is_graph = any(domain.item_type == catalog.user_type for domain in catalog.domains.values())

    def check_literal(literal: Literal, user_terms: Collection[Term]) -> bool:
        predicate, is_user = literal.predicate, tuple(arg in user_terms for arg in literal.args)
        if definition := registry.definitions.get(predicate):
            if definition.uncertain_predicate is None:
                return definition.read_user_facts is not None and not is_user[0]
            predicate, is_user = definition.uncertain_predicate, is_user[: definition.uncertain_predicate.arity]
        if predicate in registry.history_domains:
            return not is_user[0]
        types = registry.base_engine.kb.settings.types.get(predicate, ())
        if catalog.user_type in types and not is_graph and not any(is_user):
            return True
        if (predicate, is_user) in visited:
            return False
        visited.add((predicate, is_user))
        return any(
            check_literal(goal, [arg for arg, flag in zip(rule.head.args, is_user, strict=True) if flag])
            for rule in registry.engine.program.rules.get(predicate, ())
            for goal in rule.body
        )

    return any(check_literal(literal, [user]) for literal in body)
