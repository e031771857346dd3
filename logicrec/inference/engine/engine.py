"""Exact inference for many examples at a time, with a fallback to ProbLog for unsupported programs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.deadline import Deadline
from logicrec.common.errors import LimitError
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column
from logicrec.inference.counting.lineage import EventCondition
from logicrec.inference.counting.solver import compute_costs
from logicrec.inference.engine.recursion import predict_recursively
from logicrec.inference.errors import RowLimitError, UnsupportedProgramError
from logicrec.inference.grounding.arithmetic import ArithmeticEvaluationError
from logicrec.inference.grounding.bindings import AnswerTable, Bindings, make_relation
from logicrec.inference.grounding.database import Database
from logicrec.inference.grounding.derivation import compute_fixpoint, derive_table
from logicrec.inference.grounding.grounder import BodyGrounder, get_bound_positions, is_flat
from logicrec.inference.grounding.rule_lineage import Lineage, build_lineage, solve_lineages
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.problog import fallback
from logicrec.logic.terms import Literal, Predicate, Rule


class Engine(Database):
    """Evaluates rule bodies and theories over a knowledge base.

    Args:
        kb: The knowledge base. Its clauses must not change while the engine is in use.
        extra: Relations that replace the stored facts of their predicates. The mapping may be lazy: only predicates
            that are read are looked up.
        budget: The time limit in seconds for the model counting of one call, or for one run of ProbLog.
        keep_impossible: Whether to keep answers of probability 0, as ProbLog's output does.
    """

    def relation(self, predicate: Predicate) -> Relation:
        """Return the stored facts of `predicate` if it has no clauses, with any duplicates; otherwise its `answers`."""
        if not self.program.has_clauses(predicate) and (facts := self.get_facts(predicate)) is not None:
            return facts
        return self.answers(predicate)

    def answers(self, predicate: Predicate) -> Relation:
        """Return the distinct ground answers of `predicate` with their marginal probabilities, given the evidence.

        Raises:
            LimitError: If inference exceeds a limit of time or size.
        """
        table = self.get_table(predicate)
        if table is not None and table.events is None:
            return table.rows
        if table is not None and table.events is not None and not self.is_affected_by_evidence([predicate]):
            with suppress(UnsupportedProgramError):
                costs = compute_costs(EventCondition(table.events, np.arange(len(table.rows))), Deadline(self.budget))
                return Relation(table.rows.columns, np.exp(-costs))
        return fallback.compute_answers(self, predicate)

    def ground(self, body: Sequence[Literal], start: Bindings | None = None) -> Bindings:
        """Return each grounding of `body` once. Facts of probability 0 produce no groundings.

        Args:
            body: A conjunction of literals.
            start: Initial bindings. Each grounding extends one of its rows, whose index is in the result's `origin`.

        Raises:
            UnsupportedProgramError: If a built-in needs a variable that is unbound.
            RowLimitError: If a join exceeds the row limit.
        """
        start = Bindings.from_columns({}) if start is None else start
        return BodyGrounder(self, ValueCodec(self.symbols, start.uninterned_constants)).ground_body(body, start)

    def probabilities(self, rules: Sequence[Rule], examples: Sequence[Column], recursive: bool = False) -> Floats:
        """Return the exact probability that a theory predicts each example. Observed facts are not predictions.

        Args:
            rules: The theory: rules and vetoes of one target predicate.
            examples: One column of constants for each argument of the target.
            recursive: Whether a body literal of the target reads the theory's predictions. By default it reads the
                observed facts, except the example being scored.

        Raises:
            LimitError: If inference exceeds a limit of time or size.
        """
        return self.predict_examples(rules, examples, ValueCodec(self.symbols), recursive)

    def predict_examples(
        self, rules: Sequence[Rule], examples: Sequence[Column], codec: ValueCodec, recursive: bool
    ) -> Floats:
        """Return the result of `probabilities` for `examples` that may hold temporary codes of `codec`."""
        example_count = len(examples[0]) if len(examples) else 1
        body_predicates = {literal.predicate for rule in rules for literal in rule.body}
        try:
            if self.is_affected_by_evidence(body_predicates):
                raise UnsupportedProgramError("conditioning on evidence requires ProbLog")
            if recursive and rules and rules[0].head.predicate in body_predicates:
                return predict_recursively(self, rules, examples, example_count, codec)
            return self._predict_in_batches(rules, examples, example_count, codec, Deadline(self.budget))
        except UnsupportedProgramError:
            return fallback.predict_examples(self, rules, examples, example_count, codec, recursive)

    def _predict_in_batches(
        self,
        rules: Sequence[Rule],
        examples: Sequence[Column],
        example_count: int,
        codec: ValueCodec,
        deadline: Deadline,
    ) -> Floats:
        """Return the theory's probabilities without ProbLog, halving `examples` whenever the row limit is exceeded."""
        try:
            lineages = [build_lineage(self, codec, rule, examples, example_count) for rule in rules]
            return solve_lineages(lineages, example_count, deadline).probabilities
        except RowLimitError:
            if example_count < 2 or deadline.has_expired:
                raise
        halves = [
            [column[half] for column in examples]
            for half in (slice(example_count // 2), slice(example_count // 2, None))
        ]
        return np.concatenate([self._predict_in_batches(rules, half, len(half[0]), codec, deadline) for half in halves])

    def lineage(self, rule: Rule, examples: Sequence[Column]) -> Lineage:
        """Return the ground instances of `rule` for the columns `examples`, for any number of calls of `combine`."""
        return build_lineage(self, ValueCodec(self.symbols), rule, examples, len(examples[0]) if len(examples) else 1)

    def combine(self, lineages: Sequence[Lineage]) -> Floats:
        """Return the probability of each example under one or more results of `lineage` on the same examples.

        Unlike `probabilities`, this ignores evidence and does not fall back to ProbLog.

        Raises:
            UnsupportedProgramError: If the proofs combine answers of ProbLog whose joint distribution is unknown.
            LimitError: If inference exceeds a limit of time or size.
        """
        return solve_lineages(lineages, len(lineages[0].multiplicities), Deadline(self.budget)).probabilities

    def get_table(self, predicate: Predicate) -> AnswerTable | None:
        """Return all answers of `predicate`, derived on first use, or `None` if it needs bound arguments."""
        if predicate in self._tables:
            return self._tables[predicate]
        if not self.program.has_clauses(predicate):
            if (facts := self.get_facts(predicate)) is not None:
                return AnswerTable.from_facts(facts, self.keep_impossible)
            no_rows = make_relation((np.empty(0, dtype=np.int32),) * predicate.arity, 0)
            return None if self.program.may_be_provided(predicate) else AnswerTable(no_rows)
        base = self._base if self.shares_tables and self._base and self._base.program.has_clauses(predicate) else None
        if base and not any(other in self._extra for other in self.dependencies([predicate])):
            return base.get_table(predicate)
        try:
            self._tables.update(self._derive_tables(predicate))
        except RecursionError:
            raise LimitError(
                f"the rules that {predicate} depends on are nested too deeply for the recursion limit"
            ) from None
        return self._tables[predicate]

    def call_goal(self, goal: Literal, inputs: Bindings, codec: ValueCodec) -> AnswerTable:
        """Return the answers of `goal` for the distinct bindings `inputs`, with one column for each variable."""
        predicate, grounder = goal.predicate, BodyGrounder(self, codec)
        rules = self.program.rules.get(predicate)
        is_plain = not self.program.requires_problog(predicate) and predicate not in self.program.find_descendants(
            predicate
        )
        # Separate calls would not share their probabilistic choices, so only certain predicates are derived here.
        if rules and is_plain and is_flat(goal) and self.is_certain(predicate):
            bound_positions = get_bound_positions(goal, inputs)
            arguments = {
                p: np.broadcast_to(grounder.get_column(goal.args[p], inputs), len(inputs)) for p in bound_positions
            }
            with suppress(UnsupportedProgramError):
                rows = derive_table(self, rules, self._get_fact_table(predicate), codec, arguments).rows
                answers = grounder.unify_terms(goal.args, rows.columns, len(rows))
                return AnswerTable(make_relation(tuple(answers.columns.values()), len(answers)))
        return fallback.call_goal(self, goal, inputs, codec)

    def _get_fact_table(self, predicate: Predicate) -> AnswerTable | None:
        """Return the stored facts of `predicate` as an answer table, or `None` if it has none."""
        facts = self.get_facts(predicate)
        return None if facts is None else AnswerTable.from_facts(facts, self.keep_impossible)

    def _derive_tables(self, predicate: Predicate) -> Mapping[Predicate, AnswerTable | None]:
        """Return the tables of `predicate` and its recursive cycle, with `None` if it needs bound arguments."""
        if self.program.requires_problog(predicate):
            return {predicate: fallback.derive_table(self, predicate)}
        cycle, codec = self.program.find_cycle(predicate), ValueCodec(self.symbols)
        if any(other in self.program.general for other in cycle) or (cycle and not self.is_certain(predicate)):
            return {predicate: fallback.derive_table(self, predicate)}
        try:
            if cycle:
                rules = [rule for other in cycle for rule in self.program.rules[other]]
                facts = {other: self._get_fact_table(other) for other in cycle}
                return compute_fixpoint(self, rules, facts, self.symbols, Deadline(self.budget))
            table = derive_table(self, self.program.rules[predicate], self._get_fact_table(predicate), codec)
            return {predicate: table.intern_constants(codec)}
        except (UnsupportedProgramError, ArithmeticEvaluationError):  # A call with bound arguments may succeed.
            return {predicate: None}
        except RowLimitError:
            if cycle or not self.is_certain(predicate):
                raise
            return {predicate: None}
