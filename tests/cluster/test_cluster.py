"""Results on a real Ray cluster of two nodes equal those of a single machine."""

import ipaddress
import os
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec

import pandas as pd
import psutil
import pytest
from loopback_ray import LoopbackRay

import logicrec as lr
from logicrec.cluster import connect_to_cluster, create_shard_mapper
from logicrec.common.deadline import Deadline
from logicrec.common.parallel import split_range
from logicrec.common.progress import log
from logicrec.model import rule_scorer
from logicrec.recommend import cluster_batches
from logicrec.relations.math import sparse_products

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed; it needs Python 3.14"),
]


@pytest.fixture(scope="module")
def cluster():
    with LoopbackRay() as ray_cluster, pytest.MonkeyPatch.context() as patch:
        assert "ray" not in sys.modules, "Ray reads the switch that keeps it on loopback when it is imported"
        for name, value in ray_cluster.environment.items():
            patch.setenv(name, value)
        connect_to_cluster(ray_cluster.address)
        yield ray_cluster
        sys.modules["ray"].shutdown()


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(sparse_products, "_ROWS_PER_JOB", 50)
    monkeypatch.setattr(rule_scorer, "_QUERIES_PER_BLOCK", 20)
    monkeypatch.setattr(cluster_batches, "USERS_PER_SHARD", 20)


def list_processes(cluster):
    return psutil.Process(cluster.process.pid).children(recursive=True)


def find_workers(cluster, task):
    """Return the worker processes that run `task`. Ray sets a worker's process title to the name of its task."""
    workers = []
    for process in list_processes(cluster):
        with suppress(psutil.Error):
            workers += [process] * "".join(process.cmdline()).startswith(f"ray::{task}")
    return workers


@contextmanager
def kill_one_worker(cluster, task):
    stop_event = threading.Event()

    def poll_and_kill():
        while not stop_event.wait(0.01):
            for process in find_workers(cluster, task):
                process.kill()
                return True

    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(poll_and_kill)
        try:
            yield
        finally:
            stop_event.set()
    assert killed.result(), "no worker was observed running the task"


def assert_on_loopback(processes):
    addresses = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses += [
                address.ip
                for connection in process.net_connections()
                for address in (connection.laddr, connection.raddr)
                if address
            ]
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), set(
        addresses
    )


def test_shards_run_on_both_nodes_and_results_keep_their_order(cluster):
    from logicrec.cluster.tasks import map_shards_on_cluster

    assert create_shard_mapper(cluster.address) is map_shards_on_cluster
    shards = split_range(60, 3)
    # One node may finish such short shards before the other's worker has started.
    nodes, deadline = set(), Deadline(60)
    while len(nodes) < 2 and not deadline.has_expired:
        assert list(map_shards_on_cluster(slice, shards, (1,))) == [
            slice(shard.start, shard.stop, 1) for shard in shards
        ]
        nodes.update(process.ppid() for process in find_workers(cluster, "IDLE"))
    assert len(nodes) == 2
    assert_on_loopback(list_processes(cluster))
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in list_processes(cluster))


def test_learning_is_unaffected_by_a_killed_worker(cluster, example_settings, example_model):
    with kill_one_worker(cluster, "_run_shard"):
        model = lr.learn(lr.KnowledgeBase.load(example_settings), "likeMusic/2", cluster=cluster.address)
    assert model.rules == [rule for rule in example_model.rules if rule.head.predicate.name == "likeMusic"]
    assert model.recommend_all(explain=False).equals(example_model.recommend_all(target="music", explain=False))


def test_recommendations_are_unaffected_by_a_killed_worker_and_node(cluster, example_model, caplog, capsys):
    tables = example_model.recommend_tables(3, cluster=cluster.address)
    received = [next(tables) for _ in range(3)]
    for worker in find_workers(cluster, "IDLE") + find_workers(cluster, "_run_shard"):
        worker.kill()
    # New workers open the model first, which takes long enough to catch one in the middle of a task.
    with kill_one_worker(cluster, "_run_shard"):
        received += [next(tables) for _ in range(20)]
    cluster.replace_second_node()
    received += tables
    assert len(received) == 60
    frame = pd.concat([table.to_pandas() for table in received], ignore_index=True)
    pd.testing.assert_frame_equal(frame, example_model.recommend_all(3), check_exact=True)
    deadline = Deadline(30)
    while "marked dead" not in caplog.text:
        assert not deadline.has_expired, "Ray's message about the dead node was not logged"
        time.sleep(0.1)
    assert capsys.readouterr().out == ""


