"""`Listener` with a minimal recogniser family, which implements only the protocols."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

import simulflow
from simulflow import SimulflowError
from simulflow.speech import loading
from simulflow.speech.hypothesis import TimedToken
from simulflow.speech.listener import Listener, SpeechStream
from simulflow.speech.runtime import SpeechRuntime
from simulflow.speech.sets import recognise_talk
from simulflow.speech.settings import FRAME_SAMPLES, SAMPLE_RATE
from simulflow.speech.transcriber import WindowedTranscriber
from tests.support.voices import SENTENCES, save_wav, synthesise_speech

WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
WORD_SAMPLES = SAMPLE_RATE // 2


class CountWords(NamedTuple):
    audio: np.ndarray


class CountingRuntime(SpeechRuntime):
    def __init__(self, talk_count):
        super().__init__(torch.device("cpu"), talk_count)
        self.batch_sizes = []

    def answer_network_requests(self, requests):
        self.batch_sizes.append(len(requests))
        return [len(request.audio) // WORD_SAMPLES for request in requests]


class CountingTranscriber(WindowedTranscriber):
    def decode_window(self, is_final):
        word_count = yield CountWords(self.window.concatenate_speech())
        frame_count = WORD_SAMPLES // FRAME_SAMPLES
        self.hypothesis.tokens = [TimedToken(n, n * frame_count) for n in range(word_count)]

    def release_caches(self):
        yield from ()


class CountingVocabulary:
    def decode_tokens(self, token_ids):
        return "".join(f" {WORDS[token_id]}" for token_id in token_ids)

    def find_word_starts(self, token_ids):
        return list(range(len(token_ids)))

    def is_punctuation(self, token_id):
        return False


class CountingRecogniser:
    """Transcribes each half second of speech as the next number."""

    device, talk_cache_bytes = torch.device("cpu"), 1

    def validate_task(self, language, is_translating):
        pass

    def create_transcriber(self, language, is_translating, settings):
        return CountingTranscriber(CountingVocabulary(), settings)

    def create_runtime(self, talk_count=1):
        return CountingRuntime(talk_count)


@pytest.fixture(autouse=True)
def _use_counting_recogniser(monkeypatch):
    monkeypatch.setattr(loading, "load_recogniser", lambda *_: CountingRecogniser())


@pytest.fixture
def audio():
    return synthesise_speech(SENTENCES[8])[: 5 * WORD_SAMPLES + 4000]


def join_committed(updates):
    return "".join(update.said for update in updates).strip()


def test_words_are_committed_after_two_updates_agree(audio):
    updates = [output for _, output, _ in simulflow.listener("en").listen([audio], merging=False)]
    assert [(update.said, update.tentative) for update in updates] == [
        ("", " one"),
        (" one", " two three"),
        (" two three four five", ""),
    ]


def test_runtime_batches_requests_of_all_talks(audio):
    listener, runtime = Listener(CountingRecogniser(), "en"), CountingRuntime(3)
    talks = runtime.run_tasks(recognise_talk(listener, iter([audio])) for _ in range(3))
    assert list(map(join_committed, talks)) == ["one two three four five"] * 3
    assert set(runtime.batch_sizes) - {0} == {3}


def test_push_processes_audio_even_if_result_is_unread(audio):
    stream = simulflow.listener("en").stream(merging=False)
    stream.push(audio)
    assert stream.transcriber.sample_count == 2 * SAMPLE_RATE
    (captions,) = stream.push(np.empty(0), last=True)
    assert captions.output.heard == len(audio) / SAMPLE_RATE and captions.output.last


def test_push_returns_iterator_of_triples(audio):
    listener = simulflow.listener("en", model=simulflow.from_function(str.upper))
    results = listener.stream(merging=False).push(audio, last=True)
    assert next(results).output.heard == 1
    *_, (transcript, output, behind) = results
    assert transcript.said.endswith("five") and output.said.strip() == "ONE TWO THREE FOUR FIVE"
    assert behind >= 0


def test_one_transcript_is_translated_into_each_language(audio):
    models = {"de": simulflow.from_function(str.upper), "fr": simulflow.from_function(str.title)}
    captions = list(simulflow.listener("en", model=models).listen([audio], merging=False))
    texts = {code: join_committed(c.translations[code] for c in captions) for code in models}
    assert texts == {"de": "ONE TWO THREE FOUR FIVE", "fr": "One Two Three Four Five"}
    assert all(caption.output is caption.translations["de"] for caption in captions)


def test_lag_counts_recogniser_once_and_each_translator(audio):
    class SlowStream:
        def push_update(self, update):
            return update._replace(computation_seconds=update.computation_seconds + 10)

    stream = simulflow.listener("en").stream(merging=False)
    stream.translation_streams = {"de": SlowStream(), "fr": SlowStream()}
    update = next(stream.runtime.run_tasks(stream.add_audio(audio)))
    assert stream.create_captions(update._replace(computation_seconds=3)).behind == 23


def test_mapping_of_models_excludes_target_argument():
    with pytest.raises(SimulflowError, match="`to` cannot be combined"):
        simulflow.listener("en", model={"de": simulflow.from_function(str.upper)}, to="de")


def test_file_updates_do_not_merge_under_load(tmp_path, monkeypatch):
    create_captions = SpeechStream.create_captions
    monkeypatch.setattr(
        SpeechStream,
        "create_captions",
        lambda stream, update: create_captions(stream, update._replace(computation_seconds=5)),
    )
    path = save_wav(tmp_path / "talk.wav", np.zeros(6 * SAMPLE_RATE + 8000))
    captions = simulflow.listener("en").listen(path)
    assert [caption.output.heard for caption in captions] == [1, 2, 3, 4, 5, 6, 6.5]
