"""The scorers of a neural model, without and with custom vetoes. Importing this module does not import torch."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, override

import numpy as np
from numpy.typing import NDArray

from logicrec.common.arrays import Indices
from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LogicrecError
from logicrec.common.progress import log
from logicrec.data.catalog import Catalog, Domain, Queries
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.relation import Relation
from logicrec.explain.influence_reasons import build_reasons
from logicrec.explain.results import Explained
from logicrec.logic.terms import Predicate
from logicrec.model.manifest import NeuralEntry
from logicrec.model.rule_scorer import RuleScorer
from logicrec.model.rule_set import RuleSet, Steering
from logicrec.model.scorer import Scorer
from logicrec.neural.query_model.config import Config
from logicrec.neural.query_model.horizon.cutoff_split import HeldOutHorizon, split_last_horizon
from logicrec.neural.query_model.job import Launcher, TrainingJob, TrainingRecord
from logicrec.neural.query_model.validation import HeldOut, split_for_validation
from logicrec.relations.families.items import ANY_ITEM

if TYPE_CHECKING:
    from logicrec.neural.query_model.network import QueryNetwork


_WEIGHTS_FILE, _NAMES_FILE = "neural.safetensors", "neural.json"


def require_torch() -> None:
    """Raise `LogicrecError` with the install command if torch or safetensors is not installed."""
    if not (find_spec("torch") and find_spec("safetensors")):
        raise LogicrecError("neural models need torch and safetensors: pip install 'logicrec[neural]'")


@dataclass(eq=False)
class NeuralScorer(Scorer):
    """Scores each item with a trained network's probability that it is the user's next like in its domain.

    With `config.horizon`, the probability is that of a like within that many days after now.
    """

    kind: ClassVar[str] = "neural"
    network: QueryNetwork = field(repr=False)
    catalog: Catalog = field(repr=False)
    targets: tuple[str, ...]
    record: TrainingRecord
    held_out: Mapping[str, tuple[Indices, Indices]] = field(repr=False)
    """For each domain, the users and items of the likes that chose the epoch. The network has not been
    trained on them, nor on those users' later ratings in that domain."""

    @property
    @override
    def is_partial(self) -> bool:
        return self.record.partial

    @property
    @override
    def is_threaded(self) -> bool:
        """On a GPU, threads prepare the next blocks while the device scores one."""
        return self.device == "cuda"

    def __post_init__(self) -> None:
        self.network.freeze()

    @property
    def config(self) -> Config:
        """The hyperparameters of the network."""
        return self.network.config

    @property
    def device(self) -> str:
        """The device type of the network: `cpu` or `cuda`."""
        return self.network.device.type

    @override
    def probabilities(self, queries: Queries, domain: Domain) -> NDArray[np.floating[Any]]:
        from logicrec.neural.query_model.inference import compute_probabilities

        return compute_probabilities(self.network, queries, domain, self.record.sharpness)

    @override
    def compute_item_probabilities(
        self, queries: Queries, domain: Domain, items: NDArray[np.int32]
    ) -> NDArray[np.float64]:
        from logicrec.neural.query_model.inference import compute_probabilities

        probabilities = compute_probabilities(self.network, queries, domain, self.record.sharpness, items.clip(0))
        return np.where(items >= 0, probabilities.astype(np.float64), 0.0)

    @override
    def find_top_items(
        self, queries: Queries, domain: Domain, n: int, allowed: NDArray[np.bool_], hide_seen: bool
    ) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        from logicrec.neural.query_model.inference import compute_top_items

        if hide_seen == self.catalog.repeats:
            return super().find_top_items(queries, domain, n, allowed, hide_seen)
        return compute_top_items(self.network, queries, domain, self.record.sharpness, n, allowed)

    @override
    def get_block_size(self, domain: Domain) -> int:
        from logicrec.neural.query_model.query_batch import get_queries_per_block

        return get_queries_per_block(self.network, domain.name, self.config.history)

    @override
    def explain(self, query: Queries, domain: Domain, items: Sequence[int]) -> list[Explained]:
        """Return, for each of `items`, reasons from the influence of the query's terms on its score, and no vetoes."""
        from logicrec.neural.query_model.influence import compute_influences

        (influences,) = compute_influences(self.network, query, domain, np.array([items]), self.record.sharpness)

        return [
            (build_reasons(self.network.token_index, domain, influences, column), ()) for column in range(len(items))
        ]

    @override
    def compute_first_reasons(self, queries: Queries, domain: Domain, items: NDArray[np.int32]) -> list[str]:
        from logicrec.neural.query_model.influence import compute_influences

        all_influences = compute_influences(self.network, queries, domain, items.clip(0), self.record.sharpness)
        return [
            build_reasons(self.network.token_index, domain, influences, column, max_count=1)[0].text
            for influences, item_count in zip(all_influences, (items >= 0).sum(axis=1).tolist(), strict=True)
            for column in range(item_count)
        ]

    @override
    def is_for_horizon(self, domain: Domain) -> bool:
        return bool(self.config.horizon)

    @override
    def list_networks(self) -> list[Scorer]:
        return [self]

    @override
    def move_to_device(self, device: str) -> None:
        from logicrec.neural.devices import move_to_device

        move_to_device(self.network, device)

    @override
    def get_min_support(self) -> int:
        return self.config.min_support

    @override
    def rebuild(
        self,
        kb: KnowledgeBase,
        catalog: Catalog,
        steering: Steering,
        network_support: int,
        statistics: Mapping[Predicate, Relation] | None = None,
        rule_set: RuleSet | None = None,
    ) -> NeuralScorer:
        """Return a copy whose weights are matched by id to `catalog`, without the targets that `catalog` lacks."""
        weights = {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}
        entry = self._build_entry()
        entry["config"]["min_support"] = max(network_support, self.config.min_support)
        if target_indices := [index for index, name in enumerate(self.targets) if name in catalog.domains]:
            entry["targets"] = [self.targets[index] for index in target_indices]
            for name, count in self.network.rows_per_target.items():
                weights[name] = weights[name][[count * index + row for index in target_indices for row in range(count)]]
        scorer = NeuralScorer._from_state(weights, self._collect_ids(catalog), entry, catalog, self.device)
        return attach_vetoes(scorer, kb, steering)

    @override
    def write(self, directory: Path) -> NeuralEntry:
        """Write the weights and the catalog's ids into `directory`, and return the manifest entry."""
        from logicrec.neural.query_model.weights_file import write_weights

        write_weights(self.network, directory / _WEIGHTS_FILE)
        (directory / _NAMES_FILE).write_text(json.dumps(self._collect_ids(self.catalog)), "utf-8")
        return self._build_entry()

    def _build_entry(self) -> NeuralEntry:
        """Return the manifest entry of this network, as a new dictionary."""
        return {"targets": list(self.targets), "config": asdict(self.config), "training": asdict(self.record)}

    def _collect_ids(self, target_catalog: Catalog) -> dict[str, Any]:
        """Return the ids of the weight rows, and of the held-out likes in the domains that `target_catalog` has."""
        held_out = {
            name: [self.catalog.users.texts[users].tolist(), self.catalog.domains[name].items.texts[items].tolist()]
            for name, (users, items) in self.held_out.items()
            if name in target_catalog.domains
        }
        return {"rows": self.network.get_row_names(), "held_out": held_out}

    @classmethod
    def read(cls, directory: Path, entry: NeuralEntry, catalog: Catalog) -> NeuralScorer:
        """Read the network that `write` saved in `directory` with the manifest `entry`, onto the CPU.

        Weights are matched by id to `catalog`, which may have gained or lost users and items since training.

        Raises:
            InputError: If the files are damaged.
            LogicrecError: If torch is not installed.
        """
        require_torch()
        from logicrec.neural.query_model.weights_file import read_weights

        try:
            weights, ids = read_weights(directory / _WEIGHTS_FILE), json.loads((directory / _NAMES_FILE).read_bytes())
        except ValueError as error:
            raise InputError(f"the neural model is damaged ({error})", directory) from None
        return cls._from_state(weights, ids, entry, catalog, "cpu", directory)

    @classmethod
    def _from_state(
        cls,
        weights: dict[str, Any],
        ids: Mapping[str, Any],
        entry: NeuralEntry,
        catalog: Catalog,
        device: str,
        source: Path | None = None,
    ) -> NeuralScorer:
        """Build a network for `catalog` from a `state_dict` and the result of `_collect_ids`. Errors name `source`."""
        from logicrec.neural.devices import move_to_device
        from logicrec.neural.query_model.token_index import TokenIndex
        from logicrec.neural.query_model.training import build_network

        try:
            targets = tuple(catalog.get_domain(target).name for target in entry["targets"])
            network = build_network(Config(**entry["config"]), TokenIndex(catalog, targets, ids["rows"]))
            network.load_weights_by_id(weights, ids["rows"])
            network.reset_unsupported_rows(network.config.min_support)
            record, held_out = TrainingRecord(**entry["training"]), {}
            for name, (users, items) in ids["held_out"].items():
                finders = (catalog.users.find_index, users), (catalog.domains[name].items.find_index, items)
                indices = np.array([list(map(find_index, texts)) for find_index, texts in finders], np.int64)
                held_out[name] = tuple(indices[:, (indices >= 0).all(axis=0)])
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"the neural model is damaged ({error})", source) from None
        move_to_device(network, device)
        return cls(network, catalog, targets, record, held_out)

    def retrain(self, catalog: Catalog, *, time_limit: float | None = None) -> NeuralScorer:
        """Return a new network with the same settings, trained on all of `catalog` for the selected epoch count."""
        config = replace(self.config, epochs=self.record.best_epoch)
        scorer = train_scorer(catalog, self.targets, config, validation=(), device=self.device, time_limit=time_limit)
        scorer.record.sharpness = self.record.sharpness
        scorer.network.copy_calibration(self.network)
        return scorer


