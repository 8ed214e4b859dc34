"""An incremental run equals a clean run, and no experiment overwrites another's results."""

import copy
import filecmp
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from statistics import fmean

import pytest
import yaml

from simulflow.models.model import Model
from simulflow.traces.trace import read_traces
from simulflow.workflow.project import ROOT
from tests.support.cli import fork_cli, invoke_cli
from tests.support.files import read_tsv, write_lines
from tests.support.forking import TRAINING_MODULES, get_forking_python
from tests.support.projects import (
    build_tiny_config,
    create_project,
    parse_jobs,
    plan_jobs,
    run_workflow,
    save_config,
)

TEACHER = {"policy": "reta", "sweep": {"bias": [0.2]}}
CONFIG = build_tiny_config(
    dev={"source": "my data/dev.de", "target": "my data/dev.en", "lines": [1, 30]},
    tests={"test": {"source": "my data/test.de", "target": "my data/test.en", "lines": [1, 30]}},
    training={"steps": 40, "batch_pieces": 400, "validations": 1, "dropout": 0},
    systems={"teacher": TEACHER},
    distillation={"beam": 1},
    evaluation={"curve_points": 0},
)
USER_CODE = """
from dataclasses import dataclass
from pathlib import Path

from simulflow.streaming.policies.retranslation import RetranslationSettings, reta
from simulflow.streaming.policy import policy
from gru_network import Gru
import limits


@dataclass(frozen=True)
class TruncationSettings:
    tokens: int = 0


@policy(TruncationSettings, {"tokens": [0, 1]})
def truncate(state, settings):
    token_ids = yield from reta.function(state, RetranslationSettings())
    return token_ids[: limits.MAX_LENGTH - settings.tokens]


def count_characters(sentence):
    return len(sentence.final) + 0


def convert_to_upper(prefix):
    return prefix.upper() + Path("suffix.txt").read_text().strip()


class Net(Gru):
    pass
"""


@pytest.fixture(scope="module")
def finished_project(tmp_path_factory):
    directory = create_project(tmp_path_factory.mktemp("incremental") / "project", 600)
    run_workflow(directory, CONFIG)
    shutil.copytree(directory / "results/tiny/models/teacher", directory / "outside")
    shutil.copy(ROOT / "examples/gru_network.py", directory)
    write_lines(directory / "my.py", USER_CODE)
    write_lines(directory / "limits.py", "MAX_LENGTH = 30")
    write_lines(directory / "suffix.txt", "!")
    return directory


@pytest.fixture
def project(finished_project, tmp_path):
    return shutil.copytree(finished_project, tmp_path / "project")


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def replace_weights(directory):
    model = Model.load(directory)
    replace(model, weights={name: 0.99 * weight for name, weight in model.weights.items()}).save(
        directory
    )


