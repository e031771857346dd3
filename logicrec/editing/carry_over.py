"""What learning inherits from an earlier model: its recorded changes, and with `--extend` its facts and statistics."""

from dataclasses import replace
from os import PathLike

import numpy as np

from logicrec.data.id_unification import unify_ids
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.data.symbols import Symbols
from logicrec.editing.fact_editor import reencode_relations
from logicrec.editing.inheritance import inherit_before_learning
from logicrec.logic.terms import Predicate
from logicrec.model.id_references import collect_predicate_types
from logicrec.model.model import Model
from logicrec.model.persistence import StoredState, read_stored_state
from logicrec.model.privacy import filter_private_facts, get_private_data, get_unfiltered_facts
from logicrec.model.rule_set import Steering


def prepare_learning_input(
    kb: KnowledgeBase, base_model: Model | None, replaces: str | PathLike[str] | None
) -> tuple[KnowledgeBase, dict[Predicate, Relation], Steering]:
    """Combine `kb` with what a new model inherits.

    Args:
        kb: The facts and settings to learn from.
        base_model: The model that is extended, if any.
        replaces: The model directory whose updates, erasures and steering apply, if any.

    Returns:
        The public facts, the statistics of `base_model` that are still valid, and the steering of the new model.
    """
    kb, steering, has_min_support = get_unfiltered_facts(kb), Steering(), "min_support" in kb.settings.options
    rating_predicates = base_model.rating_predicates if base_model else []
    if base_model is not None:
        kb = _add_base_facts(kb, base_model)
        steering = Steering(inherited_min_support=None if has_min_support else kb.settings.options.get("min_support"))
        extended_state = StoredState(base_model.kb.journal, base_model.steering, get_unfiltered_facts(base_model.kb))
        kb, steering = inherit_before_learning(kb, steering, extended_state, rating_predicates)
    if replaces is not None:
        kb, steering = inherit_before_learning(kb, steering, read_stored_state(replaces), rating_predicates)
    kb = unify_ids(kb, rating_predicates)
    statistics = {} if base_model is None else _select_valid_statistics(kb, base_model)
    kb = filter_private_facts(kb, steering.private_marks)
    return (
        kb,
        statistics if base_model is not None and get_private_data(kb) == get_private_data(base_model.kb) else {},
        steering,
    )


def _select_valid_statistics(kb: KnowledgeBase, base_model: Model) -> dict[Predicate, Relation]:
    """Return the statistics of `base_model` under the codes of `kb`, or {} if their source facts differ in `kb`."""
    statistics, facts = (
        base_model.require_rule_scorer("rules to extend").compute_statistics(),
        get_unfiltered_facts(base_model.kb),
    )
    # Translating interns constants, which must not bring an erased id back into `kb`.
    symbols = Symbols(kb.symbols.constants)
    relations = reencode_relations(facts.relations, facts.symbols, symbols)

    def is_unchanged(predicate: Predicate) -> bool:
        before, now = relations[predicate], kb.relations[predicate]
        return all(map(np.array_equal, (*before.columns, before.weights), (*now.columns, now.weights)))

    is_valid = all(is_unchanged(predicate) for predicate in collect_predicate_types(facts) if predicate in relations)
    return reencode_relations(statistics, facts.symbols, kb.symbols) if is_valid else {}


def _add_base_facts(kb: KnowledgeBase, base_model: Model) -> KnowledgeBase:
    """Return `kb` with the predicates, clauses and settings that only `base_model` has."""
    facts = get_unfiltered_facts(base_model.kb)
    base_settings, new_settings = facts.settings, kb.settings
    relations = reencode_relations(facts.relations, facts.symbols, kb.symbols)
    settings = replace(
        new_settings,
        types={**base_settings.types, **new_settings.types},
        options={**base_settings.options, **new_settings.options},
        contexts={**base_settings.contexts, **new_settings.contexts},
        event_types={**base_settings.event_types, **new_settings.event_types},
        ratings=list(
            dict.fromkeys(
                [
                    *base_model.rating_predicates,
                    *new_settings.ratings,
                    *new_settings.targets,
                ]
            )
        ),
    )
    return replace(
        kb,
        relations={**relations, **kb.relations},
        rules=[*kb.rules, *(rule for rule in facts.rules if rule not in kb.rules)],
        general=[*kb.general, *(clause for clause in facts.general if clause not in kb.general)],
        settings=settings,
    )
