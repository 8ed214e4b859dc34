"""The languages that a pretrained model supports, and how its prompt names them."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import langcodes
from langcodes.registry_parser import parse_registry

from simulflow.errors import SimulflowError, require
from simulflow.models.pretrained.reference import PretrainedReference
from simulflow.text.languages import (
    get_base_language,
    get_english_name,
    get_likely_script,
    get_macrolanguage,
    has_script_subtag,
    score_language_match,
)

# The language tokens of M2M100, mBART and NLLB; of Marian; and of MADLAD-400.
PAIR_TOKEN = re.compile(r"__([a-z]{2,3})__|([a-z]{2})_[A-Z]{2}|([a-z]{3}_[A-Z][a-z]{3})")
MARIAN_TOKEN = re.compile(r">>([a-z]{2,3}(?:_\w+)?)<<")
MADLAD_TOKEN = re.compile(r"<2([a-z]{2,3}(?:[_-]\w+)?)>")
_OPUS_CODES = {"pob": "pt-BR", "zhs": "zh-Hans", "zht": "zh-Hant"}  # Not those of ISO 639.


def resolve_languages(reference: PretrainedReference, tokeniser: Any) -> list[str] | None:
    """Return the source and target codes: those of `reference`, checked against the ones that a
    Marian tokeniser declares, or else the declared ones. None if they are unknown."""
    declared = [
        _parse_declared_languages(getattr(tokeniser, name, None))
        for name in ("source_lang", "target_lang")
    ]
    if not reference.languages:
        is_single_pair = all(len(codes) == 1 for codes in declared)
        return [codes[0] for codes in declared] if is_single_pair else None
    for side, codes, language in zip(
        ("source", "target"), declared, reference.languages, strict=True
    ):
        require(
            not codes or any(_is_same_language(code, language) for code in codes),
            f"{reference.name} has the {side} language {', '.join(codes)}, and not {language}",
        )
    return list(reference.languages)


def _parse_declared_languages(label: str | None) -> list[str]:
    """`fr`, `fra` or `fr+es`. Empty for a group, such as `ROMANCE`, `gem` or `mul`."""
    label = "sr+hr+bs" if label in ("sh", "hbs") else label  # Serbo-Croatian.
    codes = re.split(r"\+|_(?=[a-z]{2,3}(?:_|$))", label or "")
    try:
        codes = [get_base_language(_OPUS_CODES.get(code, code)) for code in codes]
    except SimulflowError:
        return []
    scopes = {_get_registry_entry("language", code).get("Scope") for code in codes}
    return [] if scopes & {"collection", "special", "private-use"} else list(dict.fromkeys(codes))


def _is_same_language(declared: str, language: str) -> bool:
    return bool(score_language_match(declared, language)) or declared == get_macrolanguage(language)


def find_language_tokens(tokens: Iterable[str], pattern: re.Pattern[str]) -> dict[str, str]:
    """Return the language code of each of the `tokens` that matches `pattern`."""
    matches = filter(None, map(pattern.fullmatch, tokens))
    codes = {match[0]: match[match.lastindex or 0] for match in matches}
    return {token: _OPUS_CODES.get(code, code) for token, code in codes.items()}


def select_language_label(
    model_name: str, codes: Mapping[str, str], language: str, is_target: bool
) -> str:
    """Return the key of `codes` whose value is closest to `language`: the same variety, or else
    the language with no region. A target whose script the model cannot select is refused."""
    label = max(
        sorted(codes),
        key=lambda key: (score_language_match(codes[key], language), not _get_region(codes[key])),
    )
    score = score_language_match(codes[label], language)
    require(score, f"{model_name} does not know the language {language}")
    has_script = has_script_subtag(language) or (
        get_base_language(language) == "zh" and _get_region(language)
    )
    require(
        not (is_target and has_script)
        or get_likely_script(codes[label]) == get_likely_script(language),
        f"{model_name} cannot select the script of {language}. Its closest target language is "
        f"{codes[label]}",
    )
    return label


def describe_language(code: str) -> str:
    """`German` for `de`, `Portuguese (Brazil)` for `pt-BR`, and `Serbian (Latin script)` for
    `sr-Latn`."""
    name, script, region, details = (
        get_english_name(code),
        get_likely_script(code),
        _get_region(code),
        [],
    )
    if script in ("Hans", "Hant"):
        name = "Simplified " * (script == "Hans" and bool(region or has_script_subtag(code))) + name
    elif script and has_script_subtag(code):
        details.append(_get_registry_entry("script", script)["Description"][0] + " script")
    if region:
        details.append(_get_registry_entry("region", region).get("Description", [region])[0])
    return f"{name} ({', '.join(details)})" if details else name


def _get_region(code: str) -> str | None:
    try:
        return langcodes.Language.get(code).territory
    except ValueError:
        return None


@cache
def _get_registry_entry(entry_type: str, subtag: str) -> dict[str, Any]:
    entries = (e for e in parse_registry() if e["Type"] == entry_type and e["Subtag"] == subtag)
    return next(entries, {})
