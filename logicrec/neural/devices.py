"""Choosing a device, and splitting work into blocks that fit its memory."""

from collections.abc import Callable

import torch

from logicrec.common.errors import InputError, LimitError
from logicrec.common.progress import log
from logicrec.neural import check_device_name

_CPU_BLOCK_ELEMENTS = 4_000_000
_GPU_BLOCK_ELEMENTS = 1 << 29
_GPU_BYTES_PER_ELEMENT = 64
"""A block's scores and their temporary copies take about 12 bytes per element: a fifth of the GPU's memory."""


def choose_device(name: str, rank: int = 0) -> torch.device:
    """Return the torch device for `name` (`auto`, `cpu` or `cuda`). GPUs are assigned round-robin by `rank`.

    Raises:
        InputError: If `name` is none of these, or is `cuda` and no CUDA device is available.
    """
    check_device_name(name)
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"device='cuda', but torch {torch.__version__} finds no CUDA device; use the device cpu or auto"
        )
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", rank % torch.cuda.device_count())


def move_to_device(module: torch.nn.Module, name: str) -> None:
    """Move `module` in place to the device `name`. If it does not fit in GPU memory, `auto` falls back to the CPU.

    Raises:
        LimitError: If `name` is `cuda` and `module` does not fit.
    """
    try:
        module.to(choose_device(name))
    except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
        module.cpu()
        cause = f"the model cannot be loaded on the GPU ({str(error).splitlines()[0].partition('. ')[0]})"
        if name != "auto":
            raise LimitError(f"{cause}; use the device cpu") from None
        log.info("Using the CPU, because %s", cause)


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` has bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_block_size(device: torch.device, row_width: int) -> int:
    """Return how many rows of `row_width` float32 elements one block should hold on `device`."""
    element_count = _CPU_BLOCK_ELEMENTS
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        element_count = min(_GPU_BLOCK_ELEMENTS, memory // _GPU_BYTES_PER_ELEMENT)
    return max(1, element_count // max(1, row_width))


def map_blocks[Result](function: Callable[[slice], Result], row_count: int, block_size: int) -> list[Result]:
    """Call `function` on consecutive slices of `range(row_count)`. An out-of-memory error halves `block_size`."""
    results: list[Result] = []
    start = 0
    while start < row_count:
        stop = min(start + block_size, row_count)
        try:
            results.append(function(slice(start, stop)))
        except torch.OutOfMemoryError:
            if stop - start == 1:
                raise LimitError("the GPU has too little free memory for one query; use the device cpu") from None
            block_size = (stop - start) // 2
        else:
            start = stop
    return results
