"""The format of scores.tsv and comparisons.tsv."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from simulflow.base.files import write_atomically

# These columns of scores.tsv have fixed positions, since users select them with `cut` and `awk`.
LEADING_COLUMNS = (
    *("system", "setting", "test_set", "reference", "bleu", "chrf", "al", "laal", "dal", "ap"),
    *("ne", "ncne", "ncne_rev", "ms_per_update"),
)


def write_tsv(rows: Iterable[Mapping[str, Any]], columns: Iterable[str], path: Path) -> None:
    """Write `rows` with four decimal places. None becomes an empty cell."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.DictWriter(file, list(columns), delimiter="\t", lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow({k: f"{v:.4f}" if isinstance(v, float) else v for k, v in row.items()})
