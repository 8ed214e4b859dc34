"""(translation, interpretation) pairs, and incremental updates of BLEU and chrF statistics."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import sub
from typing import Any

from simulflow.style.rules import Phrase, RuleMatch, pad_tokens
from simulflow.text.overlap import BLEU_MAX_ORDER, CHRF_MAX_ORDER
from simulflow.text.words import tokenise_text


def sample_evenly[T](items: Sequence[T], max_count: int) -> Sequence[T]:
    """Take at most `max_count` of the non-empty `items`, with a constant stride."""
    return items[:: -(-len(items) // max_count)]


def _list_ngrams(items: Sequence[Any], max_order: int) -> list[Any]:
    return [
        items[start : start + order]
        for order in range(1, max_order + 1)
        for start in range(len(items) - order + 1)
    ]


class NgramOverlap:
    """The clipped n-gram matches between a hypothesis and a reference, in tokens or characters."""

    def __init__(self, hypothesis: Sequence[Any], reference: Sequence[Any], max_order: int) -> None:
        self.hypothesis_counts = Counter(_list_ngrams(hypothesis, max_order))
        self.reference_counts = Counter(_list_ngrams(reference, max_order))
        self.max_order, self.length = max_order, len(hypothesis)
        self.reference_totals = self._count_ngrams(len(reference))

    def _count_ngrams(self, length: int) -> list[int]:
        return [max(0, length - order) for order in range(self.max_order)]

    def compute_statistics(self) -> list[int]:
        """Return the matches, hypothesis totals and reference totals per order, concatenated."""
        matches = [0] * self.max_order
        for ngram, count in (self.hypothesis_counts & self.reference_counts).items():
            matches[len(ngram) - 1] += count
        return matches + self._count_ngrams(self.length) + self.reference_totals

    def compute_delta(self, old: Sequence[Any], new: Sequence[Any]) -> list[int]:
        """Return the change in the statistics if `new` replaces `old` in the hypothesis.

        Both must include `max_order - 1` items of context on each side.
        """
        reference_counts, hypothesis_counts = self.reference_counts, self.hypothesis_counts
        deltas = Counter(filter(reference_counts.__contains__, _list_ngrams(new, self.max_order)))
        deltas.subtract(filter(reference_counts.__contains__, _list_ngrams(old, self.max_order)))
        matches = [0] * self.max_order
        for ngram, delta in deltas.items():
            if delta:
                count, limit = hypothesis_counts[ngram], reference_counts[ngram]
                matches[len(ngram) - 1] += min(count + delta, limit) - min(count, limit)
        new_length = self.length + len(new) - len(old)
        totals = map(sub, self._count_ngrams(new_length), self._count_ngrams(self.length))
        return [*matches, *totals, *[0] * self.max_order]


@dataclass(frozen=True)
class StylePair:
    """A written translation and a spoken interpretation of the same sentence."""

    translation: str
    interpretation: str
    speech: str  # The id of the speech that contains the sentence.
    is_round_trip: bool = False  # Whether `translation` is a round trip of `interpretation`.

    @cached_property
    def tokens(self) -> tuple[Phrase, Phrase]:
        """The tokens of the translation and of the interpretation, with sentence boundaries."""
        written, spoken = map(tokenise_text, (self.translation, self.interpretation))
        return pad_tokens(written), pad_tokens(spoken)

    @cached_property
    def _overlaps(self) -> tuple[NgramOverlap, NgramOverlap]:
        written, spoken = (tokens[1:-1] for tokens in self.tokens)
        return (
            NgramOverlap(written, spoken, BLEU_MAX_ORDER),
            NgramOverlap("".join(written), "".join(spoken), CHRF_MAX_ORDER),
        )

    def compute_statistics(self) -> list[int]:
        """Return the BLEU and then the chrF statistics, with the interpretation as reference."""
        return [count for overlap in self._overlaps for count in overlap.compute_statistics()]

    def compute_statistics_delta(self, match: RuleMatch) -> list[int]:
        """Return the change in `compute_statistics()` if `match` is applied to the translation."""
        token_overlap, character_overlap = self._overlaps
        sentence, context_length = self.tokens[0], CHRF_MAX_ORDER - 1
        left = "".join(sentence[max(0, match.start - context_length) : match.start])[
            -context_length:
        ]
        right = "".join(sentence[match.stop : match.stop + context_length])[:context_length]
        old, new = (left + "".join(span) + right for span in match.get_context_windows(sentence, 0))
        token_windows = match.get_context_windows(sentence, BLEU_MAX_ORDER - 1)
        return token_overlap.compute_delta(*token_windows) + character_overlap.compute_delta(
            old, new
        )
