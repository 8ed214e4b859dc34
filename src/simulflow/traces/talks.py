"""Logs of whole talks, as SimulEval, simulstream and SLTev write them, and the talks' segments.

All times are in milliseconds from the start of the recording.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from simulflow.errors import SimulflowError, require
from simulflow.text.lines import read_lines
from simulflow.text.sentences import ends_sentence_unambiguously
from simulflow.text.words import split_words
from simulflow.traces.outputs import OutputHistory
from simulflow.traces.simuleval import Instance, get_recording_name
from simulflow.traces.trace import is_list_of, is_non_negative_list, parse_records
from simulflow.traces.updates import Update, WordDiffer

# An instance is a whole talk if it exceeds these lengths, or is speech with several sentences.
MIN_TALK_LENGTH = {"ms": 90_000, "word": 200}
MIN_SPEECH_MS, MIN_SPEECH_SENTENCES = 20_000, 3
_SLTEV_LINE = re.compile(r"\s*([PC])\s+(\d+(?:\.\d+)?)(?:\s+\d+(?:\.\d+)?){2}(\s.*|$)", re.I)
_SIMULSTREAM_KEYS = {"model_loading_time", "metadata", "total_audio_processed"}


class Segment(NamedTuple):
    recording: str
    start_ms: float
    duration_ms: float


@dataclass
class Talk:
    recording: str | None  # SLTev's log does not name it.
    outputs: OutputHistory = field(default_factory=OutputHistory)
    # For each displayed character, its delay and its computation-aware delay.
    character_times_ms: list[tuple[float, float]] = field(default_factory=list)
    is_revisable: bool = True  # Whether its format can show revisions.
    first_update_ms: float = 0  # The delay of the first update.

    def apply_edit(self, erased_count: int, added: str, delay_ms: float, elapsed_ms: float) -> None:
        self.first_update_ms = self.first_update_ms or delay_ms
        kept_count = len(self.character_times_ms) - erased_count
        if erased_count and kept_count and not self.outputs.last[kept_count].isspace():
            self.character_times_ms[kept_count - 1] = (
                delay_ms,
                elapsed_ms,
            )  # The word was truncated.
        self.character_times_ms[kept_count:] = [(delay_ms, elapsed_ms)] * len(added)
        self.outputs.apply_edit(erased_count, added)


def find_talk_reader(
    path: Path, first_lines: list[str]
) -> Callable[[Path, list[str]], list[Talk]] | None:
    """Return the reader of a simulstream or SLTev log, or None for any other format.
    `first_lines` end with the file's first non-blank line."""
    if first_lines and _SLTEV_LINE.match(first_lines[-1]):
        return _read_sltev
    keys = next(parse_records(path, first_lines, set), set())
    is_other_format = keys & {"source", "prediction"}
    return read_simulstream if keys & _SIMULSTREAM_KEYS and not is_other_format else None


def is_talk_log(instances: Sequence[Instance]) -> bool:
    """Return whether at least half of `instances` are whole talks, and not single sentences."""

    def is_talk(instance: Instance) -> bool:
        if instance.source_length > MIN_TALK_LENGTH[instance.unit]:
            return True
        if instance.unit != "ms" or instance.source_length <= MIN_SPEECH_MS:
            return False
        words = split_words(instance.reference or instance.prediction)
        return sum(map(ends_sentence_unambiguously, words)) >= MIN_SPEECH_SENTENCES

    return 2 * sum(map(is_talk, instances)) >= len(instances)


def convert_instance_to_talk(instance: Instance, by_character: bool) -> Talk:
    """Return `instance` as a talk with corrected computation-aware delays.

    SimulEval's `elapsed` accumulates all computation since the start, as if the speaker waited for
    it. Like OmniSTEval's `--fix_simuleval_emission_ca`, this counts only each step's own time.
    """
    talk = Talk(get_recording_name(instance.source) or None, is_revisable=False)
    text = instance.prediction
    units = list(text.replace(" ", "")) if by_character else [f" {word}" for word in text.split()]
    delays, elapsed = instance.delays, instance.elapsed or [math.nan] * len(units)
    steps = zip(elapsed, [0, *elapsed], [0, *delays], strict=False)
    corrected = accumulate(
        (current - previous + previous_delay for current, previous, previous_delay in steps), max
    )
    for unit, delay, elapsed_ms in zip(units, delays, corrected, strict=True):
        talk.apply_edit(0, unit, delay, elapsed_ms)
    return talk


