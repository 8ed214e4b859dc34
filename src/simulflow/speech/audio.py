"""Any audio or video, from a file or a pipe, as mono samples at SAMPLE_RATE."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError, require, require_extra
from simulflow.speech.channels import ChannelMixer
from simulflow.speech.settings import SAMPLE_RATE
from simulflow.speech.tracks import TrackTimeline, select_track

with require_extra("speech"):
    import av

SAMPLE_RATES, CHANNEL_COUNTS = range(4000, 384_001), range(1, 9)
# A playlist may not open other files or addresses. A pipe's format is probed from few bytes.
_DEMUXER_OPTIONS = {"protocol_whitelist": "none"}
_PIPE_OPTIONS = {"probesize": "32768", "analyzeduration": "200000"}


def read_audio(
    path: Path,
    raw_format: tuple[int, int] | None = None,
    language: str | None = None,
    track: int | None = None,
) -> Iterator[Array]:
    """Decode the file at `path`. See `decode_audio` for the other parameters and the result."""
    require(not path.is_file() or path.stat().st_size, f"{path} holds no audio or video")
    with path.open("rb", buffering=0) as file:
        yield from decode_audio(file, str(path), raw_format, language, track)


def decode_audio(
    file: IO[bytes],
    name: str,
    raw_format: tuple[int, int] | None = None,
    language: str | None = None,
    track: int | None = None,
) -> Iterator[Array]:
    """Decode one audio track. A damaged part is skipped, and raises an error after the last block.

    Args:
        file: A binary file or pipe.
        name: Its name, for error messages.
        raw_format: The sample rate and channel count of 16-bit samples that have no header.
        language: The spoken language, which selects among tracks that have language tags.
        track: The audio track's number, from 1. It takes precedence over `language`.

    Yields:
        Blocks of mono float32 samples at SAMPLE_RATE. Gaps in the timestamps are filled with
        silence, so a sample's index gives its time in the file.
    """
    options, format_name = _DEMUXER_OPTIONS | ({} if file.seekable() else _PIPE_OPTIONS), None
    if raw_format:
        validate_raw_format(*raw_format)
        options |= {"sample_rate": str(raw_format[0]), "ch_layout": f"{raw_format[1]}c"}
        format_name = "s16le"
    try:
        container = av.open(file, "r", format=format_name, options=options)
    except (av.FFmpegError, OSError):  # FFmpeg may seek before the start of a short file.
        raise SimulflowError(f"{name} is not audio or video in a supported format") from None
    with container:
        stream = select_track(container, name, language, track)
        converter, timeline = AudioConverter(), TrackTimeline(container)
        damage_seconds = math.inf
        try:
            for packet in container.demux(stream):
                frames = _decode_packet(packet)
                # A recorder that writes to a pipe cannot know the length, and ends mid-packet.
                if frames is None or (packet.is_corrupt and file.seekable()):
                    damage_seconds = min(damage_seconds, timeline.position_seconds)
                for frame in frames or ():
                    if gap_seconds := timeline.advance_past(frame):
                        yield converter.convert_frame(None)
                        yield from _generate_silence(round(gap_seconds * SAMPLE_RATE))
                    yield converter.convert_frame(frame)
        except av.FFmpegError:
            damage_seconds = min(damage_seconds, timeline.position_seconds)
        require(timeline.position_seconds, f"{name} holds no audio samples")
        yield converter.convert_frame(None)
    require(damage_seconds == math.inf, f"{name} is truncated or damaged at {damage_seconds:.1f} s")


def validate_raw_format(sample_rate: int, channel_count: int) -> None:
    require(
        sample_rate in SAMPLE_RATES,
        f"the sample rate must be from {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz",
    )
    require(
        channel_count in CHANNEL_COUNTS, f"there must be from 1 to {CHANNEL_COUNTS[-1]} channels"
    )


def _decode_packet(packet: Any) -> list[Any] | None:
    """Return the packet's frames, or None if it is damaged."""
    try:
        return list(packet.decode())
    except av.FFmpegError:
        return None


def _generate_silence(sample_count: int) -> Iterator[Array]:
    for start in range(0, sample_count, SAMPLE_RATE):
        yield np.zeros(min(SAMPLE_RATE, sample_count - start), np.float32)


class AudioConverter:
    """Converts one stream to mono at SAMPLE_RATE. Its format may change between frames."""

    def __init__(self) -> None:
        self.input_format: tuple[str, str, int] | None = None
        self.resampler: Any = None
        self.mixer = ChannelMixer(1)

    def convert_frame(self, frame: Any) -> Array:
        """Return the mono samples of a PyAV audio frame. None flushes the resampler."""
        input_format = frame and (frame.format.name, frame.layout.name, frame.rate)
        blocks = [np.empty(0, np.float32)]
        if input_format != self.input_format:
            blocks += self._resample_frame(None) if self.input_format else []
            self.input_format = input_format
            if frame:
                self.resampler = av.AudioResampler("flt", None, SAMPLE_RATE)
                self.mixer = ChannelMixer(frame.layout.nb_channels)
        if frame:
            blocks += self._resample_frame(frame)
        return np.concatenate(blocks)

    def convert_raw(self, data: bytes, sample_rate: int, channel_count: int) -> Array:
        """Return the mono samples of `data`: interleaved little-endian 16-bit samples."""
        require(len(data) % (2 * channel_count) == 0, "audio must be whole 16-bit samples")
        if not data:
            return np.empty(0, np.float32)
        frame = av.AudioFrame.from_ndarray(
            np.frombuffer(data, "<i2")[None], "s16", f"{channel_count}c"
        )
        frame.rate = sample_rate
        return self.convert_frame(frame)

    def _resample_frame(self, frame: Any) -> list[Array]:
        blocks = []
        for resampled in self.resampler.resample(frame):
            samples = resampled.to_ndarray().reshape(resampled.samples, -1)
            blocks.append(self.mixer.mix_channels(np.nan_to_num(samples, posinf=0, neginf=0)))
        return blocks
