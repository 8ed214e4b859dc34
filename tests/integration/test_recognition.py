"""Speech that Whisper finds hard, and models and language codes that need special handling."""

import json

import numpy as np
import pytest

import simulflow
from simulflow import SimulflowError
from simulflow.base.hub import resolve_snapshot
from simulflow.metrics.word_errors import split_spoken_words
from simulflow.speech.hypothesis import TimedToken
from simulflow.speech.listener import Listener
from simulflow.speech.recognisers.factory import load_recogniser
from simulflow.speech.recognisers.whisper.requests import (
    DecodeTree,
    TokenConstraint,
    TokenPrediction,
)
from simulflow.speech.recognisers.whisper.search import WhisperSearch
from simulflow.speech.runtime import HostCall
from simulflow.speech.settings import FRAME_SAMPLES, SAMPLE_RATE, ListenerSettings
from tests.support.requirements import needs_hub
from tests.support.voices import (
    SENTENCES,
    TINY_WHISPER,
    load_reference_whisper,
    load_tiny_whisper,
    synthesise_speech,
    synthesise_talk,
)

pytestmark = needs_hub


@pytest.fixture(scope="module")
def whisper():
    return load_tiny_whisper()


def recognise_words(whisper, audio, language="en"):
    captions = Listener(whisper, language).listen([audio], merging=False)
    return [word for caption in captions for word in caption.output.committed]


def join_text(words):
    return "".join(word.text for word in words)


def run_with_script(whisper, task, script, no_speech_probability=0.01):
    """Run `task` with a decoder that predicts `script`, a list of `TimedToken`, after a prompt of
    four tokens, and then the end of the text."""
    answer, vocabulary = None, whisper.vocabulary
    try:
        while True:
            request = task.send(answer)
            if not isinstance(request, DecodeTree):
                answer = request.function() if isinstance(request, HostCall) else None
            elif request.constraints == [TokenConstraint.LANGUAGE]:
                answer = [
                    TokenPrediction([vocabulary.no_speech_id], [np.log(no_speech_probability)], 0)
                ]
            else:
                padded = [*script, *[TimedToken(vocabulary.eos_id, 0)] * 500]
                tokens = [padded[p - 3] for p in request.positions[-len(request.constraints) :]]
                answer = [TokenPrediction([t.token_id], [t.log_prob], t.frame) for t in tokens]
    except StopIteration as stop:
        return stop.value


def create_script(whisper, text, frames, log_prob=-0.1):
    tokens = whisper.vocabulary.tokeniser.encode(text, add_special_tokens=False)
    return [TimedToken(token, frame, log_prob) for token, frame in zip(tokens, frames, strict=True)]


def recognise_script(whisper, script, language="en", **options):
    """Return the text for a second or two of real speech, as if Whisper predicted `script`."""
    transcriber = whisper.create_transcriber(language, False, ListenerSettings())
    task = transcriber.process_audio(synthesise_speech("Thank you."), last=True)
    return run_with_script(whisper, task, script, **options).said


@pytest.mark.parametrize(
    ("text", "frames", "expected"),
    [
        # Attention confuses the third occurrence with the first.
        (" we go on" * 3 + " today", [10, 20, 30, 70, 80, 90, 10, 20, 30, 190], None),
        (" 1 2 1 2 1 2 done", [10, 30, 10, 30, 10, 30, 190], None),
        (" we go on" * 2 + " today", [10, 20, 30, 10, 20, 30, 190], " we go on"),
        (" 1 2" * 40, [10, 30] * 40, " 1 2"),
    ],
    ids=["repeated phrase", "digits", "loop", "endless digits"],
)
def test_search_keeps_repetitions_and_removes_loops(whisper, text, frames, expected):
    task = WhisperSearch(whisper, "en", False, 1).revise_hypothesis(
        np.zeros(200 * FRAME_SAMPLES), 0, [], 0, is_final=True
    )
    hypothesis, _ = run_with_script(whisper, task, create_script(whisper, text, frames))
    assert whisper.vocabulary.decode_tokens([token.token_id for token in hypothesis]) == (
        expected or text
    )


