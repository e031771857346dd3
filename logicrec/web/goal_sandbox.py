"""Restricting the `where` goal of an HTTP request to item facts, the requesting user's facts, and a timeout."""

import re
from collections.abc import Collection, Sequence
from contextvars import copy_context
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LimitError
from logicrec.data.catalog import Domain
from logicrec.data.predicates import get_time_predicate, get_title_predicate, strip_exact_suffix
from logicrec.inference.engine import Engine
from logicrec.inference.errors import MAX_ROWS, row_limit_override
from logicrec.inference.grounding.bindings import AnswerTable, Bindings
from logicrec.inference.grounding.program_analysis import get_body_predicates
from logicrec.logic.constants import QUOTED, decode_constant
from logicrec.logic.goals import flatten_goal
from logicrec.logic.terms import Compound, Literal, Predicate, Rule, Term, Var
from logicrec.model.query_facts import check_predicates_defined
from logicrec.recommend.filters import Goal, combine_groundings
from logicrec.relations.registry import RelationRegistry

MAX_LITERALS, MAX_OPERATIONS = 64, 16
MAX_JOIN_ROWS, MAX_JOIN_ROWS_PER_ITEM = 2_000_000, 20
"""A join cannot be interrupted, so its rows are limited to the larger of these. Operations divide the first."""
_PLAIN_CONSTANT = re.compile(rf"{QUOTED}|[a-z]\w*|-?[0-9.]+(e[-+]?[0-9]+)?")
# Exponentiation and `is` are excluded, so that a goal cannot build huge integers.
_ALLOWED_FUNCTIONS = frozenset({"+", "-", "*", "/", "abs", "min", "max"})
_COMPARISONS = frozenset({"<", "=<", ">", ">=", "=:=", "=\\="})


