"""The sentences that are scored together, with cached intermediate results that metrics share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

import numpy as np

from simulflow.base.ragged import Array, Ragged
from simulflow.metrics import meteor
from simulflow.metrics.latency import CorpusDelays
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.tokenisers import TokeniserName, encode_texts
from simulflow.traces.simuleval import count_output_units


@dataclass(frozen=True)
class ScoredSet:
    """The argument of `Metric.statistics`. Iterating over it yields the sentences."""

    sentences: Sequence[ScoredSentence]
    language: str
    tokeniser: TokeniserName
    speaking_rate: float
    paraphrases: meteor.ParaphraseSets | None = None

    def __iter__(self) -> Iterator[ScoredSentence]:
        return iter(self.sentences)

    def __len__(self) -> int:
        return len(self.sentences)

    @cached_property
    def references(self) -> list[list[str]]:
        """Each sentence's references in NFC. Blank ones count as missing, and are dropped."""
        return [
            [normalize("NFC", text).strip() for text in sentence.references if text.strip()]
            for sentence in self
        ]

    @cached_property
    def texts(self) -> list[str]:
        """All outputs, then all first references, all second references and so on.

        A missing reference is empty, and so is the output of a sentence without references.
        """
        pairs = zip(self, self.references, strict=True)
        texts = [normalize("NFC", sentence.final) if row else "" for sentence, row in pairs]
        for index in range(max(1, *map(len, self.references))):
            texts += [row[index] if index < len(row) else "" for row in self.references]
        return texts

    @cached_property
    def tokens(self) -> tuple[Ragged, list[str]]:
        """The token ids of `texts`, and the text of each id."""
        return encode_texts(self.texts, self.tokeniser)

    @cached_property
    def meteor_statistics(self) -> list[Array]:
        token_ids, vocabulary = self.tokens
        return meteor.compute_statistics(
            token_ids, len(self), vocabulary, self.language, self.paraphrases
        )

    @cached_property
    def delays(self) -> CorpusDelays:
        lengths, delays = [s.source_length for s in self], [s.delays for s in self]
        return CorpusDelays(delays, lengths, self._reference_lengths, self._recording_ends)

    @property
    def min_wer_delays(self) -> CorpusDelays:
        lengths, delays = [s.source_length for s in self], [s.min_wer_delays for s in self]
        return CorpusDelays(delays, lengths, self._reference_lengths, self._recording_ends)

    @cached_property
    def computation_aware_delays(self) -> CorpusDelays:
        """Delays in milliseconds, including computing time. Empty unless every output is timed."""
        is_timed = all(s.computation_aware or not s.delays for s in self)
        timings = [(is_timed and s.computation_aware) or (0, ()) for s in self]
        durations, delays = zip(*timings, strict=True)
        ms_per_unit = 1 if self.sentences[0].unit == "ms" else 60_000 / self.speaking_rate
        ends = ms_per_unit * self._recording_ends
        return CorpusDelays(delays, durations, self._reference_lengths, ends)

    @cached_property
    def _reference_lengths(self) -> Array:
        return np.array([count_output_units(s.reference, s.output_unit) for s in self])

    @cached_property
    def _recording_ends(self) -> Array:
        return np.array([s.recording_end or s.source_length for s in self], float)
