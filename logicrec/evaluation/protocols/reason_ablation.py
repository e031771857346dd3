"""The offline test of reasons: whether an item leaves the list when the facts of its first reason are deleted."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from logicrec.common.arrays import Indices
from logicrec.data.catalog import Domain, Queries
from logicrec.data.relation import Relation
from logicrec.evaluation.confidence_intervals import Estimate, estimate_mean, estimate_proportion
from logicrec.evaluation.protocols.cases import EvaluationCases
from logicrec.evaluation.protocols.top_n import RankedLists
from logicrec.explain.results import Reason
from logicrec.logic.formula import Event, parse_formula
from logicrec.logic.parsing import parse_goal
from logicrec.logic.terms import Predicate, format_term
from logicrec.recommend.recommender import Recommender
from logicrec.relations.registry import RelationRegistry


@dataclass(frozen=True)
class AblationResult:
    """How often listed items left their list after deleting the facts of their first reason, and random facts."""

    sampled: int
    """Listed items, one at random from each of this many users."""
    tested: int
    """The sampled items whose first reason names a fact about the user. A popularity reason names none."""
    without_choice: int
    """The tested items whose reason names all such facts, so that random deletion removes the same facts."""
    reason: Estimate
    """How often the item left the list without the facts of its first reason."""
    random: Estimate
    """How often it left the list without equally many random facts of the same kinds."""
    difference: Estimate


class AblationTrials(NamedTuple):
    """The raw outcomes of `ablate_reasons`. The counts are as in `AblationResult`."""

    sampled: int
    without_choice: int
    outcomes: Indices
    """`[tested, 2]`: 1 if the item left its list without the reason's facts, and without random facts."""


def summarize_ablation(trials: Collection[AblationTrials]) -> AblationResult:
    """Return the estimates from the `trials` of all folds together."""
    sampled_counts, without_choice_counts, outcomes = zip(*trials, strict=True)
    reason, random = np.concatenate(outcomes).T
    shares = (estimate_proportion(int(dropped.sum()), len(reason)) for dropped in (reason, random))
    difference = estimate_mean(reason - random, -1)
    return AblationResult(
        sum(sampled_counts), len(reason), sum(without_choice_counts), next(shares), next(shares), difference
    )


class _UserFact(NamedTuple):
    """A rated item, as its domain's name and its index; or an attribute or context, as its predicate and its value's
    code.
    """

    source: str | Predicate
    value: int

    @property
    def kind(self) -> str:
        """The domain name if the fact is a rating, and else the empty string."""
        return self.source if isinstance(self.source, str) else ""


def ablate_reasons(
    model: Recommender, cases: EvaluationCases, lists: RankedLists, max_items: int, rng: Generator
) -> AblationTrials:
    """Test the first reason of one random item from each of at most `max_items` of `lists`.

    Facts are deleted from the query only; `model` and its statistics do not change.
    """
    scorer, registry, domain = model.scorer, model.registry, model.catalog.get_domain(cases.domain.predicate)
    queries, listed_items, outcomes, without_choice = cases.translate_queries(model.catalog), lists.listed_items, [], 0
    rows = rng.permutation(np.flatnonzero(listed_items[:, 0] >= 0))[:max_items]
    for row in rows.tolist():
        query, item = (
            queries.select_queries(np.array([row])),
            int(rng.choice(listed_items[row][listed_items[row] >= 0])),
        )
        reasons, user_facts = scorer.explain(query, domain, [item])[0][0], _list_user_facts(registry, query)
        named = set(_list_reason_facts(registry, query, domain, reasons[0])) & set(user_facts) if reasons else set()
        if not named:
            continue
        counts = Counter(fact.kind for fact in user_facts if fact in named)
        pools = {kind: [fact for fact in user_facts if fact.kind == kind] for kind in counts}
        random_facts = {
            pool[index] for kind, pool in pools.items() for index in rng.permutation(len(pool))[: counts[kind]]
        }
        without_choice += len(named) == sum(map(len, pools.values()))
        competitors = cases.allowed.copy()
        if not scorer.catalog.repeats:
            # An item whose rating is deleted does not become a competitor.
            competitors[query.histories[domain.name].items] = False
        competitors[item], tie_order = False, rng.random()
        outcome = []
        for deleted in (named, random_facts):
            probabilities = scorer.probabilities(_delete_facts(registry, query, user_facts, deleted), domain)[0]
            higher_count, tied_count = (
                (probabilities[competitors] > probabilities[item]).sum(),
                (probabilities[competitors] == probabilities[item]).sum(),
            )
            outcome.append(
                probabilities[item] == 0 or higher_count + int(tie_order * (tied_count + 1)) >= listed_items.shape[1]
            )
        outcomes.append(outcome)
    return AblationTrials(len(rows), without_choice, np.array(outcomes, np.int64).reshape(-1, 2))


def _list_user_facts(registry: RelationRegistry, query: Queries) -> list[_UserFact]:
    facts = [
        _UserFact(name, item) for name, history in query.histories.items() for item in np.unique(history.items).tolist()
    ]
    stated = {
        attribute.predicate: attribute.values[attribute.entity_indices == query.users[0]]
        for attribute in registry.catalog.user_attributes
        if attribute.entity_position == 0
    } | {predicate: relation.columns[1] for predicate, relation in query.facts.items()}
    return facts + [
        _UserFact(predicate, code) for predicate, codes in stated.items() for code in np.unique(codes).tolist()
    ]


def _list_reason_facts(
    registry: RelationRegistry, query: Queries, target: Domain, reason: Reason
) -> Iterator[_UserFact]:
    """Yield the facts about the user of `query` that `reason` cites positively."""
    catalog = registry.catalog
    if reason.kind == "influence":
        for term in (term for text in reason.facts for term in parse_formula(text).terms()):
            if isinstance(term, Event):
                continue
            domain = catalog.get_domain(term.domain or target.name)
            yield _UserFact(domain.name, domain.items.find_index(term.item))
        return
    user = catalog.symbols[catalog.users.codes[query.users[0]] if query.users[0] >= 0 else registry.anonymous_user]
    for literal in (parse_goal(text)[0] for text in reason.facts if f"({user}," in text):
        if literal.negated or format_term(literal.args[0]) != user:
            continue
        code = catalog.symbols.find_code(format_term(literal.args[1]))
        if name := registry.history_domains.get(literal.predicate):
            yield _UserFact(name, int(catalog.domains[name].items.get_indices(np.array([code]))[0]))
        else:
            definition = registry.definitions.get(literal.predicate)
            yield _UserFact(
                definition.uncertain_predicate if definition and definition.uncertain_predicate else literal.predicate,
                code,
            )


def _delete_facts(
    registry: RelationRegistry, query: Queries, user_facts: Collection[_UserFact], deleted: Collection[_UserFact]
) -> Queries:
    """Return `query`, whose facts are `user_facts`, without `deleted`. An emptied attribute gets the unknown value."""
    histories = {
        name: history.filter_rows(~np.isin(history.items, [fact.value for fact in deleted if fact.source == name]))
        for name, history in query.histories.items()
    }
    facts = dict(query.facts)
    for predicate in {fact.source for fact in deleted if isinstance(fact.source, Predicate)}:
        # A query without a row would get the stored facts back.
        remaining = [fact.value for fact in user_facts if fact.source == predicate and fact not in deleted] or [
            registry.unknown_value
        ]
        facts[predicate] = Relation((np.zeros(len(remaining), np.int64), np.array(remaining, np.int32)))
    return replace(query, histories=histories, facts=facts, stored=False)
