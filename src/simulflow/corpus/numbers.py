"""Agreement between the numbers of a sentence pair, allowing for each language's notation."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.ragged import Array

_DIGITS = re.compile(r"\d+")
# A number with its separators, or with Chinese, Japanese or Korean unit characters inside it.
_NUMBER = re.compile(r"\d+(?:(?:[ .,'’٫٬]|[十百千万萬億亿兆십백천만억조]+ ?)\d+)*")
# Quantities that translators convert: 12-hour times and imperial units.
_CONVERTIBLE_QUANTITY = re.compile(
    r"\d[\d.,:]{0,15}(?: ?(?:-|–|to|and|or|by) ?\d[\d.,:]{0,15})?[ -]?"
    r"(?:(?:million|billion|square|sq\.?|cubic)[ -])*"
    r"(?:[ap]\.? ?m\b|o.clock|in the (?:afternoon|evening)|at night|°? ?F\b|"
    r"(?:degree|mile|mph|f(?:oo|ee)?t|inch|yard|yd|pound|lb|ounce|oz|stone|gallon|pint|acre)e?s?\b)"
    r"(?:[ -]\d+)?",
    re.IGNORECASE,
)
# Month numbers, which other languages write as names, and Burmese digits used as letters.
_IGNORED_DIGITS = re.compile(r"\d\d? ?[月월]|(?<=[Tt]háng )\d+|(?<!\d)[၀၄၇](?!\d)|[႐-႙]")
# Offsets from the Gregorian year: Buddhist, Minguo, Heisei, Reiwa, Persian, and two-digit years.
_YEAR_OFFSETS = (543, -1911, -1988, -2018, -621, -622, -1900, -2000)
_YEAR_RANGE = range(1500, 2100)
_MAX_DIGITS = 30


def compute_number_agreement(sources: pa.Array, targets: pa.Array) -> Array:
    """Return, per pair, the fraction of numbers that match, from the side with fewer numbers.

    The score is 1 if either side has no number.
    """
    scores = np.ones(len(sources), np.float32)
    both_have_digits = pc.and_(
        *(pc.match_substring_regex(side, r"\p{Nd}") for side in (sources, targets))
    )
    sides = (side.filter(both_have_digits).to_pylist() for side in (sources, targets))
    scores[both_have_digits.to_numpy(zero_copy_only=False)] = list(map(_score_pair, *sides))
    return scores


def _score_pair(source: str, target: str) -> float:
    if _DIGITS.findall(source) == _DIGITS.findall(target):
        return 1
    texts = [
        _IGNORED_DIGITS.sub(" ", _CONVERTIBLE_QUANTITY.sub(" ", text)) for text in (source, target)
    ]
    best_score = 0.0
    # "7 500" and "9.30" may each be one number or two.
    for pattern in (_NUMBER, _DIGITS):
        smaller_set, larger_set = sorted(
            (_extract_numbers(pattern, text) for text in texts), key=len
        )
        if not smaller_set:
            return 1
        stripped_numbers = set(map(_strip_zeros, larger_set))
        match_count = sum(
            _strip_zeros(value) in stripped_numbers
            or not larger_set.isdisjoint(_list_equivalent_numbers(value))
            for value in smaller_set
        )
        best_score = max(best_score, match_count / len(smaller_set))
    return best_score


def _extract_numbers(pattern: re.Pattern[str], text: str) -> set[int]:
    digits = ("".join(_DIGITS.findall(number))[:_MAX_DIGITS] for number in pattern.findall(text))
    return set(map(int, digits)) - {0}


def _strip_zeros(value: int) -> str:
    """Remove all zeros, so that 1,500,000 matches 1,5 Mio and 150万."""
    return str(value).replace("0", "")


def _list_equivalent_numbers(value: int) -> list[int]:
    """List `value` as an hour on the other clock, or as a year in another notation."""
    if value in _YEAR_RANGE:
        return [value + offset for offset in _YEAR_OFFSETS]
    hours = [(value + 11) % 24 + 1] if value <= 24 else []
    return hours + [value - offset for offset in _YEAR_OFFSETS if value - offset in _YEAR_RANGE]
