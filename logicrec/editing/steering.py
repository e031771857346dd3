"""Adding and removing custom rules, disabling learned rules, and marking data private. See `docs/steering.md`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from logicrec.common.errors import InputError, LogicrecWarning, format_suggestion
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.editing.erasure import UserMatcher, collect_ids
from logicrec.editing.fact_editor import FactEditor, reencode_relations
from logicrec.editing.fact_updates import apply_facts, declare_types
from logicrec.logic.declarations import DECLARATIONS
from logicrec.logic.parsing import parse_rules, to_clause
from logicrec.logic.sandbox import check_no_file_loading
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term, split_statements
from logicrec.logic.terms import Predicate, Rule
from logicrec.model.active_rules import find_undefined_predicates
from logicrec.model.model import Model, copy_model_facts, rebuild_model
from logicrec.model.neural_scorer import build_custom_rule_scorer
from logicrec.model.privacy import (
    PrivacyMark,
    find_settings_marks,
    get_private_data,
    get_unfiltered_facts,
    normalize_mark,
)
from logicrec.model.rule_scorer import RuleScorer
from logicrec.model.rule_set import Steering, rewrite_rules
from logicrec.model.rule_signature import compute_signature, format_outline
from logicrec.model.rule_validation import check_custom_rule
from logicrec.model.steering_journal import record_steering
from logicrec.storage.erasures import find_erased_ids
from logicrec.storage.text_reader import read_text

Names = object
"""One name or id, or several."""
_BASE = Predicate("base", 1)
_RULES_FEATURE = "rules but own vetoes"


def _get_steering_scorer(model: Model) -> RuleScorer:
    """Return the scorer of a rule model, or a new scorer of the custom rules of a neural model."""
    return model.rule_scorer or build_custom_rule_scorer(model.kb, model.catalog, model.scorer.targets, model.steering)


def _parse_source(source: str | PathLike[str]) -> Iterator[tuple[Rule, str, SourceLocation]]:
    """Yield each rule of `source` with its text and location. A `str` is program text, unless it names a `.pl` file."""
    is_file = not isinstance(source, str) or (source.endswith((".pl", ".pl.gz")) and "\n" not in source)
    text = read_text(source) if is_file else str(source).rstrip()
    # A single rule, as typed on a command line, may lack its full stop.
    text += "." * (not is_file and not text.endswith(".") and "%" not in text)
    for statement, location in split_statements(text, str(source) if is_file else None):
        location, term = location if is_file else SourceLocation(), parse_term(statement, location)
        check_no_file_loading(term, location)
        if not isinstance(rule := to_clause(term, location), Rule):
            raise InputError(
                f"an own rule must have one head and a conjunction of literals as its body; got {rule.text}", *location
            )
        yield rule, statement, location


def _is_fact(rule: Rule, targets: Sequence[Predicate]) -> bool:
    """Return whether `rule` is a positive ground fact of a predicate other than `targets`."""
    return not (rule.body or rule.variables or rule.head.negated or rule.head.predicate in targets)


def add_rules(model: Model, *sources: str | PathLike[str]) -> Model:
    """Return `model` with the custom rules and vetoes in `sources`, each of which is ProbLog text or a `.pl` file.

    Ground facts in `sources` are added to the model's facts, where an update can retract them.

    Raises:
        InputError: If a statement is a setting or names an erased user, if a rule has no effect or reads a private or
            undefined predicate, or if a neural model gets a target rule that is no veto.
    """
    scorer, kb = _get_steering_scorer(model), copy_model_facts(model)
    parsed_statements = [entry for source in sources for entry in _parse_source(source)]
    rules = {rule: location for rule, _, location in parsed_statements if not _is_fact(rule, scorer.rule_set.targets)}
    _check_heads(rules, scorer, kb)
    if any(rule.head.predicate in scorer.rule_set.targets and not rule.head.negated for rule in rules):
        model.require_rule_scorer(_RULES_FEATURE)
    for rule, _, location in parsed_statements:
        if rule.head.predicate in DECLARATIONS - {_BASE}:
            raise InputError(f"{rule} is a setting, which belongs in the settings file", *location)
    parsed_facts = KnowledgeBase.parse("\n".join(text for rule, text, _ in parsed_statements if rule not in rules))
    editor = FactEditor(kb)
    _declare_parsed_types(editor, parsed_facts, {rule: location for rule, _, location in parsed_statements})
    _reject_erased_users(kb, scorer.catalog.user_type, {rule: location for rule, _, location in parsed_statements})
    facts = {predicate: relation for predicate, relation in parsed_facts.relations.items() if predicate != _BASE}
    apply_facts(editor, reencode_relations(facts, parsed_facts.symbols, kb.symbols))
    kb.journal = kb.journal.append(editor.records)
    # A rule that is added again with another probability replaces the earlier one.
    signatures = set(map(compute_signature, rules))
    retained_text = rewrite_rules(
        model.steering.rule_text, lambda rule, text: text * (rule in rules or compute_signature(rule) not in signatures)
    )
    steering = _add_steering(
        replace(model.steering, rule_text=retained_text), Steering("".join(f"{rule}\n" for rule in rules))
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "this own rule", LogicrecWarning)
        new_model = rebuild_model(model, kb, steering)
    _check_bodies(rules, new_model)
    return new_model


def _add_steering(steering: Steering, added: Steering) -> Steering:
    """Record `added` even where `steering` holds it, as the model directory may have lost it since it was loaded."""
    return record_steering(steering | added, added)


def _declare_parsed_types(
    editor: FactEditor, parsed_facts: KnowledgeBase, locations: Mapping[Rule, SourceLocation]
) -> None:
    """Add the types of the `base/1` facts in `parsed_facts`. `locations` has the file and line of each statement."""
    location = next(
        (location for rule, location in locations.items() if rule.head.predicate == _BASE), SourceLocation()
    )
    for _, cause, _ in parsed_facts.settings.invalid_declarations:
        raise InputError(cause, *location)
    for predicate, types in parsed_facts.settings.types.items():
        if (existing_types := editor.kb.settings.types.get(predicate, types)) != types:
            raise InputError(f"{predicate} already has the types ({','.join(existing_types)})", *location)
        declare_types(editor, predicate, types)


def _reject_erased_users(kb: KnowledgeBase, user_type: str, locations: Mapping[Rule, SourceLocation]) -> None:
    """Raise `InputError` if one of the rules that are keys of `locations` names an erased user of `kb`."""
    if erased_ids := find_erased_ids(kb.journal, collect_ids(KnowledgeBase(), locations)):
        for rule in filter(UserMatcher(kb, user_type, erased_ids).match_rule, locations):
            cause = f"{rule} names an erased user; `logicrec update --admit ID` lifts the erasure"
            raise InputError(cause, *locations[rule])


def _check_heads(rules: Mapping[Rule, SourceLocation], scorer: RuleScorer, kb: KnowledgeBase) -> None:
    """Raise `InputError` unless each head in `rules` is a target, or a custom predicate that some rule reads."""
    targets, custom_heads = scorer.rule_set.targets, {rule.head.predicate for rule in scorer.rule_set.steering.rules}
    read_predicates = {literal.predicate for rule in (*rules, *scorer.rule_set.clauses) for literal in rule.body}
    for rule, location in rules.items():
        head, target_names = rule.head.predicate, ", ".join(map(str, targets))
        if head in targets or head in custom_heads:
            continue
        if head in kb.settings.types or head in kb.relations or scorer.registry.engine.defines(head):
            cause = f"an own rule is for a target ({target_names}) or a new predicate, and {head} is neither"
            raise InputError(cause, *location)
        if head not in read_predicates:
            hint = format_suggestion(str(head), map(str, targets)) or f"; the targets are {target_names}"
            raise InputError(f"{head} is not a target and no rule reads it, so the rule has no effect{hint}", *location)


def _check_bodies(rules: Mapping[Rule, SourceLocation], model: Model) -> None:
    """Raise `InputError` if one of `rules` reads a private or undefined predicate of `model`, or fails to run."""
    scorer = _get_steering_scorer(model)
    registry, catalog, private_predicates = scorer.registry, scorer.catalog, get_private_data(model.kb)[0]
    for rule, location in rules.items():
        for predicate in find_undefined_predicates(registry, rule, scorer.rule_set.targets):
            if predicate in private_predicates:
                raise InputError(f"the rule reads {predicate}, which is private", *location)
            hint = format_suggestion(str(predicate), map(str, (*model.kb.relations, *registry.definitions)))
            argument_types = [catalog.user_type if predicate.name.startswith(catalog.user_type) else "item"]
            argument_types += ["value"] * (predicate.arity - 1)
            declaration = f"base({predicate.name}({','.join(argument_types)}))."
            hint = hint or f"; add facts with the rule, or declare {declaration} if there are none yet"
            raise InputError(f"the rule reads {predicate}, which has no facts and no rules{hint}", *location)
        if rule in scorer.rule_set.inapplicable_rules:
            raise InputError(f"the rule refers to a private item or predicate: {rule}", *location)
        if rule.head.predicate in scorer.rule_set.targets and len(rule.head.args) == 2:
            try:
                check_custom_rule(scorer.resolved_rules.get(rule, rule), registry.base_engine.kb)
            except InputError as error:
                raise InputError(error.cause, *location) from None
    for domain in catalog.domains.values():
        domain_rules = [rule for rule in rules if rule.head.predicate == domain.predicate]
        if domain_rules and len(catalog.users):
            # Evaluate one query now, so that run-time errors do not first appear in a request.
            scorer.probabilities(catalog.build_queries(np.zeros(1)), domain)


def remove_rules(model: Model, *references: int | str | PathLike[str]) -> Model:
    """Return `model` without the custom rules in `references`: rule numbers, ProbLog text or `.pl` files.

    Facts that were added with the rules remain. Raises `InputError` if a reference matches no custom rule.
    """
    rule_set, removed_rules = _get_steering_scorer(model).rule_set, set[Rule]()
    for reference in references:
        if str(reference).isdecimal():
            matches = [_get_rule_by_number(rule_set.rules_by_number, reference)]
        else:
            parsed_rules = [
                rule for rule, _, _ in _parse_source(str(reference)) if not _is_fact(rule, rule_set.targets)
            ]
            matches = [
                next(
                    (
                        custom_rule
                        for custom_rule in rule_set.steering.rules
                        if compute_signature(custom_rule) == compute_signature(rule)
                    ),
                    rule,
                )
                for rule in parsed_rules
            ]
        if not matches or not set(matches) <= set(rule_set.steering.rules):
            raise InputError(f"{reference} matches no own rule; to disable a learned rule, use --off")
        removed_rules.update(matches)
    retained_text = rewrite_rules(model.steering.rule_text, lambda rule, text: text * (rule not in removed_rules))
    return rebuild_model(model, steering=replace(model.steering, rule_text=retained_text))


def _get_rule_by_number(rules: Mapping[int, Rule], number: object) -> Rule:
    """Return the rule with `number`, an integer or its text. Raise `InputError` if there is none."""
    if not str(number).isdecimal() or int(str(number)) not in rules:
        raise InputError(f"there is no rule {number}; `logicrec rules` numbers them from 1 to {len(rules)}")
    return rules[int(str(number))]


def list_names(names: Names) -> list[str]:
    """Return `names`, one name or id or an iterable of them, as a list of strings."""
    return list(map(str, names)) if isinstance(names, Iterable) and not isinstance(names, str) else [str(names)]


def disable_rules(model: Model, numbers: Iterable[object]) -> Model:
    """Return `model` with the learned rules that have these `numbers` disabled, and all others of the same signature.

    Raises:
        InputError: If `model` is neural, or a number is not that of an applicable learned rule.
    """
    return _switch_rules(model, numbers, is_enabled=False)


def enable_rules(model: Model, numbers: Iterable[object]) -> Model:
    """Return `model` with the learned rules that have these `numbers` enabled. Raises as `disable_rules` does."""
    return _switch_rules(model, numbers, is_enabled=True)


def _switch_rules(model: Model, numbers: Iterable[object], is_enabled: bool) -> Model:
    """Return `model` with the outlines of the rules `numbers` removed from or added to the disabled ones."""
    scorer, asserted_outlines = model.require_rule_scorer(_RULES_FEATURE), []
    outlines = {compute_signature(*parse_rules(text)): text for text in model.steering.disabled_outlines}
    for number in numbers:
        rule = _get_rule_by_number(scorer.rule_set.rules_by_number, number)
        if rule in scorer.rule_set.steering.rules:
            raise InputError(f"rule {number} is an own rule and cannot be switched; use --remove")
        if rule in scorer.rule_set.inapplicable_rules:
            raise InputError(f"rule {number} is already excluded, because it reads private data")
        outline = format_outline(rule, scorer.registry)
        signature = compute_signature(*parse_rules(outline))
        outlines.pop(signature, None) if is_enabled else outlines.setdefault(signature, outline)
        asserted_outlines.append(outline)
    steering = replace(model.steering, disabled_outlines=tuple(outlines.values()))
    return rebuild_model(
        model, steering=record_steering(steering, Steering(disabled_outlines=tuple(asserted_outlines)))
    )


def build_marks(items: Names, attributes: Names, domains: Names) -> list[PrivacyMark]:
    """Return a mark for each name in `items`, `attributes` and `domains`. `items` may map domain names to ids."""

    by_domain = items if isinstance(items, Mapping) else {"": items}
    return [
        *(PrivacyMark("item", name, domain) for domain, names in by_domain.items() for name in list_names(names)),
        *(PrivacyMark("attribute", name) for name in list_names(attributes)),
        *(PrivacyMark("domain", name) for name in list_names(domains)),
    ]


def mark_private(model: Model, marks: Iterable[PrivacyMark]) -> Model:
    """Return `model` with `marks` added, and its derived relations recomputed without the marked data.

    Raises:
        InputError: If a mark matches nothing, or all targets would be private.
    """
    added_marks = tuple(normalize_mark(get_unfiltered_facts(model.kb), mark) for mark in marks)
    return rebuild_model(model, steering=_add_steering(model.steering, Steering(private_marks=added_marks)))


def unmark_private(model: Model, marks: Iterable[PrivacyMark]) -> Model:
    """Return `model` without `marks`. An item mark without a domain removes that item's marks in all domains.

    Raises:
        InputError: If `model` lacks a mark, or its settings declare it.
    """
    kb, current_marks, removed_marks = get_unfiltered_facts(model.kb), model.steering.private_marks, set[PrivacyMark]()
    for mark in (mark if mark in current_marks else normalize_mark(kb, mark) for mark in marks):
        if mark.name in [other.name.partition("/")[0] for other in find_settings_marks(kb) if other.kind == mark.kind]:
            raise InputError(f"the settings make the {mark} private; remove it there and learn again, then lift it")
        matches = {other for other in current_marks if other[:2] == mark[:2] and mark.domain in ("", other.domain)}
        if not matches:
            raise InputError(f"the {mark} is not marked private")
        removed_marks |= matches
    remaining_marks = tuple(mark for mark in current_marks if mark not in removed_marks)
    return rebuild_model(model, steering=replace(model.steering, private_marks=remaining_marks))


def clear_steering(model: Model) -> Model:
    """Return `model` without any custom rule, disabled rule or privacy mark, other than the marks of its settings."""
    return rebuild_model(model, steering=replace(model.steering, rule_text="", disabled_outlines=(), private_marks=()))
