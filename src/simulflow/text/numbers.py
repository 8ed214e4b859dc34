"""Detection of numbers that a translation has miscopied from its source."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import regex
from rapidfuzz.distance import Indel

from simulflow.text.languages import get_base_language

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

NUMBER = regex.compile(r"(?:\d{1,3}(?:[ '’]\d{3})++(?!\d)|\d++)(?:[.,:٫٬]\d++)*+")
MIN_SIMILARITY = 0.6  # Of the digits of a source number and its miscopy.
MAX_SPELLED_DIGITS = 7
# Miles, feet, pounds, inches, gallons, acres, knots, square feet and ounces in metric units.
_UNIT_FACTORS = (1.609, 3.281, 2.205, 2.54, 3.785, 2.471, 1.852, 10.76, 28.35)
_UNIT_TOLERANCE = 0.04
_DIGIT_GROUP = regex.compile(r"\d+")
_DECIMAL = regex.compile(r"(\d+)[.,](\d\d?)")
_GROUPED_INTEGER = regex.compile(r"\d{1,3}(?:\D\d{3})+")
_MYRIAD = regex.compile(r"\d[十百千万萬億亿兆십백천만억조]")


def extract_digits(number: str) -> str:
    """Return the digits of `number` in ASCII, without separators."""
    return "".join(str(int(character)) for character in number if character.isdecimal())


def find_number_repairs(
    source: str,
    translation: str,
    source_language: str,
    target_language: str,
    is_in_vocabulary: Callable[[str], bool],
) -> list[tuple[int, int, str]]:
    """Return (start, end, replacement) for each miscopied number of `translation`, in order.

    A number is a miscopy if nothing in `source` accounts for it, and its digits resemble those of
    exactly one source number for which nothing in `translation` accounts. A source number
    with an out-of-vocabulary digit needs no resemblance, since the model cannot copy it.
    """
    if _MYRIAD.search(source + translation):  # These numbers are regrouped in translation.
        return []
    source_numbers, matches = NUMBER.findall(source), list(NUMBER.finditer(translation))
    source_digits = set(map(extract_digits, source_numbers))
    output_digits = {extract_digits(match[0]) for match in matches}
    missing = [n for n in dict.fromkeys(source_numbers) if extract_digits(n) not in output_digits]
    unexplained, explained_numbers = [], set[str]()
    for match in matches:
        if extract_digits(match[0]) in source_digits:
            continue
        originals = {number for number in source_numbers if _is_equivalent(number, match[0])}
        originals.update(number for number in missing if _is_conversion(number, match[0]))
        explained_numbers |= originals
        if not originals:
            unexplained.append(match)
    pairs = [
        (match, number)
        for match in unexplained
        for number in missing
        if number not in explained_numbers
        and (
            _is_similar(number, match[0]) or not all(map(is_in_vocabulary, extract_digits(number)))
        )
        and not _is_spelled(number, translation, target_language)
        and not _is_spelled(match[0], source, source_language)
    ]
    return [
        (match.start(), match.end(), _format_like(number, match[0], target_language))
        for match, number in pairs
        if sum(other[0] is match or other[1] == number for other in pairs) == 1
    ]


def _is_similar(number: str, copy: str) -> bool:
    similarity = Indel.normalized_similarity(extract_digits(number), extract_digits(copy))
    return similarity >= MIN_SIMILARITY


def _is_equivalent(number: str, other: str) -> bool:
    """Whether `other` can be a correct rendering of the source's `number`, or of a part of it."""
    digits, other_digits = extract_digits(number), extract_digits(other)
    if digits.strip("0") == other_digits.strip("0"):  # 2 million and 2,000,000.
        return True
    groups, other_groups = (
        {extract_digits(group).lstrip("0") for group in _DIGIT_GROUP.findall(text)} - {""}
        for text in (number, other)
    )
    if groups <= other_groups or other_groups <= groups:  # A date, or an unfinished number.
        return True
    short_digits, long_digits = sorted((digits, other_digits), key=len)
    return bool(regex.fullmatch(r"(?:19|20)\d\d", long_digits)) and long_digits[2:] == short_digits


def _is_conversion(number: str, other: str) -> bool:
    """Whether the two can be one time of day, or one measurement in different units."""
    value, other_value = _parse_value(number), _parse_value(other)
    if not value or not other_value:
        return False
    low, high = sorted((value, other_value))
    if high < 25 and math.isclose(high - low, 12):  # 18.30 and 6:30 p.m.
        return True
    conversions = [low * factor for factor in _UNIT_FACTORS] + [low * 1.8 + 32]
    return any(math.isclose(high, result, rel_tol=_UNIT_TOLERANCE) for result in conversions)


def _parse_value(number: str) -> float | None:
    if match := _DECIMAL.fullmatch(number.replace(":", ".")):
        return float(f"{match[1]}.{match[2]}")
    is_integer = number.isdecimal() or _GROUPED_INTEGER.fullmatch(number)
    return float(extract_digits(number)) if is_integer else None


def _format_like(number: str, copy: str, language: str) -> str:
    """Write the source's `number` with the separators of its `copy`, or those of `language`."""
    groups = _DIGIT_GROUP.findall(number)
    if len(groups) == len(_DIGIT_GROUP.findall(copy)):
        return str(_DIGIT_GROUP.sub(lambda _: groups.pop(0), copy))
    if _GROUPED_INTEGER.fullmatch(number):
        return extract_digits(number)
    if _DECIMAL.fullmatch(number):
        from icu4py.messageformat import MessageFormat

        example = MessageFormat("{value, number}", get_base_language(language)).format(
            {"value": 1.5}
        )
        return str(example[1].join(groups))
    return number


def _is_spelled(number: str, text: str, language: str) -> bool:
    digits = extract_digits(number)
    if len(digits) > MAX_SPELLED_DIGITS or _DECIMAL.fullmatch(number):
        return False
    letters = regex.sub(r"[\s-]", "", text.lower())
    return any(spelling in letters for spelling in spell_number(int(digits), language))


@lru_cache(1 << 12)
def spell_number(number: int, language: str) -> frozenset[str]:
    """Return the cardinals and ordinals of `number` without spaces and hyphens.

    The result is empty if Unicode has no rules for `language`.
    """
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    if not (engine := _load_engine(get_base_language(language))):
        return frozenset()
    words: set[str] = set()
    for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL):
        with suppress(RbnfError, ValueError):  # Unicode has no ordinals for some languages.
            words.update(engine.format_number(number, purpose).text_by_ruleset.values())
    return frozenset(regex.sub(r"[\s\xad-]", "", word.lower()) for word in words)


@cache
def _load_engine(language: str) -> "RbnfEngine | None":
    from unicode_rbnf import RbnfEngine

    is_supported = language in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(language) if is_supported else None
