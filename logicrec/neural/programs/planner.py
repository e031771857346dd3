"""Query planning: groups the rows of a batch by query shape, and compiles and caches one circuit for each shape."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from logicrec.common.arrays import Indices
from logicrec.common.errors import InputError, format_suggestion
from logicrec.logic.constants import encode_atom
from logicrec.logic.parsing import get_arguments, get_goal_predicate, has_functor
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import Compound, Term, Var, iterate_variables, substitute_variables
from logicrec.neural.programs.clauses import ProgramSource
from logicrec.neural.programs.grounding import CompiledQuery, QueryCompiler
from logicrec.neural.programs.network_calls import ROW, NetworkCall, convert_to_tensor
from logicrec.neural.programs.term_conversion import convert_to_term, find_text_integers

CACHED_QUERIES = 100_000
Query = str | Sequence[str]
Evidence = str | Mapping[str, Any] | None
_PLACEHOLDER = encode_atom("$held")


class ProgramRequest:
    """The queries, evidence and variable bindings of one call, validated and expanded to one value per row."""

    def __init__(self, query: Query, evidence: Evidence, bindings: Mapping[str, Any], dtype: torch.dtype) -> None:
        self.tensors: dict[str, Tensor] = {}
        constants: dict[str, Any] = {}
        for name, value in bindings.items():
            value = _convert_binding(value, dtype)
            (self.tensors if isinstance(value, Tensor) else constants)[name] = value
        truths = {evidence: True} if isinstance(evidence, str) else evidence or {}
        if not isinstance(truths, Mapping):
            raise InputError(f"evidence must be a string or a dict from goals to truth values; got {evidence!r:.60}")
        truths = {
            goal: np.asarray(truth.tolist() if isinstance(truth, Tensor) else truth) for goal, truth in truths.items()
        }
        for goal, truth in truths.items():
            if truth.ndim > 1 or not np.isin(truth, (0, 1)).all():
                raise InputError(f"evidence[{goal!r}] must be a bool or one bool per row; got {truth.tolist()!r:.60}")
        queries = list(map(str, query)) if isinstance(query, list | tuple) else str(query)
        truths = {goal: truth.astype(bool).tolist() for goal, truth in truths.items()}
        columns = {"the list of queries": queries, **self.tensors, **constants, **truths}
        lengths = {name: len(column) for name, column in columns.items() if isinstance(column, list | Tensor)}
        if len(set(lengths.values())) > 1:
            raise InputError(
                f"the arguments have different row counts: {', '.join(f'{k} has {n}' for k, n in lengths.items())}"
            )
        self.is_batch, self.size = bool(lengths), max(lengths.values(), default=1)
        self.queries = self._broadcast_to_rows(queries)
        self.constants = {name: _convert_to_terms(self._broadcast_to_rows(value)) for name, value in constants.items()}
        self.truths = {goal: self._broadcast_to_rows(truth) for goal, truth in truths.items()}
        self.text_integers = find_text_integers(list(constants.values()))
        """The integers that were bound as text, such as "1984"."""

    def _broadcast_to_rows(self, value: Any) -> list[Any]:
        """Return `value` if it is a list, and else a list that repeats it for each row."""
        return value if isinstance(value, list) else [value] * self.size


class QueryTemplate(NamedTuple):
    """A parsed query and its evidence, before the constants of a row are substituted."""

    goal: Term
    evidence: tuple[Term, ...]
    bound_variables: tuple[str, ...]
    """The variables whose constants determine the circuit."""
    open_variables: tuple[Var, ...]
    """The variables that the circuit has answers for."""
    selected_answer: tuple[Term, ...]
    """For a fully bound query: for each of `open_variables`, its constant or the bound variable that supplies it."""


class QueryPlan(NamedTuple):
    """A compiled query together with the network calls that supply the inputs of its circuit."""

    compiled: CompiledQuery
    calls: list[NetworkCall]
    """The calls of `compiled`, with this query's tensors in place of the placeholders."""
    all_calls: list[NetworkCall]
    """`calls` and the nested calls that compute their inputs."""
    answers: dict[tuple[Term, ...], int]


class BatchPart(NamedTuple):
    """The rows of a batch that share a plan."""

    template: QueryTemplate
    plan: QueryPlan
    rows: Indices


