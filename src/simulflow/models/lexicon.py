"""The keys of a stored bilingual dictionary: one uint64 per pair of source and target token."""

import zlib
from collections.abc import Iterable

import numpy as np

from simulflow.base.ragged import Array


def hash_tokens(tokens: Iterable[str]) -> Array:
    return np.array([zlib.crc32(token.encode()) for token in tokens], np.uint64)


def combine_hashes(source_hashes: Array, target_hashes: Array) -> Array:
    """Return keys with the source hash in the upper 32 bits and the target hash in the lower."""
    keys: Array = source_hashes << np.uint64(32) | target_hashes
    return keys


def hash_token_pairs(source: Iterable[str], target: Iterable[str]) -> Array:
    """Return the keys of all pairs, as [source tokens, target tokens]."""
    return combine_hashes(hash_tokens(source)[:, None], hash_tokens(target))
