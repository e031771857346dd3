"""A training run as data that can be sent to other processes. Reading it needs no torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from logicrec.data.catalog import Catalog
from logicrec.neural.query_model.config import Config
from logicrec.neural.query_model.horizon.cutoff_split import HeldOutHorizon
from logicrec.neural.query_model.validation import HeldOut

if TYPE_CHECKING:
    from logicrec.neural.query_model.network import QueryNetwork


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """The data, hyperparameters and run-time options of one training run."""

    catalog: Catalog
    """The ratings to train on, which must not hold the likes in `validation`."""
    targets: Sequence[str]
    config: Config
    validation: Sequence[HeldOut] | Sequence[HeldOutHorizon] = ()
    device: str = "auto"
    time_limit: float | None = None
    checkpoint: Path | None = None
    """Only rank 0 reads and writes it."""
    compile: bool | None = None
    """Whether a GPU runs the loss through `torch.compile`. `None` compiles only for large data."""
    refit_catalog: Catalog | None = None
    """All ratings, if training is to continue on them after validation has chosen an epoch."""


@dataclass
class TrainingRecord:
    """The metrics and outcome of a training run. Its fields are saved in the manifest and in checkpoints."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    """For each epoch its `loss` and `seconds`, and on validation `ndcg@10` and the criterion of the best epoch:
    `ndcg` with no cut-off, or `likelihood` for the network for now."""
    best_epoch: int = 0
    """The epoch whose weights were kept, from 1."""
    steps: int = 0
    stopped: str = "epochs"
    """`epochs`, `validation`, `time limit` or `interrupt`."""
    sharpness: float = 1.0
    """The factor on the scores in the softmax that makes them probabilities."""

    @property
    def partial(self) -> bool:
        """Whether the time limit or Ctrl-C stopped training early."""
        return self.stopped in ("time limit", "interrupt")


Launcher = Callable[[TrainingJob, int], tuple["QueryNetwork", TrainingRecord]]
"""Runs a job on the given number of workers, calling `workers.run_rank` in each, and returns rank 0's result."""
