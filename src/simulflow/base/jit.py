"""Decorators that compile Numba kernels. Kernels are cached on disk, and release the GIL."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np

from simulflow.base.fingerprint import compute_fingerprint

# Numba specialises a kernel for each literal argument. Casting with these avoids that.
int64: Any = np.int64
boolean: Any = np.bool_
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    # The name selects the cache file, so it gets a hash of all the code. Numba itself detects only
    # edits to the kernel's file, not to its callees. It also unpickles a stale cache index before
    # validating it, which fails if a class has moved.
    source_checksum = zlib.crc32(Path(function.__code__.co_filename).read_bytes())
    function.__qualname__ += f"_{compute_fingerprint(function.__module__)}_{source_checksum:x}"
    return cast(F, numba.njit(**_OPTIONS, **options)(function))


def float_kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """A kernel whose sums may be reordered for vectorisation. It assumes no NaN or infinity."""
    fastmath_flags = {"reassoc", "contract", "nsz", "arcp", "nnan", "ninf"}
    return kernel(function, fastmath=fastmath_flags, **options)


def leaf_kernel[F: Callable[..., Any]](function: F) -> F:
    """A `float_kernel` with no reference counting, which therefore cannot allocate arrays."""
    return float_kernel(function, _nrt=False)


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """A function that is inlined into kernels. It cannot allocate or be called from Python."""
    return kernel(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)
