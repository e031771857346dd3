"""Item filters: id lists and goals. Every filter applies before a ranking is truncated to `n` items."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Mask
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, emit_warning
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.inference.counting.lineage import Clauses
from logicrec.inference.counting.solver import solve_clauses
from logicrec.inference.engine import Engine
from logicrec.inference.grounding.bindings import Bindings
from logicrec.logic.data_flow import Clause
from logicrec.logic.goals import flatten_goal
from logicrec.logic.terms import GeneralClause, Literal, Rule, Var
from logicrec.model.query_facts import build_query_engine, check_predicates_defined, find_cross_user_predicates
from logicrec.model.resolution import Resolution, format_unknown_ids
from logicrec.model.rule_validation import check_singletons, describe_unknown_values
from logicrec.relations.registry import RelationRegistry
from logicrec.tables.id_lists import IdTest, read_ids
from logicrec.tables.reader import is_table_source

_ITEM_NAMES, _USER_NAMES = ("I", "Item"), ("U", "User")
_PASS_PROBABILITY = 0.5 - 1e-9
"""One half, less the rounding error of inference."""
_GOAL_NAME = "'$goal'"


def build_id_mask(domain: Domain, allow: Iterable[object] | None, deny: Iterable[object] | None) -> Mask:
    """Return a mask of the items of `domain` that are in `allow`, unless that is `None`, and not in `deny`."""
    mask = np.full(len(domain.items), allow is None)
    for ids, is_allowed in ((allow, True), (deny, False)):
        indices = np.array([domain.items.find_index(item) for item in list_ids(ids)], np.int64)
        mask[indices[indices >= 0]] = is_allowed
    return mask


def resolve_ids(catalog: Catalog, ids: Any, role: str) -> list[str]:
    """Return the `user` or `item` ids, by `role`, in `ids`: a `Path`, a DataFrame, a `TableSource`, or ids as such."""
    if is_table_source(ids):
        return read_ids(ids, role, build_id_test(catalog, role))
    return list_ids(ids)


def build_id_test(catalog: Catalog, role: str) -> IdTest:
    """Return a function that tests whether `catalog` has an id as a `user` or an `item`, by `role`."""
    id_maps = [catalog.users] if role == "user" else [domain.items for domain in catalog.domains.values()]
    return lambda text: any(ids.find_index(text) >= 0 for ids in id_maps)


def list_ids(ids: Iterable[object] | None) -> list[str]:
    """Return one id or several as a list of strings.

    An integral float counts as an integer, because pandas stores an integer column with missing values as floats.
    """
    values = [] if ids is None else list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    return [str(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values]


def warn_about_unknown_items(catalog: Catalog, domain: Domain, list_name: str, ids: Iterable[object] | None) -> None:
    """Warn about `ids` that no domain of `catalog` has, and about a list without any item of `domain`."""
    texts = list_ids(ids)
    foreign_ids = [text for text in texts if domain.items.find_index(text) < 0]
    unknown_ids = [
        text for text in foreign_ids if all(other.items.find_index(text) < 0 for other in catalog.domains.values())
    ]
    if unknown_ids:
        emit_warning(format_unknown_ids(f"the {list_name} list", "item", unknown_ids))
    if texts and len(foreign_ids) == len(texts):
        emit_warning(f"none of the ids to {list_name} is a {domain.name} item")


class Goal:
    """A `where` filter: a goal over the facts, in which `I` is the item and `U` the user.

    An item passes if the goal's probability is at least one half.

    Raises:
        InputError: If `text` is not a valid goal over the predicates of the model, or has no item variable.
    """

    def __init__(self, text: str, registry: RelationRegistry, domain: Domain) -> None:
        self.registry, self.domain = registry, domain
        self.body, self.helpers, self._general = flatten_goal(text, (*_ITEM_NAMES, *_USER_NAMES))
        helper_predicates = {rule.head.predicate for rule in self.helpers}.union(
            *(clause.defines for clause in self._general)
        )
        check_predicates_defined(
            [literal for literal in self._literals if literal.predicate not in helper_predicates],
            registry,
            "the goal",
        )
        variables = {var.name: var for literal in self.body for var in literal.variables}
        self.user = next((variables[name] for name in _USER_NAMES if name in variables), None)
        self.item = next(
            (variables[name] for name in _ITEM_NAMES if name in variables), None
        ) or self._infer_item_variable(text)
        head = Literal(_GOAL_NAME, (self.item, self.user or Var("_")))
        clauses: list[Clause] = [Rule(head, self.body), *self.helpers, *self._general]
        check_singletons(clauses, registry.base_engine.kb)
        types = {head.predicate: (domain.item_type, registry.catalog.user_type)}
        self._resolution = resolution = Resolution(registry, clauses, types)
        resolution.raise_errors(clauses)
        goal_rule, *self.helpers = (clause for clause in resolution.clauses if isinstance(clause, Rule))
        self.body = goal_rule.body
        self._general = [clause for clause in resolution.clauses if isinstance(clause, GeneralClause)]
        self.warnings = resolution.describe_unknown_ids(clauses, is_request=True)
        """The warnings that each request with this goal gets: its ids and values that match no fact."""
        self.warnings += describe_unknown_values(self._literals, resolution.kb, self.item, self.user)
        self._cached_mask: Mask | None = None

    @property
    def _literals(self) -> list[Literal]:
        """The literals of the goal and of the bodies of its helper rules."""
        return [*self.body, *(literal for rule in self.helpers for literal in rule.body)]

    def _infer_item_variable(self, text: str) -> Var:
        """Return the only variable of the goal that is declared to have the item type, or raise `InputError`."""
        types = self.registry.base_engine.kb.settings.types
        candidates = {
            arg
            for literal in self.body
            for arg, argument_type in zip(literal.args, types.get(literal.predicate, ()), strict=False)
            if isinstance(arg, Var) and argument_type == self.domain.item_type
        }
        if len(candidates) != 1:
            raise InputError(
                f"the goal {text[:80]!r} must refer to the item as the variable I, as in musicGenre(I,jazz)"
            )
        return candidates.pop()

    def compute_mask(self, query: Queries) -> Mask:
        """Return a mask of the items that pass the goal.

        `query` is read only if the goal refers to the user, and must then be a single query.
        """
        if self._cached_mask is not None:
            return self._cached_mask
        engine, items = self.registry.engine, self.domain.items.codes
        start = {self.item: items}
        if self.user:
            shared = find_cross_user_predicates([(self._literals, self.user)], engine)
            shared |= engine.dependencies(read for clause in self._general for read in clause.reads)
            engine, user = build_query_engine(self.registry, query, shared)
            start[self.user] = np.full(len(items), engine.symbols.find_code(user), np.int32)
        engine = self._resolution.overlay_engine(engine, query.facts if self.user else ())
        if self.helpers or self._general:
            engine = engine.with_clauses(self.helpers, self._general)
        mask = self.compute_probabilities(engine, Bindings.from_columns(start)) >= _PASS_PROBABILITY
        self._cached_mask = None if self.user else mask
        return mask

    def compute_probabilities(self, engine: Engine, start: Bindings) -> NDArray[np.float64]:
        """Return, for each row of the bindings `start`, the probability that some grounding of the goal holds."""
        return combine_groundings(engine.ground(self.body, start), len(start), engine.budget)


def combine_groundings(groundings: Bindings, origin_count: int, timeout_seconds: float) -> NDArray[np.float64]:
    """Return, for each of `origin_count` origins, the probability of the disjunction of its `groundings`."""
    if not groundings.conditions:
        return (np.bincount(groundings.origin, minlength=origin_count) > 0).astype(np.float64)
    clauses = Clauses(groundings.origin, np.full(len(groundings), np.inf), groundings.conditions)
    return solve_clauses([clauses], origin_count, Deadline(timeout_seconds)).probabilities
