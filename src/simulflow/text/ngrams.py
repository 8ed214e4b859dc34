"""A trigram language model with stupid backoff (Brants et al. 2007), stored as hashed counts."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np

from simulflow.base.arrays import open_npy
from simulflow.base.files import write_atomically
from simulflow.base.ragged import Array, Ragged, compute_offsets
from simulflow.errors import require

BACKOFF_FACTOR = 0.4
SENTENCE_BOUNDARY = " "  # Added before and after each sentence. No token can be a space.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@lru_cache(1 << 17)
def _hash_word(word: str) -> bytes:
    return hashlib.blake2b(word.encode(), digest_size=8).digest()


def hash_words(words: Sequence[str]) -> Array:
    return np.frombuffer(b"".join(map(_hash_word, words)), "<u8")


def extend_hashes(ngram_hashes: Array, word_hashes: Array) -> Array:
    """Return the hash of each n-gram extended by the corresponding word."""
    extended: Array = ngram_hashes * _HASH_MULTIPLIER + word_hashes
    return extended


def _hash_next_order(ngram_hashes: Array, word_hashes: Array) -> Array:
    """Return the (n + 1)-gram hashes of a text from its n-gram hashes, both indexed by start."""
    return extend_hashes(ngram_hashes[:-1], word_hashes[len(word_hashes) - len(ngram_hashes) + 1 :])


def _count_ngrams(word_hashes: Array, starts: Array) -> Array:
    """Return sorted hashes and their counts with shape [2, N]. Hash 0 holds the token count."""
    word_hashes = np.insert(word_hashes, starts, hash_words([SENTENCE_BOUNDARY])[0])
    parts, ngram_hashes = [np.array([[0], [len(word_hashes)]], np.uint64)], word_hashes
    for _ in range(3):
        parts.append(np.array(np.unique(ngram_hashes, return_counts=True), np.uint64))
        ngram_hashes = _hash_next_order(ngram_hashes, word_hashes)
    table = np.hstack(parts)
    return table.take(np.argsort(table[0], kind="stable"), 1)


def _hash_rows(rows: Sequence[Sequence[str]]) -> tuple[Array, Array]:
    return hash_words([*chain.from_iterable(rows)]), compute_offsets(
        np.fromiter(map(len, rows), np.int64)
    )


def write_ngrams(sentences: Ragged, spellings: Sequence[str], path: Path) -> None:
    """Save the n-gram counts of `sentences`, whose values are indices into `spellings`."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, _count_ngrams(hash_words(spellings)[sentences.values], sentences.starts))


class TrigramModel:
    def __init__(self, table: Array, discount: int = 0) -> None:
        """`discount` is subtracted from each count. Use 1 to score training sentences fairly."""
        self.table, self.discount = table, discount
        self.keys, self.counts = table

    @staticmethod
    def from_file(path: Path, discount: int = 0) -> "TrigramModel":
        """Memory-map a file written by `write_ngrams`."""
        table = np.asarray(open_npy(path))
        require(
            table.dtype == np.uint64 and table.ndim == len(table) == 2 and table.size,
            f"{path} is damaged: it is not a table of n-gram counts",
        )
        # Checking a sample detects gross corruption without reading the whole file.
        keys, counts = table[:, :: table.shape[1] // 64 + 1]
        require(
            (keys[1:] > keys[:-1]).all() and counts[1:].all() and counts.max() == counts[0],
            f"{path} is damaged: its n-gram counts are not in order",
        )
        return TrigramModel(table, discount)

    @staticmethod
    def from_sentences(sentences: Sequence[Sequence[str]]) -> "TrigramModel":
        return TrigramModel(_count_ngrams(*_hash_rows(sentences)))

    @property
    def token_count(self) -> int:
        return int(self.counts[0])

    def score_sentence(self, tokens: Sequence[str]) -> float:
        """Return the log-probability of `tokens`, including the sentence boundary."""
        return float(self.score_continuations([[SENTENCE_BOUNDARY, *tokens, SENTENCE_BOUNDARY]])[0])

    def score_continuations(self, rows: Sequence[Sequence[str]]) -> Array:
        """Return each row's log-probability given its first token. Rows must not be empty."""
        if not rows:
            return np.zeros(0)
        word_hashes, starts = _hash_rows(rows)
        bigram_hashes = _hash_next_order(word_hashes, word_hashes)
        unigram_counts, bigram_counts, trigram_counts = map(
            self.get_counts,
            (word_hashes, bigram_hashes, _hash_next_order(bigram_hashes, word_hashes)),
        )
        probs = (unigram_counts + 0.5) / self.counts[0]
        probs[1:] = np.where(
            bigram_counts > 0,
            bigram_counts / unigram_counts[:-1].clip(1),
            BACKOFF_FACTOR * probs[1:],
        )
        trigram_probs = np.where(
            trigram_counts > 0,
            trigram_counts / bigram_counts[:-1].clip(1),
            BACKOFF_FACTOR * probs[2:],
        )
        positions = np.arange(len(word_hashes)) - np.repeat(starts[:-1], np.diff(starts))
        probs[2:] = np.where(positions[2:] > 1, trigram_probs, probs[2:])
        return np.add.reduceat(np.log(probs) * (positions > 0), starts[:-1])

    def has_bigrams(self, bigrams: Sequence[tuple[str, str]]) -> Array:
        word_hashes = _hash_rows(bigrams)[0]
        return self.get_counts(_hash_next_order(word_hashes, word_hashes)[::2]) > 0

    def get_counts(self, keys: Array) -> Array:
        """Return the discounted count of each n-gram hash in `keys`, or 0 if it is unseen."""
        indices = np.searchsorted(self.keys, keys).clip(0, len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.counts[indices] - float(self.discount), 0)
