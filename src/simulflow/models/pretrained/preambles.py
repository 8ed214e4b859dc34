"""Recognises the line that a chat model may write before its translation."""

import regex

_INTRODUCTION = regex.compile(
    r"\W*((sure|certainly|of course|okay|ok|absolutely)\b\W*)?"
    r"((here is|here's|here’s|below is|i can|i will|i'll)\b.*\btranslat.*"
    r"|(the )?(\w+ )?translation( is| in\w* \w+)?\W*)?",
    regex.IGNORECASE,
)
MAX_INTERJECTION_LENGTH = 16  # Characters. Such a source may really mean "Of course."
_FINAL_COLON = regex.compile(r"[:：][\s*_]*$")


def is_preamble(line: str, source: str) -> bool:
    """Whether generation continues after `line`, the model's output up to a newline.

    A preamble has no words, announces a translation, or ends in a colon that `source` lacks.
    """
    has_new_colon = _FINAL_COLON.search(line) and not _FINAL_COLON.search(source)
    is_short_reply = max(len(line), len(source)) <= MAX_INTERJECTION_LENGTH and line.strip()
    return bool(has_new_colon or (_INTRODUCTION.fullmatch(line.strip()) and not is_short_reply))
