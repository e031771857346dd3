"""The part of a recommender that differs between rule models, neural models and baselines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from logicrec.common.errors import InputError
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.explain.results import Explained, Reason, Veto
from logicrec.inference.top_k import select_top_items
from logicrec.logic.terms import Predicate
from logicrec.model.rule_set import RuleSet, Steering

if TYPE_CHECKING:
    from logicrec.relations.registry import RelationRegistry

SCORES_PER_BLOCK = 4_000_000


class Scorer(ABC):
    """Scores `Queries` over one catalog, by index. `Recommender` adds ids, filters, tables and persistence.

    A subclass sets `catalog` and `targets`, and implements `probabilities` and `explain`. The defaults of the other
    members describe a scorer without rules or networks that cannot be saved or changed.
    """

    kind: ClassVar[str]
    """The name of this class in the manifest."""
    catalog: Catalog
    targets: tuple[str, ...]
    """The names of the domains that it can recommend in."""
    rule_set: RuleSet | None = None
    """The learned rules and their steering. Only a `RuleScorer` has them."""
    registry: RelationRegistry | None = None
    """The facts and derived relations that its rules or vetoes read, if it evaluates any."""
    has_vetoes: ClassVar[bool] = False
    """Whether `explain` can return vetoes, so that an item with probability 0 may have an explanation."""

    @property
    def is_threaded(self) -> bool:
        """Whether blocks of queries gain from running in threads."""
        return False

    @property
    def is_partial(self) -> bool:
        """Whether a time limit or Ctrl-C ended learning early."""
        return False

    @abstractmethod
    def probabilities(self, queries: Queries, domain: Domain) -> NDArray[np.floating[Any]]:
        """Return a dense array with a row for each of `queries` (a small batch) and a column per item of `domain`."""

    @abstractmethod
    def explain(self, query: Queries, domain: Domain, items: Sequence[int]) -> list[Explained]:
        """Return the reasons and vetoes, strongest first, of each index in `items` for the single `query`."""

    def find_top_items(
        self, queries: Queries, domain: Domain, n: int, allowed: NDArray[np.bool_], hide_seen: bool
    ) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        """Return the `n` most probable items of `domain` for each of `queries`.

        Args:
            queries: The users or histories.
            domain: The target domain.
            n: The length of each list.
            allowed: A mask of the candidate items.
            hide_seen: Whether to exclude the items in a query's history.

        Returns:
            The item indices, padded with -1, and their probabilities. Both have one row per query.
        """
        seen = queries.histories[domain.name] if hide_seen else None
        return select_top_items(self.probabilities(queries, domain), n, allowed, seen)

    def compute_item_probabilities(
        self, queries: Queries, domain: Domain, items: NDArray[np.int32]
    ) -> NDArray[np.float64]:
        """Return the probabilities of `items`, a row of distinct item indices per query. Padding of -1 gets 0."""
        return np.where(
            items >= 0, np.take_along_axis(self.probabilities(queries, domain), np.maximum(items, 0), 1), 0.0
        )

    def compute_first_reasons(self, queries: Queries, domain: Domain, items: NDArray[np.int32]) -> list[str]:
        """Return the text of the strongest reason, or "", for each index in `items` but -1, in row-major order."""
        rows = (
            self.explain(queries.select_queries(np.array([query_index])), domain, row[row >= 0].tolist())
            for query_index, row in enumerate(items)
            if row[0] >= 0
        )
        return [reasons[0].text if reasons else "" for row in rows for reasons, _ in row]

    def is_for_horizon(self, domain: Domain) -> bool:
        """Return whether a probability is that of a like within the horizon, for users with events in `domain`.

        Otherwise it assumes that the user likes something again.
        """
        return False

    def get_block_size(self, domain: Domain) -> int:
        """Return the number of queries that one call of `find_top_items` should get for `domain`."""
        return max(1, SCORES_PER_BLOCK // max(1, len(domain.items)))

    def explain_disabled_rules(
        self, query: Queries, domain: Domain, item: int
    ) -> list[tuple[int, Reason | Veto]] | None:
        """Return the number and the strongest reason or veto of each disabled rule that would fire for `item`.

        The result is None if no rule for `domain` is disabled.
        """
        return None

    def check_vetoes(self) -> None:  # noqa: B027
        """Raise `InputError` if a custom veto reads a predicate that is neither defined nor private."""

    def compute_statistics(self) -> dict[Predicate, Relation]:
        """Return the derived relations that are saved with this scorer, computing any missing ones."""
        return {}

    def list_networks(self) -> list[Scorer]:
        """Return the neural scorers that this scorer evaluates, which may be only itself."""
        return []

    def move_to_device(self, device: str) -> None:
        """Move all networks to `device` (`cpu`, `cuda` or `auto`), in place. Rules run on the CPU."""
        for network in self.list_networks():
            network.move_to_device(device)

    def get_min_support(self) -> int:
        """Return the lowest minimum support with which any of its statistics or networks was fitted."""
        return 1

    def rebuild(
        self,
        kb: KnowledgeBase,
        catalog: Catalog,
        steering: Steering,
        network_support: int,
        statistics: Mapping[Predicate, Relation] | None = None,
        rule_set: RuleSet | None = None,
    ) -> Scorer:
        """Return a scorer with the same learned parameters over other facts or steering.

        Args:
            kb: The new public facts.
            catalog: The users, items and ratings of `kb`.
            steering: The new steering.
            network_support: The minimum support to which networks are raised if theirs is lower.
            statistics: Derived relations that are valid for `kb`. All others are recomputed.
            rule_set: Replaces the learned rules, if there are any.

        Raises:
            InputError: If this scorer cannot be changed.
        """
        raise InputError(f"a model with the scorer {type(self).__name__} cannot be changed")

    def write(self, directory: Path) -> Mapping[str, Any]:
        """Write this scorer's files into the new model `directory`, and return its entry in the manifest.

        Raises:
            InputError: If this scorer cannot be saved, as is the case for a baseline.
        """
        raise InputError(f"a model with the scorer {type(self).__name__} cannot be saved")
