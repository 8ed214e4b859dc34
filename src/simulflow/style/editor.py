"""Applying edits to one sentence, subject to the meaning guard and the language model filter."""

from collections.abc import Callable, Mapping
from functools import cached_property

from simulflow.corpus.token_edits import TokenEdit, TokenisedText
from simulflow.style.constraints import MeaningGuard, SentenceFacts

# The outcome of a sentence is CHANGED, UNCHANGED, or the reason why its last edit was rejected.
CHANGED, UNCHANGED = "changed", "unchanged"
GRAMMAR = "grammar"  # The language model filter rejected the edit.
EditFilter = Callable[[str, str, bool], bool]  # See `LanguageModelFilter.is_edit_allowed`.


class SentenceEditor:
    """Accumulates accepted edits. Their token indices always refer to the original sentence."""

    def __init__(
        self,
        text: str,
        guard: MeaningGuard,
        spellings: Mapping[str, str],
        edit_filter: EditFilter | None,
    ) -> None:
        self.original, self.text = TokenisedText(text), text
        self.guard, self.spellings, self.edit_filter = guard, spellings, edit_filter
        self.edits: list[TokenEdit] = []
        self.outcome = UNCHANGED

    @cached_property
    def facts(self) -> SentenceFacts:
        return self.guard.extract_facts(self.original)

    def has_adjacent_edit(self, start: int, stop: int) -> bool:
        """Whether an accepted edit overlaps or adjoins the tokens `start:stop`."""
        return any(
            start <= edit_stop and edit_start <= stop for edit_start, edit_stop, _ in self.edits
        )

    def try_edits(self, *edits: TokenEdit) -> bool:
        """Apply all of `edits` or none, and return whether they were applied.

        An editor with an `edit_filter` must be given one edit at a time.
        """
        all_edits = sorted([*self.edits, *edits])
        text = self.original.apply_edits(all_edits, self.spellings)
        if text == self.text:
            return False
        violation = self.guard.find_violated_constraint(
            self.original, TokenisedText(text), self.facts
        )
        if not violation and self.edit_filter and self.is_word_change(edits[0]):
            is_contraction = any("'" in token for token in edits[0][2])
            violation = None if self.edit_filter(self.text, text, is_contraction) else GRAMMAR
        if violation:
            self.outcome = CHANGED if self.edits else violation
            return False
        self.edits, self.text, self.outcome = all_edits, text, CHANGED
        return True

    def try_delete(self, start: int, stop: int) -> bool:
        """Delete the tokens `start:stop` if allowed, and return whether they were deleted.

        A single word between commas ("it is, however, late") is deleted with both commas.
        """
        tokens = self.original.tokens
        if self.has_adjacent_edit(start, stop) or self.facts.find_violated_constraint(
            start, stop, ()
        ):
            return False
        if tokens[stop : stop + 1] in (["'"], ["’"]):  # A possessive apostrophe would remain.
            return False
        is_between_commas = (
            start and stop == start + 1 and tokens[start - 1 : stop + 1 : 2] == [",", ","]
        )
        if is_between_commas and self.try_edits((start - 1, stop + 1, ())):
            return True
        return self.try_edits((start, stop, ()))

    def is_word_change(self, edit: TokenEdit) -> bool:
        """Whether `edit` changes more than punctuation."""
        start, stop, replacement = edit
        old_words = [token for token in self.original.tokens[start:stop] if token[0].isalnum()]
        return old_words != [token for token in replacement if token[0].isalnum()]
