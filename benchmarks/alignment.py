"""Times alignment, phrase tables, pivoting and look-up against fast_align, eflomal and Moses."""

import argparse
import random
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from common import (
    BENCHMARKS_DIRECTORY,
    DATA_DIRECTORY,
    SIMULFLOW_COMMAND,
    ResourceUsage,
    encode_as_letters,
    measure_command,
    print_comparison,
)

from simulflow.align import aer
from simulflow.align.bitext import format_links, parse_links, unflatten_links
from simulflow.align.symmetrise import FORWARD, REVERSE, symmetrise_links
from simulflow.base.ragged import Ragged
from simulflow.base.tables import read_table_metadata
from simulflow.paraphrase.lookup import ParaphraseTable
from simulflow.text.lines import read_lines

MEMORY_LIMIT_BYTES = 4 << 30


def format_aer(links: Path) -> str:
    gold = aer.read_gold_alignments(DATA_DIRECTORY / "alignment/de-en.gold")
    rows = [
        unflatten_links(parse_links(line, ""))
        for line, _ in zip(read_lines(links), gold, strict=False)
    ]
    all_rates, held_out_rates = aer.compute_aer(rows, gold), aer.compute_aer(rows[200:], gold[200:])
    return f"AER {all_rates['aer']:.1f} ({held_out_rates['aer']:.1f} on the 308 pairs not tuned on)"


def run_stages(directory: Path, corpus: Path, **options: object) -> dict[str, ResourceUsage]:
    links, table = directory / "links", directory / "phrases.parquet"
    commands = {
        "align": (corpus, "-o", links),
        "phrases": (corpus, links, "--max-length", 5, "-o", table),
        "paraphrases": (table, "-o", directory / "paraphrases.parquet"),
    }
    return {
        name: measure_command(*SIMULFLOW_COMMAND, name, *arguments, **options)
        for name, arguments in commands.items()
    }


def write_extended_corpus(lines: list[str], size: int, output_path: Path) -> None:
    """Write `size` pairs by repeating `lines` with perturbations.

    Each extra copy renames the singleton words and replaces 5% of the words at random, so the
    vocabulary and the phrase table grow roughly as in real text.
    """
    counts, rng = Counter(word for line in lines for word in line.split()), random.Random(0)
    rows = [[side.split() for side in line.split("|||")] for line in lines]
    pools = [[word for row in rows[::10] for word in row[side]] for side in (0, 1)]

    def perturb_words(words: list[str], pool: list[str], copy: int) -> str:
        if copy:
            words = [rng.choice(pool) if rng.random() < 0.05 else word for word in words]
            words = [
                encode_as_letters(copy) + word if counts[word] == 1 else word for word in words
            ]
        return " ".join(words)

    with output_path.open("w", encoding="utf-8") as file:
        for copy, index in (divmod(number, len(rows)) for number in range(size)):
            print(*map(perturb_words, rows[index], pools, (copy, copy)), sep=" ||| ", file=file)


def measure_lookup(table: Path) -> None:
    paraphrase_table, latencies_ms = ParaphraseTable(table), []
    paraphrase_table.examples("never seen anywhere")
    for phrase in random.Random(0).sample(
        pq.read_table(table, columns=["phrase"])["phrase"][::997].to_pylist(), 200
    ):
        start_time = time.perf_counter()
        paraphrase_table.lookup(phrase), paraphrase_table.examples(phrase)
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
    command = measure_command(
        *SIMULFLOW_COMMAND, "lookup", table, "under control", "--in", "The fire is under control."
    )
    print(
        f"look-up: median {statistics.median(latencies_ms):.0f} ms, "
        f"slowest {max(latencies_ms):.0f} ms; as a command {command}"
    )


def compare_with_peers(
    directory: Path, corpus: Path, usages: dict[str, ResourceUsage], peers: Path | None
) -> None:
    for name in ("fast_align", "eflomal") if peers else ():
        usage = measure_command(
            peers / "bin/python",
            BENCHMARKS_DIRECTORY / "peers/aligners.py",
            name,
            corpus,
            directory / name,
        )
        print_comparison("align", usages["align"], name, usage)
        print(f"{name}: {format_aer(symmetrise_peer_links(directory / name, corpus))}")
    if all(map(shutil.which, ("extract", "score", "consolidate"))):
        (moses_directory := directory / "moses").mkdir()
        measure_command(
            sys.executable,
            BENCHMARKS_DIRECTORY / "peers/moses.py",
            "prepare",
            corpus,
            directory / "links",
            cwd=moses_directory,
        )
        print_comparison(
            "phrases",
            usages["phrases"],
            "Moses",
            measure_command(
                sys.executable, BENCHMARKS_DIRECTORY / "peers/moses.py", "run", cwd=moses_directory
            ),
        )
    else:
        print("Moses' extract, score and consolidate are not on the PATH, so it was not run")


def symmetrise_peer_links(stem: Path, corpus: Path) -> Path:
    """Symmetrise a peer's two directions with grow-diag-final-and. This step is not timed."""
    directions = [
        list(read_lines(stem.with_suffix(suffix)))[:508] for suffix in (".forward", ".reverse")
    ]
    with stem.open("w") as file:
        for line, *rows in zip(read_lines(corpus), *directions, strict=False):
            source_length, target_length = (len(side.split()) for side in line.split("|||"))
            grid = np.zeros((source_length, target_length), np.uint8)
            for flag, row in zip((FORWARD, REVERSE), rows, strict=True):
                for link in unflatten_links(parse_links(row, "")):
                    grid[link] |= flag
            links = symmetrise_links(
                Ragged(grid.ravel(), np.array([0, source_length * target_length])),
                np.array([target_length]),
                "grow-diag-final-and",
            )
            print(format_links(links)[0], file=file)
    return stem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="an environment with systran-align and eflomal")
    parser.add_argument("--pairs", type=int, help="also run this many pairs, under a memory cap")
    arguments, directory = parser.parse_args(), Path(tempfile.mkdtemp())
    lines = list(read_lines(DATA_DIRECTORY / "alignment/de-en.txt.gz"))
    corpus = directory / "corpus"
    write_extended_corpus(lines, 500, corpus)
    run_stages(directory, corpus)  # Compiles the kernels.
    write_extended_corpus(lines, len(lines), corpus)
    usages = run_stages(directory, corpus)
    print(
        *(f"{name}: {usage}" for name, usage in usages.items()),
        format_aer(directory / "links"),
        sep="\n",
        flush=True,
    )
    if arguments.pairs:
        write_extended_corpus(lines, arguments.pairs, corpus)
        limited_usages = run_stages(
            directory,
            corpus,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES,) * 2),
        )
        for name, usage in limited_usages.items():
            print(
                f"{name}, {arguments.pairs:,} pairs: {usage}; "
                f"{usage.seconds / usages[name].seconds:.1f} times as long"
            )
    else:
        measure_lookup(directory / "paraphrases.parquet")
        ratings = "--ratings", DATA_DIRECTORY / "paraphrase/ppdb-sample.tsv", "--columns", "3,4,1"
        measure_command(
            *SIMULFLOW_COMMAND,
            "paraphrases",
            directory / "phrases.parquet",
            *ratings,
            "-o",
            directory / "fit.parquet",
        )
        print(read_table_metadata(pq.ParquetFile(directory / "fit.parquet"))["fit"], flush=True)
        compare_with_peers(directory, corpus, usages, arguments.peers)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
