"""The learnable labels `t(_)`, `t(0.3)` and `t(_,X)` of a program, as one vector of probabilities."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Floats
from logicrec.common.errors import InputError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.circuits.formula import GroundProgram, compute_distribution
from logicrec.inference.tasks.rewriting import LabeledHeads, build_clause, rewrite_labeled_clauses
from logicrec.logic.constants import encode_number
from logicrec.logic.parsing import evaluate_label, get_arguments, get_goal_predicate, parse_goal_term
from logicrec.logic.settings import SourceLocation
from logicrec.logic.terms import Compound, Term, Var, iterate_variables, substitute_variables

_LEARNED = "'$learned'"


class _LearnableClause(NamedTuple):
    """A clause with a learnable label. Its arrays have an entry for each head, and a last one for no head."""

    heads: LabeledHeads
    body: Term | None
    variables: tuple[Var, ...]
    """Each value of these variables has probabilities of its own."""
    initial: Floats
    is_learned: list[bool]


class ParameterTable:
    """The parameters of the learnable clauses of `kb`, whose labels in `relabeled_kb` identify their head.

    A *block* is the distribution of one clause for one value of its variables. `seed` sets the start of each `t(_)`.
    """

    def __init__(self, kb: KnowledgeBase, seed: int) -> None:
        self._kb, self._generator = kb, np.random.default_rng(seed)
        self._clauses: list[_LearnableClause] = []
        self._block_starts: list[dict[tuple[Term, ...], int]] = []
        self.relabeled_kb = rewrite_labeled_clauses(kb, "t", self._register_clause)
        if not self._clauses:
            raise InputError("the program has no learnable probability, such as t(_)::burglary")

    def index_outcomes(self, program: GroundProgram) -> None:
        """Create the blocks that the choices of `program` use, and map each flat outcome to a sum of parameters."""
        initial: list[float] = []
        is_learned: list[bool] = []
        blocks: list[int] = []
        pairs: list[tuple[int, int]] = []
        fixed_weights: list[float] = []
        for outcomes in program.choices:
            if not str(outcomes[0].label).startswith(_LEARNED):
                fixed_weights += compute_distribution(outcomes)
                continue
            labels = [get_arguments(parse_goal_term(str(outcome.label))) for outcome in outcomes]
            number, values = int(str(labels[0][0])), labels[0][2:]
            clause, start = self._clauses[number], self._block_starts[number].setdefault(values, len(initial))
            if start == len(initial):
                initial += clause.initial.tolist()
                is_learned += clause.is_learned
                blocks += [start] * len(clause.initial)
            positions = {int(str(label[1])): position for position, label in enumerate(labels)}
            offset = len(fixed_weights)
            pairs += [(offset + positions.get(head, len(labels)), start + head) for head in range(len(clause.initial))]
            fixed_weights += [0.0] * (len(outcomes) + 1)
        self.initial, self._is_learned = np.array(initial), np.array(is_learned, dtype=bool)
        self._blocks, self._fixed_weights = np.array(blocks, dtype=np.int64), np.array(fixed_weights)
        self._outcomes, self._parameters = np.array(pairs, dtype=np.int64).reshape(-1, 2).T

    def compute_weights(self, parameters: Floats) -> Floats:
        """Return the probability of each flat outcome."""
        return self._fixed_weights + np.bincount(self._outcomes, parameters[self._parameters], len(self._fixed_weights))

    def maximize_likelihood(self, parameters: Floats, outcome_counts: Floats) -> Floats:
        """Return the parameters that best explain the expected `outcome_counts` under `parameters` (the M step)."""
        weights = self.compute_weights(parameters)
        rates = np.divide(outcome_counts, weights, out=np.zeros_like(weights), where=weights > 0)
        counts = parameters * np.bincount(self._parameters, rates[self._outcomes], len(parameters)) * self._is_learned
        totals = np.bincount(self._blocks, counts)[self._blocks]
        masses = np.bincount(self._blocks, self.initial * self._is_learned)[self._blocks]
        return np.divide(counts * masses, totals, out=parameters.copy(), where=self._is_learned & (totals > 0))

    def list_unused_clauses(self) -> list[str]:
        """Return the learnable clauses that no example depends on."""
        pairs = zip(self._clauses, self._block_starts, strict=True)
        return [str(build_clause(clause.heads, clause.body)) for clause, starts in pairs if not starts]

    def substitute_parameters(self, parameters: Floats) -> tuple[KnowledgeBase, list[tuple[str, float]]]:
        """Return the program with `parameters` as its labels, and each learned head with its probability."""
        learned: list[tuple[str, float]] = []
        remaining = iter(zip(self._clauses, self._block_starts, strict=True))

        def write_instances(*_: object) -> Iterator[Term]:
            clause, starts = next(remaining)
            blocks = {values: parameters[start : start + len(clause.heads)] for values, start in starts.items()}
            for values, block in (blocks or {clause.variables: clause.initial[:-1]}).items():
                substitution = dict(zip(clause.variables, values, strict=True))
                heads = []
                for (label, head), probability, is_learned in zip(clause.heads, block, clause.is_learned, strict=False):
                    atom = substitute_variables(head, substitution)
                    heads.append((encode_number(round(float(probability), 15)) if is_learned else label, atom))
                    learned.extend([(str(atom), float(probability))] if is_learned else [])
                yield build_clause(heads, clause.body and substitute_variables(clause.body, substitution))

        return rewrite_labeled_clauses(self._kb, "t", write_instances), learned

    def _register_clause(self, heads: LabeledHeads, body: Term | None, location: SourceLocation) -> list[Term]:
        """Record a learnable clause with its initial distribution, and return it with labels that identify it."""
        is_learned = [get_goal_predicate(label).name == "t" for label, _ in heads]
        arguments = [
            get_arguments(label) if flag else (label,) for (label, _), flag in zip(heads, is_learned, strict=True)
        ]
        starts = [evaluate_label(args[0]) if args else None for args in arguments]
        for (label, _), args, start, flag in zip(heads, arguments, starts, is_learned, strict=True):
            if not (0 <= start <= 1 if start is not None else flag and args and isinstance(args[0], Var)):
                raise InputError(f"expected t(_), t(P) or P with a number P between 0 and 1; got {label}", *location)
        variables = tuple(dict.fromkeys(iterate_variables(term for args in arguments for term in args[1:])))
        if not set(variables) <= set(iterate_variables([*(atom for _, atom in heads), body or "true"])) - {Var("_")}:
            raise InputError("each variable after the first argument of t(...) must occur in the clause", *location)
        initial = np.array([start or 0.0 for start in starts] + [0.0])
        if initial.sum() > 1 + 1e-6:
            raise InputError(f"the initial probabilities add up to {initial.sum():g}, more than 1", *location)
        # As in ProbLog, several learnable heads share all the probability that the fixed heads leave.
        is_learned.append(sum(is_learned) == 1)
        is_free = np.array([start is None for start in starts] + [True])
        draws = self._generator.uniform(0.25, 0.75, len(initial)) * is_free
        available = 1 - initial[np.logical_not(is_learned)].sum()
        initial += draws * max(1 - initial.sum(), 0.0) / draws.sum()
        if not is_learned[-1]:
            initial[-1] = 0.0
            initial[is_learned] *= available / (initial[is_learned].sum() or 1.0)
        number = str(len(self._clauses))
        self._clauses.append(_LearnableClause(heads, body, variables, initial, is_learned))
        self._block_starts.append({})
        labels = [Compound(_LEARNED, (number, str(index), *variables)) for index in range(len(heads))]
        return [build_clause([(label, atom) for label, (_, atom) in zip(labels, heads, strict=True)], body)]
