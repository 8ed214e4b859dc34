"""Shared by the benchmarks: the data directory, and the time and memory of a command."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

BENCHMARKS_DIRECTORY = Path(__file__).parent
DATA_DIRECTORY = Path(os.getenv("SIMULFLOW_DATA", "resources")).absolute()
SIMULFLOW_COMMAND = [sys.executable, "-m", "simulflow"]


class ResourceUsage(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def measure_command(*command: object, **options: object) -> ResourceUsage:
    """Return the wall time, and the peak total resident memory of the process tree."""
    start_time, peak_bytes = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile() as log_file,
        psutil.Popen(
            list(map(str, command)), stdout=log_file, stderr=log_file, **options
        ) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        if process.returncode:
            log_file.seek(0)
            sys.exit(f"failed: {' '.join(map(str, command))}\n{log_file.read()[-2000:].decode()}")
    return ResourceUsage(time.perf_counter() - start_time, peak_bytes / 1e6)


def print_comparison(
    label: str, usage: ResourceUsage, peer: str, peer_usage: ResourceUsage
) -> None:
    print(
        f"{label}: {usage}; {peer} {peer_usage}; {peer_usage.seconds / usage.seconds:.1f}x",
        flush=True,
    )


def encode_as_letters(number: int) -> str:
    """Write `number` in base 26 with the letters a to z, as a unique pseudo-word."""
    return (encode_as_letters(number // 26) if number >= 26 else "") + chr(97 + number % 26)
