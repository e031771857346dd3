"""Choosing the targets and the objective. The ranking code is not imported, so that small tasks start fast."""

from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, format_suggestion
from logicrec.common.progress import log
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.engine import Engine
from logicrec.learning.accuracy import AccuracyOptions, learn_theory
from logicrec.learning.accuracy.examples import LabelledExamples
from logicrec.learning.accuracy.result import LearnedTheory
from logicrec.learning.accuracy.stop_reasons import RARE_POSITIVE_SHARE
from logicrec.logic.settings import Mode
from logicrec.logic.terms import Predicate
from logicrec.model.rule_set import RuleSet

Targets = str | Predicate | Iterable[str | Predicate] | None
OBJECTIVES = ("ranking", "accuracy", "likelihood")


def resolve_targets(kb: KnowledgeBase, requested: Targets, learned: Collection[Predicate] = ()) -> list[Predicate]:
    """Return the predicates that `requested` names, in forms such as `likeMusic/2`, `likeMusic` or the domain `music`.

    If `requested` is empty, return the `learn/1` targets of `kb` that are not in `learned`.

    Raises:
        InputError: If a name is unknown, ambiguous or in `learned`, or if no target remains.
    """
    names = [requested] if isinstance(requested, str | Predicate) else list(requested or ())
    targets = list(dict.fromkeys(_resolve_target(kb, str(name)) for name in names))
    if duplicates := [target for target in targets if target in learned]:
        raise InputError(f"the extended model already has rules for the target {duplicates[0]}; choose another target")
    if not (targets := targets or [target for target in kb.settings.targets if target not in learned]):
        qualifier = " that the model lacks" if learned else ""
        raise InputError(f"there is no target{qualifier}: add learn(likeMusic/2). to the settings, or give --target")
    return targets


def _resolve_target(kb: KnowledgeBase, name: str) -> Predicate:
    """Return the predicate that `name` denotes as `name/arity`, as a predicate name or as a domain name."""
    if "/" in name:
        return Predicate.parse(name)
    types, ratings = kb.settings.types, [*kb.settings.ratings, *kb.settings.targets]
    matches = [predicate for predicate in types if predicate.name == name] or [
        predicate for predicate in ratings if types.get(predicate, ())[1:] == (name,)
    ]
    if len(set(matches)) != 1:
        raise InputError(
            f"target={name!r} is unknown or ambiguous; use NAME/ARITY{format_suggestion(name, map(str, types))}"
        )
    return matches[0]


def choose_objective(
    kb: KnowledgeBase, target: Predicate, requested: str | None, accuracy_options: Mapping[str, Any]
) -> str:
    """Return one of `OBJECTIVES` for `target`, and log the reason.

    In order of precedence, it follows `requested`, the settings, any `accuracy_options`, and the facts of `target`.

    Raises:
        InputError: If the objective is unknown, or is `ranking` and `target` is not binary.
    """
    objective, cause = _infer_objective(kb, target, requested, accuracy_options)
    if objective not in OBJECTIVES:
        location = () if requested else kb.settings.get_location("option", "objective")
        raise InputError(
            f"objective must be ranking, accuracy or likelihood; got {objective!r}"
            f"{format_suggestion(objective, OBJECTIVES)}",
            *location,
        )
    if objective == "ranking" and target.arity != 2:
        raise InputError(
            f"objective=ranking requires a target of arity 2 (user, item); got {target}."
            " Use objective=accuracy or objective=likelihood"
        )
    log.info("Learning %s with the objective %s, %s", target, objective, cause)
    return objective


