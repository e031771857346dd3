"""The reasons of a neural model: the terms whose removal lowers an item's probability most."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from logicrec.data.catalog import Domain
from logicrec.explain.display_names import quote_title
from logicrec.explain.results import Reason
from logicrec.logic.formula import Event, Neg, Pos, Term
from logicrec.neural.query_model.token_index import TokenIndex

if TYPE_CHECKING:
    from logicrec.neural.query_model.influence import Influences

MAX_REASONS = 3
_MIN_RELATIVE_DECREASE = 1e-4
"""A smaller decrease could be rounding."""


def build_reasons(
    token_index: TokenIndex, target: Domain, influences: Influences, column: int, max_count: int = MAX_REASONS
) -> list[Reason]:
    """Return the reasons for the item in `column` of `influences`. Their shares are in proportion to the decreases."""
    probability = influences.probabilities[column]
    decreases = probability - influences.probabilities_without[:, column]
    strongest = np.argsort(-decreases, kind="stable")[:max_count]
    strongest = strongest[decreases[strongest] > _MIN_RELATIVE_DECREASE * probability]
    if not len(strongest):
        text = "No single rating of yours raises this; it is the model's general expectation."
        return [Reason("influence", (), 1.0, text, "influence")]
    reasons, total = [], decreases[strongest].sum()
    for index in strongest.tolist():
        token, liked = influences.terms[index]
        domain, item_index = token_index.locate_item(token)
        is_target = domain.name == target.name
        term: Term = (Pos if liked else Neg)(domain.items.get_text(item_index), None if is_target else domain.name)
        name = quote_title(domain, domain.get_title(item_index))
        name = name if is_target else f"the {domain.name} {name.removeprefix('item ')}"
        relative_decrease = decreases[index] / probability
        amount = "slightly" if relative_decrease < 0.01 else f"{relative_decrease:.0%}"
        cause = f"You {'liked' if liked else 'gave a lower rating to'} {name}"
        if event_name := influences.event_names and influences.event_names[index]:
            cause, term = (
                f"Your history has the event {event_name!r} for {name}",
                Event(term.item, event_name, term.domain),
            )
        text = f"{cause}; without that, the chance would be {amount} lower."
        reasons.append(Reason("influence", (str(term),), float(decreases[index] / total), text, "influence"))
    return reasons
