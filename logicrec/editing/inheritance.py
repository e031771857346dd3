"""What a model inherits from the directory that it replaces: updates, erasures, steering and the minimum support.

Learning inherits twice: at its start, so that it learns from the changed facts, and under the directory's lock at its
commit, for the changes made in between. Modules that replay are imported only if there is a record to replay.
"""

from collections.abc import Iterable
from dataclasses import replace

from logicrec.common.errors import emit_warning, emit_warnings
from logicrec.common.progress import log
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.min_support import get_min_support, set_min_support
from logicrec.editing.erasure import compact_symbols, find_erased_users, remove_users
from logicrec.editing.fact_editor import FactEditor, reencode_relations
from logicrec.editing.record_kinds import FACT, REPLACEMENT
from logicrec.logic.terms import Predicate
from logicrec.model.model import Model, copy_knowledge_base, copy_model_facts, rebuild_model, replace_journal
from logicrec.model.persistence import StoredState
from logicrec.model.privacy import find_dropped_marks, get_unfiltered_facts
from logicrec.model.rule_set import Steering
from logicrec.model.steering_journal import merge_steering, reconcile_steering
from logicrec.storage.journal import Journal
from logicrec.storage.journal_file import FORMAT1_MODEL


def inherit_before_learning(
    kb: KnowledgeBase, steering: Steering, stored: StoredState, rating_predicates: Iterable[Predicate] = ()
) -> tuple[KnowledgeBase, Steering]:
    """Return the facts to learn from, private ones included, and the steering of the new model."""
    kb, steering, _ = _inherit_state(copy_knowledge_base(kb), steering, stored, rating_predicates)
    if kb.journal.records:
        from logicrec.editing.replay import remove_erased_users

        if user_count := remove_erased_users(kb, rating_predicates):
            log.info("Keeping the erasure of %s user(s) whom the facts still hold", f"{user_count:,}")
            kb = compact_symbols(kb)
    return kb, steering


def inherit_at_commit(model: Model, stored: StoredState) -> Model:
    """Return `model` with every change of `stored` that it lacks, and its relations counted again if facts changed."""
    kb = copy_model_facts(model)
    settings, predicates = kb.settings, set(kb.relations)
    rating_predicates = model.rating_predicates
    kb, steering, has_edits = _inherit_state(kb, model.steering, stored, rating_predicates)
    min_support, learned_support = get_min_support(kb.settings), get_min_support(settings)
    if min_support > learned_support:
        emit_warning(
            f"the model directory has min_support={min_support}, and this model was learned with {learned_support};"
            f" it is saved with {min_support}. Pass min_support={min_support} to fit its weights to that value"
        )
    has_inherited_rules = steering.rules != model.steering.rules
    if has_edits or steering != model.steering or kb.settings != settings or kb.relations.keys() != predicates:
        # Compacting drops the constants of facts that an erasure has voided.
        kb = compact_symbols(kb) if has_edits else kb
        model = rebuild_model(model, kb, steering, recount=has_edits or min_support != learned_support)
    else:
        model = replace_journal(model._replace(steering=steering), kb.journal)
    _check_custom_rules(model, has_inherited_rules)
    learned_rules = model.scorer.rule_set.learned_rules if model.scorer.rule_set else []
    if rating_predicates and (user_ids := find_erased_users(model.kb, [*learned_rules, *steering.rules])):
        model, removal = remove_users(model, user_ids)
        if user_count := len(user_ids) - len(removal.absent_ids):
            log.info("Keeping the erasure of %s user(s); this model's weights were fitted with them", f"{user_count:,}")
    if _needs_recovery(model.kb, stored):
        from logicrec.editing.format1_recovery import warn_of_unrecovered_changes

        warn_of_unrecovered_changes(stored.facts, get_unfiltered_facts(model.kb), rating_predicates)
    return model


def _check_custom_rules(model: Model, has_inherited_rules: bool) -> None:
    """Raise if `model` cannot evaluate a veto that it has just inherited. Warn of rules that a network ignores."""
    if has_inherited_rules:
        model.scorer.check_vetoes()
    if model.rule_scorer is None:
        targets = {model.catalog.domains[name].predicate for name in model.scorer.targets}
        emit_warnings(
            f"this own rule is kept but not used, as a neural model applies only vetoes; see `learn --neural`: {rule}"
            for rule in model.steering.rules
            if rule.head.predicate in targets and not rule.head.negated
        )


