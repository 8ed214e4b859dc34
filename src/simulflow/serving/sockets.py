"""Connection limits, message parsing and error replies for all WebSocket endpoints."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any

from simulflow.errors import SimulflowError, require, require_extra

with require_extra("serve"):
    from aiohttp import WSMsgType, web

_JSON_TYPE_NAMES = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}


class SocketSession:
    """The server's state for one connection."""

    def handle_message(self, data: Any) -> AsyncIterator[dict[str, Any]]:
        """Handle one message. A SimulflowError is sent as a reply, and the connection stays open.

        Args:
            data: The text or the bytes of the message.

        Yields:
            The replies, which are sent as JSON.
        """
        raise NotImplementedError

    async def send_notifications(self, client: web.WebSocketResponse) -> None:
        """Send `client` messages that are not replies. This is cancelled when it disconnects."""

    def close(self) -> None:
        """Free the session's resources after the connection has closed."""


class SocketEndpoint:
    def __init__(
        self,
        open_session: Callable[[Mapping[str, str]], SocketSession],
        max_connections: int,
        max_message_bytes: int,
    ) -> None:
        """`open_session` gets the query parameters of each new connection."""
        self.open_session, self.max_connections = open_session, max_connections
        self.max_message_bytes = max_message_bytes
        self.clients: set[web.WebSocketResponse] = set()

    @property
    def is_full(self) -> bool:
        return len(self.clients) >= self.max_connections

    async def handle_connection(self, request: web.Request) -> web.WebSocketResponse:
        if self.is_full:
            raise web.HTTPServiceUnavailable(
                text=f"the limit of {self.max_connections} connections is reached"
            )
        try:
            session = self.open_session(request.query)
        except SimulflowError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        client = web.WebSocketResponse(
            max_msg_size=self.max_message_bytes + 1, heartbeat=30, compress=False
        )
        self.clients.add(client)
        try:
            with suppress(ConnectionError):
                await client.prepare(request)
                await _run_session(session, client)
        finally:
            self.clients.discard(client)
            session.close()
        return client


async def _run_session(session: SocketSession, client: web.WebSocketResponse) -> None:
    notifier = asyncio.create_task(session.send_notifications(client))
    try:
        async for message in client:
            if message.type == WSMsgType.ERROR:
                continue
            try:
                async for reply in session.handle_message(message.data):
                    await client.send_json(reply)
            except SimulflowError as error:
                await client.send_json({"error": str(error)})
    finally:
        notifier.cancel()


def parse_message(data: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    """Parse a JSON object whose keys and value types are those of `defaults`, which fill it in."""
    message = None
    with suppress(ValueError, RecursionError):
        message = json.loads(data)
    if not isinstance(message, dict):
        raise SimulflowError("a message must be one JSON object")
    keys = ", ".join(f'"{key}"' for key in defaults)
    require(message.keys() <= defaults.keys(), f"the keys of a message are {keys}")
    for key, value in message.items():
        expected_type = type(defaults[key])
        require(
            isinstance(value, expected_type), f'"{key}" must be {_JSON_TYPE_NAMES[expected_type]}'
        )
    return defaults | message
