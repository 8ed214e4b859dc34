"""One experiment with every stage: its results, and the jobs that each kind of change reruns."""

import copy
import filecmp
import functools
import http.server
import json
import os
import shutil
import threading
import zipfile

import pyarrow.parquet as pq
import pytest
import yaml

from simulflow.base.files import compute_sha256
from simulflow.workflow.project import ROOT
from tests.support.cli import fork_cli, invoke_cli
from tests.support.files import read_tsv, write_lines
from tests.support.projects import (
    build_tiny_config,
    create_project,
    parse_jobs,
    plan_jobs,
    run_workflow,
)

CONFIG = build_tiny_config(
    description="<script>alert(1)</script>",
    pivots={"fr": {"source": "my data/pivot.fr", "target": "my data/pivot.en"}},
    style={"file": "my data/style.tsv"},
    distillation={"beam": 1},
    systems={
        "reta": {"restyled": True, "sweep": {"bias": [0.2]}},
        "fretna": {"teacher": "reta", "augment": 0.5, "sweep": {"confidence": [0.2, 0.5]}},
    },
)


def name_jobs(rules, *wildcards):
    """The job of each rule in the space-separated `rules` for each wildcard value."""
    return {f"{rule}:{wildcard}" for rule in rules.split() for wildcard in wildcards}


# Each set has the jobs of a stage and all jobs downstream of it.
REALIGN = "gather_rewritten train_aligner apply_aligner finish_realigning examples"
REPORT = {"report"}
STREAM = name_jobs("stream score", "reta", "fretna") | REPORT
TUNE = STREAM | name_jobs("tune", "reta", "fretna")
STUDENT = name_jobs("train try_settings tune stream score", "fretna") | REPORT
AUGMENT = (
    STUDENT | {"augment:distilled-reta"} | name_jobs(REALIGN, "distilled-reta+paraphrased-0.5")
)
DISTIL = AUGMENT | {"distil:reta"} | name_jobs(REALIGN, "distilled-reta")
TRAIN = DISTIL | name_jobs("train try_settings tune stream score", "reta")
PREPARE = {"vocabulary", "segmenter", "examples:main+style"}
STYLE = TRAIN | {"learn_style", "restyle:main"} | name_jobs(REALIGN, "main+style")
STYLE_DATA = STYLE | {"read_style"}
PIVOT = STYLE | {"credits"} | name_jobs("paraphrases", "target", "source", "patterns")
PHRASES = PIVOT | name_jobs("extract_phrases phrase_table", "main", "pivot-fr")
ALIGN = (
    PHRASES
    | {"vocabulary", "segmenter"}
    | name_jobs("train_aligner apply_aligner finish_cleaning", "main", "pivot-fr")
)
SELECT = ALIGN | name_jobs("select_pairs", "main", "pivot-fr")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = create_project(tmp_path_factory.mktemp("flow") / "team's run 1", 9000)
    for side in ("de", "en"):
        file = directory / f"my data/train.{side}"
        file.write_text(f"<script>alert(2)</script> {side * 9}\n{file.read_text()}")
    run_workflow(directory, CONFIG)
    return directory


def change_config(path, value):
    """A copy of CONFIG with `value` at the dotted `path`."""
    config = section = copy.deepcopy(CONFIG)
    *parents, key = path.split(".")
    for name in parents:
        section = section.setdefault(name, {})
    section[key] = value
    return config


def test_run_writes_scores_traces_models_and_report(project):
    results = project / "results/tiny"
    header = (
        "system setting test_set reference bleu chrf al laal dal ap ne ncne ncne_rev ms_per_update"
    )
    rows = read_tsv(results / "scores.tsv")
    assert list(rows[0])[:14] == header.split()
    (row,) = [row for row in rows if (row["system"], row["setting"]) == ("fretna", "default")]
    rescored = json.loads(
        invoke_cli(
            "score", results / "traces/fretna/test/default.jsonl", "--lang", "en", "--json"
        ).out
    )
    assert all(
        float(row[name]) == pytest.approx(rescored[name], abs=1e-4) for name in header.split()[4:]
    )
    assert rescored["bleu"] > 30
    model_copy = shutil.copytree(results / "models/fretna", project / "elsewhere")
    traces = [json.loads(line) for line in (results / "traces/fretna/test/default.jsonl").open()]
    translated = invoke_cli(
        "translate", model_copy, stdin=(project / "my data/test.de").read_bytes()
    ).out
    assert translated.splitlines() == [trace["outputs"][-1] for trace in traces]
    report_html = (results / "report.html").read_text()
    assert (
        report_html.count("<svg") == 7
        and "&lt;script&gt;alert(1)" in report_html
        and "&lt;script&gt;alert(2)" in report_html
    )
    assert "<script>alert" not in report_html and 'src="' not in report_html
    assert all(
        text in report_html for text in ("% changed and", "i believe", "<td>train<td", "steps: 120")
    )
    assert (results / "traces/fretna/test/default.simuleval/instances.log").exists()


