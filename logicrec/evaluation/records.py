"""The measurements of an evaluation as plain records, which the report renders."""

from dataclasses import dataclass, field
from typing import Any

from logicrec.evaluation.confidence_intervals import Calibration, Estimate
from logicrec.evaluation.protocols.reason_ablation import AblationResult


@dataclass
class ModelResult:
    """The metrics of one model or baseline in one domain."""

    name: str
    is_baseline: bool
    metrics: dict[str, Estimate]
    """By names such as `ndcg@10`, `hit@10`, `srdp@10`, `unexpected@10`, `coverage@10` and `novelty@10`."""
    hit_curve: list[float]
    """The hit ratio at 1, 2, and so on."""
    settings: dict[str, Any] = field(default_factory=dict)
    partial: bool = False
    gain: Estimate | None = None
    """The mean difference of each user's NDCG from the best baseline's."""
    calibration: Calibration | None = None
    reasons: AblationResult | None = None
    fold_ndcg: list[float] = field(default_factory=list)
    """The NDCG of the longest list in each fold, earliest first."""


@dataclass
class FoldSummary:
    """The `cutoff` of one forward fold in ISO 8601, and the number of its tested users and likes."""

    cutoff: str
    users: int
    likes: int


@dataclass
class DomainResult:
    """The description of one domain's split, and the result of each model on it, by name."""

    domain: str
    split: str
    ranking: str
    users: int
    likes: int
    notes: list[str]
    models: dict[str, ModelResult] = field(default_factory=dict)
    best_baseline: str | None = None
    folds: list[FoldSummary] = field(default_factory=list)
    """Empty unless the split is `forward`."""
    horizon: float | None = None
    """The days that each of `folds` tests."""

    def __getitem__(self, model: str) -> ModelResult:
        return self.models[model]


@dataclass
class EvaluationRecord:
    """The result in each evaluated domain, by name, and the options that all domains share."""

    n: int
    """The length of the longest evaluated list."""
    seed: int
    primitives: tuple[str, ...]
    """SRDP against the first is `srdp@10`, and against another `srdp@10 vs NAME`."""
    domains: dict[str, DomainResult]

    def __getitem__(self, domain: str) -> DomainResult:
        return self.domains[domain]
