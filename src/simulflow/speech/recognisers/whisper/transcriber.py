"""One talk of a Whisper model: its search, and the corrections of Whisper's known faults."""

from collections import Counter
from typing import TYPE_CHECKING

import regex

from simulflow.speech.recognisers.whisper.checks import LanguageChecker, detect_hallucination
from simulflow.speech.recognisers.whisper.requests import ReleaseCache, WhisperTask
from simulflow.speech.recognisers.whisper.search import NGRAM_TOKENS, WhisperSearch
from simulflow.speech.scripts import convert_in_context, load_script_converter
from simulflow.speech.settings import FRAME_SAMPLES, SAMPLE_RATE, ListenerSettings
from simulflow.speech.transcriber import WindowedTranscriber
from simulflow.speech.voice import BLOCK_SAMPLES
from simulflow.speech.window import WORD_BLOCKS
from simulflow.traces.updates import Passage

if TYPE_CHECKING:
    from simulflow.speech.recognisers.whisper.model import WhisperRecogniser

MAX_CONTEXT_TOKENS = 40  # The prompt has this many tokens from before the window.
MIN_SKIPPED_SECONDS = 1.5  # This much voiced audio without a token means that Whisper skipped it.
ONSET_FRAMES = 10  # Attention goes to the window's first frames when it finds no word.
OUTLIER_FRAMES = 25  # A token that is aligned this far after its successors is misaligned.
LANGUAGE_CHECK_SECONDS = 4  # The speech that a window needs for a language check; half if final.
_NON_WORD = regex.compile(r"\W")


