"""Finds a GPU that torch could use, without the seconds that importing torch takes."""

import ctypes
import os
import runpy
from importlib.util import find_spec
from pathlib import Path


def is_gpu_withheld_by_slurm() -> bool:
    """Whether this is a Slurm job with no GPU allocation, so a visible GPU is not its to use."""
    return bool(os.getenv("SLURM_JOB_ID")) and os.getenv("SLURM_GPUS_ON_NODE", "0") == "0"


def find_usable_gpu() -> str | None:
    """The name of the first visible GPU, if its driver supports torch's version of CUDA."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name, driver_version = ctypes.create_string_buffer(256), ctypes.c_int()
    if (
        is_gpu_withheld_by_slurm()
        or driver.cuInit(0)
        or driver.cuDeviceGetName(name, len(name), 0)
        or driver.cuDriverGetVersion(ctypes.byref(driver_version))
    ):
        return None
    torch_version = _read_torch_cuda_version()
    is_supported = (
        torch_version and int(torch_version.split(".")[0]) <= driver_version.value // 1000
    )
    return name.value.decode() if is_supported else None


def _read_torch_cuda_version() -> str | None:
    """`torch.version.cuda`, which is None in a build for CPUs."""
    spec = find_spec("torch")
    assert spec and spec.origin
    version: str | None = runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]
    return version
