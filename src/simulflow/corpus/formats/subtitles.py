"""Subtitles in SubRip (SRT) and WebVTT, a file for each language, paired by time."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

from simulflow.base.progress import log
from simulflow.corpus.formats.columns import Row
from simulflow.errors import SimulflowError, require
from simulflow.text.lines import read_all_lines
from simulflow.text.markup import GAP_MARKER, replace_gap_markers

MAX_CUES_PER_SENTENCE = 5
_TIME = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)(?:[,.:](\d{1,3}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s|$)")
_MALFORMED_TIMING = re.compile(r"\s*\d+:\d\S*\s*-+\s?>|\S*\s*-->\s*\d+:\d")
_WEBVTT_NON_CUE_BLOCKS = ("WEBVTT", "NOTE", "STYLE", "REGION")
_LINE_BREAK = re.compile(r"<br\s*/?>|\\N", re.IGNORECASE)
# Ruby readings, tags, karaoke times, and positions such as {\an8}.
_MARKUP = re.compile(r"<rt>[^<>]*|</?[A-Za-z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")


class SubtitleCue(NamedTuple):
    start: float
    end: float
    line: int
    text: str


def read_cues(path: Path, encoding: str) -> list[SubtitleCue]:
    """Return the non-empty cues, sorted by start time."""
    lines = read_all_lines(path, encoding)
    is_webvtt = any(line.startswith("WEBVTT") for line in lines[:1])
    # Per cue: the line number of its timing, then its timing and text lines.
    raw_cues: list[tuple[int, list[str]]] = []
    for is_nonblank, group in groupby(enumerate(lines, 1), lambda item: bool(item[1].strip())):
        block = list(group)
        has_timing = any("-->" in line for _, line in block)
        if not is_nonblank or (
            is_webvtt and block[0][1].startswith(_WEBVTT_NON_CUE_BLOCKS) and not has_timing
        ):
            continue
        for index, (line_number, line) in enumerate(block):
            if _TIMING.match(line):
                raw_cues.append((line_number, [line]))
            elif _MALFORMED_TIMING.match(line[:80]):
                raise SimulflowError(f"{path}, line {line_number}: invalid timing line {line!r}")
            elif raw_cues and not _is_cue_identifier(lines, line_number, is_webvtt and index == 0):
                raw_cues[-1][1].append(line.strip())
    require(raw_cues, f"{path} has no subtitles")
    cues = (_parse_cue(line_number, *cue_lines) for line_number, cue_lines in raw_cues)
    return sorted(cue for cue in cues if cue.text)


def _is_cue_identifier(lines: list[str], line_number: int, allow_non_numeric: bool) -> bool:
    """Whether the line at 1-based `line_number` is the identifier of the cue that follows."""
    precedes_timing = line_number < len(lines) and _TIMING.match(lines[line_number])
    return bool(
        precedes_timing and (allow_non_numeric or lines[line_number - 1].strip().isdecimal())
    )


def _parse_cue(line_number: int, timing: str, *lines: str) -> SubtitleCue:
    start, end = (
        3600 * int(hours or 0) + 60 * int(minutes) + int(seconds) + float(f"0.{fraction}0")
        for hours, minutes, seconds, fraction in re.findall(_TIME, timing)[:2]
    )
    text = _MARKUP.sub("", _LINE_BREAK.sub(GAP_MARKER, GAP_MARKER.join(lines)))
    return SubtitleCue(start, max(start, end), line_number, replace_gap_markers(text).strip())


def read_subtitles(files: Sequence[Path], encoding: str) -> Iterator[Row]:
    """Yield a row per group of overlapping cues, concatenating each language's cues."""
    sides = [read_cues(file, encoding) for file in files]
    rows, paired_count, line = [], 0, 0
    for group in _group_overlapping_cues(sides):
        if all(group) and _has_sufficient_overlap(group):
            line = max(line, group[0][0].line)
            rows.append(
                (
                    line,
                    [
                        replace_gap_markers(GAP_MARKER.join(cue.text for cue in cues))
                        for cues in group
                    ],
                )
            )
            paired_count += sum(map(len, group))
    cue_count, names = sum(map(len, sides)), " and ".join(map(str, files))
    require(
        paired_count > cue_count / 2,
        f"{names} are not synchronised: only {paired_count} of their {cue_count} cues "
        "overlap in time",
    )
    if paired_count < cue_count:
        log.info(f"{names}: skipped {cue_count - paired_count:,} cue(s) with no counterpart")
    return iter(rows)


def read_subtitle_texts(path: Path, encoding: str) -> Iterator[str]:
    """Yield each cue and each run of consecutive cues, since a sentence may span several."""
    texts = [cue.text for cue in read_cues(path, encoding)]
    for index in range(len(texts)):
        yield from accumulate(texts[index : index + MAX_CUES_PER_SENTENCE], "{} {}".format)


def _group_overlapping_cues(sides: list[list[SubtitleCue]]) -> Iterator[list[list[SubtitleCue]]]:
    """Yield groups of cues as [side][cue].

    A cue joins the current group if their overlap exceeds half of the shorter one's duration.
    """
    group: list[list[SubtitleCue]] = []
    start = end = -1.0
    for cue, side in sorted((cue, side) for side, cues in enumerate(sides) for cue in cues):
        overlap_seconds = min(end, cue.end) - cue.start
        if cue.start != start and 2 * overlap_seconds <= min(end - start, cue.end - cue.start):
            if group:
                yield group
            group, start, end = [[] for _ in sides], cue.start, cue.end
        group[side].append(cue)
        end = max(end, cue.end)
    if group:
        yield group


def _has_sufficient_overlap(group: list[list[SubtitleCue]]) -> bool:
    """Whether the intersection of the sides' time spans is at least half of their union."""
    starts = [cues[0].start for cues in group]
    ends = [max(cue.end for cue in cues) for cues in group]
    return 2 * (min(ends) - max(starts)) >= max(ends) - min(starts)
