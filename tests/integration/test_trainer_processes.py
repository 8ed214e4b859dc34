"""Training jobs in separate processes: signals, process groups, and the GPU benchmark."""

import pickle
import signal
import subprocess
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from simulflow.base.device import choose_device
from simulflow.experiment.trainer import TrainingJob
from simulflow.training.loop import train_model
from tests.support.forking import get_forking_python
from tests.support.paths import REPOSITORY_ROOT
from tests.support.training import build_short_run, load_flat_weights

pytestmark = pytest.mark.slow
TIMEOUT_SECONDS = 300
LAUNCH_SCRIPT = """
import pickle, sys
from simulflow.experiment.trainer import launch_training

launch_training(pickle.load(sys.stdin.buffer))
"""


def start_trainer(run, directory, process_count=1, gpus=0):
    """Start a job that validates on one pair, and whose workers write to `directory`/log."""
    dev_path, script_path = directory / "dev", directory / "launch.py"
    dev_set = pa.table({"source": ["eins zwei sieht"], "translation": ["one sees two"]})
    pq.write_table(dev_set, dev_path)
    script_path.write_text(LAUNCH_SCRIPT)
    log_path = directory / "log"
    job = TrainingJob(run, dev_path, "en", gpus, process_count, process_count, log_path, "test")
    process = subprocess.Popen([get_forking_python(), script_path], stdin=subprocess.PIPE)
    with process.stdin as pipe:
        pipe.write(pickle.dumps(job))
    return process


def run_trainer(*arguments, **options):
    """Return the exit code."""
    return start_trainer(*arguments, **options).wait(TIMEOUT_SECONDS)


def wait_for_checkpoint(run):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not any(run.checkpoint_directory.glob("[!.]*.safetensors")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(torch.cuda.is_available(), reason="only CPU training repeats bit for bit")
@pytest.mark.parametrize(
    ("process_count", "signals"),
    [(1, [signal.SIGKILL, signal.SIGURG]), (2, [signal.SIGTERM])],
)
def test_interrupted_trainer_resumes_to_same_weights(tmp_path, process_count, signals):
    reference = build_short_run(tmp_path / "reference", steps=60)
    assert run_trainer(reference, tmp_path, process_count) == 0
    for signal_number in signals:
        run = build_short_run(tmp_path / signal_number.name, steps=60)
        process = start_trainer(run, tmp_path, process_count)
        wait_for_checkpoint(run)
        process.send_signal(signal_number)
        assert process.wait(TIMEOUT_SECONDS) != 0 and not run.output_directory.exists()
        assert run_trainer(run, tmp_path, process_count) == 0
        assert (load_flat_weights(run) == load_flat_weights(reference)).all()
    if process_count > 1:
        log = (tmp_path / "log").read_text()
        assert "is saved" in log and "Traceback" not in log


def test_process_count_does_not_change_updates(tmp_path):
    reference, run = (build_short_run(tmp_path / name, steps=5) for name in ("one", "two"))
    train_model(reference, choose_device("cpu", 1))
    assert run_trainer(run, tmp_path, process_count=2) == 0
    np.testing.assert_allclose(
        load_flat_weights(run), load_flat_weights(reference), rtol=0, atol=1e-5
    )


def test_error_in_one_process_stops_all_with_its_message(tmp_path):
    run = build_short_run(tmp_path, learning_rate=1e30)
    assert run_trainer(run, tmp_path, process_count=2) != 0
    log = (tmp_path / "log").read_text()
    assert "not finite" in log and "Traceback" not in log


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_train_one_model(tmp_path):
    run = build_short_run(tmp_path)
    assert run_trainer(run, tmp_path, gpus=2) == 0
    assert np.isfinite(load_flat_weights(run)).all()


def test_gpu_benchmark_runs_on_cpu():
    command = [get_forking_python(), REPOSITORY_ROOT / "benchmarks" / "gpu.py", "--tiny"]
    output = subprocess.check_output(command, text=True)
    assert "equal outputs" in output and "training levt" in output and "source words/s" in output
