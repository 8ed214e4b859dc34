"""Relaxing a rewriter's thresholds, so that it makes more edits than BLEU tuning selects.

An edit that interpreters make half of the time, such as a contraction, gains no BLEU although it
is typical of their style. Increasingly permissive settings are therefore tried in order and scored
without punctuation. This requires a language model filter: without one, too many of the additional
edits are ungrammatical.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simulflow.base.progress import log
from simulflow.base.ragged import Array
from simulflow.style.deletion import count_words, score_deletions
from simulflow.style.pairs import StylePair, sample_evenly
from simulflow.style.rewriter import Rewriter
from simulflow.style.tuning import compute_bleu_and_chrf
from simulflow.text.words import tokenise_text

MAX_TUNING_PAIRS = 300
WEIGHT_INCREMENTS = (0.1, 0.3)  # Each is added in turn to the weight of the feature "interpreted".
DELETION_RATES = (0.01, 0.02, 0.03, 0.05)  # Fractions of the words that are proposed for deletion.
MAX_RULE_CHRF_LOSS, MAX_TOTAL_CHRF_LOSS = 0.3, 0.45  # In points, against the unedited translations.


def relax_thresholds(rewriter: Rewriter, pairs: Sequence[StylePair]) -> Rewriter:
    """Return the most permissive variant of `rewriter` that still gains BLEU on `pairs`."""
    if not (rewriter.language_model and pairs):
        return rewriter
    pairs = sample_evenly(pairs, MAX_TUNING_PAIRS)
    texts = [pair.translation for pair in pairs]
    baseline_scores, weights = _score_words(texts, pairs), rewriter.weights
    min_word_count = sum(count_words(pair.interpretation) for pair in pairs)

    def is_acceptable(candidate: Rewriter, max_chrf_loss: float) -> bool:
        rewritten = [result.text for result in candidate.rewrite(texts)]
        bleu_gain, chrf_gain = _score_words(rewritten, pairs) - baseline_scores
        log.info(
            f"relaxed thresholds gain {bleu_gain:.2f} BLEU and {chrf_gain:.2f} chrF "
            "without punctuation"
        )
        is_long_enough = (
            candidate.drop_above is None or sum(map(count_words, rewritten)) >= min_word_count
        )
        return bool(bleu_gain > 0 and chrf_gain >= -max_chrf_loss and is_long_enough)

    for increment in WEIGHT_INCREMENTS:
        # The language model filter replaces the penalty for unseen bigrams.
        overrides = {"interpreted": weights["interpreted"] + increment, "unseen": 0.0}
        candidate = replace(rewriter, weights=weights | overrides)
        if not is_acceptable(candidate, MAX_RULE_CHRF_LOSS):
            break
        rewriter = candidate
    editors = list(map(rewriter.create_editor, texts))
    scores = score_deletions(rewriter.find_deletion_spans(editors), editors)
    scores, word_count = np.sort(scores[np.isfinite(scores)])[::-1], sum(map(count_words, texts))
    for rate in DELETION_RATES if len(scores) else ():
        threshold = float(scores[min(int(rate * word_count), len(scores) - 1)]) - 1e-6
        candidate = replace(rewriter, drop_above=threshold)
        if not is_acceptable(candidate, MAX_TOTAL_CHRF_LOSS):
            break
        rewriter = candidate
    return rewriter


def _score_words(texts: Sequence[str], pairs: Sequence[StylePair]) -> Array:
    """Return (BLEU, chrF) of `texts` against the interpretations, without punctuation."""
    statistics = [
        StylePair(
            _strip_punctuation(text), _strip_punctuation(pair.interpretation), ""
        ).compute_statistics()
        for text, pair in zip(texts, pairs, strict=True)
    ]
    return compute_bleu_and_chrf(np.sum(statistics, 0))


def _strip_punctuation(text: str) -> str:
    return " ".join(token for token in tokenise_text(text) if token[0].isalnum())
