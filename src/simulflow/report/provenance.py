"""How a run was made: its config, the versions of its libraries, and the time of each stage."""

import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from simulflow import __version__
from simulflow.base.progress import DURATION_MESSAGE

LIBRARIES = ("torch", "numba", "numpy", "sacrebleu", "sentencepiece", "snakemake")


def get_versions() -> dict[str, str]:
    versions = {"simulflow": __version__, "Python": platform.python_version()}
    return versions | {name: version(name) for name in LIBRARIES}


def format_config(config: dict[str, Any]) -> str:
    """Return `config` as YAML. Reports are shared, so URL credentials and queries are removed."""
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=1000)
    return re.sub(r"(?i)(https?://)(?:[^/\s]*@)?([^\s?#]*)\S*", r"\1\2", text)


def read_stage_times(log_directory: Path) -> dict[str, tuple[int, float]]:
    """Return each rule's job count and total seconds, parsed from the last line of each log."""
    times: dict[str, tuple[int, float]] = {}
    pattern = re.compile(DURATION_MESSAGE.format(r"([\d.]+)") + r"\n\Z")
    for path in log_directory.rglob("*.log"):
        if match := pattern.search(path.read_text("utf-8", "replace")):
            stage = path.relative_to(log_directory).parts[0].removesuffix(".log")
            job_count, seconds = times.get(stage, (0, 0.0))
            times[stage] = job_count + 1, seconds + float(match[1])
    return dict(sorted(times.items(), key=lambda entry: -entry[1][1]))
