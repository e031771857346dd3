"""CPU checks of the preconditions of a CUDA graph: fixed shapes, no host reads, and a single traced graph."""

from functools import cache

import pytest
import torch
from planted import build_two_domain_catalog, generate_shop_log
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from logicrec import KnowledgeBase
from logicrec.api.training import build_training_catalog
from logicrec.neural.query_model.config import PRESETS, create_config
from logicrec.neural.query_model.job import TrainingJob
from logicrec.neural.query_model.objective import NOISE_RANGE
from logicrec.neural.query_model.training import Trainer


@pytest.fixture(scope="module")
def catalog():
    return build_two_domain_catalog()


@cache
def build_dated_catalog():
    """Return two domains with views, item attributes and user attributes."""
    log = generate_shop_log(30, 35)
    items = log[["item_id"]].drop_duplicates().assign(genre=lambda table: table.item_id.str[0])
    users = log[["user_id"]].drop_duplicates().assign(town=lambda table: table.user_id.str.len().map("t{}".format))
    kb = KnowledgeBase.from_frames({"film": log[::2], "book": log[1::2]}, {"film": items}, users)
    return build_training_catalog(kb, None)[0]


def start_training(catalog, preset="default", has_fixed_shapes=True):
    """Return a trainer and three pairs of a batch and its noise."""
    settings = {"dimension": 8, "history": 4, "mixed_precision": False}
    if preset == "now":
        catalog, preset, settings = build_dated_catalog(), "default", settings | {"horizon": 7}
    config = create_config(preset, negatives=8 if preset == "default" else None, **settings)
    trainer = Trainer(TrainingJob(catalog, ["film", "book"], config, device="cpu"))
    trainer.objective.has_fixed_shapes = has_fixed_shapes
    generator = trainer.create_generator(1)
    batches = trainer.objective.start_epoch(generator)[:3]
    noise = torch.randint(NOISE_RANGE, (3, trainer.objective.noise_size), generator=generator)
    return trainer, list(zip(batches, noise, strict=True))


class OperationLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        self.operations.append((operation, [arg.shape for arg in args if isinstance(arg, torch.Tensor)]))
        return operation(*args, **kwargs or {})


def record_operations(trainer, batch, noise):
    with OperationLog() as log:
        trainer.step(batch, noise)
    return log.operations


@pytest.mark.parametrize("preset", [*PRESETS, "now"])
def test_every_update_runs_the_same_operations_on_the_same_shapes(catalog, preset):
    trainer, inputs = start_training(catalog, preset)
    # The first update also creates the optimizer's state.
    _, second, third = (record_operations(trainer, *pair) for pair in inputs)
    assert second == third
    forbidden = {torch.Tag.data_dependent_output, torch.Tag.nondeterministic_seeded}
    assert not [operation for operation, _ in second if forbidden & set(operation.tags)]


@pytest.mark.parametrize("preset", [*PRESETS, "now"])
def test_the_loss_reads_no_tensor_value(catalog, preset):
    """Fake tensors have no values, so any read on the host or any data-dependent shape raises."""
    trainer, inputs = start_training(catalog, preset)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert trainer.step.compute_loss(*map(mode.from_tensor, inputs[0])).shape == ()


def test_variable_shapes_fail_under_fake_tensors(catalog):
    trainer, inputs = start_training(catalog, has_fixed_shapes=False)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode, pytest.raises(RuntimeError, match="unique"):
        trainer.step.compute_loss(*map(mode.from_tensor, inputs[0]))


def compute_gradients(trainer, compute_loss, batch, noise):
    loss = compute_loss(batch, noise)
    return loss, torch.autograd.grad(loss, list(trainer.network.parameters()), materialize_grads=True)


@pytest.mark.parametrize("preset", ["default", "now"])
def test_fixed_and_variable_shapes_give_equal_gradients(catalog, preset):
    fixed, variable = (
        compute_gradients(trainer, trainer.step.compute_loss, *inputs[0])
        for trainer, inputs in (start_training(catalog, preset, flag) for flag in (True, False))
    )
    torch.testing.assert_close(fixed, variable, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("preset", ["default", "paper", "now"])
def test_the_loss_is_one_graph_for_all_batches(catalog, preset):
    trainer, inputs = start_training(catalog, preset)
    graphs = []

    def record_graph(graph, _inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(trainer.step.compute_loss, fullgraph=True, dynamic=False, backend=record_graph)
    for pair in inputs:
        actual, expected = (compute_gradients(trainer, f, *pair) for f in (compiled, trainer.step.compute_loss))
        torch.testing.assert_close(actual, expected)
    assert len(graphs) == 1