class QueryPlanner:
    """Turns requests into plans for the program `source`, with LRU caches. `budget` limits each compilation."""

    def __init__(self, source: ProgramSource, budget: float | None) -> None:
        self._source, self._budget = source, budget
        self.compiler = QueryCompiler(source, budget)
        self._get_template = lru_cache(CACHED_QUERIES)(self._create_template)
        self._get_plan = lru_cache(CACHED_QUERIES)(self._create_plan)
        self._compiled: WeakValueDictionary[Any, CompiledQuery] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy without the cached circuits, since ProbLog's engine cannot be copied."""
        return QueryPlanner, (self._source, self._budget)

    def plan_request(self, request: ProgramRequest, all_answers: bool, negated: bool) -> list[BatchPart]:
        """Partition the rows of `request` by plan.

        `all_answers` allows unbound variables. With `negated`, each circuit also computes the query's negation.
        """
        names = tuple(request.truths), tuple(request.tensors), tuple(request.constants)
        parts = []
        for query, rows in _group_rows(request.queries, range(request.size)).items():
            template = self._get_template(query, *names, all_answers)
            columns = [*(request.constants[name] for name in template.bound_variables), *request.truths.values()]
            keys = [tuple([column[row] for column in columns]) for row in rows] if columns else None
            for key, members in _group_rows(keys, rows).items() if keys else [((), rows)]:
                try:
                    plan = self._get_plan(query, names, all_answers, key, negated)
                except InputError as error:
                    bindings_text = "".join(
                        f", {name} = {value}" for name, value in zip(template.bound_variables, key, strict=False)
                    )
                    raise type(error)(f"{query}{bindings_text}: {error.cause}") from None
                parts.append(BatchPart(template, plan, np.array(members, dtype=np.int64)))
        return parts

    def _create_template(
        self,
        query: str,
        observed: tuple[str, ...],
        tensors: tuple[str, ...],
        constants: tuple[str, ...],
        all_answers: bool,
    ) -> QueryTemplate:
        """Parse `query` and the evidence goals `observed`. `tensors` and `constants` name the bound variables."""
        goal, *evidence = map(_parse_goal, (query, *observed))
        uses = [variable.name for variable in iterate_variables([goal, *evidence])]
        for name in (*tensors, *constants):
            if name not in uses:
                raise InputError(f"{query} has no variable {name}{format_suggestion(name, uses)}")
        unbound = [name for name in dict.fromkeys(uses) if name not in (*tensors, *constants) and name[0] != "_"]
        for variable in iterate_variables(evidence):
            if variable.name in unbound:
                raise InputError(f"{variable} is unbound in the evidence; bind it, or write _ for any value")
        if unbound and not all_answers:
            hint = f"pass {unbound[0]}=..., write _ for any value, or call answers() for each of its values"
            raise InputError(f"{unbound[0]} is unbound in {query}; {hint}")
        open_arguments: dict[Var, Term] = {}
        args = list(get_arguments(goal))
        for position, arg in enumerate(args):
            is_bound = isinstance(arg, Var) and arg.name in (*tensors, *constants) and uses.count(arg.name) == 1
            if (is_bound or isinstance(arg, str)) and self._source.is_output_argument(
                get_goal_predicate(goal), position
            ):
                if str(arg) in tensors:
                    raise InputError(f"{arg} in {query} is a constant, so give it a list or a 1-D tensor of integers")
                if not all_answers:
                    args[position] = result = Var(f"_Result{position}_")
                    open_arguments[result] = arg
        if open_arguments and isinstance(goal, Compound):
            goal = Compound(goal.functor, tuple(args))
        rows = {Var(name): Compound("tensor", (Compound(ROW, (encode_atom(name),)),)) for name in tensors}
        goal, *evidence = (substitute_variables(term, rows) for term in (goal, *evidence))
        bound_variables = tuple(name for name in constants if Var(name) not in open_arguments.values())
        return QueryTemplate(
            goal,
            tuple(evidence),
            bound_variables,
            (*map(Var, unbound), *open_arguments),
            tuple(open_arguments.values()),
        )

    def _create_plan(self, query: str, names: Any, all_answers: bool, key: tuple[Any, ...], negated: bool) -> QueryPlan:
        """Return the plan of `query` for `key`: its bound constants, followed by the evidence's truth values."""
        template = self._get_template(query, *names, all_answers)
        values = dict(zip(map(Var, template.bound_variables), key, strict=False))
        truths = zip(template.evidence, key[len(values) :], strict=True)
        terms = [template.goal, *(goal if truth else Compound("\\+", (goal,)) for goal, truth in truths)]
        terms = [substitute_variables(term, values) for term in terms]
        # If the program cannot distinguish stored tensors, queries that differ only in them share a circuit.
        placeholders: dict[Term, Term] = {}
        if (stored := _find_stored_tensors(terms)) and not self._source.can_distinguish_tensors:
            placeholders = {
                tensor: Compound("tensor", (Compound(_PLACEHOLDER, (str(i),)),)) for i, tensor in enumerate(stored)
            }
        goal, *evidence = (_replace_tensors(term, placeholders) for term in terms)
        shape = goal, template.open_variables, tuple(evidence)
        # A circuit with negated roots also answers the query without them.
        compiled = self._compiled.get((shape, negated)) or self._compiled.get((shape, True))
        if compiled is None:
            compiled = self._compiled[shape, negated] = self.compiler.compile_query(*shape, negated)
        original_tensors = {placeholder: tensor for tensor, placeholder in placeholders.items()}
        calls = [NetworkCall(_replace_tensors(call, original_tensors), outcomes) for call, outcomes in compiled.calls]
        all_calls = {inner.key: inner for call in calls for inner in (*call.inner, call)}
        answers = compiled.answer_indices
        if original_tensors and all_answers:
            answers = {
                tuple(_replace_tensors(term, original_tensors) for term in answer): i for answer, i in answers.items()
            }
        return QueryPlan(compiled, calls, list(all_calls.values()), answers)


