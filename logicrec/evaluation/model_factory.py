"""Fitting each model of an evaluation on one split's training facts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from logicrec.api.learning import learn
from logicrec.api.training import train
from logicrec.common.errors import InputError
from logicrec.common.progress import log
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.histories import Histories
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.min_support import get_min_support
from logicrec.data.time_scale import is_dated
from logicrec.evaluation.baselines.base import Baseline
from logicrec.evaluation.baselines.tuning import BASELINES, build_tuning_cases, tune_baseline
from logicrec.evaluation.options import ALL_BASELINES, FORWARD, EvaluationOptions
from logicrec.evaluation.protocols.cases import EvaluationCases, build_training_facts
from logicrec.evaluation.protocols.split_plan import SplitPlan
from logicrec.model.model import Model
from logicrec.model.neural_scorer import train_scorer
from logicrec.neural.query_model.config import create_config
from logicrec.neural.query_model.validation import HeldOut
from logicrec.recommend.recommender import Recommender


class ModelFactory:
    """Fits the models and baselines that `options` names on the training facts `kb`, for one `domain`."""

    def __init__(
        self,
        kb: KnowledgeBase,
        catalog: Catalog,
        domain: Domain,
        options: EvaluationOptions,
        plan: SplitPlan,
        validation: Sequence[HeldOut] = (),
        baseline_settings: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        """`validation` holds the likes that the protocol reserves for choosing a network's epoch.

        `baseline_settings` caches the tuned settings by baseline, so that several factories can share them.

        Raises:
            InputError: If a baseline that `options` names does not apply to `domain`.
        """
        self.kb, self.catalog, self.domain = kb, catalog, domain
        self.options, self.validation, self.target = options, validation, str(domain.predicate)
        self.plan, self._baseline_settings = plan, {} if baseline_settings is None else baseline_settings
        if not is_dated(domain.histories) and (
            names := {"trending", "buy-again"} & {*options.baselines, *options.primitives}
        ):
            raise InputError(f"the baseline {min(names)} needs dates, and the ratings of {domain.predicate} have none")
        if not catalog.repeats and "buy-again" in (*options.baselines, *options.primitives):
            raise InputError("the baseline buy-again needs repeated events; import them with --repeats")

    @property
    def names(self) -> list[str]:
        """The names of all models to evaluate, in the order of the report."""
        is_forward = self.plan.name == FORWARD
        applies = {"trending": is_forward, "buy-again": is_forward and self.catalog.repeats}
        defaults = [name for name in BASELINES if applies.get(name, True)]
        baselines = (
            name for entry in self.options.baselines for name in (defaults if entry == ALL_BASELINES else [entry])
        )
        return [*self.options.models, *self.options.custom, *dict.fromkeys(baselines)]

    def fit_model(self, name: str) -> Recommender:
        """Return the built-in model, custom model or baseline called `name`, fitted on the training facts."""
        options = self.options
        log.info("Fitting %s for %s", name, self.domain.name)
        if name in BASELINES:
            return Recommender(Model(self.kb, self._fit_baseline(name)))
        if name in options.custom:
            custom_model = options.custom[name](self.kb, self.target)
            return custom_model if isinstance(custom_model, Recommender) else Recommender(Model(self.kb, custom_model))
        if name == "neural":
            return self._network
        kb = self._drop_other_domains() if name == "single-domain" else self.kb
        networks = {"network": self._network} if name == "hybrid" else None
        return learn(kb, self.target, time_limit=options.time_limit, seed=options.seed, neural=networks)

    def _fit_baseline(self, name: str) -> Baseline:
        time_scale = self.plan.horizon_days, self.plan.name == FORWARD
        if name not in self._baseline_settings:
            cases = self._tuning_cases if self.options.tune and BASELINES[name].grid else None
            self._baseline_settings[name] = tune_baseline(name, cases, self.options.seed, *time_scale)
        return BASELINES[name](self.catalog, self.domain.name, *time_scale, **self._baseline_settings[name])

    @cached_property
    def _tuning_cases(self) -> EvaluationCases | None:
        options, plan = self.options, self.plan
        return build_tuning_cases(
            self.catalog, self.domain.name, plan.name, options.test_share, options.seed, plan.horizon_days
        )

    def _drop_other_domains(self) -> KnowledgeBase:
        others = [name for name in self.catalog.domains if name != self.domain.name]
        return build_training_facts(
            self.kb, self.catalog, dict.fromkeys(others, Histories.create_empty(len(self.catalog.users)))
        )[0]

    @cached_property
    def _network(self) -> Recommender:
        """The neural recommender, trained on first access."""
        seed, device, limit = self.options.seed, self.options.device, self.options.time_limit
        if not self.validation:
            return train(self.kb, self.target, device=device, time_limit=limit, seed=seed)
        config, targets = create_config(seed=seed, min_support=get_min_support(self.kb.settings)), [self.domain.name]
        scorer = train_scorer(
            self.catalog, targets, config, validation=self.validation, device=device, time_limit=limit
        )
        return Recommender(Model(self.kb, scorer))
