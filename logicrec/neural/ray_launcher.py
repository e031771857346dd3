"""Training with one rank in this process and the others on a Ray cluster. Gradients go over gloo, not through Ray."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qs, urlsplit

import torch
from torch import distributed

from logicrec.cluster import NodeLostError, connect_to_cluster
from logicrec.common.deadline import Deadline
from logicrec.common.progress import log
from logicrec.neural.process_group import WorkerLostError
from logicrec.neural.query_model.job import TrainingJob, TrainingRecord
from logicrec.neural.query_model.network import QueryNetwork
from logicrec.neural.workers import launch_locally, run_rank

_MAX_ATTEMPTS, _SCHEME = 4, "logicrec-ray"
_stores: list["_RayStore"] = []
"""The store of this process's rank. torch keeps no reference to a store that is implemented in Python."""


class _RayStore(distributed.Store):
    """A `torch.distributed` store on a Ray rendezvous. torch's TCP store would listen on all interfaces."""

    def __init__(self, rendezvous: Any) -> None:
        super().__init__()
        self._rendezvous = rendezvous

    def set(self, key: str, value: str | bytes) -> None:
        """Publish `value` under `key` to all workers."""
        self._rendezvous.set_value(key, value.encode() if isinstance(value, str) else value)

    def get(self, key: str) -> bytes:
        """Block until `key` is set, and return its value."""
        return self._rendezvous.wait_for_value(key)

    def wait(self, keys: Sequence[str], *_: object) -> None:
        """Block until all `keys` are set. A timeout argument is ignored."""
        for key in keys:
            self._rendezvous.wait_for_value(key)


def _handle_rendezvous(url: str, **_: object) -> Iterator[tuple[_RayStore, int, int]]:
    """Yield the store, rank and world size for `url`, as torch expects of a rendezvous handler."""
    parameters = parse_qs(urlsplit(url).query)
    yield _stores[0], int(parameters["rank"][0]), int(parameters["world_size"][0])


distributed.register_rendezvous_handler(_SCHEME, _handle_rendezvous)


def count_nodes(address: str) -> int:
    """Return the number of nodes that can host a rank in the Ray cluster at `address`."""
    connect_to_cluster(address)
    from logicrec.cluster.rendezvous import list_nodes

    return len(list_nodes())


def launch_on_cluster(address: str, job: TrainingJob, size: int) -> tuple[QueryNetwork, TrainingRecord]:
    """Run `job` in `size` ranks on the Ray cluster at `address`. With `address` bound, this is a `Launcher`.

    If a worker is lost, all ranks restart from the last checkpoint, in up to `_MAX_ATTEMPTS` attempts in total.
    """
    connect_to_cluster(address)
    if size == 1:
        return launch_locally(job, size)
    deadline = Deadline(job.time_limit)
    with TemporaryDirectory() as temporary_directory:
        job = replace(job, checkpoint=job.checkpoint or Path(temporary_directory, "checkpoint"))
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                return _run_leader(job, size, deadline)
            except (WorkerLostError, NodeLostError) as error:
                log.info("A worker was lost; resuming from the last checkpoint")
                log.debug("%s", error)
        return _run_leader(job, size, deadline)


def _run_leader(job: TrainingJob, size: int, deadline: Deadline) -> tuple[QueryNetwork, TrainingRecord]:
    """Start the other ranks, wait until they are ready, and train as rank 0 until `deadline` at the latest."""
    from logicrec.cluster.rendezvous import start_remote_ranks

    # The job is pickled, since arrays in Ray's shared memory are read-only and tensors need writable ones.
    with start_remote_ranks(_run_follower, size, pickle.dumps(replace(job, time_limit=None))) as (
        rendezvous,
        thread_count,
    ):
        for rank in range(1, size):
            rendezvous.wait_for_value(f"ready {rank}")
        return _run_rank_on_ray(rendezvous, 0, size, thread_count, replace(job, time_limit=deadline.remaining))


def _run_follower(rendezvous: Any, rank: int, size: int, thread_count: int, pickled_job: bytes) -> None:
    """Report readiness to rank 0 and train as `rank`. This runs as a Ray task."""
    job = pickle.loads(pickled_job)
    rendezvous.set_value(f"ready {rank}", b"")
    _run_rank_on_ray(rendezvous, rank, size, thread_count, job)


def _run_rank_on_ray(
    rendezvous: Any, rank: int, size: int, thread_count: int, job: TrainingJob
) -> tuple[QueryNetwork, TrainingRecord]:
    """Call `run_rank` with `thread_count` torch threads and with `rendezvous` as the store of the process group."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(_stores.clear)
        torch.set_num_threads(thread_count)
        _stores.append(_RayStore(rendezvous))
        return run_rank(job, rank, size, f"{_SCHEME}://{rendezvous.host}")
