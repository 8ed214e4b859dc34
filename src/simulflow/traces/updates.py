"""Timed updates of a growing text: the interface between speech recognition and the rest."""

import json
from typing import Any, NamedTuple, TextIO

from rapidfuzz.distance import Prefix

from simulflow.text.words import split_bare_words


class Passage(NamedTuple):
    """A word or a sentence, with its start and end in seconds of audio."""

    text: str  # With any leading space.
    start: float
    end: float


class Update(NamedTuple):
    """One step of a transcript or of its translation.

    Attributes:
        heard: The seconds of audio so far.
        computation_seconds: The time that computing this update took.
        committed: The passages that it appends to the text that will not change.
        tentative: The text that follows them until the next update, with any leading space.
        pause: Whether the speaker has paused.
        last: Whether the audio has ended.
    """

    heard: float
    computation_seconds: float
    committed: list[Passage]
    tentative: str
    pause: bool = False
    last: bool = False

    @property
    def said(self) -> str:
        """The joined text of `committed`."""
        return "".join(passage.text for passage in self.committed)

    @staticmethod
    def from_record(record: list[Any]) -> "Update":
        """Restore an update that was serialised as a JSON array."""
        update = Update(*record)
        return update._replace(committed=[Passage(*passage) for passage in update.committed])


class WordDiffer:
    """Converts each update to the words to erase from the end of the output, and those to add."""

    def __init__(self) -> None:
        self.tentative: list[str] = []

    def diff_update(self, update: Update) -> tuple[list[str], list[str]]:
        previous, self.tentative = self.tentative, _split_log_words(update.tentative)
        current = _split_log_words(update.said) + self.tentative
        kept_count = Prefix.similarity(previous, current)
        return previous[kept_count:], current[kept_count:]


class TalkLogWriter:
    """Writes a talk in simulstream's format, with whole words as tokens."""

    def __init__(self, file: TextIO, recording: str, talk_id: int = 0) -> None:
        self.file, self.talk_id, self.differ = file, talk_id, WordDiffer()
        self._write_record(metadata={"wav_name": recording})

    def write_update(self, update: Update) -> None:
        deleted, generated = self.differ.diff_update(update)
        self._write_record(
            total_audio_processed=update.heard,
            computation_time=round(update.computation_seconds, 4),
            generated_tokens=generated,
            deleted_tokens=deleted,
        )

    def _write_record(self, **record: Any) -> None:
        self.file.write(json.dumps({"id": self.talk_id, **record}, ensure_ascii=False) + "\n")


def _split_log_words(text: str) -> list[str]:
    """Split `text`, and replace the characters that a reader of the log takes for word markers."""
    return split_bare_words(text.replace("▁", "_").replace("Ġ", "G\u0307"))
