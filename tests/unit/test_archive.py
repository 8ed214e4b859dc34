"""Weights and checkpoints survive replacement, renaming and upgrades until they are pruned."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from simulflow import SimulflowError
from simulflow.base.files import write_json, write_text
from simulflow.commands.project import prune
from simulflow.experiment.resuming import adopt_checkpoints
from simulflow.models.settings import Architecture
from simulflow.training import loop
from simulflow.training.checkpoints import lock_checkpoint_directory
from simulflow.training.settings import TrainingSettings
from simulflow.workflow.archive import archive_models, archive_report
from simulflow.workflow.manifest import ManifestStore
from simulflow.workflow.protection import find_named_results, refuse_overwriting_inputs
from tests.support.files import write_lines

EXPERIMENT_DIRECTORY = Path("results/t")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finish_job(*names, content="weights"):
    """Write a job's outputs and its manifest."""
    outputs, manifests = (
        [EXPERIMENT_DIRECTORY / name for name in names],
        ManifestStore(EXPERIMENT_DIRECTORY),
    )
    for output in outputs:
        write_text(output, content)
    manifests.write_manifest(
        manifests.get_manifest_path(outputs[-1]), [], outputs, EXPERIMENT_DIRECTORY / "logs/job.log"
    )


def save_model(name, content="weights"):
    finish_job(f"{name}/model.json", f"{name}/model.safetensors", content=content)


def read_weights(pattern):
    return sorted(
        path.read_text() for path in EXPERIMENT_DIRECTORY.glob(f"{pattern}/model.safetensors")
    )


def test_replaced_model_stays_under_its_name():
    for content in ("first", "first", "second"):
        save_model("models/a", content)
        archive_models(EXPERIMENT_DIRECTORY)
    shutil.rmtree(EXPERIMENT_DIRECTORY / "models")
    assert read_weights("archive/models/a/*") == ["first", "second"]


def test_archived_report_survives_failed_report_job():
    for content in ("first", "second"):
        write_text(EXPERIMENT_DIRECTORY / "scores.tsv", content)
        archive_report(EXPERIMENT_DIRECTORY)
    (EXPERIMENT_DIRECTORY / "scores.tsv").unlink()
    archive_report(EXPERIMENT_DIRECTORY)
    assert (EXPERIMENT_DIRECTORY / "archive/report/scores.tsv").read_text() == "second"


def test_equal_weights_are_stored_once():
    for name in ("models/a", "networks/a"):
        save_model(name)
    archive_models(EXPERIMENT_DIRECTORY)
    first, second = EXPERIMENT_DIRECTORY.glob("archive/*/a/*/model.safetensors")
    assert first.samefile(second)


def test_cleanup_keeps_models_checkpoints_and_named_inputs():
    save_model("networks/a")
    write_text(checkpoint := EXPERIMENT_DIRECTORY / "checkpoints/a/key-1.safetensors", "state")
    finish_job("traces/a.jsonl")
    finish_job("traces/b.jsonl")
    Path("link").symlink_to(EXPERIMENT_DIRECTORY / "traces/a.jsonl")
    ManifestStore(EXPERIMENT_DIRECTORY).prune_stale_outputs(
        [], find_named_results({"traces": ["link"]}, Path("results"))
    )
    assert read_weights("networks/a") and checkpoint.exists()
    assert [path.name for path in EXPERIMENT_DIRECTORY.glob("traces/*")] == ["a.jsonl"]