@pytest.mark.slow
def test_repeated_phrase_matches_offline_decoding(whisper):
    audio = synthesise_speech("We will not give up. " * 5 + "That is my promise.")
    text = join_text(recognise_words(whisper, audio)).lower()
    processor, network = load_reference_whisper()
    features = processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    tokens = network.generate(**features, language="en")
    expected = processor.batch_decode(tokens, skip_special_tokens=True)[0]
    assert split_spoken_words(text) == split_spoken_words(expected) and "my promise" in text


@pytest.mark.parametrize(
    ("log_prob", "no_speech_probability", "expected"),
    [(-2.0, 0.5, ""), (-0.2, 0.5, " Thank you."), (-2.0, 0.05, " Thank you.")],
)
def test_only_improbable_phrase_in_non_speech_is_dropped(
    whisper, log_prob, no_speech_probability, expected
):
    script = create_script(whisper, " Thank you.", [12, 25, 30], log_prob)
    text = recognise_script(whisper, script, no_speech_probability=no_speech_probability)
    assert text == expected


@pytest.mark.slow
def test_babble_after_speech_adds_no_words(whisper):
    speech = np.pad(synthesise_speech(SENTENCES[0]), (SAMPLE_RATE // 2, 3 * SAMPLE_RATE))
    babble = sum(
        np.resize(synthesise_speech(text, "rms")[::-1], len(speech)) for text in SENTENCES[1:5]
    )
    text = join_text(recognise_words(whisper, speech + babble / 10))
    assert text.endswith(" meet again next week.")


@pytest.mark.parametrize(
    ("language", "expected"),
    [("zh-CN", "头发和发展"), ("zh", "头发和发展"), ("zh-TW", "頭髮和發展"), ("ja", "头发和發展")],
)
def test_chinese_is_written_in_requested_script(whisper, language, expected):
    text = "头发和發展"
    token_count = len(whisper.vocabulary.tokeniser.encode(text, add_special_tokens=False))
    script = create_script(whisper, text, range(12, 12 + 2 * token_count, 2))
    assert recognise_script(whisper, script, language) == expected


@pytest.mark.slow
def test_other_language_is_reported_once(whisper, caplog):
    audio = synthesise_speech(SENTENCES[5], "rms")
    recognise_words(whisper, audio, "en")
    assert not caplog.text
    recognise_words(whisper, audio, "de")
    assert caplog.text.count("sounds like English, and not German") == 1


def copy_model(directory, filename, **changes):
    """Link the tiny model's files into `directory`, with `changes` to the JSON in `filename`."""
    for path in resolve_snapshot(TINY_WHISPER).iterdir():
        if path.name == filename:
            (directory / filename).write_text(json.dumps(json.loads(path.read_text()) | changes))
        else:
            (directory / path.name).symlink_to(path)
    return str(directory)


@pytest.mark.slow
def test_teachers_alignment_heads_give_correct_times(whisper, tmp_path):
    name = copy_model(tmp_path, "generation_config.json", alignment_heads=[[7, 0], [25, 6]])
    audio = synthesise_talk(SENTENCES[:2])[0]
    expected, words = (recognise_words(model, audio) for model in (whisper, load_recogniser(name)))
    assert join_text(words) == join_text(expected)
    assert [w.start for w in words] == pytest.approx([w.start for w in expected], abs=0.3)


def test_unsupported_model_type_is_rejected(tmp_path):
    with pytest.raises(SimulflowError, match="model type t5, but a recogniser must be whisper"):
        load_recogniser(copy_model(tmp_path, "config.json", model_type="t5"))


def test_model_with_pruned_decoder_refuses_to_translate(tmp_path):
    name = copy_model(tmp_path, "config.json", decoder_layers=2)
    with pytest.raises(SimulflowError, match="trained only to transcribe"):
        simulflow.listener("de", name, to="en", runtime="torch")
