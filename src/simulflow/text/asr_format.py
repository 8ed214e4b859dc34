"""Formats text like raw speech recognition (ASR) output: lower-cased, without punctuation."""

import regex

from simulflow.text.words import has_unspaced_script, join_words_reversibly, tokenise_text

_SPOKEN_TOKEN = regex.compile(r"[\u200c\u200d]*+[^\p{P}]|[%‰§&@]")


def format_as_asr_output(text: str) -> str:
    if not has_unspaced_script(text):
        return " ".join(_extract_spoken_tokens(text))
    return " ".join(
        join_words_reversibly(tokens)
        for tokens in map(_extract_spoken_tokens, text.split())
        if tokens
    )


def map_asr_token_indices(text: str) -> dict[int, int]:
    """Map the index of each token that `format_as_asr_output` keeps to its index in the output."""
    kept_indices = (
        index for index, token in enumerate(tokenise_text(text)) if _SPOKEN_TOKEN.match(token)
    )
    return {old_index: new_index for new_index, old_index in enumerate(kept_indices)}


def _extract_spoken_tokens(text: str) -> list[str]:
    return list(filter(_SPOKEN_TOKEN.match, tokenise_text(text)))
