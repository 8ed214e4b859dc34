"""Streams sentences with the LevT, and re-translates their prefixes with the reference.

The reference writes as many tokens for each prefix as the LevT showed, so its time does not depend
on how well it was trained.
"""

import cProfile
import pstats
from itertools import batched, islice
from unittest import mock

import numpy as np
import torch
from gpu_counters import describe_calls, measure_time, print_kernels, record_events

from simulflow.base.device import to_device
from simulflow.base.ragged import pad_rows
from simulflow.runtimes.factory import create_network_backend
from simulflow.runtimes.torch_runtime import TorchRuntime
from simulflow.translation.translator import Translator

CONCURRENT_STREAMS = 2048
SORTED_BATCH_SIZE = 4096


def time_levt(model, sources: list[str], device, shows_profile: bool):
    """Return the traces, and the source words per second."""
    runtime = "cuda" if device.type == "cuda" else "torch"
    translator = Translator.from_backend(
        create_network_backend(model, runtime, torch.get_num_threads())
    )
    pass_sizes, answer = [], TorchRuntime._answer_batch

    def count_pass(runtime, requests):
        pass_sizes.append(len(requests))
        return answer(runtime, requests)

    def stream(count=None):
        pass_sizes.clear()
        with mock.patch.object(TorchRuntime, "_answer_batch", count_pass):
            return list(translator.generate_traces(sources[:count]))

    first, timing = measure_time(stream, device), measure_time(stream, device)
    word_count = sum(len(trace.outputs) for trace in timing.result)
    print(
        f"streaming levt: {word_count / timing.seconds:,.0f} source words/s "
        f"({word_count / first.seconds:,.0f} in its first run), "
        f"{1e6 * timing.host_seconds / word_count:.0f} host us a word. A pass has "
        f"{np.mean(pass_sizes):.0f} requests, "
        f"{1000 * timing.host_seconds / len(pass_sizes):.2f} host ms"
    )
    if shows_profile:
        (profiler := cProfile.Profile()).runcall(stream, CONCURRENT_STREAMS)
        pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(35)
    for _ in range(3):
        few = measure_time(lambda: stream(16), device)
    events = record_events(lambda: stream(16), device)
    print(
        f"streaming levt, 16 streams: a pass has {1000 * few.seconds / len(pass_sizes):.2f} ms, "
        f"{1000 * few.host_seconds / len(pass_sizes):.2f} host ms, "
        f"{describe_calls(events, len(pass_sizes))}"
    )
    if shows_profile:
        print_kernels(events, len(pass_sizes), 10)
    return timing.result, word_count / timing.seconds


def time_reference(network, vocabulary, traces, device, levt_speed: float) -> None:
    streams = [
        [
            (max(1, len(vocabulary.encode(output.split()))), trace.source.split()[:count])
            for count, output in enumerate(trace.outputs, 1)
        ]
        for trace in traces
    ]

    def retranslate(groups) -> None:
        for prefixes in groups:
            lengths, sources = zip(*sorted(prefixes, key=lambda pair: -pair[0]), strict=True)
            source = to_device(pad_rows(list(map(vocabulary.encode, sources)))[0], device)
            for tokens in network.translate(source, np.array(lengths)):
                " ".join(vocabulary.decode([min(t, vocabulary.size - 1) for t in tokens]))

    prefixes = sorted((prefix for stream in streams for prefix in stream), key=lambda pair: pair[0])
    retranslate([prefixes[:: len(streams)]])
    schedules = {
        "as words arrive": list(generate_rounds(streams)),
        "all prefixes known ahead, and sorted": list(batched(prefixes, SORTED_BATCH_SIZE)),
    }
    for name, groups in schedules.items():
        speed = len(prefixes) / measure_time(lambda g=groups: retranslate(g), device).seconds
        ratio = levt_speed / speed
        print(
            f"streaming reference, {name}: {speed:,.0f} source words/s; the levt has {ratio:.2f}x"
        )


def generate_rounds(streams):
    """In a round, each of the concurrent streams gets one more word."""
    unstarted, active = map(iter, streams), []
    while active := active + list(islice(unstarted, CONCURRENT_STREAMS - len(active))):
        steps = [(stream, prefix) for stream in active if (prefix := next(stream, None))]
        active = [stream for stream, _ in steps]
        if steps:
            yield [prefix for _, prefix in steps]
