"""Health, metrics, the request log and the replacement of workers."""

import json
import os
import signal
import time

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.web.shop import TOKEN
from tests.web.test_access import run_failing_serve

NEW_CONNECTION = {"Connection": "close"}


def read_metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics", headers=NEW_CONNECTION).text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"logicrec_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_health_reports_the_ages_of_model_and_data(example_client, example_model, example_model_directory):
    health, now = example_client.get("/health").json(), time.time()
    newest_time = max(np.nanmax(domain.histories.times) for domain in example_model.catalog.domains.values())
    write_time = (example_model_directory / "inventory.json").stat().st_mtime
    assert now - health["data_age_seconds"] == pytest.approx(newest_time, abs=10)
    assert now - health["model_age_seconds"] == pytest.approx(write_time, abs=10)
    assert (health["workers"], health["workers_alive"]) == (1, 1)


def test_metrics_count_requests_by_route_without_their_text(shop_client):
    labels = [{"route": "/recommend", "status": "200"}, {"route": "/recommend", "status": "404"}, {"route": "other"}]
    counts_before = [read_metric(shop_client, "requests_total", **label) for label in labels]
    for path in ("/recommend?user=ann", "/recommend?user=ann", "/recommend?user=secret_id", "/secret_id"):
        shop_client.get(path)
    counts_after = [read_metric(shop_client, "requests_total", **label) for label in labels]
    assert np.subtract(counts_after, counts_before).tolist() == [2, 1, 1]
    assert read_metric(shop_client, "request_duration_seconds_count", route="/recommend") >= 3
    assert "secret_id" not in shop_client.get("/metrics").text
    assert shop_client.get("/health").json()["data_age_seconds"] is None


def test_killed_worker_is_replaced_and_its_requests_stay_counted(start_server, shop_file):
    with start_server(shop_file, "--workers", 2, "--log-requests", token=TOKEN) as client:
        assert client.get("/recommend?user=ann", headers=NEW_CONNECTION).status_code == 200
        record = json.loads(line := client.process.stderr.readline())
        assert (record["route"], record["method"], record["status"]) == ("/recommend", "GET", 200)
        assert "ann" not in line and TOKEN not in line
        os.kill(record["worker"], signal.SIGKILL)
        assert f"worker {record['worker']} exited with status -9" in client.process.stderr.readline()
        assert client.get("/recommend?user=ann", headers=NEW_CONNECTION).status_code == 200
        wait_until(lambda: client.get("/health").json()["workers_alive"] == 2)
        assert read_metric(client, "worker_restarts_total") == 1
        assert read_metric(client, "requests_total", route="/recommend") == 2
        client.process.terminate()
        assert "Traceback" not in client.process.stderr.read()  # The pipe closes when all workers have exited.
        assert client.process.wait() == 0


def test_load_error_of_a_worker_is_reported(tmp_path):
    assert "no such model" in run_failing_serve(tmp_path / "nothing", "--port", 0, "--workers", 2)
