"""Runs a training job in this process, or in one worker process per GPU."""

import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

from torch import distributed

from simulflow.base.device import Device, choose_device
from simulflow.base.progress import log_job
from simulflow.errors import require
from simulflow.experiment.resuming import adopt_checkpoints
from simulflow.experiment.validation import validate_model
from simulflow.runtimes.options import RuntimeName
from simulflow.training.checkpoints import lock_checkpoint_directory
from simulflow.training.fairseq_engine import train_with_fairseq
from simulflow.training.loop import TrainingRun, Validator, catch_stop_signals, train_model


@dataclass(frozen=True)
class TrainingJob:
    run: TrainingRun
    dev_path: Path | None
    language: str  # The target language, for validation.
    gpus: int
    cpu_processes: int
    threads: int
    log_path: Path
    label: str  # The job's name in log messages.
    fairseq_environment: Path | None = None  # Set if fairseq trains the network.
    fairseq_options: Sequence[str] = ()

    def build_validator(self, device_type: str) -> Validator | None:
        """Validation runs on the training device, so that no GPU waits for a CPU."""
        if not self.dev_path:
            return None
        runtime: RuntimeName = "cuda" if device_type == "cuda" else "fast"
        return partial(
            validate_model, self.dev_path, self.language, self.threads_per_process, runtime=runtime
        )

    @property
    def process_count(self) -> int:
        return self.gpus or self.cpu_processes

    @property
    def threads_per_process(self) -> int:
        return max(1, self.threads // self.process_count)

    @property
    def device(self) -> Device:
        return "cuda" if self.gpus else "cpu" if self.cpu_processes > 1 else "auto"


def launch_training(
    job: TrainingJob, revision: str = "", search_directories: Iterable[Path] = ()
) -> None:
    """`revision` and `search_directories` are those of `adopt_checkpoints`."""
    with lock_checkpoint_directory(job.run.checkpoint_directory):
        adopt_checkpoints(job.run, revision, search_directories)
        if job.fairseq_environment:
            validator = job.build_validator("cpu")
            train_with_fairseq(
                job.run,
                job.fairseq_environment,
                job.fairseq_options,
                job.gpus,
                job.threads,
                validator,
            )
            return
        if job.process_count == 1:
            device = choose_device(job.device, job.threads)
            train_model(job.run, device, job.build_validator(device.type))
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            succeeded = _supervise_workers(job, Path(temporary_directory, "rendezvous"))
    require(succeeded, f"training did not finish; see {job.log_path}")


def _supervise_workers(job: TrainingJob, rendezvous_path: Path) -> bool:
    """Start the workers on this node, wait for them, and return whether all succeeded.

    torchrun is not used, because it prints a traceback for every signal and every SimulflowError.
    A worker stops when its stdin is closed. That happens on a stop signal, and also when this
    process, which holds the checkpoint lock, is killed.
    """
    loopback = "lo" if sys.platform == "linux" else "lo0"
    environment = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, **os.environ}
    command = [sys.executable, "-m", __name__, str(rendezvous_path)]
    with catch_stop_signals() as stop_event, ExitStack() as stack:
        workers, pipes = [], []
        for rank in range(job.process_count):
            worker = Popen(command, stdin=PIPE, env=environment | {"LOCAL_RANK": str(rank)})
            workers.append(stack.enter_context(worker))
            assert worker.stdin
            pipes.append(worker.stdin)
            pickle.dump(job, worker.stdin)
            worker.stdin.flush()
        while True:
            exit_codes = [worker.poll() for worker in workers]
            if None not in exit_codes:
                return not any(exit_codes)
            if any(exit_codes):  # The other workers would block waiting for the failed one.
                for worker in workers:
                    worker.kill()
            if stop_event.is_set():
                for pipe in pipes:
                    pipe.close()
            time.sleep(0.05)


def _run_worker(job: TrainingJob, rendezvous_path: Path) -> None:
    device = choose_device(job.device, job.threads_per_process, job.process_count)
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if job.gpus else "gloo",
        f"file://{rendezvous_path}",
        timeout=timedelta(hours=2),  # The other ranks wait while rank 0 validates or saves.
        world_size=job.process_count,
        rank=int(os.environ["LOCAL_RANK"]),
    )
    train_model(job.run, device, job.build_validator(device.type))
    distributed.destroy_process_group()


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    while True:  # SIGURG is ignored until the training loop installs its handler.
        os.kill(os.getpid(), signal.SIGURG)
        time.sleep(0.1)


if __name__ == "__main__":
    # No worker may exit on a signal while rank 0 is saving a checkpoint.
    for _signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(_signal_number, signal.SIG_IGN)
    _job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    with log_job(_job.log_path, _job.label):
        _run_worker(_job, Path(sys.argv[1]))
