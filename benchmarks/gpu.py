"""Checks each CUDA path against the CPU, and fails if they differ. Then it times training and
batched streaming at width 512 beside a compiled Transformer with a key-value cache.

Without --results the text is synthetic, and its BLEU says nothing of real translation.
"""

import argparse
import sys
from pathlib import Path

import torch
from gpu_checks import SMALL_SHAPE, run_checks
from gpu_data import Corpus
from gpu_streaming import time_levt, time_reference
from gpu_training import score_levt, score_reference, train_levt, train_reference

from simulflow.base.device import choose_device, has_fast_paths
from simulflow.base.garbage_collection import configure_gc
from simulflow.models.settings import Architecture
from simulflow.training.settings import TrainingSettings

LEARNING_RATE, REFERENCE_LEARNING_RATE = 0.005, 0.002


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only try this script, on the CPU")
    parser.add_argument("--only", choices=["checks", "timings"])
    parser.add_argument("--results", type=Path, help="an experiment whose examples to use")
    parser.add_argument("--steps", type=int, default=800, help="of the LevT")
    parser.add_argument("--reference-steps", type=int, default=2000)
    parser.add_argument("--batch-tokens", type=int, default=12_000)
    parser.add_argument("--profile", action="store_true", help="list the slowest kernels")
    tiny_sizes = ["--steps=30", "--reference-steps=12", "--batch-tokens=200"]
    return parser.parse_args(sys.argv[1:] + tiny_sizes * parser.parse_args().tiny)


def run_timings(arguments: argparse.Namespace, device: torch.device) -> None:
    shape = SMALL_SHAPE if arguments.tiny else Architecture(512, 8, 2048, 6, 6)
    if arguments.results:
        corpus = Corpus.load(arguments.results, 4096)
    else:
        corpus = Corpus.generate(*(30, 200, 4, 8) if arguments.tiny else (32_000, 60_000, 22, 4096))
    settings = TrainingSettings(arguments.steps, arguments.batch_tokens, 1, LEARNING_RATE)
    model, cost = train_levt(corpus, shape, settings, device, arguments.profile)
    settings = TrainingSettings(
        arguments.reference_steps, arguments.batch_tokens, 1, REFERENCE_LEARNING_RATE
    )
    reference, reference_cost = train_reference(corpus, shape, settings, device, arguments.profile)
    for name, bleu, (_, steady_seconds, total_seconds) in (
        ("levt", score_levt(corpus, model, device), cost),
        ("reference", score_reference(corpus, reference, device), reference_cost),
    ):
        print(
            f"{name}: {bleu:.1f} dev BLEU after {steady_seconds:.1f} s of steps, "
            f"or {total_seconds:.1f} s with compilation"
        )
    traces, speed = time_levt(model, corpus.dev_sources, device, arguments.profile)
    time_reference(reference, corpus.vocabulary, traces, device, speed)


def main() -> None:
    configure_gc()
    arguments = parse_arguments()
    device = choose_device("cpu", 1) if arguments.tiny else choose_device("cuda", 4)
    name = "the CPU" if arguments.tiny else torch.cuda.get_device_name()
    print(f"torch {torch.__version__} on {name}; fast paths: {has_fast_paths(device)}")
    sizes = (30, 8) if arguments.tiny else (200, 100)
    has_passed = arguments.only == "timings" or run_checks(device, *sizes)
    if arguments.only != "checks":
        run_timings(arguments, device)
    sys.exit(0 if has_passed else "a check failed")


if __name__ == "__main__":
    main()
