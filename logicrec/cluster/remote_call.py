"""Remote calls of logicrec's functions on Ray workers, and the conversion of their errors."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import ray

from logicrec import __version__
from logicrec.cluster.connection import NodeLostError
from logicrec.common.errors import LogicrecError


class FunctionReference(NamedTuple):
    """The import path of a function. A pickled numba kernel would be recompiled by every worker."""

    module: str
    name: str
    version: str

    @classmethod
    def from_function(cls, function: Callable[..., Any]) -> "FunctionReference":
        """Return a reference to the module-level `function`, tagged with this process's logicrec version."""
        return cls(function.__module__, function.__name__, __version__)

    def call_function(self, *arguments: Any) -> Any:
        """Import the function and call it with `arguments`.

        A `LogicrecError` is returned instead of raised, because Ray would wrap it in a traceback.
        """
        if self.version != __version__:
            return LogicrecError(
                f"logicrec version mismatch: a worker has {__version__}, the driver has {self.version}"
            )
        try:
            return getattr(import_module(self.module), self.name)(*arguments)
        except LogicrecError as error:
            return error


def check_connection() -> None:
    """Raise `LogicrecError` after `ray.shutdown()`, when any further Ray call would start a new local cluster."""
    if not ray.is_initialized():
        raise LogicrecError("the connection to the Ray cluster was closed before the work finished")


def fetch_result(reference: Any) -> Any:
    """Wait for the Ray object `reference` and return its value. Raise `LogicrecError` if its task failed."""
    check_connection()
    try:
        result = ray.get(reference)
    except ray.exceptions.RayError as error:
        raise convert_ray_error(error) from error
    if isinstance(result, LogicrecError):
        raise result
    return result


def convert_ray_error(error: Exception) -> LogicrecError:
    """Return the logicrec error for a Ray `error`: `NodeLostError` unless the task itself raised it."""
    if "No module named" in (text := str(error).strip()):
        return LogicrecError(f"each node needs logicrec and the same extras; a worker reports: {text.splitlines()[-1]}")
    error_type = LogicrecError if isinstance(error, ray.exceptions.RayTaskError) else NodeLostError
    return error_type(f"the cluster failed: {text}")


def count_cluster_cores() -> int:
    """Return the cluster's CPU count. Raise `LogicrecError` if it is 0, since Ray would then block indefinitely."""
    if (count := int(ray.cluster_resources().get("CPU", 0))) < 1:
        raise LogicrecError("the Ray cluster has 0 CPUs; add a node, or start one with --num-cpus")
    return count
