"""Resolving the options of an evaluation into one domain's split, its folds, and what the models are asked."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from logicrec.common.errors import InputError
from logicrec.data.catalog import Catalog, Domain
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.time_scale import get_horizon, is_dated, set_horizon
from logicrec.evaluation.options import FORWARD, EvaluationOptions
from logicrec.evaluation.protocols.forward import split_forward
from logicrec.evaluation.protocols.holdout import SPLITS, Holdout
from logicrec.learning.ranking.forward.as_of import LAST_EVENT, NOW, choose_shared_horizon, resolve_as_of

_MIN_FORWARD_LISTS = 100
"""With fewer lists to test in all folds together, the default split is not `forward`."""


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """The split `name` of one domain, with one holdout for each fold."""

    name: str
    holdouts: list[Holdout]
    as_of: str | None
    """The `as_of` of the models. None leaves it to `learn` and `train`."""
    horizon_days: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        """A clause that states what is held out."""
        first_description, count = self.holdouts[0].description, len(self.holdouts)
        if self.name != FORWARD:
            return first_description
        cutoffs = f"the cutoff {first_description}" if count == 1 else f"each of {count} cutoffs"
        return (
            f"forward in time: the models learn from everything before {cutoffs}, and are tested on the next "
            f"{self.horizon_days:g} day{'s' * (self.horizon_days != 1)}"
        )

    def apply_options(self, kb: KnowledgeBase) -> KnowledgeBase:
        """Return `kb` with the `option(as_of,...)` of this plan and, as of now, its `option(horizon,...)`."""
        options = {**kb.settings.options, **({"as_of": self.as_of.replace("-", "_")} if self.as_of else {})}
        kb = replace(kb, settings=replace(kb.settings, options=options))
        return set_horizon(kb, self.horizon_days if self.as_of == NOW else None)


def plan_split(
    kb: KnowledgeBase, catalog: Catalog, domain: Domain, options: EvaluationOptions, rng: Generator
) -> SplitPlan:
    """Return the split of `domain` that `options` name, or else the default for its ratings.

    Raises:
        InputError: If the ratings do not allow the requested split.
    """
    name, has_dates = options.split, is_dated(domain.histories)
    notes: tuple[str, ...] = ()
    as_of = resolve_as_of(kb.settings, options.as_of)
    horizon = options.horizon or get_horizon(kb.settings) or choose_shared_horizon(catalog.domains.values())
    is_forward_required = name == FORWARD or (name is None and bool(options.folds or options.horizon))
    if is_forward_required or (name is None and has_dates and as_of != LAST_EVENT):
        folds = split_forward(catalog, domain, horizon, options.folds or 3) if has_dates and horizon else []
        list_count = sum(len(np.unique(domain.histories.history_indices[fold.rows])) for fold in folds)
        if list_count >= (1 if is_forward_required else _MIN_FORWARD_LISTS):
            return SplitPlan(FORWARD, folds, as_of or NOW, horizon)
        cause = f"earlier users return with a like only {list_count} times in the last horizons"
        if not (has_dates and horizon):
            cause = "its log spans under 8 days, and no horizon is set" if has_dates else "its ratings have no dates"
        if is_forward_required:
            raise InputError(f"{domain.predicate} cannot be tested forward in time: {cause}")
        notes = (f"The test is not forward in time, as {cause}.",)
    if name is None:
        name = "last-basket" if as_of != LAST_EVENT and (has_dates or domain.has_orders) else "last"
    holdout = SPLITS[name](catalog, domain, options.test_share, rng)
    if options.as_of is None and (has_dates or name in ("last", "last-basket")):
        as_of = LAST_EVENT
    return SplitPlan(name, [holdout], as_of, horizon if has_dates else None, notes)
