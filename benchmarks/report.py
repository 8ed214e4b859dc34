"""A report on 10,000 sentences and 20 settings: its size, and the time to open it in Chromium."""

import argparse
import json
import shutil
import tempfile
import time
from itertools import islice
from pathlib import Path

from common import DATA_DIRECTORY
from playwright.sync_api import sync_playwright

import simulflow
from simulflow.experiment.evaluated import EvaluationSet
from simulflow.experiment.evaluation import score_test_set
from simulflow.metrics.settings import ScoringSettings
from simulflow.report.page import ReportSubject, StageOutputs, write_results
from simulflow.text.lines import read_lines
from simulflow.text.normalise import normalise_text

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="a fretna model of Multi30k")
parser.add_argument("--sentences", type=int, default=10_000)
arguments = parser.parse_args()
sources, references = (
    list(
        map(
            normalise_text,
            islice(read_lines(DATA_DIRECTORY / f"multi30k/train.{code}.gz"), arguments.sentences),
        )
    )
    for code in ("de", "en")
)
with tempfile.TemporaryDirectory() as name:
    directory, systems = Path(name), []
    test = EvaluationSet("test", sources, {"translation": references}, [None] * len(sources))
    for threshold in (0.3, 0.5, 0.7, 0.9):
        systems.append(system := f"above-{threshold}")
        with (directory / "stream").open("w") as file:
            for confidence in (0.5, 0.1, 0.3, 0.7, 0.9):
                setting = "default" if confidence == 0.5 else f"confidence={confidence}"
                translator = simulflow.load(
                    arguments.model, confidence=confidence, revise_above=threshold
                )
                for trace in translator.generate_traces(sources):
                    print(json.dumps(["", setting, setting, trace.to_record()]), file=file)
        output_paths = (
            directory / "traces" / system / "test",
            directory / "scores" / system / "test.json",
        )
        score_test_set([directory / "stream"], test, ScoringSettings("en"), None, *output_paths)
    start_time, report_path = time.perf_counter(), directory / "report.html"
    runs, tests = {system: [system] for system in systems}, {system: ["test"] for system in systems}
    experiment = ReportSubject("large", "", ["de", "en"], False, {}, systems[0], runs, tests)
    write_results(experiment, ScoringSettings("en"), StageOutputs(), directory)
    seconds = time.perf_counter() - start_time
    print(f"written in {seconds:.1f} s: {report_path.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start_time = time.perf_counter()
        page.goto(report_path.as_uri())
        page.wait_for_selector("#replay-runs .run:visible")
        runs = page.locator("#replay-runs .run").count()
        print(
            f"open, with {runs} settings in the replay, in {time.perf_counter() - start_time:.2f} s"
        )
