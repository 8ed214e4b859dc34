import ctypes
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from simulflow.base import gpu_detection
from simulflow.cli import app


@pytest.fixture
def driver(monkeypatch):
    """A mock of the driver of one GPU for CUDA 13.0, and a torch that was built for CUDA 13.2."""

    def get_name(buffer, size, index):
        buffer.value = b"Test GPU"

    def get_version(reference):
        reference._obj.value = mock.version

    mock = SimpleNamespace(
        version=13000, cuInit=lambda _: 0, cuDeviceGetName=get_name, cuDriverGetVersion=get_version
    )
    load_library = ctypes.CDLL
    monkeypatch.setattr(
        ctypes,
        "CDLL",
        lambda name, **options: mock if name == "libcuda.so.1" else load_library(name, **options),
    )
    monkeypatch.setattr(gpu_detection, "_read_torch_cuda_version", lambda: "13.2")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    return mock


def test_detection_agrees_with_torch():
    assert gpu_detection._read_torch_cuda_version() == torch.version.cuda
    expected = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    assert gpu_detection.find_usable_gpu() == expected


@pytest.mark.parametrize("reason", ["no device", "old driver", "cpu build", "slurm"])
def test_unusable_gpu_is_not_reported(driver, monkeypatch, reason):
    assert gpu_detection.find_usable_gpu() == "Test GPU"
    if reason == "no device":
        driver.cuInit = lambda _: 100
    elif reason == "old driver":
        driver.version = 12080
    elif reason == "cpu build":
        monkeypatch.setattr(gpu_detection, "_read_torch_cuda_version", lambda: None)
    else:
        monkeypatch.setenv("SLURM_JOB_ID", "1")
        monkeypatch.delenv("SLURM_GPUS_ON_NODE", raising=False)
    assert gpu_detection.find_usable_gpu() is None


@pytest.mark.parametrize("command", [["translate"], ["serve"], ["listen", "--language", "de"]])
def test_commands_suggest_cuda_unless_runtime_is_given(driver, tmp_path, command):
    arguments = [*command, str(tmp_path / "missing")]
    message = "the GPU Test GPU is unused. Add --runtime cuda"
    assert message in CliRunner().invoke(app, arguments).stderr
    assert message not in CliRunner().invoke(app, [*arguments, "--runtime", "fast"]).stderr
