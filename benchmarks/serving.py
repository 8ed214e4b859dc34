"""`simulflow serve` under many streams number a speaker's pace. The client shares its cores, and a
word's latency counts from when it was due, so that a slow reply also delays the next."""

import argparse
import asyncio
import random
import subprocess
import time
from itertools import islice
from pathlib import Path

import aiohttp
import numpy as np
from common import DATA_DIRECTORY, SIMULFLOW_COMMAND

from simulflow.text.lines import read_lines

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="a German to English model directory")
parser.add_argument("--streams", type=int, nargs="+", default=[100, 1000])
parser.add_argument("--seconds", type=int, default=20)
arguments = parser.parse_args()
lines = [line.split() for line in read_lines(DATA_DIRECTORY / "multi30k/test_2016_flickr.de.gz")]


async def send_words(socket: aiohttp.ClientWebSocketResponse, seed: int) -> list[float]:
    rng, latencies_ms = random.Random(seed), []
    messages = (
        {"text": word, "last": number == len(words)}
        for words in rng.sample(lines, len(lines))
        for number, word in enumerate(words, 1)
    )
    due_time = time.perf_counter() + 2 + rng.random() / 3
    for message in islice(messages, 3 * arguments.seconds):
        await asyncio.sleep(due_time - time.perf_counter())
        await socket.send_json(message)
        assert "screen" in await socket.receive_json()
        latencies_ms.append(1000 * (time.perf_counter() - due_time))
        due_time += 1 / 3
    return latencies_ms


async def measure_latency(address: str, stream_count: int) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        sockets = [await session.ws_connect(f"{address}/stream") for _ in range(stream_count)]
        latencies_ms = await asyncio.gather(*map(send_words, sockets, range(stream_count)))
    median, p99 = np.percentile(latencies_ms, (50, 99))
    print(f"{stream_count} streams: median {median:.1f} ms, 99th percentile {p99:.1f} ms")


command = [*SIMULFLOW_COMMAND, "serve", arguments.model, "--port", "0", "--max-connections", "9999"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        address = server.stderr.readline().split()[-1]
        for stream_count in arguments.streams:
            asyncio.run(measure_latency(address, stream_count))
    finally:
        server.terminate()
