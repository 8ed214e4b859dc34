"""The buffer of recent audio that a recogniser decodes, with the voice detector's labels."""

import numpy as np

from simulflow.base.ragged import Array
from simulflow.speech.settings import FRAME_SAMPLES, SAMPLE_RATE
from simulflow.speech.voice import BLOCK_SAMPLES

SPEECH_PAD_BLOCKS = 10  # The silence that is kept before speech starts and after it ends.
MIN_SPEECH_BLOCKS = 5  # Fewer voiced blocks are a click or a cough.
WORD_BLOCKS = 10  # The typical duration of a word.


class AudioWindow:
    """Blocks of BLOCK_SAMPLES samples. Until speech starts, only the newest few are kept."""

    def __init__(self) -> None:
        self.blocks: list[Array] = []
        self.voiced_flags: list[bool] = []
        self.start_sample = 0  # The window's offset in the talk.
        self.trailing_silent_blocks = 0
        self.has_speech = False

    @property
    def duration_seconds(self) -> float:
        return len(self.blocks) * BLOCK_SAMPLES / SAMPLE_RATE

    def append_block(self, block: Array, is_voiced: bool) -> None:
        self.blocks.append(block)
        self.voiced_flags.append(is_voiced)
        self.trailing_silent_blocks = 0 if is_voiced else self.trailing_silent_blocks + 1
        self.has_speech = self.has_speech or sum(self.voiced_flags) >= MIN_SPEECH_BLOCKS
        if not self.has_speech:
            self.drop_blocks(max(0, len(self.blocks) - SPEECH_PAD_BLOCKS - MIN_SPEECH_BLOCKS))

    def drop_blocks(self, block_count: int) -> None:
        """Remove the oldest `block_count` blocks."""
        del self.blocks[:block_count], self.voiced_flags[:block_count]
        self.start_sample += block_count * BLOCK_SAMPLES

    def concatenate_speech(self) -> Array:
        """Return the window's samples, with at most SPEECH_PAD_BLOCKS of trailing silence."""
        excess_blocks = max(0, self.trailing_silent_blocks - SPEECH_PAD_BLOCKS)
        return np.concatenate(self.blocks[: len(self.blocks) - excess_blocks])

    def count_voiced_seconds(self, start_block: int = 0, stop_block: int | None = None) -> float:
        return sum(self.voiced_flags[start_block:stop_block]) * BLOCK_SAMPLES / SAMPLE_RATE

    def get_block_index(self, frame: int) -> int:
        """Return the index of the block that contains `frame`, or else that of the last block."""
        return min(frame * FRAME_SAMPLES // BLOCK_SAMPLES, len(self.blocks) - 1)

    def get_talk_seconds(self, frame: int) -> float:
        """Return the time in the talk at which the window's `frame` starts."""
        return (self.start_sample + frame * FRAME_SAMPLES) / SAMPLE_RATE

    def find_quietest_boundary(self, start_block: int, stop_block: int) -> int:
        """Return the block index in that range with the least energy on both sides of its start."""
        indices = range(max(1, start_block), min(stop_block, len(self.blocks)))
        return min(indices, key=lambda index: np.square(self.blocks[index - 1 : index + 1]).sum())
