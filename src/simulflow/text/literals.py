"""Detection of literals: spans of a source text that must be copied, and not translated."""

import unicodedata
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import regex

from simulflow.text.languages import get_base_language, get_scripts
from simulflow.text.markup import TAG
from simulflow.text.sentences import FINAL_MARKS

# XML and HTML tags, and the override blocks of subtitles, such as {\an8}.
MARKUP = r"</?[A-Za-z][\w:.-]*+(?:\s+[\w:-]+\s*=[^<>]*+)?\s*/?>|\{\\[^{}]*+\}"
EMOJI = (
    r"(?:[\d#*]\ufe0f?\u20e3|[\p{Extended_Pictographic}\p{Regional_Indicator}]"
    r"[\p{Emoji_Modifier}\ufe0f\u200d\U000e0020-\U000e007f]*)+"
)
_FORMAT_FIELD = (
    r"\{\{[^{}]*+\}\}|[$%#]?\{[^{}\s]*+\}"
    r"|(?<![\d%])%(?:\d\$|\(\w+\))?[-+0#]?\d*(?:\.\d+)?l{0,2}[sdifux@](?![A-Za-z])"
)
_URL_CHARACTER = r"[\p{Latin}\p{Cyrillic}\d_~:/?#@!$&*+,;=%.|-]"
_URL_TAIL = rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\)|\[\w*+\])*(?<![.,;:!?])"
_ADDRESS = (
    rf"(?<![\p{{Latin}}\d_.@+-])(?:(?:[A-Za-z]++://|(?i:www)\.){_URL_TAIL}"
    r"|[\p{Latin}\d_.+-]++@[\p{Latin}\d-]++(?:\.[\p{Latin}\d-]++)+"
    r"|(?:[\p{Latin}\d-]++\.)+(?:(?:com|org|net|edu|gov|info|io|eu|de|fr|uk|ch|cz|ru|jp|cn)"
    rf"(?![\p{{Latin}}\d])|[a-z]{{2,3}}(?=/))(?:/{_URL_TAIL})?"
    r"|[@#]\p{Latin}[\p{Latin}\d_]++)"
)
_SYNTAX = regex.compile(
    rf"(?P<TAG>{MARKUP})|(?P<VERBATIM>{_FORMAT_FIELD}|{_ADDRESS})|(?P<EMOJI>{EMOJI}(?: {EMOJI})*)"
)
_SYNTAX_HINT = regex.compile(r"[<{%@#]|\.\w|://")
_UNCLOSED_SYNTAX = regex.compile(r"(?:<[A-Za-z][\w:.-]*+(?:\s+[\w:-]+\s*=[^<>]*+)?|\{\{[^{}]*+)$")
_LATIN_TOKEN = r"(?:[\p{Latin}\p{M}\p{N}\p{Sm}\p{So}‰]|(?<=\d)[.,](?=\d))++"
_LATIN_LETTER_NAME = regex.compile(r"LATIN \w+ \w+ (?:DOTLESS |SHARP )?([A-Z]{1,2})(?: WITH .*)?")
# The letters outside ASCII in the alphabets of languages that use the Latin script.
_ALPHABETS = {
    "ca": "àçèéíïòóúü", "cs": "áčďéěíňóřšťúůýž", "da": "åæø", "de": "äöüß", "es": "áéíñóúü",
    "et": "äõöšüž", "fi": "åäö", "fr": "àâçèéêëîïôœùûü", "hr": "čćđšž", "hu": "áéíóöőúüű",
    "is": "áæðéíóöþúý", "it": "àèéìòù", "lt": "ąčęėįšųūž", "lv": "āčēģīķļņšūž", "nb": "åæø",
    "nl": "éëï", "no": "åæø", "pl": "ąćęłńóśźż", "pt": "àáâãçéêíóôõú", "ro": "ăâîșşțţ",
    "sk": "áäčďéíĺľňóôŕšťúýž", "sl": "čšž", "sv": "åäö", "tr": "çğıİöşü",
}  # fmt: skip


class LiteralKind(Enum):
    TAG = auto()  # Markup, which has no grammatical role.
    EMOJI = auto()
    VERBATIM = auto()  # An address or a format field.
    FOREIGN_SCRIPT = auto()  # Words in another script, with out-of-vocabulary letters.
    SYMBOL = auto()  # A token with an out-of-vocabulary symbol, such as 3×4.
    FOREIGN_WORD = auto()  # A Latin word with an out-of-vocabulary letter of another language.
    NATIVE_WORD = auto()  # A word whose out-of-vocabulary letters are the source language's.


class Literal(NamedTuple):
    start: int
    end: int
    text: str
    kind: LiteralKind


