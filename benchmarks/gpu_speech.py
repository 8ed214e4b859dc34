"""How many talks one GPU follows in real time, through the server's batching worker.

The model has the shape of whisper-large-v3-turbo and random weights, so nothing is downloaded, and
`scripted_whisper` drives its search. `--recogniser` runs a real model instead, which shows how much
work real speech takes. The voice detector is included; WebSockets and translation are not.
"""

import argparse
import asyncio
import cProfile
import pstats
import tempfile
import time
import wave
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gpu_counters import describe_calls, print_kernels, record_events
from scripted_whisper import save_random_whisper, script_predictions

from simulflow.speech.listener import Listener
from simulflow.speech.recognisers.whisper.decoder import compute_logits
from simulflow.speech.recognisers.whisper.model import WhisperRecogniser
from simulflow.speech.recognisers.whisper.requests import (
    CacheHandle,
    DecodeTree,
    EncodeAudio,
    TokenConstraint,
    TokenPrediction,
)
from simulflow.speech.recognisers.whisper.runtime import WhisperRuntime
from simulflow.speech.runtime import SpeechTask
from simulflow.speech.settings import SAMPLE_RATE
from simulflow.speech.worker import BatchWorker


class Talk:
    """A stream, and the audio that it repeats from `offset`."""

    def __init__(self, listener: Listener, audio: np.ndarray, offset: int) -> None:
        self.stream, self.audio, self.position = listener.stream(merging=False), audio, offset

    def read_samples(self, seconds: int) -> np.ndarray:
        start = self.position % (len(self.audio) - seconds * SAMPLE_RATE)
        self.position += seconds * SAMPLE_RATE
        return self.audio[start : start + seconds * SAMPLE_RATE]

    def create_update_task(self) -> SpeechTask:
        (task,) = self.stream.add_audio(self.read_samples(1))
        return task


class CountingRuntime(WhisperRuntime):
    """Counts the work and the host's time of each pass."""

    def __init__(self, whisper: WhisperRecogniser, talks: list[Talk], is_scripted: bool) -> None:
        super().__init__(whisper, len(talks))
        self.transcribers = {t.stream.transcriber.search.cache: t.stream.transcriber for t in talks}
        self.is_scripted, self.counts = is_scripted, Counter()
        self.largest_batches: dict[str, Sequence] = {"encode": [], "decode": []}

    def run_encoder(self, requests: Sequence[EncodeAudio]) -> None:
        start_time = time.perf_counter()
        super().run_encoder(requests)
        self._count_pass("encode", requests, start_time)
        self.counts["frames"] += sum(r.cache.frame_count - r.cached_frames for r in requests)
        self.counts["window frames"] += sum(r.cache.frame_count for r in requests)

    def run_decoder(self, requests: Sequence[DecodeTree]) -> list[list[TokenPrediction]]:
        start_time = time.perf_counter()
        answers = super().run_decoder(requests)
        self._count_pass("decode", requests, start_time)
        self.counts["tokens"] += sum(len(request.token_ids) for request in requests)
        self.counts["scored tokens"] += sum(len(request.constraints) for request in requests)
        return script_predictions(requests, self.transcribers) if self.is_scripted else answers

    def _count_pass(self, kind: str, requests: Sequence, start_time: float) -> None:
        self.counts[f"{kind} ms"] += 1000 * (time.perf_counter() - start_time)
        self.counts[f"{kind} passes"] += 1
        self.counts[f"{kind} requests"] += len(requests)
        self.largest_batches[kind] = max(self.largest_batches[kind], requests, key=len)


def compute_sample_logits(
    whisper: WhisperRecogniser, audio: np.ndarray, is_batched: bool
) -> torch.Tensor:
    """Return the logits of four talks of different lengths, after two updates of each."""
    runtime, caches, logits = whisper.create_runtime(4), [CacheHandle() for _ in range(4)], []
    with torch.inference_mode():
        for batch in [range(4)] if is_batched else [[0], [1], [2], [3]]:
            clips = {n: audio[n * SAMPLE_RATE : (4 * n + 3) * SAMPLE_RATE] for n in batch}
            runtime.run_encoder([EncodeAudio(caches[n], clips[n][:-SAMPLE_RATE], 0) for n in batch])
            runtime.run_encoder([EncodeAudio(caches[n], clips[n], 25 + 150 * n) for n in batch])
            requests = []
            for n in batch:
                positions, mask = list(range(n + 3)), np.tri(n + 3, dtype=bool)
                tokens, constraints = [440 + p for p in positions], [TokenConstraint.TEXT] * 3
                requests.append(DecodeTree(caches[n], tokens, positions, mask, constraints, 4))
            logits.append(compute_logits(whisper, runtime.pool, requests)[0])
    return torch.cat(logits)[:, : whisper.vocabulary.eos_id].cpu()


