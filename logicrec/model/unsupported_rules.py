"""Finding learned rules that depend on fewer users than the minimum support, which a recount cannot make safe."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from logicrec.common.progress import log
from logicrec.inference.errors import RowLimitError, UnsupportedProgramError
from logicrec.logic.terms import Rule, Var
from logicrec.model.rule_set import RuleSet
from logicrec.relations.other_users import reads_other_user
from logicrec.relations.registry import RelationRegistry


def find_unsupported_ranking_rules(rule_set: RuleSet, registry: RelationRegistry) -> list[Rule]:
    """Return the unedited ranking rules that read single users. Only learning with a support of 1 emits them."""
    rules = (rule for rule in rule_set.learned_rules if str(rule) in rule_set.records)
    return [rule for rule in rules if reads_other_user(rule.body, rule.head.args[0], registry)]


def find_unsupported_accuracy_rules(rule_set: RuleSet, registry: RelationRegistry) -> list[Rule]:
    """Return the rules of the objective `accuracy` that read single users, or whose constants describe too few.

    That objective follows ProbFOIL, which has no minimum support. Its targets are those without any record.
    """
    if registry.min_support == 1:
        return []
    targets = {domain.predicate for domain in registry.catalog.domains.values()} & set(rule_set.targets)
    targets -= {target for target in targets for text in rule_set.records if f"{target.name}(U," in text.split(":-")[0]}
    return [
        rule
        for rule in rule_set.learned_rules
        if rule.head.predicate in targets and rule not in rule_set.inapplicable_rules
        if reads_other_user(rule.body, rule.head.args[0], registry) or _has_rare_constants(rule, registry)
    ]


def _has_rare_constants(rule: Rule, registry: RelationRegistry) -> bool:
    """Return whether `rule` has constants, and covers the ratings of some users but fewer than `min_support`."""
    user, literals = rule.head.args[0], [rule.head, *(literal for literal in rule.body if not literal.is_infix)]
    if not isinstance(user, Var) or all(isinstance(arg, Var) for literal in literals for arg in literal.args):
        return False
    try:
        groundings = registry.engine.ground([replace(rule.head, negated=False), *rule.body])
    except (RowLimitError, UnsupportedProgramError):
        return False
    return 0 < len(np.unique(groundings.columns[user])) < registry.min_support


def remove_unsupported_rules(rule_set: RuleSet, rules: Collection[Rule]) -> RuleSet:
    """Return `rule_set` without `rules`, and log each. A rule that is only disabled would show in explanations."""
    if not rules:
        return rule_set
    for rule in rules:
        log.warning("Leaving out a rule that rests on fewer users than min_support: %s", rule)
    return rule_set.without_rules(rules)
