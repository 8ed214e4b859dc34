"""Trains the LevT and the reference Transformer on the same pairs, and gives their dev BLEU."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from gpu_counters import (
    describe_calls,
    measure_peak_flops,
    measure_time,
    print_kernels,
    record_events,
)
from gpu_data import Corpus
from peers.reference_transformer import ReferenceTrainer, ReferenceTransformer
from sacrebleu import corpus_bleu

from simulflow.base.cuda_graphs import round_up_size
from simulflow.base.device import get_compute_dtype, to_device
from simulflow.base.ragged import pad_rows
from simulflow.models.model import Model
from simulflow.models.settings import EOS, PAD
from simulflow.runtimes.factory import create_network_backend
from simulflow.training.batches import iterate_batches
from simulflow.training.settings import TrainingSettings
from simulflow.training.updates import run_updates
from simulflow.translation.translator import Translator

PROFILED_STEPS = 5


class TrainingCost(NamedTuple):
    tokens_per_second: float  # In the second half of the run.
    steady_seconds: float  # All steps at that speed.
    total_seconds: float  # With compilation and the capture of graphs.


def run_steps(name, steps: Iterator[int], step_count, flops_per_token, device, shows_kernels):
    """`steps` makes an update at each iteration, and yields its number of target tokens."""

    def count_tokens(count: int) -> int:
        return sum(islice(steps, count))

    timed_count = step_count // 2
    warm_up = measure_time(lambda: count_tokens(step_count - timed_count - PROFILED_STEPS), device)
    timing = measure_time(lambda: count_tokens(timed_count), device)
    events = record_events(lambda: count_tokens(PROFILED_STEPS), device)
    speed, step_seconds = timing.result / timing.seconds, timing.seconds / timed_count
    total_seconds = warm_up.seconds + timing.seconds + PROFILED_STEPS * step_seconds
    share = speed * flops_per_token / measure_peak_flops(device, get_compute_dtype(device))
    print(
        f"training {name}: {speed:,.0f} target tokens/s, {share:.0%} of the peak. A step has "
        f"{timing.result / timed_count:,.0f} tokens, {1000 * step_seconds:.1f} ms, "
        f"{1000 * timing.host_seconds / timed_count:.1f} host ms, "
        f"{describe_calls(events, PROFILED_STEPS)}"
    )
    if shows_kernels:
        print_kernels(events, PROFILED_STEPS)
    return TrainingCost(speed, step_count * step_seconds, total_seconds)


def count_flops_per_token(corpus: Corpus, shape) -> float:
    """The matrix products of a plain Transformer's forward and backward passes, per target token.
    Attention, padding, the optimiser and the LevT's second pass do not count as useful work."""
    square, feed_forward = shape.width**2, 2 * shape.width * shape.feed_forward
    source = shape.encoder_layers * (4 * square + feed_forward) + shape.decoder_layers * 2 * square
    target = shape.decoder_layers * (6 * square + feed_forward)
    ratio = len(corpus.examples.source.values) / len(corpus.examples.target.values)
    return 6 * (ratio * source + target + shape.width * corpus.vocabulary.size)


def train_levt(corpus: Corpus, shape, settings: TrainingSettings, device, shows_kernels):
    """Return the model and its `TrainingCost`."""
    optimiser = corpus.create_optimiser("levt", shape, settings, device, get_compute_dtype(device))
    steps = (count for _, count in run_updates(optimiser, corpus.examples, corpus.starts_word))
    flops = count_flops_per_token(corpus, shape)
    cost = run_steps("levt", steps, settings.steps, flops, device, shows_kernels)
    weights = {name: weight.cpu().numpy() for name, weight in optimiser.get_weights().items()}
    max_length = int(corpus.examples.source.lengths.max())
    return Model("levt", shape, corpus.vocabulary, weights, max_length, []), cost


def train_reference(corpus: Corpus, shape, settings: TrainingSettings, device, shows_kernels):
    """Return the network and its `TrainingCost`. Its batches are prepared outside the timing."""
    torch.manual_seed(0)
    network, dtype = ReferenceTransformer(shape, corpus.vocabulary.size), get_compute_dtype(device)
    trainer, step_count = ReferenceTrainer(network, device, dtype), settings.steps
    prepared = list(islice(generate_padded_batches(corpus, settings), step_count))

    def make_updates() -> Iterator[int]:
        for step, (source, labels) in enumerate(prepared, 1):
            factor = min(1, step / (0.2 * step_count), (step_count + 1 - step) / (0.7 * step_count))
            trainer.update(source, labels, settings.learning_rate * factor)
            yield np.count_nonzero(labels)

    flops = count_flops_per_token(corpus, shape)
    cost = run_steps("reference", make_updates(), step_count, flops, device, shows_kernels)
    return network.to(dtype).eval(), cost


def generate_padded_batches(corpus: Corpus, settings: TrainingSettings):
    """The LevT's whole and prefix pairs, in buckets of length that each have one shape."""
    queues, large = defaultdict(list), replace(settings, batch_pieces=10 * settings.batch_pieces)
    for _, batch in iterate_batches(corpus.examples, corpus.starts_word, large, bool, None, False):
        pairs = zip(
            batch.source,
            batch.prefix_lengths,
            batch.target,
            batch.get_aligned_lengths(),
            strict=True,
        )
        for source, read, target, aligned in pairs:
            width = round_up_size(max(read, aligned + 1), 3, 8)
            (queue := queues[width]).append((source[:read], target[:aligned]))
            if len(queue) * (width - max(3.5, width / 12)) >= settings.batch_pieces:
                arrays = np.full((2, len(queue), width), PAD)
                for array, rows in zip(arrays, zip(*queues.pop(width), strict=True), strict=True):
                    matrix, lengths = pad_rows(rows)
                    array[:, : matrix.shape[1]] = matrix
                arrays[1, np.arange(len(queue)), lengths] = EOS
                yield arrays


def score_levt(corpus: Corpus, model: Model, device) -> float:
    runtime = "cuda" if device.type == "cuda" else "torch"
    translator = Translator.from_backend(
        create_network_backend(model, runtime, torch.get_num_threads())
    )
    outputs = list(translator.translate_lines(corpus.dev_sources))
    return corpus_bleu(outputs, [corpus.dev_references]).score


def score_reference(corpus: Corpus, network: ReferenceTransformer, device) -> float:
    vocabulary = corpus.vocabulary
    sources = [[*vocabulary.encode(line.split()), EOS] for line in corpus.dev_sources]
    order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
    source, lengths = pad_rows([sources[index] for index in order])
    outputs = []
    for tokens in network.translate(to_device(source, device), 2 * lengths + 10):
        tokens = tokens[: [*tokens, EOS].index(EOS)]
        outputs.append(" ".join(vocabulary.decode([t for t in tokens if t < vocabulary.size])))
    return corpus_bleu(outputs, [[corpus.dev_references[index] for index in order]]).score
