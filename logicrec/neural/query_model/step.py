"""One update of the weights: loss, gradients, their exchange between workers, and the optimizer's step."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from logicrec.common.progress import log
from logicrec.neural.cuda_graphs import GraphedFunction
from logicrec.neural.process_group import ProcessGroup
from logicrec.neural.query_model.network import QueryNetwork
from logicrec.neural.query_model.objective import Objective

_MIN_COMPILED_EVENTS = 10_000_000
"""An estimate, not yet measured, of the size from which compiling saves more time than it takes."""


def should_compile(objective: Objective, requested: bool | None) -> bool:
    """Return whether to compile the loss. The CPU never does, because that would need a C++ compiler."""
    if objective.device.type != "cuda":
        return False
    if requested is not None:
        return requested
    # The Windows builds of torch come without Triton.
    return objective.event_count >= _MIN_COMPILED_EVENTS and find_spec("triton") is not None


class TrainingStep:
    """A callable that performs one weight update. On a GPU it replays a CUDA graph.

    With several workers, the graph ends before the gradients are exchanged.
    """

    def __init__(self, network: QueryNetwork, objective: Objective, group: ProcessGroup, compile: bool = False) -> None:
        self.optimizer = objective.create_optimizer()
        self._network, self._objective, self._group = network, objective, group
        self._compute_loss: Callable[[Tensor, Tensor], Tensor] = self.compute_loss
        if compile:
            log.info("Compiling the training step")
            # Torch refuses to compile one function for more than eight models, so earlier results are dropped.
            torch._dynamo.reset_code(TrainingStep.compute_loss.__code__)
            # Without `deterministic`, the order of each reduction would be chosen by timing.
            options: dict[str, Any] = {"deterministic": True}
            self._compute_loss = torch.compile(self.compute_loss, fullgraph=True, dynamic=False, options=options)
        is_cuda = objective.device.type == "cuda"
        self._run_local_part = GraphedFunction(self._run_eagerly) if is_cuda else self._run_eagerly

    def __call__(self, batch: Tensor, noise: Tensor) -> Tensor:
        """Update the weights and return the mean loss over the workers. The next call may overwrite the result."""
        loss = self._run_local_part(batch, noise)
        if self._group.size > 1:
            parameters = dict(self._network.named_parameters())
            loss = self._group.average_gradients(parameters, self._objective.max_touched_rows, loss)
            self.optimizer.step()
        return loss

    def compute_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        """Return the objective's loss of `batch` and `noise`, under bfloat16 autocast if mixed precision is enabled."""
        # Autocast caches its copies of the weights until it exits, so it must exit before each update.
        is_mixed = self._objective.dtype != torch.float32
        with torch.autocast(self._objective.device.type, torch.bfloat16, enabled=is_mixed):
            return self._objective.compute_loss(batch, noise)

    def _run_eagerly(self, batch: Tensor, noise: Tensor) -> Tensor:
        """Compute the loss and its gradients, and with a single worker also apply the optimizer. Return the loss."""
        self.optimizer.zero_grad()
        # The backward pass stays in this thread, whose stream may be under capture.
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            loss = self._compute_loss(batch, noise)
            loss.backward()
        if self._group.size == 1:
            self.optimizer.step()
        return loss.detach()
