"""The result of a query with unbound variables."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Answers:
    """The values of a query's unbound `variables`, with the probability of each for each row of the batch."""

    variables: tuple[str, ...]
    values: list[Any]
    """The answers of all rows: each is the value of the single variable, or a tuple for several variables."""
    log_probabilities: Tensor
    """One column for each of `values`, and one row for each row of the batch if there is one."""

    @property
    def probabilities(self) -> Tensor:
        """The probability of each of `values`, in the shape of `log_probabilities`."""
        return self.log_probabilities.exp()

    def best(self) -> Any:
        """Return the most probable answer, or for a batch a list of them. It is `None` where all have probability 0."""
        rows = self.log_probabilities if self.log_probabilities.ndim == 2 else self.log_probabilities[None]
        best = [None] * len(rows)
        if self.values:
            maxima, indices = rows.max(dim=1)
            is_possible = maxima.isfinite().tolist()
            best = [
                self.values[i] if has_answer else None
                for i, has_answer in zip(indices.tolist(), is_possible, strict=True)
            ]
        return best if self.log_probabilities.ndim == 2 else best[0]

    def as_dict(self) -> dict[Any, Tensor]:
        """Return a dict from each answer to its probability, which for a batch is a vector with one entry per row."""
        return dict(zip(self.values, self.probabilities.unbind(-1), strict=True))
