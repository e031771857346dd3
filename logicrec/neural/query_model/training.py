"""The training loop: epochs, early stopping, the time limit and resuming."""

import copy
import hashlib
import json
import math
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LimitError
from logicrec.common.progress import log, track_progress
from logicrec.data.catalog import Catalog
from logicrec.neural.concurrency import raise_if_cancelled
from logicrec.neural.devices import choose_device
from logicrec.neural.process_group import SINGLE_PROCESS, ProcessGroup
from logicrec.neural.query_model.checkpoint import flatten_groups, read_checkpoint, unflatten_groups, write_checkpoint
from logicrec.neural.query_model.config import Config
from logicrec.neural.query_model.default_model import DefaultNetwork
from logicrec.neural.query_model.default_objective import DefaultObjective
from logicrec.neural.query_model.horizon.network import HorizonNetwork
from logicrec.neural.query_model.horizon.objective import HorizonObjective
from logicrec.neural.query_model.horizon.validation import HorizonValidator, fit_calibration
from logicrec.neural.query_model.job import TrainingJob, TrainingRecord
from logicrec.neural.query_model.network import QueryNetwork
from logicrec.neural.query_model.objective import NOISE_RANGE, Objective
from logicrec.neural.query_model.paper_model import PaperNetwork
from logicrec.neural.query_model.paper_objective import PaperObjective
from logicrec.neural.query_model.ranking import HeldOutRanker, fit_sharpness
from logicrec.neural.query_model.step import TrainingStep, should_compile
from logicrec.neural.query_model.token_index import TokenIndex

_SECONDS_BETWEEN_REPORTS = 15
_UPDATES_PER_SEGMENT = 512
"""An epoch is divided into segments. Each has its own seed, so a run can resume between any two."""
_MIN_SECONDS_BETWEEN_CHECKPOINTS = 10
_default_generator_lock = threading.Lock()


def _derive_seed(*keys: int) -> int:
    """Return a 32-bit seed that depends on all `keys`."""
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


def build_network(
    config: Config, token_index: TokenIndex, network_type: type[QueryNetwork] | None = None
) -> QueryNetwork:
    """Return a new network on the CPU, so that a seed gives the same initial weights on every device."""
    network_type = network_type or (
        PaperNetwork if config.is_paper else HorizonNetwork if config.horizon else DefaultNetwork
    )
    with _default_generator_lock, torch.random.fork_rng([]), torch.device("cpu"):
        torch.default_generator.manual_seed(_derive_seed(config.seed, 0))
        return network_type(config, token_index).eval()


