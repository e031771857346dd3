"""The rules of the forward learner, each a short body and the named factors that multiply its hazard."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, override

from logicrec.inference.paths.hazard import Hazard
from logicrec.inference.paths.unfolding import build_factor_clause
from logicrec.learning.ranking.grammar_symbols import build_literal, make_unused_variable
from logicrec.learning.ranking.search_space import SearchSpace, Step
from logicrec.learning.ranking.template import ITEM, USER, RuleTemplate
from logicrec.logic.terms import Literal, Predicate, Rule, Term, Var
from logicrec.relations.families import event_types, ratings, recency, segments, time_links, trends
from logicrec.relations.families.items import ANY_ITEM
from logicrec.relations.family import Measure, RelationDefinition, RelationFamily
from logicrec.relations.names import to_name_prefix, to_name_suffix
from logicrec.relations.registry import RelationRegistry

_DATED_FAMILIES = {
    ratings.RATED: recency.RATED_LATEST,
    ratings.LIKED: recency.LIKED_LATEST,
    ratings.DISLIKED: recency.DISLIKED_LATEST,
}
_RESULT, _KEY = Var("W"), Var("J")
_COUNTED_DEMAND_POWER, _FITTED_DEMAND_POWER = -0.7, -0.3
"""Initial exponents of `Demand` beside a link that grows with popularity, which the shared prior would count again."""


class ForwardSearchSpace(SearchSpace):
    """The search space in which histories are read as baskets and relative to now."""

    default_grammar = "now"

    @override
    def adapt_steps(self, steps: Sequence[Step], is_veto: bool) -> Sequence[Step]:
        """Return `steps` with each history relation that has measures replaced by its variant relative to now."""
        get_definition = self.symbols.registry.get_definition
        return [
            (get_definition(_DATED_FAMILIES[definition.family], definition.domains[0]), args)
            if definition.family in _DATED_FAMILIES and definition.measures
            else (definition, args)
            for definition, args in steps
        ]


@dataclass(frozen=True)
class NamedFactor:
    """The clause `name(*keys, W) :- body, W is <a product of powers of the measures in body>`."""

    name: str
    keys: tuple[Var, ...]
    body: tuple[Literal, ...]
    label: str
    """The name of the variable that holds `W` in a rule."""

    def build_clause(self, powers: Mapping[Var, float]) -> Rule:
        """Return the clause with `powers`. A literal without any of them, or a test on it, stays as a condition."""
        powers = {var: power for var, power in powers.items() if power}
        tested = {var for literal in self.body if literal.is_infix for var in literal.variables}
        variables = {var for literal in self.body for var in literal.variables}
        unused: dict[Var, Term] = {var: Var(f"_{var}") for var in variables - {*self.keys, *powers, *tested}}
        body = [literal.substitute(unused) for literal in self.body]
        return build_factor_clause(Literal(self.name, (*self.keys, _RESULT)), body, powers)


class Parameter(NamedTuple):
    """An exponent: that of the measure `var` in a shared factor, or in one rule."""

    scope: NamedFactor | RuleTemplate
    var: Var


@dataclass(frozen=True, eq=False)
class FactoredTemplate:
    """A rule of one segment. `template` holds its own exponents, and its body calls each of `factors`."""

    template: RuleTemplate
    factors: Mapping[NamedFactor, Literal]
    is_cold: bool

    @cached_property
    def _body_with_parameters(self) -> tuple[tuple[Literal, ...], dict[Var, Parameter]]:
        body, parameters = [], {var: Parameter(self.template, var) for var in self.template.powers}
        factors = {call: factor for factor, call in self.factors.items()}
        for literal in self.template.body:
            if (factor := factors.get(literal)) is None:
                body.append(literal)
                continue
            variables = dict.fromkeys(var for inner in factor.body for var in inner.variables if var not in factor.keys)
            renamings = {var: Var(f"{var}_{factor.name}") for var in variables}
            parameters |= {renamed: Parameter(factor, var) for var, renamed in renamings.items()}
            arguments = dict(zip(factor.keys, literal.args, strict=False))
            body += [inner.substitute({**arguments, **renamings}) for inner in factor.body]
        return tuple(body), parameters

    @property
    def parameters(self) -> dict[Var, Parameter]:
        """The exponent of each measure variable of `unfolded_template`."""
        return self._body_with_parameters[1]

    @property
    def unfolded_template(self) -> RuleTemplate:
        """The rule with the bodies of its factors in place of their calls."""
        return replace(self.template, body=self._body_with_parameters[0], powers=dict.fromkeys(self.parameters, 1.0))

    def build_rule(self, scale: float, powers: Mapping[Var, float]) -> Rule:
        """Return the short rule with `scale` and its own exponents `powers`."""
        multipliers = [call.variables[-1] for call in self.factors.values()]
        return self.template.build_rule(Hazard(scale, powers).round_parameters(), multipliers or None)


class FactorBuilder:
    """Attaches the shared factors and the segment's gate to the rules for the domain `target`."""

    def __init__(self, registry: RelationRegistry, target: str) -> None:
        self.registry, self.target, prefix = registry, target, to_name_prefix(target)
        has_evidence = bool(registry.statistics[target].timeline.evidence_logs)
        self._cold_gate = event_types.UNSEEN if has_evidence else segments.HAS_NO_RATINGS
        item_body = self._build_literals((trends.TREND, trends.TRAITS, *[event_types.INTEREST] * has_evidence), ITEM)
        self.prior = self._define_factor(f"{prefix}Prior", (ITEM,), item_body, "Prior")
        self.repeat_prior = self._define_factor(f"{prefix}RepeatPrior", (ITEM,), item_body, "Prior")
        visits = self._build_literals((recency.VISITS,), USER)
        self.activity = self._define_factor(f"{prefix}Activity", (USER,), visits, "Activity")

    def _build_literals(self, families: Iterable[RelationFamily], key: Var) -> list[Literal]:
        return [build_literal(self.registry.get_definition(family, self.target), (key,), ())[0] for family in families]

    def _define_factor(self, name: str, keys: tuple[Var, ...], body: Sequence[Literal], label: str) -> NamedFactor:
        while self.registry.engine.defines(Predicate(name, len(keys) + 1)):
            name += "_"
        return NamedFactor(name, keys, tuple(body), label)

    def get_measure(self, parameter: Parameter) -> Measure:
        """Return the measure whose exponent is `parameter`, with the initial power that it has in its scope."""
        scope, var = parameter
        literal = next(literal for literal in scope.body if var in literal.args and not literal.is_infix)
        definition = self.registry.definitions[literal.predicate]
        measure = definition.measures[literal.args.index(var) - len(definition.types)]
        if isinstance(scope, RuleTemplate):
            return measure._replace(initial_power=scope.powers[var])
        return measure._replace(initial_power=-0.4) if definition.family is segments.HISTORY_LENGTH else measure

    def reads_target_history(self, template: RuleTemplate) -> bool:
        """Return whether `template` can hold only for a user with events in the target domain."""
        return any(
            definition.read_user_facts and definition.domains[:1] == (self.target,) and literal.args[0] == USER
            for literal, definition in self._list_relations(template)
        )

    def _list_relations(self, template: RuleTemplate) -> list[tuple[Literal, RelationDefinition]]:
        definitions = self.registry.definitions
        literals = (literal for literal in template.body if literal.predicate in definitions and not literal.negated)
        return [(literal, definitions[literal.predicate]) for literal in literals]

    def attach_factors(self, template: RuleTemplate, is_cold: bool) -> FactoredTemplate:
        """Return `template` for the users without (`is_cold`) or with events in the target domain.

        A veto gets only the segment's gate. Any other rule is multiplied by the item's prior, by the weight of the
        history item that it starts from and, unless `is_cold`, by the user's activity.
        """
        relations, factors = self._list_relations(template), dict[NamedFactor, Literal]()
        get_definition, is_veto = self.registry.get_definition, template.head.negated

        def call_factor(factor: NamedFactor, *args: Term) -> Literal:
            used_variables = [var for literal in (*template.body, *factors.values()) for var in literal.variables]
            factors[factor] = Literal(factor.name, (*args, make_unused_variable(factor.label, used_variables)))
            return factors[factor]

        def append_relation(family: RelationFamily, key: Var, power: float = 0.0) -> RuleTemplate:
            used_variables = [var for literal in template.body for var in literal.variables]
            literal, powers = build_literal(get_definition(family, self.target), (key,), used_variables)
            return template.with_literal(literal, dict.fromkeys(powers, power))

        entries = [
            (literal, definition)
            for literal, definition in relations
            if definition.family.has_unique_keys and definition.family.is_rating and literal.args[0] == USER
        ]
        is_repeat = any(literal.args[1] == ITEM for literal, _ in entries)
        if entries and not is_veto and (split := self._extract_history_factor(template, *entries[0])):
            (factor, remaining), entry = split, entries[0][0]
            call = call_factor(factor, *entry.args[:2])
            template = replace(remaining, body=tuple(call if other == entry else other for other in remaining.body))
        if not is_veto and template.head.args[1] == ITEM:
            if template.mined_hazard is None and not is_repeat and (is_cold or not template.is_essential):
                template = append_relation(trends.DEMAND, ITEM, _choose_demand_power(relations))
            template = template.with_literal(call_factor(self.repeat_prior if is_repeat else self.prior, ITEM), {})
        if is_cold:
            template = append_relation(self._cold_gate, USER)
        elif not is_veto:
            template = template.with_literal(call_factor(self.activity, USER), {})
        elif not self.reads_target_history(template):
            template = append_relation(segments.HAS_RATINGS, USER)
        sources = [
            definition.domains[0]
            for _, definition in relations
            if definition.family.counts_co_ratings and len(set(definition.domains)) > 1 and not is_veto
        ]
        return FactoredTemplate(replace(template, source_domain=next(iter(sources), None)), factors, is_cold)

    def _extract_history_factor(
        self, template: RuleTemplate, entry: Literal, definition: RelationDefinition
    ) -> tuple[NamedFactor, RuleTemplate] | None:
        """Return the factor for the history literal `entry`, and `template` without its window and exponents.

        The result is None if a test other than the window reads a measure of `entry`.
        """
        measures, domain = set(entry.args[2:]), definition.domains[0]
        tests = [literal for literal in template.body if literal != entry and measures.intersection(literal.variables)]
        window_size = template.window_size if tests else None
        if len(tests) > (window_size is not None):
            return None
        body = [build_literal(definition, (USER, _KEY), ())[0], *tests]
        if not definition.event_name:
            body.append(build_literal(self.registry.get_definition(segments.HISTORY_LENGTH, domain), (USER,), ())[0])
        name = definition.name + (f"Last{window_size}" if window_size else "Weight")
        name += f"For{to_name_suffix(self.target)}" * (domain != self.target)
        remaining = replace(
            template,
            body=tuple(literal for literal in template.body if literal not in tests),
            powers={var: power for var, power in template.powers.items() if var not in measures},
        )
        return self._define_factor(
            name, (USER, _KEY), body, "Habit" if definition.family is recency.LIKED_BEFORE else "Recency"
        ), remaining


def _choose_demand_power(relations: Sequence[tuple[Literal, RelationDefinition]]) -> float:
    """Return the initial exponent of `Demand` for a rule over `relations`."""
    links = [definition.family for literal, definition in relations if literal.args[1:2] == (ITEM,)]
    if not links or links[0] is ANY_ITEM or links[0].is_content_based:
        return 0.0
    is_fitted = links[0] in (time_links.SUGGESTS, time_links.SAME_AUDIENCE)
    return _FITTED_DEMAND_POWER if is_fitted else _COUNTED_DEMAND_POWER
