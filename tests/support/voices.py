"""English speech from the synthesiser flite, and a shared recogniser for it."""

import shutil
import subprocess
import tempfile
import wave
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml

from simulflow.base.hub import resolve_snapshot
from simulflow.speech.audio import read_audio
from simulflow.speech.settings import SAMPLE_RATE
from tests.support.files import write_lines
from tests.support.requirements import skip_if_missing

TINY_WHISPER = "openai/whisper-tiny"
VOICES = ("slt", "rms", "awb")
SENTENCES = [
    "The committee will meet again next week.",
    "Most people in this room have never seen the report.",
    "We should spend more money on schools and less on roads.",
    "Thank you very much for your question.",
    "The weather was so bad that the trains could not run.",
    "I would like to ask the president what he plans to do about it.",
    "Small companies need our help more than ever before.",
    "Nobody knows how long the talks will take.",
    "Please remember to close the windows when you leave the building.",
    "That is all I have to say today.",
]


@cache
def load_tiny_whisper(runtime="fast"):
    """Load the model once for all tests. It is in float32 unless `runtime` is "fast"."""
    import torch

    from simulflow.speech.recognisers.whisper.model import WhisperRecogniser

    if runtime == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return WhisperRecogniser(TINY_WHISPER, runtime, dtype=torch.float32)


@cache
def load_reference_whisper():
    """Return the processor and the network of the same model in transformers."""
    import transformers

    directory = resolve_snapshot(TINY_WHISPER)
    network = transformers.WhisperForConditionalGeneration.from_pretrained(directory)
    return transformers.AutoProcessor.from_pretrained(directory), network


@cache
def synthesise_speech(text, voice=VOICES[0]):
    skip_if_missing(shutil.which("flite"), "flite")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "speech.wav")
        subprocess.run(["flite", "-voice", voice, "-t", text, "-o", path], check=True)
        return np.concatenate(list(read_audio(path)))


def synthesise_talk(sentences, gap_seconds=0.4):
    """Return the samples, with the voices taking turns, and each sentence's (start, duration)."""
    parts, spans = [], []
    for index, text in enumerate(sentences):
        samples = synthesise_speech(text, VOICES[index % len(VOICES)])
        spans.append((sum(map(len, parts)) / SAMPLE_RATE, len(samples) / SAMPLE_RATE))
        parts += [samples, np.zeros(round(gap_seconds * SAMPLE_RATE), np.float32)]
    return np.concatenate(parts), spans


def encode_pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


def save_wav(path, samples):
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(encode_pcm(samples))
    return path


def write_speech_set(directory, talks):
    """Write `talks`, a mapping from filename to sentences, in the layout of MuST-C.

    Returns the paths of the segments and of the references, which are the upper-cased transcripts.
    """
    (directory / "txt").mkdir(parents=True)
    segments, lines = [], [line for sentences in talks.values() for line in sentences]
    for name, sentences in talks.items():
        audio, spans = synthesise_talk(sentences)
        save_wav(directory / "wav" / name, audio)
        segments += [{"wav": name, "offset": start, "duration": length} for start, length in spans]
    (directory / "txt/set.yaml").write_text(yaml.safe_dump(segments))
    write_lines(directory / "txt/set.en", *lines)
    write_lines(directory / "txt/set.upper", *map(str.upper, lines))
    return directory / "txt/set.yaml", directory / "txt/set.upper"