class Trainer:
    """Runs the training loop of `job` on one rank of `group`."""

    def __init__(
        self, job: TrainingJob, group: ProcessGroup = SINGLE_PROCESS, initial: QueryNetwork | None = None
    ) -> None:
        """Training starts from the weights of `initial` if it is given. Its catalog must have the same indices."""
        self.job, self.config, self.group = job, job.config, group
        self.device = choose_device(job.device, group.rank)
        self._deadline = Deadline(job.time_limit)
        token_index = TokenIndex(job.catalog, job.targets, initial.get_row_names() if initial else None)
        self.events = token_index.merge_histories(
            {name: rated.histories for name, rated in job.catalog.domains.items()}
        )
        tokens, liked = self.events.tokens, self.events.liked
        later_likes = tokens[liked & (np.roll(tokens, 1) != token_index.start)]
        for target in () if self.config.horizon else job.targets:
            span = token_index.spans[target]
            if not ((later_likes >= span.start) & (later_likes < span.stop)).any():
                raise InputError(
                    f"{job.catalog.domains[target].predicate} has nothing to train on: no like (a rating of "
                    f"{job.catalog.threshold:g} or above) follows another rating by the same user"
                )
        like_counts = np.bincount(tokens[liked], minlength=token_index.start + 1)
        like_counts[-1] = 0
        self.network = self.create_network(token_index).to(self.device)
        self.network.initialize_popularity(self.network.to_tensor(like_counts).float())
        initial_weights = save({name: weight.cpu() for name, weight in initial.named_parameters()}) if initial else b""
        self._initial_digest = hashlib.sha256(initial_weights).hexdigest()
        if initial:
            self.network.load_state_dict(initial.state_dict())
        self.network.reset_unsupported_rows(self.config.min_support)
        self.average, self.best = (copy.deepcopy(self.network, {id(token_index): token_index}) for _ in range(2))
        self.objective = self.create_objective()
        self.step = TrainingStep(self.network, self.objective, group, should_compile(self.objective, job.compile))
        self.record = TrainingRecord()
        self.updates_per_epoch = math.ceil(self.objective.batch_count / group.size)
        validator_type: Any = HorizonValidator if self.config.horizon else HeldOutRanker
        self._validator = validator_type(self.average, job.validation if group.is_leader else ())
        self._checkpoint_interval = Deadline(0)

    def create_network(self, token_index: TokenIndex) -> QueryNetwork:
        """Return the untrained network for `token_index`. Subclasses override this to train another architecture."""
        return build_network(self.config, token_index)

    def create_objective(self) -> Objective:
        """Return the training objective that matches the type of the network."""
        if isinstance(self.network, HorizonNetwork):
            return HorizonObjective(self.network, self.network.encoder.collect_stored_events(), self.group.size)
        if isinstance(self.network, DefaultNetwork):
            return DefaultObjective(self.network, self.events, self.group.size)
        assert isinstance(self.network, PaperNetwork)
        return PaperObjective(self.network, self.events)

    def train_network(
        self, after_epoch: Callable[[QueryNetwork, TrainingRecord], None] | None = None
    ) -> tuple[QueryNetwork, TrainingRecord]:
        """Train until the last epoch, early stopping, the time limit or Ctrl-C, resuming from the checkpoint if any.

        Args:
            after_epoch: Called after each epoch with the averaged network and the record so far.

        Returns:
            The frozen network of the best epoch, and the training record.

        Raises:
            InputError: If the loss diverges, or the ranks have different data or settings.
        """
        record, checkpoint = self.record, self.job.checkpoint
        self._fingerprint = self._compute_fingerprint() if checkpoint or self.group.size > 1 else ""
        if self.group.reduce_any(self.group.broadcast_json(self._fingerprint) != self._fingerprint):
            raise InputError("the workers do not all have the same data and settings")
        self._restore_checkpoint()
        try:
            for _ in track_progress(range(len(record.epochs), self.config.epochs), "Epochs, at most"):
                if record.partial:
                    break
                if len(record.epochs) - record.best_epoch >= self.config.patience:
                    record.stopped = "validation"
                    break
                start_time = time.perf_counter()
                with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
                    loss = self._train_epoch()
                self._finish_epoch({"loss": loss, "seconds": time.perf_counter() - start_time})
                self._write_checkpoint(force=len(record.epochs) == self.config.epochs)
                if after_epoch:
                    after_epoch(self.average, record)
        except KeyboardInterrupt:
            if not record.best_epoch:
                raise
            record.stopped = "interrupt"
        self.best.reset_unsupported_rows(self.config.min_support)
        self.best.freeze()
        validation: Any = self.job.validation
        if isinstance(self.best, HorizonNetwork):
            fit_calibration(self.best, validation)
        elif validation:
            record.sharpness = fit_sharpness(self.best, validation)
        return self.best, record

    def create_generator(self, *keys: int) -> torch.Generator:
        """Return a generator on the device whose seed depends on the job's seed and on `keys`."""
        return torch.Generator(self.device).manual_seed(_derive_seed(self.config.seed, *keys))

    def _train_epoch(self) -> float:
        """Run the remaining updates of the current epoch, and return their mean loss."""
        group, record, epoch = self.group, self.record, len(self.record.epochs) + 1
        total_loss, report_interval = torch.zeros((), device=self.device), Deadline(_SECONDS_BETWEEN_REPORTS)
        batches = self.objective.start_epoch(self.create_generator(epoch))
        noise = torch.empty(self.objective.noise_size, dtype=torch.int64, device=self.device)
        weights, averages = ([weight.data for weight in net.parameters()] for net in (self.network, self.average))
        update_count = 0
        segments = range(record.steps % self.updates_per_epoch, self.updates_per_epoch, _UPDATES_PER_SEGMENT)
        for first_update in track_progress(segments, f"Epoch {epoch}"):
            raise_if_cancelled()
            if update_count:
                self._write_checkpoint()
            generator = self.create_generator(epoch, group.rank + 1, first_update)
            for update in range(first_update, min(first_update + _UPDATES_PER_SEGMENT, self.updates_per_epoch)):
                # All ranks make the same number of updates, so the last one may repeat some of the first batches.
                batch = batches[(update * group.size + group.rank) % len(batches)]
                total_loss += self.step(batch, noise.random_(NOISE_RANGE, generator=generator))
                record.steps, update_count = record.steps + 1, update_count + 1
                if self.config.averaging:
                    torch._foreach_lerp_(averages, weights, 1 / (1 + self.config.averaging * record.steps))
                if report_interval.has_expired:
                    mean, report_interval = total_loss.item() / update_count, Deadline(_SECONDS_BETWEEN_REPORTS)
                    self._log_progress(
                        "epoch %d: update %d of %d, loss %.4f", epoch, update + 1, self.updates_per_epoch, mean
                    )
                if group.reduce_any(self._deadline.has_expired):
                    record.stopped = "time limit"
                    break
            if not math.isfinite(total_loss.item()):
                raise InputError(
                    f"training diverged in epoch {epoch}; lower learning_rate={self.config.learning_rate:g} "
                    f"or scale={self.config.scale:g}"
                )
            if record.partial:
                break
        if not self.config.averaging:
            torch._foreach_copy_(averages, weights)
        return total_loss.item() / update_count

    def _finish_epoch(self, metrics: dict[str, float]) -> None:
        """Add validation scores to `metrics`, record and log them, and keep the weights if this is the best epoch."""
        record, criterion, validation_text = self.record, self._validator.criterion, ""
        if self.job.validation and self.group.is_leader:
            self.average.freeze()
            metrics |= self._validator.compute_metrics()
            label = "NDCG" if criterion == "ndcg" else "log likelihood"
            validation_text = f", validation {label} {metrics[criterion]:.4f}, NDCG@10 {metrics['ndcg@10']:.4f}"
        metrics = self.group.broadcast_json(metrics)
        record.epochs.append(metrics)
        if (
            not self.job.validation
            or not record.best_epoch
            or metrics[criterion] > record.epochs[record.best_epoch - 1][criterion]
        ):
            self.best.load_state_dict(self.average.state_dict())
            record.best_epoch = len(record.epochs)
        self._log_progress(
            "epoch %d: loss %.4f%s, %.1f s", len(record.epochs), metrics["loss"], validation_text, metrics["seconds"]
        )

    def _log_progress(self, message: str, *values: object) -> None:
        """Log `message` with `values`, on rank 0 only."""
        if self.group.is_leader:
            log.info(message, *values)

    def _compute_fingerprint(self) -> str:
        """Hash all that determines the weights. A resumed run may have other values of `epochs` and `patience`."""
        settings = asdict(replace(self.config, epochs=1, patience=1))
        data = (
            self.network.token_index.compute_digest(self.events),
            [domain_likes.items.tolist() for domain_likes in self.job.validation],
            self.network.encoder.compute_digest() if isinstance(self.network, HorizonNetwork) else "",
            self._initial_digest,
        )
        return hashlib.sha256(json.dumps([settings, data, self.group.size]).encode()).hexdigest()

    def _get_networks(self) -> dict[str, QueryNetwork]:
        """Return the current, averaged and best networks by name."""
        return {"network": self.network, "average": self.average, "best": self.best}

    def _write_checkpoint(self, force: bool = False) -> None:
        """Write the checkpoint on rank 0. Unless `force`, a GPU limits the rate, as a write outlasts a segment."""
        is_due = force or self.device.type == "cpu" or self._checkpoint_interval.has_expired
        if not (self.job.checkpoint and self.group.is_leader and is_due) or self.record.partial:
            return
        groups = {name: network.state_dict() for name, network in self._get_networks().items()}
        groups |= {str(index): moments for index, moments in self.step.optimizer.state_dict()["state"].items()}
        write_checkpoint(self.job.checkpoint, self._fingerprint, groups, asdict(self.record))
        self._checkpoint_interval = Deadline(_MIN_SECONDS_BETWEEN_CHECKPOINTS)

    def _restore_checkpoint(self) -> None:
        """Load weights, optimizer state and record on all ranks from the checkpoint, if its fingerprint matches."""
        path = self.job.checkpoint if self.group.is_leader else None
        groups, record = (path and read_checkpoint(path, self._fingerprint)) or ({}, None)
        if not (record := self.group.broadcast_json(record)):
            return
        if self.group.size > 1:
            groups = unflatten_groups(load(self.group.broadcast_bytes(save(flatten_groups(groups)))))
        for name, network in self._get_networks().items():
            network.load_state_dict(groups.pop(name))
        moments, optimizer = {int(index): tensors for index, tensors in groups.items()}, self.step.optimizer
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        vars(self.record).update(record)
        self._log_progress(
            "Resuming in epoch %d, after %d updates, from %s", len(record["epochs"]) + 1, record["steps"], path
        )