def test_rewritten_corpora_are_realigned_and_exclude_test_sentences(project):
    held_out = set((project / "my data/test.en").read_text().splitlines())
    for text in ("main", "main+style", "distilled-reta"):
        rows = pq.read_table(project / f"results/tiny/corpus/{text}/clean.parquet").to_pylist()
        assert not held_out & {row["target"] for row in rows}
        assert all(max(row["links"][1::2], default=0) < len(row["target_tokens"]) for row in rows)
        assert any("I think" in row["target"] for row in rows) == (text != "main")


# By dotted path: a new value, and the jobs that it reruns.
CONFIG_CHANGES = {
    "description": ("other", REPORT),
    "evaluation.curve_points": (0, STREAM),
    "budget.laal": (9, TUNE),
    "systems.fretna.sweep": ({"mask": [1]}, STUDENT - {"train:fretna"}),
    "systems.fretna.training": ({"seed": 2}, STUDENT),
    "systems.levt": (
        {"network": "fretna"},
        name_jobs("try_settings tune stream score", "levt") | REPORT,
    ),
    "systems.fretna.seeds": (
        2,
        name_jobs("train try_settings tune stream score", "fretna-seed2") | REPORT,
    ),
    "systems.waitk": (
        {},
        name_jobs("train try_settings tune stream score", "waitk") | {"examples:main"} | REPORT,
    ),
    "tests.more": (CONFIG["dev"], STREAM | {"read_test_set"}),
    "dev.condition": (
        "raw",
        TUNE | name_jobs("try_settings", "reta", "fretna") | {"read_test_set"},
    ),
    "distillation.beam": (2, DISTIL),
    "training.steps": (121, TRAIN),
    "model.feed_forward": (32, TRAIN),
    "vocabulary.size": (600, TRAIN | {"vocabulary", "examples:main+style"}),
    "style.lines": ([1, 200], STYLE_DATA),
    "paraphrases.max_short": (3, PIVOT),
    "ratings": ({"file": "my data/style.tsv"}, STYLE | {"paraphrases:target", "credits"}),
    "phrases.max_length": (3, PHRASES),
    "alignment.max_tokens": (99, ALIGN),
    "cleaning.max_ratio": (2, SELECT),
    "corpora.talks.tokenised": (
        True,
        SELECT - {job for job in SELECT if job.endswith("pivot-fr")}
        | name_jobs("read_corpus score_pairs", "main"),
    ),
    "pivots.fr.lines": (
        [1, 99],
        STYLE
        | {job for job in SELECT if job.endswith("pivot-fr")}
        | {"credits"}
        | name_jobs("read_corpus score_pairs", "pivot-fr")
        | name_jobs("paraphrases", "target", "patterns"),
    ),
    "evaluation.baseline": ("fretna", REPORT),
    "evaluation.speaking_rate": (99, TUNE | name_jobs("try_settings", "reta", "fretna")),
    "systems.fretna.source_order": (
        True,
        {job.replace("distilled", "streamed") for job in DISTIL},
    ),
    "systems.fretna.brevity": (0.9, STUDENT - {"train:fretna"}),
    "style.transcripts": (
        {"file": "my data/style.tsv"},
        STYLE_DATA
        | {"round_trip", "examples:main"}
        | name_jobs("train", "round-trip-out", "round-trip-back"),
    ),
    "systems.fretna.noise": (
        0.5,
        STUDENT | name_jobs("examples", "distilled-reta", "distilled-reta+paraphrased-0.5"),
    ),
    "resources.threads": (5, set()),
    "resources.checkpoint_minutes": (1, set()),
}


@pytest.mark.parametrize("path", CONFIG_CHANGES)
def test_changed_setting_reruns_exactly_its_jobs(project, path):
    value, expected = CONFIG_CHANGES[path]
    assert plan_jobs(project, change_config(path, value)) == expected


def test_style_is_retuned_for_distilled_corpus_if_dev_has_interpretation(project):
    config = change_config("systems.fretna.restyled", True)
    assert "retune_style:reta" not in plan_jobs(project, config)
    config["dev"]["references"] = {"interpretation": config["dev"].pop("target")}
    config["style"]["source_order"] = True
    assert {"retune_style:reta", "restyle:streamed-reta"} <= plan_jobs(project, config)
    config["name"] = "retuned"
    run_workflow(project, config, "results/retuned/style/distilled-reta.json")


