"""Data-parallel training, with real processes on loopback."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from planted import build_attributed_catalog, generate_walks

import logicrec
from logicrec.api.training import build_training_catalog
from logicrec.common.errors import InputError
from logicrec.neural.process_group import ProcessGroup, WorkerLostError, choose_gradient_backend
from logicrec.neural.query_model import training
from logicrec.neural.query_model.config import create_config
from logicrec.neural.query_model.job import TrainingJob
from logicrec.neural.query_model.objective import NOISE_RANGE
from logicrec.neural.query_model.ranking import compute_ranks
from logicrec.neural.query_model.validation import split_for_validation
from logicrec.neural.workers import launch_locally

FAST_SETTINGS = {"dimension": 16, "history": 3, "learning_rate": 0.02, "epochs": 3}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers") / "data"
    logicrec.import_tables({"film": generate_walks()}, output=directory)
    return directory / "settings.pl"


@pytest.fixture(scope="module")
def job(settings):
    catalog, validation = split_for_validation(
        *build_training_catalog(logicrec.KnowledgeBase.load(settings), None), seed=0
    )
    return TrainingJob(catalog, ["film"], create_config(**FAST_SETTINGS), validation, "cpu")


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="module")
def reference_run(job):
    return launch_locally(job, 2)


def test_two_workers_learn_a_planted_sequence(job, reference_run):
    assert (compute_ranks(reference_run[0], job.validation) <= 3).float().mean() > 0.9


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.slow
def test_update_averages_one_batch_gradient_per_worker(job, reference_run, is_sparse):
    """Repeat the first epoch in one process, averaging the losses of both ranks explicitly."""
    if is_sparse:
        config = create_config(**FAST_SETTINGS | {"epochs": 1, "negatives": 16, "batch": 60, "mixed_precision": False})
        job = TrainingJob(build_attributed_catalog(generate_walks(items=400)), ["film"], config, device="cpu")
        reference_run = launch_locally(job, 2)
    trainer, losses = training.Trainer(job, ProcessGroup(0, 2)), []
    assert (2 * trainer.objective.max_touched_rows["items"] < len(trainer.network.items)) == is_sparse
    batches = trainer.objective.start_epoch(trainer.create_generator(1))
    generators = [trainer.create_generator(1, rank + 1, 0) for rank in range(2)]
    for first in range(0, len(batches), 2):
        trainer.step.optimizer.zero_grad()
        for rank, generator in enumerate(generators):
            noise = torch.empty(trainer.objective.noise_size, dtype=torch.int64).random_(
                NOISE_RANGE, generator=generator
            )
            losses.append(trainer.step.compute_loss(batches[(first + rank) % len(batches)], noise))
            (losses[-1] / 2).backward()
        trainer.step.optimizer.step()
    assert reference_run[1].epochs[0]["loss"] == pytest.approx(torch.stack(losses).mean().item(), rel=1e-3)


@pytest.mark.parametrize(
    ("gpu_ids", "expected"), [(["a", "b"], "nccl"), (["a", "a"], "gloo"), (["a", None], "gloo"), ([None, None], "gloo")]
)
def test_nccl_needs_a_distinct_gpu_for_each_rank(gpu_ids, expected, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    assert choose_gradient_backend(gpu_ids) == expected


@pytest.mark.slow
def test_after_a_worker_is_killed_the_run_resumes_to_the_same_weights(job, reference_run, tmp_path, monkeypatch):
    job, started, popen = replace(job, checkpoint=tmp_path / "checkpoint"), [], subprocess.Popen
    with monkeypatch.context() as patch, pytest.raises(WorkerLostError):
        patch.setattr(
            subprocess, "Popen", lambda *args, **options: started.append(popen(*args, **options)) or started[0]
        )
        write = training.write_checkpoint
        patch.setattr(training, "write_checkpoint", lambda *args: (write(*args), started[0].kill()))
        launch_locally(job, 2)
    assert job.checkpoint.exists()
    network, record = launch_locally(job, 2)
    assert record.steps == reference_run[1].steps
    torch.testing.assert_close(network.state_dict(), reference_run[0].state_dict(), rtol=0, atol=0)


def test_workers_with_different_data_are_refused(job, monkeypatch):
    monkeypatch.setattr(ProcessGroup, "broadcast_json", lambda *_: "the leader's fingerprint")
    with pytest.raises(InputError, match="same data and settings"):
        training.Trainer(job).train_network()


@pytest.mark.slow
def test_cli_under_torchrun_saves_the_same_model(settings, reference_run, tmp_path):
    """The ranks use a file rendezvous, since torchrun's TCP store would listen on all interfaces."""
    program = (
        "from logicrec.neural import workers; from logicrec.cli import main; run = workers.run_rank;"
        f"workers.run_rank = lambda job, rank, size, _: run(job, rank, size, {(tmp_path / 'rendezvous').as_uri()!r});"
        "main()"
    )
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in FAST_SETTINGS.items()]
    command = [sys.executable, "-c", program, "train", settings, "-o", tmp_path / "model", "--device=cpu", *flags]
    environment = os.environ | {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ranks = [subprocess.Popen(command, env=environment | {"RANK": rank}, **output) for rank in "01"]
    leader, other = (rank.communicate()[0] for rank in ranks)
    assert ([rank.returncode for rank in ranks], "Saved" in leader, other) == ([0, 0], True, ""), leader
    saved = logicrec.load(tmp_path / "model").scorer.network
    torch.testing.assert_close(saved.state_dict(), reference_run[0].state_dict(), rtol=0, atol=0)
