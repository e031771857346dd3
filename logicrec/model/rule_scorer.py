"""The scorer of a rule model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import Any, ClassVar, cast, override

import numpy as np

from logicrec.common.arrays import Codes, Floats, Mask
from logicrec.common.errors import InputError, emit_warnings
from logicrec.common.noisy_or import compute_noisy_or
from logicrec.data.array_store import write_knowledge
from logicrec.data.catalog import Catalog, Domain, IdMap, Queries
from logicrec.data.catalog_builder import CatalogIndex, build_catalog
from logicrec.data.event_order import sort_dated_events
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.min_support import get_min_support
from logicrec.data.relation import Relation
from logicrec.data.time_scale import get_horizon
from logicrec.explain.results import Explained, Reason, Veto
from logicrec.inference.engine import Engine
from logicrec.inference.problog.export import export_program
from logicrec.logic.terms import Predicate, Rule
from logicrec.model.active_rules import (
    exclude_untargeted_rules,
    find_undefined_predicates,
    format_steering_comments,
    label_custom_rules,
    resolve_active_rules,
)
from logicrec.model.manifest import NeuralEntry, RuleEntry
from logicrec.model.privacy import get_private_data
from logicrec.model.query_facts import check_predicates_defined
from logicrec.model.resolution import Resolution, import_list_library
from logicrec.model.rule_set import RuleSet, Steering
from logicrec.model.scorer import Scorer
from logicrec.model.target_evaluator import TargetEvaluator
from logicrec.model.unsupported_rules import find_unsupported_ranking_rules, remove_unsupported_rules
from logicrec.relations.families.trends import TREND
from logicrec.relations.inputs import RankingNetwork
from logicrec.relations.item_features import ItemFeatures
from logicrec.relations.registry import RelationRegistry
from logicrec.relations.rule_record import format_definition_comments

RULES_FILE, STATISTICS_DIRECTORY = "rules.pl", "statistics"
_MAX_INSERTION_SORT_LENGTH = 500
_LARGE_MODEL_ROW_COUNT, _RESTRICTED_QUERIES_PER_TARGET = 1_000_000, 3
_QUERIES_PER_BLOCK, _EXAMPLES_PER_BLOCK = 1024, 200_000


class RuleScorer(Scorer):
    """Scores items by evaluating the rules of `rule_set` over the facts and derived relations of `registry`."""

    kind: ClassVar[str] = "rules"
    is_threaded: ClassVar[bool] = True
    has_vetoes: ClassVar[bool] = True
    rule_set: RuleSet
    registry: RelationRegistry

    def __init__(
        self, registry: RelationRegistry, rule_set: RuleSet, resolved_rules: Mapping[Rule, Rule] | None = None
    ) -> None:
        self.registry, self.rule_set, self.catalog = registry, rule_set, registry.catalog
        self.resolved_rules = resolved_rules or {}
        """For each rule of `rule_set` that `Resolution` rewrites, the rule that is evaluated in its place."""
        self.targets = tuple(
            name for name, domain in self.catalog.domains.items() if domain.predicate in rule_set.targets
        )
        self._evaluators: dict[str, TargetEvaluator] = {}
        self._restricted_evaluator: TargetEvaluator | None = None
        self._remaining_restricted_count = _RESTRICTED_QUERIES_PER_TARGET * len(self.targets)
        self._lock = Lock()

    @classmethod
    def from_rule_set(
        cls,
        kb: KnowledgeBase,
        catalog: Catalog,
        rule_set: RuleSet,
        statistics: Mapping[Predicate, Relation] | None = None,
        networks: Mapping[str, RankingNetwork] | None = None,
        item_features: Mapping[str, ItemFeatures] | None = None,
        statistics_support: int | None = None,
    ) -> RuleScorer:
        """Validate `rule_set` against `kb`, determine which of its rules apply, and return their scorer.

        Args:
            kb: The public facts.
            catalog: The users, items and ratings of `kb`.
            rule_set: The learned rules and the steering.
            statistics: Precomputed derived relations. Missing ones are computed when a rule first reads them.
            networks: The networks that rules read, by predicate name.
            item_features: Precomputed item features, by domain name.
            statistics_support: The minimum support with which `statistics` were computed.

        Raises:
            InputError: If a rule reads an undefined predicate.
        """
        rule_set = exclude_untargeted_rules(rule_set, kb)
        program = import_list_library(replace(kb, rules=[*kb.rules, *rule_set.background]), rule_set.clauses)
        build_registry = partial(
            RelationRegistry,
            catalog=catalog,
            precomputed=statistics,
            networks=networks,
            precomputed_support=statistics_support,
        )
        registry = build_registry(Engine(program), item_features=item_features)
        rule_set = resolve_active_rules(rule_set, registry, kb)
        for rule in rule_set.clauses:
            check_predicates_defined(
                [literal for literal in rule.body if literal.predicate not in rule_set.targets],
                registry,
                "a rule",
                rule_set.path,
            )
        if any(get_private_data(kb)):
            vetoes = [
                rule for rule in rule_set.steering.rules if rule.head.negated and rule in rule_set.inapplicable_rules
            ]
            emit_warnings(
                f"this own veto is not used, as it reads something private or missing: {rule}" for rule in vetoes
            )
        rules = [*rule_set.rules, *(rule for rule in rule_set.learned_rules if rule in rule_set.disabled_rules)]
        resolution = Resolution(registry, rules)
        filters = [rule for rule in rule_set.rules if rule_set.is_filter(rule)]
        emit_warnings(resolution.describe_unknown_ids(filters, is_request=False))
        if resolution.kb is not program:
            registry = build_registry(Engine(resolution.kb), item_features=registry.item_features)
        pairs = zip(rules, cast(list[Rule], resolution.clauses), strict=True)
        return cls(registry, rule_set, {rule: resolved for rule, resolved in pairs if resolved != rule})

    @property
    @override
    def is_partial(self) -> bool:
        return self.rule_set.partial

    @cached_property
    def _disabled_rule_scorer(self) -> RuleScorer:
        """A scorer of the disabled rules alone, used to report which of them would have fired."""
        return self._select_rules(
            [rule for rule in self.rule_set.learned_rules if rule in self.rule_set.disabled_rules]
        )

    @cached_property
    def _evaluated_rules(self) -> dict[Rule, Rule]:
        """The form in which each rule is evaluated: with resolved ids, and with its named factors unfolded."""
        return {rule: self.registry.unfold_factors(self.resolved_rules.get(rule, rule)) for rule in self.rule_set.rules}

    @cached_property
    def _rule_sources(self) -> dict[str, str]:
        """The text of each rule as written, by that of its evaluated form, where the two differ."""
        return {str(evaluated): str(rule) for rule, evaluated in self._evaluated_rules.items() if evaluated != rule}

    def _select_rules(self, rules: list[Rule]) -> RuleScorer:
        """Return a scorer of only `rules` that shares the registry of this one."""
        return RuleScorer(self.registry, self.rule_set.with_only_rules(rules), self.resolved_rules)

    def get_evaluator(self, domain: Domain, queries: Queries | None = None) -> TargetEvaluator:
        """Return the cached evaluator of the rules for `domain`.

        Precomputing all link weights of a large model takes seconds. So for the first few single `queries` of such a
        model, the result is an evaluator that is restricted to that query.
        """
        with self._lock:
            if domain.name in self._evaluators:
                return self._evaluators[domain.name]
            rules = [self._evaluated_rules[rule] for rule in self.rule_set.get_target_rules(domain.predicate)]
            recursive = domain.predicate in self.rule_set.recursive
            if queries is not None and len(queries) == 1:
                if (
                    self._restricted_evaluator
                    and self._restricted_evaluator.restricted_to is queries
                    and self._restricted_evaluator.domain is domain
                ):
                    return self._restricted_evaluator
                if (
                    self._remaining_restricted_count
                    and sum(map(len, self.registry.relations.cache.values())) > _LARGE_MODEL_ROW_COUNT
                ):
                    self._remaining_restricted_count -= 1
                    self._restricted_evaluator = TargetEvaluator(self.registry, domain, rules, recursive, queries)
                    return self._restricted_evaluator
            self._evaluators[domain.name] = TargetEvaluator(self.registry, domain, rules, recursive)
            return self._evaluators[domain.name]

    @override
    def probabilities(self, queries: Queries, domain: Domain) -> Floats:
        return self.get_evaluator(domain, queries).compute_probabilities(queries)

    @override
    def is_for_horizon(self, domain: Domain) -> bool:
        """Return whether the learned rules for `domain` read its trend, as all that are learned for now do."""
        rules = (rule for rule in self.rule_set.learned_rules if rule.head.predicate == domain.predicate)
        dependencies = self.registry.engine.dependencies(literal.predicate for rule in rules for literal in rule.body)
        return any(self.registry.get_family(predicate) is TREND for predicate in dependencies)

    @override
    def get_block_size(self, domain: Domain) -> int:
        if self.get_evaluator(domain).plan_evaluation(self.catalog.build_queries(np.zeros(0))).general:
            return max(1, _EXAMPLES_PER_BLOCK // len(domain.items))
        return _QUERIES_PER_BLOCK

    @override
    def find_top_items(
        self, queries: Queries, domain: Domain, n: int, allowed: Mask, hide_seen: bool
    ) -> tuple[Codes, Floats]:
        evaluator = self.get_evaluator(domain, queries)
        route = evaluator.plan_evaluation(queries)
        if route.general or n > _MAX_INSERTION_SORT_LENGTH:
            return super().find_top_items(queries, domain, n, allowed, hide_seen)
        return evaluator.program.select_top_items(
            evaluator.get_batch(queries),
            n,
            allowed,
            queries.histories[domain.name] if hide_seen else None,
            route.active,
        )

    @override
    def compute_item_probabilities(self, queries: Queries, domain: Domain, items: Codes) -> Floats:
        evaluator = self.get_evaluator(domain, queries)
        if (route := evaluator.plan_evaluation(queries)).general:
            return super().compute_item_probabilities(queries, domain, items)
        groundings = evaluator.program.find_groundings(
            evaluator.get_batch(queries), np.ascontiguousarray(items), route.active
        )
        cells, is_veto = (
            groundings.queries * items.shape[1] + groundings.slots,
            evaluator.program.compiled.vetoes[groundings.rules],
        )
        hazards, vetoes = (np.bincount(cells, groundings.hazards * side, items.size) for side in (~is_veto, is_veto))
        return compute_noisy_or(hazards, vetoes).reshape(items.shape)

    @override
    def explain(self, query: Queries, domain: Domain, items: Sequence[int]) -> list[Explained]:
        return self._label_sources(self.get_evaluator(domain, query).explain(query, np.array([items], np.int32), None))[
            0
        ]

    @override
    def compute_first_reasons(self, queries: Queries, domain: Domain, items: Codes) -> list[str]:
        explained = self._label_sources(self.get_evaluator(domain, queries).explain(queries, items, 1))
        counts = (items >= 0).sum(axis=1).tolist()
        return [
            reasons[0].text if reasons else ""
            for row, count in zip(explained, counts, strict=True)
            for reasons, _ in row[:count]
        ]

    @override
    def explain_disabled_rules(
        self, query: Queries, domain: Domain, item: int
    ) -> list[tuple[int, Reason | Veto]] | None:
        if not self._disabled_rule_scorer.rule_set.get_target_rules(domain.predicate):
            return None
        numbers = {str(rule): number for number, rule in self.rule_set.rules_by_number.items()}
        ((reasons, vetoes),) = self._disabled_rule_scorer.explain(query, domain, [item])
        fired: list[Reason | Veto] = [*reasons, *vetoes]
        # The general engine may give one rule several reasons, of which the first is the strongest.
        return sorted({numbers.get(entry.source, 0): entry for entry in reversed(fired)}.items())

    @override
    def check_vetoes(self) -> None:
        """Raise `InputError` if a custom veto reads an undefined predicate. Skipped if the model has private data."""
        # The relations that are derived from a private predicate are undefined too, and look like missing ones.
        if get_private_data(self.registry.base_engine.kb)[0]:
            return
        for rule in self.rule_set.steering.rules:
            is_veto = rule.head.negated and rule.head.predicate in self.rule_set.targets
            if is_veto and (predicates := find_undefined_predicates(self.registry, rule, self.rule_set.targets)):
                raise InputError(
                    f"the model directory has an own veto that reads {predicates[0]}, which the new model lacks: {rule}"
                    " Provide that predicate (`logicrec learn --neural` provides a network's), remove the veto with"
                    " `logicrec steer --remove`, or discard all changes with --start-over"
                )

    def _label_sources(self, rows: list[list[Explained]]) -> list[list[Explained]]:
        """Set the `source` of each reason and veto to the unresolved rule text, and label those of custom rules."""
        if sources := self._rule_sources:

            def restore_sources(entries: Sequence[Any]) -> list[Any]:
                return [replace(entry, source=sources.get(entry.source, entry.source)) for entry in entries]

            rows = [[(restore_sources(reasons), restore_sources(vetoes)) for reasons, vetoes in row] for row in rows]
        return label_custom_rules(self.rule_set, rows)

    def export_program(self, query: Queries, domain: Domain, item: int) -> str:
        """Return a self-contained ProbLog program that computes the probability of the index `item` for `query`."""
        evaluator = self.get_evaluator(domain, query)
        resolved = [self.resolved_rules.get(rule, rule) for rule in self.rule_set.get_target_rules(domain.predicate)]
        engine, user, rules = evaluator.prepare_query(query, resolved)
        comments = "".join(
            f"{line}\n" for line in format_definition_comments(evaluator.rules, self.registry.definitions)
        )
        program = export_program(engine, rules, (user, domain.items.get_symbol(item)), evaluator.recursive)
        program = "".join(format_steering_comments(self.rule_set, domain.predicate)) + program
        return f"% Derived from the ratings:\n{comments}\n{program}" if comments else program

    def select_by_domain_use(self, cross_domain: bool) -> RuleScorer:
        """Return a scorer of all vetoes and either the `cross_domain` rules or the single-domain ones."""
        selected = [
            rule
            for domain in (self.catalog.domains[name] for name in self.targets)
            for rule in self.rule_set.get_target_rules(domain.predicate)
            if rule.head.negated or self.registry.reads_other_domain(rule, domain) == cross_domain
        ]
        return self._select_rules(selected)

    @override
    def compute_statistics(self) -> dict[Predicate, Relation]:
        """Return the derived relations that the rules read and that are saved, computing any missing ones."""
        definitions = self.registry.definitions
        dependencies = self.registry.engine.dependencies(
            literal.predicate
            for rule in (*self.rule_set.clauses, *self.rule_set.disabled_rules)
            for literal in rule.body
        )
        dependencies |= {
            self.registry.get_definition(family).predicate
            for predicate in dependencies
            for family in self.registry.get_family(predicate).dependencies
        }
        return {
            predicate: self.registry.relations[predicate]
            for predicate, definition in definitions.items()
            if predicate in dependencies and definition.compute and not definition.uncertain_predicate
        }

    @override
    def list_networks(self) -> list[Scorer]:
        return cast(list[Scorer], list(self.registry.networks.values()))

    @override
    def get_min_support(self) -> int:
        """Return the smallest minimum support of the statistics and the networks."""
        return min(
            [self.registry.effective_min_support, *(network.get_min_support() for network in self.list_networks())]
        )

    @override
    def rebuild(
        self,
        kb: KnowledgeBase,
        catalog: Catalog,
        steering: Steering,
        network_support: int,
        statistics: Mapping[Predicate, Relation] | None = None,
        rule_set: RuleSet | None = None,
    ) -> RuleScorer:
        networks = {
            name: cast(RankingNetwork, network.rebuild(kb, catalog, Steering(), network_support))
            for name, network in zip(self.registry.networks, self.list_networks(), strict=True)
            if not catalog.domains.keys().isdisjoint(network.targets)
        }
        rule_set, support = replace(rule_set or self.rule_set, steering=steering), self.registry.effective_min_support
        if not statistics and support < get_min_support(kb.settings):
            rule_set = remove_unsupported_rules(rule_set, find_unsupported_ranking_rules(rule_set, self.registry))
        scorer = RuleScorer.from_rule_set(kb, catalog, rule_set, statistics, networks, statistics_support=support)
        scorer.compute_statistics()
        return scorer

    @override
    def write(self, directory: Path) -> RuleEntry:
        """Write the rules, derived statistics and networks into `directory`, and return the manifest entry."""
        (directory / RULES_FILE).write_bytes(self.rule_set.text.encode())
        write_knowledge(KnowledgeBase(relations=self.compute_statistics()), directory / STATISTICS_DIRECTORY)
        networks = {}
        for number, (name, network) in enumerate(self.registry.networks.items(), 1):
            (directory / f"network{number}").mkdir()
            networks[name] = cast(NeuralEntry, cast(Scorer, network).write(directory / f"network{number}"))
        return {
            "targets": list(map(str, self.rule_set.targets)),
            "recursive": list(map(str, self.rule_set.recursive)),
            "partial": self.rule_set.partial,
            "min_support": self.registry.effective_min_support,
            "networks": networks,
            "records": {text: record._asdict() for text, record in self.rule_set.records.items()},
        }


def build_rule_catalog(kb: KnowledgeBase, targets: Sequence[Predicate], index: CatalogIndex | None = None) -> Catalog:
    """Return the catalog of `kb` for `targets`, from the saved `index` if there is one.

    If no target is binary, and so none can relate a user and an item, the catalog is empty. With a horizon in the
    settings, users and items are in a canonical order that the order of dated facts does not affect.
    """
    if not any(target.arity == 2 for target in targets):
        return Catalog(kb.symbols, IdMap(kb.symbols, np.zeros(0, np.int32)), "user", {})
    if index is None and get_horizon(kb.settings):
        kb = sort_dated_events(kb)
    return build_catalog(kb, targets, Engine(kb).relation, index)
