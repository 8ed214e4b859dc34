"""The output of `simulflow run`. The tutorial's test covers a run that trains."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.support.cli import fork_cli
from tests.support.files import write_lines
from tests.support.forking import get_forking_python
from tests.support.projects import build_tiny_config, create_project, save_config


@pytest.fixture
def project(tmp_path):
    write_lines(tmp_path / "mine.py", "def copy(text):", "    return text")
    return create_project(tmp_path, 10)


def build_arguments(project, **changes):
    systems = {"mine": {"callable": "mine.py:copy", "sweep": {"mask": [0]}}}
    config = build_tiny_config(corpora=None, systems=systems, **changes)
    return ["run", *save_config(project, config)]


def test_terminal_shows_stage_progress_and_second_run_is_up_to_date(project):
    command = [get_forking_python(), "-m", "simulflow", *build_arguments(project)]
    controller, terminal = pty.openpty()
    output, options = b"", {"cwd": project, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, **options) as process:
        os.close(terminal)
        with suppress(OSError):  # Reading fails once the process has closed the terminal.
            while chunk := os.read(controller, 4096):
                output += chunk
    os.close(controller)
    assert not process.returncode and b"report 0/1" in output and b"localrule" not in output
    assert "localrule report" in next(project.glob(".snakemake/log/*.run.log")).read_text()
    lines = fork_cli(*build_arguments(project), cwd=project).err.splitlines()
    assert "up to date" in lines[0] and lines[-1] == "Report: results/tiny/report.html"


def test_failed_job_reports_cause_and_log_path(project):
    write_lines(project / "my data/test.en", "Too few lines.")
    message = fork_cli(*build_arguments(project), cwd=project, ok=False).err
    assert "read_test_set test failed" in message and "my data/test.en" in message
    assert "Its log: results/tiny/logs/read_test_set/test.log" in message
    assert len(message.splitlines()) < 15


def test_missing_file_error_names_config_key(project):
    dev = {"source": "my data/deb.de", "target": "my data/dev.en"}
    message = fork_cli(*build_arguments(project, dev=dev), cwd=project, ok=False).err
    assert "dev.source" in message and "my data/deb.de" in message
    assert len(message.splitlines()) < 5
