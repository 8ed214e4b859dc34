"""The tokens of an audio window: which of them are committed, and where they can be cut."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import regex
from rapidfuzz.distance import Prefix

from simulflow.speech.settings import FRAME_SAMPLES, SAMPLE_RATE
from simulflow.text.sentences import ends_sentence

MIN_CUT_FRAME = SAMPLE_RATE // FRAME_SAMPLES  # A cut must remove more than a second of audio.
_FINAL_PUNCTUATION = regex.compile(r"\p{P}$")


class TimedToken(NamedTuple):
    token_id: int
    frame: int  # Where in the window the token is aligned.
    log_prob: float = 0.0


class SpeechVocabulary(Protocol):
    """What windowing and agreement need to know about a recogniser's tokens."""

    def decode_tokens(self, token_ids: Sequence[int]) -> str:
        """Return the text of `token_ids`, with any leading space. A cut character is U+FFFD."""

    def find_word_starts(self, token_ids: Sequence[int]) -> list[int]:
        """Return the indices in `token_ids` at which words start. Index 0 always starts one."""

    def is_punctuation(self, token_id: int, /) -> bool:
        """Return whether the token is only punctuation or spaces, which have no time."""


class WindowHypothesis:
    """The transcript of a window. Its first `committed_count` tokens never change."""

    def __init__(self, vocabulary: SpeechVocabulary) -> None:
        self.vocabulary = vocabulary
        self.tokens: list[TimedToken] = []
        self.committed_count = 0

    @property
    def token_ids(self) -> list[int]:
        return [token.token_id for token in self.tokens]

    def list_spoken_frames(self) -> list[tuple[int, int]]:
        """Return the index and the frame of each token that is not punctuation."""
        return [
            (index, token.frame)
            for index, token in enumerate(self.tokens)
            if not self.vocabulary.is_punctuation(token.token_id)
        ]

    def find_tentative_word_starts(self) -> list[int]:
        starts = self.vocabulary.find_word_starts(self.token_ids[self.committed_count :])
        return [self.committed_count + start for start in starts]

    def count_agreed_tokens(self, previous_ids: Sequence[int]) -> int:
        """Return the length of the whole words that the previous update also began with.

        This is local agreement between two updates. The last word may be incomplete, so it is
        never included.
        """
        common_count = Prefix.similarity(previous_ids, self.token_ids)
        starts = (start for start in self.find_tentative_word_starts() if start <= common_count)
        return max(starts, default=self.committed_count)

    def find_cut(self, excess_seconds: float) -> tuple[int, int] | None:
        """Choose a boundary between committed words at which to cut a window that is too long.

        A sentence end always qualifies, a clause end from 2 `excess_seconds` on, and any boundary
        from 4. The latest punctuation mark is preferred, and otherwise the longest gap.

        Returns:
            The index of the first token after the cut and the last frame of the tokens before it,
            or None if no boundary qualifies.
        """
        token_ids, spoken_frames, candidates = self.token_ids, self.list_spoken_frames(), []
        # The tokens after the committed ones complete a character that spans several tokens.
        for index in self.vocabulary.find_word_starts(token_ids[: self.committed_count + 4]):
            if not 2 <= index < self.committed_count - 1:
                continue
            last_frame = max((frame for n, frame in spoken_frames if n < index), default=0)
            gap_frames = self.tokens[index].frame - last_frame
            ending = self.vocabulary.decode_tokens(token_ids[index - 2 : index])
            strength = ends_sentence(ending) + ends_in_punctuation(ending)
            if (
                gap_frames >= 0
                and last_frame > MIN_CUT_FRAME
                and strength + excess_seconds / 2 >= 2
            ):
                candidates.append((strength, index if strength else gap_frames, index, last_frame))
        return max(candidates)[2:] if candidates else None

    def drop_tokens(self, token_count: int, frame_count: int) -> None:
        """Remove the first `token_count` tokens, as the window loses its first `frame_count`."""
        self.tokens = [
            token._replace(frame=max(0, token.frame - frame_count))
            for token in self.tokens[token_count:]
        ]
        self.committed_count -= token_count


def ends_in_punctuation(text: str) -> bool:
    return bool(_FINAL_PUNCTUATION.search(text))