@pytest.mark.parametrize("path", ["tests.more", "dev.condition"])
def test_changed_test_set_does_not_mask_other_changes(project, path):
    config = change_config(path, CONFIG_CHANGES[path][0])
    config["training"]["steps"] += 1
    assert plan_jobs(project, config) == TRAIN | CONFIG_CHANGES[path][1]


def test_reruns_depend_on_content_and_not_on_mtime_or_cores(project):
    file = project / "my data/style.tsv"
    for path in (project / "my data").iterdir():
        path.touch()
    assert plan_jobs(project, CONFIG, "--cores", 1) == set()
    content, file_status = file.read_bytes(), file.stat()
    file.write_bytes(content.replace(b"I think", b"I thonk"))
    os.utime(file, ns=(file_status.st_atime_ns, file_status.st_mtime_ns))
    assert plan_jobs(project, CONFIG) == STYLE_DATA
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("file", "line", "expected"),
    [
        ("src/simulflow/style/learning.py", "import os  # a comment\nUNUSED = 1", set()),
        ("src/simulflow/streaming/policies/waitk.py", "WaitKSettings = WaitKSettings", set()),
        ("src/simulflow/style/tuning.py", "print", STYLE),
        ("src/simulflow/training/__init__.py", "print", TRAIN | PREPARE),
        (
            "src/simulflow/metrics/latency.py",
            "print",
            TUNE | name_jobs("try_settings", "reta", "fretna"),
        ),
        ("src/simulflow/report/assets/report.js", "<p>", REPORT),
        ("workflow/scripts/distil.py", "print()", DISTIL),
    ],
)
def test_changed_code_reruns_only_jobs_that_use_it(project, tmp_path, file, line, expected):
    for name in ("src", "workflow"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignore, copy_function=shutil.copy)
    with (tmp_path / file).open("a") as source:
        source.write(line + "\n")
    assert plan_jobs(project, CONFIG, env={"PYTHONPATH": str(tmp_path / "src")}) == expected


@pytest.mark.parametrize(
    ("library", "expected"),
    [("sacrebleu", TUNE | name_jobs("try_settings", "reta", "fretna")), ("rich", set())],
)
def test_upgraded_library_reruns_jobs_that_use_it(project, tmp_path, library, expected):
    (tmp_path / f"{library}-99.dist-info").mkdir()
    write_lines(tmp_path / f"{library}-99.dist-info/METADATA", f"Name: {library}", "Version: 99")
    python_path = os.pathsep.join([str(tmp_path), str(ROOT / "src")])
    assert plan_jobs(project, CONFIG, env={"PYTHONPATH": python_path}) == expected


def test_new_test_set_that_overlaps_corpus_reruns_filtering(project):
    training_lines = {"source": "my data/train.de", "target": "my data/train.en", "lines": [1, 20]}
    assert {"select_pairs:main", "train:reta"} <= plan_jobs(
        project, change_config("tests.seen", training_lines)
    )


def test_missing_input_file_is_reported(project):
    config = change_config("corpora.talks.source", "my data/trian.de")
    assert "trian.de, which does not exist" in run_workflow(project, config, "-n", ok=False).err


def test_paraphrase_tables_are_built_only_if_used(project):
    plain_config = build_tiny_config()
    assert not any("phrase" in job for job in plan_jobs(project, plain_config, name="plain"))
    assert "credits" in plan_jobs(project, plain_config | {"paraphrases": True}, name="plain")
    styled_jobs = plan_jobs(project, plain_config | {"style": CONFIG["style"]}, name="plain")
    assert "paraphrases:target" in styled_jobs and not styled_jobs & {
        "credits",
        "paraphrases:patterns",
    }


def test_copied_config_reuses_unaffected_jobs(project):
    result = run_workflow(project, change_config("systems.fretna.brevity", 0.85), name="copy")
    assert parse_jobs(result) == STUDENT - {"train:fretna"}
    source = (project / "my data/test.de").read_bytes()
    brief_words, full_words = (
        invoke_cli(
            "translate", project / "results/copy/models/fretna", *options, stdin=source
        ).out.split()
        for options in ([], ["--set", "brevity=1"])
    )
    assert len(brief_words) / len(full_words) == pytest.approx(0.85, abs=0.03)
    restored, original = (project / f"results/{name}/models/reta" for name in ("copy", "tiny"))
    assert not filecmp.dircmp(restored, original).diff_files
    assert not (restored / "model.safetensors").samefile(original / "model.safetensors")
    assert plan_jobs(project, CONFIG) == set()


