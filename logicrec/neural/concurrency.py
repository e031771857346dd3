"""Concurrent independent training runs on one device, each in a separate thread and CUDA stream."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from logicrec.neural.devices import choose_device

_thread_state = threading.local()


def map_on_device[Argument, Result](
    function: Callable[[Argument], Result], arguments: Sequence[Argument], device_name: str, job_count: int
) -> list[Result]:
    """Return `[function(a) for a in arguments]`, computed by `job_count` threads on the device `device_name`.

    An exception or Ctrl-C cancels the other calls at their next `raise_if_cancelled`.
    """
    if job_count == 1:
        return list(map(function, arguments))
    device, cancelled = choose_device(device_name), threading.Event()

    def initialize_thread() -> None:
        _thread_state.cancelled = cancelled
        if device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream(device))

    def run_to_completion(argument: Argument) -> Result:
        result = function(argument)
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()
        return result

    with ThreadPoolExecutor(job_count, initializer=initialize_thread) as pool:
        try:
            return list(pool.map(run_to_completion, arguments))
        finally:
            cancelled.set()


def raise_if_cancelled() -> None:
    """Raise `KeyboardInterrupt` in a run that `map_on_device` has cancelled. Signals reach only the main thread."""
    if (cancelled := getattr(_thread_state, "cancelled", None)) and cancelled.is_set():
        raise KeyboardInterrupt