def convert_updates_to_talk(recording: str, updates: Iterable[Update]) -> Talk:
    """Return the talk that `read_simulstream` would read from the log of `updates`."""
    talk, differ = Talk(recording), WordDiffer()
    for update in updates:
        deleted, added = (
            "".join(f" {word}" for word in words) for words in differ.diff_update(update)
        )
        times = update.heard, update.heard + round(update.computation_seconds, 4)
        talk.apply_edit(len(deleted), added, 1000 * times[0], 1000 * times[1])
    return talk


def _read_sltev(path: Path, lines: list[str]) -> list[Talk]:
    """A line is P (partial) or C (complete), three times in centiseconds, and the open sentence.
    The first time is that of display."""
    talk, completed, time_ms = Talk(None), "", 0.0
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = _SLTEV_LINE.fullmatch(line)
        if not match:
            raise SimulflowError(
                f"{path}, line {line_number}: expected P or C, three times and text"
            )
        text = completed + "".join(f" {word}" for word in match[3].split())
        time_ms = max(time_ms, 10 * float(match[2]))
        talk.apply_edit(*talk.outputs.compute_edit(text), time_ms, time_ms)
        if match[1].upper() == "C":
            completed = text
    return [talk]


def read_simulstream(path: Path, lines: list[str]) -> list[Talk]:
    """Parse the `lines` of a simulstream log, which may hold several talks."""
    talks: dict[Any, tuple[Talk, list[str]]] = {}
    has_markers = _has_word_markers(path, lines)

    def join_tokens(tokens: list[str]) -> str:
        return (
            "".join(tokens).replace("▁", " ") if has_markers else "".join(f" {t}" for t in tokens)
        )

    def apply_record(record: dict[str, Any]) -> None:
        talk_id = str(record.get("id"))
        if "metadata" in record:
            name = record["metadata"].get("wav_name") if type(record["metadata"]) is dict else None
            require(isinstance(name, str), '"metadata" must hold "wav_name"')
            require(talk_id not in talks, f"the id {talk_id} is used for a second recording")
            talks[talk_id] = Talk(get_recording_name(str(name))), []
        elif "id" in record:
            require(talk_id in talks, f'no "metadata" has named the recording of the id {talk_id}')
            talk, tokens = talks[talk_id]
            audio_seconds = record.get("total_audio_processed", ...)
            computation_seconds = record.get("computation_time", 0)
            added, deleted = record.get("generated_tokens", ...), record.get("deleted_tokens", [])
            require(
                is_non_negative_list([audio_seconds, computation_seconds]),
                "its times must be numbers",
            )
            require(
                is_list_of(added, str) and is_list_of(deleted, str), "its tokens must be strings"
            )
            kept_count = len(tokens) - len(deleted)
            require(
                tokens[max(0, kept_count) :] == deleted, '"deleted_tokens" are not the last ones'
            )
            tokens[kept_count:] = added
            talk.apply_edit(
                len(join_tokens(deleted)),
                join_tokens(added),
                1000 * audio_seconds,
                1000 * (audio_seconds + computation_seconds),
            )

    deque(parse_records(path, lines, apply_record), 0)
    return [talk for talk, _ in talks.values()]


def _has_word_markers(path: Path, lines: list[str]) -> bool:
    """Return whether the log's tokens mark word starts. Otherwise each token is a word."""
    token_lists = parse_records(path, lines, lambda record: record.get("generated_tokens"))
    initials = {
        str(token)[:1] for tokens in token_lists if isinstance(tokens, list) for token in tokens
    }
    require("Ġ" not in initials, f"{path} holds byte-level tokens, which cannot be read as text")
    return bool(initials & {"▁", " "})


def read_segments(path: Path) -> list[Segment]:
    """Read MuST-C's YAML or JSON: a list with `wav`, `offset` and `duration` in seconds."""
    import yaml

    try:
        entries = yaml.load("\n".join(read_lines(path)), yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise SimulflowError(f"{path} is not YAML: {error}") from None
    require(is_list_of(entries, dict) and entries, f"{path} must be a list of segments")
    segments = []
    for number, entry in enumerate(entries, 1):
        entry = {str(key).lower(): value for key, value in entry.items()}
        times = [entry.get("offset", ...), entry.get("duration", ...)]
        require(
            entry.get("wav") and is_non_negative_list(times) and times[1] > 0,
            f"{path}, segment {number}: it needs `wav`, and `offset` and `duration` in seconds",
        )
        segments.append(Segment(get_recording_name(str(entry["wav"])), *(1000 * t for t in times)))
    return segments