def start_workflow(project, config, name="tiny", python=None):
    command = [python or get_forking_python(), "-m", "simulflow", "run", "--snakemake-output"]
    command += save_config(project, config, name)
    return subprocess.Popen(
        command,
        cwd=project,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # If pytest runs as a background job, its children inherit SIG_IGN for SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def read_until(process, text):
    assert any(text in line for line in process.stderr)


def read_results(directory):
    """The content of each result file, without wall-clock timings."""
    contents = {}
    for file in directory.rglob("*"):
        name = file.relative_to(directory)
        if file.is_dir() or name.parts[0] in ("checkpoints", "archive") or "/." in f"/{name}":
            continue
        has_timings = name.parts[0] in (
            "logs",
            "streams",
            "traces",
            "scores",
            "exports",
            "report.html",
        )
        contents[str(name)] = (
            None if has_timings or file.name == "training.json" else file.read_bytes()
        )
        if name.match("traces/*/*/*.jsonl"):
            contents[str(name)] = [json.loads(line)["outputs"] for line in file.open()]
    contents["scores.tsv"] = [
        {key: value for key, value in row.items() if "ms_per" not in key and "_ca" not in key}
        for row in read_tsv(directory / "scores.tsv")
    ]
    return contents


def was_reused(project, job, name="tiny"):
    return "reused" in (project / f"results/{name}/logs/{job}.log").read_text()


def test_random_edits_and_interruption_match_clean_run(project, tmp_path):
    config = copy.deepcopy(CONFIG)
    systems, tests = config["systems"], config["tests"]
    systems["old"] = TEACHER | {"folder": "outside"}
    systems["student"] = {"policy": "waitk", "teacher": "old", "start_from": "old"}
    systems["student"]["sweep"] = {"k": [2]}
    systems["mine"] = {"policy": "my.py:truncate", "network": "old"}
    systems["upper"] = {"callable": "my.py:convert_to_upper", "sweep": {"mask": [0]}}

    def train_on_the_test_set():
        for code in ("de", "en"):
            with (project / f"my data/train.{code}").open("a") as file:
                file.write((project / f"my data/test.{code}").read_text())

    edits = [
        train_on_the_test_set,
        lambda: tests.update(other=tests.pop("test") | {"lines": [31, 50]}),
        lambda: systems["student"].update(seeds=2),
        lambda: systems.update(renamed=systems.pop("teacher")),
        lambda: systems.pop("upper"),
        lambda: replace_weights(project / "outside"),
        lambda: replace_text(project / "limits.py", "30", "5"),
    ]
    rng = random.Random(os.getenv("SIMULFLOW_SEED", "1"))
    rng.shuffle(edits)
    run_workflow(project, config)
    for index, apply_edit in enumerate(edits):
        apply_edit()
        if index == 3:
            run_workflow(project, config)

    # Interrupt the run of another config, and go back to `config`. Ctrl-C signals the process
    # group, so this run has real child processes.
    with start_workflow(
        project, config | {"vocabulary": {"size": 650}}, python=sys.executable
    ) as process:
        read_until(process, "(Rule: vocabulary)")
        time.sleep(rng.uniform(0, 2))
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
    assert process.returncode
    run_workflow(project, config)
    assert plan_jobs(project, config) == set()

    fresh_project = shutil.copytree(
        project, tmp_path / "fresh", ignore=shutil.ignore_patterns("results", ".snakemake")
    )
    # The second server has another hash seed, so a result that depends on set order differs.
    run_workflow(
        fresh_project, config, python=get_forking_python("second-server", TRAINING_MODULES)
    )
    assert Model.load(project / "results/tiny/models/teacher")  # Its system has been renamed.
    invoke_cli("prune", "results/tiny", "--yes", cwd=project)
    assert plan_jobs(project, config) == set()
    actual, expected = (
        read_results(directory / "results/tiny") for directory in (project, fresh_project)
    )
    assert sorted(actual) == sorted(expected)
    assert [name for name in actual if actual[name] != expected[name]] == []
    student = next(row for row in actual["scores.tsv"] if row["system"] == "student")
    assert student["seeds"] == "2" and "bleu_sd" in student


def test_edit_of_user_code_reruns_only_jobs_that_use_it(project):
    config = CONFIG | {"metrics": ["my.py:count_characters"]}
    user_system = {"policy": "my.py:truncate", "network": "my.py:Net", "training": {"steps": 2}}
    config["systems"] = CONFIG["systems"] | {"mine": user_system}
    run_workflow(project, config)
    results_directory = project / "results/tiny"
    scores = {
        row["system"]: float(row["count_characters"])
        for row in read_tsv(results_directory / "scores.tsv")
        if row["setting"] == "default"
    }
    for system in ("teacher", "mine"):
        traces = read_traces(results_directory / f"traces/{system}/test/default.jsonl")
        assert scores[system] == pytest.approx(fmean(len(t.final) for t in traces), abs=1e-3)
    assert scores["teacher"] > 0

    decoding_jobs = {f"{rule}:mine" for rule in ("try_settings", "tune", "stream", "score")}
    for file, old, new, expected in (
        ("limits.py", "30", "31", decoding_jobs),
        ("my.py", "+ 0", "+ 1", {"score:mine", "score:teacher"}),
        ("gru_network.py", "inputs + ", "inputs - ", decoding_jobs | {"train:mine"}),
    ):
        replace_text(project / file, old, new)
        assert plan_jobs(project, config) == expected | {"report"}
        replace_text(project / file, new, old)
    replace_text(project / "my.py", "upper", "lower")
    assert plan_jobs(project, config) == set()


def test_config_without_corpora_only_evaluates(project):
    systems = {
        "old": TEACHER | {"folder": "outside"},
        "upper": {"callable": "my.py:convert_to_upper"},
    }
    config = {key: CONFIG[key] for key in ("source", "target", "tests")} | {"systems": systems}
    result = run_workflow(project, config, name="scores")
    rules = {job.partition(":")[0] for job in parse_jobs(result)}
    assert rules == {"tune", "tune_outside", "stream", "score", "report"}
    rows = read_tsv(project / "results/scores/scores.tsv")
    assert {row["system"] for row in rows} == {"old", "upper"}

    write_lines(project / "suffix.txt", "?")
    stale_jobs = {"report", "stream:upper", "score:upper"}
    for name in ("copy", "scores"):  # The first finds the stale result in the other's cache.
        assert parse_jobs(run_workflow(project, config, name=name)) <= stale_jobs
        traces = (project / f"results/{name}/traces/upper/test/default.jsonl").open()
        assert all(json.loads(line)["outputs"][-1].endswith("?") for line in traces)
    assert plan_jobs(project, config, name="scores") == set()

    write_lines(project / "outside/notes.txt", "Any file of the folder counts.")
    assert "tune:old" in plan_jobs(project, config, name="scores")


def test_model_that_config_names_as_input_is_not_overwritten(project):
    model_directory = project / "results/tiny/models/teacher"
    expected = {path.name: path.read_bytes() for path in model_directory.iterdir()}
    system = TEACHER | {"folder": str(model_directory)}
    message = run_workflow(project, CONFIG | {"systems": {"teacher": system}}, ok=False).err
    assert "systems.teacher.folder names" in message and "archive/models/teacher/" in message
    run_workflow(project, CONFIG | {"systems": {"successor": system}})
    assert "models/teacher " not in invoke_cli("prune", "results/tiny", "--yes", cwd=project).out
    assert {path.name: path.read_bytes() for path in model_directory.iterdir()} == expected


def test_concurrent_runs_share_cache_and_lock_their_directories(project):
    configs = {
        name: CONFIG | {"training": CONFIG["training"] | {"seed": seed}}
        for name, seed in (("tiny", 2), ("other", 3))
    }
    with start_workflow(project, configs["tiny"]) as first:
        read_until(first, "rule train:")
        first.send_signal(signal.SIGTSTP)  # It keeps its lock until SIGCONT.
        try:
            assert "lock" in run_workflow(project, configs["tiny"], ok=False).err
            second = start_workflow(project, configs["other"], "other")
        finally:
            first.send_signal(signal.SIGCONT)
        message = first.communicate()[1] + second.communicate()[1]
    assert first.returncode == second.returncode == 0, message
    assert was_reused(project, "vocabulary", "other") and not was_reused(
        project, "train/teacher", "other"
    )

    (archived_directory,) = project.glob("results/tiny/archive/models/teacher/*")
    comparison = filecmp.dircmp(archived_directory, project / "outside", shallow=False)
    assert comparison.same_files == comparison.right_list

    # The first seed is still in the cache.
    assert parse_jobs(run_workflow(project, CONFIG)) == {"report"}
    weights = [
        project / name / "model.safetensors" for name in ("outside", "results/tiny/models/teacher")
    ]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_config_cannot_overwrite_results_of_another(project):
    for name in ("exp1/config.yaml", "b/tiny.yaml"):
        (project / name).parent.mkdir()
        write_lines(project / name, yaml.safe_dump(CONFIG | {"description": "another"}))
    assert "results/exp1/report.html" in fork_cli("run", "exp1/config.yaml", "-n", cwd=project).out
    message = fork_cli("run", "b/tiny.yaml", cwd=project, ok=False).err
    assert "results/tiny holds the results of config/tiny.yaml" in message


def test_results_without_snakemake_metadata_are_revalidated(project):
    shutil.rmtree(project / ".snakemake")
    config = CONFIG | {"budget": {"laal": 99}}
    assert "tune:teacher" in parse_jobs(run_workflow(project, config))
    assert was_reused(project, "train/teacher")
    assert plan_jobs(project, config) == set()

    (project / "results/tiny/models/teacher/tuning.json").unlink()  # As Ctrl-C leaves it.
    assert "tune:teacher" in plan_jobs(project, config)


def test_forced_job_and_corrupt_cache_entry_are_not_reused(project):
    target = "results/tiny/sets/dev.parquet"
    content = (project / target).read_bytes()
    run_workflow(project, CONFIG, target, "--force")
    assert not was_reused(project, "read_test_set/dev")
    (project / target).write_bytes(b"edited in place, and so in the cache too")
    (project / target).unlink()
    run_workflow(project, CONFIG, target)
    assert (project / target).read_bytes() == content
