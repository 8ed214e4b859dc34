"""Voice detection, windowing and local agreement, for any recogniser that aligns its tokens.

A window starts with speech. It grows until it is cut at a committed word or closed by a pause.
Words are committed once two consecutive updates agree on them.
"""

import time
from abc import ABC, abstractmethod
from itertools import pairwise

from simulflow.base.ragged import Array
from simulflow.speech.hypothesis import SpeechVocabulary, WindowHypothesis
from simulflow.speech.runtime import HostCall, SpeechTask
from simulflow.speech.settings import FRAME_SAMPLES, SAMPLE_RATE, ListenerSettings
from simulflow.speech.voice import BLOCK_SAMPLES, VoiceDetector
from simulflow.speech.window import SPEECH_PAD_BLOCKS, WORD_BLOCKS, AudioWindow
from simulflow.traces.updates import Passage, Update

MAX_WINDOW_SECONDS = 26  # A window of this length is closed if it cannot be cut.


class WindowedTranscriber(ABC):
    """A `Transcriber` for which a family implements `decode_window` and `release_caches`."""

    def __init__(self, vocabulary: SpeechVocabulary, settings: ListenerSettings) -> None:
        self.settings, self.detector = settings, VoiceDetector()
        self.window, self.hypothesis = AudioWindow(), WindowHypothesis(vocabulary)
        self.previous_token_ids: list[int] = []  # The hypothesis before the current update.
        self.new_words: list[Passage] = []  # Those that the current update has committed.
        self.sample_count = 0
        self.committed_end_seconds = 0.0

    @abstractmethod
    def decode_window(self, is_final: bool) -> SpeechTask[None]:
        """Replace the tentative tokens of `hypothesis` with those of the audio in `window`.

        Args:
            is_final: Whether the window is about to close. Otherwise its audio may end mid-word.
        """

    @abstractmethod
    def release_caches(self) -> SpeechTask[None]:
        """See `Transcriber.release_caches`."""

    def process_audio(self, samples: Array, last: bool = False) -> SpeechTask[Update]:
        """See `Transcriber.process_audio`."""
        start_time, window, self.new_words = time.perf_counter(), self.window, []
        self.sample_count += len(samples)
        blocks = yield HostCall(lambda: list(self.detector.classify_blocks(samples, last)))
        for block, is_voiced in blocks:
            had_speech = window.has_speech
            window.append_block(block, is_voiced)
            if not had_speech:
                continue
            if window.trailing_silent_blocks * BLOCK_SAMPLES >= self.settings.pause * SAMPLE_RATE:
                yield from self._close_window()
            elif window.duration_seconds >= MAX_WINDOW_SECONDS:
                yield from self._update_window()
                if window.duration_seconds >= MAX_WINDOW_SECONDS:
                    yield from self._close_window()
        if window.has_speech and last:
            yield from self._close_window()
        elif window.has_speech and any(is_voiced for _, is_voiced in blocks):
            yield from self._update_window()
        if last:
            yield from self.release_caches()
        tentative = self.decode_text(self.hypothesis.committed_count, len(self.hypothesis.tokens))
        return Update(
            self.sample_count / SAMPLE_RATE,
            time.perf_counter() - start_time,
            self.new_words,
            tentative.rstrip("�"),
            pause=not window.has_speech,
            last=last,
        )

    def decode_text(self, start: int, stop: int) -> str:
        """Return the text of the hypothesis's tokens from index `start` to `stop`."""
        return self.hypothesis.vocabulary.decode_tokens(self.hypothesis.token_ids[start:stop])

    def commit_tokens(self, token_count: int) -> None:
        """Commit the hypothesis's first `token_count` tokens, as words with increasing times."""
        starts = [n for n in self.hypothesis.find_tentative_word_starts() if n < token_count]
        for start, stop in pairwise([*starts, token_count]):
            start_seconds, end_seconds = (
                self.window.get_talk_seconds(self.hypothesis.tokens[index].frame)
                for index in (start, stop - 1)
            )
            start_seconds = max(start_seconds, self.committed_end_seconds)
            end_seconds = min(max(start_seconds, end_seconds), self.sample_count / SAMPLE_RATE)
            self.committed_end_seconds = end_seconds
            text = self.decode_text(start, stop).replace("�", "")
            self.append_word(Passage(text, min(start_seconds, end_seconds), end_seconds), start)
        self.hypothesis.committed_count = token_count

    def append_word(self, word: Passage, token_index: int) -> None:
        """Add `word`, which starts at the hypothesis's `token_index`, to the current update."""
        self.new_words.append(word)

    def cut_window(self, token_count: int, block_count: int) -> None:
        """Drop the first `token_count` committed tokens and the first `block_count` blocks."""
        self.hypothesis.drop_tokens(token_count, block_count * BLOCK_SAMPLES // FRAME_SAMPLES)
        self.window.drop_blocks(block_count)

    def _update_window(self) -> SpeechTask[None]:
        window, hypothesis = self.window, self.hypothesis
        self.previous_token_ids = hypothesis.token_ids
        yield from self.decode_window(is_final=False)
        self.commit_tokens(hypothesis.count_agreed_tokens(self.previous_token_ids))
        excess_seconds = window.duration_seconds - self.settings.window
        if excess_seconds > 0 and (cut := hypothesis.find_cut(excess_seconds)):
            index, last_frame = cut
            previous_block = window.get_block_index(last_frame)
            next_block = window.get_block_index(hypothesis.tokens[index].frame)
            start_block = min(previous_block + WORD_BLOCKS // 2, next_block - 3)
            self.cut_window(index, window.find_quietest_boundary(start_block, next_block + 1))

    def _close_window(self) -> SpeechTask[None]:
        yield from self.decode_window(is_final=True)
        token_count = len(self.hypothesis.tokens)
        self.commit_tokens(token_count)
        pad_blocks = min(SPEECH_PAD_BLOCKS, self.window.trailing_silent_blocks)
        self.cut_window(token_count, max(0, len(self.window.blocks) - pad_blocks))
        self.window.has_speech = False
