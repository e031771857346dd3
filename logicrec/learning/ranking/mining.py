"""Mining of rules with constants. Two sparse products count each pair of a user condition and an item condition."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, diags_array, eye_array, hstack
from scipy.special import xlogy

from logicrec.common.arrays import Array
from logicrec.common.deadline import Deadline
from logicrec.common.placeholders import is_placeholder
from logicrec.common.progress import log
from logicrec.inference.engine import Engine
from logicrec.inference.errors import RowLimitError
from logicrec.inference.grounding.bindings import Bindings
from logicrec.learning.ranking.examples import build_prefix_queries, count_from_end
from logicrec.learning.ranking.grammar_symbols import build_literal
from logicrec.learning.ranking.search_space import SearchSpace, SlotCondition, fill_condition
from logicrec.learning.ranking.template import ITEM, USER, RuleTemplate
from logicrec.logic.constants import decode_constant
from logicrec.logic.terms import Literal, Term, Var
from logicrec.relations.family import STORED_FACTS
from logicrec.relations.registry import RelationRegistry, build_user_relation

MIN_USERS = 5
_MAX_EVENTS, _MAX_HISTORY_ROWS = 20_000, 400_000
_MAX_ITEMS, _MAX_NEGATED_VALUES = 2_000, 30
_MIN_LIFT, _MARGIN, _VETO_VARIANCE_FACTOR = 1.2, 3.0, 3.0
_FULL_STRICTNESS_USERS = 30
"""With fewer users, as in a hand-written example, no rule could reach the thresholds, so they shrink in proportion."""


class GroundCondition(NamedTuple):
    """A condition with `constants` in its slots. If `condition` is None, it selects the one item in `constants`."""

    condition: SlotCondition | None
    constants: tuple[str, ...]
    negated: bool = False


@dataclass
class ConditionMatrix:
    """The number of groundings of each ground condition (columns) for each event or item (rows)."""

    counts: csr_array
    parts: Sequence[tuple[SlotCondition | None, Array, bool]]
    """For each block of columns: its condition, the slot constants of each column, and whether it is negated."""

    def get_condition(self, column: int, registry: RelationRegistry) -> GroundCondition:
        """Return the ground condition of `column`."""
        for condition, codes, negated in self.parts:
            if column < len(codes):
                return GroundCondition(condition, tuple(registry.catalog.symbols.to_constants(codes[column])), negated)
            column -= len(codes)
        raise IndexError(column)


def compute_log_likelihood_ratio(observed: Any, expected: Any) -> Any:
    """Return the Poisson log likelihood ratio of `observed` against `expected`; 0 where the lift is too small."""
    return np.where(observed > _MIN_LIFT * expected, xlogy(observed, observed / expected) - observed + expected, 0.0)


def _compute_relative_variance(rate: Any, share: Any, factor: float = 1.0) -> Any:
    """Return the variance of a cell of a 2x2 table with the margins `rate` and `share`, relative to a Poisson
    count's.
    """
    return np.clip(factor * (1 - rate) * (1 - share), 0.25, 1.0)


class RuleMiner:
    """Finds rules and vetoes with constants in the ratings of `registry`, which is that of an inner split.

    `reads_target_history` allows conditions on the user's ratings in the target domain.
    """

    def __init__(
        self,
        space: SearchSpace,
        registry: RelationRegistry,
        reads_target_history: bool,
        rng: np.random.Generator,
        deadline: Deadline,
    ) -> None:
        self.deadline = deadline
        self.space, self.registry, self.catalog = space, registry, registry.catalog
        self.domain = self.catalog.domains[space.target.name]
        self.strictness = min(1.0, int(np.count_nonzero(self.domain.histories.lengths)) / _FULL_STRICTNESS_USERS)
        self.min_users = max(2, round(MIN_USERS * self.strictness), registry.min_support)
        target_domains = (self.domain.name,)
        conditions = [
            c
            for c in space.enumerate_conditions(USER, deadline)
            if reads_target_history or c.steps[0][0].domains != target_domains
        ]
        self.rows = self._sample_events(rng) if conditions else np.zeros(0, np.int64)
        self.queries = build_prefix_queries(self.catalog, self.domain, self.domain.histories, self.rows)
        self.history_positions = self.rows - self.domain.histories.offsets[self.queries.users]
        self.user_conditions = self._count_user_conditions(conditions)
        self.item_conditions = self._count_item_conditions()
        self.user_matches = csc_array(self.user_conditions.counts.sign())
        self.item_matches = csc_array(self.item_conditions.counts.sign()[self.domain.histories.items[self.rows]])

    def _sample_events(self, rng: np.random.Generator) -> Array:
        """Return the rows of each user's latest ratings, equally many per user, since one user's ratings are
        correlated.
        """
        histories = self.domain.histories
        events_per_user = max(3, _MAX_EVENTS // max(1, int(np.count_nonzero(histories.lengths))))
        rows = np.flatnonzero(count_from_end(histories, np.ones(len(histories.items), bool)) <= events_per_user)
        rows = rng.permutation(rows)[:_MAX_EVENTS]
        lengths = sum(
            domain.histories.lengths[histories.history_indices[rows]] for domain in self.catalog.domains.values()
        )
        return np.sort(rows[np.cumsum(lengths) <= _MAX_HISTORY_ROWS])

    def _count_user_conditions(self, conditions: Sequence[SlotCondition]) -> ConditionMatrix:
        """Count the groundings of `conditions` for each sampled event, for the constants with enough events."""
        read_facts, query_indices = self.registry.make_fact_reader(self.queries), np.arange(len(self.queries))
        blocks, parts = [csr_array((len(query_indices), 0))], []
        for condition in conditions:
            if self.deadline.has_expired:
                break
            first, *rest = condition.build_literals()
            facts = build_user_relation(
                read_facts(first.predicate, first.args.index(USER)), query_indices, first.args.index(USER)
            )
            start = Bindings.from_columns(dict(zip(first.variables, facts.columns, strict=True)))
            counts, codes = _count_groundings(self.registry.engine, rest, start, USER, condition, len(query_indices))
            frequent = np.flatnonzero(np.bincount(counts.indices, minlength=len(codes)) >= self.min_users)
            blocks.append(counts[:, frequent])
            parts.append((condition, codes[frequent], False))
            is_test = (
                not rest
                and not condition.steps[0][0].read_user_facts
                and len(first.variables) == 1 + len(condition.slots)
            )
            if self.space.allows_negation and is_test and 0 < len(frequent) <= _MAX_NEGATED_VALUES:
                blocks.append(csr_array(blocks[-1].toarray() == 0, dtype=np.float64))
                parts.append((condition, codes[frequent], True))
        return ConditionMatrix(csr_array(hstack(blocks)), parts)

    def _count_item_conditions(self) -> ConditionMatrix:
        """Count the groundings of the selective item conditions for each item, followed by a column for each single
        item.
        """
        codes = self.domain.items.codes
        blocks, parts = [], list[tuple[SlotCondition | None, Array, bool]]()
        for condition in self.space.enumerate_conditions(ITEM, self.deadline) if len(self.rows) else ():
            if self.deadline.has_expired:
                break
            start = Bindings.from_columns({ITEM: codes, USER: np.arange(len(codes))})
            counts, values = _count_groundings(
                self.registry.engine, condition.build_literals(), start, USER, condition, len(codes)
            )
            sizes = np.bincount(counts.indices, minlength=len(values))
            selective = np.flatnonzero((sizes <= _MAX_ITEMS) & (sizes > 1))
            blocks.append(counts[:, selective])
            parts.append((condition, values[selective], False))
        return ConditionMatrix(
            csr_array(hstack([*blocks, eye_array(len(codes))])), [*parts, (None, codes[:, None], False)]
        )

    def mine_rules(self, max_count: int) -> list[RuleTemplate]:
        """Return up to `max_count` rules under which likes are more frequent than item popularity predicts."""
        liked = self.catalog.is_liked(self.domain.histories)[self.rows]
        return list(self._select_pairs(liked, liked * 1.0, max_count, is_veto=False)) if liked.any() else []

    def mine_vetoes(self, max_count: int) -> list[RuleTemplate]:
        """Return up to `max_count` vetoes under which dislikes are more frequent than user and item dislike rates
        predict.
        """
        histories = self.domain.histories
        disliked = ~self.catalog.is_liked(histories)
        if not disliked[self.rows].any() or disliked.all():
            return []
        mean = disliked.mean()

        def compute_dislike_odds(groups: Array) -> Array:
            other_dislikes, count = np.bincount(groups, disliked)[groups] - disliked, np.bincount(groups)[groups] - 1
            return ((other_dislikes + 10 * mean) / (count - other_dislikes + 10 * (1 - mean)))[self.rows]

        joint_odds = (
            compute_dislike_odds(histories.history_indices) * compute_dislike_odds(histories.items) * (1 - mean) / mean
        )
        return list(self._select_pairs(disliked[self.rows], joint_odds / (1 + joint_odds), max_count, is_veto=True))

    def _select_pairs(
        self, outcomes: NDArray[np.bool_], weights: Array, max_count: int, is_veto: bool
    ) -> Iterator[RuleTemplate]:
        """Greedily yield the condition pair with the highest likelihood ratio on the events that no earlier pair
        explains.

        `outcomes` marks the events to predict, and `weights` has each event's baseline weight.
        """
        if self.deadline.has_expired:
            return
        outcome_matches = csr_array(diags_array(outcomes * 1.0) @ self.item_matches)
        observed = (csr_array(self.user_matches.T) @ outcome_matches).tocoo()
        is_frequent = observed.data >= self.min_users
        users, items, counts = observed.row[is_frequent], observed.col[is_frequent], observed.data[is_frequent]
        if not len(counts):
            return
        rates = outcome_matches.sum(axis=0) / outcomes.sum()
        if is_veto:
            expected = (csr_array(self.user_matches.T) @ csr_array(diags_array(weights) @ self.item_matches))[
                users, items
            ]
            # Where most raters dislike the item or hold the condition, counts vary far less than Poisson's. The
            # factor allows for the expected rates being rough.
            raters = (csr_array(self.user_matches.T) @ csr_array(self.item_matches))[users, items]
            variances = _compute_relative_variance(
                expected / raters, raters / self.item_matches.sum(axis=0)[items], _VETO_VARIANCE_FACTOR
            )
        else:
            match_counts = (self.user_matches.T @ weights)[users]
            expected = match_counts * rates[items]
            variances = _compute_relative_variance(rates[items], match_counts / outcomes.sum())
        # Among this many pairs, the largest ratio under the null hypothesis is near the log of their number.
        threshold = float(np.log(len(observed.data))) + _MARGIN * self.strictness
        scores = compute_log_likelihood_ratio(counts, expected) / variances
        shortlist = [
            pair_index
            for pair_index in np.argsort(-scores, kind="stable")[: 20 * max_count].tolist()
            if scores[pair_index] >= threshold
        ]
        heap, explained = [(-scores[pair_index], pair_index) for pair_index in shortlist], np.zeros(len(outcomes), bool)
        while heap and max_count and not self.deadline.has_expired:
            pair_index = heapq.heappop(heap)[1]
            events, with_item = _get_nonzero_rows(self.user_matches, users[pair_index]), np.zeros(len(outcomes), bool)
            with_item[_get_nonzero_rows(self.item_matches, items[pair_index])] = True
            events = events[with_item[events]] if is_veto else events[outcomes[events]]
            hits, probabilities = (
                (outcomes & with_item & ~explained)[events],
                weights[events] * (1 if is_veto else rates[items[pair_index]]),
            )
            score = float(compute_log_likelihood_ratio(hits.sum(), probabilities.sum()) / variances[pair_index])
            if score < threshold or (heap and -score > heap[0][0] + 1e-9):
                heap += [(-score, pair_index)] * (score >= threshold)
                heapq.heapify(heap)
                continue
            columns = [users[pair_index]]
            if (second := self._find_second_condition(events, hits)) is not None:
                mask = np.isin(events, _get_nonzero_rows(self.user_matches, second))
                columns, events, hits, probabilities = (
                    [users[pair_index], second],
                    events[mask],
                    hits[mask],
                    probabilities[mask],
                )
                heapq.heappush(heap, (-score, pair_index))
            explained[events[hits]] = True
            if len(np.unique(self.queries.users[events[hits]])) >= self.min_users:
                template = self._build_template(
                    columns, items[pair_index], events, int(hits.sum()), probabilities.sum(), is_veto
                )
                max_count -= template is not None
                yield from [template] if template else []

    def _find_second_condition(self, events: Array, hits: NDArray[np.bool_]) -> int | None:
        """Return the column of a second user condition that significantly raises the rate of `hits` in `events`, or
        None.
        """
        matches = self.user_conditions.counts[events].sign()
        sizes, hit_counts, total = matches.sum(axis=0), matches.T @ (hits * 1.0), hits.sum()
        candidates = np.flatnonzero((hit_counts >= self.min_users) & (sizes < len(events)))
        sizes, hit_counts = sizes[candidates], hit_counts[candidates]
        # A longer history satisfies more conditions, so the expected rates are stratified by history length.
        length_buckets = np.ceil(2 * np.log2(1 + self.history_positions[events])).astype(np.int64)
        rates = np.bincount(length_buckets, hits) / np.maximum(np.bincount(length_buckets), 1)
        expected = (matches.T @ rates[length_buckets])[candidates]
        scores = compute_log_likelihood_ratio(hit_counts, expected) / _compute_relative_variance(
            total / len(events), expected / total
        )
        scores[hit_counts / sizes < 2 * (total - hit_counts) / (len(events) - sizes)] = 0
        return (
            int(candidates[scores.argmax()])
            if len(candidates) and scores.max() >= np.log(len(candidates)) + 2 * _MARGIN
            else None
        )

    def _build_template(
        self, columns: list[int], item_column: int, events: Array, hits: int, expected: float, is_veto: bool
    ) -> RuleTemplate | None:
        """Return the rule for the user conditions `columns` and `item_column`; None if it is too long or
        uninformative.
        """
        item = self.item_conditions.get_condition(item_column, self.registry)
        conditions = [*(self.user_conditions.get_condition(column, self.registry) for column in columns), item]
        body: list[Literal] = []
        powers: dict[Var, float] = {}
        for condition, constants, negated in conditions:
            used_variables = [var for literal in body for var in literal.variables]
            for definition, args in fill_condition(condition, constants, used_variables) if condition else ():
                literal, literal_powers = build_literal(definition, args, [*used_variables, *powers])
                body.append(-literal if negated else literal)
                powers |= literal_powers
        if len(body) > self.space.max_body_length or self._is_uninformative(conditions):
            return None
        groundings = np.prod(self.user_conditions.counts[events][:, columns].toarray(), axis=1).mean()
        if is_veto:
            hazard = np.log((len(events) - expected + 0.5) / (len(events) - hits + 0.5))
        else:
            hazard = (hits - expected) / len(events) / self.item_conditions.counts[:, [item_column]].sum()
        head_item: Term = ITEM if item.condition else item.constants[0]
        return RuleTemplate(
            Literal(self.domain.predicate.name, (USER, head_item), is_veto),
            tuple(body),
            powers,
            float(hazard / groundings),
        )

    def _is_uninformative(self, conditions: list[GroundCondition]) -> bool:
        """Return whether a constant is a placeholder, or the rule is `likes rock => likes rock`, which a shape
        covers.
        """
        *users, item = conditions
        values = [(c.condition.steps[-1][0], c.constants[-1]) for c in conditions if c.condition and c.constants]
        if any(
            (definition.family is STORED_FACTS or definition.is_stored_attribute)
            and is_placeholder(decode_constant(value))
            for definition, value in values
        ):
            return True
        repeated = item.condition and len(users) == 1 and len(values) == 2 and values[0] == values[1]
        return bool(
            repeated and self.space.shapes and users[0].condition and users[0].condition.steps[0][0].family.is_like
        )


def _get_nonzero_rows(matrix: csc_array, column: int) -> Array:
    """Return the row indices of the stored entries in `column` of `matrix`."""
    return matrix.indices[matrix.indptr[column] : matrix.indptr[column + 1]]


def _count_groundings(
    engine: Engine,
    literals: list[Literal],
    start: Bindings,
    row_variable: Var,
    condition: SlotCondition,
    row_count: int,
) -> tuple[csr_array, Array]:
    """Return the groundings of `literals` counted by `row_variable` and by slot constants, and each column's
    constants.
    """
    try:
        bindings = engine.ground(literals, start)
    except RowLimitError:
        log.info(
            "Skipping the conditions %s: they have too many groundings", ", ".join(map(str, condition.build_literals()))
        )
        return csr_array((row_count, 0)), np.zeros((0, len(condition.slots)), np.int32)
    slots = [engine.symbols.to_codes(bindings.columns[slot]) for slot in condition.slots]
    columns = np.zeros(len(bindings), np.int64)
    for codes in slots:
        columns = _factorize_keys(columns * len(engine.symbols) + codes)
    first_rows = np.full(columns.max(initial=-1) + 1, len(bindings))
    np.minimum.at(first_rows, columns, np.arange(len(bindings)))
    values = np.array([codes[first_rows] for codes in slots], np.int32).reshape(len(slots), len(first_rows)).T
    return csr_array(
        (np.ones(len(bindings)), (bindings.columns[row_variable], columns)), (row_count, len(first_rows))
    ), values


def _factorize_keys(keys: Array) -> Array:
    """Return dense indices for the distinct `keys`, by counting if they are small and by sorting otherwise."""
    if keys.max(initial=0) > 8 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
