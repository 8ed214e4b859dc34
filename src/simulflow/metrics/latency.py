"""Latency metrics as SimulEval and OmniSTEval define them, vectorised over a corpus.

In the formulas, m is the source length, n the output length and R the reference length. The delay
d_j is the amount of source read when output word j became final, in words or in milliseconds.
"""

from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from simulflow.base.ragged import Array, compute_offsets
from simulflow.text.normalise import ZERO_WIDTH_SPACE
from simulflow.text.words import has_dictionary_script, split_bare_words
from simulflow.traces.outputs import OutputHistory, WordEdit

DEGENERACY_THRESHOLD = 20  # Percentage points.


def compute_content_delays(outputs: Sequence[str], updates: Sequence[WordEdit]) -> list[int]:
    """Return the content delay (Arivazhagan et al. 2020) of each word of the final output.

    That is the number of the first update after which the word and all before it never change.
    """
    delays: list[int] = []
    if not outputs or not has_dictionary_script(outputs[-1]):
        for read_count, (kept_count, _, added) in enumerate(updates, 1):
            delays[kept_count:] = [read_count] * len(added)
        return delays
    # Appended text can move Thai word boundaries, so a word takes its last character's delay.
    history = OutputHistory("".join(text.replace(ZERO_WIDTH_SPACE, "").split()) for text in outputs)
    for read_count, (erased_count, text) in enumerate(history.edits, 1):
        delays[len(delays) - erased_count :] = [read_count] * len(text)
    return [delays[end - 1] for end in accumulate(map(len, split_bare_words(outputs[-1])))]


def compute_completion_times(durations_ms: Sequence[float], word_interval_ms: float) -> list[float]:
    """Return the time at which each update ends, in milliseconds.

    Update t starts when word t arrives, at t * `word_interval_ms`, or when update t - 1 ends.
    """
    end = 0.0
    return [end := max(end, word_interval_ms * t) + ms for t, ms in enumerate(durations_ms, 1)]


