"""Injects labelled noise into real corpora, and measures how much of it a cleaner removes."""

import random
from collections import Counter
from pathlib import Path

from simulflow.text.lines import read_lines

Pair = tuple[str, str]
NOISE_TYPES = ("wrong language", "copied", "duplicate", "shuffled")


def read_pairs(stem: Path, languages: tuple[str, str]) -> list[Pair]:
    sides = (read_lines(stem.with_name(f"{stem.name}.{code}.gz")) for code in languages)
    return [
        (" ".join(source.split()), " ".join(target.split()))
        for source, target in zip(*sides, strict=True)
    ]


def inject_noise(
    pairs: list[Pair], foreign_lines: list[str], share: float, seed: int
) -> list[tuple[Pair, str]]:
    """Corrupt the fraction `share` of the distinct pairs per noise type, and label every pair."""
    rng = random.Random(seed)
    pairs = list(dict.fromkeys(pairs))
    rng.shuffle(pairs)
    noise_count = round(share * len(pairs))
    wrong_language, copied, shuffled = (
        pairs[index * noise_count : (index + 1) * noise_count] for index in range(3)
    )
    clean = pairs[3 * noise_count :]
    lines = rng.sample(foreign_lines, noise_count)
    labelled = [(pair, "clean") for pair in clean]
    labelled += [
        (rng.choice([(line, target), (source, line)]), "wrong language")
        for (source, target), line in zip(wrong_language, lines, strict=True)
    ]
    labelled += [((source, source), "copied") for source, _ in copied]
    labelled += [
        ((source, shuffled[index - 1][1]), "shuffled") for index, (source, _) in enumerate(shuffled)
    ]
    rng.shuffle(labelled)
    return labelled + [(pair, "duplicate") for pair in rng.sample(clean, noise_count)]


def compute_rates(labelled: list[tuple[Pair, str]], kept_lines: set[int]) -> dict[str, float]:
    """Return the percentages of clean pairs kept and of noise removed. Lines count from 1."""
    totals = Counter(label for _, label in labelled)
    kept = Counter(labelled[line - 1][1] for line in kept_lines)
    removed = {
        f"{noise_type} removed": 100 - 100 * kept[noise_type] / totals[noise_type]
        for noise_type in NOISE_TYPES
    }
    return {"clean kept": 100 * kept["clean"] / totals["clean"], **removed}