def _parse_goal(text: str) -> Term:
    """Parse `text`, with or without a final period, or raise `InputError` if it is not a goal."""
    try:
        goal = parse_term(f"{text.strip().removesuffix('.')}\n.", SourceLocation())
    except InputError as error:
        raise type(error)(f"{text}: {error.cause}") from None
    if isinstance(goal, Var) or (isinstance(goal, Compound) and goal.functor in (":-", "::")):
        raise InputError(f"{text} is not a goal")
    return goal


def _find_stored_tensors(terms: Sequence[Term]) -> list[Term] | None:
    """Return the distinct `tensor(source(key))` subterms of `terms`, or `None` if one of them is not ground."""
    tensors: dict[Term, None] = {}
    pending = list(reversed(terms))
    while pending:
        term = pending.pop()
        if not has_functor(term, "tensor", 1):
            pending += reversed(get_arguments(term))
        elif any(iterate_variables([term])):
            return None
        elif not has_functor(get_arguments(term)[0], ROW, 1):
            tensors[term] = None
    return list(tensors)


def _replace_tensors(term: Term, replacements: Mapping[Term, Term]) -> Term:
    """Return `term` with each tensor subterm that is a key of `replacements` replaced by its value."""
    if not replacements or not isinstance(term, Compound):
        return term
    if term.functor == "tensor" and term in replacements:
        return replacements[term]
    return Compound(term.functor, tuple(_replace_tensors(arg, replacements) for arg in term.args))


def _group_rows(keys: Sequence[Any], rows: Sequence[int]) -> dict[Any, list[int]]:
    """Return a dict from each distinct one of `keys` to its `rows`."""
    groups: dict[Any, list[int]] = {}
    for key, row in zip(keys, rows, strict=True):
        groups.setdefault(key, []).append(row)
    return groups


def _convert_binding(value: Any, dtype: torch.dtype) -> Any:
    """Convert a bound `value` to an input tensor, a list with one constant per row, or one constant for all rows."""
    if isinstance(value, list | tuple | range):
        rows: list[Any] = list(value)
        if not rows or not all(isinstance(row, Tensor | np.ndarray) and row.ndim for row in rows):
            return rows
        if len({row.shape for row in rows}) > 1:
            raise InputError(
                f"tensors of the shapes {sorted({tuple(row.shape) for row in rows})!r:.60} cannot form a batch; "
                "name them as tensor(source(key))"
            )
        value = torch.stack(rows) if isinstance(rows[0], Tensor) else np.stack(rows)
    if isinstance(value, Tensor):
        return value if value.ndim > 1 or (value.ndim == 1 and value.is_floating_point()) else value.tolist()
    if not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    is_input = array.dtype.kind in "fiub" and array.ndim > (array.dtype.kind != "f")
    return convert_to_tensor(array, dtype) if is_input else array.tolist()


def _convert_to_terms(values: list[Any]) -> list[Term]:
    """Return each of the Python `values` as a term."""
    return [str(value) if type(value) is int else convert_to_term(value) for value in values]
