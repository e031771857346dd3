"""Determining which rules of a `RuleSet` apply to a knowledge base, and labelling custom rules in explanations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from logicrec.common.errors import emit_warning
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.explain.results import Explained, Reason, Veto
from logicrec.logic.parsing import parse_rules
from logicrec.logic.terms import Predicate, Rule
from logicrec.model.id_references import Types, collect_predicate_types, has_id_reference
from logicrec.model.privacy import get_private_data, get_unfiltered_facts
from logicrec.model.rule_set import RuleSet
from logicrec.model.rule_signature import compute_signature, format_outline
from logicrec.relations.registry import RelationRegistry

_CUSTOM_RULE_PREFIX = "Own rule: "


def exclude_untargeted_rules(rule_set: RuleSet, kb: KnowledgeBase) -> RuleSet:
    """Return `rule_set` with no rule disabled, and custom rules for a target that it lacks marked as inapplicable.

    As background clauses, the heads of such rules would be read as ratings.
    """
    settings = get_unfiltered_facts(kb).settings
    read_predicates = {literal.predicate for rule in rule_set.steering.rules for literal in rule.body}
    untargeted_predicates = (
        settings.types.keys() - set(rule_set.targets) - (read_predicates - {*settings.ratings, *settings.targets})
    )
    return replace(
        rule_set,
        disabled_rules=frozenset(),
        inapplicable_rules=frozenset(
            rule for rule in rule_set.steering.rules if rule.head.predicate in untargeted_predicates
        ),
    )


def resolve_active_rules(rule_set: RuleSet, registry: RelationRegistry, kb: KnowledgeBase) -> RuleSet:
    """Return `rule_set` with its `disabled_rules` and `inapplicable_rules` computed from its steering and from `kb`.

    A rule that reads a private fact is excluded entirely, because removing only the fact would make a negated literal
    succeed. Warns of each inapplicable custom rule, unless `kb` has private facts.
    """
    private_predicates, private_items = get_private_data(kb)
    if not (rule_set.steering or private_predicates or private_items):
        return rule_set
    # A request's context may name a value that only a custom rule holds.
    kb.symbols.intern_all(
        arg for rule in rule_set.steering.rules for literal in rule.body for arg in literal.args if isinstance(arg, str)
    )
    types, custom_rules, inapplicable_rules = (
        collect_registry_types(registry),
        set(rule_set.steering.rules),
        set(rule_set.inapplicable_rules),
    )
    for rule in (*rule_set.learned_rules, *rule_set.steering.rules):
        is_private = rule.head.predicate in private_predicates or any(
            has_id_reference(rule, types, *entry) for entry in private_items.items()
        )
        if is_private or (
            (private_predicates or rule in custom_rules) and find_undefined_predicates(registry, rule, rule_set.targets)
        ):
            inapplicable_rules.add(rule)
    for rule in rule_set.steering.rules if not (private_predicates or private_items) else ():
        if rule in inapplicable_rules:
            message = f"this own rule is kept but not used, as the model lacks its target or what it reads: {rule}"
            emit_warning(message)
    disabled_signatures = set(map(compute_signature, parse_rules("\n".join(rule_set.steering.disabled_outlines))))
    disabled_rules = {
        rule
        for rule in (rule_set.learned_rules if disabled_signatures else ())
        if rule.head.predicate in rule_set.targets
        and compute_signature(*parse_rules(format_outline(rule, registry))) in disabled_signatures
    }
    return replace(
        rule_set,
        disabled_rules=frozenset(disabled_rules - inapplicable_rules - custom_rules),
        inapplicable_rules=frozenset(inapplicable_rules),
    )


def collect_registry_types(registry: RelationRegistry) -> Types:
    """Return the argument types of the stored predicates and of the derived relations of `registry`."""
    return collect_predicate_types(registry.base_engine.kb) | {
        predicate: definition.types for predicate, definition in registry.definitions.items()
    }


def find_undefined_predicates(registry: RelationRegistry, rule: Rule, targets: Sequence[Predicate]) -> list[Predicate]:
    """Return the predicates without facts or rules that `rule` reads at any depth, other than `targets`."""
    engine = registry.engine
    dependencies = engine.dependencies(literal.predicate for literal in rule.body if not literal.is_infix)
    return sorted(
        predicate
        for predicate in dependencies - set(targets)
        if not engine.defines(predicate) and not engine.program.may_be_provided(predicate)
    )


def format_steering_comments(rule_set: RuleSet, target: Predicate) -> Iterator[str]:
    """Yield a ProbLog comment line for each disabled rule and each applicable custom rule for `target`."""
    for rule in rule_set.rules_by_number.values() if rule_set.steering else ():
        if rule.head.predicate == target and rule in rule_set.disabled_rules:
            yield f"% Switched off, and so not below: {rule}\n"
        elif (
            rule.head.predicate == target
            and rule in rule_set.steering.rules
            and rule not in rule_set.inapplicable_rules
        ):
            yield f"% An own rule, not learned: {rule}\n"


def label_custom_rules(rule_set: RuleSet, rows: list[list[Explained]]) -> list[list[Explained]]:
    """Return `rows` with `kind="own"` and a text prefix on each reason and veto that comes from a custom rule."""
    if not (custom_sources := set(map(str, rule_set.steering.rules))):
        return rows

    def add_label[Fired: (Reason, Veto)](entry: Fired) -> Fired:
        return (
            replace(entry, kind="own", text=_CUSTOM_RULE_PREFIX + entry.text)
            if entry.source in custom_sources
            else entry
        )

    return [
        [([add_label(reason) for reason in reasons], [add_label(veto) for veto in vetoes]) for reasons, vetoes in row]
        for row in rows
    ]
