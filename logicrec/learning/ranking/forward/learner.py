"""Learns the rules of one target from cutoffs in time, or from random splits where ratings are dense and unordered."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from logicrec.common.deadline import Deadline
from logicrec.common.progress import log
from logicrec.data.catalog import Domain
from logicrec.data.time_scale import SECONDS_PER_DAY, get_horizon
from logicrec.inference.paths.hazard import Hazard
from logicrec.inference.paths.path_program import HopTables, PathProgram
from logicrec.learning.ranking.forward import cutoffs
from logicrec.learning.ranking.forward.calibration import TopLists, fit_multiplier
from logicrec.learning.ranking.forward.cutoffs import CutoffExamples, ExampleKind, Split
from logicrec.learning.ranking.forward.fitting import Shard, SharedFit
from logicrec.learning.ranking.forward.linearization import linearize_rule
from logicrec.learning.ranking.forward.templates import FactorBuilder, FactoredTemplate, ForwardSearchSpace
from logicrec.learning.ranking.forward.validation import TOP, score_lists
from logicrec.learning.ranking.grammar_symbols import GrammarSymbols
from logicrec.learning.ranking.learner import RankingOptions, mine_templates, plan_template
from logicrec.learning.ranking.result import RankingTheory, Segment
from logicrec.learning.ranking.template import USER
from logicrec.logic.terms import Literal, Rule, Var
from logicrec.relations.families.segments import STRANGER
from logicrec.relations.registry import RelationRegistry
from logicrec.relations.rule_record import RuleRecord

_PRUNING_SCHEDULE = (0.2, 0.5, 1.0)
"""The strictness of pruning after each round on the earlier cutoffs."""
_MIN_SPLITS = 2
"""Used where a split is expensive, as a network is trained for each, or where each has many examples."""
_CALIBRATION_DECAY = 0.5
"""The weight in calibration of a cutoff relative to the next later one, as the level of activity drifts."""
_MAX_RECORD_LIKES, _MIN_BASE_SHARE = 50, 0.7


def learn_forward(
    registry: RelationRegistry, domain: Domain, options: RankingOptions, deadline: Deadline
) -> RankingTheory:
    """Learn rules that rank the items of `domain` by the probability of a like within the horizon after now.

    Args:
        registry: The relations that rules may read. Its settings hold the horizon.
        domain: The target domain. Without dates, the examples are random fifths of its ratings.
        options: The random seed and the maximum rule length.
        deadline: When it passes, or on Ctrl-C, the rules so far are returned and marked as partial.

    Raises:
        InputError: If a grammar, shape or mode is invalid.
    """
    return _ForwardLearner(registry, domain, options, deadline).learn_theory()


class _ForwardLearner:
    def __init__(self, registry: RelationRegistry, domain: Domain, options: RankingOptions, deadline: Deadline) -> None:
        self.registry, self.domain, self.deadline = registry, domain, deadline
        self.timeline, self.rng = registry.statistics[domain.name].timeline, np.random.default_rng(options.seed)
        self.space = ForwardSearchSpace(GrammarSymbols(registry, domain), options.length)
        self.factors = FactorBuilder(registry, domain.name)
        self.splits = self._make_splits()
        self.scores: dict[bool, tuple[int, dict[str, float]]] = {}
        """For the cold and the warm segment, the number of held-out examples and the NDCGs on them."""

    def _make_splits(self) -> list[Split]:
        catalog, horizon = self.registry.catalog, self.timeline.horizon_seconds
        if np.isnan(self.timeline.now):
            return cutoffs.split_at_random(catalog, self.domain, _MIN_SPLITS, self.rng)
        times = cutoffs.find_cutoffs(self.timeline.ratings, self.timeline.now, horizon)
        times = times[:_MIN_SPLITS] if self.registry.networks else times
        return [cutoffs.split_at_cutoff(self.registry, self.domain, time) for time in times]

    def learn_theory(self) -> RankingTheory:
        """Fit the rules; after Ctrl-C or a timeout before the first fit, only the base rules on the latest split."""
        general, fit, is_interrupted = self.space.enumerate_templates(self.deadline), None, False
        is_partial = self.space.timed_out
        try:
            if not self.deadline.has_expired:
                log.info("Counting the relations of %s for %d splits", self.domain.name, len(self.splits))
                examples = [self._build_examples(split) for split in self.splits]
                # Mined rules are useless without fitted weights, so half of the remaining time is reserved for those.
                mining_deadline = Deadline(self.deadline.remaining / 2)
                templates = [
                    self.factors.attach_factors(template, is_cold)
                    for is_cold in (False, True)
                    for template in (
                        *(entry for entry in general if not (is_cold and self.factors.reads_target_history(entry))),
                        # The earliest split holds no label of any split.
                        *mine_templates(self.space, general, examples[-1].registry, is_cold, self.rng, mining_deadline),
                    )
                ]
                is_partial |= mining_deadline.has_expired
                fit, shards, absent = self._compile_rules(templates, examples)
                log.info("Weighing %d rules", fit.is_active.sum())
                self._fit_weights(fit, shards)
        except KeyboardInterrupt:
            is_interrupted, self.deadline = True, Deadline(0)
        is_partial |= self.deadline.has_expired
        if fit is None:
            templates = [self.factors.attach_factors(general[0], is_cold) for is_cold in (False, True)]
            fit, shards, absent = self._compile_rules(templates, [self._build_examples(self.splits[0])])
        return self._build_theory(fit, shards, absent, is_partial, is_interrupted)

    def _build_examples(self, split: Split) -> CutoffExamples:
        inner = self.registry.with_catalog(split.catalog, self.deadline, split.cutoff)
        return cutoffs.build_examples(self.registry, inner, self.domain, split, self.rng)

    def _compile_rules(
        self, templates: Sequence[FactoredTemplate], examples: Sequence[CutoffExamples]
    ) -> tuple[SharedFit, list[Shard], list[Shard]]:
        """Return the fit of those `templates` that are paths, and the shards of the examples with and without likes."""
        tables = [HopTables(entry.registry.engine, self.domain.items, is_approximate=True) for entry in examples]
        paths = {}
        for template in templates:
            if template.template.is_essential or not self.deadline.has_expired:
                unfolded = template.unfolded_template
                if all(path := plan_template(unfolded, split_tables) for split_tables in tables) and path:
                    paths[template] = path
        shards = [
            Shard(entry, PathProgram(split_tables, list(paths.values())))
            for entry, split_tables in zip(examples, tables, strict=True)
        ]
        labelled = [shard.select_rows(shard.examples.kinds != ExampleKind.ABSENT) for shard in shards]
        absent = [shard.select_rows(shard.examples.kinds == ExampleKind.ABSENT) for shard in shards]
        return SharedFit(list(paths), self.factors, labelled), labelled, absent

    def _fit_weights(self, fit: SharedFit, shards: Sequence[Shard]) -> None:
        """Fit on all but the latest split, score on that one, and then fit on all."""
        for strictness in _PRUNING_SCHEDULE:
            if self.deadline.has_expired:
                return
            fit.fit_round(shards[1:], self.deadline)
            fit.prune_rules(strictness)
        latest = shards[0]
        latest.program.set_hazards(fit.get_hazards())
        for kind in (ExampleKind.RETURNING, ExampleKind.COLD):
            if (mask := latest.examples.kinds == kind).any():
                scores = score_lists(latest.select_rows(mask), fit.is_active, self.domain.name)
                self.scores[kind == ExampleKind.COLD] = int(mask.sum()), scores
        if not self.deadline.has_expired:
            fit.fit_round(shards, self.deadline)
            fit.prune_rules(1.0)

    def _calibrate_scales(self, fit: SharedFit, shards: Sequence[Shard], absent: Sequence[Shard]) -> dict[Var, float]:
        """Round the exponents of `fit`, calibrate its scales, and return the exponents of the activity factor."""
        rule_count, visits = len(fit.templates), self.factors.activity.body[0]
        fit.values[rule_count:] = fit.values[rule_count:].round(2)
        warm_lists, cold_lists = [], []
        for index, pair in enumerate(zip(shards, absent, strict=True)):
            pair[0].program.set_hazards(fit.get_hazards())
            for shard in pair:
                examples = shard.examples
                items, probabilities = shard.find_top_items(TOP, fit.is_active)
                facts = examples.registry.make_fact_reader(examples.queries)(visits.predicate, 0)
                measures = np.ones((len(items), len(facts.columns)))
                measures[np.diff(facts.offsets) > 0] = np.column_stack(facts.columns)
                hazards = -np.log1p(-np.minimum(probabilities, 1 - 1e-12))
                weights = examples.sampling_weights * _CALIBRATION_DECAY**index
                lists = TopLists(hazards, examples.mark_hits(items), weights, measures)
                is_warm = np.isin(examples.kinds, (ExampleKind.RETURNING, ExampleKind.ABSENT))
                warm_lists.append([column[is_warm] for column in lists])
                cold_lists.append([column[examples.kinds == ExampleKind.COLD] for column in lists])
        (warm_scale, powers), (cold_scale, _) = (
            fit_multiplier(TopLists(*map(np.concatenate, zip(*parts, strict=True))))
            for parts in (warm_lists, cold_lists)
        )
        fit.values[:rule_count] += np.where(fit.is_cold, cold_scale, warm_scale) * ~fit.is_veto
        return dict(zip(visits.variables[1:], powers.tolist(), strict=True))

    def _build_theory(
        self, fit: SharedFit, shards: Sequence[Shard], absent: Sequence[Shard], is_partial: bool, is_interrupted: bool
    ) -> RankingTheory:
        activity_powers = self._calibrate_scales(fit, shards, absent)
        stranger_rules = self._build_stranger_rules(fit, shards)
        records = _compute_records(fit, shards[0], len(self.domain.items))
        order = sorted(records, key=lambda rule: (fit.is_veto[rule], -fit.shares[rule]))
        rules: dict[int, Rule] = {
            rule: fit.templates[rule].build_rule(
                float(np.exp(fit.values[rule])), fit.get_powers(fit.templates[rule].template)
            )
            for rule in order
        }
        clauses = [
            factor.build_clause(activity_powers if factor == self.factors.activity else fit.get_powers(factor))
            for factor in dict.fromkeys(factor for rule in order for factor in fit.templates[rule].factors)
        ]
        segments = []
        for is_cold in (False, True):
            indices = [rule for rule in order if fit.is_cold[rule] == is_cold]
            segment = Segment(
                f"Users new to {self.domain.name}" if is_cold else f"Users with {self.domain.name} ratings",
                [rules[rule] for rule in indices] + stranger_rules * is_cold,
                [records[rule] for rule in indices] + [RuleRecord(0, 0.0, 1.0, 0.0)] * len(stranger_rules) * is_cold,
            )
            segments.append(self._add_scores(segment, is_cold, is_partial))
        note = ""
        if not is_partial and all(len(segment.rules) == 1 for segment in segments):
            note = "nothing was learned but a base rate: no rule that the modes and shapes allow predicts later likes"
        return RankingTheory(
            self.domain.predicate,
            segments,
            self.registry.definitions,
            is_partial,
            note,
            is_interrupted,
            clauses,
            self._describe_event(),
            get_horizon(self.registry.base_engine.kb.settings),
        )

    def _build_stranger_rules(self, fit: SharedFit, shards: Sequence[Shard]) -> list[Rule]:
        """Return a copy of the cold base rule for users without any data, if other rules hold much of the hazard.

        None of those fires for such a user, so the copy supplies their hazard.
        """
        base, totals = int(np.flatnonzero(fit.is_cold & fit.is_essential)[0]), np.zeros(len(fit.templates))
        for shard in shards:
            shard.program.set_hazards(fit.get_hazards())
            totals += shard.program.sum_rule_hazards(shard.batch) * (fit.is_cold & fit.is_active & ~fit.is_veto)
        if not self.space.shapes or totals[base] >= _MIN_BASE_SHARE * totals.sum():
            return []
        entry, stranger = fit.templates[base], Literal(self.registry.get_definition(STRANGER).name, (USER,))
        scale = float(np.exp(fit.values[base]) * (totals.sum() / totals[base] - 1))
        copy = replace(entry, template=entry.template.with_literal(stranger, {}))
        return [copy.build_rule(scale, fit.get_powers(entry.template))]

    def _add_scores(self, segment: Segment, is_cold: bool, is_partial: bool) -> Segment:
        if is_cold not in self.scores:
            cause = "learning stopped early" if is_partial else "the latest split has no such user"
            return replace(segment, summary=f"not scored, as {cause}")
        count, scores = self.scores[is_cold]
        labels = "a fifth of the likes"
        if not np.isnan(cutoff := self.splits[0].cutoff):
            labels = f"the likes since {_format_time(cutoff)}"
        baselines = ", ".join(f"{name} {value:.4f}" for name, value in scores.items() if name != "rules")
        summary = f"NDCG@10 {scores['rules']:.4f} on {labels} of {count:,} users, held out from fitting; {baselines}"
        return replace(segment, example_count=count, ndcg=scores["rules"], summary=summary)

    def _describe_event(self) -> str:
        """Return the sentence that says which event the probabilities are of."""
        if np.isnan(self.timeline.now):
            return "A probability is that of the item being among a held-out fifth of the user's likes"
        days = self.timeline.horizon_seconds / SECONDS_PER_DAY
        return (
            f"A probability is that of a like in the {days:g} day{'s' * (days != 1)} after now "
            f"({_format_time(self.timeline.now)}); for a user new to {self.domain.name}, given that they like anything"
        )


def _format_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def _compute_records(fit: SharedFit, shard: Shard, item_count: int) -> dict[int, RuleRecord]:
    """Return the statistics of each active rule on the likes of `shard`. With hazards of 1, sums count groundings."""
    program, likes = shard.program, shard.examples.likes
    program.set_hazards([Hazard(1.0)] * len(fit.templates))
    lengths = np.minimum(np.diff(likes.indptr), _MAX_RECORD_LIKES)
    slots = np.arange(max(lengths.max(initial=0), 1))
    liked_items = np.append(likes.indices, -1).astype(np.int32)
    items = liked_items[np.where(slots < lengths[:, None], likes.indptr[:-1, None] + slots, -1)]
    grounding_counts, records = program.sum_rule_hazards(shard.batch), {}
    for rule in np.flatnonzero(fit.is_active).tolist():
        cells, hit_counts, _ = linearize_rule(program, shard.batch, items, rule, [])
        probability = float((hit_counts / lengths[cells // len(slots)]).sum() / max(grounding_counts[rule], 1))
        records[rule] = RuleRecord(len(cells), probability, probability * item_count, float(fit.shares[rule]))
    return records
