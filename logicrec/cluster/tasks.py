"""Shards as Ray tasks. A task has no side effects, so Ray may retry it when its worker or its node dies."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import ray

from logicrec.cluster.remote_call import (
    FunctionReference,
    check_connection,
    convert_ray_error,
    count_cluster_cores,
    fetch_result,
)

_RETRIES, _PENDING_TASKS_PER_CORE = 5, 4


# Ray's default strategy would prefer the node that holds the arguments.
@ray.remote(num_cpus=1, max_retries=_RETRIES, scheduling_strategy="SPREAD")
def _run_shard(kernel: FunctionReference, start: int, stop: int, shared: tuple[Any, ...]) -> Any:
    """Return `kernel(start, stop, *shared)`, computed as a Ray task."""
    return kernel.call_function(start, stop, *shared)


def map_shards_on_cluster(
    kernel: Callable[..., Any], shards: Sequence[slice], shared: tuple[Any, ...]
) -> Iterator[Any]:
    """Yield `kernel(shard.start, shard.stop, *shared)` for each of `shards`, in order, computed by Ray tasks.

    `shared` is copied to each node once, and the node's workers read its arrays from shared memory.
    """
    check_connection()
    try:
        shared_reference = ray.put(shared)
    except ray.exceptions.RayError as error:
        raise convert_ray_error(error) from error
    submitted = (
        _run_shard.remote(FunctionReference.from_function(kernel), shard.start, shard.stop, shared_reference)
        for shard in shards
    )
    running = deque(islice(submitted, _PENDING_TASKS_PER_CORE * count_cluster_cores()))
    try:
        while running:
            result = fetch_result(running[0])
            running.popleft()
            running.extend(islice(submitted, 1))
            yield result
    finally:
        for task in running if ray.is_initialized() else ():
            ray.cancel(task)
