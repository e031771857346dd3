"""The processes of a data-parallel run, and their collective operations over `torch.distributed`.

Control messages always go over gloo. Gradients go over NCCL where every rank has a GPU of its own, and else over gloo.
"""

import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import torch
from torch import Tensor, distributed

from logicrec.common.errors import LogicrecError

_TIMEOUT = timedelta(minutes=10)
_INTERFACE_VARIABLES = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"


class WorkerLostError(LogicrecError):
    """Another rank of the run has exited, or did not connect before the timeout."""


@contextmanager
def _report_lost_workers() -> Iterator[None]:
    """Convert a `RuntimeError` of `torch.distributed` into `WorkerLostError`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise WorkerLostError(f"training lost the connection to a worker ({str(error).splitlines()[0]})") from error


@dataclass(frozen=True)
class ProcessGroup:
    """This process's `rank` among `size` ranks. Rank 0 validates, logs progress and writes the checkpoint."""

    rank: int = 0
    size: int = 1
    gradient_group: Any = None
    """The NCCL process group, or `None` for the default group."""

    @property
    def is_leader(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0

    def broadcast_bytes(self, content: bytes, source: int = 0) -> bytes:
        """Return the `content` of the rank `source`."""
        if self.size == 1:
            return content
        length = torch.tensor(len(content))
        with _report_lost_workers():
            distributed.broadcast(length, source)
            buffer = bytearray(content if self.rank == source else int(length))
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), source)
        return bytes(buffer)

    def broadcast_json(self, value: Any, source: int = 0) -> Any:
        """Return the `value` of the rank `source`. It is sent as JSON, since unpickling could run code."""
        return json.loads(self.broadcast_bytes(json.dumps(value).encode(), source))

    def reduce_any(self, condition: bool) -> bool:
        """Return whether `condition` holds on any rank. This does not wait for a GPU."""
        if self.size == 1:
            return condition
        count = torch.tensor(int(condition), device="cpu")
        with _report_lost_workers():
            distributed.all_reduce(count)
        return bool(count)

    def average_gradients(
        self, parameters: Mapping[str, Tensor], max_touched_rows: Mapping[str, int], loss: Tensor
    ) -> Tensor:
        """Replace each gradient in place by its mean over the ranks, and return the mean loss.

        `max_touched_rows` bounds the non-zero gradient rows of the embedding tables. Such a table is exchanged as those
        rows alone, unless the rows of all ranks together outnumber its own.
        """
        dense_parts = [loss]
        with _report_lost_workers():
            for name, parameter in parameters.items():
                if parameter.grad is None:
                    continue
                if (row_count := max_touched_rows.get(name, len(parameter))) * self.size < len(parameter):
                    self._average_rows(parameter.grad.view(len(parameter), -1), row_count)
                else:
                    dense_parts.append(parameter.grad)
            sums = torch.cat([part.flatten() for part in dense_parts])
            distributed.all_reduce(sums, group=self.gradient_group)
        means = sums.div_(self.size).split([part.numel() for part in dense_parts])
        for part, mean in zip(dense_parts, means, strict=True):
            part.copy_(mean.view_as(part))
        return loss

    def _average_rows(self, gradient: Tensor, row_count: int) -> None:
        """Average in place over the ranks a sparse `gradient` that has at most `row_count` non-zero rows on each."""
        # `topk` has a fixed shape, unlike `nonzero`: it pads with distinct rows of zeros.
        indices = (gradient != 0).any(1).float().topk(row_count, sorted=False).indices
        all_indices, all_rows = self._gather_from_ranks(indices), self._gather_from_ranks(gradient[indices] / self.size)
        gradient.index_fill_(0, indices, 0)
        # Rank by rank, so that every rank adds in the same order.
        for rank_indices, rank_rows in zip(all_indices, all_rows, strict=True):
            gradient.index_add_(0, rank_indices, rank_rows)

    def _gather_from_ranks(self, values: Tensor) -> list[Tensor]:
        """Return the `values` of every rank, in rank order."""
        parts = [torch.empty_like(values) for _ in range(self.size)]
        distributed.all_gather(parts, values, group=self.gradient_group)
        return parts


SINGLE_PROCESS = ProcessGroup()


def choose_gradient_backend(gpu_ids: list[str | None]) -> str:
    """Return the back end for ranks with these GPUs, where `None` is a CPU. NCCL refuses ranks that share a GPU."""
    has_distinct_gpus = None not in gpu_ids and len(set(gpu_ids)) == len(gpu_ids)
    return "nccl" if has_distinct_gpus and distributed.is_nccl_available() else "gloo"


@contextmanager
def join_process_group(rank: int, size: int, address: str, device: torch.device) -> Iterator[ProcessGroup]:
    """Connect as `rank` of `size` at a `tcp://HOST:PORT`, `file://PATH` or `env://` `address`, and yield the group."""
    # By default, gloo and NCCL listen on the machine's external address even when all workers are on the machine.
    is_local = address.startswith("file:") or urlsplit(address).hostname in ("localhost", "127.0.0.1")
    overridden = [name for name in _INTERFACE_VARIABLES if is_local and name not in os.environ]
    os.environ.update({name: socket.if_indextoname(1) for name in overridden})
    try:
        with _report_lost_workers():
            distributed.init_process_group("gloo", address, _TIMEOUT, size, rank)
        group = ProcessGroup(rank, size)
        gpu_id = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
        if choose_gradient_backend([group.broadcast_json(gpu_id, source) for source in range(size)]) == "nccl":
            with _report_lost_workers():
                group = ProcessGroup(
                    rank, size, distributed.new_group(timeout=_TIMEOUT, backend="nccl", device_id=device)
                )
        yield group
    finally:
        for name in overridden:
            del os.environ[name]
        if distributed.is_initialized():
            distributed.destroy_process_group()
