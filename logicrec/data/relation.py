"""The ground facts of one predicate, as columns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logicrec.data.symbols import Column


@dataclass(eq=False)
class Relation:
    """The facts of one predicate, as one column per argument.

    Rows are in file order, and are never modified in place. Each uncertain row is an independent random variable.
    """

    columns: tuple[Column, ...]
    probabilities: NDArray[np.float64] | None = None
    """`None` when every row is certain. A predicate without arguments always has probabilities."""
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)
    """Indexes that joins have built."""
    distinct: bool = False
    """Whether the producer guarantees that the rows are certain and unique, so that deduplication can be skipped."""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.probabilities is None else len(self.probabilities)

    @property
    def weights(self) -> NDArray[np.float64]:
        """The probability of each row, including 1.0 for certain rows."""
        return np.ones(len(self)) if self.probabilities is None else self.probabilities

    def take_rows(self, rows: NDArray[Any]) -> Relation:
        """Return a relation with the `rows` that an index array or a boolean mask selects."""
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Relation(tuple(column[rows] for column in self.columns), probabilities)
