"""Paired differences between tuned systems, within one experiment and between two."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from simulflow.base.progress import log
from simulflow.base.tables import read_table
from simulflow.errors import require
from simulflow.experiment.results import (
    PHOTOS_SUFFIX,
    SHUFFLED_SUFFIX,
    RunResult,
    ScoreKey,
    ScoreRow,
    compute_text_digest,
    read_rows,
)
from simulflow.metrics.builtin import METRICS
from simulflow.metrics.metric import Metric, Signature
from simulflow.metrics.settings import resolve_metric
from simulflow.metrics.significance import (
    Difference,
    Metrics,
    estimate_differences,
    estimate_scores,
)
from simulflow.metrics.user import get_column_name
from simulflow.text.lines import read_lines

COMPARISON_COLUMNS = ("kind", *ScoreKey._fields, "against", "metric", *Difference._fields)
_SIGNATURE_VERSIONS = re.compile(r"\|(version|simulflow|counts):[^|]*")


class Comparison(NamedTuple):
    """The differences between one tuned row and another, by metric.

    `kind` says what `against` names: the baseline system for `gain`, the set's first reference for
    `gap`, and the set with shuffled photos for `photo`.
    """

    kind: str
    key: ScoreKey
    against: str
    differences: dict[str, Difference]

    def to_rows(self) -> Iterator[dict[str, Any]]:
        for name, gain in self.differences.items():
            values = self.kind, *self.key, self.against, name, *gain
            yield dict(zip(COMPARISON_COLUMNS, values, strict=True))


def compare_systems(
    rows: Sequence[ScoreRow], baseline: str, metrics: Metrics
) -> Iterator[Comparison]:
    """Timed metrics are left out, because two jobs do not run under the same machine load."""
    tuned_rows = {row.key: row for row in rows if row.is_tuned}
    untimed_metrics = {name: metric for name, metric in metrics.items() if not metric.is_timed}
    quality_metrics = {
        name: metric for name, metric in untimed_metrics.items() if metric.better == "higher"
    }
    for key, row in tuned_rows.items():
        first_reference = next(
            other.reference for other in tuned_rows if other.test_set == key.test_set
        )
        shuffled_set = key.test_set.replace(PHOTOS_SUFFIX, SHUFFLED_SUFFIX)
        for kind, against, other, compared_metrics in (
            ("gain", baseline, key._replace(system=baseline), untimed_metrics),
            ("gap", first_reference, key._replace(reference=first_reference), quality_metrics),
            ("photo", shuffled_set, key._replace(test_set=shuffled_set), untimed_metrics),
        ):
            if other != key and other in tuned_rows:
                has_same_runs = other.system == key.system
                differences = estimate_differences(
                    row.statistics, tuned_rows[other].statistics, compared_metrics, has_same_runs
                )
                yield Comparison(kind, key, against, differences)


class ScoreChange(NamedTuple):
    """One score of a system in experiment A and in experiment B. `gain` is B minus A."""

    key: ScoreKey
    metric: str
    a: float
    b: float
    gain: Difference

    def to_columns(self) -> dict[str, Any]:
        values = {"metric": self.metric, "a": self.a, "b": self.b}
        return self.key._asdict() | values | self.gain._asdict()


def compare_experiments(a: Path, b: Path, user_metrics: Sequence[str] = ()) -> list[ScoreChange]:
    """Compare the tuned scores that the results directories `a` and `b` have in common.

    A test set whose text differs, or a score whose signature differs, is skipped with a warning.
    """
    known_metrics = METRICS | {get_column_name(name): resolve_metric(name) for name in user_metrics}
    before, after = _read_tuned_rows(a), _read_tuned_rows(b)
    shared_keys = [key for key in before if key in after]
    require(shared_keys, f"{a} and {b} have no system with the same test set and reference")
    changes, warnings = list[ScoreChange](), list[str]()
    for key in shared_keys:
        old, new = (next(iter(rows[key].results.values())) for rows in (before, after))
        if (old.text or _recompute_text_digest(a, old)) != (
            new.text or _recompute_text_digest(b, new)
        ):
            warnings.append(f"skipped {key.test_set}, {key.reference}: its text differs")
            continue
        metrics = _select_comparable_metrics(old, new, known_metrics, warnings)
        statistics = before[key].statistics, after[key].statistics
        values = [estimate_scores(runs_statistics, metrics) for runs_statistics in statistics]
        for name, gain in estimate_differences(statistics[1], statistics[0], metrics).items():
            changes.append(
                ScoreChange(key, name, values[0][name].value, values[1][name].value, gain)
            )
    for warning in dict.fromkeys(warnings):
        log.warning(warning)
    require(changes, f"{a} and {b} were not scored on the same text")
    return changes


def _read_tuned_rows(experiment_directory: Path) -> dict[ScoreKey, ScoreRow]:
    """Read the systems that scores.tsv lists, since `scores/` may also contain stale ones."""
    scores_path = experiment_directory / "scores.tsv"
    require(
        scores_path.is_file(),
        f"{experiment_directory} is not a finished experiment: it has no scores.tsv",
    )
    runs, tests = dict[str, list[str]](), dict[str, list[str]]()
    for line in csv.DictReader(read_lines(scores_path), delimiter="\t"):
        system, test = line.get("system"), line.get("test_set")
        if system and test:
            runs[system] = (line.get("runs") or system).split(",")
            if "+" not in test and test not in tests.setdefault(system, []):
                tests[system].append(test)
    return {
        row.key: row for row in read_rows(experiment_directory, runs, tests, {}) if row.is_tuned
    }


def _recompute_text_digest(experiment_directory: Path, result: RunResult) -> str:
    """The digest for a result of release 0.2.0, which stored none."""
    texts = read_table(
        experiment_directory / "sets" / f"{result.test_set.partition('+')[0]}.parquet"
    ).to_pydict()
    return compute_text_digest(texts["source"], [texts.get(result.reference, [])])


def _select_comparable_metrics(
    old: RunResult, new: RunResult, known_metrics: Metrics, warnings: list[str]
) -> Metrics:
    """Return the metrics on which `old` and `new` can be compared, and append to `warnings`.

    A user's metric must be in `known_metrics`, unless it is a plain ratio of its statistics.
    """
    metrics = {}
    for name in dict.fromkeys([*known_metrics, *old.statistics]):
        if name not in old.statistics or name not in new.statistics:
            continue
        if name in known_metrics:
            metric = known_metrics[name]
        elif name in old.ratios and name in new.ratios:
            metric = Metric(lambda _: [], signature=Signature(name, str))
        else:
            warnings.append(f"skipped {name}: name its file with --metric")
            continue
        signature_name = metric.signature.name if metric.signature else ""
        a, b = (
            _SIGNATURE_VERSIONS.sub("", r.summary.signatures.get(signature_name, ""))
            for r in (old, new)
        )
        if a != b:
            warnings.append(f"skipped {signature_name} on {old.test_set}: A has {a}, and B has {b}")
        elif not metric.is_timed:
            metrics[name] = metric
    return metrics
