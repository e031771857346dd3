"""Learns the rules of one target: a set for users with ratings in its domain, and a set for users without."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError
from logicrec.common.metrics import compute_ndcg
from logicrec.common.progress import log, track_progress
from logicrec.data.catalog import Domain
from logicrec.inference.errors import RowLimitError, UnsupportedProgramError
from logicrec.inference.paths.hazard import Hazard
from logicrec.inference.paths.path_program import HopTables, PathProgram
from logicrec.inference.paths.planner import NotAPathError, RulePath, plan_path
from logicrec.inference.top_k import select_top_items
from logicrec.learning.ranking.examples import RankingExamples, hold_out_latest_likes, hold_out_users
from logicrec.learning.ranking.grammar_symbols import GrammarSymbols, build_literal
from logicrec.learning.ranking.mining import RuleMiner
from logicrec.learning.ranking.optimizer import WeightOptimizer
from logicrec.learning.ranking.result import RankingTheory, Segment
from logicrec.learning.ranking.search_space import SearchSpace
from logicrec.learning.ranking.template import USER, RuleTemplate
from logicrec.logic.terms import Literal, Rule
from logicrec.relations.families.segments import HAS_NO_RATINGS, HAS_RATINGS, HISTORY_LENGTH, STRANGER
from logicrec.relations.families.time_links import LATELY
from logicrec.relations.family import RelationDefinition
from logicrec.relations.registry import RelationRegistry
from logicrec.relations.rule_record import RuleRecord

_CANDIDATES, _COLD_USER_CANDIDATES = 32, 64
_MINED_RULES, _MINED_WITHOUT_LINKS, _MINED_VETOES = 24, 100, 12
_SCORED_EXAMPLES, _MAX_BASE_HAZARD = 4000, 0.7
_UNFITTED = RuleRecord(0, 0.0, 1.0, 0.0)


@dataclass(frozen=True)
class RankingOptions:
    """The settings of the ranking learner."""

    seed: int = 0
    length: int | None = None
    """The maximum number of joined literals in a rule, including the head."""


def learn_ranking(
    registry: RelationRegistry, domain: Domain, options: RankingOptions, deadline: Deadline
) -> RankingTheory:
    """Learn weighted rules that rank the items of `domain`.

    Args:
        registry: The relations that rules may read.
        domain: The target domain.
        options: The random seed and the maximum rule length.
        deadline: When it passes, or on Ctrl-C, the rules so far are returned and marked as partial.

    Raises:
        InputError: If `domain` has no like, or a grammar, shape or mode is invalid.
    """
    if not registry.catalog.is_liked(domain.histories).any():
        threshold = registry.catalog.threshold
        raise InputError(
            f"{domain.predicate} has no rating of {threshold} or more, so no like; lower option(threshold,...)"
        )
    learner = _RankingLearner(registry, domain, options, deadline)
    segments = []
    for is_cold in track_progress((False, True), f"Rule sets for {domain.name}"):
        segments.append(learner.learn_segment(is_cold))
        gc.collect()  # An inner split's statistics are large, and refer to each other.
    note = ""
    if not learner.partial and all(len(segment.rules) == 1 for segment in segments):
        note = f"nothing was learned but a base rate: {learner.explain_empty_theory()}"
    return RankingTheory(domain.predicate, segments, registry.definitions, learner.partial, note, learner.interrupted)


class _RankingLearner:
    def __init__(self, registry: RelationRegistry, domain: Domain, options: RankingOptions, deadline: Deadline) -> None:
        self.registry, self.catalog, self.domain = registry, registry.catalog, domain
        self.options, self.deadline = options, deadline
        self.space = SearchSpace(GrammarSymbols(registry, domain), options.length)
        self.templates = self.space.enumerate_templates(deadline)
        self.partial, self.interrupted = self.space.timed_out, False

    def explain_empty_theory(self) -> str:
        """Return the likely cause when only the base rate was learned."""
        if len(self.templates) == 1 and not self.space.enumerate_conditions(USER, self.deadline):
            limit = f" within -l {self.options.length}" if self.options.length else ""
            return f"no mode/1 line leads from the user to anything{limit}; add one, or grammar(default)"
        return "no rule that the modes and shapes allow predicts the held-out likes; there may be too few ratings"

    def learn_segment(self, is_cold: bool) -> Segment:
        """Learn the rules for users without ratings in the target domain if `is_cold`, and else for the other users."""
        domain, rng = self.domain, np.random.default_rng([self.options.seed, is_cold])
        title = f"Users new to {domain.name}" if is_cold else f"Users with {domain.name} ratings"
        is_ordered = self.registry.item_features[domain.name].is_ordered
        histories = domain.histories if is_ordered else domain.histories.shuffle_rows(rng)
        examples = (hold_out_users if is_cold else hold_out_latest_likes)(self.catalog, domain, histories, rng)
        templates = [template for template in self.templates if not (is_cold and self._reads_target_history(template))]
        if not len(examples.queries):
            return self._build_unfitted_segment(title, is_cold)
        inner_registry, optimizer = self.registry.with_inner_split(domain.name, examples.remaining, self.deadline), None
        try:
            self.partial |= self.deadline.has_expired
            if not self.deadline.has_expired:
                log.info("%s: counting, with %s examples held out", title, f"{len(examples.queries):,}")
                optimizer = self._build_optimizer(
                    inner_registry,
                    [*templates, *self._mine_templates(inner_registry, is_cold, rng)],
                    examples,
                    is_cold,
                    rng,
                )
                log.info("%s: weighing %d rules", title, optimizer.is_active.sum())
                self.partial |= not optimizer.fit_weights(
                    _COLD_USER_CANDIDATES if is_cold else _CANDIDATES, self.deadline
                )
        except KeyboardInterrupt:
            self.partial, self.interrupted, self.deadline = True, True, Deadline(0)
        return (
            self._build_segment(title, optimizer, inner_registry, is_cold)
            if optimizer
            else self._build_unfitted_segment(title, is_cold)
        )

    def _reads_target_history(self, template: RuleTemplate) -> bool:
        """Return whether `template` reads the user's own facts from the target domain."""
        definitions = [
            self.registry.definitions.get(literal.predicate) for literal in template.body if USER in literal.args
        ]
        return any(
            definition and definition.read_user_facts and definition.domains[:1] == (self.domain.name,)
            for definition in definitions
        )

    def _mine_templates(
        self, inner_registry: RelationRegistry, is_cold: bool, rng: np.random.Generator
    ) -> list[RuleTemplate]:
        """Return the mined rules and vetoes with constants."""
        # Mined rules are useless without fitted weights, so half of the remaining time is reserved for those.
        deadline = Deadline(self.deadline.remaining / 2)
        rules = mine_templates(self.space, self.templates, inner_registry, is_cold, rng, deadline)
        self.partial |= deadline.has_expired
        return rules

    def _get_definitions(self, template: RuleTemplate) -> list[RelationDefinition]:
        """Return the definition of each derived relation in the body of `template`."""
        definitions = self.registry.definitions
        return [definitions[literal.predicate] for literal in template.body if literal.predicate in definitions]

    def _add_segment_gates(self, template: RuleTemplate, is_cold: bool) -> RuleTemplate:
        """Append the literal that restricts `template` to its segment, and the lengths of the histories that it
        reads.
        """
        get_definition, target = self.registry.get_definition, self.domain.name
        has_fitted_powers = bool(template.powers) and template.mined_hazard is None
        sources = [
            definition.domains[0]
            for definition in self._get_definitions(template)
            if definition.read_user_facts and definition.measures and definition.domains[0] != target
        ]
        gates = [get_definition(HISTORY_LENGTH, source) for source in sources[:1] if has_fitted_powers]
        if is_cold or has_fitted_powers or not self._reads_target_history(template):
            family = HAS_NO_RATINGS if is_cold else HISTORY_LENGTH if has_fitted_powers else HAS_RATINGS
            gates.append(get_definition(family, target))
        for gate in gates:
            template = template.with_literal(
                *build_literal(gate, (USER,), [v for x in template.body for v in x.variables])
            )
        is_cross_domain_link = (
            sources
            and has_fitted_powers
            and not template.head.negated
            and any(
                definition.family.counts_co_ratings and len(set(definition.domains)) > 1
                for definition in self._get_definitions(template)
            )
        )
        return replace(template, source_domain=sources[0]) if is_cross_domain_link else template

    def _build_optimizer(
        self,
        inner_registry: RelationRegistry,
        templates: Sequence[RuleTemplate],
        examples: RankingExamples,
        is_cold: bool,
        rng: np.random.Generator,
    ) -> WeightOptimizer:
        """Return an optimizer for those of `templates` that can be evaluated as paths."""
        tables = HopTables(inner_registry.engine, self.domain.items, is_approximate=True)
        gated = [self._add_segment_gates(template, is_cold) for template in templates]
        paths = {
            template: path
            for template in gated
            if (template.is_essential or not self.deadline.has_expired) and (path := plan_template(template, tables))
        }
        program = PathProgram(tables, list(paths.values()))
        return WeightOptimizer(program, list(paths), inner_registry, self.domain, examples, rng)

    def _build_popularity_rule(self, template: RuleTemplate, total_hazard: float) -> Rule:
        """Return `template` with a hazard proportional to popularity, which sums to `total_hazard` over all items."""
        fans = {var: 1.0 for var in template.powers if var.name == "Fans"}
        likes = self.registry.statistics[self.domain.name].like_counts.sum() if fans else 0
        return template.build_rule(Hazard(total_hazard / (len(self.domain.items) + likes), fans).round_parameters())

    def _build_unfitted_segment(self, title: str, is_cold: bool) -> Segment:
        """Return a segment with only a popularity rule, for when no weights could be fitted."""
        rule = self._build_popularity_rule(self._add_segment_gates(self.templates[0], is_cold), 1.0)
        cause = "learning stopped early" if self.partial else "no rating could be held out"
        return Segment(title, [rule], [_UNFITTED], unfitted_cause=cause)

    def _build_segment(
        self, title: str, optimizer: WeightOptimizer, inner_registry: RelationRegistry, is_cold: bool
    ) -> Segment:
        """Return the active rules of `optimizer` with their final weights and held-out statistics."""
        active_rules = sorted(
            np.flatnonzero(optimizer.is_active).tolist(),
            key=lambda rule: (optimizer.is_veto[rule], -optimizer.hazard_shares[rule]),
        )
        total_likes, inner_likes = (
            source.statistics[self.domain.name].like_counts.sum() for source in (self.registry, inner_registry)
        )
        # Whole users were held out, so the counts that the finished rules read are larger than those in fitting.
        growth = max(total_likes, 1) / max(inner_likes, 1) if is_cold else 1.0
        rules = [
            optimizer.shrink_window(rule).build_rule(optimizer.compute_final_hazard(rule, growth))
            for rule in active_rules
        ]
        ndcg, constant_ndcg = self._compute_ndcgs(optimizer, inner_registry)
        base_hazard = optimizer.program.sum_rule_hazards(optimizer.build_batch(np.arange(1)))[0]
        all_records = _compute_records(optimizer, len(self.domain.items))
        records = [all_records[rule] for rule in active_rules]
        if is_cold and self.space.shapes and base_hazard < _MAX_BASE_HAZARD:
            # No other rule fires for a user without any data, so popularity must supply the remaining hazard.
            stranger = Literal(self.registry.get_definition(STRANGER).name, (USER,))
            rules.append(self._build_popularity_rule(self.templates[0].with_literal(stranger, {}), 1 - base_hazard))
            records.append(_UNFITTED)
        return Segment(title, rules, records, len(optimizer.examples.queries), ndcg, constant_ndcg)

    def _compute_ndcgs(self, optimizer: WeightOptimizer, inner_registry: RelationRegistry) -> tuple[float, float]:
        """Return the held-out NDCG@10 of the fitted rules, and that of ranking by popularity."""
        rows = np.arange(min(len(optimizer.examples.queries), _SCORED_EXAMPLES))
        likes, statistics = optimizer.examples.likes[rows], inner_registry.statistics[self.domain.name]
        seen = (
            None
            if self.catalog.repeats
            else optimizer.examples.queries.histories[self.domain.name].select_histories(rows)
        )
        optimizer.program.set_hazards([optimizer.get_hazard(rule) for rule in range(len(optimizer.templates))])
        top_items = optimizer.program.select_top_items(
            optimizer.build_batch(rows), 10, statistics.rater_counts > 0, seen, optimizer.is_active
        )[0]
        popular = np.argsort(-statistics.like_counts, kind="stable")[:500]
        scores = np.tile(statistics.like_counts[popular] + 1.0, (len(rows), 1))
        if seen is not None:
            popular_indices = np.full(len(statistics.like_counts), -1)
            popular_indices[popular] = np.arange(len(popular))
            seen = replace(seen, items=popular_indices[seen.items]).filter_rows(popular_indices[seen.items] >= 0)
        ranks = select_top_items(scores, 10, np.ones(len(popular), bool), seen)[0]

        def compute_mean_ndcg(items: NDArray[Any]) -> float:
            hits = (likes[rows[:, None], np.maximum(items, 0)].toarray() > 0) & (items >= 0)
            return float(compute_ndcg(hits, np.diff(likes.indptr)).mean())

        return compute_mean_ndcg(top_items), compute_mean_ndcg(np.where(ranks >= 0, popular[ranks], -1))


