"""Translation of text without sentence boundaries, such as a recogniser's output."""

import json
import select
import shutil
import subprocess
import tracemalloc
from dataclasses import replace

import pytest

import simulflow
from simulflow.corpus.casing import build_recaser, find_most_frequent_spellings
from simulflow.metrics.scores import score_sentences
from simulflow.metrics.streams import resegment_stream
from simulflow.models.model import Model
from simulflow.models.segmenter import Segmenter
from simulflow.models.settings import SEGMENTER_FILENAME
from simulflow.text.asr_format import format_as_asr_output, map_asr_token_indices
from simulflow.text.normalise import build_corpus_normaliser
from simulflow.traces.trace import Trace
from tests.support.cli import invoke_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.files import write_lines
from tests.support.forking import get_forking_python

SOURCES, TARGETS, _ = zip(*generate_reordering_pairs(60, 3), strict=True)
WORDS = " ".join(SOURCES).split()


@pytest.fixture(scope="module")
def model_directory(trained_models, tmp_path_factory):
    """A model that has learned that its sentences end in a verb."""
    directory = shutil.copytree(
        trained_models["fretna"], tmp_path_factory.mktemp("speech") / "model"
    )
    segmenter = Segmenter.train(
        [[source.split() for source, *_ in generate_reordering_pairs(2000, 0)]]
    )
    replace(Model.load(directory), extras={SEGMENTER_FILENAME: vars(segmenter)}).save(directory)
    return directory


def test_asr_format_drops_case_and_punctuation():
    text = "„Ja“, sagt Frau O'Neill – 3,5 % der EU-Bürger."
    assert format_as_asr_output(text) == "ja sagt frau o'neill 3,5 % der eu-bürger"
    assert map_asr_token_indices("A, b!") == {0: 0, 2: 1}
    assert format_as_asr_output("你好，世界。") == "你好世界"


def test_recaser_restores_case():
    recase = build_recaser(
        find_most_frequent_spellings(["Die EU hat eine Regierung und die Zeitung."])
    )
    assert recase("die eu hat eine meinung . und nun") == "Die EU hat eine meinung . Und nun"
    assert recase("eine lieferung") == "Eine Lieferung"
    assert (
        build_corpus_normaliser("en", True, "NFC")("the union &apos; s aim .") == "the union's aim."
    )


@pytest.mark.slow
def test_unsegmented_stream_commits_each_sentence(model_directory):
    stream, finished = simulflow.load(model_directory).stream(unsegmented=True), []
    for word in WORDS:
        assert len(stream.push(word).split()) < 12
        finished += stream.finished
    assert stream.push("", last=True) == ""
    expected = [trace.final for trace in simulflow.load(model_directory).generate_traces(SOURCES)]
    assert finished + stream.finished == expected


@pytest.mark.slow
def test_stream_memory_is_bounded(model_directory):
    stream, sizes = simulflow.load(model_directory).stream(unsegmented=True), []
    tracemalloc.start()
    for _ in range(20):
        list(map(stream.push, WORDS))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[5] < 10_000


@pytest.mark.slow
def test_stream_without_segmenter_splits_at_punctuation(trained_models):
    traces = simulflow.load(trained_models["reta"]).generate_unsegmented_traces(
        ["eins", "sieht.", "zwei", "hört."]
    )
    assert [(t.source, t.stream_offset) for t in traces] == [
        ("eins sieht. zwei", 0),
        ("zwei hört.", 2),
    ]


@pytest.mark.slow
def test_command_prints_sentence_before_input_line_ends(model_directory):
    command = [
        get_forking_python(),
        "-m",
        "simulflow",
        "translate",
        model_directory,
        "--unsegmented",
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(f"\ufeff{SOURCES[0]}\r\n{SOURCES[1]} ".encode())
        assert select.select([process.stdout], [], [], 120)[0]
        assert process.stdout.readline().decode() == TARGETS[0] + "\n"
        assert process.communicate()[0].decode() == TARGETS[1] + "\n"


@pytest.mark.slow
def test_stream_is_scored_after_resegmentation(model_directory, tmp_path):
    sources, references = (
        write_lines(tmp_path / "de", *SOURCES),
        write_lines(tmp_path / "en", *TARGETS),
    )
    scores = []
    for name, options in (("a", []), ("b", ["--unsegmented"])):
        invoke_cli(
            "translate",
            model_directory,
            "--trace",
            tmp_path / name,
            *options,
            stdin=sources.read_text(),
        )
        command = "score", tmp_path / name, "--lang", "en", "--references", references
        result = invoke_cli(*command, "--sources", sources, "--json")
        scores.append(json.loads(result.out))
    assert not result.err and "needs --sources" in invoke_cli(*command, ok=False).err
    assert scores[1]["bleu"] == scores[0]["bleu"] > 90
    assert scores[0]["laal"] <= scores[1]["laal"] < scores[0]["laal"] + 2
    assert "seg:soft" in scores[1]["latency_signature"]


def test_stream_laal_is_relative_to_sentence_start():
    outputs = ["", "a", "a b", "a b c", "a b c d"]
    traces = [Trace("1 2 3 4 5", outputs, stream_offset=0)]
    first, blank, second = resegment_stream(traces, ["1 2", "", "3 4 5"], ["A b.", "", "c d"], "en")
    assert (first.final, first.delays, blank.final) == ("a b", [2, 3], "")
    assert (second.final, second.delays) == ("c d", [2, 3])
    assert score_sentences([first, blank, second], "en")["laal"] == pytest.approx(
        (2 + (2 + 1.5) / 2) / 2
    )
