import pytest
import torch

from simulflow import SimulflowError
from simulflow.base.device import choose_device, get_compute_dtype


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 1), torch.float32), ((7, 5), torch.float16), ((9, 0), torch.bfloat16)],
)
def test_compute_dtype_follows_gpu_capability(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert get_compute_dtype(torch.device("cuda")) == expected


def test_unsupported_gpu_falls_back_to_cpu_unless_requested(monkeypatch):
    def raise_kernel_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore advice")

    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    assert choose_device("auto", 1) == torch.device("cpu")
    with pytest.raises(SimulflowError, match=r"no kernel image is available\)"):
        choose_device("cuda", 1)


def test_slurm_job_with_gpu_allocation_never_falls_back_to_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert choose_device("auto", 1).type == "cpu"
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    with pytest.raises(SimulflowError, match="needs 1 GPU"):
        choose_device("auto", 1)