@pytest.mark.parametrize("name", ["results/t/models/a", "{cwd}/results/t/models/a/", "~/linked"])
def test_job_may_not_overwrite_input_by_any_name(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_model("models/a")
    archive_models(EXPERIMENT_DIRECTORY)
    Path("linked").mkdir()
    Path("linked/model.json").symlink_to(tmp_path / EXPERIMENT_DIRECTORY / "models/a/model.json")
    inputs = find_named_results({"b": {"folder": name.format(cwd=tmp_path)}}, Path("results"))
    refuse_overwriting_inputs(
        [EXPERIMENT_DIRECTORY / "models/ab/model.json"], inputs, EXPERIMENT_DIRECTORY
    )
    with pytest.raises(SimulflowError, match=r"b\.folder names .* results/t/archive/models/a/"):
        refuse_overwriting_inputs(
            [EXPERIMENT_DIRECTORY / "models/a/model.json"], inputs, EXPERIMENT_DIRECTORY
        )


def test_prune_lists_first_and_deletes_only_unused_weights(capsys):
    for name in ("networks/kept", "models/removed", "models/input"):
        save_model(name, f"old {name}")
    archive_models(EXPERIMENT_DIRECTORY)
    save_model("networks/kept", "new")
    archive_models(EXPERIMENT_DIRECTORY)
    for name in ("kept", "interrupted", "removed"):
        write_text(EXPERIMENT_DIRECTORY / f"checkpoints/{name}/key-1.safetensors", "state")
    for content in ("new", "replaced"):
        for index in "01":
            write_text(EXPERIMENT_DIRECTORY / f".cache/trained-{content}/{index}", content)
    write_json(EXPERIMENT_DIRECTORY / ".owner.json", {"systems": ["kept", "interrupted"]})
    write_json(Path("results/other/.owner.json"), {"inputs": ["t/models/input"]})

    files = sorted(EXPERIMENT_DIRECTORY.rglob("*"))
    prune(EXPERIMENT_DIRECTORY)
    assert "results/t/models/removed " in capsys.readouterr().out
    assert sorted(EXPERIMENT_DIRECTORY.rglob("*")) == files
    prune(EXPERIMENT_DIRECTORY, ["removed"], yes=True)
    assert "old networks/kept" in read_weights("**") and not read_weights("**/removed/**")
    prune(EXPERIMENT_DIRECTORY, yes=True)
    assert read_weights("**") == ["new", "new", "old models/input"]
    assert [path.name for path in EXPERIMENT_DIRECTORY.glob("checkpoints/*")] == ["interrupted"]
    assert [path.name for path in EXPERIMENT_DIRECTORY.glob(".cache/*")] == ["trained-new"]


@pytest.fixture
def run():
    files = write_lines(Path("pieces"), "pieces"), (write_lines(Path("examples"), "examples"),)
    Path("old").mkdir()
    return loop.TrainingRun(
        "levt", Architecture(), TrainingSettings(steps=10), *files, None, Path(), Path("old")
    )


def save_checkpoint(run, step, revision=""):
    adopt_checkpoints(run, revision)
    write_lines(run.checkpoint_directory / f"{run.key}-{step:09}.safetensors", "state")


def find_resumed_steps(run, revision=""):
    """The steps of the checkpoints that the training loop would find."""
    run.checkpoint_directory.mkdir(exist_ok=True)
    adopt_checkpoints(run, revision, [Path("old")])
    return sorted(int(path.stem[-9:]) for path in run.checkpoint_directory.glob(f"{run.key}-*"))


def upgrade_package(monkeypatch, version):
    monkeypatch.setattr(loop, "compute_fingerprint", lambda *_: version)


@pytest.mark.parametrize("directory", ["old", "renamed"])
def test_interrupted_training_resumes_after_upgrade_and_finished_one_restarts(
    run, monkeypatch, directory
):
    save_checkpoint(run, 4)
    upgrade_package(monkeypatch, "second")
    run = replace(run, checkpoint_directory=Path(directory))
    assert find_resumed_steps(replace(run, settings=TrainingSettings(steps=10, seed=2))) == []
    assert find_resumed_steps(run) == [4]
    save_checkpoint(run, 10)
    upgrade_package(monkeypatch, "third")
    assert find_resumed_steps(run) == []
    assert len(list(Path(directory).glob("*.safetensors"))) == 2


def test_library_upgrade_restarts_only_finished_training(run):
    save_checkpoint(run, 4, "torch 1")
    assert find_resumed_steps(run, "torch 2") == [4]
    save_checkpoint(run, 10, "torch 2")
    assert find_resumed_steps(run, "torch 2") == [4, 10]
    assert find_resumed_steps(run, "torch 3") == []


def test_running_trainer_keeps_its_checkpoints(run):
    save_checkpoint(run, 4)
    with lock_checkpoint_directory(run.checkpoint_directory):
        assert find_resumed_steps(replace(run, checkpoint_directory=Path("renamed"))) == []


def test_checkpoint_of_release_0_3_0_resumes(run):
    write_lines(Path("old/55f43269785c97a4-000000004.safetensors"), "state")  # Its key for `run`.
    assert find_resumed_steps(replace(run, checkpoint_directory=Path("renamed"))) == [4]
