"""The text WebSocket of `simulflow serve`."""

import asyncio
import subprocess

import aiohttp
import pytest

import simulflow
from tests.support.corpora import generate_reordering_pairs
from tests.support.forking import get_forking_python

pytestmark = pytest.mark.slow
SOURCE, TARGET, _ = next(generate_reordering_pairs(1, 2))


@pytest.fixture(scope="module")
def address(trained_models):
    command = [
        get_forking_python(),
        "-m",
        "simulflow",
        "serve",
        trained_models["fretna"],
        "--port",
        "0",
    ]
    options = ["--max-connections", "5", "--set", "confidence=0"]
    options += ["--allow-origin", "https://ours.test"]
    with subprocess.Popen(command + options, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stderr.readline().split()[-1]
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


def run_client(client):
    async def open_session():
        async with aiohttp.ClientSession() as session:
            return await client(session)

    return asyncio.run(open_session())


async def send_message(socket, **message):
    await socket.send_json(message)
    return await socket.receive_json(timeout=60)


def test_interleaved_streams_match_python_stream(address, trained_models):
    assert address.startswith("http://127.0.0.1:")
    expected = next(
        simulflow.load(trained_models["fretna"], confidence=0).generate_traces([SOURCE])
    ).outputs

    async def send_requests(session):
        segmented, unsegmented = [
            await session.ws_connect(f"{address}/stream{query}") for query in ("", "?unsegmented=1")
        ]
        words, outputs, finished = SOURCE.split(), [], []
        await send_message(segmented, text="zehn zehn")
        for number, word in enumerate(words, 1):
            outputs.append(
                (
                    await send_message(
                        segmented, text=word, last=number == len(words), reset=number == 1
                    )
                )["screen"]
            )
            finished += (await send_message(unsegmented, text="eins sieht."))["finished"]
        return outputs, finished

    outputs, finished = run_client(send_requests)
    assert outputs == expected and len(finished) == len(outputs) - 1


def test_bad_messages_get_errors_and_oversized_message_closes_connection(address):
    async def send_requests(session):
        socket, errors = await session.ws_connect(f"{address}/stream"), []
        for text in ("{", "[" * 9000, '{"text": 1}', '{"txt": "a"}', '{"last": 1}'):
            await socket.send_str(text)
            errors.append((await socket.receive_json())["error"])
        errors.append((await send_message(socket, text="a " * 2001))["error"])
        assert (await send_message(socket, text=SOURCE, last=True))["screen"] == TARGET
        await socket.send_str("x" * 16_385)
        return errors, (await socket.receive()).data

    errors, code = run_client(send_requests)
    assert code == 1009 and "2000 words" in errors[-1] and len(set(errors)) == 5


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "http://other.test", "Host": "other.test"}, 403),
        ({"Origin": "https://ours.test"}, 101),
    ],
)
def test_other_origins_are_rejected(address, headers, status):
    async def send_requests(session):
        try:
            await session.ws_connect(f"{address}/stream", headers=headers)
        except aiohttp.WSServerHandshakeError as error:
            return error.status
        return 101

    assert run_client(send_requests) == status


def test_connections_are_limited_and_freed(address):
    async def send_requests(session):
        await asyncio.sleep(0.5)
        sockets = [await session.ws_connect(f"{address}/stream") for _ in range(5)]
        with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
            await session.ws_connect(f"{address}/stream")
        await sockets[0].close()
        await asyncio.sleep(0.5)
        return await send_message(
            await session.ws_connect(f"{address}/stream"), text=SOURCE, last=True
        )

    assert run_client(send_requests)["screen"] == TARGET
