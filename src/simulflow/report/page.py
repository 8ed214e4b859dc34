"""Writes an experiment's score tables and its self-contained report.html.

The template escapes all text, and its content security policy allows one script, by its hash.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from simulflow.base.files import read_json, write_atomically, write_text
from simulflow.experiment import comparisons
from simulflow.experiment.results import read_rows
from simulflow.experiment.tuning import format_settings
from simulflow.metrics.settings import Budget, ScoringSettings
from simulflow.metrics.significance import SIGNIFICANCE_LEVEL
from simulflow.report import plots, provenance, replay, summaries
from simulflow.report.conclusions import describe_results
from simulflow.report.panel import Panel, build_panels
from simulflow.report.table import LEADING_COLUMNS, write_tsv
from simulflow.style.rewriter import Rewriter
from simulflow.text.languages import get_text_direction

ASSETS_DIRECTORY = Path(__file__).parent / "assets"


@dataclass(frozen=True)
class ReportSubject:
    """The experiment that a report describes."""

    name: str
    description: str
    languages: Sequence[str]
    synthetic: bool
    config: dict[str, Any]
    baseline: str
    runs: Mapping[str, Sequence[str]]  # From a system to its run for each seed.
    tests: Mapping[str, Sequence[str]]  # From a system to its test sets.
    budget: Budget = field(default_factory=dict)


@dataclass(frozen=True)
class StageOutputs:
    """The output files of the stages before scoring. `tuning` and `histories` are keyed by run."""

    tuning: Mapping[str, Path] = field(default_factory=dict)
    histories: Mapping[str, Path] = field(default_factory=dict)
    cleaning: Sequence[tuple[str, Path]] = ()  # Pairs of source language and statistics file.
    paraphrases: Mapping[str, Path] = field(default_factory=dict)
    style: Sequence[Path] = ()
    restyled: Sequence[Path] = ()
    images: Sequence[Path] = ()
    interpreted: Sequence[Path] = ()  # The test sets that have a style profile.


def write_results(
    experiment: ReportSubject,
    scoring: ScoringSettings,
    stages: StageOutputs,
    results_directory: Path,
) -> None:
    """Write scores.tsv, comparisons.tsv, report.html and exports/ to `results_directory`.

    The input is read from its subdirectories scores/, traces/ and logs/.
    """
    metrics = scoring.metrics
    rows = read_rows(results_directory, experiment.runs, experiment.tests, metrics)
    has_seeds = any(len(row.results) > 1 for row in rows)
    paired_tests = list(comparisons.compare_systems(rows, experiment.baseline, metrics))
    system_budgets = {run: read_json(path)["budget"] for run, path in stages.tuning.items()}
    panels = list(build_panels(rows, paired_tests, metrics, experiment.budget, system_budgets))
    misses = {
        (row.key, row.setting): ",".join(panel.get_budget_misses(row))
        for panel in panels
        for row in panel.rows
    }
    records = [
        row.to_columns(metrics, has_seeds) | {"budget_misses": misses[row.key, row.setting]}
        for row in rows
    ]
    columns = dict.fromkeys([*LEADING_COLUMNS, *records[0]])
    write_tsv(records, columns, results_directory / "scores.tsv")
    records = [record for comparison in paired_tests for record in comparison.to_rows()]
    write_tsv(records, comparisons.COMPARISON_COLUMNS, results_directory / "comparisons.tsv")
    _write_page(experiment, panels, stages, results_directory)


def _write_page(
    experiment: ReportSubject, panels: list[Panel], stages: StageOutputs, results_directory: Path
) -> None:
    histories = {run: read_json(path)["history"] for run, path in stages.histories.items()}
    training_plots = {
        f"training-{field}": plots.plot_learning_curves(histories, experiment.runs, field)
        for field in ("bleu", "loss")
        if histories
    }
    figures = dict(training_plots)
    files: dict[str, bytes] = {}
    for panel in panels:
        figures |= panel.figures
        files |= panel.tables
    for stem, plot in figures.items():
        files |= {f"{stem}.svg": plot.svg, f"{stem}.pdf": plot.pdf}
    for name, content in files.items():
        with write_atomically(results_directory / "exports" / name) as temporary_path:
            temporary_path.write_bytes(content)

    style = next(map(Rewriter.load, stages.style), None)
    script = _read_assets("edits.js", "report.js", "replay.js", "ranking.js")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS_DIRECTORY), autoescape=True
    )
    environment.filters["direction"] = get_text_direction
    page = environment.get_template("report.html.jinja").render(
        experiment=experiment,
        config=provenance.format_config(experiment.config),
        css=_read_assets("base.css", "style.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        format_settings=format_settings,
        has_seeds=any(len(runs) > 1 for runs in experiment.runs.values()),
        verdict=list(describe_results(panels)),
        panels=panels,
        exports={name: base64.b64encode(content).decode() for name, content in files.items()},
        significance_level=SIGNIFICANCE_LEVEL,
        replay=replay.pack_replay(
            [row for panel in panels for row in panel.rows], results_directory / "traces"
        ),
        training_plots=training_plots,
        tuning={name: read_json(path) for name, path in stages.tuning.items()},
        cleaning={
            name: (language, statistics)
            for language, path in stages.cleaning
            for name, statistics in read_json(path)["corpora"].items()
        },
        images={
            name: statistics
            for path in stages.images
            for name, statistics in read_json(path)["sets"].items()
        },
        paraphrases={
            title: summaries.sample_best_paraphrases(path)
            for title, path in stages.paraphrases.items()
        },
        style=style,
        profiles=summaries.compute_style_profiles(stages.interpreted, style),
        restyled=summaries.summarise_restyling(stages.restyled),
        stage_times=provenance.read_stage_times(results_directory / "logs"),
        versions=provenance.get_versions(),
    )
    write_text(results_directory / "report.html", page)


def _read_assets(*names: str) -> str:
    return "".join((ASSETS_DIRECTORY / name).read_text("utf-8") for name in names)
