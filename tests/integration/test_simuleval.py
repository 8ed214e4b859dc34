"""Agreement with SimulEval: its agent interface, its logs and its scores."""

import csv
import io
import json
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from unittest import mock

import pytest

from tests.support.cli import invoke_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.files import write_lines
from tests.support.requirements import skip_if_missing

SOURCES, TARGETS, _ = zip(*generate_reordering_pairs(30, 7), strict=True)
METRIC_NAMES = ["BLEU", "AL", "LAAL", "AP", "DAL"]


def run_simuleval(*arguments):
    """Run SimulEval's command in this process, and return the scores that it prints."""
    skip_if_missing(find_spec("simuleval"), "simuleval")
    from simuleval import cli

    argv = ["simuleval", *map(str, arguments)]
    with mock.patch.object(sys, "argv", argv), redirect_stdout(io.StringIO()) as output:
        cli.main()
    names, values = (line.split() for line in output.getvalue().strip().splitlines()[-2:])
    return dict(zip(names, map(float, values[-len(names) :]), strict=True))


def score_file(*arguments):
    return json.loads(invoke_cli("score", *arguments, "--lang", "en", "--json").out)


def test_published_log_gets_published_scores(data_directory):
    scores = score_file(data_directory / "simuleval-log/instances.log.gz")
    published = dict(
        csv.reader((data_directory / "simuleval-log/scores.tsv").open(), delimiter="\t")
    )
    expected = {"bleu": "BLEU", "chrf": "chrF", "degeneracy": "Degeneracy Test Value"}
    for name in ("al", "laal", "ap", "dal", "yaal"):
        expected |= {name: f"{name.upper()} (CU)", f"{name}_ca": f"{name.upper()} (CA)"}
    for name, title in expected.items():
        assert scores[name] == pytest.approx(float(published[title]), abs=1e-3), name
    assert scores["degenerate"] is True and scores["ne"] is None
    assert "unit:ms" in scores["latency_signature"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "settings"), [("fretna", ["--set", "agreement=1"]), ("waitk", [])]
)
def test_simuleval_scores_of_agent_match_trace_scores(trained_models, tmp_path, policy, settings):
    source, target = write_lines(tmp_path / "de", *SOURCES), write_lines(tmp_path / "en", *TARGETS)
    simuleval_scores = run_simuleval(
        *("--agent-class", "simulflow.serving.agent.Agent", "--model", trained_models[policy]),
        *("--source", source, "--target", target),
    )
    invoke_cli(
        "translate",
        trained_models[policy],
        "--trace",
        tmp_path / "t",
        *settings,
        stdin=source.read_text(),
    )
    scores = score_file(tmp_path / "t", "--references", target)
    assert {name: scores[name.lower()] for name in [*METRIC_NAMES, "ATD"]} == pytest.approx(
        simuleval_scores, abs=1e-3
    )


@pytest.mark.slow
def test_exported_log_gets_same_scores_in_simuleval(trained_models, tmp_path):
    invoke_cli(
        "translate", trained_models["fretna"], "--trace", tmp_path / "t", stdin="\n".join(SOURCES)
    )
    options = "--references", write_lines(tmp_path / "en", *TARGETS), "--export", tmp_path / "log"
    scores, exported_scores = score_file(tmp_path / "t", *options), score_file(tmp_path / "log")
    simuleval_scores = run_simuleval("--score-only", "--output", tmp_path / "log")
    for name in METRIC_NAMES:
        assert (
            scores[name.lower()]
            == exported_scores[name.lower()]
            == pytest.approx(simuleval_scores[name], abs=1e-3)
        )
    assert (
        "already exists"
        in invoke_cli("score", tmp_path / "t", "--lang", "en", *options, ok=False).err
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit", "prediction", "reference"),
    [
        ("char", "他买了2个iPad。", "他 买了两个 iPad。"),
        ("word", "他 买了 两个 平板", "他 买了 两个 平板 电脑"),
        ("word", "er kauft zwei Tablets", "er  kauft z.\xa0B. zwei"),
    ],
)
def test_latency_unit_of_log_is_detected(tmp_path, unit, prediction, reference):
    unit_count = len(prediction if unit == "char" else prediction.split())
    delays = [min(5, 2 + index // 2) for index in range(unit_count)]
    record = {"index": 0, "prediction": prediction, "reference": reference, "delays": delays}
    record |= {
        "elapsed": [0] * unit_count,
        "source": "he bought two new tablets",
        "source_length": 5,
    }
    write_lines(tmp_path / "instances.log", json.dumps(record))
    write_lines(tmp_path / "config.yaml", "source_type: text", "target_type: text")
    scores = score_file(tmp_path)
    simuleval_scores = run_simuleval(
        "--score-only", "--output", tmp_path, "--eval-latency-unit", unit
    )
    for name in METRIC_NAMES[1:]:
        assert scores[name.lower()] == pytest.approx(simuleval_scores[name], abs=1e-3)


def test_delay_count_must_match_words_or_characters(tmp_path):
    log = write_lines(
        tmp_path / "log", '{"prediction": "ab cd", "delays": [1, 2, 2], "source_length": 2}'
    )
    assert "instance 1 has 3 delays" in invoke_cli("score", log, "--lang", "en", ok=False).err


def test_export_does_not_overwrite_input(tmp_path):
    trace = write_lines(tmp_path / "instances.log", '{"source": "a", "outputs": ["x"]}')
    before = trace.read_text()
    assert "input" in invoke_cli("score", trace, "--lang", "en", "--export", tmp_path, ok=False).err
    assert trace.read_text() == before and not (tmp_path / "config.yaml").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"delays": [1, "2"]}, "delays"),
        ({"source_length": None}, "source_length"),
        ({"elapsed": [5]}, "elapsed"),
    ],
)
def test_bad_log_error_gives_line_number(tmp_path, changes, cause):
    record = {"prediction": "a b", "delays": [1, 2], "source_length": 2}
    log = write_lines(tmp_path / "instances.log", json.dumps(record), json.dumps(record | changes))
    assert f'line 2: "{cause}"' in invoke_cli("score", log, "--lang", "en", ok=False).err
