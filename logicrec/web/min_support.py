"""Applying the minimum support to a saved model before it answers requests."""

from logicrec.data.min_support import get_min_support
from logicrec.model.model import Model, rebuild_model
from logicrec.model.unsupported_rules import find_unsupported_accuracy_rules, remove_unsupported_rules


def needs_recount(model: Model) -> bool:
    """Return whether the statistics or a network of `model` have a lower support than its settings require."""
    return model.scorer.get_min_support() < get_min_support(model.kb.settings)


def enforce_min_support(model: Model) -> Model:
    """Return `model` without the links and learned rules that rest on fewer users than its `min_support`.

    `model` comes from a model directory, whose files stay unchanged.
    """
    scorer, rule_set, recount = model.rule_scorer, None, needs_recount(model)
    if scorer and (rules := find_unsupported_accuracy_rules(scorer.rule_set, scorer.registry)):
        rule_set = remove_unsupported_rules(scorer.rule_set, rules)
    return rebuild_model(model, recount=recount, rule_set=rule_set) if recount or rule_set is not None else model
