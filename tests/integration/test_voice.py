"""Voice activity detection on synthesised speech, tones and noise."""

import numpy as np
import pytest

from simulflow.speech.settings import SAMPLE_RATE
from simulflow.speech.voice import BLOCK_SAMPLES, VoiceDetector
from simulflow.speech.window import MIN_SPEECH_BLOCKS
from tests.support.voices import SENTENCES, VOICES, synthesise_speech

TIMES = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE


def detect_voice(samples):
    return np.array([voiced for _, voiced in VoiceDetector().classify_blocks(samples, last=True)])


def scale_to_level(samples, level_db):
    """Return 16-bit samples with that RMS level."""
    return np.round(samples / samples.std() * 10 ** (level_db / 20) * 32768) / 32768


def filter_band(samples, low_hz, high_hz):
    frequencies = np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE)
    passband = (frequencies >= low_hz) & (frequencies <= high_hz)
    return np.fft.irfft(np.fft.rfft(samples) * passband, len(samples))


def generate_sine(frequency):
    return np.sin(2 * np.pi * np.cumsum(frequency + 0 * TIMES) / SAMPLE_RATE)


def generate_noise(seed=0):
    return np.random.default_rng(seed).normal(size=len(TIMES))


@pytest.mark.parametrize("level_db", [-20, -45, -65])
@pytest.mark.parametrize("band_hz", [(0, 8000), (300, 3400), (500, 2500)])
@pytest.mark.parametrize("voice", VOICES)
def test_quiet_narrow_band_speech_after_a_loud_speaker_is_detected(level_db, band_hz, voice):
    loud = np.resize(scale_to_level(synthesise_speech(SENTENCES[0]), -18), 80 * BLOCK_SAMPLES)
    speech = synthesise_speech(SENTENCES[5], voice)
    speech = speech[: len(speech) // BLOCK_SAMPLES * BLOCK_SAMPLES]
    quiet = scale_to_level(filter_band(speech, *band_hz), level_db)
    is_speech = speech.reshape(-1, BLOCK_SAMPLES).std(1) > speech.std() / 3
    voiced = detect_voice(np.concatenate([loud, np.zeros(20 * BLOCK_SAMPLES), quiet]))[100:]
    assert voiced[is_speech].mean() > 0.85


@pytest.mark.parametrize("word", ["Me.", "Oh.", "Two."])
@pytest.mark.parametrize("voice", VOICES)
def test_single_word_with_few_harmonics_is_detected(word, voice):
    assert detect_voice(np.pad(synthesise_speech(word, voice), 2000)).sum() >= MIN_SPEECH_BLOCKS


NON_SPEECH = {
    **{f"sine-{hz}": generate_sine(hz) for hz in (50, 120, 180, 220, 260, 440, 1000)},
    **{f"hum-{hz}": sum(generate_sine(hz * n) / n for n in range(1, 20)) for hz in (50, 120)},
    "beeps": generate_sine(220) * (TIMES % 1 < 0.4),
    "busy-signal": (generate_sine(480) + generate_sine(620)) * (TIMES % 1 < 0.5),
    "chord": generate_sine(220) + generate_sine(277) + generate_sine(330),
    "vibrato": generate_sine(220 + 8 * np.sin(35 * TIMES)),
    "sweep": generate_sine(100 + 200 * TIMES),
    "sine-in-noise": generate_sine(220) + generate_noise() / 10,
    "white-noise": generate_noise(),
    "line-noise": filter_band(generate_noise(), 300, 3400),
    "noise-bursts": generate_noise() * (TIMES % 1 < 0.3),
    "clicks": 1.0 * (generate_noise() > 3.5),
}


@pytest.mark.parametrize("name", NON_SPEECH)
def test_tones_and_noise_are_not_speech(name):
    for level_db in (-14, -50):
        for silence_samples in (0, SAMPLE_RATE):
            samples = np.pad(scale_to_level(NON_SPEECH[name], level_db), (silence_samples, 0))
            assert detect_voice(samples).sum() < MIN_SPEECH_BLOCKS


@pytest.mark.parametrize("offset", [0, 0.2])
def test_silence_is_not_speech(offset):
    assert not detect_voice(np.full(100 * BLOCK_SAMPLES, offset)).any()


def test_quiet_speech_is_amplified_and_loud_speech_is_unchanged():
    loud = scale_to_level(synthesise_speech(SENTENCES[1]), -8)[
        SAMPLE_RATE // 2 : SAMPLE_RATE // 2 + 40 * BLOCK_SAMPLES
    ]
    outputs = [
        np.concatenate(
            [block for block, _ in VoiceDetector().classify_blocks(loud * gain, last=True)]
        )
        for gain in (1, 0.01, 0.002)
    ]
    first_loud_index = (
        np.argmax(np.abs(loud) > 0.5) + BLOCK_SAMPLES
    )  # It begins with a quiet consonant.
    assert outputs[0][first_loud_index:] == pytest.approx(loud[first_loud_index:], abs=1e-6)
    assert all(0.03 < output.std() < 0.1 for output in outputs[1:])


def test_result_is_independent_of_chunk_sizes():
    samples, detector = synthesise_speech(SENTENCES[1]), VoiceDetector()
    chunks = np.split(samples, [1, 300, 1000, 1001, 20_000])
    results = [
        result
        for chunk in chunks
        for result in detector.classify_blocks(chunk, chunk is chunks[-1])
    ]
    expected = list(VoiceDetector().classify_blocks(samples, last=True))
    assert [voiced for _, voiced in results] == [voiced for _, voiced in expected]
    assert np.allclose([block for block, _ in results], [block for block, _ in expected])
