"""Synthesised speech through the Python API, the command, the server and simulstream."""

import asyncio
import json
import signal
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
import yaml
from aiohttp import WSServerHandshakeError
from aiohttp.test_utils import TestClient, TestServer
from simulstream import inference

import simulflow
from simulflow.metrics.word_errors import count_word_errors, split_spoken_words
from simulflow.serving.processor import Processor
from simulflow.serving.server import ConnectionLimits, create_app
from simulflow.speech import loading
from simulflow.speech.listener import Listener
from simulflow.speech.recognisers.whisper.requests import CacheHandle, EncodeAudio
from simulflow.speech.recognisers.whisper.tree import TokenTree
from simulflow.speech.settings import SAMPLE_RATE
from tests.support.cli import invoke_cli
from tests.support.files import write_lines
from tests.support.forking import get_forking_python
from tests.support.requirements import needs_hub
from tests.support.voices import (
    SENTENCES,
    TINY_WHISPER,
    encode_pcm,
    load_reference_whisper,
    load_tiny_whisper,
    save_wav,
    synthesise_speech,
    synthesise_talk,
    write_speech_set,
)

pytestmark = needs_hub


@pytest.fixture(scope="module")
def whisper():
    return load_tiny_whisper()


@pytest.fixture
def preloaded_whisper(whisper, monkeypatch):
    """Make `simulflow.listener` use the shared model, and keep `listen` from handling signals."""
    monkeypatch.setattr(loading, "load_recogniser", lambda *_: whisper)
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def recognise_audio(whisper, audio):
    return [captions.output for captions in Listener(whisper, "en").listen([audio], merging=False)]


def join_committed(updates):
    return "".join(update.said for update in updates)


def compute_error_rate(text, sentences):
    errors, words = np.sum(count_word_errors(text, sentences), 0)
    return errors / words


@pytest.mark.parametrize("runtime", ["torch", "cuda"])
def test_full_window_log_probs_match_transformers(runtime):
    whisper, (processor, network) = load_tiny_whisper(runtime), load_reference_whisper()
    audio = np.resize(synthesise_speech(SENTENCES[0]), 30 * SAMPLE_RATE)
    tokens = [*whisper.vocabulary.build_task_prompt("en", False), 440, 1002]
    features = processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    with torch.inference_mode():
        expected = network(**features, decoder_input_ids=torch.tensor([tokens])).logits[0]
    cache, paths = CacheHandle(), [(), (440,), (440, 1002)]
    tree = TokenTree(cache, tokens[:4], 3, 5)

    def score_paths():
        yield EncodeAudio(cache, audio, 0)
        yield from TokenTree(cache, tokens[:3], 0, 1).score_paths([], False)
        # Other branches take the slots between those of the path.
        yield from tree.score_paths([(286, 1002), (440, 286)], False)
        yield from tree.score_paths([(286, 440), (440, 1002)], False)

    next(whisper.create_runtime().run_tasks([score_paths()]))
    best = (expected[3:] + whisper.penalties[0].cpu()).log_softmax(1).topk(5)
    for path, log_probs in zip(paths, best.values.tolist(), strict=True):
        assert tree.predictions[path].log_probs == pytest.approx(log_probs, abs=0.05)


def test_speaker_changes_lose_no_words_and_window_is_bounded(whisper):
    audio, _ = synthesise_talk(SENTENCES, gap_seconds=0.2)
    stream, updates = Listener(whisper, "en").stream(merging=False), []
    for task in stream.add_audio(audio, last=True):
        updates.append(stream.run_update(task).output)
        assert stream.transcriber.window.duration_seconds < 27
    text = join_committed(updates)
    assert compute_error_rate(text, SENTENCES) < 0.12 and updates[-1].tentative == ""
    assert all(errors <= words / 2 for errors, words in count_word_errors(text, SENTENCES))
    words = [(word, update.heard) for update in updates for word in update.committed]
    assert all(a.end <= b.start for (a, _), (b, _) in pairwise(words))
    assert 0 < np.mean([audio_seconds - word.end for word, audio_seconds in words]) < 2.5


def test_silence_noise_and_tones_give_no_text(whisper):
    rng, times = np.random.default_rng(0), np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
    tones = [0.3 * np.sin(2 * np.pi * pitch * times) for pitch in (120, 440, 1000 + 99 * times)]
    noises = [level * rng.normal(size=len(times)) for level in (0.003, 0.3)]
    clicks = (rng.random(len(times)) < 2e-4).astype(float)
    for sound in (0 * times, *tones, *noises, clicks, tones[1] * (times % 1 < 0.4)):
        assert not any(
            update.said or update.tentative for update in recognise_audio(whisper, sound)
        )
    audio = np.concatenate([noises[0], synthesise_speech(SENTENCES[0]), tones[1], noises[0]])
    assert compute_error_rate(join_committed(recognise_audio(whisper, audio)), SENTENCES[:1]) < 0.25


