"""Logging, and progress as plain log lines, which suit a shared terminal and Slurm's log files."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from simulflow.errors import SimulflowError

log = logging.getLogger("simulflow")
INTERVAL_SECONDS = 10
DURATION_MESSAGE = "the job took {} s"  # The last line of a job's log.
WARNING_PREFIX, ERROR_PREFIX = "warning: ", "error: "


class Progress:
    """Logs the completed percentage and the remaining time, at most once per `INTERVAL_SECONDS`.

    If `total` is 0, which means unknown, it logs the completed count instead.
    """

    def __init__(self, label: str, total: float, completed: float = 0) -> None:
        self.label, self.total, self.completed, self.initial = label, total, completed, completed
        self.start_time = self.last_log_time = time.monotonic()

    def advance(self, amount: float = 1, suffix: str = "") -> None:
        self.completed += amount
        now = time.monotonic()
        if now - self.last_log_time < INTERVAL_SECONDS:
            return
        self.last_log_time = now
        if not self.total:
            log.info(f"{self.label}: {self.completed:,} so far")
        elif self.initial < self.completed < self.total:
            seconds_per_unit = (now - self.start_time) / (self.completed - self.initial)
            remaining = timedelta(seconds=round(seconds_per_unit * (self.total - self.completed)))
            fraction = self.completed / self.total
            log.info(f"{self.label}: {fraction:.0%}, {remaining} left {suffix}".rstrip())


class _WarningPrefixFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return WARNING_PREFIX * (record.levelno == logging.WARNING) + super().format(record)


@contextmanager
def log_job(log_path: Path, label: str) -> Iterator[None]:
    """Log to `log_path` and to the terminal. An exception is logged, and exits with status 1."""
    terminal_handler = logging.StreamHandler()
    terminal_handler.setFormatter(logging.Formatter(f"[{label.replace('%', '%%')}] %(message)s"))
    file_handler = logging.FileHandler(log_path, encoding="utf-8")
    file_handler.setFormatter(_WarningPrefixFormatter())
    log.handlers, log.propagate = [terminal_handler, file_handler], False
    log.setLevel(logging.INFO)
    try:
        yield
    except (SimulflowError, OSError) as error:
        log.error(f"{ERROR_PREFIX}{error}")
        sys.exit(1)
    except Exception:
        log.exception(f"{ERROR_PREFIX}internal error")
        sys.exit(1)


def track_progress[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    progress = Progress(label, total)
    for item in items:
        yield item
        progress.advance()
