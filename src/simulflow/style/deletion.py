"""Deleting words from complete texts: above a score threshold, or down to a target length."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from simulflow.base.progress import log
from simulflow.base.ragged import Array
from simulflow.style.editor import SentenceEditor
from simulflow.style.omissions import DeletionSpans
from simulflow.text.words import has_unspaced_script, tokenise_text

MAX_PASSES = 3  # One pass cannot delete two adjacent spans.
LENGTH_TOLERANCE = 0.03  # The fraction of excess words that causes no warning.
RETENTION_PENALTY = 4  # Log-odds per unit of the probability that an interpreter says a word.
CONTENT_PENALTY = 3.5  # Log-odds per content word.
MAX_FUNCTION_SPAN_CONTENT = 0.2  # Up to this content word count, a span counts as function words.
# A word with lower omission log-odds is kept, since it is more likely reworded than omitted.
MIN_OMISSION_LOGIT = -1.5


class DeletionModel(Protocol):
    """The part of `Rewriter` that deletion needs."""

    def create_editor(self, text: str) -> SentenceEditor:
        """Create an editor that enforces the model's constraints.

        Args:
            text: The sentence to edit.

        Returns:
            An editor with no edits.
        """
        ...

    def find_deletion_spans(self, editors: Sequence[SentenceEditor]) -> DeletionSpans:
        """Score the deletion candidates of some sentences.

        Args:
            editors: One editor per sentence.

        Returns:
            The word spans of the original texts, with `sentence_indices` into `editors`.
        """
        ...


def score_deletions(spans: DeletionSpans, editors: Sequence[SentenceEditor]) -> Array:
    """Score spans for deletion without a target length. A span that must stay scores -inf.

    Spans of several words stay, since they usually carry content. So does a clause-final content
    word, since the language model filter has too little right context to detect its loss.
    """
    is_unspaced = np.array([bool(has_unspaced_script(editor.text)) for editor in editors])
    # In a script without spaces, only a span between punctuation is surely a complete phrase.
    is_minimal = np.where(
        is_unspaced[spans.sentence_indices], spans.is_parenthetical, spans.word_counts == 1
    )
    is_final_content = spans.has_right_boundary & (spans.content_word_counts > 0)
    is_optional = is_minimal & ~is_final_content & (spans.omission_logits > MIN_OMISSION_LOGIT)
    scores = spans.omission_logits - RETENTION_PENALTY * spans.retention_probs
    return np.where(is_optional, scores, -np.inf)


def score_brevity_deletions(spans: DeletionSpans) -> Array:
    """Score spans for deletion toward a target length. A span that must stay scores -inf.

    Content is deleted only if interpreters often omit it and it is one word or a parenthetical.
    """
    is_minimal = (spans.word_counts == 1) | spans.is_parenthetical
    is_optional = (spans.omission_logits > MIN_OMISSION_LOGIT) & is_minimal
    is_required = (spans.content_word_counts > MAX_FUNCTION_SPAN_CONTENT) & ~is_optional
    scores = spans.omission_logits - CONTENT_PENALTY * spans.content_word_counts
    return np.where(is_required, -np.inf, scores)


def count_words(text: str) -> int:
    return sum(token[0].isalnum() for token in tokenise_text(text))


def apply_default_deletions(
    model: DeletionModel, texts: Sequence[str], threshold: float
) -> list[str]:
    """Delete the spans for which `score_deletions` exceeds `threshold`."""
    editors = list(map(model.create_editor, texts))
    spans = model.find_deletion_spans(editors)
    for index in _rank_scores(score_deletions(spans, editors), threshold):
        editors[spans.sentence_indices[index]].try_delete(spans.starts[index], spans.stops[index])
    return [editor.text for editor in editors]


def shorten_texts(
    model: DeletionModel, originals: Sequence[str], texts: list[str], brevity: float
) -> list[str]:
    """Delete spans of `texts` until they have `brevity` times the word count of `originals`.

    Spans are ranked over all texts, so a single text may keep a larger or smaller fraction.
    """
    word_count = sum(map(count_words, originals))
    excess_count = sum(map(count_words, texts)) - brevity * word_count
    for _ in range(MAX_PASSES):
        editors = list(map(model.create_editor, texts))
        spans = model.find_deletion_spans(editors)
        for index in _rank_scores(score_brevity_deletions(spans), -np.inf):
            if excess_count <= 0.5:
                return [editor.text for editor in editors]
            editor, length = editors[spans.sentence_indices[index]], spans.word_counts[index]
            if length < excess_count + 0.5 and editor.try_delete(
                spans.starts[index], spans.stops[index]
            ):
                excess_count -= length
        texts = [editor.text for editor in editors]
    if excess_count > 1 + LENGTH_TOLERANCE * word_count:
        log.warning(
            f"brevity is {brevity}, but {brevity + excess_count / word_count:.2f} of the words "
            "were kept: the constraints on meaning and grammar allow no further deletion"
        )
    return texts


def _rank_scores(scores: Array, threshold: float) -> list[int]:
    """Return the indices of the scores above `threshold`, in descending order of score."""
    indices = np.flatnonzero(scores > threshold)
    return list(indices[np.argsort(-scores[indices], kind="stable")])
