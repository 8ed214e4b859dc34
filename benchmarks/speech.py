"""Streaming recognition of a set's speeches, joined into one talk, on one thread and with an update
each second: word errors, lag and computation, beside WhisperLiveKit on faster-whisper in int8.

Lag is the time from when a correctly recognised word was spoken to when it was committed, without
computation time. A segment's words are assumed to be evenly spaced. The two systems alternate
second by second, so that other load on the machine affects both equally.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import psutil
from common import BENCHMARKS_DIRECTORY, DATA_DIRECTORY
from rapidfuzz.distance import Levenshtein

import simulflow
from simulflow.base.hub import resolve_snapshot
from simulflow.metrics.word_errors import split_spoken_words
from simulflow.speech.audio import read_audio
from simulflow.speech.settings import DEFAULT_RECOGNISER, SAMPLE_RATE
from simulflow.text.lines import read_lines
from simulflow.traces.talks import read_segments

TimedWord = tuple[str, float]  # A reference word, and the time in seconds at which it ends.


def load_joined_talk(directory: Path, language: str) -> tuple[np.ndarray, list[TimedWord]]:
    """Return a set's audio, with half a second between its speeches, and its reference words."""
    parts, starts, words = [], {}, []
    lines = read_lines(directory / f"transcript.{language}")
    for segment, line in zip(read_segments(directory / "segments.yaml"), lines, strict=True):
        if segment.recording not in starts:
            starts[segment.recording] = sum(map(len, parts)) / SAMPLE_RATE
            (file,) = directory.glob(f"audio/{segment.recording}.*")
            parts += [*read_audio(file), np.zeros(SAMPLE_RATE // 2, np.float32)]
        segment_words = split_spoken_words(line)
        times = segment.start_ms + np.linspace(0, segment.duration_ms, len(segment_words) + 1)[1:]
        words += zip(segment_words, starts[segment.recording] + times / 1000, strict=True)
    return np.concatenate(parts), words


def report_scores(
    name: str, updates: list[tuple[str, float]], reference: list[TimedWord], seconds: float
) -> float:
    """Print the scores of `updates`, each (text, CPU seconds), and return the real-time factor."""
    text, word_counts = "", []
    for committed_text, _ in updates:
        text += committed_text
        word_counts.append(len(split_spoken_words(text)))
    hypothesis, expected = split_spoken_words(text), [word for word, _ in reference]
    update_indices = np.searchsorted(word_counts, range(len(hypothesis)), "right")
    commit_times = np.minimum(update_indices + 1, seconds)
    lags = [
        commit_times[block.b + n] - reference[block.a + n][1]
        for block in Levenshtein.opcodes(expected, hypothesis).as_matching_blocks()
        for n in range(block.size)
    ]
    errors = 100 * Levenshtein.distance(expected, hypothesis) / len(expected)
    factor = sum(cpu_seconds for _, cpu_seconds in updates) / seconds
    print(f"{name}: WER {errors:.1f}, lag {np.mean(lags):.2f} s, real-time factor {factor:.3f}")
    return factor


def report_long_stream(listener, blocks: list[np.ndarray], minutes: int) -> None:
    stream, process, times = listener.stream(merging=False), psutil.Process(), []
    for second, block in zip(range(1, 60 * minutes + 1), chain(*repeat(blocks, 999)), strict=False):
        start_time = time.process_time()
        stream.push(block)
        times.append(1000 * (time.process_time() - start_time))
        if second % (12 * minutes) == 0:
            memory = process.memory_info().rss / 1e6
            print(f"minute {second // 60}: {np.mean(times):.0f} ms a second, {memory:.0f} MB")
            times.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", help="under speech/, as de-en/test")
    parser.add_argument("--recogniser", default=DEFAULT_RECOGNISER)
    parser.add_argument("--peers", type=Path, help="an environment with whisperlivekit")
    parser.add_argument("--alignatt", action="store_true", help="use the peer's AlignAtt policy")
    parser.add_argument("--seconds", type=int, help="use only this much of the talk")
    parser.add_argument("--minutes", type=int, help="loop the talk, and print time and memory")
    arguments = parser.parse_args()
    language = arguments.set.partition("-")[0]
    audio, reference = load_joined_talk(DATA_DIRECTORY / "speech" / arguments.set, language)
    audio = audio[: arguments.seconds and arguments.seconds * SAMPLE_RATE]
    seconds = len(audio) / SAMPLE_RATE
    blocks = np.split(audio, range(SAMPLE_RATE, len(audio), SAMPLE_RATE))
    reference = [word for word in reference if word[1] <= seconds]
    listener = simulflow.listener(language, arguments.recogniser)
    if arguments.minutes:
        report_long_stream(listener, blocks[:-1], arguments.minutes)
        return
    stream, updates, peer_updates = listener.stream(merging=False), [], []
    policy = "simulstreaming" if arguments.alignatt else "localagreement"
    with tempfile.TemporaryDirectory() as directory:
        peer, file = None, Path(directory, "second.npy")
        if arguments.peers:
            command = [
                arguments.peers / "bin/python",
                BENCHMARKS_DIRECTORY / "peers/whisperlivekit_stream.py",
            ]
            command += [resolve_snapshot(arguments.recogniser), language, policy, directory]
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            peer = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=environment)
        for block in [*blocks, audio[:0]]:
            start_time = time.process_time()
            text = "".join(c.output.said for c in stream.push(block, last=not len(block)))
            updates.append((text, time.process_time() - start_time))
            if peer:
                np.save(file, block)
                print(file if len(block) else "", file=peer.stdin, flush=True)
                peer_updates.append(json.loads(peer.stdout.readline()))
        if peer:
            peer.communicate()
    print(f"{seconds:.0f} s and {len(reference)} words")
    factor = report_scores("simulflow", updates, reference, seconds)
    if peer:
        print(f"{report_scores(policy, peer_updates, reference, seconds) / factor:.1f}x")


if __name__ == "__main__":
    main()
