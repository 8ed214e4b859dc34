"""The score tables, the report's static content, and `simulflow compare`."""

import json
import re
import shutil
from statistics import mean, stdev

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from simulflow import SimulflowError
from simulflow.base.files import read_json, write_json
from simulflow.experiment.comparisons import compare_experiments
from simulflow.experiment.results import read_rows
from simulflow.metrics.settings import ScoringSettings
from simulflow.report import replay
from simulflow.traces.trace import Trace
from simulflow.workflow.score_table import format_score_table
from tests.support.cli import invoke_cli
from tests.support.files import read_tsv
from tests.support.paths import REPOSITORY_ROOT
from tests.support.reports import build_results, build_run, build_two_system_runs

EXAMPLE_METRICS = REPOSITORY_ROOT / "examples/my_metrics.py"


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    return build_results(tmp_path_factory.mktemp("report"), build_two_system_runs())


@pytest.fixture(scope="module")
def multi_seed_results(tmp_path_factory):
    runs = {"one": {"one": build_run(20)}, "three": {"three": build_run(2)}}
    runs["three"] |= {"three-2": build_run(4), "three-3": build_run(9)}
    metrics = f"{EXAMPLE_METRICS}:first_word", f"{EXAMPLE_METRICS}:numbers_kept"
    return build_results(
        tmp_path_factory.mktemp("seeded"),
        runs,
        ScoringSettings("en", user_metrics=metrics),
        with_plots=True,
    )


@pytest.mark.slow
def test_tables_include_seed_statistics_and_user_metrics(multi_seed_results):
    one, three = read_tsv(multi_seed_results / "scores.tsv")
    bleu_scores = [
        read_json(multi_seed_results / f"scores/{run}/test.json")["rows"][0]["bleu"]
        for run in three["runs"].split(",")
    ]
    assert (one["seeds"], one["bleu_sd"], three["seeds"]) == ("1", "", "3")
    actual = [float(three[name]) for name in ("bleu", "bleu_sd", "numbers_kept", "first_word_sd")]
    assert actual == pytest.approx(
        [mean(bleu_scores), stdev(bleu_scores), 75, stdev([2, 4, 9]) / 20], abs=1e-3
    )
    gains = {row["metric"]: row for row in read_tsv(multi_seed_results / "comparisons.tsv")}
    assert float(gains["first_word"]["difference"]) == -0.75
    assert float(gains["numbers_kept"]["low"]) > 0
    page, table = (
        (multi_seed_results / n).read_text()
        for n in ("report.html", "exports/test-translation.tex")
    )
    assert all(text in page for text in ("Numbers kept %", "Frozen %", "DAL", "3 seeds", "sd 18.0"))
    assert re.search(r"\$75.0_{\\pm [\d.]+}\$ \(18.0\)", table) and r"first\_word" in table
    assert "Cleaning" not in page and "Paraphrases" not in page and three["meteor_para"] == ""


def test_joint_references_add_a_row(tmp_path):
    extra_references = {"other": ["we meet at noon today"] * 20}
    build_results(
        tmp_path,
        {"a": {"a": build_run(10)}},
        ScoringSettings("en", joint_references=True),
        extra_references,
    )
    bleu_scores = {
        row["reference"]: float(row["bleu"]) for row in read_tsv(tmp_path / "scores.tsv")
    }
    assert (
        bleu_scores["translation"] == bleu_scores["other"] < bleu_scores["translation+other"] == 100
    )


@pytest.mark.slow
def test_compare_reports_shared_systems(multi_seed_results, tmp_path):
    scoring = ScoringSettings(
        "en", "char", (f"{EXAMPLE_METRICS}:first_word", f"{EXAMPLE_METRICS}:numbers_kept")
    )
    build_results(
        tmp_path, {"three": {"three": build_run(0)}, "new": {"new": build_run(0)}}, scoring
    )
    result = invoke_cli("compare", multi_seed_results, tmp_path, "--json")
    changes = {row["metric"]: row for row in json.loads(result.out)}
    assert {row["system"] for row in changes.values()} == {"three"}
    assert [changes["first_word"][key] for key in ("a", "b", "difference")] == [1.25, 1, -0.25]
    assert changes["chrf"]["low"] > 0 and "bleu" not in changes and "tok:char" in result.err
    assert "skipped numbers_kept: name its file with --metric" in result.err
    output = invoke_cli(
        "compare", multi_seed_results, tmp_path, "--metric", f"{EXAMPLE_METRICS}:numbers_kept"
    ).out
    assert "75.000   100.000  +25.000" in output


