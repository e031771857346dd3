"""Fitting and measuring every model on each fold of one domain."""

import math
from collections import defaultdict
from typing import Any
from zlib import crc32

import numpy as np

from logicrec.common.errors import InputError
from logicrec.common.parallel import split_range
from logicrec.common.progress import log, track_progress
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.evaluation.measurement import (
    CalibrationSample,
    FoldMeasurement,
    add_model_results,
    concatenate_samples,
    measure_diversity,
    sample_horizon_calibration,
    sample_next_like_calibration,
)
from logicrec.evaluation.model_factory import ModelFactory
from logicrec.evaluation.options import FORWARD, EvaluationOptions
from logicrec.evaluation.protocols.cases import (
    EvaluationCases,
    build_absent_cases,
    build_cases,
    build_training_facts,
)
from logicrec.evaluation.protocols.reason_ablation import ablate_reasons
from logicrec.evaluation.protocols.split_plan import SplitPlan, plan_split
from logicrec.evaluation.protocols.top_n import RankedLists, rank_items, sample_candidates
from logicrec.evaluation.records import DomainResult, FoldSummary
from logicrec.learning.ranking.forward.as_of import NOW, find_cutoff_obstacle
from logicrec.recommend.ranker import Ranker, RankingCache
from logicrec.recommend.recommender import Recommender
from logicrec.recommend.request import Request
from logicrec.recommend.unexpected import CrossDomainMerger, Ranking
from logicrec.relations.timeline import Timeline

_MIN_RELIABLE_USER_COUNT = 100
_MAX_FORWARD_USERS = _MAX_ABSENT_USERS = 5000
"""Baselines score every item for every tested user, so without a bound the time would grow with their product."""


def _create_generator(seed: int, purpose: str, fold_index: int = 0) -> np.random.Generator:
    """Return a random stream for `purpose` alone, so that a model's metrics do not depend on which others run."""
    return np.random.default_rng([seed, crc32(purpose.encode()), fold_index])


class DomainEvaluator:
    """Splits one domain's ratings. Construction raises `InputError` if nothing can be tested, and fits no model."""

    def __init__(self, kb: KnowledgeBase, catalog: Catalog, domain: Domain, options: EvaluationOptions) -> None:
        self.plan = plan_split(kb, catalog, domain, options, _create_generator(options.seed, "split"))
        self.kb, self.catalog, self.domain, self.options = self.plan.apply_options(kb), catalog, domain, options
        self.baseline_settings: dict[str, dict[str, Any]] = {}
        """The settings that each baseline chose in the first fold, which the later folds reuse."""
        self._first_fold: _FoldEvaluator | None = _FoldEvaluator(self, 0)

    def measure_models(self) -> DomainResult:
        """Fit and measure every model in each fold. Only one fold's training data is held at a time."""
        measurements, summaries, user_codes, notes = defaultdict(list), [], [], list(self.plan.notes)
        untested_count = unsampled_count = 0
        for index, holdout in enumerate(self.plan.holdouts):
            fold, self._first_fold = self._first_fold or _FoldEvaluator(self, index), None
            if self.plan.name == FORWARD:
                log.info("Fold %d of %d: cutoff %s", index + 1, len(self.plan.holdouts), holdout.description)
            for name, measurement in fold.measure_models().items():
                measurements[name].append(measurement)
            summaries.append(FoldSummary(holdout.description, len(fold.cases), len(fold.cases.likes.items)))
            user_codes.append(fold.cases.user_codes)
            notes += [*holdout.notes, *fold.calibration_notes]
            untested_count += fold.cases.untestable_count + holdout.untested_count
            unsampled_count += len(fold.all_cases)
        user_count = len(np.unique(np.concatenate(user_codes)))
        if untested_count:
            cause = "user or item has no earlier event" if self.plan.name == FORWARD else "items have no rating left"
            notes.append(f"Held-out likes not tested, as their {cause}: {untested_count:,}.")
        if sum(map(len, user_codes)) < unsampled_count:
            scope = " in all folds together" * (len(summaries) > 1)
            notes.append(f"The users are a random sample of {unsampled_count:,}{scope}.")
        if user_count < _MIN_RELIABLE_USER_COUNT:
            notes.append("With so few users the intervals are rough.")
        result = DomainResult(
            self.domain.name,
            self.plan.description,
            fold.describe_ranking(),
            user_count,
            sum(summary.likes for summary in summaries),
            list(dict.fromkeys(notes)),
            folds=summaries if self.plan.name == FORWARD else [],
            horizon=self.plan.horizon_days if self.plan.name == FORWARD else None,
        )
        add_model_results(result, measurements, self.options.cutoffs)
        return result


