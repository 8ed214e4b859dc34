"""Replays a function's GPU kernels as a CUDA graph, so that the host makes one launch for all."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from simulflow.base.device import to_device
from simulflow.base.ragged import Array


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    input_buffers: list[Tensor]
    result: Any


class GraphRunner:
    """Calls functions of host arrays on a device. The first call with a given key and
    given shapes runs eagerly, the second is captured, and later ones are replayed.

    A function must launch the same kernels for the same key and shapes, must not read values from
    the device, and may use only those other tensors whose addresses stay fixed. All graphs share
    one memory pool, so a result is valid only until the next call.
    """

    def __init__(self, device: torch.device, enabled: bool) -> None:
        """Unless it is `enabled`, which needs a CUDA `device`, each call runs eagerly."""
        self.device, self.enabled = device, enabled
        self._graphs: dict[Hashable, _Graph | None] = {}
        self._memory_pool: Any = None
        self._stream = torch.cuda.Stream(device) if self.enabled else None

    def clear(self) -> None:
        """Discard the graphs, as is necessary after a tensor that they use was reallocated."""
        self._graphs.clear()
        self._memory_pool = None

    def run[T](self, key: Hashable, function: Callable[..., T], /, **arrays: Array) -> T:
        """Return `function(**tensors)`, where the tensors are the `arrays` on the device."""
        if not self.enabled:
            return function(**{name: to_device(a, self.device) for name, a in arrays.items()})
        key = key, get_shapes(arrays)
        host_buffers = _concatenate_by_dtype(arrays)
        if graph := self._graphs.get(key):
            for buffer, values in zip(graph.input_buffers, host_buffers, strict=True):
                buffer.copy_(torch.from_numpy(values).pin_memory(), non_blocking=True)
        else:
            buffers = [to_device(values, self.device) for values in host_buffers]
            tensors = _split_buffers(buffers, arrays)
            with self._use_capture_stream():
                if key not in self._graphs:  # Compilation and library setup cannot be captured.
                    self._graphs[key] = None
                    return function(**tensors)
                graph = self._graphs[key] = self._capture(lambda: function(**tensors), buffers)
        graph.graph.replay()
        return cast(T, graph.result)

    def _capture(self, function: Callable[[], Any], input_buffers: list[Tensor]) -> _Graph:
        # `torch.cuda.graph` would also synchronise the device and empty the allocator's cache.
        graph = torch.cuda.CUDAGraph()
        self._memory_pool = self._memory_pool or torch.cuda.graph_pool_handle()
        graph.capture_begin(pool=self._memory_pool, capture_error_mode="thread_local")
        try:
            return _Graph(graph, input_buffers, function())
        finally:
            graph.capture_end()

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        assert self._stream is not None
        caller_stream = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(caller_stream)
        with torch.cuda.stream(self._stream):
            yield
        caller_stream.wait_stream(self._stream)


def round_up_size(size: int, bit_count: int, minimum_step: int) -> int:
    """Round `size` up to a bucket, so that few graphs serve many sizes.

    The step between buckets is the next power of two divided by `2**bit_count`, or `minimum_step`
    if that is larger.
    """
    step = max(minimum_step, (1 << int(size - 1).bit_length()) >> bit_count)
    return int(-(-size // step) * step)


def get_shapes(arrays: Mapping[str, Array]) -> Hashable:
    return tuple((name, array.shape) for name, array in arrays.items())


def _group_by_dtype(arrays: Mapping[str, Array]) -> list[list[str]]:
    groups: dict[Any, list[str]] = {}
    for name, array in arrays.items():
        groups.setdefault(array.dtype, []).append(name)
    return list(groups.values())


def _concatenate_by_dtype(arrays: Mapping[str, Array]) -> list[Array]:
    """One buffer, and so one copy to the device, for all arrays of a dtype."""
    return [
        np.concatenate([arrays[name].ravel() for name in names])
        for names in _group_by_dtype(arrays)
    ]


def _split_buffers(buffers: list[Tensor], arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    tensors = {}
    for buffer, names in zip(buffers, _group_by_dtype(arrays), strict=True):
        parts = buffer.split([arrays[name].size for name in names])
        for name, part in zip(names, parts, strict=True):
            tensors[name] = part.view(arrays[name].shape)
    return tensors
