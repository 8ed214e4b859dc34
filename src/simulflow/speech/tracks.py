"""Selecting a container's audio track, and following its timestamps."""

from typing import Any

from simulflow.errors import require, require_extra
from simulflow.text.languages import score_language_match

with require_extra("speech"):
    from av.format import Flags
    from av.stream import Disposition

TIMESTAMP_TOLERANCE_SECONDS = 0.1  # Smaller gaps are rounding or jitter.
MAX_OVERLAP_SECONDS = 1  # A larger step backwards is a clock reset, as in concatenated files.
# A larger step forwards is a clock reset too. Formats such as MPEG-TS permit resets.
MAX_GAP_SECONDS, MAX_GAP_SECONDS_IN_RESETTABLE_FORMAT = 24 * 3600, 600


def select_track(container: Any, name: str, language: str | None, track: int | None) -> Any:
    """Return the audio stream to transcribe.

    Args:
        container: An open PyAV container.
        name: The input's name, for error messages.
        language: The spoken language. A track with that tag is preferred to the default track.
        track: The audio track's number, from 1. It takes precedence over `language`.
    """
    streams = container.streams.audio
    require(streams, f"{name} has no audio track")
    if track is not None:
        listing = ", ".join(
            f"{number} ({stream.language or 'no language tag'})"
            for number, stream in enumerate(streams, 1)
        )
        require(1 <= track <= len(streams), f"{name} has no audio track {track}; it has {listing}")
        return streams[track - 1]

    def rank_stream(stream: Any) -> tuple[bool, bool, bool]:
        return (
            bool(language and stream.language and score_language_match(stream.language, language)),
            bool(stream.disposition & Disposition.default),
            not stream.disposition & (Disposition.comment | Disposition.visual_impaired),
        )

    return max(streams, key=rank_stream)


class TrackTimeline:
    """Compares a track's timestamps with the duration of its decoded audio.

    Time 0 is the start of the container's earliest stream, as in a player.
    """

    def __init__(self, container: Any) -> None:
        self.origin_seconds = (container.start_time or 0) / 1e6
        self.position_seconds = 0.0
        is_resettable = container.format.flags & Flags.ts_discont.value
        self.max_gap_seconds = (
            MAX_GAP_SECONDS_IN_RESETTABLE_FORMAT if is_resettable else MAX_GAP_SECONDS
        )

    def advance_past(self, frame: Any) -> float:
        """Advance to the end of `frame`, and return the seconds of silence that precede it."""
        gap_seconds = 0.0
        if frame.time is not None:
            offset_seconds = frame.time - self.origin_seconds - self.position_seconds
            if not -MAX_OVERLAP_SECONDS <= offset_seconds <= self.max_gap_seconds:
                self.origin_seconds += offset_seconds
            elif offset_seconds > TIMESTAMP_TOLERANCE_SECONDS:
                gap_seconds = offset_seconds
        self.position_seconds += gap_seconds + frame.samples / frame.rate
        return gap_seconds
