"""Replaces token spans in a sentence and preserves the text around them."""

from collections.abc import Mapping, Sequence

from simulflow.text.words import find_tokens, has_unspaced_script

TokenEdit = tuple[int, int, Sequence[str]]  # Start index, exclusive stop index, replacement tokens.
COMMAS = ",，、،"
_TERMINATORS, _FULL_WIDTH_TERMINATORS = frozenset(".?!"), frozenset("。？！")
_CLOSING_PUNCTUATION = frozenset(".,;:!?%)]}…،")
# No space follows a full-width mark.
_FULL_WIDTH_CLOSING_PUNCTUATION = _FULL_WIDTH_TERMINATORS | frozenset("，、；：")


class TokenisedText:
    """A text, its lower-cased tokens, and each token's match in the text."""

    def __init__(self, text: str) -> None:
        self.text, self.token_matches = text, find_tokens(text)
        self.tokens = [token[0].lower() for token in self.token_matches]

    def apply_edits(self, edits: Sequence[TokenEdit], spellings: Mapping[str, str]) -> str:
        """Return the text with `edits` applied, and spacing and capitalisation repaired.

        Args:
            edits: Replacements, sorted and not overlapping.
            spellings: The cased spelling of each lower-cased replacement token.
        """
        if not edits:
            return self.text
        text, copied_offset, sentence_starts = "", 0, []
        for start, stop, tokens in edits:
            first_match, last_match = self.token_matches[start], self.token_matches[stop - 1]
            text = _append_text(text, self.text[copied_offset : first_match.start()])
            previous_token = self.tokens[start - 1]
            starts_sentence = (
                start == 0
                or previous_token in _FULL_WIDTH_TERMINATORS
                or (previous_token in _TERMINATORS and first_match[0].istitle())
            )
            if starts_sentence:
                sentence_starts.append((len(text), first_match[0][0].isupper()))
            original_spellings = {
                self.tokens[index]: self.token_matches[index][0]
                for index in range(max(1, start), stop)
            }
            for token in tokens:
                if text[-1:].isalnum() or text[-1:] in _CLOSING_PUNCTUATION:
                    text += _get_separator(text, token)
                text = _append_text(
                    text, original_spellings.get(token, spellings.get(token, token))
                )
            copied_offset = last_match.end()
            if starts_sentence and not tokens and self.text.startswith(",", copied_offset):
                copied_offset += 1
            if (tokens or text[-1:].isalnum()) and self.text[
                copied_offset : copied_offset + 1
            ].isalnum():
                text += _get_separator(text, self.text[copied_offset])
        text = _append_text(text, self.text[copied_offset:])
        for index, is_capitalised in reversed(sentence_starts):
            remainder = text[index:].lstrip(COMMAS + ";:；：—― ")
            text = text[:index] + (
                remainder[:1].upper() + remainder[1:] if is_capitalised else remainder
            )
        return " ".join(text.split())


def _get_separator(left: str, right: str) -> str:
    return "" if has_unspaced_script(left[-1:] + right[:1]) else " "


def _append_text(text: str, suffix: str) -> str:
    """Concatenate, dropping spaces and commas that would precede closing punctuation."""
    first_character = suffix.lstrip()[:1]
    if (
        first_character in _CLOSING_PUNCTUATION
        or first_character in _FULL_WIDTH_CLOSING_PUNCTUATION
    ):
        return text.rstrip().rstrip(COMMAS) + suffix.lstrip()
    return text + suffix
