"""Joint fitting of the scales and exponents of all rules, with pruning of the rules that contribute too little."""

from collections.abc import Sequence

import numpy as np

from logicrec.common.arrays import Array
from logicrec.common.deadline import Deadline
from logicrec.common.noisy_or import compute_noisy_or
from logicrec.common.parallel import map_in_threads, split_range
from logicrec.common.progress import track_progress
from logicrec.data.catalog import Domain
from logicrec.inference.paths.hazard import Hazard
from logicrec.inference.paths.path_program import PathBatch, PathProgram
from logicrec.learning.ranking.examples import RankingExamples
from logicrec.learning.ranking.likelihood import (
    GroundingShard,
    build_shard,
    compute_candidate_hazards,
    compute_gradient,
)
from logicrec.learning.ranking.template import RATING, RECENCY_RANK, RuleTemplate
from logicrec.logic.terms import Term, Var
from logicrec.relations.family import Measure
from logicrec.relations.registry import RelationRegistry

_ROUND_SIZES = (500, 1000, 1000, 2000, 3500, 8000)
"""Examples per round. Each round selects candidates under the current weights, which corrects overestimated items."""
_MAX_GROUNDINGS, _MAX_PASSES = 12_000_000, 2
_STEPS, _LAST_ROUND_STEPS, _UNPENALIZED_STEPS, _BATCH_SIZE = 20, 80, 30, 256
_LEARNING_RATE, _POWER_RATE = 0.12, 0.4
_POWER_PRIOR, _VETO_PRIOR, _PSEUDO_LIKES = 20.0, 0.5, 0.1
_HAZARD_PENALTY = 0.05
"""An L1 penalty on general rules, so that ties go to popularity or a rule with constants, which are simpler."""
_MIN_SHARE, _MIN_MINED_LIKES, _MIN_VETO_GAIN, _MIN_VETO_HAZARD = 0.007, 2.0, 2.0, 0.2
_WINDOWS, _MIN_WINDOW_SHARE = (1, 2, 3, 5, 10, 20, 50, 100), 0.98
_POWER_RANGE = 2.5
"""How far an exponent may move from its initial value, unless its measure has bounds."""


