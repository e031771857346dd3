"""Ranking many users on a Ray cluster. The model is sent as the contents of its files, so no shared disk is needed."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from logicrec.cluster import create_shard_mapper
from logicrec.common.arrays import Indices
from logicrec.common.parallel import split_range
from logicrec.common.progress import track_progress
from logicrec.editing.saving import save_model
from logicrec.model.model import Model
from logicrec.model.persistence import read_model
from logicrec.recommend.ranker import Ranker, RankingCache
from logicrec.recommend.request import Request

USERS_PER_SHARD = 4096
type BatchGenerator[Result] = Callable[[Ranker, Indices], Iterator[Result]]
"""Yields a ranker's lists or tables for the users with the given indices."""
_worker_caches: dict[str, RankingCache] = {}
"""In a worker process: the model of the latest payload, by its key."""


class ModelPayload(NamedTuple):
    """The contents of a model directory by relative path, and a random `key` under which workers cache the model."""

    key: str
    files: Mapping[str, NDArray[np.uint8]]

    @classmethod
    def from_model(cls, model: Model) -> ModelPayload:
        """Return the files that saving `model` writes."""
        with TemporaryDirectory() as temporary_directory:
            save_model(directory := Path(temporary_directory, "model"), model)
            paths = [path for path in directory.rglob("*") if path.is_file()]
            files = {path.relative_to(directory).as_posix(): np.fromfile(path, np.uint8) for path in paths}
        return cls(secrets.token_hex(16), files)

    def load_model(self) -> RankingCache:
        """Return the model with its ranking state. A worker loads it once, and runs its networks on the CPU.

        Memory-mapped arrays outlive their files, so no ratings remain on the worker's disk.
        """
        if self.key not in _worker_caches:
            _worker_caches.clear()
            with TemporaryDirectory() as directory:
                for name, content in self.files.items():
                    Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                    content.tofile(Path(directory, name))
                _worker_caches[self.key] = RankingCache(read_model([directory], None))
        return _worker_caches[self.key]


def generate_on_cluster[Result](
    address: str, generate: BatchGenerator[Result], rankers: Sequence[Ranker], user_indices: Indices
) -> Iterator[Result]:
    """Yield the results of `generate(ranker, user_indices)` for each of `rankers`, computed on the cluster `address`.

    The rankers share one model. The results and their order are the same as on one machine.
    """
    import pyarrow as pa

    model = rankers[0].cache.model
    # An invalid context is reported here, once, before the model is sent.
    rankers[0].build_queries(user_indices[:1])
    map_shards, payload = create_shard_mapper(address), ModelPayload.from_model(model)
    user_ids = pa.array(model.scorer.catalog.users.texts[user_indices], pa.large_string())
    for ranker in rankers:
        # A shard consists of the blocks that one machine would use, because a network's rounding depends on its batch.
        block_size = model.scorer.get_block_size(ranker.domain)
        shards = split_range(len(user_ids), block_size * max(1, USERS_PER_SHARD // block_size))
        arguments = payload, user_ids, generate, ranker.domain.name, ranker.request
        results = map_shards(_generate_shard, shards, arguments)
        yield from chain.from_iterable(track_progress(results, f"Ranking {ranker.domain.name}", len(shards)))


def _generate_shard(
    start: int,
    stop: int,
    payload: ModelPayload,
    user_ids: Any,
    generate: BatchGenerator[Any],
    target: str,
    request: Request,
) -> list[Any]:
    """In a worker, return the results of `generate` for the Arrow array slice `user_ids[start:stop]`."""
    cache = payload.load_model()
    catalog = cache.model.scorer.catalog
    user_indices = np.array([catalog.users.find_index(user) for user in user_ids[start:stop].to_pylist()], np.int64)
    return list(generate(Ranker(cache, catalog.domains[target], request), user_indices))
