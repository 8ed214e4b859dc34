"""Pretrained models as streaming systems, on each family and on real weights."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import pytest

import simulflow
from simulflow import SimulflowError
from simulflow.models.settings import EOS
from simulflow.runtimes.requests import Step
from simulflow.streaming.policies.pretrained import DraftVerificationSettings, edit
from simulflow.streaming.state import StreamState
from simulflow.translation.translator import Translator
from tests.support.cli import invoke_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.requirements import needs_hub
from tests.support.tiny_pretrained import (
    save_tiny_model,
    short_outputs,  # noqa: F401
)

pytestmark = pytest.mark.slow
SOURCES = [source for source, *_ in generate_reordering_pairs(4, 1)]


@pytest.fixture(scope="module")
def load_translator(tmp_path_factory, short_outputs):  # noqa: F811
    directories = {}

    def load_family(family, runtime="torch", languages=("de", "en"), **settings):
        if family not in directories:
            directories[family] = save_tiny_model(family, tmp_path_factory.mktemp(family))
        return simulflow.load(directories[family], runtime=runtime, languages=languages, **settings)

    return load_family


@pytest.mark.parametrize(
    ("erased_count", "displayed_prob", "best_prob", "is_replaced"),
    [
        (1, 0.3, 0.6, True),  # Twice as probable is enough to erase two tokens.
        (2, 0.3, 0.6, True),
        (3, 0.3, 0.6, False),
        (12, 0.07, 0.9, True),  # More than ten tokens count as ten.
        (12, 0.08, 0.9, False),
        (1, 0.001, 0.2, False),  # The best token's probability is under `bias`.
    ],
)
def test_longer_erasure_needs_higher_odds(
    load_translator, erased_count, displayed_prob, best_prob, is_replaced
):
    backend = load_translator("T5").backend
    words = [
        index
        for index, starts in enumerate(backend.tokeniser.starts_word)
        if starts and index > EOS
    ]
    replacement, *displayed = words[-13:]
    state = StreamState(backend, source=[*displayed, EOS], screen=displayed)
    error_index = len(displayed) - erased_count
    expected = [*displayed[:error_index], replacement, *displayed[error_index + 1 :], EOS]
    task = edit.function(state, DraftVerificationSettings(final_bias=0.25))
    next(task)
    request = task.send(None)
    with pytest.raises(StopIteration) as end:
        while True:
            positions = range(request.kept, request.kept + len(request.pieces))
            best = [[expected[min(index, len(displayed))]] for index in positions]
            following = [
                displayed_prob if index == error_index else best_prob for index in positions
            ]
            request = task.send(Step(None, best, [[best_prob]] * len(best), following))
    assert end.value.value == (expected[:-1] if is_replaced else displayed)


@pytest.mark.parametrize("family", ["T5", "MBart50", "chat"])
def test_every_policy_continues_from_committed_words(load_translator, family):
    backend = load_translator(family, "fast").backend
    for settings in (
        {"agreement": 2, "confidence": 0},
        {"policy": "reta", "beam": 3, "agreement": 1, "confidence": 0},
        {"policy": "waitk", "k": 2},
        {"policy": "alignatt", "frames": 1},
    ):
        traces = list(Translator.from_backend(backend, **settings).generate_traces(SOURCES[:2]))
        assert any(trace.final for trace in traces), settings
        for before, after in (pair for trace in traces for pair in pairwise(trace.outputs)):
            assert after.split()[: len(before.split())] == before.split(), settings
    masked, unmasked = (
        next(
            Translator.from_backend(backend, bias=0, **settings).generate_traces(SOURCES[:1])
        ).final
        for settings in ({"dynamic_mask": 1}, {})
    )
    assert masked == unmasked


def test_a_decoder_only_model_reads_the_unchanged_prompt_once(load_translator):
    backend, widths = load_translator("chat").backend, []
    embedding = backend.runtime.decoder.network.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].shape[1]))
    backend = replace(backend, is_in_vocabulary=None)
    stream, vocabulary = (
        Translator.from_backend(backend, confidence=1, patience=99).stream(),
        backend.tokeniser,
    )
    for word in ("eins", "zwei", "drei"):
        stream.push(word)
    first, *later = widths
    assert first > len(vocabulary.template.prefix_ids) > 20
    assert max(later) <= len(vocabulary.template.suffix_ids) + len(vocabulary.encode(["zwei"])) + 2


def test_special_tokens_in_a_source_are_text(load_translator):
    vocabulary = load_translator("chat").backend.tokeniser
    tokens = vocabulary.to_native_source(vocabulary.encode(["eins", "<end>"]), False)
    assert vocabulary.tokeniser.decode(tokens) == "eins <end>"
    assert vocabulary.template.stop_ids[0] in vocabulary.template.suffix_ids
    assert vocabulary.template.stop_ids[0] not in tokens


@pytest.mark.parametrize(
    ("family", "source", "target"),
    [
        ("M2M100", "__de__", "__fr__"),
        ("Nllb", "deu_Latn", "fra_Latn"),
        ("MBart50", "de_DE", "fr_XX"),
        ("MBart", "de_DE", "fr_XX"),
        ("Marian", ">>fra<<", "<pad>"),
    ],
)
def test_multilingual_prompt_has_language_tokens(load_translator, family, source, target):
    vocabulary = load_translator(family, languages=("de", "fr")).backend.tokeniser
    template, get_id = vocabulary.template, vocabulary.tokeniser.convert_tokens_to_ids
    assert get_id(source) in template.prefix_ids + template.suffix_ids
    assert template.decoder_start_ids[-1] == get_id(target)
    with pytest.raises(SimulflowError, match="is multilingual"):
        load_translator(family, languages=None)
    with pytest.raises(SimulflowError, match="does not know the language haw"):
        load_translator(family, languages=("de", "haw"))


def test_remote_code_is_never_run(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(SimulflowError, match="cannot open"):
        simulflow.load(tmp_path)
    assert not (tmp_path / "ran").exists()


@needs_hub
def test_t5_streams_english_into_german(tmp_path):
    sources = "The house is wonderful.\n\nThank you. I would like to thank you for your report.\n"
    command = "translate", "google-t5/t5-small", "--trace", tmp_path / "trace", "--langs"
    first, empty, third = invoke_cli(*command, "en", "de", stdin=sources).out.splitlines()
    assert (first, empty) == ("Das Haus ist wunderbar.", "")
    assert "Bericht" in third and third.count(".") + third.count("!") == 2
    assert json.loads((tmp_path / "trace").read_text().splitlines()[0])["outputs"][2] == "Das Haus"
    translator = simulflow.from_huggingface("google-t5/t5-small", "translate English to German: ")
    assert translator.stream().push(sources.splitlines()[0], last=True) == first
    with pytest.raises(SimulflowError, match="translates only en to de"):
        simulflow.load("google-t5/t5-small", languages=("de", "en"))


@needs_hub
def test_download_accepts_an_unbounded_timeout(tmp_path):
    env = {"HF_HUB_ETAG_TIMEOUT": str(10**12), "HF_HUB_CACHE": str(tmp_path)}
    code = "from simulflow.base.hub import resolve_snapshot as get; get('timm/resnet18.a1_in1k')"
    subprocess.run([sys.executable, "-c", code], env=os.environ | env, check=True)
    assert list(tmp_path.glob("*/snapshots/*/model.safetensors"))
