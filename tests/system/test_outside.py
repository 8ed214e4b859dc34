import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import simulflow
from simulflow.streaming.rescoring import Rescorers
from tests.support.files import read_tsv, write_lines
from tests.support.projects import build_tiny_config, create_project, plan_jobs, run_workflow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return create_project(tmp_path_factory.mktemp("outside"), 600)


def sum_coverage(model_directory, sources, weight):
    """Sum the dictionary re-scorer's scores of the translations that its `weight` selects."""
    translator = simulflow.load(model_directory, beam=4, dictionary=weight)
    rescorers, encode = Rescorers(translator.backend), translator.backend.tokeniser.encode
    return sum(
        rescorers.score_hypotheses(encode(source.split()), [encode(target.split())])[0, -1]
        for source, target in zip(sources, translator.translate_lines(sources), strict=True)
    )


def test_workflow_compares_every_type_of_system_and_test_set(project):
    data_directory = project / "my data"
    sources, references = (
        (data_directory / f"test.{code}").read_text().splitlines() for code in ("de", "en")
    )
    write_lines(project / "mine.py", "def translate(prefix):", "    return prefix")
    traces = [
        {"source": source, "outputs": ["Well"] * (len(source.split()) - 1) + [reference]}
        for source, reference in zip(sources, references, strict=True)
    ]
    write_lines(project / "theirs.jsonl", *map(json.dumps, traces))
    for name in ("train", "test"):
        line_count = len((data_directory / f"{name}.de").read_text().splitlines())
        np.save(
            project / f"{name}.npy",
            np.random.default_rng(0).normal(size=(line_count, 8))
            * (np.arange(line_count) % 2)[:, None],
        )
    config = build_tiny_config(evaluation={"curve_points": 2, "baseline": "copy"}, budget={})
    config["training"]["steps"] = 60
    config["corpora"]["talks"]["images"] = "train.npy"
    test = config["tests"]["test"]
    config["tests"] = {
        "test": test | {"images": "test.npy"},
        "talk": test | {"condition": "stream", "lines": [1, 20]},
    }
    adaptation_set = {"source": "my data/dev.de", "target": "my data/dev.en", "lines": [1, 60]}
    config["systems"] = {
        "copy": {"callable": "mine.py:translate", "sweep": {"mask": [0, 1]}},
        "theirs": {"traces": {"test": "theirs.jsonl"}, "sweep": {"mask": [0, 1]}},
        "image-threads": {"rescore": True, "noise": 0.5},
        "adapted": {
            "policy": "reta",
            "start_from": "image-threads",
            "adapt": adaptation_set,
            "model": {"family": "lstm"},
            "sweep": {"whole": [1]},
        },
    }
    run_workflow(project, config)
    results = project / "results/tiny"
    rows = {
        (row["system"], row["setting"], row["test_set"]): row
        for row in read_tsv(results / "scores.tsv")
    }
    recorded, masked = (rows["theirs", setting, "test"] for setting in ("default", "mask=1"))
    assert float(recorded["bleu"]) == float(masked["bleu"]) == 100
    assert float(recorded["ne"]) > 0 == float(masked["ne"]) and recorded["ms_per_update"] == ""
    assert ("theirs", "default", "talk") not in rows
    assert "seg:soft" in rows["copy", "default", "talk"]["latency_signature"]
    assert rows["image-threads", "default", "test+shuffled"]["sentences"] == "50"
    comparisons = {
        (row["kind"], row["system"], row["test_set"], row["metric"]): row
        for row in read_tsv(results / "comparisons.tsv")
    }
    assert float(comparisons["gain", "theirs", "test", "bleu"]["low"]) > 90
    assert float(comparisons["photo", "copy", "test+photos", "bleu"]["p"]) == 1
    assert 0 < pq.read_metadata(results / "sets/without/adapted.parquet").num_rows <= 40
    assert "50 of 100 lines have no photo" in (results / "report.html").read_text()
    rescored_model = results / "models/image-threads"
    assert sum_coverage(rescored_model, sources, 1000) > sum_coverage(
        rescored_model, sources, -1000
    )

    assert plan_jobs(project, config) == set()
    write_lines(project / "mine.py", "def translate(prefix):", "    return prefix.lower()")
    assert plan_jobs(project, config) == {
        "report",
        *(f"{rule}:copy" for rule in ("try_settings", "tune_outside", "stream", "score")),
    }
    config["systems"] = {
        "again": {
            "policy": "reta",
            "folder": "results/tiny/models/adapted",
            "sweep": {"whole": [1]},
        }
    }
    config["evaluation"] = {}
    run_workflow(project, config, "results/tiny/scores/again/test.json")
    row = json.loads((results / "scores/again/test.json").read_text())["rows"][0]
    assert row["bleu"] == pytest.approx(float(rows["adapted", "default", "test"]["bleu"]), abs=1e-3)
