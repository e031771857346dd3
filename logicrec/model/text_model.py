"""Reading a model from ProbLog files of rules and facts, without a model directory."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from logicrec.common.errors import InputError
from logicrec.common.progress import log
from logicrec.data.catalog_builder import get_id_columns
from logicrec.data.id_unification import unify_ids
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import get_named_id_predicate, is_rating_name
from logicrec.data.relation import Relation
from logicrec.data.type_inference import infer_argument_types
from logicrec.inference.engine import Engine
from logicrec.logic.constants import decode_constant
from logicrec.logic.parsing import get_list_elements
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import Literal, Predicate, Rule, Term, Var, format_term
from logicrec.model.model import Model, build_public_catalog
from logicrec.model.privacy import filter_private_facts
from logicrec.model.rule_scorer import RuleScorer
from logicrec.model.rule_set import RuleSet, Steering


def read_text_model(paths: Sequence[str | PathLike[str]], target: str | None) -> Model:
    """Return a model of the rules for the targets in the ProbLog files `paths`.

    Target rules in a file with `base/1` declarations define the ratings instead, provided that another file has target
    rules too.
    """
    kb = KnowledgeBase.load(*paths)
    heads = _find_text_targets(kb, target)
    if heads and not kb.settings.types:
        kb = replace(kb, settings=replace(kb.settings, types=infer_argument_types(kb, heads)))
        declarations = (
            f"base({predicate.name}({','.join(argument_types)}))."
            for predicate, argument_types in kb.settings.types.items()
        )
        log.info("These files declare no types, so they are read as if they held: %s", " ".join(declarations))
    kb = unify_ids(kb, heads)
    settings_paths = {location.path for (kind, _), location in kb.settings.source_locations.items() if kind == "base"}
    rules = [rule for rule in kb.rules if rule.head.predicate in heads]
    rules = [rule for rule in rules if kb.source_locations[str(rule)].path not in settings_paths] or rules
    if not rules:
        raise InputError(
            "these files hold no rule for a target; pass the rules and the settings, as in: rules.pl settings.pl",
            paths[0],
        )
    targets = tuple(dict.fromkeys(rule.head.predicate for rule in rules))
    kb = replace(kb, rules=[rule for rule in kb.rules if rule not in rules])
    recursive = targets if kb.settings.options.get("recursion") == "on" else ()
    rule_set = RuleSet("".join(f"{rule}\n" for rule in rules), targets, recursive=recursive, path=str(paths[0]))
    kb = filter_private_facts(add_named_ids(kb, rules))
    return Model(kb, RuleScorer.from_rule_set(kb, build_public_catalog(kb, targets), rule_set), Steering())


def _find_text_targets(kb: KnowledgeBase, target: str | None) -> list[Predicate]:
    """Return the target predicates of a model read from ProbLog files.

    They are `target` and the declared targets and ratings. Without any, they are the binary rule heads that are named
    like a rating, or else those that no other rule reads.
    """
    settings = kb.settings
    heads = [predicate for predicate in dict.fromkeys(rule.head.predicate for rule in kb.rules) if predicate.arity == 2]
    requested = [predicate for predicate in settings.types or heads if target in (predicate.name, str(predicate))]
    if declared := list(dict.fromkeys([*requested, *settings.targets, *settings.ratings])):
        return declared
    read_predicates = {
        goal.predicate for rule in kb.rules for goal in rule.body if goal.predicate != rule.head.predicate
    }
    heads = [predicate for predicate in heads if predicate in settings.types or not settings.types]
    return [predicate for predicate in heads if is_rating_name(predicate.name)] or [
        predicate for predicate in heads if predicate not in read_predicates
    ]


def add_named_ids(kb: KnowledgeBase, rules: Sequence[Rule]) -> KnowledgeBase:
    """Return `kb` with a fact for each user and item that a head of `rules` can take and the catalog would lack."""
    targets = [rule.head.predicate for rule in rules]
    id_columns, engine = get_id_columns(kb, targets), Engine(kb)
    symbols_by_type: dict[str, list[str]] = {}
    for rule in rules:
        if not rule.head.negated and len(rule.head.args) == 2:
            for argument, id_type in zip(rule.head.args, kb.settings.types.get(rule.head.predicate, ()), strict=False):
                if id_type in id_columns and (symbols := _find_possible_values(argument, rule, engine, targets)):
                    symbols_by_type.setdefault(id_type, []).extend(symbols)
    relations, types = dict(kb.relations), dict(kb.settings.types)
    for id_type, symbols in symbols_by_type.items():
        known_ids = {text for column in id_columns[id_type] for text in kb.symbols.to_texts(np.unique(column))}
        if new_symbols := [symbol for symbol in dict.fromkeys(symbols) if decode_constant(symbol) not in known_ids]:
            predicate = get_named_id_predicate(id_type)
            relations[predicate], types[predicate] = Relation((kb.symbols.intern_all(new_symbols),)), (id_type,)
    return replace(kb, relations=relations, settings=replace(kb.settings, types=types))


def _find_possible_values(argument: Term, rule: Rule, engine: Engine, targets: Sequence[Predicate]) -> list[str]:
    """Return the constants that every positive body literal allows for `argument`; none if a target binds it."""
    if not isinstance(argument, Var):
        return [argument] if isinstance(argument, str) else []
    literals = [literal for literal in rule.body if not literal.negated and argument in literal.args]
    binders = [literal for literal in literals if not literal.is_infix or literal.name == "="]
    if not binders or any(literal.predicate in targets for literal in binders):
        return []
    first_values, *other_values = (_find_literal_values(argument, literal, engine) for literal in binders)
    allowed_ids = [set(map(decode_constant, values)) for values in other_values]
    return [symbol for symbol in first_values if all(decode_constant(symbol) in ids for ids in allowed_ids)]


def _find_literal_values(variable: Var, literal: Literal, engine: Engine) -> list[str]:
    """Return the constants that `literal` allows for `variable`, from an equality, facts or a `member/2` list."""
    if literal.is_infix:
        return [argument for argument in literal.args if isinstance(argument, str)]
    if engine.defines(literal.predicate) and (table := engine.get_table(literal.predicate)) is not None:
        return engine.symbols.to_constants(np.unique(table.rows.columns[literal.args.index(variable)]))
    if literal.predicate == ("member", 2) and isinstance(literal.args[1], str):
        return list(map(format_term, get_list_elements(parse_term(f"{literal.args[1]} .", SourceLocation())) or ()))
    return []
