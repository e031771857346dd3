"""Validation of `--cluster` before Ray is contacted."""

import os
import socket
import subprocess
import sys
import threading
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from logicrec.cli import main

HAS_RAY = bool(find_spec("ray"))


@pytest.fixture(autouse=True)
def stub_ray(monkeypatch):
    """An installed Ray that is not connected, and that can neither join nor start a cluster."""
    stub = SimpleNamespace(__spec__=ModuleSpec("ray", None), is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "ray", stub)


def run_failing_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


@pytest.mark.parametrize("address", ["local", "", "ray://127.0.0.1:1", "127.0.0.1", "127.0.0.1:port", ":1"])
def test_address_must_be_host_and_port(address, example_settings):
    assert "HOST:PORT" in run_failing_command("learn", example_settings, "--cluster", address)


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:1", "http://127.0.0.1:1"])
def test_auto_validates_ray_address(address, example_settings, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert "RAY_ADDRESS must be HOST:PORT" in run_failing_command("learn", example_settings, "--cluster", "auto")


def test_closed_port_fails_without_retries(example_model_directory):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        arguments = ("recommend", example_model_directory, "--format", "csv", "--cluster", address)
        assert f"no Ray cluster responds at {address}" in run_failing_command(*arguments, "--all")
        assert "--cluster requires --all" in run_failing_command(*arguments, "--user", "u1")


def test_non_grpc_port_fails_without_retries(example_settings):
    def respond_with_http_error():
        with server.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=respond_with_http_error, daemon=True).start()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert "does not speak gRPC" in run_failing_command("learn", example_settings, "--cluster", address)


def test_missing_ray_error_names_the_extra(example_settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    message = run_failing_command("learn", example_settings, "--cluster", "auto")
    assert "[cluster]" in message
    assert ("on Python 3.14" in message) == (sys.version_info >= (3, 15))


@pytest.mark.skipif(not HAS_RAY, reason="Ray is not installed; it needs Python 3.14")
def test_loopback_import_selects_single_node_mode():
    variable = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    program = f"""
from logicrec.cluster.connection import _import_ray_for_loopback
_import_ray_for_loopback()
import os, ray
assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER and "{variable}" not in os.environ
"""
    environment = {name: value for name, value in os.environ.items() if name != variable}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
