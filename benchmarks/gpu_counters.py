"""Timing on a GPU, and counting what the host does to drive it."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.profiler import ProfilerActivity, profile

LAUNCH_CALLS = "LaunchKernel", "GraphLaunch", "MemcpyAsync", "MemsetAsync"


class Timing(NamedTuple):
    seconds: float
    host_seconds: float  # Without the waits for the device.
    result: Any


def measure_time(function: Callable[[], Any], device: torch.device) -> Timing:
    waits = []

    def time_waits(method):
        def call(*arguments, **options):
            start = time.perf_counter()
            result = method(*arguments, **options)
            waits.append(time.perf_counter() - start)
            return result

        return call

    synchronise = torch.get_device_module(device).synchronize
    with ExitStack() as stack:
        for owner, name in ((torch.cuda.Event, "synchronize"), (torch.Tensor, "cpu")):
            stack.enter_context(mock.patch.object(owner, name, time_waits(getattr(owner, name))))
        synchronise()
        start, result = time.perf_counter(), function()
        host_seconds = time.perf_counter() - start - sum(waits)
    synchronise()
    return Timing(time.perf_counter() - start, host_seconds, result)


def record_events(function: Callable[[], Any], device: torch.device) -> list[Any]:
    """The profiler's totals for each kernel and each call of the CUDA API."""
    if device.type != "cuda":
        function()
        return []
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        function()
        torch.cuda.synchronize()
    return list(profiler.key_averages())


def describe_calls(events: list[Any], divisor: float) -> str:
    calls = [event for event in events if event.key.startswith("cu") and "(" not in event.key]
    launches = sum(call.count for call in calls if any(name in call.key for name in LAUNCH_CALLS))
    waits = sum(call.count for call in calls if call.key.endswith("Synchronize"))
    return f"{launches / divisor:.1f} launches, {waits / divisor:.1f} synchronisations"


def print_kernels(events: list[Any], divisor: float, count: int = 40) -> None:
    total = sum(event.device_time_total for event in events)
    print(f"  {total / divisor / 1000:6.2f} ms in all kernels")
    for event in sorted(events, key=lambda event: -event.device_time_total)[:count]:
        name = event.key.replace("at::native::", "").replace("(anonymous namespace)::", "")
        milliseconds = event.device_time_total / divisor / 1000
        print(f"  {milliseconds:6.2f} ms {event.count / divisor:5.1f} x {name[:110]}")


def measure_peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The rate of a large matrix product."""
    size = 8192 if device.type == "cuda" else 64
    matrix = torch.randn(size, size, device=device, dtype=dtype)

    def multiply() -> None:
        for _ in range(10):
            matrix @ matrix

    multiply()
    return 10 * 2 * size**3 / measure_time(multiply, device).seconds