@pytest.fixture
def server_url(project):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project / "my data")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_module_with_shards_and_downloads_gives_same_results(project, server_url, tmp_path):
    config = change_config("resources.shards", 2) | {"name": "hosted"}
    config["corpora"]["talks"] = {
        side: {
            "url": f"{server_url}/train.{code}",
            "sha256": compute_sha256(project / f"my data/train.{code}"),
        }
        for side, code in (("source", "de"), ("target", "en"))
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"translation": config}, sort_keys=False))
    write_lines(
        tmp_path / "Snakefile",
        'configfile: "config.yaml"',
        f"module mt:\n    snakefile: {str(project / 'Snakefile')!r}\n    config: "
        "config['translation']",
        "use rule * from mt exclude all as mt_*",
        "rule mine:\n    default_target: True\n    input: rules.mt_report.output.table",
    )
    fork_cli("run", "--cores", 2, cwd=tmp_path, env={"SIMULFLOW_DATA": str(project)})
    expected, actual = project / "results/tiny", tmp_path / "results/hosted"
    for name in (
        "corpus/main/clean",
        "corpus/distilled-reta/clean",
        "paraphrases/phrases/main",
        "paraphrases/target",
        "paraphrases/patterns",
    ):
        assert pq.read_table(expected / f"{name}.parquet") == pq.read_table(
            actual / f"{name}.parquet"
        ), name
    untimed_scores = [
        [
            row | {key: 0 for key in row if "ms_per_update" in key or "_ca" in key}
            for row in read_tsv(results / "scores.tsv")
        ]
        for results in (expected, actual)
    ]
    assert untimed_scores[0] == untimed_scores[1]


def test_download_with_wrong_checksum_is_deleted(project, server_url):
    config = change_config("dev.source", {"url": f"{server_url}/dev.de", "sha256": "a" * 64})
    message = run_workflow(
        project, config, "results/other/sets/dev.parquet", name="other", ok=False
    ).err
    assert "the config expects aaaa" in message and not list(
        project.glob("resources/downloads/*/*")
    )


def test_tables_are_exported_on_request(project):
    names = "results/tiny/paraphrases/target.ppdb", "results/tiny/paraphrases/phrases/main.moses"
    run_workflow(project, CONFIG, *names)
    ppdb, moses = ((project / name).read_text() for name in names)
    assert "[X] ||| accord ||| agreement ||| " in ppdb and "\nbericht ||| report ||| " in moses


def test_unknown_config_key_is_rejected(project):
    assert (
        "unknown key 'training.setps'"
        in run_workflow(project, change_config("training.setps", 1), name="other", ok=False).err
    )


def test_config_accepts_bom_and_crlf_and_rejects_malformed_yaml(project):
    text = yaml.safe_dump(CONFIG, sort_keys=False)
    dry_run = "run", "config/tiny.yaml", "--dry-run"
    (project / "config/tiny.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "Nothing to be done" in fork_cli(*dry_run, cwd=project).out
    (project / "config/tiny.yaml").write_text("tests: {}\n" + text)
    assert "'tests' is given twice" in fork_cli(*dry_run, cwd=project, ok=False).err
    for content, cause in ((b"a: b\n\tc: d", "not YAML"), (b"a: b\nc: \xe9", "not UTF-8")):
        (project / "config/tiny.yaml").write_bytes(content)
        assert f"tiny.yaml, line 2: {cause}" in fork_cli(*dry_run, cwd=project, ok=False).err


def test_snakemake_report_includes_experiment_report(project):
    run_workflow(project, CONFIG, "--report", "all.zip")
    names = zipfile.ZipFile(project / "all.zip").namelist()
    assert any("/data/raw/" in name and name.endswith("/report.html") for name in names)


def test_init_overwrites_nothing(project):
    assert "nothing was written" in invoke_cli("init", project, ok=False).err


def test_europarl_requests_gpus_and_demo_does_not(tmp_path):
    invoke_cli("init", tmp_path)
    demo, europarl = (
        fork_cli(
            "run",
            "--dry-run",
            "--profile",
            "slurm",
            "--configfile",
            f"config/{name}.yaml",
            cwd=tmp_path,
        ).out
        for name in ("config", "europarl")
    )
    assert "rule train:" in demo and " gpu=" not in demo
    assert (
        europarl.count(" gpu=4") == 2
        and europarl.count(" nodes=1") == europarl.count("slurm_partition=gpu") == 2 + 16
    )
