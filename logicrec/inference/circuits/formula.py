"""Ground programs: Boolean formulas over independent choices, with their queries and evidence."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from logicrec.common.errors import InputError, LimitError

FormulaKey = int | None
"""A formula node in ProbLog's encoding: negative for its negation, 0 for true and `None` for false."""
WeightLookup = Callable[[int, int], int]
"""Maps a choice and an outcome position to the circuit node of its probability. The position after the last stands
for all outcomes that do not occur in the formula."""
_LABEL_TOLERANCE = 1e-9
_SUM_TOLERANCE = 1e-6


class CircuitSizeError(LimitError):
    """A compiler exceeded its size limit. Another compiler may succeed."""


class ChoiceOutcome(NamedTuple):
    """A leaf of a formula: the event that `choice` takes one outcome."""

    choice: int
    position: int
    """The index of the outcome among the outcomes of `choice` that occur in the formula."""


class Gate(NamedTuple):
    """An inner node of a formula: the conjunction of `children` if `is_and`, and otherwise their disjunction."""

    is_and: bool
    children: tuple[int, ...]


Nodes = Mapping[int, ChoiceOutcome | Gate]


class Outcome(NamedTuple):
    """One head of a ground probabilistic fact, rule or annotated disjunction."""

    label: float | str
    """Its probability, or the text of a label that is not a number."""
    head: str


class Query(NamedTuple):
    """An answer to a query, and the formula node under which it holds."""

    text: str
    """The answer as ProbLog prints it."""
    args: list[str] | None
    """The canonical text of each argument, or `None` if the answer has variables."""
    key: FormulaKey


@dataclass
class GroundProgram:
    """A formula that may have cycles, which mean least fixpoints. A gate without children is a constant."""

    nodes: dict[int, ChoiceOutcome | Gate] = field(default_factory=dict)
    choices: list[list[Outcome]] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)
    evidence: list[FormulaKey] = field(default_factory=list)
    cyclic_gates: dict[int, Gate] = field(default_factory=dict)
    """After `remove_cycles`, the original definitions of the atoms of small cycles, which can replace their `nodes`."""

    def compute_distributions(self) -> list[list[float]]:
        """Return the result of `compute_distribution` for each choice."""
        return list(map(compute_distribution, self.choices))

    def drop_unreachable(self) -> "GroundProgram":
        """Return this program without the nodes, outcomes and choices that no query or evidence depends on."""
        nodes = extract_subformula(self.nodes, [*self.evidence, *(query.key for query in self.queries)])
        choices: dict[int, tuple[int, list[Outcome]]] = {}
        for key, node in nodes.items():
            if isinstance(node, ChoiceOutcome):
                index, outcomes = choices.setdefault(node.choice, (len(choices), []))
                nodes[key] = ChoiceOutcome(index, len(outcomes))
                outcomes.append(self.choices[node.choice][node.position])
        return GroundProgram(nodes, [outcomes for _, outcomes in choices.values()], self.queries, self.evidence)


def compute_distribution(outcomes: Sequence[Outcome]) -> list[float]:
    """Return the probability of each of `outcomes`, and then the probability of none of them.

    Raises:
        InputError: If a label is not a probability, or the labels sum to more than 1.
    """
    probabilities = []
    for label, head in outcomes:
        if isinstance(label, str) or not -_LABEL_TOLERANCE <= label <= 1 + _LABEL_TOLERANCE:
            hint = {"t(": "; `logicrec lfi` learns it", "?": "; --decide chooses it", "'?": "; --decide chooses it"}
            raise InputError(f"the label {label} of {head} is not a probability{hint.get(str(label)[:2], '')}")
        probabilities.append(min(max(label, 0.0), 1.0))
    remainder = 1 - sum(probabilities)
    if remainder < -_SUM_TOLERANCE:
        heads = "; ".join(outcome.head for outcome in outcomes)
        raise InputError(f"the probabilities of the annotated disjunction {heads} add up to {1 - remainder:g}")
    return [*probabilities, remainder if remainder > (len(outcomes) - 1) * 2e-16 else 0.0]


def negate_key(key: FormulaKey) -> FormulaKey:
    """Return the key of the negation of the formula node `key`."""
    return 0 if key is None else None if key == 0 else -key


def check_stratified(gate: Gate, members: Container[int]) -> None:
    """Raise `InputError` if `gate` negates one of the `members` of its own cycle."""
    if any(-child in members for child in gate.children):
        raise InputError("the ground program has a cycle through a negation")


def make_gate(is_and: bool, keys: Iterable[FormulaKey]) -> Gate:
    """Return the conjunction or disjunction of `keys`, without constant or repeated children."""
    children = dict.fromkeys(keys)
    if (None if is_and else 0) in children:
        return Gate(not is_and, ())
    return Gate(is_and, tuple([key for key in children if key]))


def get_child_indices(node: ChoiceOutcome | Gate) -> Iterable[int]:
    """Return the keys of the children of `node`, without their signs."""
    return map(abs, node.children) if isinstance(node, Gate) else ()


def extract_subformula(nodes: Nodes, roots: Iterable[FormulaKey]) -> dict[int, ChoiceOutcome | Gate]:
    """Return the `nodes` that `roots` depend on, in ascending order of key."""
    visited = {abs(root) for root in roots if root}
    pending = list(visited)
    while pending:
        for child in get_child_indices(nodes[pending.pop()]):
            if child not in visited:
                visited.add(child)
                pending.append(child)
    return {key: nodes[key] for key in sorted(visited)}


def iterate_components[V](roots: Iterable[V], get_children: Callable[[V], Iterable[V]]) -> Iterator[list[V]]:
    """Yield the strongly connected components below `roots`, children first (Tarjan's algorithm).

    The depth-first order keeps related nodes adjacent, which is the variable order of the decision diagrams.
    """
    low_links: dict[V, float] = {}
    stack: list[V] = []
    frames: list[tuple[Any, int, Iterator[V]]] = [(None, -1, iter(roots))]
    while frames:
        node, position, children = frames[-1]
        for child in children:
            if child not in low_links:
                low_links[child] = len(stack)
                frames.append((child, len(stack), iter(get_children(child))))
                stack.append(child)
                break
            if position >= 0 and low_links[child] < low_links[node]:
                low_links[node] = low_links[child]
        else:
            frames.pop()
            if position >= 0 and low_links[node] == position:
                component, stack[position:] = stack[position:], []
                low_links.update(dict.fromkeys(component, float("inf")))
                yield component
            elif position >= 0:
                low_links[frames[-1][0]] = min(low_links[frames[-1][0]], low_links[node])
