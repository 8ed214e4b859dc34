"""COMET (Rei et al. 2020), computed by Unbabel's library.

That library needs an older version of transformers than simulflow does, so `comet_worker.py` runs
it in a separate virtual environment.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.metrics.metric import Metric, Signature, build_mean_statistics
from simulflow.metrics.scored_set import ScoredSet

DEFAULT_MODEL = "Unbabel/wmt22-comet-da"
PACKAGE = "unbabel-comet==2.2.7"
REQUIREMENTS_PATH = Path(__file__).with_name("comet-requirements.txt")
_WORKER_PATH = Path(__file__).with_name("comet_worker.py")


def parse_comet_model(name: str) -> str | None:
    """Return the model of the metric name `comet` or `comet=MODEL`, or None for other names."""
    metric, _, model = name.partition("=")
    return (model or DEFAULT_MODEL) if metric == "comet" else None


def get_environment_directory() -> Path:
    return Path(os.getenv("SIMULFLOW_COMET", Path(sys.prefix, "comet")))


def find_comet_python() -> Path:
    python = get_environment_directory() / "bin/python"
    create_command = shlex.join([sys.executable, "-m", "venv", str(get_environment_directory())])
    pip = f"{shlex.quote(str(python))} -m pip install"
    requirements = shlex.quote(str(REQUIREMENTS_PATH))
    install_command = f"{pip} {PACKAGE} --no-deps && {pip} -r {requirements}"
    require(python.exists(), f"COMET is missing: {create_command} && {install_command}")
    return python


def build_comet_metric(model: str) -> Metric:
    return Metric(
        lambda scored: _compute_statistics(model, scored),
        title="COMET",
        better="higher",
        digits=1,
        signature=Signature("comet", lambda _: f"model:{model}|{PACKAGE.replace('==', ':')}"),
    )


def _compute_statistics(model: str, scored: ScoredSet) -> Array:
    """Score each sentence that has a reference and a text source, in percent."""
    samples = {
        index: {"src": sentence.source, "mt": sentence.final, "ref": sentence.reference}
        for index, sentence in enumerate(scored)
        if sentence.reference and sentence.source and sentence.unit == "word"
    }
    require(samples, "COMET needs each sentence's source text and reference")
    with TemporaryDirectory() as directory:
        path = Path(directory, "samples.json")
        path.write_text(json.dumps(list(samples.values())))
        # -P keeps this directory off sys.path, where this file would shadow the `comet` library.
        command = find_comet_python(), "-P", _WORKER_PATH, model, path
        process = subprocess.run(command, capture_output=True, text=True)
        cause = process.stderr.strip().rpartition("\n")[2]
        require(not process.returncode, f"COMET failed with {model}: {cause}")
        scores = dict(zip(samples, json.loads(path.read_text()), strict=True))
    return build_mean_statistics(
        [100 * scores[index] if index in scores else None for index in range(len(scored))]
    )
