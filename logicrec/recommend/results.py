"""The result types of a `Recommender`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

from logicrec.explain.render_html import render_item_html, render_list_html
from logicrec.explain.render_text import render_list_lines
from logicrec.explain.results import Reason, ScoredItem, Veto

__all__ = ["Explanation", "Reason", "Recommendation", "Recommendations", "Veto"]


class Recommendation(ScoredItem):
    """One item of a list: `item_id`, `title`, `probability`, `reasons`, `vetoes`, `unexpected` and `boosts`."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        """Return the item and its reasons as HTML, for Jupyter."""
        return render_item_html(self)

    def to_json(self) -> dict[str, Any]:
        """Return the item with its reasons and vetoes as a JSON-serializable dictionary."""
        return {
            "item_id": self.item_id,
            "title": self.title,
            "probability": self.probability,
            "reasons": [reason.to_json() for reason in self.reasons],
            "vetoes": [veto.to_json() for veto in self.vetoes],
            "unexpected": self.unexpected,
            **self.format_boosts(),
        }


@dataclass
class Recommendations(Sequence[Recommendation]):
    """One user's list in one domain, by descending probability unless the request reorders it."""

    user_id: str | None
    """`None` if the request named no user."""
    domain: str
    items: list[Recommendation] = field(default_factory=list)
    mean_probability: SupportsFloat = field(default=math.nan, compare=False, repr=False)
    """The mean probability of the items that the user has not rated, before filters. `float()` computes it."""
    source_id: str | None = None
    """The item whose page the list is for, if it comes from `recommend_similar`."""
    fallback: bool = False
    """Whether the model does not know `user_id`, so that the list is that of a new visitor."""

    @property
    def subject(self) -> str | None:
        """Whom or what the list is for, as its caption says."""
        if self.source_id is not None:
            return f"the page of {self.source_id}"
        return f"{self.user_id} (fallback for an unknown user)" if self.fallback else self.user_id

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __len__(self) -> int:
        return len(self.items)

    def render_lines(self) -> Iterator[str]:
        """Yield the list as lines of text for a terminal."""
        return render_list_lines(self.subject, self.domain, self.items, self.mean_probability)

    def _repr_html_(self) -> str:
        """Return the list as HTML, for Jupyter."""
        return render_list_html(self.subject, self.domain, self.items)

    def to_json(self) -> dict[str, Any]:
        """Return `user_id`, `domain`, `items`, and `source_id` and `fallback` if set, as a dictionary for JSON."""
        result: dict[str, Any] = {"user_id": self.user_id, "domain": self.domain}
        if self.source_id is not None:
            result["source_id"] = self.source_id
        if self.fallback:
            result["fallback"] = True
        return result | {"items": [item.to_json() for item in self.items]}


@dataclass(frozen=True)
class Explanation:
    """One item's probability for one user, with its reasons, its vetoes and its rank."""

    user_id: str | None
    domain: str
    item: Recommendation
    rank: int
    """The item's rank, from 1, among the items that the user has not rated."""
    n: int
    """The length of the list that `verdict` compares `rank` with."""
    cutoff: float
    """The probability of the last item of the top `n`."""
    rated: bool
    """Whether the user has rated the item, which was then scored without that rating."""
    mean_probability: float = field(default=math.nan, compare=False)
    """The mean probability of the items that the user has not rated."""
    switched_off: Sequence[tuple[int, Reason | Veto]] | None = None
    """The number and the reason of each disabled rule that would have fired; `None` if the target has no such rules."""
    rejected: bool = False
    """Whether the item is hidden because of a negative event of the user, such as a dislike or a return."""

    @property
    def probability(self) -> float:
        """The item's probability."""
        return self.item.probability

    @property
    def reasons(self) -> Sequence[Reason]:
        """The item's reasons, strongest first."""
        return self.item.reasons

    @property
    def vetoes(self) -> Sequence[Veto]:
        """The item's vetoes, strongest first."""
        return self.item.vetoes

    @property
    def verdict(self) -> str:
        """Sentences that say why the item is in the top `n` or why not, and which disabled rules would have fired."""
        notes = (
            f"{'Veto' if isinstance(reason, Veto) else 'Rule'} {number} is switched off, and would have fired: "
            + reason.text
            for number, reason in self.switched_off or ()
        )
        return " ".join([self._describe_rank(), *notes])

    def _describe_rank(self) -> str:
        """Return why the item is in the top `n`, or why not."""
        if self.rated:
            return "It is not recommended because it is already rated. The figures leave that rating out."
        if self.rejected:
            return "It is not recommended because of a negative event: it was hidden, disliked or returned."
        if not self.reasons:
            return "It is not recommended because no rule fires for it."
        if self.probability == 0:
            return "It is not recommended because a veto rules it out."
        if self.rank <= self.n:
            return f"It is number {self.rank} of the top {self.n}."
        cause = (
            "Without its vetoes it would be in"
            if self.probability >= self.cutoff * math.prod(veto.factor for veto in self.vetoes)
            else "Its reasons are too weak for"
        )
        return f"It ranks {self.rank:,}. {cause} the top {self.n}, which takes {self.cutoff:.3%}."

    def _repr_html_(self) -> str:
        """Return the verdict, the item and its reasons as HTML, for Jupyter."""
        return render_item_html(self.item, self.verdict)

    def to_json(self) -> dict[str, Any]:
        """Return the item's JSON with `user_id`, `domain`, `rank`, `rated`, `verdict` and any `switched_off`."""
        result = {"user_id": self.user_id, "domain": self.domain, **self.item.to_json()}
        result |= {"rank": self.rank, "rated": self.rated, "verdict": self.verdict}
        if self.switched_off is not None:
            result["switched_off"] = [
                {"number": number, "rule": reason.rule, "text": reason.text} for number, reason in self.switched_off
            ]
        return result
