"""The commands of docs/tutorial.md run, and print what it says."""

import os
import re
import shlex
import subprocess

import yaml

from simulflow.corpus.demo import write_demo_corpus
from tests.support.files import read_tsv, write_lines
from tests.support.forking import get_forking_python
from tests.support.paths import REPOSITORY_ROOT
from tests.support.projects import build_tiny_config


def test_tutorial_runs(tmp_path):
    """The commands run unchanged. The configs get a tiny network."""
    tiny_sections = {
        key: build_tiny_config()[key] for key in ("vocabulary", "model", "training", "resources")
    }
    script = f'exec {shlex.quote(str(get_forking_python()))} -m simulflow "$@"'
    write_lines(tmp_path / "simulflow", "#!/bin/sh", script).chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    project, working_directory, outputs = tmp_path / "paper", tmp_path, []

    def write_tiny_config(name, text):
        (project / "config" / name).write_text(yaml.safe_dump(yaml.safe_load(text) | tiny_sections))

    text = (REPOSITORY_ROOT / "docs/tutorial.md").read_text()
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", text):
        if language == "yaml":
            write_tiny_config("paper.yaml", block)
            continue
        options = {
            "cwd": working_directory,
            "env": os.environ | {"PATH": path},
            "stderr": subprocess.STDOUT,
        }
        process = subprocess.run(
            ["bash", "-ec", block], stdout=subprocess.PIPE, text=True, **options
        )
        assert not process.returncode, process.stdout
        outputs.append(process.stdout)
        if working_directory != project:
            write_demo_corpus((working_directory := project) / "data", 1000)
            write_tiny_config("my-data.yaml", (project / "config/my-data.yaml").read_text())
    _, first_run, translations, second_run, table = outputs
    assert first_run.endswith("Report: results/my-data/report.html\n")
    assert len(translations.splitlines()) == 3
    assert re.findall(r"\] train (\S+) \(", second_run).count("waitk") == 1
    assert len(second_run.splitlines()) < 120 and "localrule" not in second_run
    logs = project / "results/paper/logs/train"
    trained_systems = {log.stem for log in logs.iterdir() if "step" in log.read_text()}
    assert trained_systems == {"waitk", "fretna-seed2"}
    scores = read_tsv(project / "results/paper/scores.tsv")
    for row in (row for row in scores if row["setting"] == "default"):
        bleu = f"{float(row['bleu']):.1f}"
        assert f"${bleu}_" in table and re.search(
            rf"{row['system']} +test +\w+ +{bleu}", second_run
        )
    assert "Minus waitk" in table