def _infer_objective(
    kb: KnowledgeBase, target: Predicate, requested: str | None, options: Mapping[str, Any]
) -> tuple[str, str]:
    """Return the objective for `target`, not yet validated, and the reason for it as a phrase for the log."""
    if requested:
        return requested, "as asked"
    if "objective" in kb.settings.options:
        return kb.settings.options["objective"], "as the settings say"
    if options:
        return "accuracy", "as ProbFOIL's options were given"
    facts = kb.relations.get(target)
    mostly_positive = facts is None or np.count_nonzero(facts.weights == 0) < len(facts) / 10
    if target.arity == 2 and kb.settings.example_mode is None and mostly_positive:
        return "ranking", "as its facts look like ratings"
    return "accuracy", "as its facts look like labelled examples"


def choose_classifier_objective(kb: KnowledgeBase, requested: str | None) -> str:
    """Return `requested`, or else `accuracy` if the settings of `kb` say so, or else `likelihood`.

    Raises:
        InputError: If `requested` is neither of those.
    """
    if requested not in (None, "accuracy", "likelihood"):
        raise InputError(f"objective must be accuracy or likelihood for a classifier; got {requested!r}")
    return requested or ("accuracy" if kb.settings.options.get("objective") == "accuracy" else "likelihood")


def is_classification_target(kb: KnowledgeBase, target: Predicate) -> bool:
    """Whether `target` is evaluated as a classifier by default, instead of by top-N lists.

    That holds if it is not binary, if the settings ask for `likelihood`, or if few of its stated examples are positive.
    """
    objective, facts = kb.settings.options.get("objective"), kb.relations.get(target)
    if objective == "ranking":
        return False
    has_rare_positives = facts is not None and np.count_nonzero(facts.weights) < RARE_POSITIVE_SHARE * len(facts)
    return target.arity != 2 or objective == "likelihood" or bool(has_rare_positives)


def learn_example_theory(
    engine: Engine,
    target: Predicate,
    objective: str,
    seed: int | str,
    options: Mapping[str, Any],
    deadline: Deadline,
    examples: LabelledExamples | None = None,
) -> LearnedTheory:
    """Learn rules for `target` from `examples`, by default all of its own, until `deadline`.

    `objective` is `accuracy` or `likelihood`, and `options` are fields of its options class.
    """
    settings = engine.kb.settings
    modes = [
        *settings.modes,
        *(_build_default_modes(engine.kb, target) if settings.grammars or not settings.modes else ()),
    ]
    if objective == "accuracy":
        return learn_theory(engine, target, modes, AccuracyOptions(seed=seed, **options), deadline, examples)
    from logicrec.learning.likelihood import LikelihoodOptions, learn_likelihood_theory

    return learn_likelihood_theory(engine, target, modes, LikelihoodOptions(seed=seed, **options), deadline, examples)


def learn_example_rules(
    engine: Engine, target: Predicate, objective: str, seed: int | str, options: Mapping[str, Any], deadline: Deadline
) -> RuleSet:
    """Return the result of `learn_example_theory` with the same arguments as a model's rule set."""
    theory = learn_example_theory(engine, target, objective, seed, options, deadline)
    return RuleSet(theory.text(), (target,), recursive=(target,) * theory.recursive, partial=theory.partial)


def _build_default_modes(kb: KnowledgeBase, target: Predicate) -> list[Mode]:
    """Return modes that join any typed predicate of arity up to 3 on a bound variable.

    They stand in for a grammar under `accuracy` and `likelihood`, because a grammar's derived relations only serve
    ranking.
    """
    user_types = {
        kb.settings.types[predicate][0] for predicate in kb.settings.ratings if predicate in kb.settings.types
    }
    modes = []
    for predicate, types in kb.settings.types.items():
        for argument_modes in product("+-c", repeat=predicate.arity) if predicate.arity <= 3 else ():
            has_unbound_user = any(
                argument_type in user_types and argument_mode != "+"
                for argument_type, argument_mode in zip(types, argument_modes, strict=True)
            )
            if (
                "+" in argument_modes
                and not has_unbound_user
                and (predicate != target or argument_modes.count("+") == 1 < len(argument_modes))
            ):
                modes.append(Mode(predicate.name, argument_modes))
    return modes