class GoalSandbox:
    """Validates the goals of HTTP requests against one model, and gives each a timeout of `timeout_seconds`."""

    def __init__(self, registry: RelationRegistry, timeout_seconds: float) -> None:
        self.registry, self.timeout_seconds = registry, timeout_seconds
        self._get_cached_goal = lru_cache(64)(self._build_goal)
        self._get_user_positions = lru_cache(None)(self._find_user_positions)

    def compile_goal(self, text: str, domain: Domain) -> Goal:
        """Return the goal `text` as a filter for the items of `domain`. Recent goals are cached.

        Raises:
            InputError: If the goal is invalid, reads another user's facts or calls a built-in that is not allowed.
            LimitError: If it has more than `MAX_LITERALS` literals or `MAX_OPERATIONS` operations.
        """
        return self._get_cached_goal(text, domain)

    def _build_goal(self, text: str, domain: Domain) -> Goal:
        """Validate `text`, then build its goal. Validation comes first because the goal's error hints quote facts."""
        body, helpers, general = flatten_goal(text, ("I", "Item", "U", "User"))
        if general:
            raise InputError(f"`where` may combine facts only with `,`, `;`, `\\+` and member/2; got {text[:80]!r}")
        defined = {rule.head.predicate for rule in helpers}
        literals = [*body, *(literal for rule in helpers for literal in rule.body)]
        _check_syntax(literals)
        if (operation_count := sum(map(_count_operations, literals))) > MAX_OPERATIONS:
            raise LimitError(
                f"`where` may have {MAX_OPERATIONS} arithmetic operations and comparisons; got {operation_count}"
            )
        check_predicates_defined(
            [literal for literal in literals if literal.predicate not in defined], self.registry, "the goal"
        )
        user = Var("U") if any(Var("U") in literal.variables for literal in body) else Var("User")
        self._check_body(body, {user}, helpers, set())
        return _TimedGoal(text, self.registry, domain, self.timeout_seconds, MAX_JOIN_ROWS // (1 + operation_count))

    def _check_body(
        self, body: Sequence[Literal], user_terms: Collection[Term], helpers: list[Rule], visited: set[object]
    ) -> None:
        """Raise `InputError` if `body`, or a rule that it calls, reads facts that the requesting user may not see.

        `user_terms` are the terms bound to that user, and `helpers` the rules generated for `;` and nested negation.
        """
        for literal in (literal for literal in body if get_body_predicates([literal])):
            predicate = literal.predicate
            user_positions = tuple(position for position, arg in enumerate(literal.args) if arg in user_terms)
            if (predicate, user_positions) in visited:
                continue
            visited.add((predicate, user_positions))
            if not (rules := [rule for rule in helpers if rule.head.predicate == predicate]):
                self._check_readable(predicate, user_positions)
            for rule in (*rules, *self.registry.engine.program.rules.get(predicate, ())):
                self._check_body(rule.body, {rule.head.args[position] for position in user_positions}, helpers, visited)

    def _check_readable(self, predicate: Predicate, user_positions: Collection[int]) -> None:
        """Raise `InputError` unless a goal may read `predicate` with the requesting user at `user_positions`."""
        engine, definition = self.registry.engine, self.registry.definitions.get(predicate)
        needs_problog = predicate in engine.program.general or (
            engine.program.find_cycle(predicate) and not engine.is_certain(predicate)
        )
        if needs_problog or not engine.defines(predicate):
            raise InputError(f"`where` may read only facts and plain rules, and {predicate} is neither")
        if definition and not definition.read_user_facts and not definition.family.is_public:
            raise InputError(f"`where` cannot read {predicate}, which is counted over other users")
        if any(position not in user_positions for position in self._get_user_positions(predicate)):
            is_typed = definition is not None or predicate in engine.kb.settings.types
            raise InputError(
                f"`where` may read only the requesting user's facts, so each user in {predicate} must be U"
                + "; if it holds no users, declare its types with base/1" * (not is_typed)
            )

    def _find_user_positions(self, predicate: Predicate) -> list[int]:
        """Return the argument positions of `predicate` that hold users.

        Declared types decide. Without any, a position counts if at least as many of its values are user ids as item
        ids.
        """
        catalog, kb = self.registry.catalog, self.registry.base_engine.kb
        if (attribute := strip_exact_suffix(predicate)) in kb.relations:
            predicate = attribute
        definition = self.registry.definitions.get(predicate)
        if (types := definition.types if definition else kb.settings.types.get(predicate)) is not None:
            return [position for position, argument_type in enumerate(types) if argument_type == catalog.user_type]
        domains = catalog.domains.values()
        if predicate in {get_title_predicate(domain.item_type) for domain in domains}:
            return []
        time_predicates = {get_time_predicate(domain.predicate) for domain in domains}
        if predicate in {*time_predicates, *kb.settings.contexts.values(), get_title_predicate(catalog.user_type)}:
            return [0]
        facts, rules = (
            self.registry.engine.get_facts(predicate),
            self.registry.engine.program.rules.get(predicate, ()),
        )
        positions = []
        for position in range(predicate.arity):
            constants = [] if facts is None else catalog.symbols.to_constants(np.unique(facts.columns[position]))
            texts = map(decode_constant, [*constants, *(str(rule.head.args[position]) for rule in rules)])
            codes = np.array([code for text in texts for code in catalog.symbols.find_id_codes(text)], np.int32)
            user_count, *item_counts = (
                np.count_nonzero(ids.get_indices(codes) >= 0)
                for ids in (catalog.users, *(domain.items for domain in domains))
            )
            positions += [position] * bool(user_count and user_count >= max(item_counts))
        return positions


def _check_syntax(literals: Sequence[Literal]) -> None:
    """Raise `InputError` if there are too many `literals`, or one uses `is` or a compound term outside a comparison."""
    if len(literals) > MAX_LITERALS:
        raise LimitError(f"`where` may have {MAX_LITERALS} literals; got {len(literals)}")
    for literal in literals:
        if literal.is_infix and literal.name == "is":
            raise InputError("`where` cannot use `is`; compare directly, as in Price*2 < 30")
        if not all(_is_simple_term(arg, literal.is_infix and literal.name in _COMPARISONS) for arg in literal.args):
            raise InputError(f"`where` may use only variables, constants and simple comparisons; got {literal}")


def _is_simple_term(term: Term, is_arithmetic: bool) -> bool:
    """Return whether `term` is a variable, a plain constant or, if `is_arithmetic`, an allowed expression."""
    if isinstance(term, Compound):
        return (
            is_arithmetic
            and term.functor in _ALLOWED_FUNCTIONS
            and all(_is_simple_term(arg, True) for arg in term.args)
        )
    return not isinstance(term, str) or _PLAIN_CONSTANT.fullmatch(term) is not None


def _count_operations(part: Literal | Term) -> int:
    """Return the number of comparisons and arithmetic operations in the literal or term `part`."""
    is_operation = (
        part.is_infix and part.name in _COMPARISONS if isinstance(part, Literal) else isinstance(part, Compound)
    )
    return 1 + sum(map(_count_operations, part.args)) if is_operation and not isinstance(part, str | Var) else 0


class _TimedGoal(Goal):
    """A goal whose evaluation is limited to `timeout_seconds`, and each of its joins to `max_rows` rows."""

    def __init__(
        self, text: str, registry: RelationRegistry, domain: Domain, timeout_seconds: float, max_rows: int
    ) -> None:
        super().__init__(text, registry, domain)
        self.timeout_seconds, self.max_rows = timeout_seconds, max_rows

    def compute_probabilities(self, engine: Engine, start: Bindings) -> NDArray[np.float64]:
        """Return what `Goal.compute_probabilities` does, or raise `LimitError` past the timeout or the row limit."""
        timed_engine, context = _TimedEngine(engine, self.timeout_seconds), copy_context()
        context.run(row_limit_override.set, min(MAX_ROWS, max(self.max_rows, MAX_JOIN_ROWS_PER_ITEM * len(start))))
        groundings = context.run(timed_engine.ground, self.body, start)
        return combine_groundings(groundings, len(start), timed_engine.deadline.remaining)


class _TimedEngine(Engine):
    """A copy of an engine that checks its deadline before each join, and never delegates to ProbLog."""

    def __init__(self, engine: Engine, timeout_seconds: float) -> None:
        vars(self).update(vars(engine), _tables=dict(engine._tables), allows_problog=False, budget=timeout_seconds)
        self.deadline = Deadline(timeout_seconds)

    def get_table(self, predicate: Predicate) -> AnswerTable | None:
        """Return the answer table of `predicate`, or raise `LimitError` if `deadline` has expired."""
        if self.deadline.has_expired:
            raise LimitError(f"`where` did not finish within {self.budget:g} s")
        return super().get_table(predicate)
