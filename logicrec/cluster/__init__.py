"""Running shards on a Ray cluster. Importing this package does not import Ray."""

from collections.abc import Iterator
from contextlib import contextmanager

from logicrec.cluster.connection import NodeLostError, connect_to_cluster
from logicrec.common.parallel import ShardExecutor, shard_executor

__all__ = ["NodeLostError", "connect_to_cluster", "create_shard_mapper", "use_cluster"]


def create_shard_mapper(address: str) -> ShardExecutor:
    """Connect to the Ray cluster at `address` and return a function that maps a kernel over shards there.

    Raises:
        InputError: If `address` is malformed or no cluster responds at it.
        LogicrecError: If Ray is not installed or the connection fails.
    """
    connect_to_cluster(address)
    from logicrec.cluster.tasks import map_shards_on_cluster

    return map_shards_on_cluster


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Run the sharded kernels of the `with` block on the Ray cluster at `address`. `None` changes nothing."""
    token = shard_executor.set(shard_executor.get() if address is None else create_shard_mapper(address))
    try:
        yield
    finally:
        shard_executor.reset(token)
