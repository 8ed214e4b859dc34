"""Reads and writes named arrays in versioned safetensors files, and opens .npy files."""

from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from simulflow.base.files import FORMAT_VERSION, check_version, write_atomically
from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError, require


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(dict(arrays), {"format_version": str(FORMAT_VERSION)}))


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with safe_open(path, "numpy") as file:
            check_version(path, int((file.metadata() or {}).get("format_version", 1)))
            return {name: file.get_tensor(name) for name in file.offset_keys()}
    except SafetensorError as error:
        raise SimulflowError(f"{path} is damaged: {error}") from None


def open_npy(path: Path) -> Array:
    """Return a read-only memory map of the array."""
    try:
        array: Array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError, SyntaxError, TokenError, TypeError):
        raise SimulflowError(f"{path} is damaged, or is not a NumPy file of numbers") from None
    require(isinstance(array, np.ndarray), f"{path} is not a NumPy file of numbers")
    return array
