"""Quality of `fretna` on Multi30k test 2016 in int8 and float32, and of fairseq's offline model."""

import argparse
from pathlib import Path

from multi30k import benchmark_fairseq, score_streaming

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("results", type=Path, help="the directory of a finished multi30k run")
parser.add_argument("--fairseq", type=Path, help="an environment with fairseq")
parser.add_argument("--minutes", type=float, default=20, help="fairseq's training time")
arguments = parser.parse_args()
for runtime in ("fast", "torch"):
    scores = score_streaming(
        arguments.results / "models/fretna", arguments.results, "test", runtime
    )
    print(runtime, *(f"{name} {scores[name]:.3f}" for name in ("bleu", "laal", "ne")), flush=True)
if arguments.fairseq:
    benchmark_fairseq(arguments.fairseq, arguments.results, "transformer", arguments.minutes)
