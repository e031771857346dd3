"""The derived relations that rules over one catalog can read, and an engine that includes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import concatenate_ranges, pack_pairs
from logicrec.common.deadline import Deadline
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.histories import Histories, compute_offsets
from logicrec.data.min_support import get_min_support
from logicrec.data.rating_removal import filter_rating_facts, get_rating_fact_predicates
from logicrec.data.relation import Relation
from logicrec.data.time_scale import get_horizon
from logicrec.inference.engine import Engine
from logicrec.inference.paths.path_program import UserFactReader, UserFacts
from logicrec.inference.paths.unfolding import unfold_factors
from logicrec.logic.terms import Predicate, Rule
from logicrec.relations.families import load_families
from logicrec.relations.family import STORED_FACTS, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RankingNetwork, RelationInputs
from logicrec.relations.item_features import ItemFeatures
from logicrec.relations.statistics import DomainStatistics


class LazyRelations(Mapping[Predicate, Relation]):
    """A mapping that computes each relation on first access, by calling its entry of `factories`."""

    def __init__(self, factories: Mapping[Predicate, Callable[[], Relation]]) -> None:
        self._factories, self.cache = factories, dict[Predicate, Relation]()

    def __contains__(self, predicate: object) -> bool:
        return predicate in self._factories

    def __getitem__(self, predicate: Predicate) -> Relation:
        if predicate not in self.cache:
            self.cache[predicate] = self._factories[predicate]()
        return self.cache[predicate]

    def __iter__(self) -> Iterator[Predicate]:
        return iter(self._factories)

    def __len__(self) -> int:
        return len(self._factories)


class RelationRegistry:
    """The relations of all families for one catalog. Each is computed when it is first read.

    Args:
        base: The engine of the knowledge base.
        catalog: The ratings and attributes from which relations are computed.
        precomputed: Relations to use as they are, such as those saved with a model.
        networks: Trained networks to offer as predicates, by name.
        item_features: The features of each domain, to reuse them from another registry over the same items.
        inner_deadline: Marks an inner split, for which `networks` are trained again, until this deadline at most.
        precomputed_support: The minimum support of `precomputed`, if it differs from that of the settings.
    """

    def __init__(
        self,
        base: Engine,
        catalog: Catalog,
        precomputed: Mapping[Predicate, Relation] | None = None,
        networks: Mapping[str, RankingNetwork] | None = None,
        item_features: Mapping[str, ItemFeatures] | None = None,
        inner_deadline: Deadline | None = None,
        precomputed_support: int | None = None,
    ) -> None:
        self.min_support = get_min_support(base.kb.settings)
        """The minimum support of the relations that are computed on demand."""
        self.effective_min_support = (
            min(precomputed_support or self.min_support, self.min_support) if precomputed else self.min_support
        )
        """The minimum support that all relations meet, including those in `precomputed`."""
        self.base_engine, self.catalog, self.networks = base, catalog, dict(networks or {})
        self.anonymous_user, self.unknown_value = map(self._intern_unused_constant, ("someone_new", "something_else"))
        self.item_features = item_features or {
            name: ItemFeatures(catalog, domain) for name, domain in catalog.domains.items()
        }
        self.statistics = {
            name: DomainStatistics(
                catalog, domain, self.item_features[name], self.min_support, get_horizon(base.kb.settings)
            )
            for name, domain in catalog.domains.items()
        }
        self.definitions: dict[Predicate, RelationDefinition] = {}
        self.family_definitions: dict[RelationFamily, list[RelationDefinition]] = {}
        for definition in self._define_relations(inner_deadline):
            while definition.predicate in self.definitions or base.defines(definition.predicate):
                definition = replace(definition, name=f"{definition.name}_")
            self.definitions[definition.predicate] = definition
            self.family_definitions.setdefault(definition.family, []).append(definition)
        self.user_predicates = {predicate for predicate, entry in self.definitions.items() if entry.read_user_facts}
        self.history_domains = {domain.predicate: name for name, domain in catalog.domains.items()} | {
            predicate: entry.domains[0] for predicate, entry in self.definitions.items() if entry.family.is_rating
        }
        """The predicates whose facts are single ratings, each with its domain."""
        factories = {
            predicate: definition.compute or partial(self._compute_for_all_users, predicate)
            for predicate, definition in self.definitions.items()
        } | {
            predicate: partial(_build_empty_relation, predicate)
            for predicate in (*base.kb.settings.types, *base.kb.settings.contexts.values())
            if not base.defines(predicate)
        }
        self.relations = LazyRelations(factories)
        self.relations.cache.update(precomputed or {})
        self.engine = base.overlaid(self.relations)
        self._facts_by_user: dict[tuple[Predicate, int], UserFacts] = {}

    def _intern_unused_constant(self, name: str) -> int:
        """Return the symbol code of `name`, with `_` appended until it is no user's id."""
        while self.catalog.users.find_index(name) >= 0:
            name += "_"
        return self.catalog.symbols.intern(name)

    def _define_relations(self, inner_deadline: Deadline | None) -> list[RelationDefinition]:
        """Return the relations of all families, ordered by target domain, source domain and family.

        Of two with the same predicate the later one is renamed, so saved rules depend on this order.
        """
        families, positions = load_families(), {name: index for index, name in enumerate(self.catalog.domains)}
        inputs = RelationInputs(
            self.catalog,
            self.statistics,
            self.base_engine,
            self.networks,
            inner_deadline,
            lambda: self.engine,
            lambda name: self.relations[self.get_definition(families[name]).predicate],
        )
        return sorted(
            (definition for family in families.values() for definition in family.define(family, inputs)),
            key=lambda entry: [positions.get(name, len(positions)) for name in entry.domains[::-1]],
        )

    def get_family(self, predicate: Predicate) -> RelationFamily:
        """Return the family of `predicate`, or `STORED_FACTS` if it is not a derived relation."""
        return self.definitions[predicate].family if predicate in self.definitions else STORED_FACTS

    def get_definition(
        self, family: RelationFamily, domain: str | None = None, with_measures: bool = True
    ) -> RelationDefinition:
        """Return the first relation of `family` whose first domain is `domain`, or any domain if that is None.

        `with_measures` selects between the two variants of a family that has a window.
        """
        return next(
            definition
            for definition in self.family_definitions[family]
            if domain in (None, *definition.domains[:1]) and definition.omits_measures != with_measures
        )

    def unfold_factors(self, rule: Rule) -> Rule:
        """Return an equivalent of `rule` that reads the bodies of its named factors, such as `musicPrior/2`."""

        def get_clause(predicate: Predicate) -> Rule | None:
            clauses, program = self.engine.program.rules.get(predicate, ()), self.engine.program
            is_only_clause = len(clauses) == 1 and not program.requires_problog(predicate)
            return next(iter(clauses)) if is_only_clause and predicate not in self.engine.kb.relations else None

        def count_keys(predicate: Predicate) -> int | None:
            return len(self.definitions[predicate].types) if self.get_family(predicate).has_unique_keys else None

        return unfold_factors(rule, get_clause, count_keys)

    def reads_other_domain(self, rule: Rule, domain: Domain) -> bool:
        """Return whether `rule`, or a rule that it calls, reads the user's ratings in a domain other than `domain`."""
        predicates = self.engine.dependencies(literal.predicate for literal in rule.body if not literal.is_infix)
        names = [name for p in predicates & self.user_predicates for name in self.definitions[p].domains[:1]]
        names += [self.history_domains[p] for p in predicates & self.history_domains.keys()]
        return any(name != domain.name for name in names)

    def with_inner_split(self, domain: str, histories: Histories, deadline: Deadline) -> RelationRegistry:
        """Return a registry in which `domain` has only the ratings of `histories`, in stored and derived relations.

        `deadline` limits the retraining of networks.
        """
        return self.with_catalog(self.catalog.with_histories({domain: histories}), deadline)

    def with_catalog(self, catalog: Catalog, deadline: Deadline, cutoff: float = np.nan) -> RelationRegistry:
        """Return a registry for `catalog`, which has a subset of this one's events, in stored and derived relations.

        With `cutoff`, that subset is the events before it. `deadline` limits the retraining of networks.
        """
        kb = self.base_engine.kb

        def filter_facts(domain: Domain, predicate: Predicate) -> Relation:
            facts, histories = self.base_engine.relation(predicate), domain.histories
            if not np.isnan(cutoff) and predicate.arity > 2 and predicate not in kb.settings.contexts:
                return facts.take_rows(kb.symbols.to_numbers(facts.columns[2]) < cutoff)
            if predicate in kb.settings.event_types:
                return filter_rating_facts(predicate, facts, self.catalog, self.catalog.domains[domain.name], histories)
            pairs = pack_pairs(*(kb.symbols.to_codes(column).astype(np.int64) for column in facts.columns[:2]))
            users, items = catalog.users.codes[histories.history_indices], domain.items.codes[histories.items]
            return facts.take_rows(np.isin(pairs, pack_pairs(users, items)))

        relations = LazyRelations(
            {
                predicate: partial(filter_facts, domain, predicate)
                for name, domain in catalog.domains.items()
                if domain.histories is not self.catalog.domains[name].histories
                for predicate in get_rating_fact_predicates(kb.settings, domain)
                if self.base_engine.defines(predicate)
            }
        )
        return RelationRegistry(
            self.base_engine.overlaid(relations), catalog, None, self.networks, self.item_features, deadline
        )

    def _compute_for_all_users(self, predicate: Predicate) -> Relation:
        """Return the facts of a per-query relation for the stored histories of all users."""
        queries = self.catalog.build_queries(np.arange(len(self.catalog.users)))
        return build_user_relation(self.make_fact_reader(queries)(predicate, 0), self.catalog.users.codes, 0)

    def make_fact_reader(self, queries: Queries) -> UserFactReader:
        """Return a caching function from a predicate and its user argument's position to the facts of `queries`."""
        results: dict[tuple[Predicate, int], UserFacts] = {}

        def read_facts(predicate: Predicate, position: int) -> UserFacts:
            if (predicate, position) not in results:
                definition = self.definitions.get(predicate)
                facts = definition.read_user_facts(queries) if definition and definition.read_user_facts else None
                results[predicate, position] = facts or self._read_stored_facts(queries, predicate, position)
            return results[predicate, position]

        return read_facts

    def _read_stored_facts(self, queries: Queries, predicate: Predicate, position: int) -> UserFacts:
        """Return the answers of `predicate` with each query's user at `position`, unless the query has such facts."""
        to_codes = self.catalog.symbols.to_codes
        if (predicate, position) not in self._facts_by_user:
            columns = self.engine.answers(predicate).columns
            users = self.catalog.users.get_indices(to_codes(columns[position]))
            # The extra last group is that of an anonymous user, who has no facts.
            self._facts_by_user[predicate, position] = _group_facts(
                users, len(self.catalog.users) + 1, columns[:position] + columns[position + 1 :]
            )
        offsets, columns = self._facts_by_user[predicate, position]
        users = np.where(queries.users < 0, len(offsets) - 2, queries.users)
        lengths = offsets[users + 1] - offsets[users]
        overrides = queries.facts.get(predicate) if position == 0 else None
        if overrides is not None:
            lengths[overrides.columns[0]] = 0
        rows = concatenate_ranges(offsets[users], lengths)
        stored = tuple(column[rows] for column in columns)
        if overrides is None:
            return UserFacts(np.concatenate(([0], lengths.cumsum())), stored)
        query_indices = np.concatenate((np.repeat(np.arange(len(users)), lengths), overrides.columns[0]))
        pairs = zip(stored, overrides.columns[1:], strict=True)
        return _group_facts(
            query_indices, len(users), tuple(np.concatenate(list(map(to_codes, pair))) for pair in pairs)
        )


def _build_empty_relation(predicate: Predicate) -> Relation:
    """Return a relation with the arity of `predicate` and no facts."""
    return Relation((np.zeros(0, np.int32),) * predicate.arity, np.zeros(0))


def _group_facts(group_indices: NDArray[Any], group_count: int, columns: tuple[NDArray[Any], ...]) -> UserFacts:
    """Return the rows of `columns` grouped by `group_indices`, without those whose index is negative."""
    rows = np.flatnonzero(group_indices >= 0)
    rows = rows[np.argsort(group_indices[rows], kind="stable")]
    return UserFacts(compute_offsets(group_indices[rows], group_count), tuple(column[rows] for column in columns))


def build_user_relation(facts: UserFacts, users: NDArray[Any], position: int) -> Relation:
    """Return `facts` as a relation, with each query's entry of `users` inserted as the argument at `position`."""
    user_column = np.repeat(users, np.diff(facts.offsets))
    return Relation((*facts.columns[:position], user_column, *facts.columns[position:]), distinct=True)