def mine_templates(
    space: SearchSpace,
    general_templates: Sequence[RuleTemplate],
    registry: RelationRegistry,
    is_cold: bool,
    rng: np.random.Generator,
    deadline: Deadline,
) -> list[RuleTemplate]:
    """Return rules and vetoes with constants, mined from `registry`; more if no general rule counts co-ratings."""
    miner = RuleMiner(space, registry, not is_cold, rng, deadline)
    families = {registry.get_family(literal.predicate) for template in general_templates for literal in template.body}
    has_links = LATELY in families or any(family.counts_co_ratings for family in families)
    return miner.mine_rules(_MINED_RULES if has_links else _MINED_WITHOUT_LINKS) + miner.mine_vetoes(_MINED_VETOES)


def plan_template(template: RuleTemplate, tables: HopTables) -> RulePath | None:
    """Return the join path of `template`, or None if its body is not a chain of joins of bounded size."""
    try:
        path = plan_path(template.build_rule(Hazard(1.0, template.powers)))
        tables.check_path(path)
    except (NotAPathError, UnsupportedProgramError, RowLimitError):
        log.info("Skipping %s: it is not a chain of joins that stays small", ", ".join(map(str, template.body)))
        return None
    return replace(path, hazard=Hazard(1.0, template.powers))


