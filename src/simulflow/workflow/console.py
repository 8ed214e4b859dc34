"""The progress display of `simulflow run`. Snakemake's own output goes to a log file.

Snakemake runs in this process, and a filter on its logger receives every event, whatever handlers
it installs. Its logger plugin interface is not used, since that needs a separate distribution.
"""

import logging
import os
import re
import sys
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar, TextIO

import rich.console
from rich.live import Live
from rich.text import Text

from simulflow.base.progress import DURATION_MESSAGE, ERROR_PREFIX, WARNING_PREFIX
from simulflow.workflow.score_table import format_score_table

FAILURE_CONTEXT_LINE_COUNT = 12  # Log lines shown for a job that fails without a SimulflowError.
_MAX_DISPLAYED_JOBS = 10
_TAIL_BYTES = 20_000


@dataclass(frozen=True)
class RunningJob:
    label: str
    log_path: Path | None
    start_time: float

    @property
    def elapsed(self) -> timedelta:
        return timedelta(seconds=round(time.monotonic() - self.start_time))

    def read_log_tail(self) -> list[str]:
        lines = _read_tail(self.log_path) if self.log_path and self.log_path.is_file() else []
        return [line for line in lines if not re.fullmatch(DURATION_MESSAGE.format(".*"), line)]


