"""Decoding audio: channel mixing, timestamps and track selection."""

import io
import threading
from fractions import Fraction

import av
import numpy as np
import pytest

from simulflow import SimulflowError
from simulflow.speech.audio import AudioConverter, decode_audio, read_audio
from simulflow.speech.prefetch import AudioPrefetcher
from simulflow.speech.settings import SAMPLE_RATE
from tests.support.voices import save_wav

FRAME_SAMPLES = 320


def generate_tone(frequency=440, seconds=1):
    times = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    return (np.sin(2 * np.pi * frequency * times) / 4).astype(np.float32)


def encode_pcm(channels):
    return (np.stack(channels, 1) * 32767).astype("<i2").tobytes()


def decode_file(path, **options):
    return np.concatenate(list(read_audio(path, **options)))


def mux_samples(container, stream, samples, start_seconds=0):
    """`samples` is [time] or [time, channels]."""
    for start in range(0, len(samples), FRAME_SAMPLES):
        interleaved = samples[start : start + FRAME_SAMPLES].reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(interleaved, "flt", stream.codec_context.layout.name)
        frame.rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
        frame.pts = start_seconds * SAMPLE_RATE + start
        container.mux(stream.encode(frame))


def find_tone_onsets(samples):
    """Return the times, in seconds, at which sound follows silence."""
    frames = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    is_loud = np.abs(frames).max(1) > 0.1
    return (np.flatnonzero(np.diff(is_loud.astype(int), prepend=0) > 0) / 100).tolist()


def mix_in_file(tmp_path, channels):
    with av.open(tmp_path / "audio.wav", "w") as container:
        stream = container.add_stream("pcm_s16le", SAMPLE_RATE, layout=f"{len(channels)}c")
        mux_samples(container, stream, np.stack(channels, 1))
    return decode_file(tmp_path / "audio.wav")


def mix_raw_input(_, channels):
    blocks = decode_audio(io.BytesIO(encode_pcm(channels)), "input", (SAMPLE_RATE, len(channels)))
    return np.concatenate(list(blocks))


def mix_server_message(_, channels):
    converter = AudioConverter()
    samples = converter.convert_raw(encode_pcm(channels), SAMPLE_RATE, len(channels))
    return np.concatenate([samples, converter.convert_frame(None)])


MIXERS = [mix_in_file, mix_raw_input, mix_server_message]


@pytest.mark.parametrize("mix", MIXERS)
@pytest.mark.parametrize(
    "gains",
    [(1, 1), (1, -1), (-0.8, 1), (0, 1), (1, -0.5, -0.5), (0, 0, 1, 0, -1, 0), (1, -1) * 4],
)
def test_channels_never_cancel(tmp_path, mix, gains):
    tone = generate_tone()
    mono = mix(tmp_path, [gain * tone for gain in gains])
    assert np.abs(mono) == pytest.approx(np.abs(tone) * np.abs(gains).mean(), abs=1e-3)


@pytest.mark.parametrize("mix", MIXERS)
def test_polarity_follows_a_change_within_the_recording(tmp_path, mix):
    loud, quiet = generate_tone(), generate_tone() / 20
    mono = mix(tmp_path, [np.r_[loud, quiet, loud] + 0.1, np.r_[loud, -quiet, loud] + 0.1])
    for second, expected in enumerate([loud, quiet, loud]):
        settled = mono[second * SAMPLE_RATE + SAMPLE_RATE // 4 : (second + 1) * SAMPLE_RATE]
        assert settled.std() == pytest.approx(expected.std(), rel=0.01)


def test_independent_channels_are_averaged_unchanged():
    channels = np.random.default_rng(0).normal(0, 0.1, (2, 2 * SAMPLE_RATE))
    assert mix_server_message(None, channels) == pytest.approx(channels.mean(0), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "codec", "sample_rate", "layout"),
    [
        ("a.MP2", "mp2", 44100, "stereo"),
        ("a.flac", "flac", 96000, "5.1"),
        ("a.ogg", "libopus", 48000, "mono"),
        ("a.mp4", "aac", 22050, "stereo"),
        ("a.wav", "pcm_mulaw", 8000, "mono"),
    ],
)
def test_decoding_preserves_duration_and_pitch(tmp_path, name, codec, sample_rate, layout):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, sample_rate, layout=layout)
        for block in generate_tone(440, seconds=2).reshape(-1, 1, FRAME_SAMPLES):
            frame = av.AudioFrame.from_ndarray(block, "flt", "mono")
            frame.rate = SAMPLE_RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    samples = decode_file(tmp_path / name)
    seconds = len(samples) / SAMPLE_RATE
    assert seconds == pytest.approx(2, abs=0.1)
    assert np.abs(np.fft.rfft(samples)).argmax() / seconds == pytest.approx(440, abs=1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("text.wav", "no sound\n", "is not audio or video"),
        ("empty.mp3", "", "holds no audio or video"),
        ("a.ffconcat", "ffconcat version 1.0\nfile tone.wav\n", "is not audio or video"),
    ],
)
def test_text_empty_file_and_playlist_are_rejected(tmp_path, name, content, message):
    save_wav(tmp_path / "tone.wav", generate_tone())
    (tmp_path / name).write_text(content)
    with pytest.raises(SimulflowError, match=message):
        decode_file(tmp_path / name)


