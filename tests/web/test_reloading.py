"""Reloading the model while the server runs."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from logicrec.web.model_reloader import ServedModel
from logicrec.web.schema import ListRequest


@pytest.fixture
def model_directory(example_model_directory, tmp_path):
    return Path(shutil.copytree(example_model_directory, tmp_path / "model"))


def get_top_item(served):
    return served.service.recommend(ListRequest(user="u17", target="music"))["items"][0]["item_id"]


def boost_item(model, item):
    return model.with_rules(f"0.99::likeMusic(U,{item}) :- knowsMusic(U).")


def test_no_request_is_dropped_and_each_is_answered_by_one_version(start_server, model_directory, example_model):
    top_item_by_version, stop_event = {}, threading.Event()

    def send_requests(options):
        while not stop_event.wait(0.02):
            response = client.get("/recommend", params={"user": "u17", "target": "music", **options})
            assert response.status_code == 200
            top_item = response.json()["items"][0]["item_id"]
            assert top_item_by_version.setdefault(response.headers["Model-Version"], top_item) == top_item

    def wait_for_top_item(item):
        deadline = time.monotonic() + 60
        while item not in list(top_item_by_version.values()) and not any(future.done() for future in futures):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    expected = [example_model.recommend("u17", target="music")[0].item_id, "mu1"]
    with start_server(model_directory) as client, ThreadPoolExecutor() as pool:
        futures = [pool.submit(send_requests, options) for options in ({}, {}, {"where": "musicGenre(I,_)"})]
        try:
            wait_for_top_item(expected[0])
            boost_item(example_model, "mu1").save(model_directory)
            wait_for_top_item("mu1")
        finally:
            stop_event.set()
        for future in futures:
            future.result()
        assert list(top_item_by_version.values()) == expected
        assert client.get("/health").json()["version"] == list(top_item_by_version)[-1]


def test_old_model_is_served_if_the_new_one_is_corrupt_or_missing(model_directory, example_model):
    served = ServedModel([str(model_directory)])
    version, top_item = served.service.version, get_top_item(served)
    assert not served.reload_if_changed()
    for damage in (
        lambda: (model_directory / "rules.pl").write_text("likeMusic(U,I) :- "),
        lambda: shutil.rmtree(model_directory),
    ):
        damage()
        assert not served.reload_if_changed()
        assert (served.is_stale, served.service.version, get_top_item(served)) == (True, version, top_item)
    boost_item(example_model, "mu1").save(model_directory)
    assert served.reload_if_changed()
    assert (served.is_stale, get_top_item(served)) == (False, "mu1")


def test_files_of_the_served_model_can_be_overwritten(model_directory, example_model_directory):
    """As with `cp -r`, each file is truncated first, and the last one written is in a subdirectory."""
    served = ServedModel([str(model_directory)])
    version, top_item, arrays = served.service.version, get_top_item(served), sorted(model_directory.rglob("*.npy"))
    for path in arrays:
        path.write_bytes(b"")
    assert (served.reload_if_changed(), served.is_stale, get_top_item(served)) == (False, True, top_item)
    for path in arrays:
        shutil.copyfile(example_model_directory / path.relative_to(model_directory), path)
    assert (served.reload_if_changed(), served.is_stale, served.service.version) == (True, False, version)
