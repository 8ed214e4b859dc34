import json
import subprocess

import pytest

from simulflow.metrics.comet import find_comet_python, get_environment_directory
from tests.support.cli import invoke_cli
from tests.support.files import read_tsv, write_lines
from tests.support.paths import SUPPORT_DIRECTORY
from tests.support.projects import run_workflow
from tests.support.requirements import skip_if_missing

pytestmark = pytest.mark.slow
SAMPLES = [
    {"src": "Ein Hund", "mt": "A dog", "ref": "A hound"},
    {"src": "Zwei Katzen schlafen", "mt": "Two cats", "ref": "Two cats sleep"},
]


def write_traces(directory):
    traces = (
        {
            "source": sample["src"],
            "outputs": [sample["mt"]] * len(sample["src"].split()),
            "reference": sample["ref"],
        }
        for sample in SAMPLES
    )
    return write_lines(directory / "traces.jsonl", *map(json.dumps, traces))


def test_command_and_report_match_comet_library(tmp_path):
    skip_if_missing(get_environment_directory().exists(), "COMET's environment, from `make comet`")
    command = [find_comet_python(), SUPPORT_DIRECTORY / "tiny_comet.py", tmp_path / "model"]
    expected = json.loads(subprocess.check_output(command, input=json.dumps(SAMPLES), text=True))
    mean, metric = pytest.approx(50 * sum(expected), abs=1e-3), f"comet={tmp_path / 'model'}"
    result = invoke_cli(
        "score", write_traces(tmp_path), "--lang", "en", "--metric", metric, "--json"
    )
    assert json.loads(result.out)["comet"] == mean

    invoke_cli("init", project := tmp_path / "project")
    pairs = write_lines(
        tmp_path / "test.tsv",
        "de\ten",
        *(f"{sample['src']}\t{sample['ref']}" for sample in SAMPLES),
    )
    config = {"source": "de", "target": "en", "tests": {"test": {"file": str(pairs)}}}
    system = {"traces": {"test": str(tmp_path / "traces.jsonl")}, "sweep": {"mask": [0]}}
    run_workflow(project, config | {"systems": {"recorded": system}, "metrics": [metric]})
    assert float(read_tsv(project / "results/tiny/scores.tsv")[0]["comet"]) == mean
    assert "COMET" in (project / "results/tiny/report.html").read_text()


def test_missing_comet_error_has_install_command(tmp_path):
    arguments = "score", write_traces(tmp_path), "--lang", "en", "--metric", "comet"
    result = invoke_cli(*arguments, env={"SIMULFLOW_COMET": str(tmp_path / "none")}, ok=False)
    assert "pip install unbabel-comet" in result.err
