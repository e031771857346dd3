"""Enumeration of the groundings of a rule body, one join at a time."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from logicrec.common.arrays import Floats, Mask, expand_ranges
from logicrec.common.noisy_or import to_hazard
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column
from logicrec.inference.counting.lineage import Clauses, EventCondition, EventSet
from logicrec.inference.errors import UnsupportedProgramError, check_row_limit
from logicrec.inference.grounding import arithmetic
from logicrec.inference.grounding.bindings import AnswerTable, Bindings
from logicrec.inference.grounding.body_modes import BodyStep, analyze_body, get_truth_value
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.joins import JoinIndex, Rows, group_rows
from logicrec.logic.terms import Compound, Literal, Predicate, Rule, Term, Var, iterate_variables


class AnswerSource(Protocol):
    """Provides the answers of the predicates that a body reads."""

    keep_impossible: bool

    def get_table(self, predicate: Predicate) -> AnswerTable | None:
        """Return all answers of `predicate`, or `None` if it can be evaluated only by `call_goal`."""

    def call_goal(self, goal: Literal, inputs: Bindings, codec: ValueCodec) -> AnswerTable:
        """Return the answers of `goal` for the distinct bindings `inputs`, with one column for each variable."""


def is_flat(literal: Literal) -> bool:
    """Return whether `literal` has no compound arguments, apart from arithmetic expressions."""
    if literal.is_infix and literal.name in arithmetic.ORDERINGS:
        return True
    args = literal.args[:1] if literal.is_infix and literal.name == "is" else literal.args
    return not any(isinstance(arg, Compound) for arg in args)


class BodyGrounder:
    """Grounds rule bodies over `source`. Literals of the predicate of `example` never match the example itself."""

    def __init__(self, source: AnswerSource, codec: ValueCodec, example: Literal | None = None) -> None:
        self._source, self._codec, self._example = source, codec, example

    def ground_body(self, body: Sequence[Literal], start: Bindings, probability: float | Var = 1.0) -> Bindings:
        """Return all groundings of `body` that extend the rows of `start`. `probability` is the rule's label."""
        return self.ground_steps(analyze_body(tuple(body), frozenset(start.columns)), start, probability)

    def ground_steps(self, steps: Sequence[BodyStep], start: Bindings, probability: float | Var = 1.0) -> Bindings:
        """Return all groundings of `steps` that extend the rows of `start`, evaluating the cheapest step first."""
        bindings = Bindings(start.columns, np.arange(len(start)), start.conditions)
        pending = list(steps)
        postponed: list[BodyStep] = []
        # A variable that is used only as the rule's probability label is not rounded.
        is_only_label = isinstance(probability, Var) and sum(probability in step.variables for step in steps) == 1
        unrounded_variable = probability if is_only_label and probability not in start.columns else None
        while pending and len(bindings):
            step = pending[0] if len(pending) == 1 else self._select_next_step(pending, postponed, bindings)
            try:
                bindings = self._apply_step(step, bindings, unrounded_variable)
            except arithmetic.ArithmeticEvaluationError as failure:
                if step is pending[0]:
                    raise arithmetic.ArithmeticEvaluationError(f"{failure.cause}, in {step.literal}") from None
                postponed.append(step)  # An earlier literal may filter out the rows that fail.
            else:
                pending.remove(step)
        if pending:
            empty = {
                var: np.empty(0, np.int32)
                for step in pending
                for var in step.literal.variables
                if var in step.variables
            }
            bindings.columns = empty | bindings.columns
        bindings.uninterned_constants = tuple(self._codec.uninterned_constants)
        return bindings

    def get_column(self, term: Term, bindings: Bindings) -> Column:
        """Return the value of `term` in each row of `bindings`, or in a single row if `term` is a constant."""
        if isinstance(term, str):
            return self._codec.make_constant_column(term)
        if isinstance(term, Compound) or term not in bindings.columns:
            raise UnsupportedProgramError(f"{term} must be a constant or a bound variable")
        return bindings.columns[term]

    def compute_choice_hazards(self, rule: Rule, bindings: Bindings) -> Floats:
        """Return `-log(1 - p)` for each row of `bindings`, where `p` is the probability label of `rule` in that row."""
        if isinstance(rule.probability, Var):
            return to_hazard(
                arithmetic.to_probabilities(self.get_column(rule.probability, bindings), self._codec, rule)
            )
        return np.full(len(bindings), to_hazard(rule.probability))

    def unify_terms(self, terms: Sequence[Term], columns: Sequence[Column], row_count: int) -> Bindings:
        """Unify `terms` with each row of `columns`, and return the bindings of the rows that unify."""
        bindings, tests = Bindings({}, np.arange(row_count)), []
        for term, column in zip(terms, columns, strict=True):
            if isinstance(term, Var) and term not in bindings.columns:
                bindings.columns[term] = column
            else:
                tests.append(self._codec.compare_columns(column, self.get_column(term, bindings)))
        return bindings.take_rows(np.logical_and.reduce(tests)) if tests else bindings

    def find_matching_rows(self, literal: Literal, facts: Relation, bindings: Bindings) -> Rows:
        """Return the rows of `facts` that match the bound arguments of `literal` in any row of `bindings`."""
        order, starts, counts = self._find_ranges(literal, AnswerTable(facts), bindings)
        check_row_limit(int(counts.sum()), f"the join with {literal}")
        rows = expand_ranges(starts, counts)[1]
        return rows if order is None else order[rows]

    def _select_next_step(self, pending: list[BodyStep], postponed: list[BodyStep], bindings: Bindings) -> BodyStep:
        """Return the step of `pending` to evaluate next: a filter whose inputs are bound, else the smallest join."""
        joins = []
        for step in pending:
            literal = step.literal
            if step in postponed and step is not pending[0]:
                continue
            if get_truth_value(literal) is not None:
                return step
            if literal.is_infix and is_flat(literal):
                if self._is_ready(step, bindings):
                    return step
            elif not is_flat(literal) or self._source.get_table(literal.predicate) is None:
                if step is pending[0]:  # A call may rely on all earlier literals.
                    return step
            elif step.variables <= bindings.columns.keys():
                return step
            elif not literal.negated:
                joins.append(step)
        if not joins:
            raise UnsupportedProgramError(f"{pending[0].literal} has an unbound input variable")
        return (
            joins[0] if len(joins) == 1 else min(joins, key=lambda step: self._estimate_fan_out(step.literal, bindings))
        )

    @staticmethod
    def _is_ready(step: BodyStep, bindings: Bindings) -> bool:
        """Return whether `bindings` binds the inputs of the infix literal of `step`."""
        literal = step.literal
        ready = [all(var in bindings.columns for var in iterate_variables([arg])) for arg in literal.args]
        if literal.negated or literal.name not in ("=", "is"):
            return all(ready)
        return ready[1] or (ready[0] and literal.name == "=")

    def _estimate_fan_out(self, literal: Literal, bindings: Bindings) -> float:
        """Return the expected number of output rows for each input row of a join with `literal`."""
        table = self._source.get_table(literal.predicate)
        assert table is not None
        positions = get_bound_positions(literal, bindings)
        if not positions or not len(table.rows):
            return len(table.rows)
        if len(bindings) <= 1000 or all(isinstance(literal.args[p], str) for p in positions):
            return float(self._find_ranges(literal, table, bindings)[2].mean())
        return JoinIndex.from_relation(table.rows, positions).fan_out

    def _apply_step(self, step: BodyStep, bindings: Bindings, unrounded_variable: float | Var | None) -> Bindings:
        """Return `bindings` extended or filtered by `step`. `is` does not round the value of `unrounded_variable`."""
        literal = step.literal
        if (truth := get_truth_value(literal)) is not None:
            return bindings if truth else bindings.take_rows(bindings.origin[:0])
        if literal.is_infix and is_flat(literal):
            return self._apply_infix(literal, bindings, unrounded_variable)
        example_pairs = None
        if self._example is not None and literal.predicate == self._example.predicate:
            example_pairs = tuple(zip(literal.args, self._example.args, strict=True))
        table = self._source.get_table(literal.predicate) if is_flat(literal) else None
        if table is None:
            inputs, _ = project_bindings(bindings, [var for var in literal.variables if var in step.bound_variables])
            table = self._source.call_goal(Literal(literal.name, literal.args), inputs, self._codec)
            literal = Literal(literal.name, literal.variables, literal.negated)
        if literal.negated:
            return self._apply_negation(literal, table, bindings, example_pairs)
        return self._apply_join(literal, table, bindings, example_pairs)

    def _apply_infix(self, literal: Literal, bindings: Bindings, unrounded_variable: float | Var | None) -> Bindings:
        """Return `bindings` filtered by a comparison, or extended by the variable that `is` or `=` binds."""
        left, right = literal.args
        if literal.name in arithmetic.ORDERINGS:
            operands = [arithmetic.evaluate_expression(arg, bindings.columns, self._codec) for arg in literal.args]
            holds = arithmetic.compare_numbers(literal.name, *operands)
        else:
            if literal.name == "is":
                value = arithmetic.evaluate_expression(right, bindings.columns, self._codec)
                if value.dtype.kind != "i" and not (np.abs(value) < np.inf).all():
                    raise UnsupportedProgramError(f"{literal} has a non-finite result")
                value = value if left == unrounded_variable else arithmetic.round_column(value)
            else:
                if isinstance(right, Var) and right not in bindings.columns:
                    left, right = right, left
                value = self.get_column(right, bindings)
            if isinstance(left, Var) and left not in bindings.columns:
                value = value if len(value) == len(bindings) else value.repeat(len(bindings))
                return Bindings(bindings.columns | {left: value}, bindings.origin, bindings.conditions)
            holds = self._codec.compare_columns(self.get_column(left, bindings), value) != literal.name.startswith("\\")
        return _filter_bindings(bindings, holds != literal.negated)

    def _find_ranges(self, literal: Literal, table: AnswerTable, bindings: Bindings) -> tuple[Rows | None, Rows, Rows]:
        """Return a row order of `table`, or `None` for its own, and the start and length of each binding's matches."""
        positions = get_bound_positions(literal, bindings)
        if not positions or not len(table.rows):
            return None, np.zeros(len(bindings), dtype=np.intp), np.full(len(bindings), len(table.rows))
        keys, masks = [], []
        for position in positions:
            key, is_convertible = self._codec.convert_column(
                self.get_column(literal.args[position], bindings), table.rows.columns[position]
            )
            keys.append(key)
            masks += [] if is_convertible is None else [is_convertible]
        index = JoinIndex.from_relation(table.rows, positions)
        starts, counts = index.find_ranges(keys)
        for is_convertible in masks:
            counts = counts * is_convertible
        if len(counts) != len(bindings):
            starts, counts = starts.repeat(len(bindings)), counts.repeat(len(bindings))
        return index.order, starts, counts

    def _apply_join(
        self,
        literal: Literal,
        table: AnswerTable,
        bindings: Bindings,
        example_pairs: Sequence[tuple[Term, Term]] | None,
    ) -> Bindings:
        """Return the join of `bindings` with `table`, except the rows in which all `example_pairs` are equal."""
        order, starts, counts = self._find_ranges(literal, table, bindings)
        if all(isinstance(arg, str) or arg in bindings.columns for arg in literal.args):
            left = counts.nonzero()[0]
            rows = starts[left]
        else:
            check_row_limit(int(counts.sum()), f"the join with {literal}")
            left, rows = expand_ranges(starts, counts)
        rows = rows if order is None else order[rows]
        joined, tests = bindings.take_rows(left), []
        for arg, column in zip(literal.args, table.rows.columns, strict=True):
            if isinstance(arg, Var) and arg not in bindings.columns:
                if arg in joined.columns:
                    tests.append(self._codec.compare_columns(joined.columns[arg], column[rows]))
                else:
                    joined.columns[arg] = column[rows]
        if table.events is not None:
            joined.conditions += (EventCondition(table.events, rows),)
        if example_pairs is not None:
            differs = np.zeros(len(joined), dtype=bool)
            for arg, example_arg in example_pairs:
                differs |= ~self._codec.compare_columns(
                    self.get_column(arg, joined), self.get_column(example_arg, joined)
                )
            tests.append(differs)
        return _filter_bindings(joined, np.logical_and.reduce(tests)) if tests else joined

    def _apply_negation(
        self,
        literal: Literal,
        table: AnswerTable,
        bindings: Bindings,
        example_pairs: Sequence[tuple[Term, Term]] | None,
    ) -> Bindings:
        """Return the rows of `bindings` for which the negated `literal` can hold.

        A row that matches uncertain answers of `table` gets the condition that all of those are false.
        """
        free = [arg for arg in literal.args if isinstance(arg, Var) and arg not in bindings.columns]
        if table.events is None and example_pairs is None and len(set(free)) == len(free):
            return _filter_bindings(bindings, self._find_ranges(literal, table, bindings)[2] == 0)
        if free:
            variables = iterate_variables([*literal.args, *(term for pair in example_pairs or () for term in pair)])
            keys, key_indices = project_bindings(bindings, [var for var in variables if var in bindings.columns])
        else:
            keys = Bindings(bindings.columns, key_indices := np.arange(len(bindings)))
        matches = self._apply_join(literal, table, keys, example_pairs)
        rows, events = np.full(len(keys), -1), table.events
        if events is None:
            rows[matches.origin] = 0
            return _filter_bindings(bindings, rows[key_indices] < 0)
        if not free:
            rows[matches.origin] = matches.conditions[0].rows
        else:
            rows[matches.origin] = matches.origin
            events = EventSet.from_clauses(
                [Clauses(matches.origin, np.full(len(matches), np.inf), matches.conditions)], len(keys)
            )
        conditions = (*bindings.conditions, EventCondition(events, rows[key_indices], negated=True))
        bindings = Bindings(bindings.columns, bindings.origin, conditions)
        assert table.events is not None
        possible = np.ones(len(keys), dtype=bool)
        possible[matches.origin[table.events.costs[0, matches.conditions[0].rows] == 0]] = False
        return _filter_bindings(bindings, possible[key_indices])


def project_bindings(bindings: Bindings, variables: Sequence[Var]) -> tuple[Bindings, Rows]:
    """Return the distinct values of `variables` in `bindings`, and each row's index among them."""
    first_rows, key_indices = group_rows([bindings.columns[var] for var in variables], len(bindings))
    return Bindings(
        {var: bindings.columns[var][first_rows] for var in variables}, np.arange(len(first_rows))
    ), key_indices


def get_bound_positions(literal: Literal, bindings: Bindings) -> tuple[int, ...]:
    """Return the positions of the arguments of `literal` that are constants or are bound in `bindings`."""
    return tuple([p for p, arg in enumerate(literal.args) if isinstance(arg, str) or arg in bindings.columns])


def _filter_bindings(bindings: Bindings, mask: Mask) -> Bindings:
    """Return the rows of `bindings` that `mask` selects. A one-element `mask` applies to all rows."""
    return bindings if mask.all() else bindings.take_rows(mask.nonzero()[0])
