"""The `Model` value, and rebuilding it for changed facts or steering without learning again."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from logicrec.common.errors import InputError
from logicrec.data.catalog import Catalog
from logicrec.data.id_unification import unify_ids
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.min_support import get_min_support
from logicrec.data.relation import Relation
from logicrec.data.symbols import Symbols
from logicrec.inference.engine import Engine
from logicrec.logic.terms import Predicate
from logicrec.model.privacy import PublicFacts, filter_private_facts, get_private_data, get_unfiltered_facts
from logicrec.model.rule_scorer import RuleScorer, build_rule_catalog
from logicrec.model.rule_set import RuleSet, Steering
from logicrec.model.scorer import Scorer
from logicrec.model.steering_journal import record_steering
from logicrec.relations.registry import RelationRegistry
from logicrec.storage.journal import Journal


class Model(NamedTuple):
    """An immutable model: its facts, its learned parameters and its steering. Each edit returns a new `Model`."""

    kb: KnowledgeBase
    """The public facts. `get_unfiltered_facts` returns them together with the private ones."""
    scorer: Scorer
    steering: Steering = Steering()

    @property
    def catalog(self) -> Catalog:
        """The users, items and ratings of `kb`."""
        return self.scorer.catalog

    @property
    def rating_predicates(self) -> list[Predicate]:
        """The rating predicate of each domain of `catalog`."""
        return [domain.predicate for domain in self.catalog.domains.values()]

    @property
    def rule_scorer(self) -> RuleScorer | None:
        """The scorer, if it has learned rules. It is None for a neural model or a baseline."""
        return None if self.scorer.rule_set is None else cast(RuleScorer, self.scorer)

    def require_rule_scorer(self, feature_name: str) -> RuleScorer:
        """Return `rule_scorer`, or raise an `InputError` that says that a neural model has no `feature_name`."""
        if self.rule_scorer is None:
            raise InputError(
                f"a neural model has no {feature_name}; `logicrec learn --neural` puts one inside a rule model"
            )
        return self.rule_scorer

    def build_registry(self) -> RelationRegistry:
        """Return the relations that goals and contexts read: the scorer's registry, or else a new one over `kb`."""
        return self.scorer.registry or RelationRegistry(Engine(self.kb), self.catalog)


def copy_knowledge_base(kb: KnowledgeBase) -> KnowledgeBase:
    """Return an independently modifiable copy of `kb`, with its private facts and the same symbol codes."""
    kb = get_unfiltered_facts(kb)
    return replace(kb, symbols=Symbols(kb.symbols.constants), relations=_drop_indexes(kb.relations))


def copy_model_facts(model: Model) -> KnowledgeBase:
    """Return a modifiable copy of all facts of `model`, private ones included.

    Pending statistics are computed first, because computing them may intern constants.
    """
    model.scorer.compute_statistics()
    return copy_knowledge_base(model.kb)


def replace_journal(model: Model, journal: Journal) -> Model:
    """Return `model` with `journal` as the journal of its unchanged facts."""
    kb = replace(model.kb, journal=journal)
    if isinstance(kb, PublicFacts):
        kb.unfiltered = replace(kb.unfiltered, journal=journal)
    return model._replace(kb=kb)


def _drop_indexes(relations: Mapping[Predicate, Relation]) -> dict[Predicate, Relation]:
    """Return copies of `relations` that share their columns and have empty index caches."""
    return {predicate: replace(relation, cache={}) for predicate, relation in relations.items()}


def build_public_catalog(kb: KnowledgeBase, rating_predicates: Iterable[Predicate]) -> Catalog:
    """Return the catalog of `kb` with one domain for each of `rating_predicates` that is not private."""
    return build_rule_catalog(
        kb, [predicate for predicate in dict.fromkeys(rating_predicates) if predicate not in get_private_data(kb)[0]]
    )


def build_declared_catalog(kb: KnowledgeBase, rating_predicates: Iterable[Predicate] = ()) -> Catalog:
    """Return the catalog of `rating_predicates` and of the settings' targets and ratings, if they have types."""
    predicates = (*rating_predicates, *kb.settings.targets, *kb.settings.ratings)
    return build_public_catalog(kb, [predicate for predicate in predicates if predicate in kb.settings.types])


def rebuild_model(
    model: Model,
    facts: KnowledgeBase | None = None,
    steering: Steering | None = None,
    *,
    recount: bool = False,
    rule_set: RuleSet | None = None,
) -> Model:
    """Return `model` with other facts, steering or rules, and the same learned weights.

    Args:
        model: The model to start from. It supplies each part that is None.
        facts: All facts. Unless `recount` is set, they must come from `copy_model_facts(model)`, to share its codes.
        steering: The new steering. Its differences from its journal are recorded.
        recount: Whether to recompute the derived relations. A change in what is private always recomputes them.
        rule_set: The new learned rules.

    Raises:
        InputError: If all targets would be private, or the scorer cannot be changed.
    """
    scorer, steering = model.scorer, record_steering(model.steering if steering is None else steering)
    facts = copy_model_facts(model) if facts is None else get_unfiltered_facts(facts)
    kb = filter_private_facts(unify_ids(facts, model.rating_predicates), steering.private_marks)
    targets = [model.catalog.domains[name].predicate for name in scorer.targets]
    targets += scorer.rule_set.targets if scorer.rule_set else ()
    if targets and get_private_data(kb)[0].issuperset(targets):
        raise InputError("the model would have nothing left to recommend, as all its targets would be private")
    catalog, min_support = build_public_catalog(kb, [*model.rating_predicates, *targets]), get_min_support(kb.settings)
    network_support = min_support if recount or min_support > get_min_support(model.kb.settings) else 1
    statistics = {}
    if model.rule_scorer and not recount and get_private_data(kb) == get_private_data(model.kb):
        statistics = _drop_indexes(_update_statistics(model.rule_scorer, catalog))
    return Model(kb, scorer.rebuild(kb, catalog, steering, network_support, statistics, rule_set), steering)


def _update_statistics(scorer: RuleScorer, catalog: Catalog) -> dict[Predicate, Relation]:
    """Return the saved relations of `scorer` adapted to `catalog`, without recounting.

    Rows of removed items are dropped, and each family's `update` adds what is known of new items and attributes.
    The relations that every update recounts are left out.
    """
    statistics = {
        predicate: relation
        for predicate, relation in scorer.compute_statistics().items()
        if not scorer.registry.get_family(predicate).is_recounted_on_update
    }
    for name, old in scorer.catalog.domains.items():
        new = catalog.domains[name]
        removed = old.items.codes[new.items.get_indices(old.items.codes) < 0]
        for predicate, relation in statistics.items():
            definition = scorer.registry.definitions[predicate]
            for column, type_name in enumerate(definition.types):
                if type_name == old.item_type and len(removed):
                    relation = relation.take_rows(~np.isin(relation.columns[column], removed))
            if definition.family.update and definition.domains[0] == name:
                relation = definition.family.update(relation, definition, old, new)
            statistics[predicate] = replace(relation, distinct=True)
    return statistics
