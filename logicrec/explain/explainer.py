"""Converting the groundings of the rules that fired into reasons and vetoes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Floats, concatenate_ranges
from logicrec.common.noisy_or import apply_vetoes
from logicrec.data.catalog import Domain
from logicrec.explain.display_names import DisplayNames
from logicrec.explain.factors import LazyFactors
from logicrec.explain.path_groundings import PathReader, PathRows
from logicrec.explain.results import Explained, Reason, Veto
from logicrec.explain.rule_format import GroundingRows, RuleFormatter, Span, SupportingFacts
from logicrec.explain.sentences import SentenceTemplate, build_sentence
from logicrec.inference.engine.proofs import Proof, RuleInstance
from logicrec.inference.paths.hazard import CERTAIN_HAZARD
from logicrec.inference.paths.path_program import PathBatch, PathProgram
from logicrec.logic.terms import Rule, Var
from logicrec.relations.registry import RelationRegistry

_DOMINANT_SHARE = 0.6
"""If one grounding has this share of a reason's hazard, the sentence does not mention the other ratings."""


class _PathGroups(NamedTuple):
    """Paths sorted by rule, by query and item, and by descending hazard. A group is one rule's paths to one item."""

    rows: PathRows
    bounds: list[int]
    """The first row of each group, followed by the end of the last group."""
    rules: list[int]
    hazards: list[float]
    shares: list[float]
    ranked: list[tuple[int, int]]
    """The cell (query index times item count, plus item column) and the group of each reason, strongest first."""


class Explainer:
    """Builds reasons and vetoes for items of `domain`. It caches each rule's formatter and sentence template."""

    def __init__(self, registry: RelationRegistry, domain: Domain) -> None:
        self.registry, self.domain, self.names = registry, domain, DisplayNames(registry)
        self._get_templates = lru_cache(4096)(self._build_templates)
        self._readers: dict[tuple[PathProgram, int], tuple[PathReader, SentenceTemplate]] = {}

    def _build_templates(self, rule: Rule) -> tuple[RuleFormatter, SentenceTemplate]:
        """Return the formatter of the groundings of `rule`, and the template of its sentence."""
        formatter = RuleFormatter(rule, self.registry)
        return formatter, build_sentence(formatter, self.names, self.domain)

    def explain_proof(self, proof: Proof, rules: Sequence[Rule], user: str, item: str) -> Explained:
        """Return the reasons and vetoes of `proof`, which the general engine computed from `rules`."""
        reasons = [self._explain_instances(group.instances, rules, group.share) for group in proof.groups]
        return reasons, [self._explain_instances(veto.instances, rules, veto.factor) for veto in proof.vetoes]

    def _explain_instances(self, instances: Sequence[RuleInstance], rules: Sequence[Rule], weight: float) -> Any:
        """Return one reason or veto for `instances` of `rules`. `weight` is its share or its factor."""
        spans: list[Span] = []
        for rule, group in groupby(instances, lambda instance: instance.rule):
            formatter, rule_instances = self._get_templates(rules[rule])[0], list(group)
            rows = [
                formatter.build_row(instance.values, instance.firing_probability / instance.probability)
                for instance in rule_instances
            ]
            hazards = [
                -math.log1p(-instance.firing_probability) if instance.firing_probability < 1 else CERTAIN_HAZARD
                for instance in rule_instances
            ]
            read_numbers = partial(_read_instance_numbers, rule_instances)
            spans.append((GroundingRows(formatter, rows, hazards, rows.copy, read_numbers), 0, len(rows)))
        facts, first = SupportingFacts(spans, instances[0].probability), spans[0][0]
        displayed_ratings = {(domain, first.brief_rows[0][index]) for domain, index in first.formatter.ratings}
        sentence = self._get_templates(first.formatter.rule)[1]
        has_no_dominant_grounding = first.hazards[0] < _DOMINANT_SHARE * sum(
            sum(span_groundings.hazards) for span_groundings, _, _ in spans
        )
        return _build_reason(
            facts,
            sentence,
            weight,
            len(instances),
            len(facts.compute_rating_shares().keys() - displayed_ratings) * has_no_dominant_grounding,
        )

    def explain_paths(
        self,
        program: PathProgram,
        batch: PathBatch,
        users: Sequence[str],
        items: NDArray[np.int32],
        active: Any,
        max_reasons: int | None,
    ) -> list[list[Explained]]:
        """Return the reasons and vetoes for each query of `batch` and each item in its row of `items`.

        `users` has each query's user constant, and `active` selects the rules of `program` that apply. Each rule that
        fired gives one reason or veto; with `max_reasons`, only that many of the strongest reasons are built, and no
        veto.
        """
        path_groups, reasons = _group_paths(program, batch, items, active, max_reasons), list[Any]()
        for rule, run in groupby(path_groups.rules):
            groups = slice(len(reasons), len(reasons) + len(list(run)))
            reader, sentence = self._get_reader(program, rule)
            groundings, bounds = reader.read_groundings(
                batch, users, path_groups.rows, path_groups.bounds[groups.start : groups.stop + 1]
            )
            is_veto = reader.formatter.rule.head.negated
            weights = (
                apply_vetoes(1.0, np.array(path_groups.hazards[groups])).tolist()
                if is_veto
                else path_groups.shares[groups]
            )
            for (start, stop), weight in zip(pairwise(bounds), weights, strict=True):
                facts = SupportingFacts(((groundings, start, stop),), -math.expm1(-groundings.hazards[start]))
                has_no_dominant_grounding = stop - start > 1 and groundings.hazards[start] < _DOMINANT_SHARE * sum(
                    groundings.hazards[start:stop]
                )
                extra_rating_count = _count_extra_ratings(groundings, start, stop) if has_no_dominant_grounding else 0
                reasons.append(_build_reason(facts, sentence, weight, stop - start, extra_rating_count))
        cells: list[Any] = [([], []) for _ in range(items.size)]
        for cell, group in path_groups.ranked:
            cells[cell][type(reasons[group]) is Veto].append(reasons[group])
        return [cells[query * items.shape[1] : (query + 1) * items.shape[1]] for query in range(len(users))]

    def _get_reader(self, program: PathProgram, rule: int) -> tuple[PathReader, SentenceTemplate]:
        """Return the cached grounding reader and sentence template of the path with index `rule` in `program`."""
        if (cached := self._readers.get((program, rule))) is None:
            formatter, sentence = self._get_templates(program.paths[rule].rule)
            cached = self._readers[program, rule] = PathReader(program, rule, formatter, self.domain), sentence
        return cached


