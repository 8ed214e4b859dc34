"""Alignment error rate (Och and Ney 2003).

AER = 1 - (|A & S| + |A & P|) / (|A| + |S|), for predicted links A, sure links S and possible links
P, which include S.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from simulflow.errors import require
from simulflow.text.lines import read_lines

Link = tuple[int, int]
GoldAlignments = list[
    tuple[set[Link], set[Link]]
]  # Per sentence pair: the sure links, and the possible links, which include them.
_LINK = re.compile(r"(\d+)([-p?])(\d+)", re.IGNORECASE)


def read_gold_alignments(path: Path, base: int | None = None) -> GoldAlignments:
    """Read gold links, where `i-j` is a sure link and `ipj` or `i?j` a possible one.

    `base` is the first token's index. By default it is 1, unless some link contains a 0.
    """
    rows = []
    for line_number, line in enumerate(read_lines(path), 1):
        matches = [_LINK.fullmatch(item) for item in line.split()]
        require(all(matches), f"{path}, line {line_number}: expected links such as '1-1 2p3'")
        rows.append([(int(link[1]), int(link[3]), link[2] == "-") for link in matches if link])
    while rows and not rows[-1]:
        rows.pop()
    require(any(is_sure for row in rows for *_, is_sure in row), f"{path} has no sure links")
    if base is None:
        base = int(all(i and j for row in rows for i, j, _ in row))
    return [
        (
            {(i - base, j - base) for i, j, is_sure in row if is_sure},
            {(i - base, j - base) for i, j, _ in row},
        )
        for row in rows
    ]


def compute_aer(links: Iterable[Iterable[Link]], gold: GoldAlignments) -> dict[str, float]:
    """Return AER, precision and recall in percent, over the first len(gold) sentence pairs."""
    predicted = [set(row) for row, _ in zip(links, gold, strict=False)]
    require(
        len(predicted) == len(gold),
        f"the gold file has {len(gold)} lines, but there are {len(predicted)} pairs",
    )
    sure_matches, possible_matches = (
        sum(len(links & gold_sets[kind]) for links, gold_sets in zip(predicted, gold, strict=True))
        for kind in (0, 1)
    )
    predicted_count = sum(map(len, predicted))
    sure_count = sum(len(sure_links) for sure_links, _ in gold)
    return {
        "aer": 100 - 100 * (sure_matches + possible_matches) / (predicted_count + sure_count),
        "precision": 100 * possible_matches / max(1, predicted_count),
        "recall": 100 * sure_matches / sure_count,
    }
