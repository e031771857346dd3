"""Real servers, started as a user starts them, on free ports of loopback."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

import logicrec as lr
from tests.web.shop import PROGRAM, TOKEN


@contextmanager
def _start_server(*arguments, token=None):
    command = [sys.executable, "-m", "logicrec", "serve", *map(str, arguments), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "LOGICREC_TOKEN"}
    environment |= {"LOGICREC_TOKEN": token} if token else {}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", line := process.stderr.readline())
            assert address, line
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with httpx.Client(base_url=address[0], headers=headers, timeout=30, trust_env=False) as client:
                client.process = process
                yield client
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def start_server():
    return _start_server


@pytest.fixture(scope="package")
def example_client(example_model_directory):
    """A client of the example's server, which has the default settings."""
    with _start_server(example_model_directory) as client:
        yield client


@pytest.fixture(scope="package")
def last_event_client(last_event_model, tmp_path_factory):
    """As `example_client`, for the model as of each user's last event."""
    last_event_model.save(directory := tmp_path_factory.mktemp("last_event") / "model")
    with _start_server(directory) as client:
        yield client


@pytest.fixture(scope="package")
def shop_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.pl"
    path.write_text(PROGRAM, encoding="utf-8")
    return path


@pytest.fixture(scope="package")
def shop_model(shop_file):
    return lr.load(shop_file)


@pytest.fixture(scope="package")
def shop_client(shop_file):
    """A client of the shop's server, which has a token and low limits."""
    with _start_server(shop_file, "--max-n", 20, "--max-bytes", 4000, token=TOKEN) as client:
        yield client
