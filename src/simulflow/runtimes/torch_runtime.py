"""Runs many streams in one batch through the torch network: the GPU and reference runtime.

This is the host's side. It lays requests out as arrays for `TorchPasses`, and turns the results
into responses. For CUDA graphs, arrays are padded to a few sizes, and a pass is then one launch.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch

from simulflow.base.cuda_graphs import GraphRunner, round_up_size
from simulflow.base.device import get_compute_dtype, has_fast_paths, start_host_copy
from simulflow.base.ragged import Array, compute_offsets, pad_rows
from simulflow.images.settings import VECTORS_PER_IMAGE
from simulflow.models.build import load_network
from simulflow.models.kinds import KINDS
from simulflow.models.model import Model
from simulflow.models.transformer import TransformerNetwork
from simulflow.runtimes.batching import run_in_batches
from simulflow.runtimes.heads import add_head_outputs, compute_missing_probs
from simulflow.runtimes.parallel_requests import EditPlan, FillPlaceholders, PlanEdits
from simulflow.runtimes.requests import Decode, Edit, Encode, Gate, Refine, Step, Task
from simulflow.runtimes.row_pool import NO_ROWS, RowAllocation, RowPool
from simulflow.runtimes.torch_passes import TorchPasses

CPU_STREAM_COUNT, GPU_STREAM_COUNT = 256, 1024
MIN_BATCH_SIZE, MIN_LENGTH, MIN_POSITIONS = 16, 32, 128  # The smallest buckets.
HostCopy = Callable[[], list[Array]]


class TorchRuntime:
    """Memories and caches are `RowAllocation`s of two pools."""

    clock = None

    def __init__(
        self, model: Model, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        """By default a GPU computes in half precision, and a CPU in float32."""
        self.traits, self.image_size = KINDS[model.kind], model.image_size
        self.network: Any = load_network(model, device)
        on_cpu = device.type == "cpu"
        if self.network.supports_half_weights:
            self.network.to(dtype or (torch.float32 if on_cpu else get_compute_dtype(device)))
        self.stream_count = CPU_STREAM_COUNT if on_cpu else GPU_STREAM_COUNT
        # A GPU computes for one group of streams while the host runs the policies of the other.
        self.group_count = 1 if on_cpu else 2
        self.graphs = GraphRunner(
            device, has_fast_paths(device) and isinstance(self.network, TransformerNetwork)
        )
        self.is_bucketed = self.graphs.enabled
        with torch.no_grad():
            self.passes = TorchPasses(model, self.network, device)
        self.lock = threading.Lock()  # Threads may share a runtime, and with it the pools.

    def run_tasks[T](self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        return run_in_batches(
            tasks, self.stream_count, _get_batch_key, self._answer_batch, self.group_count
        )

    def _answer_batch(self, requests: Sequence[Any]) -> Iterable[Any]:
        """Start a pass. The result waits for the device only when it is iterated."""
        with self.lock, torch.no_grad():
            match requests[0]:
                case Encode():
                    return self._answer_encode(requests)
                case Decode() | Edit() | Gate():
                    return self._answer_decode(requests)
                case PlanEdits():
                    return self._answer_plan_edits(requests)
                case FillPlaceholders():
                    return self._answer_fill(requests)
            assert isinstance(requests[0], Refine), f"no network answers {requests[0]}"
            return self._answer_refine(requests)

    def _answer_encode(self, requests: Sequence[Encode]) -> list[RowAllocation]:
        source, lengths = self._pad_rows([request.source for request in requests])
        arrays = {"source": source}
        if self.image_size:
            no_image = np.zeros((VECTORS_PER_IMAGE, self.image_size), np.float32)
            features = [no_image if r.image is None else r.image for r in requests]
            arrays["images"] = _repeat_rows(np.array(features, np.float32), len(source))
        sizes, width = map(self.network.get_memory_length, (lengths, source.shape[1]))
        pool, positions = self.passes.memories, _find_positions(sizes, width)
        new_rows = self._allocate(pool, len(positions))
        size = len(source) * width if self.is_bucketed else len(positions)
        self.graphs.run(
            "encode",
            self.passes.encode,
            positions=_repeat_rows(positions, size),
            new_rows=_repeat_rows(new_rows, size),
            **arrays,
        )
        bounds = pairwise(compute_offsets(sizes).tolist())
        return [
            RowAllocation(new_rows[start:stop], pool.released_indices) for start, stop in bounds
        ]

    def _answer_decode(self, requests: Sequence[Any]) -> Iterator[Any]:
        """The `requests` are all `Decode`, all `Edit` or all `Gate`."""
        request_type = type(requests[0])
        decodes = requests if request_type is Decode else [request.decode for request in requests]
        memories, inputs, caches, kept_counts, candidates, following, _ = zip(*decodes, strict=True)
        memory_rows, sizes = self._pad_rows([memory.indices for memory in memories])
        past = [
            c.indices[:count] if count else NO_ROWS
            for c, count in zip(caches, kept_counts, strict=True)
        ]
        past_rows, past_lengths = self._pad_rows(past, left=True)
        lower_lengths = (
            np.array([r.lower_source_length for r in requests]) if request_type is Gate else 0
        )
        limits = [
            sizes,
            past_rows.shape[1] - past_lengths,
            np.where(lower_lengths, lower_lengths, sizes),
        ]
        token_ids, lengths = self._pad_rows(inputs)
        pool, positions = self.passes.caches, _find_positions(lengths, token_ids.shape[1])
        new_rows = self._allocate(pool, len(positions))
        following_ids = chain.from_iterable(a or b for a, b in zip(following, inputs, strict=True))
        size = (
            len(token_ids)
            if token_ids.shape[1] == 1
            else self._round_position_count(len(positions))
        )
        options = request_type is Edit, max(candidates), decodes[0].attention
        host_copy = self._start_pass(
            self.passes.decode,
            *options,
            token_ids=token_ids,
            memory_rows=memory_rows,
            past_rows=past_rows,
            limits=_repeat_rows(np.stack(limits, 1), len(token_ids)),
            positions=_repeat_rows(positions, size),
            new_rows=_repeat_rows(new_rows, size),
            following=_repeat_rows(np.fromiter(following_ids, np.int64), size),
        )
        spans = [slice(*bounds) for bounds in pairwise(compute_offsets(lengths).tolist())]
        new_caches = [
            RowAllocation(new_rows[span], pool.released_indices, cache, count)
            for span, cache, count in zip(spans, caches, kept_counts, strict=True)
        ]
        return self._read_steps(requests, decodes, spans, new_caches, options[1], host_copy)

    def _read_steps(
        self,
        requests: Sequence[Decode | Edit | Gate],
        decodes: Sequence[Decode],
        spans: list[slice],
        caches: list[RowAllocation],
        candidate_count: int,
        host_copy: HostCopy,
    ) -> Iterator[Any]:
        results, *attention = host_copy()
        bounds = [1, 1 + candidate_count, 1 + 2 * candidate_count]
        columns = np.split(results[: spans[-1].stop], bounds, 1)
        following, probs = columns[0][:, 0].tolist(), columns[1].tolist()
        best_ids, head_logits = (
            columns[2].astype(np.int64).tolist(),
            np.ascontiguousarray(columns[3]),
        )
        missing_probs = (
            compute_missing_probs(head_logits).tolist() if self.traits.has_edit_layer else ()
        )
        for index, (request, decode, span, cache) in enumerate(
            zip(requests, decodes, spans, caches, strict=True)
        ):
            step = Step(cache, best_ids[span], probs[span], following[span], missing_probs[span])
            if decode.candidates < candidate_count:
                for token_ids, token_probs in zip(step.best, step.probs, strict=True):
                    del token_ids[decode.candidates :], token_probs[decode.candidates :]
            if attention:
                length = self.network.get_source_length(len(decode.memory.indices))
                step = step._replace(attention=attention[0][index, : len(decode.pieces), :length])
            yield step if request is decode else add_head_outputs(request, step, head_logits[span])

    def _answer_plan_edits(self, requests: Sequence[PlanEdits]) -> Iterator[EditPlan]:
        token_ids, lengths = self._pad_rows([request.get_tokens() for request in requests])
        arrays = self._locate_memories(requests)
        host_copy = self._start_pass(self.passes.plan_edits, token_ids=token_ids, **arrays)

        def read_plans() -> Iterator[EditPlan]:
            for deletions, gaps, length in zip(*host_copy(), lengths, strict=False):
                yield EditPlan(deletions[1 : length - 1], gaps[: length - 1])

        return read_plans()

    def _answer_fill(
        self, requests: Sequence[FillPlaceholders]
    ) -> Iterator[list[tuple[int, float]]]:
        vocabulary_size = len(self.network.embedding)
        token_ids, _ = self._pad_rows([request.get_tokens(vocabulary_size) for request in requests])
        # The state on the left of a placeholder fills it.
        positions = np.flatnonzero(token_ids[: len(requests)] >= vocabulary_size) - 1
        host_copy = self._start_pass(
            self.passes.fill_placeholders,
            token_ids=token_ids,
            positions=_repeat_rows(positions, self._round_position_count(len(positions))),
            **self._locate_memories(requests),
        )

        def read_tokens() -> Iterator[list[tuple[int, float]]]:
            _, probs, best = host_copy()[0].T
            choices = list(zip(best.astype(np.int64).tolist(), probs.tolist(), strict=True))
            counts = np.array([sum(request.counts) for request in requests])
            for start, stop in pairwise(compute_offsets(counts).tolist()):
                yield choices[start:stop]

        return read_tokens()

    def _answer_refine(self, requests: Sequence[Refine]) -> list[Any]:
        rows = [request.memory.indices for request in requests]
        layer = self.passes.memories.gather_rows(rows)[0]
        memories = [memory[: len(row), None] for memory, row in zip(layer, rows, strict=True)]
        drafts = [request.draft for request in requests]
        return list(self.network.refine_drafts(memories, drafts, requests[0].eos_penalty))

    def _start_pass(self, function: Callable[..., Any], *options: Any, **arrays: Array) -> HostCopy:
        key = function.__name__, options
        return start_host_copy(self.graphs.run(key, partial(function, *options), **arrays))

    def _allocate(self, pool: RowPool, row_count: int) -> Array:
        capacity = pool.data.shape[1]
        rows = pool.allocate_rows(row_count)
        if pool.data.shape[1] != capacity:
            self.graphs.clear()
        return rows

    def _locate_memories(self, requests: Sequence[Any]) -> dict[str, Array]:
        rows, sizes = self._pad_rows([request.memory.indices for request in requests])
        return {"memory_rows": rows, "limits": _repeat_rows(sizes[:, None], len(rows))}

    def _pad_rows(self, rows: Sequence[Any], left: bool = False) -> tuple[Array, Array]:
        """Return `rows` as a matrix, and their lengths. A bucket's extra rows repeat real ones."""
        matrix, lengths = pad_rows(rows, left)
        if not self.is_bucketed:
            return matrix, lengths
        width = matrix.shape[1]
        bucket_width = round_up_size(width, 2, MIN_LENGTH) if width > 1 or left else width
        bucket = np.zeros((len(rows), bucket_width), np.int64)
        bucket[:, slice(bucket_width - width, None) if left else slice(width)] = matrix
        return _repeat_rows(bucket, round_up_size(len(rows), 0, MIN_BATCH_SIZE)), lengths

    def _round_position_count(self, count: int) -> int:
        return round_up_size(count, 2, MIN_POSITIONS) if self.is_bucketed else count


def _repeat_rows(array: Array, row_count: int) -> Array:
    """Pad `array` with copies of its rows. A pass then writes the same values to a pool twice."""
    return array if len(array) == row_count else array.take(np.arange(row_count), 0, mode="wrap")


def _find_positions(lengths: Array, width: int) -> Array:
    """Return the flat indices of the positions of a padded batch that are not padding."""
    return np.flatnonzero(np.arange(width) < lengths[:, None])


def _get_batch_key(request: Any) -> Hashable:
    """Single positions are batched apart, so that they are not padded to whole sentences."""
    request_type: Any = type(request)
    if request_type is Decode:
        return request_type, len(request.pieces) == 1, request.attention
    return (request_type, request.eos_penalty) if request_type is Refine else request_type