def report_precision(
    whisper: WhisperRecogniser, reference: WhisperRecogniser, audio: np.ndarray
) -> None:
    expected = compute_sample_logits(reference, audio, is_batched=False)
    is_allowed = expected > -1e3
    print(
        f"logits against single float32 ones, whose deviation is {expected[is_allowed].std():.2f}"
    )
    for model, is_batched in ((reference, True), (whisper, False), (whisper, True)):
        errors = (compute_sample_logits(model, audio, is_batched) - expected)[is_allowed].abs()
        name = f"{'batched' if is_batched else 'single'} {model.dtype}"
        print(f"  {name}: mean error {errors.mean():.1e}, largest {errors.max():.1e}")


async def follow_talks(
    worker: BatchWorker, talks: list[Talk], seconds: float, is_paced: bool
) -> list[float]:
    """Return the latency of each update that begins within `seconds`. If `is_paced`, the talks'
    audio arrives in real time, evenly staggered; otherwise as fast as it is processed."""
    start_time, latencies = time.perf_counter(), []

    async def follow_talk(talk: Talk, due_time: float) -> None:
        while max(due_time, time.perf_counter()) < start_time + seconds:
            await asyncio.sleep(max(0, due_time - time.perf_counter()))
            await asyncio.wrap_future(worker.submit_task(talk.create_update_task()))
            latencies.append(time.perf_counter() - due_time)
            due_time = due_time + 1 if is_paced else time.perf_counter()

    offsets = np.arange(len(talks)) / len(talks) * is_paced
    await asyncio.gather(*map(follow_talk, talks, start_time + offsets))
    return latencies


def report_speed(runtime: CountingRuntime, talks: list[Talk], seconds: float) -> None:
    worker, counts = BatchWorker(runtime), runtime.counts
    for is_paced in (False, True):
        counts.clear()
        start_time = time.perf_counter()
        latencies = asyncio.run(follow_talks(worker, talks, seconds, is_paced))
        elapsed, update_count = time.perf_counter() - start_time, len(latencies)
        if is_paced:
            median, p95, largest = 1000 * np.percentile(latencies, [50, 95, 100])
            print(
                f"live, {len(talks)} talks: {update_count} of {len(talks) * seconds:.0f} updates "
                f"done; latency {median:.0f} ms (median), {p95:.0f} (95%), {largest:.0f} (largest)"
            )
        else:
            print(
                f"saturated: {update_count / elapsed:.0f} talks in real time, "
                f"{1000 * elapsed / update_count:.2f} ms per talk and second"
            )
        names = "frames", "window frames", "decode requests", "tokens", "scored tokens"
        print("  per update:", ", ".join(f"{counts[n] / update_count:.1f} {n}" for n in names))
        for kind in ("encode", "decode"):
            pass_count = max(1, counts[f"{kind} passes"])
            print(
                f"  {pass_count} {kind} passes, each {counts[f'{kind} requests'] / pass_count:.1f} "
                f"talks and {counts[f'{kind} ms'] / pass_count:.1f} ms with any wait for the device"
            )
    worker.stop()


def report_passes(runtime: CountingRuntime) -> None:
    """Repeat the largest passes on an idle device. The caches are invalid afterwards."""
    whisper, batches = runtime.whisper, dict(runtime.largest_batches)
    synchronize = torch.get_device_module(whisper.device).synchronize
    launchers = {
        "encode": runtime.run_encoder,
        "decode": lambda r: compute_logits(whisper, runtime.pool, r),
    }
    for kind, requests in batches.items():
        synchronize()
        with torch.inference_mode():
            start_time = time.perf_counter()
            launchers[kind](requests)
            host_ms = 1000 * (time.perf_counter() - start_time)
            synchronize()
            run_pass = runtime.run_encoder if kind == "encode" else runtime.run_decoder
            events = record_events(partial(run_pass, requests), whisper.device)
        device_ms = sum(event.device_time_total for event in events) / 1000
        print(
            f"{kind} pass of {len(requests)} talks: {describe_calls(events, 1)} (with the "
            f"profiler's), {host_ms:.1f} ms on the host, {device_ms:.1f} ms on the device"
        )