class RunConsole:
    active: ClassVar["RunConsole | None"] = None

    def __init__(self, terminal: TextIO, log_path: Path) -> None:
        self._output = rich.console.Console(
            file=terminal, markup=False, highlight=False, emoji=False
        )
        self._log_path, self._experiment_directory = log_path, Path()
        self._workflow: Any = None
        self._running_jobs: dict[int, RunningJob] = {}
        self._stage_progress = ""
        self._errors: list[str] = []
        self._is_synthetic = self._has_started = self._is_up_to_date = self._has_failed_job = False
        self._live = Live(
            console=self._output, get_renderable=self._render, transient=True, redirect_stderr=False
        )

    @staticmethod
    def attach_workflow(workflow: Any, experiment_directory: Path, is_synthetic: bool) -> None:
        """Called by the rules. It does nothing if `snakemake` was started directly."""
        if console := RunConsole.active:
            console._workflow, console._is_synthetic = workflow, is_synthetic
            console._experiment_directory = experiment_directory.absolute()

    def filter(self, record: logging.LogRecord) -> bool:
        """Handle one of Snakemake's log records, and let it through to the log file."""
        event, message = str(getattr(record, "event", "")), record.getMessage()
        is_reuse_summary = hasattr(record, "reused")
        if event == "job_started" or is_reuse_summary:
            self._start_display()
        if event == "job_info" and self._has_started:
            self._handle_job_start(vars(record))
        elif event == "job_finished" and self._has_started:
            self._handle_job_finish(vars(record)["job_id"])
        elif event == "job_error":
            self._handle_job_error(vars(record))
        elif record.levelno >= logging.ERROR:
            self._errors.append(message)
        elif self._has_started and (record.levelno == logging.WARNING or is_reuse_summary):
            self._print(message)
        self._is_up_to_date |= message.startswith("Nothing to be done")
        return True

    def close(self, exit_status: object) -> None:
        """Print the outcome. `exit_status` is the code of Snakemake's SystemExit."""
        self._live.stop()
        if self._has_started and exit_status:
            for message in [] if self._has_failed_job else dict.fromkeys(self._errors):
                self._print(message, "red")
            log_name = os.path.relpath(self._log_path)
            self._print(f"The run is not finished. Snakemake's log: {log_name}")
        elif self._has_started or self._is_up_to_date:
            if not self._has_started:
                self._print("Nothing to be done: all results are up to date.")
            self._print_scores()
        elif not isinstance(exit_status, str):  # A dry run, a listing, or an error before any job.
            self._output.file.write(self._log_path.read_text("utf-8", "replace"))
        if not self._has_started:
            self._log_path.unlink()

    def _start_display(self) -> None:
        if not self._has_started and self._output.is_terminal:
            self._live.start()
        self._has_started = True

    def _handle_job_start(self, event: dict[str, Any]) -> None:
        wildcards = dict(event["wildcards"] or {})
        if shard_count := wildcards.pop("shards", None):
            shard = wildcards.pop("shard")
            wildcards |= {"shard": f"{shard}/{shard_count}"} if shard_count != "1" else {}
        label = " ".join([event["rule_name"], *map(str, wildcards.values())])
        log_path = next(map(Path, event["log"]), None)
        self._running_jobs[event["jobid"]] = RunningJob(label, log_path, time.monotonic())
        self._update_progress(None)

    def _handle_job_finish(self, job_id: int) -> None:
        job, progress = self._running_jobs.pop(job_id, None), self._update_progress(job_id)
        if not job or (job.label == "all" and not job.log_path):
            return
        lines = job.read_log_tail()
        # Indented lines continue a message, and lines with " left" are progress estimates.
        messages = [
            s for s in lines if not s.startswith((WARNING_PREFIX, " ")) and " left" not in s
        ]
        summary = f": {messages[-1]}" if messages else ""
        self._print(f"{progress}{job.label} ({job.elapsed}){summary}")
        for warning in dict.fromkeys(line for line in lines if line.startswith(WARNING_PREFIX)):
            self._print(f"  {warning}", "yellow")

    def _handle_job_error(self, event: dict[str, Any]) -> None:
        if not (job := self._running_jobs.pop(event["jobid"], None)):
            return
        lines = job.read_log_tail()
        error_indices = [index for index, line in enumerate(lines) if line.startswith(ERROR_PREFIX)]
        if error_indices:
            cause = lines[error_indices[-1] :]
        else:  # If the job was killed or never started, only Snakemake's log has the cause.
            messages = [s for s in _read_tail(self._log_path) if not s.startswith((" ", "["))]
            cause = [*[*lines, *messages[-4:]][-FAILURE_CONTEXT_LINE_COUNT:], event["rule_msg"]]
        self._print(f"{job.label} failed after {job.elapsed}:", "red")
        for line in filter(None, cause):
            self._print(f"  {line}")
        if log_names := [name for name in event["log"] if Path(name).exists()]:
            self._print(f"  Its log: {', '.join(log_names)}")
        self._has_failed_job = True

    def _update_progress(self, finished_job_id: int | None) -> str:
        """Count the jobs of each stage, which is one file of rules. Return `[finished/total] `."""
        if not self._workflow:
            return ""
        dag, finished, total = self._workflow.dag, Counter[str](), Counter[str]()
        for job in dag.needrun_jobs(exclude_finished=False):
            if job.output:
                stage = Path(str(job.rule.snakefile)).stem
                total[stage] += 1
                finished[stage] += dag.finished(job) or dag.jobid(job) == finished_job_id
        stages = dict.fromkeys(Path(str(rule.snakefile)).stem for rule in self._workflow.rules)
        self._stage_progress = "  ".join(
            f"{stage} {finished[stage]}/{total[stage]}" for stage in stages if total[stage]
        )
        return f"[{finished.total()}/{total.total()}] "

    def _render(self) -> rich.console.Group:
        jobs = list(self._running_jobs.values())
        lines = [
            f"{job.label} ({job.elapsed}) {''.join(job.read_log_tail()[-1:])}"
            for job in jobs[:_MAX_DISPLAYED_JOBS]
        ]
        if len(jobs) > _MAX_DISPLAYED_JOBS:
            lines.append(f"and {len(jobs) - _MAX_DISPLAYED_JOBS} more")
        texts = (Text(f"  {line}", no_wrap=True, overflow="ellipsis") for line in lines)
        return rich.console.Group(Text(self._stage_progress, "bold"), *texts)

    def _print_scores(self) -> None:
        """Print nothing if the report was not among the run's targets."""
        scores_path = self._experiment_directory / "scores.tsv"
        jobs = self._workflow.dag.jobs if self._workflow else []
        if any(Path(file).absolute() == scores_path for job in jobs for file in job.output):
            self._print(f"\n{format_score_table(scores_path)}\n")
            if self._is_synthetic:
                self._print(
                    "The data is synthetic, so these say nothing about translation quality."
                )
            self._print(f"Report: {os.path.relpath(scores_path.with_name('report.html'))}")

    def _print(self, text: str, style: str = "") -> None:
        self._output.print(text, style=style, soft_wrap=True)


def _read_tail(path: Path) -> list[str]:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]


def run_snakemake(arguments: list[str]) -> None:
    """Run Snakemake with its stderr redirected to a log file, and exit with its status."""
    from snakemake.cli import main
    from snakemake.logging import logger

    log_path = Path(f".snakemake/log/{datetime.now():%Y-%m-%dT%H%M%S.%f}.run.log").absolute()
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.dup(2), "w", encoding="utf-8") as terminal, log_path.open("ab") as log_file:
        console = RunConsole.active = RunConsole(terminal, log_path)
        logger.addFilter(console)
        sys.argv[1:] = arguments  # profiles/default/config.yaml reads sys.argv.
        os.dup2(log_file.fileno(), 2)
        exit_status: object = 1
        try:
            main(arguments)
        except SystemExit as system_exit:
            exit_status = system_exit.code
            raise
        finally:
            sys.stderr.flush()
            os.dup2(terminal.fileno(), 2)
            console.close(exit_status)
