"""Beam search that revises Whisper's previous hypothesis.

The previous tentative tokens are a draft: one decoder pass verifies them, and decoding continues
from the first that is rejected. Threshold pruning leaves one hypothesis wherever Whisper is
confident, and a pass can then accept several tokens.

Cross-attention aligns each token with a frame. A hypothesis stops when that frame nears the end of
the audio, where a word may be cut, or when it repeats tokens for the same frames, in a loop.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simulflow.base.ragged import Array
from simulflow.speech.hypothesis import TimedToken
from simulflow.speech.recognisers.whisper.kv_pool import SLOTS_PER_POSITION
from simulflow.speech.recognisers.whisper.requests import (
    CacheHandle,
    DecodeTree,
    EncodeAudio,
    TokenConstraint,
    WhisperTask,
)
from simulflow.speech.recognisers.whisper.tree import TokenPath, TokenTree
from simulflow.speech.settings import FRAME_SAMPLES

if TYPE_CHECKING:
    from simulflow.speech.recognisers.whisper.model import WhisperRecogniser

AUDIO_EDGE_FRAMES = 8  # No token is accepted this close to the end of unfinished audio.
RECOMPUTED_TOKENS = 4  # The last committed tokens get new keys and values with the new audio.
MAX_TOKENS_PER_FRAME = 0.5  # Enough for fast speech in a script with several tokens a character.
MAX_DRAFT_TOKENS = 7  # A pass is bound by memory bandwidth, so a few more tokens cost little.
BEAM_THRESHOLD = 3.0  # A hypothesis whose score is this many nats below the best is pruned.
LENGTH_REWARD = 0.3  # Added to the score for each token, in nats, to offset the bias to brevity.
NGRAM_TOKENS = 3  # The length of the n-grams by which repetitions are found.
MIN_REPEAT_SHIFT_FRAMES = 15  # An n-gram that is aligned this much later was really said again.
MAX_REPEATED_TOKENS_PER_FRAME = 0.2  # Nobody repeats words or reads out digits faster.


class _BeamEntry(NamedTuple):
    score: float
    tokens: list[TimedToken]  # Including the committed tokens.
    path: TokenPath  # The ids of the tentative tokens.
    has_ended: bool = False
    loop_start: int = 0  # The index in `tokens` of a repetition that may be a loop, or 0.


class WhisperSearch:
    """The prompt and the decoder cache of one talk."""

    def __init__(
        self, whisper: "WhisperRecogniser", language: str, is_translating: bool, beam_size: int
    ) -> None:
        self.vocabulary, self.cache = whisper.vocabulary, CacheHandle()
        self.task_prompt = self.vocabulary.build_task_prompt(language, is_translating)
        self.max_length = whisper.config.max_target_positions
        self.beam_size, self.free_slot = beam_size, 0
        self.reset_context([])

    def reset_context(self, context: list[int]) -> None:
        """Invalidate the decoder cache, and prompt with the token ids `context` as earlier text."""
        self.context, self.cached_token_count = context, 0
        self.moves: list[tuple[int, int]] = []  # Cache slots to copy before the next decoder pass.
        context_prompt = [self.vocabulary.context_start_id, *context] if context else []
        self.prompt = [*context_prompt, *self.task_prompt]

    def revise_hypothesis(
        self,
        audio: Array,
        cached_frames: int,
        previous: list[TimedToken],
        committed_count: int,
        is_final: bool,
    ) -> WhisperTask[tuple[list[TimedToken], bool]]:
        """Encode and decode a window.

        Args:
            audio: All the samples of the window.
            cached_frames: The number of leading frames that need not be encoded again.
            previous: The previous hypothesis.
            committed_count: The number of its leading tokens that must be kept.
            is_final: Whether the audio is complete, so that tokens may reach its end.

        Returns:
            The new hypothesis, and whether it ended in the end-of-text token or in a loop.
        """
        yield EncodeAudio(self.cache, audio, cached_frames)
        frame_count, committed = len(audio) // FRAME_SAMPLES, previous[:committed_count]
        prefix, eos_id = [*self.prompt, *(t.token_id for t in committed)], self.vocabulary.eos_id
        max_tokens = min(
            int(8 + frame_count * MAX_TOKENS_PER_FRAME), self.max_length - len(self.prompt) - 1
        )
        max_frame = math.inf if is_final else frame_count - AUDIO_EDGE_FRAMES
        cached_count = 0
        if committed_count > RECOMPUTED_TOKENS:
            cached_count = min(self.cached_token_count, len(prefix) - RECOMPUTED_TOKENS)
        tree = TokenTree(self.cache, prefix, cached_count, self.beam_size, self.moves)
        beam, finished = [_BeamEntry(0.0, committed, ())], list[_BeamEntry]()
        while beam:
            # With few free cache slots, search is greedy and uses no drafts.
            is_cache_full = tree.slot_count > (SLOTS_PER_POSITION - 2) * self.max_length
            beam = beam[:1] if is_cache_full else beam
            if unscored := [entry for entry in beam if entry.path not in tree.predictions]:
                draft_length = 0 if is_cache_full else max(0, max_tokens - len(beam[0].tokens))
                paths = [
                    (*entry.path, *_select_draft(entry, previous, len(unscored))[:draft_length])
                    for entry in unscored
                ]
                yield from tree.score_paths(paths, is_word_start=committed_count > 0)
            extensions = []
            for entry in beam:
                token_ids, log_probs, frame = tree.predictions[entry.path]
                if token_ids[0] == eos_id:
                    entry = entry._replace(score=entry.score + log_probs[0], has_ended=True)
                    finished.append(entry if is_final else _remove_loop(entry, committed_count))
                elif len(entry.tokens) >= max_tokens or frame > max_frame:
                    finished.append(_remove_loop(entry, committed_count))
                else:
                    extensions += [
                        (entry.score + log_prob + LENGTH_REWARD, entry, (token_id, frame, log_prob))
                        for token_id, log_prob in zip(token_ids, log_probs, strict=True)
                        if token_id != eos_id
                    ]
            extensions.sort(key=lambda extension: -extension[0])
            beam = []
            for score, parent, fields in extensions[: max(0, self.beam_size - len(finished))]:
                if score < max([extensions[0][0], *(e.score for e in finished)]) - BEAM_THRESHOLD:
                    break
                token = TimedToken(*fields)
                entry = _BeamEntry(score, [*parent.tokens, token], (*parent.path, token.token_id))
                entry, is_loop = self._check_repetition(entry, parent.loop_start, frame_count)
                if is_loop:
                    finished.append(_remove_loop(entry, committed_count)._replace(has_ended=True))
                else:
                    beam.append(entry)
        best = max(finished, key=lambda entry: entry.score)
        self.moves = tree.list_moves(best.path)
        self.cached_token_count, self.free_slot = len(prefix) + len(best.path), tree.slot_count
        return best.tokens, best.has_ended

    def classify_audio(self) -> WhisperTask[dict[int, float]]:
        """Return the probabilities of the four likeliest tokens among the languages and "no
        speech", best first, for the audio of the last `revise_hypothesis`."""
        attention_mask = np.arange(self.free_slot + 1)[None] == self.free_slot
        (prediction,) = yield DecodeTree(
            self.cache, self.task_prompt[:1], [0], attention_mask, [TokenConstraint.LANGUAGE], 4
        )
        return dict(zip(prediction.token_ids, map(math.exp, prediction.log_probs), strict=True))

    def _check_repetition(
        self, entry: _BeamEntry, parent_loop_start: int, frame_count: int
    ) -> tuple[_BeamEntry, bool]:
        """Return `entry` with its `loop_start` set, and whether it must stop as a loop.

        An n-gram that occurs twice for the same frames is a loop. But among digits, or where the
        speaker has already repeated the n-gram, attention cannot tell the occurrences apart. Such
        a hypothesis continues, as long as the audio is long enough for its repetitions.
        """
        tokens, last_start = entry.tokens, len(entry.tokens) - NGRAM_TOKENS
        ids = [token.token_id for token in tokens]
        ngram = ids[last_start:]
        starts = [
            n
            for n in range(last_start)
            if ids[n] == ngram[0] and ids[n : n + NGRAM_TOKENS] == ngram
        ]
        if not starts or not (
            parent_loop_start or any(_is_same_audio(tokens, n, last_start) for n in starts)
        ):
            return entry, False
        period = last_start - starts[-1]
        is_third = len(starts) > 1 or ids[-period - 1 :] == ids[-2 * period - 1 : -period]
        is_ambiguous = is_third or any(map(str.isdigit, self.vocabulary.decode_tokens(ngram)))
        max_tokens = MAX_REPEATED_TOKENS_PER_FRAME * (frame_count - tokens[starts[0]].frame)
        is_loop = not is_ambiguous or len(tokens) - starts[0] > max_tokens
        return entry._replace(loop_start=parent_loop_start or last_start), is_loop


def _is_same_audio(tokens: list[TimedToken], first: int, second: int) -> bool:
    """Return whether the n-grams at the indices `first` and `second` are aligned alike."""
    shifts = sorted(tokens[second + n].frame - tokens[first + n].frame for n in range(NGRAM_TOKENS))
    return shifts[NGRAM_TOKENS // 2] < min(MIN_REPEAT_SHIFT_FRAMES, 2 * (second - first))


def _remove_loop(entry: _BeamEntry, committed_count: int) -> _BeamEntry:
    """Truncate an entry that stopped inside a possible loop. Committed tokens are kept."""
    if not entry.loop_start:
        return entry
    stop = max(entry.loop_start, committed_count)
    return _BeamEntry(entry.score, entry.tokens[:stop], entry.path[: stop - committed_count])


def _select_draft(entry: _BeamEntry, previous: list[TimedToken], entry_count: int) -> list[int]:
    """Return the token ids of `previous` that probably follow `entry`, for one of `entry_count`."""
    if not entry.path:
        return [token.token_id for token in previous[len(entry.tokens) :]]
    later_ids = [token.token_id for token in previous if token.frame > entry.tokens[-1].frame + 2]
    return later_ids[: MAX_DRAFT_TOKENS // entry_count]