def _build_reason(
    facts: SupportingFacts, sentence: SentenceTemplate, weight: float, instances: int, extra_rating_count: int
) -> Reason | Veto:
    """Return the reason or veto for `facts`. `weight` is a reason's share or a veto's factor."""
    groundings, start, _ = facts.spans[0]
    formatter, row = groundings.formatter, groundings.brief_rows[start]
    rule, text = formatter.format_instance(row, facts.probability), sentence.render(row, extra_rating_count)
    if formatter.rule.head.negated:
        return Veto(rule, facts, weight, text, instances, formatter.source)
    base_hazard = formatter.factor_layout.get_base_hazard(facts.probability)
    factors = LazyFactors(partial(groundings.list_factors, start))
    return Reason(rule, facts, weight, text, sentence.kind, instances, formatter.source, base_hazard, factors)


def _read_instance_numbers(instances: Sequence[RuleInstance], var: Var) -> Floats:
    """Return the value of the numeric variable `var` in each of `instances`."""
    return np.array([float(str(instance.values[var])) for instance in instances])


def _count_extra_ratings(groundings: GroundingRows, start: int, stop: int) -> int:
    """Return the number of ratings that groundings `start:stop` read, excluding those of the first."""
    rows, ratings = groundings.brief_rows[start:stop], groundings.formatter.ratings
    all_ratings = {(domain, row[index]) for domain, index in ratings for row in rows}
    return len(all_ratings.difference([(domain, rows[0][index]) for domain, index in ratings]))


def _group_paths(
    program: PathProgram, batch: PathBatch, items: NDArray[np.int32], active: Any, max_reasons: int | None
) -> _PathGroups:
    """Return the paths of `batch` to `items` in groups; with `max_reasons`, only the strongest groups of each item."""
    groundings = program.find_groundings(batch, items, active)
    cells = groundings.queries * np.int64(items.shape[1]) + groundings.slots
    keys = groundings.rules * np.int64(items.size) + cells
    order = np.lexsort((-groundings.hazards, keys))
    keys, is_first = keys[order], np.ones(len(keys) + 1, bool)
    is_first[1:-1] = keys[1:] != keys[:-1]
    bounds = is_first.nonzero()[0]
    group_hazards = np.add.reduceat(groundings.hazards[order], bounds[:-1]) if len(keys) else np.zeros(0)
    rules, group_cells = np.divmod(keys[bounds[:-1]], max(items.size, 1))
    is_veto = program.compiled.vetoes[rules]
    shares = group_hazards / np.maximum(np.bincount(group_cells, group_hazards * ~is_veto)[group_cells], 1e-300)
    ranked = np.lexsort((-group_hazards, is_veto, group_cells))
    if max_reasons is not None:
        ranks = np.arange(len(ranked)) - np.searchsorted(group_cells[ranked], group_cells[ranked])
        ranked = ranked[(ranks < max_reasons) & ~is_veto[ranked]]
        selected, lengths = np.sort(ranked), np.diff(bounds)
        order, bounds = (
            order[concatenate_ranges(bounds[selected], lengths[selected])],
            np.append(0, lengths[selected].cumsum()),
        )
        rules, group_cells, group_hazards, shares, ranked = (
            rules[selected],
            group_cells[selected],
            group_hazards[selected],
            shares[selected],
            selected.searchsorted(ranked),
        )
    index_rows = (groundings.queries, items.ravel()[cells], groundings.entries, groundings.middles, groundings.lasts)
    rows = PathRows(np.array(index_rows, np.intp)[:, order], groundings.hazards[order])
    ranked_groups = list(zip(group_cells[ranked].tolist(), ranked.tolist(), strict=True))
    return _PathGroups(rows, bounds.tolist(), rules.tolist(), group_hazards.tolist(), shares.tolist(), ranked_groups)
