"""What a pretrained model reads, and where its translation begins and ends."""

import json
import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers

import simulflow
from simulflow import SimulflowError
from simulflow.models.model import Model
from simulflow.models.pretrained.preambles import is_preamble
from simulflow.models.settings import EOS
from simulflow.runtimes.factory import create_network_backend
from simulflow.runtimes.pretrained_protocol import DecoderOutput
from simulflow.streaming.state import StreamState
from simulflow.translation.translator import Translator
from tests.support.tiny_pretrained import save_tiny_model

pytestmark = pytest.mark.slow
POLICIES = [{}, {"policy": "reta"}, {"policy": "reta", "beam": 2}, {"policy": "waitk"}]


@pytest.fixture(scope="module")
def get_directory(tmp_path_factory):
    return cache(lambda family: save_tiny_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture
def load_marian(tmp_path):
    path = Path(save_tiny_model("Marian", tmp_path)) / "tokenizer_config.json"

    def load_model(declared, languages):
        config = json.loads(path.read_text())
        path.write_text(
            json.dumps(config | {"source_lang": declared[0], "target_lang": declared[1]})
        )
        return Model.from_name(str(tmp_path), languages)

    return load_model


def decode_prompt(model):
    vocabulary = model.vocabulary
    return vocabulary.tokeniser.decode(
        vocabulary.template.prefix_ids + vocabulary.template.suffix_ids
    )


def create_scripted_backend(directory, reply):
    """A backend whose network generates `reply`, whatever the source."""
    backend = create_network_backend(Model.from_name(directory, ("de", "en")), "torch")
    vocabulary = backend.tokeniser
    script = vocabulary.tokeniser.encode(reply, add_special_tokens=False)
    script.append(vocabulary.template.stop_ids[0])
    prompt_end = vocabulary.template.suffix_ids[-1]

    def decode_batch(inputs, _attention_layer):
        tokens = []
        for row in inputs:
            count = len(row.token_ids) - row.token_ids.index(prompt_end)
            tokens += [script[min(i, len(script) - 1)] for i in range(count)][-row.scored_count :]
        logits = 20.0 * torch.nn.functional.one_hot(torch.tensor(tokens), vocabulary.native_size)
        return DecoderOutput(logits, [None] * len(inputs))

    backend.runtime.decoder.decode_batch = decode_batch
    return replace(backend, is_in_vocabulary=None)


@pytest.mark.parametrize("settings", POLICIES)
def test_a_translation_may_have_many_times_its_sources_tokens(get_directory, settings):
    """Each of these letters is two or three tokens, so short token sequences repeat."""
    reply = "नमस्ते दोस्तों, नमस्ते सबको. Καλημέρα σε όλους"
    backend = create_scripted_backend(get_directory("chat"), reply)
    assert len(backend.tokeniser.encode(reply.split())) > 10 * 4
    assert (
        next(Translator.from_backend(backend, **settings).generate_traces(["eins zwei drei"])).final
        == reply
    )


@pytest.mark.parametrize("settings", POLICIES)
def test_a_loop_ends_long_before_the_length_limit(get_directory, settings):
    backend = create_scripted_backend(get_directory("chat"), "one two " * 200)
    final = next(Translator.from_backend(backend, **settings).translate_lines(["eins zwei drei"]))
    assert 2 <= final.split().count("one") <= 12


def test_the_length_limit_fits_the_models_positions(get_directory, caplog):
    backend = create_scripted_backend(get_directory("chat"), "")
    vocabulary = backend.tokeniser
    state = StreamState(
        backend, source=[vocabulary.space_id] * (backend.max_source_length - 1) + [EOS]
    )
    prompt_length = len(
        vocabulary.template.prefix_ids + state.source + vocabulary.template.suffix_ids
    )
    assert 0.95 < (prompt_length + state.limit) / vocabulary.config.max_position_embeddings <= 1
    assert not state.can_extend(list(range(state.limit)))
    assert f"truncated at {state.limit} tokens" in caplog.text


@pytest.mark.parametrize("settings", POLICIES)
@pytest.mark.parametrize(
    "preamble", ["", "\n", "Here is the translation:\n\n", "Sure!\nEnglish:\n"]
)
def test_a_chat_models_preamble_and_notes_are_dropped(get_directory, preamble, settings):
    backend = create_scripted_backend(get_directory("chat"), f"{preamble}one sees two\n\nNote: no")
    trace = next(
        Translator.from_backend(backend, **settings).generate_traces(["eins zwei drei vier sieht"])
    )
    assert trace.final == "one sees two"


@pytest.mark.parametrize(
    ("line", "source", "expected"),
    [
        ("**Translation:**", "Er kommt heute nach Hause.", True),
        ("Hier ist die Übersetzung:", "He is coming home today.", True),
        ("Sure, here is the English translation.", "Er kommt heute nach Hause.", True),
        ("Here is the translation:", "Der Präsident sagte dazu:", True),
        ("The President said:", "Der Präsident sagte dazu:", False),
        ("The translation is good.", "Die Übersetzung ist gut.", False),
        ("Of course.", "Natürlich.", False),
    ],
)
def test_preambles_are_told_from_translations(line, source, expected):
    assert is_preamble(line, source) == expected


@pytest.mark.parametrize(
    ("family", "target", "expected"),
    [
        ("Madlad", "en", "<2en>"),
        ("Madlad", "fr-FR", "<2fr>"),
        ("Madlad", "fr-CA", "<2fr_CA>"),
        ("Madlad", "zh-TW", "<2zh_Hant>"),
        ("Marian", "pt-BR", ">>pob<<"),
        ("Marian", "pt-PT", ">>por<<"),
        ("Marian", "pt", ">>por<<"),
        ("Marian", "zh-TW", ">>cmn_Hant<<"),
        ("Marian", "zh", ">>cmn_Hans<<"),
    ],
)
def test_a_variety_selects_its_language_token(get_directory, family, target, expected):
    vocabulary = Model.from_name(get_directory(family), ("de", target)).vocabulary
    tokens = vocabulary.tokeniser.convert_ids_to_tokens(vocabulary.template.prefix_ids)
    assert [token for token in tokens if token != "▁"] == [expected]


@pytest.mark.parametrize(
    ("family", "target", "expected"),
    [
        ("chat", "pt-BR", "into Portuguese (Brazil)."),
        ("chat", "sr-Latn", "into Serbian (Latin script)."),
        ("chat", "zh-Hans", "into Simplified Chinese."),
        ("chat", "zh-TW", "into Traditional Chinese (Taiwan"),
        ("translategemma", "pt-BR", "<user>German to Portuguese (pt-BR):\n<end>"),
        ("translategemma", "zh-TW", "<user>German to Chinese (zh-Hant):\n<end>"),
        ("t5gemma", "en", "<user>Translate this German text into English."),
    ],
)
def test_a_variety_reaches_a_chat_prompt(get_directory, family, target, expected):
    assert expected in decode_prompt(Model.from_name(get_directory(family), ("de", target)))


@pytest.mark.parametrize(
    ("family", "languages", "message"),
    [
        ("MT5", ("de", "en"), "architecture mt5, for which no translation prompt"),
        ("UMT5", None, "architecture umt5, for which no translation prompt"),
        ("Madlad", ("de", "haw"), "does not know the language haw"),
        ("translategemma", ("de", "haw"), "does not know the language haw"),
        ("M2M100", ("de", "zh-TW"), "cannot select the script of zh-TW"),
    ],
)
def test_languages_are_never_ignored(get_directory, family, languages, message):
    with pytest.raises(SimulflowError, match=message):
        simulflow.load(get_directory(family), languages=languages)


def test_marians_declared_languages_are_used_and_checked(load_marian):
    assert load_marian(("fr", "en"), None).languages == ["fr", "en"]
    assert load_marian(("zho", "deu"), None).languages == ["zh", "de"]
    assert load_marian(("zho", "eng"), ("zh-TW", "en-GB")).languages == ["zh-TW", "en-GB"]
    for group in ("mul", "gem", "ROMANCE", "de+nl", "de_nl_fy"):
        assert load_marian((group, "en"), ("de", "en")).languages == ["de", "en"]
    assert load_marian(("sh", "en"), ("hr", "en")).languages == ["hr", "en"]
    with pytest.raises(SimulflowError, match="source language fr, and not de"):
        load_marian(("fr", "en"), ("de", "ja"))
    with pytest.raises(SimulflowError, match="target language en, and not pt"):
        load_marian(("fr", "en"), ("fr", "pt"))


@pytest.mark.parametrize("model_type", ["bert", "whisper", "resnet"])
def test_another_kind_of_model_is_refused_by_its_architecture(tmp_path, model_type):
    transformers.AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    with pytest.raises(SimulflowError, match=f"its architecture, {model_type}, is no text-to-text"):
        simulflow.load(tmp_path, languages=("de", "en"))


def test_a_network_that_fails_to_run_is_refused_by_its_architecture(get_directory, monkeypatch):
    monkeypatch.setattr(transformers.GPT2LMHeadModel, "forward", lambda *_, **__: math.sqrt(-1))
    with pytest.raises(SimulflowError, match=r"cannot run .*whose architecture is gpt2"):
        simulflow.load(get_directory("prompt"), runtime="torch", languages=("de", "en"))


@pytest.mark.parametrize("family", ["T5", "Marian", "M2M100"])
def test_an_unknown_character_reaches_the_model_as_the_unknown_token(get_directory, family):
    vocabulary = Model.from_name(get_directory(family), ("de", "en")).vocabulary
    text = "Äeins zwÖei drei"
    expected = vocabulary.tokeniser(text, add_special_tokens=False)["input_ids"]
    assert expected.count(vocabulary.tokeniser.unk_token_id) == 2
    assert vocabulary.to_native_source([*vocabulary.encode(text.split()), EOS], False) == expected
