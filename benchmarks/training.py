"""Measures the core-minutes to 22 BLEU on Multi30k, against fairseq's Levenshtein Transformer.

Our model trains from random weights, with no teacher, for the first of STEP_COUNTS that exceeds the
goal on the dev set. It is scored streaming. fairseq trains for a multiple of that time, and is
scored on full sentences. Both use one thread.
"""

import argparse
import tempfile
import time
from pathlib import Path

from multi30k import benchmark_fairseq, score_streaming
from steps import create_training_run

from simulflow.base.device import choose_device
from simulflow.training.loop import train_model
from simulflow.training.settings import TrainingSettings

GOAL_BLEU, DEV_MARGIN_BLEU = 22, 1.5
STEP_COUNTS = 200, 300, 450, 700

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("results", type=Path, help="the directory of a finished multi30k run")
parser.add_argument("--fairseq", type=Path, help="an environment with fairseq")
parser.add_argument("--multiple", type=float, default=15, help="fairseq's time divided by ours")
arguments = parser.parse_args()
results = arguments.results
with tempfile.TemporaryDirectory() as temporary_directory:
    model_directory = Path(temporary_directory)
    for step_count in STEP_COUNTS:
        settings = TrainingSettings(step_count, batch_pieces=1500, dropout=0, validations=1)
        run = create_training_run(results, "levt", settings, model_directory)
        start_time = time.perf_counter()
        train_model(run, choose_device("cpu", 1))
        minutes = (time.perf_counter() - start_time) / 60
        dev_bleu = score_streaming(model_directory, results, "valid")["bleu"]
        if dev_bleu >= GOAL_BLEU + DEV_MARGIN_BLEU:
            break
    test_bleu = score_streaming(model_directory, results, "test")["bleu"]
scores = f"BLEU {dev_bleu:.1f} dev, {test_bleu:.1f} test"
print(f"simulflow, {minutes:.2f} core-minutes: {scores}", flush=True)
if arguments.fairseq:
    benchmark_fairseq(
        arguments.fairseq, results, "levenshtein_transformer", arguments.multiple * minutes
    )