def _compute_records(optimizer: WeightOptimizer, item_count: int) -> list[RuleRecord]:
    """Return each rule's statistics on the held-out likes. All hazards are set to 1, so that they count groundings."""
    program, likes = optimizer.program, optimizer.examples.likes
    program.set_hazards([Hazard(1.0)] * len(optimizer.templates))
    batch, lengths = optimizer.build_batch(np.arange(likes.shape[0])), np.diff(likes.indptr)
    items = np.full((likes.shape[0], lengths.max()), -1, np.int32)
    items[np.arange(items.shape[1]) < lengths[:, None]] = likes.indices
    groundings, rule_count = program.find_groundings(batch, items, optimizer.is_active), len(optimizer.templates)
    hit_counts = np.bincount(groundings.rules, groundings.hazards / lengths[groundings.queries], rule_count)
    covering_rules = (
        np.unique(
            (groundings.queries.astype(np.int64) * items.shape[1] + groundings.slots) * rule_count + groundings.rules
        )
        % rule_count
    )
    probabilities = hit_counts / np.maximum(program.sum_rule_hazards(batch), 1)
    rows = zip(
        np.bincount(covering_rules, minlength=rule_count).tolist(),
        probabilities.tolist(),
        optimizer.hazard_shares.tolist(),
        strict=True,
    )
    return [RuleRecord(support, probability, probability * item_count, weight) for support, probability, weight in rows]