class WeightOptimizer:
    """Fits the weights of `templates`, whose paths are in `program`, to the held-out `examples`.

    `weights` has a row per rule (log scale, then exponents). It is valid after every step, so fitting can stop early.
    """

    def __init__(
        self,
        program: PathProgram,
        templates: Sequence[RuleTemplate],
        registry: RelationRegistry,
        domain: Domain,
        examples: RankingExamples,
        rng: np.random.Generator,
    ) -> None:
        self.program, self.templates, self.examples, self.rng = program, list(templates), examples, rng
        self._registry, self._domain = registry, domain
        self.fitted_variables: list[list[Var]] = [
            list(template.powers) if template.mined_hazard is None else [] for template in templates
        ]
        self._measures = [_find_measures(template, registry) for template in templates]
        self.is_veto = np.array([template.head.negated for template in templates])
        self.is_mined = np.array([template.mined_hazard is not None for template in templates])
        self.is_active = np.ones(len(templates), bool)
        self._penalties = _HAZARD_PENALTY * ~(
            self.is_veto | self.is_mined | np.array([template.is_essential for template in templates])
        )
        self.weights = np.zeros((len(templates), 1 + max(map(len, self.fitted_variables))))
        for row, template, variables in zip(self.weights, templates, self.fitted_variables, strict=True):
            row[1 : 1 + len(variables)] = [template.powers[var] for var in variables]
        self._lower_bounds, self._upper_bounds = self.weights - _POWER_RANGE, self.weights + _POWER_RANGE
        for rule, variables in enumerate(self.fitted_variables):
            for column, var in enumerate(variables, 1):
                if bounds := self._measures[rule][var].bounds:
                    self._lower_bounds[rule, column], self._upper_bounds[rule, column] = bounds
                elif var == RATING and not self.is_veto[rule]:
                    # A lower rating must not give an item a higher probability than a higher rating.
                    self._lower_bounds[rule, column] = 0.0
        self._initialize_scales()
        self._initial_weights = self.weights.copy()
        self._means, self._deviations = np.zeros_like(self.weights), np.ones_like(self.weights)
        self._varies = np.zeros(self.weights.shape, bool)
        self._shards: list[GroundingShard] = []
        self.hazard_shares = np.zeros(len(templates))
        """Each rule's share of the total hazard of the top candidates."""

    def get_hazard(self, rule: int) -> Hazard:
        """Return the hazard of the rule with index `rule` under the current weights."""
        fitted = dict(zip(self.fitted_variables[rule], self.weights[rule, 1:].tolist(), strict=False))
        return Hazard(float(np.exp(self.weights[rule, 0])), {**self.templates[rule].powers, **fitted})

    def compute_final_hazard(self, rule: int, growth: float) -> Hazard:
        """Return the rounded hazard of the rule with index `rule`, for like counts `growth` times those in fitting.

        The scale absorbs the measures that never varied, and the effect of rounding the exponents.
        """
        if self.is_mined[rule] or not self._shards:
            return self.get_hazard(rule).round_parameters()
        powers = np.where(self._varies[rule], self.weights[rule].round(2), 0.0)[1:]
        scale = np.exp(self.weights[rule, 0] + ((self.weights[rule, 1:] - powers) * self._means[rule, 1:]).sum())
        variable_powers = dict(zip(self.fitted_variables[rule], powers.tolist(), strict=False))
        # A numbered variable, such as `Count2`, is a second occurrence of a measure, and is not rescaled.
        counts = {Var(measure.name) for measure in self._measures[rule].values() if measure.scales_with_users}
        scale /= growth ** sum(power for var, power in variable_powers.items() if var in counts)
        return Hazard(float(scale), variable_powers).round_parameters()

    def build_batch(self, rows: Array) -> PathBatch:
        """Return the path program's input for the examples with the indices `rows`."""
        return self.program.build_batch(
            len(rows), self._registry.make_fact_reader(self.examples.queries.select_queries(rows))
        )

    def _initialize_scales(self) -> None:
        """Give each general rule the same total hazard, and each general veto at most 0.1 per grounding."""
        self.program.set_hazards([self.get_hazard(rule) for rule in range(len(self.templates))])
        count = min(len(self.examples.queries), 2000)
        totals = self.program.sum_rule_hazards(self.build_batch(np.arange(count))) / max(count, 1)
        equal_scales = np.where(self.is_veto, 2.0, 0.5 / np.count_nonzero(~self.is_veto & ~self.is_mined)) / np.where(
            totals > 0, totals, 1
        )
        mined_scales = np.array([template.mined_hazard or 1.0 for template in self.templates]) * np.where(
            self.is_veto, 1.0, 0.5
        )
        self.weights[:, 0] = np.log(
            np.where(self.is_mined, mined_scales, np.where(self.is_veto, np.minimum(equal_scales, 0.1), equal_scales))
        )
        self.is_active = (totals > 0) | np.array([template.is_essential for template in self.templates])

    def fit_weights(self, candidate_count: int, deadline: Deadline) -> bool:
        """Fit the weights on each example's top `candidate_count` items. Return whether it finished before
        `deadline`.
        """
        example_count, offset, groundings_per_example = len(self.examples.queries), 0, 1.0
        for round_index, size in enumerate(track_progress(_ROUND_SIZES, "Fitting weights")):
            is_last = round_index == len(_ROUND_SIZES) - 1
            max_size = (
                min(_MAX_GROUNDINGS / groundings_per_example, _MAX_PASSES * example_count) * size / sum(_ROUND_SIZES)
            )
            size = min(example_count, size, max(100, round(max_size)))
            if deadline.has_expired:
                return False
            self._add_shard((offset + np.arange(size)) % example_count, candidate_count)
            offset, groundings_per_example = offset + size, len(self._shards[-1].slots) / size + 1
            self._run_adam(_LAST_ROUND_STEPS if is_last else _STEPS, _LEARNING_RATE, 1.0 if is_last else 0.5, deadline)
            if round_index in (len(_ROUND_SIZES) - 3, len(_ROUND_SIZES) - 1):
                self._prune_rules(is_final=is_last)
        self._penalties *= 0  # After pruning, the penalties would only bias the probabilities.
        self._run_adam(_UNPENALIZED_STEPS, _LEARNING_RATE / 3, 1.0, deadline)
        return not deadline.has_expired

    def _add_shard(self, rows: Array, candidate_count: int) -> None:
        """Ground the examples `rows` on their top `candidate_count` items under the current weights."""
        program, item_count = self.program, len(self._domain.items)
        program.set_hazards([self.get_hazard(rule) for rule in range(len(self.templates))])
        has_ratings = np.bincount(self.examples.remaining.items, minlength=item_count) > 0

        def select_candidates(block: slice) -> Array:
            seen = (
                None
                if self._registry.catalog.repeats
                else self.examples.queries.histories[self._domain.name].select_histories(rows[block])
            )
            return program.select_top_items(
                self.build_batch(rows[block]),
                min(candidate_count, item_count),
                has_ratings,
                seen,
                self.is_active & ~self.is_veto,
            )[0]

        items = np.concatenate(list(map_in_threads(select_candidates, split_range(len(rows), 1000))))
        likes = np.where(items >= 0, self.examples.likes[rows[:, None], np.maximum(items, 0)].toarray(), 0.0)
        shard = build_shard(
            program, self.build_batch(rows), items, likes, self.fitted_variables, self.weights, self.is_active
        )
        self._shards.append(shard)
        for rule in np.flatnonzero(self.is_active & ~self.is_mined).tolist():
            self._update_standardization(shard, rule)

    def _update_standardization(self, shard: GroundingShard, rule: int) -> None:
        """Estimate the mean and deviation of the log measures of `rule`.

        Descent works on standardized logarithms, so that a step of an exponent leaves the rule's total hazard
        unchanged.
        """
        step = 1 + len(shard.get_log_rows(rule)) // 20_000
        logs, hazards = (
            shard.get_log_rows(rule)[::step, 1:].astype(np.float64),
            shard.compute_hazards(rule, self.weights, step),
        )
        if len(logs):
            columns = slice(1, 1 + logs.shape[1])
            self._means[rule, columns] = mean = np.average(logs, 0, hazards)
            self._deviations[rule, columns] = np.sqrt(np.average((logs - mean) ** 2, 0, hazards) + 0.02)
            self._varies[rule, columns] |= np.ptp(logs, axis=0) > 1e-6

    def _run_adam(self, steps: int, rate: float, rate_decay: float, deadline: Deadline) -> None:
        """Run `steps` Adam steps on batches from all shards. The result is the mean of the later half, which is less
        noisy.
        """
        sizes = np.array([len(shard.likes) for shard in self._shards])
        draws = np.maximum(1, _BATCH_SIZE * sizes // sizes.sum())
        distinct = min(sizes.sum(), len(self.examples.queries))
        rates = np.where(self._varies, _POWER_RATE, 0.0)
        rates[:, 0] = 1
        first_moment, second_moment, late_weights = np.zeros_like(self.weights), np.zeros_like(self.weights), []
        orders = [
            np.resize(self.rng.permutation(size), (steps, draw_count))
            for size, draw_count in zip(sizes, draws, strict=True)
        ]
        for step in range(1, steps + 1):
            if deadline.has_expired:
                return
            jobs = [(shard, order[step - 1]) for shard, order in zip(self._shards, orders, strict=True)]
            parts = map_in_threads(
                lambda job: compute_gradient(*job, self.weights, self.is_active, self.is_veto, self._penalties),
                jobs[::-1],
            )
            gradient = sum(parts) / draws.sum()
            gradient = (
                gradient - self._means * gradient[:, :1] + self._compute_prior_gradient() / distinct
            ) / self._deviations
            first_moment, second_moment = 0.8 * first_moment + 0.2 * gradient, 0.98 * second_moment + 0.02 * gradient**2
            direction = first_moment / (1 - 0.8**step) / (np.sqrt(second_moment / (1 - 0.98**step)) + 1e-5)
            change = rate * (1 - rate_decay * step / (steps + 1)) * rates * direction / self._deviations
            change[:, 1:] = (self.weights - np.clip(self.weights - change, self._lower_bounds, self._upper_bounds))[
                :, 1:
            ]
            change[:, 0] -= (change * self._means).sum(axis=1)
            self.weights = self.weights - change * self.is_active[:, None]
            late_weights += [self.weights] * (2 * step > steps)
        self.weights = np.mean(late_weights, axis=0)

    def _compute_prior_gradient(self) -> Array:
        """Return the gradient of the negative log prior, which is centered on the initial weights."""
        offsets = self.weights - self._initial_weights
        gradient = _POWER_PRIOR * offsets * (self._deviations**2 + 0.05)
        centred = offsets[:, 0] + (offsets * self._means).sum(axis=1)
        gradient[:, 0] = np.where(
            self.is_veto,
            _VETO_PRIOR * centred * np.where(self.is_mined, 1, 0.2),
            _PSEUDO_LIKES * np.expm1(np.minimum(centred, 0)),
        )
        return gradient

    def _prune_rules(self, is_final: bool) -> None:
        """Deactivate the rules that contribute too little on the latest shard. Thresholds are lower unless
        `is_final`.
        """
        shard, rules = self._shards[-1], np.flatnonzero(self.is_active).tolist()
        hazards = dict(
            zip(
                rules,
                map_in_threads(lambda rule: compute_candidate_hazards(shard, rule, self.weights), rules),
                strict=True,
            )
        )
        total, vetoed = (
            sum((rule_hazards for rule, rule_hazards in hazards.items() if self.is_veto[rule] == side), 0 * shard.likes)
            for side in (False, True)
        )
        probabilities, per_hazard = compute_noisy_or(total, vetoed), shard.likes / np.maximum(total, 1e-30)
        sample_scale, strictness = len(self.examples.queries) / len(shard.likes), 1.0 if is_final else 0.3
        min_likes = min(_MIN_MINED_LIKES, len(self.examples.queries) / 10)
        for rule, rule_hazards in hazards.items():
            if self.is_veto[rule]:
                gain = (
                    probabilities * np.expm1(np.minimum(rule_hazards, 50)) - shard.likes * rule_hazards
                ).sum() * sample_scale
                is_strong = rule_hazards[rule_hazards > 0].mean() >= _MIN_VETO_HAZARD if rule_hazards.any() else False
                # A mined veto is already significant on dislikes, so it stays unless it clearly lowers the likelihood.
                is_unrefuted = self.is_mined[rule] and is_strong and gain > -_MIN_VETO_GAIN
                is_useful = gain >= _MIN_VETO_GAIN * strictness or is_unrefuted
            else:
                self.hazard_shares[rule] = rule_hazards.sum() / total.sum()
                likes = (rule_hazards * per_hazard).sum() * sample_scale
                is_useful = self.hazard_shares[rule] >= _MIN_SHARE * strictness
                is_useful &= not self.is_mined[rule] or not is_final or likes >= min_likes
            self.is_active[rule] = is_useful or self.templates[rule].is_essential
        for source in {self.templates[rule].source_domain for rule in rules} - {None}:
            source_rules = [rule for rule in rules if self.templates[rule].source_domain == source]
            self.is_active[max(source_rules, key=lambda rule: self.hazard_shares[rule])] = True

    def shrink_window(self, rule: int) -> RuleTemplate:
        """Return the template with index `rule`, with the shortest history window that keeps nearly all of its
        hazard.
        """
        template = self.templates[rule]
        if not self._shards or template.window_size is None or RECENCY_RANK not in self.fitted_variables[rule]:
            return template
        shard = self._shards[-1]
        recency_ranks = (
            np.exp(shard.get_log_rows(rule)[:, 1 + self.fitted_variables[rule].index(RECENCY_RANK)])
            .round()
            .astype(np.int64)
        )
        cumulative_hazard = np.cumsum(np.bincount(recency_ranks, shard.compute_hazards(rule, self.weights), 1))
        # A window that no example fills gives no evidence about longer histories.
        sizes = [size for size in _WINDOWS if size < min(template.window_size, len(cumulative_hazard) - 1)]
        return template.with_window(
            next(
                (s for s in sizes if cumulative_hazard[s] >= _MIN_WINDOW_SHARE * cumulative_hazard[-1]),
                template.window_size,
            )
        )


def _find_measures(template: RuleTemplate, registry: RelationRegistry) -> dict[Term, Measure]:
    """Return the `Measure` that describes each numeric argument of the positive derived literals of `template`."""
    return {
        arg: measure
        for literal in template.body
        if not literal.negated and (definition := registry.definitions.get(literal.predicate))
        for arg, measure in zip(literal.args[len(definition.types) :], definition.measures, strict=True)
    }
