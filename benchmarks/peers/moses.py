"""Builds Moses' phrase table (length 5) in the working directory: `prepare CORPUS LINKS`, `run`.

Only `run` is timed, so Moses' time excludes building its lexical tables.
"""

import subprocess
import sys
from collections import Counter
from pathlib import Path

STEPS = """
extract e f links extract 5
sort extract > direct
sort extract.inv > inverse
score direct lex.f2e half.direct
score inverse lex.e2f half.inverse --Inverse
sort half.inverse > half.sorted
consolidate half.direct half.sorted table
"""


def write_inputs(corpus: Path, links: Path) -> None:
    rows = [
        [side.split() for side in line.split("|||")] for line in corpus.read_text().split("\n")[:-1]
    ]
    for side, name in enumerate("fe"):
        Path(name).write_text("".join(" ".join(row[side]) + "\n" for row in rows))
    Path("links").write_text(links.read_text())
    counts: Counter[tuple[str, str]] = Counter()
    for (source, target), line in zip(rows, links.read_text().split("\n"), strict=False):
        pairs = [tuple(map(int, link.split("-"))) for link in line.split()]
        counts.update((source[i], target[j]) for i, j in pairs)
        counts.update((source[i], "NULL") for i in set(range(len(source))) - {i for i, _ in pairs})
        counts.update(("NULL", target[j]) for j in set(range(len(target))) - {j for _, j in pairs})
    for given, name in enumerate(("lex.f2e", "lex.e2f")):
        totals: Counter[str] = Counter()
        for pair, count in counts.items():
            totals[pair[given]] += count
        lines = (
            f"{words[1 - given]} {words[given]} {count / totals[words[given]]:.7f}\n"
            for words, count in counts.items()
        )
        Path(name).write_text("".join(lines))


if sys.argv[1] == "prepare":
    write_inputs(*map(Path, sys.argv[2:]))
else:
    subprocess.run(["bash", "-ec", f"export LC_ALL=C{STEPS}"], check=True)
