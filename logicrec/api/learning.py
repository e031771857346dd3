"""Learning a rule model from a knowledge base. The ranking code is imported lazily, so that small tasks start fast."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

from logicrec.api.objectives import Targets, choose_objective, learn_example_rules, resolve_targets
from logicrec.cluster import use_cluster
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError
from logicrec.common.progress import log, track_progress
from logicrec.data.id_unification import unify_ids
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.min_support import get_min_support, set_min_support
from logicrec.data.relation import Relation
from logicrec.data.time_scale import get_horizon, is_dated, set_horizon
from logicrec.inference.engine import Engine
from logicrec.logic.terms import Predicate
from logicrec.model.privacy import PublicFacts, filter_private_facts, get_unfiltered_facts
from logicrec.model.rule_set import RuleSet, Steering

if TYPE_CHECKING:
    from logicrec.data.catalog import Catalog
    from logicrec.model.model import Model
    from logicrec.model.scorer import Scorer
    from logicrec.recommend.recommender import Recommender
    from logicrec.relations.inputs import RankingNetwork
    from logicrec.relations.registry import RelationRegistry

    ModelSource = Recommender | str | PathLike[str]


def learn(
    kb: KnowledgeBase,
    target: Targets = None,
    *,
    objective: str | None = None,
    time_limit: float | None = None,
    seed: int | str = 0,
    min_support: int | None = None,
    as_of: str | None = None,
    horizon: float | None = None,
    neural: Mapping[str, ModelSource] | None = None,
    extend: ModelSource | None = None,
    replaces: str | PathLike[str] | None = None,
    cluster: str | None = None,
    **accuracy_options: Any,
) -> Recommender:
    """Learn rules from the facts of `kb`.

    Args:
        kb: The facts and settings.
        target: One or more predicates such as `likeMusic/2`, or domain names. By default, every `learn/1` target.
        objective: `ranking`, `accuracy` or `likelihood`. By default it follows the settings, or else the facts.
        time_limit: The timeout in seconds, after which the best rules so far form a partial model.
        seed: The random seed.
        min_support: The minimum number of users behind a link or a rule. By default it follows the settings.
        as_of: `now` ranks by the likes of the horizon after the newest event, and `last-event` by each user's next like
            after their own latest event. By default it follows the settings, or else is `now` where the data allows.
        horizon: That horizon in days. By default it follows the settings, or else is chosen from the data.
        neural: Trained networks or their directories, by the predicate name under which rules may read them.
        extend: A rule model or its directory. Its rules are kept, and the new targets are added.
        replaces: A model directory whose updates, erasures, steering and explicit `min_support` apply during learning.
        cluster: The address of a Ray cluster that computes the statistics.
        **accuracy_options: ProbFOIL's `m`, `beam_size`, `significance`, `length`, `deterministic` and
            `symmetry_breaking`.

    Returns:
        A recommender with the learned rules.

    Raises:
        InputError: If there is no target, or an argument or a setting is invalid.
    """
    learning = LearningRun(kb, target, min_support, neural, extend, replaces, as_of, horizon)
    with use_cluster(cluster):
        learning.learn_targets(objective, time_limit, seed, accuracy_options)
        return learning.build_recommender()


class LearningRun:
    """One call of `learn`, with the same arguments, split into steps so that the command line can print unsaved rules.

    `rule_set` holds the rules learned so far. The statistics that they read are computed only by `build_recommender`.
    """

    def __init__(
        self,
        kb: KnowledgeBase,
        target: Targets,
        min_support: int | None,
        neural: Mapping[str, ModelSource] | None,
        extend: ModelSource | None,
        replaces: str | PathLike[str] | None = None,
        as_of: str | None = None,
        horizon: float | None = None,
    ) -> None:
        if not isinstance(kb, KnowledgeBase):
            raise InputError(f"kb must be a KnowledgeBase, such as KnowledgeBase.load('settings.pl'); got {kb!r}")
        kb = set_horizon(set_min_support(unify_ids(get_unfiltered_facts(kb), target), min_support), horizon)
        self.rule_set, self._statistics, self._networks = RuleSet("", ()), dict[Predicate, Relation](), dict[str, Any]()
        base_model = None if extend is None else _resolve_model(extend)
        if base_model is not None:
            base_scorer = base_model.require_rule_scorer("rules to extend")
            self.rule_set, self._networks = base_scorer.rule_set, dict(base_scorer.registry.networks)
        if base_model is not None or replaces is not None:
            from logicrec.editing.carry_over import prepare_learning_input

            kb, self._statistics, steering = prepare_learning_input(kb, base_model, replaces)
            self.rule_set = replace(self.rule_set, steering=steering)
        kb = filter_private_facts(kb)
        self._as_of, self._base_horizon = as_of, get_horizon(base_model.kb.settings) if base_model else None
        if base_model is not None and self._base_horizon is None and not (as_of or "as_of" in kb.settings.options):
            # A model for now orders its catalog differently, which could change the lists of the rules that stay.
            self._as_of = "last-event"
        if base_model is not None and base_scorer.registry.effective_min_support != get_min_support(kb.settings):
            from logicrec.model.unsupported_rules import find_unsupported_ranking_rules, remove_unsupported_rules

            self._statistics = {}
            if get_min_support(kb.settings) > 1:
                rules = find_unsupported_ranking_rules(self.rule_set, base_scorer.registry)
                self.rule_set = remove_unsupported_rules(self.rule_set, rules)
        self.kb, self.targets, self._has_new_networks = (
            kb,
            resolve_targets(kb, target, self.rule_set.targets),
            bool(neural),
        )
        self._all_targets = [*self.rule_set.targets, *self.targets]
        kb.check_settings(self.targets)
        self._networks |= {name: _resolve_model(model).scorer for name, model in (neural or {}).items()}
        if self.rule_set.steering.rules:
            self._check_vetoes()

    def _check_vetoes(self) -> None:
        """Raise `InputError` before learning if an inherited veto reads a predicate that the facts lack."""
        from logicrec.model.rule_scorer import RuleScorer

        rule_set, registry = replace(self.rule_set, targets=tuple(self._all_targets)), self._registry
        RuleScorer.from_rule_set(self.kb, registry.catalog, rule_set, networks=registry.networks).check_vetoes()

    @cached_property
    def _registry(self) -> RelationRegistry:
        """The relations that the ranking objective may use, including one predicate for each network."""
        return self._build_registry(self.kb)

    def _build_registry(self, kb: KnowledgeBase) -> RelationRegistry:
        from logicrec.model.model import build_public_catalog
        from logicrec.relations.registry import RelationRegistry

        catalog = build_public_catalog(kb, self._all_targets)
        networks = {name: _bind_network(name, scorer, kb, catalog) for name, scorer in self._networks.items()}
        return RelationRegistry(Engine(kb), catalog, self._statistics, networks)

    def learn_targets(
        self, objective: str | None, time_limit: float | None, seed: int | str, options: Mapping[str, Any]
    ) -> None:
        """Learn the rules of each target, and add them to `rule_set`. `options` are the `accuracy_options` of `learn`.

        Each target gets an equal share of the remaining `time_limit`. After Ctrl-C, the remaining targets get no time.
        """
        if time_limit is not None and not time_limit >= 0:
            raise InputError(f"time_limit must be at least 0 seconds; got {time_limit}")
        total_deadline = Deadline(time_limit)
        for target_index, target in enumerate(track_progress(self.targets, "Learning targets")):
            deadline = Deadline(total_deadline.remaining / (len(self.targets) - target_index))
            target_objective = choose_objective(
                self.kb, target, objective or ("ranking" if self._has_new_networks else None), options
            )
            if target_objective == "ranking":
                rule_set, interrupted = self._learn_ranking_rules(target, seed, options.get("length"), deadline)
            elif self._has_new_networks:
                raise InputError(f"neural predicates require objective=ranking; got objective={target_objective}")
            else:
                rule_set = learn_example_rules(Engine(self.kb), target, target_objective, seed, options, deadline)
                interrupted = rule_set.partial and not deadline.has_expired
            self.rule_set += rule_set
            total_deadline = Deadline(0) if interrupted else total_deadline

    @cached_property
    def _time_registry(self) -> RelationRegistry:
        """The registry over the facts for lists as of now: with a horizon, which is one day for a short log."""
        from logicrec.learning.ranking.forward.as_of import choose_shared_horizon

        catalog, horizon = self._registry.catalog, get_horizon(self.kb.settings)
        if horizon and self._base_horizon and horizon != self._base_horizon:
            raise InputError(f"horizon={horizon:g} differs from the {self._base_horizon:g} days of the model to extend")
        horizon = horizon or self._base_horizon or choose_shared_horizon(catalog.domains.values())
        if not any(is_dated(domain.histories) for domain in catalog.domains.values()):
            return self._registry
        kb = set_horizon(self.kb, horizon or 1)
        if isinstance(kb, PublicFacts):
            kb.unfiltered = set_horizon(kb.unfiltered, horizon or 1)
        return self._build_registry(kb)

    def _choose_forward(self, target: Predicate) -> bool:
        """Return whether to learn `target` with the forward learner. If so, switch to the facts that it needs."""
        from logicrec.learning.ranking.forward import as_of

        if (requested := as_of.resolve_as_of(self.kb.settings, self._as_of)) == as_of.LAST_EVENT:
            return False
        registry = self._time_registry
        settings = registry.base_engine.kb.settings
        statistics = registry.statistics[registry.catalog.get_domain(target).name]
        if obstacle := as_of.find_cutoff_obstacle(statistics.timeline, get_horizon(settings) is not None):
            is_dense = as_of.is_dense_and_unordered(statistics)
            if is_dated(statistics.domain.histories) or requested:
                method = "from random splits" if is_dense else "as of each user's last event"
                log.info("Learning %s %s, not from cutoffs in time: %s", target, method, obstacle)
            if not (is_dense or is_dated(statistics.domain.histories)):
                return False
        self.kb, self._registry = registry.base_engine.kb, registry
        return not obstacle or is_dense

    def _learn_ranking_rules(
        self, target: Predicate, seed: int | str, length: int | None, deadline: Deadline
    ) -> tuple[RuleSet, bool]:
        """Return the rules, and whether Ctrl-C interrupted learning."""
        from logicrec.learning.ranking.forward.learner import learn_forward
        from logicrec.learning.ranking.learner import RankingOptions, learn_ranking

        numeric_seed = int(seed) if str(seed).isdecimal() else int.from_bytes(str(seed).encode(), "big")
        learn_theory = learn_forward if self._choose_forward(target) else learn_ranking
        domain = self._registry.catalog.get_domain(target)
        theory = learn_theory(self._registry, domain, RankingOptions(numeric_seed, length), deadline)
        for line in filter(
            None, [theory.event, *(segment.format_summary() for segment in theory.segments), theory.note]
        ):
            log.info("%s", line)
        records = dict(zip(map(str, theory.rules), theory.records, strict=True))
        return RuleSet(theory.text(), (target,), records, partial=theory.partial), theory.interrupted

    def build_recommender(self) -> Recommender:
        """Compute the statistics that the learned rules read, and return the recommender."""
        from logicrec.model.model import Model
        from logicrec.model.rule_scorer import RuleScorer
        from logicrec.recommend.recommender import Recommender

        registry = self._registry
        scorer = RuleScorer.from_rule_set(
            self.kb, registry.catalog, self.rule_set, self._statistics, registry.networks, registry.item_features
        )
        scorer.compute_statistics()
        self.rule_set = scorer.rule_set
        return Recommender(Model(self.kb, scorer, self.rule_set.steering))


def _resolve_model(source: ModelSource) -> Model:
    """Return the model of a recommender, or load the model at a path."""
    from logicrec.api.loading import load
    from logicrec.recommend.recommender import Recommender

    return (source if isinstance(source, Recommender) else load(source)).model


def _bind_network(name: str, scorer: Scorer, kb: KnowledgeBase, catalog: Catalog) -> RankingNetwork:
    """Return the network `scorer`, without its vetoes and matched by id to `catalog`, for the predicate `name`."""
    if not re.fullmatch(r"[a-z][a-zA-Z0-9_]*", name):
        raise InputError(f"a predicate name in neural must match [a-z][a-zA-Z0-9_]*; got {name!r}")
    if scorer not in scorer.list_networks():
        raise InputError(f"neural[{name!r}] must be a neural model from `logicrec train`; got a rule model")
    return cast("RankingNetwork", scorer.rebuild(kb, catalog, Steering(), get_min_support(kb.settings)))
