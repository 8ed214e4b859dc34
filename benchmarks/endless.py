"""Time per word and memory over an unsegmented stream of raw words."""

import argparse
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import psutil
from common import DATA_DIRECTORY, SIMULFLOW_COMMAND, measure_command

import simulflow
from simulflow.text.asr_format import format_as_asr_output

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="a German to English model directory")
arguments = parser.parse_args()
# The same words are repeated, so that every block does the same work.
words = format_as_asr_output(
    (DATA_DIRECTORY / "interpretation/clean-translation/test.de").read_text()
).split()[:10_000]
stream = simulflow.load(arguments.model).stream(unsegmented=True)
for block in range(1, 11):
    start_time = time.perf_counter()
    for word in words:
        stream.push(word)
    seconds = time.perf_counter() - start_time
    megabytes = psutil.Process().memory_info().rss / 1e6
    ms_per_word = 1000 * seconds / len(words)
    print(f"to word {block * len(words)}: {ms_per_word:.3f} ms, {megabytes:.1f} MB")
for word_count in (10_000, 100_000):
    with tempfile.TemporaryFile("w+") as file:
        print(*islice(cycle(words), word_count), file=file, flush=True)
        file.seek(0)
        print(
            f"command, {word_count} words:",
            measure_command(
                *SIMULFLOW_COMMAND, "translate", arguments.model, "--unsegmented", stdin=file
            ),
        )