def write_video(path, codec, video_start_seconds, tone_start_seconds):
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg2video", 25, width=32, height=32)
        audio = container.add_stream(codec, SAMPLE_RATE, layout="mono")
        for index in range(25):
            frame = av.VideoFrame.from_ndarray(np.zeros((48, 32), np.uint8), "yuv420p")
            frame.pts = 25 * video_start_seconds + index
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        for start_seconds in tone_start_seconds:
            mux_samples(container, audio, generate_tone(), start_seconds)
        container.mux(audio.encode(None))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "origin_seconds"),
    [("a.mkv", "pcm_s16le", 0), ("a.mp4", "aac", 0), ("a.ts", "mp2", 900)],
)
def test_late_audio_starts_at_its_timestamp(tmp_path, name, codec, origin_seconds):
    path = write_video(tmp_path / name, codec, origin_seconds, [origin_seconds + 3])
    assert find_tone_onsets(decode_file(path)) == pytest.approx([3], abs=0.1)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "pcm_s16le"), ("a.mkv", "libopus"), ("a.ts", "mp2")]
)
def test_gaps_in_timestamps_become_silence(tmp_path, name, codec):
    path = write_video(tmp_path / name, codec, 0, [0, 6, 30])
    assert find_tone_onsets(decode_file(path)) == pytest.approx([0, 6, 30], abs=0.1)


@pytest.mark.parametrize("second_origin_seconds", [0, 20_000])
def test_clock_reset_neither_drops_audio_nor_adds_silence(tmp_path, second_origin_seconds):
    parts = [
        write_video(tmp_path / "part.ts", "mp2", origin, [origin, origin + 1]).read_bytes()
        for origin in (100, second_origin_seconds)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert len(decode_file(tmp_path / "joined.ts")) / SAMPLE_RATE == pytest.approx(4, abs=0.3)


@pytest.fixture(scope="module")
def multitrack_path(tmp_path_factory):
    """Track n is a tone of 200 n Hz, and track 3 is the default."""
    path = tmp_path_factory.mktemp("tracks") / "tracks.mkv"
    dispositions = av.stream.Disposition
    tracks = [("ger", dispositions.comment), ("ger", 0), ("eng", dispositions.default), ("und", 0)]
    with av.open(path, "w") as container:
        for language, disposition in tracks:
            stream = container.add_stream("pcm_s16le", SAMPLE_RATE, layout="mono")
            stream.metadata["language"], stream.disposition = language, disposition
        for number, stream in enumerate(container.streams, 1):
            mux_samples(container, stream, generate_tone(200 * number))
    return path


@pytest.mark.parametrize(
    ("language", "track", "expected_track"),
    [("de", None, 2), ("de-AT", None, 2), ("en", None, 3), ("fr", None, 3), ("de", 4, 4)],
)
def test_track_selection(multitrack_path, language, track, expected_track):
    samples = decode_file(multitrack_path, language=language, track=track)
    assert np.abs(np.fft.rfft(samples, SAMPLE_RATE)).argmax() == 200 * expected_track


@pytest.mark.parametrize("track", [0, 5])
def test_missing_track_error_lists_the_tracks(multitrack_path, track):
    with pytest.raises(SimulflowError, match=r"has 1 \(ger\), .* 4 \(no language tag\)"):
        decode_file(multitrack_path, track=track)


@pytest.mark.parametrize(("seconds", "is_live"), [(1, True), (300, False)])
def test_pipe_that_is_faster_than_real_time_is_not_live(seconds, is_live):
    source_closed = threading.Event()

    def generate_blocks():
        yield np.zeros(seconds * SAMPLE_RATE, np.float32)
        source_closed.wait()

    prefetcher = AudioPrefetcher(generate_blocks())
    blocks = iter(prefetcher)
    next(blocks)
    assert prefetcher.is_live() == is_live
    source_closed.set()
    assert not list(blocks) and not prefetcher.is_live()
