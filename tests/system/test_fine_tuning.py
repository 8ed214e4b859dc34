"""Pretrained models as teachers and starting points in the workflow."""

import json

import pytest

import simulflow
from simulflow.models.model import Model
from simulflow.models.pretrained.reference import REFERENCE_FILENAME
from tests.support.files import read_tsv, write_lines
from tests.support.projects import build_tiny_config, create_project, plan_jobs, run_workflow
from tests.support.tiny_pretrained import save_tiny_model

pytestmark = pytest.mark.slow


def test_any_system_can_be_a_teacher_and_any_directory_a_start(tmp_path, trained_models):
    project = create_project(tmp_path, 200)
    save_tiny_model("T5", project / "t5")
    write_lines(project / "mine.py", "def translate(prefix):", "    return prefix.upper()")
    config = build_tiny_config(budget={}, evaluation={"curve_points": 0})
    config["training"]["steps"] = 5
    for entry in (config["dev"], config["tests"]["test"]):
        entry["lines"] = [1, 4]
    sweep = {"sweep": {"mask": [1]}}
    config["systems"] = {
        "upper": {"callable": "mine.py:translate", **sweep},
        "tuned": {"start_from": "t5", "noise": 0.5, "training": {"lora": 2}, **sweep},
        "reta": {"teacher": "upper", "start_from": str(trained_models["reta"]), **sweep},
        "fretna": {"teacher": "tuned", **sweep},
    }
    config["distillation"] = {"beam": 1}
    run_workflow(project, config)
    results = project / "results/tiny"
    assert {row["system"] for row in read_tsv(results / "scores.tsv")} == set(config["systems"])
    pinned = json.loads((results / "models/tuned" / REFERENCE_FILENAME).read_text())
    assert pinned["name"] == str(project / "t5") and len(pinned["revision"]) == 64
    assert simulflow.load(results / "models/tuned").decoding.policy.name == "edit"
    vocabularies = (
        Model.load(item).vocabulary for item in (trained_models["reta"], results / "models/reta")
    )
    assert len({item.digest for item in vocabularies}) == 1
    assert Model.load(results / "models/fretna").architecture.width == 32
    write_lines(project / "t5" / "notes.txt", "edited")
    planned_jobs = plan_jobs(project, config)
    assert {"train:tuned", "train:fretna"} <= planned_jobs and "train:reta" not in planned_jobs