def report_profile(runtime: CountingRuntime, talks: list[Talk]) -> None:
    """Profile one update of each talk, in one thread."""

    def run_updates() -> None:
        list(runtime.run_tasks(talk.create_update_task() for talk in talks))

    runtime.executor = None
    with cProfile.Profile() as host_profiler:
        run_updates()
    pstats.Stats(host_profiler).strip_dirs().sort_stats("tottime").print_stats(20)
    print_kernels(record_events(run_updates, runtime.whisper.device), 1, 14)


def read_wav(path: Path) -> np.ndarray:
    with wave.open(str(path)) as file:
        if file.getparams()[:3] != (1, 2, SAMPLE_RATE) or file.getnframes() < 20 * SAMPLE_RATE:
            raise SystemExit(f"{path} must hold 20 seconds or more of 16-bit mono at 16 kHz")
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", type=Path, required=True, help="speech: 16-bit mono at 16 kHz")
    parser.add_argument("--talks", type=int, help="200 by default, or 4 with --tiny")
    parser.add_argument("--seconds", type=int, default=5, help="of each of the two measurements")
    parser.add_argument("--recogniser", help="a real Whisper model")
    parser.add_argument("--language", default="de")
    parser.add_argument("--tiny", action="store_true", help="on the CPU, with a narrow model")
    parser.add_argument("--profile", action="store_true", help="print top functions and kernels")
    arguments, start_time = parser.parse_args(), time.perf_counter()
    audio, runtime_name = read_wav(arguments.audio), "torch" if arguments.tiny else "cuda"
    with tempfile.TemporaryDirectory() as directory:
        if not arguments.recogniser:
            save_random_whisper(
                Path(directory), arguments.tiny, "cpu" if arguments.tiny else "cuda"
            )
        name = arguments.recogniser or directory
        whisper = WhisperRecogniser(
            name, runtime_name, dtype=torch.bfloat16 if arguments.tiny else None
        )
        reference = WhisperRecogniser(name, runtime_name, dtype=torch.float32)
    report_precision(whisper, reference, audio)
    whisper = reference if arguments.tiny else whisper
    del reference
    torch.cuda.empty_cache()
    print(f"loaded and compared in {time.perf_counter() - start_time:.0f} s")

    listener, talk_count = Listener(whisper, arguments.language), 4 if arguments.tiny else 200
    talks = [Talk(listener, audio, n * 37_003) for n in range(arguments.talks or talk_count)]
    runtime = CountingRuntime(whisper, talks, is_scripted=not arguments.recogniser)
    # The windows begin with lengths from their whole range, as in talks that have run for a while.
    first_samples = (talk.read_samples(2 + n * 5 % 16) for n, talk in enumerate(talks))
    transcribers = (talk.stream.transcriber for talk in talks)
    list(
        runtime.run_tasks(
            t.process_audio(s) for t, s in zip(transcribers, first_samples, strict=True)
        )
    )
    list(runtime.run_tasks(talk.create_update_task() for talk in talks))
    runtime.largest_batches = {"encode": [], "decode": []}
    report_speed(runtime, talks, arguments.seconds)
    pool_bytes = sum(
        t.nbytes for t in (runtime.pool.encoder, runtime.pool.cross, runtime.pool.decoder)
    )
    print(f"caches: {pool_bytes / len(talks) / 1e6:.0f} MB per talk")
    if not arguments.tiny:
        peak_gigabytes = torch.cuda.max_memory_allocated() / 1e9
        print(f"{torch.cuda.get_device_name()}: at most {peak_gigabytes:.1f} GB allocated")
    if arguments.profile:
        report_profile(runtime, talks)
    report_passes(runtime)
    print(f"finished in {time.perf_counter() - start_time:.0f} s")


if __name__ == "__main__":
    main()
