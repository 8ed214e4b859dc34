"""Runs of words that offline Whisper transcribes and the streaming recogniser loses.

The recording is an 18-minute telephone call of Earnings-21 (Del Rio et al. 2021). It is streamed at
each gain. The offline transcript is that of transformers' long-form `generate` at the recording's
own level, and is stored in the output directory for later runs.

Two transcripts are aligned on their common sequences of at least two words. Between two such
sequences, the words by which the offline transcript is longer count as one lost run.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import transformers
from common import DATA_DIRECTORY
from rapidfuzz.distance import Indel, Levenshtein

import simulflow
from simulflow.base.files import write_text
from simulflow.base.hub import resolve_snapshot
from simulflow.metrics.word_errors import split_spoken_words
from simulflow.speech.audio import read_audio
from simulflow.speech.settings import DEFAULT_RECOGNISER, SAMPLE_RATE

MIN_RUN_WORDS = 5


def transcribe_offline(samples: np.ndarray, recogniser: str) -> str:
    model_directory = resolve_snapshot(recogniser)
    processor = transformers.AutoProcessor.from_pretrained(model_directory)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(model_directory)
    features = processor(
        samples,
        sampling_rate=SAMPLE_RATE,
        return_tensors="pt",
        truncation=False,
        padding="longest",
        return_attention_mask=True,
    )
    tokens = model.generate(**features, language="en", task="transcribe", return_timestamps=True)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0]


def find_lost_runs(offline: list[str], streamed: list[str]) -> list[tuple[list[str], list[str]]]:
    """Return the offline and the streamed words of each gap that lacks MIN_RUN_WORDS or more."""
    blocks = Indel.opcodes(offline, streamed).as_matching_blocks()
    anchors = [(0, 0, 0), *(block for block in blocks if block.size != 1)]
    gaps = [
        (
            offline[offline_start + size : offline_end],
            streamed[streamed_start + size : streamed_end],
        )
        for (offline_start, streamed_start, size), (offline_end, streamed_end, _) in pairwise(
            anchors
        )
    ]
    return [gap for gap in gaps if len(gap[0]) - len(gap[1]) >= MIN_RUN_WORDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="where the transcripts are written")
    parser.add_argument("--gains", type=float, nargs="*", default=[0, -20], help="in dB")
    parser.add_argument("--recogniser", default=DEFAULT_RECOGNISER)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    samples = np.concatenate(list(read_audio(DATA_DIRECTORY / "speech/earnings/call.mp3")))
    reference = split_spoken_words((DATA_DIRECTORY / "speech/earnings/transcript.en").read_text())

    def describe_errors(words: list[str]) -> str:
        error_rate = Levenshtein.distance(reference, words) / len(reference)
        return f"{len(words)} words, WER {100 * error_rate:.1f}"

    offline_path = arguments.output_directory / f"{Path(arguments.recogniser).name}.offline.txt"
    if not offline_path.exists():
        write_text(offline_path, transcribe_offline(samples, arguments.recogniser))
    offline = split_spoken_words(offline_path.read_text())
    print(f"offline: {describe_errors(offline)}", flush=True)
    for gain in arguments.gains:
        # Rounded to 16 bits, as a recording at that level would be.
        scaled = np.round(samples * 10 ** (gain / 20) * 32768) / 32768
        listener, started = simulflow.listener("en", arguments.recogniser), time.process_time()
        text, streamed_path = "", arguments.output_directory / f"streamed{gain:+g}dB.tsv"
        with streamed_path.open("w", buffering=1, encoding="utf-8") as file:
            for captions in listener.listen([scaled], merging=False):
                text += captions.output.said
                for passage in captions.output.committed:
                    print(f"{passage.start:.2f}\t{passage.text}", file=file)
        cpu_seconds, streamed = time.process_time() - started, split_spoken_words(text)
        lost_runs = find_lost_runs(offline, streamed)
        print(
            f"{gain:+g} dB: {describe_errors(streamed)}, {len(lost_runs)} lost runs, "
            f"real-time factor {cpu_seconds * SAMPLE_RATE / len(samples):.2f}"
        )
        for offline_words, streamed_words in lost_runs:
            print(f"  {' '.join(offline_words)} -> {' '.join(streamed_words)}", flush=True)


if __name__ == "__main__":
    main()
