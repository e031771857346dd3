"""Estimation of the cover of every refinement of a body, with one join for each mode.

A body's *cover* is the probability that it holds, for each example. The estimate treats groundings as independent. It
is exact for certain facts without sampling, and otherwise only selects the candidates that are evaluated exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Codes, Floats, Mask, expand_ranges
from logicrec.inference.counting.lineage import sum_by_group
from logicrec.inference.joins import Rows, group_rows
from logicrec.learning.accuracy.fact_source import FactMatches
from logicrec.learning.accuracy.residuals import Residuals
from logicrec.learning.accuracy.scores import EPSILON, compute_m_estimate
from logicrec.learning.accuracy.task import LearningTask
from logicrec.learning.refinement import Refinement, Scope, build_general_head, enumerate_refinements
from logicrec.logic.settings import Mode
from logicrec.logic.terms import Literal, Predicate, Term, Var

MAX_SEARCH_ROWS = 50_000
"""A body with more groundings is refined on a sample of its examples."""
_CELLS_FOR_CONSTANTS = 100_000
_MIN_CONSTANTS = 8
_PROBE_WEIGHT = 0.25
_GROUPING_THRESHOLD_ROWS = 60_000
_MAX_PROBABILITY = 1 - 1e-13


class RefinementStep(NamedTuple):
    """A refinement with its constants and its sign."""

    refinement: Refinement
    constants: tuple[int, ...]
    negated: bool


@dataclass(eq=False)
class GroundedBody:
    """A body and its groundings for the examples that it covers."""

    literals: tuple[Literal, ...]
    scope: Scope
    examples: Rows
    scales: Floats
    """The sampling weight of each of `examples`: 1, or more in a sample."""
    covers: Floats
    """The probability that the body holds, for each example."""
    table: Codes
    """A row for each variable and a column for each grounding, in the order of the examples."""
    example_indices: Rows
    """For each grounding, the index of its example in `examples`."""
    weights: Floats
    """The probability of each grounding, without the factors that all groundings of its example share."""
    is_nested: bool = False
    """Whether groundings of one example share facts. If so, they are combined by maximum instead of noisy-or."""
    bridge: Sequence[Var] = ()
    """The variables that the last literal introduces, if that literal was selected as a bridge."""
    uses: dict[Predicate, list[tuple[bool, list[Codes]]]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of groundings."""
        return len(self.example_indices)

    def compute_covers(self, holds: Floats) -> Floats:
        """Return the covers `[tests, examples]` that remain if each grounding must also pass a test.

        `holds[t, g]` is the probability that grounding `g` passes test `t`.
        """
        if self.size == len(self.examples):
            return holds * self.covers
        starts, before = self._combine_groundings()
        if self.is_nested:
            after = np.maximum.reduceat(holds * self.weights, starts, axis=1)
        else:
            after = 1 - np.multiply.reduceat(1 - holds * self.weights, starts, axis=1)
            # A test with one result for all groundings of an example is one event, not one for each.
            after = np.minimum(after, np.maximum.reduceat(holds, starts, axis=1) * before)
        return after * (self.covers / np.maximum(before, EPSILON**2))

    def count_groundings(self, matches: Floats) -> Floats:
        """Return the expected numbers of groundings `[literals, examples]` after each of several literals.

        `matches[l, g]` is the expected number of groundings into which literal `l` extends grounding `g`.
        """
        if self.size == len(self.examples):
            return matches * self.covers
        starts, before = self._combine_groundings()
        return np.add.reduceat(matches * self.weights, starts, axis=1) * (self.covers / np.maximum(before, EPSILON**2))

    def _combine_groundings(self) -> tuple[Rows, Floats]:
        """Return, for each example, the index of its first grounding and the combination of its `weights`."""
        starts = self.example_indices.searchsorted(np.arange(len(self.examples)))
        if self.is_nested:
            return starts, np.maximum.reduceat(self.weights, starts)
        return starts, 1 - np.multiply.reduceat(1 - self.weights, starts)


class _ModeRefinements(NamedTuple):
    """The refinements that one mode gives for one scope."""

    mode: Mode
    refinements: list[Refinement]
    inputs: Rows
    """For each refinement, the scope indices of the variables at its `+` positions."""
    negatable: bool


