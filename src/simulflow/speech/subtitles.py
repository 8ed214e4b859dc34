"""Subtitles in SRT and WebVTT, within the usual limits on line length and reading speed."""

import html
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import accumulate

from simulflow.speech.hypothesis import ends_in_punctuation
from simulflow.text.sentences import ends_sentence
from simulflow.text.words import join_words, split_words
from simulflow.traces.updates import Passage

MAX_LINE_COLUMNS = 42  # A cue has up to two lines. A Chinese or Japanese character is 2 columns.
COLUMNS_PER_SECOND = 20  # The reading speed.
MIN_CUE_SECONDS, MAX_CUE_SECONDS = 1.0, 7.0
MAX_CUE_DELAY_SECONDS = 3.0  # How long a cue may be delayed so that the previous one can be read.
END_PADDING_SECONDS = 0.6  # How long a cue stays after the time of its last word.
MAX_WORD_GAP_SECONDS = 1.5  # A longer gap between two words ends the cue.
_SRT_REPLACEMENTS = str.maketrans("<>{}", "‹›()")  # SRT cannot escape its markup.


class SubtitleFormatter:
    """Formats committed passages as cues. A cue is final once the next one determines its end."""

    def __init__(self, is_webvtt: bool) -> None:
        self.is_webvtt, self.cue_count = is_webvtt, 0
        self.pending_words: list[Passage] = []
        self.pending_cue: Passage | None = None
        self.final_text = "WEBVTT\n\n" if is_webvtt else ""

    def add_passages(self, passages: Iterable[Passage]) -> tuple[str, str]:
        """Add committed passages.

        Returns:
            The text that became final in this call, and the provisional cues that complete the
            file if no passage follows. The next call's text replaces those.
        """
        for word in (word for passage in passages for word in _split_passage(passage)):
            if self.pending_words and _should_end_cue(self.pending_words, word):
                self._start_cue(len(self.pending_words))
            self.pending_words.append(word)
            while _measure_width(_wrap_lines(words := self.pending_words)) > MAX_LINE_COLUMNS:
                counts = range(len(words) // 2 + 1, len(words))
                clause_ends = (
                    count for count in counts if ends_in_punctuation(words[count - 1].text)
                )
                self._start_cue(max(clause_ends, default=len(words) - 1))
        final_text, self.final_text = self.final_text, ""
        return final_text, copy(self)._flush_cues()

    def _flush_cues(self) -> str:
        if self.pending_words:
            self._start_cue(len(self.pending_words))
        if self.pending_cue:
            self._format_cue(self.pending_cue)
        return self.final_text

    def _start_cue(self, word_count: int) -> None:
        words, self.pending_words = self.pending_words[:word_count], self.pending_words[word_count:]
        start, text = words[0].start, "\n".join(_wrap_lines(words))
        if previous := self.pending_cue:
            reading_end = previous.start + _compute_reading_seconds(previous.text)
            delayed_start = min(reading_end, start + MAX_CUE_DELAY_SECONDS)
            start = max(start, delayed_start, previous.start + MIN_CUE_SECONDS)
            self._format_cue(previous._replace(end=min(previous.end, start)))
        end = max(words[-1].end + END_PADDING_SECONDS, start + _compute_reading_seconds(text))
        self.pending_cue = Passage(text, start, min(end, start + MAX_CUE_SECONDS))

    def _format_cue(self, cue: Passage) -> None:
        self.cue_count += 1
        separator = "." if self.is_webvtt else ","
        times = " --> ".join(_format_timestamp(time, separator) for time in (cue.start, cue.end))
        text = (
            html.escape(cue.text, False)
            if self.is_webvtt
            else cue.text.translate(_SRT_REPLACEMENTS)
        )
        self.final_text += f"{self.cue_count}\n{times}\n{text}\n\n"


def _split_passage(passage: Passage) -> Iterator[Passage]:
    """Yield the passage's words, whose durations are proportional to their lengths."""
    words = []
    for word in split_words(passage.text, "-"):
        is_short = _count_columns(word) <= MAX_LINE_COLUMNS
        words += [word] if is_short else textwrap.wrap(word, MAX_LINE_COLUMNS // 2)
    character_seconds = (passage.end - passage.start) / max(1, sum(map(len, words)))
    for word, stop in zip(words, accumulate(map(len, words)), strict=True):
        offsets = stop - len(word), stop
        yield Passage(word, *(passage.start + offset * character_seconds for offset in offsets))


def _should_end_cue(words: list[Passage], next_word: Passage) -> bool:
    first, last = words[0], words[-1]
    return (
        next_word.start - last.end > MAX_WORD_GAP_SECONDS
        or next_word.end + END_PADDING_SECONDS - first.start > MAX_CUE_SECONDS
        or (ends_sentence(last.text) and next_word.start - first.start >= 2 * MIN_CUE_SECONDS)
    )


def _wrap_lines(words: list[Passage]) -> list[str]:
    """Return one line if the words fit in it, or else the two lines that are best balanced."""
    texts = [word.text for word in words]
    if len(texts) == 1 or _count_columns(join_words(texts)) <= MAX_LINE_COLUMNS:
        return [join_words(texts)]
    pairs = ([join_words(texts[:n]), join_words(texts[n:])] for n in range(1, len(texts)))
    return min(pairs, key=_measure_width)


def _measure_width(lines: list[str]) -> int:
    return max(map(_count_columns, lines))


def _count_columns(text: str) -> int:
    marks = sum(unicodedata.category(character) == "Mn" for character in text)
    return len(text) - marks + sum(unicodedata.east_asian_width(c) in ("W", "F") for c in text)


def _compute_reading_seconds(text: str) -> float:
    return max(MIN_CUE_SECONDS, _count_columns(text) / COLUMNS_PER_SECOND)


def _format_timestamp(seconds: float, separator: str) -> str:
    minutes, ms = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{separator}{ms % 1000:03}"