def train_scorer(
    catalog: Catalog,
    targets: Sequence[str],
    config: Config,
    *,
    validation: Sequence[HeldOut] | None = None,
    device: str = "auto",
    time_limit: float | None = None,
    checkpoint: Path | None = None,
    unvalidated_epochs: int | None = None,
    workers: int = 1,
    launcher: Launcher | None = None,
    compile: bool | None = None,
) -> NeuralScorer:
    """Train a network on `catalog` and return its scorer.

    Args:
        catalog: The users, items and ratings.
        targets: The names of the domains to recommend in.
        config: The hyperparameters.
        validation: The held-out likes that select the epoch. If None, they are split off from `catalog`.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        time_limit: The timeout in seconds, after which the best network so far is returned.
        checkpoint: A file to save progress in and to resume from.
        unvalidated_epochs: Replaces `config.epochs` if there are no validation likes.
        workers: The number of data-parallel workers.
        launcher: Starts the workers. By default they are local processes.
        compile: Whether a GPU compiles the training step. If None, it depends on the size of the data.

    Raises:
        LogicrecError: If torch is not installed.
    """
    deadline = Deadline(time_limit)
    require_torch()
    from logicrec.neural.devices import choose_device
    from logicrec.neural.workers import launch_locally

    training_catalog, refit_catalog, held_out = catalog, None, {}
    job_validation: Sequence[HeldOut] | Sequence[HeldOutHorizon]
    if validation is None and config.horizon:
        past, job_validation = split_last_horizon(catalog, targets, config.horizon, config.seed)
        training_catalog, refit_catalog = (past, catalog) if job_validation else (catalog, None)
    else:
        if validation is None:
            training_catalog, validation = split_for_validation(catalog, targets, config.seed)
        job_validation, held_out = (
            validation,
            {likes.target: (likes.queries.users, likes.items) for likes in validation},
        )
    if not job_validation and unvalidated_epochs:
        config = replace(config, epochs=unvalidated_epochs)
    location = f"{workers} workers" if workers > 1 or launcher else choose_device(device)
    period = " of the last horizon" if config.horizon else ""
    validation_note = f"{sum(map(len, job_validation)):,} likes{period} are held out to choose the epoch"
    if not job_validation:
        validation_note = f"no likes are held out for validation, so it runs {config.epochs} epochs"
    rating_count = sum(len(domain.histories.items) for domain in training_catalog.domains.values())
    log.info(
        "Training the %s model on %s ratings, on %s; %s", config.preset, f"{rating_count:,}", location, validation_note
    )
    job = TrainingJob(
        training_catalog,
        targets,
        config,
        job_validation,
        device,
        deadline.remaining,
        checkpoint,
        compile,
        refit_catalog,
    )
    network, record = (launcher or launch_locally)(job, workers)
    return NeuralScorer(network, catalog, tuple(targets), record, held_out)


