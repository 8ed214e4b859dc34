"""Makes optimiser updates, each from several batches that processes and threads share.

Each batch has its own random seed, and gradients are summed in batch order. So the result depends
neither on thread scheduling nor on restarts.
"""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from simulflow.base.fusion import use_fusion
from simulflow.base.ragged import Array
from simulflow.models.kinds import KINDS
from simulflow.models.rng import BATCH_RNG
from simulflow.training.backward import BatchGradient
from simulflow.training.batches import TrainingBatch, iterate_batches
from simulflow.training.examples import Examples
from simulflow.training.objectives import Objective, uses_packing
from simulflow.training.optimiser import Optimiser
from simulflow.training.packing import BatchLayout
from simulflow.training.settings import TrainingSettings

MIN_CPU_BATCH_TOKENS = 1000  # On a CPU, batches are halved as long as they stay this large.
# A training uses `torch.compile` if its tokens times the network's width reach this estimate.
MIN_FUSED_WORK = 2e10


def run_updates(
    optimiser: Optimiser,
    examples: Examples,
    starts_word: Array,
    completed_steps: int = 0,
    features: Array | None = None,
) -> Generator[tuple[Tensor, int]]:
    """Make one update per iteration, starting after `completed_steps`.

    Yields this process's summed loss and its number of target tokens. The host synchronises with a
    GPU only to read a Levenshtein Transformer's sampled tokens.
    """
    network, master_weights = optimiser.network, optimiser.master_weights
    is_cpu = master_weights.is_cpu
    settings = _split_cpu_batches(optimiser.settings) if is_cpu else optimiser.settings
    if KINDS[network.kind].has_causal_encoder:  # Its masks select the prefixes of full pairs.
        settings = replace(settings, prefix_share=0)
    rank, world_size = get_rank_and_world_size()
    batches_per_step = settings.batches_per_step
    local_batch_count = len(range(rank, batches_per_step, world_size))

    layout = _choose_layout(optimiser)
    work = settings.steps * local_batch_count * settings.batch_pieces * network.architecture.width
    is_fused = master_weights.is_cuda and layout == "bucketed" and work >= MIN_FUSED_WORK
    # CUDA graphs write to fixed addresses, so their batches use one gradient buffer in turn.
    shared_gradient = optimiser.create_gradient() if optimiser.graphs.enabled else None

    def is_selected(batch_index: int) -> bool:
        step, index_in_step = divmod(batch_index, batches_per_step)
        return step >= completed_steps and index_in_step % world_size == rank

    def compute_gradient(indexed_batch: tuple[int, TrainingBatch]) -> BatchGradient:
        batch_index, batch = indexed_batch
        rng = np.random.default_rng([settings.seed, 1, batch_index])
        seed = int(rng.integers(1 << 62))
        torch.default_generator.manual_seed(seed)
        if master_weights.is_cuda:
            torch.cuda.manual_seed(seed)
        gradient = shared_gradient or optimiser.create_gradient()
        reset_token = BATCH_RNG.set(torch.Generator().manual_seed(seed) if is_cpu else None)
        try:
            Objective(network, settings, rng, gradient, layout).add_gradient(batch)
        finally:
            BATCH_RNG.reset(reset_token)
        return gradient

    parallel_batch_count = local_batch_count if is_cpu and not network.uses_global_rng else 1
    batches = iterate_batches(
        examples, starts_word, settings, is_selected, features, sort_by_length=layout == "padded"
    )
    with _create_parallel_map(parallel_batch_count) as parallel_map:
        for step in count(completed_steps + 1):
            step_batches = list(islice(batches, local_batch_count))
            loss = master_weights.new_zeros(())
            with use_fusion(is_fused):
                for gradient in parallel_map(compute_gradient, step_batches):
                    loss += gradient.loss
                    optimiser.accumulate_gradient(gradient)
                optimiser.step(step, parallel_map)
            # Each pair has its aligned tokens and EOS.
            yield (
                loss,
                sum(int((batch.get_aligned_lengths() + 1).sum()) for _, batch in step_batches),
            )


def get_rank_and_world_size() -> tuple[int, int]:
    if distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _choose_layout(optimiser: Optimiser) -> BatchLayout:
    if not uses_packing(optimiser.network):
        return "padded"
    if optimiser.graphs.enabled:
        return "bucketed"
    return "packed" if optimiser.master_weights.is_cpu else "padded"


def _split_cpu_batches(settings: TrainingSettings) -> TrainingSettings:
    """Return settings with the same tokens per update in more batches, for threads to share."""
    batch_tokens, batch_count = settings.batch_pieces, settings.batches_per_step
    while batch_tokens >= 2 * MIN_CPU_BATCH_TOKENS:
        batch_tokens, batch_count = batch_tokens // 2, 2 * batch_count
    return replace(settings, batch_pieces=batch_tokens, batches_per_step=batch_count)


@contextmanager
def _create_parallel_map(task_count: int) -> Iterator[Any]:
    """Yield a `map` that divides torch's threads among `task_count` concurrent tasks.

    Threads within each operation synchronise about a thousand times per step, and each time wait
    for any thread that the scheduler has pre-empted. Threads with one batch each synchronise twice.
    """
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, task_count)
    if worker_count <= 1:
        yield map
        return
    torch.set_num_threads(thread_count // worker_count)
    try:
        with ThreadPoolExecutor(worker_count) as pool:
            yield pool.map
    finally:
        torch.set_num_threads(thread_count)
