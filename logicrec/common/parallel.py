"""Running kernels that release the interpreter lock on all cores, with results in a fixed order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any

from logicrec.common.progress import track_progress


def get_thread_count() -> int:
    """Return `OMP_NUM_THREADS` if it is set, else the CPU count under this process's affinity mask and cgroup quota."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    from loky import cpu_count

    return int(cpu_count())


def limit_native_threads() -> None:
    """Apply a CPU quota to BLAS, Arrow and torch, which ignore it. They read `OMP_NUM_THREADS` when first imported."""
    if (count := get_thread_count()) < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(count))


def map_in_threads[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Yield `function(job)` for each of `jobs`, in order, computed on a thread pool.

    At most two jobs for each thread run ahead of the consumer, which bounds the memory held by pending results.
    """
    jobs, thread_count = list(jobs), get_thread_count()
    if thread_count == 1 or len(jobs) < 2:
        yield from map(function, jobs)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        running: deque[Future[Result]] = deque()
        for job in jobs:
            running.append(pool.submit(copy_context().run, function, job))
            if len(running) > 2 * thread_count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


ShardExecutor = Callable[[Callable[..., Any], Sequence[slice], tuple[Any, ...]], Iterator[Any]]
shard_executor: ContextVar[ShardExecutor | None] = ContextVar("workers", default=None)
"""Runs the shards of `map_shards` in place of this machine's threads, such as on a Ray cluster."""


def map_shards[Result](
    kernel: Callable[..., Result], shards: Sequence[slice], shared_arguments: tuple[Any, ...]
) -> Iterator[Result]:
    """Yield `kernel(shard.start, shard.stop, *shared_arguments)` for each of `shards`, in order.

    The calls run on `shard_executor` if it is set, and else on threads. `kernel` may therefore run on another machine,
    and must not modify its arguments.
    """
    if (executor := shard_executor.get()) and len(shards) > 1:
        results = executor(kernel, shards, shared_arguments)
    else:
        results = map_in_threads(lambda shard: kernel(shard.start, shard.stop, *shared_arguments), shards)
    return iter(track_progress(results, "Counting", len(shards)))


def split_range(count: int, block_size: int) -> list[slice]:
    """Return consecutive slices of at most `block_size` indices that cover `range(count)`."""
    return [slice(start, min(start + block_size, count)) for start in range(0, count, block_size)]
