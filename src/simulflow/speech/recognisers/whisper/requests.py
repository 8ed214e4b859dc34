"""The requests that a Whisper transcriber yields to its runtime."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from simulflow.base.ragged import Array


@dataclass(eq=False)
class CacheHandle:
    """A talk's handle on its keys and values. Only the runtime changes it."""

    row: int = -1  # In the runtime's pool, or -1 if none is allocated.
    frame_count: int = 0  # Of the audio and its silent tail.


class TokenConstraint(IntEnum):
    """Which tokens may be predicted at a position."""

    TEXT = 0
    WORD_START = 1
    LANGUAGE = 2  # A language token, or the token for "no speech".


class EncodeAudio(NamedTuple):
    """Encode a window's `audio`, except its first `cached_frames`. Answered with None."""

    cache: CacheHandle
    audio: Array
    cached_frames: int


class DecodeTree(NamedTuple):
    """Run the decoder on `token_ids`, which take the slots of the mask's last columns.

    Answered with a `TokenPrediction` for each of the last `len(constraints)` tokens.
    """

    cache: CacheHandle
    token_ids: list[int]
    positions: list[int]
    attention_mask: Array  # bool [token, cache slot]: what each token attends to.
    constraints: list[TokenConstraint]
    candidate_count: int
    moves: Sequence[tuple[int, int]] = ()  # Cache slots to copy beforehand, as (source, target).


class TokenPrediction(NamedTuple):
    """The candidates for the next token, best first, and the frame that it is aligned with."""

    token_ids: list[int]
    log_probs: list[float]
    frame: int


class ReleaseCache(NamedTuple):
    """Free the talk's row of the pool. Answered with None."""

    cache: CacheHandle


WhisperRequest = EncodeAudio | DecodeTree | ReleaseCache
type WhisperTask[T] = Generator[WhisperRequest, Any, T]