@pytest.mark.slow
def test_compare_rejects_different_text_with_or_without_digest(multi_seed_results, tmp_path):
    old_results = shutil.copytree(multi_seed_results, tmp_path / "old")
    for path in old_results.glob("scores/*/test.json"):
        rows = read_json(path)["rows"]
        write_json(
            path, {"rows": [{k: v for k, v in rows[0].items() if k not in ("text", "ratios")}]}
        )
    traces = build_run(0)["default"]
    texts = {"source": [t.source for t in traces], "translation": [t.reference for t in traces]}
    (old_results / "sets").mkdir()
    pq.write_table(pa.table(texts), old_results / "sets/test.parquet")
    assert {
        change.gain.difference for change in compare_experiments(old_results, multi_seed_results)
    } == {0}
    traces[3] = Trace("gegen 3", traces[3].outputs, traces[3].reference)
    other = build_results(tmp_path / "other", {"one": {"one": {"default": traces}}})
    for directory in (old_results, multi_seed_results):
        with pytest.raises(SimulflowError, match="not scored on the same text"):
            compare_experiments(directory, other)
    assert "has no scores.tsv" in invoke_cli("compare", multi_seed_results, tmp_path, ok=False).err


def test_verdict_reports_budget_misses_and_insignificant_lead(tmp_path):
    def build_lagging_run(lag, error_indices):
        traces = []
        for index in range(40):
            reference = f"we meet at {index} today in the big hall".split()
            words = ["they", *reference[1:]] if index in error_indices else reference
            outputs = [
                " ".join(words[: max(0, read_count + 1 - lag)]) for read_count in range(1, 9)
            ]
            traces.append(
                Trace(" ".join(reference), [*outputs, " ".join(words)], " ".join(reference))
            )
        return {"default": traces}

    runs = {
        "late": build_lagging_run(9, ()),
        "first": build_lagging_run(2, {1, 2}),
        "second": build_lagging_run(2, {3, 4, 5}),
    }
    build_results(tmp_path, {name: {name: run} for name, run in runs.items()}, budget={"laal": 3})
    page = (tmp_path / "report.html").read_text()
    assert "first is the best system within the budget (LAAL 3)" in page
    assert re.search("runner-up, second, is .* which may be chance", page)
    assert "late scores 100.0 BLEU, but is past the budget with LAAL 9.00" in page
    table = (tmp_path / "exports/test-translation.tex").read_text()
    assert r"late\dag{}" in table and r"first\dag{}" not in table
    late, first = format_score_table(tmp_path / "scores.tsv").splitlines()[1:3]
    assert "misses the budget: laal" in late and "budget" not in first
    assert "No system" not in table + format_score_table(tmp_path / "scores.tsv")

    shutil.rmtree(tmp_path / "traces")
    build_results(tmp_path, {name: {name: run} for name, run in runs.items()}, budget={"laal": 1})
    table = (tmp_path / "exports/test-translation.tex").read_text()
    assert "No system is within the budget (LAAL" in table
    assert format_score_table(tmp_path / "scores.tsv").endswith("No system is within the budget.")


@pytest.mark.slow
def test_interpreted_test_set_gets_style_profile(tmp_path):
    lines = {
        "source": "um acht Uhr",
        "translation": "it is at eight",
        "interpretation": "it's eight",
    }
    for name, size in (("talks", 20), ("few", 19)):
        table = pa.table({column: [line] * size for column, line in lines.items()})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    build_results(tmp_path, {"a": {"a": build_run(0)}}, interpreted=[*tmp_path.glob("*.parquet")])
    page = (tmp_path / "report.html").read_text()
    assert 'Words per line<td class="numeric">4.00<td class="numeric">2.00<' in page
    assert "Profile of talks" in page and "Profile of few" not in page


def test_config_omits_url_credentials(results_directory):
    text = (results_directory / "report.html").read_text()
    assert "https://example.test/a.tsv" in text and "secret" not in text


def test_oversized_replay_keeps_only_tuned_settings(results_directory, monkeypatch):
    monkeypatch.setattr(replay, "MAX_PACKED_CHARACTERS", 100)
    rows = read_rows(
        results_directory, {"plain": ["plain"]}, {"plain": ["test"]}, ScoringSettings("en").metrics
    )
    (packed,) = replay.pack_replay(rows, results_directory / "traces")["sets"]
    assert len(rows) == 2 and packed["runs"] == [("plain", "default")] and packed["size"] == 230
