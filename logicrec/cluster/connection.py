"""Connection to a running Ray cluster. logicrec never starts one, because Ray's start-up contacts other hosts."""

import logging
import os
import platform
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from logicrec.common.errors import InputError, LogicrecError
from logicrec.common.progress import log

_PROBE_TIMEOUT_SECONDS = 10
_HTTP2_PREFACE, _HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"
_MULTI_NODE_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_UV_HOOK = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
_resolved_addresses: dict[str, str] = {}
"""Maps each `address` argument to the GCS address that Ray resolved it to."""


class NodeLostError(LogicrecError):
    """A Ray worker or its node died, so the same work may succeed on another node."""


def connect_to_cluster(address: str) -> None:
    """Connect this process to a running Ray cluster. It stays connected, so later calls reuse the started workers.

    Args:
        address: `HOST:PORT` of the head node, or `auto` for `RAY_ADDRESS` or else the cluster that Ray finds.

    Raises:
        InputError: If `address` is malformed, no cluster responds at it, or the process is connected to another
            cluster.
        LogicrecError: If Ray is not installed or `ray.init` fails.
    """
    if not find_spec("ray"):
        advice = "install logicrec with the extra [cluster]"
        if sys.version_info >= (3, 15):
            advice = f"Ray has no build for Python {platform.python_version()}, so {advice} on Python 3.14"
        raise LogicrecError(f"cluster={address!r} requires Ray: {advice}")
    if "ray" in sys.modules and (ray := sys.modules["ray"]).is_initialized():
        current_address = ray.get_runtime_context().gcs_address
        if address != "auto" and _resolved_addresses.get(address, address) != current_address:
            raise InputError(
                f"cannot connect to {address}: already connected to {current_address}; call ray.shutdown() first"
            )
        return
    # ray.init("auto") takes RAY_ADDRESS unchecked: "local" would start a cluster, and "ray://" a client.
    if address == "auto" and os.environ.get("RAY_ADDRESS", "auto") not in ("", "auto"):
        address = os.environ["RAY_ADDRESS"]
        _parse_address(address, source="RAY_ADDRESS")
    if address != "auto" and ip_address(_probe_address(address)).is_loopback:
        _import_ray_for_loopback()
    import ray

    # Ray has no option to keep its messages about dead workers off standard output, which is reserved for results.
    vars(import_module("ray._private.worker"))["print_to_stdstream"] = _log_ray_messages
    try:
        with _disable_uv_hook():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise LogicrecError(f"cannot connect to the Ray cluster at {address}: {error}") from None
    _resolved_addresses[address] = ray.get_runtime_context().gcs_address
    node_count, core_count = sum(node["Alive"] for node in ray.nodes()), ray.cluster_resources().get("CPU", 0)
    log.info("Joined the Ray cluster at %s: %d node(s), %g core(s)", address, node_count, core_count)


def _log_ray_messages(log_record: Any, ignore_prefix: bool = False) -> None:
    """Replace Ray's `print_to_stdstream`: log each message's first line as a warning and the rest at debug level."""
    for message in log_record["lines"]:
        first_line, _, details = message.strip().partition("\n")
        log.warning("Ray: %s", first_line)
        log.debug("%s", details)


@contextmanager
def _disable_uv_hook() -> Iterator[None]:
    """Disable Ray's `uv run` hook, which would upload the working directory, and any data in it, to every node."""
    constants = vars(import_module("ray._private.ray_constants"))
    previous_value, constants[_UV_HOOK] = constants[_UV_HOOK], False
    try:
        yield
    finally:
        constants[_UV_HOOK] = previous_value


def _parse_address(address: str, source: str = "the cluster address") -> tuple[str, int]:
    """Return the host and port of `address`. `source` names its origin in the `InputError` for a malformed one."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or parts.netloc != address:
        raise InputError(f"{source} must be HOST:PORT of a running head node, or auto, not {address!r}")
    return host, port


def _probe_address(address: str) -> str:
    """Return the IP address of the gRPC server at `address`, or raise `InputError`. Ray would retry for minutes."""
    host, port = _parse_address(address)
    try:
        with socket.create_connection((host, port), _PROBE_TIMEOUT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                connection.sendall(_HTTP2_PREFACE)
                if connection.recv(4)[3:] != _HTTP2_SETTINGS:
                    raise ConnectionError("the port does not speak gRPC; it may be Ray's dashboard")
            return str(connection.getpeername()[0])
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray cluster responds at {address}: {error}") from None


def _import_ray_for_loopback() -> None:
    """Import Ray in single-node mode. Otherwise it replaces a loopback address by that of its route to 8.8.8.8."""
    was_unset = _MULTI_NODE_VARIABLE not in os.environ
    os.environ.setdefault(_MULTI_NODE_VARIABLE, "0")
    import_module("ray")
    if was_unset:
        del os.environ[_MULTI_NODE_VARIABLE]
