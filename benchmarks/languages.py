"""Measures how many of NTREX's professional translations `simulflow clean` and OpusFilter keep."""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from cleaning import run_opusfilter, run_simulflow, write_corpus
from common import DATA_DIRECTORY
from noise import Pair

from simulflow.text.lines import read_lines


def extend_corpus(pairs: list[Pair], size: int) -> list[Pair]:
    """Extend `pairs` to `size` by concatenating short pairs, which gives new valid translations."""
    rng, unique_pairs = random.Random(1), dict.fromkeys(pairs)
    shorter = sorted(pairs, key=lambda pair: len(pair[1]))[: len(pairs) // 2]
    while len(unique_pairs) < size:
        (source_1, target_1), (source_2, target_2) = rng.sample(shorter, 2)
        unique_pairs[f"{source_1} {source_2}", f"{target_1} {target_2}"] = None
    return list(unique_pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", help="default: every file in ntrex/")
    parser.add_argument("--peers", type=Path, help="an environment with run_opusfilter")
    parser.add_argument("--pairs", type=int, default=0, help="grow each corpus to this size")
    arguments = parser.parse_args()
    files = {path.stem: path for path in sorted((DATA_DIRECTORY / "ntrex").glob("*.gz"))}
    english = list(read_lines(files.pop("eng")))
    kept_percentages: dict[str, list[float]] = {}
    for language in arguments.languages or files:
        pairs = list(zip(read_lines(files[language]), english, strict=True))
        pairs = extend_corpus(pairs, arguments.pairs)
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_corpus(pairs, directory)
            results = {}
            for variant, options in {"rules": ("--set", "mismatch=false"), "default": ()}.items():
                usage = run_simulflow(directory, language, *options)
                results[variant] = pq.read_metadata(directory / "out/clean.parquet").num_rows, usage
            if arguments.peers:
                usage = run_opusfilter(arguments.peers, directory, language)
                results["OpusFilter"] = (directory / "b.0").read_bytes().count(b"\n"), usage
        cells = []
        for variant, (kept_count, usage) in results.items():
            kept_percentages.setdefault(variant, []).append(100 * kept_count / len(pairs))
            cells.append(f"{variant} {kept_percentages[variant][-1]:.1f}% in {usage.seconds:.1f} s")
        print(f"{language}, {len(pairs):,} pairs: {'; '.join(cells)}", flush=True)
    for variant, values in kept_percentages.items():
        print(f"{variant}: median {statistics.median(values):.1f}%, lowest {min(values):.1f}%")


if __name__ == "__main__":
    main()
