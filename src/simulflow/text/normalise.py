"""Text normalisation, shared by training and inference."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Literal

from simulflow.text.markup import unescape_entities

UnicodeForm = Literal["NFC", "NFKC"]

# Non-whitespace controls, soft hyphens, direction marks, byte order marks, lone surrogates and
# non-characters. The zero-width joiner and non-joiner affect spelling, and are kept.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u200e\u200f\u202a-\u202e\u2060-\u206f"
    r"\ufeff\ufff9-\ufffb\ufffe\uffff\ud800-\udfff]"
)
ZERO_WIDTH_SPACE = "\u200b"  # Marks word boundaries in Thai, Lao, Burmese and Khmer.
_SOUTHEAST_ASIAN_SCRIPTS = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\uaa60-\uaadf"
)
_ZERO_WIDTH_SPACES = re.compile(
    rf"(?<=[{_SOUTHEAST_ASIAN_SCRIPTS}])(\u200b)+(?=[\w{_SOUTHEAST_ASIAN_SCRIPTS}])"
    rf"|(?<=\w)(\u200b)+(?=[{_SOUTHEAST_ASIAN_SCRIPTS}])|\u200b+"
)
_TOKENISED_APOSTROPHE = re.compile(r"(?<=\w) ' (?=s\b)")


def normalise_text(text: str, form: UnicodeForm = "NFC") -> str:
    """Remove invisible characters, apply the Unicode `form`, and collapse whitespace.

    A zero-width space is kept only where it marks a word boundary.
    """
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
        if ZERO_WIDTH_SPACE in text:
            text = _ZERO_WIDTH_SPACES.sub(r"\1\2", text)
    return " ".join(unicodedata.normalize(form, text).split())


@cache
def build_corpus_normaliser(
    language: str, tokenised: bool, form: UnicodeForm
) -> Callable[[str], str]:
    """Return a function that decodes entities, normalises and, if `tokenised`, detokenises.

    `language` is a base language code.
    """
    if not tokenised:
        return lambda text: normalise_text(unescape_entities(text), form)
    from sacremoses import MosesDetokenizer

    detokeniser = MosesDetokenizer(language)

    def normalise_tokenised(text: str) -> str:
        # Moses would treat the apostrophe in "union ' s" as an opening quote.
        tokens = _TOKENISED_APOSTROPHE.sub(
            "'", normalise_text(unescape_entities(text), form)
        ).split()
        return str(detokeniser.detokenize(tokens, unescape=False))

    return normalise_tokenised
