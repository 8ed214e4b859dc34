"""Reads and writes an experiment's scores.

`scores/<run>/<test set>.json` has a row for each setting and reference, and the `.safetensors` file
next to it has their per-sentence statistics. A run is a system trained with one seed. The first run
has the system's name.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from simulflow.base.arrays import read_arrays, write_arrays
from simulflow.base.files import read_json, write_json
from simulflow.metrics.metric import MetricStatistics
from simulflow.metrics.scores import ScoreSummary
from simulflow.metrics.significance import Metrics, estimate_scores

TUNED_SETTING = "default"
# Suffixes of a test set's name for its lines with photos, and for those with shuffled photos.
PHOTOS_SUFFIX, SHUFFLED_SUFFIX = "+photos", "+shuffled"


class ScoreKey(NamedTuple):
    system: str
    test_set: str
    reference: str


@dataclass(frozen=True)
class RunResult:
    """The scores of one run with one setting. `_METADATA_FIELDS` are keys of the stored row."""

    setting: str
    test_set: str
    reference: str
    decoding: str
    summary: ScoreSummary
    statistics: MetricStatistics
    text: str = ""  # A digest of the sources and the references. Release 0.2.0 stored none.
    ratios: Sequence[str] = ()  # The user's metrics that can be recomputed without their code.


_METADATA_FIELDS = ("setting", "test_set", "reference", "decoding", "text", "ratios")


@dataclass(frozen=True)
class ScoreRow:
    """A line of scores.tsv: one setting of a system, over all its seeds."""

    key: ScoreKey
    setting: str
    summary: ScoreSummary
    results: dict[str, RunResult]  # By run.

    @property
    def is_tuned(self) -> bool:
        return self.setting == TUNED_SETTING

    @property
    def decoding(self) -> str:
        """The distinct decoding settings of the runs, which are tuned separately."""
        return " | ".join(dict.fromkeys(result.decoding for result in self.results.values()))

    @property
    def statistics(self) -> list[MetricStatistics]:
        return [result.statistics for result in self.results.values()]

    def to_columns(self, metrics: Metrics, has_seeds: bool) -> dict[str, Any]:
        system, test_set, reference = self.key
        names = {"system": system, "setting": self.setting, "test_set": test_set}
        scores = self.summary.to_columns(metrics, include_sd=has_seeds)
        columns = names | {"reference": reference} | scores
        if has_seeds:
            columns |= {"seeds": len(self.results), "runs": ",".join(self.results)}
        return columns | {"decoding": self.decoding}


def compute_text_digest(sources: Sequence[str], references: Sequence[Sequence[str]]) -> str:
    return hashlib.sha256(json.dumps([sources, *references]).encode()).hexdigest()[:16]


def write_scores(results: Sequence[RunResult], metrics: Metrics, path: Path) -> None:
    arrays, rows = {}, []
    for result in results:
        metadata = {name: getattr(result, name) for name in _METADATA_FIELDS}
        rows.append(metadata | result.summary.to_columns(metrics))
        for name, table in result.statistics.items():
            setting = "" if result.setting == TUNED_SETTING else f"/{result.setting}"
            arrays[f"{result.test_set}/{result.reference}/{name}{setting}"] = table
    write_arrays(path.with_suffix(".safetensors"), arrays)
    write_json(path, {"rows": rows})


def read_scores(path: Path) -> Iterator[RunResult]:
    statistics: dict[tuple[str, ...], MetricStatistics] = {}
    for key, table in read_arrays(path.with_suffix(".safetensors")).items():
        test_set, reference, name, *setting = key.split("/")
        row_key = test_set, reference, *(setting or [TUNED_SETTING])
        statistics.setdefault(row_key, {})[name] = table
    for row in read_json(path)["rows"]:
        row_statistics = statistics.get((row["test_set"], row["reference"], row["setting"]), {})
        metadata = {name: row[name] for name in _METADATA_FIELDS if name in row}
        yield RunResult(
            summary=ScoreSummary.from_columns(row), statistics=row_statistics, **metadata
        )


def read_rows(
    experiment_directory: Path,
    runs_by_system: Mapping[str, Sequence[str]],
    tests_by_system: Mapping[str, Sequence[str]],
    metrics: Metrics,
) -> list[ScoreRow]:
    """Read the scores of each system's runs on its test sets, and average them over the runs."""
    groups: dict[tuple[ScoreKey, str], dict[str, RunResult]] = {}
    for system, run_names in runs_by_system.items():
        for test, run in product(tests_by_system[system], run_names):
            for result in read_scores(experiment_directory / "scores" / run / f"{test}.json"):
                key = ScoreKey(system, result.test_set, result.reference)
                groups.setdefault((key, result.setting), {})[run] = result
    rows = []
    for (key, setting), results in groups.items():
        first, *others = results.values()
        summary = first.summary
        if others:
            statistics = [result.statistics for result in results.values()]
            summary = replace(summary, estimates=estimate_scores(statistics, metrics))
        rows.append(ScoreRow(key, setting, summary, results))
    return rows
