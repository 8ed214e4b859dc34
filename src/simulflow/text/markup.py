"""Decodes HTML entities and removes formatting tags in running text."""

import html
import re
from html.entities import html5

import regex

# The semicolon is required, or the "&copy=1" of a URL would change.
_ENTITY = re.compile(r"&(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});")
_INLINE = "a|abbr|b|big|code|del|em|font|i|ins|kbd|mark|s|small|span|strong|sub|sup|tt|u"
_BLOCK = "blockquote|br|div|h[1-6]|hr|img|li|ol|p|table|td|th|tr|ul"
TAG = re.compile(rf"</?(?:({_INLINE})|{_BLOCK})(?:\s+[\w:-]+\s*=[^<>]*)?\s*/?>", re.IGNORECASE)
GAP_MARKER = "\0"  # Marks a removed line break or placeholder, for `replace_gap_markers`.
_CJK = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\uff01-\uff60"
_NO_SPACE = regex.compile(rf"(?<=^|[\s\p{{Ps}}{_CJK}])\0|\0(?=$|[\s\p{{Pe}}.,;:!?%{_CJK}])")


def unescape_entities(text: str) -> str:
    """Decode one level of HTML entities, which include Moses' escapes."""
    return _ENTITY.sub(_decode_entity, text) if "&" in text else text


def _decode_entity(entity: re.Match[str]) -> str:
    if entity[1].startswith("#"):
        return html.unescape(entity[0]) or " "
    return html5.get(f"{entity[1]};", entity[0])


def strip_tags(text: str) -> str:
    """Delete inline tags such as <b>, and replace block tags such as <br> by a space."""
    return TAG.sub(lambda tag: "" if tag[1] else " ", text) if "<" in text else text


def replace_gap_markers(text: str) -> str:
    """Replace each `GAP_MARKER` by a space, or delete it next to a space, punctuation or CJK."""
    return (
        _NO_SPACE.sub("", re.sub("\0+", GAP_MARKER, text)).replace(GAP_MARKER, " ")
        if GAP_MARKER in text
        else text
    )
