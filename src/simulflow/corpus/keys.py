"""Sentence keys, which define equality for all overlap and near-duplicate checks.

A key is a polynomial hash of a line's letters and digits. It ignores letter case, accents, the
Unicode form, spaces, punctuation, invisible characters, HTML and tokeniser escapes.
"""

import re
import unicodedata
from functools import cache
from html.entities import html5

import numpy as np
import pyarrow as pa
import regex

from simulflow.base.jit import kernel
from simulflow.base.ragged import Array, compute_offsets
from simulflow.text.markup import strip_tags, unescape_entities

_HASH_BASE = 0x9E3779B97F4A7C15
_MAX_ESCAPE_DEPTH = 8
_TOKENISED_ENTITY = re.compile(r"& ?(#? ?\w+) ?;")  # A tokeniser splits "&#39;" into "& # 39 ;".
_TOKENISED_TAG = re.compile(r"< ?(/?) ?(?=\w)")
# Penn Treebank brackets, and the marker of a split hyphen.
_TOKENISER_ESCAPE = re.compile(r"-[LR][RSC]B-|##AT##", re.IGNORECASE)
# Accents and the optional vowel marks of Hebrew and Arabic are ignored. Other combining marks
# distinguish words, and are hashed.
_IGNORED = regex.compile(
    r"[^\p{L}\p{M}\p{Nd}]|[\p{Default_Ignorable_Code_Point}"
    r"\u02b9-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670]"
)
_LETTER_VARIANTS = str.maketrans({"ı": "i", "ی": "ي", "ک": "ك", "œ": "oe"})


def compute_sentence_keys(lines: pa.Array | pa.ChunkedArray) -> Array:
    """Return a uint64 key per line. A line without letters or digits has the key 0."""
    texts = list(map(_strip_markup, lines.to_pylist()))
    code_points = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    distinct_code_points = np.flatnonzero(np.bincount(code_points, minlength=1))
    coefficients = np.zeros((distinct_code_points.max(initial=0) + 1, 2), np.uint64)
    coefficients[distinct_code_points] = np.array(
        [_compute_hash_coefficients(code_point) for code_point in distinct_code_points.tolist()],
        np.uint64,
    ).reshape(-1, 2)
    return _hash_lines(
        code_points, compute_offsets(np.fromiter(map(len, texts), np.int64)), coefficients
    )


def _strip_markup(text: str) -> str:
    if "&" in text:
        for _ in range(_MAX_ESCAPE_DEPTH):
            text = _TOKENISED_ENTITY.sub(_decode_entity, text)
    if "<" in text:
        text = strip_tags(_TOKENISED_TAG.sub(r"<\1", text))
    if "b-" in text or "B-" in text or "##" in text:
        text = _TOKENISER_ESCAPE.sub("", text)
    return text


def _decode_entity(entity: re.Match[str]) -> str:
    name = entity[1].replace(" ", "") + ";"
    return unescape_entities("&" + (name if name in html5 else name.lower()))


@cache
def _compute_hash_coefficients(code_point: int) -> tuple[int, int]:
    """Return the coefficients of a character's update, `key * multiplier + increment`.

    A character may fold to no letter or to several, as ß folds to ss.
    """
    folded = unicodedata.normalize(
        "NFKD", unicodedata.normalize("NFKD", chr(code_point)).casefold()
    )
    multiplier, increment = 1, 0
    for letter in _IGNORED.sub("", folded).translate(_LETTER_VARIANTS):
        value = ord("0") + int(letter) if letter.isdecimal() else ord(letter)
        multiplier, increment = (
            multiplier * _HASH_BASE % 2**64,
            (increment * _HASH_BASE + value) % 2**64,
        )
    return multiplier, increment


@kernel
def _hash_lines(code_points: Array, starts: Array, coefficients: Array) -> Array:
    keys = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(keys)):
        key = np.uint64(0)
        for code_point in code_points[starts[row] : starts[row + 1]]:
            key = key * coefficients[code_point, 0] + coefficients[code_point, 1]
        keys[row] = key
    return keys