class WhisperTranscriber(WindowedTranscriber):
    def __init__(
        self,
        whisper: "WhisperRecogniser",
        language: str,
        is_translating: bool,
        settings: ListenerSettings,
    ) -> None:
        super().__init__(whisper.vocabulary, settings)
        self.vocabulary = whisper.vocabulary
        self.search = WhisperSearch(whisper, language, is_translating, settings.hypotheses)
        self.language_checker = LanguageChecker(self.search, language)
        self.convert_script = None if is_translating else load_script_converter(language)
        self.encoded_frames = 0
        self.is_language_checked = False
        self.is_restart = False  # Whether the window starts at speech that Whisper had skipped.
        self.last_word = ""  # The last committed word, without case or punctuation.

    def decode_window(self, is_final: bool) -> WhisperTask[None]:
        has_ended = yield from self._search_window(is_final)
        while self._restart_at_skipped_speech(has_ended or is_final):
            self.previous_token_ids = []
            has_ended = yield from self._search_window(is_final)

    def release_caches(self) -> WhisperTask[None]:
        yield ReleaseCache(self.search.cache)

    def decode_text(self, start: int, stop: int) -> str:
        text = super().decode_text(start, stop)
        if not self.convert_script:
            return text
        token_ids = self.hypothesis.token_ids
        before = self.vocabulary.decode_tokens([*self.search.context, *token_ids[:start]])
        after = self.vocabulary.decode_tokens(token_ids[stop:])
        return convert_in_context(self.convert_script, before, text, after)

    def append_word(self, word: Passage, token_index: int) -> None:
        """Skip a duplicate: a restart can cut a word, which the new window then starts with."""
        previous_word, self.last_word = self.last_word, _NON_WORD.sub("", word.text).casefold()
        is_at_onset = token_index == 0 and self.hypothesis.tokens[0].frame <= ONSET_FRAMES
        if not (self.is_restart and is_at_onset and self.last_word == previous_word):
            super().append_word(word, token_index)

    def cut_window(self, token_count: int, block_count: int) -> None:
        context = [*self.search.context, *self.hypothesis.token_ids[:token_count]]
        self.search.reset_context(context[-MAX_CONTEXT_TOKENS:])
        self.encoded_frames, self.is_language_checked, self.is_restart = 0, False, False
        super().cut_window(token_count, block_count)

    def _search_window(self, is_final: bool) -> WhisperTask[bool]:
        """Revise the hypothesis, and return whether it ends with Whisper's end-of-text token."""
        audio, hypothesis = self.window.concatenate_speech(), self.hypothesis
        frame_count = len(audio) // FRAME_SAMPLES
        revisited_frames = round(self.settings.revisit * SAMPLE_RATE / FRAME_SAMPLES)
        cached_frames = max(0, min(self.encoded_frames, frame_count) - revisited_frames)
        if self._has_recent_repetition():
            cached_frames = 0  # Frames that were encoded before a later repetition miscount it.
        self.encoded_frames = frame_count
        hypothesis.tokens, has_ended = yield from self.search.revise_hypothesis(
            audio, cached_frames, hypothesis.tokens, hypothesis.committed_count, is_final
        )
        self._correct_outlier_frames()
        if not hypothesis.committed_count and (
            yield from detect_hallucination(self.search, hypothesis.tokens, self.is_restart)
        ):
            hypothesis.tokens = []
        min_seconds = LANGUAGE_CHECK_SECONDS / (1 + is_final)
        if not self.is_language_checked and self.window.count_voiced_seconds() >= min_seconds:
            self.is_language_checked = True
            yield from self.language_checker.check_window(self.window.get_talk_seconds(0))
        return has_ended

    def _has_recent_repetition(self) -> bool:
        """Return whether the newest tokens have over four digits, or an n-gram's third copy."""
        token_ids = self.hypothesis.token_ids
        ngrams = list(zip(*(token_ids[n:] for n in range(NGRAM_TOKENS)), strict=False))
        counts, start = Counter(ngrams), max(0, self.hypothesis.committed_count - NGRAM_TOKENS)
        if any(counts[ngram] > 2 for ngram in ngrams[start:]):
            return True
        return sum(map(str.isdigit, self.vocabulary.decode_tokens(token_ids[start:]))) > 4

    def _correct_outlier_frames(self) -> None:
        """Realign outliers, which would look like skipped speech and delay later words' times."""
        tokens, start = self.hypothesis.tokens, self.hypothesis.committed_count
        spoken = [entry for entry in self.hypothesis.list_spoken_frames() if entry[0] >= start]
        for (index, frame), *successors in zip(spoken, spoken[1:], spoken[2:], strict=False):
            next_frames = [next_frame for _, next_frame in successors]
            if frame > max(next_frames) + OUTLIER_FRAMES:
                tokens[index] = tokens[index]._replace(frame=min(next_frames))

    def _restart_at_skipped_speech(self, has_ended: bool) -> bool:
        """Prepare to decode again if voiced audio has no tokens, and return whether that is so.

        At a change of speaker, Whisper often ends its text or skips ahead. The window is then cut
        where the skipped audio starts. The context is cleared too, which is the whole remedy if
        the skipped audio is at the window's start.
        """
        window, hypothesis = self.window, self.hypothesis
        spoken = hypothesis.list_spoken_frames()
        # After a noisy onset, the first token is aligned with the window's start, wherever it is.
        if len(spoken) > 1 and spoken[0][1] <= ONSET_FRAMES:
            del spoken[0]
        if has_ended:
            frame_count = len(window.blocks) * BLOCK_SAMPLES // FRAME_SAMPLES
            spoken.append((len(hypothesis.tokens), frame_count))
        last_frame = 0
        for index, frame in spoken:
            gap_start = window.get_block_index(last_frame) + WORD_BLOCKS * bool(last_frame)
            gap_seconds = window.count_voiced_seconds(gap_start, window.get_block_index(frame))
            is_skipped = index >= hypothesis.committed_count and gap_seconds >= MIN_SKIPPED_SECONDS
            if is_skipped and (last_frame or self.search.context):
                del hypothesis.tokens[index if last_frame else hypothesis.committed_count :]
                if last_frame:
                    self.commit_tokens(index)
                    blocks = gap_start - WORD_BLOCKS // 2, gap_start + 2 * WORD_BLOCKS
                    self.cut_window(index, window.find_quietest_boundary(*blocks))
                    self.is_restart = True
                self.search.reset_context([])
                return True
            last_frame = max(last_frame, frame)
        return False