class CoverageEstimator:
    """Grounds bodies on the examples of `task` and estimates the covers of their refinements.

    A body with over `max_rows` groundings, by default `MAX_SEARCH_ROWS`, is refined on a sample. For each `c` argument
    of a literal, at least `min_constants` constants are scored in full.
    """

    def __init__(self, task: LearningTask, max_rows: int | None = None, min_constants: int = _MIN_CONSTANTS) -> None:
        self._facts, self._target, self._examples = task.facts, task.target, task.examples
        self._generator, self._negatable = task.generator, task.negatable
        self._max_rows, self._min_constants = max_rows or MAX_SEARCH_ROWS, min_constants
        self.has_omitted_constants = False
        """Whether the residuals have been used to shortlist the constants of a literal."""
        self._groups: dict[tuple[Mode, tuple[str, ...]], _ModeRefinements] = {}

    def create_empty_body(self, residuals: Residuals) -> GroundedBody:
        """Return the empty body, grounded on the examples whose prediction another rule can still raise."""
        scope = build_general_head(self._target, self._facts.settings.types)[1]
        is_open = residuals.failure_probabilities > EPSILON
        scales = self._draw_sample_scales(is_open.astype(float), np.arange(len(is_open)), residuals) * is_open
        examples = np.flatnonzero(scales)
        unit_weights, table = np.ones(len(examples)), self._examples.table[:, examples]
        return GroundedBody(
            (), scope, examples, scales[examples], unit_weights, table, np.arange(len(examples)), unit_weights
        )

    def list_refinements(
        self, body: GroundedBody, modes: Sequence[Mode], residuals: Residuals, counting: bool = False
    ) -> tuple[list[RefinementStep], Floats]:
        """Return the steps that `modes` allow after `body`, and their estimated covers `[steps, examples]`.

        With `counting`, the expected numbers of groundings replace the covers.
        """
        steps: list[RefinementStep] = []
        blocks = [np.empty((0, body.size))]
        for mode in modes:
            group = self._get_mode_refinements(mode, body.scope)
            if not group.refinements:
                continue
            refinement_indices, constants = self._list_choices(body, group, residuals)
            bound = dict(
                zip(_find_marked_positions(mode, "+"), body.table[group.inputs[refinement_indices].T], strict=True)
            )
            bound.update(
                zip(_find_marked_positions(mode, "c"), constants.T[:, :, None].repeat(body.size, axis=2), strict=True)
            )
            holds = self._compute_match_probabilities(
                body,
                mode.predicate,
                bound,
                len(refinement_indices),
                set(group.inputs.ravel().tolist()),
                residuals,
                counting and "-" in mode.argument_modes,
            )
            choices = [
                (group.refinements[c], tuple(codes))
                for c, codes in zip(refinement_indices, constants.tolist(), strict=True)
            ]
            steps += [RefinementStep(*choice, False) for choice in choices]
            blocks.append(holds)
            if group.negatable:
                steps += [RefinementStep(*choice, True) for choice in choices]
                blocks.append(1 - holds)
        return steps, (body.count_groundings if counting else body.compute_covers)(np.concatenate(blocks))

    def estimate_covers(self, body: GroundedBody, step: RefinementStep, residuals: Residuals) -> Floats:
        """Return the estimated cover of each example of `body` after `step`."""
        return body.compute_covers(self._test_literal(body, self.build_literal(step), residuals)[None])[0]

    def _test_literal(self, body: GroundedBody, literal: Literal, residuals: Residuals) -> Floats:
        """Return the probability that `literal` holds in each grounding of `body`."""
        inputs = {row for row, var in enumerate(body.scope) if var in literal.args}
        bound = {position: column[None] for position, column in self._get_bound_arguments(body, literal).items()}
        holds = self._compute_match_probabilities(body, literal.predicate, bound, 1, inputs, residuals)[0]
        return 1 - holds if literal.negated else holds

    def build_literal(self, step: RefinementStep) -> Literal:
        """Return the literal of `step`, with its constants and its sign."""
        literal = step.refinement.literal
        if step.constants:
            literal = step.refinement.fill_slots([self._facts.symbols[code] for code in step.constants])
        return -literal if step.negated else literal

    def extend_body(
        self, body: GroundedBody, step: RefinementStep, covers: Floats, residuals: Residuals
    ) -> GroundedBody:
        """Return `body` with the literal of `step` appended and grounded. `covers` are the step's estimated covers."""
        literal, scales = self.build_literal(step), body.scales
        is_covered = (covers > EPSILON)[body.example_indices]
        if step.refinement.new_variables:
            bound = self._get_bound_arguments(body, literal)
            parents, table, weights, scales = self._join_literal(body, literal.predicate, bound, is_covered, residuals)
        else:
            holds = self._test_literal(body, literal, residuals)
            parents = np.flatnonzero((holds > EPSILON) & is_covered)
            table, weights = body.table[:, parents], body.weights[parents]
            if any(var in literal.args for var in list(body.scope)[self._target.arity :]):
                weights = weights * holds[parents]
        first_indices, example_indices = group_rows([body.example_indices[parents]], len(parents))
        covered_examples = body.example_indices[parents[first_indices]]
        literals, scope = (*body.literals, literal), step.refinement.extend_scope(body.scope)
        is_nested = body.is_nested or (bool(step.refinement.new_variables) and body.size > len(body.examples))
        return GroundedBody(
            literals,
            scope,
            body.examples[covered_examples],
            scales[covered_examples],
            covers[covered_examples],
            table,
            example_indices,
            weights,
            is_nested,
        )

    def _join_literal(
        self, body: GroundedBody, predicate: Predicate, bound: dict[int, Codes], is_covered: Mask, residuals: Residuals
    ) -> tuple[Rows, Codes, Floats, Floats]:
        """Join the `is_covered` groundings of `body` with `predicate`, whose `bound` arguments they supply.

        Returns:
            Each new grounding's parent grounding, values and weight, and the sampling scale of each example.
        """
        keys, groups = _deduplicate_keys(bound, body.size)
        matches = self._facts.match_facts(predicate, *keys)
        sizes = np.bincount(matches.origins, minlength=keys[1])
        counts = sizes[groups] * is_covered
        rows_per_example = sum_by_group(body.example_indices, counts.astype(float), len(body.examples))
        scales = body.scales * self._draw_sample_scales(rows_per_example, body.examples, residuals)
        parents, rows = expand_ranges((sizes.cumsum() - sizes)[groups], counts * (scales > 0)[body.example_indices])
        matches = FactMatches(
            parents,
            matches.probabilities[rows],
            matches.table[:, rows],
            matches.facts and matches.facts.take_rows(rows),
        )
        examples, open_columns = body.examples[body.example_indices], iter(matches.table)
        fact_arguments = np.array(
            [bound[p][parents] if p in bound else next(open_columns) for p in range(predicate.arity)]
        )
        probabilities = residuals.compute_posteriors(matches, examples)
        if predicate == self._target:
            probabilities = probabilities * (self._examples.table[:, examples[parents]] != fact_arguments).any(axis=0)
        for _, arguments in self._get_used_facts(body, predicate, with_negated=False):
            probabilities = np.where(
                (np.array(arguments)[:, parents] == fact_arguments).all(axis=0), 1.0, probabilities
            )
        # With one grounding per example, all factors so far are shared.
        weights = probabilities if body.size == len(body.examples) else probabilities * body.weights[parents]
        return parents, np.vstack([body.table[:, parents], matches.table]), weights, scales

    def _get_mode_refinements(self, mode: Mode, scope: Scope) -> _ModeRefinements:
        """Return the cached refinements that `mode` allows for the variables in `scope`."""
        key = mode, tuple(scope.values())
        if key not in self._groups:
            mode_refinements = enumerate_refinements(scope, [mode], self._facts.settings.types)
            positions = _find_marked_positions(mode, "+")
            order: dict[Term, int] = {var: index for index, var in enumerate(scope)}
            inputs = [
                [order[refinement.literal.args[position]] for position in positions] for refinement in mode_refinements
            ]
            negatable = mode.predicate in self._negatable and "-" not in mode.argument_modes
            self._groups[key] = _ModeRefinements(
                mode,
                mode_refinements,
                np.array(inputs, np.intp).reshape(len(mode_refinements), len(positions)),
                negatable,
            )
        return self._groups[key]

    def _list_choices(
        self, body: GroundedBody, group: _ModeRefinements, residuals: Residuals
    ) -> tuple[list[int], Codes]:
        """Return the refinement index and the constants of each candidate of `group` that is to be scored in full."""
        if "c" not in group.mode.argument_modes:
            return list(range(len(group.refinements))), np.empty((len(group.refinements), 0), np.int32)
        constant_tables = [self._select_constants(body, group, inputs, residuals) for inputs in group.inputs]
        return [index for index, table in enumerate(constant_tables) for _ in range(len(table))], np.concatenate(
            constant_tables
        )

    def _select_constants(
        self, body: GroundedBody, group: _ModeRefinements, inputs: Rows, residuals: Residuals
    ) -> Codes:
        """Return the constants that match a grounding of `body`, or only the best by a linear score if there are many.

        The score is summed by key before the join, which ranks all constants in one pass over the relation.
        """
        mode = group.mode
        keys, groups = _deduplicate_keys(
            dict(zip(_find_marked_positions(mode, "+"), body.table[inputs], strict=True)), body.size
        )
        matches = self._facts.match_facts(mode.predicate, *keys)
        slots = matches.table[[mark == "c" for mark in mode.argument_modes if mark != "+"]]
        first_indices, group_indices = group_rows(list(slots), len(matches.origins))
        limit = max(self._min_constants // 4, _CELLS_FOR_CONSTANTS // body.size // 4)
        if len(first_indices) <= 4 * limit:
            return slots[:, first_indices].T
        self.has_omitted_constants = True
        increases = _PROBE_WEIGHT * residuals.failure_probabilities[body.examples] * body.covers
        true_positives = np.minimum(increases, residuals.gaps[body.examples])
        shares = body.scales / np.bincount(body.example_indices)
        sides = []
        for amounts in (true_positives * shares, (increases - true_positives) * shares):
            by_key = np.bincount(groups, amounts[body.example_indices], keys[1])
            matched_amounts = np.bincount(group_indices, by_key[matches.origins] * matches.probabilities)
            sides.append(
                np.stack([matched_amounts, np.maximum(by_key.sum() - matched_amounts, 0)][: 1 + group.negatable])
            )
        tp, fp = sides
        # Rank by m-estimate, which finds precise rules, and by gain, which finds general ones.
        scores = np.vstack([compute_m_estimate(tp, fp, tp.max() / 20, residuals.counts.unexplained_share), tp - fp])
        best = np.argsort(-scores.round(9), axis=1, kind="stable")[:, : 4 * limit // len(scores)]
        return slots[:, first_indices[sorted(set(best.ravel().tolist()))]].T

    def _compute_match_probabilities(
        self,
        body: GroundedBody,
        predicate: Predicate,
        bound: dict[int, Codes],
        literal_count: int,
        inputs: set[int],
        residuals: Residuals,
        counting: bool = False,
    ) -> Floats:
        """Return `[literal_count, groundings]` probabilities that some fact of `predicate` has the `bound` arguments.

        Each array of `bound` has that shape. `inputs` are the rows of `body.table` that they depend on. With
        `counting`, the result is the expected number of such facts.
        """
        transform: Callable[[Floats], Floats] = np.asarray if counting else _compute_finite_hazards
        shape, examples = (literal_count, body.size), body.examples[body.example_indices]
        if literal_count * body.size * self._facts.get_max_matches(predicate, tuple(bound)) <= _GROUPING_THRESHOLD_ROWS:
            keys = {position: column.ravel() for position, column in bound.items()}
            matches = self._facts.match_facts(predicate, keys, literal_count * body.size, columns=False)
            probabilities = residuals.compute_posteriors(matches, np.tile(examples, literal_count))
            sums = sum_by_group(matches.origins, transform(probabilities), literal_count * body.size).reshape(shape)
        else:
            first_indices, group_indices = group_rows([body.table[row] for row in sorted(inputs)], body.size)
            distinct_keys, groups = _deduplicate_keys(
                {position: column[:, first_indices].ravel() for position, column in bound.items()},
                literal_count * len(first_indices),
            )
            matches = self._facts.match_facts(predicate, *distinct_keys, columns=False)
            sums = (
                sum_by_group(matches.origins, transform(matches.probabilities), distinct_keys[1])[groups]
                .reshape(literal_count, -1)
                .take(group_indices, 1)
            )

        def match_arguments(arguments: Sequence[Codes]) -> Mask:
            """Return the mask of the literals and groundings whose bound arguments equal `arguments`."""
            same = np.ones(shape, dtype=bool)
            for position, column in bound.items():
                same &= column == arguments[position]
            return same

        if predicate == self._target:
            sums -= match_arguments(list(self._examples.table[:, examples])) * transform(
                self._examples.labels[examples]
            )
        holds = np.maximum(sums, 0) if counting else np.clip(np.expm1(-sums) / -_MAX_PROBABILITY, 0, 1)
        for negated, arguments in self._get_used_facts(body, predicate, with_negated=len(bound) == predicate.arity):
            holds[match_arguments(arguments)] = not negated
        return holds

    def _get_bound_arguments(self, body: GroundedBody, literal: Literal) -> dict[int, Codes]:
        """Return, by position, the value in each grounding of each argument of `literal` that is constant or bound."""
        columns: dict[Term, Codes] = dict(zip(body.scope, body.table, strict=True))
        return {
            position: np.full(body.size, self._facts.symbols.find_code(arg), np.int32)
            if isinstance(arg, str)
            else columns[arg]
            for position, arg in enumerate(literal.args)
            if isinstance(arg, str) or arg in columns
        }

    def _get_used_facts(
        self, body: GroundedBody, predicate: Predicate, with_negated: bool
    ) -> list[tuple[bool, list[Codes]]]:
        """Return `(negated, argument columns)` for each literal of `body` on `predicate`, unless that is certain."""
        if predicate not in body.uses:
            literals = () if self._facts.is_certain(predicate) else body.literals
            matching_literals = [literal for literal in literals if literal.predicate == predicate]
            body.uses[predicate] = [
                (literal.negated, list(self._get_bound_arguments(body, literal).values()))
                for literal in matching_literals
            ]
        return [(negated, arguments) for negated, arguments in body.uses[predicate] if with_negated or not negated]

    def _draw_sample_scales(self, rows: Floats, examples: Rows, residuals: Residuals) -> Floats:
        """Sample `examples` so that their `rows` fit `max_rows`, and return their weights: 0 if omitted.

        Examples predicted below their label are often rare, so they form a separate stratum.
        """
        if rows.sum() <= self._max_rows:
            return np.ones(len(rows))
        generator, scales = np.random.default_rng(self._generator.getrandbits(64)), np.zeros(len(rows))
        is_underpredicted = residuals.gaps[examples] > EPSILON
        for stratum in (is_underpredicted, ~is_underpredicted):
            row_budget = max(self._max_rows / 2, self._max_rows - rows[~stratum].sum())
            order = generator.permutation(np.flatnonzero(stratum & (rows > 0)))
            sampled = order[: max(1, rows[order].cumsum().searchsorted(row_budget, side="right"))]
            scales[sampled] = len(order) / max(1, len(sampled))
        return scales


def _compute_finite_hazards(probabilities: Floats) -> Floats:
    """Return `-log(1 - probabilities)`, finite even at 1 so that an example's term can be subtracted from a sum."""
    return -np.log1p(-np.minimum(probabilities, _MAX_PROBABILITY))


def _find_marked_positions(mode: Mode, mark: str) -> list[int]:
    """Return the argument positions at which `mode` has `mark`."""
    return [position for position, argument_mark in enumerate(mode.argument_modes) if argument_mark == mark]


def _deduplicate_keys(bound: dict[int, Codes], count: int) -> tuple[tuple[dict[int, Codes], int], Rows]:
    """Return the distinct rows of the `count` rows of `bound` with their number, and each row's index among them."""
    first_indices, groups = group_rows(list(bound.values()), count)
    return ({position: column[first_indices] for position, column in bound.items()}, len(first_indices)), groups
