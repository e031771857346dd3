"""Explaining one item: its probability, its reasons and its rank among all items of its domain."""

import numpy as np

from logicrec.data.catalog import Domain, Queries
from logicrec.model.mean_probability import compute_mean_probability
from logicrec.model.scorer import Scorer
from logicrec.recommend.query_builder import exclude_item_rating, get_user_id
from logicrec.recommend.rejected_items import find_rejected_items
from logicrec.recommend.results import Explanation, Recommendation


def explain_item(scorer: Scorer, domain: Domain, query: Queries, item: int, n: int) -> Explanation:
    """Return why the item with index `item` in `domain` is in the top `n` of the single `query`, or why not.

    Unless items repeat, an item that `query` has rated is scored without that rating, and other rated items do not
    count for its rank. No filters apply.
    """
    catalog, original_query = scorer.catalog, query
    query = exclude_item_rating(catalog, query, domain, item)
    probabilities = np.array(scorer.probabilities(query, domain)[0], np.float64)
    probability = float(probabilities[item])

    reasons, vetoes = scorer.explain(query, domain, [item])[0] if probability > 0 or scorer.has_vetoes else ((), ())
    mean_probability = compute_mean_probability(probabilities, query, domain, catalog.repeats)
    rejected = None if catalog.repeats else find_rejected_items(original_query, domain)
    if not catalog.repeats:
        probabilities[query.histories[domain.name].items] = 0
    if rejected is not None:
        probabilities[rejected.items[rejected.items != item]] = 0
    rank = 1 + np.count_nonzero(probabilities > probability) + np.count_nonzero(probabilities[:item] == probability)
    return Explanation(
        user_id=get_user_id(catalog, query),
        domain=domain.name,
        item=Recommendation(domain.items.get_text(item), domain.get_title(item), probability, reasons, vetoes),
        rank=int(rank),
        n=n,
        cutoff=float(np.sort(probabilities)[-n]) if n <= len(probabilities) else 0.0,
        rated=query is not original_query,
        rejected=rejected is not None and item in rejected.items,
        mean_probability=mean_probability,
        switched_off=scorer.explain_disabled_rules(query, domain, item),
    )
