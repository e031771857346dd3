"""A GPU against the CPU. These tests are skipped without a CUDA device."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import build_attributed_catalog, build_attributed_knowledge_base, build_two_domain_catalog, generate_walks

import logicrec as lr
from logicrec.neural import cuda_graphs
from logicrec.neural.concurrency import map_on_device
from logicrec.neural.process_group import join_process_group
from logicrec.neural.query_model.config import PRESETS, create_config
from logicrec.neural.query_model.job import TrainingJob
from logicrec.neural.query_model.objective import NOISE_RANGE
from logicrec.neural.query_model.ranking import compute_ranks
from logicrec.neural.query_model.training import Trainer, run_job
from logicrec.neural.query_model.validation import split_for_validation
from logicrec.neural.workers import launch_locally

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FAST_SETTINGS = {"dimension": 16, "history": 4, "epochs": 2, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def catalog():
    return build_two_domain_catalog()


def create_job(catalog, preset="default", device="cuda", **settings):
    return TrainingJob(catalog, list(catalog.domains), create_config(preset, **FAST_SETTINGS | settings), device=device)


def assert_equal_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("preset", "compile"), [*((preset, False) for preset in PRESETS), ("default", True)])
def test_gpu_gradients_equal_cpu_gradients(catalog, preset, compile):
    settings = {"mixed_precision": False} | ({"dropout": 0.0, "negatives": 0} if preset == "default" else {})
    cpu, gpu = (
        Trainer(replace(create_job(catalog, preset, name, **settings), compile=compile)) for name in ("cpu", "cuda")
    )
    gpu.objective.start_epoch(gpu.create_generator(1))
    batch = cpu.objective.start_epoch(cpu.create_generator(1))[0]
    noise = torch.randint(NOISE_RANGE, (cpu.objective.noise_size,), generator=cpu.create_generator(2))
    results = []
    for trainer in (cpu, gpu):
        loss = trainer.step(batch.to(trainer.device), noise.to(trainer.device))
        results.append([loss, *(weight.grad for weight in trainer.network.parameters())])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3 if cpu.config.is_paper else 1e-5, check_device=False)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_replayed_graph_equals_eager_updates_bit_for_bit(catalog, preset, monkeypatch):
    job = create_job(catalog, preset)
    replayed, record = run_job(job)
    assert record.steps > 2 * cuda_graphs._WARM_UP_CALLS
    monkeypatch.setattr(cuda_graphs, "_WARM_UP_CALLS", record.steps)
    assert_equal_weights(replayed, run_job(job)[0])


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_resumed_run_equals_uninterrupted_run(catalog, preset, tmp_path):
    job = create_job(catalog, preset)
    run_job(replace(job, config=replace(job.config, epochs=1), checkpoint=tmp_path / "checkpoint"))
    assert_equal_weights(run_job(replace(job, checkpoint=tmp_path / "checkpoint"))[0], run_job(job)[0])


def test_concurrent_runs_equal_sequential_runs(catalog):
    jobs = [create_job(catalog, preset, seed=seed) for preset in ("default", "paper") for seed in range(4)]
    for job, (network, _) in zip(jobs, map_on_device(run_job, jobs, "cuda", 4), strict=True):
        assert_equal_weights(network, run_job(job)[0])


def test_planted_sequence_is_learned_by_one_and_two_workers_on_one_gpu():
    catalog, validation = split_for_validation(
        build_attributed_catalog(generate_walks(600, items=200)), ["film"], seed=0
    )
    job = replace(create_job(catalog, epochs=12, negatives=16, batch=64), validation=validation)
    for worker_count in (1, 2):
        network, _ = launch_locally(job, worker_count)
        assert (compute_ranks(network, validation) <= 3).float().mean() > 0.9


def test_gradients_are_exchanged_over_nccl(tmp_path):
    """With one rank the mean is the gradient itself, through both the dense and the sparse exchange."""
    device = torch.device("cuda", 0)
    parameters = {name: torch.zeros(50, 4, device=device) for name in ("items", "matrix")}
    for parameter in parameters.values():
        parameter.grad = torch.randn_like(parameter) * (torch.arange(50, device=device) % 10 == 3)[:, None]
    expected = [parameter.grad.clone() for parameter in parameters.values()]
    with join_process_group(0, 1, (tmp_path / "rendezvous").as_uri(), device) as group:
        assert torch.distributed.get_backend(group.gradient_group) == "nccl"
        assert group.average_gradients(parameters, {"items": 8}, torch.tensor(2.0, device=device)) == 2
    torch.testing.assert_close([parameter.grad for parameter in parameters.values()], expected)


@pytest.mark.parametrize("preset", ["default", "paper", "paper-q"])
def test_gpu_recommendations_and_reasons_equal_cpu_results(preset, tmp_path):
    lr.train(build_attributed_knowledge_base(generate_walks(1000, items=3000)), preset=preset, **FAST_SETTINGS).save(
        tmp_path / "model"
    )
    cpu, gpu = (lr.load(tmp_path / "model", device=device) for device in ("cpu", "auto"))
    assert (cpu.scorer.device, gpu.scorer.device) == ("cpu", "cuda")
    users = [f"u{number}" for number in range(50)]
    expected, actual = (model.recommend_all(3, users=users, deny=["i5"]) for model in (cpu, gpu))
    np.testing.assert_allclose(actual["probability"], expected["probability"], rtol=1e-4)
    # Nearly equal probabilities may swap, and a percentage may round the other way.
    assert (actual[["item_id", "reason"]] == expected[["item_id", "reason"]]).all(axis=1).mean() > 0.95


def test_recommendations_recover_from_gpu_out_of_memory():
    model = lr.train(build_attributed_knowledge_base(generate_walks(5000, items=20_000)), **FAST_SETTINGS)
    expected = model.recommend_all(3, explain=False)
    torch.cuda.empty_cache()
    torch.cuda.reset_accumulated_memory_stats()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 100e6) / total)
    try:
        actual = model.recommend_all(3, explain=False)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > 0
    np.testing.assert_allclose(actual["probability"], expected["probability"], rtol=1e-4)


def test_neural_program_matches_cpu_before_and_after_graph_capture():
    text = """
        nn(reader,[X],Y,[0,1,2]) :: digit(X,Y).
        t(0.2)::slip.
        sum(X,Y,S) :- digit(X,A), digit(Y,B), \\+slip, S is A+B.
        sum(X,_,S) :- digit(X,S), slip.
    """
    programs = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        reader = torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.Softmax(-1))
        programs.append(lr.NeuralProgram(text, {"reader": reader}).to(device))
    for _ in range(5):
        batches = [{"X": torch.randn(8, 5), "Y": torch.randn(8, 5), "S": torch.randint(5, (8,))} for _ in range(2)]
        results = []
        for program in programs:
            # Two forward passes before one backward pass must not share a graph's buffers.
            loss = sum(program.loss("sum(X,Y,S)", **batch) for batch in batches)
            with torch.inference_mode():
                probabilities = program("sum(X,Y,S)", evidence="digit(X,1); slip", **batches[0])
            results.append([loss, probabilities, *torch.autograd.grad(loss, list(program.parameters()))])
        assert results[1][0].is_cuda
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-6, check_device=False)
