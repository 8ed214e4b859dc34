"""The input of the metrics for one sentence, built from a trace or from another tool's log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from simulflow.metrics.flicker import FlickerCounts, count_flicker, find_longest_stall
from simulflow.metrics.latency import compute_completion_times, compute_content_delays
from simulflow.traces.outputs import compute_word_edits
from simulflow.traces.simuleval import Instance, OutputUnit
from simulflow.traces.trace import Trace

SPEAKING_RATE = 150  # Source words per minute.


@dataclass(frozen=True)
class ScoredSentence:
    """One translated sentence. A user's metric receives these.

    Attributes:
        final: The final output.
        references: The reference translations.
        source_length: The length of the source, in `unit`.
        delays: For each word of `final`, the amount of source read when it became final.
        source: The source text, or the name of the recording.
        outputs: The displayed output after each source word. Empty for logs and streams.
        flicker: The counts of revised words, if the intermediate outputs are known.
        longest_stall: The most consecutive source words that did not change the output.
        passes: The number of decoder passes.
        update_ms: The computing time of each update.
        computation_aware: The source's duration, and the delays including computing time, in ms.
        unit: The unit of `source_length` and `delays`: "word" or "ms".
        output_unit: How the lengths of the output and the reference are counted.
        recording_end: For a sentence resegmented from a stream or a talk, the end of the whole
            recording, measured from the sentence's start.
        min_wer_delays: For a talk, the delays under the minimum-WER resegmentation.
        word_errors: The recogniser's error count, and the transcript's word count.
    """

    final: str
    references: tuple[str, ...]
    source_length: float
    delays: Sequence[float]
    source: str = ""
    outputs: Sequence[str] = ()
    flicker: FlickerCounts | None = None
    longest_stall: int | None = None
    passes: int | None = None
    update_ms: Sequence[float] = ()
    computation_aware: tuple[float, Sequence[float]] | None = None
    unit: str = "word"
    output_unit: OutputUnit = "word"
    recording_end: float | None = None
    min_wer_delays: Sequence[float] = ()
    word_errors: tuple[int, int] | None = None

    @staticmethod
    def from_trace(trace: Trace, speaking_rate: float = SPEAKING_RATE) -> "ScoredSentence":
        updates = list(compute_word_edits(trace.outputs))
        delays = compute_content_delays(trace.outputs, updates)
        update_ms, interval_ms, timing = trace.ms or [], 60_000 / speaking_rate, None
        if len(update_ms) == len(updates):
            times = compute_completion_times(update_ms, interval_ms)
            timing = interval_ms * len(updates), [times[delay - 1] for delay in delays]
        return ScoredSentence(
            trace.final,
            (trace.reference,) if trace.reference else (),
            len(updates),
            delays,
            trace.source,
            trace.outputs,
            count_flicker(updates[1:]),
            find_longest_stall(update.erased or update.added for update in updates),
            trace.passes,
            update_ms,
            timing,
        )

    @staticmethod
    def from_instance(instance: Instance, output_unit: OutputUnit) -> "ScoredSentence":
        timing = (instance.source_length, instance.elapsed) if instance.elapsed else None
        return ScoredSentence(
            instance.prediction,
            (instance.reference,) if instance.reference else (),
            instance.source_length,
            instance.delays,
            instance.source,
            computation_aware=timing,
            unit=instance.unit,
            output_unit=output_unit,
        )

    @property
    def is_resegmented(self) -> bool:
        return self.recording_end is not None

    @property
    def reference(self) -> str:
        """The first reference that is not blank, or an empty string."""
        return next(filter(str.strip, self.references), "")

    def with_references(self, *references: str) -> "ScoredSentence":
        return replace(self, references=references)

    def to_instance(self) -> Instance:
        return Instance(self.final, self.reference, self.source, self.source_length, self.delays)
