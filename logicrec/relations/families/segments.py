"""Facts about how much is known of a query's user. The learner adds them to restrict a rule to its segment."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from logicrec.data.catalog import Queries
from logicrec.inference.paths.path_program import UserFacts
from logicrec.relations.builders import define_history_relations, select_user_facts
from logicrec.relations.family import FactorLabel, Measure, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RelationInputs


def _define_stranger(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield the relation `stranger`, which holds for a user without ratings, attributes or request facts."""
    catalog = inputs.catalog

    @cache
    def mark_users_with_attributes() -> NDArray[np.bool_]:
        """Return a flag for each user, followed by False for the anonymous user, whose index is -1."""
        indices = [attribute.entity_indices for attribute in catalog.user_attributes]
        return np.bincount(np.concatenate([np.zeros(0, np.int32), *indices]), minlength=len(catalog.users) + 1) > 0

    def read_facts(queries: Queries) -> UserFacts:
        counts = sum(histories.lengths for histories in queries.histories.values()) + np.zeros(len(queries), np.int64)
        for facts in queries.facts.values():
            counts[facts.columns[0]] = 1
        return select_user_facts((counts == 0) & ~mark_users_with_attributes()[queries.users])

    description = "the user has no rating and no attribute, and the request states no context"
    yield RelationDefinition(family, "stranger", (catalog.user_type,), description, read_user_facts=read_facts)


HISTORY_LENGTH = RelationFamily(
    name="history",
    define=define_history_relations(
        "{prefix}History",
        "the user has this many {domain} ratings, and at least one",
        lambda _, __, histories: select_user_facts(histories.lengths > 0, histories.lengths),
    ),
    measures=(
        Measure("Ratings", -0.3, (-1.2, 0.2), factor=FactorLabel("history length", "the length of your history")),
    ),
    has_unique_keys=True,
    is_segment_gate=True,
    is_silent=True,
    is_weight_only=True,
    has_one_fact_per_user=True,
)
HAS_RATINGS = RelationFamily(
    name="knows",
    define=define_history_relations(
        "knows{suffix}",
        "the user has a {domain} rating",
        lambda _, __, histories: select_user_facts(histories.lengths > 0),
    ),
    is_segment_gate=True,
    is_silent=True,
    is_weight_only=True,
    has_one_fact_per_user=True,
)
HAS_NO_RATINGS = RelationFamily(
    name="newTo",
    define=define_history_relations(
        "newTo{suffix}",
        "the user has no {domain} rating",
        lambda _, __, histories: select_user_facts(histories.lengths == 0),
    ),
    is_silent=True,
    has_one_fact_per_user=True,
)
STRANGER = RelationFamily(name="stranger", define=_define_stranger, is_silent=True, has_one_fact_per_user=True)
