"""Evaluating one target's rules: as compiled paths where the facts are certain, and otherwise by the general engine."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Codes, Floats, Mask
from logicrec.common.noisy_or import apply_vetoes, compute_noisy_or, from_hazard
from logicrec.data.catalog import Domain, Queries
from logicrec.explain.explainer import Explainer
from logicrec.explain.results import Explained
from logicrec.inference.engine import Engine
from logicrec.inference.engine.proofs import prove
from logicrec.inference.errors import RowLimitError, UnsupportedProgramError
from logicrec.inference.paths import planner as planning
from logicrec.inference.paths.path_program import HopTables, PathBatch, PathProgram
from logicrec.logic.terms import Literal, Predicate, Rule, Var
from logicrec.model.query_facts import (
    build_query_engine,
    find_cross_user_predicates,
    find_history_literals,
    restrict_to_conjunctions,
)
from logicrec.relations.registry import RelationRegistry


class _EvaluationPlan(NamedTuple):
    """A mask of the compiled paths to evaluate for a batch, and the rules that the general engine evaluates instead."""

    active: Mask
    general: list[Rule]


class TargetEvaluator:
    """Evaluates the `rules` of one target `domain` for any queries, or if set only for `restricted_to`."""

    def __init__(
        self,
        registry: RelationRegistry,
        domain: Domain,
        rules: Sequence[Rule],
        recursive: bool = False,
        restricted_to: Queries | None = None,
    ) -> None:
        self.registry, self.domain, self.rules, self.recursive = registry, domain, list(rules), recursive
        self.restricted_to, engine = restricted_to, registry.engine
        tables = HopTables(
            engine, domain.items, None if restricted_to is None else registry.make_fact_reader(restricted_to)
        )
        self.cross_user_predicates = find_cross_user_predicates(
            ((rule.body, rule.head.args[0]) for rule in rules), engine
        )
        paths = [self._plan_path(rule, tables) for rule in rules]
        self.program = PathProgram(tables, [path for path in paths if path])
        self._cached_batch: tuple[Queries, PathBatch] | None = None
        self._general_rules = [rule for rule, path in zip(rules, paths, strict=True) if not path]
        self._needs_stored_query = np.array([self._has_stale_joins(path.rule) for path in self.program.paths], bool)
        self._needs_conjunction = np.array(
            [len(find_history_literals(path.rule, registry)) > 1 for path in self.program.paths], bool
        )

    @cached_property
    def explainer(self) -> Explainer:
        """Builds the reasons and vetoes for items of `domain`."""
        return Explainer(self.registry, self.domain)

    def _find_stored_dependencies(self, rule: Rule) -> set[Predicate]:
        """Return the predicates that `rule` reads at any depth, excluding derived relations."""
        dependencies = self.registry.engine.dependencies(
            literal.predicate for literal in rule.body if not literal.is_infix
        )
        return dependencies - self.registry.definitions.keys()

    def _plan_path(self, rule: Rule, tables: HopTables) -> planning.RulePath | None:
        """Return `rule` compiled to a path, or None if only the general engine can evaluate it exactly."""
        engine, stored_predicates = self.registry.engine, self._find_stored_dependencies(rule)
        if (
            self.recursive
            or self.domain.predicate in stored_predicates
            or engine.is_affected_by_evidence(stored_predicates)
        ):
            return None
        if any(map(engine.is_probabilistic, stored_predicates)):
            return None
        try:
            # A path enumerates each literal, which is wrong for one such as `soldOut(I) :- \+inStock(I)`.
            derived = (literal.predicate for literal in rule.body if engine.program.has_clauses(literal.predicate))
            if any(engine.get_table(predicate) is None for predicate in derived):
                return None
            path = planning.plan_path(rule)
            tables.check_path(path)
        except (planning.NotAPathError, UnsupportedProgramError, RowLimitError):
            return None
        # Only the measures of derived relations are guaranteed to be positive.
        sources = [chain.source.predicate for chain in (*path.gates, path.main) if chain.source and chain.measures]
        return None if stored_predicates.intersection(sources) else path

    def _has_stale_joins(self, rule: Rule) -> bool:
        """Return whether the precomputed joins of `rule` include facts that a query can override."""
        registry, engine = self.registry, self.registry.engine
        ratings = {domain.predicate for domain in registry.catalog.domains.values()}
        user_predicates = {
            predicate for predicate, types in engine.kb.settings.types.items() if registry.catalog.user_type in types
        }
        probability_sources = [
            definition.uncertain_predicate
            for literal in rule.body
            if (definition := registry.definitions.get(literal.predicate)) and definition.uncertain_predicate
        ]
        joined_predicates = find_cross_user_predicates([(rule.body, rule.head.args[0])], engine) | engine.dependencies(
            probability_sources
        )
        return bool(
            joined_predicates & {*registry.user_predicates, *user_predicates}
            or ratings & self._find_stored_dependencies(rule)
        )

    def plan_evaluation(self, queries: Queries) -> _EvaluationPlan:
        """Return which rules run as compiled paths for `queries`, and which need the general engine."""
        is_inactive = ~self.program.all_paths_mask if queries.stored else self._needs_stored_query
        if queries.formula is not None and not queries.formula.is_linear:
            is_inactive = is_inactive | self._needs_conjunction
        fallback_rules = (
            [self.program.paths[rule].rule for rule in np.flatnonzero(is_inactive).tolist()]
            if is_inactive.any()
            else []
        )
        return _EvaluationPlan(~is_inactive, self._general_rules + fallback_rules)

    def get_batch(self, queries: Queries) -> PathBatch:
        """Return the path inputs for `queries`. The last result is cached, as ranking and explaining share it."""
        if (cached := self._cached_batch) is None or cached[0] is not queries:
            cached = self._cached_batch = (
                queries,
                self.program.build_batch(len(queries), self.registry.make_fact_reader(queries)),
            )
        return cached[1]

    def prepare_query(self, query: Queries, rules: Sequence[Rule]) -> tuple[Engine, str, Sequence[Rule]]:
        """Return the engine, the user's constant and the rewritten `rules` that answer the single `query`."""
        engine, user = build_query_engine(self.registry, query, self.cross_user_predicates)
        if query.formula is not None and not query.formula.is_linear:
            rules, facts = restrict_to_conjunctions(rules, query.formula, self.domain.name, self.registry)
            engine = engine.overlaid(facts)
        return engine, user, rules

    def compute_probabilities(self, queries: Queries) -> Floats:
        """Return the probability of each item for each of `queries`.

        The probabilistic choices of path rules are independent of all others, so they combine with the general rules by
        multiplication.
        """
        plan = self.plan_evaluation(queries)
        hazards, vetoes = self.program.compute_dense_hazards(self.get_batch(queries), plan.active)
        if not plan.general:
            return compute_noisy_or(hazards, vetoes)
        predicted, passed = self._evaluate_general_rules(queries, plan.general), np.ones(1)
        if (negative := [rule for rule in plan.general if rule.head.negated]) and hazards.any():
            passed = self._evaluate_general_rules(
                queries, [Rule(Literal(self.domain.predicate.name, (Var("U"), Var("I")))), *negative]
            )
        return apply_vetoes(predicted + (passed - predicted) * from_hazard(hazards), vetoes)

    def _evaluate_general_rules(self, queries: Queries, rules: Sequence[Rule]) -> Floats:
        """Return the probability of each item for each of `queries` under `rules`, by the general engine."""
        items, symbols = self.domain.items.codes, self.registry.catalog.symbols
        if queries.stored:
            users = self.registry.catalog.users.codes[queries.users]
            examples = (np.repeat(users, len(items)), np.tile(items, len(users)))
            return self.registry.engine.probabilities(rules, examples, self.recursive).reshape(len(users), -1)
        rows = []
        for query_index in range(len(queries)):
            engine, user, query_rules = self.prepare_query(queries.select_queries(np.array([query_index])), rules)
            rows.append(
                engine.probabilities(
                    query_rules, (np.full(len(items), symbols.find_code(user), np.int32), items), self.recursive
                )
            )
        return np.array(rows)

    def explain(self, queries: Queries, items: Codes, max_reason_count: int | None) -> list[list[Explained]]:
        """Return the reasons and vetoes of `items`, which has a row of item indices per query, padded with -1.

        `max_reason_count` limits the reasons per item if all rules run as paths.
        """
        plan, catalog = self.plan_evaluation(queries), self.registry.catalog
        if not plan.general:
            newcomer = catalog.symbols[self.registry.anonymous_user]
            users = [catalog.users.get_symbol(user) if user >= 0 else newcomer for user in queries.users.tolist()]
            return self.explainer.explain_paths(
                self.program, self.get_batch(queries), users, items, plan.active, max_reason_count
            )
        explained = []
        for query_index, item_indices in enumerate(items.tolist()):
            engine, user, rules = self.prepare_query(queries.select_queries(np.array([query_index])), self.rules)
            symbols = [self.domain.items.get_symbol(item_index) for item_index in item_indices if item_index >= 0]
            explained.append(
                [
                    self.explainer.explain_proof(prove(engine, rules, (user, item)), rules, user, item)
                    for item in symbols
                ]
            )
        return explained