def _refit_network(
    network: QueryNetwork,
    record: TrainingRecord,
    job: TrainingJob,
    catalog: Catalog,
    group: ProcessGroup,
    deadline: Deadline,
) -> QueryNetwork:
    """Return `network` after further training on all of `catalog`, for a third of the best epoch count of `record`.

    If the time limit or Ctrl-C stops either run, the result has the weights of `network`, and `record` is partial.
    """
    checkpoint = job.checkpoint and job.checkpoint.with_name(f"{job.checkpoint.name}.refit")
    if not record.partial:
        epoch_count = math.ceil(record.best_epoch / 3)
        if group.is_leader:
            log.info("Training for %d more epoch(s) with the last horizon included", epoch_count)
        config, time_limit = replace(job.config, epochs=epoch_count), deadline.remaining
        job = replace(job, catalog=catalog, config=config, validation=(), checkpoint=checkpoint, time_limit=time_limit)
        try:
            refitted, refit_record = Trainer(job, group, network).train_network()
        except KeyboardInterrupt:
            refit_record = TrainingRecord(stopped="interrupt")
        if not refit_record.partial:
            refitted.config = network.config
            if checkpoint and group.is_leader:
                checkpoint.unlink(missing_ok=True)
            return refitted
        record.stopped = refit_record.stopped
    rebound = build_network(network.config, TokenIndex(catalog, job.targets, network.get_row_names())).to(
        network.device
    )
    rebound.load_state_dict(network.state_dict())
    return rebound


def run_job(job: TrainingJob, group: ProcessGroup = SINGLE_PROCESS) -> tuple[QueryNetwork, TrainingRecord]:
    """Train `job` as one rank of `group`, and return the best network and the training record.

    Raises:
        LimitError: If the GPU runs out of memory.
    """
    try:
        deadline = Deadline(job.time_limit)
        network, record = Trainer(job, group).train_network()
        if job.refit_catalog is not None:
            network = _refit_network(network, record, job, job.refit_catalog, group, deadline)
        return network, record
    except torch.OutOfMemoryError:
        raise LimitError(
            "the GPU has too little free memory; lower batch, negatives or dimension, or train on the device cpu"
        ) from None
