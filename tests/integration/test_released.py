"""What earlier releases stored still opens, and gives the same outputs; see released/make.py."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import simulflow
from tests.support.cli import invoke_cli
from tests.support.paths import REPOSITORY_ROOT

RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests/released"
OUTPUTS = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(RELEASED_DIRECTORY.glob("*/*.json"))
}
MODELS = [
    (version, name) for version, outputs in OUTPUTS.items() for name in outputs["translations"]
]
IMAGE_MODELS = ("image-global", "pictured")
SCORES = ("bleu", "chrf", "al", "laal", "dal", "ap", "ne", "ncne", "ncne_rev", "sentences")
SIMULEVAL_SCORES = ("bleu", "al", "laal", "dal", "ap")
STREAM_VERSIONS = [version for version in OUTPUTS if version != "0.1.0"]
for_each_release = pytest.mark.parametrize("version", OUTPUTS)


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    for version in OUTPUTS:
        with tarfile.open(RELEASED_DIRECTORY / version / "files.tar.xz") as archive:
            archive.extractall(directory / version, filter="data")
    return directory


@pytest.fixture
def stored_outputs(extracted_directory, version, monkeypatch):
    """Change into the directory of the release's files, and return its recorded outputs."""
    monkeypatch.chdir(extracted_directory / version)
    return OUTPUTS[version]


def read_lines(name):
    return Path(name).read_text().splitlines()


@pytest.mark.parametrize(("version", "name"), MODELS)
def test_model_translations_are_unchanged(stored_outputs, name):
    images = np.load("test.npy") if name in IMAGE_MODELS else None
    traces = simulflow.load(f"models/{name}", runtime="torch").generate_traces(
        read_lines("test.de"), images=images
    )
    assert [" ".join(trace.final.split()[:12]) for trace in traces] == stored_outputs[
        "translations"
    ][name]


@pytest.mark.parametrize(("version", "name"), [row for row in MODELS if row[1] != "fairseq"])
def test_model_loads_with_its_tuned_settings(stored_outputs, name):
    tuned_settings = json.loads(Path(f"models/{name}/model.json").read_text())["decoding"]
    sources, images = (
        read_lines("test.de")[:3],
        np.load("test.npy")[:3] if name in IMAGE_MODELS else None,
    )
    stored, explicit = (
        simulflow.load(f"models/{name}", runtime="torch", **settings).generate_traces(
            sources, images=images
        )
        for settings in ({}, tuned_settings)
    )
    assert [list(trace.outputs) for trace in stored] == [list(t.outputs) for t in explicit]


@pytest.mark.slow
@for_each_release
def test_translate_command_runs_model_in_fast_runtime(stored_outputs):
    result = invoke_cli("translate", "models/fretna", stdin=Path("test.de").read_text())
    assert result.out.splitlines() == stored_outputs["translations"]["fretna"]


@pytest.mark.parametrize("version", STREAM_VERSIONS)
def test_unsegmented_output_and_stream_scores_are_unchanged(stored_outputs):
    text = " ".join(read_lines("test.de"))
    result = invoke_cli("translate", "models/fretna", "--unsegmented", stdin=text)
    assert result.out.splitlines() == stored_outputs["unsegmented"]
    set_options = "--sources", "test.de", "--references", "test.en"
    scores = json.loads(
        invoke_cli("score", "stream.jsonl", "--lang", "en", *set_options, "--json").out
    )
    for name in SCORES:
        assert scores[name] == pytest.approx(stored_outputs["stream_score"][name]), name


@pytest.mark.parametrize(
    ("version", "trace_file", "names"),
    [
        *((version, "default.jsonl", SCORES) for version in OUTPUTS),
        *(
            (version, "default.simuleval/instances.log", SIMULEVAL_SCORES)
            for version in STREAM_VERSIONS
        ),
    ],
)
def test_trace_scores_are_unchanged(stored_outputs, trace_file, names):
    scores = json.loads(
        invoke_cli("score", f"traces/fretna/test/{trace_file}", "--lang", "en", "--json").out
    )
    for name in names:
        assert scores[name] == pytest.approx(stored_outputs["score"][name]), name


@for_each_release
def test_checkpoint_restores_saved_weights(stored_outputs):
    import torch

    from simulflow.models.build import build_network
    from simulflow.models.model import Model
    from simulflow.training.checkpoints import CheckpointStore
    from simulflow.training.optimiser import Optimiser
    from simulflow.training.settings import TrainingSettings

    model, (path,) = Model.load(Path("models/fretna")), Path("checkpoints/fretna").iterdir()
    network = build_network(model.kind, model.architecture, model.vocabulary.size)
    optimiser = Optimiser(network, TrainingSettings(), torch.float32)
    assert CheckpointStore(path.parent, path.name.partition("-")[0]).restore(optimiser).step == 500
    for name, weight in optimiser.get_weights().items():
        assert np.array_equal(weight.numpy(), model.weights[name]), name


@for_each_release
def test_style_model_output_is_unchanged(stored_outputs, version, monkeypatch):
    from simulflow.style import anchors
    from simulflow.style.rewriter import rewrite_lines

    # The stored rule turns "wants to" into "will", which the guard on modality refuses.
    result = invoke_cli("style", "apply", "style.json", stdin=Path("test.en").read_text())
    assert result.out.splitlines() == read_lines("test.en")
    monkeypatch.setattr(anchors, "list_qualifiers", lambda _: [])
    actual = list(rewrite_lines(Path("style.json"), iter(read_lines("test.en")), 1000, 1, 1.0))
    # The first release had no guard, and its rules could drop a negation.
    expected = [line.replace(" now.", " without delay.") for line in stored_outputs["style"]]
    assert actual == expected != read_lines("test.en")


@for_each_release
def test_saved_aligner_links_are_unchanged(stored_outputs, tmp_path):
    invoke_cli("align", "test.txt", "--load", "aligner.safetensors", "-o", tmp_path / "links")
    assert read_lines(tmp_path / "links") == stored_outputs["links"]


@for_each_release
def test_phrase_and_paraphrase_tables_open(stored_outputs, tmp_path):
    from simulflow.paraphrase.lookup import ParaphraseTable

    assert (
        invoke_cli("lookup", "paraphrases/target.parquet", "dog").out.splitlines()
        == stored_outputs["lookup"]
    )
    for name in ("paraphrases.parquet", "paraphrases/patterns.parquet"):
        for row in pq.read_table(name).to_pylist()[:5]:
            assert row["paraphrase"] in ParaphraseTable(name).get_top_paraphrases(
                row["phrase"], 100
            )
    invoke_cli("paraphrases", "phrases.parquet", "-o", tmp_path / "new.parquet")
    columns = ["phrase", "paraphrase", "probability"]
    actual, expected = (
        pq.read_table(p, columns=columns) for p in (tmp_path / "new.parquet", "paraphrases.parquet")
    )
    assert len(actual) and actual.equals(expected)


@for_each_release
def test_clean_tables_are_read_as_corpora(stored_outputs):
    from simulflow.corpus.reader import build_pair_columns, read_rows
    from simulflow.corpus.settings import Layout

    for path in map(Path, ("cleaned/clean.parquet", "corpus/main/clean.parquet")):
        stored = pq.read_table(path).to_pylist()
        rows = [
            list(cells)
            for _, cells in read_rows([path], build_pair_columns(["de", "en"]), Layout())
        ]
        assert rows == [[row["source"], row["target"]] for row in stored] and len(rows) > 20
