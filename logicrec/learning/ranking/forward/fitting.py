"""Fitting the scales and shared exponents of all rules by Fisher scoring, on a softmax over top candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear
from threadpoolctl import threadpool_limits

from logicrec.common.arrays import Array, Floats, Mask
from logicrec.common.deadline import Deadline
from logicrec.common.parallel import map_in_threads
from logicrec.inference.paths.hazard import Hazard
from logicrec.inference.paths.path_program import PathBatch, PathProgram
from logicrec.learning.ranking.forward.cutoffs import CutoffExamples, ExampleKind
from logicrec.learning.ranking.forward.linearization import LinearRule, add_gradients, linearize_rule
from logicrec.learning.ranking.forward.templates import FactorBuilder, FactoredTemplate, NamedFactor, Parameter
from logicrec.logic.terms import Var

_CANDIDATES, _TOP = 48, 10
_STEPS, _MAX_STEP, _MAX_HALVINGS = 3, 3.0, 5
_DAMPING = 1e-5
"""Keeps the Fisher matrix, which is summed in single precision, positive definite."""
_POWER_RANGE = 2.5
_SCALE_PRECISION, _MINED_PRECISION, _POWER_PRECISION, _COUPLING_PRECISION = 0.05, 0.5, 2.0, 8.0
"""The precisions of the normal prior: of a log scale, of that of a mined rule, of an exponent, and of the difference
between the exponents of one measure in two item factors."""
_ITEM_PRECISION = 8.0
"""That of an exponent in an item factor. All examples of a cutoff share its items, so they overstate the evidence."""
_KIND_WEIGHTS = np.array([1.0, 0.5, 0.5, 0.0])
_MIN_SHARE, _MIN_MINED_LIKES, _MIN_VETO_GAIN, _MIN_VETO_HAZARD = 0.01, 2.0, 2.0, 0.2


@dataclass(frozen=True, eq=False)
class Shard:
    """The examples of one cutoff, with all rules compiled over the relations of that cutoff."""

    examples: CutoffExamples
    program: PathProgram

    @cached_property
    def batch(self) -> PathBatch:
        """The user facts of all examples."""
        queries = self.examples.queries
        return self.program.build_batch(len(queries), self.examples.registry.make_fact_reader(queries))

    def select_rows(self, mask: Mask) -> "Shard":
        """Return the shard of the examples that `mask` selects."""
        return Shard(self.examples.select_rows(mask), self.program)

    def find_top_items(self, n: int, active: Mask) -> tuple[Array, Floats]:
        """Return the best `n` candidates of each example under the `active` rules, and their probabilities."""
        return self.program.select_top_items(self.batch, n, self.examples.is_candidate, self.examples.seen, active)


class _LinearShard(NamedTuple):
    """The examples of a shard that have a like among their candidates, linearized at the parameters `origin`."""

    labels: Floats
    """Examples by candidates: the weight of each like."""
    is_cold: Mask
    rules: dict[int, LinearRule]
    origin: Floats


class SharedFit:
    """The parameters of `templates`: the log scale of each, and then all exponents. They are usable after any step.

    Args:
        templates: The rules, in the order of the paths of each shard's program.
        factors: The builder of their factors.
        shards: All training examples. They set the initial scales, without reading a label.
    """

    def __init__(self, templates: Sequence[FactoredTemplate], factors: FactorBuilder, shards: Sequence[Shard]) -> None:
        self.templates, rule_count = templates, len(templates)
        self.is_veto = np.array([entry.template.head.negated for entry in templates])
        self.is_mined = np.array([entry.template.mined_hazard is not None for entry in templates])
        self.is_cold = np.array([entry.is_cold for entry in templates])
        self.is_essential = np.array([entry.template.is_essential for entry in templates])
        self.shares = np.zeros(rule_count)
        """Each rule's mean share of the hazard of the top candidates of its segment."""
        # The activity multiplies all candidates of an example alike, so calibration fits its exponents.
        parameters = dict.fromkeys(
            parameter
            for rule, entry in enumerate(templates)
            for var, parameter in entry.parameters.items()
            if parameter.scope != factors.activity
            and factors.get_measure(parameter).bounds != (0, 0)
            and any(_is_varying(shard, rule, var) for shard in shards)
        )
        self.indices = {parameter: index for index, parameter in enumerate(parameters, rule_count)}
        self._columns = [
            {var: self.indices[parameter] for var, parameter in entry.parameters.items() if parameter in self.indices}
            for entry in templates
        ]
        measures = list(map(factors.get_measure, parameters))
        powers = np.array([measure.initial_power for measure in measures])
        bounds = np.array([m.bounds or m.initial_power + np.array([-1, 1]) * _POWER_RANGE for m in measures])
        self._lower, self._upper = np.concatenate((np.tile([-30.0, 30.0], (rule_count, 1)), bounds.reshape(-1, 2))).T
        self.values = np.clip(np.concatenate((np.zeros(rule_count), powers)), self._lower, self._upper)
        self.is_active = self._initialize_scales(shards)
        self._prior_mean, self._precision = self.values.copy(), self._build_precision(factors)
        self._linear_shards: list[_LinearShard] = []

    def _initialize_scales(self, shards: Sequence[Shard]) -> Mask:
        """Give the general rules of a segment equal total hazards, and return the rules that fire at all."""

        def sum_hazards(hazards: list[Hazard]) -> Floats:
            for shard in shards:
                shard.program.set_hazards(hazards)
            return np.sum([shard.program.sum_rule_hazards(shard.batch) for shard in shards], axis=0)

        is_cold = np.concatenate([shard.examples.kinds == ExampleKind.COLD for shard in shards])
        example_counts = np.maximum(np.where(self.is_cold, is_cold.sum(), (~is_cold).sum()), 1)
        totals = sum_hazards(self.get_hazards())
        groundings = sum_hazards([Hazard(1.0)] * len(totals)) if (self.is_mined | self.is_veto).any() else totals
        is_general = ~self.is_veto & ~self.is_mined & (totals > 0)
        rule_counts = np.where(self.is_cold, (is_general & self.is_cold).sum(), (is_general & ~self.is_cold).sum())
        targets = np.where(self.is_veto, 0.02 * groundings, example_counts / np.maximum(rule_counts, 1))
        mined_hazards = np.array([entry.template.mined_hazard or 0.0 for entry in self.templates])
        targets = np.where(self.is_mined, mined_hazards * groundings, targets)
        self.values[: len(totals)] = np.log(np.where(totals > 0, targets / np.maximum(totals, 1e-30), 1e-4))
        return (totals > 0) | self.is_essential

    def _build_precision(self, factors: FactorBuilder) -> Floats:
        scales = np.where(self.is_mined, _MINED_PRECISION, _SCALE_PRECISION)
        item_factors = (factors.prior, factors.repeat_prior)
        powers = [_ITEM_PRECISION if scope in item_factors else _POWER_PRECISION for scope, _ in self.indices]
        precision = np.diag(np.concatenate((scales, powers)))
        for (scope, var), index in self.indices.items():
            if scope == factors.repeat_prior and (other := self.indices.get(Parameter(factors.prior, var))):
                precision[np.ix_([index, other], [index, other])] += _COUPLING_PRECISION * (2 * np.eye(2) - 1)
        return precision

    def get_powers(self, scope: NamedFactor | object) -> dict[Var, float]:
        """Return the fitted exponents of the factor or the rule template `scope`."""
        return {var: float(self.values[index]) for (other, var), index in self.indices.items() if other == scope}

    def get_hazards(self) -> list[Hazard]:
        """Return the hazard of each unfolded rule."""
        return [
            Hazard(float(np.exp(self.values[rule])), {var: float(self.values[i]) for var, i in columns.items()})
            for rule, columns in enumerate(self._columns)
        ]

    def _get_columns(self, rule: int) -> Array:
        return np.array([rule, *self._columns[rule].values()])

    def fit_round(self, shards: Sequence[Shard], deadline: Deadline) -> None:
        """Select the candidates of `shards` under the current parameters, and take up to `_STEPS` steps on them."""
        # One thread for each product, since sums inside BLAS depend on their number.
        with threadpool_limits(1, "blas"):
            self._linear_shards.clear()
            self._linear_shards = list(map_in_threads(self._linearize_shard, shards))
            for _ in range(_STEPS):
                if deadline.has_expired or not self._take_step():
                    return

    def _linearize_shard(self, shard: Shard) -> _LinearShard:
        examples = shard.examples
        shard.program.set_hazards(self.get_hazards())
        items = shard.find_top_items(_CANDIDATES, self.is_active & ~self.is_veto)[0]
        hits = examples.mark_hits(items)
        # As in NDCG, a user's likes share one unit of weight, which grows slowly with their number.
        ideal_gains = np.cumsum(1 / np.log2(np.arange(_TOP) + 2))[np.clip(np.diff(examples.likes.indptr), 1, _TOP) - 1]
        weights = _KIND_WEIGHTS[examples.kinds] / ideal_gains / np.sqrt(np.maximum(hits.sum(axis=1) / _TOP, 1))
        has_hit = hits.any(axis=1)
        items[~has_hit] = -1
        cell_indices = np.cumsum(np.repeat(has_hit, _CANDIDATES)) - 1
        rules = {}
        for rule in np.flatnonzero(self.is_active).tolist():
            linear = linearize_rule(shard.program, shard.batch, items, rule, list(self._columns[rule]))
            rules[rule] = linear._replace(cells=cell_indices[linear.cells])
        is_cold = examples.kinds[has_hit] == ExampleKind.COLD
        return _LinearShard((hits * weights[:, None])[has_hit], is_cold, rules, self.values.copy())

    def _compute_hazards(self, shard: _LinearShard, values: Floats) -> tuple[dict[int, Floats], Floats, Floats]:
        """Return each rule's hazards under `values`, and for each cell their sum and that of the vetoes."""
        shift, hazards, sums = (values - shard.origin).astype(np.float32), {}, np.zeros((2, shard.labels.size))
        for rule, linear in shard.rules.items():
            if self.is_active[rule]:
                exponents = np.minimum(linear.slopes @ shift[self._get_columns(rule)], 50)
                hazards[rule] = linear.hazards * np.exp(exponents)
                sums[int(self.is_veto[rule]), linear.cells] += hazards[rule]
        return hazards, sums[0] + 1e-200, np.minimum(sums[1], 50)

    def _evaluate_shard(self, shard: _LinearShard, values: Floats, columns: Array | None) -> tuple[float, Array, Array]:
        """Return the loss of `shard`; with `columns`, also the gradient and Fisher matrix for those parameters."""
        (hazards, totals, vetoes), labels = self._compute_hazards(shard, values), shard.labels
        probabilities = _normalize_rows((totals * np.exp(-vetoes)).reshape(labels.shape))
        loss = -float((labels * np.log(probabilities)).sum())
        if columns is None:
            return loss, np.zeros(0), np.zeros(0)
        gradients = np.zeros((labels.size, len(columns)), np.float32)
        for rule, rule_hazards in hazards.items():
            cells, _, slopes = shard.rules[rule]
            weights = -rule_hazards if self.is_veto[rule] else rule_hazards / totals[cells]
            add_gradients(gradients, cells, weights, slopes, np.searchsorted(columns, self._get_columns(rule)))
        by_example = gradients.reshape(*labels.shape, len(columns))
        by_example -= probabilities.astype(np.float32)[:, None, :] @ by_example
        gradient = -labels.ravel().astype(np.float32) @ gradients
        gradients *= np.sqrt(probabilities * labels.sum(axis=1, keepdims=True)).astype(np.float32).reshape(-1, 1)
        return loss, gradient.astype(np.float64), (gradients.T @ gradients).astype(np.float64)

    def _evaluate_loss(self, values: Floats, columns: Array | None = None) -> tuple[float, Array, Array]:
        """Return the sums of `_evaluate_shard` over all shards, with the prior."""
        parts = map_in_threads(lambda shard: self._evaluate_shard(shard, values, columns), self._linear_shards)
        losses, gradients, fishers = zip(*parts, strict=True)
        loss, gradient, fisher = sum(losses), np.sum(gradients, axis=0), np.sum(fishers, axis=0)
        prior_gradient = self._precision @ (values - self._prior_mean)
        loss += prior_gradient @ (values - self._prior_mean) / 2
        if columns is not None:
            gradient, fisher = gradient + prior_gradient[columns], fisher + self._precision[np.ix_(columns, columns)]
        return loss, gradient, fisher

    def _take_step(self) -> bool:
        """Take one step of Fisher scoring within the bounds, and return whether it lowered the loss."""
        columns = np.unique(
            np.concatenate([self._get_columns(rule) for rule in np.flatnonzero(self.is_active).tolist()])
        )
        loss, gradient, fisher = self._evaluate_loss(self.values, columns)
        # The step minimizes the quadratic model of the loss within a box, which is a bounded least-squares problem.
        root = cholesky(fisher + _DAMPING * np.diag(np.diag(fisher)))
        bounds = [
            np.clip((limit - self.values)[columns], -_MAX_STEP, _MAX_STEP) for limit in (self._lower, self._upper)
        ]
        step = lsq_linear(root, -solve_triangular(root, gradient, trans="T"), bounds, method="bvls").x
        for halvings in range(_MAX_HALVINGS):
            candidate = self.values.copy()
            candidate[columns] += step / 2**halvings
            if self._evaluate_loss(candidate)[0] < loss:
                self.values = candidate
                return True
        return False

    def prune_rules(self, strictness: float) -> None:
        """Update `shares`, and deactivate the rules that add too little. `strictness` multiplies the thresholds."""
        shares, likes, gains, veto_sums, cell_counts = np.zeros((5, len(self.templates)))
        for shard in self._linear_shards:
            (hazards, totals, vetoes), labels = self._compute_hazards(shard, self.values), shard.labels
            probabilities = _normalize_rows((totals * np.exp(-vetoes)).reshape(labels.shape))
            expected = (probabilities * labels.sum(axis=1, keepdims=True)).ravel()
            for rule, rule_hazards in hazards.items():
                cells = shard.rules[rule].cells
                if self.is_veto[rule]:
                    unvetoed = expected[cells] * np.expm1(np.minimum(rule_hazards, 50))
                    gains[rule] += (unvetoed - labels.ravel()[cells] * rule_hazards).sum()
                    veto_sums[rule] += rule_hazards.sum()
                    cell_counts[rule] += len(cells)
                else:
                    parts = rule_hazards / totals[cells]
                    shares[rule] += parts @ (cells % _CANDIDATES < _TOP)
                    likes[rule] += parts @ (labels.ravel()[cells] > 0)
        segment_sums = np.where(self.is_cold, shares[self.is_cold].sum(), shares[~self.is_cold].sum())
        self.shares = shares / np.maximum(segment_sums, 1e-30)
        is_useful = (self.shares >= _MIN_SHARE * strictness) & (~self.is_mined | (likes >= _MIN_MINED_LIKES))
        # Dislikes have shown a mined veto to be real, so it stays unless the likes clearly speak against it.
        is_unrefuted = self.is_mined & (veto_sums >= _MIN_VETO_HAZARD * cell_counts) & (gains > -_MIN_VETO_GAIN)
        is_useful = np.where(self.is_veto, (gains >= _MIN_VETO_GAIN * strictness) | is_unrefuted, is_useful)
        # Unexpected items come from the rules that read another domain.
        is_required = np.array([entry.template.source_domain is not None for entry in self.templates])
        self.is_active &= is_useful | self.is_essential | is_required


def _normalize_rows(values: Floats) -> Floats:
    return values / values.sum(axis=1, keepdims=True)


def _is_varying(shard: Shard, rule: int, var: Var) -> bool:
    """Return whether the measure `var` of the path `rule` takes several values in `shard`."""
    program, entries = shard.program, shard.batch.entries
    for chain in (program.paths[rule].main, *program.paths[rule].gates):
        if var in chain.measures:
            offsets = entries.offsets[program.sources.index(chain.source)]
            logs = entries.logs[offsets[0] : offsets[-1], chain.measures.index(var)]
            break
    else:
        tables = (table for table in program.main_tables[rule] if var in table)
        logs = next((table.compute_row_logs(var) for table in tables), np.zeros(0))
    return bool(len(logs) and np.ptp(logs) > 1e-6)
