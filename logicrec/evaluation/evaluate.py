"""`evaluate`: split the ratings, fit every model on the training part, and measure its lists on the test part."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from logicrec.api.objectives import Targets, resolve_targets
from logicrec.common.errors import InputError
from logicrec.common.progress import track_progress
from logicrec.data.id_unification import unify_ids
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.evaluation.domain_evaluator import DomainEvaluator
from logicrec.evaluation.options import ALL_BASELINES, EvaluationOptions, ModelBuilder
from logicrec.evaluation.paper_protocol import evaluate_as_in_paper
from logicrec.evaluation.results import Evaluation
from logicrec.model.neural_scorer import require_torch
from logicrec.model.privacy import filter_private_facts
from logicrec.model.rule_scorer import build_rule_catalog


def evaluate(
    kb: KnowledgeBase,
    target: Targets = None,
    *,
    models: str | Iterable[str] = "rules",
    baselines: str | Iterable[str] = ALL_BASELINES,
    custom: Mapping[str, ModelBuilder] | None = None,
    split: str | None = None,
    share: float | None = None,
    folds: int | None = None,
    horizon: float | None = None,
    as_of: str | None = None,
    n: int | Iterable[int] = (5, 10),
    protocol: str = "full",
    candidates: int | None = None,
    primitive: str | Iterable[str] = "popularity",
    unexpected: float | Iterable[float] = (),
    max_per: Mapping[str, object] | None = None,
    diversity: float | Iterable[float] = (),
    boost: Mapping[str, object] | None = None,
    reasons: int = 200,
    max_users: int | None = None,
    tune: bool = True,
    time_limit: float | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Evaluation:
    """Compare models and baselines on held-out likes. `docs/evaluation.md` defines the splits and the metrics.

    Args:
        kb: The ratings and other facts.
        target: A predicate such as `"likeMusic/2"`, or several. The default is every `learn/1` target.
        models: Names among `rules`, `single-domain`, `neural` and `hybrid`.
        baselines: Names of baselines, `"none"`, or `"all"` for those that suit the data and the split.
        custom: Functions, by name, that make a `Recommender` or a `Scorer` from the training facts and the target.
        split: How test ratings are chosen. The default is `forward` on dated data, and else `last`.
        share: The share of ratings, users or items that the split holds out.
        folds: The number of cutoffs of the split `forward`. The default is 3.
        horizon: The days that each of its folds tests. By default it is chosen as `learn` chooses it.
        as_of: `now` or `last-event`, for the models. By default it is `now` under `forward`. Without `split`,
            `last-event` selects the split `last`.
        n: The list lengths at which accuracy is measured.
        protocol: `full`, or `paper` for the logic-query paper's split and sampled negatives.
        candidates: Rank each user's test items against this many sampled items, not against all.
        primitive: The models whose lists define which items are unexpected.
        unexpected: Shares of each list to fill with items that only other domains suggest.
        max_per: Caps as in `Recommender.recommend`. Each learned model gets one more row, for its lists with them.
        diversity: Weights as in `Recommender.recommend`, each for one more row.
        boost: Boosts as in `Recommender.recommend`, for one more row.
        reasons: The number of listed items whose first reason is tested by deletion.
        max_users: Test a random sample of at most this many users in each fold. The default is 5,000 under
            `forward`, and else all.
        tune: Whether baselines choose their settings on an inner split.
        time_limit: Seconds for fitting each model.
        device: Where networks run: `auto`, `cpu` or `cuda`.
        seed: The seed of the splits and of the models.

    Returns:
        The metrics of each model in each domain, with confidence intervals.

    Raises:
        InputError: If an option is invalid, or the split leaves nothing to test.
    """
    if not isinstance(kb, KnowledgeBase):
        raise InputError(f"kb must be a KnowledgeBase, such as KnowledgeBase.load('settings.pl'); got {kb!r}")
    options = EvaluationOptions(
        models=_parse_names(models),
        baselines=_parse_names(baselines),
        custom=custom or {},
        split=split,
        share=share,
        folds=folds,
        horizon=horizon,
        as_of=as_of,
        cutoffs=_convert_to_tuple(n),
        protocol=protocol,
        candidates=candidates,
        primitives=_parse_names(primitive),
        unexpected=_convert_to_tuple(unexpected or ()),
        max_per=max_per or None,
        diversity=_convert_to_tuple(diversity or ()),
        boost=boost or None,
        reasons=reasons,
        max_users=max_users,
        tune=tune,
        time_limit=time_limit,
        device=device,
        seed=seed,
    )
    if {"neural", "hybrid"} & {*options.models, *options.primitives}:
        require_torch()
    kb = _drop_private_facts(unify_ids(kb, target))
    targets = resolve_targets(kb, target)
    kb.check_settings(targets)
    if non_binary_targets := [predicate for predicate in targets if predicate.arity != 2]:
        raise InputError(f"target must have two arguments, a user and an item; got {non_binary_targets[0]}")
    catalog = build_rule_catalog(kb, targets)
    domains = [catalog.get_domain(predicate) for predicate in targets]
    if protocol == "paper":
        results = [evaluate_as_in_paper(kb, catalog, domain, options) for domain in domains]
    else:
        # Every split is made first, so that an impossible split fails before any model is fitted.
        evaluators = [DomainEvaluator(kb, catalog, domain, options) for domain in domains]
        results = [evaluator.measure_models() for evaluator in track_progress(evaluators, "Domains")]
    return Evaluation(int(options.n), int(seed), options.primitives, {result.domain: result for result in results})


def _drop_private_facts(kb: KnowledgeBase) -> KnowledgeBase:
    """Return a plain copy of the public facts. A filtered view refers to all facts, so test ratings could leak
    through it.
    """
    filtered = filter_private_facts(kb)
    return KnowledgeBase(**{field.name: getattr(filtered, field.name) for field in fields(KnowledgeBase)})


def _parse_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Names come as a list or joined by commas, in any letter case. The name `none` stands for no name."""
    words = (word for part in _convert_to_tuple(names) for word in str(part).replace(",", " ").lower().split())
    return _convert_to_tuple(word for word in words if word != "none")


def _convert_to_tuple(values: Any) -> tuple[Any, ...]:
    """Return the distinct elements of an iterable, or a string or scalar as a tuple of one element."""
    return tuple(dict.fromkeys(values)) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)