class _FoldEvaluator:
    """The training facts and the test cases of the fold `index` of `evaluator`."""

    def __init__(self, evaluator: DomainEvaluator, index: int) -> None:
        self.options, self.plan, self.index = evaluator.options, evaluator.plan, index
        options, holdout, domain = self.options, self.plan.holdouts[index], evaluator.domain
        training, catalog = build_training_facts(evaluator.kb, evaluator.catalog, holdout.remaining, holdout.cutoff)
        self.holdout, self.all_cases = holdout, build_cases(evaluator.catalog, domain, holdout, catalog)
        max_users = options.max_users or (_MAX_FORWARD_USERS if self.plan.name == FORWARD else None)
        cases = self.cases = self.all_cases.sample_users(max_users, self._create_generator("users"))
        if not len(cases):
            cause = "no one else rated the held-out items" if cases.untestable_count else "no like is among them"
            raise InputError(f"nothing is left to test in {domain.name}: {self.plan.description}, and {cause}")
        self.model_factory = ModelFactory(
            training, catalog, cases.domain, options, self.plan, baseline_settings=evaluator.baseline_settings
        )
        self.candidates = None
        if options.candidates:
            seen = None if catalog.repeats else cases.queries.histories[domain.name]
            pool = cases.is_testable_item & cases.allowed
            generator = self._create_generator("candidates")
            self.candidates = sample_candidates(cases.likes, seen, pool, options.candidates, generator)
        obstacle = _find_calibration_obstacle(self.plan, cases, holdout.is_next, self.candidates is not None)
        self.calibration_notes = [f"Calibration is not measured: {obstacle}."] if obstacle else []

    def _create_generator(self, purpose: str) -> np.random.Generator:
        return _create_generator(self.options.seed, purpose, self.index)

    def describe_ranking(self) -> str:
        """Return the phrase that says among which items the likes are ranked."""
        ranking = f"among all {int(self.cases.allowed.sum()):,} {'new ' * (self.holdout.new_items is not None)}items"
        if self.candidates is not None:
            ranking = f"against {self.options.candidates:,} sampled items"
        return ranking + (", rated ones included" if self.cases.catalog.repeats else ", rated ones hidden")

    def measure_models(self) -> dict[str, FoldMeasurement]:
        """Fit each model, and return its measurement by name, and that of each of its variants of `recommend`."""
        cases, options, measurements, lists = self.cases, self.options, {}, {}
        for name in track_progress(self.model_factory.names, f"Models of {cases.domain.name}"):
            model = self.model_factory.fit_model(name)
            shares = options.unexpected if name in ("rules", "hybrid") else ()
            variants: dict[str, dict[str, Any]] = {name: {}}
            variants |= {f"{name}, {share:.0%} unexpected": {"unexpected": share} for share in shares}
            if name in options.models:
                variants |= {f"{name}, {label}": variant for label, variant in options.merchandising.items()}
            for row, variant in variants.items():
                lists[row] = self._compute_lists(model, cases, variant)
                measurement = measurements[row] = FoldMeasurement.from_hits(
                    model.scorer, cases.user_codes, cases.mark_hits(lists[row].items), cases.likes.lengths
                )
                if not (measurement.is_baseline or self.calibration_notes):
                    measurement.calibration = self._sample_calibration(model, lists[row], variant)
            if options.reasons and not measurement.is_baseline and self.candidates is None:
                count = math.ceil(options.reasons / len(self.plan.holdouts))
                generator = self._create_generator("reasons")
                measurements[name].ablation = ablate_reasons(model, cases, lists[name], count, generator)
        primitives = {
            name: lists.get(name) or self._compute_lists(self.model_factory.fit_model(name), cases)
            for name in options.primitives
        }
        for name, measurement in measurements.items():
            measurement.diversity = measure_diversity(cases, lists[name], primitives)
        return measurements

    def _sample_calibration(self, model: Recommender, lists: RankedLists, variant: dict[str, Any]) -> CalibrationSample:
        """Return the calibration sample of `lists`. That of a horizon includes users who like nothing in it."""
        if self.plan.name != FORWARD:
            return sample_next_like_calibration(self.cases, lists)
        samples, all_absent = [sample_horizon_calibration(self.cases, lists)], build_absent_cases(self.all_cases)
        if len(absent := all_absent.sample_users(_MAX_ABSENT_USERS, self._create_generator("absent users"))):
            weight = len(all_absent) / len(absent) * len(self.cases) / len(self.all_cases)
            samples.append(sample_horizon_calibration(absent, self._compute_lists(model, absent, variant), weight))
        return concatenate_samples(samples)

    def _compute_lists(
        self, model: Recommender, cases: EvaluationCases, variant: dict[str, Any] | None = None
    ) -> RankedLists:
        """Return the lists of `model` for `cases`, with the options `variant` of `recommend`."""
        domain, queries = model.catalog.get_domain(cases.domain.predicate), cases.translate_queries(model.catalog)
        generator = self._create_generator("ties")
        lists = rank_items(model.scorer, queries, domain, self.options.n, cases.allowed, generator, self.candidates)
        if not variant:
            return lists
        if not (unexpected_share := variant.get("unexpected")):
            ranker = Ranker(RankingCache(model.model), domain, Request(n=self.options.n, **variant))
            ranker.allowed &= cases.allowed
            for block in split_range(len(queries), model.scorer.get_block_size(domain)):
                ranking = ranker.rank_items(queries.select_queries(np.arange(block.start, block.stop)))
                lists.items[block, : ranker.n], lists.scores[block, : ranker.n] = ranking.items, ranking.probabilities
            return lists
        merger, width = (
            CrossDomainMerger(model.model.require_rule_scorer("rules")),
            min(self.options.n, len(domain.items)),
        )
        listed_items, hide_seen = lists.listed_items, not model.catalog.repeats
        for block in split_range(len(queries), model.scorer.get_block_size(domain)):
            items, block_queries = (
                listed_items[block, :width],
                queries.select_queries(np.arange(block.start, block.stop)),
            )
            ranking = Ranking(items, lists.scores[block, :width], np.zeros(items.shape, bool))
            ranking = merger.merge(ranking, block_queries, domain, unexpected_share, cases.allowed, hide_seen)
            lists.items[block, :width], lists.scores[block, :width] = ranking.items, ranking.probabilities
        return lists


def _find_calibration_obstacle(
    plan: SplitPlan, cases: EvaluationCases, has_next_like: bool, is_sampled: bool
) -> str | None:
    """Return why the test does not observe the event that the models' probabilities are of, or None if it does."""
    if is_sampled:
        return "it needs a full ranking"
    if plan.name != FORWARD:
        if plan.as_of == NOW and plan.horizon_days:
            return "the probabilities are of a like within the horizon, which needs the split forward"
        return None if has_next_like else "it needs the user's next like"
    if plan.as_of != NOW:
        return "the probabilities are of the next like, and the test is of a whole horizon"
    obstacle = find_cutoff_obstacle(Timeline(cases.catalog, cases.domain, 1, plan.horizon_days), True)
    return obstacle and "in at least one fold, where the log is too short or thin to learn from cutoffs in time"