def find_literals(
    text: str, is_in_vocabulary: Callable[[str], bool], language: str | None
) -> list[Literal]:
    """Return the literals of `text` in order.

    Args:
        text: A source sentence, or a prefix of one.
        is_in_vocabulary: Whether the model's vocabulary has a character.
        language: The code of the source language, if it is known.
    """
    unknown = {character for character in set(text) - {" "} if not is_in_vocabulary(character)}
    if not unknown and not _SYNTAX_HINT.search(text):
        return []
    literals = []
    for match in _SYNTAX.finditer(text):
        kind = LiteralKind[str(match.lastgroup)]
        if kind is LiteralKind.TAG and not _is_markup(match[0], text):
            kind = LiteralKind.VERBATIM
        if kind is not LiteralKind.EMOJI or unknown.intersection(match[0]):
            literals.append(Literal(match.start(), match.end(), match[0], kind))
    if unknown:
        masked_text = _SYNTAX.sub(lambda match: "\0" * len(match[0]), text)
        literals += _find_unknown_tokens(masked_text, unknown, language)
    return sorted(literals)


def find_edge_literals(text: str, literals: list[Literal]) -> tuple[list[Literal], list[Literal]]:
    """Return those of `literals` that precede the sentence `text`, and those that follow it.

    These are tags and emoji, except tags whose partner is inside the sentence. If `text` has no
    words to translate, all of `literals` precede it.
    """
    prose = text
    for literal in reversed(literals):
        if literal.kind not in (LiteralKind.NATIVE_WORD, LiteralKind.FOREIGN_WORD):
            prose = prose[: literal.start] + " " * len(literal.text) + prose[literal.end :]
    if not any(map(str.isalnum, prose)):
        return literals, []
    decorations = [item for item in literals if item.kind in (LiteralKind.TAG, LiteralKind.EMOJI)]
    for literal in decorations:
        text = text[: literal.start] + " " * len(literal.text) + text[literal.end :]
    start = len(text) - len(text.lstrip())
    end = len(regex.sub(rf"(?r)[\s{FINAL_MARKS}]+$", "", text))
    leading = [literal for literal in decorations if literal.start < start]
    trailing = [literal for literal in decorations if literal.start >= end]
    inner_names = [_get_tag_name(item) for item in decorations if start <= item.start < end]
    unpaired_names = {name for name in inner_names if name and inner_names.count(name) % 2}
    while unpaired_names.intersection(map(_get_tag_name, leading)):
        leading.pop()
    while unpaired_names.intersection(map(_get_tag_name, trailing)):
        trailing.pop(0)
    return leading, trailing


def strip_unclosed_syntax(text: str) -> str:
    """Remove a tag or format field at the end of `text` whose remaining words have not arrived."""
    return str(_UNCLOSED_SYNTAX.sub("", text)) if "<" in text or "{" in text else text


def transliterate(word: str, is_in_vocabulary: Callable[[str], bool]) -> str:
    """Replace each out-of-vocabulary Latin letter by its base letter, and each digit by ASCII's."""

    def transliterate_character(character: str) -> str:
        if is_in_vocabulary(character):
            return character
        if character.isdecimal():
            return str(int(character))
        if match := _LATIN_LETTER_NAME.fullmatch(unicodedata.name(character, "")):
            return str(match[1].capitalize() if character.isupper() else match[1].lower())
        return "" if unicodedata.combining(character) else character

    return "".join(map(transliterate_character, word))


def _get_tag_name(literal: Literal) -> str:
    match = regex.match(r"</?([\w:.-]+)", literal.text)
    return str(match[1]) if match else ""


def _is_markup(tag: str, text: str) -> bool:
    """`<Enter>` without a closing tag is a word of the sentence."""
    return bool(TAG.fullmatch(tag) or set(tag) & set("/=\\") or f"</{tag[1:]}" in text)


def _find_unknown_tokens(text: str, unknown: set[str], language: str | None) -> Iterator[Literal]:
    alphabet = _ALPHABETS.get(get_base_language(language), "") if language else ""
    for match in _compile_token_pattern(language).finditer(text):
        if not (characters := unknown.intersection(match[0])):
            continue
        if match.lastgroup == "foreign_script":
            # Without a language, one known letter shows that the script is the source's.
            if not language and any(letter.isalpha() for letter in set(match[0]) - unknown):
                continue
            context = text[max(0, match.start() - 1) : match.end() + 1]
            if len(match[0]) == 1 and regex.search(r"\p{Latin}", context):  # Maβnahme, μg.
                continue
            kind = LiteralKind.FOREIGN_SCRIPT
        elif characters <= set(alphabet + alphabet.upper()):
            kind = LiteralKind.NATIVE_WORD
        elif regex.fullmatch(r"[\p{L}\p{M}\d.,]+", "".join(characters)):
            kind = LiteralKind.FOREIGN_WORD
        else:
            kind = LiteralKind.SYMBOL
        yield Literal(match.start(), match.end(), match[0], kind)


@cache
def _compile_token_pattern(language: str | None) -> regex.Pattern[str]:
    scripts = ["Latin", "Common", *(get_scripts(language) if language else ())]
    native_letters = "".join(rf"\p{{scx={script}}}" for script in scripts)
    foreign_word = rf"(?:[\p{{L}}--[{native_letters}]][\p{{M}}\u200c\u200d]*+)++"
    foreign_run = rf"{foreign_word}(?:[ \u200b]{foreign_word})*+"
    return regex.compile(rf"(?P<foreign_script>{foreign_run})|(?!\p{{M}}){_LATIN_TOKEN}", regex.V1)
