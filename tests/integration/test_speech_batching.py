"""Batched recognition gives each talk the same result as unbatched recognition."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from aiohttp.test_utils import TestClient, TestServer

import simulflow
from simulflow import SimulflowError
from simulflow.serving.server import ConnectionLimits, create_app
from simulflow.speech.listener import Listener
from simulflow.speech.recognisers.whisper.decoder import compute_logits
from simulflow.speech.recognisers.whisper.requests import (
    CacheHandle,
    DecodeTree,
    EncodeAudio,
    TokenConstraint,
)
from simulflow.speech.recognisers.whisper.runtime import WhisperRuntime
from simulflow.speech.runtime import HostCall
from simulflow.speech.sets import recognise_talk
from simulflow.speech.settings import SAMPLE_RATE
from simulflow.speech.worker import BatchWorker
from tests.support.requirements import needs_hub
from tests.support.voices import SENTENCES, encode_pcm, load_tiny_whisper, synthesise_talk

pytestmark = needs_hub


@pytest.fixture(scope="module", params=["torch", "cuda"])
def whisper(request):
    return load_tiny_whisper(request.param)


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of talks in each decoder pass."""
    sizes, run_decoder = [], WhisperRuntime.run_decoder

    def record_size(runtime, requests):
        sizes.append(len(requests))
        return run_decoder(runtime, requests)

    monkeypatch.setattr(WhisperRuntime, "run_decoder", record_size)
    return sizes


def create_decode_request(cache, token_count):
    positions, mask = list(range(token_count)), np.tri(token_count, dtype=bool)
    token_ids = [440 + position for position in positions]
    return DecodeTree(cache, token_ids, positions, mask, [TokenConstraint.TEXT] * 2, 1)


@pytest.mark.parametrize("rows", [(2, 0), (0, 4)], ids=["in place", "copied"])
@torch.inference_mode()
def test_batched_logits_equal_single_logits(whisper, rows):
    runtime, audio = whisper.create_runtime(5), synthesise_talk(SENTENCES[:2])[0]
    runtime.pool.cross.fill_(torch.nan)
    caches = [CacheHandle(runtime.pool.allocate_row()) for _ in range(5)]
    clips = {rows[0]: audio[: 5 * SAMPLE_RATE], rows[1]: audio[SAMPLE_RATE : 3 * SAMPLE_RATE] / 30}

    def compute_batch(batch):
        runtime.run_encoder(
            [EncodeAudio(caches[row], clips[row][: -SAMPLE_RATE // 2], 0) for row in batch]
        )
        runtime.run_encoder(
            [EncodeAudio(caches[row], clips[row], len(clips[row]) // 600) for row in batch]
        )
        requests = [create_decode_request(caches[row], row + 2) for row in batch]
        return compute_logits(whisper, runtime.pool, requests)

    logits, frames = compute_batch(rows)
    expected_logits, expected_frames = zip(*(compute_batch([row]) for row in rows), strict=True)
    # cuDNN's convolutions round to TensorFloat-32.
    tolerance = 2e-3 if logits.is_cpu else 0.05
    torch.testing.assert_close(logits, torch.cat(expected_logits), atol=tolerance, rtol=0)
    assert frames.tolist() == torch.cat(expected_frames).tolist()


@pytest.mark.slow
def test_batching_leaves_each_talk_unchanged(whisper, batch_sizes):
    talks = [
        synthesise_talk(sentences)[0]
        for sentences in (["Good morning."], SENTENCES[1:2], SENTENCES[3:4])
    ]

    def recognise_all(talk_count):
        runtime, listener = whisper.create_runtime(talk_count), Listener(whisper, "en")
        results = list(
            runtime.run_tasks(recognise_talk(listener, iter([audio])) for audio in talks)
        )
        assert len(runtime.pool.free_rows) == talk_count
        return [
            [update._replace(computation_seconds=0) for update in updates] for updates in results
        ]

    expected = recognise_all(1)
    single_pass_count = len(batch_sizes)
    assert "question" in "".join(update.said for update in expected[2])
    assert recognise_all(2) == expected  # The third talk reuses the row of the first.
    assert len(batch_sizes) - single_pass_count < 0.8 * single_pass_count


@pytest.mark.slow
def test_connections_share_passes_and_free_their_rows(whisper, batch_sizes):
    app = create_app(simulflow.from_function(str.upper), 1, ConnectionLimits(1, 2, 1), [], whisper)

    async def send_talk(client, sentence, is_complete):
        audio = encode_pcm(synthesise_talk([sentence])[0])
        async with client.ws_connect("/listen?language=en") as socket:
            await socket.send_bytes(audio if is_complete else audio[: 3 * SAMPLE_RATE])
            if is_complete:
                await socket.send_json({"last": True})
            messages = [await socket.receive_json()]
            while is_complete and not messages[-1]["last"]:
                messages.append(await socket.receive_json())
        return "".join(word["text"] for m in messages for word in m["transcript"]["committed"])

    async def send_talks():
        async with TestClient(TestServer(app)) as client:
            for _ in range(3):  # More than there are rows.
                await send_talk(client, SENTENCES[0], is_complete=False)
            return await asyncio.gather(*(send_talk(client, SENTENCES[n], True) for n in (3, 9)))

    first, second = asyncio.run(send_talks())
    assert "your question" in first and "to say" in second and max(batch_sizes) == 2


def test_failed_task_leaves_worker_running(whisper):
    def call_function(function):
        return (yield HostCall(function))

    def raise_error():
        yield HostCall(int)
        raise SimulflowError("expected")

    runtime = whisper.create_runtime()
    runtime.executor = ThreadPoolExecutor(1)
    worker = BatchWorker(runtime)
    with pytest.raises(ZeroDivisionError):
        worker.submit_task(call_function(lambda: 1 / 0)).result()
    failed, succeeded = (
        worker.submit_task(raise_error()),
        worker.submit_task(call_function(lambda: 7)),
    )
    assert succeeded.result() == 7 and isinstance(failed.exception(), SimulflowError)
    worker.stop()
