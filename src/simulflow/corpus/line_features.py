"""Per-line features for the filters, computed in one pass over the UTF-8 bytes."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex

from simulflow.base.jit import kernel
from simulflow.base.ragged import Array, Ragged
from simulflow.base.tables import view_utf8_bytes
from simulflow.text.languages import get_scripts
from simulflow.text.words import DICTIONARY_SCRIPTS, HAN_AND_KANA

LETTER, EXPECTED_SCRIPT, SPACE, UNSPACED = (1 << bit for bit in range(4))
_TABLE_SIZE = 0x20001  # Higher code points are looked up as U+20000, a Han character.
# The length of one character in English (words, characters). A word weight of 0 means that the
# script separates words by spaces.
_LENGTH_WEIGHTS = {
    HAN_AND_KANA: (0.55, 2.8),
    DICTIONARY_SCRIPTS: (0.17, 1),
    r"\p{Tibetan}": (0.14, 0.85),
    r"\uac00-\ud7a3": (0, 2.2),  # Hangul syllables
    r"\p{Ethiopic}": (0, 1.6),
}
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


class LineFeatures(NamedTuple):
    """One value per line. The field names are suffixes of the scored table's column names."""

    words: Array
    characters: Array
    longest_word: Array
    script_share: Array  # The fraction of letters in the language's script; 1 if there are none.
    exact: Array  # The FNV-1a hash of the line's code points.


def compute_line_features(lines: pa.Array, language: str) -> LineFeatures:
    counts, hashes = np.zeros((4, len(lines)), np.float32), np.zeros(len(lines), np.uint64)
    _scan_lines(
        view_utf8_bytes(lines),
        _build_flag_table(get_scripts(language)),
        _build_weight_table(),
        counts,
        hashes,
    )
    words, characters, longest_word, script_share = counts
    return LineFeatures(words, characters, longest_word, script_share, hashes)


@cache
def _build_class_mask(character_class: str) -> Array:
    """Return, per code point, whether it matches the regex `character_class`."""
    code_points = np.arange(_TABLE_SIZE, dtype=np.uint32)
    code_points[0xD800:0xE000] = 0
    mask = np.zeros(_TABLE_SIZE, bool)
    for match in regex.finditer(f"[{character_class}]+", code_points.tobytes().decode("utf-32-le")):
        mask[match.start() : match.end()] = True
    return mask


@cache
def _build_flag_table(scripts: tuple[str, ...]) -> Array:
    flags = np.zeros(_TABLE_SIZE, np.uint8)
    script_class = "".join(rf"\p{{Script_Extensions={script}}}" for script in scripts)
    for flag, character_class in {
        LETTER: r"\p{L}\p{M}",
        EXPECTED_SCRIPT: script_class or r"\p{L}\p{M}",
        SPACE: " \u1361",  # U+1361 is the Ethiopic word space.
        UNSPACED: rf"{HAN_AND_KANA}\p{{Line_Break=SA}}\p{{Tibetan}}",
    }.items():
        flags[_build_class_mask(character_class)] |= flag
    return flags


@cache
def _build_weight_table() -> Array:
    weights = np.tile(np.array([0, 1], np.float32), (_TABLE_SIZE, 1))
    for character_class, class_weights in _LENGTH_WEIGHTS.items():
        weights[_build_class_mask(character_class)] = class_weights
    return weights


@kernel
def _scan_lines(
    lines: Ragged, flag_table: Array, weights: Array, counts: Array, hashes: Array
) -> None:
    """Fill `counts` [4, line] with the first four fields of `LineFeatures`, and `hashes`."""
    data = lines.values
    for row in range(len(lines.starts) - 1):
        offset, end = lines.starts[row], lines.starts[row + 1]
        word_count = character_count = letter_count = script_letter_count = 0.0
        word_length = max_word_length = 0
        line_hash, in_word = _FNV_BASIS, False
        while offset < end:
            code_point, offset = np.int64(data[offset]), offset + 1
            if code_point >= 0xC0:
                continuation_bytes = 1 + (code_point >= 0xE0) + (code_point >= 0xF0)
                code_point &= 0x3F >> continuation_bytes
                for _ in range(continuation_bytes):
                    code_point, offset = code_point << 6 | data[offset] & 0x3F, offset + 1
            line_hash = (line_hash ^ np.uint64(code_point)) * _FNV_PRIME
            code_point = np.minimum(code_point, _TABLE_SIZE - 1)
            flags = flag_table[code_point]
            word_weight = weights[code_point, 0]
            character_weight = weights[code_point, 1]
            character_count += character_weight
            is_spaced_character = word_weight == 0 and not flags & SPACE
            word_count += 1 if is_spaced_character and not in_word else word_weight
            in_word = is_spaced_character
            word_length = 0 if flags & (SPACE | UNSPACED) else word_length + 1
            max_word_length = max(max_word_length, word_length)
            if flags & LETTER:
                letter_count += character_weight
                script_letter_count += character_weight if flags & EXPECTED_SCRIPT else 0
        counts[0, row] = word_count
        counts[1, row] = character_count
        counts[2, row] = max_word_length
        counts[3, row] = script_letter_count / letter_count if letter_count else 1
        hashes[row] = line_hash
