"""Builds an experiment's results directory from given traces, without training or Snakemake."""

import json
from contextlib import nullcontext
from unittest import mock

from simulflow.experiment.evaluated import EvaluationSet
from simulflow.experiment.evaluation import score_test_set
from simulflow.metrics.settings import ScoringSettings
from simulflow.report.page import ReportSubject, StageOutputs, write_results
from simulflow.report.panel import Panel
from simulflow.traces.trace import Trace
from tests.support.files import write_lines

MARKUP = "</script><script>window.ran=1</script><img/src=x/onerror=window.ran=1>"


def build_results(
    directory,
    runs,
    scoring=None,
    extra_references=None,
    budget=None,
    source_language="de",
    with_plots=False,
    **stage_outputs,
):
    """Score `runs`, write the tables and the report, and return `directory`.

    `runs[system][run][setting]` is a list of traces, and the first system is the baseline. Plots
    take most of the time, so they are skipped unless `with_plots` is set.
    """
    scoring = scoring or ScoringSettings("en")
    directory.mkdir(exist_ok=True)
    for run, settings in (item for system_runs in runs.values() for item in system_runs.items()):
        lines = [
            json.dumps(["", setting, setting, trace.to_record()])
            for setting, traces in settings.items()
            for trace in traces
        ]
        sources = [trace.source for trace in settings["default"]]
        references = {"translation": [trace.reference for trace in settings["default"]]}
        references |= extra_references or {}
        test_set = EvaluationSet("test", sources, references, [None] * len(sources))
        paths = directory / "traces" / run / "test", directory / "scores" / run / "test.json"
        score_test_set([write_lines(directory / "stream", *lines)], test_set, scoring, None, *paths)
    subject = ReportSubject(
        "trial",
        MARKUP,
        [source_language, "en"],
        False,
        {"file": "https://me:secret@example.test/a.tsv?token=secret", "description": MARKUP},
        next(iter(runs)),
        {system: list(system_runs) for system, system_runs in runs.items()},
        {system: ["test"] for system in runs},
        budget or {},
    )
    with nullcontext() if with_plots else mock.patch.object(Panel, "figures", {}):
        write_results(subject, scoring, StageOutputs(**stage_outputs), directory)
    return directory


def build_run(error_count):
    """Return a run of 20 sentences, whose first `error_count` are late and lose their number."""
    traces = []
    for index in range(20):
        reference = f"we meet at {index} today"
        outputs = ["", "we meet at noon today"] if index < error_count else ["we", reference]
        traces.append(Trace(f"um {index}", outputs, reference))
    return {"default": traces}


def build_two_system_runs():
    """Return two systems with two settings and 230 sentences. Sentence 150 contains `MARKUP`."""

    def build_trace(system, setting, index):
        reference = f"the cat {index} sat down here"
        final = reference if system == "good_one" else f"a dog {index} sat down here"
        if index == 150:
            return Trace(f"die {MARKUP} 150", ["the", f"the {MARKUP} ran off", final], reference)
        second_output = "the" if setting == "default" else ""
        return Trace(f"die Katze {index}", ["the", second_output, final], reference)

    def build_settings(system):
        return {
            setting: [build_trace(system, setting, index) for index in range(230)]
            for setting in ("default", "mask=1")
        }

    return {system: {system: build_settings(system)} for system in ("plain", "good_one")}
