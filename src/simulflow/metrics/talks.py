"""Resegments the outputs of whole talks into their segments, as IWSLT does with OmniSTEval."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise, starmap

from simulflow.errors import require
from simulflow.metrics.flicker import count_flicker
from simulflow.metrics.segmenter import find_segment_boundaries
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.word_errors import find_min_wer_boundaries
from simulflow.text.languages import get_scripts
from simulflow.text.words import split_bare_words
from simulflow.traces.outputs import WordEdit, compute_word_edits
from simulflow.traces.talks import Segment, Talk


def is_scored_by_character(language: str) -> bool:
    return "Han" in get_scripts(language)[:1]


def resegment_talks(
    talks: Sequence[Talk],
    segments: Sequence[Segment],
    references: Sequence[str],
    language: str,
    by_character: bool,
) -> list[ScoredSentence]:
    """Return a sentence per segment, with delays in milliseconds from the segment's start."""
    segment_indices: dict[str, list[int]] = {}
    for index, segment in enumerate(segments):
        segment_indices.setdefault(segment.recording, []).append(index)
    names = [talk.recording for talk in talks]
    if names == [None] and len(segment_indices) == 1:
        names = list(segment_indices)
    for name in [*names, *segment_indices]:
        require(name, "the log names no recording, so the segments must be of a single recording")
        require(name in segment_indices, f"the segments have no recording {name}")
        require(names.count(name) == 1, f"the log has {names.count(name)} talks of {name}, not 1")
    sentences: dict[int, ScoredSentence] = {}
    for name, talk in zip(names, talks, strict=True):
        indices = sorted(segment_indices[str(name)], key=lambda index: segments[index].start_ms)
        selected = [segments[i] for i in indices], [references[i] for i in indices]
        talk_sentences = _resegment_talk(talk, *selected, language, by_character)
        sentences.update(zip(indices, talk_sentences, strict=True))
    return [sentences[index] for index in range(len(segments))]


def _resegment_talk(
    talk: Talk, segments: list[Segment], references: list[str], language: str, by_character: bool
) -> Iterator[ScoredSentence]:
    pattern, separator = (re.compile(r"\S"), "") if by_character else (re.compile(r"\S+"), " ")
    output = talk.outputs.last
    words, lines = pattern.findall(output), list(map(pattern.findall, references))
    # For each word, its delay without and with computing time.
    times = [talk.character_times_ms[match.end() - 1] for match in pattern.finditer(output)]
    boundaries = find_segment_boundaries(words, lines, language)
    spans = starmap(slice, pairwise(boundaries))
    min_wer_spans = starmap(slice, pairwise(find_min_wer_boundaries(words, lines)))
    end = max(segment.start_ms + segment.duration_ms for segment in segments)
    segment_edits = _group_edits(talk, words, boundaries)
    for (name, start, duration), reference, span, min_wer_span, edits in zip(
        segments, references, spans, min_wer_spans, segment_edits, strict=True
    ):
        elapsed = [time - start for _, time in times[span]]
        yield ScoredSentence(
            separator.join(words[span]),
            (reference,),
            duration,
            [time - start for time, _ in times[span]],
            name,
            flicker=count_flicker(edits) if talk.is_revisable else None,
            computation_aware=None if any(map(math.isnan, elapsed)) else (duration, elapsed),
            unit="ms",
            output_unit="char" if by_character else "spaced",
            recording_end=end - start,
            min_wer_delays=[time - start for time, _ in times[min_wer_span]],
        )


def _group_edits(talk: Talk, words: list[str], boundaries: list[int]) -> list[list[WordEdit]]:
    """Assign each edit but the first to the segment that contains its first changed word."""
    offsets = [0, *accumulate(len(split_bare_words(word)) for word in words)]
    starts = [0, *(offsets[boundary] for boundary in boundaries[1:-1])]
    edits: list[list[WordEdit]] = [[] for _ in starts]
    for edit in islice(compute_word_edits(talk.outputs), 1, None) if talk.is_revisable else ():
        edits[bisect_right(starts, edit.kept_count) - 1].append(edit)
    return edits
