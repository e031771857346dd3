"""Recovery of ground clauses from a formula, so that an annotated disjunction is one unit again."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from logicrec.inference.circuits.formula import ChoiceOutcome, Gate, Nodes, get_child_indices

_MAX_INLINED_LITERALS = 16


class GroundClause(NamedTuple):
    """If all of `body` holds, the outcome of `choice` selects one of `heads`. No other clause reads `choice`."""

    body: tuple[int, ...]
    choice: int | None
    """`None` for a certain clause, whose one head has the position 0."""
    heads: dict[int, int]
    """The formula key of the head for each outcome position."""


def extract_clauses(nodes: Nodes, roots: Collection[int]) -> list[GroundClause]:
    """Return clauses that define `roots` and the gates in their bodies. `nodes` holds only what `roots` depend on."""
    terms = _flatten_gates(nodes, roots)
    use_counts = Counter(abs(literal) for _, body in terms for literal in body)
    use_counts.update(roots)
    outcome_keys: defaultdict[int, list[int]] = defaultdict(list)
    for key, node in nodes.items():
        if isinstance(node, ChoiceOutcome):
            outcome_keys[node.choice].append(key)
    term_indices = {literal: index for index, (_, body) in enumerate(terms) for literal in body}
    clauses, is_used = [], [False] * len(terms)
    for choice, keys in sorted(outcome_keys.items(), key=lambda item: -len(item[1])):
        if not all(use_counts[key] == 1 and key in term_indices and not is_used[term_indices[key]] for key in keys):
            continue
        bodies = {tuple([literal for literal in terms[term_indices[key]][1] if literal != key]) for key in keys}
        if len(bodies) == 1:
            heads = {nodes[key][1]: terms[term_indices[key]][0] for key in keys}
            clauses.append(GroundClause(bodies.pop(), choice, heads))  # type: ignore[arg-type]
            for key in keys:
                is_used[term_indices[key]] = True
    certain_terms = (term for index, term in enumerate(terms) if not is_used[index])
    return clauses + [GroundClause(body, None, {0: head}) for head, body in certain_terms]


def _flatten_gates(nodes: Nodes, roots: Collection[int]) -> list[tuple[int, tuple[int, ...]]]:
    """Return the formula as pairs of a head and a sorted conjunction, with small conjunctions inlined."""
    parent_counts = Counter(child for node in nodes.values() for child in get_child_indices(node))
    inlined: dict[int, tuple[int, ...]] = {}
    bodies: dict[int, list[tuple[int, ...]]] = {}
    gates = [(key, node) for key, node in nodes.items() if isinstance(node, Gate)]
    for key, node in sorted(gates, key=lambda item: not item[1].is_and):  # In a cycle, a disjunction reads later keys.
        parts = [inlined.get(child) or (child,) for child in node.children]
        if node.is_and:
            parts = [tuple(sorted(set().union(*parts)))]
            # A shared conjunction with a choice of its own is an atom with one probabilistic clause.
            is_atom = parent_counts[key] > 1 and any(
                parent_counts[child] == 1 and isinstance(nodes[child], ChoiceOutcome)
                for child in get_child_indices(node)
            )
            if key not in roots and not is_atom and len(parts[0]) <= _MAX_INLINED_LITERALS:
                inlined[key] = parts[0]
        bodies[key] = parts
    required, pending = set(roots), list(roots)
    while pending:
        added = {abs(literal) for body in bodies.get(pending.pop(), ()) for literal in body} - required
        required |= added
        pending += added
    return [(key, body) for key in sorted(required) for body in bodies.get(key, ())]