def test_slow_machine_merges_updates_and_warns(whisper, monkeypatch, caplog):
    audio, stream = synthesise_talk(SENTENCES[:4])[0], Listener(whisper, "en").stream()
    create_captions = stream.create_captions
    monkeypatch.setattr(
        stream,
        "create_captions",
        lambda update: create_captions(update._replace(computation_seconds=2.5)),
    )
    captions = list(stream.push(audio, last=True))
    assert max(caption.behind for caption in captions[:-1]) < 4.5 and "merged" in caplog.text
    assert (
        compute_error_rate(join_committed(caption.output for caption in captions), SENTENCES[:4])
        < 0.15
    )


@pytest.mark.usefixtures("preloaded_whisper")
def test_bad_audio_is_reported_and_recognised_text_is_kept(tmp_path):
    talk = save_wav(tmp_path / "talk.wav", synthesise_talk(SENTENCES[:2], gap_seconds=1)[0])
    log, subtitles = write_lines(tmp_path / "log", "an earlier log"), tmp_path / "a.srt"
    options = "--language", "en", "--threads", 1, "--log", log
    playlist = write_lines(tmp_path / "a.ffconcat", "ffconcat version 1.0", "file cut.wav")
    (truncated := tmp_path / "cut.wav").write_bytes(talk.read_bytes()[: -SAMPLE_RATE - 100])
    assert "not audio or video" in invoke_cli("listen", playlist, *options, ok=False).err
    assert log.read_text() == "an earlier log\n"
    assert "an input" in invoke_cli("listen", talk, "--language", "en", "--log", talk, ok=False).err
    result = invoke_cli("listen", truncated, *options, "--subtitles", subtitles, ok=False)
    assert "cut.wav is truncated or damaged at" in result.err
    last_word = split_spoken_words(SENTENCES[1])[-1]
    assert all(last_word in text for text in (result.out, log.read_text(), subtitles.read_text()))


def test_sigint_ends_live_talk_with_complete_outputs(tmp_path):
    audio = np.repeat(
        synthesise_talk(SENTENCES[:1], gap_seconds=3)[0], 6
    )  # As 48 kHz in two channels.
    command = "listen", "-", "--language", "en", "--recogniser", TINY_WHISPER, "--raw", "48000", "2"
    options = "--live", "--subtitles", tmp_path / "a.vtt"
    with subprocess.Popen(
        [get_forking_python(), "-m", "simulflow", *command, *options], stdin=-1, stdout=-1
    ) as process:
        process.stdin.write(encode_pcm(audio))
        process.stdin.flush()
        line = process.stdout.readline().decode()  # It is printed while the pipe is still open.
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert not process.returncode and compute_error_rate(line, SENTENCES[:1]) < 0.25
    assert (tmp_path / "a.vtt").read_text().startswith("WEBVTT\n\n1\n00:00:00.")


def test_server_transcribes_and_translates_speech(whisper):
    translator = simulflow.from_function(str.upper)
    audio = encode_pcm(np.repeat(synthesise_talk(SENTENCES[:2])[0], 2))

    async def send_talk():
        async with TestClient(
            TestServer(create_app(translator, 1, ConnectionLimits(1, 1, 1), [], whisper))
        ) as client:
            for query in ("", "language=xx", "language=en&rate=1"):
                with pytest.raises(WSServerHandshakeError, match="400"):
                    await client.ws_connect(f"/listen?{query}")
            socket = await client.ws_connect("/listen?language=en&rate=32000")
            with pytest.raises(WSServerHandshakeError, match="503"):
                await client.ws_connect("/listen?language=en")
            await socket.send_bytes(b"odd")
            assert "whole 16-bit" in (await socket.receive_json())["error"]
            for start in range(0, len(audio), 8000):
                await socket.send_bytes(audio[start : start + 8000])
            await socket.send_json({"last": True})
            replies = [await socket.receive_json()]
            while not replies[-1]["last"]:
                replies.append(await socket.receive_json())
            return replies

    replies = asyncio.run(send_talk())
    transcript, translation = (
        "".join(word["text"] for reply in replies for word in reply[side]["committed"]).strip()
        for side in ("transcript", "translation")
    )
    assert compute_error_rate(transcript, SENTENCES[:2]) < 0.2 and translation == transcript.upper()
    assert any(reply["translation"]["tentative"] for reply in replies)


@pytest.mark.usefixtures("preloaded_whisper")
def test_simulstream_runs_the_processor(tmp_path, monkeypatch, caplog):
    segments, _ = write_speech_set(tmp_path, {"a.wav": SENTENCES[:2], "b.wav": SENTENCES[2:3]})
    config = {"type": "simulflow.serving.processor.Processor", "speech_chunk_size": 1.0}
    (tmp_path / "config").write_text(yaml.safe_dump(config | {"recogniser": TINY_WHISPER}))
    write_lines(tmp_path / "list", "wav/a.wav", "wav/b.wav")
    files = "--speech-processor-config", "config", "--wav-list-file", "list"
    monkeypatch.setattr(sys, "argv", ["simulstream_inference", "--src-lang", "en", *files])
    monkeypatch.setattr(Processor, "listeners", {})
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO")  # simulstream's `basicConfig` has no effect under pytest.
    inference.cli_main()
    options = "--segments", segments, "--references", tmp_path / "txt/set.en"
    scores = json.loads(
        invoke_cli("score", tmp_path / "metrics.json", "--lang", "en", *options, "--json").out
    )
    assert scores["chrf"] > 80 and 0 < scores["yaal"] < 2500
