"""Training and testing one model under the paper's protocol, with results kept so that a long series can resume."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from logicrec.common.errors import InputError
from logicrec.common.progress import log
from logicrec.data.catalog import Catalog
from logicrec.evaluation.baselines.tuning import fit_baseline
from logicrec.evaluation.protocols.leave_one_out import compute_paper_metrics, compute_sampled_ranks, split_as_in_paper
from logicrec.model.neural_scorer import train_scorer
from logicrec.neural.query_model.config import Config, create_config
from logicrec.neural.query_model.token_index import TokenIndex
from logicrec.storage.atomic_directory import replace_file

RunResult = dict[str, Any]
"""The test metrics of one run, and for a network its `training` record."""


@dataclass
class RunCache:
    """The runs on one domain. Each result is a file in `directory`, named by its data and settings, and is computed
    once.
    """

    catalog: Catalog
    target: str
    directory: Path
    seeds: int = 3
    epochs: int | None = None
    time_limit: float | None = None
    device: str = "auto"
    jobs: int = 1
    """How many networks train at the same time."""

    def __post_init__(self) -> None:
        token_index = TokenIndex(self.catalog, [self.target])
        events = token_index.merge_histories({name: domain.histories for name, domain in self.catalog.domains.items()})
        self._data_digest = token_index.compute_digest(events)
        self._splits = [split_as_in_paper(self.catalog, self.target, seed) for seed in range(self.seeds)]

    def _get_result_path(self, name: str, seed: int, settings: object) -> Path:
        """Return the cache file of the run `name` with `seed`. Its name includes a hash of the data and `settings`."""
        digest = hashlib.sha256(json.dumps([self._data_digest, settings]).encode()).hexdigest()
        return self.directory / f"{name}-seed{seed}-{digest[:12]}.json"

    def run_networks(self, rows: Mapping[str, Mapping[str, Any]]) -> dict[str, list[RunResult]]:
        """Return one result for each seed of each row, which is given as a `preset` and its changed settings."""
        from logicrec.neural.concurrency import map_on_device

        # The data are public, and the paper gives every item a vector.
        configs = {
            name: [
                create_config(**settings, seed=seed, epochs=self.epochs, min_support=1) for seed in range(self.seeds)
            ]
            for name, settings in rows.items()
        }
        distinct = list(dict.fromkeys(chain.from_iterable(configs.values())))
        results = dict(zip(distinct, map_on_device(self._run_network, distinct, self.device, self.jobs), strict=True))
        return {name: [results[config] for config in row] for name, row in configs.items()}

    def _run_network(self, config: Config) -> RunResult:
        """Return the test metrics and training record for `config`, from the cache or by training and caching them.

        Raises `KeyboardInterrupt` if training was interrupted.
        """
        preset, seed = config.preset, config.seed
        path = self._get_result_path(preset, seed, asdict(config) | {"epochs": None})
        if path.exists():
            result = _read_result(path)
            training = result["training"]
            epoch_count = len(training["epochs"])
            if epoch_count <= config.epochs if training["stopped"] == "validation" else epoch_count == config.epochs:
                return result
            if training["stopped"] == "time limit" and result["time_limit"] == self.time_limit:
                return result
        log.info("Run %s", path.stem)
        split, checkpoint = self._splits[seed], path.with_suffix(".checkpoint")
        scorer = train_scorer(
            split.train,
            [self.target],
            config,
            validation=[split.validation],
            device=self.device,
            time_limit=self.time_limit,
            checkpoint=checkpoint,
        )
        if scorer.record.stopped == "interrupt":
            raise KeyboardInterrupt
        from logicrec.neural.query_model.ranking import compute_ranks

        # Equals `compute_sampled_ranks`, but scores 101 items for each user instead of the whole catalogue.
        metrics = compute_paper_metrics(compute_ranks(scorer.network, [split.test]).cpu().numpy())
        details = {"config": asdict(config), "time_limit": self.time_limit, "training": asdict(scorer.record)}
        result = _write_result(path, metrics | details)
        if scorer.record.stopped == "validation":
            checkpoint.unlink(missing_ok=True)
        return result

    def run_baseline(self, name: str) -> list[RunResult]:
        """Return one result for each seed of the baseline `name`."""
        results = []
        for seed in range(self.seeds):
            path = self._get_result_path(name, seed, None)
            if not path.exists():
                log.info("Run %s, seed %d", name, seed)
                split = self._splits[seed]
                scorer = fit_baseline(name, split.train, self.target, seed=seed)
                _write_result(path, compute_paper_metrics(compute_sampled_ranks(scorer, split.test)))
            results.append(_read_result(path))
        return results


def _read_result(path: Path) -> RunResult:
    """Return the cached result in the JSON file `path`, or raise `InputError` if it is malformed."""
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError:
        raise InputError("this result is not valid JSON; delete the file to repeat its run", path) from None


def _write_result(path: Path, result: RunResult) -> RunResult:
    """Write `result` atomically to `path` as JSON, creating parent directories, and return it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_file(path) as temporary:
        temporary.write_text(json.dumps(result, indent=1), "utf-8")
    return result
