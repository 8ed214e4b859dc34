"""Parsing and matching of BCP 47 language codes."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

import langcodes
from langcodes.data_dicts import LIKELY_SUBTAGS, MACROLANGUAGES
from langcodes.registry_parser import parse_registry

from simulflow.errors import SimulflowError

_COMPOSITE_SCRIPTS = {
    "Hans": ("Han",),
    "Hant": ("Han",),
    "Jpan": ("Han", "Hiragana", "Katakana"),
    "Kore": ("Hangul", "Han"),
}
_DIGRAPHIC_LANGUAGES = ("sr", "uz", "bs")  # One corpus may mix Latin and Cyrillic.
# Windows and gettext script suffixes, and their BCP 47 equivalents.
_SCRIPT_SUFFIXES = {"-chs": "-hans", "-cht": "-hant", "@latin": "-latn", "@cyrillic": "-cyrl"}
_RIGHT_TO_LEFT_SCRIPTS = (
    "Arab",
    "Aran",
    "Hebr",
    "Thaa",
    "Syrc",
    "Nkoo",
    "Adlm",
    "Rohg",
    "Mand",
    "Samr",
)
# These never match a request for their macrolanguage (ms, zh).
_DISTINCT_FROM_MACROLANGUAGE = ("id", "yue")


@cache
def _parse_tag(code: str) -> langcodes.Language:
    tag = code.strip().lower().replace("_", "-")
    for suffix, script in _SCRIPT_SUFFIXES.items():
        if tag.endswith(suffix):
            primary_subtag, dash, other_subtags = tag.removesuffix(suffix).partition("-")
            tag = primary_subtag + script + dash + other_subtags
    try:
        language = langcodes.Language.get(tag)
        if language.language and language.is_valid():
            return language
    except ValueError:
        pass
    raise SimulflowError(f"'{code}' is not a language code, such as en, de or zh-CN")


def get_base_language(code: str) -> str:
    """Return the primary language subtag: `en` for `EN`, `eng`, `en-US` and `en_GB`."""
    return str(_parse_tag(code).prefer_macrolanguage().language)


def get_macrolanguage(code: str) -> str:
    """Return `no` for `nb` and `zh` for `yue`, or else the base language."""
    return str(MACROLANGUAGES.get(get_base_language(code), get_base_language(code)))


@cache
def get_likely_script(code: str) -> str | None:
    """Return the ISO 15924 script, such as `Hant` for `zh-TW`, or None if it is unknown."""
    tag = _parse_tag(code)
    for language in (get_base_language(code), get_macrolanguage(code)):
        if language in LIKELY_SUBTAGS:
            return (
                langcodes.Language.make(language, None, tag.script, tag.territory).maximize().script
            )
    return tag.script


def get_scripts(code: str) -> tuple[str, ...]:
    """Return the Unicode scripts that text in `code` may use, or () if they are unknown."""
    script = get_likely_script(code)
    if script is None:
        return ()
    if not has_script_subtag(code) and get_base_language(code) in _DIGRAPHIC_LANGUAGES:
        return ("Latn", "Cyrl")
    return _COMPOSITE_SCRIPTS.get(script, (script,))


def get_text_direction(code: str | None) -> str:
    """Return a value for HTML's `dir` attribute: `ltr`, `rtl` or `auto`."""
    script = get_likely_script(code) if code else None
    if not script:
        return "auto"
    return "rtl" if script in _RIGHT_TO_LEFT_SCRIPTS else "ltr"


def has_script_subtag(code: str) -> bool:
    return _parse_tag(code).script is not None


@cache
def score_language_match(label: str, code: str) -> int:
    """Score how well `label`, a code or an English language name, matches `code`.

    Returns:
        5 for the same tag, 4 for the same language and script, 2 or 3 for an English name or a
        member of the macrolanguage, 1 if the script may differ, and 0 for no match.
    """
    requested = _parse_tag(code)
    try:
        available = _parse_tag(label)
    except SimulflowError:
        return 2 if label.strip().casefold() in _get_english_names(code) else 0
    same_language = get_base_language(label) == get_base_language(code)
    if not (same_language or _is_macrolanguage_member(label, code)):
        return 0
    if available == requested:
        return 5
    if get_likely_script(label) != get_likely_script(code):
        # A code such as `zh` or `sr` does not determine the script.
        return 0 if _determines_script(label) and _determines_script(code) else 1
    if not same_language:
        return 3 if get_base_language(label) == "nb" else 2  # `no` usually means Bokmål.
    return 4


def select_language_labels(labels: Iterable[str], code: str) -> list[str]:
    """Return the `labels` that match `code`, best first.

    The results share one language and script, so `zh` selects `zh-CN` or `zh-TW`, but never both.
    """
    matches = sorted(filter(lambda label: score_language_match(label, code), labels))
    matches.sort(key=lambda label: -score_language_match(label, code))
    return [
        label for label in matches if _get_variety(label, code) == _get_variety(matches[0], code)
    ]


def _get_variety(label: str, code: str) -> tuple[str, str | None]:
    if label.strip().casefold() in _get_english_names(code):
        label = get_base_language(code)
    language = get_base_language(label)
    return "nb" if language == "no" else language, get_likely_script(label)


def _is_macrolanguage_member(label: str, code: str) -> bool:
    available, requested = get_base_language(label), get_base_language(code)
    if (available, requested) == ("no", "nb"):
        return True
    return get_macrolanguage(label) == requested and available not in _DISTINCT_FROM_MACROLANGUAGE


def _determines_script(code: str) -> bool:
    """Whether `code` fixes the script. A region does so for Chinese, but not for Serbian."""
    tag = _parse_tag(code)
    return bool(
        tag.script or (tag.territory and get_base_language(code) not in _DIGRAPHIC_LANGUAGES)
    )


@cache
def _get_english_names(code: str) -> frozenset[str]:
    subtags = {get_base_language(code), _parse_tag(code).language}
    if "nb" in subtags:
        subtags.add("no")
    return frozenset(name.casefold() for name in _read_registry_names(subtags))


def get_english_name(code: str) -> str:
    """Return `German` for `de`, and `Traditional Chinese` for `zh-TW`."""
    traditional = get_base_language(code) == "zh" and get_likely_script(code) == "Hant"
    return "Traditional " * traditional + next(
        _read_registry_names({get_base_language(code)}), code
    )


def _read_registry_names(subtags: set[str | None]) -> Iterator[str]:
    for entry in parse_registry():
        if entry["Type"] == "language" and entry["Subtag"] in subtags:
            yield from (re.sub(r"^Modern | \(.*", "", name) for name in entry["Description"])
