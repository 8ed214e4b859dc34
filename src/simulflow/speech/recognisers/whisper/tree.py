"""The scored continuations of a token prefix, as a tree in one decoder cache.

Each token takes the next free slot of the cache, and attends to the slots of its ancestors. One
pass can therefore extend several hypotheses, and none needs a separate cache.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from simulflow.speech.recognisers.whisper.requests import (
    CacheHandle,
    DecodeTree,
    TokenConstraint,
    TokenPrediction,
    WhisperTask,
)

TokenPath = tuple[int, ...]  # The token ids after the prefix.


class TokenTree:
    def __init__(
        self,
        cache: CacheHandle,
        prefix: list[int],
        cached_token_count: int,
        candidate_count: int,
        moves: Sequence[tuple[int, int]] = (),
    ) -> None:
        """After the `moves`, `cache` holds the first `cached_token_count` tokens of `prefix`."""
        self.cache, self.prefix, self.candidate_count = cache, prefix, candidate_count
        self.slot_count, self.moves = cached_token_count, moves
        self.predictions: dict[TokenPath, TokenPrediction] = {}
        self.path_slots: dict[TokenPath, list[int]] = {(): []}

    def score_paths(self, paths: Iterable[TokenPath], is_word_start: bool) -> WhisperTask[None]:
        """Add the `predictions` after each of `paths` and after each of their ancestors.

        If `is_word_start`, the token that directly follows the prefix must start a word.
        """
        uncached_ids, prefix_length = self.prefix[self.slot_count :], len(self.prefix)
        nodes = dict.fromkeys(path[: n + 1] for path in paths for n in range(len(path)))
        new_paths = [path for path in nodes if path not in self.path_slots]
        token_ids = [*uncached_ids, *(path[-1] for path in new_paths)]
        positions = [*range(self.slot_count, prefix_length)]
        positions += [prefix_length + len(path) - 1 for path in new_paths]
        slot_count = self.slot_count + len(token_ids)
        mask = np.tri(len(token_ids), slot_count, self.slot_count, bool)
        mask[len(uncached_ids) :, prefix_length:] = False
        for row, path in enumerate(new_paths, len(uncached_ids)):
            self.path_slots[path] = [*self.path_slots[path[:-1]], self.slot_count + row]
            mask[row, self.path_slots[path]] = True
        scored_paths = [(), *new_paths] if uncached_ids else new_paths
        constraints = [TokenConstraint.TEXT] * len(scored_paths)
        if uncached_ids and is_word_start:
            constraints[0] = TokenConstraint.WORD_START
        predictions = yield DecodeTree(
            self.cache, token_ids, positions, mask, constraints, self.candidate_count, self.moves
        )
        self.predictions.update(zip(scored_paths, predictions, strict=True))
        self.slot_count, self.moves = slot_count, ()

    def list_moves(self, path: TokenPath) -> list[tuple[int, int]]:
        """Return the (source, target) slots that put `path` directly after the prefix."""
        targets = enumerate(self.path_slots[path], len(self.prefix))
        return [(source, target) for target, source in targets if source != target]
