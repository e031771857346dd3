"""The data from which relation families compute their relations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from logicrec.common.deadline import Deadline
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.relation import Relation
from logicrec.inference.engine import Engine
from logicrec.relations.math.affinity import Vectors, compute_item_embeddings
from logicrec.relations.statistics import DomainStatistics


class RankingNetwork(Protocol):
    """A trained network that ranks the items of the domains `targets`, and that rules can read as a predicate."""

    targets: tuple[str, ...]

    def find_top_items(
        self, queries: Queries, domain: Domain, n: int, allowed: NDArray[np.bool_], hide_seen: bool
    ) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        """Return the indices (-1 as padding) and probabilities of each query's best `n` items among `allowed`."""

    def get_block_size(self, domain: Domain) -> int:
        """Return the number of queries to pass to `find_top_items` at once."""

    def retrain(self, catalog: Catalog, *, time_limit: float | None = None) -> RankingNetwork:
        """Return a network of the same configuration, trained only on the ratings of `catalog`."""


@dataclass(frozen=True, eq=False)
class RelationInputs:
    """The catalog and its cached statistics. For an inner split, none of them contains the held-out ratings."""

    catalog: Catalog
    statistics: Mapping[str, DomainStatistics]
    """By domain name."""
    base_engine: Engine
    """Answers the user's predicates, without the derived relations."""
    networks: Mapping[str, RankingNetwork]
    retrain_deadline: Deadline | None
    """Set for an inner split, where the networks have seen the held-out ratings and must be trained again."""
    get_engine: Callable[[], Engine]
    """Returns the engine that includes the derived relations. Not available while relations are being defined."""
    get_relation: Callable[[str], Relation]
    """Returns the saved or computed relation of a family without domains, by its name. Likewise not available then."""

    @cached_property
    def embeddings(self) -> dict[str, Vectors]:
        """The unit-length item embeddings of each domain, fitted jointly to the ratings and attributes of all."""
        statistics = list(self.statistics.values())
        # A low-rank fit to single users' rows would reproduce a pair of items that only one user rated.
        ratings = [
            csr_array(vstack([target.count_shared_raters(source) for source in statistics]))
            if target.min_support > 1
            else target.rating_matrix
            for target in statistics
        ]
        attributes = [[features.matrix for features in target.features.attributes.values()] for target in statistics]
        return dict(zip(self.statistics, compute_item_embeddings(ratings, attributes), strict=True))
