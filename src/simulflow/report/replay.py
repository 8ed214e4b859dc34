"""Packs traces, and the scores that rank their sentences, for assets/replay.js and ranking.js."""

import base64
import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from itertools import batched, pairwise
from pathlib import Path
from typing import Any

from rapidfuzz.distance import LCSseq

from simulflow.experiment.results import TUNED_SETTING, ScoreRow
from simulflow.experiment.talks import TRANSCRIPT_LOG_FILENAME
from simulflow.metrics.flicker import find_longest_stall
from simulflow.text.lines import read_lines
from simulflow.text.overlap import compute_chrf
from simulflow.text.words import WORD_SEPARATORS
from simulflow.traces.outputs import OutputHistory, compute_word_edits
from simulflow.traces.talks import Talk, read_simulstream
from simulflow.traces.trace import Trace, read_traces

BLOCK_SENTENCES = 100  # Sentences that are compressed together, each with all its runs.
MAX_PACKED_CHARACTERS = 8_000_000  # Above this size, only the tuned settings are packed.
Runs = Mapping[tuple[str, str], tuple[ScoreRow, Path]]  # Keyed by system and setting.


def pack_replay(rows: Sequence[ScoreRow], trace_directory: Path) -> dict[str, Any]:
    """Pack the traces of each system's first seed, with each test set's first reference."""
    sets, talks = dict[str, Any](), dict[str, Any]()
    for row in rows:
        first_run, (system, test_set, _) = next(iter(row.results)), row.key
        path = trace_directory / first_run / test_set / f"{row.setting}.jsonl"
        if path.exists() and "seg:given" in row.summary.signatures["latency"]:
            sets.setdefault(test_set, {}).setdefault((system, row.setting), (row, path))
        elif row.summary.is_speech and row.is_tuned:
            talks.setdefault(test_set, {})[system, row.setting] = path.with_suffix(".log")
    tuned_sets = {
        name: {key: runs[key] for key in runs if key[1] == TUNED_SETTING}
        for name, runs in sets.items()
    }
    packed = _pack_sets(sets, MAX_PACKED_CHARACTERS) or _pack_sets(tuned_sets, float("inf"))
    return {
        "block": BLOCK_SENTENCES,
        "sets": packed + [_pack_talks(*entry) for entry in talks.items()],
    }


def _pack_sets(sets: Mapping[str, Runs], remaining_characters: float) -> list[dict[str, Any]]:
    """Return an entry per test set, or none if their blocks exceed `remaining_characters`."""
    packed = []
    for name, runs in sets.items():
        blocks, size = [], 0
        ranking_scores = {
            system: {"chrf": _compute_sentence_chrfs(row), "stall": [], "deleted": []}
            for (system, setting), (row, _) in runs.items()
            if setting == TUNED_SETTING
        }
        sentences = zip(*(read_traces(path) for _, path in runs.values()), strict=True)
        for group in batched(sentences, BLOCK_SENTENCES):
            rows = []
            for traces in group:
                rows.append([_encode_source(traces[0]), traces[0].reference or ""])
                for (system, setting), trace in zip(runs, traces, strict=True):
                    rows[-1].append(_encode_updates(trace.outputs))
                    if setting == TUNED_SETTING:
                        _append_ranking_scores(trace, ranking_scores[system])
            blocks.append(_compress_json(rows))
            size += len(group)
            remaining_characters -= len(blocks[-1])
            if remaining_characters < 0:
                return []
        header = {"name": name, "runs": list(runs), "size": size}
        packed.append(header | {"blocks": blocks, "ranks": _compress_json(ranking_scores)})
    return packed


def _compute_sentence_chrfs(row: ScoreRow) -> list[int | None]:
    """Return each sentence's rounded chrF, or None if it has no reference."""
    scores = compute_chrf(row.statistics[0]["chrf"]).tolist()
    return [None if math.isnan(score) else round(score) for score in scores]


def _append_ranking_scores(trace: Trace, scores: dict[str, list[Any]]) -> None:
    """Append the longest stall, and the number of words that the replay's diff marks as deleted.

    That number differs from NE, which counts every word after the first changed one.
    """
    edits = list(compute_word_edits(trace.outputs))
    scores["stall"].append(find_longest_stall(edit.erased or edit.added for edit in edits))
    scores["deleted"].append(sum(len(old) - LCSseq.similarity(old, new) for _, old, new in edits))


def _pack_talks(name: str, runs: Mapping[tuple[str, str], Path]) -> dict[str, Any]:
    """Pack each talk like a sentence, with an update where a sentence has a source word."""

    def read_talks(path: Path) -> list[Talk]:
        return read_simulstream(path, list(read_lines(path)))

    paths = (path.with_name(TRANSCRIPT_LOG_FILENAME) for path in runs.values())
    transcripts, rows, step_ms = next(map(read_talks, filter(Path.exists, paths)), None), [], 0.0
    for index, talks in enumerate(zip(*map(read_talks, runs.values()), strict=True)):
        source = transcripts[index].outputs if transcripts else [""] * len(talks[0].outputs)
        updates = (_encode_updates(talk.outputs) for talk in talks)
        rows.append([_encode_updates(source), talks[0].recording, *updates])
        step_ms = max(step_ms, talks[0].first_update_ms)
    blocks = list(map(_compress_json, batched(rows, BLOCK_SENTENCES)))
    return {"name": name, "runs": list(runs), "size": len(rows), "blocks": blocks, "step": step_ms}


def _compress_json(value: object) -> str:
    content = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    return base64.b64encode(zlib.compress(content, 9)).decode()


def _encode_source(trace: Trace) -> str:
    """Return the source in its original spelling, with a line feed at each word boundary."""
    source, offsets = " ".join(trace.source.split()), [0]
    for word in (word.strip(WORD_SEPARATORS) for word in trace.source_words):
        offsets.append(source.find(word, offsets[-1]) + len(word))
    return "\n".join(source[start:stop] for start, stop in pairwise(offsets))


def _encode_updates(outputs: Sequence[str]) -> str:
    """Return a line per update: ADDED, or ERASED_COUNT, a tab and ADDED if it erases any."""
    edits = (outputs if isinstance(outputs, OutputHistory) else OutputHistory(outputs)).edits
    lines = ((erased, re.sub("[\t\n]", " ", added)) for erased, added in edits)
    return "\n".join(f"{erased}\t{added}" if erased else added for erased, added in lines)
