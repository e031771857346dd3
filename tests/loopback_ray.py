"""A real Ray cluster of two single-core nodes that listens and connects on 127.0.0.1 only.

`ray start` is unsuitable. Even with usage statistics and the dashboard disabled it starts its API server, which queries
the metadata addresses of three cloud providers and reports to Ray's developers that statistics are off. No option
prevents that, so the nodes are created with Ray's internal class, without that process.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile

HOST = "127.0.0.1"
_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # With this off, Ray uses loopback instead of the address on its route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
_FAST_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}


class LoopbackRay:
    """A context manager for the cluster. A client connects to `address` and needs the variables in `environment`."""

    def __init__(self, store_bytes=300_000_000):
        self.environment = {**_SETTINGS, "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        self._directory = tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
        self.process = subprocess.Popen(
            [sys.executable, __file__, self._directory.name, str(store_bytes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self._directory.name,
            env={**os.environ, **self.environment, "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        self.address = self._read_address()

    def replace_second_node(self):
        """Kill the second node without a graceful shutdown, and start a new one."""
        print(file=self.process.stdin, flush=True)
        self._read_address()

    def _read_address(self):
        if not (line := self.process.stdout.readline().strip()):
            raise RuntimeError("the Ray cluster stopped")
        return line

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)
        self._directory.cleanup()


def _run_cluster(directory, store_bytes):
    """Run until standard input closes, as it also does when the parent dies."""
    address_pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_):
            pass

    assert hasattr(Node, "start_api_server"), "check again what this version of Ray contacts"

    def start_node(**overrides):
        # Without a count, Ray looks for TPUs, and asks Google's metadata server about any that it finds.
        sizes = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": store_bytes}
        ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
        quiet = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
        parameters = RayParams(node_ip_address=HOST, temp_dir=directory, **sizes, **ports, **quiet, **overrides)
        return QuietNode(parameters, head="gcs_address" not in overrides)

    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    head = start_node(gcs_server_port=port, _system_config=dict(_FAST_HEALTH_CHECKS))
    while True:
        second = start_node(gcs_address=head.gcs_address)
        print(head.gcs_address, file=address_pipe)
        restart_request = sys.stdin.readline()
        second.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
        if not restart_request:
            return head.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)


if __name__ == "__main__":
    _run_cluster(sys.argv[1], int(sys.argv[2]))
