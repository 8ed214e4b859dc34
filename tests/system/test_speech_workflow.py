"""An experiment on sets of speech, from the config to the report."""

import json

import pytest

from tests.support.cli import invoke_cli
from tests.support.files import read_tsv, write_lines
from tests.support.projects import parse_jobs, run_workflow
from tests.support.requirements import needs_hub
from tests.support.voices import (
    SENTENCES,
    TINY_WHISPER,
    save_wav,
    synthesise_talk,
    write_speech_set,
)


@needs_hub
def test_speech_experiment_is_tuned_scored_and_reported(tmp_path, chromium_page):
    invoke_cli("init", tmp_path)
    write_speech_set(tmp_path / "dev", {"a.wav": SENTENCES[:1]})
    segments, references = write_speech_set(
        tmp_path / "test", {"b.1.wav": SENTENCES[1:3], "c.wav": SENTENCES[3:4]}
    )
    write_lines(tmp_path / "custom.py", "def uppercase(text):", "    return text.upper()")
    (tmp_path / "dev/txt/set.en").unlink()
    config = {
        "source": "en",
        "target": "en",
        "dev": {"audio": "dev", "target": "dev/txt/set.upper"},
        "tests": {"talks": {"audio": "test", "target": "test/txt/set.upper"}},
        "speech": {"recogniser": TINY_WHISPER},
        "systems": {
            "uppercase": {"callable": "custom.py:uppercase", "sweep": {"mask": [0]}},
            "direct": {"recogniser": TINY_WHISPER},
        },
        "evaluation": {"curve_points": 0},
    }
    assert (
        "milliseconds" in run_workflow(tmp_path, config | {"budget": {"yaal": 3.5}}, ok=False).err
    )
    config["budget"] = {"yaal_ca": 60_000, "ne": 0}
    run_workflow(tmp_path, config)
    results = tmp_path / "results/tiny"
    cascade_row, direct_row = read_tsv(results / "scores.tsv")
    assert (
        float(cascade_row["wer"]) < 15
        and float(cascade_row["chrf"]) > 80
        and direct_row["wer"] == ""
    )
    trials = json.loads(next(results.rglob("uppercase/tuning.json")).read_text())["trials"]
    assert {trial["settings"]["trust"] for trial in trials} == {0, 1}
    options = "--lang", "en", "--segments", segments, "--references", references, "--json"
    rescored = json.loads(
        invoke_cli("score", results / "traces/uppercase/talks/default.log", *options).out
    )
    for name in ("bleu", "yaal", "yaal_ca", "stream_laal"):
        assert rescored[name] == pytest.approx(float(cascade_row[name]), abs=1e-3)

    chromium_page.goto((results / "report.html").as_uri())
    assert "LongYAAL" in chromium_page.inner_text("#verdict")
    assert "WER" in chromium_page.inner_text(".panel")
    chromium_page.locator("#replay-runs .output").first.wait_for()
    final_text = chromium_page.locator("#replay-runs .output").first.inner_text()
    chromium_page.fill("#replay-step", "4")
    early_text = chromium_page.locator("#replay-runs .output").first.inner_text()
    assert chromium_page.inner_text("#replay-time") == "00:00:04" and 0 < len(early_text) < len(
        final_text
    )

    save_wav(tmp_path / "test/wav/c.wav", synthesise_talk(SENTENCES[4:5])[0])
    jobs = parse_jobs(run_workflow(tmp_path, config, "--dry-run"))
    assert {"recognise", "score:uppercase"} <= jobs and "tune_outside:uppercase" not in jobs
