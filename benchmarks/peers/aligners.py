"""Runs fast_align (as systran-align) or eflomal, in their own environment: NAME CORPUS OUT."""

import sys
from pathlib import Path

name, corpus, output_stem = sys.argv[1:]
if name == "eflomal":
    import eflomal

    with Path(corpus).open(encoding="utf-8") as file:
        sides = zip(*(line.split("|||") for line in file), strict=True)
    eflomal.Aligner().align(
        *sides,
        links_filename_fwd=f"{output_stem}.forward",
        links_filename_rev=f"{output_stem}.reverse",
    )
else:
    import systran_align

    tables = f"{output_stem}.table1", f"{output_stem}.table2"
    options = dict.fromkeys(("favor_diagonal", "optimize_tension", "variational_bayes"), True)
    systran_align.generate_alignment_probabilities(corpus, *tables, **options)
    with Path(corpus).open(encoding="utf-8") as file:
        sides = zip(*([side.split() for side in line.split("|||")] for line in file), strict=True)
    # systran-align returns symmetrised links, so they are written for both directions.
    results = systran_align.Aligner(*tables).align_batch(*map(list, sides))
    text = "".join(" ".join(f"{i}-{j}" for i, j in row["alignments"]) + "\n" for row in results)
    for suffix in ("forward", "reverse"):
        Path(f"{output_stem}.{suffix}").write_text(text)
