"""Listing a model's rules with their statistics, and its steering, for `logicrec rules` and the HTTP API."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from logicrec.logic.parsing import parse_rules
from logicrec.model.model import Model
from logicrec.model.privacy import find_settings_marks, get_unfiltered_facts
from logicrec.model.rule_scorer import RuleScorer
from logicrec.model.rule_signature import compute_signature, format_outline


@dataclass(frozen=True)
class ListedRule:
    """One rule with its number, state and validation statistics. The field names are JSON keys."""

    number: int
    """The position in `rules.pl`, from 1. Custom rules follow the learned ones."""
    target: str
    rule: str
    outline: str
    """The rule without its numeric parameters."""
    is_veto: bool
    crosses_domains: bool
    support: int | None = None
    probability: float | None = None
    lift: float | None = None
    weight: float | None = None
    is_own: bool = False
    is_off: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON-serializable dictionary."""
        return asdict(self)


def list_rules(scorer: RuleScorer) -> list[ListedRule]:
    """Return the learned target rules and the custom rules of `scorer`, excluding inapplicable ones."""
    rule_set, registry, listed_rules = scorer.rule_set, scorer.registry, []
    domains = {domain.predicate: domain for domain in scorer.catalog.domains.values()}
    for number, rule in rule_set.rules_by_number.items():
        if rule in rule_set.inapplicable_rules:
            continue
        target, record, is_custom = (
            rule.head.predicate,
            rule_set.records.get(str(rule)),
            rule in rule_set.steering.rules,
        )
        crosses_domains = target in domains and registry.reads_other_domain(rule, domains[target])
        outline_text = str(rule) if is_custom else format_outline(rule, registry)
        extra_fields = {
            "is_own": is_custom,
            "is_off": rule in rule_set.disabled_rules,
            **(record._asdict() if record and not is_custom else {}),
        }
        listed_rules.append(
            ListedRule(number, str(target), str(rule), outline_text, rule.head.negated, crosses_domains, **extra_fields)
        )
    return listed_rules


def sort_by_weight(rules: Sequence[ListedRule]) -> list[ListedRule]:
    """Return the `rules` that have a weight (a share in the top candidates' probabilities), heaviest first."""
    return sorted((rule for rule in rules if rule.weight), key=lambda rule: -(rule.weight or 0))


def sort_by_surprise(rules: Sequence[ListedRule]) -> list[ListedRule]:
    """Return the `rules` with a lift above 1.05, without vetoes, in descending order of lift.

    Cross-domain rules come first, because a single-domain model could not have found them.
    """
    candidates = [rule for rule in rules if (rule.lift or 0) > 1.05 and not rule.is_veto]
    return sorted(candidates, key=lambda rule: (not rule.crosses_domains, -(rule.lift or 0)))


def format_rule_listing(rules: Sequence[ListedRule], max_count: int) -> Iterator[str]:
    """Yield the lines of a report on the enabled learned `rules`, with at most `max_count` per section and target."""
    rules = [rule for rule in rules if not (rule.is_own or rule.is_off)]
    for target in dict.fromkeys(rule.target for rule in rules):
        target_rules = [rule for rule in rules if rule.target == target]
        sections = {
            "Strongest": sort_by_weight(target_rules)[:max_count],
            "Most surprising": sort_by_surprise(target_rules)[:max_count],
            "Vetoes": [rule for rule in target_rules if rule.is_veto and rule.support is not None][:max_count],
        }
        yield f"{target}: {len(target_rules)} rule{'s' * (len(target_rules) != 1)}"
        for title, section_rules in sections.items():
            yield from [f"\n{title}", "  rule  support  probability    lift  weight"] if section_rules else []
            for rule in section_rules:
                statistics = f"{rule.support:7,}  {rule.probability:11.3g}  {rule.lift:6.1f}  {rule.weight:6.1%}"
                yield f"  {rule.number:4}  {statistics}  {rule.outline}"
        yield from (f"\n  {rule.number:4}  {rule.rule}" for rule in target_rules if rule.support is None)
        yield ""


def format_steering(model: Model) -> Iterator[str]:
    """Yield the lines of a report on the custom rules, disabled rules and privacy marks of `model`."""
    kb, scorer, steering = model.kb, model.rule_scorer, model.steering
    custom_lines, disabled_lines, inapplicable_count = (
        [f"{number:4}  {rule}" for number, rule in enumerate(steering.rules, 1)],
        list(steering.disabled_outlines),
        0,
    )
    if scorer:
        rule_set = scorer.rule_set
        custom_lines = [
            f"{number:4}  {rule}"
            + "  % not used: it reads something private or missing" * (rule in rule_set.inapplicable_rules)
            for number, rule in rule_set.rules_by_number.items()
            if rule in steering.rules
        ]
        matched = [rule for rule in list_rules(scorer) if rule.is_off]
        signatures = {_parse_signature(rule.outline) for rule in matched}
        disabled_lines = [f"{rule.number:4}  {rule.outline}" for rule in matched]
        disabled_lines += [
            f"   -  {text}  % no rule has this shape now"
            for text in steering.disabled_outlines
            if _parse_signature(text) not in signatures
        ]
        inapplicable_count = len(rule_set.inapplicable_rules - set(steering.rules))
    private_lines = [
        *map(str, steering.private_marks),
        *(f"{mark}, by the settings" for mark in find_settings_marks(get_unfiltered_facts(kb))),
    ]
    private_lines += [
        f"({inapplicable_count} learned rule{'s read' if inapplicable_count > 1 else ' reads'} these, and cannot fire)"
    ] * bool(inapplicable_count)
    for title, lines in {"Own rules": custom_lines, "Switched off": disabled_lines, "Private": private_lines}.items():
        yield from [title, *(f"  {line}" for line in lines), ""] if lines else []


def _parse_signature(text: str) -> object:
    """Parse the single rule in `text`, and return its `compute_signature` key for comparison with other rules."""
    return compute_signature(*parse_rules(text))
