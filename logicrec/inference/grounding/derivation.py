"""Bottom-up evaluation of the predicates that background rules define."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logicrec.common.deadline import Deadline
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column, Symbols
from logicrec.inference.counting.lineage import Clauses, EventCondition, EventSet, reassign_heads
from logicrec.inference.counting.solver import solve_clauses
from logicrec.inference.errors import InferenceTimeoutError, UnsupportedProgramError, check_row_limit
from logicrec.inference.grounding.bindings import AnswerTable, Bindings, make_relation
from logicrec.inference.grounding.body_modes import analyze_body
from logicrec.inference.grounding.grounder import AnswerSource, BodyGrounder
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.joins import group_rows_in_order
from logicrec.logic.terms import Literal, Predicate, Rule, Var


def check_negation_modes(rule: Rule, input_variables: frozenset[Var]) -> None:
    """Raise `UnsupportedProgramError` if a head variable of `rule` is unbound in a negation, given `input_variables`.

    The meaning of such a rule depends on which arguments the caller binds.
    """
    for literal, step in zip(rule.body, analyze_body(rule.body, input_variables), strict=True):
        if literal.negated and (
            free := set(rule.head.variables).intersection(literal.variables) - step.bound_variables
        ):
            raise UnsupportedProgramError(f"{min(map(str, free))} is unbound in {literal}, in {rule}")


def derive_table(
    source: AnswerSource,
    rules: Sequence[Rule],
    facts: AnswerTable | None,
    codec: ValueCodec,
    arguments: dict[int, Column] | None = None,
) -> AnswerTable:
    """Return the answers of a non-recursive predicate from its `rules` and stored `facts`.

    `arguments` maps argument positions to columns, and restricts the rules to those distinct calls. If no proof reads
    an uncertain fact the answers are independent events; otherwise their events keep the proofs as definitions.
    """
    grounder = BodyGrounder(source, codec)
    heads: list[Sequence[Column]] = []
    blocks: list[Clauses] = []
    if facts is not None:
        rows = np.arange(len(facts.rows))
        heads.append(facts.rows.columns)
        blocks.append(
            Clauses(rows, np.full(len(rows), np.inf), (EventCondition(facts.events, rows),) if facts.events else ())
        )
    for rule in rules:
        if rule.head.negated:
            continue
        start = Bindings.from_columns({})
        if arguments:
            count = len(next(iter(arguments.values())))
            start = grounder.unify_terms([rule.head.args[p] for p in arguments], list(arguments.values()), count)
        else:
            check_negation_modes(rule, frozenset())
        groundings = grounder.ground_body(
            rule.body, start, 1.0 if rule.probability in rule.head.args else rule.probability
        )
        if len(groundings):
            heads.append(
                [np.broadcast_to(grounder.get_column(arg, groundings), len(groundings)) for arg in rule.head.args]
            )
            blocks.append(
                Clauses(groundings.origin, grounder.compute_choice_hazards(rule, groundings), groundings.conditions)
            )
    check_row_limit(size := sum(map(len, blocks)), rules[0].head.predicate)
    columns = [codec.concatenate_columns([head[p] for head in heads]) for p in range(len(rules[0].head.args))]
    first_rows, groups = group_rows_in_order(columns, size)
    answers, count = tuple(column[first_rows] for column in columns), len(first_rows)
    blocks = reassign_heads(blocks, groups)
    for rule in rules:
        if rule.head.negated:
            start = grounder.unify_terms(rule.head.args, answers, count)
            groundings = grounder.ground_body(rule.body, start, rule.probability)
            if len(groundings):
                blocks.append(
                    Clauses(
                        start.origin[groundings.origin],
                        grounder.compute_choice_hazards(rule, groundings),
                        groundings.conditions,
                        veto=True,
                    )
                )
    if any(block.conditions for block in blocks):
        return AnswerTable(make_relation(answers, count), EventSet.from_clauses(blocks, count))
    # An answer with a certain veto is dropped, so that a certain predicate never has events.
    keep_impossible = source.keep_impossible and not all(np.isinf(block.hazards).all() for block in blocks)
    return AnswerTable.from_hazards(answers, solve_clauses(blocks, count, Deadline()).net_hazards, keep_impossible)


@dataclass
class _FixpointSource:
    """A table source in which the predicates of one recursive cycle have the answers derived so far."""

    base: AnswerSource
    batches: dict[Predicate, list[Relation]]
    tables: dict[Predicate, AnswerTable]
    keep_impossible: bool = False

    def get_table(self, predicate: Predicate) -> AnswerTable | None:
        """Return the answers of `predicate` derived so far, or its table in `base` if it is outside the cycle."""
        if predicate in self.batches and predicate not in self.tables:
            batches = self.batches[predicate]
            columns = tuple(map(np.concatenate, zip(*(batch.columns for batch in batches), strict=True)))
            self.tables[predicate] = AnswerTable(make_relation(columns, sum(map(len, batches))))
        return self.tables.get(predicate) or self.base.get_table(predicate)

    def call_goal(self, goal: Literal, inputs: Bindings, codec: ValueCodec) -> AnswerTable:
        """Delegate the call of `goal` to `base`."""
        return self.base.call_goal(goal, inputs, codec)


def _make_delta_predicate(predicate: Predicate) -> Predicate:
    """Return the internal predicate that holds the answers of `predicate` that were new in the last iteration."""
    return Predicate(f"new {predicate.name}", predicate.arity)


def compute_fixpoint(
    source: AnswerSource,
    rules: Sequence[Rule],
    facts: dict[Predicate, AnswerTable | None],
    symbols: Symbols,
    deadline: Deadline,
) -> dict[Predicate, AnswerTable]:
    """Return the tables of mutually recursive, certain predicates, by semi-naive evaluation of `rules`.

    `facts` has a key for each predicate of the cycle, with its stored facts or `None`.

    Raises:
        UnsupportedProgramError: If the cycle contains a negation or `is`.
        InferenceTimeoutError: If `deadline` expires.
    """
    base_rules, delta_rules = [], []
    for rule in rules:
        check_negation_modes(rule, frozenset())
        recursive_indices = [index for index, literal in enumerate(rule.body) if literal.predicate in facts]
        has_arithmetic = recursive_indices and any(literal.name == "is" for literal in rule.body)
        if rule.head.negated or has_arithmetic or any(rule.body[index].negated for index in recursive_indices):
            raise UnsupportedProgramError(f"{rule} is recursive and contains a negation or `is`")
        if not recursive_indices:
            base_rules.append(rule)
        for index in recursive_indices:
            delta_literal = Literal(_make_delta_predicate(rule.body[index].predicate).name, rule.body[index].args)
            delta_rules.append(
                Rule(rule.head, (*rule.body[:index], delta_literal, *rule.body[index + 1 :]), rule.probability)
            )
    fixpoint_source = _FixpointSource(source, {predicate: [] for predicate in facts}, {})
    seen: dict[Predicate, set[tuple[int, ...]]] = {predicate: set() for predicate in facts}
    codec, active_rules = ValueCodec(symbols), base_rules
    while True:
        batches = {}
        for predicate, seen_rows in seen.items():
            predicate_rules = [rule for rule in active_rules if rule.head.predicate == predicate]
            table = facts[predicate] if active_rules is base_rules else None
            table = derive_table(fixpoint_source, predicate_rules, table, codec) if predicate_rules else table
            new_rows = []
            if table is not None and len(table.rows):
                codes = [codec.intern_column(codec.encode_column(column)).tolist() for column in table.rows.columns]
                new_rows = [row for row in (zip(*codes, strict=True) if codes else [()]) if row not in seen_rows]
                seen_rows.update(new_rows)
                check_row_limit(len(seen_rows) * 4, f"{predicate}, counted as 4 rows for each answer,")
            columns = np.array(new_rows, dtype=np.int32).reshape(len(new_rows), predicate.arity).T
            batches[predicate] = make_relation(tuple(columns), len(new_rows))
        fixpoint_source.tables = {
            _make_delta_predicate(predicate): AnswerTable(batch) for predicate, batch in batches.items()
        }
        for predicate, batch in batches.items():
            fixpoint_source.batches[predicate].append(batch)
        if not any(map(len, batches.values())):
            return {predicate: table for predicate in facts if (table := fixpoint_source.get_table(predicate))}
        if deadline.has_expired:
            raise InferenceTimeoutError
        active_rules = delta_rules