def _inherit_state(
    kb: KnowledgeBase, steering: Steering, stored: StoredState, rating_predicates: Iterable[Predicate]
) -> tuple[KnowledgeBase, Steering, bool]:
    """Return `kb`, which is changed in place, the merged steering, and whether any fact was added or removed."""
    journal, has_edits = stored.journal.remove([FORMAT1_MODEL]), False
    if _needs_recovery(kb, stored):
        from logicrec.editing.format1_recovery import recover_model_updates

        journal = journal.merge(recover_model_updates(stored.facts, kb, stored.steering.rules, rating_predicates))
    _copy_rule_facts(kb, stored, journal.merge(kb.journal))
    if journal.records:
        from logicrec.editing.replay import replay_journal

        editor, update_count = replay_journal(kb, journal, rating_predicates)
        if has_edits := bool(editor.steps):
            log.info("Keeping %s updated row(s) that the facts lack: %s", f"{update_count:,}", editor.format_summary())
    merged_steering = _merge_stored_steering(kb, steering, stored)
    return (*_inherit_min_support(kb, merged_steering, stored.steering.inherited_min_support), has_edits)


def _inherit_min_support(kb: KnowledgeBase, steering: Steering, stored: str | None) -> tuple[KnowledgeBase, Steering]:
    """Return `kb` and `steering` with the effective minimum support.

    An explicitly passed value takes precedence. Otherwise the larger of the model's value and `stored` applies.
    """
    current = kb.settings.options.get("min_support")
    if current not in (None, steering.inherited_min_support):
        return kb, replace(steering, inherited_min_support=None)
    if stored and (
        current is None or get_min_support(set_min_support(kb, stored).settings) > get_min_support(kb.settings)
    ):
        log.info("Keeping min_support=%s from the model that this one replaces", stored)
        return set_min_support(kb, stored), replace(steering, inherited_min_support=stored)
    return kb, steering


def _merge_stored_steering(kb: KnowledgeBase, steering: Steering, stored: StoredState) -> Steering:
    """Merge the stored steering into `steering`, with the marks that the stored settings state and `kb` does not."""
    dropped_marks = find_dropped_marks(stored.facts, kb)
    merged = merge_steering(steering, reconcile_steering(stored.steering | Steering(private_marks=dropped_marks)))
    if new_marks := [
        mark for mark in dropped_marks if mark in merged.private_marks and mark not in steering.private_marks
    ]:
        log.info(
            "Keeping %s private mark(s) that the settings no longer state, such as the %s;"
            " `logicrec steer --public-%s` lifts it",
            *(f"{len(new_marks):,}", new_marks[0], new_marks[0].kind),
        )
    elif merged != steering:
        log.info("Keeping the own rules, switches and private marks of the model that this one replaces")
    return merged


def _copy_rule_facts(kb: KnowledgeBase, stored: StoredState, journal: Journal) -> None:
    """Define in `kb` each untyped predicate that custom rules read and that it lacks, with its facts if unrecorded."""
    read_predicates = {literal.predicate for rule in stored.steering.rules for literal in rule.body}
    read_predicates -= {*stored.facts.settings.types, *kb.relations, *(rule.head.predicate for rule in kb.rules)}
    for predicate in filter(read_predicates.__contains__, stored.facts.relations):
        if any(key.kind in (FACT, REPLACEMENT) and key.subject == str(predicate) for key in journal.records):
            kb.relations[predicate] = FactEditor(kb).get_facts(predicate)
        else:
            kb.relations |= reencode_relations(
                {predicate: stored.facts.relations[predicate]}, stored.facts.symbols, kb.symbols
            )


def _needs_recovery(kb: KnowledgeBase, stored: StoredState) -> bool:
    """Return whether `stored` may hold changes from before its journal, and `kb` was not loaded from such a model."""
    return FORMAT1_MODEL in stored.journal.records and FORMAT1_MODEL not in kb.journal.records
