"""Reduced, ordered decision diagrams over choices with any number of outcomes."""

from collections.abc import Sequence
from typing import NamedTuple

from logicrec.common.deadline import Deadline
from logicrec.inference.circuits.formula import CircuitSizeError
from logicrec.inference.errors import InferenceTimeoutError

_MAX_CACHE_ENTRIES = 1_000_000
FALSE, TRUE = 0, 1
_STEPS_BETWEEN_CHECKS = 4096


class Decision(NamedTuple):
    """A diagram node, which branches on the outcome of `choice`."""

    choice: int
    branches: tuple[tuple[int, int], ...]
    """Pairs of an outcome position and its child diagram, in ascending order of position."""
    otherwise: int
    """The child diagram of all other outcomes."""


class DiagramManager:
    """Stores diagrams as indices into `decisions`; equivalent formulas get equal indices. Lower choices come first."""

    def __init__(self, deadline: Deadline, max_nodes: int) -> None:
        self.decisions = [Decision(-1, (), FALSE), Decision(-1, (), TRUE)]
        self._indices: dict[Decision, int] = {}
        self._apply_cache: dict[tuple[int, int, int], int] = {}
        self._negations = {FALSE: TRUE, TRUE: FALSE}
        self._deadline, self._max_nodes = deadline, max_nodes

    def make_outcome(self, choice: int, position: int) -> int:
        """Return the diagram that is true if and only if `choice` takes the outcome `position`."""
        return self._make_decision(choice, [(position, TRUE)], FALSE)

    def negate_diagram(self, diagram: int) -> int:
        """Return the negation of `diagram`."""
        if diagram not in self._negations:
            choice, branches, otherwise = self.decisions[diagram]
            negated = [(position, self.negate_diagram(branch)) for position, branch in branches]
            self._negations[diagram] = result = self._make_decision(choice, negated, self.negate_diagram(otherwise))
            self._negations[result] = diagram
        return self._negations[diagram]

    def join_diagrams(self, diagrams: Sequence[int], is_and: bool) -> int:
        """Return the conjunction of `diagrams` if `is_and`, and otherwise their disjunction."""
        if len(diagrams) == 1:
            return diagrams[0]
        middle = len(diagrams) // 2
        first, second = self.join_diagrams(diagrams[:middle], is_and), self.join_diagrams(diagrams[middle:], is_and)
        return self._apply_operator(first, second, TRUE if is_and else FALSE)

    def _apply_operator(self, first: int, second: int, neutral: int) -> int:
        """Return the conjunction of two diagrams if `neutral` is `TRUE`, and their disjunction if it is `FALSE`."""
        if first > second:
            first, second = second, first
        if first <= TRUE or first == second:
            return second if first == neutral else first
        result = self._apply_cache.get(key := (first, second, neutral))
        if result is None:
            left, right = self.decisions[first], self.decisions[second]
            choice = min(left.choice, right.choice)
            lefts, left_rest = (dict(left.branches), left.otherwise) if left.choice == choice else ({}, first)
            rights, right_rest = (dict(right.branches), right.otherwise) if right.choice == choice else ({}, second)
            branches = [
                (
                    position,
                    self._apply_operator(lefts.get(position, left_rest), rights.get(position, right_rest), neutral),
                )
                for position in sorted(lefts | rights)
            ]
            result = self._apply_cache[key] = self._make_decision(
                choice, branches, self._apply_operator(left_rest, right_rest, neutral)
            )
            if not len(self._apply_cache) % _STEPS_BETWEEN_CHECKS:
                self._check_limits()
        return result

    def _make_decision(self, choice: int, branches: list[tuple[int, int]], otherwise: int) -> int:
        """Return the reduced, unique node that branches on `choice`."""
        decision = Decision(choice, tuple([branch for branch in branches if branch[1] != otherwise]), otherwise)
        if not decision.branches:
            return otherwise
        index = self._indices.setdefault(decision, len(self.decisions))
        if index == len(self.decisions):
            self.decisions.append(decision)
        return index

    def _check_limits(self) -> None:
        """Raise `LimitError` past the node limit or the deadline, and clear the operation cache if it is too large."""
        if len(self.decisions) > self._max_nodes:
            raise CircuitSizeError(f"exact inference needs a decision diagram with more than {self._max_nodes:,} nodes")
        if self._deadline.has_expired:
            raise InferenceTimeoutError("compilation to a decision diagram exceeded the time limit (`budget`)")
        if len(self._apply_cache) > _MAX_CACHE_ENTRIES:
            self._apply_cache.clear()
