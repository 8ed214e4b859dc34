"""Rewriting and shortening a sentence while a system is still generating it.

A displayed word is never edited, since that would cause flicker. Rules delay no output, so they
miss a phrase that arrives one word at a time. For brevity, the last word is withheld until the next
one arrives if it might be deleted. The deletion threshold falls as the deficit grows: the number of
words that must still be deleted to reach the target length.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from rapidfuzz.distance import Prefix

from simulflow.corpus.token_edits import TokenEdit
from simulflow.streaming.processors import StyleSettings
from simulflow.style.deletion import score_brevity_deletions
from simulflow.style.editor import SentenceEditor
from simulflow.style.rewriter import Rewriter
from simulflow.text.words import has_unspaced_script, split_bare_words

BASE_THRESHOLD, THRESHOLD_SLOPE = -2.0, 3.0  # threshold = BASE_THRESHOLD - slope * deficit
LOOKAHEAD_WORDS = 5  # Future words that add to the deficit now, since they may be protected.
DELETION_RATE_FACTOR = 1.1  # Compensates for sentences in which every word is protected.
# A leaky lower bound on omission log-odds: below LOGIT_FLOOR, they fall with this slope.
LOGIT_FLOOR, LOGIT_FLOOR_SLOPE = -3.8, 0.2
MIN_DEFICIT_WORDS = 0.4  # The smallest deficit for which one word is deleted.
WITHHOLDING_MARGIN = 1  # The last word is withheld if it scores within this of the threshold.
NEXT_WORD_MARGIN = 3  # A span is kept if the next word outscores it by this much.


class IncrementalRewriter:
    """Rewrites the successive hypotheses of one sentence.

    The language model filter is not used, since it is slower than the translation itself.
    """

    def __init__(self, rewriter: Rewriter, settings: StyleSettings, is_append_only: bool) -> None:
        self.rewriter, self.should_apply_rules = rewriter, settings.rewrite
        self.is_append_only = is_append_only
        self.deletion_rate = DELETION_RATE_FACTOR * (1 - settings.brevity)
        self.tokens: list[str] = []
        self.edits: list[TokenEdit] = []
        self.committed_count = 0  # The number of leading tokens that are displayed or deleted.
        self.displayed_text = ""

    def rewrite_prefix(self, text: str, is_complete: bool) -> str:
        """Rewrite the current hypothesis.

        Args:
            text: The whole hypothesis so far. It may revise the previous one.
            is_complete: Whether this is the final hypothesis of the sentence.

        Returns:
            The text to display.
        """
        editor = SentenceEditor(text, self.rewriter.guard, self.rewriter.spelling, None)
        tokens = editor.original.tokens
        if (prefix_length := Prefix.similarity(self.tokens, tokens)) < self.committed_count:
            stale_starts = (start for start, stop, _ in self.edits if stop > prefix_length)
            self.committed_count = min([prefix_length, *stale_starts])
            self.edits = [edit for edit in self.edits if edit[1] <= prefix_length]
            self.displayed_text = ""
        if self.is_append_only:
            editor.edits = self.edits
            editor.text = editor.original.apply_edits(self.edits, editor.spellings)
        else:  # Check earlier edits again, which restores a word that a new anchor protects.
            for edit in self.edits:
                editor.try_edits(edit)
        for edit in self.rewriter.propose_edits([editor])[0] if self.should_apply_rules else ():
            if edit[0] >= self.committed_count and not editor.has_adjacent_edit(*edit[:2]):
                self._apply_without_erasure(editor, partial(editor.try_edits, edit))
        self.tokens = tokens
        self.committed_count = (
            self._delete_words(editor, is_complete) if self.deletion_rate else len(tokens)
        )
        self.edits, self.displayed_text = editor.edits, editor.text
        if self.committed_count < len(tokens):
            withheld_length = (
                len(text) - editor.original.token_matches[self.committed_count].start()
            )
            self.displayed_text = editor.text[: max(0, len(editor.text) - withheld_length)].rstrip()
        return self.displayed_text

    def _delete_words(self, editor: SentenceEditor, is_complete: bool) -> int:
        """Delete uncommitted spans from left to right, and return the new `committed_count`."""
        spans, matches = self.rewriter.find_deletion_spans([editor]), editor.original.token_matches
        word_offsets = np.cumsum([0, *(token[0].isalnum() for token in editor.original.tokens)])
        # The floor lets a sentence reach its target length even if no omission is probable.
        logits = spans.omission_logits
        logits = np.maximum(logits, LOGIT_FLOOR + LOGIT_FLOOR_SLOPE * (logits - LOGIT_FLOOR))
        scores = score_brevity_deletions(spans._replace(omission_logits=logits))
        is_one_word = spans.word_counts == 1
        word_scores = dict(zip(spans.starts[is_one_word], scores[is_one_word], strict=True))
        for index in np.lexsort((-scores, spans.starts)):
            start, stop, length = spans.starts[index], spans.stops[index], spans.word_counts[index]
            if start < self.committed_count or editor.has_adjacent_edit(start, stop):
                continue
            horizon = word_offsets[stop] + LOOKAHEAD_WORDS
            if is_complete:
                horizon = min(horizon, word_offsets[-1])
            deleted_count = sum(
                word_offsets[edit_stop] - word_offsets[edit_start] - len(replacement)
                for edit_start, edit_stop, replacement in editor.edits
            )
            deficit = self.deletion_rate * horizon - deleted_count
            if deficit < length - 1 + MIN_DEFICIT_WORDS or editor.facts.find_violated_constraint(
                start, stop, ()
            ):
                continue
            if not is_complete and word_offsets[stop] == word_offsets[-1]:
                previous_character = editor.original.text[: matches[start].start()][-1:]
                is_separable = not previous_character.strip() or has_unspaced_script(
                    matches[start][0]
                )
                threshold = BASE_THRESHOLD - THRESHOLD_SLOPE * deficit - WITHHOLDING_MARGIN
                if length == 1 and is_separable and scores[index] > threshold:
                    return int(start)
            else:
                # Adjacent spans cannot both be deleted, so a far better next word takes priority.
                threshold = BASE_THRESHOLD - THRESHOLD_SLOPE * (deficit - length + 1)
                if scores[index] > max(
                    threshold, word_scores.get(stop, -np.inf) - NEXT_WORD_MARGIN
                ):
                    self._apply_without_erasure(editor, partial(editor.try_delete, start, stop))
        return len(matches)

    def _apply_without_erasure(self, editor: SentenceEditor, try_edit: Callable[[], bool]) -> None:
        """Call `try_edit`, and undo the edit if it changes a displayed word."""
        previous_state = editor.edits, editor.text
        displayed_words = split_bare_words(self.displayed_text)
        if try_edit() and split_bare_words(editor.text)[: len(displayed_words)] != displayed_words:
            editor.edits, editor.text = previous_state
