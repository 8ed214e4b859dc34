"""Whisper has one token for Chinese, and writes a mixture of its two scripts."""

from collections.abc import Callable
from functools import cache

from simulflow.errors import require_extra
from simulflow.text.languages import get_base_language, get_likely_script, get_macrolanguage


@cache
def load_script_converter(language: str) -> Callable[[str], str] | None:
    """Return the conversion to the script of a Chinese `language` code, and None for any other."""
    if get_macrolanguage(language) != "zh":
        return None
    with require_extra("speech"):
        from opencc import OpenCC

    regions = {"hk", "mo"} & set(language.lower().replace("_", "-").split("-"))
    traditional = "s2hk" if regions or get_base_language(language) == "yue" else "s2tw"
    convert: Callable[[str], str] = OpenCC(
        traditional if get_likely_script(language) == "Hant" else "t2s"
    ).convert
    return convert


def convert_in_context(convert: Callable[[str], str], before: str, text: str, after: str) -> str:
    """Convert `text`, whose neighbours may decide between characters, as in 頭髮 and 發展.

    The conversions of `load_script_converter` replace characters one for one."""
    return convert(before + text + after)[len(before) : len(before) + len(text)]
