"""Training a neural model from a knowledge base. Importing this module does not import torch."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LogicrecWarning, emit_warning
from logicrec.common.progress import log
from logicrec.data.catalog import Catalog
from logicrec.data.catalog_builder import build_catalog
from logicrec.data.event_order import sort_dated_events
from logicrec.data.id_unification import unify_ids
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.min_support import get_min_support, set_min_support
from logicrec.data.time_scale import get_horizon, is_dated, set_horizon
from logicrec.editing.carry_over import prepare_learning_input
from logicrec.inference.engine import Engine
from logicrec.learning.ranking.forward.as_of import (
    LAST_EVENT,
    NOW,
    choose_shared_horizon,
    find_cutoff_obstacle,
    resolve_as_of,
)
from logicrec.logic.terms import Predicate
from logicrec.model.model import Model
from logicrec.model.neural_scorer import build_custom_rule_scorer, require_torch, train_scorer
from logicrec.model.privacy import filter_private_facts
from logicrec.model.rule_set import Steering
from logicrec.neural.query_model.config import LAST_EVENT_ONLY, MAX_WORKERS, create_config
from logicrec.neural.query_model.job import Launcher
from logicrec.recommend.recommender import Recommender
from logicrec.relations.timeline import Timeline

_EPOCHS_WITHOUT_VALIDATION = 20


def train(
    kb: KnowledgeBase,
    target: str | Predicate | Iterable[str] | None = None,
    *,
    preset: str = "default",
    device: str = "auto",
    time_limit: float | None = None,
    checkpoint: str | PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    launcher: Launcher | None = None,
    compile: bool | None = None,
    min_support: int | None = None,
    as_of: str | None = None,
    horizon: float | None = None,
    **settings: Any,
) -> Recommender:
    """Train the neural logic-query model on the ratings of `kb`.

    Args:
        kb: The facts and settings.
        target: One or more rating predicates or domain names. By default, the `learn/1` targets, or else all domains.
        preset: The architecture and default hyperparameters: `default` or `paper`.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        time_limit: The timeout in seconds, after which the best network so far is a partial model.
        checkpoint: A file in which progress is saved, and from which the same call resumes.
        workers: The number of data-parallel workers. By default 1, or one per node of `cluster`.
        cluster: The address of a Ray cluster that runs the workers. By default they are local processes.
        launcher: Starts the workers in another way, such as under torchrun. It cannot be combined with `cluster`.
        compile: Whether a GPU compiles the training step. By default it does for large data.
        min_support: The minimum number of users behind a trained embedding. By default it follows the settings.
        as_of: `now` predicts the likes of the horizon after the newest event, and `last-event` each user's next like
            after their own latest event. By default it follows the settings, or else is `now` where the data allows.
        horizon: That horizon in days. By default it follows the settings, or else is chosen from the data.
        **settings: Fields of `Config`, such as `seed` and `epochs`.

    Returns:
        A recommender with the trained network.

    Raises:
        InputError: If an argument or a setting is invalid.
        LogicrecError: If torch is not installed.
    """
    model = train_model(
        kb,
        target,
        preset=preset,
        device=device,
        time_limit=time_limit,
        checkpoint=checkpoint,
        workers=workers,
        cluster=cluster,
        launcher=launcher,
        compile=compile,
        min_support=min_support,
        as_of=as_of,
        horizon=horizon,
        **settings,
    )
    return Recommender(model)


def train_model(
    kb: KnowledgeBase,
    target: str | Predicate | Iterable[str] | None = None,
    replaces: str | PathLike[str] | None = None,
    /,
    *,
    preset: str = "default",
    device: str = "auto",
    time_limit: float | None = None,
    checkpoint: str | PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    launcher: Launcher | None = None,
    compile: bool | None = None,
    min_support: int | None = None,
    as_of: str | None = None,
    horizon: float | None = None,
    **settings: Any,
) -> Model:
    """Train as `train` does, after applying the updates, erasures and privacy marks of the directory `replaces`.

    The result carries the steering of `replaces`, for `save_model`. Its scorer does not apply the vetoes.
    """
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"time_limit must be above 0 seconds; got {time_limit}")
    if cluster is not None and launcher is not None:
        raise InputError(f"cluster={cluster!r} cannot be combined with a launcher such as torchrun")
    if workers is not None and not (isinstance(workers, int) and 1 <= workers <= MAX_WORKERS):
        raise InputError(f"workers must be an integer from 1 to {MAX_WORKERS}; got {workers!r}")
    target = target if target is None or isinstance(target, str | Predicate) else list(target)
    kb, steering = set_min_support(kb, min_support), Steering()
    if replaces is not None:
        kb, _, steering = prepare_learning_input(kb, None, replaces)
    if steering.rules:
        build_custom_rule_scorer(kb, *build_training_catalog(kb, target), steering).check_vetoes()
    deadline, config = Deadline(time_limit), create_config(preset, min_support=get_min_support(kb.settings), **settings)
    require_torch()
    if cluster is not None:
        from logicrec.neural.ray_launcher import count_nodes, launch_on_cluster

        launcher, workers = partial(launch_on_cluster, cluster), workers or min(count_nodes(cluster), MAX_WORKERS)
    kb = filter_private_facts(unify_ids(kb, target))
    catalog, targets = build_training_catalog(kb, target)
    training_catalog = catalog
    if config.is_paper and (as_of == NOW or horizon is not None):
        raise InputError(f"preset={preset!r} reads file order, so it cannot be combined with as_of='now' or horizon")
    if horizon_days := not config.is_paper and _choose_horizon(set_horizon(kb, horizon), catalog, targets, as_of):
        config = create_config(preset, min_support=config.min_support, horizon=horizon_days, **settings)
        if unused := [name for name in LAST_EVENT_ONLY if settings.get(name) is not None]:
            emit_warning(f"ignoring {', '.join(unused)}, which only as_of='last-event' uses")
        # Sorted facts make the random draws, and so the weights, independent of the order of the rows in a file.
        training_catalog = build_training_catalog(sort_dated_events(kb), target)[0]
    scorer = train_scorer(
        training_catalog,
        targets,
        config,
        device=device,
        time_limit=deadline.remaining,
        checkpoint=None if checkpoint is None else Path(checkpoint),
        unvalidated_epochs=settings.get("epochs") or _EPOCHS_WITHOUT_VALIDATION,
        workers=workers or 1,
        launcher=launcher,
        compile=compile,
    )
    if training_catalog is not catalog:
        scorer = scorer.rebuild(kb, catalog, Steering(), config.min_support)
    if scorer.is_partial:
        message = f"the {scorer.record.stopped} stopped training, so this model is partial: the best so far"
        warnings.warn(message, LogicrecWarning, stacklevel=3)
    return Model(kb, scorer, steering)


def _choose_horizon(kb: KnowledgeBase, catalog: Catalog, targets: Sequence[str], as_of: str | None) -> float | None:
    """Return the horizon in days of a network for now, or None if it is to be trained as of the last event.

    One network serves all `targets`, so each needs dates, and at least one must allow cutoffs in time.
    """
    if (requested := resolve_as_of(kb.settings, as_of)) == LAST_EVENT:
        return None
    days = get_horizon(kb.settings) or choose_shared_horizon(catalog.domains.values())
    domains = sorted((catalog.domains[name] for name in targets), key=lambda domain: is_dated(domain.histories))
    obstacles = [find_cutoff_obstacle(Timeline(catalog, domain, 1, days), days is not None) for domain in domains]
    if is_dated(domains[0].histories) and not all(obstacles):
        log.info("A probability is that of a like in the %g day%s after now", days, "s" * (days != 1))
        return days
    if requested or is_dated(domains[-1].histories):
        log.info(
            "Training %s as of each user's last event, not from cutoffs in time: %s", domains[0].predicate, obstacles[0]
        )
    return None


def build_training_catalog(
    kb: KnowledgeBase, target: str | Predicate | Iterable[str] | None
) -> tuple[Catalog, list[str]]:
    """Return the catalog of `kb` and the domain names to train: from `target`, else `learn/1`, else all."""
    requested_targets = [target] if isinstance(target, str | Predicate) else list(target or ())
    declared = [
        predicate
        for predicate in kb.settings.types
        if any(str(name) in (str(predicate), predicate.name) for name in requested_targets)
    ]
    # As in a rule model, a horizon in the settings puts users and items in their canonical order.
    kb = sort_dated_events(kb) if get_horizon(kb.settings) else kb
    catalog = build_catalog(kb, [*kb.settings.targets, *declared], Engine(kb).relation)
    target_names = (
        requested_targets or [predicate for predicate in kb.settings.targets if predicate.arity == 2] or catalog.domains
    )
    return catalog, list(dict.fromkeys(catalog.get_domain(name).name for name in target_names))
