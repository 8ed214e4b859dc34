"""Selects torch's device and compute dtype, and copies arrays to and from the device."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Literal

import torch

from simulflow.base.gpu_detection import is_gpu_withheld_by_slurm
from simulflow.base.progress import log
from simulflow.base.ragged import Array
from simulflow.errors import require

Device = Literal["auto", "cpu", "cuda"]
FAST_PATHS_VARIABLE = "SIMULFLOW_GPU_FAST_PATHS"


def choose_device(requested: Device, threads: int, gpus: int = 1) -> torch.device:
    """Set torch's thread count, and return the device of this process.

    `auto` selects a GPU if one works. In a Slurm job it requires a GPU if the job was allocated
    one, and otherwise selects the CPU. `gpus` is the number of GPUs that must be visible.
    """
    torch.set_num_threads(threads)
    if requested == "auto" and os.getenv("SLURM_JOB_ID"):
        requested = "cpu" if is_gpu_withheld_by_slurm() else "cuda"
    if requested == "cpu":
        return torch.device("cpu")
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if requested == "auto" and not gpu_count:
        return torch.device("cpu")
    device = torch.device("cuda", int(os.getenv("LOCAL_RANK", "0")))
    if gpu_count < gpus:
        visible_devices = os.getenv("CUDA_VISIBLE_DEVICES", "unset")
        problem = f"can use {gpu_count} (CUDA_VISIBLE_DEVICES={visible_devices})"
    else:
        problem = _find_kernel_error(device)
    if problem and requested == "auto":
        log.warning(f"using the CPU, since torch {torch.__version__} {problem}")
        return torch.device("cpu")
    require(
        not problem,
        f"this job needs {gpus} GPU(s), and torch {torch.__version__} {problem}. Install a CUDA "
        "build of torch that suits the node's GPUs and driver, or ask for no GPU",
    )
    torch.cuda.set_device(device)
    # cuDNN's attention takes about a second to plan each new shape, and there are hundreds.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return device


def _find_kernel_error(device: torch.device) -> str:
    """Run one kernel, and return its error or "". torch also lists GPUs that it has no kernels
    for."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(8, 8, device=device)
            (ones @ ones).sum().item()
    except RuntimeError as error:
        return f"cannot compute on {device} ({str(error).splitlines()[0]})"
    return ""


def has_fast_paths(device: torch.device) -> bool:
    """Whether the Transformers use CUDA graphs, Triton and `torch.compile` on `device`."""
    return device.type == "cuda" and os.getenv(FAST_PATHS_VARIABLE, "0") == "1"


def to_device(array: Array, device: torch.device) -> torch.Tensor:
    """Copy `array` asynchronously. On a CPU, the tensor shares its memory."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def start_host_copy(tensors: Sequence[torch.Tensor]) -> Callable[[], list[Array]]:
    """Queue copies of `tensors` to the host. The returned function waits for just those copies,
    and not for work that is queued later."""
    copies = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in tensors]
    event = torch.cuda.current_stream().record_event() if any(t.is_cuda for t in tensors) else None

    def wait_for_arrays() -> list[Array]:
        if event:
            event.synchronize()
        return [copy.numpy() for copy in copies]

    return wait_for_arrays


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the hardware supports it natively, since its emulation is slower than
    float32. The tensor cores of Volta and Turing GPUs support only float16."""
    if device.type == "cuda":
        major_version = torch.cuda.get_device_capability(device)[0]
        if major_version >= 8:
            return torch.bfloat16
        return torch.float16 if major_version == 7 else torch.float32
    features = torch.cpu.get_capabilities()
    has_bfloat16 = features.get("avx512_bf16") or features.get("amx_bf16")
    return torch.bfloat16 if has_bfloat16 else torch.float32
