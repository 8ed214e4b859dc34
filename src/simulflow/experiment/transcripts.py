"""The recogniser's output for a set of speech."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from simulflow.errors import require
from simulflow.text.lines import read_lines
from simulflow.traces.talks import Segment, read_segments
from simulflow.traces.trace import MAX_TRACE_CHARACTERS
from simulflow.traces.updates import Update

UpdatesByTalk = dict[str, list[Update]]  # By the recording's name.


@dataclass(frozen=True)
class RecognisedSpeech:
    segments: list[Segment]
    updates: UpdatesByTalk
    is_translated: bool  # The updates are the recogniser's translation, not a transcript.

    @staticmethod
    def from_files(
        segments_path: Path, part_paths: Sequence[Path], is_translated: bool, line_count: int
    ) -> "RecognisedSpeech":
        """`part_paths` are the shards of the rule `recognise`, and `line_count` is the set's."""
        segments = read_segments(segments_path)
        require(
            len(segments) == line_count,
            f"{segments_path} has {len(segments)} segments, and its references have "
            f"{line_count} lines",
        )
        lines = chain(*(read_lines(path, max_length=MAX_TRACE_CHARACTERS) for path in part_paths))
        updates = {
            name: list(map(Update.from_record, talk)) for name, talk in map(json.loads, lines)
        }
        names = dict.fromkeys(segment.recording for segment in segments)
        return RecognisedSpeech(segments, {name: updates[name] for name in names}, is_translated)
