"""Measures the time of a training step on a CPU.

It compares `waitk`, `gsimt` and `autoregressive` on one thread. It then trains `autoregressive` on
all cores, first alone and then with one competing process per core.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from simulflow.base.device import choose_device
from simulflow.base.files import read_json
from simulflow.base.parallel import count_available_cores
from simulflow.models.settings import SENTENCEPIECE_FILENAME, Architecture
from simulflow.training.loop import HISTORY_FILENAME, TrainingRun, train_model
from simulflow.training.settings import TrainingSettings


def create_training_run(
    results: Path, kind: str, settings: TrainingSettings, directory: Path
) -> TrainingRun:
    """Train the default architecture on the examples in `results`, and write to `directory`."""
    inputs = results / SENTENCEPIECE_FILENAME, (results / "corpus/main/examples.safetensors",)
    return TrainingRun(kind, Architecture(), settings, *inputs, None, directory, directory)


def measure_step_time(results: Path, kind: str, thread_count: int, busy_count: int = 0) -> None:
    busy_command = [sys.executable, "-c", "while True: pass"]
    busy_processes = [subprocess.Popen(busy_command) for _ in range(busy_count)]
    try:
        with tempfile.TemporaryDirectory() as directory:
            run = create_training_run(results, kind, TrainingSettings(steps=80), Path(directory))
            train_model(run, choose_device("cpu", thread_count))
            first, *_, last = read_json(run.output_directory / HISTORY_FILENAME)["history"]
    finally:
        for process in busy_processes:
            process.kill()
    seconds = (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
    print(
        f"{kind}, {thread_count} threads, {busy_count} busy processes: {seconds:.3f} s", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the directory of a finished multi30k run")
    results, core_count = parser.parse_args().results, count_available_cores()
    for kind in ("waitk", "gsimt", "autoregressive"):
        measure_step_time(results, kind, 1)
    for busy_count in (0, core_count):
        measure_step_time(results, "autoregressive", core_count, busy_count)


if __name__ == "__main__":
    main()
