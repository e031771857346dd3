"""A model's rules and steering. The rule text is the single source for printing, saving, editing and evaluation."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from logicrec.logic.parsing import parse_rules
from logicrec.logic.term_parser import GAP, STATEMENT
from logicrec.logic.terms import Predicate, Rule
from logicrec.relations.rule_record import RuleRecord
from logicrec.storage.journal import Journal

if TYPE_CHECKING:
    from logicrec.model.privacy import PrivacyMark


@dataclass(frozen=True)
class Steering:
    """The custom rules, disabled rules and privacy marks that an operator set on a model. They persist across learning.

    Custom rules are called "own rules" in the user documentation, in messages and in the model directory.
    """

    rule_text: str = ""
    """The operator's rules and vetoes, as ProbLog text."""
    disabled_outlines: tuple[str, ...] = ()
    """The disabled learned rules, each as the text that `format_outline` returns."""
    private_marks: tuple[PrivacyMark, ...] = ()
    journal: Journal = field(default_factory=Journal, compare=False, repr=False)
    """The version at which each custom rule, outline and mark was added or removed."""
    inherited_min_support: str | None = field(default=None, compare=False)
    """The value of `option(min_support,K)` if it comes from a saved model, and was not passed explicitly."""

    def __bool__(self) -> bool:
        return bool(self.rule_text.strip() or self.disabled_outlines or self.private_marks)

    @cached_property
    def rules(self) -> list[Rule]:
        """The custom rules and vetoes, parsed from `rule_text`."""
        return parse_rules(self.rule_text, "own.pl")

    def __or__(self, other: Steering) -> Steering:
        added = rewrite_rules(other.rule_text, lambda rule, statement: "" if rule in self.rules else statement)
        return replace(
            self,
            rule_text=self.rule_text if set(other.rules) <= set(self.rules) else f"{self.rule_text}{added.strip()}\n",
            disabled_outlines=tuple(dict.fromkeys((*self.disabled_outlines, *other.disabled_outlines))),
            private_marks=tuple(dict.fromkeys((*self.private_marks, *other.private_marks))),
        )


@dataclass(frozen=True)
class RuleSet:
    """The learned rules of a model as ProbLog text, with their statistics and the steering that applies to them."""

    text: str
    """The learned rules."""
    targets: tuple[Predicate, ...]
    records: Mapping[str, RuleRecord] = field(default_factory=dict)
    """The validation statistics, keyed by rule text, so that an edited rule has none."""
    recursive: tuple[Predicate, ...] = ()
    """The targets whose bodies read their own predictions."""
    partial: bool = False
    path: str | None = None
    """The source file of `text`, for error messages."""
    steering: Steering = field(default_factory=Steering)
    disabled_rules: frozenset[Rule] = frozenset()
    """The learned rules that `steering` disables."""
    inapplicable_rules: frozenset[Rule] = frozenset()
    """The rules that cannot apply, because they refer to private data or an undefined predicate."""

    @cached_property
    def learned_rules(self) -> list[Rule]:
        """All clauses of `text`, including disabled and inapplicable ones."""
        rules = parse_rules(self.text, self.path or "the rules")
        # The text states its horizon for use without the model directory, whose settings hold the same value.
        return [rule for rule in rules if (rule.head.name, *rule.head.args[:1]) != ("option", "horizon")]

    @cached_property
    def clauses(self) -> list[Rule]:
        """The learned and custom clauses, excluding disabled and inapplicable ones."""
        enabled_rules = (
            [rule for rule in self.learned_rules if rule not in self.disabled_rules]
            if self.disabled_rules
            else self.learned_rules
        )
        all_rules = [*enabled_rules, *self.steering.rules]
        return (
            [rule for rule in all_rules if rule not in self.inapplicable_rules]
            if self.inapplicable_rules
            else all_rules
        )

    @property
    def rules(self) -> list[Rule]:
        """The elements of `clauses` whose head is a target."""
        return [rule for rule in self.clauses if rule.head.predicate in self.targets]

    @property
    def background(self) -> list[Rule]:
        """The elements of `clauses` whose head is not a target. They are background knowledge for `rules`."""
        return [rule for rule in self.clauses if rule.head.predicate not in self.targets]

    @property
    def rules_by_number(self) -> dict[int, Rule]:
        """The learned target rules and then all custom rules, by their number in `logicrec rules`, from 1."""
        learned = [rule for rule in self.learned_rules if rule.head.predicate in self.targets]
        return dict(enumerate([*learned, *self.steering.rules], 1))

    @cached_property
    def program_text(self) -> str:
        """The ProbLog text of `clauses`, with a comment in place of each disabled or inapplicable learned rule."""

        def format_statement(rule: Rule, statement: str) -> str:
            return (
                "% (left out)"
                if rule in self.inapplicable_rules
                else f"% Switched off: {rule}"
                if rule in self.disabled_rules
                else statement
            )

        learned_text = (
            rewrite_rules(self.text, format_statement) if self.disabled_rules or self.inapplicable_rules else self.text
        )
        custom_text = "".join(f"{rule}\n" for rule in self.steering.rules if rule not in self.inapplicable_rules)
        return f"{learned_text}\n% Own rules\n{custom_text}" if custom_text else learned_text

    def is_filter(self, rule: Rule) -> bool:
        """Return whether `rule` is custom or a veto, or has a negation, an inequality or a constant in its head."""
        has_exclusion = any(literal.negated or literal.name in ("\\=", "\\==") for literal in (rule.head, *rule.body))
        return has_exclusion or rule in self.steering.rules or any(isinstance(arg, str) for arg in rule.head.args)

    def get_target_rules(self, target: Predicate) -> list[Rule]:
        """Return the elements of `clauses` whose head is `target`, including vetoes."""
        return [rule for rule in self.clauses if rule.head.predicate == target]

    def with_only_rules(self, rules: list[Rule]) -> RuleSet:
        """Return a rule set of just `rules`, with the same targets and without steering or statistics."""
        return RuleSet("\n".join(map(str, rules)), self.targets, recursive=self.recursive)

    def without_rules(self, rules: Collection[Rule]) -> RuleSet:
        """Return this rule set without the learned `rules` and their statistics."""
        text, removed = (
            rewrite_rules(self.text, lambda rule, statement: statement * (rule not in rules)),
            set(map(str, rules)),
        )
        return replace(
            self, text=text, records={key: record for key, record in self.records.items() if key not in removed}
        )

    def __add__(self, other: RuleSet) -> RuleSet:
        return replace(
            self,
            text=f"{self.text}\n{other.text}" if self.text else other.text,
            targets=(*self.targets, *other.targets),
            records={**self.records, **other.records},
            recursive=(*self.recursive, *other.recursive),
            partial=self.partial or other.partial,
        )


def rewrite_statements(text: str, transform: Callable[[str], str]) -> str:
    """Return the ProbLog `text` with each statement replaced by `transform(statement)`, and its comments kept.

    If the result for a statement is empty, its line break is removed too.
    """
    pattern, parts, offset = re.compile(f"({GAP})({STATEMENT})([ \t]*\n)?"), [], 0
    text += "" if text.endswith("\n") or not text else "\n"
    while match := pattern.match(text, offset):
        changed, offset = transform(match[2]), match.end()
        parts.append(match[1] + (changed and changed + (match[3] or "\n" * changed.startswith("%"))))
    return "".join(parts) + text[offset:]


def rewrite_rules(text: str, transform: Callable[[Rule, str], str]) -> str:
    """Return `text` with each statement replaced by `transform(parsed_rule, statement)`."""
    return rewrite_statements(text, lambda statement: transform(parse_rules(statement)[0], statement))