class CorpusDelays:
    """The delays of a corpus. A metric's method returns a value per sentence, NaN if undefined.

    The attributes `m`, `n` and `r` have an entry per sentence, and the others one per output word.

    Args:
        delays: For each sentence, d_j of each output word.
        source_lengths: m of each sentence.
        reference_lengths: R of each sentence, or 0 if it has no reference.
        recording_ends: The end of each sentence's recording, measured from the sentence's start.
            It equals m unless more sentences follow in the same recording.
    """

    def __init__(
        self,
        delays: Sequence[Sequence[float]],
        source_lengths: Sequence[float],
        reference_lengths: Array,
        recording_ends: Array,
    ) -> None:
        self.n, self.m = np.fromiter(map(len, delays), np.int64), np.array(source_lengths, float)
        self.r = np.where(reference_lengths > 0, reference_lengths, self.n).clip(1)
        self.d = np.fromiter(chain(*delays), float)
        self.sentence_ids = ids = np.repeat(np.arange(len(source_lengths)), self.n)
        self.positions = np.arange(len(self.d)) - compute_offsets(self.n)[ids]  # j - 1
        self.is_before_source_end = self.d < self.m[ids]
        self.is_before_recording_end = self.d < recording_ends[ids]

    def compute_al(self) -> Array:
        """Average lagging, AL (Ma et al. 2019).

        AL is the mean of d_j - (j - 1) m / R over j <= tau, the first j with d_j >= m.
        """
        return self._average(self._compute_lags(self.r), self._mask_until_cutoff())

    def compute_laal(self) -> Array:
        """Length-adaptive average lagging, LAAL (Papi et al. 2022): AL with max(n, R) for R."""
        return self._average(self._compute_adaptive_lags(), self._mask_until_cutoff())

    def compute_yaal(self) -> Array:
        """Yet another average lagging, YAAL (Polák et al. 2025).

        YAAL is LAAL over the words written before the recording ends. For the sentences of a
        resegmented stream or talk, this is LongYAAL.
        """
        return self._average(self._compute_adaptive_lags(), self.is_before_recording_end)

    def compute_dal(self) -> Array:
        """Differentiable average lagging, DAL (Cherry and Foster 2019).

        DAL is the mean of e_j - (j - 1) m / n, where e_j = max(d_j, e_(j-1) + m / n).
        """
        return self._average(self._accumulate_max(self._compute_lags(self.n.clip(1))))

    def compute_ap(self) -> Array:
        """Average proportion, AP (Cho and Esipova 2016): sum(d_j) / (m R), which may exceed 1."""
        proportions: Array = self._average(self.d) * self.n / self.r
        return proportions / np.where(self.m > 0, self.m, np.nan)

    def compute_atd(self) -> Array:
        """Average token delay, ATD (Kano et al. 2023), where each word lasts one time unit.

        ATD is the mean of T_j - a_j. Output word j ends at T_j = max(d_j, T_(j-1)) + 1, and
        corresponds to source word a_j = min(j - s_j, d_j). s_j is the number of words by which the
        output was longer than the source before j's chunk (a run of equal delays), or else 0.
        """
        j, previous_delays = self.positions + 1, np.roll(self.d, 1) * (self.positions > 0)
        end_times = self._accumulate_max(self.d - self.positions) + j
        starts_chunk = self.d != previous_delays
        written_counts = self._accumulate_max(self.positions * starts_chunk)
        surplus = (written_counts - self._accumulate_max(previous_delays * starts_chunk)).clip(0)
        return self._average(end_times - np.minimum(j - surplus, self.d))

    def compute_degeneracy_statistics(self) -> Array:
        """Return [sentence, 4], whose columns are the parameters of `compute_degeneracy`."""
        yaal = self._average(self._compute_adaptive_lags(), self.is_before_source_end)
        source_lengths = self.m * ~np.isnan(yaal)
        early_counts = np.bincount(self.sentence_ids, self.is_before_source_end, len(self.m))
        overlaps = (source_lengths - np.nan_to_num(yaal)).clip(0)
        return np.stack([early_counts, self.n, overlaps, source_lengths], 1)

    def _compute_lags(self, target_lengths: Array) -> Array:
        lags: Array = self.d - self.positions * (self.m / target_lengths)[self.sentence_ids]
        return lags

    def _compute_adaptive_lags(self) -> Array:
        return self._compute_lags(np.maximum(self.n, self.r))

    def _mask_until_cutoff(self) -> Array:
        """Select each sentence's words up to and including the first with d_j >= m."""
        follows_source_end = np.roll(~self.is_before_source_end, 1) & (self.positions > 0)
        return np.equal(self._accumulate_max(follows_source_end.astype(float)), 0)

    def _accumulate_max(self, values: Array) -> Array:
        """Return the running maximum of `values` within each sentence."""
        # Offsets put each sentence's values above all earlier ones, so that one scan suffices.
        offsets = self.sentence_ids * np.ceil(np.ptp(values) + 1 if len(values) else 0)
        maxima: Array = np.maximum.accumulate(values + offsets) - offsets
        return maxima

    def _average(self, values: Array, mask: Array | None = None) -> Array:
        """Return each sentence's mean of the `values` that `mask` selects."""
        mask = np.ones(len(values)) if mask is None else mask
        sums = np.bincount(self.sentence_ids, values * mask, len(self.m))
        counts = np.bincount(self.sentence_ids, mask, len(self.m))
        return np.where(counts > 0, sums / counts.clip(1), np.nan)


def compute_degeneracy(
    early_count: Array, word_count: Array, overlap: Array, source_length: Array
) -> Array:
    """Return the expected minus the actual percentage of words written before the source ends.

    Args:
        early_count: The number of output words with d_j < m.
        word_count: The number of output words.
        overlap: The sum of max(0, m - YAAL) over the sentences that have a YAAL.
        source_length: The sum of m over those sentences.
    """
    expected, actual = overlap / source_length.clip(1e-30), early_count / word_count.clip(1)
    return np.where(source_length > 0, 100 * (expected - actual), np.nan)
