"""Predicts sentence boundaries in a stream of words, with or without case and punctuation.

Two logistic regressions share one table of hashed features of the words around a candidate
boundary. The first has one word of lookahead. Only where it finds a boundary plausible does the
stream wait for a second word, and then the second model decides.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from simulflow.base.arrays import write_arrays
from simulflow.base.jit import kernel
from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.models.settings import SEGMENTER_FILENAME
from simulflow.text.splitting import MAX_SENTENCE_WORDS

HASH_BITS = 18
_LEARNING_RATE = 0.25
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, for Fibonacci hashing.
# A template selects one attribute each of the two words before the boundary and the two after it.
_NONE, _WORD, _SUFFIX, _SHAPE = range(4)
_TEMPLATES = np.array(
    [
        (_NONE, _WORD, _NONE, _NONE),
        (_WORD, _WORD, _NONE, _NONE),
        (_WORD, _SUFFIX, _NONE, _NONE),
        (_SUFFIX, _SUFFIX, _NONE, _NONE),
        (_NONE, _SUFFIX, _NONE, _NONE),
        (_NONE, _SHAPE, _SHAPE, _NONE),
        (_NONE, _NONE, _WORD, _NONE),
        (_NONE, _WORD, _WORD, _NONE),
        (_NONE, _SUFFIX, _WORD, _NONE),
        (_NONE, _NONE, _WORD, _WORD),
        (_NONE, _NONE, _WORD, _SUFFIX),
        (_NONE, _NONE, _SUFFIX, _WORD),
        (_NONE, _NONE, _NONE, _WORD),
        (_NONE, _NONE, _NONE, _SUFFIX),
    ]
)


@lru_cache(1 << 16)
def _hash_attributes(word: str) -> tuple[int, ...]:
    """Return hashes indexed by `_NONE`, `_WORD`, `_SUFFIX` and `_SHAPE`."""
    shape = f"{word[:1].isupper()} {word[:1].isdigit()} {'' if word[-1:].isalnum() else word[-1:]}"
    return (0, *(zlib.crc32(attribute.encode()) for attribute in (word, word[-3:], shape)))


@kernel
def _compute_probability(
    weights: Array, attributes: Array, length: int, lookahead: int, feature_indices: Array
) -> float:
    """`attributes` is [4 words, 4]. Fills `feature_indices` with the active weights' indices."""
    feature_indices[:] = 0  # Templates that need more lookahead keep index 0.
    feature_indices[-1] = 1 + lookahead * MAX_SENTENCE_WORDS + min(length, MAX_SENTENCE_WORDS - 1)
    for template in range(len(_TEMPLATES)):
        if lookahead == 2 or not _TEMPLATES[template, 3]:
            key = np.uint64(template * 2 + lookahead)
            for position in range(4):
                attribute = np.uint64(attributes[position, _TEMPLATES[template, position]])
                key = (key + attribute) * np.uint64(_HASH_MULTIPLIER)
            feature_indices[template] = key >> np.uint64(64 - HASH_BITS)
    logit = 0.0
    for index in feature_indices:
        logit += weights[index]
    return 1 / (1 + math.exp(-logit))


@kernel
def _run_adagrad(weights: Array, squared_sums: Array, attributes: Array, is_end: Array) -> None:
    """Make one pass over words [N, 4]. `is_end` [N] marks the last word of each sentence."""
    feature_indices, length = np.zeros(len(_TEMPLATES) + 1, np.int64), 1
    for position in range(1, len(attributes) - 2):
        length = 1 if is_end[position - 1] else length + 1
        window = attributes[position - 1 : position + 3]
        for lookahead in range(1, 3):
            probability = _compute_probability(weights, window, length, lookahead, feature_indices)
            gradient = probability - is_end[position]
            for index in feature_indices:
                squared_sums[index] += gradient * gradient
                weights[index] -= _LEARNING_RATE * gradient / math.sqrt(squared_sums[index])


@dataclass(frozen=True)
class Segmenter:
    weights: Array

    def __post_init__(self) -> None:
        require(
            self.weights.shape == (1 << HASH_BITS,),
            f"{SEGMENTER_FILENAME} is damaged: its weights have the shape {self.weights.shape}",
        )

    @staticmethod
    def train(texts: Sequence[Sequence[list[str]]]) -> "Segmenter":
        """Each text is a list of sentences, and all are equally long. Training alternates between
        the texts in shuffled chunks of up to 500 sentences."""
        weights = np.zeros(1 << HASH_BITS, np.float32)
        squared_sums = np.full(1 << HASH_BITS, 0.5, np.float32)
        order = np.random.default_rng(0).permutation(len(texts[0]))
        for chunk in np.array_split(order, 1 + len(order) // 500):
            for text in texts:
                sentences = [text[index] for index in chunk]
                hashes = [_hash_attributes(word) for words in sentences for word in words]
                is_end = [n == len(words) for words in sentences for n in range(1, len(words) + 1)]
                attributes = np.array(hashes, np.int64).reshape(-1, 4)
                _run_adagrad(weights, squared_sums, attributes, np.array(is_end, bool))
        return Segmenter(weights)

    def save(self, path: Path) -> None:
        write_arrays(path, {"weights": self.weights})

    def predict_boundary(self, before: Sequence[str], after: Sequence[str], length: int) -> float:
        """Return the probability that a sentence of `length` words ends between the words `before`
        and the one or two words `after`."""
        words = [*["", "", *before][-2:], *[*after, ""][:2]]
        attributes = np.array(list(map(_hash_attributes, words)))
        feature_indices = np.empty(len(_TEMPLATES) + 1, np.int64)
        return _compute_probability(self.weights, attributes, length, len(after), feature_indices)
