"""Replaying a function's kernels as a CUDA graph, which removes the cost of launching them one by one from Python."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_WARM_UP_CALLS = 2
_capture_lock = threading.Lock()
"""Torch supports one capture at a time in a process."""


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector, since destroying an unreachable graph during a capture invalidates the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GraphedFunction[Result]:
    """Calls `function` eagerly at first, so that its lazy state exists, and afterwards replays a capture of it.

    `function` must not synchronise with the host, and its arguments must keep their shapes. Other tensors that it reads
    must be updated in place. Every replay overwrites the tensors of the previous result.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._call_count = 0
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Result:
        self._call_count += 1
        if self._call_count <= _WARM_UP_CALLS:
            with _capture_lock:
                return self._function(*inputs)
        if not self._inputs:
            self._capture_graph([tensor.clone() for tensor in inputs])
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._result

    def _capture_graph(self, inputs: list[Tensor]) -> None:
        """Record one call of the function on `inputs`, which become the graph's static input buffers."""
        # The default stream cannot be captured. A thread that has its own stream captures there, so that graphs which
        # replay concurrently do not share a cuBLAS workspace.
        device = inputs[0].device
        current_stream = torch.cuda.current_stream(device)
        is_default = current_stream == torch.cuda.default_stream(device)
        stream = torch.cuda.Stream(device) if is_default else current_stream
        # Not `torch.cuda.graph`, which waits for the work of all other threads.
        with _capture_lock, _pause_garbage_collection(), torch.cuda.stream(stream):
            stream.wait_stream(current_stream)
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._result = self._function(*inputs)
            finally:
                self._graph.capture_end()
        current_stream.wait_stream(stream)
        self._inputs = inputs