def test_steering_and_request_options_apply_on_workers(cluster, example_model):
    model = example_model.with_rules("0.5::likeMusic(U,mu1) :- userAge(U,'over 40').").with_private(items=["mu2"])
    users = [f"u{number}" for number in range(45, 0, -1)]
    options = {"target": "music", "users": users, "where": "\\+musicGenre(I,'Pop')", "context": {"age": "over 40"}}
    remote = list(model.recommend_each(4, cluster=cluster.address, deny=iter(["mu3", "mu4"]), **options))
    assert remote == list(model.recommend_each(4, deny=["mu3", "mu4"], **options))
    assert any(item.item_id == "mu1" for items in remote for item in items)
    assert model.recommend_all(users=[], cluster=cluster.address).empty
    with pytest.raises(lr.InputError, match="noSuchFact"):
        model.recommend_all(where="noSuchFact(I)", cluster=cluster.address)


def test_cli_writes_parquet_from_the_cluster(cluster, example_model_directory, example_model, tmp_path):
    arguments = [
        "recommend",
        example_model_directory,
        "--all",
        "--no-explain",
        "--cluster",
        cluster.address,
        "-o",
        "lists.parquet",
    ]
    result = subprocess.run(
        [sys.executable, "-m", "logicrec", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "2 node(s)" in result.stderr
    assert pd.read_parquet(tmp_path / "lists.parquet").equals(example_model.recommend_all(explain=False))


def test_trained_weights_are_unaffected_by_a_killed_rank(cluster, example_settings, monkeypatch, caplog):
    import torch

    caplog.set_level("INFO", log.name)
    train = partial(lr.train, lr.KnowledgeBase.load(example_settings), "likeMusic/2", epochs=3, dimension=8, history=4)
    killed = []

    def kill_after_the_second_epoch(record):
        if record.getMessage().startswith("epoch 2") and not killed:
            killed.extend(find_workers(cluster, "_run_remote_rank"))
            assert_on_loopback([psutil.Process(), *killed])
            killed[0].kill()
        return True

    with monkeypatch.context() as patch:
        patch.setattr(log, "filters", [kill_after_the_second_epoch])
        remote = train(cluster=cluster.address)
    assert "A worker was lost" in caplog.text
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        local = train(workers=2)
    finally:
        torch.set_num_threads(thread_count)
    torch.testing.assert_close(remote.scorer.network.state_dict(), local.scorer.network.state_dict(), rtol=0, atol=0)


def test_worker_errors_raise_logicrec_errors(cluster):
    from logicrec.cluster.remote_call import FunctionReference, fetch_result
    from logicrec.cluster.tasks import _run_shard

    with pytest.raises(lr.LogicrecError, match=r"the driver has 0\.0\.0"):
        fetch_result(_run_shard.remote(FunctionReference("builtins", "slice", "0.0.0"), 0, 1, ()))
    with pytest.raises(lr.LogicrecError, match=r"each node needs logicrec.*No module named 'absent'"):
        fetch_result(_run_shard.remote(FunctionReference("absent", "kernel", lr.__version__), 0, 1, ()))
    with pytest.raises(lr.InputError, match="already connected to"):
        connect_to_cluster("127.0.0.1:1")


def test_auto_joins_ray_address_and_uploads_nothing_under_uv_run(cluster, tmp_path):
    (tmp_path / "driver.py").write_text("""
from logicrec.cluster import connect_to_cluster
connect_to_cluster("auto")
import ray
from ray._private.runtime_env.uv_runtime_env_hook import _get_uv_run_cmdline
assert _get_uv_run_cmdline() == ["uv", "run"]
assert not ray.get_runtime_context().runtime_env
print(ray.get_runtime_context().gcs_address)
""")
    # Ray recognises `uv run` by the command line of an ancestor. Here that is a shell, and `run` is its script.
    (tmp_path / "run").write_text(f"{shlex.quote(sys.executable)} driver.py\nexit $?\n")
    environment = os.environ | {"RAY_ADDRESS": cluster.address}
    result = subprocess.run(
        ["uv", "run"], executable="/bin/sh", cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.strip()) == (0, cluster.address), result.stderr


def test_a_closed_connection_is_an_error(cluster, monkeypatch):
    monkeypatch.setattr(sys.modules["ray"], "is_initialized", lambda: False)
    from logicrec.cluster.tasks import map_shards_on_cluster

    with pytest.raises(lr.LogicrecError, match="was closed"):
        next(map_shards_on_cluster(slice, split_range(2, 1), ()))
