"""`POST /events`. Each `LiveModel` of one directory stands for a worker."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import logicrec as lr
from logicrec.common.errors import InputError
from logicrec.web.app import create_app
from logicrec.web.live_model import LiveModel
from logicrec.web.service import RequestLimits, Service
from tests.editing.journal_tools import LEARN
from tests.editing.steering_tools import run_cli
from tests.web.conftest import start_server  # noqa: F401
from tests.web.shop import TOKEN
from tests.web.test_access import run_failing_serve

pytestmark = pytest.mark.usefixtures("shop_directory")


def create_worker(directory="model"):
    return TestClient(create_app(LiveModel([os.path.abspath(directory)])), base_url="http://localhost")


def post_event(client, item, user="newcomer", **fields):
    return client.post("/events", json=[{"user_id": user, "item_id": item, **fields}])


def list_events(history):
    return sorted((event["event"], event["item_id"]) for event in history["events"])


def read_served_events(client, user="newcomer"):
    return list_events(client.get("/history", params={"user": user}).json())


def read_stored_events(user="newcomer", directory="model"):
    return list_events(Service(lr.load(directory), "1", RequestLimits()).get_history(user))


def test_event_counts_on_another_worker_as_an_update_does():
    first, second, original = create_worker(), create_worker(), lr.load("model")
    rows = [("c6", "P101", "purchase", 1776000000), ("é 7", "NEW", "purchase", 1776000001)]
    rows += [("é 7", "P102", "view", 1776000002)]
    events = [dict(zip(("user_id", "item_id", "event", "time"), row, strict=True)) for row in rows]
    assert first.post("/events", json=events).json() == {"accepted": 3, "duplicates": 0}
    expected = original.updated(ratings=pd.DataFrame(events))
    for client, user in ((second, "é 7"), (first, "c6")):
        items = client.get("/recommend", params={"user": user}).json()["items"]
        assert [item["item_id"] for item in items] == [item.item_id for item in expected.recommend(user)]
        assert [item["probability"] for item in items] == pytest.approx(
            [item.probability for item in expected.recommend(user)]
        )
    assert read_served_events(second, "é 7") == read_stored_events("é 7") == [("purchase", "NEW"), ("view", "P102")]


def test_repeated_event_id_counts_once_across_workers_and_writers():
    first, second = create_worker(), create_worker()
    event = {"user_id": "newcomer", "item_id": "P101", "event_id": "e1"}
    assert first.post("/events", json=[event, event]).json() == {"accepted": 1, "duplicates": 1}
    assert second.post("/events", json=[event]).json() == {"accepted": 0, "duplicates": 1}
    run_cli(*LEARN)
    assert not os.path.exists("model/journal.log")
    assert create_worker().post("/events", json=[event]).json() == {"accepted": 0, "duplicates": 1}
    assert post_event(second, "P101", event_id="e2").json() == {"accepted": 1, "duplicates": 0}
    assert read_served_events(first) == read_stored_events() == [("purchase", "P101")] * 2


def test_events_survive_concurrent_replacements():
    clients, old_model = [create_worker(), create_worker()], lr.load("model")
    items = [f"P{number}" for number in range(101, 109)]

    def post_items(client, items):
        assert {post_event(client, item).status_code for item in items} == {200}

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(post_items, client, items[index::2]) for index, client in enumerate(clients)]
        futures += [pool.submit(old_model.save, "model"), pool.submit(lr.update, "model", refresh=True)]
    for future in futures:
        future.result()
    old_model.save("model")
    expected = [("purchase", item) for item in items]
    assert [read_stored_events(), *map(read_served_events, clients)] == [expected] * 3


@pytest.mark.parametrize("working_directory", [".", "model"], ids=["swapped", "moved"])
def test_forget_erases_logged_events_and_blocks_new_ones(tmp_path, working_directory):
    client = create_worker()
    post_event(client, "P101", event_id="newcomer-1")
    post_event(client, "P102", user="other")
    with chdir(working_directory):
        lr.forget("newcomer", tmp_path / "model")
    with pytest.warns(UserWarning, match="1 row of erased users"):
        post_event(client, "P103")
    assert not [path for path in tmp_path.glob("model/**/*.*") if b"newcomer" in path.read_bytes()]
    assert read_stored_events("other") == [("purchase", "P102")]


def test_invalid_batch_and_storage_failures_lose_nothing(monkeypatch, tmp_path):
    client, log_path = create_worker(), tmp_path / "model" / "journal.log"
    post_event(client, "P101")
    content, valid_event = log_path.read_bytes(), {"user_id": "newcomer", "item_id": "P102"}
    for fields, status in (({"domain": "nope"}, 400), ({"item_id": " "}, 422), ({"time": "x"}, 422), ({"a": 1}, 422)):
        assert client.post("/events", json=[valid_event, valid_event | fields]).status_code == status
    assert log_path.read_bytes() == content

    def fill_disk(descriptor):
        os.ftruncate(descriptor, len(content) + 20)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_disk)
        response = post_event(client, "P103", event_id="e3")
    assert response.status_code == 507 and "No space left" in response.json()["detail"]
    assert read_stored_events() == [("purchase", "P101")]
    assert post_event(client, "P103", event_id="e3").json()["accepted"] == 1
    assert read_stored_events() == read_served_events(client) == [("purchase", "P101"), ("purchase", "P103")]
    log_path.write_bytes(log_path.read_bytes() + b"damaged\n")
    with pytest.raises(InputError, match=r"journal\.log.*3.*damaged"):
        lr.load("model")
    assert post_event(client, "P104").status_code == 503
    shutil.rmtree("model")
    assert post_event(client, "P104").status_code == 503
    assert client.get("/recommend?user=newcomer").status_code == 200


def test_writing_has_its_own_token_and_survives_a_kill(start_server, tmp_path):  # noqa: F811
    (tmp_path / "write_token").write_text("write-secret\n")
    assert "--write-token-file" in run_failing_serve("model", "--accept-events", token=TOKEN)
    arguments = ("model", "--accept-events", "--write-token-file", "write_token")
    assert "different one" in run_failing_serve(*arguments, token="write-secret")
    with start_server(*arguments, token=TOKEN) as client:
        assert post_event(client, "P101").status_code == 401
        client.headers["Authorization"] = "Bearer write-secret"
        assert client.get("/history?user=c6").status_code == 401
        assert post_event(client, "P102", event="view").status_code == 200
        client.process.kill()
    assert read_stored_events() == [("view", "P102")]
