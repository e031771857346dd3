"""Start-up of concurrent ranks and their key-value rendezvous. Rank 0 is this process; the others are Ray tasks."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from logicrec.cluster.remote_call import FunctionReference, count_cluster_cores, fetch_result
from logicrec.common.errors import LogicrecError

_TIMEOUT_SECONDS, _POLL_INTERVAL_SECONDS = 600, 0.02


class _RendezvousStore:
    """The key-value store of a rendezvous, run as a Ray actor."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    def set_value(self, key: str, value: bytes) -> None:
        """Store `value` under `key`, replacing any previous value."""
        self._values[key] = value

    def get_value(self, key: str) -> bytes | None:
        """Return the value of `key`, or `None` if it is not set yet. Does not block."""
        return self._values.get(key)


class Rendezvous(NamedTuple):
    """A key-value store through which the ranks exchange their addresses. It uses Ray, so it opens no extra port."""

    store: Any
    host: str
    """The address of rank 0's node."""
    remote_tasks: Sequence[Any] = ()

    def set_value(self, key: str, value: bytes) -> None:
        """Store `value` under `key` for all ranks."""
        fetch_result(self.store.set_value.remote(key, value))

    def wait_for_value(self, key: str) -> bytes:
        """Wait until `key` is set and return its value.

        Raises:
            LogicrecError: On timeout or, on rank 0, as soon as another rank fails.
        """
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while (value := fetch_result(self.store.get_value.remote(key))) is None:
            for finished_task in ray.wait(list(self.remote_tasks), timeout=0)[0]:
                fetch_result(finished_task)
            if time.monotonic() > deadline:
                raise LogicrecError(
                    f"timed out after {_TIMEOUT_SECONDS} seconds waiting for the other ranks; the cluster may be busy"
                )
            time.sleep(_POLL_INTERVAL_SECONDS)
        return bytes(value)


@ray.remote(max_retries=0, max_calls=1)
def _run_remote_rank(
    function: FunctionReference, rendezvous: Rendezvous, rank: int, size: int, thread_count: int, payload: Any
) -> Any:
    """The Ray task of one rank: call `function` with the other arguments."""
    return function.call_function(rendezvous, rank, size, thread_count, payload)


def list_nodes() -> list[dict[str, Any]]:
    """Return the live nodes that can host a rank: this process's node first, then the others that have a CPU."""
    count_cluster_cores()
    local_node_id = ray.get_runtime_context().get_node_id()
    usable_nodes = [
        node
        for node in ray.nodes()
        if node["Alive"] and (node["Resources"].get("CPU") or node["NodeID"] == local_node_id)
    ]
    return sorted(usable_nodes, key=lambda node: (node["NodeID"] != local_node_id, node["NodeID"]))


@contextmanager
def start_remote_ranks(function: Callable[..., None], size: int, payload: Any) -> Iterator[tuple[Rendezvous, int]]:
    """Start ranks 1 to `size - 1` as Ray tasks, which are cancelled when the `with` block ends.

    Ranks are assigned to nodes round-robin and divide their node's cores and GPUs equally.

    Args:
        function: A module-level function, called as `function(rendezvous, rank, size, thread_count, payload)`.
        size: The number of ranks, including this process.
        payload: A value that is sent to every rank.

    Yields:
        The rendezvous and the thread count of rank 0.
    """
    all_nodes = list_nodes()
    node_by_rank = [all_nodes[rank % len(all_nodes)] for rank in range(size)]

    def get_resource_share(rank: int, resource: str) -> float:
        """Return the amount of `resource` on the node of `rank`, divided by the number of ranks on that node."""
        share = node_by_rank[rank]["Resources"].get(resource, 0) / node_by_rank.count(node_by_rank[rank])
        # Ray accepts integers or fractions below 1. A request that was rounded up might never be schedulable.
        return int(share) or int(share * 1000) / 1000

    def pin_to_node(rank: int) -> NodeAffinitySchedulingStrategy:
        return NodeAffinitySchedulingStrategy(node_by_rank[rank]["NodeID"], soft=True)

    store: Any = ray.remote(_RendezvousStore).options(num_cpus=0, scheduling_strategy=pin_to_node(0)).remote()
    rendezvous, payload_reference, tasks = (
        Rendezvous(store, node_by_rank[0]["NodeManagerAddress"]),
        ray.put(payload),
        [],
    )
    thread_counts = [max(1, int(get_resource_share(rank, "CPU"))) for rank in range(size)]
    try:
        for rank in range(1, size):
            resources = {
                "num_cpus": get_resource_share(rank, "CPU"),
                "num_gpus": min(1, get_resource_share(rank, "GPU")),
            }
            remote_rank = _run_remote_rank.options(**resources, scheduling_strategy=pin_to_node(rank))
            tasks.append(
                remote_rank.remote(
                    FunctionReference.from_function(function),
                    rendezvous,
                    rank,
                    size,
                    thread_counts[rank],
                    payload_reference,
                )
            )
        yield rendezvous._replace(remote_tasks=tasks), thread_counts[0]
    finally:
        for task in tasks:
            ray.cancel(task, force=True)
        ray.kill(store)
