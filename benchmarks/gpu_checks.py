"""Compares each kind of network on a GPU with the CPU: gradients, updates and streamed outputs."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from unittest import mock

import numpy as np
import torch
from gpu_data import Corpus
from torch import distributed

from simulflow.base.device import get_compute_dtype, has_fast_paths
from simulflow.models.model import Model
from simulflow.models.settings import Architecture
from simulflow.runtimes.factory import create_network_backend
from simulflow.runtimes.torch_runtime import TorchRuntime
from simulflow.training import losses, updates
from simulflow.training.settings import TrainingSettings
from simulflow.translation.translator import Translator

CPU, SMALL_SHAPE = torch.device("cpu"), Architecture(64, 2, 128, 1, 2)
# A family and a kind, and the settings with which to stream it.
DECODINGS = {
    ("transformer", "levt"): [{}],
    ("transformer", "autoregressive"): [{"beam": 3}, {"policy": "alignatt"}],
    ("transformer", "waitk"): [{}],
    ("transformer", "gsimt"): [{}],
    ("transformer", "parallel-levt"): [{}],
    ("lstm", "autoregressive"): [{}],
}
Check = tuple[str, float, float]  # A description, the measured value and its minimum.


def run_checks(device: torch.device, step_count: int, stream_count: int) -> bool:
    """Print each check, and return whether all have passed."""
    corpus, failure_count = Corpus.generate(30, 2000, 4, stream_count), 0
    groups = [compare_network(corpus, *path, device, step_count) for path in DECODINGS]
    for group in (*groups, compare_distributed(corpus, device)):
        for description, value, minimum in group:
            failure_count += not value >= minimum
            print("ok    " if value >= minimum else "FAILED", f"{description}: {value:.3f}")
    return not failure_count


def compare_network(corpus: Corpus, family, kind, device, step_count) -> Iterator[Check]:
    name, shape = f"{family} {kind}", replace(SMALL_SHAPE, family=family)
    update_count = 8 if has_fast_paths(device) else 1  # Graphs are replayed only in later steps.
    expected = make_updates(corpus, kind, shape, update_count, CPU, torch.float32, False)
    variants = dict.fromkeys([(get_compute_dtype(device), False), (torch.float16, False)])
    if kind == "levt" and has_fast_paths(device):
        variants[get_compute_dtype(device), True] = None
    for dtype, is_fused in variants:
        actual = make_updates(corpus, kind, shape, update_count, device, dtype, is_fused)
        momentum, change = map(torch.cosine_similarity, actual, expected, (0, 0))
        label = f"{name}, {dtype}{', compiled' * is_fused}"
        yield f"{label}, cosine of the gradients' running mean", momentum.item(), 0.99
        yield f"{label}, cosine of the updates", change.item(), 0.8
    model = corpus.train_model(kind, shape, TrainingSettings(step_count, 400), device)
    for settings in DECODINGS[family, kind]:
        outputs = np.array(stream_outputs(model, corpus.dev_sources, CPU, None, settings))
        for dtype, minimum in ((torch.float32, 0.98), (get_compute_dtype(device), 0.7)):
            is_equal = outputs == stream_outputs(model, corpus.dev_sources, device, dtype, settings)
            yield (
                f"{name}, {settings or 'defaults'}, {dtype}, equal outputs",
                is_equal.mean(),
                minimum,
            )


def compare_distributed(corpus: Corpus, device: torch.device) -> Iterator[Check]:
    arguments = "autoregressive", SMALL_SHAPE, TrainingSettings(3, 400, dropout=0), device
    expected = corpus.train_model(*arguments).weights["embedding"]
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    with tempfile.TemporaryDirectory() as directory:
        distributed.init_process_group(backend, f"file://{directory}/store", world_size=1, rank=0)
        actual = corpus.train_model(*arguments).weights["embedding"]
        distributed.destroy_process_group()
    share = (abs(actual - expected) < 0.01).mean()
    yield f"weights after sums by {backend}, share within 0.01", share, 0.95


def make_updates(corpus: Corpus, kind, shape, update_count, device, dtype, is_fused):
    """The momentum and the weights' change after small updates. Guesses are fixed, since devices
    draw different random numbers."""
    settings = TrainingSettings(batch_pieces=400, dropout=0, learning_rate=1e-4, weight_decay=0)
    optimiser = corpus.create_optimiser(kind, shape, settings, device, dtype)
    initial_weights = optimiser.master_weights.clone()
    with (
        mock.patch.object(
            losses, "_sample_tokens", lambda probs: torch.full_like(probs[:, 0].long(), 280)
        ),
        mock.patch.object(updates, "MIN_FUSED_WORK", 0 if is_fused else np.inf),
    ):
        list(
            islice(
                updates.run_updates(optimiser, corpus.examples, corpus.starts_word), update_count
            )
        )
    return [optimiser.momentum.cpu(), (optimiser.master_weights - initial_weights).cpu()]


def stream_outputs(model: Model, sources: list[str], device, dtype, settings) -> list[str]:
    backend = create_network_backend(model, "torch", torch.get_num_threads())
    backend = replace(backend, runtime=TorchRuntime(model, device, dtype))
    traces = Translator.from_backend(backend, **settings).generate_traces(sources)
    return [output for trace in traces for output in trace.outputs]
