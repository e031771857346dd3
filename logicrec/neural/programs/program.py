"""A ProbLog program with neural predicates and learnable probabilities, as a torch module."""

from collections.abc import Callable, Collection, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from logicrec.common.arrays import Indices
from logicrec.common.errors import InputError, format_suggestion
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.errors import DEFAULT_TIMEOUT
from logicrec.logic.terms import Term, Var, iterate_variables, substitute_variables
from logicrec.neural.programs.answers import Answers
from logicrec.neural.programs.circuit_evaluator import RowGroup, evaluate_circuits
from logicrec.neural.programs.clauses import LabelledClause, ProgramSource
from logicrec.neural.programs.grounding import FIRST_CALL_SLOT, FIXED_SLOT, LEARNED_SLOT
from logicrec.neural.programs.network_calls import CallBatcher, get_circuit_dtype
from logicrec.neural.programs.parameters import LearnedProbabilities
from logicrec.neural.programs.planner import BatchPart, Evidence, ProgramRequest, Query, QueryPlanner
from logicrec.neural.programs.term_conversion import convert_to_python


class NeuralProgram(nn.Module):
    """Exact, differentiable inference for a program in DeepProbLog's syntax.

    The methods take a `query`: a goal as text, or a list with one goal per row. Their `bindings` bind its variables. A
    float tensor, or any tensor with several dimensions, holds one network input per row. A list or a 1-D integer tensor
    holds one constant per row, and a number or a string is the constant of all rows. `evidence` is a goal, or a dict
    from goals to truth values. They raise `InputError` for an invalid query, binding or network output and for
    impossible evidence, and `LimitError` if compilation exceeds `budget` or a size limit.

    Args:
        program: Program text or a knowledge base.
        networks: The module or function for each name in `nn(name, ...)`.
        tensors: The tensor, array, list or dict for each name in `tensor(name(key))`.
        unbatched: The names of networks that take one example at a time instead of a batch.
        trust: Whether the program text may load Python modules.
        budget: The time limit in seconds for grounding and compiling one query shape, or `None`.

    Raises:
        InputError: If the program is invalid, or names a network that `networks` lacks.
    """

    _like: Tensor

    def __init__(
        self,
        program: str | KnowledgeBase,
        networks: Mapping[str, Callable[..., Any]] | None = None,
        tensors: Mapping[str, Any] | None = None,
        *,
        unbatched: Collection[str] = (),
        trust: bool = False,
        budget: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        super().__init__()
        if isinstance(program, PathLike) or (
            isinstance(program, str) and program.endswith(".pl") and "\n" not in program
        ):
            raise InputError(f"program={program} is a path, not program text; read it with NeuralProgram.load")
        self._source = ProgramSource(KnowledgeBase.parse(program, trust) if isinstance(program, str) else program)
        self._unbatched = frozenset([unbatched] if isinstance(unbatched, str) else unbatched)
        _check_networks(self._source.network_names, networks or {}, self._unbatched)
        self.networks = nn.ModuleDict()
        for name, network in (networks or {}).items():
            # Item assignment would refuse names such as `items` and `type`.
            self.networks._modules[name] = network if isinstance(network, nn.Module) else _FunctionModule(network)
        self.tensors = dict(tensors or {})
        self.learned_tensors = nn.ParameterDict({k: v for k, v in self.tensors.items() if isinstance(v, nn.Parameter)})
        self.learned = LearnedProbabilities(self._source.learnables) if self._source.learnables else None
        self.register_buffer("_like", torch.empty(0), persistent=False)
        self._planner = QueryPlanner(self._source, budget)

    @classmethod
    def load(cls, *paths: str | PathLike[str], trust: bool = False, **options: Any) -> Self:
        """Read the files `paths` as one program. `trust` and `options` are as for the constructor."""
        return cls(KnowledgeBase.load(*paths, trust=trust), **options)

    def forward(self, query: Query, *, evidence: Evidence = None, **bindings: Any) -> Tensor:
        """Return the probability of `query` given `evidence` for each row, or a scalar if no argument has rows."""
        return self.log_probability(query, evidence=evidence, **bindings).exp()

    def log_probability(self, query: Query, *, evidence: Evidence = None, **bindings: Any) -> Tensor:
        """Return the natural logarithm of `forward` with the same arguments, computed without underflow."""
        request = ProgramRequest(query, evidence, bindings, self._like.dtype)
        log_probabilities = self._evaluate_bound_query(request, negated=False).squeeze(1)
        return log_probabilities if request.is_batch else log_probabilities[0]

    def loss(self, query: Query, target: Any = 1.0, *, evidence: Evidence = None, **bindings: Any) -> Tensor:
        """Return the mean binary cross-entropy between the probability of `query` and `target`.

        `target` is a probability, or one per row. Any other value or shape raises `InputError`. `query`, `evidence` and
        `bindings` are as in `forward`.
        """
        request = ProgramRequest(query, evidence, bindings, self._like.dtype)
        if isinstance(target, int | float) and target == 1:
            return -self._evaluate_bound_query(request, negated=False).mean()
        targets = target if isinstance(target, Tensor) else torch.tensor(np.asarray(target, dtype=np.float64))
        if targets.ndim > 1 or (targets.ndim and request.is_batch and len(targets) != request.size):
            raise InputError(f"target has the shape {tuple(targets.shape)}, but the batch has {request.size} rows")
        if not ((targets >= 0) & (targets <= 1)).all():
            raise InputError(f"target must be between 0 and 1; got values from {targets.min():g} to {targets.max():g}")
        log_probabilities = self._evaluate_bound_query(request, negated=True)
        targets = targets.to(log_probabilities).reshape(-1)
        weights = torch.stack([targets, 1 - targets], dim=1)
        return -(weights * log_probabilities.where(weights != 0, 0.0)).sum(dim=1).mean()

    def answers(self, query: Query, *, evidence: Evidence = None, **bindings: Any) -> Answers:
        """Return the values of the unbound variables of `query`, with their probabilities given `evidence`.

        Variables whose names start with `_` are existentially quantified.
        """
        request = ProgramRequest(query, evidence, bindings, self._like.dtype)
        variables, ground_answers, log_probabilities = self._evaluate_open_query(request)
        values = [tuple(map(convert_to_python, answer)) for answer in ground_answers]
        values = [value[0] for value in values] if len(variables) == 1 else values
        return Answers(
            tuple(variable.name for variable in variables),
            values,
            log_probabilities if request.is_batch else log_probabilities[0],
        )

    def solve(self) -> dict[str, Tensor]:
        """Return the probability of each ground answer to the program's `query/1` statements, keyed by its text."""
        results: dict[str, Tensor] = {}
        for query in self._planner.compiler.list_queries():
            goal = substitute_variables(
                query, {variable: Var(f"V{variable}") for variable in iterate_variables([query])}
            )
            variables, ground_answers, log_probabilities = self._evaluate_open_query(
                ProgramRequest(str(goal), None, {}, self._like.dtype)
            )
            for answer, probability in zip(ground_answers, log_probabilities[0].exp(), strict=True):
                results[str(substitute_variables(goal, dict(zip(variables, answer, strict=True))))] = probability
        return results

    def learned_probabilities(self) -> list[tuple[str, float]]:
        """Return `(clause text without its label, current probability)` for each head that has a `t(...)` label."""
        return [
            (str(LabelledClause((None,), (head,), learnable.clause.body)), probability)
            for learnable, row in zip(self._source.learnables, self._get_learned_rows(), strict=True)
            for head, probability, is_learned in zip(learnable.clause.heads, row, learnable.is_learned, strict=True)
            if is_learned
        ]

    def to_text(self, learnable: bool = False) -> str:
        """Return the program text with the current probabilities, as plain numbers or, if `learnable`, in `t(...)`."""
        return self._source.format_program(self._get_learned_rows(), learnable)

    def _get_learned_rows(self) -> list[list[float]]:
        """Return the current probabilities of the heads of each learnable clause."""
        if self.learned is None:
            return []
        values = self.learned(get_circuit_dtype(self._like.device)).exp().clamp_max(1.0).tolist()
        clauses = zip(self._source.outcome_offsets, self._source.learnables, strict=False)
        return [values[start : start + len(learnable.initial_probabilities)] for start, learnable in clauses]

    def _evaluate_bound_query(self, request: ProgramRequest, negated: bool) -> Tensor:
        """Return each row's log probability of its fully bound query and, if `negated`, of the query's negation."""
        parts, outputs = self._planner.plan_request(request, all_answers=False, negated=negated), []
        for template, plan, rows in parts:
            columns = [request.constants[t.name] if isinstance(t, Var) else None for t in template.selected_answer]
            answer_columns = [
                [term] * len(rows) if column is None else [column[row] for row in rows.tolist()]
                for term, column in zip(template.selected_answer, columns, strict=True)
            ]
            row_answers = zip(*answer_columns, strict=True) if answer_columns else [()] * len(rows)
            outputs.append(plan.compiled.roots[[plan.answers.get(answer, -1) for answer in row_answers], : 1 + negated])
        return self._evaluate_parts(request, parts, outputs, width=1 + negated)

    def _evaluate_open_query(self, request: ProgramRequest) -> tuple[tuple[Var, ...], list[tuple[Term, ...]], Tensor]:
        """Return the unbound variables of `request`, the sorted answers, and each row's log probabilities of them."""
        parts = self._planner.plan_request(request, all_answers=True, negated=False)
        shapes = {part.template.open_variables for part in parts}
        if len(shapes) > 1:
            raise InputError("the queries of one call to answers() must have the same open variables")
        ground_answers = list(dict.fromkeys(answer for part in parts for answer in part.plan.answers))
        ground_answers = (
            [()]
            if shapes == {()}
            else sorted(ground_answers, key=lambda answer: _make_sort_key(tuple(map(convert_to_python, answer))))
        )
        outputs = [
            np.tile(plan.compiled.roots[[plan.answers.get(answer, -1) for answer in ground_answers], 0], (len(rows), 1))
            for _, plan, rows in parts
        ]
        return (
            next(iter(shapes), ()),
            ground_answers,
            self._evaluate_parts(request, parts, outputs, width=len(ground_answers)),
        )

    def _evaluate_parts(
        self, request: ProgramRequest, parts: list[BatchPart], outputs: list[Indices], width: int
    ) -> Tensor:
        """Run the networks and circuits of `parts`, and return `[rows, width]` log probabilities given the evidence.

        `outputs` has, for each part, the `width` circuit nodes to read in each of its rows.
        """
        if not parts:
            return self._like.new_zeros(0, width)
        networks: Any = self.networks
        tensors = self.tensors | dict(self.learned_tensors.items()) if self.learned_tensors else self.tensors
        calls = CallBatcher(
            networks, self._unbatched, tensors, request.tensors, request.size, self._like, request.text_integers
        )
        fixed_starts, start = {}, 0
        for _, plan, rows in parts:
            for call in plan.all_calls:
                calls.add_call(call, rows)
            if plan.compiled not in fixed_starts:
                fixed_starts[plan.compiled] = start
                start += len(plan.compiled.fixed)
        tables = calls.run_calls(start + self._source.outcome_offsets[-1])
        device = tables[0].device if tables else self._like.device
        blocks = [torch.from_numpy(np.concatenate([compiled.fixed for compiled in fixed_starts]))]
        blocks += [] if self.learned is None else [self.learned(get_circuit_dtype(self._like.device))]
        log_weights = torch.cat([block.to(device, get_circuit_dtype(device)) for block in (*blocks, *tables)])

        has_evidence, row_groups = bool(request.truths or self._planner.compiler.evidence), []
        for (_, plan, rows), nodes in zip(parts, outputs, strict=True):
            compiled = plan.compiled
            starts = np.empty((FIRST_CALL_SLOT + len(plan.calls), len(rows)), dtype=np.int64)
            starts[FIXED_SLOT], starts[LEARNED_SLOT] = fixed_starts[compiled], start
            for slot, call in enumerate(plan.calls, FIRST_CALL_SLOT):
                starts[slot] = calls.get_weight_offsets(call, rows)
            nodes = np.insert(nodes, width, compiled.evidence_root, axis=1) if has_evidence else nodes
            row_groups.append(
                RowGroup(compiled.circuit, rows, starts[compiled.slots] + compiled.offsets[:, None], nodes)
            )
        log_probabilities = evaluate_circuits(log_weights, row_groups)
        if has_evidence:
            if len(impossible := log_probabilities[:, -1].isneginf().nonzero()):
                raise InputError("the evidence is impossible" + request.is_batch * f" in row {int(impossible[0])}")
            log_probabilities = log_probabilities[:, :-1] - log_probabilities[:, -1:]
        # Rounding can put a certain query's probability slightly above 1, which torch's losses reject.
        return (log_probabilities - log_probabilities.detach().clamp_min(0.0)).to(calls.dtype)


class _FunctionModule(nn.Module):
    """A plain function wrapped as a torch module."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        """Return the result of the wrapped function for `inputs`."""
        return self.function(*inputs)


def _check_networks(required_names: list[str], networks: Mapping[str, Any], unbatched: frozenset[str]) -> None:
    """Raise `InputError` unless `networks` maps all of `required_names` and `unbatched` to callables."""
    if not isinstance(networks, Mapping | nn.ModuleDict):
        raise InputError(f"networks must be a dict from each name in nn(name, ...) to its module; got {networks!r:.60}")
    for name in [*required_names, *sorted(unbatched)]:
        if name not in networks:
            unused = [network_name for network_name in networks if network_name not in required_names]
            hint = format_suggestion(name, unused) or f"; pass networks={{{name!r}: module}}"
            raise InputError(f"no network is bound to the name {name}{hint}")
    for name, network in networks.items():
        if not callable(network) or isinstance(network, type):
            raise InputError(f"the network {name} must be a module or a function, not {network!r:.60}")


def _make_sort_key(value: Any) -> tuple[int, Any]:
    """Return a sort key for an answer `value`: numbers first, then text, then lists."""
    return (2, [*map(_make_sort_key, value)]) if isinstance(value, tuple) else (isinstance(value, str), value)
