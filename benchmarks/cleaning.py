"""Compares `simulflow clean` with OpusFilter: time, noise removal, and scaling with corpus size."""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from common import (
    DATA_DIRECTORY,
    SIMULFLOW_COMMAND,
    ResourceUsage,
    encode_as_letters,
    measure_command,
    print_comparison,
)
from noise import Pair, compute_rates, inject_noise, read_pairs

from simulflow.text.languages import get_likely_script, get_macrolanguage

CORPORA = ("europarl", "ted", "news", "tatoeba", "web")
SCRIPTS = {
    "Arab": "Arabic",
    "Deva": "Devanagari",
    "Hans": "Han",
    "Hant": "Han",
    "Jpan": "Hiragana",
    "Khmr": "Khmer",
    "Kore": "Hangul",
    "Thai": "Thai",
}
MAX_CHARACTERS_BY_SCRIPT = {
    "Han": 270,
    "Hiragana": 400,
    "Thai": 900,
    "Khmer": 900,
}  # About 150 words.
UNKNOWN_TO_LANGID = ("om", "mey")


def write_corpus(pairs: list[Pair], directory: Path, copies: int = 1) -> None:
    """Write `copies` of `pairs`. Each extra copy has a unique word, to avoid duplicates."""
    for side in (0, 1):
        with (directory / f"in.{side}").open("w", encoding="utf-8") as file:
            for copy in range(copies):
                suffix = f" {encode_as_letters(copy)}\n" if copy else "\n"
                file.writelines(pair[side] + suffix for pair in pairs)


def run_simulflow(directory: Path, language: str, *options: str) -> ResourceUsage:
    files = directory / "in.0", directory / "in.1"
    return measure_command(
        *SIMULFLOW_COMMAND,
        "clean",
        *files,
        "--langs",
        language,
        "en",
        "-o",
        directory / "out",
        *options,
    )


def run_opusfilter(peers: Path, directory: Path, language: str) -> ResourceUsage:
    """Run comparable filters, with lengths in characters for scripts without spaces."""
    script = "Arabic" if language == "mey" else SCRIPTS.get(get_likely_script(language), "Latin")
    unit, max_length = (
        ("char", MAX_CHARACTERS_BY_SCRIPT[script])
        if script in MAX_CHARACTERS_BY_SCRIPT
        else ("word", 150)
    )
    filters = [
        {
            "LengthFilter": {
                "unit": [unit, "word"],
                "min_length": 1,
                "max_length": [max_length, 150],
            }
        },
        {"LongWordFilter": {"threshold": [1000 if unit == "char" else 60, 60]}},
        {"HtmlTagFilter": {}},
    ]
    ratio_unit = ["char", "word"] if script == "Han" else unit
    filters.append({"LengthRatioFilter": {"unit": ratio_unit, "threshold": 3}})
    # OpusFilter accepts one script per side, and Japanese has three.
    script_thresholds = [0 if script == "Hiragana" else 0.3, 0.3]
    filters.append(
        {"CharacterScoreFilter": {"scripts": [script, "Latin"], "thresholds": script_thresholds}}
    )
    if (code := get_macrolanguage(language)) not in UNKNOWN_TO_LANGID:
        options = {"languages": [code, "en"], "id_method": "langid", "thresholds": [0, 0]}
        filters.append({"LanguageIDFilter": options})
    steps = [
        {
            "type": "remove_duplicates",
            "parameters": {"inputs": ["in.0", "in.1"], "outputs": ["a.0", "a.1"]},
        },
        {
            "type": "filter",
            "parameters": {"inputs": ["a.0", "a.1"], "outputs": ["b.0", "b.1"], "filters": filters},
        },
    ]
    config = {"common": {"output_directory": str(directory), "default_n_jobs": 2}, "steps": steps}
    (directory / "opus.yaml").write_text(json.dumps(config))
    # Each of its two jobs would otherwise start threads for language ID, and run far slower.
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return measure_command(
        peers / "bin/opusfilter", "--overwrite", directory / "opus.yaml", env=one_thread
    )


def measure_noise_removal(
    peers: Path | None, directory: Path, language: str, pairs: list[Pair]
) -> None:
    foreign_corpora = (
        ("fr-en/europarl-lc", "fr"),
        ("sv-en/europarl-lc", "sv"),
        ("multi30k/train", "cs"),
    )
    foreign_lines = [
        line
        for stem, code in foreign_corpora
        for line, _ in read_pairs(DATA_DIRECTORY / stem, (code, "en"))[:10_000]
    ]
    labelled = inject_noise(pairs, foreign_lines, share=0.03, seed=100)
    write_corpus([pair for pair, _ in labelled], directory)
    run_simulflow(directory, language)
    kept = {"simulflow": set(pq.read_table(directory / "out/clean.parquet")["line"].to_pylist())}
    if peers:
        run_opusfilter(peers, directory, language)
        first_line_numbers = {
            pair: line for line, (pair, _) in reversed(list(enumerate(labelled, 1)))
        }
        sides = ((directory / f"b.{side}").read_text().split("\n")[:-1] for side in (0, 1))
        kept["OpusFilter"] = {first_line_numbers[pair] for pair in zip(*sides, strict=True)}
    for name, lines in kept.items():
        rates = ", ".join(
            f"{label} {percentage:.1f}%"
            for label, percentage in compute_rates(labelled, lines).items()
        )
        print(f"{language}-en, {name}: {rates}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="an environment with opusfilter")
    parser.add_argument("--scale", type=int, help="only compare this many copies with one")
    arguments, directory = parser.parse_args(), Path(tempfile.mkdtemp())
    pairs = [
        pair
        for name in CORPORA
        for pair in read_pairs(DATA_DIRECTORY / "de-en" / name, ("de", "en"))
    ]
    write_corpus(pairs, directory)
    run_simulflow(directory, "de")  # Compiles the kernels.
    variants = {"without the mismatch filter": ("--set", "mismatch=false"), "with it": ()}
    usages = {
        variant: run_simulflow(directory, "de", *options) for variant, options in variants.items()
    }
    if arguments.scale:
        write_corpus(pairs, directory, arguments.scale)
        large, small = run_simulflow(directory, "de"), usages["with it"]
        print(
            f"{arguments.scale} times the size: {large}; {large.seconds / small.seconds:.0f} times "
            f"{small}"
        )
    else:
        peer = (
            run_opusfilter(arguments.peers, directory, "de")
            if arguments.peers
            else ResourceUsage(float("nan"), 0)
        )
        for variant, usage in usages.items():
            print_comparison(f"{len(pairs):,} pairs, {variant}", usage, "OpusFilter", peer)
        measure_noise_removal(arguments.peers, directory, "de", pairs)
        measure_noise_removal(
            arguments.peers,
            directory,
            "zh",
            read_pairs(DATA_DIRECTORY / "zh-en/wmt22", ("zh", "en")),
        )
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