@dataclass(eq=False)
class VetoedNeuralScorer(NeuralScorer):
    """A `NeuralScorer` whose probabilities are multiplied by the factors of the custom vetoes that fire."""

    custom_rule_scorer: RuleScorer = field(repr=False)
    """The result of `build_custom_rule_scorer`."""
    has_vetoes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.registry = self.custom_rule_scorer.registry

    @override
    def check_vetoes(self) -> None:
        self.custom_rule_scorer.check_vetoes()

    @cached_property
    def _factor_scorer(self) -> RuleScorer:
        """A scorer whose base probability is 1 for each item, so that its result is the product of the veto factors."""
        rule_set, registry = self.custom_rule_scorer.rule_set, self.custom_rule_scorer.registry
        certain_rules = "".join(
            f"{self.catalog.domains[name].predicate.name}(U,I) :-"
            f" {registry.get_definition(ANY_ITEM, name).predicate.name}(I).\n"
            for name in self.targets
        )
        vetoes = "".join(f"{rule}\n" for rule in rule_set.rules if rule.head.negated)
        factor_rules = RuleSet(certain_rules, rule_set.targets, steering=Steering(vetoes))
        return RuleScorer(registry, factor_rules, self.custom_rule_scorer.resolved_rules)

    @override
    def probabilities(self, queries: Queries, domain: Domain) -> NDArray[np.floating[Any]]:
        """Return the network's probabilities, each multiplied by the probability that no veto applies."""
        return super().probabilities(queries, domain) * self._factor_scorer.probabilities(queries, domain)

    @override
    def compute_item_probabilities(
        self, queries: Queries, domain: Domain, items: NDArray[np.int32]
    ) -> NDArray[np.float64]:
        return super().compute_item_probabilities(
            queries, domain, items
        ) * self._factor_scorer.compute_item_probabilities(queries, domain, items)

    @override
    def find_top_items(
        self, queries: Queries, domain: Domain, n: int, allowed: NDArray[np.bool_], hide_seen: bool
    ) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        return Scorer.find_top_items(self, queries, domain, n, allowed, hide_seen)

    @override
    def get_block_size(self, domain: Domain) -> int:
        return min(
            super().get_block_size(domain),
            Scorer.get_block_size(self, domain),
            self._factor_scorer.get_block_size(domain),
        )

    @override
    def explain(self, query: Queries, domain: Domain, items: Sequence[int]) -> list[Explained]:
        pairs = zip(
            super().explain(query, domain, items), self._factor_scorer.explain(query, domain, items), strict=True
        )
        return [(reasons, vetoes) for (reasons, _), (_, vetoes) in pairs]


def build_custom_rule_scorer(
    kb: KnowledgeBase, catalog: Catalog, targets: Sequence[str], steering: Steering
) -> RuleScorer:
    """Return a scorer of the rules in `steering` alone, for the domains named in `targets`."""
    predicates = tuple(catalog.domains[name].predicate for name in targets)
    return RuleScorer.from_rule_set(kb, catalog, RuleSet("", predicates, steering=steering))


def attach_vetoes(scorer: NeuralScorer, kb: KnowledgeBase, steering: Steering) -> NeuralScorer:
    """Return `scorer` with the vetoes of `steering`, which read `kb`; `scorer` itself if there is none."""
    if not any(rule.head.negated for rule in steering.rules):
        return scorer
    custom_rule_scorer = build_custom_rule_scorer(kb, scorer.catalog, scorer.targets, steering)
    return VetoedNeuralScorer(
        scorer.network, scorer.catalog, scorer.targets, scorer.record, scorer.held_out, custom_rule_scorer
    )
