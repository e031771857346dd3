"""Compiling numerical kernels with numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `numba.njit(nogil=True, cache=True, **options)` that works without a writable cache.

    numba caches in `NUMBA_CACHE_DIR`, beside the source, or under the home directory. If it can write to none of
    them, each process compiles the kernel again. The cache holds pickles, so a shared temporary directory is unsafe.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            return njit(nogil=True, **options)(function)

    return decorate
