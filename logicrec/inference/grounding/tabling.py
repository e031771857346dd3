"""Goal-directed grounding by tabled resolution, for programs without structures, libraries or control constructs.

Unlike the set-at-a-time engine, it reaches only the atoms that the queries and the evidence need, and it handles
annotated disjunctions and uncertain recursion. Each call pattern is solved once. A task stack replaces recursion, and
a caller resumes only after the tasks of its callee, so a negation sees a complete table in a stratified program.
Anything else, including a run-time error, raises `UnsupportedProgramError`, and is left to ProbLog.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from problog.logic import Term as ProbLogTerm

from logicrec.common.deadline import Deadline
from logicrec.common.errors import LimitError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.circuits.formula import (
    ChoiceOutcome,
    Gate,
    GroundProgram,
    Outcome,
    Query,
    iterate_components,
    negate_key,
)
from logicrec.inference.errors import InferenceTimeoutError, UnsupportedProgramError
from logicrec.inference.grounding.arithmetic import ORDERINGS
from logicrec.inference.grounding.clause_patterns import (
    ClausePattern,
    Environment,
    GoalPattern,
    to_number,
    unify_arguments,
)
from logicrec.inference.grounding.program_analysis import QUERY
from logicrec.logic.constants import FLOAT_DECIMALS, encode_number
from logicrec.logic.parsing import QUERY_PREDICATES
from logicrec.logic.terms import INFIX_GOALS, GeneralClause, Literal, Predicate, Rule

MAX_TABLE_ENTRIES = 1_500_000
"""The maximum number of calls, ground atoms and proofs."""
_STEPS_BETWEEN_CHECKS = 1024
_PRINTS_UNCHANGED = re.compile(r"[a-z]\w*|-?[0-9]+|'(?:[^'\\]|\\.)*'")
_BUILT_INS = {Predicate(name, 2) for name in INFIX_GOALS} | {Predicate(name, 0) for name in ("true", "fail", "false")}
_BETWEEN = Predicate("between", 3)
_Arguments = tuple[Any, ...]


@dataclass(slots=True, eq=False)
class _AnswerTable:
    """The answers of one call pattern, each with its formula key, and the derivations that wait for more."""

    answers: dict[_Arguments, int] = field(default_factory=dict)
    consumers: list["_Derivation"] = field(default_factory=list)
    negators: list["_AnswerTable"] = field(default_factory=list)


class _Derivation(NamedTuple):
    """A partial proof of one head of `clause`, for `table`. `keys` are the uncertain literals before `position`."""

    table: _AnswerTable
    clause: ClausePattern
    head_index: int
    position: int
    environment: Environment
    keys: tuple[int, ...]


def format_answer(atom: Literal) -> str:
    """Return `atom` as ProbLog prints it."""
    if all(_PRINTS_UNCHANGED.fullmatch(str(arg)) for arg in atom.args):
        return str(atom)
    return str(ProbLogTerm.from_string(str(atom)))


def ground_by_tabling(kb: KnowledgeBase, deadline: Deadline) -> GroundProgram:
    """Return the ground program of the queries and the evidence of `kb`.

    Raises:
        UnsupportedProgramError: If the program needs ProbLog's grounder.
        LimitError: If grounding exceeds `MAX_TABLE_ENTRIES`, or `deadline` expires.
    """
    if not all(clause.defines for clause in kb.general) or not QUERY_PREDICATES.isdisjoint(kb.relations):
        raise UnsupportedProgramError("directives and stored queries require ProbLog")
    grounder = _TabledGrounder(kb, deadline)
    queries: dict[str, Query] = {}
    evidence = []
    for clause in kb.general:
        if clause.defines.isdisjoint(QUERY_PREDICATES):
            continue
        pattern = ClausePattern(clause)
        goal = pattern.heads[0]
        for environment in grounder.solve_body(pattern):
            args, answers = goal.bind_arguments(environment), grounder.solve_goal(goal, environment)
            if None in args and (goal.is_negated or QUERY not in clause.defines):
                raise UnsupportedProgramError(f"{clause.text} is not ground")
            for answer in answers if None in args else [args]:
                key = negate_key(answers.get(answer)) if goal.is_negated else answers.get(answer)
                if QUERY in clause.defines:
                    text = format_answer(Literal(goal.predicate.name, answer, goal.is_negated))  # type: ignore[arg-type]
                    queries[text] = Query(text, list(map(str, answer)), key)
                else:
                    evidence.append(key)
    return GroundProgram(grounder.build_nodes(), grounder.choices, list(queries.values()), evidence).drop_unreachable()


class _ClauseIndex:
    """The facts and the clause heads of one predicate, indexed by each set of bound positions on first use."""

    def __init__(self, facts: list[tuple[_Arguments, float]], heads: list[tuple[ClausePattern, int]]) -> None:
        self.facts, self.heads = facts, heads
        self._indices: dict[tuple[int, ...], dict[_Arguments | None, list[int]]] = {}

    def find_candidates(self, args: Environment) -> list[int]:
        """Return the indices, in `facts` and then `heads`, of the matching facts and the heads that may match."""
        positions = tuple([position for position, arg in enumerate(args) if arg is not None])
        if positions not in self._indices:
            self._indices[positions] = defaultdict(list)
            rows = [row for row, _ in self.facts] + [clause.heads[head].args for clause, head in self.heads]
            for number, row in enumerate(rows):
                key = tuple([row[position] for position in positions])
                self._indices[positions][None if int in map(type, key) else key].append(number)
        index = self._indices[positions]
        return sorted(index.get(tuple([args[position] for position in positions]), []) + index.get(None, []))


class _TabledGrounder:
    """The tables of all calls so far, and the formula that their proofs form."""

    def __init__(self, kb: KnowledgeBase, deadline: Deadline) -> None:
        self._kb, self._deadline = kb, deadline
        self._clauses: defaultdict[Predicate, list[Rule | GeneralClause]] = defaultdict(list)
        for rule in kb.rules:
            self._clauses[rule.head.predicate].append(rule)
        for clause in kb.general:
            for predicate in clause.defines:
                self._clauses[predicate].append(clause)
        self._patterns: dict[int, ClausePattern] = {}
        self._indices: dict[Predicate, _ClauseIndex] = {}
        self._tables: dict[tuple[Predicate, Environment], _AnswerTable] = {}
        self._tasks: list[tuple[Callable[[Any], None], Any]] = []
        self._keys: dict[object, int] = {}  # The key of each ground atom, outcome and conjunction.
        self._nodes: dict[int, ChoiceOutcome | Gate] = {}
        self._proofs: dict[int, dict[int, None]] = {}  # The children of each ground atom; 0 if it is certain.
        self._choice_indices: dict[object, int] = {}
        self.choices: list[list[Outcome]] = []
        self._step_count = 0

    def solve_body(self, clause: ClausePattern) -> list[Environment]:
        """Return the solutions of the body of the query or evidence `clause`, which must be certain."""
        table = _AnswerTable()
        self._tasks.append((self._advance_derivation, _Derivation(table, clause, -1, 0, clause.empty_environment, ())))
        self._run_tasks()
        return list(table.answers)

    def solve_goal(self, goal: GoalPattern, environment: Environment) -> dict[_Arguments, int]:
        """Return the answers of `goal`, without its negation, and the key of each."""
        table = self._call_goal(goal, environment)
        self._run_tasks()
        return table.answers

    def build_nodes(self) -> dict[int, ChoiceOutcome | Gate]:
        """Return the formula of all proofs so far, or raise `UnsupportedProgramError` if it is not stratified."""
        negated = [table for table in self._tables.values() if table.negators]
        for cycle in map(set, iterate_components(negated, lambda t: [*t.negators, *(c.table for c in t.consumers)])):
            if any(not cycle.isdisjoint(table.negators) for table in cycle):
                raise UnsupportedProgramError("the calls have a cycle through a negation")
        atoms = {key: Gate(True, ()) if 0 in p else Gate(False, tuple(p)) for key, p in self._proofs.items()}
        return self._nodes | atoms

    def _run_tasks(self) -> None:
        while self._tasks:
            method, argument = self._tasks.pop()
            method(argument)
            self._step_count += 1
            if not self._step_count % _STEPS_BETWEEN_CHECKS:
                if self._deadline.has_expired:
                    raise InferenceTimeoutError("time ran out while grounding the program")
                if len(self._tables) + len(self._keys) + len(self._tasks) > MAX_TABLE_ENTRIES:
                    raise LimitError(f"grounding needs more than {MAX_TABLE_ENTRIES:,} calls, atoms and proofs")

    def _get_index(self, predicate: Predicate) -> _ClauseIndex:
        """Return the facts and clauses of `predicate`, which are decoded on first use."""
        if predicate not in self._indices:
            relation, facts, heads = self._kb.relations.get(predicate), [], []
            if predicate in QUERY_PREDICATES or (relation is None and predicate not in self._clauses):
                raise UnsupportedProgramError(f"{predicate} is a built-in, or has no clauses")
            if relation is not None:
                columns = map(self._kb.symbols.to_constants, relation.columns)
                facts = [(row[1:], row[0]) for row in zip(relation.weights.tolist(), *columns, strict=True)]
            for clause in self._clauses.get(predicate, ()):
                pattern = self._patterns[id(clause)] = self._patterns.get(id(clause)) or ClausePattern(clause)
                heads += [(pattern, index) for index, head in enumerate(pattern.heads) if head.predicate == predicate]
            self._indices[predicate] = _ClauseIndex(facts, heads)
        return self._indices[predicate]

    def _call_goal(self, goal: GoalPattern, environment: Environment) -> _AnswerTable:
        """Return the table of `goal`. For a new table, add its facts and push a task for each of its clauses."""
        predicate, args = goal.predicate, goal.bind_arguments(environment)
        if None in args and len({p for p, arg in zip(goal.args, args, strict=True) if arg is None}) < args.count(None):
            raise UnsupportedProgramError(f"a call of {predicate} repeats an unbound variable")
        table = self._tables.get((predicate, args))
        if table is None:
            table = self._tables[predicate, args] = _AnswerTable()
            index, tasks = self._get_index(predicate), []
            for number in index.find_candidates(args):
                if number < len(index.facts):
                    row, probability = index.facts[number]
                    proof = (
                        0
                        if probability == 1
                        else self._add_outcome((predicate, number), 0, probability, predicate, row)
                    )
                    self._add_proof(table, predicate, row, proof)
                    continue
                clause, head_index = index.heads[number - len(index.facts)]
                start = unify_arguments(clause.heads[head_index].args, args, clause.empty_environment)
                if start is not None:
                    tasks.append((self._advance_derivation, _Derivation(table, clause, head_index, 0, start, ())))
            self._tasks += reversed(tasks)
        return table

    def _advance_derivation(self, derivation: _Derivation) -> None:
        """Solve the next goal of `derivation`, or record it as a proof if no goal is left."""
        table, clause, head_index, position, environment, keys = derivation
        if position == len(clause.body):
            return self._finish_derivation(derivation)
        goal = clause.body[position]
        if goal.predicate in _BUILT_INS or goal.predicate == _BETWEEN:
            solutions = _solve_built_in(goal, environment)
            if goal.is_negated:
                if None in goal.bind_arguments(environment):
                    raise UnsupportedProgramError(f"a negated {goal.predicate} has an unbound variable")
                solutions = [] if solutions else [environment]
            for solution in reversed(solutions):
                successor = _Derivation(table, clause, head_index, position + 1, solution, keys)
                self._tasks.append((self._advance_derivation, successor))
        else:
            self._tasks.append((self._negate_answers if goal.is_negated else self._consume_answers, derivation))
            self._call_goal(goal, environment)
        return None

    def _get_callee(self, derivation: _Derivation) -> _AnswerTable:
        goal = derivation.clause.body[derivation.position]
        return self._tables[goal.predicate, goal.bind_arguments(derivation.environment)]

    def _consume_answers(self, derivation: _Derivation) -> None:
        """Resume `derivation` with each answer of its goal, now and whenever the goal's table grows."""
        callee = self._get_callee(derivation)
        callee.consumers.append(derivation)
        for args, key in reversed(callee.answers.items()):
            self._resume_derivation(derivation, args, 0 if 0 in self._proofs[key] else key)

    def _negate_answers(self, derivation: _Derivation) -> None:
        """Resume `derivation` on the condition that no answer of its negated goal holds."""
        clause, callee = derivation.clause, self._get_callee(derivation)
        if any(
            derivation.environment[v] is None
            for v in clause.head_variables.intersection(clause.body[derivation.position].args)
        ):
            raise UnsupportedProgramError("a variable of the head is unbound in a negation")
        callee.negators.append(derivation.table)
        if not any(0 in self._proofs[key] for key in callee.answers.values()):
            keys = (*derivation.keys, *(-key for key in callee.answers.values()))
            self._tasks.append(
                (self._advance_derivation, derivation._replace(position=derivation.position + 1, keys=keys))
            )

    def _resume_derivation(self, derivation: _Derivation, args: _Arguments, key: int) -> None:
        """Push the continuation of `derivation` with the answer `args`, whose `key` is 0 if it is certain."""
        table, clause, head_index, position, environment, keys = derivation
        extended = unify_arguments(clause.body[position].args, args, environment)
        if extended is not None:
            successor = _Derivation(table, clause, head_index, position + 1, extended, (*keys, key) if key else keys)
            self._tasks.append((self._advance_derivation, successor))

    def _finish_derivation(self, derivation: _Derivation) -> None:
        """Record the complete `derivation` as a proof of its head, or as a solution of the body of a query."""
        table, clause, head_index, _, environment, keys = derivation
        if head_index < 0:
            if keys:
                raise UnsupportedProgramError("a query or evidence has an uncertain body")
            table.answers[environment] = 0
            return
        predicate, args = clause.heads[head_index].predicate, clause.heads[head_index].bind_arguments(environment)
        if any(environment[variable] is None for variable in clause.head_variables):
            raise UnsupportedProgramError(f"an answer of {predicate} is not ground")
        # ProbLog's grounder drops a body that ends in a literal and its negation, and with it the clause's choice.
        # Doing the same gives the most probable explanation one probability under both grounders.
        if keys and next((key for key in reversed(keys) if key != keys[-1]), 0) == -keys[-1]:
            return
        if clause.labels[head_index] is not None:
            label = clause.evaluate_label(head_index, environment)
            keys = (*keys, self._add_outcome((clause, environment), head_index, label, predicate, args))
        proof = keys[0] if keys else 0
        if len(keys) > 1:
            proof = self._keys.setdefault(gate := Gate(True, keys), len(self._keys) + 1)
            self._nodes[proof] = gate
        self._add_proof(table, predicate, args, proof)

    def _add_outcome(
        self, instance: object, head_index: int, label: float | str, predicate: Predicate, args: _Arguments
    ) -> int:
        """Return the key of the event that the ground clause `instance` chooses its head `head_index`."""
        choice = self._choice_indices.setdefault(instance, len(self.choices))
        if choice == len(self.choices):
            self.choices.append([])
        key = self._keys.setdefault((choice, head_index), len(self._keys) + 1)
        if key not in self._nodes:
            self._nodes[key] = ChoiceOutcome(choice, len(self.choices[choice]))
            self.choices[choice].append(
                Outcome(label, f"{predicate.name}({','.join(args)})" if args else predicate.name)
            )
        return key

    def _add_proof(self, table: _AnswerTable, predicate: Predicate, args: _Arguments, proof: int) -> None:
        """Add `proof` to a ground atom, and pass the atom to the consumers of `table` if it is a new answer."""
        key = self._keys.setdefault((predicate, args), len(self._keys) + 1)
        proofs = self._proofs.setdefault(key, {})
        proofs[proof] = None
        if args not in table.answers:
            if table.negators:
                raise UnsupportedProgramError(f"{predicate} is called in a cycle through a negation")
            table.answers[args] = key
            for consumer in table.consumers:
                self._resume_derivation(consumer, args, 0 if 0 in proofs else key)


