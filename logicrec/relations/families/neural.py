"""A trained network as a predicate that rules can read."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from logicrec.common.parallel import split_range
from logicrec.common.progress import log
from logicrec.data.catalog import Domain, Queries
from logicrec.inference.paths.path_program import UserFacts
from logicrec.relations.family import FactorLabel, Measure, RelationDefinition, RelationFamily
from logicrec.relations.inputs import RankingNetwork, RelationInputs
from logicrec.relations.names import to_name_suffix

_TOP_ITEMS = 100
"""The predicate holds for this many of the network's best items."""


def _define_network_outputs(family: RelationFamily, inputs: RelationInputs) -> Iterator[RelationDefinition]:
    """Yield a relation for each target of each network."""

    @cache
    def get_network(name: str) -> RankingNetwork:
        """Return the network `name`; for an inner split, a copy trained without the held-out ratings."""
        if inputs.retrain_deadline is None:
            return inputs.networks[name]
        log.info("Training %s again without the held-out ratings, to weigh it fairly", name)
        return inputs.networks[name].retrain(inputs.catalog, time_limit=inputs.retrain_deadline.remaining)

    def read_facts(name: str, domain: Domain, queries: Queries) -> UserFacts:
        network, shape = get_network(name), (0, min(_TOP_ITEMS, len(domain.items)))
        results, allowed = [(np.zeros(shape, np.int32), np.zeros(shape))], np.ones(len(domain.items), bool)
        for rows in split_range(len(queries), network.get_block_size(domain)):
            is_only_block = rows == slice(0, len(queries))
            block = queries if is_only_block else queries.select_queries(np.arange(rows.start, rows.stop))
            results.append(network.find_top_items(block, domain, _TOP_ITEMS, allowed, not inputs.catalog.repeats))
        items, probabilities = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
        offsets = np.concatenate(([0], (items >= 0).sum(axis=1).cumsum()))
        percentages = np.maximum(100 * probabilities[items >= 0], 1e-6).round(9)
        return UserFacts(offsets, (domain.items.codes[items[items >= 0]], percentages))

    return (
        RelationDefinition(
            family,
            name if len(network.targets) == 1 else name + to_name_suffix(target),
            (inputs.catalog.user_type, inputs.catalog.domains[target].item_type),
            f"fitted: the percent chance that the neural model {name} gives each of its {_TOP_ITEMS} best items",
            (target, name),
            partial(read_facts, name, inputs.catalog.domains[target]),
        )
        for name, network in inputs.networks.items()
        for target in network.targets
    )


NEURAL = RelationFamily(
    name="neural",
    define=_define_network_outputs,
    measures=(Measure("Percent", 1.0, factor=FactorLabel("neural score", "the neural model's probability")),),
    is_always_searched=True,
    describe=lambda context: [f"the neural model {context.definition.domains[1]} ranks this highly for your history"],
    reason_kind="neural",
)
