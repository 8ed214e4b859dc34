"""What `listen` and the simulstream processor write, for scripted updates of a recogniser."""

import resource
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from simulstream.server.message_processor import MessageProcessor
from typer.testing import CliRunner

import simulflow
from simulflow import SimulflowError
from simulflow.commands import speech
from simulflow.serving.processor import Processor
from simulflow.speech.listener import Captions
from simulflow.speech.outputs import write_outputs
from simulflow.speech.settings import SAMPLE_RATE
from simulflow.speech.subtitles import SubtitleFormatter
from simulflow.traces.updates import Passage, Update
from tests.support.cli import invoke_cli
from tests.support.files import write_lines
from tests.support.voices import save_wav

WORDS = (" We should spend more money on schools, and less on roads." * 4).split()
PREVIOUS_TEXT = "the previous output\n"


def build_captions(committed="", tentative="", second=0):
    passages = [Passage(f" {word}", second, second + 0.5) for word in committed.split()]
    update = Update(second + 1, 0, passages, f" {tentative}" if tentative else "")
    return Captions(update, update, 0)


TALK = [build_captions(word, second=second) for second, word in enumerate(WORDS)]


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.fixture
def previous_outputs(tmp_path):
    paths = tmp_path / "a.log", tmp_path / "a.srt"
    for path in paths:
        path.write_text(PREVIOUS_TEXT)
    return paths


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
@pytest.mark.parametrize("has_previous", [False, True])
def test_subtitles_on_disk_are_complete_after_every_update(tmp_path, suffix, has_previous):
    """A process that is killed leaves the file as it is between two updates."""
    path, passages = tmp_path / f"a{suffix}", []
    if has_previous:
        path.write_text(PREVIOUS_TEXT * 100)
    for captions in write_outputs(TALK, "a.wav", None, path, threading.Event()):
        passages += captions.output.committed
        expected = "".join(SubtitleFormatter(suffix == ".vtt").add_passages(passages))
        assert path.read_text() == expected and expected.endswith(f"{passages[-1].text[1:]}\n\n")
        assert has_previous == (PREVIOUS_TEXT * 100 in read_directory(tmp_path).values())
    assert read_directory(tmp_path) == {path.name: expected}


def test_previous_outputs_survive_a_talk_without_text(tmp_path, previous_outputs):
    list(write_outputs([build_captions()] * 3, "a.wav", *previous_outputs, threading.Event()))
    assert read_directory(tmp_path) == {"a.log": PREVIOUS_TEXT, "a.srt": PREVIOUS_TEXT}


@pytest.mark.parametrize("size_limit", [0, 400])
def test_previous_outputs_survive_a_full_disk(previous_outputs, size_limit):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.log"):
            list(write_outputs(TALK, "a.wav", *previous_outputs, threading.Event()))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in previous_outputs] == [PREVIOUS_TEXT] * 2


def test_incomplete_runs_keep_their_text_and_a_backup(tmp_path, previous_outputs):
    def generate_damaged_talk():
        yield from TALK[:3]
        raise SimulflowError("damaged")

    interrupted = threading.Event()
    with pytest.raises(SimulflowError):
        list(write_outputs(generate_damaged_talk(), "a.wav", *previous_outputs, interrupted))
    interrupted.set()
    list(write_outputs(TALK[:2], "a.wav", *previous_outputs, interrupted))
    files = read_directory(tmp_path)
    assert files["a.srt.previous"] == files["a.log.previous"] == PREVIOUS_TEXT
    assert files["a.srt.previous-2"].endswith("We should spend\n\n")
    assert files["a.srt"].endswith("We should\n\n")


def test_log_never_overwrites_a_recording(tmp_path):
    audio, other = (
        save_wav(tmp_path / name, np.zeros(SAMPLE_RATE)) for name in ("a.wav", "other.wav")
    )
    result = invoke_cli("listen", audio, "--language", "en", "--log", other, ok=False)
    assert "not a text file" in result.err and other.read_bytes() == audio.read_bytes()


def test_command_never_merges_the_updates_of_a_file(tmp_path, monkeypatch):
    def listen(blocks, merging):
        return [build_captions(f"merging={merging} samples={sum(map(len, blocks))}.")]

    monkeypatch.setattr(simulflow, "listener", lambda *_, **__: SimpleNamespace(listen=listen))
    monkeypatch.setattr(speech.signal, "signal", lambda *_: None)
    audio, subtitles = (
        save_wav(tmp_path / "a.wav", np.zeros(SAMPLE_RATE)),
        write_lines(tmp_path / "a.srt", "x"),
    )
    arguments = [audio, "--language", "en", "--threads", 1, "--subtitles", subtitles]
    assert CliRunner().invoke(speech.app, list(map(str, arguments))).exit_code == 0
    assert "merging=False samples=16000." in subtitles.read_text()


@pytest.mark.parametrize("short_chunk_texts", [[], ["on"], [""], ["on skills", "in scales and"]])
def test_simulstream_log_replays_to_the_final_text(monkeypatch, short_chunk_texts):
    """The config is simulstream's usual one, and the audio ends with a short chunk."""
    responses = [
        [build_captions("more money", "on skills")],
        [build_captions(tentative=text) for text in short_chunk_texts],
        [build_captions("on schools")],
    ]
    stream = SimpleNamespace(push=lambda *_, **__: responses.pop(0))

    def open_listener(language, step):
        return SimpleNamespace(stream=lambda merging: stream)

    monkeypatch.setattr(simulflow, "listener", open_listener)
    monkeypatch.setattr(Processor, "listeners", {})
    config = SimpleNamespace(type="", speech_chunk_size=1.0, language="en")
    config.detokenizer_type, config.latency_unit = "simuleval", "word"
    Processor.load_model(config)
    server, words = MessageProcessor(0, Processor(config)), []
    outputs = [server.process_speech(bytes(2 * count)) for count in (SAMPLE_RATE, SAMPLE_RATE // 2)]
    for output in filter(None, [*outputs, server.end_of_stream()]):
        kept_count = len(words) - len(output.deleted_tokens)
        assert words[kept_count:] == output.deleted_tokens
        words[kept_count:] = output.new_tokens
    assert words == ["more", "money", "on", "schools"]