def _solve_built_in(goal: GoalPattern, environment: Environment) -> list[Environment]:
    """Return the extensions of `environment` that satisfy the built-in `goal`, without its negation."""
    name, args = goal.predicate.name, goal.bind_arguments(environment)
    candidates: Iterable[Environment]
    if name in ORDERINGS:
        return [environment] if ORDERINGS[name](*(operand(environment) for operand in goal.operands)) else []
    if not args:
        return [environment] if name == "true" else []
    if name == "is":
        candidates = [(encode_number(round(goal.operands[0](environment), FLOAT_DECIMALS)),)]
    elif name == "between":
        low, high, value = to_number(args[0]), to_number(args[1]), to_number(args[2] or "0")
        if args[2] is not None:
            low, high = max(low, value), min(high, value)
        if {type(low), type(high), type(value)} != {int} or high - low > MAX_TABLE_ENTRIES:
            raise UnsupportedProgramError("between/3 needs a small range of integers")
        candidates = ((None, None, str(number)) for number in range(low, high + 1))
    elif None not in args:
        return [environment] if (args[0] == args[1]) == (name in ("=", "==")) else []
    elif name == "=" and any(args):
        candidates = [args[::-1]]
    else:
        raise UnsupportedProgramError(f"{name} has an unbound variable")
    solutions = (unify_arguments(goal.args, values, environment) for values in candidates)
    return [solution for solution in solutions if solution is not None]
