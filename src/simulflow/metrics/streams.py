"""Resegments the output of an unsegmented text stream into sentences."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise, starmap

import numpy as np

from simulflow.errors import SimulflowError
from simulflow.metrics.flicker import count_flicker, find_longest_stall
from simulflow.metrics.latency import compute_completion_times, compute_content_delays
from simulflow.metrics.segmenter import find_segment_boundaries
from simulflow.metrics.sentences import SPEAKING_RATE, ScoredSentence
from simulflow.text.words import (
    WORD_SEPARATORS,
    join_words,
    split_bare_words,
    split_legacy_words,
    split_words,
)
from simulflow.traces.outputs import WordEdit, compute_word_edits
from simulflow.traces.trace import Trace


def resegment_stream(
    traces: Sequence[Trace],
    sources: Sequence[str],
    references: Sequence[str],
    language: str,
    speaking_rate: float = SPEAKING_RATE,
) -> list[ScoredSentence]:
    """Return a sentence per reference line, with delays measured from its first source word."""
    word_count = max(((t.stream_offset or 0) + len(t.outputs) for t in traces), default=0)
    source_starts = _find_source_starts(sources, word_count)
    words, delays = list[str](), list[int]()
    # These are indexed by source word. A word that commits a sentence also starts the next trace,
    # and so has two updates.
    source_words, edits = [""] * word_count, [list[WordEdit]() for _ in range(word_count)]
    has_changed = np.zeros(word_count, bool)
    update_ms, passes = np.zeros((2, word_count))
    for trace in filter(lambda trace: trace.outputs, traces):
        offset, updates = trace.stream_offset or 0, list(compute_word_edits(trace.outputs))
        words += split_words(" " + trace.final, previous_word=words[-1] if words else "")
        delays += [offset + delay for delay in compute_content_delays(trace.outputs, updates)]
        for index, (word, edit) in enumerate(zip(trace.source_words, updates, strict=True), offset):
            source_words[index] = word
            has_changed[index] |= bool(edit.erased or edit.added)
            if index > offset:
                edits[index].append(edit)
        update_ms[offset : offset + len(updates)] += trace.ms or np.nan
        passes[offset] += np.nan if trace.passes is None else trace.passes
    is_timed, has_passes = np.isfinite(update_ms).all(), np.isfinite(passes).all()
    interval_ms = 60_000 / speaking_rate
    times = compute_completion_times(update_ms.tolist(), interval_ms)
    bare_words = [word.lstrip(WORD_SEPARATORS) for word in words]
    reference_words = list(map(split_bare_words, references))
    boundaries = find_segment_boundaries(bare_words, reference_words, language)
    boundaries[0] = 0  # Unlike a talk, a text stream keeps its unaligned first words.
    sentences = []
    for reference, (start, stop), span in zip(
        references, pairwise(source_starts), starmap(slice, pairwise(boundaries)), strict=True
    ):
        elapsed = [times[delay - 1] - interval_ms * start for delay in delays[span]]
        sentence = ScoredSentence(
            join_words(words[span]),
            (reference,),
            stop - start,
            [delay - start for delay in delays[span]],
            join_words(source_words[start:stop]),
            flicker=count_flicker(chain(*edits[start:stop])),
            longest_stall=find_longest_stall(has_changed[start:stop]),
            passes=int(passes[start:stop].sum()) if has_passes else None,
            update_ms=update_ms[start:stop].tolist() if is_timed else (),
            computation_aware=(interval_ms * (stop - start), elapsed) if is_timed else None,
            recording_end=word_count - start,
        )
        sentences.append(sentence)
    return sentences


def _find_source_starts(sources: Sequence[str], word_count: int) -> list[int]:
    """Return the index of each source's first word in the stream, followed by `word_count`."""
    for split in (split_legacy_words, split_words):  # Traces of release 0.2.0 split Thai at spaces.
        starts = [0, *accumulate(len(split(source)) for source in sources)]
        if starts[-1] == word_count:
            return starts
    raise SimulflowError(f"the stream has {word_count} words, but its sources have {starts[-1]}")
